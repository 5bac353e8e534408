#include "base/cpu_quota.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <map>

namespace rabbet {
namespace {

// The quota on a machine that has only these files.
std::optional<int64_t> quota_with(const std::string& groups, const std::string& mounts,
                                  std::map<std::string, std::string> files) {
  std::string root = testing::TempDir() + "quota-XXXXXX";
  EXPECT_NE(mkdtemp(root.data()), nullptr);
  files["/proc/self/cgroup"] = groups;
  files["/proc/self/mountinfo"] = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root + name).parent_path());
    std::ofstream(root + name) << text << '\n';
  }
  const std::optional<int64_t> quota = cpu_quota(root);
  std::filesystem::remove_all(root);
  return quota;
}

TEST(CpuQuota, IsTheLeastOfTheGroupAndItsParents) {
  const auto with = [](const char* parent, const char* own) {
    return quota_with("0::/a.slice/b:c",
                      "30 22 0:26 / /my\\040groups rw shared:4 - cgroup2 none rw",
                      {{"/my groups/a.slice/cpu.max", parent},
                       {"/my groups/a.slice/b:c/cpu.max", own},
                       {"/my groups/a.slice/b:c/child/cpu.max", "1000 100000"},
                       {"/my groups/a.slice/other/cpu.max", "1000 100000"}});
  };
  EXPECT_EQ(with("max 100000", "max 100000"), std::nullopt);
  EXPECT_EQ(with("max 100000", "250000 100000"), 3);
  EXPECT_EQ(with("100000 50000", "800000 100000"), 2);
  EXPECT_EQ(with("400000 100000", "5000 100000"), 1);
}

TEST(CpuQuota, FindsTheCpuControllerOfVersion1) {
  EXPECT_EQ(quota_with("5:cpuset:/other\n4:cpuacct,cpu:/job/task\n0::/",
                       "31 22 0:27 / /g/set rw - cgroup cgroup rw,cpuset\n"
                       "32 22 0:28 / /g/cpu rw - cgroup cgroup rw,cpuacct,cpu",
                       {{"/g/cpu/job/cpu.cfs_quota_us", "300000"},
                        {"/g/cpu/job/cpu.cfs_period_us", "100000"},
                        {"/g/cpu/job/task/cpu.cfs_quota_us", "-1"},
                        {"/g/cpu/job/task/cpu.cfs_period_us", "100000"},
                        {"/g/cpu/other/cpu.cfs_quota_us", "100000"},
                        {"/g/cpu/other/cpu.cfs_period_us", "100000"}}),
            3);
}

TEST(CpuQuota, FollowsAMountOfAnInnerGroup) {
  const auto with = [](const char* group, const char* top) {
    return quota_with(std::string("0::") + group,
                      std::string("30 22 0:26 ") + top + " /g rw - cgroup2 none rw",
                      {{"/g/cpu.max", "400000 100000"}, {"/g/job/cpu.max", "200000 100000"}});
  };
  EXPECT_EQ(with("/box/1", "/box/1"), 4);
  EXPECT_EQ(with("/box/1/job", "/box/1"), 2);
  // In a namespace.
  EXPECT_EQ(with("/", "/"), 4);
  EXPECT_EQ(with("/job", "/"), 2);
  EXPECT_EQ(with("/../job", "/.."), 2);
}

TEST(CpuQuota, LooksInTheUsualPlaceWithoutAList) {
  EXPECT_EQ(quota_with("", "", {{"/sys/fs/cgroup/cpu.max", "200000 100000"}}), 2);
}

}  // namespace
}  // namespace rabbet
