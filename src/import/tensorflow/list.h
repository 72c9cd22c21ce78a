#pragma once

#include <optional>

#include "graph/builder.h"
#include "ops/ragged.h"

namespace tw::tf {

/// Sizes may be undefined, and the rank unknown.
using PartialShape = std::optional<Shape>;

/// What is known of the ragged tensors in some elements of TensorFlow's variant type.
struct VariantType {
  std::optional<ops::BoxPart> values;  ///< Nothing until one is written.

  bool operator==(const VariantType&) const = default;
};

/// What holds for both. Nothing stands for elements that are no variants.
[[nodiscard]] std::optional<VariantType> common_variant_type(const std::optional<VariantType>& a,
                                                             const std::optional<VariantType>& b);

/// A TensorList or TensorArray during the import. It becomes a tensor only when it is read, so that
/// a loop can see how it is written. Elements that were never written are zeros.
struct List {
  struct Write {
    Value index;  ///< Undefined to append.
    Value element;
    bool may_grow = false;
  };

  DType dtype = DType::F32;
  PartialShape declared_shape;          ///< Of an element.
  std::optional<VariantType> variants;  ///< Set if its strings are boxes: see variants.h.

  /// If set, this list is that one after `write`, and the fields further down do not count.
  const List* previous = nullptr;
  Write write;

  Expr length;
  /// All elements along a new first axis, or with `row_counts` joined along their own first axis.
  /// Undefined while there are none.
  Value elements;
  Value row_counts;

  /// Whether a TensorArray was declared to grow when it is written past its end.
  bool is_dynamic = false;

  // Set on the list at the start of a chain of writes, for loops to see.
  mutable bool length_was_read = false;
  mutable bool elements_were_read = false;
};

/// The slices of a tensor along its first axis.
[[nodiscard]] List list_of(Value elements);

[[nodiscard]] inline List holding(List list, const std::optional<VariantType>& variants) {
  list.variants = variants;
  return list;
}

/// Whether nothing was ever written.
[[nodiscard]] bool is_blank(const List& list);

/// `list` must outlive the result.
[[nodiscard]] List with_write(Builder& builder, const List& list, List::Write write);
/// Replaces the first elements by the slices of `prefix`.
[[nodiscard]] List with_prefix(const List& list, Value prefix, bool may_grow);
/// Fills a blank list with the parts of `joined` that have `row_counts` rows.
[[nodiscard]] List with_ragged(const List& list, Value joined, Value row_counts, bool may_grow);

[[nodiscard]] PartialShape element_shape_of(const List& list);
[[nodiscard]] Expr length_of(Builder& builder, const List& list);

// Where a blank list's declaration leaves the shape of its elements open, `hint` fills it in.

[[nodiscard]] Value element_of(Builder& builder, const List& list, Value index,
                               const PartialShape& hint = {});
/// All elements along a new first axis.
[[nodiscard]] Value stacked(Builder& builder, const List& list, const PartialShape& hint = {});

struct Concatenation {
  Value joined;
  Value row_counts;  ///< I64.
};
/// All elements along their own first axis, in which they may differ.
[[nodiscard]] Concatenation concatenated(Builder& builder, const List& list,
                                         const PartialShape& hint = {});

}  // namespace tw::tf
