#include "core/providers/cuda/pack.cuh"
#include "core/providers/cuda/reduce.h"
#include "core/providers/cuda/scalar.cuh"
#include "core/providers/cuda/team.cuh"
#include "core/providers/cuda/types.cuh"

namespace tenon::cuda {
namespace {

// A reduction of T: what each element adds to the total, how totals combine, and the last step.
template <typename T>
struct Reducer {
  using Total = std::conditional_t<std::is_integral_v<T>, int64_t, float>;

  __device__ Total Identity() const {
    if (reduction == Reduction::kMax) return kLeast<Wide<T>>;
    if (reduction == Reduction::kMin) return kGreatest<Wide<T>>;
    return reduction == Reduction::kProd ? 1 : 0;
  }

  template <int kSize>
  __device__ void Take(Total& total, Pack<Total, kSize> terms, int count) const {
    if (reduction == Reduction::kL1) {
      terms = Map(Abs(), terms);
    } else if (reduction == Reduction::kL2 || reduction == Reduction::kSumSquare) {
      terms = Map(Multiply(), terms, terms);
    }
    WithCombiner([&](auto combine) { Fold(total, terms, count, combine); });
  }

  __device__ Total operator()(Total a, Total b) const {
    WithCombiner([&](auto combine) { a = combine(a, b); });
    return a;
  }

  __device__ T Finish(Total total) const {
    if constexpr (std::is_integral_v<T>) {
      if (reduction == Reduction::kMean && set_size != 0) total /= set_size;
    } else {
      if (reduction == Reduction::kMean) total /= set_size;
      if (reduction == Reduction::kL2) total = sqrtf(total);
      if (reduction == Reduction::kLogSum) total = logf(total);
    }
    return static_cast<T>(total);
  }

  template <typename Body>
  __device__ void WithCombiner(Body body) const {
    if (reduction == Reduction::kMax) return body(Max());
    if (reduction == Reduction::kMin) return body(Min());
    return reduction == Reduction::kProd ? body(Multiply()) : body(Add());
  }

  Reduction reduction;
  int64_t set_size;
};

// Layer p of the grid takes part p of every set. It writes to `partials` unless it is the only one.
template <typename T>
__global__ void __launch_bounds__(kMaxTeamSize)
    ReduceKernel(Teams teams, const __grid_constant__ Axes<1> sets,
                 const __grid_constant__ WalkOf<1, T> within_set, Reducer<T> reducer, T* y,
                 const T* x, typename Reducer<T>::Total* partials) {
  using Total = Reducer<T>::Total;
  ForEachRow(teams, [&](const Team& team) {
    const T* set = x + OffsetsAt(sets, team.row())[0];
    const int64_t packs = team.idle() ? 0 : within_set.packs;
    Total total = reducer.Identity();
#pragma unroll 1
    for (int64_t pack = blockIdx.y * team.size() + team.member(); pack < packs;
         pack += gridDim.y * team.size()) {
      const PackCursor at(within_set, pack);
      reducer.Take(total, Convert<Total>(at.Read(0, set)), at.count());
    }
    total = team.Reduce(total, reducer.Identity(), reducer);
    if (!team.leads()) return;
    if (gridDim.y == 1) {
      y[team.row()] = reducer.Finish(total);
    } else {
      partials[team.row() * gridDim.y + blockIdx.y] = total;
    }
  });
}

template <typename T>
__global__ void __launch_bounds__(kMaxTeamSize)
    JoinKernel(Teams teams, int parts, Reducer<T> reducer, T* y,
               const typename Reducer<T>::Total* partials) {
  ForEachRow(teams, [&](const Team& team) {
    auto total = reducer.Identity();
#pragma unroll 1
    for (int part = team.member(); part < parts; part += team.size()) {
      total = reducer(total, partials[team.row() * parts + part]);
    }
    total = team.Reduce(total, reducer.Identity(), reducer);
    if (team.leads()) y[team.row()] = reducer.Finish(total);
  });
}

// A team lies within one warp, and takes its line an element for each member at a time.
template <typename T>
__global__ void ScanKernel(Teams teams, const __grid_constant__ ScanPlan plan, T* y, const T* x) {
  const Walk<1>& lines = plan.lines;
  ForEachRow(teams, [&](const Team& team) {
    const int64_t start = OffsetsAt(lines.rows, team.row())[0];
    Wide<T> carry = 0;
#pragma unroll 1
    for (int64_t first = 0; first < lines.length; first += team.size()) {
      const int64_t i = first + team.member();
      const bool inside = i < lines.length && !team.idle();
      const int64_t at = start + (plan.reverse ? lines.length - 1 - i : i) * lines.steps[0];
      const Wide<T> own = inside ? static_cast<Wide<T>>(x[at]) : 0;
      // Groups of lanes double in size. The upper half of each adds the lower half's total.
      Wide<T> before = carry;
      Wide<T> group = own;
      for (int distance = 1; distance < team.size(); distance *= 2) {
        const Wide<T> other = ExchangeLanes(group, distance);
        if ((team.member() & distance) != 0) before = Add()(before, other);
        group = Add()(group, other);
      }
      if (inside) y[at] = static_cast<T>(plan.exclusive ? before : Add()(before, own));
      carry = Add()(carry, group);
    }
  });
}

}  // namespace

cudaError_t LaunchReduce(cudaStream_t stream, const ReducePlan& plan, void* y, const void* x,
                         void* scratch) {
  return WithNumber(plan.type, [&]<typename T>() {
    const WalkOf<1, T> within_set(plan.within_set);
    const Reducer<T> reducer = {plan.reduction, within_set.rows.count * within_set.length};
    const Teams teams(plan.sets.count, CeilDiv(within_set.packs, plan.parts), within_set.steps[0],
                      plan.parts);
    const cudaError_t error = Launch(ReduceKernel<T>, teams.grid(), stream, teams, plan.sets,
                                     within_set, reducer, y, x, scratch);
    if (error != cudaSuccess || plan.parts == 1) return error;
    const Teams joiners(plan.sets.count, plan.parts, 1);
    return Launch(JoinKernel<T>, joiners.grid(), stream, joiners, plan.parts, reducer, y, scratch);
  });
}

cudaError_t LaunchScan(cudaStream_t stream, const ScanPlan& plan, void* y, const void* x) {
  const Walk<1>& lines = plan.lines;
  const Teams teams(lines.rows.count, lines.length < kWarpSize ? lines.length : kWarpSize,
                    lines.steps[0]);
  return WithNumber(plan.type, [&]<typename T>() {
    return Launch(ScanKernel<T>, teams.grid(), stream, teams, plan, y, x);
  });
}

}  // namespace tenon::cuda
