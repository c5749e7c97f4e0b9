#include "core/generation/beam_search.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "core/generation/token_choice.h"
#include "core/providers/cpu/normalization_loops.h"

namespace tenon {
namespace {

struct Beam {
  Tokens tokens;
  float score = 0;  // While it runs, the sum of its tokens' log probabilities.
};

// Turns each beam's logits into the scores that it would have with each token.
void Score(const std::vector<Beam>& beams, const SearchOptions& search, std::span<float> logits) {
  const auto softmax = cpu::NormalizationLoopsFor(DataType::kFloat32).softmax;
  const size_t vocabulary = logits.size() / beams.size();
  for (size_t i = 0; i < beams.size(); ++i) {
    const std::span scores = logits.subspan(i * vocabulary, vocabulary);
    softmax({scores.data(), 1, scores.data(), 1, std::ssize(scores), 1}, /*log=*/true);
    ApplyRules(search, beams[i].tokens, scores);
    for (float& score : scores) score += beams[i].score;
  }
}

}  // namespace

std::vector<Tokens> SearchBeams(Decoder& decoder, const Tokens& prompt, const SearchOptions& search,
                                const std::function<bool()>& cancel) {
  const int64_t width = search.num_beams;
  const int64_t most_steps = LengthLimit(search, std::ssize(prompt)) - std::ssize(prompt);
  // Enough for `width` to go on even if every beam ends in every way.
  const int64_t considered = width * std::max<int64_t>(2, 1 + std::ssize(search.eos_token_id));

  std::vector<Beam> running = {{prompt}};
  std::vector<Beam> finished;  // Best first.
  std::vector<Tokens> news = {prompt};
  for (int64_t step = 1;; ++step) {
    const OrtValue logits = decoder.Forward(news, cancel);
    const int64_t vocabulary = logits.shape().back();
    Score(running, search, logits.values<float>());
    const auto divisor =
        static_cast<float>(std::pow(static_cast<double>(step), search.length_penalty));

    std::vector<Beam> next;
    std::vector<int64_t> sources;
    news.clear();
    for (int64_t rank = 0;
         const auto& [score, index] : Highest(logits.values<float>(), considered)) {
      const auto token = static_cast<Token>(index % vocabulary);
      const bool ends = step == most_steps || IsEnd(search, token);
      if ((rank++ >= width && ends) || (!ends && std::ssize(next) == width)) continue;
      Beam beam = {running[index / vocabulary].tokens, ends ? score / divisor : score};
      beam.tokens.push_back(token);
      (ends ? finished : next).push_back(std::move(beam));
      if (ends) continue;
      sources.push_back(index / vocabulary);
      news.push_back({token});
    }
    std::ranges::stable_sort(finished, std::greater(), &Beam::score);
    finished.resize(std::min(width, std::ssize(finished)));

    running = std::move(next);
    if (running.empty()) break;
    if (std::ssize(finished) == width &&
        (search.early_stopping || running[0].score / divisor <= finished.back().score)) {
      break;
    }
    decoder.Reorder(sources);
  }

  // A tiny vocabulary may not have that many sequences.
  std::vector<Tokens> best(search.num_return_sequences, finished.back().tokens);
  for (size_t i = 0; i < std::min(best.size(), finished.size()); ++i) best[i] = finished[i].tokens;
  return best;
}

}  // namespace tenon
