#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <future>
#include <gsl/util>
#include <latch>
#include <random>
#include <thread>

#include "onnxruntime_test/support/onnx_text.h"
#include "onnxruntime_test/support/session_test.h"

namespace tenon::test {
namespace {

using std::chrono_literals::operator""ms;

// A row of 256 takes 2,048 bytes of arena and 4 of output.
constexpr auto kModel = R"(g (float[batch,seq] x) => (float[batch,1] y)
    <int64[1] last = {1}, float k = {3}> {
  a = Mul(x, k)
  b = Exp(x)
  c = Mul(a, b)
  y = ReduceSum(c, last)
})";

NamedValues Rows(int64_t batch) { return {{"x", RandomFloats({batch, 256}, batch)}}; }

// Slices would let nearly any request in. They have tests of their own.
InferenceSession OpenWhole(SessionOptions options = {}) {
  options.enable_slicing = false;
  return Open(kModel, options);
}

MemoryPlan PlanFor(int64_t batch) { return OpenWhole().Plan({{"x", {batch, 256}}}); }

// A request that stops after its first step, and so holds its memory, for as long as this lives.
class HeldRequest {
 public:
  HeldRequest(const InferenceSession& session, int64_t batch)
      : thread_([this, &session, batch] {
          session.Run(Rows(batch), {}, {.on_step = [this](const StepRecord&) {
                        if (!started_.try_wait()) started_.count_down();
                        released_.wait();
                      }});
        }) {
    started_.wait();
  }
  ~HeldRequest() { released_.count_down(); }

 private:
  std::latch started_{1};
  std::latch released_{1};
  std::jthread thread_;
};

// Returns once the request has had to wait, which is when it first asks whether it is cancelled.
std::future<void> StartWaiting(const InferenceSession& session, int64_t batch,
                               std::function<void(const StepRecord&)> on_step = nullptr) {
  const auto asked = std::make_shared<std::atomic<bool>>();
  RunOptions options = {.cancel = [asked] { return *asked = true, false; },
                        .on_step = std::move(on_step)};
  auto done = std::async(std::launch::async,
                         [&session, batch, options] { session.Run(Rows(batch), {}, options); });
  while (!*asked) std::this_thread::yield();
  return done;
}

TEST(MemoryLimit, OfThePlansTotalAdmitsTheRequestAndOneLessDoesNot) {
  const size_t total = PlanFor(20).total_bytes;
  EXPECT_NO_THROW(OpenWhole({.memory_limit = total}).Run(Rows(20)));
  EXPECT_THAT([&] { OpenWhole({.memory_limit = total - 1}).Run(Rows(20)); },
              Raises(ErrorCode::kMemoryLimit, "the largest batch that fits is 19"));
}

TEST(MemoryLimit, RefusesBeforeAnyStepAndSaysByHowMuch) {
  const InferenceSession session = OpenWhole({.memory_limit = PlanFor(7).total_bytes});
  try {
    session.Run(Rows(100), {}, {.on_step = [](const StepRecord&) { ADD_FAILURE(); }});
    FAIL();
  } catch (const MemoryLimitError& error) {
    EXPECT_EQ(error.needed_bytes, 100 * 2052);
    EXPECT_EQ(error.available_bytes, 7 * 2052);
    EXPECT_EQ(error.largest_batch, 7);
    EXPECT_STREQ(error.what(),
                 "the request needs 200.4 KiB but memory_limit leaves 14 KiB; the largest batch "
                 "that fits is 7");
  }
  EXPECT_EQ(session.memory_stats().peak.arena_bytes, 0);
  EXPECT_NO_THROW(session.Run(Rows(7)));
}

TEST(MemoryLimit, RefusesAModelWhoseWeightsDoNotFit) {
  EXPECT_THAT([] { OpenWhole({.memory_limit = 8}); },
              Raises(ErrorCode::kMemoryLimit, "loading the model needs"));
}

TEST(MemoryLimit, LeavesOutOutputsThatTheCallerOwns) {
  const MemoryPlan plan = PlanFor(16);
  const InferenceSession session =
      OpenWhole({.memory_limit = plan.total_bytes - plan.output_bytes});
  IoBinding binding(session);
  binding.BindInput("x", Rows(16)["x"]);
  binding.BindOutput("y", OrtValue::Allocate(DataType::kFloat32, {16, 1}));
  EXPECT_NO_THROW(session.Run(binding));
}

TEST(MemoryLimit, StopsARequestThatOutgrowsItOnTheWay) {
  const InferenceSession session = Open(R"(g (float[N] x) => (int64[1,K] y) {
    where = NonZero(x)
    y = Neg(where)
  })",
                                        {.memory_limit = 20'000});
  EXPECT_THAT([&] { session.Run({{"x", RandomFloats({3000}, 1)}}); },
              Raises(ErrorCode::kMemoryLimit, "memory_limit"));
  EXPECT_LE(session.memory_stats().peak.total_bytes, 20'000);
  EXPECT_NO_THROW(session.Run({{"x", Floats({3000}, std::vector<float>(3000))}}));
}

TEST(Admission, AWaitEndsAtTheTimeoutOrWhenCancelled) {
  const size_t limit = PlanFor(10).total_bytes;
  const InferenceSession session = OpenWhole({.memory_limit = limit, .admission_timeout = 30ms});
  {
    const HeldRequest held(session, 6);
    EXPECT_NO_THROW(session.Run(Rows(4)));
    EXPECT_THAT([&] { session.Run(Rows(5)); }, Raises(ErrorCode::kTimedOut, "waited 30 ms"));
    EXPECT_THAT([&] { session.Run(Rows(5), {}, {.cancel = [] { return true; }}); },
                Raises(ErrorCode::kCancelled, "cancelled"));
  }
  EXPECT_NO_THROW(session.Run(Rows(10)));
}

TEST(Admission, ASmallRequestDoesNotOvertakeALargeOne) {
  const InferenceSession session = OpenWhole({.memory_limit = PlanFor(10).total_bytes});
  std::optional<HeldRequest> held(std::in_place, session, 5);
  std::atomic<bool> large_ran = false;
  auto large = StartWaiting(session, 10, [&](const StepRecord&) { large_ran = true; });
  auto small = StartWaiting(session, 1, [&](const StepRecord&) { EXPECT_TRUE(large_ran); });
  held.reset();
  large.get();
  small.get();
}

TEST(Admission, EightThreadsShareALimitThatFitsTwo) {
  constexpr int kMostRows = 64;
  const MemoryPlan plan = PlanFor(kMostRows);
  const size_t limit = plan.total_bytes + plan.arena_bytes + plan.output_bytes;
  const MemoryBudget budget(limit);
  const InferenceSession session = OpenWhole({.intra_op_num_threads = 1, .memory_budget = budget});
  const InferenceSession unlimited = OpenWhole();
  std::vector<OrtValue> expected;
  for (int rows = 0; rows <= kMostRows; ++rows) expected.push_back(unlimited.Run(Rows(rows))[0]);

  // Half of them ask only for the largest size, which is what an unfair queue would starve.
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (uint32_t seed = 0; seed < 8; ++seed) {
    threads.emplace_back([&, seed] {
      std::mt19937 random(seed);
      for (int request = 0; request < 200; ++request) {
        const int64_t rows = seed % 2 == 0 ? kMostRows : 1 + random() % kMostRows;
        const RunOptions yield = {.on_step = [](const StepRecord&) { std::this_thread::yield(); }};
        EXPECT_TRUE(Identical(session.Run(Rows(rows), {}, yield)[0], expected[rows]));
        if (request % 50 == 0) session.Trim();
        if (request % 70 == 0) {
          EXPECT_THROW(session.Run(Rows(3 * int64_t{kMostRows})), MemoryLimitError);
        }
      }
    });
  }
  threads.clear();
  EXPECT_LE(session.memory_stats().peak.total_bytes, budget.peak());
  EXPECT_LE(budget.peak(), limit);
  EXPECT_GT(budget.peak(), plan.total_bytes);
  session.Trim();
  EXPECT_EQ(budget.used(), plan.weight_bytes);
}

TEST(Budget, OneSessionTakesBackTheIdleArenaOfAnother) {
  const MemoryPlan plan = PlanFor(10);
  const MemoryBudget budget(plan.total_bytes + plan.weight_bytes);
  {
    const InferenceSession first = OpenWhole({.memory_budget = budget});
    const InferenceSession second = OpenWhole({.memory_budget = budget});
    first.Run(Rows(10));
    EXPECT_EQ(first.memory_stats().current.arena_bytes, plan.arena_bytes);
    second.Run(Rows(10));
    EXPECT_EQ(first.memory_stats().current.arena_bytes, 0);
    EXPECT_NO_THROW(first.Run(Rows(10)));
  }
  EXPECT_EQ(budget.used(), 0);
}

TEST(Budget, SessionsOnOneFileShareItsWeightsUntilItChanges) {
  const std::string path = absl::StrCat(testing::TempDir(), "shared_", getpid(), ".onnx");
  const auto remove = gsl::finally([&] { std::filesystem::remove(path); });
  const auto save = [&](std::string_view text) {
    const std::vector<std::byte> bytes = ModelFromText(text);
    std::ofstream(path).write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  };
  save(kModel);
  const MemoryBudget budget(1 << 20);
  const size_t weights = PlanFor(1).weight_bytes;
  std::optional<InferenceSession> first(std::in_place, path,
                                        SessionOptions{.memory_budget = budget});
  const InferenceSession second(path, {.intra_op_num_threads = 3, .memory_budget = budget});
  EXPECT_EQ(budget.used(), weights);
  const OrtValue expected = first->Run(Rows(2))[0];
  first.reset();
  EXPECT_EQ(budget.used(), weights);

  save("g (float[B,256] x) => (float[B,256] y) { y = Neg(x) }");
  EXPECT_EQ(InferenceSession(path).Run(Rows(2))[0].shape()[1], 256);
  EXPECT_TRUE(Identical(second.Run(Rows(2))[0], expected));
}

TEST(Budget, TheEnvironmentSetsOneForTheProcess) {
  const auto unset = gsl::finally([] { unsetenv("TENON_MEMORY_LIMIT"); });
  setenv("TENON_MEMORY_LIMIT", "21 KiB", 1);
  const InferenceSession first = OpenWhole({.memory_limit = 1 << 30});
  const InferenceSession second = OpenWhole({.admission_timeout = 0ms});
  EXPECT_THAT([&] { first.Run(Rows(11)); }, Raises(ErrorCode::kMemoryLimit, "TENON_MEMORY_LIMIT"));
  const HeldRequest held(first, 10);
  EXPECT_THAT([&] { second.Run(Rows(1)); }, Raises(ErrorCode::kTimedOut, "TENON_MEMORY_LIMIT"));
}

TEST(Budget, ASizeThatCannotBeReadIsAnError) {
  const auto unset = gsl::finally([] { unsetenv("TENON_MEMORY_LIMIT"); });
  setenv("TENON_MEMORY_LIMIT", "lots", 1);
  EXPECT_THAT([] { OpenWhole(); },
              Raises(ErrorCode::kInvalidArgument, "TENON_MEMORY_LIMIT: \"lots\""));
}

}  // namespace
}  // namespace tenon::test
