#include "core/session/session.h"

#include <algorithm>
#include <gsl/util>
#include <utility>
#include <vector>

#include "core/common/error_status.h"
#include "core/common/log.h"
#include "core/common/processor.h"
#include "core/session/admission.h"

namespace tenon {
namespace {

absl::Status StatusIn(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusIn(const absl::StatusOr<T>& result) {
  return result.status();
}

// For trying many sizes. A search at each would take long, and can only make a request smaller.
Runtime WithoutSearch(const Runtime& runtime) { return {.intra_op = runtime.intra_op}; }

absl::Status ExpectComplete(const Forecast& forecast) {
  if (forecast.unplanned().empty()) return absl::OkStatus();
  const auto& [step, reason] = forecast.unplanned().front();
  return InvalidArgument("the request cannot be sized in advance: ", step, ": ", reason);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> Session::Create(Model model, const SessionOptions& options,
                                                         std::unique_ptr<DeviceProvider> device,
                                                         SessionGroup* group) {
  TENON_ASSIGN_OR_RETURN(Settings settings, ResolveSettings(options));
  if (group != nullptr && !options.plan_only) settings.budgets = group->budgets;
  TENON_ASSIGN_OR_RETURN(ResidentModel resident, ResidentModel::Load(std::move(model), options,
                                                                     settings, std::move(device)));
  if (resident.device() != nullptr) {
    settings.plan.device_streams = resident.device()->max_streams();
    settings.slices = false;
  }
  std::unique_ptr<Session> session(new Session(settings, std::move(resident), group));
  TENON_ASSIGN_OR_RETURN(const Signature usual, session->SignatureOf({}));
  TENON_ASSIGN_OR_RETURN(session->usual_plan_, session->frames_.PlanFor(usual));
  return session;
}

Session::Session(const Settings& settings, ResidentModel model, SessionGroup* group)
    : settings_(settings),
      model_(std::move(model)),
      intra_op_(settings.intra_op),
      inter_op_(settings.inter_op),
      search_(settings.search_time),
      runtime_{.intra_op = &intra_op_,
               .inter_op = &inter_op_,
               .device = model_.device(),
               .search = settings.search_time.count() > 0 ? &search_ : nullptr,
               .counters = group != nullptr ? &group->counters : &counters_,
               .budgets = settings.budgets,
               .shared_arena = group != nullptr ? &group->arena : nullptr},
      frames_(model_.loaded(), runtime_, settings.plan),
      slices_(frames_, settings_) {
  for (const Location location : kLocations) {
    const auto bytes = static_cast<int64_t>(settings.plan_only ? 0 : weights().bytes()[location]);
    counters_.Add(&MemoryUse::weight_bytes, location, bytes);
  }
}

template <typename Attempt>
auto Session::WithFallback(bool last_position, Attempt attempt) const
    -> decltype(attempt(Variant())) {
  const auto& variants = model_.loaded().graph.variants;
  Variant variant = {.last_position = last_position};
  if (last_position && !cuts_logits()) {
    return InvalidArgument("last_position_only needs an output \"logits\" of rank 3");
  }
  auto result = attempt(variant);
  variant.unguarded = true;
  if (!absl::IsFailedPrecondition(StatusIn(result)) || !variants.contains(variant)) return result;
  Log(Severity::kVerbose, "running without some fusions: ", StatusIn(result).message());
  return attempt(variant);
}

absl::Status Session::Run(Request& request, const RunControl& control, const RunOptions& options) {
  SequenceState* const state = StateAccess::Of(options.state);
  SequenceState::Lock lock;
  if (state != nullptr) {
    if (&state->runtime() != &runtime_)
      return InvalidArgument("the state belongs to another session");
    TENON_ASSIGN_OR_RETURN(lock, state->TryLock());
  }
  TENON_RETURN_IF_ERROR(request.SetState(state));
  return WithFallback(options.last_position_only, [&](const Variant& variant) {
    request.set_variant(variant);
    return RunVariant(request, control, options.arena);
  });
}

absl::StatusOr<std::unique_ptr<SequenceState>> Session::CreateState(
    const StateOptions& options, std::shared_ptr<const void> keep_alive) const {
  TENON_ASSIGN_OR_RETURN(StateLayout layout, StateLayout::Of(interface(), usual_plan(), options));
  return SequenceState::Make({std::move(keep_alive), &interface(), &runtime_, settings_.timeout},
                             std::make_shared<const StateLayout>(std::move(layout)));
}

std::vector<std::string_view> Session::OutputsBesides(const SequenceState* state) const {
  std::vector<std::string_view> names;
  for (int output = 0; output < std::ssize(interface().outputs()); ++output) {
    if (state == nullptr ||
        std::ranges::count(state->layout()->pairs, output, &StatePair::output) == 0) {
      names.push_back(interface().outputs()[output].name);
    }
  }
  return names;
}

absl::Status Session::RunVariant(Request& request, const RunControl& control,
                                 std::span<std::byte> arena) {
  request.DropResults();
  if (settings_.plan_only) return InvalidArgument("a session made with plan_only cannot run");
  if (request.signature().fetches.empty()) return InvalidArgument("no output was asked for");
  if (reinterpret_cast<uintptr_t>(arena.data()) % kHostAlignment != 0) {
    return InvalidArgument("the arena given must be aligned to ", kHostAlignment, " bytes");
  }
  const FlushDenormals flush(settings_.intra_op.flush_denormals);
  TENON_ASSIGN_OR_RETURN(const FramePool::Lease frame,
                         slices_.FrameFor(request, arena, /*serial=*/control.on_step != nullptr));
  const auto tidy = gsl::finally([&] {
    if (!settings_.keep_arenas) frame->FreeMemory();
    if (settings_.rest_between_runs) intra_op_.Rest();
  });
  frame->memory().BeginRequest();
  absl::Status status = runtime_.budgets.empty()
                            ? request.Run(*frame, control)
                            : RunWithinLimits(request, *frame, control, settings_.timeout);
  if (status.ok() && recorder_) recorder_->Record(*frame, weights());
  if (status.ok() || frame->memory().refused_bytes() > 0) return status;
  return WithLargestBatch(status, request);
}

absl::Status Session::WithLargestBatch(const absl::Status& refusal, const Request& request) const {
  std::optional<Shortfall> shortfall = ShortfallOf(refusal);
  if (!shortfall || shortfall->largest_batch || request.has_state()) return refusal;
  const FeedOutline feeds = request.Outline();
  const std::vector<FeedAxis> axes = BatchAxes(interface().inputs(), feeds);
  if (axes.empty()) return refusal;
  const int64_t batch = feeds[axes[0].input]->shape[axes[0].axis];
  const auto largest = LargestThatFits(batch - 1, [&](int64_t size) -> absl::StatusOr<bool> {
    TENON_ASSIGN_OR_RETURN(const FeedOutline resized, Resized(feeds, axes, size));
    bool fits = false;
    TENON_RETURN_IF_ERROR(slices_.ForEachForecast(
        request.signature(), WithoutSearch(runtime_), resized,
        [&](std::unique_ptr<Forecast> way) -> absl::StatusOr<bool> {
          TENON_RETURN_IF_ERROR(ExpectComplete(*way));
          const size_t outputs =
              request.OutputBytes(way->frame(), way->frame().plan().segments.size());
          return fits = Sum(way->inner_bytes()) + outputs <= shortfall->available_bytes;
        }));
    return fits;
  });
  if (!largest.ok()) return refusal;
  shortfall->largest_batch = *largest;
  const std::string way_out = *largest > 0
                                  ? absl::StrCat("the largest batch that fits is ", *largest)
                                  : "not even a batch of 1 fits";
  return OverLimit(absl::StrCat(refusal.message(), "; ", way_out), *shortfall);
}

std::vector<std::string_view> Session::WantedOutputs(const PlanDetails& details) const {
  std::vector<std::string_view> names = OutputsBesides(StateAccess::Of(details.state));
  std::erase_if(names, [&](std::string_view name) {
    return !details.outputs.empty() && std::ranges::count(details.outputs, name) == 0;
  });
  return names;
}

absl::StatusOr<Signature> Session::SignatureOf(const PlanDetails& details,
                                               const Variant& variant) const {
  Request request = NewRequest();
  request.set_variant(variant);
  SequenceState* const state = StateAccess::Of(details.state);
  for (const std::string& name : details.outputs)
    TENON_RETURN_IF_ERROR(interface().FindOutput(name).status());
  for (const std::string_view name : WantedOutputs(details)) {
    TENON_RETURN_IF_ERROR(request.SetOutput(name, {}));
  }
  TENON_RETURN_IF_ERROR(request.SetState(state));
  return request.signature();
}

absl::Status Session::ForEachProspect(const NamedShapes& shapes, const PlanDetails& details,
                                      const std::optional<Resize>& resize, const Runtime& runtime,
                                      absl::FunctionRef<absl::StatusOr<bool>(Prospect)> visit) {
  const SequenceState* const state = StateAccess::Of(details.state);
  SequenceState::Lock lock;
  if (state != nullptr) {
    TENON_ASSIGN_OR_RETURN(lock, state->TryLock());
  }
  return WithFallback(details.last_position_only, [&](const Variant& variant) -> absl::Status {
    TENON_ASSIGN_OR_RETURN(const Signature signature, SignatureOf(details, variant));
    TENON_ASSIGN_OR_RETURN(const SequentialExecutionPlan* const plan, frames_.PlanFor(signature));
    TENON_ASSIGN_OR_RETURN(FeedOutline feeds, OutlineFeeds(interface(), *plan, shapes, details));
    if (resize) {
      const std::vector<FeedAxis> axes = AxesOf(interface().inputs(), feeds, resize->key);
      TENON_ASSIGN_OR_RETURN(feeds, Resized(feeds, axes, resize->size));
    }
    return slices_.ForEachForecast(
        signature, runtime, feeds, [&](std::unique_ptr<Forecast> way) -> absl::StatusOr<bool> {
          TENON_ASSIGN_OR_RETURN(Prospect prospect, Prospect::Make(std::move(way), feeds, state));
          return visit(std::move(prospect));
        });
  });
}

size_t Session::Room(const PlanDetails& details) const {
  if (runtime_.budgets.empty()) return SIZE_MAX;
  const SequenceState* const state = StateAccess::Of(details.state);
  return Claim(runtime_.budgets).Room() + Sum(weights().bytes()) +
         (state != nullptr ? Sum(state->cache_bytes()) : 0);
}

absl::StatusOr<Outlook> Session::Foresee(const NamedShapes& shapes, const PlanDetails& details,
                                         const std::optional<Resize>& resize,
                                         std::optional<size_t> limit) {
  // As a run would choose: the first that fits, or else the least.
  const size_t room = limit.value_or(Room(details));
  std::optional<Prospect> chosen;
  size_t minimum = SIZE_MAX;
  TENON_RETURN_IF_ERROR(ForEachProspect(shapes, details, resize, runtime_, [&](Prospect way) {
    const size_t total = way.TotalBytes(weights());
    if (!chosen || (minimum > room && total < minimum)) chosen = std::move(way);
    minimum = std::min(minimum, total);
    return false;
  }));
  Outlook outlook = OutlookOf(*chosen, weights(), runtime_.device);
  outlook.plan.minimum_bytes = minimum;
  const ExecutionFrame& frame = chosen->forecast->frame();
  const std::vector<std::string_view> names = WantedOutputs(details);
  for (size_t fetch = 0; fetch < names.size(); ++fetch) {
    const Tensor& result = frame.tensors()[frame.plan().fetches[fetch]];
    outlook.results.emplace(names[fetch], Tensor::Dense(result.type, result.shape));
  }
  return outlook;
}

absl::StatusOr<MemoryPlan> Session::Plan(const NamedShapes& shapes, const PlanDetails& details) {
  TENON_ASSIGN_OR_RETURN(Outlook outlook, Foresee(shapes, details));
  return std::move(outlook.plan);
}

absl::StatusOr<int64_t> Session::Largest(std::string_view dimension, size_t bytes,
                                         const NamedShapes& shapes, const PlanDetails& details) {
  const std::vector<ValueInfo>& inputs = interface().inputs();
  TENON_ASSIGN_OR_RETURN(const std::string key, FindDimension(inputs, dimension));
  PlanDetails completed = details;
  std::erase_if(completed.dims, [&](const auto& dim) {
    return FindDimension(inputs, dim.first).value_or("") == key;
  });
  completed.dims[key] = 1;
  TENON_ASSIGN_OR_RETURN(const Signature signature, SignatureOf(completed));
  TENON_ASSIGN_OR_RETURN(const SequentialExecutionPlan* const plan, frames_.PlanFor(signature));
  TENON_RETURN_IF_ERROR(OutlineFeeds(interface(), *plan, shapes, completed).status());
  return LargestThatFits(kMaxLargest, [&](int64_t size) -> absl::StatusOr<bool> {
    bool fits = false;
    TENON_RETURN_IF_ERROR(ForEachProspect(shapes, completed, Resize{key, size},
                                          WithoutSearch(runtime_),
                                          [&](const Prospect& way) -> absl::StatusOr<bool> {
                                            TENON_RETURN_IF_ERROR(ExpectComplete(*way.forecast));
                                            return fits = way.TotalBytes(weights()) <= bytes;
                                          }));
    return fits;
  });
}

void Session::Trim() {
  frames_.DropIdleFrames();
  ReturnFreePages();
}

}  // namespace tenon
