#include "core/common/byte_count.h"

#include "onnxruntime_test/support/kernel_test.h"

namespace tenon::test {
namespace {

TEST(ParseBytes, TakesSizesAsPeopleTypeThem) {
  for (const char* text : {"419430400", "400MiB", " 400 mib ", "400M", "400Mi", "409600k"}) {
    EXPECT_EQ(ValueOrThrow(ParseBytes(text)), 400 << 20) << text;
  }
  EXPECT_EQ(ValueOrThrow(ParseBytes("1.5GB")), 1'500'000'000);
  EXPECT_EQ(ValueOrThrow(ParseBytes("0.5 GiB")), 512 << 20);
  EXPECT_EQ(ValueOrThrow(ParseBytes("12 bytes")), 12);
}

TEST(ParseBytes, RefusesAnythingElse) {
  for (const char* text : {"", "MiB", "-1", "1,5GB", "1.5", "4 megs", "1e3", "9999999TiB"}) {
    EXPECT_THAT(ParseBytes(text), FailsWith("is not a size such as 400MiB")) << text;
  }
}

TEST(FormatBytes, KeepsOneDecimal) {
  EXPECT_EQ(FormatBytes(0), "0 bytes");
  EXPECT_EQ(FormatBytes(1023), "1023 bytes");
  EXPECT_EQ(FormatBytes(1536), "1.5 KiB");
  EXPECT_EQ(FormatBytes(size_t{3} << 40), "3 TiB");
}

}  // namespace
}  // namespace tenon::test
