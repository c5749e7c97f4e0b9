#include "tenon/custom_op.h"

#include <atomic>
#include <cstring>
#include <stdexcept>

#include "onnxruntime_test/support/allocation_counter.h"
#include "onnxruntime_test/support/onnx_text.h"
#include "onnxruntime_test/support/session_test.h"
#include "onnxruntime_test/support/test_device.h"

namespace tenon::test {
namespace {

using testing::ElementsAre;

// What a test changes about Twice, and what it sees.
struct Script {
  std::function<void(const CustomNode&)> on_make = [](const CustomNode&) {};
  std::function<void(std::vector<DataType>&)> on_types = [](std::vector<DataType>&) {};
  std::function<void(CustomOp::Tensors, OutputShapes&)> on_shapes = [](auto, auto&) {};
  std::function<void(size_t&)> on_scratch = [](size_t&) {};
  std::function<void(CustomOp::Tensors)> on_compute = [](auto) {};
  std::atomic<int> computed = 0;
};

// Two copies of its input, times `scale`, one after the other. They pass through the scratch.
class Twice final : public CustomOp {
 public:
  Twice(const CustomNode& node, Script& script)
      : scale_(node.attribute<float>("scale", 1)), script_(script) {
    script.on_make(node);
  }

  std::vector<DataType> InferTypes(std::span<const DataType> inputs) const override {
    std::vector<DataType> types = {inputs[0]};
    script_.on_types(types);
    return types;
  }

  void InferShapes(Tensors inputs, OutputShapes& outputs) const override {
    outputs.Set(0, inputs[0].shape)[0] *= 2;
    script_.on_shapes(inputs, outputs);
  }

  size_t ScratchBytes(Tensors inputs) const override {
    size_t bytes = inputs[0].size * sizeof(float);
    script_.on_scratch(bytes);
    return bytes;
  }

  void Compute(Tensors inputs, Tensors outputs, std::span<std::byte> scratch) const override {
    ++script_.computed;
    script_.on_compute(inputs);
    std::ranges::transform(inputs[0].values<const float>(),
                           reinterpret_cast<float*>(scratch.data()),
                           [&](float x) { return x * scale_; });
    const std::span<float> y = outputs[0].values<float>();
    std::memcpy(y.data(), scratch.data(), scratch.size());
    std::memcpy(y.data() + inputs[0].size, scratch.data(), scratch.size());
  }

 private:
  float scale_;
  Script& script_;
};

std::string Text(std::string_view body) {
  return absl::StrCat(R"(<opset_import: ["" : 21, "my" : 3]> g (float[N] x) => (float[M] y) {)",
                      body, "}");
}

constexpr auto kChain = "a = Neg(x) [twice] b = my.Twice<scale = 10.0>(a) y = Abs(b)";

class CustomOps : public testing::Test {
 protected:
  std::vector<double> Result(std::string_view body = kChain) const {
    return Doubles(Open(Text(body), options_).Run(feeds_)[0]);
  }
  auto Running(const std::string& body = kChain) const {
    return [this, body] { Result(body); };
  }

  Script script_;
  SessionOptions options_ = {.custom_ops = {{"my", "Twice", [this](const CustomNode& node) {
                                               return std::make_unique<Twice>(node, script_);
                                             }}}};
  NamedValues feeds_ = {{"x", Floats({2}, {1, 2})}};
};

TEST_F(CustomOps, BelongToOneSession) {
  EXPECT_THAT(Result(), ElementsAre(10, 20, 10, 20));
  EXPECT_THAT([] { Open(Text(kChain)); }, Raises(ErrorCode::kNotImplemented, "my.Twice (opset 3)"));
}

TEST_F(CustomOps, ArePlannedWithTheirScratch) {
  const MemoryPlan plan = Open(Text(kChain), options_).Plan({{"x", {1024}}});
  EXPECT_TRUE(plan.complete());
  // The operator's result lies in the graph's output, which overwrites it.
  EXPECT_EQ(plan.arena_bytes, (1024 + 1024) * sizeof(float));
  EXPECT_EQ(script_.computed, 0);
}

TEST_F(CustomOps, AllocateNothingOnceWarm) {
  if (!AllocationCounter::kAvailable) GTEST_SKIP() << "a sanitizer owns the heap";
  const InferenceSession session(ModelFromText(Text(kChain)), options_);
  std::vector<IoBinding> bindings;
  for (const int64_t length : {300, 7}) {
    IoBinding& binding = bindings.emplace_back(session);
    binding.BindInput("x", RandomFloats({length}, 1));
    binding.BindOutput("y", OrtValue::Allocate(DataType::kFloat32, {2 * length}));
    session.Run(binding);
  }
  const AllocationCounter counter;
  for (IoBinding& binding : bindings) session.Run(binding);
  EXPECT_EQ(counter.count(), 0);
  EXPECT_EQ(script_.computed, 4);
}

TEST_F(CustomOps, RunInEveryRequestEvenOnConstants) {
  const InferenceSession session =
      Open(Text("c = Constant<value = float[1] {5}>() b = my.Twice(c) y = Add(x, b)"), options_);
  EXPECT_EQ(script_.computed, 0);
  session.Run(feeds_);
  EXPECT_THAT(Doubles(session.Run(feeds_)[0]), ElementsAre(6, 7));
  EXPECT_EQ(script_.computed, 2);
}

TEST_F(CustomOps, RunInSubgraphs) {
  EXPECT_THAT(Result(R"(n = Constant<value = int64 {2}>()
    y = Loop(n, , x) <body = b (int64 i, bool go, float[K] v) => (bool on, float[L] w) {
      on = Identity(go)
      w = my.Twice<scale = 2.0>(v)
    }>)"),
              ElementsAre(4, 8, 4, 8, 4, 8, 4, 8));
}

TEST_F(CustomOps, RunBetweenStepsOfADevice) {
  const auto session =
      OpenInside(Text(kChain), options_,
                 std::make_unique<TestDevice>(TestDeviceOptions{.lacking = {"my.Twice"}}));
  EXPECT_THAT(Doubles(RunAll(*session, feeds_)[0]), ElementsAre(10, 20, 10, 20));
}

TEST_F(CustomOps, SeeAttributesAndOmittedInputs) {
  CustomNode seen;
  std::vector<DataType> types;
  script_.on_make = [&](const CustomNode& node) { seen = node; };
  script_.on_compute = [&](CustomOp::Tensors inputs) {
    for (const TensorView& input : inputs) types.push_back(input.type);
  };
  Result(R"(y = my.Twice<mode = "a", axes = [4, 5], table = float[2] {7, 8}>(x, , x))");
  EXPECT_THAT(types, ElementsAre(DataType::kFloat32, DataType::kUndefined, DataType::kFloat32));
  EXPECT_EQ(seen.opset, 3);
  EXPECT_EQ(seen.attribute<std::string>("mode"), "a");
  EXPECT_THAT(seen.attribute<std::vector<int64_t>>("axes"), ElementsAre(4, 5));
  EXPECT_THAT(Doubles(seen.attribute<OrtValue>("table")), ElementsAre(7, 8));
  EXPECT_THAT([&] { seen.attribute<float>("z"); }, Raises(ErrorCode::kInvalidModel, "is missing"));
  EXPECT_THAT(Running("y = my.Twice<scale = 1>(x)"),
              Raises(ErrorCode::kInvalidModel, "attribute \"scale\" has the wrong type"));
}

TEST_F(CustomOps, ExceptionsNameTheNode) {
  const auto fail = [](auto&&...) { throw std::runtime_error("no luck"); };
  const auto check = [&](auto& hook) {
    const auto before = std::exchange(hook, fail);
    EXPECT_THAT(Running(), Raises(ErrorCode::kInternal, "node \"twice\" (my.Twice): no luck"));
    hook = before;
  };
  check(script_.on_make);
  check(script_.on_types);
  check(script_.on_shapes);
  check(script_.on_scratch);
  check(script_.on_compute);
  script_.on_compute = [](auto) { throw 7; };
  EXPECT_THAT(Running(), Raises(ErrorCode::kInternal, "(my.Twice): threw something"));
}

TEST_F(CustomOps, AnErrorOnAnotherThreadKeepsItsCodeAndTheSessionUsable) {
  options_.execution_mode = ExecutionMode::kParallel;
  options_.inter_op_num_threads = 2;
  const InferenceSession session =
      Open(Text("a = my.Twice(x) b = my.Twice<scale = 2.0>(x) y = Add(a, b)"), options_);
  script_.on_compute = [](auto) { throw Error(ErrorCode::kUnavailable, "busy"); };
  EXPECT_THAT([&] { session.Run(feeds_); }, Raises(ErrorCode::kUnavailable, ": busy"));
  script_.on_compute = [](auto) {};
  EXPECT_THAT(Doubles(session.Run(feeds_)[0]), ElementsAre(3, 6, 3, 6));
}

TEST_F(CustomOps, FaultyRulesAreErrors) {
  script_.on_compute = [](CustomOp::Tensors inputs) { inputs[0].values<int32_t>(); };
  EXPECT_THAT(Running(), Raises(ErrorCode::kInvalidArgument, "read as another type"));
  script_.on_scratch = [](size_t& bytes) { bytes = SIZE_MAX; };
  EXPECT_THAT(Running(), Raises(ErrorCode::kInvalidArgument, "bytes of scratch"));
  script_.on_shapes = [](CustomOp::Tensors inputs, auto&) { inputs[0].values<float>(); };
  EXPECT_THAT(Running(), Raises(ErrorCode::kInvalidArgument, "only Compute may read"));
  script_.on_shapes = [](auto, OutputShapes& outputs) { outputs.Set(0, {-1}); };
  EXPECT_THAT(Running(), Raises(ErrorCode::kInvalidArgument, "(my.Twice): "));
  script_.on_shapes = [](auto, OutputShapes& outputs) { outputs.Set(1, {1}); };
  EXPECT_THAT(Running(), Raises(ErrorCode::kInvalidModel, "sets output 1"));
  script_.on_types = [](std::vector<DataType>& types) { types = {DataType::kUndefined}; };
  EXPECT_THAT(Running(), Raises(ErrorCode::kInvalidModel, "output 0 no type"));
  script_.on_types = [](std::vector<DataType>& types) { types.clear(); };
  EXPECT_THAT(Running(), Raises(ErrorCode::kInvalidModel, "type rule gives 0"));
}

TEST_F(CustomOps, NodesPastTheLimitsAreRefused) {
  EXPECT_THAT(Running("s = SequenceConstruct(x) y = my.Twice(s)"),
              Raises(ErrorCode::kNotImplemented, "cannot take sequence(float)"));
  std::string inputs = "x";
  for (size_t i = 1; i < kMaxCustomArguments; ++i) inputs += ", x";
  EXPECT_THAT(Result("y = my.Twice(" + inputs + ")"), ElementsAre(1, 2, 1, 2));
  EXPECT_THAT(Running("y = my.Twice(x, " + inputs + ")"),
              Raises(ErrorCode::kNotImplemented, "at most 64"));
}

TEST_F(CustomOps, FaultyDefinitionsAreRefused) {
  const CustomOpDefinition good = options_.custom_ops[0];
  options_.custom_ops = {good, good};
  EXPECT_THAT(Running(), Raises(ErrorCode::kInvalidArgument, "\"my.Twice\": is defined twice"));
  options_.custom_ops = {{"ai.onnx", "Add", good.make}};
  EXPECT_THAT(Running(), Raises(ErrorCode::kInvalidArgument, "\"Add\": is one of Tenon's own"));
  options_.custom_ops = {{"my", "Twice"}};
  EXPECT_THAT(Running(), Raises(ErrorCode::kInvalidArgument, "`make` function"));
  options_.custom_ops = {{"my", "Twice", [](const CustomNode&) { return nullptr; }}};
  EXPECT_THAT(Running(), Raises(ErrorCode::kInvalidArgument, "returned null"));
}

}  // namespace
}  // namespace tenon::test
