// In TensorFlow 1 a Switch sends its input to one of its outputs and marks the others dead; what
// reads a dead tensor is dead too, up to a Merge. Each tensor so lives in a *context*: a path of
// conditional arms and loop frames. We find the contexts, then order each one's nodes by itself.

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "base/error.h"
#include "base/function_ref.h"
#include "import/tensorflow/body.h"

namespace tw::tf {
namespace {

enum class Role : uint8_t {
  Plain,
  Switch,
  Merge,
  Enter,
  LoopMerge,
  LoopCond,
  LoopSwitch,
  NextIteration,
  Exit,
};

Role role_of_op(std::string_view op) {
  if (op.starts_with("Ref")) op.remove_prefix(3);
  if (op == "Switch" || op == "_SwitchN") return Role::Switch;
  if (op == "Merge") return Role::Merge;
  if (op == "Enter") return Role::Enter;
  if (op == "LoopCond") return Role::LoopCond;
  if (op == "NextIteration") return Role::NextIteration;
  return op == "Exit" ? Role::Exit : Role::Plain;
}

struct FlowContext {
  int parent = -1;
  int arm = -1;  ///< Negative for a frame, and for the outermost context.
  Edge selector;
};

class Structurer {
 public:
  explicit Structurer(const Body& body)
      : body_(&body),
        roles_(body.nodes.size()),
        homes_(body.nodes.size()),
        leaders_(body.nodes.size()),
        contexts_(1) {}

  Region run() {
    assign_roles();
    std::vector<int> everything(body_->nodes.size());
    for (int n = 0; n < std::ssize(everything); ++n) everything[n] = leaders_[n] = n;
    for (const int n : post_order(everything, [&](int node) { return forward_inputs(node); })) {
      place(n);
    }
    for (const auto& [selection, merges] : merges_by_selection_) group_merges(merges);
    for (const int n : everything) {
      if (roles_[n] == Role::Merge || roles_[n] == Role::Exit) members_[leader_of(n)].push_back(n);
    }
    std::vector<int> targets;
    for (const Edge result : body_->results) {
      if (context_of(result) != 0) refuse(result.node, "it lies inside a loop or a conditional");
      targets.push_back(result.node);
    }
    std::vector<int> outer;
    return schedule(0, targets, outer);
  }

 private:
  /// A conditional or frame, and the nodes outside it that it reads.
  struct Unit {
    Step step;
    std::vector<int> needs;
  };

  [[nodiscard]] const std::vector<Edge>& inputs(int n) const { return body_->nodes[n].inputs; }

  [[noreturn]] void refuse(int n, const std::string& reason) const {
    throw UserError(cat(describe(*body_->nodes[n].def), " cannot be computed: ", reason),
                    "feed and fetch only tensors outside loops and conditionals, or export the "
                    "model again with tf.cond and tf.while_loop left whole");
  }

  void assign_roles() {
    const int count = static_cast<int>(roles_.size());
    for (int n = 0; n < count; ++n) roles_[n] = role_of_op(body_->nodes[n].op());
    for (int n = 0; n < count; ++n) {
      if (roles_[n] == Role::Plain) continue;
      const size_t needed = roles_[n] == Role::Switch ? 2 : 1;
      if (inputs(n).size() < needed || inputs(n)[needed - 1].is_control()) {
        refuse(n, "it has too few inputs");
      }
      const auto reads = [&](Role role) {
        return std::ranges::any_of(
            inputs(n), [&](Edge edge) { return !edge.is_control() && roles_[edge.node] == role; });
      };
      if (roles_[n] == Role::Merge && reads(Role::NextIteration)) roles_[n] = Role::LoopMerge;
      if (roles_[n] == Role::Switch && reads(Role::LoopCond)) roles_[n] = Role::LoopSwitch;
    }
  }

  /// The nodes that `n` reads, without the edge that closes a loop.
  [[nodiscard]] std::vector<int> forward_inputs(int n) const {
    std::vector<int> nodes;
    for (const Edge edge : inputs(n)) {
      if (roles_[n] == Role::LoopMerge && roles_[edge.node] == Role::NextIteration) continue;
      nodes.push_back(edge.node);
    }
    return nodes;
  }

  /// Everything that `targets` need, each after what it needs itself.
  std::vector<int> post_order(const std::vector<int>& targets,
                              FunctionRef<std::vector<int>(int)> needs_of) const {
    struct Visit {
      int node;
      std::vector<int> needs;
      size_t next = 0;
    };
    std::vector<int> order;
    std::unordered_map<int, bool> finished;
    std::vector<Visit> stack = {{-1, targets}};
    while (true) {
      Visit& top = stack.back();
      if (top.next < top.needs.size()) {
        const int need = top.needs[top.next++];
        const auto [entry, is_new] = finished.try_emplace(need, false);
        if (is_new) {
          stack.push_back({need, needs_of(need)});
        } else if (!entry->second) {
          throw UserError(cat(describe(*body_->nodes[need].def), " depends on its own result"),
                          "the graph has a cycle: export the model again");
        }
        continue;
      }
      if (top.node < 0) return order;
      finished[top.node] = true;
      order.push_back(top.node);
      stack.pop_back();
    }
  }

  // Contexts.

  /// Whether `inner` is `outer` or lies inside it.
  [[nodiscard]] bool encloses(int outer, int inner) const {
    for (int depth = 0; inner >= 0; ++depth) {
      if (inner == outer) return true;
      if (depth == kMaxNesting) {
        throw UserError(cat("loops and conditionals are nested more than ", kMaxNesting, " deep"),
                        "simplify the model's control flow");
      }
      inner = contexts_[inner].parent;
    }
    return false;
  }

  [[nodiscard]] int innermost(int a, int b, int reader) const {
    if (encloses(a, b)) return b;
    if (!encloses(b, a)) refuse(reader, "its inputs come from different arms or loops");
    return a;
  }

  /// The tensor that a Switch's selector is a copy of, so that equal selectors look equal.
  [[nodiscard]] Edge selector_of(int n) const {
    Edge edge = inputs(n)[1];
    while (roles_[edge.node] == Role::Switch || roles_[edge.node] == Role::Enter ||
           (body_->nodes[edge.node].op() == "Identity" && !inputs(edge.node).empty())) {
      edge = inputs(edge.node)[0];
    }
    return edge;
  }

  int context_of(Edge edge) {
    const int n = edge.node;
    if (roles_[n] == Role::Enter) return frames_.at(frame_name(n));
    if (roles_[n] != Role::Switch || edge.is_control()) return homes_[n];
    const FlowContext arm{homes_[n], edge.port, selector_of(n)};
    const auto [entry, is_new] =
        arms_.try_emplace({arm.parent, arm.selector, arm.arm}, contexts_.size());
    if (is_new) contexts_.push_back(arm);
    return entry->second;
  }

  [[nodiscard]] std::string_view frame_name(int enter) const {
    const AttrValue name = body_->nodes[enter].def->value_of("frame_name", AttrValue::Kind::String);
    return name.bytes.empty() ? "" : name.bytes.back();
  }

  /// Finds the context in which `n` runs. Those of its inputs are known.
  void place(int n) {
    if (roles_[n] == Role::Merge) {
      place_merge(n);
      return;
    }
    int home = 0;
    for (const Edge edge : inputs(n)) {
      if (roles_[n] == Role::LoopMerge && roles_[edge.node] == Role::NextIteration) continue;
      home = innermost(home, context_of(edge), n);
    }
    homes_[n] = home;
    if (roles_[n] == Role::Enter) {
      const auto [entry, is_new] = frames_.try_emplace(frame_name(n), contexts_.size());
      if (is_new) contexts_.push_back({.parent = home});
      if (encloses(entry->second, home)) refuse(n, "it enters the loop that it is in");
      contexts_[entry->second].parent = innermost(contexts_[entry->second].parent, home, n);
    } else if (roles_[n] == Role::LoopMerge || roles_[n] == Role::LoopCond ||
               roles_[n] == Role::Exit) {
      if (home == 0 || contexts_[home].arm >= 0) refuse(n, "it is not directly inside a loop");
      frame_nodes_[home].push_back(n);
      if (roles_[n] == Role::Exit) {
        homes_[n] = contexts_[home].parent;
        leaders_[n] = first_exits_.try_emplace(home, n).first->second;
      }
    }
  }

  void place_merge(int n) {
    std::vector<int> arms;
    for (const Edge edge : inputs(n)) {
      if (!edge.is_control()) arms.push_back(context_of(edge));
    }
    if (arms.size() == 1) {
      roles_[n] = Role::Plain;
      homes_[n] = arms.front();
      return;
    }
    const FlowContext first = contexts_[arms.front()];
    std::set<int> seen;
    for (const int context : arms) {
      const FlowContext& arm = contexts_[context];
      if (arm.arm < 0 || arm.arm >= std::ssize(arms) || !seen.insert(arm.arm).second ||
          arm.parent != first.parent || arm.selector != first.selector) {
        refuse(n, "its inputs are not the arms of one conditional");
      }
    }
    homes_[n] = first.parent;
    merges_by_selection_[{first.parent, first.selector, arms.size()}].push_back(n);
  }

  // Conditionals and frames.

  int leader_of(int n) {
    while (leaders_[n] != n) n = leaders_[n] = leaders_[leaders_[n]];
    return n;
  }

  /// Merges with one selector form one conditional if they share any work. They cannot all be
  /// joined: two conditionals on the same flag may feed each other.
  void group_merges(const std::vector<int>& merges) {
    std::unordered_map<int, int> owners;
    for (const int merge : merges) {
      for (std::vector<int> pending = {merge}; !pending.empty();) {
        const int n = pending.back();
        pending.pop_back();
        for (const Edge edge : inputs(n)) {
          const int source = edge.node;
          if (encloses(homes_[source], homes_[merge]) || is_pivot(source, homes_[merge])) continue;
          const auto [owner, is_new] = owners.try_emplace(source, merge);
          if (is_new) pending.push_back(source);
          leaders_[leader_of(merge)] = leader_of(owner->second);
        }
      }
    }
  }

  /// Whether `n` only marks the start of an arm, which many conditionals can do for themselves.
  [[nodiscard]] bool is_pivot(int n, int parent) const {
    return body_->nodes[n].op() == "Identity" && inputs(n).size() == 1 &&
           homes_[inputs(n)[0].node] == parent;
  }

  Unit conditional_of(const std::vector<int>& merges) {
    Conditional conditional;
    std::vector<int> needs;
    std::map<int, std::vector<int>> targets_by_context;
    for (const int n : merges) {
      const auto arm_count = std::ranges::count(inputs(n), false, &Edge::is_control);
      Conditional::Merge merge{n, std::vector<int>(arm_count)};
      for (int position = 0; position < std::ssize(inputs(n)); ++position) {
        const Edge edge = inputs(n)[position];
        if (edge.is_control()) {
          needs.push_back(edge.node);
          continue;
        }
        const int context = context_of(edge);
        merge.input_of_arm[contexts_[context].arm] = position;
        targets_by_context[context].push_back(edge.node);
      }
      conditional.merges.push_back(std::move(merge));
    }
    conditional.arms.resize(targets_by_context.size());
    for (const auto& [context, targets] : targets_by_context) {
      conditional.selector = contexts_[context].selector;
      conditional.arms[contexts_[context].arm] = schedule(context, targets, needs);
    }
    needs.push_back(conditional.selector.node);
    return {std::make_shared<const Conditional>(std::move(conditional)), std::move(needs)};
  }

  [[nodiscard]] Frame::Variable loop_variable(int merge) const {
    std::vector<Edge> edges = inputs(merge);
    std::erase_if(edges, [](Edge edge) { return edge.is_control(); });
    if (edges.size() == 2 && roles_[edges[1].node] == Role::Enter) std::swap(edges[0], edges[1]);
    if (edges.size() != 2 || roles_[edges[0].node] != Role::Enter) {
      refuse(merge, "it does not join an Enter and a NextIteration");
    }
    return {.merge = merge, .initial = edges[0], .next = edges[1]};
  }

  Unit frame_of(const std::vector<int>& exits) {
    const int context = context_of(inputs(exits.front())[0]);
    Frame frame;
    std::vector<int> needs;
    std::vector<int> flags;
    std::vector<int> next_values;
    std::unordered_map<int, size_t> variable_of_merge;
    for (const int n : frame_nodes_[context]) {
      if (roles_[n] == Role::LoopCond) flags.push_back(n);
      if (roles_[n] != Role::LoopMerge) continue;
      variable_of_merge[n] = frame.variables.size();
      const Frame::Variable& variable = frame.variables.emplace_back(loop_variable(n));
      needs.push_back(variable.initial.node);
      next_values.push_back(variable.next.node);
    }
    if (flags.size() != 1) refuse(exits.front(), "its loop does not have exactly one LoopCond");
    for (const int exit : exits) {
      const Edge source = inputs(exit)[0];
      if (roles_[source.node] != Role::LoopSwitch || source.port != 0 ||
          !variable_of_merge.contains(inputs(source.node)[0].node)) {
        refuse(exit, "its input is not a loop variable");
      }
      frame.variables[variable_of_merge[inputs(source.node)[0].node]].exits.push_back(exit);
    }
    frame.flag = flags.front();
    frame.condition = schedule(context, flags, needs);
    frame.body = schedule(context, next_values, needs);
    return {std::make_shared<const Frame>(std::move(frame)), std::move(needs)};
  }

  const Unit& unit_of(int leader) {
    const auto [entry, is_new] = units_.try_emplace(leader);
    if (is_new) {
      const std::vector<int>& members = members_[leader];
      entry->second = roles_[leader] == Role::Merge ? conditional_of(members) : frame_of(members);
    }
    return entry->second;
  }

  /// Orders the nodes of `context` that `targets` need. Those further out are added to `outer`.
  Region schedule(int context, const std::vector<int>& targets, std::vector<int>& outer) {
    const auto local = [&](const std::vector<int>& nodes) {
      std::vector<int> here;
      for (const int n : nodes) {
        if (!encloses(homes_[n], context)) refuse(n, "it is read outside its arm or loop");
        if (homes_[n] != context) {
          outer.push_back(n);
        } else if (roles_[n] != Role::LoopMerge && body_->nodes[n].def != nullptr) {
          here.push_back(leader_of(n));
        }
      }
      return here;
    };
    const auto needs_of = [&](int n) {
      if (members_.contains(n)) return local(unit_of(n).needs);
      return local(roles_[n] == Role::LoopSwitch ? std::vector{inputs(n)[0].node}
                                                 : forward_inputs(n));
    };
    Region region;
    for (const int n : post_order(local(targets), needs_of)) {
      region.push_back(members_.contains(n) ? unit_of(n).step : Step(n));
    }
    return region;
  }

  const Body* body_;
  std::vector<Role> roles_;
  std::vector<int> homes_;    ///< The context in which each node runs.
  std::vector<int> leaders_;  ///< Union-find over the Merges or Exits of one unit.
  std::vector<FlowContext> contexts_;
  std::map<std::tuple<int, Edge, int>, int> arms_;
  std::map<std::string_view, int> frames_;
  std::map<int, std::vector<int>> frame_nodes_;
  std::map<int, int> first_exits_;
  std::map<std::tuple<int, Edge, size_t>, std::vector<int>> merges_by_selection_;
  std::map<int, std::vector<int>> members_;
  std::map<int, Unit> units_;
};

}  // namespace

Region structure(const Body& body) { return Structurer(body).run(); }

}  // namespace tw::tf
