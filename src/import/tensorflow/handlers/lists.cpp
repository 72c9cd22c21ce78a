// TensorFlow 2's TensorList operators take and give lists as values. TensorFlow 1's TensorArray
// operators take a handle, and pass a "flow" that orders them; here the flow is the list.

#include "expr/index.h"
#include "import/tensorflow/importer.h"
#include "import/tensorflow/tensor_proto.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/shape.h"
#include "ops/slicing.h"

namespace tw::tf {
namespace {

PartialShape partial_shape(const std::optional<Dims>& dims) {
  if (!dims) return std::nullopt;
  Shape shape;
  for (const int64_t size : *dims) shape.push_back(size < 0 ? Expr() : Expr(size));
  return shape;
}

/// An `element_shape` input: the scalar -1, or a vector in which -1 is an open size.
PartialShape partial_shape(Value sizes) {
  if (sizes.rank() != 1) return std::nullopt;
  PartialShape shape = sizes.builder().known_sizes(sizes);
  if (!shape) return std::nullopt;
  for (Expr& size : *shape) {
    if (!provably_le(0, size)) size = {};
  }
  return shape;
}

Expr count_from(Value count) {
  ops::expect_rank(count, 0, "the number of elements");
  return count.builder().sizes(count).at(0);
}

Items give_list(const Invocation& op, List list) { return {op.importer().keep(std::move(list))}; }

List blank_list(Invocation& op, std::string_view type_attribute, PartialShape shape, Expr length) {
  ops::expect_sizes(op.builder(), {length});
  List list = {.dtype = DType::String, .declared_shape = std::move(shape), .length = length};
  if (op.node().value_of(type_attribute, AttrValue::Kind::Type).ints == std::vector{kVariantType})
    return holding(list, VariantType());
  list.dtype = op.type_attr(type_attribute);
  return list;
}

/// Whether a vector is known to count 0, 1, 2 and so on.
bool counts_up(Value indices) {
  if (indices.rank() != 1) return false;
  if (const std::optional<std::vector<Expr>> known = indices.builder().known_sizes(indices)) {
    for (size_t k = 0; k < known->size(); ++k) {
      if ((*known)[k] != k) return false;
    }
    return true;
  }
  const auto* compute = indices.builder().graph().producer(indices.id()).as<Compute>();
  return compute != nullptr && compute->reducer == Reducer::None &&
         compute->body == cast(indices.dtype(), var(0, indices.dim(0)));
}

Value gather_from(const List& list, Value indices, const PartialShape& hint) {
  ops::expect_rank(indices, 1, "the indices");
  const Value all = stacked(indices.builder(), list, hint);
  if (counts_up(indices)) return ops::slice_axis(all, 0, 0, indices.dim(0));
  return ops::gather(all, indices, 0, ops::NegativeIndices::Refuse);
}

List scatter_into(const List& list, Value indices, Value rows, bool may_grow) {
  Builder& builder = rows.builder();
  ops::expect_rank(indices, 1, "the indices");
  ops::expect_integer(indices, "the indices");
  ops::expect_min_rank(rows, 1, "the elements");
  (void)builder.same_size(indices.dim(0), rows.dim(0), "indices and elements differ in number");
  if (counts_up(indices)) return with_prefix(list, rows, may_grow);
  Value all = stacked(builder, list, ops::sublist(rows.shape(), 1));
  if (may_grow) {
    const Value needed = builder.reduce(
        Reducer::Max, {}, indices.shape(),
        [&](const Indices&, const Indices& k) { return cast(DType::I64, indices(k)) + 1; });
    const Expr length = count_from(ops::map(needed, [](Expr n) { return max(n, 0); }));
    const std::vector<Expr> none(all.rank(), 0);
    all = ops::pad(all, none, ops::replaced(none, 0, max(length - all.dim(0), 0)));
  }
  return list_of(ops::scatter_nd(all, ops::unsqueeze(indices, {1}), rows, Reducer::None,
                                 ops::NegativeIndices::Refuse));
}

Items split_into(const Invocation& op, const List* list, Value joined, Value row_counts) {
  Builder& builder = op.builder();
  ops::expect_rank(row_counts, 1, "the lengths");
  int position = 0;
  for (const Value part : ops::split(joined, 0, builder.sizes(row_counts))) {
    const Value index = ops::scalar(builder, DType::I32, position++);
    list = op.importer().keep(with_write(builder, *list, {index, part, true}));
  }
  return {list};
}

Items give_concatenation(const Invocation& op, const List& list, const PartialShape& hint) {
  const Concatenation result = concatenated(op.builder(), list, hint);
  return {result.joined, result.row_counts};
}

Items give_length(const Invocation& op, const List& list) {
  return {ops::from_size(op.builder(), DType::I32, length_of(op.builder(), list))};
}

Items list_from_scatter(Invocation& op) {
  const Expr asked = op.items().size() > 3 ? op.builder().sizes(op.tensor(3), true).at(0) : -1;
  const List blank = blank_list(op, "element_dtype", {}, max(asked, 0));
  return give_list(op, scatter_into(blank, op.tensor(1), op.tensor(0), true));
}

Items pop_back(Invocation& op) {
  const Value all = stacked(op.builder(), op.list(0), partial_shape(op.tensor(1)));
  op.builder().require(gt(all.dim(0), 0), "the list is empty");
  const Expr last = max(all.dim(0) - 1, 0);
  return {op.importer().keep(list_of(ops::slice_axis(all, 0, 0, last))), ops::take(all, 0, last)};
}

Items resize_list(Invocation& op) {
  const Value all = stacked(op.builder(), op.list(0));
  const std::vector<Expr> none(all.rank(), 0);
  const Expr added = count_from(op.tensor(1)) - all.dim(0);
  return give_list(op, list_of(ops::pad(all, none, ops::replaced(none, 0, added))));
}

Items concat_list(Invocation& op) {
  return give_concatenation(op, op.list(0), partial_shape(op.shape_attr("element_shape")));
}

Items concat_list_v2(Invocation& op) {
  return give_concatenation(op, op.list(0), partial_shape(op.tensor(1)));
}

void add_tensor_lists(Handlers& handlers) {
  handlers.add({"EmptyTensorList"}, [](Invocation& op) {
    return give_list(op, blank_list(op, "element_dtype", partial_shape(op.tensor(0)), 0));
  });
  handlers.add({"TensorListReserve"}, [](Invocation& op) {
    const Expr length = count_from(op.tensor(1));
    return give_list(op, blank_list(op, "element_dtype", partial_shape(op.tensor(0)), length));
  });
  handlers.add({"TensorListFromTensor"},
               [](Invocation& op) { return give_list(op, list_of(op.tensor(0))); });
  handlers.add({"TensorListScatter", "TensorListScatterV2"}, list_from_scatter);
  handlers.add({"TensorListScatterIntoExistingList"}, [](Invocation& op) {
    return give_list(op, scatter_into(op.list(0), op.tensor(2), op.tensor(1), true));
  });
  handlers.add({"TensorListSplit"}, [](Invocation& op) {
    const List* blank = op.importer().keep(blank_list(op, "element_dtype", {}, 0));
    return split_into(op, blank, op.tensor(0), op.tensor(2));
  });
  handlers.add({"TensorListSetItem"}, [](Invocation& op) {
    const bool may_grow = op.bool_attr("resize_if_index_out_of_bounds", false);
    return give_list(op,
                     with_write(op.builder(), op.list(0), {op.tensor(1), op.tensor(2), may_grow}));
  });
  handlers.add({"TensorListPushBack"}, [](Invocation& op) {
    return give_list(op, with_write(op.builder(), op.list(0), {{}, op.tensor(1), true}));
  });
  handlers.add({"TensorListPopBack"}, pop_back, {"output_handle", "tensor"});
  handlers.add({"TensorListResize"}, resize_list);
  handlers.add({"TensorListLength"}, [](Invocation& op) { return give_length(op, op.list(0)); });
  handlers.add({"TensorListGetItem"}, [](Invocation& op) -> Items {
    return {element_of(op.builder(), op.list(0), op.tensor(1), partial_shape(op.tensor(2)))};
  });
  handlers.add({"TensorListGather"}, [](Invocation& op) -> Items {
    return {gather_from(op.list(0), op.tensor(1), partial_shape(op.tensor(2)))};
  });
  handlers.add({"TensorListStack"}, [](Invocation& op) -> Items {
    const Value all = stacked(op.builder(), op.list(0), partial_shape(op.tensor(1)));
    const int64_t count = op.int_attr("num_elements", -1);
    if (count < 0) return {all};
    op.builder().require(eq(all.dim(0), count), cat("the list must have ", count, " elements"));
    return {ops::slice_axis(all, 0, 0, count)};
  });
  handlers.add({"TensorListConcat"}, concat_list, {"tensor", "lengths"});
  handlers.add({"TensorListConcatV2"}, concat_list_v2, {"tensor", "lengths"});
}

Items new_array(Invocation& op) {
  const PartialShape shape = partial_shape(op.shape_attr("element_shape"));
  List list = blank_list(op, "dtype", shape, count_from(op.tensor(0)));
  list.is_dynamic = op.bool_attr("dynamic_size", false);
  const List* kept = op.importer().keep(std::move(list));
  return {kept, kept};
}

Items concat_array(Invocation& op) {
  PartialShape hint = partial_shape(op.shape_attr("element_shape_except0"));
  if (hint) hint->insert(hint->begin(), Expr());
  return give_concatenation(op, op.list(1), hint);
}

void add_tensor_arrays(Handlers& handlers) {
  handlers.add({"TensorArrayV3"}, new_array, {"handle", "flow"});
  handlers.add({"TensorArrayWriteV3"}, [](Invocation& op) {
    const List::Write write{op.tensor(1), op.tensor(2), op.list(0).is_dynamic};
    return give_list(op, with_write(op.builder(), op.list(3), write));
  });
  handlers.add({"TensorArrayScatterV3"}, [](Invocation& op) {
    return give_list(op,
                     scatter_into(op.list(3), op.tensor(1), op.tensor(2), op.list(0).is_dynamic));
  });
  handlers.add({"TensorArraySplitV3"}, [](Invocation& op) {
    return split_into(op, &op.list(3), op.tensor(1), op.tensor(2));
  });
  handlers.add({"TensorArrayReadV3"}, [](Invocation& op) -> Items {
    return {element_of(op.builder(), op.list(2), op.tensor(1))};
  });
  handlers.add({"TensorArrayGatherV3"}, [](Invocation& op) -> Items {
    return {gather_from(op.list(2), op.tensor(1), partial_shape(op.shape_attr("element_shape")))};
  });
  handlers.add({"TensorArrayConcatV3"}, concat_array, {"value", "lengths"});
  handlers.add({"TensorArraySizeV3"}, [](Invocation& op) { return give_length(op, op.list(1)); });
  handlers.add({"TensorArrayCloseV3"}, [](Invocation&) { return Items(); });
}

}  // namespace

void add_list_handlers(Handlers& handlers) {
  add_tensor_lists(handlers);
  add_tensor_arrays(handlers);
}

}  // namespace tw::tf
