#include "verify/excerpt.h"

#include <algorithm>

#include "expr/traverse.h"
#include "graph/rewriter.h"
#include "passes/dead_code.h"

namespace tw {
namespace {

/// Whether an input can have this shape, when the inputs before it define `known`.
bool needs_only(const Shape& shape, const std::vector<Expr>& known) {
  return std::ranges::all_of(shape, [&](Expr size) {
    return std::ranges::all_of(symbols_in(size), [&](Expr symbol) {
      return std::ranges::find(known, symbol) != known.end();
    });
  });
}

}  // namespace

Excerpt::Excerpt(Reference& reference, int begin, int end, const Tolerance& tolerance) {
  const Graph& whole = reference.graph();
  const Reference::Values& entering = reference.at(begin);
  Rewriter rewriter(whole);
  Graph& target = rewriter.target();
  std::vector<bool> varies(end);
  std::vector<Expr> input_symbols;
  for (int index = 0; index < end; ++index) {
    const Node& node = whole.nodes()[index];
    varies[index] = std::ranges::any_of(
        node.inputs, [&](ValueId input) -> bool { return varies[whole.producer_index(input)]; });
    if (node.as<Input>() != nullptr) {
      varies[index] = true;
      arguments_.push_back(reference.argument(node));
      input_symbols.insert(input_symbols.end(), node.defines.begin(), node.defines.end());
    } else if (node.as<Compute>() != nullptr && varies[index]) {
      const ValueId value = node.outputs[0];
      if (entering.contains(value) && needs_only(whole.type(value).shape, input_symbols)) {
        arguments_.push_back(entering.at(value));
        rewriter.commit(node, {{.operation = Input{cat("value ", value)}}, {whole.type(value)}});
        continue;
      }
    }
    rewriter.copy(node);
  }

  const auto add_answer = [&](ValueId value, const Tensor& tensor) {
    const bool inner = std::ranges::count(whole.outputs(), value, &Output::value) == 0;
    target.add_output(cat("answer ", answers_.size()), rewriter[value]);
    answers_.push_back({value, tensor, inner ? scaled_to(tensor, tolerance) : tolerance});
  };
  const Reference::Values& leaving = reference.at(end);
  if (end == reference.last_cut()) {
    for (const Output& output : whole.outputs()) add_answer(output.value, leaving.at(output.value));
  } else {
    for (const auto& [value, tensor] : leaving) {
      const Node& producer = whole.producer(value);
      if (producer.as<Input>() == nullptr && producer.as<Constant>() == nullptr)
        add_answer(value, tensor);
    }
  }
  graph_ = dead_code(target);
}

std::optional<Excerpt::Wrong> Excerpt::check(Executable& executable) const {
  std::vector<Tensor> results;
  executable.run(arguments_, results);
  std::optional<Wrong> earliest;
  for (size_t i = 0; i < answers_.size(); ++i) {
    const auto& [value, tensor, tolerance] = answers_[i];
    if (earliest && earliest->value <= value) continue;
    Comparison comparison = compare_tensors(results[i], tensor, tolerance);
    if (!comparison.agrees()) earliest = {value, std::move(comparison)};
  }
  return earliest;
}

}  // namespace tw
