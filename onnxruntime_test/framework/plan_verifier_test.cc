#include "core/framework/plan_verifier.h"

#include "onnxruntime_test/support/session_test.h"

namespace tenon::test {
namespace {

// `a` is needed to the end, `b` dies when `c` is made, and `t` is a view of `c`.
class PlantedFault : public testing::Test {
 protected:
  PlantedFault() {
    frame_.SetFeed(0, Tensor::Dense(DataType::kFloat32, {4, 4}));
    ThrowIfError(frame_.Bind(0));
    const auto solved = frame_.pattern(0, Location::kHost).placements();
    placements_.assign(solved.begin(), solved.end());
  }

  size_t& Offset(std::string_view name) {
    return placements_[ValueNamed(plan_, name).buffer].offset;
  }
  ValuePlan& Value(std::string_view name) { return plan_.values[*plan_.names.Find(name)]; }

  absl::Status Verify() const {
    return VerifyPattern(plan_, plan_.segments[0], Location::kHost, frame_.tensors(), placements_,
                         frame_.pattern(0, Location::kHost).bytes());
  }

  const std::unique_ptr<Session> session_ = OpenInside(R"(g (float[4,4] x) => (float[4,4] y) {
    a = Exp(x)
    b = Neg(a)
    c = Abs(b)
    t = Transpose(c)
    d = MatMul(t, x)
    y = Add(d, a)
  })");
  SequentialExecutionPlan plan_ = session_->usual_plan();
  ExecutionFrame frame_{session_->usual_plan(), session_->runtime()};
  std::vector<Placement> placements_;
};

TEST_F(PlantedFault, NoneIsSound) {
  EXPECT_EQ(Offset("b"), Offset("c"));
  EXPECT_EQ(Verify(), absl::OkStatus());
  EXPECT_EQ(VerifyPlan(plan_), absl::OkStatus());
}

TEST_F(PlantedFault, OverwritingAnInputThatIsReadLater) {
  Offset("b") = Offset("a");
  EXPECT_THAT(Verify(), FailsWith("overlap"));
}

TEST_F(PlantedFault, OverlappingTheBaseOfAView) {
  placements_[Value("d").buffer] = {.offset = Offset("c")};
  EXPECT_THAT(Verify(), FailsWith("overlap"));
}

TEST_F(PlantedFault, ABufferOutsideTheArena) {
  Offset("c") = frame_.pattern(0, Location::kHost).bytes();
  EXPECT_THAT(Verify(), FailsWith("outside the arena"));
}

TEST_F(PlantedFault, StepsOutOfOrder) {
  std::vector<StepIndex>& steps = plan_.segments[0].regions[0].steps;
  std::swap(steps[0], steps[1]);
  EXPECT_THAT(VerifyPlan(plan_), FailsWith("reads \"a\" before it is written"));
}

TEST_F(PlantedFault, AnEarlyRelease) {
  plan_.steps[1].releases.push_back(*plan_.names.Find("a"));
  EXPECT_THAT(VerifyPlan(plan_), FailsWith("frees \"a\" too soon"));
}

TEST_F(PlantedFault, AWriteToAFeed) {
  Value("b").kind = AllocKind::kFeed;
  EXPECT_THAT(VerifyPlan(plan_), FailsWith("writes \"b\""));
}

TEST_F(PlantedFault, AViewForAKernelThatTakesNoStrides) {
  plan_.uses[plan_.steps[4].first_argument] = Use::kDense;
  EXPECT_THAT(VerifyPlan(plan_), FailsWith("it is a view"));
}

TEST_F(PlantedFault, AFetchInTheArena) {
  Value("y").kind = AllocKind::kArena;
  EXPECT_THAT(VerifyPlan(plan_), FailsWith("not in the caller's memory"));
}

}  // namespace
}  // namespace tenon::test
