#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "core/planner/timeline.h"

namespace tenon::planner {

// A depth-first search for a placement within a capacity, built from the bottom up.
//
// Any placement can be let fall until each item rests on another or on the ground, so no other
// kind is sought. An unplaced item has a least offset, and a section's floor is the lowest of
// those of its items. The floors form a skyline. A step takes an item that lies at the bottom of a
// valley, and either places it there or, once that has failed, refuses to. A dead end is a section
// whose unplaced items no longer fit above its floor.
//
// All heights are in the timeline's units. `timeline` must outlive the search, whose memory is in
// proportion to `timeline.pairs`.
class SkylineSearch {
 public:
  using Clock = std::chrono::steady_clock;

  struct Attempt {
    int64_t capacity;   // At least the lower bound.
    int64_t dead_ends;  // How many to back out of before giving up.
    Clock::time_point deadline;
    // Whether to skip the choices that seem to have no part in a dead end. It is far quicker, but
    // only without it does kExhausted prove that nothing fits.
    bool backjump = true;
  };

  enum class Outcome { kFits, kExhausted, kGaveUp };

  explicit SkylineSearch(const Timeline& timeline);

  // Each run starts afresh with other preferences, drawn from a fixed seed, and attends first to
  // the sections where earlier runs failed.
  Outcome Run(const Attempt& attempt);

  // For each item, after kFits.
  std::span<const int64_t> offsets() const { return offsets_; }

 private:
  using Item = Timeline::Item;

  struct Range {
    int32_t first;
    int32_t end;
  };

  // The fact that an item lies at `height` or above.
  struct Bound {
    int32_t item;
    int64_t height;
  };

  // What an item and a section were before a step changed them.
  struct OldItem {
    int32_t item;
    bool floating;
    int64_t least;
  };
  struct OldFloor {
    int32_t section;
    int64_t floor;
  };

  struct Step {
    std::optional<int32_t> placed;  // Only placing is a choice. The other steps are forced.
    Range range;
    // Where the step's entries start in the vectors of these names.
    size_t old_items;
    size_t old_floors;
    size_t reasons;
  };

  void Restart(int64_t capacity);
  double Uniform(double low, double high);

  // Choosing. A candidate is an item that can be placed at the bottom of the valley.
  bool Advance();
  std::optional<Range> NextValley(int32_t from) const;
  bool IsCandidate(int32_t i, Range valley) const;
  int32_t ChooseItem(Range valley, int32_t section) const;

  // The steps. Each returns false at a dead end, and leaves its causes in `blamed_`.
  bool Place(int32_t i);
  bool Refuse(int32_t i);
  bool Flood(Range valley);

  void Begin(Range range, std::optional<int32_t> placed = std::nullopt);
  void Raise(int32_t i, int64_t height, bool floating);
  void CountUnplaced(int32_t i, int32_t change);
  bool UpdateFloors();
  void Undo();

  // Undoes steps up to the latest choice that led to the dead end, and returns its item.
  std::optional<int32_t> Backtrack(bool backjump);
  void Blame(int32_t i, int64_t height);

  template <typename Visit>
  void ForEachUnplaced(Range range, Visit visit) const;

  const std::span<const Item> items_;
  const int32_t sections_;
  std::vector<std::vector<int32_t>> alive_;  // Each section's items.
  std::vector<int32_t> starts_;              // The first item that starts in a section or later.

  int64_t capacity_ = 0;
  int32_t unplaced_ = 0;

  // For each item.
  std::vector<int64_t> least_;
  std::vector<uint8_t> floating_;  // It has to rest on an item that is not placed yet.
  std::vector<int64_t> offsets_;   // Where it was placed last, even if that was undone.
  std::vector<int64_t> blamed_;    // The dead end follows from the items being at least so high.
  std::vector<int32_t> suspects_;  // The items whose blame may not be zero.

  // For each section.
  std::vector<int64_t> floor_;
  std::vector<int64_t> load_;      // The sum of its unplaced sizes.
  std::vector<int32_t> crossing_;  // How many unplaced items it shares with the section before.
  std::vector<int32_t> lowest_;   // An item that was on its floor, and saves a scan if it still is.
  std::vector<double> failures_;  // One more than its dead ends, the old ones counting for less.
  std::vector<int32_t> opened_;   // Scratch: the candidates that start here, less those that end.

  std::vector<Step> steps_;
  std::vector<OldItem> old_items_;
  std::vector<OldFloor> old_floors_;
  std::vector<Bound> reasons_;  // Why each refused item could not be placed.

  // This run's preferences among candidates.
  std::vector<double> priority_;
  double flush_bonus_ = 0;
  bool repeat_offsets_ = false;
  std::mt19937_64 random_;
};

}  // namespace tenon::planner
