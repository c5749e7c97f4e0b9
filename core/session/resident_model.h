#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/framework/budget.h"
#include "core/framework/loaded_model.h"
#include "core/session/model_interface.h"
#include "core/session/settings.h"

namespace tenon {

// A model that is ready to run, and its weights' share of a session's budgets. Sessions that load
// the same unchanged files in the same way get the same kernels and weights, and each budget counts
// them once.
class ResidentModel {
 public:
  // `device`, if given, is used in place of any that the settings name.
  static absl::StatusOr<ResidentModel> Load(Model model, const SessionOptions& options,
                                            const Settings& settings,
                                            std::unique_ptr<DeviceProvider> device);

  const DeviceProvider* device() const;
  const LoadedModel& loaded() const;
  const ModelInterface& interface() const;
  // The same for all that share weights, or would if they read them. Empty if it shares none.
  const std::string& identity() const { return identity_; }

 private:
  struct Shared;

  static std::shared_ptr<Shared> SharedFor(const std::string& key);
  absl::Status Read(Model& model, const SessionOptions& options, const Settings& settings,
                    std::unique_ptr<DeviceProvider> device);
  absl::Status Join(const Settings& settings);
  void Keep(Claim& claim);

  std::vector<std::shared_ptr<Claim>> claims_;  // They outlast the weights.
  std::shared_ptr<Shared> shared_;
  std::string identity_;
};

}  // namespace tenon
