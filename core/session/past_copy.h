// Copies of pasts, cut short or with their sequences in another order.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "core/session/state_layout.h"

namespace tenon {

// The row of the source that holds a position of a sequence.
using RowOf = absl::FunctionRef<int64_t(int64_t sequence, int64_t position)>;
inline int64_t OwnRow(int64_t sequence, int64_t /*position*/) { return sequence; }

// Fills `to` from the start of each axis of `from` but the batch axis. One of the two may be
// float16 where the other is float.
void CopyPast(const StatePair& pair, const Tensor& to, const Tensor& from, RowOf row_of);

absl::StatusOr<OrtValue> NewCopy(const StatePair& pair, DataType type, const Dims& shape,
                                 const Tensor& from, RowOf row_of = OwnRow);

}  // namespace tenon
