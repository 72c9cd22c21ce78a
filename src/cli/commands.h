#pragma once

#include <vector>

#include "cli/arguments.h"
#include "model/model.h"

namespace tw::cli {

int inspect(const Arguments& arguments);
int run(const Arguments& arguments);
int bench(const Arguments& arguments);
int profile(const Arguments& arguments);
int verify(const Arguments& arguments);
int compile(const Arguments& arguments);
int tune_kernels(const Arguments& arguments);
int devices(const Arguments& arguments);

/// What `inspect --json` prints.
[[nodiscard]] std::string inspect_as_json(const Model& model);

/// The tensors of `--inputs`, with those of `--input` added or put in their place.
[[nodiscard]] std::vector<NamedTensor> read_inputs(const Arguments& arguments, const Model& model);

}  // namespace tw::cli
