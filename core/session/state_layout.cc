#include "core/session/state_layout.h"

#include <algorithm>
#include <initializer_list>
#include <map>
#include <set>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "core/framework/feed_outline.h"

namespace tenon {
namespace {

absl::StatusOr<std::map<std::string, std::string>> PairsByName(const ModelInterface& interface) {
  std::map<std::string, std::string> pairs;
  for (const ValueInfo& output : interface.outputs()) {
    for (const auto& spelling : {std::pair("present", "past"),
                                 {"present", "past_key_values"},
                                 {"presents", "past_key_values"}}) {
      const std::string input = absl::StrReplaceAll(output.name, {spelling});
      if (input != output.name && interface.FindInput(input).ok())
        pairs.emplace(input, output.name);
    }
  }
  if (!pairs.empty()) return pairs;
  return InvalidArgument("no output named like \"present\" has an input named like \"past\"; ",
                         "name the pairs that the state is to keep");
}

bool IsNamed(const Dimension& dimension, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) {
    return absl::StrContainsIgnoreCase(dimension.name, word);
  });
}

// Files say which axis is which only by the names of their free dimensions.
void GuessAxes(const ValueInfo& info, const DimensionSizes& sizes, StatePair& pair) {
  std::vector<int> free;
  for (int axis = 0; axis < std::ssize(*info.shape); ++axis) {
    if (!(*info.shape)[axis].size && !sizes.contains(DimensionKey(info, axis)))
      free.push_back(axis);
  }
  const auto take_named = [&](const auto& is_wanted) {
    const auto found =
        std::ranges::find_if(free, [&](int axis) { return is_wanted((*info.shape)[axis]); });
    if (found == free.end()) return kNone;
    const int axis = *found;
    free.erase(found);
    return axis;
  };
  pair.batch_axis =
      take_named([](const Dimension& each) { return IsNamed(each, {"batch", "beam"}); });
  pair.length_axis = take_named(IsNamedAsLength);
  const auto anyhow = [](const Dimension&) { return true; };
  if (pair.batch_axis == kNone && !free.empty() &&
      (free[0] == 0 || free.size() > 1 || pair.length_axis != kNone)) {
    pair.batch_axis = take_named(anyhow);
  }
  if (pair.length_axis == kNone) pair.length_axis = take_named(anyhow);
}

absl::Status FillEmptyShape(const ValueInfo& info, const DimensionSizes& sizes, StatePair& pair) {
  for (int axis = 0; axis < std::ssize(*info.shape); ++axis) {
    const std::optional<int64_t>& declared = (*info.shape)[axis].size;
    const auto given = sizes.find(DimensionKey(info, axis));
    if (axis == pair.length_axis) {
      pair.empty_shape.push_back(0);
    } else if (axis == pair.batch_axis) {
      pair.empty_shape.push_back(1);
    } else if (declared || given != sizes.end()) {
      pair.empty_shape.push_back(declared ? *declared : given->second);
    } else {
      return InvalidArgument("a state needs the size of dimension \"", DimensionKey(info, axis),
                             "\" of input \"", info.name, "\"; give it in dims");
    }
  }
  return At(info.name, ByteSize(info.type.element, pair.empty_shape).status());
}

Memory MemoryOf(const CarriedFeed& carry) {
  return carry.on_device ? Memory::kDevice : Memory::kHost;
}

// Null unless the pair can be appended to in place, beside those that already are.
const CarriedFeed* FindCarry(const SequentialExecutionPlan& plan, const StateLayout& layout,
                             const ValueInfo& info, const StatePair& pair) {
  const auto carry = std::ranges::find(plan.carried, pair.input, &CarriedFeed::input);
  const bool usable =
      carry != plan.carried.end() && carry->fetch == pair.output && carry->length_axis >= 0 &&
      std::max(carry->length_axis, carry->batch_axis) + 1 < std::ssize(*info.shape) &&
      !(*info.shape)[carry->length_axis].size &&
      (layout.cached.empty() ||
       (carry->beam_input == layout.beam_input && MemoryOf(*carry) == layout.memory));
  return usable ? &*carry : nullptr;
}

}  // namespace

bool IsNamedAsLength(const Dimension& dimension) {
  return IsNamed(dimension, {"past", "seq", "len"});
}

absl::StatusOr<StatePair> GuessLayout(const ValueInfo& past, const DimensionSizes& sizes) {
  StatePair pair;
  GuessAxes(past, sizes, pair);
  TENON_RETURN_IF_ERROR(FillEmptyShape(past, sizes, pair));
  return pair;
}

Dims StatePair::ShapeFor(int64_t batch, int64_t length) const {
  Dims shape = empty_shape;
  if (batch_axis != kNone) shape[batch_axis] = batch;
  if (length_axis != kNone) shape[length_axis] = length;
  return shape;
}

bool StateLayout::Feeds(size_t input) const {
  return std::ranges::binary_search(pairs, static_cast<int>(input), {}, &StatePair::input);
}

absl::StatusOr<StateLayout> StateLayout::Of(const ModelInterface& interface,
                                            const SequentialExecutionPlan& plan,
                                            const StateOptions& options) {
  if (options.capacity < 1 || options.capacity > INT32_MAX) {
    return InvalidArgument("a state's capacity must be from 1 to ", INT32_MAX, ", not ",
                           options.capacity);
  }
  DimensionSizes sizes;
  for (const auto& [text, size] : options.dims) {
    TENON_ASSIGN_OR_RETURN(const std::string key, FindDimension(interface.inputs(), text));
    sizes[key] = size;
  }
  std::map<std::string, std::string> names = options.pairs;
  if (names.empty()) {
    TENON_ASSIGN_OR_RETURN(names, PairsByName(interface));
  }

  StateLayout layout = {.capacity = options.capacity};
  std::set<int> outputs;
  for (const auto& [past, present] : names) {
    StatePair& pair = layout.pairs.emplace_back();
    TENON_ASSIGN_OR_RETURN(pair.input, interface.FindInput(past));
    TENON_ASSIGN_OR_RETURN(pair.output, interface.FindOutput(present));
    const ValueInfo& info = interface.inputs()[pair.input];
    if (!info.type.is_tensor() || info.type.element == DataType::kString || !info.shape ||
        std::ssize(*info.shape) > kMaxRank || info.type != interface.outputs()[pair.output].type) {
      return InvalidArgument(
          "a state cannot feed \"", present, "\" back as \"", past,
          "\": they must be tensors of one numeric type, the second of a declared rank");
    }
    if (!outputs.insert(pair.output).second) {
      return InvalidArgument("output \"", present, "\" is in two pairs");
    }
    const CarriedFeed* const carry = FindCarry(plan, layout, info, pair);
    if (carry == nullptr) {
      GuessAxes(info, sizes, pair);
      pair.constant = absl::StrContains(past, "encoder");
      TENON_RETURN_IF_ERROR(FillEmptyShape(info, sizes, pair));
      continue;
    }
    pair.batch_axis = carry->batch_axis;
    pair.length_axis = carry->length_axis;
    pair.slot = static_cast<int>(layout.cached.size());
    TENON_RETURN_IF_ERROR(FillEmptyShape(info, sizes, pair));
    const bool narrows = options.float16_cache && info.type.element == DataType::kFloat32;
    layout.cached.push_back({narrows ? DataType::kFloat16 : info.type.element, pair.empty_shape,
                             pair.batch_axis, pair.length_axis});
    layout.beam_input = carry->beam_input;
    layout.memory = MemoryOf(*carry);
  }
  std::ranges::sort(layout.pairs, {}, &StatePair::input);
  return layout;
}

}  // namespace tenon
