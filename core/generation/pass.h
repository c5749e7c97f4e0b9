// One run of the stages, and the inputs that the runtime makes for it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/generation/wiring.h"
#include "core/graph/byte_source.h"

namespace tenon {

// It adds `width` slots to each sequence's cache. A slot holds a token or padding.
struct Pass {
  bool prompt = false;
  bool gives_logits = true;
  bool before_prompt = false;  // The next pass is a prompt's.

  int64_t batch = 1;
  int64_t past = 0;  // Slots.
  int64_t width = 1;
  int64_t leading_pads = 0;
  int64_t trailing_pads = 0;  // That every sequence has.
  int64_t counted = 0;        // The past as the inputs that are lengths have it.
  int64_t max_length = 0;

  // A pass that is only planned has none of these.
  Tokens ids;                               // [batch, width]
  std::vector<int64_t> positions;           // The same.
  std::span<const std::vector<bool>> real;  // For each sequence and slot, whether it has a token.

  int64_t end() const { return past + width; }
};

// A head is skipped where no logits are wanted, unless it also adds to the cache.
inline bool Runs(const StageConfig& stage, const StageWiring& wiring, const Pass& pass) {
  return stage.RunsOn(pass.prompt) &&
         (pass.gives_logits || !stage.is_lm_head || !wiring.presents.empty());
}

class PassInputs {
 public:
  // `folder` must outlive it, and Open comes before the rest.
  explicit PassInputs(const ModelFolder& folder) : folder_(folder) {}
  absl::Status Open(const Wiring& wiring);

  int64_t vocabulary() const { return vocabulary_; }  // 0 if nothing says.

  // In the type that `input` declares, and with as many axes.
  Dims ShapeOf(Role role, const ValueInfo& input, const Pass& pass) const;
  absl::StatusOr<OrtValue> Make(Role role, const ValueInfo& input, const Pass& pass) const;

 private:
  absl::Status OpenEmbeddings(const ValueInfo& input);
  absl::Status Embed(const Pass& pass, const Tensor& rows) const;
  absl::Status FillMask(const Pass& pass, const Tensor& mask) const;
  int64_t Scalar(Role role, const Pass& pass) const;

  const ModelFolder& folder_;
  int64_t vocabulary_ = 0;
  int64_t hidden_size_ = 0;
  ByteSource embeddings_;
};

// From what a pass gave, to float [batch, vocabulary] for its last token.
absl::StatusOr<OrtValue> LastLogits(const OrtValue& logits, const Pass& pass);

}  // namespace tenon
