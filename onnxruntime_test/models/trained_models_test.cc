// Trained models against ONNX Runtime's results. `make test-models` writes the cases, and names
// their folder in TENON_TRAINED_MODELS.

#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "onnxruntime_test/support/allocation_counter.h"
#include "tenon/session.h"
#include "tools/bound_request.h"
#include "tools/compare.h"
#include "tools/test_case.h"

namespace tenon {
namespace {

constexpr Tolerance kEmbeddingTolerance = {.absolute = 1e-4, .relative = 0};

TestCase Trained(const std::string& name) {
  const char* folder = std::getenv("TENON_TRAINED_MODELS");
  if (folder == nullptr) throw std::runtime_error("run this through `make test-models`");
  return TestCaseOf(std::filesystem::path(folder) / name / "model.onnx");
}

InferenceSession OpenVerified(const TestCase& test_case) {
  return InferenceSession(test_case.model, {.config = {{"tenon.verify_plans", "1"}}});
}

// The place of the largest element along the last axis, for each row.
std::vector<int64_t> ArgMax(const OrtValue& scores) {
  const int64_t width = scores.shape().back();
  std::vector<int64_t> best;
  for (std::span rest = scores.values<const float>(); !rest.empty(); rest = rest.subspan(width)) {
    best.push_back(std::max_element(rest.begin(), rest.begin() + width) - rest.begin());
  }
  return best;
}

OrtValue Row(const std::vector<int64_t>& values) {
  OrtValue row = OrtValue::Allocate(DataType::kInt64, {1, std::ssize(values)});
  std::ranges::copy(values, row.values<int64_t>().begin());
  return row;
}

void ExpectDataSetsMatch(const InferenceSession& session, const TestCase& test_case,
                         const Tolerance& tolerance) {
  ASSERT_GE(test_case.data_sets.size(), 2);
  for (const std::filesystem::path& data_set : test_case.data_sets) {
    const NamedValues inputs = ReadInputs(data_set, session);
    EXPECT_EQ(RunAndCompare(session, inputs, ReadOutputs(data_set, session), tolerance), "")
        << data_set;
  }
}

TEST(MiniLm, MatchesOnPaddedBatches) {
  const TestCase minilm = Trained("minilm");
  ExpectDataSetsMatch(OpenVerified(minilm), minilm, kEmbeddingTolerance);
}

TEST(MiniLm, WarmRunWithBoundOutputsAllocatesNothing) {
  if (!AllocationCounter::kAvailable) GTEST_SKIP() << "a sanitizer owns the allocator";
  const TestCase minilm = Trained("minilm");
  const InferenceSession session(minilm.model);  // The verifier would allocate.
  ASSERT_FALSE(minilm.data_sets.empty());
  for (const std::filesystem::path& data_set : minilm.data_sets) {
    const NamedValues inputs = ReadInputs(data_set, session);
    const AllocationCounter cold;
    IoBinding binding = RunAndBind(session, inputs);
    session.Run(binding);
    EXPECT_GT(cold.count(), 0);
    const OrtValue output = binding.output("last_hidden_state");
    std::ranges::fill(output.values<float>(), 0);

    const AllocationCounter warm;
    for (int run = 0; run < 3; ++run) session.Run(binding);
    EXPECT_EQ(warm.count(), 0) << data_set;
    const OrtValue expected = ReadOutputs(data_set, session).at("last_hidden_state");
    EXPECT_EQ(Difference(output, expected, kEmbeddingTolerance), "");
  }
}

TEST(ResNet50, PicksTheSameClasses) {
  const TestCase resnet = Trained("resnet50");
  const InferenceSession session = OpenVerified(resnet);
  ExpectDataSetsMatch(session, resnet, ReadTolerance(resnet));
  for (const std::filesystem::path& data_set : resnet.data_sets) {
    EXPECT_EQ(ArgMax(session.Run(ReadInputs(data_set, session))[0]),
              ArgMax(ReadOutputs(data_set, session).at("logits")));
  }
}

TEST(Gpt2, ChoosesTheSameTokensFromItsOwnPast) {
  const TestCase gpt2 = Trained("gpt2");
  const InferenceSession session = OpenVerified(gpt2);
  ExpectDataSetsMatch(session, gpt2, ReadTolerance(gpt2));

  std::ifstream file(gpt2.model.parent_path() / "greedy_tokens.txt");
  const std::vector<int64_t> expected(std::istream_iterator<int64_t>(file), {});
  ASSERT_EQ(expected.size(), 20);

  NamedValues feeds = ReadInputs(gpt2.data_sets.at(0), session);
  std::vector<int64_t> tokens;
  for (int64_t position = feeds["input_ids"].shape()[1]; tokens.size() < expected.size();
       ++position) {
    const std::vector<OrtValue> results = session.Run(feeds);
    tokens.push_back(ArgMax(results[0]).back());
    feeds["input_ids"] = Row({tokens.back()});
    feeds["position_ids"] = Row({position});
    feeds["attention_mask"] = Row(std::vector<int64_t>(position + 1, 1));
    for (size_t i = 1; i < results.size(); ++i) {
      feeds.at(absl::StrReplaceAll(session.outputs()[i].name, {{"present", "past_key_values"}})) =
          results[i];
    }
  }
  EXPECT_EQ(tokens, expected);
}

}  // namespace
}  // namespace tenon
