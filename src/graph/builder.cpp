#include "graph/builder.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "expr/index.h"
#include "expr/sizes.h"
#include "expr/traverse.h"
#include "graph/assumptions.h"
#include "graph/copies.h"
#include "graph/decodes.h"
#include "graph/dependencies.h"
#include "graph/known_values.h"

namespace tw {
namespace {

/// The most elements of a tensor that stands for a list of sizes.
constexpr int64_t kMaxSizeList = 1 << 16;

/// Sizes that are read at run time saturate here, so that arithmetic on an "open end" marker such
/// as the largest int64 cannot overflow.
constexpr int64_t kLargestReadSize = int64_t{1} << 60;

void check_limits(const Builder& builder, const Shape& shape) {
  if (std::ssize(shape) > kMaxRank) {
    builder.fail(cat("a tensor of rank ", shape.size(), " is past the limit of ", kMaxRank),
                 "reshape it to fewer axes");
  }
  Dims known;
  for (const Expr size : shape) {
    TW_ASSERT(size.dtype() == DType::Index && size.vars() == 0 && !size.has_load(), size,
              " is not a size");
    known.push_back(size.as_int().value_or(1));
  }
  try {
    (void)element_count(known);
  } catch (const UserError& error) {
    builder.fail(error.cause(), error.fix());
  }
}

}  // namespace

TensorType Value::type() const { return builder_->graph().type(id_); }
DType Value::dtype() const { return builder_->graph().type(id_).dtype; }
Shape Value::shape() const { return builder_->graph().type(id_).shape; }
int Value::rank() const { return static_cast<int>(builder_->graph().type(id_).shape.size()); }

Expr Value::dim(int axis) const {
  TW_ASSERT(axis >= -rank() && axis < rank(), "axis ", axis, " of ", type());
  return builder_->graph().type(id_).shape[axis < 0 ? axis + rank() : axis];
}

Expr Value::operator()(const Indices& indices) const {
  return builder_->graph().element(id_, indices);
}

NeedsSpecialization::NeedsSpecialization(const std::string& cause, std::vector<std::string> inputs)
    : UserError(cause, inputs.empty()
                           ? "fix the shapes of the inputs with --shape"
                           : cat("make ", quote(inputs.front()), " a constant of the model")),
      inputs_(std::make_shared<const std::vector<std::string>>(std::move(inputs))) {}

NeedsSpecialization::NeedsSpecialization(const UserError& refusal)
    : UserError(refusal), inputs_(std::make_shared<const std::vector<std::string>>()) {}

struct Builder::State {
  State(Graph& graph, Builder* parent) : graph(graph), parent(parent), known(graph) {}

  Graph& graph;
  Builder* parent;
  KnownValues known;
  Origins origins;
  int fresh_symbols = 0;
  std::unordered_map<Expr, int> definers;  ///< The node behind each symbol defined in this graph.
  std::unordered_set<Expr> required;
  std::map<std::pair<ValueId, bool>, std::vector<Expr>> read_sizes;
  std::unordered_map<Expr, Expr> read_elements;  ///< From a Load to the symbol that it was read as.
  std::vector<Value> captured;
  std::unordered_map<ValueId, ValueId> capture_of;  ///< From the parent's values to ours.
  std::unordered_map<ValueId, ValueId> source_of;   ///< From our further inputs to the parent's.

  // Only the outermost builder uses these.
  AssumptionLog own_log;
  AssumptionLog* log = &own_log;
  std::unordered_map<Expr, size_t> questions;
  std::unordered_map<Expr, int> inner_axes;  ///< Each symbol's repeats past an input's first axis.
  Sizes request_sizes;

  [[nodiscard]] State* outer() const { return parent != nullptr ? parent->state_.get() : nullptr; }

  [[nodiscard]] State& root() { return outer() != nullptr ? outer()->root() : *this; }

  /// The position of a question's answer in the log. If it has none, one is found and added.
  size_t answer(Expr condition) {
    std::vector<bool>& given = log->assumptions.answers;
    const size_t position = questions.try_emplace(condition, questions.size()).first->second;
    if (position == given.size()) {
      const bool is_known = std::ranges::all_of(
          symbols_in(condition), [&](Expr symbol) { return request_sizes.has(symbol); });
      given.push_back(is_known && request_sizes(condition) != 0);
      if (!is_known) log->guesses.push_back(position);
    }
    return position;
  }

  /// Unless sizes are assumed equal, renames the symbols that this input shares with earlier ones,
  /// so that each can be broadcast. Also records the input's sizes in the current request.
  void note_input(const std::string& name, Shape& shape) {
    // Further uses keep the shared symbol: a decoder's key-value caches all have one length, and
    // would otherwise each need their own kernels. A guess.
    constexpr int kMostUntiedInnerAxes = 4;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      Expr& size = shape[axis];
      if (size.op() != Op::Symbol || !is_defined(size)) continue;
      if (axis > 0 && ++inner_axes[size] > kMostUntiedInnerAxes) continue;
      log->relied_on_equal_sizes = true;
      if (!log->assumptions.equal_sizes)
        size = symbol(cat(size.name(), "__", graph.inputs().size(), '_', axis));
    }
    const Dims* const dims = log->dims_of ? log->dims_of(name) : nullptr;
    for (size_t axis = 0; dims != nullptr && axis < std::min(dims->size(), shape.size()); ++axis) {
      if (shape[axis].op() == Op::Symbol && !request_sizes.has(shape[axis]))
        request_sizes.set(shape[axis], (*dims)[axis]);
    }
  }

  [[nodiscard]] bool is_defined(Expr symbol) const {
    return definers.contains(symbol) || (outer() != nullptr && outer()->is_defined(symbol));
  }

  /// Appends a node, which also defines each whole size in `types` that nothing defines yet.
  const Node& add(Node node, std::vector<TensorType> types) {
    const int index = static_cast<int>(graph.nodes().size());
    for (const Expr symbol : node.defines) definers[symbol] = index;
    for (const TensorType& type : types) {
      for (const Expr size : type.shape) {
        if (size.op() != Op::Symbol || is_defined(size)) continue;
        node.defines.push_back(size);
        definers[size] = index;
      }
    }
    node.origins = origins;
    return graph.add(std::move(node), std::move(types));
  }

  /// The elements of a list of sizes, undefined where they depend on data.
  std::optional<std::vector<Expr>> partial_sizes(ValueId value) {
    const TensorType& type = graph.type(value);
    if (!is_integer(type.dtype) && type.dtype != DType::Bool) return std::nullopt;
    const std::optional<Dims> dims = static_dims(type.shape);
    if (dims && element_count(*dims) > kMaxSizeList) return std::nullopt;
    if (known.is_constant(value)) return to_shape(known.tensor(value).to_ints());
    if (!dims) return std::nullopt;
    std::vector<Expr> sizes = known.formulas(value);
    sizes.resize(element_count(*dims));
    std::ranges::transform(sizes, sizes.begin(), as_size);
    return sizes;
  }

  /// Adds to `names` the model's inputs on whose elements some values and symbols depend.
  void find_data_inputs(const std::vector<ValueId>& values, const std::vector<Expr>& symbols,
                        std::set<std::string>& names) {
    std::vector<ValueId> outer_values;
    std::vector<Expr> outer_symbols;
    std::vector<bool> needed(graph.nodes().size());
    const auto need_value = [&](ValueId value) {
      if (!known.is_constant(value)) needed[graph.producer_index(value)] = true;
    };
    const auto need_symbol = [&](Expr symbol) {
      const auto found = definers.find(symbol);
      if (found == definers.end()) return outer_symbols.push_back(symbol);
      if (graph.nodes()[found->second].as<Input>() == nullptr) needed[found->second] = true;
    };
    std::ranges::for_each(values, need_value);
    std::ranges::for_each(symbols, need_symbol);
    for (size_t index = needed.size(); index-- > 0;) {
      if (!needed[index]) continue;
      const Node& node = graph.nodes()[index];
      std::ranges::for_each(node.inputs, need_value);
      std::ranges::for_each(symbols_used(graph, node), need_symbol);
      const auto* input = node.as<Input>();
      if (input == nullptr) continue;
      if (outer() == nullptr) names.insert(input->name);
      if (source_of.contains(node.outputs[0])) outer_values.push_back(source_of[node.outputs[0]]);
    }
    if (outer() != nullptr) outer()->find_data_inputs(outer_values, outer_symbols, names);
  }

  [[noreturn]] void ask_to_specialize(const std::string& cause, const std::vector<ValueId>& values,
                                      const std::vector<Expr>& symbols) {
    std::set<std::string> names;
    find_data_inputs(values, symbols, names);
    throw NeedsSpecialization(cat(describe(origins), ": ", cause), {names.begin(), names.end()});
  }

  /// A copy of the parent's `value` that needs no input, if there can be one.
  std::optional<ValueId> rebuild(ValueId value) {
    KnownValues& facts = outer()->known;
    const TensorType& type = outer()->graph.type(value);
    const std::optional<Dims> dims = static_dims(type.shape);
    if (!dims) return std::nullopt;
    if (facts.depends_on_sizes_alone(value)) {
      return graph.add_compute(type.shape, {table_of(*dims, facts.formulas(value))}, origins);
    }
    if (!facts.is_constant(value) || decodes_narrow_constant(outer()->graph, value))
      return std::nullopt;
    return graph.add_constant(facts.tensor(value), outer()->graph.producer(value).origins);
  }
};

Builder::Builder() : state_(std::make_unique<State>(graph_, nullptr)) {}

Builder::Builder(AssumptionLog* log) : Builder() {
  if (log != nullptr) state_->log = log;
}

Builder::Builder(Builder* parent) : state_(std::make_unique<State>(graph_, parent)) {
  if (parent != nullptr) state_->origins = parent->state_->origins;
}

Builder::~Builder() = default;

void Builder::set_origin(std::string name, std::string op) {
  state_->origins = {std::make_shared<const Origin>(Origin{std::move(name), std::move(op)})};
}

std::string Builder::origin() const { return describe(state_->origins); }

void Builder::fail(const std::string& cause, const std::string& fix) const {
  throw UserError(cat(origin(), ": ", cause), fix);
}

void Builder::reject(const std::string& cause, const std::string& fix) const {
  throw InvalidArguments(cat(origin(), ": ", cause), fix);
}

Value Builder::input(std::string name, TensorType type) {
  if (state_->outer() == nullptr) state_->note_input(name, type.shape);
  return add(Input{std::move(name)}, {}, {std::move(type)})[0];
}

Value Builder::constant(Tensor tensor) {
  check_limits(*this, to_shape(tensor.dims()));
  return {*this, graph_.add_constant(std::move(tensor), state_->origins)};
}

Value Builder::compute(Shape shape, FunctionRef<Expr(const Indices&)> element) {
  return reduce(Reducer::None, std::move(shape), {},
                [&](const Indices& i, const Indices&) { return element(i); });
}

Value Builder::reduce(Reducer reducer, Shape shape, Shape reduce_extents,
                      FunctionRef<Expr(const Indices&, const Indices&)> term) {
  check_limits(*this, shape);
  check_limits(*this, reduce_extents);
  const Expr body =
      term(vars_over(shape), vars_over(reduce_extents, static_cast<int>(shape.size())));
  if (reduce_extents.empty()) reducer = Reducer::None;
  return {*this, graph_.add_compute(std::move(shape), {body, reducer, std::move(reduce_extents)},
                                    state_->origins)};
}

Value Builder::compute(Shape shape, Compute compute) {
  check_limits(*this, shape);
  check_limits(*this, compute.reduce_extents);
  return {*this, graph_.add_compute(std::move(shape), std::move(compute), state_->origins)};
}

std::vector<Value> Builder::add(Operation operation, const std::vector<Value>& inputs,
                                std::vector<TensorType> output_types) {
  Node node{.operation = std::move(operation)};
  for (const Value input : inputs) node.inputs.push_back(capture(input).id());
  for (const TensorType& type : output_types) check_limits(*this, type.shape);
  std::vector<Value> outputs;
  for (const ValueId output : state_->add(std::move(node), std::move(output_types)).outputs)
    outputs.emplace_back(*this, output);
  return outputs;
}

Expr Builder::fresh_symbol() {
  Expr fresh;
  do {
    fresh = symbol(cat("_s", state_->root().fresh_symbols++));
  } while (state_->is_defined(fresh));
  return fresh;
}

void Builder::require(Expr condition, const std::string& cause) {
  if (condition == boolean(true)) return;
  if (condition == boolean(false)) reject(cause, "check the model and the shapes of its inputs");
  for (const State* scope = state_.get(); scope != nullptr; scope = scope->outer()) {
    if (scope->required.contains(condition)) return;
  }
  state_->required.insert(condition);
  state_->add({.operation = Require{condition, cause}}, {});
}

Expr Builder::same_size(Expr a, Expr b, const std::string& cause) {
  // `rows * n == n` holds only if `rows` is 1 or `n` is 0. The empty request gets a graph of its
  // own, so that the usual graph knows that `rows` is 1.
  for (const auto& [tiled, other] : {std::pair(a, b), std::pair(b, a)}) {
    const std::optional<Expr> rows = other.is_const() ? std::nullopt : exact_quotient(tiled, other);
    if (!rows || rows->op() != Op::Symbol) continue;
    if (decide(eq(other, 0), cause + ", for the number of rows that it was compiled for"))
      return other;
    require(eq(*rows, 1), cause);
    return other;
  }
  require(eq(a, b), cause);
  // Sizes that the inputs give are simpler than those found on the way.
  const auto complexity = [&](Expr size) {
    int latest_definer = -1;
    for (const Expr symbol : symbols_in(size)) {
      const auto found = state_->definers.find(symbol);
      latest_definer =
          std::max(latest_definer, found == state_->definers.end() ? 0 : found->second + 1);
    }
    return std::pair(latest_definer, size.depth());
  };
  return a == b || complexity(a) <= complexity(b) ? a : b;
}

Expr Builder::name_size(Expr size) {
  const Value source = compute({}, [&](const Indices&) { return cast(DType::I64, size); });
  const Expr name = fresh_symbol();
  state_->add({.operation = ReadSize{}, .inputs = {source.id()}, .defines = {name}}, {});
  return name;
}

bool Builder::assumes_equal_sizes() const { return state_->root().log->assumptions.equal_sizes; }

bool Builder::assume_equal_sizes() {
  state_->root().log->relied_on_equal_sizes = true;
  return assumes_equal_sizes();
}

bool Builder::decide(Expr condition, const std::string& cause) {
  if (condition.is_const()) return condition == boolean(true);
  for (const State* scope = state_.get(); scope != nullptr; scope = scope->outer()) {
    if (scope->required.contains(condition)) return true;
    if (scope->required.contains(~condition)) return false;
  }
  AssumptionLog& log = *state_->root().log;
  const size_t position = state_->root().answer(condition);
  const bool holds = log.assumptions.answers[position];
  log.errors.emplace_back(cat(origin(), ": ", cause), position);
  require(holds ? condition : ~condition, cause);
  return holds;
}

std::optional<Tensor> Builder::known_tensor(Value value) {
  KnownValues& known = value.builder().state_->known;
  if (!known.is_constant(value.id())) return std::nullopt;
  return known.tensor(value.id());
}

std::optional<std::vector<Expr>> Builder::known_sizes(Value value) {
  std::optional<std::vector<Expr>> sizes = value.builder().state_->partial_sizes(value.id());
  if (sizes && !std::ranges::all_of(*sizes, &Expr::defined)) return std::nullopt;
  return sizes;
}

Tensor Builder::static_tensor(Value value, const std::string& role) {
  if (std::optional<Tensor> tensor = known_tensor(value)) return *std::move(tensor);
  value = capture(value);
  state_->ask_to_specialize(cat(role, " must be known when the model is compiled"), {value.id()},
                            {});
}

std::vector<Expr> Builder::sizes(Value value, bool may_be_negative) {
  value = capture(value);
  const std::pair key(value.id(), may_be_negative);
  if (const auto found = state_->read_sizes.find(key); found != state_->read_sizes.end())
    return found->second;
  std::optional<std::vector<Expr>> sizes = state_->partial_sizes(value.id());
  const Shape shape = value.shape();
  if (!sizes) {
    (void)static_size(product(shape), "the length of a list of sizes");
    fail(cat("expected a short list of integers, but got ", value.type()),
         "check the node's inputs");
  }
  const auto read_size = [&](Expr element) { return name_size(min(element, kLargestReadSize)); };
  for (size_t position = 0; position < sizes->size(); ++position) {
    Expr& size = (*sizes)[position];
    if (size.defined()) continue;
    // One number is one size, however it has been sliced and stacked since it was first read.
    const Expr stored = value(delinearize(position, shape));
    const auto read = state_->read_elements.find(copied_from(graph_, stored, Narrowing::IsCopy));
    if (read != state_->read_elements.end()) {
      size = read->second;
      continue;
    }
    const Expr element = cast(DType::I64, stored);
    size = read_size(may_be_negative ? max(element, 0) : element);
    if (may_be_negative) {
      size = size - read_size(-clamp(element, -kLargestReadSize, 0));
    } else {
      state_->read_elements[copied_from(graph_, stored, Narrowing::Stops)] = size;
    }
  }
  return state_->read_sizes[key] = *std::move(sizes);
}

int64_t Builder::static_size(Expr size, const std::string& role) const {
  if (const std::optional<int64_t> value = size.as_int()) return *value;
  state_->ask_to_specialize(cat(role, " must be known when the model is compiled, but is ", size),
                            {}, symbols_in(size));
}

Value Builder::capture(Value outer) {
  if (&outer.builder() == this) return outer;
  TW_ASSERT(state_->parent != nullptr, "a value of an unrelated graph");
  const Value source = state_->parent->capture(outer);
  if (const auto found = state_->capture_of.find(source.id()); found != state_->capture_of.end())
    return {*this, found->second};
  std::optional<ValueId> local = state_->rebuild(source.id());
  if (!local) {
    local = input(cat("captured_", state_->captured.size()), source.type()).id();
    state_->captured.push_back(source);
    state_->source_of[*local] = source.id();
  }
  state_->capture_of[source.id()] = *local;
  return {*this, *local};
}

const std::vector<Value>& Builder::captured() const { return state_->captured; }

void Builder::output(std::string name, Value value) {
  graph_.add_output(std::move(name), capture(value).id());
}

Graph Builder::finish() { return std::move(graph_); }

}  // namespace tw
