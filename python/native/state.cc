#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <string>
#include <utility>
#include <vector>

#include "python/native/arrays.h"
#include "python/native/gil.h"
#include "python/native/model.h"

namespace tenon::python {
namespace {

using nb::literals::operator""_a;

template <typename Work>
auto WithoutGil(Work work) {
  const ReleasedGil released;
  return work();
}

void Load(StateHolder& holder, nb::handle pasts) {
  const Feeds feeds = holder.model->FeedAll(pasts);
  WithoutGil([&] { holder.state.Load(feeds.values); });
}

nb::dict Read(const StateHolder& holder) {
  nb::dict arrays;
  for (auto& [name, value] : WithoutGil([&] { return holder.state.Read(); })) {
    arrays[nb::cast(name)] = ToPython(Value{std::move(value)});
  }
  return arrays;
}

}  // namespace

void DefineState(nb::module_& module, nb::class_<ModelHolder>& session) {
  nb::class_<StateHolder>(module, "State", "What a model carries from one request to the next.")
      .def_prop_ro("length", [](const StateHolder& h) { return h.state.length(); })
      .def_prop_ro("batch", [](const StateHolder& h) { return h.state.batch(); })
      .def_prop_ro("capacity", [](const StateHolder& h) { return h.state.capacity(); })
      .def_prop_ro("nbytes", [](const StateHolder& h) { return h.state.bytes(); })
      .def_prop_ro("inputs", [](const StateHolder& h) { return h.state.inputs(); })
      .def_prop_ro("copied_inputs", [](const StateHolder& h) { return h.state.copied_inputs(); })
      .def(
          "reset", [](StateHolder& h) { h.state.Reset(); },
          "Empties it, and returns its memory to the system.")
      .def("load", &Load, "pasts"_a, "Starts from copies of these arrays, one for each input.")
      .def("read", &Read, "A copy of what it holds, by input.")
      .def(
          "rewind",
          [](StateHolder& h, int64_t length) { WithoutGil([&] { h.state.Rewind(length); }); },
          "length"_a, "Forgets all but the first `length` positions.")
      .def(
          "reorder",
          [](StateHolder& h, const std::vector<int64_t>& sources) {
            WithoutGil([&] { h.state.Reorder(sources); });
          },
          "sources"_a, "Sequence i becomes what sequence `sources[i]` was.")
      .def(
          "fork",
          [](const StateHolder& h) {
            return StateHolder{h.model, WithoutGil([&] { return h.state.Fork(); })};
          },
          "An independent copy.");
  session.def("_create_state", [](const ModelHolder& holder, int64_t capacity, bool float16_cache,
                                  const decltype(StateOptions::pairs)& pairs,
                                  const decltype(StateOptions::dims)& dims) {
    const std::shared_ptr<Model> model = holder.Get();
    return StateHolder{model, model->session().CreateState({capacity, float16_cache, pairs, dims})};
  });
}

}  // namespace tenon::python
