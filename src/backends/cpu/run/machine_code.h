#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "plan/kernel_abi.h"

namespace tw {

/// A program's kernels, linked into one block that runs at any page-aligned address.
struct MachineCode {
  /// A function of the C library, and where in the image its address belongs.
  struct Import {
    std::string name;
    int64_t offset = 0;
  };

  std::string target;  ///< As in `cpu:x86-64-v4+avx512vnni`: all that it needs.
  std::string image;
  std::vector<int64_t> entries;  ///< Where each kernel starts.
  std::vector<Import> imports;
};

/// The newest CPU target whose instructions this machine has, without its extensions.
[[nodiscard]] std::string this_machine();
[[nodiscard]] bool runs_on_this_machine(const std::string& target);

/// Machine code in executable memory. Code for another machine is only kept, so that it can be
/// saved, and its kernels are null.
class LoadedCode {
 public:
  /// Throws UserError if the system forbids executable memory, or lacks an import.
  explicit LoadedCode(MachineCode code);

  [[nodiscard]] const MachineCode& code() const { return code_; }
  [[nodiscard]] KernelFunction kernel(size_t number) const;

  /// Throws UserError if the code is for another machine.
  void require_runnable() const;

 private:
  MachineCode code_;
  std::shared_ptr<char> memory_;
};

}  // namespace tw
