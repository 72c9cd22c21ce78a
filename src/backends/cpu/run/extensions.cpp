#include "backends/cpu/run/extensions.h"

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <ranges>

namespace tw {
namespace {

constexpr auto kExtensions = std::to_array<Extension>({
    {"avxvnni", "cpu:x86-64-v3"},
    {"avx512vnni", "cpu:x86-64-v4", "", true},
    {"avx512bf16", "cpu:x86-64-v4"},
    {"amx-int8", "cpu:x86-64-v4", "avx512vnni"},
    {"amx-bf16", "cpu:x86-64-v4", "avx512bf16"},
    {"dotprod", "cpu:aarch64"},
    {"i8mm", "cpu:aarch64", "dotprod"},
});

#if defined(__x86_64__)
/// Linux gives a process the state of the tile registers only if it asks.
bool may_use_tiles() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;               // XFEATURE_XTILEDATA
  static const bool granted = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return granted;
}
#endif

}  // namespace

std::span<const Extension> known_extensions() { return kExtensions; }

bool has_extension(std::string_view name) {
#if defined(__x86_64__)
  if (name == "avxvnni") return __builtin_cpu_supports("avxvnni");
  if (name == "avx512vnni") return __builtin_cpu_supports("avx512vnni");
  if (name == "avx512bf16") return __builtin_cpu_supports("avx512bf16");
  if (name == "amx-int8") return __builtin_cpu_supports("amx-int8") && may_use_tiles();
  return name == "amx-bf16" && __builtin_cpu_supports("amx-bf16") && may_use_tiles();
#else
  if (name == "dotprod") return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  return name == "i8mm" && (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
#endif
}

TargetName::TargetName(std::string_view name) {
  for (const auto part : std::views::split(name, '+'))
    extensions.emplace_back(part.begin(), part.end());
  if (extensions.empty()) return;
  base = extensions.front();
  extensions.erase(extensions.begin());
}

}  // namespace tw
