#include "core/generation/token_choice.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <numeric>
#include <tuple>

namespace tenon {
namespace {

bool IsBetter(const Candidate& a, const Candidate& b) {
  return a.score > b.score || (a.score == b.score && a.index < b.index);
}

std::mt19937_64 Seeded(int64_t seed, int64_t draw) {
  if (seed < 0)
    seed = static_cast<int64_t>(uint64_t{std::random_device()()} << 31 ^ std::random_device()());
  std::seed_seq words = {seed, seed >> 32, draw};
  return std::mt19937_64(words);
}

}  // namespace

absl::Status CheckSearch(const SearchOptions& search) {
  for (const auto& [name, value, least, most] :
       std::initializer_list<std::tuple<std::string_view, int64_t, int64_t, int64_t>>{
           {"max_length", search.max_length, 0, INT32_MAX},
           {"max_new_tokens", search.max_new_tokens, 0, INT32_MAX},
           {"min_length", search.min_length, 0, INT32_MAX},
           {"no_repeat_ngram_size", search.no_repeat_ngram_size, 0, INT32_MAX},
           {"top_k", search.top_k, 0, INT32_MAX},
           {"chunk_size", search.chunk_size, 0, INT32_MAX},
           {"num_beams", search.num_beams, 1, kMaxBeams},
           {"num_return_sequences", search.num_return_sequences, 1,
            search.num_beams > 1 || !search.do_sample ? search.num_beams : kMaxBeams}}) {
    if (value >= least && value <= most) continue;
    const bool is_count = name == "num_return_sequences";
    return InvalidArgument(name, " must be from ", least, " to ", most, ", not ", value,
                           is_count ? "; more than one needs as many beams, or do_sample" : "");
  }
  for (const auto& [name, value, holds, wanted] :
       std::initializer_list<std::tuple<std::string_view, double, bool, std::string_view>>{
           {"repetition_penalty", search.repetition_penalty, search.repetition_penalty > 0,
            "above 0"},
           {"temperature", search.temperature, search.temperature >= 0, "from 0 up"},
           {"top_p", search.top_p, search.top_p >= 0 && search.top_p <= 1, "from 0 to 1"},
           {"length_penalty", search.length_penalty, true, "finite"}}) {
    if (!holds || !std::isfinite(value))
      return InvalidArgument(name, " must be ", wanted, ", not ", value);
  }
  return absl::OkStatus();
}

bool IsEnd(const SearchOptions& search, Token token) {
  return std::ranges::count(search.eos_token_id, token) > 0;
}

int64_t LengthLimit(const SearchOptions& search, int64_t start) {
  if (search.max_new_tokens == 0) return search.max_length;
  return std::min(search.max_length, start + search.max_new_tokens);
}

void ApplyRules(const SearchOptions& search, const Tokens& sequence, std::span<float> scores) {
  const auto has = [&](Token token) { return token >= 0 && token < std::ssize(scores); };
  const auto forbid = [&](Token token) {
    if (has(token)) scores[token] = -INFINITY;
  };
  if (const auto penalty = static_cast<float>(search.repetition_penalty); penalty != 1) {
    std::vector<bool> done(scores.size());
    for (const Token token : sequence) {
      if (!has(token) || done[token]) continue;
      scores[token] = scores[token] < 0 ? scores[token] * penalty : scores[token] / penalty;
      done[token] = true;
    }
  }
  const int64_t size = search.no_repeat_ngram_size;
  for (int64_t start = 0; size > 0 && start + size <= std::ssize(sequence); ++start) {
    if (std::equal(sequence.end() - (size - 1), sequence.end(), sequence.begin() + start)) {
      forbid(sequence[start + size - 1]);
    }
  }
  if (std::ssize(sequence) < search.min_length) std::ranges::for_each(search.eos_token_id, forbid);
}

std::vector<Candidate> Highest(std::span<const float> scores, int64_t count) {
  count = std::min(count, std::ssize(scores));
  std::vector<Candidate> best;  // A heap with the worst on top.
  best.reserve(count);
  for (int64_t i = 0; i < count; ++i)
    best.push_back({std::isnan(scores[i]) ? -INFINITY : scores[i], i});
  std::ranges::make_heap(best, IsBetter);
  float worst = best[0].score;
  for (int64_t i = count; i < std::ssize(scores); ++i) {
    if (scores[i] > worst) [[unlikely]] {
      std::ranges::pop_heap(best, IsBetter);
      best.back() = {scores[i], i};
      std::ranges::push_heap(best, IsBetter);
      worst = best[0].score;
    }
  }
  std::ranges::sort(best, IsBetter);
  return best;
}

TokenChooser::TokenChooser(const SearchOptions& search, int64_t draw)
    : search_(search), random_(Seeded(search.random_seed, draw)) {}

Token TokenChooser::Choose(std::span<const float> logits, const Tokens& sequence) {
  scores_.assign(logits.begin(), logits.end());
  ApplyRules(search_, sequence, scores_);
  if (search_.do_sample && search_.temperature > 0) return Sample();
  return static_cast<Token>(Highest(scores_, 1)[0].index);
}

// The temperature applies first, then top-k, then top-p.
Token TokenChooser::Sample() {
  const std::vector<Candidate> best =
      Highest(scores_, search_.top_k > 0 ? search_.top_k : INT64_MAX);
  if (!std::isfinite(best[0].score)) return static_cast<Token>(best[0].index);
  std::vector<double> sums(best.size());
  std::transform_inclusive_scan(
      best.begin(), best.end(), sums.begin(), std::plus(), [&](const Candidate& each) {
        return std::exp((double{each.score} - best[0].score) / search_.temperature);
      });
  const double kept = search_.top_p > 0
                          ? *std::ranges::lower_bound(sums, search_.top_p * sums.back())
                          : sums.back();
  // Unlike the standard's distributions, this is the same in every library.
  const double uniform = static_cast<double>(random_() >> 11) * 0x1p-53;
  return static_cast<Token>(
      best[std::ranges::lower_bound(sums, uniform * kept) - sums.begin()].index);
}

}  // namespace tenon
