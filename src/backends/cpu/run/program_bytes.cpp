// A CPU program as a .twm file and the compile cache hold it.

#include "backends/cpu/run/cpu_code.h"
#include "base/parallel.h"
#include "runtime/library_kernel.h"
#include "saved/decoder.h"

namespace tw {

SavedCode CpuCode::encode(const Program& program, Blobs& blobs) const {
  Encoder encode(blobs);
  // A new field of Program stops this from compiling. `self` is stored as the last two values.
  const auto& [main, kernels, segment_count, optimized, self] = program;
  const MachineCode* const code = machine_code_ ? &machine_code_->code() : nullptr;
  encode(main, kernels, segment_count, std::shared_ptr<const MachineCode>(machine_code_, code),
         sources_);
  return {code != nullptr ? code->target : sources_.options.target.name, std::move(encode.bytes)};
}

Program decode_program(std::string_view bytes, const Blobs& blobs, int threads) {
  Program program;
  std::shared_ptr<MachineCode> code;
  PlanSources sources;
  Decoder(bytes, blobs)(program.main, program.kernels, program.segment_count, code, sources);
  auto machine_code = code ? std::make_shared<LoadedCode>(std::move(*code)) : nullptr;
  for (int i = 0, count = compiled_kernel_count(program); i < count; ++i)
    program.kernels[i].function = machine_code->kernel(i);
  sources.options.workers = threads > 0 ? threads : default_workers();
  sources.options.refinement = Refinement::WhenRepeated;
  program.code = std::make_shared<CpuCode>(std::move(machine_code), std::move(sources));
  return program;
}

}  // namespace tw
