// Packs: the few neighbouring elements that one thread moves with one instruction.
//
// A pack is chosen by its position in the row, never by its address. One that is short, strided or
// misaligned is moved element by element, so one kernel serves every layout with the same result.
#pragma once

#include <cstdint>

#include "core/providers/cuda/launch.cuh"

namespace tenon::cuda {

// The most that one load or store moves.
inline constexpr int kPackBytes = 16;

// Bytes go eight to a pack, since each takes a register of its own.
template <typename T>
inline constexpr int kPackSize = sizeof(T) == 1 ? 8 : kPackBytes / sizeof(T);

template <typename T, int kSize>
struct alignas(sizeof(T) * kSize < kPackBytes ? sizeof(T) * kSize : kPackBytes) Pack {
  __device__ T& operator[](int i) { return values[i]; }
  __device__ const T& operator[](int i) const { return values[i]; }

  T values[kSize];
};

// How many elements the pack has that starts at `column`.
template <int kSize>
__device__ int PackCount(int64_t length, int64_t column) {
  return length - column < kSize ? static_cast<int>(length - column) : kSize;
}

template <int kSize, typename T>
__device__ bool MovesAtOnce(const T* first, int64_t step, int count) {
  return step == 1 && count == kSize &&
         reinterpret_cast<uintptr_t>(first) % alignof(Pack<T, kSize>) == 0;
}

// Reads `count` elements that lie `step` apart. The rest of the pack repeats the first.
template <int kSize, typename T>
__device__ Pack<T, kSize> Load(const T* first, int64_t step, int count) {
  if (MovesAtOnce<kSize>(first, step, count)) {
    return *reinterpret_cast<const Pack<T, kSize>*>(first);
  }
  Pack<T, kSize> pack;
  pack[0] = *first;
#pragma unroll
  for (int i = 1; i < kSize; ++i) pack[i] = i < count && step != 0 ? first[i * step] : pack[0];
  return pack;
}

template <int kSize, typename T>
__device__ void Store(const Pack<T, kSize>& pack, T* first, int64_t step, int count) {
  if (MovesAtOnce<kSize>(first, step, count)) {
    *reinterpret_cast<Pack<T, kSize>*>(first) = pack;
    return;
  }
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    if (i < count) first[i * step] = pack[i];
  }
}

// The pack of `function(packs[i]...)`.
template <typename Function, int kSize, typename... Ts>
__device__ auto Map(Function function, const Pack<Ts, kSize>&... packs) {
  Pack<decltype(function(packs[0]...)), kSize> result;
#pragma unroll
  for (int i = 0; i < kSize; ++i) result[i] = function(packs[i]...);
  return result;
}

template <typename To, typename From, int kSize>
__device__ Pack<To, kSize> Convert(const Pack<From, kSize>& pack) {
  return Map([](From value) { return static_cast<To>(value); }, pack);
}

// Folds the first `count` elements into `total`.
template <typename Total, typename T, int kSize, typename Function>
__device__ void Fold(Total& total, const Pack<T, kSize>& pack, int count, Function function) {
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    if (i < count) total = function(total, pack[i]);
  }
}

// A walk whose rows are cut into packs, which are numbered in row-major order.
template <int N, int kSize>
struct PackedWalk : Walk<N> {
  PackedWalk() = default;
  explicit PackedWalk(const Walk<N>& walk)
      : Walk<N>(walk),
        packs_per_row(CeilDiv(walk.length, kSize)),
        packs(walk.rows.count * packs_per_row.value) {}

  Divisor packs_per_row;
  int64_t packs = 0;
};

// The walk whose packs of T fill a load.
template <int N, typename T>
using WalkOf = PackedWalk<N, kPackSize<T>>;

// One pack of a walk, in each of its operands.
template <int N, int kSize>
class PackCursor {
 public:
  __device__ PackCursor(const PackedWalk<N, kSize>& walk, int64_t pack) : steps_(walk.steps) {
    const Division split = Divide(pack, walk.packs_per_row);
    const int64_t column = split.remainder * kSize;
    offsets_ = OffsetsAt(walk.rows, split.quotient);
    offsets_.Advance(walk.steps, column);
    count_ = PackCount<kSize>(walk.length, column);
  }

  __device__ int count() const { return count_; }
  __device__ int64_t offset(int operand) const { return offsets_[operand]; }

  template <typename T>
  __device__ Pack<T, kSize> Read(int operand, const T* data) const {
    return Load<kSize>(data + offsets_[operand], steps_[operand], count_);
  }

  template <typename T>
  __device__ void Write(int operand, T* data, const Pack<T, kSize>& pack) const {
    Store(pack, data + offsets_[operand], steps_[operand], count_);
  }

 private:
  const int64_t* steps_;
  Offsets<N> offsets_;
  int count_;
};

// Calls `body(cursor)` for this thread's share of the packs.
template <int N, int kSize, typename Body>
__device__ void ForEachPack(const PackedWalk<N, kSize>& walk, Body body) {
  ForEachIndex(walk.packs, [&](int64_t pack) { body(PackCursor<N, kSize>(walk, pack)); });
}

// Launches a kernel whose first parameter is a packed walk, with a thread for each pack.
template <int N, int kSize, typename... Parameters, typename... Arguments>
cudaError_t LaunchOverPacks(void (*kernel)(PackedWalk<N, kSize>, Parameters...),
                            cudaStream_t stream, const Walk<N>& walk,
                            const Arguments&... arguments) {
  const PackedWalk<N, kSize> packed(walk);
  return Launch(kernel, GridOfThreads(packed.packs), stream, packed, arguments...);
}

// For kernels that only move elements: calls `body`, a lambda of the form []<typename T>(), with
// the unsigned integer of `width` bytes.
template <typename Body>
cudaError_t WithWidth(int width, Body body) {
  switch (width) {
    case 1:
      return body.template operator()<uint8_t>();
    case 2:
      return body.template operator()<uint16_t>();
    case 4:
      return body.template operator()<uint32_t>();
    case 8:
      return body.template operator()<uint64_t>();
    default:
      return cudaErrorInvalidValue;
  }
}

}  // namespace tenon::cuda
