#include "core/common/files.h"

#include <sys/stat.h>

#include <thread>

#include "onnxruntime_test/support/model_test.h"

namespace tenon::test {
namespace {

namespace fs = std::filesystem;

using Files = FolderTest;

TEST_F(Files, ReadsUpToTheLimit) {
  const std::string bytes(100'000, '\0');
  const fs::path path = Save("file", bytes);
  EXPECT_EQ(ValueOrThrow(ReadFile(path, bytes.size())), bytes);
  EXPECT_THAT(ReadFile(path, bytes.size() - 1).status(), FailsWith("over the limit"));
  EXPECT_THAT(ReadFile(folder_).status(), FailsWith("Is a directory"));
  EXPECT_THAT(ReadFile(folder_ / "absent").status(), FailsWith("No such file"));
}

TEST_F(Files, TextLosesOnlyItsLeadingMark) {
  EXPECT_EQ(ValueOrThrow(ReadTextFile(Save("file", "\uFEFFé\uFEFF"), 100)), "é\uFEFF");
  const fs::path wide = Save("file", std::as_bytes(std::span(u"id")));
  EXPECT_THAT(ReadTextFile(wide, 100).status(), FailsWith("Save it in UTF-8"));
}

TEST_F(Files, AFileIsReplacedOnlyByACommit) {
  const fs::path path = Save("file", "old");
  fs::permissions(path, fs::perms::owner_all);
  fs::create_symlink(path, folder_ / "link");
  PendingFile(path).stream() << "abandoned" << std::flush;
  EXPECT_EQ(ValueOrThrow(ReadFile(path)), "old");

  ThrowIfError(WriteFile(folder_ / "link", "new"));
  EXPECT_EQ(ValueOrThrow(ReadFile(path)), "new");
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_all);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 2);
  EXPECT_THAT(WriteFile(folder_ / "absent/file", ""), FailsWith("absent/file: No such file"));
}

TEST_F(Files, PipesAreReadAndWritten) {
  const fs::path path = folder_ / "pipe";
  ASSERT_EQ(mkfifo(path.c_str(), S_IRWXU), 0);
  const std::jthread writer([&] { EXPECT_TRUE(WriteFile(path, "through").ok()); });
  EXPECT_EQ(ValueOrThrow(ReadFile(path)), "through");
  EXPECT_TRUE(fs::is_fifo(path));
}

}  // namespace
}  // namespace tenon::test
