#include "import/tensorflow/source.h"

#include <algorithm>
#include <set>

#include "expr/index.h"
#include "import/half_precision.h"
#include "import/tensorflow/importer.h"
#include "import/tensorflow/interface.h"
#include "import/tensorflow/text_schema.h"
#include "io/protobuf.h"
#include "library/random_key.h"
#include "ops/shape.h"

namespace tw::tf {
namespace {

constexpr std::string_view kTensorFlowModel = "a TensorFlow model";

/// The part of a graph that a request asks for.
class PrunedGraph {
 public:
  PrunedGraph(const ModelFile& model, const ImportRequest& request)
      : ports_(find_interface(model.meta(), request)), procedure_(link(model.graph())) {}

  [[nodiscard]] const Procedure& procedure() const { return procedure_; }
  [[nodiscard]] const std::vector<Port>& outputs() const { return ports_.outputs; }

  /// The inputs that are fed or needed, each with the number of its argument, or -1 for none.
  [[nodiscard]] std::vector<std::pair<const Port*, int>> inputs() const {
    std::vector<std::pair<const Port*, int>> found;
    for (const Port& port : ports_.inputs) {
      const auto [argument, winner] = arguments_.at(port.tensor);
      const bool is_used = winner == &port && procedure_.body.uses_argument[argument];
      if (is_used || port.feed != nullptr) found.emplace_back(&port, is_used ? argument : -1);
    }
    return found;
  }

 private:
  Body link(const GraphDef& graph) {
    // A signature may give one tensor several keys. As in TensorFlow, the last one fed counts.
    std::vector<TensorName> arguments;
    for (const Port& port : ports_.inputs) {
      const auto [entry, is_new] = arguments_.try_emplace(port.tensor, arguments.size(), &port);
      if (is_new) arguments.push_back(port.tensor);
      if (port.feed != nullptr) entry->second.second = &port;
    }
    std::vector<TensorName> results;
    results.reserve(ports_.outputs.size());
    for (const Port& port : ports_.outputs) results.push_back(port.tensor);
    return link_graph(graph, arguments, results);
  }

  Interface ports_;
  std::map<TensorName, std::pair<int, const Port*>> arguments_;
  Procedure procedure_;
};

/// Writes declared sizes as the user knows them: `[N,4]`.
std::string show_declared(const Dims& dims) {
  std::vector<std::string> sizes;
  for (const int64_t size : dims) {
    const char* open = sizes.empty() ? "N" : "?";
    sizes.push_back(size < 0 ? open : cat(size));
  }
  return cat(sizes);
}

/// The declared sizes, filled in by the feed.
Dims input_dims(const Port& port) {
  const DeclaredTensor& declared = port.declared;
  std::optional<Dims> given = port.feed != nullptr ? port.feed->dims : std::nullopt;
  if (port.feed != nullptr && port.feed->value) given = port.feed->value->dims();
  if (!declared.dims && !given) {
    throw UserError(cat("the model does not declare the shape of ", quote(declared.name)),
                    "feed it a tensor, or give its shape, as in --shape NAME=1,28,28");
  }
  if (!declared.dims) return *given;
  Dims dims = *declared.dims;
  if (!given) return dims;
  bool fits = given->size() == dims.size();
  for (size_t axis = 0; fits && axis < dims.size(); ++axis) {
    if (dims[axis] < 0) dims[axis] = (*given)[axis];
    fits = (*given)[axis] < 0 || (*given)[axis] == dims[axis];
  }
  if (fits) return dims;
  throw UserError(cat("the input ", quote(declared.name), " is ", show_declared(*given),
                      ", but the model wants ", show_declared(*declared.dims)),
                  given->size() + 1 == dims.size() ? "add the batch axis in front"
                                                   : "give it the shape that the model wants");
}

/// Adds an input to the graph, and gives what the model is to compute with.
Value add_input(Builder& builder, const Port& port, int& open_sizes) {
  const std::string& name = port.declared.name;
  builder.set_origin(name, "input");
  std::optional<DType> dtype = port.declared.dtype;
  if (!dtype && port.feed != nullptr) dtype = port.feed->dtype;
  if (!dtype) {
    throw UserError(cat("the model declares no element type for ", quote(name), " that can be fed"),
                    "feed it a tensor of numbers, bools or strings");
  }
  Shape shape;
  for (const int64_t size : input_dims(port)) {
    if (size >= 0) {
      shape.emplace_back(size);
    } else {
      shape.push_back(symbol(shape.empty() ? "N" : cat('D', ++open_sizes)));
    }
  }
  const Value input = builder.input(name, {*dtype, shape});
  return port.feed != nullptr && port.feed->value ? builder.constant(*port.feed->value) : input;
}

/// The value that a call leaves in a variable, which the next call takes in the same shape.
Value next_value(const Scope& scope, const std::string& name, const Tensor& first) {
  scope.builder.set_origin(name, "variable");
  const Value value = scope.read({name});
  ops::expect_dtype(value, first.dtype(), "the value assigned");
  (void)ops::same_shape(scope.builder, value.shape(), to_shape(first.dims()));
  return ops::reshape(value, to_shape(first.dims()));
}

/// Imports with the variables in `updated` as state. Gives nothing, and adds to them, if the model
/// turns out to assign others. If it `draws`, the key of random operators follows them.
std::optional<ImportedModel> import_with_state(const ModelFile& model, const PrunedGraph& pruned,
                                               const ImportRequest& request,
                                               std::set<std::string>& updated, bool draws) {
  Builder builder(request.log);
  Importer importer(model, builder, nullptr, request.operators);
  Items arguments(pruned.procedure().body.uses_argument.size());
  int open_sizes = 0;
  for (const auto& [port, argument] : pruned.inputs()) {
    const Value input = add_input(builder, *port, open_sizes);
    if (argument >= 0) arguments[argument] = input;
  }
  ImportedModel imported;
  for (const std::string& name : updated) {
    const Tensor& first = imported.variables.emplace_back(importer.resource(name)->values);
    builder.set_origin(name, "variable");
    importer.root().variables[name] =
        builder.input(cat("variable ", name), {first.dtype(), to_shape(first.dims())});
  }
  const Value key = draws ? ops::add_random_key(builder) : Value();
  if (draws) importer.root().variables[std::string(random_key::kName)] = key;

  const Items results = importer.run(pruned.procedure(), arguments);
  if (!std::ranges::includes(updated, importer.updated())) {
    updated.merge(importer.updated());
    return std::nullopt;
  }
  for (size_t k = 0; k < results.size(); ++k) {
    const std::string& name = pruned.outputs()[k].declared.name;
    builder.set_origin(name, "output");
    builder.output(name, importer.root().tensor(results[k]));
  }
  for (const std::string& name : updated) {
    builder.output(cat("variable ", name),
                   next_value(importer.root(), name, importer.resource(name)->values));
  }
  if (draws) imported.variables.push_back(ops::finish_random_key(key));
  imported.graph = compute_halves_in_float32(builder.finish());
  return imported;
}

class TensorFlowSource final : public ModelSource {
 public:
  explicit TensorFlowSource(MappedFile file) : model_(std::move(file)) {}

  [[nodiscard]] ModelSummary summarize(const ImportRequest& request) const override {
    ModelSummary summary{.format = std::string(model_.meta().format)};
    read_protobuf(model_.file(), kTensorFlowModel, [&] {
      const PrunedGraph pruned(model_, request);
      for (const auto& [port, argument] : pruned.inputs()) summary.inputs.push_back(port->declared);
      for (const Port& port : pruned.outputs()) summary.outputs.push_back(port.declared);
      Survey found = survey(model_, pruned.procedure(), request.operators);
      summary.operator_counts = std::move(found.operator_counts);
      summary.unsupported = std::move(found.unsupported);
    });
    return summary;
  }

  [[nodiscard]] ImportedModel import(const ImportRequest& request) const override {
    return read_protobuf(model_.file(), kTensorFlowModel, [&] {
      const PrunedGraph pruned(model_, request);
      std::set<std::string> updated;
      std::optional<ImportedModel> imported;
      const AssumptionLog log_before = request.log != nullptr ? *request.log : AssumptionLog();
      for (bool draws = false; !imported;) {
        try {
          imported = import_with_state(model_, pruned, request, updated, draws);
        } catch (const ops::NeedsRandomKey&) {
          draws = true;
          if (request.log != nullptr) *request.log = log_before;
        }
      }
      return *std::move(imported);
    });
  }

 private:
  ModelFile model_;
};

}  // namespace

std::unique_ptr<ModelSource> open_binary(MappedFile file) {
  return read_protobuf(file, kTensorFlowModel,
                       [&] { return std::make_unique<TensorFlowSource>(file); });
}

std::unique_ptr<ModelSource> open_text(const MappedFile& file) {
  const auto wire = std::make_shared<const std::string>(text_to_wire_format(file));
  return open_binary({.path = file.path, .bytes = *wire, .owner = wire});
}

std::vector<std::string> supported_operators() {
  std::set<std::string> names;
  for (std::string& name : registry().operators()) names.insert(std::move(name));
  for (const auto& [name, handler] : handlers().all()) names.emplace(name);
  return {names.begin(), names.end()};
}

}  // namespace tw::tf
