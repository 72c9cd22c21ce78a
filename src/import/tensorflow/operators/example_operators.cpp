// Operators that parse serialised tf.train.Example and SequenceExample records. They differ mostly
// in where they keep their keys, and in the order of their outputs.

#include <algorithm>

#include "base/strings.h"
#include "expr/index.h"
#include "import/tensorflow/operators/families.h"
#include "import/tensorflow/tensor_proto.h"
#include "ops/elementwise.h"
#include "ops/ragged.h"
#include "ops/shape.h"
#include "ops/slicing.h"

namespace tw::tf {
namespace {

using FeatureKeys = std::vector<std::string>;

struct Feature {
  std::string key;
  DType dtype = DType::F32;
  DType splits_dtype = DType::I64;  ///< Of a ragged feature.
  Dims dims;                        ///< Of a dense feature, or of one step of a dense list.
  Value fallback;                   ///< Of a dense feature.
  bool may_be_missing = true;       ///< Of a dense list.
};

/// The features of an Example or a context, or else feature lists.
struct Features {
  std::vector<Feature> sparse;
  std::vector<Feature> dense;
  std::vector<Feature> ragged;
};

/// The outputs for some Features, in TensorFlow's order. Each has a tensor for each of a kind.
struct ParsedFeatures {
  std::vector<Value> indices;
  std::vector<Value> sparse_values;
  std::vector<Value> shapes;
  std::vector<Value> dense_values;
  std::vector<Value> step_counts;
  std::vector<Value> ragged_values;
  std::vector<Value> row_splits;
  std::vector<Value> step_splits;

  void append_to(std::vector<Value>& outputs) const {
    for (const auto* list : {&indices, &sparse_values, &shapes, &dense_values, &step_counts,
                             &ragged_values, &row_splits, &step_splits})
      outputs.insert(outputs.end(), list->begin(), list->end());
  }
};

/// The keys in `count` inputs from `first` on.
FeatureKeys keys_in_inputs(OpContext& op, int first, int count = 1) {
  FeatureKeys keys;
  for (int k = first; k < first + count; ++k) {
    // TensorFlow gives an empty list of keys the type float32.
    if (product(op.input(k).shape()) == 0) continue;
    ops::expect_dtype(op.input(k), DType::String, "the keys");
    const Tensor some = op.builder().static_tensor(op.input(k), "the keys");
    for (int64_t position = 0; position < some.size(); ++position)
      keys.emplace_back(string_at(some, position));
  }
  return keys;
}

std::vector<Dims> shapes_in(OpContext& op, std::string_view attribute) {
  op.ignore_attrs({attribute});
  std::vector<Dims> shapes;
  for (const std::string_view encoded :
       op.node().value_of(attribute, AttrValue::Kind::Shape).bytes) {
    const std::optional<Dims> dims = read_shape(encoded);
    if (!dims) ops::reject(op.builder(), "a dense feature has no rank");
    shapes.push_back(*dims);
  }
  return shapes;
}

void expect_entry_for_each_key(OpContext& op, size_t entries, size_t keys) {
  if (entries != keys) ops::reject(op.builder(), "its keys, types and shapes differ in number");
}

std::vector<Feature> typed_features(OpContext& op, const FeatureKeys& keys,
                                    const std::vector<DType>& dtypes) {
  expect_entry_for_each_key(op, dtypes.size(), keys.size());
  std::vector<Feature> features;
  for (const DType dtype : dtypes) {
    if (dtype != DType::F32 && dtype != DType::I64 && dtype != DType::String)
      op.unsupported(cat("a feature of type ", dtype));
    features.push_back({keys[features.size()], dtype});
  }
  return features;
}

/// `prefix` starts the names of the attributes.
std::vector<Feature> sparse_features(OpContext& op, const FeatureKeys& keys,
                                     std::string_view prefix) {
  return typed_features(op, keys, op.types_attr(cat(prefix, "sparse_types")));
}

std::vector<Feature> ragged_features(OpContext& op, const FeatureKeys& keys,
                                     std::string_view prefix) {
  std::vector<Feature> features =
      typed_features(op, keys, op.types_attr(cat(prefix, "ragged_value_types")));
  const std::vector<DType> splits = op.types_attr(cat(prefix, "ragged_split_types"));
  expect_entry_for_each_key(op, splits.size(), keys.size());
  for (size_t k = 0; k < splits.size(); ++k) features[k].splits_dtype = splits[k];
  return features;
}

/// Their defaults are the inputs from `first` on.
std::vector<Feature> dense_features(OpContext& op, const FeatureKeys& keys, std::string_view prefix,
                                    int first) {
  const std::vector<Dims> shapes = shapes_in(op, cat(prefix, "dense_shapes"));
  std::vector<DType> dtypes;
  for (int k = 0; k < std::ssize(shapes); ++k) dtypes.push_back(op.input(first + k).dtype());
  std::vector<Feature> features = typed_features(op, keys, dtypes);
  for (int k = 0; k < std::ssize(shapes); ++k) {
    features[k].dims = shapes[k];
    features[k].fallback = op.input(first + k);
  }
  return features;
}

std::vector<Feature> dense_lists(OpContext& op, const FeatureKeys& keys,
                                 const FeatureKeys& optional_keys) {
  std::vector<Feature> lists = typed_features(op, keys, op.types_attr("feature_list_dense_types"));
  const std::vector<Dims> shapes = shapes_in(op, "feature_list_dense_shapes");
  expect_entry_for_each_key(op, shapes.size(), keys.size());
  for (size_t k = 0; k < lists.size(); ++k) {
    lists[k].dims = shapes[k];
    lists[k].may_be_missing = std::ranges::count(optional_keys, keys[k]) > 0;
  }
  return lists;
}

/// Parses input 0. One record by itself is a batch of one, whose axis the results then lose.
class RecordParser {
 public:
  explicit RecordParser(OpContext& op) : op_(&op), is_batch_(op.input(0).rank() != 0) {
    ops::expect_dtype(op.input(0), DType::String, "the examples");
    if (is_batch_) ops::expect_rank(op.input(0), 1, "the examples");
    records_ = is_batch_ ? op.input(0) : ops::unsqueeze(op.input(0), {0});
  }

  [[nodiscard]] ParsedFeatures parse_features(const Features& features) const;
  [[nodiscard]] ParsedFeatures parse_lists(const Features& lists) const;

 private:
  [[nodiscard]] Builder& builder() const { return op_->builder(); }
  [[nodiscard]] Expr rows() const { return records_.dim(0); }
  [[nodiscard]] Value unbatched(Value x) const { return is_batch_ ? x : ops::squeeze(x, {0}); }

  /// A dense feature whose first size is open has any number of steps, and is padded.
  static bool has_steps(const Feature& dense) { return !dense.dims.empty() && dense.dims[0] < 0; }

  [[nodiscard]] int64_t step_length(std::span<const int64_t> dims) const {
    if (std::ranges::any_of(dims, [](int64_t size) { return size < 0; }))
      ops::reject(builder(), "only the number of a dense feature's steps may be open");
    return element_count(dims);
  }

  void add_sparse(ParsedFeatures& parsed, Value indices, Value values, Value shape) const {
    const int first = is_batch_ ? 0 : 1;
    parsed.indices.push_back(ops::slice_axis(indices, 1, first, indices.dim(1) - first));
    parsed.sparse_values.push_back(values);
    parsed.shapes.push_back(ops::slice_axis(shape, 0, first, shape.dim(0) - first));
  }

  [[nodiscard]] Value splits_of(const Feature& feature, Value indices, int64_t group) const {
    return ops::splits_of_rows(ops::take(indices, 1, 0), rows(),
                               cat("the feature ", quote(feature.key)), group);
  }

  [[nodiscard]] Value padded_steps(Value values, Value splits, std::span<const int64_t> dims,
                                   Expr steps, Expr filler) const {
    const Value by_step =
        builder().compute(ops::joined({steps}, to_shape(dims)), [&](const Indices& i) {
          const Expr position =
              i[0] * element_count(dims) + linearize(ops::sublist(i, 1), to_shape(dims));
          return values(min(position, values.dim(0) - 1));
        });
    return unbatched(ops::padded_rows(by_step, splits, filler));
  }

  OpContext* op_;
  bool is_batch_;
  Value records_;
};

ParsedFeatures RecordParser::parse_features(const Features& features) const {
  LibraryCall call{.function = "parse_examples"};
  std::vector<Value> inputs = {records_};
  std::vector<TensorType> types;
  const auto ask_for = [&](const Feature& feature, int64_t length) {
    call.strings.push_back(feature.key);
    call.ints.insert(call.ints.end(), {static_cast<int64_t>(feature.dtype), length});
    if (length >= 0) {
      inputs.push_back(feature.fallback);
      types.push_back({feature.dtype, {rows(), length}});
      return;
    }
    const Expr count = builder().fresh_symbol();
    types.insert(types.end(),
                 {{DType::I64, {count, 2}}, {feature.dtype, {count}}, {DType::I64, {2}}});
  };
  for (const Feature& sparse : features.sparse) ask_for(sparse, -1);
  for (const Feature& dense : features.dense)
    ask_for(dense, has_steps(dense) ? -1 : step_length(dense.dims));
  for (const Feature& ragged : features.ragged) ask_for(ragged, -1);
  if (types.empty()) return {};
  const std::vector<Value> results = builder().add(call, inputs, types);

  ParsedFeatures parsed;
  const Value* next = results.data();
  for (size_t k = 0; k < features.sparse.size(); ++k, next += 3)
    add_sparse(parsed, next[0], next[1], with_row_count(next[2], rows()));
  for (const Feature& dense : features.dense) {
    if (!has_steps(dense)) {
      const Shape shape = ops::joined(op_->input(0).shape(), to_shape(dense.dims));
      parsed.dense_values.push_back(ops::reshape(*next++, shape));
      continue;
    }
    const std::span<const int64_t> step = std::span(dense.dims).subspan(1);
    const int64_t length = step_length(step);
    if (length == 0) op_->unsupported("a dense feature whose steps are empty");
    parsed.dense_values.push_back(padded_steps(next[1], splits_of(dense, next[0], length), step,
                                               next[1].dim(0) / length,
                                               ops::only_element(dense.fallback, "the padding")));
    next += 3;
  }
  for (const Feature& ragged : features.ragged) {
    parsed.ragged_values.push_back(next[1]);
    parsed.row_splits.push_back(ops::cast(ragged.splits_dtype, splits_of(ragged, next[0], 1)));
    next += 3;
  }
  return parsed;
}

ParsedFeatures RecordParser::parse_lists(const Features& lists) const {
  LibraryCall call{.function = "parse_feature_lists"};
  std::vector<TensorType> types;
  const auto ask_for = [&](const Feature& list, int64_t length) {
    call.strings.push_back(list.key);
    call.ints.insert(call.ints.end(),
                     {static_cast<int64_t>(list.dtype), length, list.may_be_missing ? 0 : 1});
    types.insert(types.end(), {{DType::I64, {rows() + 1}},
                               {DType::I64, {builder().fresh_symbol()}},
                               {list.dtype, {builder().fresh_symbol()}}});
  };
  for (const Feature& sparse : lists.sparse) ask_for(sparse, -1);
  for (const Feature& dense : lists.dense) ask_for(dense, step_length(dense.dims));
  for (const Feature& ragged : lists.ragged) ask_for(ragged, -1);
  if (types.empty()) return {};
  const std::vector<Value> results = builder().add(call, {records_}, types);

  ParsedFeatures parsed;
  const Value* next = results.data();
  for (size_t k = 0; k < lists.sparse.size(); ++k, next += 3) {
    const ops::DenseLayout layout =
        ops::lay_out({next[0], ops::splits_of_lengths(next[1])}, next[2].dim(0));
    add_sparse(parsed, ops::stack(layout.subscripts, 1), next[2],
               ops::from_sizes(builder(), DType::I64, layout.shape));
  }
  for (const Feature& dense : lists.dense) {
    parsed.dense_values.push_back(
        padded_steps(next[2], next[0], dense.dims, next[1].dim(0), ops::zero_of(dense.dtype)));
    parsed.step_counts.push_back(unbatched(builder().compute(
        {rows()}, [&](const Indices& i) { return next[0](i[0] + 1) - next[0](i[0]); })));
    next += 3;
  }
  for (const Feature& ragged : lists.ragged) {
    parsed.ragged_values.push_back(next[2]);
    parsed.row_splits.push_back(ops::cast(ragged.splits_dtype, next[0]));
    parsed.step_splits.push_back(ops::cast(ragged.splits_dtype, ops::splits_of_lengths(next[1])));
    next += 3;
  }
  return parsed;
}

void parse_records(OpContext& op, const Features& context, const Features& lists = {}) {
  op.ignore_attrs({"Nsparse", "Ndense", "num_sparse", "Ncontext_sparse", "Ncontext_dense",
                   "Nfeature_list_sparse", "Nfeature_list_dense"});
  const RecordParser parser(op);
  ParsedFeatures parsed_lists = parser.parse_lists(lists);
  if (op.op() == "ParseSingleSequenceExample") parsed_lists.step_counts.clear();
  std::vector<Value> outputs;
  parser.parse_features(context).append_to(outputs);
  parsed_lists.append_to(outputs);
  op.set_outputs(outputs);
}

int type_count(OpContext& op, std::string_view attribute) {
  return static_cast<int>(op.types_attr(attribute).size());
}

void parse_example(OpContext& op) {
  const int sparse = type_count(op, "sparse_types");
  const int dense = type_count(op, "Tdense");
  parse_records(
      op, {sparse_features(op, keys_in_inputs(op, 2, sparse), ""),
           dense_features(op, keys_in_inputs(op, 2 + sparse, dense), "", 2 + sparse + dense)});
}

void parse_example_v2(OpContext& op) {
  parse_records(op, {sparse_features(op, keys_in_inputs(op, 2), ""),
                     dense_features(op, keys_in_inputs(op, 3), "", 5),
                     ragged_features(op, keys_in_inputs(op, 4), "")});
}

void parse_single_example(OpContext& op) {
  parse_records(op, {sparse_features(op, op.strings_attr("sparse_keys"), ""),
                     dense_features(op, op.strings_attr("dense_keys"), "", 1)});
}

void parse_sequence_example(OpContext& op) {
  parse_records(op,
                {sparse_features(op, op.strings_attr("context_sparse_keys"), "context_"),
                 dense_features(op, op.strings_attr("context_dense_keys"), "context_", 2)},
                {sparse_features(op, op.strings_attr("feature_list_sparse_keys"), "feature_list_"),
                 dense_lists(op, op.strings_attr("feature_list_dense_keys"),
                             op.strings_attr("feature_list_dense_missing_assumed_empty"))});
}

void parse_sequence_example_v2(OpContext& op) {
  const FeatureKeys list_keys = keys_in_inputs(op, 6);
  FeatureKeys optional_keys;
  if (!list_keys.empty()) {
    ops::expect_dtype(op.input(8), DType::Bool, "the lists that may be missing");
    const Tensor flags = op.builder().static_tensor(op.input(8), "the lists that may be missing");
    expect_entry_for_each_key(op, flags.size(), list_keys.size());
    for (int64_t k = 0; k < flags.size(); ++k) {
      if (flags.int_at(k) != 0) optional_keys.push_back(list_keys[k]);
    }
  }
  parse_records(op,
                {sparse_features(op, keys_in_inputs(op, 2), "context_"),
                 dense_features(op, keys_in_inputs(op, 3), "context_", 9),
                 ragged_features(op, keys_in_inputs(op, 4), "context_")},
                {sparse_features(op, keys_in_inputs(op, 5), "feature_list_"),
                 dense_lists(op, list_keys, optional_keys),
                 ragged_features(op, keys_in_inputs(op, 7), "feature_list_")});
}

void parse_single_sequence_example(OpContext& op) {
  int next = 2;
  const auto take_keys = [&](std::string_view types) {
    const int count = type_count(op, types);
    next += count;
    return keys_in_inputs(op, next - count, count);
  };
  const FeatureKeys sparse = take_keys("context_sparse_types");
  const FeatureKeys dense = take_keys("Tcontext_dense");
  const FeatureKeys sparse_lists = take_keys("feature_list_sparse_types");
  const FeatureKeys lists = take_keys("feature_list_dense_types");
  parse_records(
      op, {sparse_features(op, sparse, "context_"), dense_features(op, dense, "context_", next)},
      {sparse_features(op, sparse_lists, "feature_list_"),
       dense_lists(op, lists, keys_in_inputs(op, 1))});
}

OutputNames sequence_example_outputs(bool has_ragged) {
  OutputNames names = {
      "context_sparse_indices*Ncontext_sparse", "context_sparse_values*Ncontext_sparse",
      "context_sparse_shapes*Ncontext_sparse", "context_dense_values*Tcontext_dense"};
  if (has_ragged) {
    names.insert(names.end(), {"context_ragged_values*context_ragged_value_types",
                               "context_ragged_row_splits*context_ragged_value_types"});
  }
  names.insert(names.end(), {"feature_list_sparse_indices*Nfeature_list_sparse",
                             "feature_list_sparse_values*Nfeature_list_sparse",
                             "feature_list_sparse_shapes*Nfeature_list_sparse",
                             "feature_list_dense_values*Nfeature_list_dense",
                             "feature_list_dense_lengths*Nfeature_list_dense"});
  if (has_ragged) {
    names.insert(names.end(), {"feature_list_ragged_values*feature_list_ragged_value_types",
                               "feature_list_ragged_outer_splits*feature_list_ragged_value_types",
                               "feature_list_ragged_inner_splits"});
  }
  return names;
}

}  // namespace

void add_example_operators(Registry& registry) {
  registry.add(
      "ParseExample", parse_example,
      {"sparse_indices*Nsparse", "sparse_values*Nsparse", "sparse_shapes*Nsparse", "dense_values"});
  registry.add("ParseExampleV2", parse_example_v2,
               {"sparse_indices*num_sparse", "sparse_values*num_sparse", "sparse_shapes*num_sparse",
                "dense_values*Tdense", "ragged_values*ragged_value_types", "ragged_row_splits"});
  registry.add("ParseSingleExample", parse_single_example,
               {"sparse_indices*num_sparse", "sparse_values*num_sparse", "sparse_shapes*num_sparse",
                "dense_values"});
  registry.add("ParseSequenceExample", parse_sequence_example, sequence_example_outputs(false));
  registry.add("ParseSequenceExampleV2", parse_sequence_example_v2, sequence_example_outputs(true));
  registry.add("ParseSingleSequenceExample", parse_single_sequence_example,
               sequence_example_outputs(false));
}

}  // namespace tw::tf
