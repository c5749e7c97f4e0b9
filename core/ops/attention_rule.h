// What attention computes, apart from where its operands lie. Device code reads this too.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>

namespace tenon {

struct AttentionSizes {
  int64_t batch = 0;
  int64_t heads = 0;
  int64_t kv_heads = 1;
  int64_t queries = 0;
  int64_t past_keys = 0;
  int64_t new_keys = 0;
  int64_t keys = 0;  // The length of the present.
  int64_t key_size = 0;
  int64_t value_size = 0;

  // The query heads that read one head of keys.
  int64_t group() const { return heads / kv_heads; }
};

// From the product of a query and a key to its score, in the order of the fields.
struct ScoreRule {
  static constexpr int64_t kUnlimited = int64_t{1} << 60;

  std::optional<float> scale;  // By default, one over the root of the keys' size.
  float softcap = 0;           // If positive, a score becomes softcap * tanh(score / softcap).
  // It replaces the score where `keep` is not positive, or is added to it. The bias comes next.
  float fill = -std::numeric_limits<float>::infinity();
  bool adds_fill = false;
  // How far a query sees from its own position. Nothing sees further.
  int64_t reach_back = kUnlimited;
  int64_t reach_ahead = kUnlimited;

  // Which rows give zeros in place of NaN: those with no score above -inf, or any.
  enum class Zeros { kNever, kIfEmpty, kIfNaN } zeros = Zeros::kIfEmpty;
};

}  // namespace tenon
