#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "core/generation/cache.h"
#include "core/generation/stages.h"

namespace tenon {

// What one decoder's stages have given, and what its caller has.
class Store {
 public:
  explicit Store(SessionGroup& group)
      : holding_(group.Hold("a stage's output", &MemoryUse::output_bytes)) {}

  const NamedValues& given() const { return given_; }
  size_t bytes() const { return holding_.bytes(); }
  absl::Status Put(const std::string& name, const OrtValue& value);
  void DropIf(absl::FunctionRef<bool(const std::string& name)> drops);

  NamedValues extras;

 private:
  Holding holding_;
  NamedValues given_;
};

// A loaded folder. A plain decoder is a pipeline of one stage.
class Pipeline {
 public:
  static absl::StatusOr<std::shared_ptr<Pipeline>> Open(ModelFolder folder, bool float16_cache);

  const ModelFolder& folder() const { return folder_; }
  const Wiring& wiring() const { return wiring_; }
  const PassInputs& inputs() const { return inputs_; }
  MemoryStats Stats() const { return StatsOf(stages_->group().counters, stages_->device()); }
  SessionGroup& group() const { return stages_->group(); }

  // The rest need this, as does any use of a cache.
  std::unique_lock<std::mutex> Lock() { return std::unique_lock(mutex_); }

  Stages& stages() { return *stages_; }
  // The pipeline must outlive it.
  std::shared_ptr<Cache> NewCache();
  absl::Status Run(const Pass& pass, Cache& cache, Store& store,
                   const std::function<bool()>& cancel);
  // Frees the arena, which is far too large for a token, and what only a prompt needs.
  void EndPrompt(Store& store);

  // Whether a stage takes this input from the caller, and can reach it.
  absl::Status CheckExtra(std::string_view name, const OrtValue& value) const;

  SlideHook before_slide;  // For tests.

 private:
  explicit Pipeline(ModelFolder folder) : folder_(std::move(folder)), inputs_(folder_) {}

  absl::Status Unload(size_t stage);
  absl::Status Feed(size_t stage, const Pass& pass, const Store& store, Holding& made,
                    Request& request) const;
  absl::Status RunStage(size_t stage, const Pass& pass, Cache& cache, Store& store,
                        const std::function<bool()>& cancel);

  const ModelFolder folder_;
  std::unique_ptr<Stages> stages_;
  Wiring wiring_;
  PassInputs inputs_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Cache>> caches_;
};

// Whether a pass asks a stage for this output, under the name that it is forwarded to.
inline bool Wants(const ModelFolder& folder, const StageConfig& stage, const Pass& pass,
                  const std::string& output) {
  return pass.gives_logits || (output != folder.logits && !stage.is_lm_head);
}

inline absl::Status Unfed(const StageConfig& stage, std::string_view input) {
  return InvalidArgument(stage.Place("inputs"), ": no earlier stage gives \"", input,
                         "\", and the caller has not set it");
}

inline bool CutsLogits(const StageWiring& stage, const Pass& pass) {
  return stage.cuts_logits && pass.gives_logits && pass.trailing_pads == 0;
}

}  // namespace tenon
