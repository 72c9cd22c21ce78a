#include "backends/cpu/codegen/jit.h"

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils.h>

#include <llvm/Analysis/TargetTransformInfo.h>
#include "backends/cpu/codegen/cpu_target.h"
#include "backends/cpu/codegen/emit.h"
#include "backends/cpu/codegen/link.h"
#include "base/error.h"
#include "base/parallel.h"

namespace tw {
namespace {

void initialize_llvm() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  // The emitter orders address arithmetic by loop already. Strength reduction takes a third of the
  // compile time to give each row of a tile its own counter, and moves divisions back into loops.
  auto& options = llvm::cl::getRegisteredOptions();
  options.lookup("disable-lsr")->addOccurrence(0, "", "true");
  // Schedules order statements to fit the vector registers. Where address registers run short, the
  // machine scheduler moves all of a tile's loads ahead of its products, and then spills them.
  options.lookup("enable-misched")->addOccurrence(0, "", "false");
  // It reassociates a micro-kernel's integer sums, which keeps every product alive in a register.
  for (const char* combiner : {"x86-machine-combiner", "aarch64-enable-mcr"})
    options.lookup(combiner)->addOccurrence(0, "", "false");
}

std::unique_ptr<llvm::TargetMachine> machine_for(const Target& target) {
  [[maybe_unused]] static const bool initialized = (initialize_llvm(), true);
  const std::string triple =
      cat(target.name == "cpu:aarch64" ? "aarch64" : "x86_64", "-unknown-linux-gnu");
  std::string complaint;
  const llvm::Target* const back_end = llvm::TargetRegistry::lookupTarget(triple, complaint);
  TW_ASSERT(back_end != nullptr, complaint);
  std::string features;
  for (const std::string& name : needed_extensions(target)) features += cat('+', name, ',');
  return std::unique_ptr<llvm::TargetMachine>(back_end->createTargetMachine(
      triple, target.cpu, features, {}, llvm::Reloc::PIC_, llvm::CodeModel::Small));
}

std::string kernel_symbol(int index) { return cat("kernel_", index); }

/// Puts accumulators in registers and hoists what a loop does not change, then generates code.
llvm::SmallVector<char, 0> generate(llvm::Module& module, llvm::TargetMachine& machine,
                                    llvm::CodeGenFileType type) {
  llvm::legacy::PassManager passes;
  // Without this LLVM knows of no masked loads and stores, and branches on each of their lanes.
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
  passes.add(llvm::createPromoteMemoryToRegisterPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createLICMPass());
  llvm::SmallVector<char, 0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  const bool unsupported = machine.addPassesToEmitFile(passes, stream, nullptr, type);
  TW_ASSERT(!unsupported);
  passes.run(module);
  return bytes;
}

/// One kernel as an LLVM module.
struct KernelModule {
  llvm::LLVMContext context;
  llvm::Module module{"kernel", context};
  std::vector<Expr> checks;

  KernelModule(const LoopNest& nest, int index, const Target& target,
               const llvm::TargetMachine& machine) {
    context.setDiscardValueNames(true);
    module.setTargetTriple(machine.getTargetTriple().str());
    module.setDataLayout(machine.createDataLayout());
    checks = emit_kernel(nest, target, kernel_symbol(index), module);
    std::string complaints;
    llvm::raw_string_ostream stream(complaints);
    TW_ASSERT(!llvm::verifyModule(module, &stream), complaints);
  }
};

std::string listing_of(KernelModule&& kernel, llvm::TargetMachine& machine) {
  std::string text;
  llvm::raw_string_ostream(text) << kernel.module;
  const auto assembly = generate(kernel.module, machine, llvm::CodeGenFileType::AssemblyFile);
  return text.append(assembly.begin(), assembly.end());
}

}  // namespace

NativeCode compile_native(int count, FunctionRef<LoopNest(int)> nest_of, const Target& target,
                          int threads, bool with_listings) {
  NativeCode code{std::vector<NativeKernel>(count)};
  if (count == 0) return code;
  std::vector<llvm::SmallVector<char, 0>> objects(count);
  std::vector<std::unique_ptr<llvm::TargetMachine>> machines(std::min(threads, count));
  for (auto& machine : machines) machine = machine_for(target);
  parallel_for(count, threads, [&](int index, int thread) {
    llvm::TargetMachine& machine = *machines[thread];
    const LoopNest nest = nest_of(index);
    if (with_listings)
      code.kernels[index].listing = listing_of({nest, index, target, machine}, machine);
    KernelModule kernel(nest, index, target, machine);
    objects[index] = generate(kernel.module, machine, llvm::CodeGenFileType::ObjectFile);
    code.kernels[index].checks = std::move(kernel.checks);
  });

  std::vector<std::string_view> views;
  for (const auto& object : objects) views.emplace_back(object.data(), object.size());
  std::string needed = target.name;
  for (const std::string& name : needed_extensions(target)) needed += cat('+', name);
  code.owner = std::make_shared<LoadedCode>(link_kernels(views, needed));
  for (int index = 0; index < count; ++index)
    code.kernels[index].function = code.owner->kernel(index);
  return code;
}

}  // namespace tw
