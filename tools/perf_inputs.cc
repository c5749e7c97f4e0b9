#include "tools/perf_inputs.h"

#include <algorithm>
#include <optional>
#include <random>
#include <set>
#include <span>
#include <type_traits>

#include "absl/strings/str_join.h"
#include "core/common/dispatch.h"
#include "core/common/log.h"
#include "core/common/shape.h"
#include "core/common/status.h"
#include "tools/test_case.h"

namespace tenon {
namespace {

// The size that -f or -F gives a free dimension.
std::optional<int64_t> ChosenSize(const Dimension& dim, const InputOptions& options) {
  if (dim.size) return std::nullopt;
  if (options.size_by_name.contains(dim.name)) return options.size_by_name.at(dim.name);
  const auto found = options.size_by_denotation.find(dim.denotation);
  if (found == options.size_by_denotation.end()) return std::nullopt;
  return found->second;
}

void CheckNames(const InferenceSession& session, const InputOptions& options) {
  std::set<std::string> inputs;
  auto unused_names = options.size_by_name;
  auto unused_denotations = options.size_by_denotation;
  for (const ValueInfo& input : session.inputs()) {
    inputs.insert(input.name);
    for (const Dimension& dim : input.shape.value_or(std::vector<Dimension>())) {
      if (dim.size) continue;
      unused_names.erase(dim.name);
      unused_denotations.erase(dim.denotation);
    }
  }
  // Only a warning, since scripts pass one list of sizes to many models.
  for (const auto& unused : {unused_names, unused_denotations}) {
    for (const auto& [name, size] : unused) {
      Log(Severity::kWarning, "no input has a free dimension \"", name, "\"");
    }
  }
  for (const NamedShapes& group : options.groups) {
    for (const auto& [name, shape] : group) {
      if (inputs.contains(name)) continue;
      ThrowIfError(InvalidArgument("--data_shape: the model has no input \"", name, "\"; it has ",
                                   absl::StrJoin(inputs, ", ")));
    }
  }
}

std::vector<int64_t> ShapeFor(const ValueInfo& input, const NamedShapes& group,
                              const InputOptions& options) {
  if (group.contains(input.name)) return group.at(input.name);
  if (!input.shape) {
    ThrowIfError(InvalidArgument("-I: the model gives no shape for input \"", input.name,
                                 "\"; use --data_shape"));
  }
  std::vector<int64_t> shape;
  for (const Dimension& dim : *input.shape) {
    shape.push_back(ChosenSize(dim, options).value_or(dim.size.value_or(1)));
  }
  return shape;
}

std::vector<NamedValues> Generate(const InferenceSession& session, const InputOptions& options) {
  std::mt19937_64 random(options.seed < 0 ? std::random_device()() : options.seed);
  std::vector<NamedValues> requests;
  for (const NamedShapes& group :
       options.groups.empty() ? std::vector<NamedShapes>(1) : options.groups) {
    NamedValues& feeds = requests.emplace_back();
    for (const ValueInfo& input : session.inputs()) {
      if (input.type.optional && !group.contains(input.name)) continue;
      if (input.type.sequence || input.type.is_map() || input.type.element == DataType::kString) {
        ThrowIfError(InvalidArgument("-I makes only tensors of numbers, but input \"", input.name,
                                     "\" is ", input.type, "; use a data set"));
      }
      feeds[input.name] =
          GenerateTensor(input.type.element, ShapeFor(input, group, options), random);
    }
  }
  return requests;
}

bool HasChosenSizes(const NamedValues& feeds, const InferenceSession& session,
                    const InputOptions& options) {
  return std::ranges::all_of(session.inputs(), [&](const ValueInfo& input) {
    const auto feed = feeds.find(input.name);
    if (feed == feeds.end() || !feed->second.is_tensor() || !input.shape) return true;
    const std::span<const int64_t> shape = feed->second.shape();
    for (size_t i = 0; i < std::min(shape.size(), input.shape->size()); ++i) {
      if (ChosenSize((*input.shape)[i], options).value_or(shape[i]) != shape[i]) return false;
    }
    return true;
  });
}

bool HasShapes(const NamedValues& feeds, const NamedShapes& group) {
  return std::ranges::all_of(group, [&](const auto& wanted) {
    const auto feed = feeds.find(wanted.first);
    return feed != feeds.end() && feed->second.is_tensor() &&
           std::ranges::equal(feed->second.shape(), wanted.second);
  });
}

std::vector<NamedValues> Read(const InferenceSession& session, const std::filesystem::path& model,
                              const InputOptions& options) {
  const auto fail = [&](const auto&... parts) {
    ThrowIfError(InvalidArgument(model.string(), ": no data set beside the model", parts...,
                                 "; -I generates inputs"));
  };
  std::vector<NamedValues> stored;
  for (const std::filesystem::path& data_set : TestCaseOf(model).data_sets) {
    stored.push_back(ReadInputs(data_set, session));
  }
  if (stored.empty()) fail();
  std::erase_if(stored,
                [&](const NamedValues& feeds) { return !HasChosenSizes(feeds, session, options); });
  if (stored.empty()) fail(" has the sizes of -f and -F");
  if (options.groups.empty()) return stored;

  std::vector<NamedValues> requests;
  for (const NamedShapes& group : options.groups) {
    const auto found =
        std::ranges::find_if(stored, [&](const auto& feeds) { return HasShapes(feeds, group); });
    if (found == stored.end())
      fail(" has the shapes of --data_shape's group ", requests.size() + 1);
    requests.push_back(*found);
  }
  return requests;
}

}  // namespace

OrtValue GenerateTensor(DataType type, const std::vector<int64_t>& shape, std::mt19937_64& random) {
  OrtValue tensor = OrtValue::Allocate(type, shape);
  ThrowIfError(Dispatch(AllTypes(), type, [&]<typename T>() {
    std::ranges::generate(tensor.values<T>(), [&] {
      if constexpr (std::is_integral_v<T>) {
        return T();
      } else {
        return hwy::ConvertScalarTo<T>(std::uniform_real_distribution<float>()(random));
      }
    });
    return absl::OkStatus();
  }));
  return tensor;
}

std::vector<NamedValues> MakeRequests(const InferenceSession& session,
                                      const std::filesystem::path& model,
                                      const InputOptions& options) {
  CheckNames(session, options);
  return options.generate ? Generate(session, options) : Read(session, model, options);
}

}  // namespace tenon
