#include "core/generation/model_folder.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <initializer_list>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "core/generation/genai_config.h"
#include "core/generation/json_object.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

// Exporters keep graphs in a subfolder "onnx", and what describes them on either level.
fs::path Beside(const fs::path& directory, std::string_view name) {
  const fs::path above = (directory / "..").lexically_normal() / name;
  return !Exists(directory / name) && directory.filename() == "onnx" && Exists(above)
             ? above
             : directory / name;
}

// A config.json has many names for one size.
void ReadFirstOf(JsonObject& json, std::initializer_list<std::string_view> keys, int64_t& field,
                 std::string* place = nullptr) {
  const auto* const key = std::ranges::find_if(keys, [&](auto each) { return json.Has(each); });
  if (key == keys.end()) return;
  json.Read(*key, field, 1);
  if (place != nullptr) *place = json.Place(*key);
}

// The config.json and generation_config.json of transformers, either of which may be missing.
absl::Status ReadTransformersFiles(const fs::path& directory, ModelFolder& folder) {
  JsonObject root = JsonObject::OpenIfThere(Beside(directory, "config.json"));
  bool has_encoder = false;
  root.Read("is_encoder_decoder", has_encoder);
  if (has_encoder) root.Fail("is_encoder_decoder", NotImplemented("only decoders generate text"));
  std::string type;
  root.Read("model_type", type);
  folder.first_position = type == "paligemma" || type == "gemma3" || type == "gemma3_text" ? 1 : 0;

  JsonObject config = root.Has("text_config") ? root.Object("text_config") : root;
  ReadFirstOf(config, {"max_position_embeddings", "n_positions", "max_seq_len", "seq_length"},
              folder.context_length, &folder.context_place);
  ReadFirstOf(config, {"vocab_size"}, folder.vocabulary);
  ReadFirstOf(config, {"hidden_size", "n_embd", "d_model"}, folder.hidden_size);
  ReadFirstOf(config, {"num_attention_heads", "n_head", "n_heads"}, folder.kv_heads);
  folder.head_size = folder.hidden_size / std::max<int64_t>(folder.kv_heads, 1);
  ReadFirstOf(config, {"head_dim"}, folder.head_size);
  ReadFirstOf(config, {"num_key_value_heads"}, folder.kv_heads);
  folder.attends_locally = config.Has("sliding_window") || config.Has("window_size");
  config.Read("use_sliding_window", folder.attends_locally);
  config.Read("eos_token_id", folder.search.eos_token_id);

  JsonObject generation = JsonObject::OpenIfThere(Beside(directory, "generation_config.json"));
  folder.search.early_stopping = false;
  ReadSearch(generation, folder.search);
  generation.Read("eos_token_id", folder.search.eos_token_id);
  TENON_RETURN_IF_ERROR(root.status());
  return generation.status();
}

// llm-export's tokenizer.txt starts with a magic number and a kind, three counts, and then that
// many special, end and prefix tokens. Older files have no such header.
void ReadEndTokens(const fs::path& path, Tokens& ends) {
  constexpr int kMagic = 430;
  std::ifstream file(path);
  std::array<int, 5> header = {};
  for (int& number : header) file >> number;
  const auto [magic, kind, special_count, end_count, prefix_count] = header;
  Token token = 0;
  for (int64_t i = 0; magic == kMagic && i - special_count < end_count && file >> token; ++i) {
    if (i >= special_count) ends.push_back(token);
  }
}

absl::Status ReadLlmExportFiles(const fs::path& directory, ModelFolder& folder) {
  if (const fs::path table = Beside(directory, "embeddings_bf16.bin"); Exists(table)) {
    folder.embedding_file = table;
  }
  ReadEndTokens(Beside(directory, "tokenizer.txt"), folder.search.eos_token_id);
  JsonObject config = JsonObject::OpenIfThere(Beside(directory, "llm_config.json"));
  ReadFirstOf(config, {"hidden_size"}, folder.hidden_size);
  ReadFirstOf(config, {"max_position_embeddings", "max_seq_len"}, folder.context_length,
              &folder.context_place);
  std::string mask;
  config.Read("attention_mask", mask);
  if (absl::StartsWithIgnoreCase(mask, "glm")) {
    config.Fail("attention_mask", NotImplemented("only causal masks are made, not \"", mask, "\""));
  }
  return config.status();
}

// One graph, and whatever files of Optimum, transformers.js or llm-export lie with it.
absl::StatusOr<ModelFolder> ReadAround(const fs::path& graph, const SessionOptions& session) {
  const fs::path directory = graph.parent_path();
  ModelFolder folder = {.stages = {{.name = "decoder", .file = graph, .session = session}},
                        .place = graph.native()};
  folder.context_place =
      absl::StrCat(graph.native(), " has no config.json that gives ", "max_position_embeddings");
  folder.tokenizer_folder = Beside(directory, "tokenizer.json").parent_path();
  TENON_RETURN_IF_ERROR(ReadTransformersFiles(directory, folder));
  TENON_RETURN_IF_ERROR(ReadLlmExportFiles(directory, folder));
  return folder;
}

absl::StatusOr<fs::path> FindGraph(const fs::path& directory) {
  std::vector<fs::path> graphs;
  for (const fs::path& level : {directory, directory / "onnx"}) {
    for (const char* const name : {"model.onnx", "decoder_model_merged.onnx", "llm.onnx"}) {
      if (Exists(level / name)) return level / name;
    }
    std::error_code ignored;
    for (const fs::directory_entry& entry : fs::directory_iterator(level, ignored)) {
      if (absl::EqualsIgnoreCase(entry.path().extension().native(), ".onnx")) {
        graphs.push_back(entry.path());
      }
    }
  }
  if (graphs.size() == 1) return graphs[0];
  if (graphs.empty()) {
    return absl::NotFoundError(
        absl::StrCat(directory.native(), " has no genai_config.json and no .onnx file"));
  }
  std::ranges::sort(graphs);
  const auto relative = [&](std::string* out, const fs::path& graph) {
    out->append(graph.lexically_relative(directory));
  };
  return InvalidArgument(directory.native(), " has several models; give the path of one of ",
                         absl::StrJoin(graphs, ", ", relative));
}

// The settings of nndeploy's DefaultLlmInfer, or those of its Qwen demo, which have other keys.
absl::StatusOr<ModelFolder> ReadNndeploy(JsonObject& root, const fs::path& directory,
                                         const SessionOptions& session) {
  // nndeploy counts a relative path from the working directory; people count from the file.
  const auto path_at = [&](JsonObject json, std::string_view key) {
    std::vector<std::string> paths;
    json.Read(key, paths);
    if (paths.empty()) return fs::path();
    if (Exists(directory / paths[0])) return directory / paths[0];
    if (!Exists(paths[0])) json.Fail(key, absl::NotFoundError("there is no file " + paths[0]));
    return fs::path(paths[0]);
  };
  const bool is_demo = root.Has("model_path");
  JsonObject embedding = is_demo ? root : root.Object("embedding_param_");
  fs::path graph = is_demo ? path_at(root, "model_path")
                           : path_at(root.Object("inference_param_"), "model_value_");
  const fs::path table = path_at(embedding, is_demo ? "embedding_file" : "embedding_weight_path");
  TENON_RETURN_IF_ERROR(root.status());
  if (graph.empty()) {
    TENON_ASSIGN_OR_RETURN(graph, FindGraph(directory));
  }

  TENON_ASSIGN_OR_RETURN(ModelFolder folder, ReadAround(graph, session));
  if (!table.empty()) folder.embedding_file = table;
  ReadFirstOf(embedding, {"hidden_size"}, folder.hidden_size);
  ReadFirstOf(root, {"max_seq_len_", "max_seq_len"}, folder.context_length, &folder.context_place);
  bool quantized = false;
  embedding.Read("use_quantization", quantized);
  if (quantized) embedding.Fail("use_quantization", NotImplemented("the file must be bfloat16"));
  std::string attention = "full";
  root.Read("attention_type_", attention);
  if (!absl::EqualsIgnoreCase(attention, "full")) {
    root.Fail("attention_type_", NotImplemented("only \"full\" is supported"));
  }
  return folder;
}

// Any other JSON than genai's, such as a config.json, names no graph, and so reads as nndeploy's.
absl::StatusOr<ModelFolder> ReadJson(const fs::path& file, const SessionOptions& session) {
  JsonObject root = JsonObject::Open(file);
  TENON_RETURN_IF_ERROR(root.status());
  const bool is_genai = root.Has("model") || file.filename() == "genai_config.json";
  absl::StatusOr<ModelFolder> folder = is_genai ? ReadGenaiConfig(root, file.parent_path(), session)
                                                : ReadNndeploy(root, file.parent_path(), session);
  TENON_RETURN_IF_ERROR(root.status());
  return folder;
}

absl::StatusOr<ModelFolder> ReadPath(const fs::path& path, const SessionOptions& session) {
  std::error_code error;
  if (!fs::is_directory(path, error)) {
    if (error) return absl::NotFoundError(absl::StrCat(path.native(), ": ", error.message()));
    const bool is_json = absl::EqualsIgnoreCase(path.extension().native(), ".json");
    return is_json ? ReadJson(path, session) : ReadAround(path, session);
  }
  if (Exists(path / "genai_config.json")) return ReadJson(path / "genai_config.json", session);
  TENON_ASSIGN_OR_RETURN(const fs::path graph, FindGraph(path));
  const fs::path genai = graph.parent_path() / "genai_config.json";
  return Exists(genai) ? ReadJson(genai, session) : ReadAround(graph, session);
}

}  // namespace

void ModelFolder::Rename(Role role, const std::string& name) {
  std::erase_if(roles, [&](const auto& entry) { return entry.second == role; });
  roles[name] = role;
}

absl::StatusOr<ModelFolder> ReadModelFolder(const fs::path& path, const SessionOptions& session) {
  // A stage may be loaded again after the working directory has changed.
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  if (error) return InvalidArgument("\"", path.native(), "\" is not a path: ", error.message());
  TENON_ASSIGN_OR_RETURN(ModelFolder folder, ReadPath(absolute, session));
  folder.search.max_length = std::min(folder.search.max_length, folder.context_length);
  return folder;
}

}  // namespace tenon
