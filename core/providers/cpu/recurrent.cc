// What the input adds to each gate is one product for all steps. Each step then multiplies the
// state.
#include "core/ops/recurrent.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/providers/cpu/elementwise_loops.h"
#include "core/providers/cpu/gemm.h"
#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {
namespace {

using enum RecurrentOp::Input;

float Apply(const GateActivation& activation, float x) {
  const auto [function, alpha, beta] = activation;
  switch (function) {
    case GateActivation::kAffine:
      return alpha * x + beta;
    case GateActivation::kLeakyRelu:
      return x < 0 ? alpha * x : x;
    case GateActivation::kThresholdedRelu:
      return x > alpha ? x : 0;
    case GateActivation::kScaledTanh:
      return alpha * std::tanh(beta * x);
    case GateActivation::kHardSigmoid:
      return std::clamp(alpha * x + beta, 0.0F, 1.0F);
    case GateActivation::kElu:
      return x < 0 ? alpha * std::expm1(x) : x;
    case GateActivation::kSoftsign:
      return x / (1 + std::abs(x));
    case GateActivation::kSoftplus:
      return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x)));
    default:
      return std::max(x, 0.0F);
  }
}

// W or R: for each direction and gate, a matrix [hidden, depth] that is used transposed.
class GateWeights {
 public:
  GateWeights(const KernelInfo& info, int input, const GemmRoutines& routines) : input_(input) {
    const int gates = info.op_as<RecurrentOp>().gates();
    const Constant* const constant = info.constant(input);
    // Those of a wrong shape are left for the shape rule to report.
    if (constant == nullptr || constant->shape().size() != 3 || constant->size() == 0 ||
        constant->shape()[1] % gates != 0)
      return;
    const Dims& shape = constant->shape();
    shape_ = {shape[0] * gates, shape[2], shape[1] / gates, routines.panel_width};
    packed_ = PackWeights(routines, *constant, shape_, /*transposed=*/true, info.weights);
  }

  bool is_packed() const { return packed_ != nullptr; }
  Weights role() const { return is_packed() ? Weights::kB : Weights::kNeither; }

  MatrixView Matrix(Args inputs, int64_t index, int64_t hidden) const {
    if (is_packed()) return {packed_->as<float>() + index * shape_.matrix_size()};
    const int64_t depth = inputs[input_].shape[2];
    return {inputs[input_].as<float>() + index * hidden * depth, 1, depth};
  }

 private:
  int input_;
  PackedShape shape_ = {};
  const Weight* packed_ = nullptr;
};

struct Schedule {
  RecurrentOp::Sizes sizes;
  Gemm of_input;
  Gemm of_state;        // For the gates that need only the state.
  Gemm of_reset_state;  // For a GRU's last, if it needs the others.
  size_t gemm_bytes;
};

// One direction of one request.
class Sweep {
 public:
  Sweep(const RecurrentOp& op, const ComputeContext& context, int direction, Loop sigmoid,
        Loop tanh)
      : op_(op),
        context_(context),
        schedule_(context.params<Schedule>()),
        sizes_(schedule_.sizes),
        direction_(direction),
        sigmoid_(sigmoid),
        tanh_(tanh),
        activations_(op.activations(direction)),
        h_(reinterpret_cast<float*>(context.scratch + schedule_.gemm_bytes)),
        c_(h_ + sizes_.batch * sizes_.hidden),
        gates_(c_ + sizes_.batch * sizes_.hidden),
        from_input_(gates_ + op.gates() * sizes_.batch * sizes_.hidden) {}

  static bool ResetsFirst(const RecurrentOp& op) {
    return op.cell == Cell::kGru && !op.linear_before_reset;
  }

  void Run(const GateWeights& w, const GateWeights& r) const {
    for (int64_t row = 0; row < sizes_.batch; ++row) {
      for (const auto& [input, state] : {std::pair(kInitialH, h_), {kInitialC, c_}}) {
        float* const to = state + row * sizes_.hidden;
        std::fill_n(to, sizes_.hidden, 0.0F);
        if (context_.inputs.has(input))
          std::copy_n(StateIn(context_.inputs[input], row), sizes_.hidden, to);
      }
    }
    if (sizes_.steps > 0) {
      Multiply(schedule_.of_input, w, 0, {context_.inputs[kX].as<float>(), sizes_.input, 1}, 0,
               from_input_, sizes_.steps);
    }
    for (int64_t step = 0; step < sizes_.steps; ++step) Step(step, r);
    for (int64_t row = 0; row < sizes_.batch; ++row) {
      for (const auto& [output, state] : {std::pair(1, h_), {2, c_}}) {
        if (context_.outputs.has(output))
          std::copy_n(state + row * sizes_.hidden, sizes_.hidden,
                      StateIn(context_.outputs[output], row));
      }
    }
  }

 private:
  float* StateIn(const Tensor& tensor, int64_t row) const {
    return tensor.as<float>() + row * tensor.strides[op_.batch_first ? 0 : 1] +
           direction_ * tensor.strides[op_.batch_first ? 1 : 0];
  }
  int64_t LengthOf(int64_t row) const {
    return context_.inputs.has(kLengths) ? context_.inputs[kLengths].as<int32_t>()[row]
                                         : sizes_.steps;
  }
  float* Gate(int gate, int64_t row) const {
    return gates_ + (gate * sizes_.batch + row) * sizes_.hidden;
  }
  const float* FromInput(int gate, int64_t row, int64_t time) const {
    const int64_t index = op_.batch_first ? row * sizes_.steps + time : time * sizes_.batch + row;
    return from_input_ + (gate * sizes_.steps * sizes_.batch + index) * sizes_.hidden;
  }

  // `half` is that of the bias. Each gate's result has `steps` rows for each sequence.
  void Multiply(const Gemm& gemm, const GateWeights& weights, int half, MatrixView a,
                int first_gate, float* results, int64_t steps) const {
    gemm.Run(*context_.threads, context_.scratch, [&](int64_t index) {
      const int64_t gate = first_gate + index;
      Product product = {
          .a = a,
          .b = weights.Matrix(context_.inputs, int64_t{direction_} * op_.gates() + gate,
                              sizes_.hidden),
          .c = results + gate * steps * sizes_.batch * sizes_.hidden};
      if (context_.inputs.has(kBias)) {
        product.bias = {context_.inputs[kBias].as<float>() +
                            ((direction_ * 2L + half) * op_.gates() + gate) * sizes_.hidden,
                        0, 1};
      }
      return product;
    });
  }

  void Activate(const GateActivation& activation, float* values, bool clips = true) const {
    const std::span all(values, sizes_.hidden);
    if (clips && op_.clip) {
      for (float& value : all) value = std::clamp(value, -*op_.clip, *op_.clip);
    }
    if (activation.function > GateActivation::kTanh) {
      for (float& value : all) value = Apply(activation, value);
    } else {
      (activation.function == GateActivation::kTanh ? tanh_ : sigmoid_)(
          {{Operand{values}}, values, sizes_.hidden});
    }
  }

  // Completes a gate. `peephole` counts P's parts.
  const float* Open(int gate, int64_t row, int64_t time, int activation, int peephole = -1) const {
    float* const values = Gate(gate, row);
    const float* const from_input = FromInput(gate, row, time);
    for (int64_t i = 0; i < sizes_.hidden; ++i) values[i] += from_input[i];
    if (peephole >= 0 && context_.inputs.has(kPeepholes)) {
      const float* const p =
          context_.inputs[kPeepholes].as<float>() + (direction_ * 3L + peephole) * sizes_.hidden;
      for (int64_t i = 0; i < sizes_.hidden; ++i) values[i] += p[i] * c_[row * sizes_.hidden + i];
    }
    Activate(activations_[activation], values);
    return values;
  }

  template <typename Body>
  void ForEachRunning(int64_t step, Body body) const {
    constexpr int64_t kGrain = 2048;
    context_.threads->ForRanges(
        sizes_.batch, kGrain / sizes_.hidden, [&](int64_t begin, int64_t end, int /*worker*/) {
          for (int64_t row = begin; row < end; ++row) {
            if (step < LengthOf(row))
              body(row, op_.reverses(direction_) ? LengthOf(row) - 1 - step : step);
          }
        });
  }

  void Step(int64_t step, const GateWeights& r) const {
    const int64_t hidden = sizes_.hidden;
    Multiply(schedule_.of_state, r, 1, {h_, hidden, 1}, 0, gates_, 1);
    if (ResetsFirst(op_)) {
      // A GRU has no other use for `c_`.
      ForEachRunning(step, [&](int64_t row, int64_t time) {
        const float* const reset = Open(1, row, time, 0);
        for (int64_t i = 0; i < hidden; ++i) c_[row * hidden + i] = reset[i] * h_[row * hidden + i];
      });
      Multiply(schedule_.of_reset_state, r, 1, {c_, hidden, 1}, 2, gates_, 1);
    }
    ForEachRunning(step, [&](int64_t row, int64_t time) {
      float* const h = h_ + row * hidden;
      if (op_.cell == Cell::kRnn) std::copy_n(Open(0, row, time, 0), hidden, h);
      if (op_.cell == Cell::kGru) UpdateGru(row, time, h);
      if (op_.cell == Cell::kLstm) UpdateLstm(row, time, h, c_ + row * hidden);
      if (!context_.outputs.has(0)) return;
      const Tensor& y = context_.outputs[0];
      const int64_t offset = op_.batch_first
                                 ? row * y.strides[0] + time * y.strides[1] + direction_ * hidden
                                 : time * y.strides[0] + direction_ * y.strides[1] + row * hidden;
      std::copy_n(h, hidden, y.as<float>() + offset);
    });
  }

  void UpdateGru(int64_t row, int64_t time, float* h) const {
    if (!ResetsFirst(op_)) {
      const float* const reset = Open(1, row, time, 0);
      float* const linear = Gate(2, row);
      for (int64_t i = 0; i < sizes_.hidden; ++i) linear[i] *= reset[i];
    }
    const float* const update = Open(0, row, time, 0);
    const float* const fresh = Open(2, row, time, 1);
    for (int64_t i = 0; i < sizes_.hidden; ++i)
      h[i] = (1 - update[i]) * fresh[i] + update[i] * h[i];
  }

  void UpdateLstm(int64_t row, int64_t time, float* h, float* c) const {
    const float* const input = Open(0, row, time, 0, 0);
    const float* const forget = Open(2, row, time, 0, 2);
    const float* const fresh = Open(3, row, time, 1);
    const bool coupled = op_.input_forget;
    for (int64_t i = 0; i < sizes_.hidden; ++i)
      c[i] = (coupled ? 1 - input[i] : forget[i]) * c[i] + input[i] * fresh[i];
    const float* const output = Open(1, row, time, 0, 1);
    std::copy_n(c, sizes_.hidden, h);
    Activate(activations_[2], h, /*clips=*/false);
    for (int64_t i = 0; i < sizes_.hidden; ++i) h[i] *= output[i];
  }

  const RecurrentOp& op_;
  const ComputeContext& context_;
  const Schedule& schedule_;
  const RecurrentOp::Sizes sizes_;
  const int direction_;
  const Loop sigmoid_;
  const Loop tanh_;
  const GateActivation* const activations_;
  float* const h_;           // [batch, hidden]
  float* const c_;           // The same.
  float* const gates_;       // [gate, batch, hidden]
  float* const from_input_;  // [gate, X's first two axes, hidden]
};

class RecurrentKernel final : public Kernel {
 public:
  RecurrentKernel(const RecurrentOp& op, const GemmRoutines& routines, const GateWeights& w,
                  const GateWeights& r)
      : Kernel({.packed_inputs = w.is_packed() ? (r.is_packed() ? InputSet{kW, kR} : InputSet{kW})
                                               : (r.is_packed() ? InputSet{kR} : InputSet())}),
        op_(op),
        routines_(routines),
        w_(w),
        r_(r) {}

  absl::Status Prepare(PrepareContext& context) const override {
    auto& schedule = context.params<Schedule>();
    const auto [steps, batch, input, hidden] = schedule.sizes = op_.SizesOf(context.inputs);
    const int gates = op_.gates();
    TENON_ASSIGN_OR_RETURN(const size_t floats_bytes,
                           ByteSize(DataType::kFloat32, {2 + gates * (steps + 1), batch, hidden}));
    const auto gemm = [&](const GemmShape& shape, const GateWeights& weights) {
      return Gemm(routines_, shape, {weights.role()}, context.threads);
    };
    schedule.of_input = gemm({gates, std::max<int64_t>(steps, 1) * batch, hidden, input}, w_);
    schedule.of_state = gemm({Sweep::ResetsFirst(op_) ? 2 : gates, batch, hidden, hidden}, r_);
    schedule.of_reset_state = gemm({1, batch, hidden, hidden}, r_);
    schedule.gemm_bytes =
        std::max({schedule.of_input.scratch_bytes(), schedule.of_state.scratch_bytes(),
                  schedule.of_reset_state.scratch_bytes()});
    context.scratch_bytes = schedule.gemm_bytes + floats_bytes;
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const RecurrentOp::Sizes& sizes = context.params<Schedule>().sizes;
    if (context.inputs.has(kLengths)) {
      for (const int32_t length : std::span(context.inputs[kLengths].as<int32_t>(), sizes.batch)) {
        if (length < 0 || length > sizes.steps)
          return InvalidArgument("sequence_lens has ", length, ", but X has ", sizes.steps,
                                 " steps");
      }
      if (context.outputs.has(0))
        std::fill_n(context.outputs[0].as<float>(), context.outputs[0].size(), 0.0F);
    }
    for (int direction = 0; direction < op_.directions(); ++direction)
      Sweep(op_, context, direction, sigmoid_, tanh_).Run(w_, r_);
    return absl::OkStatus();
  }

 private:
  const RecurrentOp& op_;
  const GemmRoutines& routines_;
  GateWeights w_;
  GateWeights r_;
  Loop sigmoid_ = VectorFormula(UnaryFunction::kSigmoid).loop;
  Loop tanh_ = VectorFormula(UnaryFunction::kTanh).loop;
};

KernelOr MakeRecurrent(const KernelInfo& info) {
  const GemmRoutines& routines = ChooseGemmRoutines();
  const GateWeights w(info, kW, routines);
  return NewKernel<RecurrentKernel>(info.op_as<RecurrentOp>(), routines, w,
                                    GateWeights(info, kR, routines));
}

}  // namespace

std::span<const KernelRow> RecurrentKernels() {
  static constexpr KernelRow kRows[] = {
      {"GRU", MakeRecurrent}, {"LSTM", MakeRecurrent}, {"RNN", MakeRecurrent}};
  return kRows;
}

}  // namespace tenon::cpu
