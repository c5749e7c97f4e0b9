#include "core/framework/ort_value.h"

#include "onnxruntime_test/support/session_test.h"

namespace tenon::test {
namespace {

constexpr ErrorCode kInvalid = ErrorCode::kInvalidArgument;

TEST(OrtValue, RefusesMisuse) {
  const OrtValue tensor = Floats({1}, {1});
  alignas(4) std::array<char, 8> bytes{};
  EXPECT_THAT([&] { tensor.values<int64_t>(); }, Raises(kInvalid, "holds float, not int64"));
  EXPECT_THAT([&] { tensor.elements(); }, Raises(kInvalid, "not a sequence"));
  EXPECT_THAT([] { OrtValue().shape(); }, Raises(kInvalid, "not a tensor"));
  EXPECT_THAT([] { OrtValue::Allocate(DataType::kFloat32, {-1}); }, Raises(kInvalid, "negative"));
  EXPECT_THAT([] { OrtValue::Borrow(DataType::kFloat32, {1}, nullptr); },
              Raises(kInvalid, "needs data"));
  EXPECT_THAT([&] { OrtValue::Borrow(DataType::kFloat32, {1}, &bytes[1]); },
              Raises(kInvalid, "aligned"));
  EXPECT_THAT([&] { OrtValue::Sequence(DataType::kInt64, {tensor}); },
              Raises(kInvalid, "not int64"));
}

TEST(OrtValue, KeepsItsOwnerAlive) {
  auto owner = std::make_shared<float>(7);
  const std::weak_ptr<float> watcher = owner;
  OrtValue value = OrtValue::Borrow(DataType::kFloat32, {1}, owner.get(), Memory::kHost, owner);
  owner.reset();
  EXPECT_EQ(value.values<float>()[0], 7);
  value = {};
  EXPECT_TRUE(watcher.expired());
}

TEST(Append, LeavesEveryOtherSequenceAsItWas) {
  const OrtValue stem = Append(MakeSequence(DataType::kFloat32, {}), Floats({}, {1}));
  const OrtValue left = Append(stem, Floats({}, {2}));
  const OrtValue right = Append(stem, Floats({}, {3}));
  EXPECT_EQ(stem.elements().size(), 1);
  EXPECT_EQ(left.elements()[1].values<float>()[0], 2);
  EXPECT_EQ(right.elements()[1].values<float>()[0], 3);
}

TEST(Append, MovesTheElementsOnlyWhenTheirNumberDoubles) {
  OrtValue sequence = MakeSequence(DataType::kFloat32, {});
  int moves = 0;
  for (int i = 0; i < 1024; ++i) {
    const OrtValue longer = Append(sequence, Floats({}, {1}));
    moves += longer.elements().data() != sequence.elements().data() ? 1 : 0;
    sequence = longer;
  }
  EXPECT_EQ(moves, 9);
}

}  // namespace
}  // namespace tenon::test
