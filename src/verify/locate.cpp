#include "verify/locate.h"

#include <algorithm>

#include "base/error.h"
#include "graph/dependencies.h"
#include "passes/pipeline.h"
#include "passes/rules.h"
#include "verify/excerpt.h"

namespace tw {
namespace {

/// Given that `holds` is false at 0 and true at `count`: a place where it goes from false to true.
size_t bisect(size_t count, FunctionRef<bool(size_t)> holds) {
  size_t low = 0;
  size_t high = count;
  while (high - low > 1) {
    const size_t middle = (low + high) / 2;
    (holds(middle) ? high : low) = middle;
  }
  return high;
}

/// The cuts that split no operator of the user's model, with both ends.
std::vector<int> cuts_between_operators(const Graph& graph) {
  const std::vector<Node>& nodes = graph.nodes();
  std::vector<int> cuts = {0};
  for (int cut = 1; cut <= std::ssize(nodes); ++cut) {
    const Node& before = nodes[cut - 1];
    const bool ends_operator =
        cut < std::ssize(nodes) && (before.origins.empty() || before.origins != nodes[cut].origins);
    if (cut == std::ssize(nodes) || (ends_operator && before.as<Constant>() == nullptr))
      cuts.push_back(cut);
  }
  return cuts;
}

/// The last value that a node of the user's model makes and something reads, if there is one.
std::optional<ValueId> result_of(const Graph& graph, const Origin& origin) {
  const Uses uses(graph);
  for (ValueId value = graph.value_count(); value-- > 0;) {
    const Origins& origins = graph.producer(value).origins;
    if (!origins.empty() && origins[0]->name == origin.name && uses.count(value) > 0) return value;
  }
  return std::nullopt;
}

class Locator {
 public:
  Locator(Reference& reference, const Search& search)
      : reference_(reference), search_(search), cuts_(cuts_between_operators(reference.graph())) {}

  std::optional<Divergence> locate() {
    const size_t end = bisect(cuts_.size() - 1, [&](size_t place) {
      search_.progress(cat("trying the first ", place, " of ", cuts_.size() - 1, " operators"));
      return wrong_on_device(excerpt(0, place)).has_value();
    });
    // The interpreter is slow, so it gets the fewest operators that still go wrong.
    for (size_t length = 4;; length *= 4) {
      const size_t begin = end - std::min(end, length);
      const Excerpt part = excerpt(begin, end);
      if (const auto wrong = wrong_on_device(part)) {
        Divergence divergence = divergence_at(reference_.graph(), wrong->value);
        divergence.difference = wrong->comparison.difference;
        blame_pass(part, divergence);
        return divergence;
      }
      if (begin == 0) return std::nullopt;
    }
  }

 private:
  struct AfterPass {
    std::string name;
    Graph graph;
  };

  Excerpt excerpt(size_t begin, size_t end) {
    return {reference_, cuts_[begin], cuts_[end], search_.tolerance};
  }

  [[nodiscard]] std::optional<Excerpt::Wrong> wrong_on_device(const Excerpt& part) const {
    if (part.graph().outputs().empty()) return std::nullopt;
    return part.check(*search_.compile(part.graph()));
  }

  /// The request is known to be valid, so a graph that fails on it is wrong too.
  static bool is_wrong(const Excerpt& part, const Graph& graph) {
    try {
      return part.check(*make_interpreter(graph)).has_value();
    } catch (const UserError&) {
      return true;
    } catch (const InternalError&) {
      return true;
    }
  }

  [[nodiscard]] std::vector<AfterPass> run_passes(const Excerpt& part,
                                                  const CompileOptions& options) const {
    std::vector<AfterPass> results;
    static_cast<void>(optimize(part.graph(), pass_options(options, search_.preferences),
                               [&](std::string_view pass, const Graph& result) {
                                 results.push_back({std::string(pass), result});
                               }));
    return results;
  }

  void blame_pass(const Excerpt& part, Divergence& divergence) const {
    const std::vector<AfterPass> passes = run_passes(part, search_.options);
    const auto wrong_after = [&](size_t count) {
      search_.progress(cat("trying the first ", count, " of ", passes.size(), " passes"));
      return is_wrong(part, passes[count - 1].graph);
    };
    if (!wrong_after(passes.size())) return;
    const size_t culprit = bisect(passes.size(), wrong_after) - 1;
    divergence.stage = Divergence::Stage::Pass;
    divergence.pass = passes[culprit].name;
    if (divergence.pass == "apply_rules") divergence.rewrite = blame_rewrite(part, culprit);
  }

  [[nodiscard]] std::string blame_rewrite(const Excerpt& part, size_t pass) const {
    search_.progress("trying the rewrites");
    const std::vector<std::string> names = rewrite_names();
    const auto right_without_first = [&](size_t count) {
      CompileOptions options = search_.options;
      for (const std::string& name : std::span(names).first(count)) {
        std::erase_if(options.rules.rewrites, [&](const Switch& old) { return old.name == name; });
        options.rules.rewrites.push_back({name, false});
      }
      return !is_wrong(part, run_passes(part, options)[pass].graph);
    };
    if (!right_without_first(names.size())) return "";
    return names[bisect(names.size(), right_without_first) - 1];
  }

  Reference& reference_;
  const Search& search_;
  std::vector<int> cuts_;
};

}  // namespace

Divergence divergence_at(const Graph& graph, ValueId value) {
  const Origins& origins = graph.producer(value).origins;
  if (origins.empty()) return {.node = cat('$', value)};
  return {.node = origins.front()->name, .op = origins.front()->op};
}

std::optional<Divergence> locate_divergence(Reference& reference, const Search& search) {
  return Locator(reference, search).locate();
}

std::optional<Divergence> locate_replacement(Reference& custom, Reference& built_in,
                                             const custom::Catalog& operators,
                                             const Tolerance& tolerance) {
  const auto tensor_of = [](Reference& reference, ValueId value) {
    return reference.at(reference.graph().producer_index(value) + 1).at(value);
  };
  const Graph& graph = custom.graph();
  for (ValueId value = 0; value < graph.value_count(); ++value) {
    const Origins& origins = graph.producer(value).origins;
    if (origins.empty() || operators.find("", origins[0]->op, origins[0]->name) == nullptr)
      continue;
    const std::optional<ValueId> original = result_of(built_in.graph(), *origins[0]);
    if (!original || result_of(graph, *origins[0]) != value) continue;
    const Tensor expected = tensor_of(built_in, *original);
    const Comparison comparison =
        compare_tensors(tensor_of(custom, value), expected, scaled_to(expected, tolerance));
    if (comparison.agrees()) continue;
    Divergence divergence = divergence_at(graph, value);
    divergence.difference = comparison.difference;
    divergence.stage = Divergence::Stage::CustomOperator;
    return divergence;
  }
  return std::nullopt;
}

}  // namespace tw
