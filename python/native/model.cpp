#include "model.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.h"
#include "base/error.h"
#include "cli/arguments.h"
#include "definitions.h"
#include "device_arrays.h"
#include "graph/rows.h"
#include "load/full_toolchain.h"
#include "model/feeds.h"
#include "options.h"
#include "saved/blobs.h"
#include "unlocked.h"

namespace nb = nanobind;

namespace tw::python {
namespace {

nb::list to_list(const std::vector<DeclaredTensor>& tensors) {
  nb::list list;
  for (const auto& [name, dtype, dims] : tensors) {
    list.append(
        nb::make_tuple(to_text(name), dtype ? nb::cast(name_of(*dtype)) : nb::none(), dims));
  }
  return list;
}

/// The options that say where a model runs, and so still apply once it is compiled.
nb::dict placement_of(PythonModel& model) {
  const ModelOptions& options = model.model().options();
  nb::dict keywords;
  keywords["device"] = options.device;
  keywords["no_cache"] = options.no_cache;
  if (options.compile.threads > 0) keywords["threads"] = options.compile.threads;
  if (options.seed) keywords["seed"] = *options.seed;
  keywords["precision"] =
      std::string(kProductPrecisionNames[static_cast<size_t>(options.compile.precision)]);
  return keywords;
}

/// `given` is a "path", the "content" of a model's file, or that of a "compiled" one.
void construct(PythonModel* self, const nb::bytes& given, const nb::dict& checked,
               std::string_view kind) {
  const std::string_view bytes(given.c_str(), given.size());
  ModelOptions options = to_options(checked);
  const Unlocked unlocked;
  if (kind == "path") {
    new (self) PythonModel(std::string(bytes), std::move(options));
  } else if (kind == "compiled") {
    new (self) PythonModel(CompiledBytes{bytes}, std::move(options));
  } else {
    new (self) PythonModel(ModelBytes{bytes}, std::move(options));
  }
}

void construct_as_commanded(PythonModel* self, const nb::bytes& path, const cli::Arguments& line) {
  const std::string file = to_path(path);
  const Unlocked unlocked;
  new (self) PythonModel(file, line.options);
}

std::unique_ptr<State> new_state(PythonModel& self, nb::handle pairs, nb::handle initial) {
  std::vector<StatePair> named;
  for (const auto& [input, output] : to_dict(pairs))
    named.push_back({to_name(input), to_name(output)});
  const std::vector<NamedTensor> values = to_tensors(initial);
  const Unlocked unlocked;
  return self.model().new_state(std::move(named), values);
}

nb::dict run_request(PythonModel& self, nb::handle inputs, nb::handle state, nb::handle last,
                     nb::handle stream) {
  RunOptions options;
  if (!state.is_none() && !nb::try_cast(state, options.state))
    throw UserError("`state` is not a state", "make one with the model's new_state");
  if (!last.is_none() && (!nb::try_cast(last, options.last) || options.last < 1))
    throw UserError("`last` is not a number of positions", "give 1 or more, or leave it out");
  return self.run(inputs, options, stream.is_none() ? 0 : to_stream(stream));
}

}  // namespace

/// Everything one call needs, kept for the next call with the same keys. One thread has it at a
/// time.
class PythonModel::Call {
 public:
  Call(PythonModel& owner, const nb::dict& inputs, const RunOptions& options)
      : owner_(owner), has_device_(owner.model_.backend().abilities().has_own_memory) {
    Model& model = owner.model_;
    for (const auto& [key, value] : inputs) {
      names_.push_back(to_name(key));
      keys_.push_back(nb::borrow(key));
    }
    if (options.is_plain()) {
      const Unlocked unlocked;
      entry_ = model.entry_point(names_);
    } else {
      stateful_.emplace(model, names_);
    }
    for (const std::string& name : names_) {
      positions_.push_back(stateful_
                               ? positions_.size()
                               : std::ranges::find(entry_->inputs(), name, &DeclaredTensor::name) -
                                     entry_->inputs().begin());
    }
    inputs_.resize(names_.size());
    holders_.reserve(names_.size());
  }

  /// Takes the arrays of `inputs`, unless its keys, their order or the kind of request are not this
  /// call's.
  bool bind(const nb::dict& inputs, const RunOptions& options, int64_t stream) {
    if (inputs.size() != keys_.size() || options.is_plain() == stateful_.has_value()) return false;
    Py_ssize_t cursor = 0;
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (size_t i = 0; i < keys_.size(); ++i) {
      if (PyDict_Next(inputs.ptr(), &cursor, &key, &value) == 0 || !is_key(i, key)) {
        holders_.clear();
        foreign_.clear();
        return false;
      }
      const nb::object held = nb::borrow(value);
      if (has_device_ && bind_foreign(i, held, std::max(stream, kLegacyDefaultStream))) continue;
      holders_.push_back(bind_tensor(held, names_[i], inputs_[positions_[i]]));
    }
    return true;
  }

  nb::dict run(const RunOptions& options, int64_t stream) {
    // A caller usually still holds the last results, and has dropped the ones before.
    outputs_.swap(earlier_outputs_);
    DeviceMemory* const memory =
        stream != 0 || !foreign_.empty() ? owner_.shared_memory() : nullptr;
    if (stream != 0 && memory == nullptr) {
      throw UserError("a stream is given, and the model is not on a CUDA device",
                      "leave it out, or load the model with device=\"cuda\"");
    }
    EntryPoint::Result result;
    {
      const Unlocked unlocked;
      result = memory != nullptr
                   ? run_on_stream(options, *memory, std::max(stream, kLegacyDefaultStream))
                   : run_bound(options);
    }
    holders_.clear();
    foreign_.clear();
    // Variants differ in their outputs where the length of a sequence depends on a size.
    if (keyed_variant_.lock() != result.variant) {
      output_keys_.clear();
      for (const std::string& name : result.variant->output_names())
        output_keys_.push_back(to_text(name));
      keyed_variant_ = result.variant;
    }
    nb::dict arrays;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      arrays[output_keys_[i]] = is_on_device(outputs_[i])
                                    ? to_device_array(std::exchange(outputs_[i], {}))
                                    : to_array(outputs_[i]);
    }
    return arrays;
  }

 private:
  /// Returns false unless `value` is on a device that the model can share tensors with.
  bool bind_foreign(size_t i, nb::handle value, int64_t stream) {
    const std::optional<int> ordinal = cuda_device_of(value);
    const DeviceMemory* const memory = ordinal ? owner_.shared_memory() : nullptr;
    if (memory == nullptr) return false;
    if (const int ours = memory->dlpack_device().second; ordinal != ours) {
      throw UserError(cat("input ", quote(names_[i]), " is on cuda:", *ordinal,
                          ", and the model on cuda:", ours),
                      "move it there, or load the model on its device");
    }
    foreign_.emplace_back(i, ForeignTensor(value, names_[i], stream));
    return true;
  }

  EntryPoint::Result run_bound(const RunOptions& options) {
    return stateful_ ? stateful_->run(inputs_, outputs_, options) : entry_->run(inputs_, outputs_);
  }

  /// Leaves all the outputs on the device, but for strings.
  EntryPoint::Result run_on_stream(const RunOptions& options, DeviceMemory& memory,
                                   int64_t stream) {
    memory.check_stream(stream);
    const CallerStream scope(stream);
    for (const auto& [i, tensor] : foreign_)
      inputs_[positions_[i]] = tensor.borrow(memory, names_[i]);
    EntryPoint::Result result = run_bound(options);
    for (const auto& [i, tensor] : foreign_) inputs_[positions_[i]] = {};
    for (Tensor& output : outputs_) output = to_device(output, memory);
    return result;
  }

  [[nodiscard]] bool is_key(size_t i, PyObject* key) const {
    return key == keys_[i].ptr() ||
           (PyUnicode_Check(key) && PyUnicode_Compare(key, keys_[i].ptr()) == 0);
  }

  PythonModel& owner_;
  bool has_device_;
  std::shared_ptr<EntryPoint> entry_;
  std::optional<StatefulEntry> stateful_;  ///< Takes the place of `entry_`.
  std::vector<std::string> names_;
  std::vector<nb::object> keys_;
  std::vector<size_t> positions_;  ///< Of each key among `inputs_`.
  std::weak_ptr<const Variant> keyed_variant_;
  std::vector<nb::object> output_keys_;
  std::vector<nb::object> holders_;
  std::vector<std::pair<size_t, ForeignTensor>> foreign_;  ///< Each with the number of its key.
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<Tensor> earlier_outputs_;
};

template <typename Origin>
PythonModel::PythonModel(const Origin& origin, ModelOptions options)
    : model_(origin, std::move(options), full_toolchain()) {}

PythonModel::~PythonModel() = default;

nb::tuple PythonModel::prepare(const std::vector<std::string>& fed) {
  ModelSummary summary;
  {
    const Unlocked unlocked;
    summary = model_.summarize(fed);
    for (const std::string& name : fed) {
      if (find_declared(summary.inputs, name) != nullptr) continue;
      throw UserError(cat("the model has no tensor ", quote(name), " to feed"),
                      "check the names in `inputs`");
    }
    usual_entry_ = model_.entry_point(names_in(summary.inputs));
    usual_entry_->prepare();
  }
  return nb::make_tuple(to_list(summary.inputs), to_list(summary.outputs));
}

void PythonModel::save(const nb::bytes& path, nb::handle typical) {
  const std::string file = to_path(path);
  const std::vector<NamedTensor> inputs = to_tensors(typical);
  const Unlocked unlocked;
  (inputs.empty() ? usual_entry_->general_variant() : model_.compile(inputs))->save(file);
}

nb::bytes PythonModel::saved_content() {
  std::string content;
  {
    const Unlocked unlocked;
    content = blob_file_content(usual_entry_->general_variant()->saved_parts());
  }
  return nb::bytes(content.data(), content.size());
}

bool PythonModel::rows_stay_apart() {
  const Unlocked unlocked;
  const std::shared_ptr<const Variant> variant = usual_entry_->prepare();
  if (!variant || variant->has_variables()) return false;
  const Graph& graph = variant->graph();
  Expr batch;
  for (const ValueId input : graph.inputs()) {
    const Shape& shape = graph.type(input).shape;
    if (shape.empty() || (batch.defined() && shape[0] != batch)) return false;
    batch = shape[0];
  }
  return batch.defined() && batch.op() == Op::Symbol && tw::rows_stay_apart(graph, batch);
}

DeviceMemory* PythonModel::shared_memory() {
  if (shared_memory_ != nullptr) return shared_memory_.get();
  std::shared_ptr<DeviceMemory> opened;
  {
    const Unlocked unlocked;
    opened = model_.backend().shared_memory(model_.options());
  }
  return (shared_memory_ = std::move(opened)).get();
}

nb::dict PythonModel::run(nb::handle mapping, const RunOptions& options, int64_t stream) {
  constexpr size_t kMostIdleCalls = 16;
  const nb::dict inputs = to_dict(mapping);
  std::unique_ptr<Call> call;
  // Binding can run Python code, which lets other threads in, so the call is taken out first.
  for (size_t tries = idle_.size(); tries > 0 && !idle_.empty() && !call; --tries) {
    call = std::move(idle_.back());
    idle_.pop_back();
    if (!call->bind(inputs, options, stream))
      idle_.insert(idle_.begin(), std::exchange(call, nullptr));
  }
  if (!call) {
    call = std::make_unique<Call>(*this, inputs, options);
    if (!call->bind(inputs, options, stream)) {
      throw UserError("the dictionary of inputs changed during the call",
                      "give each thread its own");
    }
  }
  nb::dict outputs = call->run(options, stream);
  if (idle_.size() >= kMostIdleCalls) idle_.erase(idle_.begin());
  idle_.push_back(std::move(call));
  return outputs;
}

void define_model(nb::module_& module) {
  nb::class_<PythonModel>(module, "Model")
      .def("__init__", construct, nb::arg(), nb::arg(), nb::arg("kind") = "path")
      .def("__init__", construct_as_commanded)
      .def("_prepare", &PythonModel::prepare)
      .def("_save", &PythonModel::save)
      .def("_saved_content", &PythonModel::saved_content)
      .def("_rows_stay_apart", &PythonModel::rows_stay_apart)
      .def("_placement", placement_of)
      .def("_new_state", new_state)
      .def("run", run_request, nb::arg("inputs"), nb::kw_only(),
           nb::arg("state").none() = nb::none(), nb::arg("last").none() = nb::none(),
           nb::arg("stream").none() = nb::none(),
           "Run one request: a mapping from names to arrays in, a dict of new arrays out.\n\n"
           "With a `state`, its pairs are neither fed nor returned. With `last`, outputs that run\n"
           "along the new tokens have only so many last positions. With a CUDA `stream`, or with\n"
           "any input on the model's CUDA device, the results are DeviceArrays.");
}

}  // namespace tw::python
