#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <gsl/util>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "python/native/device.h"
#include "python/native/interrupt.h"
#include "python/native/model.h"

namespace tenon::python {
namespace {

// An IoBinding, with the Python objects that own its tensors.
class Binding {
 public:
  explicit Binding(const ModelHolder& holder) : model_(holder.Get()), binding_(model_->session()) {}

  void BindInput(const std::string& name, nb::handle feed) {
    Value value = model_->Feed(name, feed);
    Idle().BindInput(name, value.value);
    inputs_[name] = std::move(value);
  }

  void BindOutputTo(const std::string& name, const Value& tensor) {
    if (!tensor.writable) Reject("output \"" + name + "\" cannot go to a read-only array");
    model_->CheckDevice(name, tensor);
    Add({.name = name, .tensor = tensor});
  }

  void BindOutput(const std::string& name, bool on_device) {
    Add({.name = name, .memory = on_device ? Memory::kDevice : Memory::kHost});
  }

  void ClearInputs() {
    Idle() = IoBinding(model_->session());
    for (const Output& output : outputs_) Apply(output);
    inputs_.clear();
  }

  void ClearOutputs() {
    Idle() = IoBinding(model_->session());
    for (const auto& [name, input] : inputs_) binding_.BindInput(name, input.value);
    outputs_.clear();
  }

  void SynchronizeInputs() {
    Exclusively([&] {
      for (const auto& [name, input] : inputs_) WaitForProducer(input);
    });
  }

  void Run(const ModelHolder& holder, const Termination* termination, StateHolder* state,
           bool last_position_only) {
    const std::shared_ptr<Model> model = holder.Get();
    Exclusively([&] {
      Interruptible(termination).Run([&](RunOptions options) {
        options.state = StateIn(state);
        options.last_position_only = last_position_only;

        model->session().Run(binding_, options);
      });
    });
  }

  // In the order in which they were first bound.
  std::vector<Value> Outputs() {
    std::vector<Value> values;
    values.reserve(outputs_.size());
    for (const Output& output : outputs_) {
      values.push_back(output.tensor.value.has_value() ? output.tensor
                                                       : Value{.value = Idle().output(output.name),
                                                               .device_id = model_->device_id()});
    }
    return values;
  }

 private:
  struct Output {
    std::string name;
    Value tensor;  // Without one, each run makes a value in `memory`.
    Memory memory = Memory::kHost;
  };

  IoBinding& Idle() {
    if (busy_) Reject("the IOBinding is in use by a request; give each thread its own");
    return binding_;
  }

  // For work that releases the GIL, which is otherwise all that guards a binding.
  template <typename Work>
  void Exclusively(const Work& work) {
    Idle();
    busy_ = true;
    const auto release = gsl::finally([this] { busy_ = false; });
    work();
  }

  void Apply(const Output& output) {
    if (output.tensor.value.has_value()) {
      Idle().BindOutput(output.name, output.tensor.value);
    } else {
      Idle().BindOutput(output.name, output.memory);
    }
  }

  void Add(Output output) {
    Apply(output);
    const auto found = std::ranges::find(outputs_, output.name, &Output::name);
    (found == outputs_.end() ? outputs_.emplace_back() : *found) = std::move(output);
  }

  std::shared_ptr<Model> model_;
  IoBinding binding_;
  std::map<std::string, Value> inputs_;
  std::vector<Output> outputs_;
  bool busy_ = false;
};

}  // namespace

void DefineBinding(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<Binding>(module, "Binding")
      .def(nb::init<const ModelHolder&>(), "session"_a)
      .def("bind_cpu_input", &Binding::BindInput, "name"_a, "arr_on_cpu"_a.none())
      .def("bind_ortvalue_input", &Binding::BindInput, "name"_a, "ortvalue"_a)
      .def("bind_ortvalue_output", &Binding::BindOutputTo, "name"_a, "ortvalue"_a)
      .def("clear_binding_inputs", &Binding::ClearInputs)
      .def("clear_binding_outputs", &Binding::ClearOutputs)
      .def("synchronize_inputs", &Binding::SynchronizeInputs)
      .def("_bind_new_output", &Binding::BindOutput)
      .def("_outputs", &Binding::Outputs)
      .def("_run", &Binding::Run, "session"_a, "run_options"_a.none(), "state"_a.none(),
           "last_position_only"_a);
}

}  // namespace tenon::python
