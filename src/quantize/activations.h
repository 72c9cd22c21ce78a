#pragma once

#include "graph/rewriter.h"
#include "quantize/encoding.h"

namespace tw::quantize {

/// The activations of one product, as a tensor that can be rounded at run time: a row of terms for
/// each of the product's rows and groups, or else the image that its windows read.
class Activations {
 public:
  Activations(Rewriter& rewriter, const Site& site);

  [[nodiscard]] const Shape& shape() const { return shape_; }
  /// An element, unrounded.
  [[nodiscard]] Expr exact(const Indices& at) const;

  /// Adds a float32 node of `shape()`: the activations, rounded to int8 as `encoding` says and
  /// widened again. `Int8Blocks` fills the last block with zeros, and requires no windows.
  [[nodiscard]] ValueId rounded(const Encoding& encoding) const;

  /// Where the product reads such a node. Without windows, `term` stands for all its summed axes.
  [[nodiscard]] Indices subscripts(Expr term) const;

 private:
  using Elements = FunctionRef<Expr(const Indices&)>;
  [[nodiscard]] ValueId by_row(Elements element, bool has_zero_points) const;
  [[nodiscard]] ValueId by_block(Elements unpadded) const;
  /// `multipliers` is negative if there are none.
  [[nodiscard]] Expr rescaled(ValueId multipliers, const Indices& at) const;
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
