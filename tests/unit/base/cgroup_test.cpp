#include "base/cgroup.h"

#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <fstream>

#include "base/process.h"

namespace tw {
namespace {

class CgroupQuota : public testing::Test {
 protected:
  void write(const std::string& path, const std::string& text) {
    std::filesystem::create_directories(std::filesystem::path(root_ + path).parent_path());
    std::ofstream(root_ + path) << text << '\n';
  }
  void limit_v1(const std::string& folder, int microseconds) {
    write(folder + "/cpu.cfs_quota_us", std::to_string(microseconds));
    write(folder + "/cpu.cfs_period_us", "100000");
  }
  [[nodiscard]] double quota() const { return cgroup_cpu_quota(root_); }

 private:
  ScratchFolder folder_;
  std::string root_ = folder_.file("root");
};

TEST_F(CgroupQuota, IsInfiniteWithoutCgroups) { EXPECT_TRUE(std::isinf(quota())); }

TEST_F(CgroupQuota, IsTheTightestOnTheWayUpInVersion1) {
  write("/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/pods/a:1/app\n0::/");
  write("/proc/self/mountinfo",
        "30 25 0:26 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
        "31 25 0:27 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct");
  const std::string top = "/sys/fs/cgroup/cpu,cpuacct";
  limit_v1(top, -1);
  limit_v1(top + "/other", 10'000);
  limit_v1(top + "/pods/a:1/app", -1);
  EXPECT_TRUE(std::isinf(quota()));
  limit_v1(top + "/pods/a:1/app", 400'000);
  EXPECT_EQ(quota(), 4);
  limit_v1(top + "/pods", 150'000);
  EXPECT_EQ(quota(), 1.5);
}

TEST_F(CgroupQuota, IsFoundInAContainerThatMountsOnlyItsOwnPart) {
  write("/proc/self/mountinfo", "31 25 0:27 /docker/abc /my\\040cpu ro - cgroup cgroup rw,cpu");
  limit_v1("/my cpu", 300'000);
  limit_v1("/my cpu/worker", 200'000);
  write("/proc/self/cgroup", "1:cpu:/docker/abc");
  EXPECT_EQ(quota(), 3);
  write("/proc/self/cgroup", "1:cpu:/docker/abc/worker");
  EXPECT_EQ(quota(), 2);
}

TEST_F(CgroupQuota, IsTheTightestOnTheWayUpInVersion2) {
  write("/proc/self/cgroup", "0::/machine/app/worker");
  write("/proc/self/mountinfo", "42 36 0:38 /machine /sys/fs/cgroup/unified rw - cgroup2 none rw");
  write("/sys/fs/cgroup/unified/app/worker/cpu.max", "max 100000");
  EXPECT_TRUE(std::isinf(quota()));
  write("/sys/fs/cgroup/unified/cpu.max", "800000 100000");
  write("/sys/fs/cgroup/unified/app/cpu.max", "100000 50000");
  EXPECT_EQ(quota(), 2);
}

}  // namespace
}  // namespace tw
