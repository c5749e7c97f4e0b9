#include "python/native/model.h"

#include <string>
#include <utility>

#include "python/native/arrays.h"

namespace tenon::python {

Model::Model(InferenceSession session, int device_id)
    : session_(std::move(session)), device_id_(device_id) {
  for (const auto* inputs : {&session_.inputs(), &session_.overridable_initializers()}) {
    for (const ValueInfo& input : *inputs) inputs_.emplace(input.name, &input);
  }
}

Value Model::Feed(std::string_view name, nb::handle feed) const {
  const auto found = inputs_.find(name);
  if (found == inputs_.end()) return {};
  Value value = FromFeed(feed, *found->second);
  CheckDevice(name, value);
  return value;
}

void Model::CheckDevice(std::string_view name, const Value& value) const {
  if (value.device_id == device_id_ || !value.value.is_tensor() ||
      value.value.memory() == Memory::kHost) {
    return;
  }
  Reject("\"" + std::string(name) + "\" is on device " + std::to_string(value.device_id) +
         ", but the session uses device " + std::to_string(device_id_));
}

}  // namespace tenon::python
