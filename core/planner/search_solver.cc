#include "core/planner/search_solver.h"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "core/planner/largest_first.h"
#include "core/planner/skyline_search.h"
#include "core/planner/timeline.h"

namespace tenon::planner {
namespace {

using Clock = SkylineSearch::Clock;
using Outcome = SkylineSearch::Outcome;

// Term `i` of 1, 1, 2, 1, 1, 2, 4, ..., from 1. Budgets in this sequence are within a logarithmic
// factor of the best fixed one, whatever that is (Luby, Sinclair and Zuckerman).
int64_t Luby(uint64_t i) {
  while (!std::has_single_bit(i + 1)) i -= std::bit_floor(i) - 1;
  return static_cast<int64_t>((i + 1) / 2);
}

// The best placement found, and the least height that is not ruled out. All in units.
class Bracket {
 public:
  Bracket(const Timeline& timeline, int64_t lower_bound, int64_t goal, Clock::time_point deadline)
      : timeline_(timeline), goal_(goal), deadline_(deadline), low_(lower_bound) {
    Offer(*PlaceLargestFirst(timeline, {}, Clock::time_point::max()));
  }

  // These are cheap beside the search, and are all that a very large problem gets.
  void TryGreedyRules() {
    using enum GreedyRule::Gap;
    using enum GreedyRule::Tie;
    for (const auto gap : {kLowest, kTightest}) {
      for (const auto tie : {kFirstBorn, kLastToDie, kLongest}) {
        if (Done()) return;
        if (const auto offsets = PlaceLargestFirst(timeline_, {gap, tie}, deadline_))
          Offer(*offsets);
      }
    }
  }

  void SearchUntilDone() {
    if (Done()) return;
    SkylineSearch search(timeline_);
    // A restart places every item again, so a larger problem is given longer runs.
    const int64_t base_budget = 32 + std::ssize(timeline_.items) / 16;
    constexpr int kMaxHalvings = 6;
    int halvings = 1;
    for (uint64_t round = 1; !Done(); ++round) {
      const int64_t budget = base_budget * Luby(round);
      // The goal is tried from the start: a tight capacity prunes more, and is often the easier.
      Try(search, {Target(), budget, deadline_});
      if (Done()) break;
      // In case it is out of reach, the other half of the time goes on smaller gains.
      const int64_t gain = std::max<int64_t>(1, (high_ - Target()) >> halvings);
      if (!Try(search, {high_ - gain, budget, deadline_})) halvings = halvings % kMaxHalvings + 1;
    }
  }

  Solution ToSolution(size_t intervals) const {
    Solution solution = {.offsets = std::vector<size_t>(intervals),
                         .bytes = high_ * timeline_.unit,
                         .optimal = high_ == low_};
    for (size_t i = 0; i < best_.size(); ++i) {
      solution.offsets[timeline_.sources[i]] = best_[i] * timeline_.unit;
    }
    return solution;
  }

 private:
  int64_t Target() const { return std::max(goal_, low_); }
  bool Done() const { return high_ <= Target() || Clock::now() >= deadline_; }

  // Returns whether the bracket has narrowed.
  bool Try(SkylineSearch& search, SkylineSearch::Attempt attempt) {
    Outcome outcome = search.Run(attempt);
    if (outcome == Outcome::kExhausted) {
      attempt.backjump = false;
      outcome = search.Run(attempt);
    }
    if (outcome == Outcome::kFits) Offer(search.offsets());
    if (outcome == Outcome::kExhausted) low_ = attempt.capacity + 1;
    return outcome != Outcome::kGaveUp;
  }

  void Offer(std::span<const int64_t> offsets) {
    int64_t height = 0;
    for (size_t i = 0; i < offsets.size(); ++i) {
      height = std::max(height, offsets[i] + timeline_.items[i].size);
    }
    if (!best_.empty() && height >= high_) return;
    best_.assign(offsets.begin(), offsets.end());
    high_ = height;
  }

  const Timeline& timeline_;
  const int64_t goal_;  // A height that is good enough.
  const Clock::time_point deadline_;
  std::vector<int64_t> best_;
  int64_t low_;
  int64_t high_ = 0;
};

Clock::time_point Deadline(std::chrono::duration<double> limit) {
  const Clock::time_point now = Clock::now();
  // The clock's integers would overflow at about 292 years.
  if (limit > std::chrono::years(100)) return Clock::time_point::max();
  return limit.count() > 0 ? now + std::chrono::duration_cast<Clock::duration>(limit) : now;
}

}  // namespace

Solution Search(std::span<const Interval> intervals, const SearchOptions& options) {
  const Clock::time_point deadline = Deadline(options.time_limit);
  const Timeline timeline(intervals);
  if (timeline.items.empty()) {
    return {.offsets = std::vector<size_t>(intervals.size()), .optimal = true};
  }
  const auto units = [&](size_t bytes) {
    return static_cast<int64_t>(std::min<uint64_t>(bytes, kMaxTotalSize) / timeline.unit);
  };
  Bracket bracket(timeline, units(LowerBound(intervals)), units(options.capacity.value_or(0)),
                  deadline);
  bracket.TryGreedyRules();
  if (timeline.pairs <= kMaxSearchedPairs) bracket.SearchUntilDone();
  return bracket.ToSolution(intervals.size());
}

}  // namespace tenon::planner
