#include <cmath>

#include "core/providers/cuda/launch.cuh"
#include "core/providers/cuda/pool.h"
#include "core/providers/cuda/types.cuh"

namespace tenon::cuda {
namespace {

// The positions first, first + dilation... below `end` that a window covers along one axis.
struct Taps {
  int64_t first;
  int64_t end;
};

// The window of one output, within the input or else within the padded input.
class PoolWindow {
 public:
  __device__ PoolWindow(const PoolPlan& plan, int64_t output) : axes_(plan.axes) {
    for (int i = 2; i >= 0; --i) {
      const Division split = Divide(output, axes_[i].output);
      start_[i] = split.remainder * axes_[i].stride - axes_[i].pad_begin;
      output = split.quotient;
    }
    plane_start_ = output * axes_[0].input * axes_[1].input * axes_[2].input;
  }

  __device__ int64_t RowMajor(int64_t d, int64_t h, int64_t w) const {
    return plane_start_ + (d * axes_[1].input + h) * axes_[2].input + w;
  }
  __device__ int64_t ColumnMajor(int64_t d, int64_t h, int64_t w) const {
    return plane_start_ + (w * axes_[1].input + h) * axes_[0].input + d;
  }

  // Calls `body(d, h, w)` for each tap that falls on the input, in row-major order.
  template <typename Body>
  __device__ void ForEachTap(Body body) const {
    const Taps depth = Inside(0);
    const Taps height = Inside(1);
    const Taps width = Inside(2);
    for (int64_t d = depth.first; d < depth.end; d += axes_[0].dilation) {
      for (int64_t h = height.first; h < height.end; h += axes_[1].dilation) {
        for (int64_t w = width.first; w < width.end; w += axes_[2].dilation) body(d, h, w);
      }
    }
  }

  // How many taps fall on the input or its padding.
  __device__ float PaddedSize() const {
    float size = 1;
    for (int i = 0; i < 3; ++i) {
      const PoolAxis& axis = axes_[i];
      size *= CeilDiv(End(i, axis.input + axis.pad_end) - start_[i], axis.dilation);
    }
    return size;
  }

 private:
  __device__ int64_t End(int i, int64_t limit) const {
    const int64_t end = start_[i] + (axes_[i].kernel - 1) * axes_[i].dilation + 1;
    return end < limit ? end : limit;
  }

  __device__ Taps Inside(int i) const {
    const int64_t skipped = start_[i] < 0 ? CeilDiv(-start_[i], axes_[i].dilation) : 0;
    return {start_[i] + skipped * axes_[i].dilation, End(i, axes_[i].input)};
  }

  const PoolAxis* axes_;
  int64_t start_[3];
  int64_t plane_start_;
};

template <typename T>
__global__ void AveragePool(const __grid_constant__ PoolPlan plan, T* y, const T* x) {
  ForEachIndex(plan.outputs, [&](int64_t output) {
    const PoolWindow window(plan, output);
    float sum = 0;
    int64_t count = 0;
    window.ForEachTap([&](int64_t d, int64_t h, int64_t w) {
      sum += static_cast<float>(x[window.RowMajor(d, h, w)]);
      ++count;
    });
    y[output] =
        static_cast<T>(sum / fmaxf(plan.count_include_pad ? window.PaddedSize() : count, 1));
  });
}

template <typename T>
__global__ void MaxPool(const __grid_constant__ PoolPlan plan, T* y, int64_t* indices, const T* x) {
  ForEachIndex(plan.outputs, [&](int64_t output) {
    const PoolWindow window(plan, output);
    float best = -INFINITY;
    int64_t index = -1;
    window.ForEachTap([&](int64_t d, int64_t h, int64_t w) {
      const auto value = static_cast<float>(x[window.RowMajor(d, h, w)]);
      if (index >= 0 && !(value > best) && value == value) return;
      best = value;
      index = plan.column_major_indices ? window.ColumnMajor(d, h, w) : window.RowMajor(d, h, w);
    });
    y[output] = static_cast<T>(best);
    if (indices != nullptr) indices[output] = index;
  });
}

}  // namespace

cudaError_t LaunchAveragePool(cudaStream_t stream, const PoolPlan& plan, void* y, const void* x) {
  return WithFloat(plan.type, [&]<typename T>() {
    return Launch(AveragePool<T>, GridOfThreads(plan.outputs), stream, plan, static_cast<T*>(y),
                  static_cast<const T*>(x));
  });
}

cudaError_t LaunchMaxPool(cudaStream_t stream, const PoolPlan& plan, void* y, int64_t* indices,
                          const void* x) {
  return WithFloat(plan.type, [&]<typename T>() {
    return Launch(MaxPool<T>, GridOfThreads(plan.outputs), stream, plan, static_cast<T*>(y),
                  indices, static_cast<const T*>(x));
  });
}

}  // namespace tenon::cuda
