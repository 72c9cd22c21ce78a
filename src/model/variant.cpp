#include "model/variant.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "io/literals.h"
#include "model/feeds.h"
#include "model/twm_source.h"
#include "model/variant_search.h"

namespace tw {
namespace {

const std::string& name_of_input(const Graph& graph, size_t position) {
  return graph.producer(graph.inputs()[position]).as<Input>()->name;
}

/// Whether `given`, once converted, would equal `fixed`, which has its shape.
bool has_fixed_value(const Tensor& given, const Tensor& fixed) {
  if (given.dtype() == fixed.dtype() && given.dtype() != DType::String) {
    return std::equal(given.data(), given.data() + given.bytes(), fixed.data());
  }
  const bool numeric = given.dtype() <= DType::F64 && fixed.dtype() <= DType::F64;
  for (int64_t i = 0; i < given.size(); ++i) {
    const bool same = numeric ? convert(given.at(i), given.dtype(), fixed.dtype()) == fixed.at(i)
                              : format_element(given, i) == format_element(fixed, i);
    if (!same) return false;
  }
  return true;
}

}  // namespace

Variant::Variant(LoadedModel& model, std::vector<Feed> feeds, AssumptionLog& log)
    : model_(model), feeds_(std::move(feeds)) {
  model.leases.check();
  const ExprScope exprs(&exprs_);
  StringScope scope;
  ImportedModel imported;
  {
    const std::scoped_lock lock(model.source_mutex);
    imported = model.source->import(
        {feeds_, model.options.outputs, model.options.signature, model.options.operators, &log});
  }
  assumptions_ = log.assumptions;
  errors_ = log.errors;
  graph_ = std::move(imported.graph);
  const size_t variable_count = imported.variables.size();
  match_inputs(graph_.inputs().size() - variable_count);
  for (size_t i = 0; i + variable_count < graph_.outputs().size(); ++i) {
    output_names_.push_back(graph_.outputs()[i].name);
  }
  size_rules_ = SizeRules(graph_, order_);
  first_variables_ = std::move(imported.variables);
  for (size_t i = 0; i < variable_count; ++i)
    variable_names_.push_back(name_of_input(graph_, order_.size() + i));
  texts_.push_back(scope.release());
}

void Variant::compile() {
  model_.leases.check();
  const ExprScope exprs(&exprs_);
  StringScope scope;
  const ModelOptions& options = model_.options;
  const auto compile_graph = [&](const Graph& graph) {
    return model_.twm != nullptr && &graph == &graph_
               ? model_.twm->executable_for(graph, assumptions_.stored_graph, model_)
               : model_.toolchain->compile(graph, options);
  };
  executable_ = model_.toolchain->within_budget(graph_, options, compile_graph);

  const std::scoped_lock lock(model_.variables_mutex);
  for (size_t i = 0; i < variable_names_.size(); ++i) {
    const Tensor& first = first_variables_[i];
    model_.variables.emplace(variable_names_[i],
                             first.dtype() == DType::String ? own_strings(first) : first);
  }
  first_variables_.clear();
  texts_.push_back(scope.release());
}

std::optional<Assumptions> Variant::assumptions_after(const SizeError& error) const {
  for (const auto& [start, position] : errors_) {
    if (!error.cause().starts_with(start)) continue;
    Assumptions other = assumptions_;
    other.answers.resize(position + 1);
    other.answers.back() = !other.answers.back();
    return other;
  }
  return std::nullopt;
}

bool Variant::repeats(const Variant& other) const {
  const auto same_feed = [](const Feed& a, const Feed& b) {
    return a.dims == b.dims && a.dtype == b.dtype && a.value.has_value() == b.value.has_value();
  };
  return assumptions_ == other.assumptions_ && std::ranges::equal(feeds_, other.feeds_, same_feed);
}

void Variant::refuse(std::span<const Tensor> inputs) const {
  // Only the importer knows the shape that the model gives a tensor in its middle.
  for (size_t i = 0; i < order_.size(); ++i) {
    check_shape(declaration_of(feeds_[order_[i]].name, graph_.type(graph_.inputs()[i])),
                inputs[order_[i]].dims());
  }
  const std::string cause = size_rules_.objection(inputs);
  TW_ASSERT(!cause.empty(), "a request does not fit the variant made for it");
  throw SizeError(cause, "check the shapes of the inputs");
}

void Variant::match_inputs(size_t count) {
  std::vector<DeclaredTensor> given;
  given.reserve(feeds_.size());
  for (const Feed& feed : feeds_) given.push_back({feed.name});
  std::vector<DeclaredTensor> wanted;
  wanted.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    wanted.push_back(declaration_of(name_of_input(graph_, i), graph_.type(graph_.inputs()[i])));
  }
  check_names(given, wanted);

  const DeclaredIndex given_index(given);
  const DeclaredIndex wanted_index(wanted);
  for (const DeclaredTensor& input : wanted) {
    order_.push_back(given_index.find(input.name) - given.data());
  }
  in_order_ = std::ranges::is_sorted(order_) && order_.size() == feeds_.size();
  for (const Feed& feed : feeds_) {
    const DeclaredTensor& input = *wanted_index.find(feed.name);
    Dims pattern = input.dims.value();
    if (feed.dims && feed.dims->size() == pattern.size()) {
      for (size_t axis = 0; axis < pattern.size(); ++axis) {
        if (pattern[axis] < 0) pattern[axis] = (*feed.dims)[axis];
      }
    }
    slots_.push_back(
        {input.dtype.value(), feed.value.has_value(), static_cast<int>(pattern.size())});
    patterns_.insert(patterns_.end(), pattern.begin(), pattern.end());
  }
}

ExportReport Variant::export_project(std::span<const Tensor> inputs,
                                     const std::string& directory) const {
  std::vector<Tensor> arguments;
  if (!inputs.empty()) {
    for (const size_t feed : order_) arguments.push_back(inputs[feed]);
    for (const Tensor& variable : variables()) arguments.push_back(variable);
  }
  ExportRequest request{sizes_of_inputs(program()->main, arguments),
                        !inputs.empty(),
                        has_variables(),
                        {},
                        output_names_,
                        directory};
  for (size_t i = 0; i < graph_.inputs().size(); ++i)
    request.input_names.push_back(name_of_input(graph_, i));
  return program()->code->export_project(*program(), request);
}

const Program* Variant::program() const { return executable_->program(); }

void Variant::save(const std::string& path) const { write_blob_file(path, saved_parts()); }

std::vector<Blob> Variant::saved_parts() const {
  model_.leases.check();
  // A device's code is made anew, for whichever one the file is loaded on.
  const bool has_code = program() != nullptr && model_.backend->abilities().saves_code;
  const std::vector<std::shared_ptr<Variant>> variants = saved_variants();
  std::vector<SavedGraph> graphs;
  for (const std::shared_ptr<Variant>& other : variants) {
    if (other != nullptr && has_code) other->compile();
    const Variant& variant = other != nullptr ? *other : *this;
    graphs.push_back({&variant.graph_, has_code ? variant.program() : nullptr});
  }
  return saved_parts(graphs);
}

std::vector<std::shared_ptr<Variant>> Variant::saved_variants() const {
  std::vector<std::shared_ptr<Variant>> variants;
  VariantSearch search(model_, feeds_);
  while (const std::shared_ptr<Variant> other = search.next()) {
    if (other->repeats(*this)) {
      variants.emplace_back();
    } else if (other->variable_names_ == variable_names_ && other->output_names_ == output_names_) {
      variants.push_back(other);
    }
  }
  if (std::ranges::count(variants, nullptr) == 0) variants.emplace_back();
  if (search.gave_up()) {
    model_.options.notice(cat("the model's ranks depend on its sizes in more ways than the ",
                              variants.size(),
                              " that are saved; a request that needs another will be refused"));
  }
  return variants;
}

std::vector<Blob> Variant::saved_parts(std::span<const SavedGraph> graphs) const {
  model_.leases.check();
  const TemporaryExprs exprs;
  std::vector<NamedTensor> fixed_inputs;
  for (const Feed& feed : feeds_) {
    if (feed.value) fixed_inputs.push_back({feed.name, *feed.value});
  }
  std::vector<NamedTensor> state;
  for (const Tensor& value : variables()) state.push_back({variable_names_[state.size()], value});
  return twm_parts(graphs, state, fixed_inputs, twm_options(model_.options.compile));
}

Variant::Fit Variant::fit(std::span<const Tensor> inputs) const {
  Fit fit = Fit::Exact;
  const int64_t* wanted = patterns_.data();
  for (size_t i = 0; i < slots_.size(); ++i) {
    const Slot slot = slots_[i];
    const Tensor& input = inputs[i];
    if (input.rank() != slot.rank) return Fit::None;
    for (const int64_t size : input.dims()) {
      if (*wanted >= 0 && *wanted != size) return Fit::None;
      ++wanted;
    }
    if (input.dtype() != slot.dtype) {
      // A type that came from an earlier request is not one to convert to.
      if (feeds_[i].dtype == slot.dtype) return Fit::None;
      fit = Fit::AfterConversion;
    }
    if (slot.fixed_value && !has_fixed_value(input, feeds_[i].value.value())) return Fit::None;
  }
  return size_rules_.admit(inputs) ? fit : Fit::None;
}

RequestStats Variant::run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs) const {
  if (has_variables()) return run_with_variables(inputs, outputs);
  if (in_order_) return execute(inputs, outputs);
  thread_local std::vector<Tensor> views;
  if (views.size() < order_.size()) views.resize(order_.size());
  for (size_t i = 0; i < order_.size(); ++i) {
    const Tensor& input = inputs[order_[i]];
    views[i].rebind(input.dtype(), input.dims(), input.data());
  }
  return execute(std::span(views).first(order_.size()), outputs);
}

std::vector<Tensor> Variant::variables() const {
  const std::scoped_lock lock(model_.variables_mutex);
  std::vector<Tensor> values;
  for (const std::string& name : variable_names_) values.push_back(model_.variables.at(name));
  return values;
}

RequestStats Variant::run_with_variables(std::span<const Tensor> inputs,
                                         std::vector<Tensor>& outputs) const {
  std::vector<Tensor> arguments;
  arguments.reserve(graph_.inputs().size());
  for (const size_t position : order_) arguments.push_back(inputs[position]);
  const std::scoped_lock lock(model_.variables_mutex);
  for (const std::string& name : variable_names_) arguments.push_back(model_.variables.at(name));
  const RequestStats stats = execute(arguments, outputs);
  for (size_t i = 0; i < variable_names_.size(); ++i) {
    model_.variables.at(variable_names_[i]) = std::move(outputs[output_names_.size() + i]);
  }
  outputs.resize(output_names_.size());
  return stats;
}

RequestStats Variant::execute(std::span<const Tensor> arguments,
                              std::vector<Tensor>& outputs) const {
  const StringScope scope;
  const ExprScope exprs(&exprs_);
  model_.leases.check();
  const RequestStats stats = executable_->run(arguments, outputs);
  model_.leases.check();
  for (Tensor& output : outputs) {
    if (output.dtype() == DType::String) output = own_strings(output);
  }
  return stats;
}

}  // namespace tw
