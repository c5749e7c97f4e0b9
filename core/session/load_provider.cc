#include "core/session/load_provider.h"

#include <dlfcn.h>

namespace tenon {
namespace {

// Never closed: a tensor's deleter lives in it, and may outlive every session.
void* OpenLibrary(std::string_view provider) {
  return dlopen(absl::StrCat("libtenon_", provider, ".so").c_str(), RTLD_NOW | RTLD_LOCAL);
}

}  // namespace

bool CanLoadProvider(std::string_view name) { return OpenLibrary(name) != nullptr; }

absl::StatusOr<std::unique_ptr<DeviceProvider>> LoadDeviceProvider(
    const ProviderOptions& provider) {
  using Result = absl::StatusOr<std::unique_ptr<DeviceProvider>>;
  using Make = void(const decltype(provider.options)&, Result*);

  void* const library = OpenLibrary(provider.name);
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
