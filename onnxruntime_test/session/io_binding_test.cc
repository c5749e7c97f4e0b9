#include "onnxruntime_test/support/session_test.h"

namespace tenon::test {
namespace {

using testing::ElementsAre;

constexpr ErrorCode kInvalid = ErrorCode::kInvalidArgument;

class Binding : public testing::Test {
 protected:
  Binding() { binding_.BindInput("x", x_); }

  // `total` reads the feed after `minus` has been written.
  const InferenceSession session_ = Open(R"(g (float[N] x) => (float[N] minus, float[1] total) {
    minus = Neg(x)
    total = ReduceSum(x)
  })");
  const OrtValue x_ = Floats({3}, {1, 2, 3});
  IoBinding binding_{session_};
};

TEST_F(Binding, WritesIntoTheCallersTensor) {
  std::array<float, 3> minus{};
  binding_.BindOutput("minus", OrtValue::Borrow(DataType::kFloat32, {3}, minus.data()));
  session_.Run(binding_);
  EXPECT_THAT(minus, ElementsAre(-1, -2, -3));
  x_.values<float>()[0] = 7;
  session_.Run(binding_);
  EXPECT_THAT(minus, ElementsAre(-7, -2, -3));
  EXPECT_EQ(binding_.output("minus").data(), minus.data());
  EXPECT_THAT([&] { binding_.output("total"); }, Raises(kInvalid, "not bound"));
}

TEST_F(Binding, AnUnboundOutputIsNewInEachRun) {
  binding_.BindOutput("total");
  session_.Run(binding_);
  const OrtValue first = binding_.output("total");
  binding_.BindInput("x", Floats({1}, {4}));
  session_.Run(binding_);
  EXPECT_THAT(Doubles(first), ElementsAre(6));
  EXPECT_THAT(Doubles(binding_.output("total")), ElementsAre(4));
}

TEST_F(Binding, AnAllocatorIsCalledOnceWithTheShape) {
  std::vector<std::string> calls;
  binding_.BindOutput("minus", [&](DataType type, std::span<const int64_t> shape) {
    calls.push_back(absl::StrCat(type, ToString(shape)));
    return OrtValue::Allocate(type, shape);
  });
  session_.Run(binding_);
  EXPECT_THAT(calls, ElementsAre("float[3]"));
  EXPECT_THAT(Doubles(binding_.output("minus")), ElementsAre(-1, -2, -3));

  binding_.BindOutput("minus", [](DataType, std::span<const int64_t>) { return OrtValue(); });
  EXPECT_THAT([&] { session_.Run(binding_); }, Raises(kInvalid, "must return a tensor"));
}

TEST_F(Binding, AnOutputMayOverlapAFeed) {
  binding_.BindOutput("minus", x_);
  binding_.BindOutput("total");
  session_.Run(binding_);
  EXPECT_THAT(Doubles(x_), ElementsAre(-1, -2, -3));
  EXPECT_THAT(Doubles(binding_.output("total")), ElementsAre(6));
}

TEST_F(Binding, AWrongTensorIsRefusedBeforeAnythingIsWritten) {
  const OrtValue minus = Floats({3}, {9, 9, 9});
  binding_.BindOutput("minus", minus);
  const std::vector<std::pair<OrtValue, std::string>> bad = {
      {Floats({2}, {0, 0}),
       R"(output "total" is float[1], but the tensor given for it is float[2])"},
      {Ints({0}), "int64[1]"},
      {OrtValue::Borrow(DataType::kFloat32, {1}, &minus.values<float>()[2]), "overlap"},
  };
  for (const auto& [total, cause] : bad) {
    binding_.BindOutput("total", total);
    EXPECT_THAT([&] { session_.Run(binding_); }, Raises(kInvalid, cause));
    EXPECT_THAT(Doubles(minus), ElementsAre(9, 9, 9));
    EXPECT_FALSE(binding_.output("minus").has_value());
  }
  binding_.BindOutput("total");
  session_.Run(binding_);
  EXPECT_THAT(Doubles(minus), ElementsAre(-1, -2, -3));
}

TEST_F(Binding, NeedsAnOutputAndItsOwnSession) {
  EXPECT_THAT([&] { session_.Run(binding_); }, Raises(kInvalid, "no output was asked for"));
  const InferenceSession other = Open("g (float[N] x) => (float[N] y) { y = Neg(x) }");
  EXPECT_THAT([&] { other.Run(binding_); }, Raises(kInvalid, "another session"));
}

}  // namespace
}  // namespace tenon::test
