#include <algorithm>
#include <cstring>
#include <future>
#include <utility>
#include <vector>

#include "core/common/dispatch.h"
#include "core/generation/cache.h"

namespace tenon {
namespace {

// One cache tensor. Both buffers are dense at their current lengths.
struct Strip {
  const CacheTensor* tensor;
  Storage past;
  Storage present;
  int64_t length = 0;
  int64_t added = 0;  // The length of a present that is yet to be appended.
  std::shared_future<void> sliding;

  OrtValue View(const Storage& buffer, int64_t positions) const {
    return WrapTensor(
        Tensor::Dense(tensor->type, tensor->layout.ShapeFor(1, positions), buffer.get()));
  }

  // Appends the present, and keeps the last `kept` positions.
  void Slide(int64_t kept) {
    const int64_t rows = tensor->layout.empty_shape.Product(0, tensor->layout.length_axis);
    const size_t cell = rows == 0 ? 0 : tensor->Bytes(1, 1) / rows;
    auto* const cells = static_cast<std::byte*>(past.get());
    const int64_t old = kept - added;
    for (int64_t i = 0; i < rows; ++i) {
      // Rows that get longer move towards the end, so the last must go first.
      const int64_t row = kept > length ? rows - 1 - i : i;
      std::byte* const target = cells + row * kept * cell;
      std::memmove(target, cells + ((row + 1) * length - old) * cell, old * cell);
      std::memcpy(target + old * cell, static_cast<std::byte*>(present.get()) + row * added * cell,
                  added * cell);
    }
    length = kept;
    added = 0;
  }
};

class WindowedCache final : public Cache {
 public:
  WindowedCache(const ModelFolder& folder, const Wiring& wiring, SessionGroup& group,
                const SlideHook& before_slide)
      : folder_(folder),
        wiring_(wiring),
        before_slide_(before_slide),
        holding_(group.Hold("the cache", &MemoryUse::state_bytes)) {}
  ~WindowedCache() override { Reset(); }

  size_t bytes() const override { return holding_.bytes(); }

  absl::StatusOr<State*> Lend(size_t stage, const std::shared_ptr<Session>& /*session*/,
                              const Pass& pass, Request& request) override {
    const int64_t length = WindowedPast(folder_, pass.prompt);
    if (strips_.empty()) TENON_RETURN_IF_ERROR(Allocate());
    const StageWiring& wired = wiring_.stages[stage];
    for (size_t cache = 0; cache < strips_.size(); ++cache) {
      if (!wired.Uses(cache)) continue;
      Strip& strip = strips_[cache];
      if (strip.sliding.valid()) std::exchange(strip.sliding, {}).get();
      if (strip.length > length) strip.Slide(length);
      if (wired.pasts.contains(cache)) {
        TENON_RETURN_IF_ERROR(
            request.SetInput(strip.tensor->past, strip.View(strip.past, strip.length)));
      }
      if (!wired.presents.contains(cache)) continue;
      TENON_RETURN_IF_ERROR(request.SetOutput(wired.presents.at(cache),
                                              {.tensor = strip.View(strip.present, pass.width)}));
    }
    return nullptr;
  }

  absl::Status Take(size_t stage, const Pass& pass, const Request& /*request*/) override {
    const StageWiring& wired = wiring_.stages[stage];
    for (const auto& [cache, name] : wired.presents) strips_[cache].added = pass.width;
    std::vector<Strip*> done;
    for (size_t cache = 0; cache < strips_.size(); ++cache) {
      if (wired.Uses(cache) && strips_[cache].added > 0 && !IsUsedAfter(stage, cache, pass)) {
        done.push_back(&strips_[cache]);
      }
    }
    if (done.empty()) return absl::OkStatus();
    const auto slide = [this, stage, done, kept = WindowedPast(folder_, pass.before_prompt)] {
      if (before_slide_) before_slide_(stage);
      for (Strip* const strip : done) strip->Slide(kept);
    };
    // Without a thread to spare, it is deferred until it is awaited.
    const std::shared_future<void> sliding =
        std::async(std::launch::async | std::launch::deferred, slide);
    for (Strip* const strip : done) strip->sliding = sliding;
    return absl::OkStatus();
  }

  void Reset() override {
    for (const Strip& strip : strips_) {
      if (strip.sliding.valid()) strip.sliding.wait();
    }
    strips_.clear();
    holding_.ShrinkTo(0);
  }

  absl::Status Rewind(int64_t /*slots*/) override { return NotImplemented("it has slid"); }
  absl::Status Reorder(std::span<const int64_t> /*sources*/) override { return absl::OkStatus(); }

 private:
  absl::Status Allocate() {
    TENON_RETURN_IF_ERROR(holding_.Grow(WindowedCacheBytes(folder_, wiring_)));
    for (const CacheTensor& tensor : wiring_.caches) {
      Strip& strip = strips_.emplace_back(&tensor);
      strip.length = WindowedPast(folder_, /*prompt=*/false);
      TENON_ASSIGN_OR_RETURN(strip.past, AllocatePages(tensor.Bytes(1, strip.length)));
      TENON_ASSIGN_OR_RETURN(strip.present, AllocateHost(tensor.Bytes(1, folder_.window.size)));
      TENON_RETURN_IF_ERROR(Dispatch(NumericTypes(), tensor.type, [&]<typename T>() {
        std::ranges::fill(strip.View(strip.past, strip.length).values<T>(),
                          hwy::ConvertScalarTo<T>(folder_.window.pad_value));
        return absl::OkStatus();
      }));
    }
    return absl::OkStatus();
  }

  bool IsUsedAfter(size_t stage, size_t cache, const Pass& pass) const {
    for (size_t later = stage + 1; later < wiring_.stages.size(); ++later) {
      if (wiring_.stages[later].Uses(cache) &&
          Runs(folder_.stages[later], wiring_.stages[later], pass)) {
        return true;
      }
    }
    return false;
  }

  const ModelFolder& folder_;
  const Wiring& wiring_;
  const SlideHook& before_slide_;
  Holding holding_;
  std::vector<Strip> strips_;  // By cache tensor; none before the first pass.
};

}  // namespace

int64_t WindowedPast(const ModelFolder& folder, bool prompt) {
  return folder.context_length - (prompt ? folder.window.size : 1);
}

size_t WindowedCacheBytes(const ModelFolder& folder, const Wiring& wiring) {
  size_t bytes = 0;
  for (const CacheTensor& tensor : wiring.caches) {
    bytes += tensor.Bytes(1, WindowedPast(folder, /*prompt=*/false) + folder.window.size);
  }
  return bytes;
}

std::unique_ptr<Cache> NewWindowedCache(const ModelFolder& folder, const Wiring& wiring,
                                        SessionGroup& group, const SlideHook& before_slide) {
  return std::make_unique<WindowedCache>(folder, wiring, group, before_slide);
}

}  // namespace tenon
