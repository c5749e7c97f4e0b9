#pragma once

#include <cmath>

namespace tenon {

enum class Interpolation { kNearest, kLinear, kCubic };

// How far a sample reaches to either side.
constexpr int ReachOf(Interpolation mode) { return mode == Interpolation::kCubic ? 2 : 1; }

inline constexpr float kUsualCubicCoefficient = -0.75F;

// The weight of an element at this distance. Not for kNearest.
inline double WeightAt(Interpolation mode, double distance, double a = kUsualCubicCoefficient) {
  const double t = std::abs(distance);
  if (t >= ReachOf(mode)) return 0;
  if (mode == Interpolation::kLinear) return 1 - t;
  return t <= 1 ? ((a + 2) * t - (a + 3)) * t * t + 1 : a * (((t - 5) * t + 8) * t - 4);
}

}  // namespace tenon
