#include "core/providers/cpu/maps.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/common/dispatch.h"
#include "core/framework/ort_value.h"
#include "core/ops/text.h"

namespace tenon::cpu {
namespace {

std::string_view KeyOf(Text text) { return text.view(); }

template <typename T>
uint64_t KeyOf(T number) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<uint64_t>(int64_t{0} + number);
  } else {
    const double real = number + 0.0;  // Which has no negative zero.
    return std::bit_cast<uint64_t>(std::isnan(real) ? double{NAN} : real);
  }
}

template <typename T>
class LookupKernel final : public Kernel {
 public:
  // Strings are not copied, since a loaded model keeps those of its constants.
  LookupKernel(const LookupOp& op, const std::vector<T>& keys)
      : Kernel({.packed_inputs = {1}}), op_(op) {
    for (int64_t i = 0; i < std::ssize(keys); ++i) positions_[KeyOf(keys[i])] = i;
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const T* const keys = context.inputs[0].as<T>();
    for (int64_t i = 0, count = context.inputs[0].size(); i < count; ++i) {
      const auto found = positions_.find(KeyOf(keys[i]));
      if (found == positions_.end() && op_.must_find) {
        return InvalidArgument("element ", i, " is in none of the categories");
      }
      context.outputs[0].as<int64_t>()[i] = found == positions_.end() ? -1 : found->second;
    }
    return absl::OkStatus();
  }

 private:
  const LookupOp& op_;
  std::unordered_map<decltype(KeyOf(T())), int64_t> positions_;
};

}  // namespace

KernelOr MakeLookup(const KernelInfo& info) {
  const Constant* const keys = info.constant(1);
  if (keys == nullptr) return InvalidModel("its keys must be a constant");
  return Dispatch(TypeList<Text, int16_t, int32_t, int64_t, float, double>(), keys->type(),
                  [&]<typename T>() -> KernelOr {
                    TENON_ASSIGN_OR_RETURN(const std::vector<T> values, keys->Values<T>());
                    return NewKernel<LookupKernel<T>>(info.op_as<LookupOp>(), values);
                  });
}

absl::Status MapEntries(const Op& /*op*/, std::span<const OrtValue> inputs,
                        std::span<OrtValue> outputs, HostAllocator /*allocate*/) {
  outputs[0] = inputs[0].map_keys();
  outputs[1] = inputs[0].map_values();
  return absl::OkStatus();
}

absl::Status MapsOfRows(const Op& /*op*/, std::span<const OrtValue> inputs,
                        std::span<OrtValue> outputs, HostAllocator allocate) {
  const Tensor& rows = TensorOf(inputs[0]);
  const Dims& width = TensorOf(inputs[1]).shape;
  if (rows.rank() != 2 || width != Dims{rows.shape[1]}) {
    return InvalidArgument("rows of shape ", rows.shape, " do not suit ", width.Product(),
                           " labels");
  }
  TENON_ASSIGN_OR_RETURN(const OrtValue keys, Clone(inputs[1], allocate));
  TENON_ASSIGN_OR_RETURN(const Storage all, allocate(rows.byte_size()));
  auto* const elements = static_cast<float*>(all.get());
  std::copy_n(rows.as<float>(), rows.size(), elements);
  std::vector<OrtValue> maps(rows.shape[0]);
  for (int64_t row = 0; row < rows.shape[0]; ++row) {
    maps[row] =
        MakeMap(keys, WrapTensor(Tensor::Dense(rows.type, width, elements + row * width[0]), all));
  }
  outputs[0] = MakeSequence(rows.type, std::move(maps));
  return absl::OkStatus();
}

}  // namespace tenon::cpu
