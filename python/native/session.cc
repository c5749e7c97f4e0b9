#include <nanobind/stl/chrono.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "python/native/arrays.h"
#include "python/native/gil.h"
#include "python/native/interrupt.h"
#include "python/native/model.h"

namespace tenon::python {
namespace {

using nb::literals::operator""_a;

template <typename Source>
void Load(ModelHolder& holder, const Source& source, const SessionOptions& options, int device_id) {
  holder.model = [&] {
    const ReleasedGil released;
    return std::make_shared<Model>(InferenceSession(source, options), device_id);
  }();
}

std::vector<std::string> OutputNames(nb::handle names) {
  std::vector<std::string> result;
  if (!names.is_none() && !nb::try_cast(names, result)) {
    Reject("output_names must be a list of names or None, not " +
           std::string(nb::repr(names).c_str()));
  }
  return result;
}

// Runs one request, and returns a list of what `Present` makes of each result.
template <auto Present>
nb::list Run(const ModelHolder& holder, nb::handle output_names, nb::handle input_feed,
             const Termination* termination, StateHolder* state, bool last_position_only) {
  const std::shared_ptr<Model> model = holder.Get();
  const std::vector<std::string> outputs = OutputNames(output_names);
  const Feeds feeds = model->FeedAll(input_feed);
  std::vector<OrtValue> results;
  Interruptible(termination).Run([&](RunOptions options) {
    options.state = StateIn(state);
    options.last_position_only = last_position_only;
    results = model->session().Run(feeds.values, outputs, options);
  });
  nb::list list;
  for (OrtValue& result : results) list.append(Present(Value{std::move(result)}));
  return list;
}

nb::object AsValue(Value value) { return nb::cast(std::move(value)); }

void DefineOptions(nb::module_& module) {
  nb::enum_<OptimizationLevel>(module, "OptimizationLevel")
      .value("NONE", OptimizationLevel::kNone)
      .value("BASIC", OptimizationLevel::kBasic)
      .value("ALL", OptimizationLevel::kAll);
  nb::enum_<ExecutionMode>(module, "ExecutionMode", nb::is_arithmetic())
      .value("ORT_SEQUENTIAL", ExecutionMode::kSequential)
      .value("ORT_PARALLEL", ExecutionMode::kParallel);
  nb::class_<ProviderOptions>(module, "ProviderOptions")
      .def(nb::init<std::string, std::map<std::string, std::string>>());
  nb::class_<SessionOptions>(module, "Options")
      .def(nb::init())
      .def_rw("providers", &SessionOptions::providers)
      .def_rw("optimization_level", &SessionOptions::optimization_level)
      .def_rw("execution_mode", &SessionOptions::execution_mode)
      .def_rw("intra_op_num_threads", &SessionOptions::intra_op_num_threads)
      .def_rw("inter_op_num_threads", &SessionOptions::inter_op_num_threads)
      .def_rw("memory_limit", &SessionOptions::memory_limit)
      .def_rw("memory_budget", &SessionOptions::memory_budget)
      .def_rw("admission_timeout", &SessionOptions::admission_timeout)
      .def_rw("layout_search_time", &SessionOptions::layout_search_time)
      .def_rw("plan_only", &SessionOptions::plan_only)
      .def_rw("embeddings_on_disk", &SessionOptions::embeddings_on_disk)
      .def_rw("enable_slicing", &SessionOptions::enable_slicing)
      .def_rw("enable_mem_reuse", &SessionOptions::enable_mem_reuse)
      .def_rw("enable_mem_pattern", &SessionOptions::enable_mem_pattern)
      .def_rw("enable_cpu_mem_arena", &SessionOptions::enable_cpu_mem_arena)
      .def_rw("optimized_model_filepath", &SessionOptions::optimized_model_filepath)
      .def_rw("profile_file_prefix", &SessionOptions::profile_file_prefix)
      .def_rw("config", &SessionOptions::config);
  nb::class_<Termination>(module, "Termination")
      .def(nb::init())
      .def_prop_rw(
          "terminate", [](const Termination& t) { return t.requested.load(); },
          [](Termination& t, bool requested) { t.requested = requested; });
}

void DefineReports(nb::module_& module) {
  nb::class_<Dimension>(module, "Dimension")
      .def_ro("size", &Dimension::size)
      .def_ro("name", &Dimension::name)
      .def_ro("denotation", &Dimension::denotation);
  nb::class_<ValueInfo>(module, "ValueInfo")
      .def_ro("name", &ValueInfo::name)
      .def_ro("shape", &ValueInfo::shape)
      .def_prop_ro("element", [](const ValueInfo& v) { return DataTypeName(v.type.element); })
      .def_prop_ro(
          "key", [](const ValueInfo& v) { return v.type.is_map() ? DataTypeName(v.type.key) : ""; })
      .def_prop_ro("sequence", [](const ValueInfo& v) { return v.type.sequence; })
      .def_prop_ro("optional", [](const ValueInfo& v) { return v.type.optional; });
  nb::class_<ModelMetadata>(module, "ModelMetadata")
      .def_ro("producer_name", &ModelMetadata::producer_name)
      .def_ro("graph_name", &ModelMetadata::graph_name)
      .def_ro("graph_description", &ModelMetadata::graph_description)
      .def_ro("domain", &ModelMetadata::domain)
      .def_ro("description", &ModelMetadata::description)
      .def_ro("version", &ModelMetadata::version)
      .def_ro("custom_metadata_map", &ModelMetadata::custom);
}

}  // namespace

nb::class_<ModelHolder> DefineSession(nb::module_& module) {
  DefineOptions(module);
  DefineReports(module);
  // Descriptions are returned as copies, since the model may be replaced.
  return nb::class_<ModelHolder>(module, "Session")
      .def(nb::init())
      .def("_load",
           [](ModelHolder& h, const nb::bytes& model, const SessionOptions& options, int device) {
             Load(h, std::as_bytes(std::span(model.c_str(), model.size())), options, device);
           })
      .def("_load", &Load<std::filesystem::path>)
      .def("run", &Run<ToPython>, "output_names"_a.none(), "input_feed"_a.none(),
           "run_options"_a.none() = nb::none(), nb::kw_only(), "state"_a.none() = nb::none(),
           "last_position_only"_a = false,
           "Returns the named outputs, or all of them for None. Other threads run meanwhile.")
      .def("_run_for_values", &Run<AsValue>, "output_names"_a.none(), "input_feed"_a.none(),
           "run_options"_a.none(), "state"_a.none() = nb::none(), "last_position_only"_a = false)
      .def("_inputs", [](const ModelHolder& h) { return h.Get()->session().inputs(); })
      .def("_outputs", [](const ModelHolder& h) { return h.Get()->session().outputs(); })
      .def("_overridable_initializers",
           [](const ModelHolder& h) { return h.Get()->session().overridable_initializers(); })
      .def("get_modelmeta", [](const ModelHolder& h) { return h.Get()->session().metadata(); })
      .def(
          "end_profiling",
          [](const ModelHolder& h) { return h.Get()->session().EndProfiling().native(); },
          "Writes the trace and returns its path, which is empty if profiling was off.");
}

}  // namespace tenon::python
