#pragma once

#include <vector>

#include "cli/arguments.h"
#include "cli/terminal.h"

namespace tw::cli {

int inspect(const Arguments& arguments);
int run(const Arguments& arguments);
int bench(const Arguments& arguments);
int profile(const Arguments& arguments);
int verify(const Arguments& arguments);
int compile(const Arguments& arguments);
int tune_kernels(const Arguments& arguments);
int quantize_weights(const Arguments& arguments);
/// Replaces this process with the Python package's command, since KServe is a Python library.
int serve(const Arguments& arguments);
int devices(const Arguments& arguments);

/// What `inspect --json` prints.
[[nodiscard]] std::string inspect_as_json(const Model& model);

/// The tensors of `--inputs`, with those of `--input` added or put in their place.
[[nodiscard]] std::vector<NamedTensor> read_inputs(const Arguments& arguments, const Model& model);

/// Calls `job`, which is `benchmark` or one of its like, on the model and the inputs of the command
/// line. Meanwhile `sink`, which is a member of `options`, draws a progress bar.
template <typename Job, typename Options>
[[nodiscard]] auto with_progress_bar(const Arguments& arguments, Job job, const Options& options,
                                     ProgressSink& sink) {
  Progress progress;
  sink = std::bind_front(&Progress::show, &progress);
  return job(arguments.model, arguments.options, options,
             [&](const Model& model) { return read_inputs(arguments, model); });
}

/// The whole `tilewright` command, as `main` would run it. Takes over the process's signal
/// handlers, and returns the exit status.
[[nodiscard]] int run_command_line(int count, const char* const* words);

}  // namespace tw::cli
