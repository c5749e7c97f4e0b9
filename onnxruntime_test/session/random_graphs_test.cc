// Memory planning must never change a result. The graphs come from stress/random_graphs.py.
#include <cstdlib>
#include <iostream>

#include "core/framework/plan_verifier.h"
#include "onnxruntime_test/support/session_test.h"
#include "onnxruntime_test/support/test_device.h"
#include "tools/compare.h"
#include "tools/test_case.h"

namespace tenon::test {
namespace {

// A graph's data sets, and its results when no value shares memory with another.
struct Baseline {
  std::vector<NamedValues> feeds;
  std::vector<std::vector<OrtValue>> results;

  // A session with a device makes fewer fusions, and so rounds otherwise, even if it takes no node.
  explicit Baseline(const TestCase& graph, bool with_device = false) {
    const SessionOptions options = Verified({.intra_op_num_threads = 1, .enable_mem_reuse = false});
    const InferenceSession session(graph.model, options);
    const auto beside_device =
        with_device ? OpenFileInside(graph.model, options,
                                     std::make_unique<TestDevice>(TestDeviceOptions{.share = 0}))
                    : nullptr;
    for (const auto& data_set : graph.data_sets) {
      const NamedValues& feed = feeds.emplace_back(ReadInputs(data_set, session));
      results.push_back(with_device ? RunAll(*beside_device, feed) : session.Run(feed));
    }
  }

  // Each data set twice, so that bindings are both kept and replaced.
  void ExpectMatchedBy(Session& session, const RunControl& control = {}) const {
    for (size_t turn = 0; turn < 2 * feeds.size(); ++turn) {
      const std::vector<OrtValue> actual = RunAll(session, feeds[turn / 2], control);
      for (size_t i = 0; i < actual.size(); ++i) {
        EXPECT_TRUE(Identical(actual[i], results[turn / 2][i]))
            << "data set " << turn / 2 << ", output " << i;
      }
    }
  }
};

class RandomGraphs : public testing::Test {
 protected:
  void SetUp() override {
    const char* folder = std::getenv("TENON_RANDOM_GRAPHS");
    if (folder == nullptr) GTEST_SKIP() << "`make test` sets TENON_RANDOM_GRAPHS";
    graphs_ = FindTestCases(folder);
    ASSERT_FALSE(graphs_.empty());
  }

  void ForEachGraph(
      const std::function<void(const TestCase&, const Baseline&, uint32_t seed)>& body) const {
    static std::map<std::filesystem::path, Baseline> baselines;
    for (uint32_t i = 0; i < graphs_.size() && !HasFailure(); ++i) {
      SCOPED_TRACE(graphs_[i].name);
      body(graphs_[i], baselines.try_emplace(graphs_[i].model, graphs_[i]).first->second, i);
    }
  }

  std::vector<TestCase> graphs_;
};

TEST_F(RandomGraphs, SlicesChangeNoResult) {
  size_t with_region = 0;
  size_t with_short_slice = 0;
  ForEachGraph([&](const TestCase& graph, const Baseline& baseline, uint32_t seed) {
    const InferenceSession session(
        graph.model,
        Verified({.intra_op_num_threads = 1 + static_cast<int>(seed % 3),
                  .config = {{"tenon.blocks_per_slice", absl::StrCat(1 + seed % 4)}}}));
    bool has_region = false;
    bool has_short_slice = false;
    for (size_t set = 0; set < baseline.feeds.size(); ++set) {
      const std::vector<OrtValue> actual = session.Run(baseline.feeds[set]);
      for (size_t i = 0; i < actual.size(); ++i) {
        EXPECT_EQ(Difference(actual[i], baseline.results[set][i], {1e-6, 1e-6}), "")
            << "data set " << set << ", output " << i;
      }
      for (const MemoryPlan::Region& region :
           session.Plan({}, {.values = baseline.feeds[set]}).regions) {
        has_region |= region.steps > 1;
        has_short_slice |= region.steps > 1 && region.blocks % region.blocks_per_slice != 0;
      }
    }
    with_region += has_region ? 1 : 0;
    with_short_slice += has_short_slice ? 1 : 0;
  });
  std::cout << with_region << " graphs slice several steps together, " << with_short_slice
            << " with a short last slice\n";
  EXPECT_GE(2 * with_region, graphs_.size());
  EXPECT_GE(4 * with_short_slice, graphs_.size());
}

// Fills with NaN every byte of the host arena that no later step will read.
void PoisonDeadBytes(const ExecutionFrame& frame, StepIndex done) {
  const SequentialExecutionPlan& plan = frame.plan();
  const int32_t segment = plan.steps[done].segment;
  std::byte* const arena = frame.arena(Location::kHost);
  const MemoryPattern& pattern = frame.pattern(segment, Location::kHost);
  std::vector<bool> needed(pattern.bytes());
  for (StepIndex later = done + 1; later < plan.segments[segment].end; ++later) {
    plan.ForEachRead(plan.steps[later], [&](int, ValueIndex value) {
      const ValueIndex base = plan.values[value].base;
      if (plan.values[base].kind != AllocKind::kArena || plan.values[base].producer > done) return;
      const Tensor& tensor = frame.tensors()[base];
      const Placement place = pattern.placements()[plan.values[base].buffer];
      if (tensor.size() == 0 || place.fetch != kNone) return;
      std::fill_n(needed.begin() + static_cast<ptrdiff_t>(place.offset), tensor.byte_size(), true);
    });
  }
  for (size_t i = 0; i < needed.size(); ++i) {
    if (!needed[i]) arena[i] = std::byte{0xFF};
  }
}

// How often each form of reuse was seen at work.
struct Reuse {
  int aliases = 0;
  int views = 0;
  int in_place = 0;
  int shared_offsets = 0;

  void Count(const ExecutionFrame& frame, StepIndex index) {
    const SequentialExecutionPlan& plan = frame.plan();
    const Step& step = plan.steps[index];
    const ValueIndex output = plan.outputs(step)[0];
    if (step.kind != StepKind::kCompute || plan.values[output].kind != AllocKind::kArena) return;
    const void* const address = frame.tensors()[output].data;
    bool overwrote = false;
    plan.ForEachRead(step, [&](int, ValueIndex input) {
      if (frame.tensors()[input].size() == 0) return;
      if (plan.values[input].kind == AllocKind::kAlias)
        ++(plan.values[input].strided ? views : aliases);
      overwrote |= frame.tensors()[input].data == address;
    });
    if (overwrote) {
      ++in_place;
      return;
    }
    shared_offsets += std::ranges::any_of(
        plan.segments[step.segment].arenas[Location::kHost].values, [&](ValueIndex other) {
          const Tensor& tensor = frame.tensors()[other];
          return plan.values[other].producer < index && tensor.size() > 0 && tensor.data == address;
        });
  }
};

TEST_F(RandomGraphs, ReuseChangesNoBitThoughDeadBuffersHoldNaN) {
  Reuse reuse;
  const RunControl poison = {.on_step = [&](const ExecutionFrame& frame, StepIndex step, auto) {
    reuse.Count(frame, step);
    PoisonDeadBytes(frame, step);
  }};
  ForEachGraph([&](const TestCase& graph, const Baseline& baseline, uint32_t) {
    baseline.ExpectMatchedBy(*OpenFileInside(graph.model), poison);
  });
  EXPECT_GT(reuse.aliases, 0);
  EXPECT_GT(reuse.views, 0);
  EXPECT_GT(reuse.in_place, 0);
  EXPECT_GT(reuse.shared_offsets, 0);
  std::cout << reuse.aliases << " reads of aliases, " << reuse.views << " of views, "
            << reuse.in_place << " steps in place, " << reuse.shared_offsets << " shared offsets\n";
}

TEST_F(RandomGraphs, NorDoesRunningWithoutAPatternOrWithoutKeepingArenas) {
  ForEachGraph([](const TestCase& graph, const Baseline& baseline, uint32_t seed) {
    const SessionOptions options = {.enable_mem_pattern = seed % 2 == 0,
                                    .enable_cpu_mem_arena = false};
    baseline.ExpectMatchedBy(*OpenFileInside(graph.model, options));
  });
}

TEST_F(RandomGraphs, NorDoesParallelMode) {
  ForEachGraph([](const TestCase& graph, const Baseline& baseline, uint32_t seed) {
    const SessionOptions options = {.execution_mode = ExecutionMode::kParallel,
                                    .inter_op_num_threads = static_cast<int>(2 + seed % 3),
                                    .enable_mem_pattern = seed % 8 != 0};
    baseline.ExpectMatchedBy(*OpenFileInside(graph.model, options));
  });
}

TEST_F(RandomGraphs, ALimitOfThePlansTotalIsExactlyEnough) {
  int complete = 0;
  ForEachGraph([&](const TestCase& graph, const Baseline& baseline, uint32_t seed) {
    SessionOptions options = {
        .layout_search_time = std::chrono::milliseconds(seed % 4 == 0 ? 2000 : 0),
        .plan_only = true,
        .enable_mem_pattern = seed % 4 != 1};
    const InferenceSession planner(graph.model, options);
    options.plan_only = false;
    std::vector<MemoryPlan> plans;
    for (const NamedValues& feeds : baseline.feeds) {
      plans.push_back(planner.Plan({}, {.values = feeds}));
      if (!plans.back().complete()) return;
      options.memory_limit = std::max(options.memory_limit, plans.back().total_bytes);
    }
    ++complete;
    baseline.ExpectMatchedBy(*OpenFileInside(graph.model, options));
    const auto fresh = OpenFileInside(graph.model, options);
    RunAll(*fresh, baseline.feeds[0]);
    const size_t held = fresh->Stats().peak.arena_bytes;
    EXPECT_LE(held, plans[0].arena_bytes);
    // A request may take the smaller branch of an If.
    if (OpsOfKind(fresh->usual_plan(), StepKind::kBranch).empty()) {
      EXPECT_EQ(held, plans[0].arena_bytes);
    }
    EXPECT_LE(plans[0].lower_bound_bytes, plans[0].arena_bytes);
  });
  EXPECT_GT(complete, std::ssize(graphs_) / 4);
  std::cout << complete << " graphs are planned whole\n";
}

std::unique_ptr<Session> SplitAtRandom(const TestCase& graph, uint32_t seed) {
  const TestDeviceOptions options = {.seed = seed,
                                     .share = 0.5 + 0.1 * (seed % 6),
                                     .streams = static_cast<int>(2 + seed % 3),
                                     .max_delay_microseconds = 100};
  return OpenFileInside(graph.model, {}, std::make_unique<TestDevice>(options));
}

// What the device's arena holds for one bound segment, against an arena for each stream.
struct StreamSharing {
  bool across_streams = false;
  size_t together = 0;
  size_t apart = 0;

  StreamSharing(const ExecutionFrame& frame, int32_t segment) {
    const SequentialExecutionPlan& plan = frame.plan();
    const ArenaPlan& arena = plan.segments[segment].arenas[Location::kDevice];
    const auto places = frame.pattern(segment, Location::kDevice).placements();
    together = frame.pattern(segment, Location::kDevice).bytes();

    const auto stream_of = [&](size_t b) {
      return plan.steps[plan.values[arena.values[b]].producer].stream;
    };
    const auto size_of = [&](size_t b) -> size_t {
      if (places[b].fetch != kNone) return 0;
      return RoundUp(frame.tensors()[arena.values[b]].byte_size(), kDeviceAlignment);
    };
    std::vector<size_t> unused(places.size());
    for (int32_t stream = 0; stream < kMaxStreams; ++stream) {
      std::vector<planner::Buffer> buffers(places.size());
      for (size_t b = 0; b < buffers.size(); ++b) {
        if (stream_of(b) != stream || size_of(b) == 0) continue;
        buffers[b].size = size_of(b);
        for (const ValueIndex input : plan.values[arena.values[b]].may_overwrite) {
          const int32_t donor = plan.values[plan.values[input].base].buffer;
          const size_t inside = places[donor].offset - places[b].offset;
          if (stream_of(donor) != stream || size_of(donor) == 0 || inside >= size_of(b)) continue;
          buffers[donor] = {size_of(donor), static_cast<int32_t>(b), inside};
        }
        for (size_t other = 0; other < b; ++other) {
          across_streams |= stream_of(other) != stream && size_of(other) > 0 &&
                            places[other].offset == places[b].offset;
        }
      }
      apart += planner::GreedySolver(buffers.size()).Solve(arena.conflicts, buffers, unused);
    }
  }
};

TEST_F(RandomGraphs, NorDoesSplittingThemOverADevicesStreams) {
  size_t sharing = 0;
  size_t together = 0;
  size_t apart = 0;
  ForEachGraph([&](const TestCase& graph, const Baseline& baseline, uint32_t seed) {
    const auto session = SplitAtRandom(graph, seed);
    std::map<int32_t, StreamSharing> segments;
    RunAll(*session, baseline.feeds[0],
           {.on_step = [&](const ExecutionFrame& frame, StepIndex step, auto) {
             const int32_t segment = frame.plan().steps[step].segment;
             if (frame.parent() == nullptr) segments.try_emplace(segment, frame, segment);
           }});
    sharing += std::ranges::any_of(segments, [](const auto& s) { return s.second.across_streams; });
    for (const auto& [number, segment] : segments) {
      EXPECT_LE(segment.together, segment.apart);
      together += segment.together;
      apart += segment.apart;
    }
    Baseline(graph, /*with_device=*/true).ExpectMatchedBy(*session);
  });
  EXPECT_GE(2 * sharing, graphs_.size());
  std::cout << sharing << " of " << graphs_.size()
            << " plans share bytes across streams; arenas take " << together << " bytes, against "
            << apart << " with one for each stream\n";
}

TEST_F(RandomGraphs, TheVerifierMissesNoRemovedWait) {
  int removed = 0;
  ForEachGraph([&](const TestCase& graph, const Baseline&, uint32_t seed) {
    const auto session = SplitAtRandom(graph, seed);
    SequentialExecutionPlan plan = session->usual_plan();
    for (Step& step : plan.steps) {
      const std::vector<int32_t> waits = step.waits;
      for (const int32_t event : waits) {
        std::erase(step.waits, event);
        EXPECT_THAT(VerifyPlan(plan), FailsWith("before it is written"));
        step.waits = waits;
        ++removed;
      }
    }
  });
  EXPECT_GT(removed, 0);
  std::cout << removed << " waits removed, one at a time\n";
}

}  // namespace
}  // namespace tenon::test
