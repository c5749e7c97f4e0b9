#include "core/session/resident_model.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "core/framework/evaluate.h"
#include "core/framework/low_peak_order.h"
#include "core/graph/writer.h"
#include "core/optimizer/cpu_arrangement.h"
#include "core/optimizer/optimizer.h"
#include "core/optimizer/variants.h"
#include "core/providers/cpu/cpu_provider.h"
#include "core/providers/cpu/custom.h"
#include "core/session/load_provider.h"

namespace tenon {
namespace {

constexpr std::string_view kLoading = "loading the model";

absl::Status Rewrite(Model& model, const OpSet& ops, const SessionOptions& options,
                     bool has_device) {
  const OptimizerOptions optimizer = {
      .fold_constants = options.optimization_level >= OptimizationLevel::kBasic,
      .fuse = options.optimization_level >= OptimizationLevel::kAll,
      .fuse_transformers = options.optimization_level >= OptimizationLevel::kAll,
      .add_variants = true,
      .evaluate =
          [](const Model& owner, const Node& node, size_t max_bytes) {
            return EvaluateConstantNode(CpuProvider(), owner, node, max_bytes);
          },
      .ops = ops};
  TENON_RETURN_IF_ERROR(Optimize(model, optimizer));
  if (!options.optimized_model_filepath.empty()) {
    TENON_RETURN_IF_ERROR(At("optimized_model_filepath",
                             WriteModel(WithoutVariants(model), options.optimized_model_filepath)));
  }
  if (optimizer.fuse && !has_device) ArrangeForCpu(model);
  return absl::OkStatus();
}

// All that decides what loading makes. Empty if that is not to be shared.
std::string KeyOf(const Model& model, const SessionOptions& options, const Settings& settings) {
  if (model.origin.empty() || !options.custom_ops.empty() ||
      !options.optimized_model_filepath.empty()) {
    return "";
  }
  std::string key = absl::StrCat(model.origin, "\n", static_cast<int>(options.optimization_level),
                                 options.embeddings_on_disk ? " on disk" : "");
  if (!settings.device) return key;
  absl::StrAppend(&key, "\n", settings.device->name);
  for (const auto& [name, value] : settings.device->options) {
    absl::StrAppend(&key, "\n", name, "=", value);
  }
  return key;
}

}  // namespace

struct ResidentModel::Shared {
  std::mutex mutex;  // Held while a session loads or joins.
  std::unique_ptr<DeviceProvider> device;
  std::optional<LoadedModel> loaded;
  std::optional<ModelInterface> interface;
  std::vector<std::weak_ptr<Claim>> claims;
};

const DeviceProvider* ResidentModel::device() const { return shared_->device.get(); }
const LoadedModel& ResidentModel::loaded() const { return *shared_->loaded; }
const ModelInterface& ResidentModel::interface() const { return *shared_->interface; }

std::shared_ptr<ResidentModel::Shared> ResidentModel::SharedFor(const std::string& key) {
  if (key.empty()) return std::make_shared<Shared>();
  static std::mutex mutex;
  static auto& models = *new std::map<std::string, std::weak_ptr<Shared>>;
  const std::lock_guard lock(mutex);
  std::erase_if(models, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Shared> shared = models[key].lock();
  if (!shared) models[key] = shared = std::make_shared<Shared>();
  return shared;
}

absl::StatusOr<ResidentModel> ResidentModel::Load(Model model, const SessionOptions& options,
                                                  const Settings& settings,
                                                  std::unique_ptr<DeviceProvider> device) {
  ResidentModel resident;
  if (!device) resident.identity_ = KeyOf(model, options, settings);
  const std::shared_ptr<Shared> shared = resident.shared_ =
      SharedFor(options.plan_only ? "" : resident.identity_);
  const std::lock_guard lock(shared->mutex);
  TENON_RETURN_IF_ERROR(shared->loaded
                            ? resident.Join(settings)
                            : resident.Read(model, options, settings, std::move(device)));
  return resident;
}

absl::Status ResidentModel::Read(Model& model, const SessionOptions& options,
                                 const Settings& settings, std::unique_ptr<DeviceProvider> device) {
  if (!device && settings.device) {
    TENON_ASSIGN_OR_RETURN(device, LoadDeviceProvider(*settings.device));
  }
  TENON_ASSIGN_OR_RETURN(const OpSet ops, cpu::OpSetWith(options.custom_ops));
  TENON_RETURN_IF_ERROR(Rewrite(model, ops, options, device != nullptr));

  Claim claim(settings.budgets);
  TENON_ASSIGN_OR_RETURN(LoadedModel loaded, LoadModel(model, ops, CpuProvider(), device.get(),
                                                       options.embeddings_on_disk));
  WeightStore& weights = loaded.weights;
  TENON_RETURN_IF_ERROR(
      claim.Admit(kLoading, Sum(weights.bytes()) + weights.staging_bytes(), {settings.timeout}));
  TENON_RETURN_IF_ERROR(options.plan_only ? weights.FillForBinding()
                                          : weights.Fill(settings.intra_op.threads));
  OrderNodesForLowPeak(loaded, TypicalFeeds(model.inputs));

  shared_->interface = ModelInterface::Of(model, loaded);
  shared_->device = std::move(device);
  shared_->loaded = std::move(loaded);
  Keep(claim);
  return absl::OkStatus();
}

absl::Status ResidentModel::Join(const Settings& settings) {
  std::erase_if(shared_->claims, [](const auto& claim) { return claim.expired(); });
  Budgets uncharged = settings.budgets;
  for (const std::weak_ptr<Claim>& earlier : shared_->claims) {
    const std::shared_ptr<Claim> claim = earlier.lock();
    if (claim && std::erase_if(uncharged, [&](const auto& b) { return claim->IsOn(*b); }) > 0) {
      claims_.push_back(claim);
    }
  }
  Claim claim(std::move(uncharged));
  TENON_RETURN_IF_ERROR(claim.Admit(kLoading, Sum(loaded().weights.bytes()), {settings.timeout}));
  Keep(claim);
  return absl::OkStatus();
}

void ResidentModel::Keep(Claim& claim) {
  for (const std::shared_ptr<Claim>& part : claim.Settle(Sum(loaded().weights.bytes()))) {
    claims_.push_back(part);
    shared_->claims.push_back(part);
  }
}

}  // namespace tenon
