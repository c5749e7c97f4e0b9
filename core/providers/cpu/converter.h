// Moves elements between types and out of strides, so that a loop need exist only for dense
// elements of the four Computed types.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/common/tiny_types.h"
#include "core/providers/cpu/elementwise_loops.h"
#include "tenon/data_type.h"

namespace tenon::cpu {

// Computed<T> for a type known at run time: float, double, int64 or uint64.
DataType ComputedType(DataType type);

// Room on the stack for a run of any type, small enough for several to stay in the L1 cache.
struct Block {
  static constexpr int64_t kElements = 512;
  alignas(64) std::byte bytes[kElements * sizeof(double)];
};

// Converts as CastOp describes. Offsets and strides count elements.
class Converter {
 public:
  Converter() : Converter(DataType::kBool, DataType::kBool) {}
  Converter(DataType from, DataType to, const TinyRounding& rounding = {});

  bool changes_type() const { return first_ != nullptr; }

  // to[to_offset + i] = from[from_offset + i * stride], for each i below `count`. The two sides
  // may be the very same bytes.
  void Copy(const void* from, int64_t from_offset, int64_t stride, void* to, int64_t to_offset,
            int64_t count) const;

  // Whether Read leaves elements of this stride where they lie.
  bool ReadsInPlace(int64_t stride) const {
    return !changes_type() && (stride == 0 || stride == 1);
  }

  // The same elements, for a loop to read: in place if possible, and otherwise in `buffer`.
  Operand Read(const void* from, int64_t offset, int64_t stride, int64_t count,
               void* buffer) const {
    if (ReadsInPlace(stride)) {
      return {static_cast<const std::byte*>(from) + offset * from_bytes_, stride};
    }
    Copy(from, offset, stride, buffer, 0, stride == 0 ? 1 : count);
    return {buffer, stride == 0 ? 0 : 1};
  }

  // Where a loop should put what is bound for to[offset]: there, or else in `buffer`.
  void* Destination(void* to, int64_t offset, void* buffer) const {
    return changes_type() ? buffer : static_cast<std::byte*>(to) + offset * to_bytes_;
  }
  // Finishes the job, once the loop has written `count` elements to its Destination.
  void Flush(const void* buffer, void* to, int64_t offset, int64_t count) const {
    if (changes_type()) Copy(buffer, 0, 1, to, offset, count);
  }

  // What the loops for tiny types get as their second operand.
  struct Ends {
    DataType from;
    DataType to;
    TinyRounding rounding;
  };

 private:
  Ends ends_;
  int64_t from_bytes_;
  int64_t to_bytes_;
  // Loops exist only to and from the Computed types, so other pairs pass through one of those.
  Loop first_ = nullptr;
  Loop second_ = nullptr;
};

}  // namespace tenon::cpu
