// What the queries, keys and values of an attention were before they were scaled, transposed,
// repeated and appended to a past.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "core/optimizer/rewriter.h"

namespace tenon {

// All the scalar factors of the scores, wherever the graph applies them.
class Scale {
 public:
  // If `node` multiplies or divides its input `position` by a scalar, takes that in. The scalar is
  // a constant, or arithmetic on shapes.
  bool Absorb(const Rewriter& rewriter, const Node& node, int position);
  // The same for the maker of `id`. Gives the value that it scales, or kOmitted.
  ValueId Undo(const Rewriter& rewriter, ValueId id);

  // Emits the product of `query` and those factors that are not constant.
  ValueId ApplyComputedFactors(Rewriter& rewriter, ValueId query) const;

  struct Computed {
    ValueId value = kOmitted;
    bool divides = false;
    int rank = 0;
  };
  double constant = 1;
  std::vector<Computed> computed;
};

// Which axis of a tensor is the batch, the head, the position and the element of a head.
using HeadAxes = std::array<int64_t, 4>;
inline constexpr HeadAxes kUsualAxes = {0, 1, 2, 3};

// Keys or values.
struct Operand {
  struct Check {
    std::string_view purpose;
    std::vector<Assumption> assumptions;  // The first is of the queries, and lacks its value.
  };

  ValueId value = kOmitted;
  HeadAxes axes = kUsualAxes;
  bool transposed = false;  // On the way, as a tensor of four axes.
  bool repeated = false;
  bool shared = false;  // Whether something else reads a value on the way.
  std::vector<Check> checks;
};

// Follows `id`, which has those `axes`, back to its source. Takes in factors if given a `scale`.
Operand TraceOperand(Rewriter& rewriter, ValueId id, const HeadAxes& axes, Scale* scale);

// The inputs of Concat(Gather(past, beams), fresh), for the keys and for the values.
struct Cache {
  std::array<ValueId, 2> fresh;
  std::array<ValueId, 2> pasts;
  ValueId beams = kOmitted;
};

// If tenon.Attention can make both operands itself, as its presents. Notes why it nearly can.
std::optional<Cache> MatchCache(Rewriter& rewriter, const Operand& key, const Operand& value);

}  // namespace tenon
