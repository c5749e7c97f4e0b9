#include "core/providers/cpu/image.h"

#include <png.h>
#include <turbojpeg.h>
#include <webp/decode.h>

#include <algorithm>
#include <gsl/util>
#include <memory>
#include <string_view>

#include "core/framework/ort_value.h"

namespace tenon::cpu {
namespace {

using Bytes = std::span<const uint8_t>;
// Gives room for that many RGBA pixels, or null.
using Canvas = absl::FunctionRef<uint8_t*(int64_t height, int64_t width)>;

constexpr int kRgba = 4;

bool DecodeJpeg(Bytes file, Canvas canvas) {
  const std::unique_ptr<void, decltype(&tjDestroy)> decoder(tjInitDecompress(), tjDestroy);
  int width = 0;
  int height = 0;
  int unused = 0;
  if (tjDecompressHeader3(decoder.get(), file.data(), file.size(), &width, &height, &unused,
                          &unused) != 0) {
    return false;
  }
  uint8_t* const pixels = canvas(height, width);
  return pixels != nullptr && tjDecompress2(decoder.get(), file.data(), file.size(), pixels, width,
                                            0, height, TJPF_RGBA, 0) == 0;
}

bool DecodePng(Bytes file, Canvas canvas) {
  png_image image = {.version = PNG_IMAGE_VERSION};
  const auto free = gsl::finally([&] { png_image_free(&image); });
  if (png_image_begin_read_from_memory(&image, file.data(), file.size()) == 0) return false;
  image.format = PNG_FORMAT_RGBA;
  image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  uint8_t* const pixels = canvas(image.height, image.width);
  return pixels != nullptr && png_image_finish_read(&image, nullptr, pixels, 0, nullptr) != 0;
}

bool DecodeWebp(Bytes file, Canvas canvas) {
  int width = 0;
  int height = 0;
  if (WebPGetInfo(file.data(), file.size(), &width, &height) == 0) return false;
  uint8_t* const pixels = canvas(height, width);
  return pixels != nullptr &&
         WebPDecodeRGBAInto(file.data(), file.size(), pixels,
                            static_cast<size_t>(height) * width * kRgba, width * kRgba) != nullptr;
}

struct Format {
  std::string_view signature;
  std::string_view name;
  bool (*decode)(Bytes file, Canvas canvas);
};

using std::string_view_literals::operator""sv;
constexpr Format kFormats[] = {
    {"\xFF\xD8", "JPEG", DecodeJpeg},
    {"\x89PNG", "PNG", DecodePng},
    {"RIFF", "WebP", DecodeWebp},
    {"BM", "BMP"},
    {"II", "TIFF"},
    {"MM", "TIFF"},
    {"P", "PNM"},
    {"\0\0\0\x0CjP"sv, "JPEG 2000"},
};

void Convert(const uint8_t* rgba, ImageDecoderOp::Pixels pixels, const Tensor& image) {
  auto* out = image.as<uint8_t>();
  for (const uint8_t* const end = out + image.size(); out < end; rgba += kRgba) {
    switch (pixels) {
      case ImageDecoderOp::Pixels::kRgb:
        out = std::copy_n(rgba, 3, out);
        break;
      case ImageDecoderOp::Pixels::kBgr:
        out = std::reverse_copy(rgba, rgba + 3, out);
        break;
      case ImageDecoderOp::Pixels::kGrey:  // ITU-R 601's luma, in 65,536ths.
        *out++ = (19595 * rgba[0] + 38470 * rgba[1] + 7471 * rgba[2] + 32768) >> 16;
        break;
    }
  }
}

}  // namespace

absl::Status DecodeImage(const ImageDecoderOp& op, std::span<const OrtValue> inputs,
                         std::span<OrtValue> outputs, HostAllocator allocate) {
  const Tensor& input = TensorOf(inputs[0]);
  const std::string_view head(input.as<char>(), input.size());
  const auto* const format = std::ranges::find_if(
      kFormats, [&](const Format& known) { return head.starts_with(known.signature); });
  if (format != std::end(kFormats) && format->decode == nullptr) {
    return NotImplemented(format->name, " images are not supported, only JPEG, PNG and WebP");
  }
  absl::StatusOr<OrtValue> rgba = OrtValue();
  const auto canvas = [&](int64_t height, int64_t width) -> uint8_t* {
    rgba = AllocateTensor(DataType::kUint8, {height, width, kRgba}, allocate);
    return rgba.ok() ? TensorOf(*rgba).as<uint8_t>() : nullptr;
  };
  const bool decoded =
      format != std::end(kFormats) && format->decode({input.as<uint8_t>(), head.size()}, canvas);
  TENON_RETURN_IF_ERROR(rgba.status());
  Dims shape = decoded ? TensorOf(*rgba).shape : Dims{0, 0, 0};
  shape.back() = op.pixels == ImageDecoderOp::Pixels::kGrey ? 1 : 3;
  TENON_ASSIGN_OR_RETURN(outputs[0], AllocateTensor(DataType::kUint8, shape, allocate));
  if (decoded) Convert(TensorOf(*rgba).as<uint8_t>(), op.pixels, TensorOf(outputs[0]));
  return absl::OkStatus();
}

}  // namespace tenon::cpu
