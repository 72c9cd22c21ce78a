#pragma once

#include <memory>
#include <string>

#include "backends/gpu/drivers/device.h"
#include "base/dtype.h"
#include "base/target.h"

namespace tw {

/// `C[m,n] = sum over k of A[m,k] * B[k,n]`, and then `+ bias[n]`, on dense row-major matrices.
/// The sums, the bias and C are float32.
struct GemmShape {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  bool a_is_transposed = false;  ///< It is stored as [k,m].
  bool b_is_transposed = false;  ///< It is stored as [n,k].
  bool has_bias = false;
  DType factors = DType::F32;                          ///< Or F16, or BF16.
  ProductPrecision precision = ProductPrecision::F32;  ///< What float32 factors may be rounded to.
};

/// Each is aligned to 16 bytes, and the workspace to kGemmWorkspaceAlignment.
struct GemmAddresses {
  uint64_t a = 0;
  uint64_t b = 0;
  uint64_t bias = 0;
  uint64_t c = 0;
  uint64_t workspace = 0;
};
inline constexpr int64_t kGemmWorkspaceAlignment = 256;

/// A library's algorithm for one shape. One thread may use it at a time.
class PreparedGemm {
 public:
  virtual ~PreparedGemm() = default;
  [[nodiscard]] virtual int64_t workspace_bytes() const = 0;
  virtual void launch(DeviceQueue& queue, const GemmAddresses& addresses) = 0;
};

/// A vendor's library of GEMMs, on one device. It must outlive what it prepares. Calls may throw
/// UserError.
class GemmLibrary {
 public:
  virtual ~GemmLibrary() = default;
  /// With its version.
  [[nodiscard]] virtual std::string name() const = 0;
  /// Null if it has no algorithm for this shape.
  [[nodiscard]] virtual std::unique_ptr<PreparedGemm> prepare(const GemmShape& shape) = 0;
};

/// Null if it is not installed, or is turned off. Throws UserError if it does not start, or if the
/// user has named a file that cannot be opened.
[[nodiscard]] std::unique_ptr<GemmLibrary> open_cublas_lt(Device& device);

}  // namespace tw
