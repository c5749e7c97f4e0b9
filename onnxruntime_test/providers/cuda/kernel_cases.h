// Compares our own CUDA kernels with the CPU provider, under the shim or on a GPU.
#pragma once

#include <ostream>
#include <span>
#include <string_view>

#include "core/framework/provider.h"

namespace tenon::test {

struct KernelCases {
  std::string_view name;  // Fit to be a test's name.
  // Reports each difference as a failure of the running test.
  void (*check)(const DeviceProvider& device);

  friend void PrintTo(const KernelCases& cases, std::ostream* out) { *out << cases.name; }
};

std::span<const KernelCases> AllKernelCases();

}  // namespace tenon::test
