#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/tensor.h"

namespace tw {

struct Program;

/// What one request used.
struct RequestStats {
  int64_t arena_bytes = 0;  ///< Memory for intermediate tensors, the workers' scratch included.
  int64_t launches = 0;     ///< How often the workers were started and joined.
};

/// A graph made ready to run on some device. Safe to call from many threads.
class Executable {
 public:
  virtual ~Executable() = default;

  /// Runs one request. `inputs` follow the graph's order and have its element types and ranks.
  /// Tensors already in `outputs` are reused (see Tensor::reset); results never alias inputs or
  /// constants. Throws SizeError if the sizes do not fit the graph, and UserError for bad data.
  /// Either leaves the executable usable.
  virtual RequestStats run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs) = 0;

  /// The program that it runs, if it is one and no more.
  [[nodiscard]] virtual const Program* program() const { return nullptr; }

  /// The number of distinct compiled kernels.
  [[nodiscard]] virtual int kernel_count() const { return 0; }
};

}  // namespace tw
