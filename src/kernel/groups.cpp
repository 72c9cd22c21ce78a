#include "kernel/groups.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/text.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/access.h"
#include "graph/code_size.h"
#include "graph/dependencies.h"
#include "graph/fusion_limits.h"
#include "graph/online_softmax.h"

namespace tw {
namespace {

// These limits are guesses.
constexpr size_t kMaxStageNodes = 16;
constexpr size_t kMaxStages = 24;
constexpr int64_t kMaxRowElements = 8192;  ///< As float32, a row then fits a 32 KB L1 cache.
constexpr int kLoopSize = 12;              ///< The code of a loop, as `code_size` counts it.
constexpr int64_t kManyRows = 64;          ///< Enough to fill a GPU without running branches apart.

const Shape& shape_of(const Graph& graph, const Node& node) {
  return graph.type(node.outputs[0]).shape;
}

/// The model nodes in `chain`, if fusion rules need to know them.
Origins limited_origins(const Graph& graph, const NodeChain& chain) {
  Origins origins;
  for (const int index : chain) {
    const Origins& more = graph.nodes()[index].origins;
    if (has_limits(more)) origins.insert(origins.end(), more.begin(), more.end());
  }
  return origins;
}

/// A set of nodes that may still grow.
template <typename Contents>
struct Cluster {
  Contents contents;
  int position = 0;  ///< Of its newest member.
  bool open = true;
  int size = 0;  ///< Of its code.
};

/// The clusters that were not merged away, by position.
template <typename Contents>
std::vector<Contents> in_running_order(std::vector<Cluster<Contents>> clusters) {
  std::erase_if(clusters, [](const auto& cluster) { return cluster.position < 0; });
  std::ranges::sort(clusters, {}, &Cluster<Contents>::position);
  std::vector<Contents> ordered;
  ordered.reserve(clusters.size());
  for (auto& cluster : clusters) ordered.push_back(std::move(cluster.contents));
  return ordered;
}

class EpilogueFuser {
 public:
  EpilogueFuser(const Graph& graph, Refusals* refusals) : graph_(graph), refusals_(refusals) {}

  void add(int index, bool may_join) {
    const Node& node = graph_.nodes()[index];
    int home = -1;
    for (const ValueId input : node.inputs) {
      const int stage = stage_of(input);
      if (stage < 0 || stage == home) continue;
      const std::string objection = may_join ? objection_to(node, stage) : "-O0 fuses nothing";
      if (objection.empty() && (home < 0 || rank_of(stage, node) > rank_of(home, node)))
        home = stage;
      if (refusals_ != nullptr) {
        (*refusals_)[{index, input}] =
            objection.empty() ? "the reader joined the kernel of another operand" : objection;
      }
    }
    if (home < 0) {
      home = static_cast<int>(stages_.size());
      stages_.emplace_back();
    }
    for (const ValueId input : node.inputs) {
      if (const int stage = stage_of(input); stage >= 0 && stage != home)
        stages_[stage].open = false;
    }
    stages_[home].contents.push_back(index);
    stages_[home].position = index;
    if (stages_[home].contents.size() > 1 || node.as<Compute>()->reducer == Reducer::None)
      stages_[home].size += code_size(graph_, node);
    stage_of_[node.outputs[0]] = home;
  }

  std::vector<NodeChain> finish() { return in_running_order(std::move(stages_)); }

 private:
  int stage_of(ValueId value) const {
    const auto found = stage_of_.find(value);
    return found == stage_of_.end() ? -1 : found->second;
  }

  /// Among the stages that could take a node, the one that the rules ask for wins, or the newest.
  std::pair<bool, int> rank_of(int stage, const Node& node) const {
    const Cluster<NodeChain>& chain = stages_[stage];
    return {in_one_sequence(graph_.nodes()[chain.contents.back()].origins, node.origins),
            chain.position};
  }

  /// Empty if the node can be part of the stage's epilogue.
  std::string objection_to(const Node& node, int stage) const {
    const Cluster<NodeChain>& chain = stages_[stage];
    const Compute& compute = *node.as<Compute>();
    const Node& anchor = graph_.nodes()[chain.contents[0]];
    if (is_scheduled(node)) return "the reader has a schedule of its own";
    if (compute.reducer != Reducer::None)
      return "the reader is a product, convolution or reduction, and so has loops of its own";
    if (compute.body.has_guard()) return "the reader pads or concatenates";
    if (std::string rule =
            rule_against_fusing(limited_origins(graph_, chain.contents), node.origins, 1);
        !rule.empty())
      return rule;
    if (!chain.open) return "another kernel needs the value before the reader runs";
    if (chain.contents.size() >= kMaxStageNodes ||
        chain.size + code_size(graph_, node) > kLargestBody)
      return "the epilogue is full";
    // A guarded map is cut into pieces, and each would get its own copy of the epilogue.
    const Compute& first = *anchor.as<Compute>();
    if (first.reducer == Reducer::None && first.body.has_guard())
      return "the value is padded or concatenated";

    const Shape& shape = shape_of(graph_, node);
    const Shape& space = shape_of(graph_, anchor);
    if (product(shape) != product(space)) return "the reader has another number of elements";
    const Expr own_position = linearize(vars_over(shape), shape);
    const Indices in_anchor_axes = delinearize(linearize(vars_over(space), space), shape);
    const int innermost = innermost_axis(space, static_cast<int>(space.size()));
    const bool aligned = std::ranges::all_of(loads_in(compute.body), [&](Expr read) {
      const Expr offset = flat_offset(graph_, node, read);
      if (stage_of(node.inputs[read.id()]) == stage) return offset == own_position;
      // A reduction keeps its own axes, so other operands must suit its vectors.
      if (first.reducer == Reducer::None || innermost < 0) return true;
      const auto stride = stride_of(substitute(offset, in_anchor_axes), innermost);
      return stride && is_zero_or_one(*stride);
    });
    return aligned ? "" : "the reader takes elements in another order than they are made";
  }

  const Graph& graph_;
  Refusals* refusals_;
  std::vector<Cluster<NodeChain>> stages_;
  std::unordered_map<ValueId, int> stage_of_;
};

class RowStitcher {
 public:
  RowStitcher(const Graph& graph, bool joins_branches, Refusals* refusals)
      : graph_(graph), joins_branches_(joins_branches), refusals_(refusals) {}

  void add(NodeChain chain) {
    const int self = static_cast<int>(groups_.size());
    Cluster<Rows> merged{{{}, row_counts(graph_.nodes()[chain[0]])}, chain.back()};
    for (const int index : chain) merged.size += size_with_loops(graph_.nodes()[index]);
    const std::vector<int> sources = sources_of(chain);
    const bool stays_apart = !joins_branches_ && meets_branches(sources, merged.contents);
    for (const int source : sources) {
      Cluster<Rows>& other = groups_[source];
      std::vector<Expr> shared;
      if (stays_apart) other.open = false;
      if (other.open && merged.contents.stages.size() + other.contents.stages.size() < kMaxStages &&
          merged.size + other.size <= kLargestKernel) {
        for (const Expr rows : merged.contents.counts) {
          if (std::ranges::count(other.contents.counts, rows) > 0 &&
              reads_own_row(chain, source, rows)) {
            shared.push_back(rows);
          }
        }
      }
      other.open = false;
      if (shared.empty()) continue;
      if (const std::string rule =
              rule_against(chain, merged.contents, other.contents, shared.back());
          !rule.empty()) {
        refuse(chain, source, rule);
        continue;
      }
      merged.contents.counts = std::move(shared);
      merged.size += other.size;
      std::ranges::move(other.contents.stages, std::back_inserter(merged.contents.stages));
      other.position = -1;
    }
    merged.contents.stages.push_back(std::move(chain));
    for (const NodeChain& stage : merged.contents.stages) {
      for (const int index : stage) group_of_[graph_.nodes()[index].outputs[0]] = self;
    }
    groups_.push_back(std::move(merged));
  }

  std::vector<Group> finish() {
    std::vector<Group> groups;
    for (Rows& rows : in_running_order(std::move(groups_))) {
      const Expr finest = rows.stages.size() > 1 ? rows.counts.back() : Expr();
      groups.push_back({std::move(rows.stages), finest});
    }
    return groups;
  }

 private:
  struct Rows {
    std::vector<NodeChain> stages;
    std::vector<Expr> counts;  ///< Every way to cut all the stages into rows, coarsest first.
  };

  /// A stage is cut where its guards change, and each piece has loops of its own.
  int size_with_loops(const Node& node) const {
    int size = code_size(graph_, node);
    visit(node.as<Compute>()->body, [&](Expr part) {
      size += part.op() == Op::Guard ? kLoopSize : 0;
      return part.has_guard();
    });
    return size;
  }

  /// Whether a stage of few rows reads several groups that could be stitched to it.
  bool meets_branches(const std::vector<int>& sources, const Rows& stage) const {
    const auto is_branch = [&](int source) {
      return groups_[source].open && !groups_[source].contents.counts.empty();
    };
    return !stage.counts.empty() && stage.counts.back().as_int().value_or(kManyRows) < kManyRows &&
           std::ranges::count_if(sources, is_branch) > 1;
  }

  /// Why the user's rules keep `chain` and the stages of `a` and `b` from being one kernel.
  std::string rule_against(const NodeChain& chain, const Rows& a, const Rows& b, Expr rows) const {
    if (!has_limits(graph_.nodes()[chain[0]].origins)) return "";
    std::vector<NodeChain> stages = a.stages;
    stages.push_back(chain);
    Origins own;
    Origins other;
    for (const NodeChain& stage : stages) merge_origins(own, limited_origins(graph_, stage));
    for (const NodeChain& stage : b.stages) merge_origins(other, limited_origins(graph_, stage));
    if (std::string rule = rule_against_fusing(own, other, 2); !rule.empty()) return rule;

    merge_origins(own, other);
    stages.insert(stages.end(), b.stages.begin(), b.stages.end());
    const Stated<int64_t> cap = scratch_cap(own);
    if (scratch_bytes(stages, rows) <= cap.value) return "";
    return cat("their rows need more than the max_scratch_bytes of ", cap.value,
               cap.where.empty() ? "" : " at ", cap.where);
  }

  /// The size of one row of every value that passes from stage to stage, if that is known.
  int64_t scratch_bytes(const std::vector<NodeChain>& stages, Expr rows) const {
    std::unordered_map<ValueId, const NodeChain*> makers;
    for (const NodeChain& stage : stages) {
      for (const int index : stage) makers[graph_.nodes()[index].outputs[0]] = &stage;
    }
    Expr bytes = 0;
    for (const NodeChain& stage : stages) {
      for (const int index : stage) {
        for (const ValueId input : graph_.nodes()[index].inputs) {
          const auto maker = makers.find(input);
          if (maker == makers.end() || maker->second == &stage) continue;
          makers.erase(maker);
          const TensorType& type = graph_.type(input);
          const Expr length = exact_quotient(product(type.shape), rows).value_or(rows);
          if (length != 1) bytes = bytes + length * byte_size(type.dtype);
        }
      }
    }
    return bytes.as_int().value_or(FusionLimits::kUnlimited);
  }

  void refuse(const NodeChain& chain, int source, const std::string& reason) const {
    if (refusals_ == nullptr) return;
    for (const int index : chain) {
      for (const ValueId input : graph_.nodes()[index].inputs) {
        const auto found = group_of_.find(input);
        if (found != group_of_.end() && found->second == source)
          (*refusals_)[{index, input}] = reason;
      }
    }
  }

  /// The ways to cut one stage into rows that fit the nearest cache.
  std::vector<Expr> row_counts(const Node& anchor) const {
    if (is_scheduled(anchor) || match_contraction(graph_, anchor) || is_windowed(graph_, anchor))
      return {};
    const std::span<const Expr> shape = shape_of(graph_, anchor);
    const uint64_t guarded = guarded_vars(anchor.as<Compute>()->body);
    std::vector<Expr> counts;
    for (size_t leading = 0; leading <= shape.size(); ++leading) {
      if ((guarded & ((uint64_t{1} << leading) - 1)) != 0) break;
      const Expr rows = product(shape.first(leading));
      const auto inner = shape.subspan(leading);
      const bool one_axis = std::ranges::count(inner, Expr(1)) + 1 >= std::ssize(inner);
      const bool fits = product(inner).as_int().value_or(INT64_MAX) <= kMaxRowElements;
      if (!fits && (!one_axis || rows == 1)) continue;
      if (counts.empty() || counts.back() != rows) counts.push_back(rows);
    }
    // Rows of one element would leave a plain map, or a reduction over outer axes, no vectors.
    if (counts.size() > 1 && counts.back() == product(shape) && !reduces_last_axis(anchor)) {
      const Expr before = counts[counts.size() - 2];
      if (before != 1) counts.pop_back();
    }
    return counts;
  }

  bool reduces_last_axis(const Node& anchor) const {
    const Shape space = iteration_space(graph_, anchor);
    const int last = innermost_axis(space, static_cast<int>(space.size()));
    const Shape& shape = shape_of(graph_, anchor);
    if (last < std::ssize(shape)) return !shape.empty() && shape.back() == 1;
    return std::ranges::any_of(loads_in(anchor.as<Compute>()->body), [&](Expr read) {
      return stride_of(flat_offset(graph_, anchor, read), last) == Expr(1);
    });
  }

  std::vector<int> sources_of(const NodeChain& chain) const {
    std::vector<int> sources;
    for (const int index : chain) {
      for (const ValueId input : graph_.nodes()[index].inputs) {
        if (const auto found = group_of_.find(input); found != group_of_.end())
          sources.push_back(found->second);
      }
    }
    std::ranges::sort(sources);
    sources.erase(std::unique(sources.begin(), sources.end()), sources.end());
    return sources;
  }

  /// Whether each row of `chain` provably reads only the same row of the results of `source`.
  bool reads_own_row(const NodeChain& chain, int source, Expr rows) const {
    for (const int index : chain) {
      const Node& node = graph_.nodes()[index];
      const Shape& shape = shape_of(graph_, node);
      const std::optional<Expr> own_length = exact_quotient(product(shape), rows);
      if (!own_length) return false;
      const ReadBounds bounds(graph_, node);
      const Expr row = rows == 1 ? Expr(0) : linearize(vars_over(shape), shape) / *own_length;
      for (const Expr read : loads_in(node.as<Compute>()->body)) {
        const ValueId input = node.inputs[read.id()];
        const auto found = group_of_.find(input);
        if (found == group_of_.end() || found->second != source) continue;
        const std::optional<Expr> length = exact_quotient(product(graph_.type(input).shape), rows);
        if (!length || (length == Expr(1) && read.has_check())) return false;
        const Expr within = bounds.clamped_offset(read) - row * *length;
        if (!provably_le(0, within) || !provably_lt(within, *length)) return false;
      }
    }
    return true;
  }

  const Graph& graph_;
  bool joins_branches_;
  Refusals* refusals_;
  std::vector<Cluster<Rows>> groups_;
  std::unordered_map<ValueId, int> group_of_;
};

/// Whether `nodes` starts with an online softmax whose large results nothing else reads.
bool starts_with_softmax(const Graph& graph, std::span<const int> nodes,
                         std::optional<Uses>& uses) {
  const int first = nodes[0];
  if (nodes.size() < kOnlineSoftmaxNodes || !match_online_softmax(graph, first)) return false;
  if (!uses) uses.emplace(graph);
  return std::ranges::none_of(std::array{0, 1, 3}, [&](int position) {
    const ValueId value = graph.nodes()[first + position].outputs[0];
    return uses->is_output(value) || uses->consumers(value).empty() ||
           uses->consumers(value).back() >= first + kOnlineSoftmaxNodes;
  });
}

std::vector<Group> groups_around_softmaxes(const Graph& graph, std::span<const int> nodes,
                                           Fusion rest, Refusals* refusals) {
  std::vector<Group> groups;
  std::optional<Uses> uses;
  while (!nodes.empty()) {
    size_t before = 0;
    while (before < nodes.size() && !starts_with_softmax(graph, nodes.subspan(before), uses))
      ++before;
    std::ranges::move(form_groups(graph, nodes.first(before), rest, refusals),
                      std::back_inserter(groups));
    if (before == nodes.size()) break;
    const std::span<const int> softmax = nodes.subspan(before, kOnlineSoftmaxNodes);
    groups.push_back({.stages = {{softmax.begin(), softmax.end()}}, .is_softmax = true});
    nodes = nodes.subspan(before + kOnlineSoftmaxNodes);
  }
  return groups;
}

}  // namespace

Fusion fusion_at(int level, bool stitches_branches, bool streams) {
  if (level == 0) return Fusion::None;
  if (level == 1) return Fusion::Epilogues;
  if (streams) return stitches_branches ? Fusion::Streams : Fusion::StreamsOfOneBranch;
  return stitches_branches ? Fusion::Rows : Fusion::RowsOfOneBranch;
}

std::vector<Group> form_groups(const Graph& graph, std::span<const int> nodes, Fusion fusion,
                               Refusals* refusals) {
  if (fusion >= Fusion::Streams) {
    const Fusion rest = fusion == Fusion::Streams ? Fusion::Rows : Fusion::RowsOfOneBranch;
    return groups_around_softmaxes(graph, nodes, rest, refusals);
  }
  EpilogueFuser fuser(graph, refusals);
  for (const int index : nodes) fuser.add(index, fusion != Fusion::None);
  std::vector<NodeChain> stages = fuser.finish();
  if (fusion >= Fusion::Rows) {
    RowStitcher stitcher(graph, fusion == Fusion::Rows, refusals);
    for (NodeChain& stage : stages) stitcher.add(std::move(stage));
    return stitcher.finish();
  }
  std::vector<Group> groups;
  groups.reserve(stages.size());
  for (NodeChain& stage : stages) groups.push_back({{std::move(stage)}, {}});
  return groups;
}

}  // namespace tw
