#include "tenon/decoder.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <string>
#include <vector>

#include "onnxruntime_test/support/model_test.h"
#include "onnxruntime_test/support/session_test.h"
#include "tenon/language_model.h"

namespace tenon::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

constexpr int kVocabulary = 5;
using Pair = std::array<float, 2>;
constexpr std::array<Pair, kVocabulary> kEmbeddings = {
    {{1, 0.5}, {-1, 2}, {0.25, -2}, {-1.5, -0.5}, {2, 1}}};
constexpr std::array<Pair, kVocabulary> kHead = {{{1, 2}, {-2, 1}, {2, -1}, {-1, -2}, {0.5, -2.5}}};

// In llm-export's form. The first half of the cache has each token's embedding, times its position
// plus one. The second has what each has made of those up to it, and the logits come from its sum.
constexpr char kExported[] = R"(
  g (float[seq_len,1,2] input_ids, float[1,1,seq_len,all_len] attention_mask,
     int32[1,seq_len] position_ids, float[1,2,1,history_len,1,2] past_key_values, int32[1] logits_index)
  => (float[5] logits, float[seq_len,2] hidden_states, float[1,2,1,all_len,1,2] presents)
  <float[2,5] head = {1, -2, 2, -1, 0.5, 2, 1, -1, -2, -2.5}, int64[2] rows = {-1, 2}, float one = {1},
   int64[2] column = {-1, 1}, int64[6] half = {1, 1, 1, -1, 1, 2}, int64[1] first = {0},
   int64[1] second = {1}, int64[1] third = {2}, int64[5] outer = {0, 1, 2, 3, 4}> {
    embedded = Reshape(input_ids, rows)
    from_zero = Cast<to = 1>(position_ids)
    from_one = Add(from_zero, one)
    factors = Reshape(from_one, column)
    x = Mul(embedded, factors)
    past_half = Slice(past_key_values, first, second, second)
    past_keys = Reshape(past_half, rows)
    keys = Concat<axis = 0>(past_keys, x)
    transposed = Transpose(keys)
    scores = MatMul(embedded, transposed)
    negated = Neg(scores)
    masked = Add(negated, attention_mask)
    weights = Softmax(masked)
    attended = MatMul(weights, keys)
    hidden_states = Reshape(attended, rows)
    new_keys = Reshape(x, half)
    new_values = Reshape(attended, half)
    new = Concat<axis = 1>(new_keys, new_values)
    presents = Concat<axis = 3>(past_key_values, new)
    values = Slice(presents, second, third, second)
    sum = ReduceSum<keepdims = 0>(values, outer)
    product = MatMul(sum, head)
    sign = Cast<to = 1>(logits_index)
    logits = Mul(product, sign)
  })";

std::vector<float> ExpectedLogits(const Tokens& tokens) {
  Pair sum = {};
  for (size_t query = 0; query < tokens.size(); ++query) {
    Pair attended = {};
    float total = 0;
    for (size_t key = 0; key <= query; ++key) {
      const Pair& q = kEmbeddings[tokens[query]];
      Pair k = kEmbeddings[tokens[key]];
      for (float& element : k) element *= static_cast<float>(key + 1);
      const float weight = std::exp(-(q[0] * k[0] + q[1] * k[1]));
      total += weight;
      for (const int i : {0, 1}) attended[i] += weight * k[i];
    }
    for (const int i : {0, 1}) sum[i] += attended[i] / total;
  }
  std::vector<float> logits(kVocabulary);
  for (int i = 0; i < kVocabulary; ++i) logits[i] = -(sum[0] * kHead[i][0] + sum[1] * kHead[i][1]);
  return logits;
}

Token Best(std::span<const float> logits) {
  return static_cast<Token>(std::ranges::max_element(logits) - logits.begin());
}

class Exported : public FolderTest {
 protected:
  Exported() {
    std::vector<uint16_t> table;
    for (const Pair& row : kEmbeddings) {
      for (const float element : row) table.push_back(std::bit_cast<uint32_t>(element) >> 16);
    }
    Save("llm.onnx", ModelFromText(kExported));
    Save("table.bin", std::as_bytes(std::span(table)));
    constexpr std::string_view kConfig = R"({
      "max_seq_len_": 12,
      "embedding_param_": {"hidden_size": 2, "embedding_weight_path": "table.bin"},
      "inference_param_": {"model_value_": ["llm.onnx"]}})";
    config_ = Save("infer.json", kConfig);
  }

  DecoderSettings Settings(bool is_prefill) const {
    return DecoderSettings::FromJson(
        absl::StrCat(R"({"is_prefill": )", is_prefill ? "true" : "false", R"(, "config_path": [")",
                     config_.native(), R"("], "model_key": "qwen", "name_": "node"})"));
  }

  std::filesystem::path config_;
};

TEST_F(Exported, APrefillAndADecodeDecoderShareTheirWeightsAndCache) {
  const MemoryBudget budget(size_t{1} << 30);
  const DecoderOptions options = {.session = Verified({.memory_budget = budget})};
  auto prefill = CreateDecoder(Settings(true), options);
  const size_t weights = budget.used();
  EXPECT_GT(weights, 0);
  auto decode = CreateDecoder(Settings(false), options);
  EXPECT_EQ(budget.used(), weights);

  for (Tokens tokens : {Tokens{3, 1, 4, 0}, Tokens{2}}) {
    OrtValue logits = prefill->Forward({tokens});
    while (tokens.size() < 12) {
      ASSERT_THAT(logits.shape(), ElementsAre(1, kVocabulary));
      ASSERT_THAT(logits.values<float>(), Pointwise(FloatNear(1e-3), ExpectedLogits(tokens)));
      tokens.push_back(Best(logits.values<float>()));
      logits = decode->Forward({{tokens.back()}});
    }
    EXPECT_EQ(prefill->length(), 12);
  }
  EXPECT_THAT([&] { decode->Forward({{1}}); },
              Raises(ErrorCode::kInvalidArgument, "infer.json: max_seq_len_"));
  prefill.reset();
  decode.reset();
  EXPECT_EQ(budget.used(), 0);
}

TEST_F(Exported, TheFolderAloneServesOnceTheTableHasItsUsualName) {
  EXPECT_THAT([&] { LanguageModel{folder_}; }, Raises(ErrorCode::kNotFound, "embeddings_bf16.bin"));
  std::filesystem::rename(folder_ / "table.bin", folder_ / "embeddings_bf16.bin");

  std::vector<Tokens> expected = {{3, 1, 4}, {2}};
  std::vector<Tokens> streamed = expected;
  const std::vector<Tokens> given = LanguageModel(folder_).Generate(
      expected, {.max_length = 9, .chunk_size = 2},
      {.on_token = [&](size_t sequence, Token token) { streamed[sequence].push_back(token); }});
  for (Tokens& tokens : expected) {
    while (tokens.size() < 9) tokens.push_back(Best(ExpectedLogits(tokens)));
  }
  EXPECT_EQ(given, expected);
  EXPECT_EQ(streamed, expected);
}

TEST_F(Exported, ACancelAtAnyStepLeavesTheDecoderAsItWas) {
  const auto decoder = LanguageModel(config_).CreateDecoder({.chunk_size = 2});
  decoder->Forward({{3, 1}});
  int steps = 0;
  for (bool cancelled = true; cancelled; ++steps) {
    int left = steps;
    try {
      const OrtValue logits = decoder->Forward({{4, 0, 2, 2, 1}}, [&] { return left-- <= 0; });
      EXPECT_THAT(logits.values<float>(),
                  Pointwise(FloatNear(1e-3), ExpectedLogits({3, 1, 4, 0, 2, 2, 1})));
      cancelled = false;
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), ErrorCode::kCancelled);
      ASSERT_EQ(decoder->length(), 2);
    }
  }
  EXPECT_GT(steps, 20);
}

TEST_F(Exported, NamesInTheSettingsMustBeTheGraphs) {
  DecoderSettings settings = Settings(true);
  settings.model_inputs[1] = "mask";
  EXPECT_THAT([&] { CreateDecoder(settings); },
              Raises(ErrorCode::kInvalidArgument, "no input \"mask\""));
  settings = Settings(true);
  settings.model_outputs[0] = "scores";
  EXPECT_THAT([&] { CreateDecoder(settings); },
              Raises(ErrorCode::kInvalidModel, "no output \"scores\""));
}

TEST(DecoderSettings, SurviveJson) {
  const DecoderSettings settings = {false,     {"a \"b\"/é.json", "c"}, "Llama", "Mine", {"x"},
                                    {"y", "z"}};
  EXPECT_EQ(DecoderSettings::FromJson(settings.ToJson()), settings);
  EXPECT_EQ(DecoderSettings::FromJson("{}"), DecoderSettings());
  EXPECT_THAT([] { DecoderSettings::FromJson(R"({"is_prefill": 3})"); },
              Raises(ErrorCode::kInvalidModel, "is_prefill: it must be true or false, not 3"));
  EXPECT_THAT([] { DecoderSettings::FromJson(R"({"model_key": })"); },
              Raises(ErrorCode::kInvalidModel, "malformed JSON near \"model_key\""));
}

// It always favours the token after the last.
class Counter final : public Decoder {
 public:
  OrtValue Forward(const std::vector<Tokens>& tokens,
                   const std::function<bool()>& /*cancel*/) override {
    length_ += std::ssize(tokens[0]);
    std::vector<float> logits(kVocabulary);
    logits[(tokens[0].back() + 1) % kVocabulary] = 1;
    return Floats({1, kVocabulary}, logits);
  }
  int64_t length() const override { return length_; }
  void Rewind(int64_t length) override { length_ = length; }

 private:
  int64_t length_ = 0;
};

TEST(DecoderFactory, TakesACallersDecoderAndListsItsKeys) {
  const DecoderSettings settings = {
      .is_prefill = false, .model_key = "Counter", .infer_key = "Mine"};
  EXPECT_THAT([&] { CreateDecoder(settings); },
              Raises(ErrorCode::kInvalidArgument, "DefaultLlmInfer/Qwen"));
  RegisterDecoder({"Mine", "Counter"}, [](auto&, auto&) { return std::make_unique<Counter>(); });
  EXPECT_THAT(DecoderKeys(), Contains(DecoderKey{"Mine", "Counter"}));

  Conversation conversation(CreateDecoder(settings), {.eos_token_id = {1}});
  conversation.Append({3});
  while (conversation.Next()) {
  }
  EXPECT_THAT(conversation.tokens(), ElementsAre(3, 4, 0, 1));
  EXPECT_THAT([&] { conversation.decoder().Read("x"); },
              Raises(ErrorCode::kNotImplemented, "Read"));
}

}  // namespace
}  // namespace tenon::test
