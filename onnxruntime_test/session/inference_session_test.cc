#include <fstream>
#include <thread>

#include "onnxruntime_test/support/onnx_text.h"
#include "onnxruntime_test/support/session_test.h"

namespace tenon::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr ErrorCode kInvalid = ErrorCode::kInvalidArgument;

constexpr auto kTwoHeads =
    R"(g (float[batch,2] x, float[batch,2] w) => (float[batch,2] sum, float[batch,2] minus) {
  sum = Add(x, w)
  minus = Neg(x)
})";

class CapturedLog {
 public:
  CapturedLog() {
    SetLogSink([this](Severity, std::string_view message) { lines.emplace_back(message); });
  }
  ~CapturedLog() { SetLogSink({}); }

  std::vector<std::string> lines;
};

TEST(InferenceSession, DescribesItsModel) {
  const InferenceSession session = Open(R"(
    <ir_version: 10, opset_import: ["" : 21], producer_name: "tests", model_version: 3, metadata_props: ["k" : "v"]>
    scale (float[batch,2] x, float[1] factor = {2}) => (float[batch,2] y) { y = Mul(x, factor) })");
  ASSERT_EQ(session.inputs().size(), 1);
  const std::vector<Dimension>& dims = session.inputs()[0].shape.value();
  EXPECT_EQ(dims[0].name, "batch");
  EXPECT_EQ(dims[1].size, 2);
  EXPECT_EQ(session.outputs()[0].type.element, DataType::kFloat32);
  EXPECT_EQ(session.metadata().graph_name, "scale");
  EXPECT_EQ(session.metadata().custom.at("k"), "v");

  EXPECT_EQ(session.overridable_initializers()[0].name, "factor");
  const OrtValue x = Floats({1, 2}, {1, 2});
  EXPECT_THAT(Doubles(session.Run({{"x", x}, {"factor", Floats({1}, {5})}})[0]),
              ElementsAre(5, 10));
  EXPECT_THAT(Doubles(session.Run({{"x", x}})[0]), ElementsAre(2, 4));
}

TEST(InferenceSession, RunsOnlyWhatTheRequestedOutputsNeed) {
  const InferenceSession session = Open(kTwoHeads);
  std::vector<std::string> steps;
  const RunOptions record = {.on_step = [&](const StepRecord& step) {
    steps.push_back(absl::StrCat(step.op_type, " ", step.name, " ", step.provider, " ",
                                 ToString(step.outputs[0].shape)));
  }};
  const auto results = session.Run({{"x", Floats({1, 2}, {1, 2})}}, {"minus"}, record);
  EXPECT_THAT(Doubles(results[0]), ElementsAre(-1, -2));
  EXPECT_THAT(steps, ElementsAre("Neg minus cpu [1,2]"));
}

TEST(InferenceSession, OutputsOwnTheirMemory) {
  const OrtValue x = Floats({2}, {1, 2});
  const auto results =
      Open(
          R"(g (float[2] x) => (float[2] x, float[1] w, float[2] a, float[2] b, float[1,2] r, int64[1] s)
      <float[1] w = {9}> {
    a = Neg(x)
    b = Identity(a)
    r = Flatten<axis = 0>(x)
    s = Shape(x)
  })")
          .Run({{"x", x}});
  std::set<const void*> addresses = {x.data()};
  std::vector<std::vector<double>> values;
  for (const OrtValue& result : results) {
    EXPECT_TRUE(addresses.insert(result.data()).second);
    values.push_back(Doubles(result));
  }
  EXPECT_EQ(values,
            (std::vector<std::vector<double>>{{1, 2}, {9}, {-1, -2}, {-1, -2}, {1, 2}, {2}}));
}

TEST(InferenceSession, ABadRequestIsNamedAndHarmsNothing) {
  const InferenceSession session = Open(kTwoHeads);
  const OrtValue good = Floats({2, 2}, {1, 2, 3, 4});
  const std::vector<std::pair<NamedValues, std::string>> bad = {
      {{{"X", good}, {"w", good}}, R"(no input "X"; it has "x", "w")"},
      {{{"x", good}}, R"(input "w" is missing)"},
      {{{"x", good}, {"w", OrtValue()}}, R"(input "w" was given no value)"},
      {{{"x", Ints({1, 2})}, {"w", good}}, R"(input "x" must be float, not int64)"},
      {{{"x", OrtValue::Sequence(DataType::kFloat32, {})}, {"w", good}}, "not sequence(float)"},
      {{{"x", RandomFloats({2}, 1)}, {"w", good}},
       R"(input "x" must have shape [batch,2], not [2])"},
      {{{"x", RandomFloats({2, 3}, 1)}, {"w", good}}, "[batch,2], not [2,3]"},
      {{{"x", RandomFloats({3, 2}, 1)}, {"w", good}},
       R"(Add node that makes "sum": shapes [3,2] and [2,2])"},
      {{{"x", OrtValue::Borrow(good.type(), {2, 2}, good.data(), Memory::kDevice)}},
       "has no device"},
  };
  for (const auto& [feeds, cause] : bad) {
    EXPECT_THAT([&] { session.Run(feeds); }, Raises(kInvalid, cause));
    EXPECT_THAT(Doubles(session.Run({{"x", good}, {"w", good}})[0]), ElementsAre(2, 4, 6, 8));
  }
  EXPECT_THAT([&] { session.Run({{"x", good}}, {"plus"}); },
              Raises(kInvalid, R"(no output "plus")"));
}

TEST(InferenceSession, ARequestTooLargeForMemoryFailsCleanly) {
  const InferenceSession session = Open(R"(g (int64[1] size) => (float[1] y) {
    zeros = ConstantOfShape(size)
    y = ReduceSum(zeros)
  })");
  EXPECT_THAT([&] { session.Run({{"size", Ints({int64_t{1} << 46})}}); },
              Raises(ErrorCode::kOutOfMemory, "cannot allocate"));
  EXPECT_THAT([&] { session.Run({{"size", Ints({int64_t{1} << 62})}}); },
              Raises(kInvalid, "limit"));
  EXPECT_THAT(Doubles(session.Run({{"size", Ints({4})}})[0]), ElementsAre(0));
}

TEST(InferenceSession, ABadFileIsNamed) {
  const std::filesystem::path path = testing::TempDir() + "truncated.onnx";
  std::filesystem::remove(path);
  EXPECT_THAT([&] { InferenceSession session(path); },
              Raises(ErrorCode::kNotFound, "truncated.onnx"));
  const std::vector<std::byte> bytes = ModelFromText(kTwoHeads);
  std::ofstream(path).write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes) / 2);
  EXPECT_THAT([&] { InferenceSession session(path); },
              Raises(ErrorCode::kInvalidModel, "truncated.onnx"));
  std::filesystem::remove(path);
}

TEST(InferenceSession, ABadOptionIsNamed) {
  const std::vector<std::pair<SessionOptions, std::string>> bad = {
      {{.providers = {{"tpu"}}}, R"(unknown provider "tpu")"},
      {{.intra_op_num_threads = -1}, "intra_op_num_threads must be from 0"},
      {{.config = {{"session.intra_op.allow_spinning", "maybe"}}}, "must be 0 or 1"},
      {{.intra_op_num_threads = 2, .config = {{"session.intra_op_thread_affinities", "0"}}},
       "counted from 1"},
      {{.intra_op_num_threads = 2, .config = {{"session.intra_op_thread_affinities", "1;2"}}},
       "2 threads need 1"},
  };
  for (const auto& [options, cause] : bad) {
    EXPECT_THAT([&] { Open(kTwoHeads, options); }, Raises(kInvalid, cause));
  }
  const CapturedLog log;
  Open(kTwoHeads, {.config = {{"session.frobnicate", "1"}}});
  EXPECT_THAT(log.lines, ElementsAre(HasSubstr("session.frobnicate")));
}

TEST(InferenceSession, WarnsOnceOfAnOutputThatIsNotAsDeclared) {
  const InferenceSession session = Open("g (float[N] x) => (float[2] y) { y = Neg(x) }");
  const CapturedLog log;
  for (const int64_t size : {2, 3, 4}) {
    EXPECT_THAT(session.Run({{"x", RandomFloats({size}, 1)}})[0].shape(), ElementsAre(size));
  }
  EXPECT_THAT(log.lines, ElementsAre(R"(output "y" has shape [3], but the model declares [2])"));
}

TEST(InferenceSession, StopsBetweenStepsAndRunsAgain) {
  const InferenceSession session = Open(kTwoHeads);
  const NamedValues feeds = {{"x", Floats({1, 2}, {1, 2})}, {"w", Floats({1, 2}, {1, 2})}};
  int steps = 0;
  const RunOptions stop = {[&] { return steps > 0; }, [&](const StepRecord&) { ++steps; }};
  EXPECT_THAT([&] { session.Run(feeds, {}, stop); }, Raises(ErrorCode::kCancelled, "cancelled"));
  EXPECT_EQ(steps, 1);
  const RunOptions thrower = {
      .on_step = [](const StepRecord&) { throw std::domain_error("mine"); }};
  EXPECT_THROW(session.Run(feeds, {}, thrower), std::domain_error);
  EXPECT_THAT(Doubles(session.Run(feeds)[1]), ElementsAre(-1, -2));
}

TEST(InferenceSession, PlansWithoutRunning) {
  const InferenceSession session = Open(R"(g (float[N] x) => (float[N] y) <float[1] w = {2}> {
    a = Mul(x, w)
    b = Exp(x)
    y = Add(a, b)
  })",
                                        {.enable_slicing = false});
  const MemoryPlan plan = session.Plan({{"x", {int64_t{1} << 40}}});
  EXPECT_EQ(plan.weight_bytes, 64);
  EXPECT_EQ(plan.arena_bytes, size_t{4} << 40);
  EXPECT_EQ(plan.output_bytes, size_t{4} << 40);
  EXPECT_TRUE(plan.complete());
  EXPECT_THAT([&] { session.Plan({}); }, Raises(kInvalid, R"(input "x" needs a shape)"));
  EXPECT_THAT([&] { session.Plan({{"x", {-1}}}); }, Raises(kInvalid, "negative"));
}

TEST(InferenceSession, EightThreadsWithMixedShapesGetWhatTheyWouldAlone) {
  const InferenceSession session =
      Open(R"(g (float[B,S,64] x, float[64,64] w) => (float[B,N] y, int64[3,K] hits)
      <int64[1] rest = {-1}> {
    q = MatMul(x, w)
    keys = Transpose<perm = [0, 2, 1]>(x)
    scores = MatMul(q, keys)
    weights = Softmax(scores)
    mixed = MatMul(weights, x)
    sum = Add(mixed, x)
    batch = Shape<end = 1>(x)
    shape = Concat<axis = 0>(batch, rest)
    y = Reshape(sum, shape)
    positive = Relu(sum)
    hits = NonZero(positive)
  })",
           {.intra_op_num_threads = 3});
  std::vector<NamedValues> feeds;
  std::vector<std::vector<OrtValue>> alone;
  for (int i = 0; i < 6; ++i) {
    feeds.push_back(
        {{"x", RandomFloats({1 + i % 3, 1 + 37 * i, 64}, i)}, {"w", RandomFloats({64, 64}, 9)}});
    alone.push_back(session.Run(feeds.back()));
  }
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (size_t thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&, thread] {
      for (size_t turn = thread; turn < thread + 18; ++turn) {
        const size_t i = turn % feeds.size();
        // Both orders of outputs, so that a plan is compiled while others run.
        const bool swapped = turn % 4 == 3;
        const auto results = session.Run(
            feeds[i], swapped ? std::vector<std::string>{"hits", "y"} : std::vector<std::string>{});
        EXPECT_TRUE(Identical(results[swapped ? 1 : 0], alone[i][0]));
        EXPECT_TRUE(Identical(results[swapped ? 0 : 1], alone[i][1]));
      }
    });
  }
}

}  // namespace
}  // namespace tenon::test
