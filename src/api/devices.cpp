#include "api/devices.h"

#include "api/compile_cache.h"
#include "base/error.h"
#include "base/file_mappings.h"
#include "compiler/compile_gpu.h"
#include "compiler/compile_scratchpad.h"
#include "compiler/explain.h"
#include "graph/interpreter.h"
#include "import/open.h"
#include "runtime/compiled_model.h"
#include "runtime/gpu_runtime.h"
#include "targets/gpu/gpu_target.h"

namespace tw {
namespace {

std::unique_ptr<Executable> make_gpu_executable(const Graph& graph, const ModelOptions& options) {
  const std::string& named = options.compile.target;
  if (!names_gpu(options.device)) {
    // With a target alone no device is needed until the first request.
    const GpuTarget target = gpu_target(named);
    return load_program(compile_for_device(graph, options.compile, target, target.api()));
  }
  const std::shared_ptr<Device> device = open_device(options.device);
  if (!named.empty()) require_target(device->info(), named);
  Program program =
      compile_for_device(graph, options.compile, gpu_target(device->info()), options.device);
  if (options.memory_budget == 0) gpu_of(program).load();
  return load_program(std::move(program));
}

std::unique_ptr<Executable> make_scratchpad_executable(const Graph& graph,
                                                       const ModelOptions& options) {
  const bool simulates = names_simulator(options.device);
  const std::string& named = options.compile.target;
  const Chip chip = simulates ? simulated_chip(options.device, named) : chip_of(named);
  return load_program(compile_for_scratchpad(graph, options.compile, chip, simulates));
}

}  // namespace

bool uses_scratchpad(const ModelOptions& options) {
  return names_simulator(options.device) ||
         (options.device == "cpu" && names_chip(options.compile.target));
}

bool uses_gpu(const ModelOptions& options) {
  return names_gpu(options.device) ||
         (options.device == "cpu" && names_gpu(options.compile.target));
}

ScheduleTarget schedule_target(const ModelOptions& options) {
  if (uses_gpu(options)) return ScheduleTarget::Gpu;
  return uses_scratchpad(options) ? ScheduleTarget::Scratchpad : ScheduleTarget::Cpu;
}

void check_device_options(const ModelOptions& options) {
  constexpr int kMostThreads = 1024;
  const CompileOptions& compile = options.compile;
  if (options.device != "cpu" && options.device != "reference" && !names_gpu(options.device) &&
      !names_simulator(options.device)) {
    throw UserError(cat("there is no device ", quote(options.device)),
                    "choose cpu, reference, cuda, musa, opencl, mlu-sim or ascend-sim; `tilewright "
                    "devices` lists them");
  }
  if (options.memory_budget > 0 && (options.device == "reference" || uses_scratchpad(options))) {
    throw UserError("only the CPU and GPUs can keep to a memory budget",
                    "leave out --memory-budget, or choose another device");
  }
  if (compile.precision != ProductPrecision::F32 && !uses_gpu(options)) {
    throw UserError(cat("the device ", quote(options.device), " multiplies only in full precision"),
                    "leave out --precision, or add --device cuda");
  }
  if (compile.level < 0 || compile.level > 3) {
    throw UserError(cat("there is no optimisation level ", compile.level), "choose 0, 1, 2 or 3");
  }
  if (compile.threads < 0 || compile.threads > kMostThreads) {
    throw UserError(cat("cannot run on ", compile.threads, " threads"),
                    cat("choose from 1 to ", kMostThreads));
  }
  if (compile.tile_bytes < 0 || compile.tile_bytes > kMaxTensorBytes) {
    throw UserError(cat("tiles cannot be cut to ", compile.tile_bytes, " bytes"),
                    "give a size such as 4096");
  }
}

void review_options_for_twm(const std::string& path, const ModelOptions& options) {
  if (!options.signature.empty()) {
    throw UserError(cat(quote(path), " is compiled, and has no signatures to choose from"),
                    "give the signature when compiling, and leave it out here");
  }
  if (!options.operators.canonical_text().empty())
    options.notice(cat(quote(path), " keeps the operators that it was compiled with, not these"));
}

std::unique_ptr<ModelSource> open_source(const std::string& path, const ModelOptions& options) {
  const bool cached = options.device == "cpu" && !options.no_cache;
  return open_model(path, [&](const std::string& name) {
    MappedFile file = cached ? read_through_cache(name) : map_file(name);
    if (options.memory_budget > 0) map_in_small_pieces(file.bytes.data(), std::ssize(file.bytes));
    return file;
  });
}

std::unique_ptr<ModelSource> open_source(MappedFile file) { return open_model(std::move(file)); }

std::unique_ptr<Executable> make_executable(const Graph& graph, const ModelOptions& options) {
  for (const std::string& notice : options.operators.unused_in(graph)) options.notice(notice);
  if (options.device == "reference") return make_interpreter(graph);
  for (const std::string& complaint : review_rules(graph, options.compile))
    options.notice(complaint);
  if (uses_gpu(options)) return make_gpu_executable(graph, options);
  if (uses_scratchpad(options)) return make_scratchpad_executable(graph, options);
  return options.no_cache ? compile(graph, options.compile)
                          : compile_through_cache(graph, options.compile);
}

}  // namespace tw
