#include "model/state_layout.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "model/appends.h"
#include "model/feeds.h"
#include "model/graph_ports.h"
#include "model/required_sizes.h"
#include "model/take_arm.h"

namespace tw {
namespace {

bool is_paired(std::span<const StatePair> pairs, std::string StatePair::* side,
               std::string_view name) {
  return std::ranges::any_of(
      pairs, [&](const StatePair& pair) { return same_tensor_name(pair.*side, name); });
}

std::optional<DeclaredTensor> cache_flag_among(std::span<const DeclaredTensor> inputs,
                                               std::span<const StatePair> pairs) {
  for (const DeclaredTensor& input : inputs) {
    if (!pairs.empty() && input.name.starts_with("use_cache") && input.dtype == DType::Bool &&
        input.dims && std::ranges::count(*input.dims, 1) == std::ssize(*input.dims) &&
        !is_paired(pairs, &StatePair::input, input.name))
      return input;
  }
  return std::nullopt;
}

class LayoutReader {
 public:
  LayoutReader(const Graph& graph, size_t variables, std::span<const StatePair> pairs,
               bool is_merged)
      : graph_(graph),
        outputs_(graph.outputs().data(), graph.outputs().size() - variables),
        pairs_(pairs),
        is_merged_(is_merged),
        always_(graph, RequiredSizes::Where::Always),
        anywhere_(graph, RequiredSizes::Where::InAnyArm) {
    for (const ValueId input : std::span(graph.inputs()).first(graph.inputs().size() - variables)) {
      const std::string& name = input_name(graph, input);
      if (is_paired(pairs, &StatePair::input, name)) continue;
      const Shape& shape = graph.type(input).shape;
      for (int axis = 0; axis < std::ssize(shape); ++axis) {
        if (!shape[axis].is_const()) fed_sizes_.push_back({shape[axis], {name, axis}});
      }
    }
  }

  CarriedTensor read(const StatePair& pair) {
    const ValueId past = graph_.inputs()[input_position(graph_, pair.input)];
    const ValueId present = graph_.outputs()[output_position(graph_, pair.output)].value;
    const TensorType& type = graph_.type(past);
    const TensorType& next = graph_.type(present);
    if (type.dtype != next.dtype ||
        !std::ranges::equal(type.shape, next.shape, [&](Expr a, Expr b) {
          return is_merged_ || a == b || !a.is_const() || !b.is_const();
        })) {
      throw UserError(cat("output ", quote(pair.output), " (", next, ") cannot be fed back as ",
                          quote(pair.input), " (", type, ")"),
                      "pair each input with the output that is its next value");
    }
    CarriedTensor tensor{pair, declaration_of(pair.input, type)};
    const bool is_placeholder = is_merged_ && !next.shape.empty() && next.shape[0] == 0;
    tensor.stays = is_placeholder || is_copy_of(graph_, past, present);
    const std::optional<Append> append = find_append(graph_, always_, past, present);
    if (append && !type.shape[append->axis].is_const()) {
      tensor.growing_axis = append->axis;
      new_rows_.push_back(append->count);
    }
    tensor.follows.resize(type.shape.size());
    for (int axis = 0; axis < std::ssize(type.shape); ++axis) {
      const Expr size = type.shape[axis];
      if (size.is_const() || axis == tensor.growing_axis) continue;
      carried_sizes_.push_back(size);
      if (const std::optional<int64_t> fixed = anywhere_.value_of(size)) {
        tensor.declared.dims.value()[axis] = *fixed;
      } else if (const auto fed = std::ranges::find_if(
                     fed_sizes_, [&](const FedSize& it) { return anywhere_.equal(it.size, size); });
                 fed != fed_sizes_.end()) {
        tensor.follows[axis] = fed->where;
      }
    }
    return tensor;
  }

  /// The tokens are the rows that a cache gains. Without a cache they are the first fed size that
  /// an output has and the state lacks; and without a state, the first that follows the batch.
  /// Requires every pair to have been read.
  [[nodiscard]] std::vector<NamedAxis> token_axes() const {
    std::vector<Expr> candidates = new_rows_;
    for (const auto& [size, where] : fed_sizes_) {
      const bool is_batch = carried_sizes_.empty()
                                ? where.axis != 1
                                : std::ranges::any_of(carried_sizes_, [&](Expr it) {
                                    return anywhere_.equal(it, size);
                                  });
      if (new_rows_.empty() && !is_batch) candidates.push_back(size);
    }
    for (const Expr tokens : candidates) {
      if (std::vector<NamedAxis> axes = output_axes_of(tokens); !axes.empty()) return axes;
    }
    return {};
  }

 private:
  struct FedSize {
    Expr size;
    NamedAxis where;
  };

  [[nodiscard]] std::vector<NamedAxis> output_axes_of(Expr tokens) const {
    std::vector<NamedAxis> axes;
    for (const auto& [name, value] : outputs_) {
      if (tokens.is_const() || is_paired(pairs_, &StatePair::output, name)) continue;
      const Shape& shape = graph_.type(value).shape;
      const auto found =
          std::ranges::find_if(shape, [&](Expr size) { return always_.equal(size, tokens); });
      if (found != shape.end()) axes.push_back({name, static_cast<int>(found - shape.begin())});
    }
    return axes;
  }

  const Graph& graph_;
  std::span<const Output> outputs_;  ///< Without the variables' next values.
  std::span<const StatePair> pairs_;
  bool is_merged_;
  RequiredSizes always_;
  RequiredSizes anywhere_;
  std::vector<FedSize> fed_sizes_;
  std::vector<Expr> carried_sizes_;
  std::vector<Expr> new_rows_;
};

}  // namespace

std::vector<StatePair> default_pairs(std::span<const std::string> inputs,
                                     std::span<const std::string> outputs) {
  constexpr std::array<std::string_view, 3> kSpellings = {"past_key_values", "past_key_value",
                                                          "past"};
  std::vector<StatePair> pairs;
  for (const std::string& input : inputs) {
    for (const std::string_view past : kSpellings) {
      const size_t at = input.find(past);
      if (at == std::string::npos) continue;
      const std::string output = std::string(input).replace(at, past.size(), "present");
      if (std::ranges::count(outputs, output) == 0) continue;
      pairs.push_back({input, output});
      break;
    }
  }
  return pairs;
}

bool StateLayout::grows() const {
  return std::ranges::any_of(tensors, [](const CarriedTensor& it) { return it.growing_axis >= 0; });
}

StateLayout layout_of(const Graph& graph, size_t variables, std::span<const StatePair> pairs) {
  std::vector<DeclaredTensor> inputs;
  for (const ValueId input : graph.inputs())
    inputs.push_back(declaration_of(input_name(graph, input), graph.type(input)));
  StateLayout layout{.cache_flag = cache_flag_among(inputs, pairs), .has_variables = variables > 0};
  const Graph with_past =
      layout.cache_flag ? take_arm(graph, layout.cache_flag->name, true) : graph;
  LayoutReader reader(with_past, variables, pairs, layout.cache_flag.has_value());
  for (const StatePair& pair : pairs) layout.tensors.push_back(reader.read(pair));
  layout.token_axes = reader.token_axes();
  return layout;
}

StateLayout layout_of(std::span<const DeclaredTensor> inputs, std::span<const StatePair> pairs) {
  const auto is_batched = [](const DeclaredTensor& input) {
    return input.dims && !input.dims->empty() && input.dims->front() < 0;
  };
  const auto fed = std::ranges::find_if(inputs, [&](const DeclaredTensor& input) {
    return is_batched(input) && !is_paired(pairs, &StatePair::input, input.name);
  });
  StateLayout layout{.cache_flag = cache_flag_among(inputs, pairs), .has_variables = true};
  for (const StatePair& pair : pairs) {
    CarriedTensor& tensor =
        layout.tensors.emplace_back(CarriedTensor{pair, *find_declared(inputs, pair.input)});
    tensor.follows.resize(tensor.declared.dims.value_or(Dims()).size());
    if (is_batched(tensor.declared) && fed != inputs.end()) tensor.follows[0] = {fed->name, 0};
  }
  return layout;
}

}  // namespace tw
