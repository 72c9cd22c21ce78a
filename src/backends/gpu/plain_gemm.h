#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backends/gpu/gpu_code.h"
#include "plan/segment.h"

namespace tw {

struct GpuKernelSource;

/// A kernel that is one GEMM of dense float matrices, and then an epilogue. A vendor's library can
/// compute its sums.
struct PlainGemm {
  struct Operand {
    int parameter = -1;
    bool is_constant = false;
    bool is_transposed = false;
  };

  /// The kernel's stores, as a map of its own. It has the kernel's parameters, and then the sums.
  struct Epilogue {
    KernelInfo info;
    GpuCode code;
  };

  int kernel = 0;
  Expr m;
  Expr n;
  Expr k;
  DType factors = DType::F32;
  Operand a;
  Operand b;
  int64_t panel_width = 0;  ///< If B is packed. See PanelLayout.
  /// Without an epilogue, the kernel only stores the sums in `c`, after adding `bias` if it has
  /// one.
  std::optional<Epilogue> epilogue;
  Operand c;
  Operand bias;
  std::vector<DType> parameter_types;
};

/// Among the kernels that `code` was lowered from: the plain GEMMs that have a heavy algorithm.
///
/// Skips: all targets but CUDA; convolutions and batches of matrices; a user's schedules; and
///        epilogues that check an index, or that read or write anything but floats.
[[nodiscard]] std::vector<PlainGemm> find_plain_gemms(std::span<const GpuKernelSource> kernels,
                                                      const GpuCode& code);

}  // namespace tw
