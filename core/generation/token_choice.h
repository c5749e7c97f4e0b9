// From logits to the next token of one sequence.
#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "core/common/status.h"
#include "tenon/language_model.h"

namespace tenon {

absl::Status CheckSearch(const SearchOptions& search);

bool IsEnd(const SearchOptions& search, Token token);
// The length at which a turn that starts after `start` tokens stops. `max_length` must not be 0.
int64_t LengthLimit(const SearchOptions& search, int64_t start);

// The repetition penalty, and minus infinity for each token that may not follow `sequence`.
void ApplyRules(const SearchOptions& search, const Tokens& sequence, std::span<float> scores);

struct Candidate {
  float score;
  int64_t index;
};

// The `count` highest scores, highest first, and of equal ones the earlier. NaN counts as minus
// infinity.
std::vector<Candidate> Highest(std::span<const float> scores, int64_t count);

class TokenChooser {
 public:
  // `search` must outlive it. With one seed, each `draw` gives other samples.
  explicit TokenChooser(const SearchOptions& search, int64_t draw = 0);

  Token Choose(std::span<const float> logits, const Tokens& sequence);

 private:
  Token Sample();

  const SearchOptions& search_;
  std::mt19937_64 random_;
  std::vector<float> scores_;
};

}  // namespace tenon
