#include "backends/cpu/codegen/cpu_target.h"

#include <llvm/ADT/StringRef.h>
#include <llvm/TargetParser/Host.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "backends/cpu/run/machine_code.h"
#include "base/error.h"

namespace tw {
namespace {

struct Architecture {
  std::string_view name;
  std::string_view cpu;
  int vector_bytes;
  int vector_registers;
  bool has_fma;
};

constexpr auto kArchitectures = std::to_array<Architecture>({
    {"cpu:x86-64", "x86-64", 16, 16, false},
    {"cpu:x86-64-v2", "x86-64-v2", 16, 16, false},
    {"cpu:x86-64-v3", "x86-64-v3", 32, 16, true},
    {"cpu:x86-64-v4", "x86-64-v4", 64, 32, true},
    {"cpu:aarch64", "generic", 16, 32, true},
});

Target describe_architecture(const Architecture& architecture) {
  Target target{.name = std::string(architecture.name),
                .cpu = std::string(architecture.cpu),
                .vector_bytes = architecture.vector_bytes,
                .vector_registers = architecture.vector_registers,
                .has_fma = architecture.has_fma};
  if (!runs_on_this_machine(target.name)) return target;
  if (const int64_t l2_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); l2_bytes > 0)
    target.private_bytes = l2_bytes;
  if (const int64_t l3_bytes = sysconf(_SC_LEVEL3_CACHE_SIZE); l3_bytes > 0)
    target.cluster_bytes = l3_bytes;
  return target;
}

}  // namespace

std::string host_processor() { return llvm::sys::getHostCPUName().str(); }

Target cpu_target(const std::string& name) {
  if (name.empty() || name == "cpu") return cpu_target(this_machine());
  const auto* found = std::ranges::find(kArchitectures, name, &Architecture::name);
  if (found == kArchitectures.end()) {
    std::string known;
    for (const Architecture& architecture : kArchitectures)
      known += cat(known.empty() ? "" : ", ", architecture.name);
    throw UserError(cat("there is no target ", quote(name)), cat("use one of ", known));
  }
  return describe_architecture(*found);
}

std::string machine_key(const Target& target) {
  return cat(target.name, ' ', host_processor(), ' ', target.private_bytes);
}

}  // namespace tw
