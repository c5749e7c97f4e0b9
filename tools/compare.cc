#include "tools/compare.h"

#include <algorithm>
#include <cmath>
#include <concepts>
#include <span>
#include <type_traits>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/common/dispatch.h"
#include "core/common/shape.h"
#include "core/common/status.h"
#include "core/common/tiny_types.h"

namespace tenon {
namespace {

std::string Describe(const OrtValue& value) {
  if (!value.has_value()) return "nothing";
  if (value.is_tensor()) return absl::StrCat(value.type(), ToString(value.shape()));
  if (value.is_map()) return absl::StrCat("a map to ", Describe(value.map_values()));
  return absl::StrCat("a sequence of ", value.elements().size(), " ", value.type(), " tensors");
}

// Floats become double. Integers stay exact, and print as numbers.
template <typename T>
auto Widen(T element) {
  if constexpr (std::is_same_v<T, std::string_view>) {
    return element;
  } else if constexpr (std::is_integral_v<T>) {
    return +element;
  } else {
    return hwy::ConvertScalarTo<double>(element);
  }
}

bool Matches(std::integral auto actual, std::integral auto expected, const Tolerance& /*unused*/) {
  return actual == expected;
}

bool Matches(std::string_view actual, std::string_view expected, const Tolerance& /*unused*/) {
  return actual == expected;
}

bool Matches(double actual, double expected, const Tolerance& tolerance) {
  if (tolerance.clamp_to_pixels) actual = std::clamp(actual, 0.0, 255.0);
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(expected)) return actual == expected;
  return std::abs(actual - expected) <=
         tolerance.absolute + tolerance.relative * std::abs(expected);
}

std::string Print(std::integral auto element) { return absl::StrCat(element); }
std::string Print(std::string_view element) { return absl::StrCat("\"", element, "\""); }
std::string Print(double element) { return absl::StrFormat("%.9g", element); }

template <typename T>
std::string ElementDifference(std::span<const T> actual, std::span<const T> expected,
                              const Tolerance& tolerance) {
  size_t count = 0;
  size_t first = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (!Matches(Widen(actual[i]), Widen(expected[i]), tolerance) && count++ == 0) first = i;
  }
  if (count == 0) return "";
  return absl::StrCat(count, " of ", expected.size(), " elements differ; element ", first, " is ",
                      Print(Widen(actual[first])), ", expected ", Print(Widen(expected[first])));
}

std::vector<double> Decoded(const OrtValue& tiny) {
  std::vector<double> numbers(tiny.byte_size());
  for (size_t i = 0; i < numbers.size(); ++i)
    numbers[i] = DecodeTiny(tiny.type(), static_cast<const uint8_t*>(tiny.data())[i]);
  return numbers;
}

}  // namespace

std::string Difference(const OrtValue& actual, const OrtValue& expected,
                       const Tolerance& tolerance) {
  if (Describe(actual) != Describe(expected)) {
    return absl::StrCat("got ", Describe(actual), ", expected ", Describe(expected));
  }
  if (expected.is_map()) {
    const std::string keys = Difference(actual.map_keys(), expected.map_keys(), tolerance);
    return keys.empty() ? Difference(actual.map_values(), expected.map_values(), tolerance)
                        : absl::StrCat("keys: ", keys);
  }
  if (expected.is_tensor() && expected.type() == DataType::kString) {
    return ElementDifference<std::string_view>(actual.strings(), expected.strings(), tolerance);
  }
  if (expected.is_tensor() && IsTiny(expected.type())) {
    return ElementDifference<double>(Decoded(actual), Decoded(expected), tolerance);
  }
  if (expected.is_tensor()) {
    return ValueOrThrow(
        Dispatch(AllTypes(), expected.type(), [&]<typename T>() -> absl::StatusOr<std::string> {
          return ElementDifference(actual.values<const T>(), expected.values<const T>(), tolerance);
        }));
  }
  for (size_t i = 0; expected.is_sequence() && i < expected.elements().size(); ++i) {
    const std::string difference =
        Difference(actual.elements()[i], expected.elements()[i], tolerance);
    if (!difference.empty()) return absl::StrCat("tensor ", i, ": ", difference);
  }
  return "";
}

std::string DifferenceFromDeclared(const OrtValue& actual, const ValueInfo& declared) {
  if (!actual.is_tensor() || !declared.shape) return "";
  const auto fits = [](int64_t size, const Dimension& dim) {
    return dim.size.value_or(size) == size;
  };
  if (std::ranges::equal(actual.shape(), *declared.shape, fits)) return "";
  const auto print = [](std::string* out, const Dimension& dim) {
    absl::StrAppend(out, dim.size ? absl::StrCat(*dim.size) : "?");
  };
  return absl::StrCat("got ", Describe(actual), ", but the model declares [",
                      absl::StrJoin(*declared.shape, ",", print), "]");
}

std::string RunAndCompare(const InferenceSession& session, const NamedValues& inputs,
                          const NamedValues& expected, const Tolerance& tolerance) {
  if (expected.empty()) return "there is no expected output, such as output_0.pb";
  std::vector<std::string> names;
  for (const auto& [name, value] : expected) names.push_back(name);
  const std::vector<OrtValue> results = session.Run(inputs, names);
  for (size_t i = 0; i < names.size(); ++i) {
    std::string difference = Difference(results[i], expected.at(names[i]), tolerance);
    for (const ValueInfo& declared : session.outputs()) {
      if (difference.empty() && declared.name == names[i]) {
        difference = DifferenceFromDeclared(results[i], declared);
      }
    }
    if (!difference.empty()) return absl::StrCat("output \"", names[i], "\": ", difference);
  }
  return "";
}

}  // namespace tenon
