// What the fuzz targets share. A refusal is a right answer; a finding is a crash, a sanitizer's
// report, an exception that the parser does not promise, or a broken Require.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "core/common/text.h"
#include "core/graph/constant.h"

namespace tenon::fuzz {

inline void Require(bool holds) {
  if (!holds) std::abort();
}

inline std::string_view AsText(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// Writes a file in a folder that this process has to itself, and that ends with it.
inline std::filesystem::path Save(std::string_view name, std::string_view bytes) {
  static const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("tenon-fuzz-" + std::to_string(getpid()));
  if (std::filesystem::create_directory(folder)) {
    Require(std::atexit([] { std::filesystem::remove_all(folder); }) == 0);
  }
  std::filesystem::remove(folder / name);  // Some file systems flush one that is overwritten.
  std::ofstream(folder / name, std::ios::binary) << bytes;
  return folder / name;
}

// Payloads are decoded only when they are read. This reads the start and the end of one.
inline void ReadEnds(const Constant& constant) {
  std::vector<std::byte> bytes(std::min<size_t>(constant.byte_size(), 4096));
  for (const size_t offset : {size_t{0}, constant.byte_size() - bytes.size()}) {
    if (!constant.Read(offset, bytes).ok() || constant.type() != DataType::kString) continue;
    const auto* const texts = reinterpret_cast<const Text*>(bytes.data());
    for (const Text text : std::span(texts, bytes.size() / sizeof(Text))) {
      Require(std::string(text.view()) == text.view());  // ASan checks the copy.
    }
  }
}

}  // namespace tenon::fuzz
