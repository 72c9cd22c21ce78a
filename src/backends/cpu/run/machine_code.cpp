#include "backends/cpu/run/machine_code.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "backends/cpu/run/extensions.h"
#include "base/error.h"
#include "library/top_k.h"

namespace tw {
namespace {

/// From the oldest to the newest.
std::vector<std::string> runnable_targets() {
#if defined(__x86_64__)
  std::vector<std::string> targets = {"cpu:x86-64"};
  if (__builtin_cpu_supports("x86-64-v2")) targets.emplace_back("cpu:x86-64-v2");
  if (__builtin_cpu_supports("x86-64-v3")) targets.emplace_back("cpu:x86-64-v3");
  if (__builtin_cpu_supports("x86-64-v4")) targets.emplace_back("cpu:x86-64-v4");
  return targets;
#elif defined(__aarch64__)
  return {"cpu:aarch64"};
#else
#error "Tilewright runs on x86-64 and AArch64"
#endif
}

void* imported_function(const std::string& name) {
  if (name == library::kShortlistBlockSymbol)
    return reinterpret_cast<void*>(library::shortlist_block);
  // A host that loaded us privately, as Python does, need not have the math library in its scope.
  // The search goes on into the C library, which that one depends on.
  static void* const library = dlopen("libm.so.6", RTLD_NOW);
  if (void* const address = dlsym(library, name.c_str())) return address;
  throw UserError(cat("the compiled code calls ", quote(name), ", which the C library lacks"),
                  "run it on a system with glibc");
}

[[noreturn]] void fail_loading_code() {
  throw UserError(cat("cannot make executable memory: ", std::strerror(errno)),
                  "check the process's memory limit, and that its sandbox allows generated code");
}

}  // namespace

std::string this_machine() { return runnable_targets().back(); }

bool runs_on_this_machine(const std::string& target) {
  const TargetName name(target);
  return std::ranges::count(runnable_targets(), name.base) > 0 &&
         std::ranges::all_of(name.extensions, has_extension);
}

LoadedCode::LoadedCode(MachineCode code) : code_(std::move(code)) {
  const size_t size = code_.image.size();
  const auto has_word_at = [&](int64_t offset) {
    return offset >= 0 && static_cast<size_t>(offset) + sizeof(void*) <= size;
  };
  TW_ASSERT(std::ranges::all_of(code_.entries, has_word_at) &&
            std::ranges::all_of(code_.imports, has_word_at, &MachineCode::Import::offset));
  if (size == 0 || !runs_on_this_machine(code_.target)) return;

  void* const pages =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) fail_loading_code();
  memory_.reset(static_cast<char*>(pages), [size](char* start) { munmap(start, size); });
  std::memcpy(pages, code_.image.data(), size);
  for (const auto& [name, offset] : code_.imports) {
    void* const address = imported_function(name);
    std::memcpy(memory_.get() + offset, &address, sizeof address);
  }
  if (mprotect(pages, size, PROT_READ | PROT_EXEC) != 0) fail_loading_code();
  __builtin___clear_cache(memory_.get(), memory_.get() + size);
}

KernelFunction LoadedCode::kernel(size_t number) const {
  return memory_ ? reinterpret_cast<KernelFunction>(memory_.get() + code_.entries.at(number))
                 : nullptr;
}

void LoadedCode::require_runnable() const {
  if (runs_on_this_machine(code_.target)) return;
  throw UserError(
      cat("this machine is ", this_machine(), " and cannot run code for ", code_.target),
      cat("leave out --target, or use --target ", this_machine()));
}

}  // namespace tw
