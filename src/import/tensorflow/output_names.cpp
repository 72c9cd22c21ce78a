#include "import/tensorflow/output_names.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace tw::tf {
namespace {

/// `name*attribute` is a list whose length that attribute gives. An operator with just one output,
/// which is a list, has no names.
using OutputNames = std::vector<std::string_view>;

const OutputNames* output_names_of(std::string_view op) {
  static const std::map<std::string_view, OutputNames> table = [] {
    std::map<std::string_view, OutputNames> names;
    const auto add = [&](std::initializer_list<std::string_view> ops, const OutputNames& outputs) {
      for (const std::string_view name : ops) names[name] = outputs;
    };
    add({"ConcatOffset", "DynamicPartition", "ShapeN", "Split", "SplitV", "Unpack"}, {});
    add({"ApproxTopK", "TopK", "TopKV2"}, {"values", "indices"});
    add({"BlockLSTM", "BlockLSTMV2", "LSTMBlockCell"}, {"i", "cs", "f", "o", "ci", "co", "h"});
    add({"BroadcastGradientArgs"}, {"r0", "r1"});
    add({"CombinedNonMaxSuppression"},
        {"nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"});
    add({"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", "_FusedBatchNormEx"},
        {"y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2",
         "reserve_space_3"});
    add({"GRUBlockCell"}, {"r", "u", "c", "h"});
    add({"ListDiff"}, {"out", "idx"});
    add({"LookupTableExport", "LookupTableExportV2"}, {"keys", "values"});
    add({"MaxPoolWithArgmax"}, {"output", "argmax"});
    add({"Merge", "RefMerge"}, {"output", "value_index"});
    add({"NonMaxSuppressionV4"}, {"selected_indices", "valid_outputs"});
    add({"NonMaxSuppressionV5"}, {"selected_indices", "selected_scores", "valid_outputs"});
    add({"ParseExample"}, {"sparse_indices*Nsparse", "sparse_values*Nsparse",
                           "sparse_shapes*Nsparse", "dense_values"});
    add({"ParseExampleV2"},
        {"sparse_indices*num_sparse", "sparse_values*num_sparse", "sparse_shapes*num_sparse",
         "dense_values*Tdense", "ragged_values*ragged_value_types", "ragged_row_splits"});
    add({"QuantizeV2"}, {"output", "output_min", "output_max"});
    add({"RaggedGather"}, {"output_nested_splits*OUTPUT_RAGGED_RANK", "output_dense_values"});
    add({"RaggedRange"}, {"rt_nested_splits", "rt_dense_values"});
    add({"RaggedTensorToSparse"}, {"sparse_indices", "sparse_values", "sparse_dense_shape"});
    add({"SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"},
        {"loss", "backprop"});
    add({"SparseConcat", "SparseCross", "SparseCrossHashed", "SparseCrossV2", "SparseSlice"},
        {"output_indices", "output_values", "output_shape"});
    add({"SparseFillEmptyRows"},
        {"output_indices", "output_values", "empty_row_indicator", "reverse_index_map"});
    add({"SparseReorder"}, {"output_indices", "output_values"});
    add({"SparseReshape"}, {"output_indices", "output_shape"});
    add({"StringSplit", "StringSplitV2"}, {"indices", "values", "shape"});
    add({"Switch", "RefSwitch"}, {"output_false", "output_true"});
    add({"TensorArrayConcatV3"}, {"value", "lengths"});
    add({"TensorArrayV3"}, {"handle", "flow"});
    add({"TensorListConcat", "TensorListConcatV2"}, {"tensor", "lengths"});
    add({"TensorListPopBack"}, {"output_handle", "tensor"});
    add({"Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2"}, {"y", "idx", "count"});
    return names;
  }();
  const auto found = table.find(op);
  return found == table.end() ? nullptr : &found->second;
}

/// The value of an integer attribute, or the length of a list.
int64_t count_in(const NodeDef& node, std::string_view attribute) {
  const Attribute* found = node.find(attribute);
  const AttrValue value = found == nullptr ? AttrValue() : found->decode();
  if (value.is_list || value.ints.empty()) return std::ssize(value.ints);
  return std::clamp<int64_t>(value.ints.back(), 0, INT32_MAX);
}

}  // namespace

int port_of_output(const GraphDef& graph, const NodeDef& node, std::string_view output,
                   int position) {
  const FunctionDef* callee = graph.function(node.op);
  const OutputNames* names = callee != nullptr ? &callee->result_names : output_names_of(node.op);
  if (names == nullptr || names->empty()) return position;
  int64_t port = position;
  for (const std::string_view entry : *names) {
    const size_t star = entry.find('*');
    if (entry.substr(0, star) == output)
      return static_cast<int>(std::min<int64_t>(port, INT32_MAX));
    port += star == std::string_view::npos ? 1 : count_in(node, entry.substr(star + 1));
  }
  throw UserError(cat(describe(node), " has no output ", quote(output)), "export the model again");
}

bool has_output_names(std::string_view op) { return output_names_of(op) != nullptr; }

}  // namespace tw::tf
