// A GPU's program as a .twm file holds it: the steps, the source of the kernels, and their machine
// code.

#include <set>

#include "backends/gpu/gpu_runtime.h"
#include "runtime/library_kernel.h"
#include "saved/decoder.h"

namespace tw {
namespace {

bool fits_limits(const GpuTarget& needed, const GpuTarget& limits) {
  return needed.warp_size == limits.warp_size && needed.block_threads <= limits.block_threads &&
         needed.shared_bytes <= limits.shared_bytes &&
         (limits.blocks_may_wait || !needed.blocks_may_wait) &&
         (limits.has_float64 || !needed.has_float64);
}

/// Of every entry point that any request may need.
std::vector<KernelBinary> all_binaries(const GpuRuntime& runtime, Device* device) {
  std::vector<const GpuCode*> codes = {&runtime.code()};
  for (const PlainGemm& gemm : runtime.plain_gemms()) {
    if (gemm.epilogue) codes.push_back(&gemm.epilogue->code);
  }
  std::vector<KernelBinary> binaries;
  std::set<std::string_view> seen = {""};
  try {
    for (const GpuCode* code : codes) {
      for (const GpuEntry& entry : code->entries) {
        if (!seen.insert(entry.source).second) continue;
        if (auto binary = runtime.kernel_store().binary(device, entry))
          binaries.push_back(std::move(*binary));
      }
    }
  } catch (const UserError& error) {
    runtime.settings().notice(
        cat(error.cause(), "; the file's kernels will be compiled when they are loaded"));
  }
  return binaries;
}

}  // namespace

SavedCode GpuRuntime::encode(const Program& program, Blobs& blobs) const {
  std::unique_lock lock(mutex_);
  Device* const opened = device_.get();
  lock.unlock();
  Encoder encode(blobs);
  // A new field of Program stops this from compiling. `self` is stored as the later values.
  const auto& [main, kernels, segment_count, optimized, self] = program;
  encode(main, kernels, segment_count, code_, options_.fusion, options_.batch, plain_gemms_,
         all_binaries(*this, opened));
  return {code_.target.name, std::move(encode.bytes)};
}

std::optional<Program> decode_gpu_program(std::string_view bytes, const Blobs& blobs,
                                          const std::string& name, const GpuTarget* limits) {
  Program program;
  GpuCode code;
  GpuRunOptions options{name};
  std::vector<PlainGemm> plain_gemms;
  std::vector<KernelBinary> binaries;
  Decoder(bytes, blobs)(program.main, program.kernels, program.segment_count, code, options.fusion,
                        options.batch, plain_gemms, binaries);
  if (limits != nullptr && !fits_limits(code.target, *limits)) return std::nullopt;
  DeviceConstants constants;
  for_each_segment(program.main, [&](const Segment& segment) { constants.add(segment); });
  const auto runtime = std::make_shared<GpuRuntime>(std::move(code), program.kernels,
                                                    std::move(constants), std::move(options));
  runtime->set_plain_gemms(std::move(plain_gemms));
  runtime->kernel_store().add_saved(std::move(binaries));
  program.code = runtime;
  return program;
}

}  // namespace tw
