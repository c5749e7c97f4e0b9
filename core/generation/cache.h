#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "core/generation/pass.h"
#include "core/generation/wiring.h"
#include "core/session/session.h"

namespace tenon {

// The cache tensors of one decoder. After a failure, only Rewind and Reset may follow.
class Cache {
 public:
  virtual ~Cache() = default;

  virtual size_t bytes() const = 0;  // What it counts against a limit.

  // A pass calls the first two around each stage. Lend gives `request` the stage's pasts and places
  // for its presents, and returns the state to run it with, or null.
  virtual absl::StatusOr<State*> Lend(size_t stage, const std::shared_ptr<Session>& session,
                                      const Pass& pass, Request& request) = 0;
  virtual absl::Status Take(size_t stage, const Pass& pass, const Request& request) = 0;
  virtual void EndPass() {}

  // Lets go of a stage's session, and loses nothing.
  virtual absl::Status Leave(size_t /*stage*/) { return absl::OkStatus(); }

  virtual void Reset() = 0;
  // Cuts the tensors that grow.
  virtual absl::Status Rewind(int64_t slots) = 0;
  virtual absl::Status Reorder(std::span<const int64_t> sources) = 0;
};

// The arguments of these must outlive the result.

// Each present becomes the next past. What one stage owns is in a State of that stage's session,
// and is copied over when another stage needs it.
std::unique_ptr<Cache> NewCarriedCache(const Wiring& wiring, SessionGroup& group);

// Each past has a fixed length, and slides to make room for its present: on another thread, as soon
// as the pass has no more use for it. That thread first calls `before_slide`, if there is one.
using SlideHook = std::function<void(size_t stage)>;
std::unique_ptr<Cache> NewWindowedCache(const ModelFolder& folder, const Wiring& wiring,
                                        SessionGroup& group, const SlideHook& before_slide);
size_t WindowedCacheBytes(const ModelFolder& folder, const Wiring& wiring);
// The length of the pasts that a pass gets.
int64_t WindowedPast(const ModelFolder& folder, bool prompt);

}  // namespace tenon
