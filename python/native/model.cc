#include "python/native/model.h"

#include <nanobind/stl/string.h>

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

Feeds Model::FeedAll(nb::handle mapping) const {
  nb::dict given;
  if (nb::isinstance<nb::dict>(mapping)) {
    given = nb::borrow<nb::dict>(mapping);
  } else if (nb::hasattr(mapping, "keys")) {
    given.update(mapping);
  } else {
    Reject("input_feed must be a dict from input names to arrays, not " +
           std::string(nb::inst_name(mapping).c_str()));
  }
  Feeds feeds;
  feeds.owners.reserve(given.size());
  for (const auto [key, feed] : given) {
    std::string name;
    if (!nb::try_cast(key, name)) {
      Reject("an input's name must be a str, not " + std::string(nb::repr(key).c_str()));
    }
    Value value = Feed(name, nb::borrow(feed));
    feeds.owners.push_back(std::move(value.owner));
    feeds.values.emplace(std::move(name), std::move(value.value));
  }
  return feeds;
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
