// Attention by its definition, and a way to run a kernel on a cache.
#pragma once

#include <any>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>
#include <vector>

#include "core/framework/weight_store.h"
#include "core/ops/registry.h"
#include "core/providers/cpu/cpu_provider.h"
#include "onnxruntime_test/support/kernel_test.h"

namespace tenon::test {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Doubles in four dimensions, usually [batch, head, position, element]. An axis of size 1
// broadcasts.
struct Grid {
  explicit Grid(const Dims& dims) : shape(dims), values(dims.Product()) {}
  explicit Grid(const OrtValue& tensor)
      : shape(Dims::Filled(4 - std::ssize(tensor.shape()), 1)), values(Doubles(tensor)) {
    shape.append(tensor.shape());
  }

  using Formula = std::function<double(int64_t, int64_t, int64_t, int64_t)>;
  Grid(const Dims& dims, const Formula& formula) : Grid(dims) {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      values[i] = formula(i / dims.Product(1, 4), i / dims.Product(2, 4) % dims[1],
                          i / dims[3] % dims[2], i % dims[3]);
    }
  }

  // Values that `type` holds exactly.
  static Grid Random(DataType type, const Dims& dims, uint32_t seed, double size = 1) {
    return Grid(RandomTensor(type, dims, seed, -size, size));
  }

  double operator()(int64_t a, int64_t b, int64_t c, int64_t d) const {
    const auto at = [&](int axis, int64_t i) { return shape[axis] == 1 ? 0 : i; };
    return values[((at(0, a) * shape[1] + at(1, b)) * shape[2] + at(2, c)) * shape[3] + at(3, d)];
  }

  // Axis i, of the first three, goes to axes[i].
  OrtValue As(DataType type, const std::vector<int64_t>& axes = {0, 1, 2}) const {
    Dims moved = shape;
    for (int i = 0; i < 3; ++i) moved[axes[i]] = shape[i];
    const Grid result(moved, [&](int64_t a, int64_t b, int64_t c, int64_t d) {
      const std::array<int64_t, 3> index = {a, b, c};
      return (*this)(index[axes[0]], index[axes[1]], index[axes[2]], d);
    });
    return MakeTensor(type, moved, result.values);
  }
  // [batch, position, head * element].
  OrtValue Joined(DataType type) const {
    return MakeTensor(type, {shape[0], shape[2], shape[1] * shape[3]},
                      Doubles(As(type, {0, 2, 1})));
  }

  Dims shape;
  std::vector<double> values;
};

// Concat(Gather(past, beams), added) along the positions. No beams leave the rows as they are.
inline Grid Extend(const Grid& past, const Grid& added, const std::vector<int64_t>& beams = {}) {
  const int64_t length = past.shape[2];
  return {{added.shape[0], added.shape[1], length + added.shape[2], added.shape[3]},
          [&](int64_t b, int64_t h, int64_t t, int64_t e) {
            if (t >= length) return added(b, h, t - length, e);
            return past(beams.empty() ? b : (beams[b] + past.shape[0]) % past.shape[0], h, t, e);
          }};
}

struct PlainAttention {
  Grid Scores(const Grid& q, const Grid& k) const {
    return {{q.shape[0], q.shape[1], q.shape[2], k.shape[2]},
            [&](int64_t b, int64_t h, int64_t i, int64_t t) {
              const int64_t kv_head = h / (q.shape[1] / k.shape[1]);
              double score = 0;
              for (int64_t e = 0; e < q.shape[3]; ++e) score += q(b, h, i, e) * k(b, kv_head, t, e);
              score *= scale.value_or(1 / std::sqrt(q.shape[3]));
              if (softcap > 0) score = softcap * std::tanh(score / softcap);
              return mask ? mask(b, h, i, t, score) : score;
            }};
  }

  Grid Weights(const Grid& q, const Grid& k) const {
    Grid weights = Scores(q, k);
    const int64_t length = k.shape[2];
    for (int64_t row = 0; row < q.shape.Product(0, 3); ++row) {
      const std::span<double> scores = std::span(weights.values).subspan(row * length, length);
      const double sink = sinks.empty() ? -kInfinity : sinks[row / q.shape[2] % q.shape[1]];
      double highest = sink;
      for (const double score : scores) highest = std::max(highest, score);
      double total = std::exp(sink - highest);
      for (double& score : scores) total += score = std::exp(score - highest);
      for (double& score : scores) score = highest == -kInfinity ? empty_row : score / total;
    }
    return weights;
  }

  Grid operator()(const Grid& q, const Grid& k, const Grid& v) const {
    const Grid weights = Weights(q, k);
    return {{q.shape[0], q.shape[1], q.shape[2], v.shape[3]},
            [&](int64_t b, int64_t h, int64_t i, int64_t e) {
              const int64_t kv_head = h / (q.shape[1] / k.shape[1]);
              double sum = 0;
              for (int64_t t = 0; t < k.shape[2]; ++t)
                sum += weights(b, h, i, t) * v(b, kv_head, t, e);
              return sum;
            }};
  }

  std::optional<double> scale;
  double softcap = 0;
  std::function<double(int64_t b, int64_t h, int64_t i, int64_t t, double score)> mask;
  std::vector<double> sinks;
  double empty_row = 0;
};

// For results of size 1 at most: float's rounding, and one step of a narrow type.
inline testing::AssertionResult Matches(const OrtValue& actual, const OrtValue& expected) {
  const DataType type = expected.type();
  return Near(actual, expected, 2e-6,
              type == DataType::kFloat16    ? 0x1p-10
              : type == DataType::kBFloat16 ? 0x1p-7
                                            : 0);
}

// A node's kernel and arguments, for a test to lay out as a state would.
class BareStep {
 public:
  explicit BareStep(const NodeCase& spec) : spec_(spec) {
    node_ = {.op_type = spec.op_type, .opset = spec.opset, .attributes = spec.attributes};
    std::vector<ValueType> input_types;
    for (const OrtValue& input : spec.inputs) {
      input_types.push_back({input.type()});
      node_.inputs.push_back(input.has_value() ? model_.AddValue({.type = {input.type()}})
                                               : kOmitted);
      if (input.has_value()) tensors_.push_back(TensorOf(input));
    }
    for (int i = 0; i < spec.outputs; ++i) node_.outputs.push_back(model_.AddValue({}));
    op_ = ValueOrThrow(MakeOp(node_));
    std::vector<ValueType> output_types(spec.outputs);
    ThrowIfError(op_->InferTypes(input_types, output_types));
    std::vector<Dims> shapes(spec.outputs);
    ThrowIfError(op_->InferShapes({tensors_.data(), node_.inputs}, shapes));
    for (int i = 0; i < spec.outputs; ++i) {
      model_.values[node_.outputs[i]].type = output_types[i];
      results_.push_back(OrtValue::Allocate(output_types[i].element, shapes[i]));
      tensors_.push_back(TensorOf(results_.back()));
    }
    kernel_ = ValueOrThrow(CpuProvider().MakeKernel({model_, node_, *op_, weights_}));
  }

  // Makes a carry's past and present views of `cache`, which may be longer and of another type.
  void UseCache(int carry, const OrtValue& cache) {
    const Carry& pair = op_->traits().carries[carry];
    for (const ValueId id : {node_.inputs[pair.input], node_.outputs[pair.output]}) {
      const Dims shape = tensors_[id].shape;
      tensors_[id] = TensorOf(cache);
      tensors_[id].shape = shape;
    }
  }

  // Gives the bytes of scratch.
  size_t Prepare() {
    PrepareContext context = {inputs(), outputs(), kThreads, params_};
    ThrowIfError(kernel_->Prepare(context));
    return context.scratch_bytes;
  }

  absl::Status Run(Origins origins = {}) {
    const OrtValue scratch =
        OrtValue::Allocate(DataType::kUint8, Dims{static_cast<int64_t>(Prepare())});
    ThreadPool threads({.threads = kThreads, .spin = false});
    return kernel_->Compute({inputs(), outputs(), &params_, TensorOf(scratch).as<std::byte>(),
                             &threads, nullptr, origins});
  }

  const OrtValue& result() const { return results_[0]; }

 private:
  static constexpr int kThreads = 2;

  Args inputs() const { return {tensors_.data(), node_.inputs}; }
  Args outputs() const { return {tensors_.data(), node_.outputs}; }

  NodeCase spec_;  // Keeps the inputs alive.
  Model model_;
  Node node_;
  WeightStore weights_;
  std::unique_ptr<Op> op_;
  std::unique_ptr<Kernel> kernel_;
  std::vector<Tensor> tensors_;
  std::vector<OrtValue> results_;
  std::any params_;
};

// `held`, followed by NaN up to `capacity` positions.
inline Grid WithRoom(const Grid& held, int64_t capacity) {
  return Extend(held, Grid({held.shape[0], held.shape[1], capacity - held.shape[2], held.shape[3]},
                           [](auto...) { return NAN; }));
}

}  // namespace tenon::test
