#pragma once

#include <cstddef>
#include <cstring>
#include <string_view>

#include "tenon/data_type.h"

namespace tenon {

// An element of a string tensor. It owns nothing, so kernels move it as they would any eight bytes,
// and zeros are the empty string. What it points to belongs to a feed, to the model, or to the
// request until that ends.
class Text {
 public:
  static size_t RecordBytes(std::string_view characters) {
    return sizeof(size_t) + characters.size();
  }

  // Writes RecordBytes bytes at `cursor`, and moves it past them.
  static Text Write(std::string_view characters, char*& cursor) {
    Text text;
    text.record_ = cursor;
    const size_t size = characters.size();
    std::memcpy(cursor, &size, sizeof(size));
    characters.copy(cursor + sizeof(size), size);
    cursor += RecordBytes(characters);
    return text;
  }

  std::string_view view() const {
    if (record_ == nullptr) return "";
    size_t size = 0;
    std::memcpy(&size, record_, sizeof(size));
    return {record_ + sizeof(size), size};
  }

 private:
  const char* record_ = nullptr;
};

template <>
inline constexpr DataType kDataTypeOf<Text> = DataType::kString;

}  // namespace tenon
