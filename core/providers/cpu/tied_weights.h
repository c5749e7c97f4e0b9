// Keeps a matrix that several nodes read in one form, as with a language model's embedding table
// and output layer. It is packed if all are products that agree or gathers of rows; else not at
// all.
#pragma once

#include <cstdint>
#include <optional>

#include "core/framework/kernel.h"
#include "core/providers/cpu/gemm.h"

namespace tenon::cpu {

// For a float product: its packed B, or null if B is to be read as it is.
const Weight* PackFactor(const KernelInfo& info);

struct PackedTable {
  void ReadRow(int64_t row, float* out) const;

  const Weight* weight;
  PackedShape shape;
  bool transposed;
};

// For a Gather: its data, if a product has that packed.
std::optional<PackedTable> PackTable(const KernelInfo& info);

// For a Gather: its data, if that is to stay in its file. Else null.
ConstantPtr TableOnDisk(const KernelInfo& info);

}  // namespace tenon::cpu
