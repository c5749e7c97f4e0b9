#include "core/generation/pipeline.h"

#include <atomic>
#include <chrono>
#include <future>
#include <string>
#include <thread>

#include "absl/strings/substitute.h"
#include "core/generation/pipeline_decoder.h"
#include "onnxruntime_test/support/model_test.h"
#include "onnxruntime_test/support/session_test.h"

namespace tenon::test {
namespace {

using testing::ElementsAre;

// Adds the sum of its past to $1, and caches $1.
constexpr char kLayer[] = R"(
  g (int32[1,S] $1, uint8[1,1,1,P] past_$0) => (int32[1,S] $2, uint8[1,1,1,S] present_$0)
  <int64[2] outer = {0, 1}> {
    wide = Cast<to = 6>(past_$0)
    sum = ReduceSum<keepdims = 0>(wide)
    $2 = Add($1, sum)
    narrow = Cast<to = 2>($1)
    present_$0 = Unsqueeze(narrow, outer)
  })";

constexpr char kHead[] = R"(
  g (int32[1,S] top, float[1] shift) => (float[1,S,1] logits) <int64[1] last = {2}> {
    column = Unsqueeze(top, last)
    real = Cast<to = 1>(column)
    logits = Add(real, shift)
  })";

constexpr std::string_view kConfig =
    R"({"model": {"context_length": 8, "vocab_size": 9, "decoder": {
  "inputs": {"past_key_names": "past_%d"}, "outputs": {"present_key_names": "present_%d"},
  "sliding_window": {"window_size": 2},
  "pipeline": {"lower": {"filename": "lower.onnx"}, "upper": {"filename": "upper.onnx"},
               "head": {"filename": "head.onnx", "is_lm_head": true}}}}})";

class Windowed : public FolderTest {
 protected:
  Windowed() {
    Save("lower.onnx", ModelFromText(absl::Substitute(kLayer, 0, "input_ids", "middle")));
    Save("upper.onnx", ModelFromText(absl::Substitute(kLayer, 1, "middle", "top")));
    Save("head.onnx", ModelFromText(kHead));
    const auto config = Save("genai_config.json", kConfig);
    pipeline_ =
        ValueOrThrow(Pipeline::Open(ValueOrThrow(ReadModelFolder(config, Verified())), false));
  }

  std::shared_ptr<Pipeline> pipeline_;
};

TEST_F(Windowed, LaterStagesRunWhileLayersSlideAndTheirOwnStageWaits) {
  std::promise<void> release;
  const std::shared_future<void> released = release.get_future();
  std::atomic<int> upper_slides = 0;
  pipeline_->before_slide = [&](size_t stage) {
    if (stage == 0) released.wait();
    if (stage == 1) ++upper_slides;
  };
  PipelineDecoder decoder(pipeline_, {});
  decoder.SetInput("shift", Floats({1}, {0.5}));

  // The whole first pass ends while the lower layers' worker is held.
  EXPECT_THAT(decoder.Forward({{1, 2}}, nullptr).values<float>(), ElementsAre(2.5));
  while (upper_slides == 0) std::this_thread::yield();

  std::atomic<bool> has_run_a_step = false;
  auto second = std::async(std::launch::async, [&] {
    return decoder.Forward({{4}}, [&] { return (has_run_a_step = true, false); });
  });
  EXPECT_EQ(second.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  EXPECT_FALSE(has_run_a_step);
  release.set_value();
  EXPECT_THAT(second.get().values<float>(), ElementsAre(4 + 3 + 3 + 0.5));
}

TEST_F(Windowed, DecodersOnSeveralThreadsKeepTheirOwnCaches) {
  const auto run = [&](Token token) {
    PipelineDecoder decoder(pipeline_, {});
    decoder.SetInput("shift", Floats({1}, {0}));
    decoder.Forward({{token, 0}}, nullptr);
    decoder.Forward({{0}}, nullptr);
    return decoder.Forward({{0}}, nullptr).values<float>()[0];
  };
  for (int round = 0; round < 20; ++round) {
    auto other = std::async(std::launch::async, run, 5);
    EXPECT_EQ(run(2), 3 * 2);
    EXPECT_EQ(other.get(), 3 * 5);
  }
}

TEST_F(Windowed, AStageThatCannotReachATensorIsNamedWithIt) {
  float nowhere = 0;
  PipelineDecoder decoder(pipeline_, {});
  EXPECT_THAT(
      [&] {
        decoder.SetInput("shift",
                         OrtValue::Borrow(DataType::kFloat32, {1}, &nowhere, Memory::kDevice));
      },
      Raises(ErrorCode::kInvalidArgument,
             R"(stage "head" runs on the cpu, and cannot reach "shift")"));
}

}  // namespace
}  // namespace tenon::test
