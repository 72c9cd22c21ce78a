#pragma once

#include <memory>

#include "api/options.h"
#include "base/executable.h"
#include "import/request.h"
#include "io/mapped_file.h"

namespace tw {

// Requests reach the importers and the compiler only through these functions. The runtime-only
// library defines them again, in sdk/without_compiler.cpp.

/// Throws UserError if an option names no device, or is out of range.
void check_device_options(const ModelOptions& options);

/// Refuses, or gives notice of, the options that come too late for a compiled file.
void review_options_for_twm(const std::string& path, const ModelOptions& options);

/// Reads a model that is not compiled yet. Throws UserError.
[[nodiscard]] std::unique_ptr<ModelSource> open_source(const std::string& path,
                                                       const ModelOptions& options);
[[nodiscard]] std::unique_ptr<ModelSource> open_source(MappedFile file);

/// Whether the device is a GPU, or is left at the CPU while the target is a GPU's.
[[nodiscard]] bool uses_gpu(const ModelOptions& options);

/// The same for a scratchpad accelerator and its simulator.
[[nodiscard]] bool uses_scratchpad(const ModelOptions& options);
[[nodiscard]] ScheduleTarget schedule_target(const ModelOptions& options);

/// Makes `graph` ready to run on the device that `options` name.
[[nodiscard]] std::unique_ptr<Executable> make_executable(const Graph& graph,
                                                          const ModelOptions& options);

}  // namespace tw
