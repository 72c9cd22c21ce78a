#include "model/model.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/error.h"
#include "base/strings.h"
#include "model/feeds.h"
#include "model/twm_source.h"
#include "runtime/program_code.h"

namespace tw {
namespace {

constexpr size_t kMostEntryPoints = 8;

void fill_in_shape(DeclaredTensor& input, const Dims& given) {
  const auto refuse = [&](const std::string& reason) {
    throw UserError(
        cat("the shape ", shape_pattern(given), " given for ", quote(input.name), reason),
        "give sizes only where the model leaves them open, and -1 to keep one open");
  };
  if (std::ssize(given) > kMaxRank) refuse(cat(" has more axes than the limit of ", kMaxRank));
  if (std::ranges::any_of(given,
                          [](int64_t size) { return size < -1 || size > kMaxTensorBytes; })) {
    refuse(" has a size out of range");
  }
  Dims dims = input.dims.value_or(given);
  bool agrees = dims.size() == given.size();
  for (size_t axis = 0; agrees && axis < dims.size(); ++axis) {
    agrees = dims[axis] < 0 || given[axis] < 0 || dims[axis] == given[axis];
    dims[axis] = std::max(dims[axis], given[axis]);
  }
  if (!agrees) refuse(" contradicts the model's " + type_pattern(input));
  input.dims = std::move(dims);
}

void apply_shapes(const ModelOptions& options, std::span<DeclaredTensor> inputs) {
  for (const auto& [name, dims] : options.shapes) {
    if (const DeclaredTensor* input = find_declared(inputs, name)) {
      fill_in_shape(inputs[input - inputs.data()], dims);
    }
  }
}

void check_shape_names(const ModelOptions& options, std::span<const DeclaredTensor> inputs) {
  for (const auto& [name, dims] : options.shapes) {
    if (find_declared(inputs, name) != nullptr) continue;
    std::vector<std::string> names = names_in(inputs);
    std::ranges::transform(names, names.begin(), quote);
    throw UserError(cat("a shape is given for ", quote(name), ", which is not an input"),
                    names.empty() ? "leave it out" : "the inputs are " + listing(names));
  }
}

template <typename Named>
std::vector<std::string> collect_names(std::span<const Named> items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const Named& item : items) names.push_back(item.name);
  return names;
}

void open_compiled(LoadedModel& model, const std::string& path, std::vector<Blob> parts) {
  model.toolchain->review_for_twm(path, model.options);
  auto twm = std::make_unique<TwmSource>(path, std::move(parts));
  model.twm = twm.get();
  model.source = std::move(twm);
}

void open_path(LoadedModel& model, const std::string& path) {
  if (!is_blob_file(path)) {
    model.source = model.toolchain->open(path, model.options);
  } else if (path.ends_with(".twm")) {
    open_compiled(model, path, read_twm_parts(path, model.options.no_cache));
  } else {
    throw UserError(cat(quote(path),
                        " is a compiled model, which holds machine code, but its name "
                        "does not end in .twm"),
                    "if you trust it as you would a program, rename it so that it does");
  }
}

void open_bytes(LoadedModel& model, std::string_view content) {
  if (starts_as_blob_file(content)) {
    throw UserError("the bytes are a compiled model, which holds machine code",
                    "if you trust it as you would a program, give it to `load_compiled`");
  }
  if (model.backend->abilities().needs_files) {
    throw UserError(
        "a model given as bytes is kept off the disk, and a simulator needs its weights in files",
        "load the model by its path");
  }
  model.options.no_cache = true;
  model.source = model.toolchain->open(file_in_memory(content));
}

}  // namespace

Model::Model(const std::string& path, ModelOptions options, const Toolchain& toolchain)
    : Model(std::move(options), toolchain, [&](LoadedModel& model) { open_path(model, path); }) {}

Model::Model(ModelBytes bytes, ModelOptions options, const Toolchain& toolchain)
    : Model(std::move(options), toolchain,
            [&](LoadedModel& model) { open_bytes(model, bytes.content); }) {}

Model::Model(CompiledBytes bytes, ModelOptions options, const Toolchain& toolchain)
    : Model(std::move(options), toolchain, [&](LoadedModel& model) {
        const MappedFile file = file_in_memory(bytes.content);
        open_compiled(model, file.path, read_blob_file(file));
      }) {}

Model::Model(ModelOptions options, const Toolchain& toolchain, FunctionRef<void(LoadedModel&)> open)
    : loaded_(std::make_shared<LoadedModel>()) {
  loaded_->toolchain = &toolchain;
  loaded_->backend = &toolchain.settle_options(options);
  std::set<std::string> seen;
  std::erase_if(options.outputs,
                [&](const std::string& name) { return !seen.insert(name).second; });
  loaded_->options = std::move(options);
  const ExprScope exprs(loaded_->exprs.get());
  StringScope scope;
  open(*loaded_);
  loaded_->texts = scope.release();
}

ModelSummary Model::summarize(std::span<const std::string> fed) const {
  return summarize(fed, options().outputs);
}

ModelSummary Model::summarize(std::span<const std::string> fed,
                              const std::vector<std::string>& outputs) const {
  ImportRequest request{
      .outputs = outputs, .signature = options().signature, .operators = options().operators};
  for (const std::string& name : fed) request.feeds.push_back({name});
  const std::scoped_lock lock(loaded_->source_mutex);
  loaded_->leases.check();
  const TemporaryExprs exprs;
  ModelSummary summary = loaded_->source->summarize(request);
  apply_shapes(options(), summary.inputs);
  return summary;
}

ImportedModel Model::import() const {
  ImportRequest request{.outputs = options().outputs,
                        .signature = options().signature,
                        .operators = options().operators};
  const std::vector<DeclaredTensor> inputs = summarize().inputs;
  check_shape_names(options(), inputs);
  for (const DeclaredTensor& input : inputs) {
    request.feeds.push_back({.name = input.name, .dims = input.dims});
  }
  const std::scoped_lock lock(loaded_->source_mutex);
  return loaded_->source->import(request);
}

std::shared_ptr<EntryPoint> Model::entry_point(std::vector<std::string> names, RequestForm form) {
  std::ranges::sort(names);
  const std::scoped_lock lock(mutex_);
  for (auto known = entry_points_.begin(); known != entry_points_.end(); ++known) {
    if (known->first != names || known->second->form() != form) continue;
    std::rotate(entry_points_.begin(), known, known + 1);
    return entry_points_.front().second;
  }

  std::vector<DeclaredTensor> needed =
      summarize(names, form.outputs.empty() ? options().outputs : form.outputs).inputs;
  // Declared inputs keep the model's order, which is the one that its graph takes them in.
  std::multimap<size_t, DeclaredTensor> by_position;
  const DeclaredIndex needed_index(needed);
  std::unordered_set<std::string_view> seen;
  for (size_t i = 0; i < names.size(); ++i) {
    if (!seen.insert(without_first_port(names[i])).second) {
      throw UserError(cat("input ", quote(names[i]), " is given twice"), "give it once");
    }
    const DeclaredTensor* const declared = needed_index.find(names[i]);
    DeclaredTensor input = declared != nullptr ? *declared : DeclaredTensor{};
    input.name = names[i];
    by_position.emplace(declared != nullptr ? declared - needed.data() : needed.size(), input);
  }
  std::vector<DeclaredTensor> inputs;
  inputs.reserve(names.size());
  for (auto& [position, input] : by_position) inputs.push_back(std::move(input));
  apply_shapes(options(), inputs);
  std::vector<DeclaredTensor> shapeable = needed;
  shapeable.insert(shapeable.end(), inputs.begin(), inputs.end());
  check_shape_names(options(), shapeable);

  auto entry =
      std::make_shared<EntryPoint>(loaded_, std::move(inputs), std::move(needed), std::move(form));
  entry_points_.emplace(entry_points_.begin(), std::move(names), entry);
  if (entry_points_.size() > kMostEntryPoints) entry_points_.pop_back();
  return entry;
}

std::shared_ptr<const Variant> Model::compile(std::span<const NamedTensor> typical) {
  if (typical.empty()) return entry_point(names_in(summarize().inputs))->general_variant();
  const std::shared_ptr<EntryPoint> entry = entry_point(names_in(typical));
  const std::vector<Tensor> inputs = in_order_of(*entry, typical);
  std::shared_ptr<const Variant> variant = entry->variant_for(inputs);
  // Only running shows whether the request breaks what the variant assumes of sizes.
  const Program* const program = variant->program();
  if (program == nullptr || !program->code->is_native() || variant->has_variables()) return variant;
  std::vector<Tensor> outputs;
  return entry->run(inputs, outputs).variant;
}

std::vector<NamedTensor> Model::run(std::span<const NamedTensor> inputs) {
  const std::shared_ptr<EntryPoint> entry = entry_point(names_in(inputs));
  std::vector<Tensor> tensors;
  const EntryPoint::Result result = entry->run(in_order_of(*entry, inputs), tensors);
  std::vector<NamedTensor> outputs;
  outputs.reserve(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    outputs.push_back({result.variant->output_names()[i], std::move(tensors[i])});
  }
  return outputs;
}

std::vector<std::string> names_in(std::span<const NamedTensor> tensors) {
  return collect_names(tensors);
}

std::vector<std::string> names_in(std::span<const DeclaredTensor> tensors) {
  return collect_names(tensors);
}

std::vector<Tensor> in_order_of(const EntryPoint& entry, std::span<const NamedTensor> tensors) {
  std::vector<Tensor> ordered;
  for (const DeclaredTensor& input : entry.inputs()) {
    const auto found = std::ranges::find(tensors, input.name, &NamedTensor::name);
    TW_ASSERT(found != tensors.end());
    ordered.push_back(found->tensor);
  }
  return ordered;
}

}  // namespace tw
