#include "core/providers/cuda/activation.h"
#include "core/providers/cuda/epilogue.h"
#include "core/providers/cuda/pack.cuh"
#include "core/providers/cuda/types.cuh"

namespace tenon::cuda {
namespace {

// Relu is done on the way, since it follows nearly every convolution.
template <typename T>
__global__ void AddScaled(const __grid_constant__ WalkOf<2, T> walk, T* y, const T* c, float scale,
                          bool relu) {
  const auto add = [=](T product, T addend) {
    const float sum = static_cast<float>(product) + scale * static_cast<float>(addend);
    return static_cast<T>(relu && sum < 0 ? 0 : sum);
  };
  ForEachPack(walk,
              [&](const auto& at) { at.Write(0, y, Map(add, at.Read(0, y), at.Read(1, c))); });
}

}  // namespace

cudaError_t LaunchEpilogue(cudaStream_t stream, const Epilogue& epilogue, void* y, const void* c) {
  if (epilogue.adds) {
    const bool relu = epilogue.activation == UnaryFunction::kRelu;
    const cudaError_t error = WithFloat(epilogue.type, [&]<typename T>() {
      return LaunchOverPacks(AddScaled<T>, stream, epilogue.walk, y, c, epilogue.scale, relu);
    });
    if (error != cudaSuccess || relu) return error;
  }
  if (!epilogue.activation) return cudaSuccess;
  Walk<2> all;
  all.Append(epilogue.walk.rows.count * epilogue.walk.length, {1, 1});
  return LaunchUnary(stream, {*epilogue.activation, epilogue.type}, all, y, y);
}

}  // namespace tenon::cuda
