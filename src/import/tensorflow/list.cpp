#include "import/tensorflow/list.h"

#include <algorithm>
#include <map>

#include "expr/index.h"
#include "import/tensorflow/control_flow.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/reduction.h"
#include "ops/shape.h"
#include "ops/slicing.h"

namespace tw::tf {
namespace {

constexpr const char* kPastTheEnd = "it writes past the end of its list";

/// A list as what it started from, and the writes since, oldest first.
struct History {
  explicit History(const List& list) : base(&list) {
    for (; base->previous != nullptr; base = base->previous) writes.push_back(base->write);
    std::ranges::reverse(writes);
  }

  /// The written elements by position, if all positions are known.
  [[nodiscard]] std::optional<std::map<int64_t, Value>> by_position() const {
    std::map<int64_t, Value> written;
    std::optional<int64_t> length = base->length.as_int();
    for (const List::Write& write : writes) {
      const std::optional<int64_t> index =
          write.index.defined() ? known_integer(write.index) : length;
      if (!index || *index < 0) return std::nullopt;
      if (length && write.may_grow) length = std::max(*length, *index + 1);
      written[*index] = write.element;
    }
    return written;
  }

  const List* base;
  std::vector<List::Write> writes;
};

Expr length_after(Builder& builder, Expr length, const List::Write& write) {
  if (!write.index.defined()) return length + 1;
  return write.may_grow ? max(length, builder.sizes(write.index).at(0) + 1) : length;
}

/// The shape of the elements of a list that has some, or is declared or hinted to.
Shape complete_shape(const Builder& builder, const List& list, const PartialShape& hint) {
  PartialShape shape = element_shape_of(list);
  if (!shape) shape = hint;
  if (shape && hint && hint->size() == shape->size()) {
    for (size_t axis = 0; axis < shape->size(); ++axis) {
      if (!(*shape)[axis].defined()) (*shape)[axis] = (*hint)[axis];
    }
  }
  if (!shape || !std::ranges::all_of(*shape, &Expr::defined)) {
    builder.fail("the shape of the list's elements is not known, or changes from one to the next",
                 "give the TensorArray a full element_shape");
  }
  return *shape;
}

/// The elements of a list without pending writes, along a new first axis.
Value stored_elements(Builder& builder, const List& base, const Shape& shape) {
  if (!base.elements.defined()) {
    return ops::fill(builder, ops::inserted(shape, 0, base.length),
                     ops::zero_element(builder, base.dtype));
  }
  Value elements = builder.capture(base.elements);
  if (base.row_counts.defined()) {
    const Value most = ops::reduce(Reducer::Max, builder.capture(base.row_counts), {0}, false);
    const Expr rows = builder.sizes(ops::map(most, [](Expr n) { return max(n, 0); })).at(0);
    builder.require(eq(rows * base.length, elements.dim(0)), "the list's elements differ in shape");
    const Shape all = ops::inserted(ops::replaced(elements.shape(), 0, rows), 0, base.length);
    return ops::reshape(elements, all);
  }
  (void)ops::same_shape(builder, ops::sublist(elements.shape(), 1), shape);
  return elements;
}

Value with_known_writes(Builder& builder, Value stored, Expr length,
                        const std::map<int64_t, Value>& written) {
  builder.require(lt(written.rbegin()->first, length), kPastTheEnd);
  const Shape shape = ops::sublist(stored.shape(), 1);
  for (const auto& [position, element] : written) {
    (void)ops::same_shape(builder, shape, builder.capture(element).shape());
  }
  const Expr zero = ops::zero_element(builder, stored.dtype());
  return builder.compute(ops::inserted(shape, 0, length), [&](const Indices& i) {
    const Expr old = guard(lt(i[0], stored.dim(0)), stored(i), zero);
    std::vector<Expr> ends;
    std::vector<Expr> pieces;
    int64_t next = 0;
    for (const auto& [position, element] : written) {
      if (position > next) {
        ends.emplace_back(position);
        pieces.push_back(old);
      }
      next = position + 1;
      ends.emplace_back(next);
      pieces.push_back(builder.capture(element)(ops::sublist(i, 1)));
    }
    if (length != next) pieces.push_back(old);
    return piecewise(i[0], ends, pieces);
  });
}

Value with_one_write(Builder& builder, Value stored, const List::Write& write) {
  const Value element = builder.capture(write.element);
  (void)ops::same_shape(builder, ops::sublist(stored.shape(), 1), element.shape());
  const Expr length = length_after(builder, stored.dim(0), write);
  Expr position = stored.dim(0);
  if (write.index.defined()) {
    position =
        ops::read_index(builder.capture(write.index), {}, length, ops::NegativeIndices::Refuse);
  }
  const Expr zero = ops::zero_element(builder, stored.dtype());
  return builder.compute(ops::replaced(stored.shape(), 0, length), [&](const Indices& i) {
    const Expr old = guard(lt(i[0], stored.dim(0)), stored(i), zero);
    return select(eq(i[0], position), element(ops::sublist(i, 1)), old);
  });
}

void expect_index(Value index) {
  ops::expect_rank(index, 0, "the index");
  ops::expect_dtype(index, DType::I32, "the index");
}

}  // namespace

List list_of(Value elements) {
  ops::expect_min_rank(elements, 1, "the tensor that becomes a list");
  return {.dtype = elements.dtype(), .length = elements.dim(0), .elements = elements};
}

bool is_blank(const List& list) { return list.previous == nullptr && !list.elements.defined(); }

List with_write(Builder& builder, const List& list, List::Write write) {
  write.element = builder.capture(write.element);
  ops::expect_dtype(write.element, list.dtype, "the element");
  if (write.index.defined()) expect_index(write.index);
  return {.dtype = list.dtype, .previous = &list, .write = write};
}

List with_prefix(const List& list, Value prefix, bool may_grow) {
  Builder& builder = prefix.builder();
  ops::expect_min_rank(prefix, 1, "the elements");
  ops::expect_dtype(prefix, list.dtype, "the elements");
  const Expr count = prefix.dim(0);
  const Expr length = length_of(builder, list);
  if (!may_grow) builder.require(le(count, length), kPastTheEnd);
  if (provably_le(length, count)) return list_of(prefix);
  const Shape shape = ops::sublist(prefix.shape(), 1);
  const Value old = is_blank(list) ? stored_elements(builder, list, shape) : stacked(builder, list);
  (void)ops::same_shape(builder, ops::sublist(old.shape(), 1), shape);
  const Shape all = ops::inserted(shape, 0, may_grow ? max(length, count) : length);
  return list_of(builder.compute(
      all, [&](const Indices& i) { return guard(lt(i[0], count), prefix(i), old(i)); }));
}

List with_ragged(const List& list, Value joined, Value row_counts, bool may_grow) {
  Builder& builder = joined.builder();
  const Expr count = row_counts.dim(0);
  const Expr length = length_of(builder, list);
  builder.require(may_grow ? le(length, count) : eq(length, count),
                  "a list of elements that differ in shape is not filled exactly");
  return {.dtype = list.dtype, .length = count, .elements = joined, .row_counts = row_counts};
}

PartialShape element_shape_of(const List& list) {
  if (list.previous != nullptr) return list.write.element.shape();
  if (!list.elements.defined()) return list.declared_shape;
  if (list.row_counts.defined()) return ops::replaced(list.elements.shape(), 0, {});
  return ops::sublist(list.elements.shape(), 1);
}

Expr length_of(Builder& builder, const List& list) {
  const History history(list);
  history.base->length_was_read = true;
  Expr length = history.base->length;
  for (const List::Write& write : history.writes) length = length_after(builder, length, write);
  return length;
}

Value element_of(Builder& builder, const List& list, Value index, const PartialShape& hint) {
  expect_index(index);
  if (const std::optional<int64_t> position = known_integer(index)) {
    const History history(list);
    const auto written = history.by_position();
    if (written && written->contains(*position)) {
      history.base->elements_were_read = true;
      builder.require(lt(*position, length_of(builder, list)), kPastTheEnd);
      return builder.capture(written->at(*position));
    }
  }
  return ops::gather(stacked(builder, list, hint), index, 0, ops::NegativeIndices::Refuse);
}

Value stacked(Builder& builder, const List& list, const PartialShape& hint) {
  const History history(list);
  history.base->elements_were_read = true;
  const bool is_ragged = list.row_counts.defined();
  Value elements = stored_elements(builder, *history.base,
                                   is_ragged ? Shape() : complete_shape(builder, list, hint));
  if (history.writes.empty()) return elements;
  if (const auto written = history.by_position()) {
    return with_known_writes(builder, elements, length_of(builder, list), *written);
  }
  for (const List::Write& write : history.writes) {
    elements = with_one_write(builder, elements, write);
  }
  return elements;
}

Concatenation concatenated(Builder& builder, const List& list, const PartialShape& hint) {
  const History history(list);
  history.base->elements_were_read = true;
  if (list.row_counts.defined()) {
    return {builder.capture(list.elements), builder.capture(list.row_counts)};
  }
  const Expr length = length_of(builder, list);
  const auto written = history.by_position();
  if (written && !written->empty() && length == written->size() &&
      length == written->rbegin()->first + 1) {
    std::vector<Value> parts;
    std::vector<Expr> row_counts;
    for (const auto& [position, element] : *written) {
      parts.push_back(builder.capture(element));
      ops::expect_min_rank(parts.back(), 1, "an element");
      row_counts.push_back(element.dim(0));
    }
    return {ops::concat(parts, 0), ops::from_sizes(builder, DType::I64, row_counts)};
  }
  // Without elements, their first size does not matter.
  PartialShape shape = hint ? hint : list.declared_shape;
  if (length == 0 && shape && !shape->empty()) shape->front() = 0;
  const Value all = stacked(builder, list, shape);
  ops::expect_min_rank(all, 2, "the list of elements");
  const Shape joined = ops::replaced(ops::sublist(all.shape(), 1), 0, length * all.dim(1));
  return {ops::reshape(all, joined), ops::fill(builder, {length}, cast(DType::I64, all.dim(1)))};
}

}  // namespace tw::tf
