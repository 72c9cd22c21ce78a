#include "import/tensorflow/operators/families.h"

#include "ops/arguments.h"
#include "ops/complex.h"
#include "ops/shape.h"
#include "ops/slicing.h"

namespace tw::tf {

void add_rows(Registry& registry, std::span<const Simple> rows) {
  for (const Simple& row : rows) {
    registry.add(row.op, [row, complex_form = find_complex_form(row.op)](OpContext& op) {
      const bool is_complex = complex_form != nullptr && ops::is_complex(op.input(0).dtype());
      op.set_output(is_complex ? complex_form->convert(op) : row.convert(op));
    });
  }
}

Value string_input(const OpContext& op, int position) {
  ops::expect_dtype(op.input(position), DType::String, "the input");
  return op.input(position);
}

Value with_row_count(Value dense_shape, Expr rows) {
  Builder& builder = dense_shape.builder();
  return ops::concat(
      {ops::from_sizes(builder, DType::I64, {rows}), ops::slice_axis(dense_shape, 0, 1, 1)}, 0);
}

Dims static_ints(OpContext& op, int input, const std::string& role) {
  ops::expect_integer(op.input(input), role);
  return op.builder().static_tensor(op.input(input), role).to_ints();
}

int64_t static_int(OpContext& op, int input, const std::string& role) {
  const Dims values = static_ints(op, input, role);
  if (values.size() != 1) ops::reject(op.builder(), cat(role, " must be one number, not ", values));
  return values[0];
}

Shape sizes_input(OpContext& op, int input, bool may_be_negative) {
  return op.builder().sizes(op.input(input), may_be_negative);
}

Expr size_input(OpContext& op, int input, bool may_be_negative) {
  const Shape sizes = sizes_input(op, input, may_be_negative);
  if (sizes.size() != 1) {
    ops::reject(op.builder(), cat("input ", input, " must be one number, not ", sizes));
  }
  return sizes[0];
}

Shape height_and_width(OpContext& op, int input) {
  Shape size = sizes_input(op, input);
  if (size.size() != 2) ops::reject(op.builder(), cat("the size ", size, " must be two numbers"));
  ops::expect_sizes(op.builder(), size);
  return size;
}

std::vector<Value> input_list(OpContext& op, int first, int skip_last) {
  if (op.input_count() <= first + skip_last) ops::reject(op.builder(), "it has too few inputs");
  return op.inputs(first, skip_last);
}

bool channels_first(OpContext& op) {
  const std::string format = op.choice_attr(
      "data_format", {"NHWC", "NDHWC", "CHANNELS_LAST", "NCHW", "NCDHW", "CHANNELS_FIRST"});
  return format.starts_with("NC") || format == "CHANNELS_FIRST";
}

}  // namespace tw::tf
