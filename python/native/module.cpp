#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "api/feeds.h"
#include "api/model.h"
#include "arrays.h"
#include "base/error.h"

namespace nb = nanobind;

namespace tw::python {
namespace {

/// Names come from model files, which need not hold UTF-8.
nb::str to_text(std::string_view text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

void warn(const std::string& notice) {
  const nb::gil_scoped_acquire gil;
  if (PyErr_WarnEx(PyExc_UserWarning, to_text(notice).c_str(), 1) < 0) throw nb::python_error();
}

/// Everything one call needs, kept for the next call with the same keys. One thread has it at a
/// time.
class Call {
 public:
  Call(Model& model, const nb::dict& inputs) {
    std::vector<std::string> names;
    for (const auto& [key, value] : inputs) {
      if (!nb::try_cast(key, names.emplace_back())) {
        throw UserError(cat("the key ", nb::repr(key).c_str(), " is not an input's name"),
                        "use strings as keys");
      }
      keys_.push_back(nb::borrow(key));
    }
    {
      const nb::gil_scoped_release unlocked;
      entry_ = model.entry_point(names);
    }
    for (const std::string& name : names) {
      const auto& order = entry_->inputs();
      positions_.push_back(std::ranges::find(order, name, &DeclaredTensor::name) - order.begin());
    }
    inputs_.resize(names.size());
    holders_.reserve(names.size());
  }

  /// Takes the arrays of `inputs`, unless its keys or their order are not this call's.
  bool bind(const nb::dict& inputs) {
    if (inputs.size() != keys_.size()) return false;
    Py_ssize_t cursor = 0;
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (size_t i = 0; i < keys_.size(); ++i) {
      if (PyDict_Next(inputs.ptr(), &cursor, &key, &value) == 0 || !is_key(i, key)) {
        holders_.clear();
        return false;
      }
      const size_t position = positions_[i];
      holders_.push_back(
          bind_tensor(nb::borrow(value), entry_->inputs()[position].name, inputs_[position]));
    }
    return true;
  }

  nb::dict run() {
    // A caller usually still holds the last results, and has dropped the ones before.
    outputs_.swap(earlier_outputs_);
    EntryPoint::Result result;
    {
      const nb::gil_scoped_release unlocked;
      result = entry_->run(inputs_, outputs_);
    }
    holders_.clear();
    for (size_t i = output_keys_.size(); i < outputs_.size(); ++i) {
      output_keys_.push_back(to_text(result.variant->output_names()[i]));
    }
    nb::dict arrays;
    for (size_t i = 0; i < outputs_.size(); ++i) arrays[output_keys_[i]] = to_array(outputs_[i]);
    return arrays;
  }

 private:
  [[nodiscard]] bool is_key(size_t i, PyObject* key) const {
    return key == keys_[i].ptr() ||
           (PyUnicode_Check(key) && PyUnicode_Compare(key, keys_[i].ptr()) == 0);
  }

  std::shared_ptr<EntryPoint> entry_;
  std::vector<nb::object> keys_;
  std::vector<size_t> positions_;  ///< Of each key among the entry point's inputs.
  std::vector<nb::object> output_keys_;
  std::vector<nb::object> holders_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<Tensor> earlier_outputs_;
};

nb::list to_list(const std::vector<DeclaredTensor>& tensors) {
  nb::list list;
  for (const auto& [name, dtype, dims] : tensors) {
    list.append(
        nb::make_tuple(to_text(name), dtype ? nb::cast(name_of(*dtype)) : nb::none(), dims));
  }
  return list;
}

class PythonModel {
 public:
  PythonModel(const std::string& path, ModelOptions options) : model_(path, std::move(options)) {}

  /// Compiles for the usual request, and returns its inputs and outputs.
  nb::tuple prepare(const std::vector<std::string>& fed) {
    ModelSummary summary;
    {
      const nb::gil_scoped_release unlocked;
      summary = model_.summarize(fed);
      for (const std::string& name : fed) {
        if (find_declared(summary.inputs, name) != nullptr) continue;
        throw UserError(cat("the model has no tensor ", quote(name), " to feed"),
                        "check the names in `inputs`");
      }
      model_.entry_point(names_in(summary.inputs))->prepare();
    }
    return nb::make_tuple(to_list(summary.inputs), to_list(summary.outputs));
  }

  nb::dict run(nb::handle mapping) {
    const nb::dict inputs = to_dict(mapping);
    std::unique_ptr<Call> call;
    // Binding can run Python code, which lets other threads in, so the call is taken out first.
    for (size_t tries = idle_.size(); tries > 0 && !idle_.empty() && !call; --tries) {
      call = std::move(idle_.back());
      idle_.pop_back();
      if (!call->bind(inputs)) idle_.insert(idle_.begin(), std::exchange(call, nullptr));
    }
    if (!call) {
      call = std::make_unique<Call>(model_, inputs);
      if (!call->bind(inputs)) {
        throw UserError("the dictionary of inputs changed during the call",
                        "give each thread its own");
      }
    }
    nb::dict outputs = call->run();
    if (idle_.size() >= kMostIdleCalls) idle_.erase(idle_.begin());
    idle_.push_back(std::move(call));
    return outputs;
  }

 private:
  static constexpr size_t kMostIdleCalls = 16;

  static nb::dict to_dict(nb::handle mapping) {
    if (PyDict_Check(mapping.ptr())) return nb::borrow<nb::dict>(mapping);
    if (!nb::hasattr(mapping, "keys")) {
      throw UserError(cat("the inputs are a ", Py_TYPE(mapping.ptr())->tp_name, ", not a mapping"),
                      "call run({\"name\": array, ...})");
    }
    nb::dict inputs;
    inputs.update(mapping);
    return inputs;
  }

  Model model_;
  std::vector<std::unique_ptr<Call>> idle_;  ///< Latest last. Guarded by the GIL.
};

void construct(PythonModel* self, const nb::bytes& path, std::vector<std::string> outputs,
               std::map<std::string, Dims> shapes, std::string signature, std::string device,
               std::string target, int threads, int opt_level, int64_t tile_bytes,
               bool relaxed_math, const nb::bytes& dump_ir) {
  ModelOptions options{.device = std::move(device),
                       .compile = {.level = opt_level,
                                   .threads = threads,
                                   .target = std::move(target),
                                   .tile_bytes = tile_bytes,
                                   .relaxed_math = relaxed_math,
                                   .dump_directory = dump_ir.c_str()},
                       .outputs = std::move(outputs),
                       .signature = std::move(signature),
                       .shapes = std::move(shapes),
                       .notice = warn};
  const std::string file = path.c_str();
  const nb::gil_scoped_release unlocked;
  new (self) PythonModel(file, std::move(options));
}

void translate_error(const std::exception_ptr& thrown, void* error_type) {
  const auto raise = [&](const std::string& message) {
    PyErr_SetObject(static_cast<PyObject*>(error_type), to_text(message).ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const UserError& error) {
    raise(error.what());
  } catch (const InternalError& error) {
    raise(cat("internal error: ", error.what(), "\n  This is a bug in Tilewright."));
  }
}

void define_module(nb::module_& module) {
  using namespace nb::literals;
  import_numpy();
  module.attr("__version__") = TILEWRIGHT_VERSION;

  PyObject* const error_type = PyErr_NewExceptionWithDoc(
      "tilewright.Error", "A failure. Its message gives the cause and the remedy.", nullptr,
      nullptr);
  module.attr("Error") = nb::handle(error_type);
  nb::register_exception_translator(translate_error, error_type);

  nb::class_<PythonModel>(module, "Model")
      .def("__init__", construct, "path"_a, nb::kw_only(), "outputs"_a, "shapes"_a, "signature"_a,
           "device"_a, "target"_a, "threads"_a, "opt_level"_a, "tile_bytes"_a, "relaxed_math"_a,
           "dump_ir"_a)
      .def("_prepare", &PythonModel::prepare)
      .def("run", &PythonModel::run,
           "Run one request: a mapping from names to arrays in, a dict of new arrays out.");
}

}  // namespace
}  // namespace tw::python

NB_MODULE(_core, module) { tw::python::define_module(module); }
