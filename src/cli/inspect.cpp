#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/strings.h"
#include "cli/commands.h"
#include "compiler/build_program.h"
#include "expr/traverse.h"
#include "graph/builder.h"
#include "graph/flops.h"
#include "io/json.h"
#include "load/full_toolchain.h"
#include "load/fusion_report.h"
#include "model/feeds.h"

namespace tw::cli {
namespace {

struct WeightSizes {
  int64_t bytes = 0;
  int64_t table_bytes = 0;  ///< Of those, in tables of which a request reads only some rows.
};

struct Inspection {
  ModelSummary summary;
  int64_t nodes = 0;
  std::optional<int64_t> flops;
  std::optional<WeightSizes> weights;
  std::optional<std::vector<std::string>> on_host;  ///< For a GPU.
  std::string obstacle;  ///< Why the model cannot be imported as it stands.
};

WeightSizes weight_sizes(const Graph& graph) {
  std::vector<bool> is_table(graph.value_count());
  for (const Node& node : graph.nodes()) {
    const auto* compute = node.as<Compute>();
    if (compute == nullptr || !compute->body.has_check()) continue;
    for (const Expr load : loads_in(compute->body)) {
      if (load.has_check()) is_table[node.inputs[load.id()]] = true;
    }
  }
  WeightSizes sizes;
  for (const Node& node : graph.nodes()) {
    if (const auto* constant = node.as<Constant>()) {
      sizes.bytes += constant->tensor.bytes();
      if (is_table[node.outputs[0]]) sizes.table_bytes += constant->tensor.bytes();
    }
  }
  return sizes;
}

/// An open batch counts as 1. Unknown if the count depends on another open size.
std::optional<int64_t> count_flops(const Graph& graph) {
  std::vector<Expr> batches;
  for (const ValueId input : graph.inputs()) {
    if (const Shape& shape = graph.type(input).shape; !shape.empty()) batches.push_back(shape[0]);
  }
  const auto one_sample = [&](Expr symbol) {
    return std::ranges::count(batches, symbol) > 0 ? Expr(1) : symbol;
  };
  return replace_symbols(contraction_flops(graph), one_sample).as_int();
}

Inspection examine(const Model& model) {
  Inspection result{model.summarize()};
  ModelSummary& summary = result.summary;
  for (const auto& [op, count] : summary.operator_counts) result.nodes += count;
  if (!summary.unsupported.empty()) return result;
  try {
    const TemporaryExprs exprs;
    const StringScope scope;
    const Graph graph = model.import().graph;
    result.flops = count_flops(graph);
    result.weights = weight_sizes(graph);
    if (model.backend().abilities().has_own_memory)
      result.on_host = host_nodes(graph, model.options().compile,
                                  model.backend().preferences(model.options().compile));
    for (DeclaredTensor& output : summary.outputs) {
      const auto found = std::ranges::find(graph.outputs(), output.name, &Output::name);
      if (found != graph.outputs().end())
        output = declaration_of(output.name, graph.type(found->value));
    }
  } catch (const NeedsSpecialization& need) {
    result.obstacle = need.cause() + "; it is compiled once a request gives that";
  } catch (const UserError& error) {
    result.obstacle = error.what();
  }
  return result;
}

std::string tensors_as_json(const std::vector<DeclaredTensor>& tensors) {
  std::string text;
  for (const DeclaredTensor& tensor : tensors) {
    text += cat(text.empty() ? "" : ",", "\n    {\"name\": ", json_string(tensor.name),
                ", \"dtype\": ", tensor.dtype ? json_string(name_of(*tensor.dtype)) : "null",
                ", \"shape\": ", tensor.dims ? cat(*tensor.dims) : "null", "}");
  }
  return cat('[', text, text.empty() ? "]" : "\n  ]");
}

std::string inspection_as_json(const Inspection& inspection) {
  const ModelSummary& summary = inspection.summary;
  std::string operators;
  for (const auto& [op, count] : summary.operator_counts) {
    operators += cat(operators.empty() ? "" : ", ", json_string(op), ": ", count);
  }
  std::string unsupported;
  for (const auto& [op, node] : summary.unsupported) {
    unsupported += cat(unsupported.empty() ? "" : ", ", json_string(op), ": ", json_string(node));
  }
  std::string on_host;
  for (const std::string& node : inspection.on_host.value_or(std::vector<std::string>()))
    on_host += cat(on_host.empty() ? "" : ", ", json_string(node));
  return cat(
      "{\n  \"format\": ", json_string(summary.format),
      ",\n  \"inputs\": ", tensors_as_json(summary.inputs),
      ",\n  \"outputs\": ", tensors_as_json(summary.outputs), ",\n  \"nodes\": ", inspection.nodes,
      ",\n  \"flops\": ", inspection.flops ? cat(*inspection.flops) : "null",
      ",\n  \"weight_bytes\": ", inspection.weights ? cat(inspection.weights->bytes) : "null",
      ",\n  \"table_bytes\": ", inspection.weights ? cat(inspection.weights->table_bytes) : "null",
      ",\n  \"on_host\": ", inspection.on_host ? cat('[', on_host, ']') : "null",
      ",\n  \"operators\": {", operators, "},\n  \"unsupported\": {", unsupported, "}\n}\n");
}

std::string tensors_as_table(const std::vector<DeclaredTensor>& tensors) {
  Table table;
  for (const DeclaredTensor& tensor : tensors) {
    table.push_back({printable(tensor.name), type_pattern(tensor)});
  }
  return format_table(table, Align::Left);
}

std::string inspection_as_text(const Inspection& inspection) {
  const ModelSummary& summary = inspection.summary;
  std::string text = cat(summary.format, ", ", with_commas(inspection.nodes), " nodes\n");
  if (inspection.flops) {
    text += cat(with_commas(*inspection.flops),
                " FLOPs in products and convolutions, with an open batch as 1\n");
  }
  if (const auto& weights = inspection.weights) {
    text += cat(with_commas(weights->bytes), " bytes of weights, ",
                with_commas(weights->table_bytes), " of them in lookup tables\n");
  }
  text += cat("\nInputs\n", tensors_as_table(summary.inputs));
  text += cat("\nOutputs\n", tensors_as_table(summary.outputs));

  std::multimap<int, std::string, std::greater<>> by_count;
  for (const auto& [op, count] : summary.operator_counts) by_count.emplace(count, op);
  Table operators;
  for (const auto& [count, op] : by_count) operators.push_back({printable(op), with_commas(count)});
  text += cat("\nOperators\n", format_table(operators, Align::Left));

  if (const auto& on_host = inspection.on_host) {
    text += on_host->empty() ? "\nNo node runs on the host\n" : "\nOn the host\n";
    for (const std::string& node : *on_host) text += cat("  ", printable(node), '\n');
  }

  Table unsupported;
  for (const auto& [op, node] : summary.unsupported) {
    unsupported.push_back({printable(op), "used by " + quote(node)});
  }
  if (!unsupported.empty()) text += cat("\nUnsupported\n", format_table(unsupported, Align::Left));
  return text;
}

}  // namespace

std::string inspect_as_json(const Model& model) {
  const Inspection inspection = examine(model);
  if (!inspection.obstacle.empty()) model.options().notice(inspection.obstacle);
  return inspection_as_json(inspection);
}

int inspect(const Arguments& arguments) {
  const bool explains = !arguments.explained.empty();
  if (std::ranges::count(std::array{arguments.as_json, arguments.as_dot, explains}, true) > 1)
    throw UserError("--json, --dot and --explain each print something else", "give one of them");
  if (arguments.as_dot || explains) {
    const Model model(arguments.model, arguments.options, full_toolchain());
    print(explains ? explain_nodes(model, arguments.explained) : draw_kernels(model));
    return 0;
  }
  const Inspection inspection =
      examine(Model(arguments.model, arguments.options, full_toolchain()));
  print(arguments.as_json ? inspection_as_json(inspection) : inspection_as_text(inspection));
  if (!inspection.obstacle.empty()) print_notice(inspection.obstacle);
  return 0;
}

}  // namespace tw::cli
