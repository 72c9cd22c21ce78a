#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/access.h"
#include "graph/rewriter.h"
#include "passes/narrow/narrow.h"
#include "passes/patterns.h"

namespace tw {
namespace {

/// A constant of no more elements stays in the private cache in any type. A guess.
constexpr int64_t kSmallConstant = 1 << 14;
/// In operations. Decoding float8 and then scaling it takes about twenty.
constexpr int kLongestDecode = 48;
constexpr int64_t kMostFieldsInByte = 4;

class DecodeInliner {
 public:
  explicit DecodeInliner(const Graph& graph) : graph_(graph), rewriter_(graph, inline_decodes) {}

  Graph run() {
    return rewriter_.run([&](const Node& node) {
      if (node.as<Compute>() == nullptr || is_scheduled(node)) return false;
      if (note_if_constant(node)) return false;
      const Expr body = body_over_values(node);
      const Expr decoded = replace_loads(body, [&](Expr read) {
        const auto found = maps_.find(read.id());
        if (found == maps_.end() || !found->second.is_decode || is_left_factor(node, read))
          return read;
        const Expr element = substitute(found->second.body, read.args());
        // A subscript that the decoding ignores may be a gather's, whose check must stay.
        return element.has_check() == read.has_check() ? element : read;
      });
      if (decoded == body) return false;
      rewriter_.set_body(node, rewriter_.translate(decoded));
      return true;
    });
  }

 private:
  struct ConstantMap {
    Expr body;  ///< Reads only Constants.
    bool is_decode = false;
  };

  /// What is constant is left to fold, unless a reader decodes it.
  bool note_if_constant(const Node& node) {
    const TensorType& type = graph_.type(node.outputs[0]);
    const std::optional<int64_t> count = product(type.shape).as_int();
    const Expr body = node.as<Compute>()->body;
    const auto is_constant = [&](ValueId input) {
      return known_.contains(input) || graph_.producer(input).as<Constant>() != nullptr;
    };
    if (!count || body.has_symbol() || !std::ranges::all_of(node.inputs, is_constant)) return false;
    known_.insert(node.outputs[0]);
    const auto is_opaque = [&](ValueId input) {
      return known_.contains(input) && !maps_.contains(input);
    };
    if (!is_map(node) || body.has_guard() || body.has_check() ||
        std::ranges::any_of(node.inputs, is_opaque))
      return true;
    const Expr whole = replace_loads(body_over_values(node), [&](Expr read) {
      const auto found = maps_.find(read.id());
      return found != maps_.end() ? substitute(found->second.body, read.args()) : read;
    });
    if (arithmetic_cost(whole) > kLongestDecode || whole.depth() > kLongestDecode) return true;
    std::vector<Tensor> sources;
    for (const Expr read : loads_in(whole))
      sources.push_back(graph_.producer(read.id()).as<Constant>()->tensor);
    maps_[node.outputs[0]] = {whole, widens_narrow(sources, *count, type.dtype)};
    return true;
  }

  /// A micro-kernel decodes only B.
  bool is_left_factor(const Node& node, Expr read) const {
    const std::optional<Factors> factors = match_contraction(graph_, node);
    return factors && node.inputs[factors->a.load.id()] == read.id();
  }

  const Graph& graph_;
  Rewriter rewriter_;
  std::unordered_set<ValueId> known_;  ///< What is computed from constants alone.
  std::unordered_map<ValueId, ConstantMap> maps_;
};

}  // namespace

bool widens_narrow(std::span<const Tensor> sources, int64_t count, DType dtype) {
  int64_t bytes = 0;
  bool has_narrow = false;
  for (const Tensor& source : sources) {
    bytes += source.bytes();
    has_narrow |= source.dtype() != DType::Bool && byte_size(source.dtype()) <= 2 &&
                  source.size() * kMostFieldsInByte >= count;
  }
  return has_narrow && count > kSmallConstant && 2 * count * byte_size(dtype) > 3 * bytes;
}

Graph inline_decodes(const Graph& graph) { return DecodeInliner(graph).run(); }

}  // namespace tw
