// These need NVIDIA's libraries, but no GPU.

#include "onnxruntime_test/gpu/gpu_test.h"

namespace tenon::test {
namespace {

absl::Status Load(const std::string& name, const std::string& value) {
  return LoadDeviceProvider({"cuda", {{name, value}}}).status();
}

TEST(Options, AnUnknownOneIsRefusedByName) {
  EXPECT_THAT(Load("gpu_mem_limit", "1"), FailsWith("no option \"gpu_mem_limit\""));
}

TEST(Options, ABadValueIsRefused) {
  EXPECT_THAT(Load("device_id", "-1"), FailsWith("device_id must be a number from 0 up"));
  EXPECT_THAT(Load("device_id", "99999999999"), FailsWith("not \"99999999999\""));
  EXPECT_THAT(Load("use_tf32", "2"), FailsWith("use_tf32 must be 0 or 1"));
  EXPECT_THAT(Load("enable_cuda_graph", ""), FailsWith("enable_cuda_graph must be 0 or 1"));
  EXPECT_THAT(Load("user_compute_stream", "main"), FailsWith("must be a cudaStream_t"));
}

TEST(Options, AMissingGpuIsUnavailable) {
  const absl::Status status = Load("device_id", "1000");
  EXPECT_TRUE(absl::IsUnavailable(status)) << status;
  EXPECT_THAT(std::string(status.message()), testing::ContainsRegex("driver|GPU"));
}

}  // namespace
}  // namespace tenon::test
