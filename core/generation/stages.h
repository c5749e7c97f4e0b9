#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "core/generation/model_folder.h"
#include "core/session/session.h"

namespace tenon {

// The sessions of a folder's stages, which share one arena, one set of limits and one profile. One
// thread uses it at a time.
class Stages {
 public:
  // Loads those that are there once a prompt has run. `configs` must outlive the result.
  static absl::StatusOr<std::unique_ptr<Stages>> Open(std::span<const StageConfig> configs);

  SessionGroup& group() { return group_; }
  const SessionGroup& group() const { return group_; }
  // Null if no stage has one.
  const DeviceProvider* device() const;

  // A session that can plan, whether or not the stage is loaded.
  const std::shared_ptr<Session>& outline(size_t stage) const { return outlines_[stage]; }
  absl::StatusOr<std::shared_ptr<Session>> Load(size_t stage);
  // Its weights go once no state holds its session.
  void Unload(size_t stage);
  bool unloads(size_t stage) const;

  size_t weight_bytes() const { return Sum(counted_); }
  // The most that are ever loaded together.
  PerLocation<size_t> MostWeights() const;

  void Trim();

 private:
  using Loaded = std::vector<bool>;  // By stage.

  Stages(std::span<const StageConfig> configs, const Settings& settings);

  // What is loaded as each stage runs, for a token and then for a prompt, twice over.
  std::vector<Loaded> Rehearse() const;
  absl::StatusOr<std::shared_ptr<Session>> OpenStage(size_t stage, bool plan_only);
  PerLocation<size_t> WeightsOf(const Loaded& loaded) const;
  void CountWeights();

  const std::span<const StageConfig> configs_;
  SessionGroup group_;
  std::vector<std::shared_ptr<Session>> outlines_;
  std::vector<std::shared_ptr<Session>> sessions_;  // Null while unloaded.
  PerLocation<size_t> counted_;
};

}  // namespace tenon
