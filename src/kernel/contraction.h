#pragma once

#include <array>
#include <vector>

#include "graph/gemm_term.h"
#include "kernel/tile_ir.h"

namespace tw {

/// A stage seen as a batched GEMM: `C[batch, m, n] = sum over k of A[batch, m, k] * B[batch, k,
/// n]`. Each role may be several of the stage's axes. A convolution is an implicit GEMM: M is its
/// pixels, N its filters, and K the window times the channels, with no im2col buffer.
///
/// It describes the stage as it is now, so make another after changing the stage's axes.
class Contraction : public GemmTerm {
 public:
  enum Role : uint8_t { kBatch, kM, kN, kK };

  /// Whether the stage is one. A factor of a `Contract` stage can have simplified to a constant.
  [[nodiscard]] static bool describes(const Stage& stage) {
    return stage.kind == StageKind::Contract && as_gemm_term(stage.term);
  }
  explicit Contraction(const Stage& stage);

  DType accumulator = DType::F32;

  [[nodiscard]] Role role_of(int axis) const { return roles_[axis]; }
  /// M, N, K or the number of matrices.
  [[nodiscard]] Expr size(Role role) const;
  /// The stage's innermost axis of a role, or -1.
  [[nodiscard]] int last_axis(Role role) const {
    return axes_[role].empty() ? -1 : axes_[role].back();
  }
  /// The stage's variables, from a position within each role.
  [[nodiscard]] Indices point(const std::array<Expr, 4>& positions) const;

 private:
  std::vector<Role> roles_;
  std::array<std::vector<int>, 4> axes_;
  std::array<Shape, 4> extents_;
};

}  // namespace tw
