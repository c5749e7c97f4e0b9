#include "core/ops/signal.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/ops/steering.h"
#include "core/providers/cpu/converter.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/op_kernel.h"

namespace tenon::cpu {
namespace {

// std::complex checks every product for NaN.
struct Complex {
  double real;
  double imaginary;

  Complex operator+(Complex other) const {
    return {real + other.real, imaginary + other.imaginary};
  }
  Complex operator-(Complex other) const {
    return {real - other.real, imaginary - other.imaginary};
  }
  Complex operator*(Complex other) const {
    return {real * other.real - imaginary * other.imaginary,
            real * other.imaginary + imaginary * other.real};
  }
};

int64_t SmallestFactor(int64_t n) {
  for (int64_t factor = 2; factor * factor <= n; ++factor) {
    if (n % factor == 0) return factor;
  }
  return n;
}

// Cooley and Tukey's way, which takes n times the sum of n's prime factors. Point i is
// `points[i * stride]`, and `roots` has the n * stride roots of unity.
void Transform(const Complex* points, int64_t n, int64_t stride, const Complex* roots,
               Complex* result, Complex* spare) {
  if (n == 1) return void(*result = *points);
  const int64_t radix = SmallestFactor(n);
  const int64_t m = n / radix;
  for (int64_t q = 0; q < radix; ++q) {
    m == 1
        ? void(spare[q] = points[q * stride])
        : Transform(points + q * stride, m, stride * radix, roots, spare + q * m, result + q * m);
  }
  for (int64_t k = 0; k < m; ++k) {
    if (radix == 2) {
      const Complex turned = spare[m + k] * roots[k * stride];
      result[k] = spare[k] + turned;
      result[m + k] = spare[k] - turned;
      continue;
    }
    for (int64_t bin = k; bin < n; bin += m) {
      Complex sum = spare[k];
      for (int64_t q = 1, turn = bin; q < radix; ++q, turn += turn + bin < n ? bin : bin - n) {
        sum = sum + spare[q * m + k] * roots[turn * stride];
      }
      result[bin] = sum;
    }
  }
}

class FourierKernel final : public OpKernel<FourierOp> {
 public:
  using OpKernel::OpKernel;

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(context.params<Transforms>(), op().Geometry(context.inputs));
    context.scratch_bytes =
        (1 + kBuffers * context.threads) * context.params<Transforms>().length * sizeof(Complex);
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    constexpr int64_t kGrain = 1 << 11;
    const auto& all = context.params<Transforms>();
    const int64_t n = all.length;
    auto* const roots = reinterpret_cast<Complex*>(context.scratch);
    const double step = (op().inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(n);
    for (int64_t i = 0; i < n; ++i)
      roots[i] = {std::cos(step * static_cast<double>(i)), std::sin(step * static_cast<double>(i))};

    const double scale = op().inverse ? 1 / static_cast<double>(n) : 1;
    context.threads->ForRanges(
        all.outer * all.inner, kGrain / n, [&](int64_t begin, int64_t end, int worker) {
          Complex* const points = roots + (1 + kBuffers * worker) * n;
          Complex* const result = points + n;
          for (int64_t line = begin; line < end; ++line) {
            const auto start = [&](const Transforms::Side& side) {
              return line / all.inner * side.outer_stride + line % all.inner * side.inner_stride;
            };
            Load(context.inputs, all, start(all.input), points);
            Transform(points, n, 1, roots, result, result + n);
            float* to = context.outputs[0].as<float>() + start(all.output);
            for (int64_t i = 0; i < all.output.points; ++i, to += all.output.point_stride) {
              to[0] = static_cast<float>(result[i].real * scale);
              if (all.output.parts == 2) to[1] = static_cast<float>(result[i].imaginary * scale);
            }
          }
        });
    return absl::OkStatus();
  }

 private:
  static constexpr int64_t kBuffers = 3;

  void Load(Args inputs, const Transforms& all, int64_t start, Complex* points) const {
    const bool mirrors = op().inverse && op().onesided;
    const bool windowed = op().in_frames && inputs.has(FourierOp::kWindow);
    for (int64_t i = 0; i < all.length; ++i) {
      if (mirrors && i > all.length / 2) {
        points[i] = {points[all.length - i].real, -points[all.length - i].imaginary};
      } else if (i >= all.input.points) {
        points[i] = {0, 0};
      } else {
        const float* const from = inputs[0].as<float>() + start + i * all.input.point_stride;
        const double weight = windowed ? inputs[FourierOp::kWindow].as<float>()[i] : 1;
        points[i] = {weight * from[0], all.input.parts == 2 ? weight * from[1] : 0};
      }
    }
  }
};

class MelWeightMatrixKernel final : public Kernel {
 public:
  explicit MelWeightMatrixKernel(const KernelInfo& info)
      : to_output_(DataType::kFloat64, info.output_type(0)) {}

  absl::Status Compute(const ComputeContext& context) const override {
    const auto number = [&](int input) { return ReadNumber(context.inputs[input], 0); };
    const int64_t bands = context.outputs[0].shape[1];
    // Edges are evenly spaced in the logarithm of 1 + hertz / 700, and lie on whole bins.
    const double low = std::log1p(number(3) / 700);
    const double step = (std::log1p(number(4) / 700) - low) / static_cast<double>(bands + 2);
    const auto edge = [&](int64_t i) {
      return std::floor((number(1) + 1) * 700 * std::expm1(low + step * static_cast<double>(i)) /
                        number(2));
    };
    for (int64_t band = 0; band < bands; ++band) {
      const double left = edge(band);
      const double peak = edge(band + 1);
      const double right = edge(band + 2);
      for (int64_t bin = 0; bin < context.outputs[0].shape[0]; ++bin) {
        const auto x = static_cast<double>(bin);
        double weight = x == peak ? 1 : 0;
        if (x > left && x < peak) weight = (x - left) / (peak - left);
        if (x > peak && x < right) weight = (right - x) / (right - peak);
        to_output_.Copy(&weight, 0, 1, context.outputs[0].data, bin * bands + band, 1);
      }
    }
    return absl::OkStatus();
  }

 private:
  Converter to_output_;
};

}  // namespace

std::span<const KernelRow> SignalKernels() {
  static constexpr KernelRow kRows[] = {
      {"DFT", MakeOpKernel<FourierKernel>},
      {"MelWeightMatrix", MakeOpKernel<MelWeightMatrixKernel>},
      {"STFT", MakeOpKernel<FourierKernel>},
  };
  return kRows;
}

}  // namespace tenon::cpu
