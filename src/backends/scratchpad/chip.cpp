#include "backends/scratchpad/chip.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "backends/scratchpad/dialect.h"
#include "backends/scratchpad/kit/files.h"
#include "base/error.h"
#include "io/mapped_file.h"
#include "io/setting.h"

namespace tw {
namespace {

struct ChipKey {
  std::string name;
  int64_t Chip::* member;
  int64_t most;  ///< Zero for a number of bytes.
  bool is_optional = false;
};

const std::vector<ChipKey>& chip_keys() {
  constexpr int64_t kFastest = int64_t{1} << 40;
  static const std::vector<ChipKey> keys = {
      {"clusters", &Chip::clusters, 256},
      {"cluster_cores", &Chip::cluster_cores, 16},
      {"reduction_clusters", &Chip::reduction_clusters, 16, true},
      {"local_bytes", &Chip::local_bytes, 0},
      {"weight_bytes", &Chip::weight_bytes, 0},
      {"shared_bytes", &Chip::shared_bytes, 0, true},
      {"main_bytes_per_us", &Chip::main_bytes_per_us, kFastest},
      {"chip_bytes_per_us", &Chip::chip_bytes_per_us, kFastest},
      {"vector_floats_per_us", &Chip::vector_floats_per_us, kFastest},
      {"matrix_products_per_us", &Chip::matrix_products_per_us, kFastest},
      {"host_bytes_per_us", &Chip::host_bytes_per_us, kFastest}};
  return keys;
}

std::string_view language_of(std::string_view target) { return target.substr(0, target.find(':')); }

void check_unions(const Chip& chip, const Setting& file) {
  for (const char* key : {"reduction_clusters", "shared_bytes"}) {
    if (file.find(key) != nullptr && chip.language != "bang")
      file.find(key)->refuse_value("leave it out, since only BANG C has Union tasks");
  }
  const Setting* width = file.find("reduction_clusters");
  if (width != nullptr && chip.reduction_clusters > chip.clusters) {
    width->refuse_value(cat("a Union", chip.reduction_clusters,
                            " task is wider than the card; give at most ", chip.clusters));
  }
  if (width != nullptr && !std::has_single_bit(static_cast<uint64_t>(chip.reduction_clusters)))
    width->refuse_value("a Union task has 1, 2, 4, 8 or 16 clusters");
}

Chip parse_chip(std::string_view language, const std::string& text, const std::string& path) {
  constexpr int64_t kLargestMemory = int64_t{1} << 28;
  const Setting file = parse_toml(text, path);
  std::vector<std::string> names = {"language", "architecture"};
  for (const ChipKey& key : chip_keys()) names.push_back(key.name);
  for (const Setting& entry : file.as_keywords()) {
    if (std::ranges::count(names, entry.plain_key()) == 0) entry.refuse_key(names);
  }
  const auto entry = [&](const std::string& name) -> const Setting& {
    if (const Setting* found = file.find(name)) return *found;
    throw UserError(cat(quote(path), " does not give ", quote(name)),
                    "start from the chip.toml that --emit-source writes");
  };
  Chip chip{entry("language").as_text(), entry("architecture").as_text(), text};
  if (chip.language != language) entry("language").refuse_value(cat("the target says ", language));
  // It goes into a command line.
  if (chip.architecture.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") !=
      std::string::npos)
    entry("architecture").refuse_value("give the name that the vendor's compiler takes");
  for (const ChipKey& key : chip_keys()) {
    if (key.is_optional && file.find(key.name) == nullptr) continue;
    const Setting& value = entry(key.name);
    chip.*key.member = key.most > 0 ? value.as_integer(1, key.most) : value.as_bytes();
    if (key.most == 0 && chip.*key.member > kLargestMemory)
      value.refuse_value("give at most 256MB");
  }
  check_unions(chip, file);
  // A description may give a memory's whole size, of which the vendor keeps a part.
  const intrinsics::Architecture& listed = scratchpad::dialect_of(chip).architecture;
  if (listed.name == chip.architecture && listed.local_bytes > 0) {
    chip.local_bytes = std::min(chip.local_bytes, listed.local_bytes);
    chip.weight_bytes = std::min(chip.weight_bytes, listed.weight_bytes);
  }
  return chip;
}

}  // namespace

bool names_simulator(std::string_view device) {
  return std::ranges::count(kSimulators, device, &Simulator::device) > 0;
}

bool names_chip(std::string_view target) {
  return std::ranges::any_of(kSimulators, [&](const Simulator& simulator) {
    return language_of(simulator.default_target) == language_of(target);
  });
}

Chip chip_of(const std::string& target) {
  const std::string_view language = language_of(target);
  const std::string name = target.substr(std::min(language.size() + 1, target.size()));
  if (name.ends_with(".toml") || name.ends_with(".TOML"))
    return parse_chip(language, std::string(map_file(name).bytes), name);
  std::string known;
  for (const auto& [path, contents] : kit_files()) {
    if (!path.starts_with("chips/")) continue;
    const Setting file = parse_toml(std::string(contents), std::string(path));
    if (file.find("language")->as_text() != language) continue;
    const std::string& architecture = file.find("architecture")->as_text();
    if (architecture == name) return parse_chip(language, std::string(contents), std::string(path));
    known += cat(language, ':', architecture, ", ");
  }
  throw UserError(cat("there is no target ", quote(target)),
                  cat("choose ", known, "or your own description as ", language, ":FILE.toml"));
}

Chip simulated_chip(const std::string& device, const std::string& target) {
  const std::string usual(
      std::ranges::find(kSimulators, device, &Simulator::device)->default_target);
  if (target.empty()) return chip_of(usual);
  if (language_of(target) == language_of(usual)) return chip_of(target);
  throw UserError(cat("the device ", quote(device), " cannot run the target ", quote(target)),
                  cat("leave out --target, or give one such as ", usual));
}

}  // namespace tw
