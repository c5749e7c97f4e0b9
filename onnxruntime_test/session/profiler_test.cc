#include "core/session/profiler.h"

#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <thread>

#include "onnxruntime_test/support/session_test.h"

namespace tenon::test {
namespace {

namespace fs = std::filesystem;

using testing::ElementsAre;

constexpr auto kModel = "g (float[N] x) => (float[N] y) { [flip] y = Neg(x) }";

std::vector<std::string> NamesIn(const fs::path& trace) {
  std::vector<std::string> names;
  for (const auto& event : nlohmann::json::parse(std::ifstream(trace))) {
    names.push_back(event.at("name").get<std::string>());
  }
  return names;
}

class Profiling : public testing::Test {
 protected:
  Profiling() { fs::create_directories(folder_); }
  ~Profiling() override { fs::remove_all(folder_); }

  const fs::path folder_ = absl::StrCat(testing::TempDir(), "tenon_profiles_", getpid());
  const SessionOptions options_ = {.intra_op_num_threads = 1,
                                   .profile_file_prefix = folder_ / "trace"};
  const NamedValues feeds_ = {{"x", Floats({2}, {1, 2})}};
};

TEST_F(Profiling, RecordsUntilItIsEnded) {
  const InferenceSession session = Open(kModel, options_);
  int steps = 0;
  session.Run(feeds_, {}, {.on_step = [&](const StepRecord&) { ++steps; }});
  const fs::path trace = session.EndProfiling();
  session.Run(feeds_);
  EXPECT_EQ(steps, 1);
  EXPECT_EQ(session.EndProfiling(), "");
  EXPECT_THAT(NamesIn(trace),
              ElementsAre("model_loading_array", "session_initialization", "flip_kernel_time",
                          "SequentialExecutor::Execute", "model_run"));
  EXPECT_EQ(Open(kModel).EndProfiling(), "");
}

TEST_F(Profiling, EachSessionCompletesAFileOfItsOwn) {
  for (int i = 0; i < 3; ++i) Open(kModel, options_).Run(feeds_);
  std::vector<size_t> sizes;
  for (const auto& file : fs::directory_iterator(folder_)) sizes.push_back(NamesIn(file).size());
  EXPECT_THAT(sizes, ElementsAre(5, 5, 5));
}

TEST_F(Profiling, MayEndWhileRequestsRun) {
  const InferenceSession session = Open(kModel, options_);
  const auto run = [&](int times) {
    for (int i = 0; i < times; ++i) session.Run(feeds_);
  };
  const std::jthread other(run, 600);
  run(300);
  EXPECT_GE(std::ranges::count(NamesIn(session.EndProfiling()), "model_run"), 300);
}

TEST_F(Profiling, DropsEventsPastTheCap) {
  const auto now = Profiler::Clock::now();
  const auto profiler = ValueOrThrow(Profiler::Create(folder_ / "trace", now, /*max_events=*/2));
  for (const char* name : {"a", "b", "c"}) profiler->Record(name, now, now);
  EXPECT_FALSE(profiler->recording());
  EXPECT_THAT(NamesIn(ValueOrThrow(profiler->End())), ElementsAre("a", "b"));
}

TEST_F(Profiling, AForkedChildLeavesTheTraceAlone) {
  const InferenceSession session = Open(kModel, options_);
  EXPECT_EXIT(
      {
        for (int i = 0; i < 300; ++i) session.Run(feeds_);
        _exit(session.EndProfiling().empty() ? 0 : 1);
      },
      testing::ExitedWithCode(0), "");
  EXPECT_EQ(NamesIn(session.EndProfiling()).size(), 2);
}

TEST_F(Profiling, AWrongPathFailsTheLoad) {
  EXPECT_THAT([&] { Open(kModel, {.profile_file_prefix = folder_ / "absent" / "trace"}); },
              Raises(ErrorCode::kNotFound, "cannot write the profile"));
}

}  // namespace
}  // namespace tenon::test
