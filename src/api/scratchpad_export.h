#pragma once

#include <span>
#include <string>
#include <vector>

#include "api/variant.h"

namespace tw {

/// Lowers a model that was compiled for a scratchpad accelerator, for the sizes of `inputs`, and
/// writes the standalone project if `directory` is not empty. Returns a table of the on-chip memory
/// of each kernel. Throws UserError if part of the model runs on the host.
[[nodiscard]] std::vector<std::vector<std::string>> lower_for_scratchpad(
    const Variant& variant, std::span<const Tensor> inputs, const std::string& directory);

}  // namespace tw
