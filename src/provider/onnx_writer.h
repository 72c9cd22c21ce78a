#pragma once

#include <onnxruntime_cxx_api.h>

#include <set>
#include <string>
#include <vector>

// ONNX Runtime shows a provider its graphs through calls, and the importer reads ONNX's wire
// format. These turn the one into the other, in memory. Both throw UserError past 4 GiB.

namespace tw::provider {

struct WrittenGraph {
  std::string model;
  /// For each node: why it is written with its edges only, or else nothing.
  std::vector<std::string> refusals;
};

/// A model with all the nodes in their order, and the type of every value among its intermediates.
[[nodiscard]] WrittenGraph write_graph(Ort::ConstGraph graph);

/// A model that computes the outputs of `fused` from those of its inputs that are not constant.
/// `graph` holds the nodes that it stands for, and `model_inputs` names the whole model's inputs.
[[nodiscard]] std::string write_partition(Ort::ConstGraph graph, Ort::ConstNode fused,
                                          const std::set<std::string>& model_inputs);

}  // namespace tw::provider
