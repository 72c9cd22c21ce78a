#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"

namespace tw {

/// An operator that no tensor expression can state (sort, top-k, scatter, FFT), and its settings.
struct LibraryCall {
  std::string function;
  std::vector<int64_t> ints;
  std::vector<double> floats;
  std::vector<std::string> strings;

  bool operator==(const LibraryCall&) const = default;
};

namespace library {
using Inputs = std::span<const Tensor>;
using Outputs = std::span<Tensor>;
}  // namespace library

/// Shapes each output with Tensor::reset and fills it. Depends on its arguments alone.
/// Throws UserError for bad data; the caller adds the node's name.
using LibraryFunction = void (*)(const LibraryCall&, library::Inputs, library::Outputs);

/// The function with this name, or null.
[[nodiscard]] LibraryFunction find_library_function(std::string_view name);

}  // namespace tw
