#pragma once

#include <span>
#include <string>

#include "api/variant.h"

namespace tw {

// What can be done with a model that was compiled for a GPU, without that GPU. `inputs` are a
// request, in the variant's order, and give the open sizes. With none, every open size is 1.

/// Puts every entry point through the vendor's compiler. Returns lines that say what that reports,
/// and how many launches a request takes. Throws UserError if the compiler is missing.
[[nodiscard]] std::string build_gpu_code(const Variant& variant, std::span<const Tensor> inputs);

/// Writes a project that needs nothing of Tilewright: the kernels, the weights, the plan for these
/// sizes, a host program and a CMake file. Throws UserError if part of the model runs on the host.
void write_gpu_project(const Variant& variant, std::span<const Tensor> inputs,
                       const std::string& directory);

}  // namespace tw
