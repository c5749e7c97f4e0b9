#include "core/planner/skyline_search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

namespace tenon::planner {
namespace {

// The least offset of a placed item, which keeps it off every floor.
constexpr int64_t kPlaced = std::numeric_limits<int64_t>::max();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int64_t kStepsPerClockReading = 16;

}  // namespace

// NOLINTNEXTLINE(bugprone-random-generator-seed): results must repeat.
SkylineSearch::SkylineSearch(const Timeline& timeline)
    : items_(timeline.items),
      sections_(timeline.sections),
      alive_(sections_),
      starts_(sections_ + 1),
      least_(items_.size()),
      floating_(items_.size()),
      offsets_(items_.size(), -1),
      blamed_(items_.size()),
      floor_(sections_),
      load_(sections_),
      crossing_(sections_ + 1),
      lowest_(sections_),
      failures_(sections_, 1),
      opened_(sections_ + 1),
      priority_(items_.size()) {
  for (int32_t i = 0; i < std::ssize(items_); ++i) {
    ++starts_[items_[i].first + 1];
    for (int32_t s = items_[i].first; s < items_[i].end; ++s) {
      alive_[s].push_back(i);
      lowest_[s] = i;
    }
    CountUnplaced(i, 1);
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
}

SkylineSearch::Outcome SkylineSearch::Run(const Attempt& attempt) {
  Restart(attempt.capacity);
  int64_t dead_ends = 0;
  bool open = true;
  for (int64_t step = 0; !open || unplaced_ > 0; ++step) {
    if (step % kStepsPerClockReading == 0 && Clock::now() >= attempt.deadline) {
      return Outcome::kGaveUp;
    }
    if (open) {
      open = Advance();
      continue;
    }
    if (++dead_ends > attempt.dead_ends) return Outcome::kGaveUp;
    const std::optional<int32_t> culprit = Backtrack(attempt.backjump);
    if (!culprit) return Outcome::kExhausted;
    open = Refuse(*culprit);
  }
  return Outcome::kFits;
}

void SkylineSearch::Restart(int64_t capacity) {
  while (!steps_.empty()) Undo();
  capacity_ = capacity;
  std::ranges::fill(blamed_, 0);
  suspects_.clear();
  for (double& failures : failures_) failures = (failures + 1) / 2;

  // Long items first is the best single rule, but no one mix of length and size suits all problems.
  const double length_weight = Uniform(0.5, 3);
  const double size_weight = Uniform(-0.5, 1);
  const double noise = Uniform(0, 2);
  for (size_t i = 0; i < items_.size(); ++i) {
    priority_[i] = length_weight * std::log(items_[i].end - items_[i].first) +
                   size_weight * std::log(items_[i].size) + Uniform(0, noise);
  }
  flush_bonus_ = Uniform(0, 4);
  // Repeating keeps the parts that are solved, and not repeating escapes a bad foundation.
  repeat_offsets_ = Uniform(0, 1) < 0.5;
}

// The standard distributions differ between libraries.
double SkylineSearch::Uniform(double low, double high) {
  return low + (high - low) * static_cast<double>(random_() >> 11) * 0x1p-53;
}

template <typename Visit>
void SkylineSearch::ForEachUnplaced(Range range, Visit visit) const {
  for (const int32_t i : alive_[range.first]) {
    if (least_[i] != kPlaced) visit(i);
  }
  for (int32_t i = starts_[range.first + 1]; i < starts_[range.end]; ++i) {
    if (least_[i] != kPlaced) visit(i);
  }
}

// Fills the section that is likeliest to fail, so that a mistake shows while it is cheap to undo.
bool SkylineSearch::Advance() {
  Range best_valley = {};
  int32_t best_section = 0;
  double best_ease = kInfinity;
  for (auto valley = NextValley(0); valley; valley = NextValley(valley->end)) {
    const auto [first, end] = *valley;
    const bool isolated = crossing_[first] == 0 && crossing_[end] == 0;
    std::fill(&opened_[first], &opened_[end], 0);
    bool any = false;
    for (int32_t i = starts_[first]; i < starts_[end]; ++i) {
      if (!IsCandidate(i, *valley)) continue;
      // An item that meets all the others is in nobody's way at the bottom.
      if (isolated && items_[i].first == first && items_[i].end == end) return Place(i);
      any = true;
      ++opened_[items_[i].first];
      --opened_[items_[i].end];
    }
    if (!any) return Flood(*valley);

    const double slack_weight = 10 / static_cast<double>(capacity_);
    int32_t candidates = 0;
    for (int32_t s = first; s < end; ++s) {
      candidates += opened_[s];
      if (candidates == 0) continue;
      // Slack adds the option of leaving the floor bare, and more slack forgives more.
      const int64_t slack = capacity_ - floor_[s] - load_[s];
      const double options = candidates + (slack > 0 ? 1 + slack_weight * slack : 0);
      if (options >= best_ease * failures_[s]) continue;
      best_ease = options / failures_[s];
      best_valley = *valley;
      best_section = s;
    }
  }
  return Place(ChooseItem(best_valley, best_section));
}

// A valley is a level stretch with no lower floor beside it. A boundary that no unplaced item
// crosses counts as a wall, which splits the problem in two.
std::optional<SkylineSearch::Range> SkylineSearch::NextValley(int32_t from) const {
  for (int32_t first = from, end = 0; first < sections_; first = end) {
    end = first + 1;
    if (load_[first] == 0) continue;
    const int64_t floor = floor_[first];
    while (crossing_[end] > 0 && floor_[end] == floor) ++end;
    if (crossing_[first] > 0 && floor_[first - 1] < floor) continue;
    if (crossing_[end] > 0 && floor_[end] < floor) continue;
    return Range{first, end};
  }
  return std::nullopt;
}

// An item that reaches out of the valley is held up by the higher floor there.
bool SkylineSearch::IsCandidate(int32_t i, Range valley) const {
  return least_[i] == floor_[valley.first] && !floating_[i];
}

int32_t SkylineSearch::ChooseItem(Range valley, int32_t section) const {
  int32_t best = 0;
  double best_score = -kInfinity;
  for (int32_t i = starts_[valley.first]; i < starts_[section + 1]; ++i) {
    const Item& item = items_[i];
    if (item.end <= section || !IsCandidate(i, valley)) continue;
    if (repeat_offsets_ && offsets_[i] == least_[i]) return i;
    // Edges that line up leave a simpler skyline, which more items fit.
    const int64_t top = least_[i] + item.size;
    int flush = 0;
    if (item.first == valley.first) {
      flush += crossing_[item.first] > 0 && floor_[item.first - 1] == top ? 2 : 1;
    }
    if (item.end == valley.end) flush += crossing_[item.end] > 0 && floor_[item.end] == top ? 2 : 1;
    const double score = priority_[i] + flush_bonus_ * flush;
    if (score > best_score) {
      best_score = score;
      best = i;
    }
  }
  return best;
}

bool SkylineSearch::Place(int32_t i) {
  const Range range = {items_[i].first, items_[i].end};
  Begin(range, i);
  offsets_[i] = least_[i];
  const int64_t top = least_[i] + items_[i].size;
  Raise(i, kPlaced, false);
  CountUnplaced(i, -1);
  ForEachUnplaced(range, [&](int32_t other) {
    if (least_[other] < top || (least_[other] == top && floating_[other])) Raise(other, top, false);
  });
  return UpdateFloors();
}

// The item must rest on one that is not placed yet. So must its twins, which would fail alike.
bool SkylineSearch::Refuse(int32_t i) {
  const Item& item = items_[i];
  const Range range = {item.first, item.end};
  Begin(range);
  for (const int32_t suspect : suspects_) {
    if (blamed_[suspect] > 0) reasons_.push_back({suspect, std::exchange(blamed_[suspect], 0)});
  }
  suspects_.clear();

  int64_t height = capacity_;
  ForEachUnplaced(range, [&](int32_t other) {
    if (items_[other] != item) height = std::min(height, least_[other] + items_[other].size);
  });
  for (int32_t twin = starts_[item.first]; twin < starts_[item.first + 1]; ++twin) {
    if (items_[twin] == item && least_[twin] < height) Raise(twin, height, true);
  }
  return UpdateFloors();
}

// With no candidate, whatever lies inside the valley must be above an item that reaches out of it.
bool SkylineSearch::Flood(Range valley) {
  Begin(valley);
  const auto inside = [&](int32_t i) {
    return items_[i].first >= valley.first && items_[i].end <= valley.end;
  };
  int64_t height = capacity_;
  ForEachUnplaced(valley, [&](int32_t i) {
    if (!inside(i)) height = std::min(height, least_[i] + items_[i].size);
  });
  ForEachUnplaced(valley, [&](int32_t i) {
    if (inside(i) && least_[i] < height) Raise(i, height, true);
  });
  return UpdateFloors();
}

void SkylineSearch::Begin(Range range, std::optional<int32_t> placed) {
  steps_.push_back({placed, range, old_items_.size(), old_floors_.size(), reasons_.size()});
}

void SkylineSearch::Raise(int32_t i, int64_t height, bool floating) {
  old_items_.push_back({i, floating_[i] != 0, least_[i]});
  least_[i] = height;
  floating_[i] = floating;
}

void SkylineSearch::CountUnplaced(int32_t i, int32_t change) {
  const Item item = items_[i];
  unplaced_ += change;
  for (int32_t s = item.first; s < item.end; ++s) load_[s] += change * item.size;
  for (int32_t s = item.first + 1; s < item.end; ++s) crossing_[s] += change;
}

bool SkylineSearch::UpdateFloors() {
  Range changed = steps_.back().range;
  for (const OldItem& old : std::span(old_items_).subspan(steps_.back().old_items)) {
    changed.first = std::min(changed.first, items_[old.item].first);
    changed.end = std::max(changed.end, items_[old.item].end);
  }
  for (int32_t s = changed.first; s < changed.end; ++s) {
    if (load_[s] == 0 || least_[lowest_[s]] == floor_[s]) continue;
    int64_t floor = kPlaced;
    for (const int32_t i : alive_[s]) {
      if (least_[i] >= floor) continue;
      floor = least_[i];
      lowest_[s] = i;
      if (floor == floor_[s]) break;
    }
    if (floor == floor_[s]) continue;
    old_floors_.push_back({s, std::exchange(floor_[s], floor)});
    if (floor + load_[s] > capacity_) {
      ++failures_[s];
      ForEachUnplaced({s, s + 1}, [&](int32_t i) { Blame(i, capacity_ - load_[s] + 1); });
      return false;
    }
  }
  return true;
}

void SkylineSearch::Undo() {
  const Step& step = steps_.back();
  if (step.placed) CountUnplaced(*step.placed, 1);
  for (const OldItem& old : std::span(old_items_).subspan(step.old_items)) {
    least_[old.item] = old.least;
    floating_[old.item] = old.floating;
  }
  for (const OldFloor& old : std::span(old_floors_).subspan(step.old_floors)) {
    floor_[old.section] = old.floor;
  }
  old_items_.resize(step.old_items);
  old_floors_.resize(step.old_floors);
  reasons_.resize(step.reasons);
  steps_.pop_back();
}

// A step has a part in the dead end if it raised an item past its blamed height. The blame then
// passes to the facts that made the step raise it so far.
std::optional<int32_t> SkylineSearch::Backtrack(bool backjump) {
  while (!steps_.empty()) {
    const Step step = steps_.back();
    int64_t height = 0;
    for (const OldItem& old : std::span(old_items_).subspan(step.old_items)) {
      if (blamed_[old.item] <= old.least) continue;
      height = std::max(height, blamed_[old.item]);
      // To be pushed over a placed item, it is enough to be too high to fit under it.
      blamed_[old.item] =
          step.placed ? std::max<int64_t>(0, offsets_[*step.placed] - items_[old.item].size + 1)
                      : old.least;
    }
    const bool involved = height > 0;
    if (involved) {
      for (const Bound& reason : std::span(reasons_).subspan(step.reasons)) {
        Blame(reason.item, reason.height);
      }
    }
    Undo();
    if (step.placed && (involved || !backjump)) {
      Blame(*step.placed, height - items_[*step.placed].size);
      return step.placed;
    }
    if (involved) {
      ForEachUnplaced(step.range,
                      [&](int32_t i) { Blame(i, std::min(least_[i], height - items_[i].size)); });
    }
  }
  return std::nullopt;
}

void SkylineSearch::Blame(int32_t i, int64_t height) {
  if (height <= blamed_[i]) return;
  if (blamed_[i] == 0) suspects_.push_back(i);
  blamed_[i] = height;
}

}  // namespace tenon::planner
