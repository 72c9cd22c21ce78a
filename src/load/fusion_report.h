#pragma once

#include <string>
#include <vector>

#include "model/model.h"

namespace tw {

// How a model is fused under its options, for its declared inputs. Complaints about the rules go
// to the options' `notice`. These throw UserError.

[[nodiscard]] std::string explain_nodes(const Model& model, const std::vector<std::string>& names);

/// In Graphviz's language.
[[nodiscard]] std::string draw_kernels(const Model& model);

}  // namespace tw
