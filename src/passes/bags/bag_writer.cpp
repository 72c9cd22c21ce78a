#include "passes/bags/bag_writer.h"

#include <algorithm>

#include "base/error.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "library/bags/group_entries.h"
#include "library/bags/pool_bags.h"
#include "passes/bags/elements.h"
#include "passes/bags/row_lookup.h"
#include "passes/patterns.h"

namespace tw {
namespace {

using library::BagLookup;

/// An integer in a type that the library reads.
Expr as_stored_integer(Expr integer) {
  if (integer.op() == Op::Cast && integer.arg(0).dtype() == DType::I32 &&
      (integer.dtype() == DType::Index || integer.dtype() == DType::I64))
    return integer.arg(0);
  if (integer.op() == Op::Cast && integer.dtype() == DType::Index) integer = integer.arg(0);
  return integer.dtype() == DType::I32 ? integer : cast(DType::I64, integer);
}

/// The check in a subscript that `ops::read_index` made for an axis of this extent, or undefined.
Expr check_of_subscript(Expr subscript, Expr extent) {
  const bool wraps = subscript.op() == Op::Select;
  const Expr check = wraps ? subscript.arg(2) : subscript;
  const bool fits = check.op() == Op::CheckedIndex && check.arg(2) == extent &&
                    check.arg(1) == (wraps ? -extent : Expr(0)) &&
                    (!wraps || subscript == select(lt(check, 0), check + extent, check));
  return fits ? check : Expr();
}

}  // namespace

ValueId BagWriter::store(Expr element, const Indices& at) {
  const Shape extents = extents_of(at);
  const Expr position = linearize(at, extents);
  if (element.op() == Op::Load) {
    const Shape& shape = graph_.type(element.id()).shape;
    if (product(shape) == product(extents) && linearize(element.args(), shape) == position)
      return element.id();
  }
  return graph_.add_compute(extents, {with_axes(element, at)}, origins_);
}

ValueId BagWriter::store_for_entries(Expr element, const Entries& entries, Expr column) {
  if (element.has_check()) element = guard(entries.keep, element, constant(element.dtype(), 0));
  Indices at = entries.at;
  if (!column.is_const()) at.push_back(column);
  return store(with_check_positions(element, linearize(entries.at, extents_of(entries.at))), at);
}

ValueId BagWriter::bag_numbers(Expr count) {
  return graph_.add_compute({count}, {cast(DType::I64, var(0, count))}, origins_);
}

/// As bytes a constant is never misaligned, so nothing copies it.
ValueId BagWriter::as_bytes(ValueId table) {
  const auto* constant = graph_.producer(table).as<Constant>();
  if (constant == nullptr) return table;
  const Tensor& tensor = constant->tensor;
  return graph_.add_constant(Tensor::borrow(DType::U8, {tensor.bytes()}, tensor.data(),
                                            std::make_shared<const Tensor>(tensor)),
                             graph_.producer(table).origins);
}

std::string BagWriter::input_behind(ValueId value) {
  while (std::ssize(first_inputs_) <= value) {
    const auto next = static_cast<ValueId>(first_inputs_.size());
    const Node& node = graph_.producer(next);
    int found = node.as<Input>() != nullptr ? next : -1;
    for (const ValueId input : node.inputs) found = found < 0 ? first_inputs_[input] : found;
    first_inputs_.push_back(found);
  }
  if (!is_main_ || first_inputs_[value] < 0) return {};
  return cat("input ", quote(graph_.producer(first_inputs_[value]).as<Input>()->name));
}

Bags BagWriter::group(Expr count, const Entries& entries, Expr row, Expr key) {
  library::Grouping how{.drops_negative_rows = true,
                        .has_mask = entries.keep != boolean(true),
                        .has_keys = key.defined()};
  if (const Expr check = check_of_subscript(without_index_casts(row), count);
      check.defined() && check.arg(1) == 0) {
    how.drops_negative_rows = false;
    row = without_index_casts(check.arg(0));
  }
  row = as_stored_integer(row);

  // The rows of a sparse tensor are read in place, as the first column of its subscripts.
  const Shape shape = row.op() == Op::Load ? graph_.type(row.id()).shape : Shape();
  const Expr size = product(extents_of(entries.at));
  const bool is_column = shape.size() == 2 && shape[0] == size && shape[1].is_const() &&
                         entries.at.size() == 1 && row.arg(0) == entries.at[0] && row.arg(1) == 0;
  if (is_column) how.stride = shape[1].value().as_int();
  std::vector<ValueId> inputs = {bag_numbers(count),
                                 is_column ? row.id() : store_for_entries(row, entries)};
  if (how.has_mask) inputs.push_back(store_for_entries(entries.keep, {entries.at}));
  if (how.has_keys) inputs.push_back(store_for_entries(as_stored_integer(key), entries));
  const LibraryCall call{"group_entries", how.to_ints(), {}, {input_behind(inputs[1])}};
  const Node& node = graph_.add({.operation = call, .inputs = inputs, .origins = origins_},
                                {{DType::I64, {count + 1}}, {DType::I64, {size}}});
  return {.count = count, .starts = node.outputs[0], .order = node.outputs[1]};
}

Expr BagWriter::length(const Bags& bags, Expr bag) const {
  return graph_.element(bags.starts, Indices{bag + 1}) - graph_.element(bags.starts, Indices{bag});
}

ValueId BagWriter::pool(const Bags& bags, const Entries& entries, Reducer reducer,
                        const BagTerm& term) {
  TW_ASSERT(reducer == Reducer::Sum || reducer == Reducer::Max);
  BagLookup lookup{.width = term.width, .takes_maximum = reducer == Reducer::Max};
  std::vector<ValueId> inputs(2, bag_numbers(bags.count));
  const auto pass = [&](BagLookup::Operand role, ValueId value) {
    lookup.operands[role] = static_cast<int>(inputs.size());
    inputs.push_back(value);
  };
  pass(BagLookup::kStarts, bags.starts);
  if (bags.ends) pass(BagLookup::kEnds, *bags.ends);
  if (bags.order) pass(BagLookup::kOrder, *bags.order);
  const std::string offsets_input = input_behind(bags.starts);
  lookup.offsets_input = offsets_input;

  std::string ids_input;
  if (const auto found = match_row_lookup(graph_, term.value, term.column, term.width)) {
    lookup.element = graph_.type(found->table).dtype;
    pass(BagLookup::kTable, as_bytes(found->table));
    // The library checks the ids itself, since it knows their bags.
    const Expr check = check_of_subscript(found->row, found->table_rows);
    const Shape extents = extents_of(entries.at);
    if (found->row != linearize(entries.at, extents) || found->table_rows != product(extents)) {
      const Expr id = check.defined() ? check.arg(0) : found->row;
      pass(BagLookup::kIds, store_for_entries(as_stored_integer(id), entries));
      ids_input = input_behind(inputs.back());
    }
    if (check.defined()) lookup.gather = check.name();
    lookup.wraps_ids = check.defined() && check != found->row;
    for (auto [role, factor] :
         {std::pair(BagLookup::kZeroPoints, found->zero_point),
          std::pair(BagLookup::kScales, found->scale), std::pair(BagLookup::kBiases, found->bias),
          std::pair(BagLookup::kWeights, found->weight)}) {
      if (!factor.defined()) continue;
      if (check.defined() && provably_le(1, found->table_rows))
        factor = replace_part(factor, check, clamp(check.arg(0), check.arg(1), check.arg(2) - 1));
      pass(role, store_for_entries(factor, entries));
    }
  } else {
    pass(BagLookup::kTable, store_for_entries(term.value, entries, term.column));
  }
  lookup.ids_input = ids_input;

  LibraryCall call{"pool_bags"};
  lookup.append_to(call);
  const Node node{.operation = call, .inputs = inputs, .origins = origins_};
  return graph_.add(node, {{DType::F32, {bags.count, term.width}}}).outputs[0];
}

}  // namespace tw
