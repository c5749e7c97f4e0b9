#pragma once

#include <memory>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "python/native/value.h"
#include "tenon/session.h"

namespace tenon::python {

struct Feeds {
  NamedValues values;
  std::vector<nb::object> owners;  // Of their elements.
};

// A loaded model, which knows what its feeds must be converted to.
class Model {
 public:
  Model(InferenceSession session, int device_id);

  InferenceSession& session() { return session_; }
  int device_id() const { return device_id_; }

  // No value if the model has no such input, which the request then reports.
  Value Feed(std::string_view name, nb::handle feed) const;

  Feeds FeedAll(nb::handle mapping) const;

  // Throws if `value` is on a device other than the session's.
  void CheckDevice(std::string_view name, const Value& value) const;

 private:
  InferenceSession session_;
  int device_id_;
  std::unordered_map<std::string_view, const ValueInfo*> inputs_;
};

// The base of Python's InferenceSession. Changing its providers replaces the model, so a request
// keeps a reference of its own.
struct ModelHolder {
  std::shared_ptr<Model> model;

  std::shared_ptr<Model> Get() const {
    if (!model) Reject("the session has no model; call InferenceSession.__init__");
    return model;
  }
};

struct StateHolder {
  std::shared_ptr<Model> model;
  State state;
};

// `holder` may be null.
inline State* StateIn(StateHolder* holder) { return holder != nullptr ? &holder->state : nullptr; }

// Adds the class Session, with its options and reports.
nb::class_<ModelHolder> DefineSession(nb::module_& module);

// Adds the memory reports and budgets, and the methods of `session` that concern them.
void DefineMemory(nb::module_& module, nb::class_<ModelHolder>& session);

// Adds the class State, and the method of `session` that makes one.
void DefineState(nb::module_& module, nb::class_<ModelHolder>& session);

// Adds the classes LanguageModel, Conversation and Search.
void DefineGeneration(nb::module_& module);

// Adds the class Binding.
void DefineBinding(nb::module_& module);

}  // namespace tenon::python
