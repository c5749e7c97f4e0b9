// The quantised products, which have files of their own, and what they share.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/framework/kernel.h"

namespace tenon::cpu {

KernelOr MakeIntegerConv(const KernelInfo& info);
KernelOr MakeIntegerMatMul(const KernelInfo& info);
KernelOr MakeMatMulNBits(const KernelInfo& info);

// Whether the input is a constant that only this operator reads, and only in this position. Any
// other stays as it is, and is packed as the product goes, so that it is still resident once.
bool IsPackable(const KernelInfo& info, size_t input);

// How many rows of A to sweep for each panel of B, so that they stay in the second-level cache.
int64_t RowsPerBlock(int64_t row_bytes);

}  // namespace tenon::cpu
