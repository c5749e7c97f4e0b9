#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/generation/pipeline.h"
#include "tenon/decoder.h"

namespace tenon {

inline constexpr int64_t kDefaultChunk = 512;

// Cuts what it is given into passes. It keeps every token, so its cache may fall behind or be
// dropped at any time, as when a graph cannot rewind: the next Forward catches up.
class PipelineDecoder final : public Decoder {
 public:
  // Of `search`, it reads `chunk_size` and `max_length`.
  PipelineDecoder(std::shared_ptr<Pipeline> pipeline, const SearchOptions& search);

  OrtValue Forward(const std::vector<Tokens>& tokens, const std::function<bool()>& cancel) override;
  int64_t length() const override;
  void Rewind(int64_t length) override;
  void Reorder(std::span<const int64_t> sources) override;
  void SetInput(std::string_view name, OrtValue value) override;
  OrtValue Read(std::string_view name) const override;

 private:
  int64_t batch() const { return std::ssize(sequences_); }
  int64_t slots() const { return real_.empty() ? 0 : std::ssize(real_[0]); }
  int64_t Pending(int64_t row) const { return std::ssize(sequences_[row]) - cached_[row]; }
  int64_t MostPending() const;
  bool IsUneven() const;  // In what is pending.
  // The first slots, in which no sequence has padding.
  int64_t DenseSlots() const;

  absl::Status Check(const std::vector<Tokens>& tokens) const;
  absl::StatusOr<int64_t> ChooseChunk() const;
  absl::StatusOr<OrtValue> CatchUp(const std::function<bool()>& cancel);
  absl::StatusOr<OrtValue> RunPasses(int64_t chunk, const std::function<bool()>& cancel);
  // Also says how many tokens of each sequence it takes.
  Pass NextPass(int64_t chunk, bool opening, std::vector<int64_t>& taken) const;
  Pass NextWindow(bool opening, int64_t& taken) const;
  void Load(Pass& pass, std::span<const int64_t> taken);

  void CutCache(int64_t slots);
  void SetSlots(int64_t slots);
  void DropCache();

  const std::shared_ptr<Pipeline> pipeline_;
  const ModelFolder& folder_;
  const Wiring& wiring_;
  const int64_t chunk_;
  const int64_t max_length_;
  std::shared_ptr<Cache> cache_;
  Store store_;

  // By sequence: its tokens, which slots of the cache have one, and how many do.
  std::vector<Tokens> sequences_;
  std::vector<std::vector<bool>> real_;
  std::vector<int64_t> cached_;
  bool reordered_ = false;  // Since the cache was last empty.
};

// Names the key that sets the context.
absl::Status CheckLength(const ModelFolder& folder, std::string_view what, int64_t length);

}  // namespace tenon
