#include "core/ops/classical.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/common/dispatch.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/op_kernel.h"

namespace tenon::cpu {
namespace {

using Test = TreesOp::Test;
using Aggregate = TreesOp::Aggregate;

template <typename T>
class TreesKernel final : public OpKernel<TreesOp> {
 public:
  explicit TreesKernel(const KernelInfo& info)
      : OpKernel(info), only_leq_(std::ranges::all_of(op().forks, [](const TreesOp::Fork& fork) {
          return fork.test == Test::kLeaf || (fork.test == Test::kLeq && !fork.nan_passes);
        })) {}

  absl::Status Prepare(PrepareContext& context) const override {
    context.scratch_bytes = context.threads * SumsOfWorker(context.outputs[0]) * sizeof(double);
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const Tensor& x = context.inputs[0];
    const Tensor& y = context.outputs[0];
    const int64_t targets = y.shape[1];
    const bool sums = op().aggregate == Aggregate::kSum || op().aggregate == Aggregate::kAverage;
    const double divisor =
        op().aggregate == Aggregate::kAverage ? std::max<double>(op().roots.size(), 1) : 1;
    context.threads->ForRanges(x.shape[0], kRows, [&](int64_t begin, int64_t end, int worker) {
      const std::span scores(reinterpret_cast<double*>(context.scratch) + worker * SumsOfWorker(y),
                             (end - begin) * targets);
      std::ranges::fill(scores, sums ? 0 : std::numeric_limits<double>::quiet_NaN());
      for (const int32_t root : op().roots) {
        for (int64_t row = begin; row < end; row += kAbreast) {
          const int64_t count = std::min(kAbreast, end - row);
          const auto leaves = LeavesOf(root, x.as<T>() + row * x.shape[1], x.shape[1], count);
          for (int64_t i = 0; i < count; ++i) {
            Count(op().forks[leaves[i]], &scores[(row + i - begin) * targets]);
          }
        }
      }
      std::ranges::transform(scores, y.as<T>() + begin * targets, [&](double score) {
        return static_cast<T>(!sums && std::isnan(score) ? 0 : score / divisor);
      });
    });
    return absl::OkStatus();
  }

 private:
  // These go down each tree in turn, while it is in the cache.
  static constexpr int64_t kRows = 64;
  // And these side by side, without a branch on any one, to hide the latency of each step.
  static constexpr int64_t kAbreast = 8;

  static int64_t SumsOfWorker(const Tensor& y) { return std::min(y.shape[0], kRows) * y.shape[1]; }

  bool Passes(const TreesOp::Fork& fork, double x) const {
    if (fork.nan_passes && std::isnan(x)) return true;
    switch (fork.test) {
      case Test::kLeq:
        return x <= fork.threshold;
      case Test::kLt:
        return x < fork.threshold;
      case Test::kGte:
        return x >= fork.threshold;
      case Test::kGt:
        return x > fork.threshold;
      case Test::kEq:
        return x == fork.threshold;
      case Test::kNeq:
        return x != fork.threshold;
      case Test::kLeaf:
        return false;
      default:
        return std::count(op().members.begin() + fork.begin, op().members.begin() + fork.end, x) >
               0;
    }
  }

  // A leaf leads to itself. The last of the `count` rows repeats.
  std::array<int32_t, kAbreast> LeavesOf(int32_t root, const T* rows, int64_t width,
                                         int64_t count) const {
    const TreesOp::Fork* const forks = op().forks.data();
    std::array<int32_t, kAbreast> at;
    at.fill(root);
    for (bool moves = forks[root].test != Test::kLeaf; moves;) {
      moves = false;
      for (int64_t i = 0; i < kAbreast; ++i) {
        const TreesOp::Fork& fork = forks[at[i]];
        const double x = rows[std::min(i, count - 1) * width + fork.feature];
        at[i] = fork.next[only_leq_ ? x <= fork.threshold : Passes(fork, x)];
        moves |= forks[at[i]].test != Test::kLeaf;
      }
    }
    return at;
  }

  void Count(const TreesOp::Fork& leaf, double* scores) const {
    for (int32_t i = leaf.begin; i < leaf.end; ++i) {
      const auto [target, weight] = op().votes[i];
      double& score = scores[target];
      score = op().aggregate == Aggregate::kMin   ? std::fmin(score, weight)
              : op().aggregate == Aggregate::kMax ? std::fmax(score, weight)
                                                  : score + weight;
    }
  }

  bool only_leq_;
};

KernelOr MakeTrees(const KernelInfo& info) {
  return Dispatch(TypeList<float, double>(), info.input_type(0),
                  [&]<typename T>() { return NewKernel<TreesKernel<T>>(info); });
}

class DuelsKernel final : public OpKernel<DuelsOp> {
 public:
  using OpKernel::OpKernel;

  absl::Status Prepare(PrepareContext& context) const override {
    context.scratch_bytes = context.threads * WorkspaceSize() * sizeof(double);
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const Tensor& x = context.inputs[0];
    const Tensor& scores = context.outputs[1];
    context.threads->ForRanges(x.shape[0], 16, [&](int64_t begin, int64_t end, int worker) {
      double* const space = reinterpret_cast<double*>(context.scratch) + worker * WorkspaceSize();
      for (int64_t row = begin; row < end; ++row) {
        context.outputs[0].as<int64_t>()[row] = Judge(x.as<float>() + row * x.shape[1], space,
                                                      scores.as<float>() + row * scores.shape[1]);
      }
    });
    return absl::OkStatus();
  }

 private:
  int64_t WorkspaceSize() const { return op().classes() * (op().classes() + 1); }

  // What the vectors of one class add to its contest with another.
  double Support(const float* similarity, int64_t of, int64_t against) const {
    const float* const weights =
        op().coefficients.data() + (against - (against > of ? 1 : 0)) * op().starts.back();
    double sum = 0;
    for (int64_t i = op().starts[of]; i < op().starts[of + 1]; ++i)
      sum += weights[i] * similarity[i];
    return sum;
  }

  int64_t Judge(const float* similarity, double* space, float* scores) const {
    constexpr double kLeastChance = 1e-7;
    const int64_t classes = op().classes();
    const std::span wins(space, classes);
    double* const chances = space + classes;  // That the row's class beats the column's.
    std::ranges::fill(wins, 0);
    for (int64_t a = 0, duel = 0; a < classes; ++a) {
      for (int64_t b = a + 1; b < classes; ++b, ++duel) {
        const double margin =
            Support(similarity, a, b) + Support(similarity, b, a) + op().offsets[duel];
        ++wins[margin > 0 ? a : b];
        if (op().slopes.empty()) {
          scores[duel] = static_cast<float>(margin);
          continue;
        }
        const double odds_against = std::exp(margin * op().slopes[duel] + op().intercepts[duel]);
        chances[a * classes + b] =
            std::clamp(1 / (1 + odds_against), kLeastChance, 1 - kLeastChance);
        chances[b * classes + a] = 1 - chances[a * classes + b];
      }
    }
    const int64_t winner = std::ranges::max_element(wins) - wins.begin();
    if (!op().slopes.empty()) {
      Couple(chances, wins);
      std::ranges::transform(wins, scores, [](double p) { return static_cast<float>(p); });
    }
    return winner;
  }

  // The second method of Wu, Lin and Weng (2004): coordinate descent on p'Qp, with p adding up to
  // one. It stops as early as LIBSVM does, since models are checked against that.
  static void Couple(const double* chances, std::span<double> p) {
    const int64_t n = std::ssize(p);
    const auto curvature = [&](int64_t a) {
      double sum = 0;
      for (int64_t b = 0; b < n; ++b) sum += b == a ? 0 : chances[b * n + a] * chances[b * n + a];
      return sum;
    };
    const auto slope = [&](int64_t a) {
      double sum = curvature(a) * p[a];
      for (int64_t b = 0; b < n; ++b) {
        if (b != a) sum -= chances[a * n + b] * chances[b * n + a] * p[b];
      }
      return sum;
    };
    std::ranges::fill(p, 1.0 / static_cast<double>(n));
    for (int64_t round = 0; round < std::max<int64_t>(100, n); ++round) {
      double value = 0;
      for (int64_t a = 0; a < n; ++a) value += p[a] * slope(a);
      double error = 0;
      for (int64_t a = 0; a < n; ++a) error = std::max(error, std::abs(slope(a) - value));
      if (error < 0.005 / static_cast<double>(n)) return;
      for (int64_t a = 0; a < n; ++a) {
        const double before = slope(a);
        const double step = (value - before) / curvature(a);
        value = (value + step * (step * curvature(a) + 2 * before)) / ((1 + step) * (1 + step));
        p[a] += step;
        for (double& each : p) each /= 1 + step;
      }
    }
  }
};

}  // namespace

std::span<const KernelRow> ClassicalKernels() {
  static constexpr KernelRow kRows[] = {
      {"tenon.Duels", MakeOpKernel<DuelsKernel>},
      {"tenon.Trees", MakeTrees},
  };
  return kRows;
}

}  // namespace tenon::cpu
