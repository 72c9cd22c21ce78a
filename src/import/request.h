#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "custom/catalog.h"
#include "graph/assumptions.h"
#include "graph/graph.h"

namespace tw {

/// What the caller says about one fed tensor. Whatever is absent comes from the model.
struct Feed {
  std::string name;
  /// Used only where the model declares no type.
  std::optional<DType> dtype;
  /// Fills in the sizes (or the rank) that the model leaves open; -1 leaves a size open.
  std::optional<Dims> dims;
  /// Fixes the elements. The graph still takes the input, and ignores it.
  std::optional<Tensor> value;
};

/// Which part of a model to import, and for which inputs.
///
/// The graph's inputs are the feeds that name a tensor of the model and the declared inputs that
/// the outputs need. Open leading sizes share the symbol `N` while sizes are assumed to be equal;
/// every other open size has its own, unless the model names it.
struct ImportRequest {
  std::vector<Feed> feeds;
  /// Empty: the declared outputs, or a GraphDef's sinks. The graph keeps these spellings.
  std::vector<std::string> outputs;
  std::string signature;  ///< Of a SavedModel. Empty: its default.
  custom::Catalog operators;
  AssumptionLog* log = nullptr;  ///< Null: the first of the model's graphs.
};

struct ImportedModel {
  Graph graph;
  /// First values of the variables that a call updates. They are the graph's last inputs, and
  /// their next values are its last outputs.
  std::vector<Tensor> variables;
};

/// A tensor as the model file declares it. A size of -1 is open.
struct DeclaredTensor {
  std::string name;
  std::optional<DType> dtype;
  std::optional<Dims> dims;
};

/// An input or output of an ONNX model, with what ONNX says beyond its type and sizes.
struct DeclaredValue {
  /// Of a sequence, only the name and the type of its items.
  DeclaredTensor tensor;
  /// For each axis of `tensor`. Empty where the file gives none.
  std::vector<std::string> size_names;
  std::vector<std::string> size_denotations;
  /// The graph has an output for each item of a sequence: `y[0]`, `y[1]` and so on.
  bool is_sequence = false;
  /// A ZipMap has one of these, with a key for each column of the graph's output.
  std::vector<int64_t> integer_keys;
  std::vector<std::string> string_keys;
};

/// What ONNX Runtime tells its callers of a model.
struct OnnxInterface {
  /// For a whole model, also those that no output needs.
  std::vector<DeclaredValue> inputs;
  /// Inputs that have an initializer as their default.
  std::vector<DeclaredValue> optional_inputs;
  std::vector<DeclaredValue> outputs;
  std::string producer_name;
  std::string domain;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  std::optional<int64_t> version;
  std::map<std::string, std::string> properties;
};

/// What can be said of a model without importing it, so also of one that cannot be imported.
struct ModelSummary {
  std::string format;
  std::vector<DeclaredTensor> inputs;
  std::vector<DeclaredTensor> outputs;
  std::map<std::string, int> operator_counts;
  /// Each unsupported operator, with one node that uses it.
  std::map<std::string, std::string> unsupported;
  std::optional<OnnxInterface> onnx;
};

/// A parsed model file. Constants in the graphs that it gives keep their own memory alive.
class ModelSource {
 public:
  virtual ~ModelSource() = default;
  [[nodiscard]] virtual ModelSummary summarize(const ImportRequest& request) const = 0;
  [[nodiscard]] virtual ImportedModel import(const ImportRequest& request) const = 0;
};

}  // namespace tw
