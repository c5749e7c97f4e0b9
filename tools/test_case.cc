#include "tools/test_case.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <span>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "core/common/status.h"
#include "core/framework/ort_value.h"
#include "core/graph/test_data.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

std::string LowerCase(const fs::path& path) { return absl::AsciiStrToLower(path.string()); }

// False for a broken link, where fs::is_directory would throw on a circular one.
bool IsFolder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool IsModel(const fs::path& path) {
  const std::string extension = LowerCase(path.extension());
  return (extension == ".onnx" || extension == ".ort") && !IsFolder(path);
}

bool IsDataSet(const fs::path& path) {
  return IsFolder(path) && std::ranges::any_of(ListFolder(path), [](const fs::path& file) {
           return LowerCase(file.extension()) == ".pb";
         });
}

// Links are followed, so `visited` stops a circle.
void Search(const fs::path& folder, std::set<fs::path>& visited, std::vector<TestCase>& cases) {
  if (!visited.insert(fs::canonical(folder)).second) return;
  for (const fs::path& entry : ListFolder(folder)) {
    if (IsModel(entry)) {
      cases.push_back(TestCaseOf(entry));
    } else if (IsFolder(entry)) {
      Search(entry, visited, cases);
    }
  }
}

// `role` is "input" or "output".
std::vector<StoredValue> ReadFiles(const fs::path& data_set, const std::string& role,
                                   std::span<const ValueInfo> declared) {
  std::multimap<size_t, fs::path> numbered;
  for (const fs::path& file : ListFolder(data_set)) {
    const std::string name = LowerCase(file.filename());
    if (name == role + "s.pb") return ValueOrThrow(ReadValueListFile(file));
    std::string_view digits = name;
    size_t number = 0;
    if (absl::ConsumePrefix(&digits, role + "_") && absl::ConsumeSuffix(&digits, ".pb") &&
        absl::SimpleAtoi(digits, &number)) {
      numbered.emplace(number, file);
    }
  }
  std::vector<StoredValue> values;
  for (const auto& [number, file] : numbered) {
    if (number != values.size()) {
      ThrowIfError(InvalidArgument(file.string(), ": expected ", role, "_", values.size(),
                                   ".pb next; files are numbered from 0, without gaps"));
    }
    const ValueType type = number < declared.size() ? declared[number].type : ValueType{};
    values.push_back(ValueOrThrow(ReadValueFile(file, type)));
  }
  return values;
}

NamedValues ReadValues(const fs::path& data_set, const std::string& role,
                       std::span<const ValueInfo> declared) {
  NamedValues values;
  for (const StoredValue& stored : ReadFiles(data_set, role, declared)) {
    const size_t number = values.size();
    const ValueInfo fallback = number < declared.size() ? declared[number] : ValueInfo{};
    const std::string& name = stored.name.empty() ? fallback.name : stored.name;
    if (name.empty()) {
      ThrowIfError(InvalidArgument(data_set.string(), ": ", role, " ", number,
                                   " has no name, and the model has only ", declared.size()));
    }
    if (!values.emplace(name, ToValue(stored, fallback.type.element)).second) {
      ThrowIfError(
          InvalidArgument(data_set.string(), ": two files hold the ", role, " \"", name, "\""));
    }
  }
  return values;
}

}  // namespace

OrtValue ToValue(const StoredValue& stored, DataType element) {
  if (stored.kind == StoredValue::Kind::kNothing) return {};
  std::vector<OrtValue> tensors;
  for (const ConstantPtr& constant : stored.tensors) {
    element = constant->type();
    const Dims& shape = constant->shape();
    OrtValue tensor = ValueOrThrow(AllocateTensor(element, shape));
    ThrowIfError(constant->Read(0, {static_cast<std::byte*>(tensor.data()), tensor.byte_size()}));
    tensors.push_back(element == DataType::kString ? ValueOrThrow(Detach(tensor))
                                                   : std::move(tensor));
  }
  using enum StoredValue::Kind;
  if (stored.kind == kMap || stored.kind == kSequenceOfMaps) {
    for (size_t i = 0; 2 * i < tensors.size(); ++i)
      tensors[i] = OrtValue::Map(tensors[2 * i], tensors[2 * i + 1]);
    tensors.resize(tensors.size() / 2);
  }
  if (stored.kind == kTensor || stored.kind == kMap) return tensors.front();
  return OrtValue::Sequence(element, std::move(tensors));
}

TestCase TestCaseOf(const fs::path& model) {
  std::vector<fs::path> data_sets = ListFolder(model.has_parent_path() ? model.parent_path() : ".");
  std::erase_if(data_sets, [](const fs::path& path) { return !IsDataSet(path); });
  return {std::string(absl::StripPrefix(FolderNameOf(model), "test_")), model, data_sets};
}

std::vector<TestCase> FindTestCases(const fs::path& root) {
  if (IsModel(root) && fs::exists(root)) return {TestCaseOf(root)};
  if (!IsFolder(root)) {
    throw Error(ErrorCode::kNotFound, root.string() + ": there is no such folder or model");
  }
  std::set<fs::path> visited;
  std::vector<TestCase> cases;
  Search(root, visited, cases);
  return cases;
}

NamedValues ReadInputs(const fs::path& data_set, const InferenceSession& session) {
  NamedValues inputs = ReadValues(data_set, "input", session.inputs());
  std::erase_if(inputs, [](const auto& input) { return !input.second.has_value(); });
  return inputs;
}

NamedValues ReadOutputs(const fs::path& data_set, const InferenceSession& session) {
  return ReadValues(data_set, "output", session.outputs());
}

std::string FolderNameOf(const fs::path& model) {
  return fs::absolute(model).lexically_normal().parent_path().filename().string();
}

std::vector<fs::path> ListFolder(const fs::path& folder) {
  std::error_code error;
  const fs::directory_iterator iterator(folder, fs::directory_options::skip_permission_denied,
                                        error);
  if (error) throw Error(ErrorCode::kNotFound, folder.string() + ": " + error.message());
  std::vector<fs::path> entries;
  for (const fs::path& entry : iterator) {
    if (!entry.filename().string().starts_with('.')) entries.push_back(entry);
  }
  std::ranges::sort(entries, [](const fs::path& a, const fs::path& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
  return entries;
}

}  // namespace tenon
