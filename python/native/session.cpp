// What InferenceSession needs of a model, beyond what `load` gives.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "definitions.h"
#include "io/write_file.h"
#include "model.h"
#include "options.h"
#include "unlocked.h"

namespace nb = nanobind;

namespace tw::python {
namespace {

struct StopFlag {
  std::atomic<bool> is_set = false;
};

nb::dict run_until(PythonModel& model, nb::handle inputs, const StopFlag& flag) {
  try {
    const StopWhen stop(flag.is_set);
    if (!flag.is_set) return model.run(inputs);
  } catch (const Interrupted&) {
    if (PyErr_Occurred() != nullptr) throw;
  }
  throw UserError("the request was stopped, since the terminate flag of its RunOptions is set",
                  "clear the flag to run again");
}

nb::list text_list(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(to_text(text));
  return list;
}

nb::list value_list(const std::vector<DeclaredValue>& values) {
  nb::list list;
  for (const DeclaredValue& value : values) {
    const DeclaredTensor& tensor = value.tensor;
    list.append(nb::make_tuple(
        to_text(tensor.name), tensor.dtype ? nb::cast(name_of(*tensor.dtype)) : nb::none(),
        tensor.dims, text_list(value.size_names), text_list(value.size_denotations),
        value.is_sequence,
        value.string_keys.empty() ? nb::cast(value.integer_keys) : text_list(value.string_keys)));
  }
  return list;
}

nb::object onnx_interface(PythonModel& model, const std::vector<std::string>& fed) {
  std::optional<OnnxInterface> onnx;
  {
    const Unlocked unlocked;
    onnx = model.model().summarize(fed).onnx;
  }
  if (!onnx) return nb::none();
  nb::dict properties;
  for (const auto& [key, value] : onnx->properties) properties[to_text(key)] = to_text(value);
  nb::dict metadata;
  metadata["producer_name"] = to_text(onnx->producer_name);
  metadata["domain"] = to_text(onnx->domain);
  metadata["description"] = to_text(onnx->description);
  metadata["graph_name"] = to_text(onnx->graph_name);
  metadata["graph_description"] = to_text(onnx->graph_description);
  metadata["custom_metadata_map"] = properties;
  if (onnx->version) metadata["version"] = *onnx->version;
  return nb::make_tuple(value_list(onnx->inputs), value_list(onnx->optional_inputs),
                        value_list(onnx->outputs), metadata);
}

nb::list needed_inputs(PythonModel& model) {
  std::vector<std::string> names;
  {
    const Unlocked unlocked;
    names = names_in(model.model().summarize().inputs);
  }
  return text_list(names);
}

/// The element type, and each size as a number or else as the text of its expression.
nb::tuple type_tuple(const TensorType& type) {
  nb::list shape;
  for (const Expr size : type.shape) {
    const std::optional<int64_t> number = size.as_int();
    shape.append(number ? nb::cast(*number) : to_text(cat(size)));
  }
  return nb::make_tuple(name_of(type.dtype), shape);
}

/// Of the inputs and of the outputs, by name. Empty if the model compiles only for a request.
nb::tuple inferred_types(PythonModel& model, const std::vector<std::string>& fed) {
  std::shared_ptr<const Variant> variant;
  {
    const Unlocked unlocked;
    variant = model.model().entry_point(fed)->prepare();
  }
  nb::dict inputs;
  nb::dict outputs;
  if (variant) {
    const Graph& graph = variant->graph();
    for (const ValueId input : graph.inputs())
      inputs[to_text(graph.producer(input).as<Input>()->name)] = type_tuple(graph.type(input));
    for (const auto& [name, value] : graph.outputs())
      outputs[to_text(name)] = type_tuple(graph.type(value));
  }
  return nb::make_tuple(inputs, outputs);
}

}  // namespace

void define_session(nb::module_& module) {
  nb::class_<StopFlag>(module, "StopFlag")
      .def(nb::init<>())
      .def_prop_rw(
          "is_set", [](const StopFlag& flag) { return flag.is_set.load(); },
          [](StopFlag& flag, bool value) { flag.is_set = value; });
  module.def("write_file", [](const nb::bytes& path, const nb::bytes& content) {
    const std::string file = to_path(path);
    const Unlocked unlocked;
    write_file(file, std::string_view(content.c_str(), content.size()));
  });
  module.def("run_until", run_until);
  module.def("onnx_interface", onnx_interface);
  module.def("needed_inputs", needed_inputs);
  module.def("inferred_types", inferred_types);
}

}  // namespace tw::python
