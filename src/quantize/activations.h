#pragma once

#include "graph/rewriter.h"
#include "quantize/encoding.h"

namespace tw::quantize {

/// The activations of one product, as a tensor that can be rounded at run time: a row of terms for
/// each of the product's rows and groups, or else the image that its windows read.
///
/// Each method adds nodes to the rewriter's target, and returns one of float32 with `shape()`.
class Activations {
 public:
  Activations(Rewriter& rewriter, const Site& site);

  [[nodiscard]] const Shape& shape() const { return shape_; }
  /// An element, unrounded.
  [[nodiscard]] Expr exact(const Indices& at) const;

  /// Rounded to int8 and widened again, with a scale for each row or image.
  [[nodiscard]] ValueId by_row(const RowRounding& rounding) const;
  /// The same with a scale for each block, and zeros to fill the last. Requires no windows.
  [[nodiscard]] ValueId by_block() const;

  /// Where the product reads such a node. Without windows, `term` stands for all its summed axes.
  [[nodiscard]] Indices subscripts(Expr term) const;

 private:
  [[nodiscard]] ValueId add(Shape shape, Expr body, Reducer reducer = Reducer::None,
                            Shape reduced = {}) const;
  [[nodiscard]] Expr read(ValueId value, const Indices& at) const;
  /// The product's own variables, at an element. Requires no windows.
  [[nodiscard]] Indices variables_at(const Indices& at) const;

  Graph& target_;
  const Site& site_;
  Expr activation_;
  Indices outer_;  ///< The product's rows and groups, in its order.
  Shape shape_;
  std::vector<bool> shares_scale_;  ///< For each axis.
};

}  // namespace tw::quantize
