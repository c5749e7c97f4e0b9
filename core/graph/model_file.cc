#include "core/graph/model_file.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "core/graph/reader.h"
#include "core/graph/tensor_proto.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"

namespace tenon {
namespace {

namespace pb = google::protobuf;

using Payloads = std::unordered_map<const pb::Message*, ByteSource>;

// A shorter field is left to the generated parser, whatever it holds.
constexpr int kLargeFieldBytes = 1024;

// A subgraph is three messages below its parent: node, attribute, graph.
constexpr int kMaxMessageDepth = 3 * kMaxNesting + 16;

enum WireType : uint32_t { kVarint = 0, kFixed64 = 1, kLengthDelimited = 2, kFixed32 = 5 };

// Skips without reading.
class SourceStream final : public pb::io::CopyingInputStream {
 public:
  explicit SourceStream(const ByteSource& source) : source_(source) {}

  int Read(void* buffer, int size) override {
    const size_t start = position_;
    const int count = Skip(size);
    const std::span out(static_cast<std::byte*>(buffer), count);
    return source_.read(start, out).ok() ? count : -1;
  }

  int Skip(int count) override {
    count = static_cast<int>(std::min<size_t>(count, source_.size - position_));
    position_ += count;
    return count;
  }

 private:
  const ByteSource& source_;
  size_t position_ = 0;
};

// Whether the field holds a tensor's elements just as they lie in memory. Writers put the type
// first; a typed field that comes before it is merely copied.
bool IsPayload(const pb::Message& message, int field) {
  using onnx::TensorProto;
  if (message.GetDescriptor() != TensorProto::descriptor()) return false;
  const int32_t type = static_cast<const TensorProto&>(message).data_type();
  return field == TensorProto::kRawDataFieldNumber ||
         (field == TensorProto::kFloatDataFieldNumber && type == TensorProto::FLOAT) ||
         (field == TensorProto::kDoubleDataFieldNumber && type == TensorProto::DOUBLE);
}

// Null unless the field holds a message.
pb::Message* AddChild(pb::Message& message, int number) {
  const pb::FieldDescriptor* field = message.GetDescriptor()->FindFieldByNumber(number);
  if (field == nullptr || field->type() != pb::FieldDescriptor::TYPE_MESSAGE) return nullptr;
  const pb::Reflection& reflection = *message.GetReflection();
  return field->is_repeated() ? reflection.AddMessage(&message, field)
                              : reflection.MutableMessage(&message, field);
}

// Descends into large messages to find the payloads, and hands each run of fields between them to
// the generated parser.
class Walker {
 public:
  Walker(const ByteSource& source, Payloads& payloads)
      : source_(source), payloads_(payloads), stream_(source) {}

  // Fills `message` from the current position up to `end`.
  absl::Status Walk(pb::Message& message, int end, int depth) {
    if (depth > kMaxMessageDepth) return NestedTooDeeply();
    int merged = in_.CurrentPosition();
    while (in_.CurrentPosition() < end) {
      const int start = in_.CurrentPosition();
      const uint32_t tag = in_.ReadTag();
      TENON_ASSIGN_OR_RETURN(const int length, ReadLength(tag, start, end));
      const int content = in_.CurrentPosition();
      if (length < kLargeFieldBytes) {
        if (!in_.Skip(length)) return Malformed(start);
        continue;
      }
      TENON_RETURN_IF_ERROR(Merge(message, merged, start));
      merged = content + length;
      const int field = static_cast<int>(tag >> 3);
      if (pb::Message* child = AddChild(message, field)) {
        TENON_RETURN_IF_ERROR(Walk(*child, content + length, depth + 1));
        continue;
      }
      if (!in_.Skip(length)) return Malformed(start);
      if (!IsPayload(message, field)) {
        merged = start;
      } else if (!payloads_.emplace(&message, source_.Slice(content, length)).second) {
        return NotImplemented("the tensor at byte ", start, " has its data in several pieces");
      }
    }
    return Merge(message, merged, end);
  }

 private:
  static absl::Status Malformed(int position) {
    return InvalidModel("the file is corrupt, truncated or not an ONNX model: protobuf cannot ",
                        "parse the fields from byte ", position);
  }

  // How many bytes are left of the field whose tag has just been read.
  absl::StatusOr<int> ReadLength(uint32_t tag, int start, int end) {
    const uint32_t wire_type = tag & 7;
    uint64_t length = 0;
    if (wire_type == kFixed32 || wire_type == kFixed64) {
      length = wire_type == kFixed32 ? 4 : 8;
    } else if ((wire_type != kVarint && wire_type != kLengthDelimited) ||
               !in_.ReadVarint64(&length)) {
      return Malformed(start);
    }
    if (tag == 0 || in_.CurrentPosition() > end) return Malformed(start);
    if (wire_type == kVarint) return 0;
    const uint64_t left = end - in_.CurrentPosition();
    if (length > left) {
      return InvalidModel("the file is truncated or not an ONNX model: the field at byte ", start,
                          " has ", length, " bytes, but only ", left, " are left");
    }
    return static_cast<int>(length);
  }

  absl::Status Merge(pb::Message& message, int begin, int end) const {
    if (begin == end) return absl::OkStatus();
    std::vector<uint8_t> bytes(end - begin);
    TENON_RETURN_IF_ERROR(source_.read(begin, std::as_writable_bytes(std::span(bytes))));
    pb::io::CodedInputStream fields(bytes.data(), end - begin);
    // The messages here are small, which bounds their depth. Ours is the limit that is reported.
    fields.SetRecursionLimit(kLargeFieldBytes);
    const bool parsed = message.MergeFromCodedStream(&fields) && fields.ConsumedEntireMessage();
    return parsed ? absl::OkStatus() : Malformed(begin);
  }

  const ByteSource& source_;
  Payloads& payloads_;
  SourceStream stream_;
  pb::io::CopyingInputStreamAdaptor buffered_{&stream_};
  pb::io::CodedInputStream in_{&buffered_};
};

// What people take for a model by mistake.
std::optional<std::string_view> Recognize(const ByteSource& source) {
  if (source.size == 0) return "empty";
  if (source.IsGitLfsPointer()) return "a Git LFS pointer, not a model. Run `git lfs pull`.";
  const std::string head = source.Head();
  const std::string_view text =
      absl::StripLeadingAsciiWhitespace(absl::StripPrefix(head, "\xEF\xBB\xBF"));
  const auto has = [&](size_t offset, std::string_view magic) {
    return offset <= head.size() && std::string_view(head).substr(offset).starts_with(magic);
  };
  if (has(0, "PK\3\4")) return "a zip archive, perhaps a PyTorch checkpoint, not an ONNX model";
  if (has(0, "\x1F\x8B")) return "a gzip archive, not an ONNX model. Unpack it first.";
  if (has(0, "GGUF")) return "a GGUF model, not an ONNX model";
  if (has(4, "ORTM")) return "in ONNX Runtime's own .ort format, not an ONNX model";
  if (has(7, std::string_view("\0{\"", 3))) return "a safetensors file, not an ONNX model";
  if (text.starts_with('<') || text.starts_with('{')) {
    return "a text file, perhaps a web page or JSON, not an ONNX model";
  }
  return std::nullopt;
}

absl::Status ParseLocating(const ByteSource& source, onnx::ModelProto& model, Payloads& payloads) {
  if (source.size > static_cast<size_t>(std::numeric_limits<int>::max())) {
    return InvalidModel("the file is over protobuf's limit of 2 GiB, so it is not an ONNX model; ",
                        "a model that large must keep its weights in external data");
  }
  TENON_RETURN_IF_ERROR(Walker(source, payloads).Walk(model, static_cast<int>(source.size), 0));
  if (!model.has_graph()) {
    return InvalidModel("the file has no graph: it is truncated or not an ONNX model");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status NestedTooDeeply() {
  return NotImplemented("subgraphs and function calls are nested more than ", kMaxNesting, " deep");
}

absl::Status ModelFile::Parse(const ByteSource& source) {
  absl::Status status = ParseLocating(source, proto_, payloads_);
  if (status.ok()) return status;
  const std::optional<std::string_view> kind = Recognize(source);
  return kind ? InvalidModel("the file is ", *kind) : status;
}

absl::StatusOr<ConstantPtr> ModelFile::Decode(const onnx::TensorProto& tensor) {
  if (!decoded_.contains(&tensor)) {
    TENON_ASSIGN_OR_RETURN(decoded_[&tensor], DecodeAnew(tensor));
  }
  return decoded_[&tensor];
}

absl::StatusOr<ConstantPtr> ModelFile::Decode(const onnx::SparseTensorProto& tensor) {
  if (!decoded_.contains(&tensor)) {
    TENON_ASSIGN_OR_RETURN(const ConstantPtr values, DecodeAnew(tensor.values()));
    TENON_ASSIGN_OR_RETURN(const ConstantPtr indices, tensor.has_indices()
                                                          ? DecodeAnew(tensor.indices())
                                                          : Constant::Of<int64_t>({0}, {}));
    TENON_ASSIGN_OR_RETURN(decoded_[&tensor], Densify(tensor, *values, *indices));
  }
  return decoded_[&tensor];
}

absl::StatusOr<ConstantPtr> ModelFile::DecodeAnew(const onnx::TensorProto& tensor) {
  if (tensor.data_location() == onnx::TensorProto::EXTERNAL) {
    TENON_ASSIGN_OR_RETURN(const size_t bytes, DeclaredBytes(tensor));
    TENON_ASSIGN_OR_RETURN(const ByteSource raw, external_.Find(tensor, bytes));
    return DecodeTensor(tensor, raw);
  }
  const auto located = payloads_.find(&tensor);
  return located == payloads_.end() ? DecodeTensor(tensor) : DecodeTensor(tensor, located->second);
}

}  // namespace tenon
