#include <gtest/gtest.h>

#include "onnxruntime_test/providers/cuda/kernel_cases.h"
#include "onnxruntime_test/providers/cuda/shim/provider.h"
#include "onnxruntime_test/support/device_state.h"

namespace tenon::test {
namespace {

class CudaKernelsUnderShim : public testing::TestWithParam<KernelCases> {};

TEST_P(CudaKernelsUnderShim, MatchTheCpuWithThreadsInOrder) {
  GetParam().check(*shim::MakeProvider({}));
}

TEST_P(CudaKernelsUnderShim, MatchTheCpuWithThreadsReversedOnTwoBlocks) {
  GetParam().check(*shim::MakeProvider({.reversed = true, .max_blocks = 2}));
}

INSTANTIATE_TEST_SUITE_P(, CudaKernelsUnderShim,
                         testing::ValuesIn(AllKernelCases().begin(), AllKernelCases().end()),
                         testing::PrintToStringParamName());

TEST(CudaAttentionUnderShim, KeepsAState) {
  CheckStateOn([] { return shim::MakeProvider({}); });
}

}  // namespace
}  // namespace tenon::test
