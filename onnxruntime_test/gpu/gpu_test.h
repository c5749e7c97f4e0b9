#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/session/load_provider.h"
#include "onnxruntime_test/support/kernel_test.h"

namespace tenon::test {

// Skips the test, with the cause, where there is no GPU.
class GpuTest : public testing::Test {
 protected:
  // Without TF32 unless `options` asks for it, so that results can be compared with the CPU's.
  static ProviderOptions Cuda(std::map<std::string, std::string> options = {}) {
    options.emplace("use_tf32", "0");
    return {"cuda", std::move(options)};
  }

  void SetUp() override {
    auto loaded = LoadDeviceProvider(Cuda());
    if (absl::IsUnavailable(loaded.status())) GTEST_SKIP() << loaded.status().message();
    gpu_ = ValueOrThrow(std::move(loaded));
  }

  std::unique_ptr<DeviceProvider> gpu_;
};

}  // namespace tenon::test
