#include "targets/cpu/jit.h"

#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Pass.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/SmallVectorMemoryBuffer.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils.h>

#include "base/error.h"
#include "base/parallel.h"
#include "targets/cpu/emit.h"

namespace tw {
namespace {

void succeed(llvm::Error error) {
  if (error) TW_UNREACHABLE("LLVM: ", llvm::toString(std::move(error)));
}

template <typename T>
T succeed(llvm::Expected<T> result) {
  succeed(result.takeError());
  return std::move(*result);
}

void initialize_llvm() {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  // The emitter orders address arithmetic by loop already. Strength reduction takes a third of the
  // compile time to give each row of a tile its own counter, and moves divisions back into loops.
  auto& options = llvm::cl::getRegisteredOptions();
  options.lookup("disable-lsr")->addOccurrence(0, "", "true");
  // Schedules order statements to fit the vector registers. Where address registers run short, the
  // machine scheduler moves all of a tile's loads ahead of its products, and then spills them.
  options.lookup("enable-misched")->addOccurrence(0, "", "false");
}

llvm::orc::JITTargetMachineBuilder machine_for(const Target& target) {
  [[maybe_unused]] static const bool initialized = (initialize_llvm(), true);
  llvm::orc::JITTargetMachineBuilder machine{llvm::Triple(LLVM_HOST_TRIPLE)};
  machine.setCPU(target.cpu)
      .setRelocationModel(llvm::Reloc::PIC_)
      .setCodeModel(llvm::CodeModel::Small);
  return machine;
}

std::string kernel_symbol(int index) { return cat("kernel_", index); }

/// Puts accumulators in registers and hoists what a loop does not change, then generates code.
llvm::SmallVector<char, 0> generate(llvm::Module& module, llvm::TargetMachine& machine,
                                    llvm::CodeGenFileType type) {
  llvm::legacy::PassManager passes;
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
  for (auto& machine : machines) machine = succeed(machine_for(target).createTargetMachine());
  parallel_for(count, threads, [&](int index, int thread) {
    llvm::TargetMachine& machine = *machines[thread];
    const LoopNest nest = nest_of(index);
    if (with_listings)
      code.kernels[index].listing = listing_of({nest, index, target, machine}, machine);
    KernelModule kernel(nest, index, target, machine);
    objects[index] = generate(kernel.module, machine, llvm::CodeGenFileType::ObjectFile);
    code.kernels[index].checks = std::move(kernel.checks);
  });

  const std::shared_ptr<llvm::orc::LLJIT> jit =
      succeed(llvm::orc::LLJITBuilder().setJITTargetMachineBuilder(machine_for(target)).create());
  // A host that loaded us privately, as Python does, need not have the math library in its scope.
  jit->getMainJITDylib().addGenerator(
      succeed(llvm::orc::DynamicLibrarySearchGenerator::Load("libm.so.6", '\0')));
  for (int index = 0; index < count; ++index) {
    succeed(jit->addObjectFile(
        std::make_unique<llvm::SmallVectorMemoryBuffer>(std::move(objects[index]), false)));
    code.kernels[index].function =
        succeed(jit->lookup(kernel_symbol(index))).toPtr<KernelFunction>();
  }
  code.owner = jit;
  return code;
}

}  // namespace tw
