// A caller's CustomOp as an Op and a Kernel.
#pragma once

#include <span>

#include "core/framework/kernel.h"
#include "core/ops/op_set.h"
#include "tenon/custom_op.h"

namespace tenon::cpu {

absl::StatusOr<OpSet> OpSetWith(std::span<const CustomOpDefinition> definitions);

// Whether `op` comes from one of those definitions.
bool IsCustom(const Op& op);
KernelOr MakeCustomKernel(const KernelInfo& info);

}  // namespace tenon::cpu
