#include "backends/cpu/codegen/cpu_target.h"

#include <llvm/ADT/StringRef.h>
#include <llvm/TargetParser/Host.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "backends/cpu/run/extensions.h"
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
                .has_fma = architecture.has_fma,
                // F16C came with FMA.
                .converts_float16 = architecture.has_fma,
                .dots = DotSet::of_feature(architecture.cpu == "generic" ? "aarch64" : "x86-64")};
  if (architecture.cpu.starts_with("x86-64-v"))
    target.dots.mask |= DotSet::of_feature("x86-64-v2").mask;
  if (!runs_on_this_machine(target.name)) return target;
  if (const int64_t l2_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); l2_bytes > 0)
    target.private_bytes = l2_bytes;
  if (const int64_t l3_bytes = sysconf(_SC_LEVEL3_CACHE_SIZE); l3_bytes > 0)
    target.cluster_bytes = l3_bytes;
  if (host_processor().starts_with("znver")) {
    target.open_pages = 1;
    // On Zen 1, plans for the default rates take 1.4 times as long on a ranker of 256 rows.
    target.cluster_bytes_per_ns = 45;
    target.main_bytes_per_ns = 22;
  }
  return target;
}

constexpr std::string_view kEmulated = "emulated";

void add_extension(Target& target, std::string_view name) {
  std::string known;
  for (const Extension& extension : known_extensions()) {
    if (extension.base != target.name && !target.emulates_dots) continue;
    known += cat('+', extension.name, ", ");
    if (extension.name != name) continue;
    target.dots.mask |= DotSet::of_feature(name).mask | DotSet::of_feature(extension.needs).mask;
    return;
  }
  throw UserError(cat(target.name, " has no extension ", quote(name)),
                  cat("choose from ", known, '+', kEmulated));
}

}  // namespace

std::string host_processor() { return llvm::sys::getHostCPUName().str(); }

Target cpu_target(const std::string& whole_name) {
  if (is_host(whole_name)) {
    Target target = cpu_target(this_machine());
    for (const Extension& extension : known_extensions()) {
      if (extension.base == target.name && has_extension(extension.name))
        add_extension(target, extension.name);
    }
    return target;
  }
  const auto [name, extensions] = TargetName(whole_name);
  const auto* found = std::ranges::find(kArchitectures, name, &Architecture::name);
  if (found == kArchitectures.end()) {
    std::string known;
    for (const Architecture& architecture : kArchitectures)
      known += cat(known.empty() ? "" : ", ", architecture.name);
    throw UserError(cat("there is no target ", quote(name)), cat("use one of ", known));
  }
  Target target = describe_architecture(*found);
  target.emulates_dots = std::ranges::count(extensions, kEmulated) > 0;
  for (const std::string& extension : extensions) {
    if (extension != kEmulated) add_extension(target, extension);
  }
  return target;
}

std::vector<std::string> needed_extensions(const Target& target) {
  std::vector<std::string> names;
  for (const Extension& extension : known_extensions()) {
    if (!target.emulates_dots && (target.dots.mask & DotSet::of_feature(extension.name).mask) != 0)
      names.emplace_back(extension.name);
  }
  return names;
}

std::string machine_key(const Target& target) {
  return cat(target.name, ' ', host_processor(), ' ', target.private_bytes);
}

}  // namespace tw
