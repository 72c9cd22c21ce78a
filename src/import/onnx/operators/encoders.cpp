// The operators that turn categories into numbers and back.

#include <algorithm>
#include <numeric>

#include "base/strings.h"
#include "expr/index.h"
#include "import/onnx/operators/common.h"
#include "ops/text.h"

namespace tw::onnx {
namespace {

Tensor vector_of(const std::vector<std::string_view>& texts) {
  return string_tensor({std::ssize(texts)}, texts);
}

Tensor vector_of(const Dims& numbers) {
  return Tensor::of_ints(DType::I64, {std::ssize(numbers)}, numbers);
}

Tensor vector_of(const std::vector<double>& numbers) {
  return Tensor::of_floats(DType::F32, {std::ssize(numbers)}, numbers);
}

Tensor flat_tensor_attribute(Call& call, const std::string& name) {
  const StoredTensor stored = call.tensor(name);
  if (stored.narrow != nullptr) call.unsupported(cat(name, " of type ", stored.narrow->name));
  return stored.tensor.reshaped({stored.tensor.size()});
}

/// The one attribute of `keys` or `values` that the node has.
Tensor encoder_list(Call& call, const std::string& role) {
  if (call.has(role + "_tensor")) return flat_tensor_attribute(call, role + "_tensor");
  if (call.has(role + "_strings")) return vector_of(call.texts(role + "_strings"));
  if (call.has(role + "_int64s")) return vector_of(call.ints(role + "_int64s"));
  if (!call.has(role + "_floats")) call.reject(cat("it has no ", role));
  return vector_of(call.reals(role + "_floats"));
}

/// What an unknown key gives.
Expr encoder_default(Call& call, DType dtype) {
  Builder& builder = call.builder();
  call.ignore({"default_string", "default_int64", "default_float"});
  if (call.has("default_tensor")) {
    const Value given = builder.constant(flat_tensor_attribute(call, "default_tensor"));
    ops::expect_dtype(given, dtype, "the default");
    return ops::only_element(given, "the default");
  }
  if (dtype == DType::String)
    return ops::string_scalar(builder, call.text("default_string", "_Unused"))();
  if (is_float(dtype)) return constant(dtype, call.real("default_float", -0.0));
  if (!is_integer(dtype)) call.unsupported(cat("values of type ", dtype));
  return int_constant(dtype, call.integer("default_int64", -1));
}

Value encoded(Call& call, const Tensor& keys, const Tensor& values) {
  if (keys.size() != values.size()) call.reject("its keys and values differ in number");
  const Value x = call.input(0);
  Value positions = ops::find_keys(keys, x);
  // ONNX Runtime finds the key NaN only from version 4 on.
  if (is_float(x.dtype()) && call.opset() < 4) {
    positions = ops::where(ops::map(x, &ops::is_nan), ops::scalar(call.builder(), DType::I64, -1),
                           positions);
  }
  const Expr fallback = encoder_default(call, values.dtype());
  if (keys.size() == 0) return ops::fill(call.builder(), positions.shape(), fallback);
  const Value table = call.builder().constant(values);
  return ops::map(positions, [&](Expr position) {
    return select(lt(position, 0), fallback,
                  table(clamp(cast(DType::Index, position), 0, table.dim(0) - 1)));
  });
}

/// Goes either way, by the type of the input. Of equal keys the last counts.
Value mapped_categories(Call& call, std::vector<std::string_view> names, Dims numbers) {
  std::ranges::reverse(names);
  std::ranges::reverse(numbers);
  return call.input(0).dtype() == DType::String
             ? encoded(call, vector_of(names), vector_of(numbers))
             : encoded(call, vector_of(numbers), vector_of(names));
}

Value category_mapper(Call& call) {
  return mapped_categories(call, call.texts("cats_strings"), call.ints("cats_int64s"));
}

Value label_encoder(Call& call) {
  if (!call.has("classes_strings"))
    return encoded(call, encoder_list(call, "keys"), encoder_list(call, "values"));
  const std::vector<std::string_view> classes = call.texts("classes_strings");
  Dims numbers(classes.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  return mapped_categories(call, classes, numbers);
}

/// Each input is cut or padded to its declared width.
Value feature_vectorizer(Call& call) {
  const Dims widths = call.ints("inputdimensions");
  if (widths.empty() || std::ssize(widths) != call.input_count() || std::ranges::min(widths) < 0)
    call.reject("inputdimensions needs a size for each input");
  Values parts;
  for (int k = 0; k < call.input_count(); ++k) {
    Value x = ops::cast(DType::F32, call.numbers(k));
    if (x.rank() < 2) x = ops::unsqueeze(x, {0});
    x = ops::reshape(x, {x.dim(0), product(ops::sublist(x.shape(), 1))});
    parts.push_back(ops::pad(x, {0, 0}, {0, widths[k] - x.dim(1)}));
  }
  return ops::concat(parts, 1);
}

/// scikit-learn's FeatureHasher.
Value murmur_hash(Call& call) {
  const Value x = call.input(0);
  if (x.dtype() != DType::String) ops::expect_number(x, "the input");
  const Value hashes = ops::call_on_each(
      {.function = "murmur3_hash", .ints = {call.integer("seed", 0)}}, x, DType::U32);
  return call.flag("positive", true) ? hashes : ops::bitcast(DType::I32, hashes);
}

}  // namespace

OperatorTable encoder_operators() {
  return {
      {"ai.onnx.ml.CategoryMapper", category_mapper},
      {"ai.onnx.ml.FeatureVectorizer", feature_vectorizer},
      {"ai.onnx.ml.LabelEncoder", label_encoder},
      {"com.microsoft.MurmurHash3", murmur_hash},
  };
}

}  // namespace tw::onnx
