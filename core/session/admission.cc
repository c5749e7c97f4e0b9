#include "core/session/admission.h"

#include <gsl/util>

#include "core/framework/footprint.h"

namespace tenon {
namespace {

constexpr std::string_view kRequest = "the request";

// More than one, when a custom operator or a callback makes a request of its own. That one may not
// wait, since what it waits for might be held by the one around it.
thread_local int requests_on_this_thread = 0;

absl::StatusOr<size_t> BindAndMeasure(const Request& request, ExecutionFrame& frame) {
  TENON_RETURN_IF_ERROR(frame.Bind(0));
  return Sum(frame.memory().held()) + Sum(BytesToAllocate(frame, 1)) +
         request.OutputBytes(frame, 1);
}

absl::Status Admit(Request& request, ExecutionFrame& frame, const Patience& patience) {
  Claim& claim = frame.memory().claim();
  TENON_ASSIGN_OR_RETURN(const size_t as_it_is, BindAndMeasure(request, frame));
  if (claim.TryAdmit(as_it_is)) return absl::OkStatus();

  // What earlier requests left in the frame may be more than this one needs.
  frame.FreeMemory();
  TENON_ASSIGN_OR_RETURN(const size_t least, BindAndMeasure(request, frame));
  frame.FreeMemory();
  return requests_on_this_thread > 1 ? claim.Grow(least) : claim.Admit(kRequest, least, patience);
}

}  // namespace

absl::StatusOr<size_t> BytesToClaim(const Request& request, ExecutionFrame& frame, size_t room) {
  absl::StatusOr<size_t> as_it_is = BindAndMeasure(request, frame);
  if (as_it_is.ok() && *as_it_is <= room) return as_it_is;
  frame.FreeMemory();
  return BindAndMeasure(request, frame);
}

absl::Status RunWithinLimits(Request& request, ExecutionFrame& frame, const RunControl& control,
                             std::optional<std::chrono::milliseconds> timeout) {
  RequestMemory& memory = frame.memory();
  ++requests_on_this_thread;
  const auto leave = gsl::finally([] { --requests_on_this_thread; });
  Patience patience = {timeout};
  if (control.cancel) patience.cancel = std::cref(control.cancel);  // A copy might allocate.

  const size_t inherited = Sum(memory.held());
  absl::Status status = Admit(request, frame, patience);
  if (status.ok()) status = request.Run(frame, control);
  if (memory.refused_bytes() == 0 || requests_on_this_thread > 1) return status;

  const size_t room = memory.claim().Room();
  if (memory.refused_bytes() > room + inherited) return status;
  frame.ReleaseAll();
  frame.FreeMemory();
  TENON_RETURN_IF_ERROR(memory.claim().Admit(kRequest, room, patience));
  TENON_RETURN_IF_ERROR(request.Feed(frame));
  return request.Run(frame, control);
}

}  // namespace tenon
