// For tests of the reader, the writer and the optimizer.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_join.h"
#include "core/graph/reader.h"
#include "onnxruntime_test/support/kernel_test.h"
#include "onnxruntime_test/support/onnx_text.h"

namespace tenon::test {

inline absl::StatusOr<Model> ReadText(std::string_view text) {
  static std::list<std::vector<std::byte>> files;  // They must outlive the models.
  return ReadModel(files.emplace_back(ModelFromText(text)));
}

// One line, such as "y = If(c) {a = Neg(x) -> a} {-> x}; z = Relu(y) -> z".
inline std::string Listing(const Model& model, const Graph& graph) {
  const auto names = [&](const std::vector<ValueId>& ids) {
    return absl::StrJoin(ids, ", ", [&](std::string* out, ValueId id) {
      *out += id == kOmitted ? "_" : model.values[id].name;
    });
  };
  const std::string nodes =
      absl::StrJoin(graph.nodes, "; ", [&](std::string* out, const Node& node) {
        absl::StrAppend(out, names(node.outputs), " = ", node.op_type, "(", names(node.inputs),
                        ")");
        for (const Graph& inner : node.subgraphs)
          absl::StrAppend(out, " {", Listing(model, inner), "}");
      });
  return absl::StrCat(nodes, nodes.empty() ? "" : " ", "-> ", names(graph.outputs));
}

inline std::string Listing(const Model& model) { return Listing(model, model.graph); }

// The first value of that name.
inline const Value& Named(const Model& model, std::string_view name) {
  const auto found = std::ranges::find(model.values, name, &Value::name);
  return model.values.at(found - model.values.begin());
}

template <typename T = float>
std::vector<T> Elements(const ConstantPtr& constant) {
  if (!constant) ThrowIfError(absl::InternalError("the value is no constant"));
  return ValueOrThrow(constant->Values<T>());
}

// A fixture with a folder of its own.
class FolderTest : public testing::Test {
 protected:
  FolderTest() {
    std::string pattern = testing::TempDir() + "tenon_XXXXXX";
    folder_ = mkdtemp(pattern.data());
  }
  ~FolderTest() override { std::filesystem::remove_all(folder_); }

  // Makes the folders on the way as well.
  std::filesystem::path Save(const std::filesystem::path& name, std::string_view contents) const {
    std::filesystem::path path = folder_ / name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path, std::ios::binary) << contents;
    return path;
  }
  std::filesystem::path Save(const std::filesystem::path& name,
                             std::span<const std::byte> bytes) const {
    return Save(name, std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  }

  std::filesystem::path folder_;
};

}  // namespace tenon::test
