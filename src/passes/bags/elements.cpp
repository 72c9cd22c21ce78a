#include "passes/bags/elements.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <unordered_map>

#include "expr/traverse.h"
#include "passes/patterns.h"

namespace tw {
namespace {

class MapInliner {
 public:
  explicit MapInliner(const Graph& graph) : graph_(graph) {}

  Expr expand(Expr expr, int depth = 0) {
    return replace_loads(expr, [&](Expr read) {
      const Node& node = graph_.producer(read.id());
      if (depth == kMostMaps || read.depth() > kDeepestRead || !is_map(node) || is_lookup(read))
        return read;
      if (const auto found = expanded_.find(read); found != expanded_.end()) return found->second;
      const Expr body = with_check_positions(body_over_values(node), 0);
      const Expr element = expand(substitute(body, read.args()), depth + 1);
      return expanded_[read] = element;
    });
  }

 private:
  // Guesses. TensorFlow's longest chain has about half as many maps.
  static constexpr int kMostMaps = 24;
  static constexpr int kDeepestRead = 64;

  [[nodiscard]] bool is_position(Expr read) const {
    return std::ranges::any_of(
        std::array{"nonzero", "unique", "fill_empty_rows"},
        [&](const char* function) { return producing_call(graph_, read.id(), function); });
  }

  [[nodiscard]] bool is_lookup(Expr read) const {
    return std::ranges::any_of(read.args(), [&](Expr subscript) {
      return !std::ranges::all_of(loads_in(subscript), [&](Expr at) { return is_position(at); });
    });
  }

  const Graph& graph_;
  std::unordered_map<Expr, Expr> expanded_;
};

}  // namespace

const Node* producing_call(const Graph& graph, ValueId value, std::string_view function) {
  const Node& node = graph.producer(value);
  const auto* call = node.as<LibraryCall>();
  return call != nullptr && call->function == function ? &node : nullptr;
}

Expr inline_maps(const Graph& graph, Expr expr) {
  return MapInliner(graph).expand(with_check_positions(expr, 0));
}

Expr with_check_positions(Expr expr, Expr position) {
  return transform(
      expr, [](Expr part) { return part.has_check(); },
      [&](Expr part) {
        if (part.op() != Op::CheckedIndex && part.op() != Op::CheckedDivisor) return part;
        std::vector<Expr> args(part.args().begin(), part.args().end());
        args.back() = position;
        return with_args(part, args);
      });
}

Expr replace_part(Expr root, Expr from, Expr to) {
  return transform(
      root, [&](Expr part) { return part.depth() >= from.depth(); },
      [&](Expr part) { return part == from ? to : part; });
}

Expr without_index_casts(Expr integer) {
  const auto holds_indices = [](DType dtype) {
    return dtype == DType::I32 || dtype == DType::I64 || dtype == DType::Index;
  };
  while (integer.op() == Op::Cast && holds_indices(integer.dtype()) &&
         holds_indices(integer.arg(0).dtype()))
    integer = integer.arg(0);
  return integer;
}

Expr uniform_element(const Graph& graph, ValueId value) {
  const Node& node = graph.producer(value);
  if (is_map(node) && node.as<Compute>()->body.is_const()) return node.as<Compute>()->body;
  const auto* constant = node.as<Constant>();
  if (constant == nullptr) return {};
  const Tensor& tensor = constant->tensor;
  const int width = byte_size(tensor.dtype());
  if (tensor.size() == 0 || tensor.dtype() > DType::F64 ||
      std::memcmp(tensor.data(), tensor.data() + width, tensor.bytes() - width) != 0)
    return {};
  return {tensor.dtype(), tensor.at(0)};
}

}  // namespace tw
