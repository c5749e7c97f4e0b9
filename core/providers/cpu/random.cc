#include "core/ops/random.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <random>

#include "core/providers/cpu/converter.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/op_kernel.h"

namespace tenon::cpu {
namespace {

class RandomKernel final : public OpKernel<RandomOp> {
 public:
  explicit RandomKernel(const KernelInfo& info)
      : OpKernel(info),
        to_output_(DataType::kFloat64, info.output_type(0)),
        next_seed_(
            uint64_t{op().seed ? std::bit_cast<uint32_t>(*op().seed) : std::random_device()()}
            << 32) {}

  absl::Status Compute(const ComputeContext& context) const override {
    std::mt19937_64 engine(next_seed_++);
    std::normal_distribution<double> normal;
    std::uniform_real_distribution<double> uniform;
    std::array<double, Block::kElements> block;
    const int64_t size = context.outputs[0].size();
    for (int64_t done = 0; done < size; done += Block::kElements) {
      const int64_t count = std::min(size - done, Block::kElements);
      std::generate_n(block.begin(), count, [&] {
        return op().offset + op().scale * (op().is_normal ? normal(engine) : uniform(engine));
      });
      to_output_.Copy(block.data(), 0, 1, context.outputs[0].data, done, count);
    }
    return absl::OkStatus();
  }

 private:
  Converter to_output_;
  mutable std::atomic<uint64_t> next_seed_;
};

}  // namespace

std::span<const KernelRow> RandomKernels() {
  static constexpr KernelRow kRows[] = {
      {"RandomNormal", MakeOpKernel<RandomKernel>},
      {"RandomNormalLike", MakeOpKernel<RandomKernel>},
      {"RandomUniform", MakeOpKernel<RandomKernel>},
      {"RandomUniformLike", MakeOpKernel<RandomKernel>},
  };
  return kRows;
}

}  // namespace tenon::cpu
