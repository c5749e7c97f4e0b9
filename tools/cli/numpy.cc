#include "tools/cli/numpy.h"

#ifdef TENON_WITH_MINIZ
#include <miniz.h>
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <gsl/util>
#include <memory>
#include <span>
#include <string>
#include <system_error>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/common/dispatch.h"
#include "core/common/files.h"
#include "core/framework/ort_value.h"

namespace tenon::cli {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr std::string_view kZipMagic = "PK";
constexpr size_t kMaxHeaderBytes = 1 << 16;

struct TypeCode {
  std::string_view code;
  DataType type;
};
constexpr std::array<TypeCode, 12> kTypeCodes = {{{"b1", DataType::kBool},
                                                  {"i1", DataType::kInt8},
                                                  {"i2", DataType::kInt16},
                                                  {"i4", DataType::kInt32},
                                                  {"i8", DataType::kInt64},
                                                  {"u1", DataType::kUint8},
                                                  {"u2", DataType::kUint16},
                                                  {"u4", DataType::kUint32},
                                                  {"u8", DataType::kUint64},
                                                  {"f2", DataType::kFloat16},
                                                  {"f4", DataType::kFloat32},
                                                  {"f8", DataType::kFloat64}}};

// The unread bytes of one array, in a file or in an archive.
struct Source {
  uint64_t remaining;
  absl::FunctionRef<bool(char* to, size_t bytes)> read;

  absl::Status Take(void* to, size_t bytes) {
    if (bytes > remaining || (bytes > 0 && !read(static_cast<char*>(to), bytes))) {
      return InvalidArgument("is cut short or damaged");
    }
    remaining -= bytes;
    return absl::OkStatus();
  }
};

struct Header {
  DataType type = DataType::kUndefined;
  bool big_endian = false;
  bool fortran_order = false;
  Dims shape;
};

absl::Status FileError(const fs::path& file) {
  return absl::NotFoundError(
      absl::StrCat(file.native(), ": ", std::generic_category().message(errno)));
}

// The text is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
absl::StatusOr<Header> ParseHeader(std::string text) {
  std::erase_if(text, absl::ascii_isspace);
  std::ranges::replace(text, '"', '\'');
  const auto field = [&](std::string_view start,
                         const char* ends) -> absl::StatusOr<std::string_view> {
    const size_t found = text.find(start);
    if (found == std::string::npos) return InvalidArgument("has a damaged header");
    const std::string_view rest = std::string_view(text).substr(found + start.size());
    return rest.substr(0, rest.find_first_of(ends));
  };
  if (field("'descr':[", "]").ok()) return NotImplemented("holds records, not plain numbers");
  TENON_ASSIGN_OR_RETURN(const std::string_view descr, field("'descr':'", "'"));
  TENON_ASSIGN_OR_RETURN(const std::string_view order, field("'fortran_order':", ",}"));
  TENON_ASSIGN_OR_RETURN(const std::string_view shape, field("'shape':(", ")"));
  if (order != "True" && order != "False") return InvalidArgument("has a damaged header");

  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  const auto* const known = std::ranges::find(kTypeCodes, code, &TypeCode::code);
  if (known == kTypeCodes.end()) {
    return NotImplemented("holds elements of NumPy's type '", descr,
                          "'; save it as booleans, integers or floats of up to 64 bits");
  }
  Header header = {known->type, descr.starts_with('>'), order == "True"};
  for (const std::string_view dim : absl::StrSplit(shape, ',', absl::SkipEmpty())) {
    int64_t size = 0;
    // Python 2 wrote 3L.
    if (!absl::SimpleAtoi(absl::StripSuffix(dim, "L"), &size)) {
      return InvalidArgument("has the damaged shape (", shape, ")");
    }
    header.shape.push_back(size);
  }
  return header;
}

absl::StatusOr<Header> ReadHeader(Source& source) {
  std::string start(kNpyMagic.size() + 2, '\0');
  TENON_RETURN_IF_ERROR(source.Take(start.data(), start.size()));
  if (!start.starts_with(kNpyMagic)) return InvalidArgument("is not an .npy file");
  const int version = static_cast<uint8_t>(start[kNpyMagic.size()]);
  if (version < 1 || version > 3) return NotImplemented("has .npy version ", version);
  uint32_t length = 0;
  TENON_RETURN_IF_ERROR(source.Take(&length, version == 1 ? 2 : 4));
  if (length > kMaxHeaderBytes) return InvalidArgument("has a header of ", length, " bytes");
  std::string text(length, '\0');
  TENON_RETURN_IF_ERROR(source.Take(text.data(), length));
  return ParseHeader(std::move(text));
}

absl::StatusOr<OrtValue> FromFortranOrder(const Tensor& from) {
  TENON_ASSIGN_OR_RETURN(OrtValue result, AllocateTensor(from.type, from.shape));
  const Tensor& to = TensorOf(result);
  const int64_t width = from.element_bytes();
  for (int64_t i = 0, count = from.size(); i < count; ++i) {
    int64_t offset = 0;
    for (int64_t axis = 0, rest = i; axis < from.rank(); rest /= from.shape[axis++]) {
      offset += rest % from.shape[axis] * to.strides[axis];
    }
    std::memcpy(to.as<char>() + offset * width, from.as<char>() + i * width, width);
  }
  return result;
}

absl::StatusOr<OrtValue> ReadArray(Source source) {
  TENON_ASSIGN_OR_RETURN(const Header header, ReadHeader(source));
  TENON_ASSIGN_OR_RETURN(const size_t size, ByteSize(header.type, header.shape));
  if (size != source.remaining) {
    return InvalidArgument("holds ", source.remaining, " bytes of elements, but ", header.type,
                           header.shape, " takes ", size);
  }
  TENON_ASSIGN_OR_RETURN(OrtValue value, AllocateTensor(header.type, header.shape));
  const Tensor& tensor = TensorOf(value);
  const std::span bytes(tensor.as<uint8_t>(), size);
  TENON_RETURN_IF_ERROR(source.Take(bytes.data(), size));
  if (header.big_endian) {
    const size_t width = tensor.element_bytes();
    for (size_t i = 0; i < size; i += width) std::ranges::reverse(bytes.subspan(i, width));
  }
  if (header.type == DataType::kBool) {
    for (uint8_t& byte : bytes) byte = std::min<uint8_t>(byte, 1);
  }
  if (header.fortran_order) return FromFortranOrder(tensor);
  return value;
}

#ifdef TENON_WITH_MINIZ
absl::Status ZipError(mz_zip_archive& archive) {
  return InvalidArgument("cannot be unzipped: ",
                         mz_zip_get_error_string(mz_zip_get_last_error(&archive)));
}

absl::StatusOr<OrtValue> ReadMember(mz_zip_archive& archive,
                                    const mz_zip_archive_file_stat& entry) {
  auto* const stream = mz_zip_reader_extract_iter_new(&archive, entry.m_file_index, 0);
  if (stream == nullptr) return ZipError(archive);
  const auto read = [&](char* to, size_t bytes) {
    return mz_zip_reader_extract_iter_read(stream, to, bytes) == bytes;
  };
  absl::StatusOr<OrtValue> value = ReadArray({entry.m_uncomp_size, read});
  // Reading on brings the stream to its end, where freeing it compares the checksum.
  char excess = 0;
  const bool ended = !read(&excess, 1);
  const bool intact = mz_zip_reader_extract_iter_free(stream) != 0;
  if (value.ok() && !(ended && intact)) return InvalidArgument("is damaged: its checksum is wrong");
  return value;
}

absl::StatusOr<NamedValues> ReadArchive(const fs::path& file) {
  mz_zip_archive archive = {};
  if (mz_zip_reader_init_file(&archive, file.c_str(), 0) == 0) return ZipError(archive);
  const auto close = gsl::finally([&] { mz_zip_reader_end(&archive); });
  NamedValues arrays;
  for (mz_uint i = 0; i < mz_zip_reader_get_num_files(&archive); ++i) {
    mz_zip_archive_file_stat entry;
    if (mz_zip_reader_file_stat(&archive, i, &entry) == 0) return ZipError(archive);
    absl::StatusOr<OrtValue> array = ReadMember(archive, entry);
    if (!array.ok()) return At(entry.m_filename, array.status());
    if (!arrays.emplace(absl::StripSuffix(entry.m_filename, ".npy"), *std::move(array)).second) {
      return InvalidArgument("holds ", entry.m_filename, " twice");
    }
  }
  return arrays;
}
#else
absl::StatusOr<NamedValues> ReadArchive(const fs::path&) {
  return InvalidArgument("cannot be read by a build without miniz; unzip it and pass its files");
}
#endif

}  // namespace

absl::StatusOr<NumpyFormat> FormatOf(const fs::path& file) {
  std::error_code ignored;
  if (fs::exists(file, ignored) && !fs::is_regular_file(file, ignored)) {
    return InvalidArgument(file.native(), ": is not a regular file");
  }
  std::ifstream stream(file, std::ios::binary);
  if (!stream) return FileError(file);
  std::string start(kNpyMagic.size(), '\0');
  stream.read(start.data(), std::ssize(start));
  if (start == kNpyMagic) return NumpyFormat::kNpy;
  return start.starts_with(kZipMagic) ? NumpyFormat::kNpz : NumpyFormat::kNone;
}

absl::StatusOr<OrtValue> ReadNpy(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary | std::ios::ate);
  const std::streamoff size = stream.tellg();
  if (!stream.seekg(0)) return FileError(file);
  const auto read = [&](char* to, size_t bytes) {
    return stream.read(to, static_cast<std::streamsize>(bytes)).good();
  };
  absl::StatusOr<OrtValue> value = ReadArray({static_cast<uint64_t>(size), read});
  return value.ok() ? value : At(file.native(), value.status());
}

absl::StatusOr<NamedValues> ReadNpz(const fs::path& file) {
  absl::StatusOr<NamedValues> arrays = ReadArchive(file);
  return arrays.ok() ? arrays : At(file.native(), arrays.status());
}

absl::Status WriteNpy(const OrtValue& value, const fs::path& file) {
  const Tensor& tensor = TensorOf(value);
  if (tensor.type == DataType::kBFloat16) {
    TENON_ASSIGN_OR_RETURN(const OrtValue wide, AllocateTensor(DataType::kFloat32, tensor.shape));
    std::ranges::transform(value.values<BFloat16>(), wide.values<float>().begin(),
                           [](BFloat16 narrow) { return hwy::F32FromBF16(narrow); });
    return WriteNpy(wide, file);
  }
  if (tensor.type == DataType::kString)
    return NotImplemented("strings cannot be saved; use --json");
  const auto* const known = std::ranges::find(kTypeCodes, tensor.type, &TypeCode::type);
  if (known == kTypeCodes.end()) return NotImplemented("NumPy has no type for ", tensor.type);

  std::string text =
      absl::StrCat("{'descr': '<", known->code, "', 'fortran_order': False, 'shape': (");
  for (const int64_t dim : tensor.shape) absl::StrAppend(&text, dim, ",");
  text += ")}";
  // The format pads the header so that the elements start at a multiple of 64.
  constexpr int64_t kPreamble = kNpyMagic.size() + 4;
  text.resize(RoundUp(kPreamble + std::ssize(text) + 1, 64) - kPreamble, ' ');
  text.back() = '\n';

  PendingFile pending(file);
  std::ofstream& stream = pending.stream();
  stream << kNpyMagic << '\1' << '\0' << static_cast<char>(text.size() & 0xFF)
         << static_cast<char>(text.size() >> 8) << text;
  stream.write(tensor.as<char>(), static_cast<std::streamsize>(tensor.byte_size()));
  return pending.Commit();
}

}  // namespace tenon::cli
