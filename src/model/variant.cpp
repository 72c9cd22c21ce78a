#include "model/variant.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "io/literals.h"
#include "library/random_key.h"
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
  if (is_on_device(given)) return has_fixed_value(host_view(given), fixed);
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

Variant::Variant(LoadedModel& model, std::vector<Feed> feeds, AssumptionLog& log, RequestForm form)
    : model_(model), feeds_(std::move(feeds)), form_(std::move(form)) {
  model.leases.check();
  const ExprScope exprs(&exprs_);
  StringScope scope;
  ImportedModel imported;
  {
    const std::scoped_lock lock(model.source_mutex);
    imported =
        model.source->import({feeds_, form_.outputs.empty() ? model.options.outputs : form_.outputs,
                              model.options.signature, model.options.operators, &log});
  }
  assumptions_ = log.assumptions;
  errors_ = log.errors;
  graph_ = std::move(imported.graph);
  const size_t variable_count = imported.variables.size();
  match_inputs(graph_.inputs().size() - variable_count);
  wiring_ = wiring_of(graph_, variable_count, form_);
  for (const StateWiring::Result& result : wiring_.results)
    output_names_.push_back(graph_.outputs()[result.output].name);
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
  if (form_.layout != nullptr) compile_for_state();
  if (executable_ == nullptr)
    executable_ = model_.toolchain->within_budget(graph_, options, compile_graph);

  const std::scoped_lock lock(model_.variables_mutex);
  for (size_t i = 0; i < variable_names_.size(); ++i) {
    const Tensor& first = first_variables_[i];
    model_.store.variables.emplace(variable_names_[i],
                                   first.dtype() == DType::String ? own_strings(first) : first);
  }
  first_variables_.clear();
  texts_.push_back(scope.release());
}

/// Leaves `executable_` null where there is neither a compiler nor a saved program. The imported
/// graph then serves, with whole buffers.
void Variant::compile_for_state() {
  const std::optional<int> saved = model_.twm != nullptr && assumptions_.stored_graph == 0
                                       ? model_.twm->program_for(form_, model_)
                                       : std::nullopt;
  if (!saved && !model_.toolchain->has_compiler()) return;
  StatefulGraph stateful = with_state(graph_, variable_names_.size(), form_);
  executable_ =
      model_.toolchain->within_budget(stateful.graph, model_.options, [&](const Graph& graph) {
        return saved && &graph == &stateful.graph
                   ? model_.twm->executable_for(graph, *saved, model_)
                   : model_.toolchain->compile(graph, model_.options);
      });
  wiring_ = std::move(stateful.wiring);
}

/// What a decoder's default state runs on, in the order that `TwmSource::program_for` expects.
std::vector<std::unique_ptr<Executable>> Variant::programs_for_states() const {
  const ExprScope exprs(&exprs_);
  std::vector<std::string> inputs;
  for (size_t i = 0; i < order_.size(); ++i) inputs.push_back(name_of_input(graph_, i));
  const std::vector<StatePair> pairs = default_pairs(inputs, output_names_);
  std::vector<std::unique_ptr<Executable>> programs;
  if (pairs.empty()) return programs;
  auto layout = std::make_shared<StateLayout>();
  try {
    *layout = layout_of(graph_, variable_count(), pairs);
  } catch (const UserError&) {
    return programs;  // Only the names are those of a decoder.
  }
  layout->has_default_pairs = true;
  for (const bool has_past : {true, false}) {
    if (!layout->grows() || (!has_past && !layout->cache_flag)) break;
    const RequestForm form{{}, layout, has_past, true};
    const Graph graph = with_state(graph_, variable_names_.size(), form).graph;
    const std::optional<int> saved =
        model_.twm != nullptr ? model_.twm->program_for(form, model_) : std::nullopt;
    if (!saved && !model_.toolchain->has_compiler()) break;
    programs.push_back(saved ? model_.twm->executable_for(graph, *saved, model_)
                             : model_.toolchain->compile(graph, model_.options));
  }
  return programs;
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

ExportReport Variant::export_project(std::span<const Tensor> inputs, const std::string& directory,
                                     std::optional<std::vector<Tensor>> check_inputs) const {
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
                        directory,
                        std::move(check_inputs),
                        model_.options.notice};
  for (size_t i = 0; i < graph_.inputs().size(); ++i)
    request.input_names.push_back(name_of_input(graph_, i));
  return program()->code->export_project(*program(), request);
}

const Program* Variant::program() const { return executable_->program(); }

DeviceMemory* Variant::device_memory() const {
  const Program* const whole = program();
  return whole != nullptr ? whole->code->device_memory() : nullptr;
}

void Variant::save(const std::string& path) const { write_blob_file(path, saved_parts()); }

std::vector<Blob> Variant::saved_parts() const {
  model_.leases.check();
  const bool has_code = program() != nullptr && model_.backend->abilities().saves_code;
  const std::vector<std::shared_ptr<Variant>> variants = saved_variants();
  std::vector<SavedGraph> graphs;
  for (const std::shared_ptr<Variant>& other : variants) {
    if (other != nullptr && has_code) other->compile();
    const Variant& variant = other != nullptr ? *other : *this;
    graphs.push_back({&variant.graph_, has_code ? variant.program() : nullptr});
  }
  std::vector<std::unique_ptr<Executable>> for_states;
  if (has_code) for_states = (variants[0] != nullptr ? *variants[0] : *this).programs_for_states();
  for (const std::unique_ptr<Executable>& one : for_states)
    graphs.push_back({nullptr, one->program()});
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
  if (draws()) state.back().tensor = Tensor::zeros(DType::U64, {random_key::kWords});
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

RequestStats Variant::run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs,
                          StateStore* state, int64_t last) const {
  std::vector<Tensor> on_host;
  if (CallerStream::current() != 0 && device_memory() != nullptr) {
    outputs.assign(output_names_.size(), device_placeholder());
  } else if (CallerStream::current() != 0) {
    // Under a memory budget, all that a request uses on the device is in its one pool.
    for (const Tensor& input : inputs) on_host.push_back(host_view(input));
    inputs = on_host;
  }
  if (state != nullptr) {
    for (const std::string& name : variable_names_) {
      if (state->variables.contains(name)) continue;
      const std::scoped_lock lock(model_.variables_mutex);
      state->variables.emplace(name, model_.store.variables.at(name));
    }
    return run_with(*state, inputs, outputs, last);
  }
  // A request brings its own random key, so that alone does not make requests take turns.
  if (variable_count() > (draws() ? 1 : 0)) {
    const std::scoped_lock lock(model_.variables_mutex);
    return run_with(model_.store, inputs, outputs, last);
  }
  if (form_.layout != nullptr || draws()) {
    StateStore nothing;
    return run_with(nothing, inputs, outputs, last);
  }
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
  for (const std::string& name : variable_names_)
    values.push_back(to_host(model_.store.variables.at(name)));
  if (draws()) values.back() = model_.random_keys.peek(model_.options.seed);
  return values;
}

bool Variant::draws() const {
  return has_variables() && variable_names_.back() == random_key::kName;
}

RequestStats Variant::run_with(StateStore& store, std::span<const Tensor> inputs,
                               std::vector<Tensor>& outputs, int64_t last) const {
  const StateStore::Request request{wiring_, variable_names_, inputs, order_,
                                    last,    device_memory()};
  Tensor key;
  if (draws()) {
    key = model_.random_keys.take(model_.options.seed);
    store.variables[variable_names_.back()] = key;
  }
  try {
    const std::span<const Tensor> arguments = store.arguments(request);
    const RequestStats stats = execute(arguments, store.results(request, outputs));
    store.commit(request, outputs);
    return stats;
  } catch (const UserError&) {
    if (draws()) model_.random_keys.give_back(key);
    throw;
  }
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
