#include "core/providers/cuda/fault.cuh"
#include "core/providers/cuda/indexing.h"
#include "core/providers/cuda/pack.cuh"

namespace tenon::cuda {
namespace {

template <typename T>
__global__ void IndexedKernel(const __grid_constant__ WalkOf<3, T> walk,
                              const __grid_constant__ Lookup lookup, Direction direction,
                              T* selection, T* data, const void* indices, Fault* fault) {
  ForEachPack(walk, [&](const auto& at) {
    int64_t offset = 0;
#pragma unroll 1
    for (int k = 0; k < lookup.size; ++k) {
      const int64_t position = at.offset(2) + k;
      const int64_t index = lookup.wide_indices ? static_cast<const int64_t*>(indices)[position]
                                                : static_cast<const int32_t*>(indices)[position];
      const int64_t extent = lookup.extents[k];
      if (index < -extent || index >= extent) return Report(fault, Fault::kIndex, index, extent);
      offset += (index < 0 ? index + extent : index) * lookup.strides[k];
    }
    if (direction == Direction::kGather) {
      at.Write(0, selection, at.Read(1, data + offset));
    } else {
      at.Write(1, data + offset, at.Read(0, selection));
    }
  });
}

}  // namespace

cudaError_t LaunchIndexed(cudaStream_t stream, const IndexPlan& plan, Direction direction,
                          void* selection, void* data, const void* indices, Fault* fault) {
  return WithWidth(plan.width, [&]<typename T>() {
    return LaunchOverPacks(IndexedKernel<T>, stream, plan.walk, plan.lookup, direction, selection,
                           data, indices, fault);
  });
}

}  // namespace tenon::cuda
