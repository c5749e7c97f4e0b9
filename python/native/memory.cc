// Plans, statistics and budgets.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "core/common/byte_count.h"
#include "python/native/gil.h"
#include "python/native/model.h"

namespace tenon::python {
namespace {

using Names = std::vector<std::string>;

// Calls `ask(session, shapes, details)` without the GIL. `request` is a tenon._memory.Outline.
template <typename Ask>
auto WithOutline(const ModelHolder& holder, nb::handle request, Ask ask) {
  const std::shared_ptr<Model> model = holder.Get();
  const auto shapes = nb::cast<NamedShapes>(request.attr("shapes"));
  const Feeds feeds = model->FeedAll(request.attr("values"));
  const PlanDetails details = {
      .dims = nb::cast<decltype(PlanDetails::dims)>(request.attr("dims")),
      .values = feeds.values,
      .outputs = nb::cast<Names>(request.attr("outputs")),
      .state = StateIn(nb::cast<StateHolder*>(request.attr("state"))),
      .last_position_only = nb::cast<bool>(request.attr("last_position_only"))};
  const ReleasedGil released;
  return ask(model->session(), shapes, details);
}

// Gives a class a __repr__ that shows these attributes.
template <typename Class>
void Show(Class&& type, const Names& attributes) {
  type.def("__repr__", [attributes](nb::handle self) {
    nb::list parts;
    for (const std::string& name : attributes) {
      parts.append(nb::str("{}={!r}").format(name, self.attr(name.c_str())));
    }
    return nb::str("{}({})").format(self.type().attr("__name__"),
                                    nb::str(", ").attr("join")(parts));
  });
}

void DefineReports(nb::module_& module) {
  Show(nb::class_<MemoryUse>(module, "MemoryUse")
           .def_ro("weight_bytes", &MemoryUse::weight_bytes)
           .def_ro("arena_bytes", &MemoryUse::arena_bytes)
           .def_ro("output_bytes", &MemoryUse::output_bytes)
           .def_ro("state_bytes", &MemoryUse::state_bytes)
           .def_ro("total_bytes", &MemoryUse::total_bytes),
       {"weight_bytes", "arena_bytes", "output_bytes", "state_bytes", "total_bytes"});
  nb::class_<DevicePlan, MemoryUse>(module, "DevicePlan")
      .def_ro("lower_bound_bytes", &DevicePlan::lower_bound_bytes)
      .def_ro("load_bytes", &DevicePlan::load_bytes);
  Show(nb::class_<MemoryPlan::Tensor>(module, "PlannedTensor")
           .def_ro("name", &MemoryPlan::Tensor::name)
           .def_ro("type", &MemoryPlan::Tensor::type)
           .def_ro("device", &MemoryPlan::Tensor::device)
           .def_ro("bytes", &MemoryPlan::Tensor::bytes),
       {"name", "type", "device", "bytes"});
  Show(nb::class_<MemoryPlan::Unplanned>(module, "Unplanned")
           .def_ro("step", &MemoryPlan::Unplanned::step)
           .def_ro("reason", &MemoryPlan::Unplanned::reason),
       {"step", "reason"});
  using Region = MemoryPlan::Region;
  Show(nb::class_<Region>(module, "SlicedRegion")
           .def_ro("first_step", &Region::first_step)
           .def_ro("last_step", &Region::last_step)
           .def_ro("steps", &Region::steps)
           .def_ro("blocks", &Region::blocks)
           .def_ro("blocks_per_slice", &Region::blocks_per_slice)
           .def_prop_ro("slices", &Region::slices)
           .def_ro("slices_at_once", &Region::slices_at_once),
       {"first_step", "last_step", "steps", "blocks", "blocks_per_slice", "slices_at_once"});
  Show(nb::class_<MemoryPlan, DevicePlan>(module, "MemoryPlan")
           .def_ro("minimum_bytes", &MemoryPlan::minimum_bytes)
           .def_ro("devices", &MemoryPlan::devices)
           .def_ro("peak_step", &MemoryPlan::peak_step)
           .def_ro("peak_tensors", &MemoryPlan::peak_tensors)
           .def_ro("regions", &MemoryPlan::regions)
           .def_ro("unplanned", &MemoryPlan::unplanned)
           .def_prop_ro("complete", &MemoryPlan::complete),
       {"weight_bytes", "arena_bytes", "output_bytes", "state_bytes", "total_bytes", "complete"});
  Show(nb::class_<DeviceStats>(module, "DeviceStats")
           .def_ro("current", &DeviceStats::current)
           .def_ro("peak", &DeviceStats::peak),
       {"current", "peak"});
  nb::class_<MemoryStats, DeviceStats>(module, "MemoryStats")
      .def_ro("devices", &MemoryStats::devices);
  Show(nb::class_<MemoryBudget>(module, "Budget")
           .def(nb::init<size_t>())
           .def_prop_ro("limit", &MemoryBudget::limit)
           .def_prop_ro("used", &MemoryBudget::used)
           .def_prop_ro("peak", &MemoryBudget::peak),
       {"limit", "used", "peak"});
}

}  // namespace

void DefineMemory(nb::module_& module, nb::class_<ModelHolder>& session) {
  DefineReports(module);
  module.def("parse_bytes", [](std::string_view text) { return ValueOrThrow(ParseBytes(text)); });
  session
      .def("_plan",
           [](const ModelHolder& holder, nb::handle request) {
             return WithOutline(holder, request, std::mem_fn(&InferenceSession::Plan));
           })
      .def("_plan_page",
           [](const ModelHolder& holder, nb::handle request) {
             const std::string page =
                 WithOutline(holder, request, std::mem_fn(&InferenceSession::PlanPage));
             return nb::bytes(page.data(), page.size());
           })
      .def("_largest",
           [](const ModelHolder& holder, std::string_view dimension, size_t limit,
              nb::handle request) {
             return WithOutline(holder, request, [&](auto& model, auto& shapes, auto& details) {
               return model.Largest(dimension, limit, shapes, details);
             });
           })
      .def(
          "memory_stats",
          [](const ModelHolder& holder) { return holder.Get()->session().memory_stats(); },
          "The bytes held now and at most, by kind and by device.")
      .def(
          "trim",
          [](const ModelHolder& holder) {
            const std::shared_ptr<Model> model = holder.Get();
            const ReleasedGil released;
            model->session().Trim();
          },
          "Returns to the system all that no running request needs, but the weights.");
}

}  // namespace tenon::python
