#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "base/trace.h"
#include "expr/expr.h"
#include "plan/kernel_abi.h"

namespace tw {

// A segment is a run of kernels with no step in between: the template from which a plan is made
// once sizes are known. It holds no graph and no compiler. To a planner a library call is one more
// kernel, whose grid is its rows.

struct LibraryKernel;

/// What the planner knows of a compiled kernel.
struct KernelInfo {
  struct Parameter {
    int element_bytes = 4;
    bool written = false;
    /// The elements that it reads or writes, over the grid's variables and any further ones.
    std::vector<Expr> offsets;
    /// For a buffer that only the kernel uses: its elements.
    Expr scratch_size;
    /// This input is read only where the sole output is about to be written, so they may be one.
    bool may_be_overwritten = false;
  };

  KernelFunction function = nullptr;
  std::vector<Parameter> parameters;
  Shape grid;                     ///< The extent of each axis.
  std::vector<int64_t> granules;  ///< For each axis: the indices in one unit of a call's box.
  int row_axes = 0;               ///< See Kernel.
  int64_t rows_per_tile = 1;      ///< Fewer rows than this use the registers poorly.
  std::vector<Expr> sizes;        ///< The symbols that a call passes.
  std::vector<Expr> checks;
  Expr work = 1;     ///< Vector instructions for the whole grid, times the lanes of a vector.
  Expr flops = 0;    ///< For the whole grid. Only profiles use it.
  double speed = 1;  ///< The peak rate of its arithmetic, over that of float32.
  std::shared_ptr<const LibraryKernel> library;  ///< If set, it is called in place of `function`.
};

struct SegmentTensor {
  enum class Home : uint8_t {
    Arena,  ///< Lives and dies within the segment.
    Slot,   ///< Belongs to the request: an input, an output, or a value between segments.
    Constant,
  };
  Home home = Home::Arena;
  Expr bytes;
  int slot = -1;  ///< A constant has one only where kernels read a copy of it.
  Tensor constant;
};

/// Planners spend memory on a tensor up to this size rather than make a worker wait. A guess.
inline constexpr int64_t kSmallTensorBytes = 64 << 10;
/// Weights that this many uses read count as recurrent, and so as likely to be cached. A guess.
inline constexpr int kRecurrentReads = 3;

/// One use of a kernel.
struct KernelUse {
  struct Operand {
    int tensor = -1;    ///< None for scratch, and for a parameter that the kernel ignores.
    int64_t first = 0;  ///< The byte of the tensor at which the parameter points.
  };
  int kernel = 0;
  std::vector<Operand> operands;  ///< One a parameter.
  std::string name;               ///< Of the first of `nodes`.
  std::vector<std::shared_ptr<const Origin>> nodes;
};

struct Segment {
  std::vector<SegmentTensor> tensors;
  std::vector<KernelUse> uses;  ///< In an order in which they can run.
  /// The number of samples in a request, if the model seems to have such a thing. Only a hint: the
  /// planner proves for itself which kernels keep samples apart.
  Expr batch = 1;
};

/// For each tensor of a segment: the use that writes it, or -1.
[[nodiscard]] std::vector<int> writers_of(const Segment& segment,
                                          std::span<const KernelInfo> kernels);

}  // namespace tw
