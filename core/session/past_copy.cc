#include "core/session/past_copy.h"

#include <algorithm>
#include <cstring>

#include "core/framework/ort_value.h"
#include "hwy/base.h"

namespace tenon {
namespace {

template <typename To, typename From>
void Convert(std::byte* to, const std::byte* from, int64_t count) {
  std::transform(reinterpret_cast<const From*>(from), reinterpret_cast<const From*>(from) + count,
                 reinterpret_cast<To*>(to), [](From x) { return hwy::ConvertScalarTo<To>(x); });
}

}  // namespace

void CopyPast(const StatePair& pair, const Tensor& to, const Tensor& from, RowOf row_of) {
  const int last = to.rank() - 1;
  const int outer = last < 0 || pair.batch_axis == last ? to.rank() : last;
  const int64_t run = to.shape.Product(outer, to.rank());
  Dims index = Dims::Filled(outer, 0);
  for (int64_t left = to.size(); left > 0; left -= run) {
    const int64_t position =
        pair.length_axis >= 0 && pair.length_axis < outer ? index[pair.length_axis] : 0;
    auto* target = to.as<std::byte>();
    const auto* source = from.as<const std::byte>();
    for (int axis = 0; axis < outer; ++axis) {
      const int64_t at = axis == pair.batch_axis ? row_of(index[axis], position) : index[axis];
      target += index[axis] * to.strides[axis] * to.element_bytes();
      source += at * from.strides[axis] * from.element_bytes();
    }
    if (to.type == from.type) {
      std::memcpy(target, source, run * to.element_bytes());
    } else if (to.type == DataType::kFloat16) {
      Convert<hwy::float16_t, float>(target, source, run);
    } else {
      Convert<float, hwy::float16_t>(target, source, run);
    }
    for (int axis = outer - 1; axis >= 0 && ++index[axis] == to.shape[axis]; --axis)
      index[axis] = 0;
  }
}

absl::StatusOr<OrtValue> NewCopy(const StatePair& pair, DataType type, const Dims& shape,
                                 const Tensor& from, RowOf row_of) {
  TENON_ASSIGN_OR_RETURN(OrtValue copy, AllocateTensor(type, shape));
  CopyPast(pair, TensorOf(copy), from, row_of);
  return copy;
}

}  // namespace tenon
