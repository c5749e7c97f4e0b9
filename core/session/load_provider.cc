#include "core/session/load_provider.h"

#include <dlfcn.h>

namespace tenon {

absl::StatusOr<std::unique_ptr<DeviceProvider>> LoadDeviceProvider(
    const ProviderOptions& provider) {
  using Result = absl::StatusOr<std::unique_ptr<DeviceProvider>>;
  using Make = void(const decltype(provider.options)&, Result*);

  // Never closed: a tensor's deleter lives in it, and may outlive every session.
  const std::string file = absl::StrCat("libtenon_", provider.name, ".so");
  void* const library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const make = library != nullptr ? dlsym(library, "TenonMakeProvider") : nullptr;
  if (make == nullptr) {
    return absl::UnavailableError(
        absl::StrCat("cannot load the ", provider.name, " provider: ", dlerror()));
  }
  Result result;
  reinterpret_cast<Make*>(make)(provider.options, &result);
  return result;
}

}  // namespace tenon
