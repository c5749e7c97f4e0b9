// The rows of AllKernelCases for the operators of language models.
#pragma once

#include "onnxruntime_test/providers/cuda/compare.h"

namespace tenon::test {

void CheckAttention(Device device);
void CheckAttentionMasks(Device device);
void CheckBadPositions(Device device);
void CheckGates(Device device);
void CheckGroupQueryAttention(Device device);
void CheckMatMulNBits(Device device);
void CheckRotary(Device device);
void CheckSumNorms(Device device);
void CheckTensorScatter(Device device);

}  // namespace tenon::test
