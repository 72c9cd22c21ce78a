#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <vector>

#include "base/parallel.h"
#include "base/process.h"
#include "base/text.h"

namespace tw {
namespace {

TEST(Topology, SiblingsAreOneCore) {
  const ScratchFolder folder;
  const std::string root = folder.file("root");
  for (int cpu = 0; cpu < 8; ++cpu) {
    const std::string topology = cat(root, "/sys/devices/system/cpu/cpu", cpu, "/topology");
    std::filesystem::create_directories(topology);
    std::ofstream(topology + "/thread_siblings_list") << cpu % 4 << ',' << cpu % 4 + 4 << '\n';
  }
  EXPECT_EQ(count_physical_cores(std::vector{0, 1, 2, 3, 4, 5, 6, 7}, root), 4);
  EXPECT_EQ(count_physical_cores(std::vector{1, 5}, root), 1);
  EXPECT_EQ(count_physical_cores(std::vector{0, 1, 6}, root), 3);
  EXPECT_EQ(count_physical_cores(std::vector{8, 9}, root), 2) << "where the system does not say";
}

}  // namespace
}  // namespace tw
