#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "core/framework/forecast.h"
#include "core/session/frame_pool.h"
#include "core/session/request.h"
#include "core/session/settings.h"

namespace tenon {

// Goes through the ways to slice a request, fastest first, for a run and for a plan alike.
// Thread-safe. Its arguments must outlive it.
class SliceChoice {
 public:
  SliceChoice(FramePool& frames, const Settings& settings) : frames_(frames), settings_(settings) {}

  // A frame that has been fed the request, sliced in the first way that fits the limits and the
  // caller's `arena` if there is one; or else in the smallest. With `serial`, its steps run one at
  // a time.
  absl::StatusOr<FramePool::Lease> FrameFor(Request& request, std::span<std::byte> arena,
                                            bool serial) const;

  // Calls `visit` with a forecast of each way, until it returns true.
  using Visit = absl::FunctionRef<absl::StatusOr<bool>(std::unique_ptr<Forecast>)>;
  absl::Status ForEachForecast(Signature signature, const Runtime& runtime,
                               const FeedOutline& feeds, Visit visit) const;

 private:
  SliceOptions options() const { return {settings_.intra_op.threads, settings_.forced_slice}; }
  absl::StatusOr<FramePool::Lease> Lease(Request& request, std::span<std::byte> arena,
                                         const Slicing& slicing) const;

  FramePool& frames_;
  const Settings& settings_;
};

}  // namespace tenon
