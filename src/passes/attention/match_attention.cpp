#include "passes/attention/match_attention.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/access.h"
#include "graph/fusion_limits.h"
#include "graph/online_softmax.h"
#include "passes/patterns.h"

namespace tw {
namespace {

/// No exporter puts more maps in a row between the first product and the softmax.
constexpr int kMostMapsInRow = 8;
/// A mask of more operations is computed once and stored, and not again for each head. A guess.
constexpr int kCostliestMask = 16;

class AttentionMatcher {
 public:
  AttentionMatcher(const Graph& graph, const Uses& uses, const Node& node)
      : graph_(graph),
        uses_(uses),
        rank_(static_cast<int>(graph.type(node.outputs[0]).shape.size())),
        keys_(node.as<Compute>()->reduce_extents[0]),
        match_{.origins = node.origins} {}

  std::optional<AttentionMatch> match(Expr weight, Expr value) {
    const uint64_t own_axes = value.vars() & ~weight.vars();
    if (!is_direct_load(value) || !std::has_single_bit(own_axes)) return std::nullopt;
    match_.column_axis = std::countr_zero(own_axes);
    match_.value = through_copies(value);
    if (match_.column_axis >= rank_ || !match_softmax(weight) || !match_product() || is_kept_apart_)
      return std::nullopt;
    return match_;
  }

 private:
  [[nodiscard]] const Node* map_behind(Expr read) const {
    if (!is_direct_load(read)) return nullptr;
    const Node& producer = graph_.producer(read.id());
    return is_map(producer) && !is_scheduled(producer) && !producer.as<Compute>()->body.has_check()
               ? &producer
               : nullptr;
  }

  /// The body of the node that `read` reads, at that place. Its own summed axis becomes `term`.
  Expr absorb(Expr read, Expr term = {}) {
    const Node& producer = graph_.producer(read.id());
    is_kept_apart_ |= uses_.is_output(read.id()) || has_limits(producer.origins);
    merge_origins(match_.origins, producer.origins);
    Indices at(read.args().begin(), read.args().end());
    at.push_back(term);
    return substitute(body_over_values(producer), at);
  }

  Expr see_through(Expr expr) {
    for (int i = 0; i < kMostMapsInRow && map_behind(expr) != nullptr; ++i) expr = absorb(expr);
    return expr;
  }

  /// The term of the reduction over all keys that `expr` reads. Undefined if it reads no such
  /// thing.
  Expr term_of(Expr expr, Reducer reducer) {
    expr = see_through(expr);
    const auto* compute = is_direct_load(expr) ? graph_.producer(expr.id()).as<Compute>() : nullptr;
    if (compute == nullptr || compute->reducer != reducer || compute->directives != nullptr ||
        compute->reduce_extents != Shape{keys_} || expr.uses_var(rank_))
      return {};
    return absorb(expr, var(rank_, keys_));
  }

  [[nodiscard]] bool is_product(ValueId value) const {
    const auto* compute = graph_.producer(value).as<Compute>();
    return compute != nullptr && compute->reducer == Reducer::Sum &&
           compute->directives == nullptr && compute->reduce_extents.size() == 1 &&
           compute->body.op() == Op::Mul && compute->body.dtype() == DType::F32 &&
           is_direct_load(compute->body.arg(0)) && is_direct_load(compute->body.arg(1));
  }

  [[nodiscard]] bool comes_from_product(ValueId value, int chain) const {
    if (is_product(value)) return true;
    const Node& producer = graph_.producer(value);
    return chain > 0 && is_map(producer) && producer.inputs.size() <= kMostMapsInRow &&
           std::ranges::any_of(producer.inputs, [&](ValueId input) {
             return graph_.type(input).shape.size() == graph_.type(value).shape.size() &&
                    comes_from_product(input, chain - 1);
           });
  }

  /// `score` down to the first product.
  Expr resolve(Expr score, int chain = kMostMapsInRow) {
    return replace_loads(score, [&](Expr read) {
      const bool is_inner = chain > 0 && read.uses_var(rank_) && map_behind(read) != nullptr &&
                            comes_from_product(read.id(), chain);
      return is_inner ? resolve(absorb(read), chain - 1) : read;
    });
  }

  /// The score in `exp(score - its maximum)`, or undefined.
  Expr score_in(Expr power) {
    if (!power.defined() || (power = see_through(power)).op() != Op::Exp) return {};
    const Expr shifted = see_through(power.arg(0));
    if (shifted.op() != Op::Sub) return {};
    const Expr score = resolve(shifted.arg(0));
    return is_maximum_of(shifted.arg(1), score) ? score : Expr();
  }

  bool is_maximum_of(Expr maximum, Expr score) {
    const Expr term = term_of(maximum, Reducer::Max);
    return term.defined() && resolve(term) == score;
  }

  bool match_softmax(Expr weight) {
    using enum AttentionMatch::Zeros;
    const Expr zero = constant(DType::F32, 0);
    weight = see_through(weight);
    Expr masked_maximum;
    if (const Expr test = weight.op() == Op::Select ? see_through(weight.arg(0)) : Expr();
        test.defined()) {
      const bool negated = test.op() == Op::Not;
      const Expr equality = negated ? test.arg(0) : test;
      const Expr if_equal = weight.arg(negated ? 2 : 1);
      const Expr otherwise = weight.arg(negated ? 1 : 2);
      if (equality.op() != Op::Eq) return false;
      if (equality == eq(if_equal, if_equal) && otherwise == zero) {
        match_.zeros = AllNan;
        weight = see_through(if_equal);
      } else if (equality.arg(1) == constant(DType::F32, -INFINITY) && if_equal == zero) {
        match_.zeros = MaskedRows;
        masked_maximum = equality.arg(0);
        weight = see_through(otherwise);
      }
    }
    if (weight.op() != Op::Div) return false;
    match_.score = score_in(weight.arg(0));
    return match_.score.defined() &&
           score_in(term_of(weight.arg(1), Reducer::Sum)) == match_.score &&
           (!masked_maximum.defined() || is_maximum_of(masked_maximum, match_.score));
  }

  bool match_product() {
    const std::vector<Expr> reads = loads_in(match_.score);
    const auto found = std::ranges::find_if(reads, [&](Expr read) {
      return is_direct_load(read) && read.uses_var(rank_) && is_product(read.id());
    });
    if (found == reads.end() || match_.score.has_check()) return false;
    const Expr product = *found;
    // Under a guard, as in a padded score, its subscripts could be out of range.
    bool is_guarded = false;
    visit(match_.score, [&](Expr part) {
      is_guarded |= part.op() == Op::Guard && std::ranges::count(loads_in(part), product) > 0;
      return part.has_guard();
    });
    match_.depth = graph_.producer(product.id()).as<Compute>()->reduce_extents[0];
    const Expr term = absorb(product, var(rank_ + 1, match_.depth));
    const int key_side = term.arg(0).uses_var(rank_) ? 0 : 1;
    match_.query = through_copies(term.arg(1 - key_side));
    match_.key = through_copies(term.arg(key_side));
    match_.score = with_masks(replace_loads(
        match_.score, [&](Expr read) { return read == product ? score_product() : read; }));
    return !is_guarded && !match_.query.uses_var(rank_);
  }

  /// Whether a map biases or scales part of a merged projection, and so can be no epilogue.
  [[nodiscard]] bool finishes_a_slice(const Node& map) const {
    constexpr int kBiasAndScale = 2;
    const Expr body = body_over_values(map);
    std::vector<Expr> reads = loads_in(body);
    std::erase_if(reads,
                  [&](Expr read) { return graph_.producer(read.id()).as<Constant>() != nullptr; });
    return reads.size() == 1 && is_direct_load(reads[0]) &&
           arithmetic_cost(body) <= kBiasAndScale &&
           product(graph_.type(reads[0].id()).shape) != product(graph_.type(map.outputs[0]).shape);
  }

  /// Sees through those, views, the widening of a half-precision cache, and concatenations that
  /// nothing else needs stored.
  [[nodiscard]] Expr through_copies(Expr element) const {
    const auto only_moves = [](Expr body) {
      bool moves = true;
      visit(body, [&](Expr part) {
        const bool widens = part.op() == Op::Cast && is_float(part.arg(0).dtype()) &&
                            byte_size(part.arg(0).dtype()) == 2;
        if (is_float(part.dtype()))
          moves &= part.op() == Op::Load || part.op() == Op::Guard || part.is_const() || widens;
        return moves && part.op() != Op::Load && is_float(part.dtype());
      });
      return moves;
    };
    for (int i = 0; i < 3; ++i) {
      element = replace_loads(element, [&](Expr read) {
        const Node* producer = is_float(read.dtype()) ? map_behind(read) : nullptr;
        if (producer == nullptr || uses_.is_output(read.id()) ||
            !(only_moves(producer->as<Compute>()->body) || finishes_a_slice(*producer)))
          return read;
        return substitute(body_over_values(*producer), read.args());
      });
    }
    return element;
  }

  /// Computes in place what would be a stored matrix of queries by keys, and their positions.
  [[nodiscard]] Expr with_masks(Expr score) const {
    const int own_cost = arithmetic_cost(score);
    for (int i = 0; i < kMostMapsInRow; ++i) {
      const Expr wider = replace_loads(score, [&](Expr read) {
        const Node* producer = read == score_product() ? nullptr : map_behind(read);
        if (producer == nullptr || uses_.is_output(read.id())) return read;
        const Expr body = substitute(body_over_values(*producer), read.args());
        const auto is_smaller = [&](Expr source) {
          return is_direct_load(source) && source.vars() != read.vars();
        };
        const bool saves_memory = std::ranges::all_of(loads_in(body), [&](Expr source) {
          return is_smaller(source) ||
                 (std::popcount(read.vars()) > 1 && map_behind(source) != nullptr);
        });
        return saves_memory ? body : read;
      });
      if (wider == score || arithmetic_cost(wider) - own_cost > kCostliestMask) break;
      score = wider;
    }
    return score;
  }

  const Graph& graph_;
  const Uses& uses_;
  int rank_;  ///< Also the number of the key's variable.
  Expr keys_;
  AttentionMatch match_;
  bool is_kept_apart_ = false;  ///< By the user's fusion rules, or because a part is an output.
};

}  // namespace

std::optional<AttentionMatch> match_attention(const Graph& graph, const Uses& uses,
                                              const Node& node) {
  const auto* compute = node.as<Compute>();
  if (compute == nullptr || compute->reducer != Reducer::Sum || is_scheduled(node) ||
      compute->reduce_extents.size() != 1 || compute->body.op() != Op::Mul ||
      compute->body.dtype() != DType::F32 || has_limits(node.origins))
    return std::nullopt;
  const Expr term = body_over_values(node);
  for (const int side : {0, 1}) {
    if (auto match = AttentionMatcher(graph, uses, node).match(term.arg(side), term.arg(1 - side)))
      return match;
  }
  return std::nullopt;
}

}  // namespace tw
