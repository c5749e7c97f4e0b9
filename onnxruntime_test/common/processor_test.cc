#include "core/common/processor.h"

#include <gmock/gmock.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <limits>
#include <thread>

namespace tenon {
namespace {

class Cgroup : public testing::Test {
 protected:
  ~Cgroup() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& path, const std::string& text) {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  }

  const std::filesystem::path root_ = testing::TempDir() + "cgroup" + std::to_string(getpid());
};

TEST_F(Cgroup, NoneMeansNoQuota) { EXPECT_EQ(CgroupProcessorQuota(root_), std::nullopt); }

TEST_F(Cgroup, TheTightestAncestorWinsInV2) {
  Write("proc/self/cgroup", "0::/pod/box\n");
  Write("sys/fs/cgroup/pod/box/cpu.max", "max 100000\n");
  EXPECT_EQ(CgroupProcessorQuota(root_), std::nullopt);
  Write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  Write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(CgroupProcessorQuota(root_), 3);
}

TEST_F(Cgroup, AContainerSeesItsOwnGroupAsTheRootInV1) {
  Write("proc/self/cgroup", "5:cpuset:/docker/x\n4:cpu,cpuacct:/docker/x\n");
  Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(CgroupProcessorQuota(root_), std::nullopt);
  Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(CgroupProcessorQuota(root_), 1);
}

TEST(AvailableProcessors, FollowsTheAffinity) {
  std::jthread([] {
    PinThisThread(std::array{sched_getcpu()});
    EXPECT_EQ(AvailableProcessors(), 1);
  }).join();
}

TEST(FlushDenormals, LastsForItsScope) {
  const volatile float smallest_normal = std::numeric_limits<float>::min();
  volatile float half = 0;
  {
    const FlushDenormals flush(true);
    half = smallest_normal / 2;
  }
  EXPECT_TRUE(half == 0);
  half = smallest_normal / 2;
  EXPECT_TRUE(half > 0);
}

}  // namespace
}  // namespace tenon
