#include "targets/cpu/cpu_target.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"

namespace tw {
namespace {

struct Architecture {
  std::string_view name;
  std::string_view cpu;
  std::string_view telltale_feature;  ///< Every machine that has this has the whole level.
  int vector_bytes;
  int vector_registers;
  bool has_fma;
};

// From the oldest to the newest.
#if defined(__x86_64__)
constexpr auto kArchitectures = std::to_array<Architecture>({
    {"cpu:x86-64", "x86-64", "sse2", 16, 16, false},
    {"cpu:x86-64-v2", "x86-64-v2", "sse4.2", 16, 16, false},
    {"cpu:x86-64-v3", "x86-64-v3", "avx2", 32, 16, true},
    {"cpu:x86-64-v4", "x86-64-v4", "avx512vl", 64, 32, true},
});
#elif defined(__aarch64__)
constexpr auto kArchitectures =
    std::to_array<Architecture>({{"cpu:aarch64", "generic", "", 16, 32, true}});
#else
#error "Tilewright runs on x86-64 and AArch64"
#endif

bool runs_here(const Architecture& architecture) {
  static const llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  return architecture.telltale_feature.empty() || features.lookup(architecture.telltale_feature);
}

Target describe_architecture(const Architecture& architecture) {
  Target target{.name = std::string(architecture.name),
                .cpu = std::string(architecture.cpu),
                .vector_bytes = architecture.vector_bytes,
                .vector_registers = architecture.vector_registers,
                .has_fma = architecture.has_fma};
  if (const int64_t l2_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); l2_bytes > 0)
    target.private_bytes = l2_bytes;
  if (const int64_t l3_bytes = sysconf(_SC_LEVEL3_CACHE_SIZE); l3_bytes > 0)
    target.cluster_bytes = l3_bytes;
  return target;
}

}  // namespace

std::string host_processor() { return llvm::sys::getHostCPUName().str(); }

Target cpu_target(const std::string& name) {
  const Architecture& newest =
      *std::find_if(kArchitectures.rbegin(), kArchitectures.rend(), runs_here);
  if (name.empty() || name == "cpu") return describe_architecture(newest);

  const auto* found = std::ranges::find(kArchitectures, name, &Architecture::name);
  if (found == kArchitectures.end()) {
    std::string known;
    for (const Architecture& architecture : kArchitectures)
      known += cat(known.empty() ? "" : ", ", architecture.name);
    throw UserError(cat("there is no target ", quote(name)), cat("use one of ", known));
  }
  if (!runs_here(*found)) {
    throw UserError(cat("this machine is ", newest.name, " and cannot run code for ", name),
                    cat("leave out --target, or use --target ", newest.name));
  }
  return describe_architecture(*found);
}

}  // namespace tw
