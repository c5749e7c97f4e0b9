#include "core/graph/constant.h"

#include <cstring>
#include <utility>

#include "core/common/text.h"

namespace tenon {

Constant::Constant(DataType type, const Dims& shape, Reader reader, size_t working_bytes)
    : type_(type), shape_(shape), reader_(std::move(reader)), working_bytes_(working_bytes) {}

Constant::Constant(DataType type, const Dims& shape, std::vector<std::byte> bytes)
    : Constant(type, shape, [bytes = std::move(bytes)](size_t offset, std::span<std::byte> out) {
        std::memcpy(out.data(), bytes.data() + offset, out.size());
        return absl::OkStatus();
      }) {}

absl::Status Constant::Read(size_t offset, std::span<std::byte> out) const {
  if (offset + out.size() > byte_size()) return absl::InternalError("read past a constant's end");
  return out.empty() ? absl::OkStatus() : reader_(offset, out);
}

ConstantPtr ConstantOfStrings(const Dims& shape, const std::vector<std::string>& strings) {
  size_t bytes = 0;
  for (const std::string& string : strings) bytes += Text::RecordBytes(string);
  const auto records = std::make_shared<std::string>(bytes, '\0');
  char* cursor = records->data();
  std::vector<Text> texts;
  texts.reserve(strings.size());
  for (const std::string& string : strings) texts.push_back(Text::Write(string, cursor));
  auto read = [records, texts = Constant::Of(shape, texts)](
                  size_t offset, std::span<std::byte> out) { return texts->Read(offset, out); };
  return std::make_shared<Constant>(DataType::kString, shape, std::move(read));
}

}  // namespace tenon
