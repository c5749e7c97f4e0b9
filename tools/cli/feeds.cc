#include "tools/cli/feeds.h"

#include <algorithm>
#include <map>
#include <random>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/common/shape.h"
#include "core/common/status.h"
#include "core/framework/feed_outline.h"
#include "core/graph/test_data.h"
#include "tools/cli/numpy.h"
#include "tools/perf_inputs.h"
#include "tools/test_case.h"

namespace tenon::cli {
namespace {

namespace fs = std::filesystem;

template <typename... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  throw Error(ErrorCode::kInvalidArgument, absl::StrCat(parts...));
}

class FeedReader {
 public:
  FeedReader(std::span<const ValueInfo> required, std::span<const ValueInfo> overridable)
      : required_(required) {
    for (const auto list : {required, overridable}) {
      for (const ValueInfo& input : list) types_[input.name] = input.type;
    }
  }

  Feeds Read(std::span<const std::string> arguments) && {
    for (const std::string& argument : arguments) {
      const auto [name, file] = Split(argument);
      feeds_.files.push_back(file);
      switch (ValueOrThrow(FormatOf(file))) {
        case NumpyFormat::kNpy:
          Add(name.empty() ? Guess(file) : name, ValueOrThrow(ReadNpy(file)), file);
          break;
        case NumpyFormat::kNpz:
          AddArchive(name, file);
          break;
        case NumpyFormat::kNone:
          AddProto(name, file);
          break;
      }
    }
    return std::move(feeds_);
  }

 private:
  // Both a name and a path may contain '='.
  std::pair<std::string, fs::path> Split(const std::string& argument) const {
    const size_t first = argument.find('=');
    for (size_t at = first; at != std::string::npos; at = argument.find('=', at + 1)) {
      std::string name = argument.substr(0, at);
      if (types_.contains(name)) return {std::move(name), argument.substr(at + 1)};
    }
    std::error_code ignored;
    if (first != std::string::npos && !fs::exists(argument, ignored)) {
      RefuseName(argument, argument.substr(0, first));
    }
    return {"", argument};
  }

  // Empty if the file's name does not tell.
  std::string Guess(const fs::path& file) const {
    std::string stem = file.stem();
    if (types_.contains(stem)) return stem;
    for (size_t i = 0; i < required_.size(); ++i) {
      if (required_.size() == 1 || absl::EqualsIgnoreCase(stem, absl::StrCat("input_", i))) {
        return required_[i].name;
      }
    }
    return "";
  }

  void AddArchive(const std::string& name, const fs::path& file) {
    const NamedValues arrays = ValueOrThrow(ReadNpz(file));
    if (arrays.empty()) Refuse(file.native(), ": holds no array");
    if (arrays.size() == 1 && !(name.empty() && types_.contains(arrays.begin()->first))) {
      Add(name.empty() ? Guess(file) : name, arrays.begin()->second, file);
    } else if (name.empty()) {
      for (const auto& [key, array] : arrays) Add(key, array, file);
    } else if (arrays.contains(name)) {
      Add(name, arrays.at(name), file);
    } else {
      Refuse(file.native(), ": holds ", arrays.size(), " arrays, and none is \"", name, "\"");
    }
  }

  void AddProto(const std::string& given, const fs::path& file) {
    if (!absl::EqualsIgnoreCase(file.extension().native(), ".pb")) {
      Refuse(file.native(), ": is not an .npy, .npz or .pb file; numpy.save writes the first");
    }
    std::string name = given.empty() ? Guess(file) : given;
    const ValueType type = name.empty() ? ValueType() : types_.at(name);
    const StoredValue stored = ValueOrThrow(ReadValueFile(file, type));
    if (given.empty() && types_.contains(stored.name)) name = stored.name;
    Add(name, ToValue(stored, type.element), file);
  }

  void Add(const std::string& name, OrtValue value, const fs::path& file) {
    if (name.empty()) {
      Refuse(file.native(), ": say which input it is for, as NAME=", file.native(),
             "; the model has ", Names());
    }
    if (!types_.contains(name)) RefuseName(file.native(), name);
    if (!feeds_.values.emplace(name, std::move(value)).second) {
      Refuse(file.native(), ": input \"", name, "\" is given twice");
    }
  }

  [[noreturn]] void RefuseName(std::string_view place, std::string_view name) const {
    Refuse(place, ": the model has no input \"", name, "\"; it has ", Names());
  }

  std::string Names() const {
    if (required_.empty()) return "none";
    return absl::StrJoin(required_, ", ",
                         [](std::string* out, const ValueInfo& input) { *out += input.name; });
  }

  std::span<const ValueInfo> required_;
  std::map<std::string, ValueType> types_;  // Of all that may be fed.
  Feeds feeds_;
};

void AddSizesOfFeeds(const InferenceSession& session, const NamedValues& feeds, Sizes& sizes) {
  for (const ValueInfo& input : session.inputs()) {
    const auto feed = feeds.find(input.name);
    if (feed == feeds.end() || !feed->second.is_tensor() || !input.shape) continue;
    const std::span<const int64_t> shape = feed->second.shape();
    for (size_t i = 0; i < std::min(shape.size(), input.shape->size()); ++i) {
      sizes.emplace(DimensionKey(input, i), shape[i]);
    }
  }
}

}  // namespace

Feeds ReadFeeds(std::span<const ValueInfo> required, std::span<const ValueInfo> overridable,
                std::span<const std::string> arguments) {
  return FeedReader(required, overridable).Read(arguments);
}

Sizes ParseDims(std::span<const ValueInfo> inputs, std::span<const std::string> arguments) {
  Sizes sizes;
  for (const std::string& dim : arguments) {
    const size_t at = dim.find_last_of("=:");
    int64_t size = 0;
    if (at == std::string::npos || !absl::SimpleAtoi(dim.substr(at + 1), &size) || size < 0) {
      Refuse("--dim ", dim, ": expected NAME=N, where N is a whole number from 0 up");
    }
    const absl::StatusOr<std::string> key = FindDimension(inputs, dim.substr(0, at));
    if (!key.ok()) Refuse("--dim ", dim, ": ", key.status().message());
    if (sizes.emplace(*key, size).first->second != size) {
      Refuse("--dim ", dim, ": \"", *key, "\" is given two sizes");
    }
  }
  return sizes;
}

NamedShapes ParseShapes(std::span<const std::string> arguments) {
  NamedShapes shapes;
  for (const std::string& argument : arguments) {
    const size_t at = argument.find_last_of("=:");
    std::vector<int64_t> shape;
    bool valid = at != std::string::npos;
    for (const std::string_view size :
         absl::StrSplit(std::string_view(argument).substr(at + 1), absl::ByAnyChar("xX, []()"),
                        absl::SkipEmpty())) {
      valid &= absl::SimpleAtoi(size, &shape.emplace_back()) && shape.back() >= 0;
    }
    if (!valid) Refuse("--shape ", argument, ": expected NAME=SIZES, such as x=1x3x224x224");
    const std::string name(absl::StripAsciiWhitespace(std::string_view(argument).substr(0, at)));
    if (shapes.emplace(name, shape).first->second != shape) {
      Refuse("--shape ", argument, ": \"", name, "\" is given two shapes");
    }
  }
  return shapes;
}

std::vector<std::string> MakeMissingFeeds(const InferenceSession& session,
                                          std::span<const std::string> dims, NamedValues& feeds) {
  Sizes sizes = ParseDims(session.inputs(), dims);
  AddSizesOfFeeds(session, feeds, sizes);
  // NOLINTNEXTLINE(bugprone-random-generator-seed): every run should get the same numbers.
  std::mt19937_64 random;
  std::vector<std::string> made;
  for (const ValueInfo& input : session.inputs()) {
    if (feeds.contains(input.name) || input.type.optional) continue;
    const bool numbers =
        !input.type.sequence && !input.type.is_map() && input.type.element != DataType::kString;
    if (!numbers || !input.shape) {
      Refuse("cannot make input \"", input.name, "\", which ",
             numbers ? "has no declared shape" : absl::StrCat("is ", input.type), "; give it as ",
             input.name, "=FILE");
    }
    std::vector<int64_t> shape;
    for (const Dimension& dim : *input.shape) {
      const auto size = sizes.find(DimensionKey(input, shape.size()));
      shape.push_back(dim.size.value_or(size == sizes.end() ? 1 : size->second));
    }
    feeds[input.name] = GenerateTensor(input.type.element, shape, random);
    made.push_back(input.name);
  }
  return made;
}

}  // namespace tenon::cli
