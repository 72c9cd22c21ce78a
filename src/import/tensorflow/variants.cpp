// The parts of a ragged tensor's box are the row lengths of each ragged axis, then the values.

#include "import/tensorflow/variants.h"

#include "expr/index.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/shape.h"

namespace tw::tf {
namespace {

Items ragged_to_variant(Invocation& op) {
  Builder& builder = op.builder();
  const int last = std::max(static_cast<int>(op.items().size()) - 1, 0);
  Value values = op.tensor(last);
  std::vector<Value> nested_splits;
  for (int k = 0; k < last; ++k) nested_splits.push_back(ops::as_splits(op.tensor(k)));
  const bool is_batched = op.bool_attr("batched_input");
  ops::expect_min_rank(values, is_batched && last == 0 ? 2 : 1, "the values");

  // The outermost splits say what goes in each box.
  if (!is_batched) {
    const Expr rows = last == 0 ? values.dim(0) : nested_splits[0].dim(0) - 1;
    nested_splits.insert(nested_splits.begin(), ops::uniform_splits(builder, 1, rows));
  } else if (last == 0) {
    nested_splits = {ops::uniform_splits(builder, values.dim(0), values.dim(1))};
    values = ops::reshape(
        values, ops::joined({values.dim(0) * values.dim(1)}, ops::sublist(values.shape(), 2)));
  }
  std::vector<Value> parts;
  std::vector<Value> shares = {nested_splits[0]};
  for (size_t level = 1; level < nested_splits.size(); ++level) {
    const Expr count =
        level + 1 < nested_splits.size() ? nested_splits[level + 1].dim(0) - 1 : values.dim(0);
    parts.push_back(ops::row_lengths(nested_splits[level], count));
    shares.push_back(
        ops::gather(nested_splits[level], shares.back(), 0, ops::NegativeIndices::Refuse));
  }
  parts.push_back(values);
  const Value boxes = ops::box_slices(parts, shares, 0);
  ops::BoxPart type = ops::box_part_of(values);
  type.dims[0] = -1;
  return {Variants{is_batched ? boxes : ops::squeeze(boxes, {0}), {type}}};
}

Items ragged_from_variant(Invocation& op) {
  const auto* variants = std::get_if<Variants>(&op.item(0));
  if (variants == nullptr) op.unsupported("a variant that no RaggedTensorToVariant plainly made");
  const Value boxes = op.tensor(0);
  const int64_t inner_levels = op.int_attr("output_ragged_rank") - boxes.rank();
  const int64_t declared = op.int_attr("input_ragged_rank");
  if (inner_levels < 0 || inner_levels > kMaxRank || (declared >= 0 && declared != inner_levels))
    op.unsupported(cat("a ragged rank of ", inner_levels + boxes.rank(), " from ", boxes.shape()));

  const Value flat = ops::reshape(boxes, {product(boxes.shape())});
  std::vector<Value> nested_splits;
  for (int axis = 1; axis < boxes.rank(); ++axis) {
    const Expr rows = product(ops::sublist(boxes.shape(), 0, axis));
    nested_splits.push_back(ops::uniform_splits(op.builder(), rows, boxes.dim(axis)));
  }
  const ops::BoxPart values_type = {op.type_attr("Tvalues"),
                                    variants->type.values ? variants->type.values->dims : Dims{-1}};
  const int part_count = static_cast<int>(inner_levels) + 1;
  Value values;
  for (int part = 0; part < part_count; ++part) {
    const bool is_last = part + 1 == part_count;
    const ops::Unboxed found = ops::unbox(
        flat, is_last ? values_type : ops::BoxPart{DType::I64, {-1}}, 0, part, part_count);
    if (part == 0 && boxes.rank() > 0)
      nested_splits.push_back(ops::splits_of_lengths(found.lengths));
    if (!is_last) nested_splits.push_back(ops::splits_of_lengths(found.joined));
    values = found.joined;
  }
  Items outputs;
  for (const Value splits : nested_splits)
    outputs.emplace_back(ops::cast(op.type_attr("Tsplits", DType::I64), splits));
  outputs.emplace_back(values);
  return outputs;
}

std::optional<VariantType> variant_type_of(const Item& item) {
  if (const auto* variants = std::get_if<Variants>(&item)) return variants->type;
  const auto* list = std::get_if<const List*>(&item);
  return list != nullptr ? (*list)->variants : std::nullopt;
}

}  // namespace

std::optional<VariantType> common_variant_type(const std::optional<VariantType>& a,
                                               const std::optional<VariantType>& b) {
  if (!a || !b) return a ? a : b;
  if (!a->values || !b->values) return a->values ? a : b;
  // Boxes of another type or rank fail when they are opened.
  return VariantType{ops::common_box_part(*a->values, *b->values).value_or(*a->values)};
}

void mark_variants(Importer& importer, const Items& inputs, Items& outputs) {
  std::optional<VariantType> type;
  for (const Item& input : inputs) type = common_variant_type(type, variant_type_of(input));
  if (!type) return;
  for (Item& output : outputs) {
    if (const auto* value = std::get_if<Value>(&output)) {
      if (value->dtype() == DType::String) output = Variants{*value, *type};
    } else if (const auto* list = std::get_if<const List*>(&output)) {
      if ((*list)->variants != type) output = importer.keep(holding(**list, type));
    }
  }
}

void add_variant_handlers(Handlers& handlers) {
  handlers.add({"RaggedTensorToVariant"}, ragged_to_variant);
  handlers.add({"RaggedTensorFromVariant"}, ragged_from_variant,
               {"output_nested_splits*output_ragged_rank", "output_dense_values"});
}

}  // namespace tw::tf
