// The Highway loops of the normalizations, for float and for double.
#pragma once

#include <cstdint>

#include "core/ops/normalization.h"
#include "core/providers/cpu/elementwise_loops.h"
#include "tenon/data_type.h"

namespace tenon::cpu {

// A matrix whose columns are normalized each on its own. Strides are between rows, in elements.
struct Panel {
  const void* in;
  int64_t in_stride;
  void* out;
  int64_t out_stride;
  int64_t rows;
  int64_t columns;
};

struct RowStatistics {
  double mean;
  double inverse_deviation;
};

// The operands are a dense row, its scale and its bias. May run in place.
using RowLoop = RowStatistics (*)(const Run& run, float epsilon);

struct NormalizationLoops {
  RowLoop ForRows(bool centres) const { return centres ? standardize : divide_by_rms; }

  // May run in place.
  void (*softmax)(const Panel& panel, bool log);
  // Rows are channels. May not run in place.
  void (*lrn)(const Panel& panel, const LrnWindow& window);
  RowLoop standardize;
  RowLoop divide_by_rms;  // As though the mean were zero.
};

NormalizationLoops NormalizationLoopsFor(DataType type);

}  // namespace tenon::cpu
