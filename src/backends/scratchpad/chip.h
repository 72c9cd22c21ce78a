#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace tw {

/// A scratchpad accelerator, as a TOML file describes it. docs/accelerators.md has the keys.
struct Chip {
  std::string language;  ///< `bang` or `ascend`.
  std::string architecture;
  std::string description;  ///< The file's text.

  int64_t clusters = 0;
  int64_t cluster_cores = 0;
  int64_t reduction_clusters = 0;  ///< Zero: cores cannot wait for each other.

  int64_t local_bytes = 0;   ///< What vector instructions work on.
  int64_t weight_bytes = 0;  ///< Where the matrix unit finds its right factor.
  int64_t shared_bytes = 0;  ///< Of a cluster.

  int64_t main_bytes_per_us = 0;
  int64_t chip_bytes_per_us = 0;
  int64_t vector_floats_per_us = 0;
  int64_t matrix_products_per_us = 0;
  int64_t host_bytes_per_us = 0;

  [[nodiscard]] int64_t cores() const { return clusters * cluster_cores; }
  /// Ascend's are cores of their own, one to a cluster.
  [[nodiscard]] int64_t matrix_units() const { return language == "bang" ? cores() : clusters; }
  [[nodiscard]] std::string name() const { return language + ':' + architecture; }
};

struct Simulator {
  std::string_view device;
  std::string_view default_target;
};
inline constexpr std::array<Simulator, 2> kSimulators = {
    {{"mlu-sim", "bang:mtp_372"}, {"ascend-sim", "ascend:dav-2201"}}};

[[nodiscard]] bool names_simulator(std::string_view device);
/// Whether a target starts with a language of these chips.
[[nodiscard]] bool names_chip(std::string_view target);

/// The target is as in `bang:mtp_372`, or `bang:FILE.toml`. Throws UserError.
[[nodiscard]] Chip chip_of(const std::string& target);
/// The same, if the simulator has that language. An empty target means its default.
[[nodiscard]] Chip simulated_chip(const std::string& device, const std::string& target);

}  // namespace tw
