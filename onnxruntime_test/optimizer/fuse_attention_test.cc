#include "onnxruntime_test/optimizer/trial.h"

namespace tenon::test {
namespace {

// Make s from q and k, and y from p and v.
const std::string kProduct = "kt = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, kt) ";
const std::string kWeighted = " y = MatMul(p, v) ";

Trial Plain(const std::string& nodes) {
  return {.nodes = nodes,
          .inputs = {{"q", {2, 3, 4, 8}}, {"k", {2, 3, 5, 8}}, {"v", {2, 3, 5, 6}}}};
}

// `middle` makes t from s.
Trial WithScores(const std::string& middle) {
  Trial trial = Plain(kProduct + middle + " p = Softmax(t)" + kWeighted);
  trial.inputs.push_back({"bias", {3, 1, 5}});
  // Holes, and a row that is masked altogether.
  trial.other_inputs = {
      {"keep", MakeTensor(DataType::kBool, {4, 5},
                          {1, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 0, 0, 0, 1, 1})}};
  return trial;
}

TEST(Attention, TakesTheScaleFromAnywhere) {
  for (const char* middle : {"t = Identity(s)", "t = Mul(half, s)", "t = Div(s, two)"}) {
    EXPECT_THAT(Try(WithScores(middle)), RanAs("Attention")) << middle;
  }
  EXPECT_THAT(Try(Plain(R"(qs = Mul(q, two) ks = Div(k, two) kt = Transpose<perm = [0, 1, 3, 2]>(ks)
      kts = Mul(kt, half) s = MatMul(qs, kts) p = Softmax<axis = 3>(s))" +
                        kWeighted)),
              RanAs("Attention"));
}

TEST(Attention, MovesAScaleFromShapesToTheQueries) {
  const std::string scale = R"(shape = Shape(q) size = Slice(shape, from, end)
      real = Cast<to = 1>(size) root = Sqrt(real) t = Div(s, root))";
  Trial trial = WithScores(scale);
  trial.constants = ", int64[1] from = {-1}";
  EXPECT_THAT(Try(trial), RanAs("Attention Mul"));
  // That is two numbers, one for each key.
  trial.constants = ", int64[1] from = {-2}";
  trial.inputs = {{"q", {2, 3, 4, 2}}, {"k", {2, 3, 2, 2}}, {"v", {2, 3, 2, 6}}};
  EXPECT_TRUE(Try(trial).fell_back);
}

TEST(Attention, TakesMasksOfAnyContents) {
  EXPECT_THAT(Try(WithScores("t = Add(bias, s)")), RanAs("Attention"));
  EXPECT_THAT(Try(WithScores("t = Where(keep, s, lowest)")), RanAs("Attention"));
  EXPECT_THAT(Try(WithScores("m = Where(keep, s, two) t = Add(m, bias)")), RanAs("Attention"));
  EXPECT_THAT(Try(WithScores("drop = Not(keep) t = Where(drop, lowest, s)")), RanAs("Attention"));
  EXPECT_THAT(Try(WithScores("t = Where(keep, half, s)")), RanAs("Attention Not"));
  EXPECT_THAT(Try(WithScores("m = Add(s, bias) t = Where(keep, m, two)")),
              RanAs("Attention Where"));
  EXPECT_THAT(Try(WithScores("m = Where(keep, zero, lowest) u = Add(s, bias) t = Add(u, m)")),
              RanAs("Add Attention Where"));
}

TEST(Attention, GivesNanOrZerosForARowWithoutKeysAsTheGraphDoes) {
  const std::string masked = "hidden = Log(zero) t = Where(keep, s, hidden) ";
  Trial trial = WithScores(masked);
  EXPECT_THAT(Try(trial), RanAs("Attention"));
  trial.nodes =
      kProduct + masked + "r = Softmax(t) bad = IsNaN(r) p = Where(bad, zero, r)" + kWeighted;
  EXPECT_THAT(Try(trial), RanAs("Attention"));
}

TEST(Attention, TakesASoftcap) {
  EXPECT_THAT(Try(WithScores("a = Div(s, half) b = Tanh(a) c = Mul(b, half) t = Add(c, bias)")),
              RanAs("Attention"));
  EXPECT_THAT(Try(WithScores("b = Tanh(s) minus = Neg(two) t = Mul(b, minus)")),
              Refused("the cap is no positive constant"));
}

TEST(Attention, LooksThroughCastsAroundTheSoftmax) {
  for (const DataType type : kFloatTypes) {
    Trial trial = Plain(kProduct + R"(h = Cast<to = $T>(half) t = Mul(s, h) wide = Cast<to = 1>(t)
        r = Softmax(wide) p = Cast<to = $T>(r))" +
                        kWeighted);
    trial.type = type;
    EXPECT_THAT(Try(trial), RanAs("Attention"));
  }
}

TEST(Attention, TakesTheTransposesAroundIt) {
  Trial trial = {.nodes = R"(qh = Transpose<perm = [0, 2, 1, 3]>(q)
      kt = Transpose<perm = [0, 2, 3, 1]>(k) vh = Transpose<perm = [0, 2, 1, 3]>(v)
      s = MatMul(qh, kt) p = Softmax(s) o = MatMul(p, vh) y = Transpose<perm = [2, 0, 1, 3]>(o))",
                 .inputs = {{"q", {2, 4, 3, 8}}, {"k", {2, 5, 3, 8}}, {"v", {2, 5, 3, 6}}}};
  EXPECT_THAT(Try(trial), RanAs("Attention"));
  // The keys lie otherwise than the values.
  trial.nodes = absl::StrReplaceAll(trial.nodes, {{"[0, 2, 3, 1]", "[1, 3, 0, 2]"}});
  trial.inputs[1].second = {8, 2, 5, 3};
  EXPECT_THAT(Try(trial), RanAs("Attention"));
}

TEST(Attention, ChecksThatReshapesOnlyTransposeTheKeys) {
  Trial trial = Plain(R"(flat = Reshape(k, merged) turned = Transpose<perm = [0, 2, 1]>(flat)
      kt = Reshape(turned, apart) s = MatMul(q, kt) p = Softmax(s))" +
                      kWeighted);
  trial.constants = ", int64[3] merged = {6, 5, 8}, int64[4] apart = {2, 3, 8, 5}";
  EXPECT_THAT(Try(trial), RanAs("Attention"));
  trial.constants = ", int64[3] merged = {6, 8, 5}, int64[4] apart = {2, 3, 8, 5}";
  EXPECT_TRUE(Try(trial).fell_back);
}

TEST(Attention, FallsBackWhereTheGraphBroadcasts) {
  Trial batches = WithScores("t = Identity(s)");
  batches.inputs[0].second = {1, 3, 4, 8};
  EXPECT_TRUE(Try(batches).fell_back);
  Trial mask = WithScores("t = Add(s, bias)");
  mask.inputs[3].second = {7, 1, 1, 1, 5};
  EXPECT_TRUE(Try(mask).fell_back);
}

TEST(Attention, SaysWhyItIsRefused) {
  const auto also = [](const std::string& output) {
    Trial trial = WithScores("t = Mul(s, half)");
    trial.outputs = "y, " + output;
    return Try(trial);
  };
  EXPECT_THAT(also("p"), Refused("something else reads the probabilities"));
  EXPECT_THAT(also("s"), Refused("something else reads the scores"));
  EXPECT_THAT(also("t"), Refused("something else reads the scores"));
  EXPECT_THAT(Try(WithScores("t = Mul(s, bias)")), Refused("pass through a Mul"));
  EXPECT_THAT(Try(WithScores("t = Div(two, s)")), Refused("pass through a Div"));
  EXPECT_THAT(Try(WithScores("m = Add(s, bias) t = Mul(m, two)")), Refused("pass through a Mul"));
  EXPECT_THAT(Try(WithScores("t = Where(keep, s, bias)")), Refused("not replaced by one constant"));
  EXPECT_THAT(Try(WithScores("m = Where(keep, s, two) t = Where(keep, one, m)")),
              Refused("replaced twice"));
  EXPECT_THAT(Try(WithScores("t = Relu(s)")), Refused("no MatMul of queries and keys"));
  EXPECT_THAT(Try(WithScores("h = Cast<to = 10>(s) t = Cast<to = 1>(h)")),
              Refused("differ in type"));
  EXPECT_THAT(Try(Plain(kProduct + "p = Softmax<axis = 2>(s)" + kWeighted)),
              Refused("not over the last axis"));
  EXPECT_THAT(Try({.nodes = "kt = Transpose<perm = [0, 2, 1]>(k) s = MatMul(q, kt) p = Softmax(s)" +
                            kWeighted,
                   .inputs = {{"q", {3, 4, 8}}, {"k", {3, 5, 8}}, {"v", {3, 5, 6}}}}),
              Refused("four axes"));
  Trial wide_mask = Plain(kProduct + R"(w = Cast<to = 1>(s) t = Add(w, two) r = Softmax(t)
      p = Cast<to = $T>(r))" +
                          kWeighted);
  wide_mask.type = DataType::kFloat16;
  EXPECT_THAT(Try(wide_mask), Refused("the mask is of another type"));
}

// The same nodes for the keys and for the values, which @ stands for.
std::string ForBoth(std::string_view nodes) {
  return absl::StrReplaceAll(nodes, {{"@", "k"}}) + absl::StrReplaceAll(nodes, {{"@", "v"}});
}

// From all_k and all_v.
const std::string kAttend = R"( kt = Transpose<perm = [0, 1, 3, 2]>(all_k) s = MatMul(q, kt)
    h = Cast<to = $T>(half) t = Mul(s, h) p = Softmax(t) y = MatMul(p, all_v) )";

Trial Grouped(std::string_view repeat) {
  return {.nodes = ForBoth(repeat) + kAttend,
          .inputs = {{"q", {2, 6, 4, 8}}, {"k", {2, 2, 5, 8}}, {"v", {2, 2, 5, 8}}},
          .constants = R"(, int64[5] after = {2, 2, 1, 5, 8}, int64[5] before = {2, 1, 2, 5, 8},
              int64[5] thrice = {1, 1, 3, 1, 1}, int64[5] early = {1, 3, 1, 1, 1},
              int64[4] six = {2, 6, 5, 8}, float[3, 1, 1] ones = {1, 1, 1},
              float[3, 1, 1] steps = {1, 2, 3})"};
}

TEST(RepeatedHeads, AreNeverMade) {
  for (const std::string widen : {"@5 = Unsqueeze(@, i2) ", "@5 = Reshape(@, after) "}) {
    for (const char* copy : {"Expand(@5, thrice)", "Tile(@5, thrice)", "Mul(ones, @5)"}) {
      EXPECT_THAT(Try(Grouped(widen + "@c = " + copy + " all_@ = Reshape(@c, six) ")),
                  RanAs("Attention"))
          << widen << copy;
    }
  }
}

TEST(RepeatedHeads, AreToldFromLookalikes) {
  const std::string merge = " all_@ = Reshape(@c, six) ";
  EXPECT_THAT(Try(Grouped("@5 = Unsqueeze(@, i2) @c = Mul(@5, steps)" + merge)),
              RanAs("Attention Mul Mul"));
  EXPECT_THAT(Try(Grouped("@5 = Unsqueeze(@, i1) @c = Expand(@5, early)" + merge)),
              Refused("the copies of a head are not next to each other"));
  EXPECT_TRUE(Try(Grouped("@5 = Reshape(@, before) @c = Expand(@5, early)" + merge)).fell_back);
  EXPECT_TRUE(Try(Grouped("@5 = Unsqueeze(@, i2) @c = Tile(@5, early)" + merge)).fell_back);
}

// Two heads serve eight. The repeat takes its shape from the present's.
Trial Cached(std::string_view nodes, bool positions_first) {
  const auto shape = [&](int64_t batch, int64_t length) {
    return positions_first ? Dims{length, batch, 2, 8} : Dims{batch, 2, length, 8};
  };
  return {.nodes = ForBoth(nodes) + kAttend,
          .inputs = {{"q", {3, 8, 2, 8}},
                     {"k", shape(3, 2)},
                     {"v", shape(3, 2)},
                     {"past_k", shape(4, 5)},
                     {"past_v", shape(4, 5)}},
          .outputs = "y, present_k, present_v",
          .constants = R"(, int64[4] eight = {0, 8, -1, 8}, int64[4] eight_late = {0, 0, 8, 8},
              float[4, 1] ones = {1, 1, 1, 1})",
          .other_inputs = {{"beams", MakeTensor<int32_t>({3}, {3, -4, 3})}}};
}

const std::string kRepeat = R"(@s = Shape(@h) @a = Slice(@s, i0, i2) @b = Slice(@s, i2, end)
    @n = Concat<axis = 0>(@a, i4, @b) @5 = Unsqueeze(@h, i2) @c = Expand(@5, @n)
    all_@ = Reshape(@c, eight) )";
const std::string kHeadsFirst = R"(@g = Gather(past_@, beams) present_@ = Concat<axis = -2>(@g, @)
    @h = Identity(present_@) )" +
                                kRepeat;
const std::string kPositionsFirst = R"(@i = Cast<to = 7>(beams) @g = Gather<axis = 1>(past_@, @i)
    present_@ = Concat<axis = 0>(@g, @) )";

void ExpectOneStepThatCarriesThePasts(const Trial& trial) {
  EXPECT_THAT(Try(trial), RanAs("Attention")) << trial.nodes;
  const auto session = OpenInside(TextOf(trial));
  ASSERT_EQ(session->usual_plan().carried.size(), 2);
  for (const CarriedFeed& feed : session->usual_plan().carried) {
    EXPECT_GE(feed.length_axis, 0);
    EXPECT_GE(feed.beam_input, 0);
  }
}

TEST(Cache, IsGatheredJoinedAndAttendedInOneStep) {
  for (const DataType type : kFloatTypes) {
    for (Trial trial : {
             Cached(kHeadsFirst, false),
             Cached(kPositionsFirst + "@h = Transpose<perm = [1, 2, 0, 3]>(present_@) " + kRepeat,
                    true),
             Cached(kPositionsFirst + R"(@5 = Unsqueeze(present_@, i3) @1 = Cast<to = $T>(ones)
                 @c = Mul(@5, @1) @r = Reshape(@c, eight_late)
                 all_@ = Transpose<perm = [1, 2, 0, 3]>(@r) )",
                    true),
         }) {
      trial.type = type;
      ExpectOneStepThatCarriesThePasts(trial);
    }
  }
}

TEST(Cache, StaysApartWhereItCannotBeCarried) {
  Trial read = Cached(kHeadsFirst, false);
  read.nodes += "z = Neg(present_v)";
  read.outputs += ", z";
  EXPECT_THAT(Try(read), Refused("KV cache: another node reads a present"));
  EXPECT_THAT(Try(read), RanAs("Attention Concat Concat Gather Gather Neg"));

  Trial unlisted = Cached(kHeadsFirst, false);
  unlisted.outputs = "y, present_k";
  EXPECT_THAT(Try(unlisted), Refused("KV cache: a present is not an output"));

  Trial apart = Cached(kHeadsFirst, false);
  apart.nodes = "others = Abs(beams) fewer = Min(others, limit) " +
                absl::StrReplaceAll(apart.nodes, {{"past_v, beams", "past_v, fewer"}});
  apart.constants += ", int32 limit = {1}";
  EXPECT_THAT(Try(apart), Refused("not gathered by the same indices"));
}

TEST(Cache, IsFoldedIntoOnnxAttention) {
  const auto onnx = [](const std::string& node) {
    Trial trial = Cached(kHeadsFirst, false);
    trial.nodes = ForBoth(kHeadsFirst) + node;
    trial.inputs.push_back({"mask", {2, 7}});
    trial.opset = 24;
    return trial;
  };
  Trial masked = onnx("y = Attention<scale = 0.3, softcap = 2.0>(q, all_k, all_v, mask)");
  ExpectOneStepThatCarriesThePasts(masked);
  masked.inputs.back().second = {2, 1};
  EXPECT_TRUE(Try(masked).fell_back);
  EXPECT_THAT(Try(onnx("keep = Greater(mask, zero) y = Attention(q, all_k, all_v, keep)")),
              RanAs("Attention Greater Mul"));
  EXPECT_THAT(Try(onnx("y = Attention<is_causal = 1>(q, all_k, all_v)")),
              Refused("masks by position"));
}

// A merged decoder, whose first call has no past.
Trial Merged(bool with_past) {
  const auto branch = [](const std::string& name, const std::string& present) {
    return absl::StrReplaceAll("# () => (#logits, #k, #v) {" + ForBoth(present) +
                                   R"(#t = Transpose<perm = [0, 1, 3, 2]>(#k)
        #s = MatMul(q, #t) #p = Softmax(#s) #o = MatMul(#p, #v) #r = Reshape(#o, rows)
        #logits = MatMul(#r, head)})",
                               {{"#", name}});
  };
  return {
      .nodes = absl::StrCat("logits, present_k, present_v = If(use_past) <then_branch = ",
                            branch("later", "#@ = Concat<axis = 2>(past_@, @) "),
                            ", else_branch = ", branch("first", "#@ = Neg(@) "), ">"),
      .inputs = {{"q", {2, 1, 3, 8}},
                 {"k", {2, 1, 3, 8}},
                 {"v", {2, 1, 3, 8}},
                 {"past_k", {2, 1, 5, 8}},
                 {"past_v", {2, 1, 5, 8}}},
      .outputs = "logits, present_k, present_v",
      .constants = ", int64[3] rows = {2, -1, 8}" + RandomWeights("head", {8, 11}),
      .other_inputs = {{"use_past", MakeTensor(DataType::kBool, {1}, {with_past ? 1.0 : 0.0})}}};
}

TEST(MergedDecoder, IsFusedInBothBranchesAndInEveryVariant) {
  for (const bool with_past : {false, true}) {
    for (const bool last_position : {false, true}) {
      Trial trial = Merged(with_past);
      trial.last_position = last_position;
      EXPECT_THAT(Try(trial), RanAs("Attention Attention MatMul MatMul Neg Neg"));
      trial.inputs[0].second = {1, 1, 3, 8};
      EXPECT_TRUE(Try(trial).fell_back);
    }
  }
}

TEST(SavedModel, StillServesWhatTheFusionDeclines) {
  Trial trial = WithScores("t = Identity(s)");
  trial.inputs[0].second = {1, 3, 4, 8};
  const std::filesystem::path path = testing::TempDir() + "tenon_saved_attention.onnx";
  const auto first = OpenInside(TextOf(trial), {.optimized_model_filepath = path});
  const auto second = OpenFileInside(path);
  std::filesystem::remove(path);
  EXPECT_THAT(OpsOfKind(second->usual_plan(), StepKind::kCompute),
              testing::ElementsAre("tenon.Attention"));
  EXPECT_TRUE(Identical(RunAll(*second, FeedsOf(trial))[0], RunAll(*first, FeedsOf(trial))[0]));
}

}  // namespace
}  // namespace tenon::test
