// How tensors are stored, and files that are not what they should be.
#include <sys/resource.h>
#include <sys/stat.h>

#include <gsl/util>
#include <numeric>
#include <random>

#include "core/graph/tensor_proto.h"
#include "onnxruntime_test/support/model_test.h"

namespace tenon::test {
namespace {

namespace fs = std::filesystem;
using onnx::TensorProto;
using testing::Each;
using testing::ElementsAre;

std::vector<float> Ramp(int size) {
  std::vector<float> values(size);
  std::iota(values.begin(), values.end(), 1.0F);
  return values;
}

std::string Raw(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

TensorProto Header(const Dims& shape, int type = TensorProto::FLOAT) {
  TensorProto tensor;
  tensor.set_name("w");
  tensor.set_data_type(type);
  tensor.mutable_dims()->Add(shape.begin(), shape.end());
  return tensor;
}

TensorProto RawTensor(int size) {
  TensorProto tensor = Header({size});
  tensor.set_raw_data(Raw(Ramp(size)));
  return tensor;
}

TensorProto External(const std::map<std::string, std::string>& entries) {
  TensorProto tensor = Header({2});
  tensor.set_data_location(TensorProto::EXTERNAL);
  for (const auto& [key, value] : entries) {
    onnx::StringStringEntryProto& entry = *tensor.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
  return tensor;
}

onnx::ModelProto Parse(std::string_view text) {
  const std::vector<std::byte> bytes = ModelFromText(text);
  onnx::ModelProto model;
  EXPECT_TRUE(model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())));
  return model;
}

std::string ModelWith(const TensorProto& tensor) {
  onnx::ModelProto model = Parse("g () => (w) {}");
  *model.mutable_graph()->add_initializer() = tensor;
  return model.SerializeAsString();
}

absl::StatusOr<Model> ReadBytes(const std::string& bytes) {
  return ReadModel(std::as_bytes(std::span(bytes)));
}

std::vector<float> Weights(const absl::StatusOr<Model>& model) {
  return Elements(Named(ValueOrThrow(model), "w").constant);
}

TEST(Tensors, ComeFromTypedFields) {
  const Model model = ValueOrThrow(ReadText(R"(g () => (a)
      <int8[2] a = {-100, 7}, uint16[1] b = {65535}, uint32[1] c = {4000000000},
       int64[1] d = {-5000000000}, double[1] e = {0.1}, bool[3] f = {1, 0, 1}> {})"));
  EXPECT_THAT(Elements<int8_t>(Named(model, "a").constant), ElementsAre(-100, 7));
  EXPECT_THAT(Elements<uint16_t>(Named(model, "b").constant), ElementsAre(65535));
  EXPECT_THAT(Elements<uint32_t>(Named(model, "c").constant), ElementsAre(4'000'000'000));
  EXPECT_THAT(Elements<int64_t>(Named(model, "d").constant), ElementsAre(-5'000'000'000));
  EXPECT_THAT(Elements<double>(Named(model, "e").constant), ElementsAre(0.1));
  EXPECT_EQ(Named(model, "f").constant->byte_size(), 3);
}

TEST(Tensors, HoldOnlyTrueBooleans) {
  TensorProto tensor = Header({3}, TensorProto::BOOL);
  tensor.set_raw_data(std::string("\0\1\xFF", 3));
  uint8_t bytes[3];
  ThrowIfError(
      ValueOrThrow(DecodeTensor(tensor))->Read(0, std::as_writable_bytes(std::span(bytes))));
  EXPECT_THAT(bytes, ElementsAre(0, 1, 1));
}

TEST(Tensors, MustMatchTheirShape) {
  for (const int size : {4, 4000}) {
    for (const int claimed : {size - 1, size + 1}) {
      TensorProto tensor = RawTensor(size);
      tensor.set_dims(0, claimed);
      EXPECT_THAT(ReadBytes(ModelWith(tensor)), FailsWith("initializer \"w\": size mismatch"));
    }
  }
  EXPECT_THAT(DecodeTensor(Header({1})), FailsWith("size mismatch"));
  EXPECT_THAT(DecodeTensor(Header({-1, -1})), FailsWith("negative"));
  EXPECT_THAT(DecodeTensor(Header({int64_t{1} << 57, 128})), FailsWith("limit"));
  EXPECT_THAT(DecodeTensor(Header({1}, TensorProto::STRING)), FailsWith("string"));
  EXPECT_THAT(DecodeTensor(Header({1}, 99)), FailsWith("element type 99"));
  EXPECT_EQ(ValueOrThrow(DecodeTensor(Header({0, 4})))->size(), 0);
}

// A payload that was located rather than copied shows what the file holds when it is read.
TEST(Tensors, StayInTheFileWhereverTheyAre) {
  onnx::ModelProto proto = Parse(R"(g (bool c) => (y) {
      k = Constant<value = float {0}>()
      y = If(c) <then_branch = t () => (inner) {}, else_branch = e () => (k) {}> })");
  const std::vector<float> ramp = Ramp(1000);
  onnx::GraphProto& graph = *proto.mutable_graph();
  *graph.add_initializer() = RawTensor(1000);
  *graph.mutable_node(0)->mutable_attribute(0)->mutable_t() = RawTensor(1000);
  TensorProto& typed = *graph.mutable_node(1)->mutable_attribute(0)->mutable_g()->add_initializer();
  typed = Header({1000});
  typed.set_name("inner");
  typed.mutable_float_data()->Add(ramp.begin(), ramp.end());
  proto.set_doc_string(std::string(5000, 'd'));

  std::string bytes = proto.SerializeAsString();
  const Model model = ValueOrThrow(ReadBytes(bytes));
  EXPECT_EQ(model.metadata.description, proto.doc_string());
  for (const char* name : {"w", "k", "inner"}) {
    EXPECT_EQ(Elements(Named(model, name).constant), ramp);
  }
  std::ranges::fill(bytes, 0);
  for (const char* name : {"w", "k", "inner"}) {
    EXPECT_THAT(Elements(Named(model, name).constant), Each(0));
  }
}

absl::StatusOr<Model> ReadSparse(const Dims& shape, const Dims& index_shape,
                                 const std::vector<int64_t>& indices) {
  onnx::ModelProto model = Parse("g () => (w) {}");
  onnx::SparseTensorProto& sparse = *model.mutable_graph()->add_sparse_initializer();
  sparse.mutable_dims()->Add(shape.begin(), shape.end());
  *sparse.mutable_values() = RawTensor(2);
  *sparse.mutable_indices() = Header(index_shape, TensorProto::INT64);
  sparse.mutable_indices()->mutable_int64_data()->Add(indices.begin(), indices.end());
  return ReadBytes(model.SerializeAsString());
}

TEST(SparseTensors, BecomeDense) {
  EXPECT_THAT(Weights(ReadSparse({2, 3}, {2}, {1, 5})), ElementsAre(0, 1, 0, 0, 0, 2));
  const Model model = ValueOrThrow(ReadSparse({2, 3}, {2, 2}, {1, 0, 0, 1}));
  EXPECT_THAT(Weights(model), ElementsAre(0, 2, 0, 1, 0, 0));
  float middle[2];
  ThrowIfError(Named(model, "w").constant->Read(8, std::as_writable_bytes(std::span(middle))));
  EXPECT_THAT(middle, ElementsAre(0, 1));
}

TEST(SparseTensors, AreChecked) {
  EXPECT_THAT(ReadSparse({2, 3}, {2}, {1, 6}), FailsWith("index 6 is out of range"));
  EXPECT_THAT(ReadSparse({2, 3}, {2, 2}, {0, 3, 1, 1}), FailsWith("index 3 is out of range"));
  EXPECT_THAT(ReadSparse({2, 3}, {2}, {-1, 2}), FailsWith("out of range"));
  EXPECT_THAT(ReadSparse({2, 3}, {2}, {2, 2}), FailsWith("twice"));
  EXPECT_THAT(ReadSparse({2, 3}, {3}, {0, 1, 2}), FailsWith("do not suit 2 values"));
  EXPECT_THAT(ReadSparse({1 << 20, 1 << 20}, {2}, {0, 1}), FailsWith("limit is 4 GiB"));
}

class Files : public FolderTest {
 protected:
  absl::StatusOr<Model> ReadExternal(const std::map<std::string, std::string>& entries) const {
    return ReadModel(Save("model/m.onnx", ModelWith(External(entries))));
  }
};

TEST_F(Files, AreReadOnDemand) {
  const fs::path path = Save("m.onnx", ModelWith(RawTensor(5000)));
  const Model model = ValueOrThrow(ReadModel(path));
  EXPECT_EQ(Weights(model), Ramp(5000));
  fs::resize_file(path, 100);
  EXPECT_THAT(Named(model, "w").constant->Values<float>(), FailsWith("truncated"));
}

TEST_F(Files, MustBeRegular) {
  const absl::Status missing = ReadModel(folder_ / "absent.onnx").status();
  EXPECT_TRUE(absl::IsNotFound(missing));
  EXPECT_THAT(missing, FailsWith("absent.onnx: cannot open the file: No such file"));
  EXPECT_THAT(ReadModel(folder_), FailsWith("directory"));
  ASSERT_EQ(mkfifo((folder_ / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(ReadModel(folder_ / "pipe"), FailsWith("not a regular file"));
}

constexpr char kLfsPointer[] = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 8\n";

TEST_F(Files, OfOtherKindsAreNamed) {
  const auto read = [&](std::string_view contents) { return ReadModel(Save("m.onnx", contents)); };
  EXPECT_THAT(read(""), FailsWith("m.onnx: the file is empty"));
  EXPECT_THAT(read(kLfsPointer), FailsWith("Git LFS pointer"));
  EXPECT_THAT(read("\n<!DOCTYPE html><html></html>"), FailsWith("web page"));
  EXPECT_THAT(read("PK\3\4archive"), FailsWith("zip archive"));
  EXPECT_THAT(read("GGUF\3"), FailsWith("GGUF"));
  EXPECT_THAT(read(std::string("\x7B\0\0\0\0\0\0\0{\"w\":", 13)), FailsWith("safetensors"));
  EXPECT_THAT(read("some words"), FailsWith("not an ONNX model"));
  fs::resize_file(folder_ / "m.onnx", size_t{3} << 30);
  EXPECT_THAT(ReadModel(folder_ / "m.onnx"), FailsWith("limit of 2 GiB"));
}

TEST_F(Files, CutAnywhereAreRefused) {
  const std::string whole = ModelWith(RawTensor(300));
  for (size_t size = 1; size < whole.size(); ++size) {
    ASSERT_THAT(ReadBytes(whole.substr(0, size)), FailsWith("truncated")) << size;
  }
}

TEST_F(Files, WithDamagedBytesAreRefusedOrReadable) {
  onnx::ModelProto proto = Parse(R"(g (float[2] x, bool c) => (y) <int64[2] k = {1, 2}> {
      y = If(c) <then_branch = t () => (a) { a = Add(x, w) }, else_branch = e () => (x) {}> })");
  *proto.mutable_graph()->add_initializer() = RawTensor(260);
  const std::string whole = proto.SerializeAsString();
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::string bytes = whole;
    for (int i = 0; i < 3; ++i) bytes[random() % bytes.size()] = static_cast<char>(random());
    const absl::StatusOr<Model> model = ReadBytes(bytes);
    refused += model.ok() ? 0 : 1;
    for (const Value& value : model.value_or(Model()).values) {
      std::vector<std::byte> elements(value.constant ? value.constant->byte_size() : 0);
      ASSERT_TRUE(!value.constant || value.constant->Read(0, elements).ok());
    }
  }
  EXPECT_GT(refused, 500);
}

TEST_F(Files, HoldExternalData) {
  Save("model/sub dir/w.bin", "x" + Raw({1, 2, 3}));
  Save("model/whole", Raw({4, 5}));
  for (const char* location : {"sub dir/w.bin", "./sub dir/../sub dir/w.bin", "sub dir\\w.bin"}) {
    EXPECT_THAT(Weights(ReadExternal({{"location", location}, {"offset", "5"}, {"length", "8"}})),
                ElementsAre(2, 3));
  }
  EXPECT_THAT(Weights(ReadExternal({{"location", "whole"}})), ElementsAre(4, 5));
}

TEST_F(Files, OfExternalDataAreChecked) {
  Save("model/w.bin", Raw({1, 2, 3}));
  Save("model/pointer.bin", kLfsPointer);
  const absl::Status missing = ReadExternal({{"location", "gone.bin"}}).status();
  EXPECT_TRUE(absl::IsNotFound(missing));
  EXPECT_THAT(missing, FailsWith("external data \"gone.bin\": No such file"));
  EXPECT_THAT(ReadExternal({}), FailsWith("no location"));
  EXPECT_THAT(ReadExternal({{"location", "pointer.bin"}}), FailsWith("Git LFS pointer"));
  EXPECT_THAT(ReadExternal({{"location", "w.bin"}, {"length", "12"}}), FailsWith("size mismatch"));
  EXPECT_THAT(ReadExternal({{"location", "w.bin"}, {"offset", "-4"}}), FailsWith("not a number"));
  for (const char* offset : {"8", "18446744073709551615"}) {
    EXPECT_THAT(ReadExternal({{"location", "w.bin"}, {"offset", offset}}), FailsWith("truncated"));
  }
  EXPECT_THAT(ReadBytes(ModelWith(External({{"location", "w.bin"}}))), FailsWith("by its path"));
}

TEST_F(Files, OfExternalDataStayInTheModelsFolder) {
  const fs::path outside = Save("model2/w.bin", Raw({1, 2}));
  fs::create_directory(folder_ / "model");
  fs::create_symlink(outside, folder_ / "model/link.bin");
  fs::create_directory_symlink(outside.parent_path(), folder_ / "model/linked");
  for (const std::string& location : std::vector<std::string>{
           outside, "../model2/w.bin", "a/../../model2/w.bin", "link.bin", "linked/w.bin"}) {
    EXPECT_THAT(ReadExternal({{"location", location}}), FailsWith("outside the model's folder"));
  }
}

TEST_F(Files, MayBeLinksAsInTheHuggingFaceCache) {
  Save("blobs/1", ModelWith(External({{"location", "m.onnx_data"}})));
  Save("blobs/2", Raw({1, 2}));
  const fs::path snapshot = folder_ / "snapshots/abc/onnx";
  fs::create_directories(snapshot);
  fs::create_symlink("../../../blobs/1", snapshot / "m.onnx");
  fs::create_symlink("../../../blobs/2", snapshot / "m.onnx_data");
  EXPECT_THAT(Weights(ReadModel(snapshot / "m.onnx")), ElementsAre(1, 2));
}

TEST_F(Files, MayOutnumberTheDescriptors) {
  constexpr int kFiles = 200;
  onnx::ModelProto proto = Parse("g () => (w0) {}");
  for (int i = 0; i < kFiles; ++i) {
    const std::string name = absl::StrCat("w", i);
    Save(name, Raw({0, static_cast<float>(i)}));
    (*proto.mutable_graph()->add_initializer() = External({{"location", name}})).set_name(name);
  }
  rlimit before{};
  getrlimit(RLIMIT_NOFILE, &before);
  const auto restore = gsl::finally([&] { setrlimit(RLIMIT_NOFILE, &before); });
  const rlimit low = {kFiles / 2, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &low), 0);

  const Model model = ValueOrThrow(ReadModel(Save("m.onnx", proto.SerializeAsString())));
  for (int i = 0; i < kFiles; ++i) {
    EXPECT_THAT(Elements(Named(model, absl::StrCat("w", i)).constant), ElementsAre(0, i));
  }
}

}  // namespace
}  // namespace tenon::test
