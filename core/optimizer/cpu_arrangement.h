// Rewrites into operators that only the CPU has. They come last, and are never saved.
#pragma once

#include "core/graph/graph.h"

namespace tenon {

// Lays images out as [N,H,W,C] from one convolution to the next.
void PutChannelsLast(Model& model);

// Makes one product of those that multiply one value by low-bit weights, such as Q, K and V.
void PutProductsAbreast(Model& model);

inline void ArrangeForCpu(Model& model) {
  PutChannelsLast(model);
  PutProductsAbreast(model);
}

}  // namespace tenon
