#include "kernel/build_kernel.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "expr/index.h"
#include "expr/polynomial.h"
#include "expr/traverse.h"
#include "graph/access.h"
#include "graph/online_softmax.h"

namespace tw {
namespace {

class KernelBuilder {
 public:
  KernelBuilder(const Graph& graph, const Group& group, FunctionRef<bool(ValueId)> escapes)
      : graph_(graph), group_(group), escapes_(escapes) {}

  KernelInstance build() {
    if (group_.is_softmax) {
      add_softmax(group_.stages[0]);
      return std::move(result_);
    }
    for (const NodeChain& chain : group_.stages) {
      for (const int index : chain) {
        for (const ValueId input : graph_.nodes()[index].inputs) {
          if (std::ranges::count(chain, graph_.producer_index(input)) == 0)
            read_across_stages_.insert(input);
        }
      }
    }
    for (const NodeChain& chain : group_.stages) add_stage(chain);
    if (stitched() && group_.rows != 1) {
      result_.kernel.granules = {1};
      result_.kernel.row_axes = 1;
    }
    return std::move(result_);
  }

 private:
  bool stitched() const { return group_.rows.defined(); }

  /// Chooses the stage's axes, and returns the anchor's variables in terms of them.
  Indices choose_axes(const Node& anchor) {
    const Shape space = iteration_space(graph_, anchor);
    const std::span<const Expr> all = space;
    size_t leading = 0;
    while (stitched() && product(all.first(leading)) != group_.rows) ++leading;
    if (leading > 0) stage_.extents.push_back(group_.rows);
    row_ = leading > 0 ? var(0, group_.rows) : Expr(0);

    Indices axes = delinearize(row_, all.first(leading));
    const size_t rank = graph_.type(anchor.outputs[0]).shape.size();
    stage_.output_axes = stage_.axes();
    for (size_t axis = leading; axis < space.size(); ++axis) {
      axes.push_back(var(stage_.axes(), space[axis]));
      if (space[axis] != 1 || is_scheduled(anchor)) stage_.extents.push_back(space[axis]);
      if (axis < rank) stage_.output_axes = stage_.axes();
    }
    return axes;
  }

  void add_stage(const NodeChain& chain) {
    stage_ = {};
    in_stage_.clear();
    const Node& anchor = graph_.nodes()[chain[0]];
    const Compute& compute = *anchor.as<Compute>();
    const Indices axes = choose_axes(anchor);
    result_.kernel.directives = compute.directives;
    const Shape outputs(stage_.extents.begin(), stage_.extents.begin() + stage_.output_axes);
    const Expr position = linearize(vars_over(outputs), outputs);

    Expr value;
    if (const auto factors = match_contraction(graph_, anchor)) {
      stage_.kind = StageKind::Contract;
      value = translate(anchor, factors->to_expr(), axes);
    } else {
      stage_.kind = compute.reducer == Reducer::None ? StageKind::Map : StageKind::Reduce;
      value = translate(anchor, compute.body, axes);
    }
    if (stage_.kind != StageKind::Map) {
      stage_.reducer = compute.reducer;
      stage_.term = value;
      value = load(kAccumulator, value.dtype(), {});
    }
    define(anchor.outputs[0], value, position);
    for (const int index : std::span(chain).subspan(1)) {
      const Node& node = graph_.nodes()[index];
      const Indices own_axes = delinearize(position, graph_.type(node.outputs[0]).shape);
      define(node.outputs[0], translate(node, node.as<Compute>()->body, own_axes), position);
    }
    result_.kernel.stages.push_back(std::move(stage_));
  }

  void add_softmax(const NodeChain& chain) {
    const auto node = [&](int position) -> const Node& { return graph_.nodes()[chain[position]]; };
    const auto body = [&](int position) { return node(position).as<Compute>()->body; };
    stage_ = {.kind = StageKind::Softmax,
              .extents = iteration_space(graph_, node(5)),
              .reducer = Reducer::Sum,
              .drops_nan = match_online_softmax(graph_, chain[0]).value()};
    stage_.output_axes = stage_.axes() - 1;
    stage_.extents.push_back(node(0).as<Compute>()->reduce_extents[0]);
    const Indices all = vars_over(stage_.extents);
    Indices without_column = all;
    without_column.erase(without_column.begin() + stage_.output_axes - 1);
    in_stage_[node(0).outputs[0]] = score_product();
    stage_.term = translate(node(0), body(0), without_column);
    stage_.score = translate(node(1), body(1), without_column);
    stage_.value = translate(node(5), body(5).arg(1), all);
    for (const auto& [position, part] :
         {std::pair(5, kSumPart), {2, kMaximumPart}, {4, kTotalPart}}) {
      const ValueId result = node(position).outputs[0];
      const Shape& shape = graph_.type(result).shape;
      define(result, load(kAccumulator, DType::F32, Indices{int{part}}),
             linearize(vars_over(shape), shape));
    }
    result_.kernel.stages.push_back(std::move(stage_));
  }

  /// Part of a node's body, over the stage's axes and the kernel's buffers.
  Expr translate(const Node& node, Expr body, const Indices& axes) {
    const ReadBounds bounds(graph_, node);
    std::vector<Expr> reads;
    const Expr flat = replace_loads(body, [&](Expr read) {
      const ValueId value = node.inputs[read.id()];
      // Placeholders, since the stage's variables must not be substituted along with the node's.
      if (in_stage_.contains(value)) return load(value, read.dtype(), {});
      reads.push_back(load(value, read.dtype(), Indices{bounds.clamped_offset(read)}));
      return load(value, read.dtype(), Indices{flat_offset(graph_, node, read)});
    });
    const auto over_buffers = [&](Expr expr) {
      return replace_loads(substitute(expr, axes), [&](Expr read) {
        if (read.args().empty()) return in_stage_.at(read.id());
        const int buffer = buffer_for(read.id(), read.arg(0));
        return load(buffer, read.dtype(), Indices{offset_in(buffer, read.arg(0))});
      });
    };
    const Expr translated = over_buffers(flat);
    for (const Expr read : reads) stage_.reads.push_back(over_buffers(read));
    return translated;
  }

  int add_buffer(ValueId value, Buffer buffer, BufferSource source) {
    result_.kernel.buffers.push_back(buffer);
    result_.sources.push_back(source);
    return buffer_of_[value] = static_cast<int>(result_.sources.size()) - 1;
  }

  int buffer_for(ValueId value, Expr first_offset) {
    if (const auto found = buffer_of_.find(value); found != buffer_of_.end()) return found->second;
    const bool constant = graph_.producer(value).as<Constant>() != nullptr;
    return add_buffer(value, {graph_.type(value).dtype, constant ? Scope::Weights : Scope::Input},
                      {value, Polynomial(first_offset).constant()});
  }

  Expr offset_in(int buffer, Expr position) const {
    const Buffer& place = result_.kernel.buffers[buffer];
    if (place.scope == Scope::Register) return 0;
    if (place.scope == Scope::Scratch) return position - row_ * place.size;
    return position - result_.sources[buffer].first;
  }

  void offer_to_shortlist(const Node& call, Expr score) {
    const Shortlist shortlist = as_shortlist(graph_, call).value();
    const int buffer = add_buffer(call.outputs[0], {DType::U64, Scope::Output}, {call.outputs[0]});
    result_.kernel.shortlist = {shortlist, buffer};
    Shape parts(stage_.extents.begin(), stage_.extents.begin() + stage_.output_axes);
    Indices at = vars_over(parts);
    at.back() = at.back() / shortlist.run_length;
    parts.back() = ceil_div(shortlist.length, shortlist.run_length);
    const Expr entry = var(kShortlistVar, shortlist.width);
    stage_.stores.push_back({buffer, linearize(at, parts) * shortlist.width + entry, score});
  }

  void define(ValueId value, Expr element, Expr position) {
    in_stage_[value] = element;
    const TensorType& type = graph_.type(value);
    if (group_.shortlist >= 0 && graph_.nodes()[group_.shortlist].inputs[0] == value)
      return offer_to_shortlist(graph_.nodes()[group_.shortlist], element);
    int buffer = 0;
    if (escapes_(value)) {
      buffer = add_buffer(value, {type.dtype, Scope::Output}, {value});
    } else if (read_across_stages_.contains(value)) {
      const Expr length = exact_quotient(product(type.shape), group_.rows).value();
      buffer = add_buffer(value,
                          {type.dtype, length == 1 ? Scope::Register : Scope::Scratch, length}, {});
    } else {
      return;
    }
    stage_.stores.push_back({buffer, offset_in(buffer, position), element});
  }

  const Graph& graph_;
  const Group& group_;
  FunctionRef<bool(ValueId)> escapes_;
  KernelInstance result_;
  std::unordered_map<ValueId, int> buffer_of_;
  std::unordered_set<ValueId> read_across_stages_;

  // The stage being built.
  Stage stage_;
  Expr row_;
  std::unordered_map<ValueId, Expr> in_stage_;
};

}  // namespace

KernelInstance build_kernel(const Graph& graph, const Group& group,
                            FunctionRef<bool(ValueId)> escapes) {
  return KernelBuilder(graph, group, escapes).build();
}

}  // namespace tw
