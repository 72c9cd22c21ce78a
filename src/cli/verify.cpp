#include <array>
#include <cstdio>

#include "cli/commands.h"
#include "io/write_file.h"
#include "load/full_toolchain.h"
#include "passes/pipeline.h"
#include "tensor_files/tensor_files.h"

namespace tw::cli {
namespace {

std::vector<NamedTensor> expected_outputs(const Arguments& arguments) {
  if (arguments.expected_file.empty()) return {};
  const MappedFile file = map_file(arguments.expected_file);
  const Model model(arguments.model, arguments.options, full_toolchain());
  return read_outputs(file, model.summarize().outputs, print_notice);
}

std::string verdict_on(const Verification::Result& output) {
  const Comparison& comparison = output.comparison;
  if (!comparison.agrees()) return "DIFFERS: " + comparison.difference;
  std::array<char, 16> error{};
  std::snprintf(error.data(), error.size(), "%.1e", comparison.largest_error);
  return cat("agrees", comparison.largest_error > 0 ? cat(" within ", error.data()) : " exactly",
             output.non_finite > 0 ? cat(", with ", output.non_finite, " NaN or Inf") : "");
}

std::string node_named(const std::string& op, const std::string& name) {
  return cat(op.empty() ? "node" : printable(op), ' ', quote(name));
}

std::string appearance_of(const NonFinite& found) {
  return cat(found.is_nan ? "NaN" : "Inf", " first appears in ",
             node_named(found.is_input ? "the input" : found.op, found.node), ": ", found.count,
             " of ", found.size, ", the first at ", found.first, '\n');
}

std::string cause_of(const Divergence& divergence, const std::string& device) {
  if (divergence.stage == Divergence::Stage::Model) {
    return "not the compiler, since the reference interpreter agrees with the program\n"
           "  Check that the expected outputs belong to these inputs and this model. Expect inner\n"
           "  tensors too, under their nodes' names, to narrow it down.\n";
  }
  if (divergence.stage == Divergence::Stage::CustomOperator)
    return "a custom operator, whose definition differs from the built-in one\n";
  if (divergence.stage == Divergence::Stage::BackEnd) {
    return cat("the back end for ", printable(device),
               ", since the graph is right after every pass\n"
               "  Unless it is only rounding, which --rtol and --atol allow for, this is a bug in\n"
               "  Tilewright. A lower -O level may avoid it.\n");
  }
  if (is_required_pass(divergence.pass))
    return cat("the pass ", divergence.pass, "\n  This is a bug in Tilewright.\n");
  const bool by_rewrite = !divergence.rewrite.empty();
  return cat("the pass ", divergence.pass,
             by_rewrite ? cat(", by its rewrite ", divergence.rewrite) : "",
             "\n  To do without it, put `", by_rewrite ? divergence.rewrite : divergence.pass,
             " = false` under [", by_rewrite ? "rewrites" : "passes", "] in a --config file.\n");
}

std::string findings_of(const Verification& verification) {
  Table table;
  for (const Verification::Result& output : verification.outputs)
    table.push_back({printable(output.name), output.type, verdict_on(output)});
  std::string text = format_table(table, Align::Left) + '\n';
  for (const NonFinite& found : verification.non_finite) text += appearance_of(found);
  if (const auto& divergence = verification.divergence) {
    text += cat("First node that diverges: ", node_named(divergence->op, divergence->node), "\n  ",
                divergence->difference, "\nCause: ", cause_of(*divergence, verification.device));
  }
  return cat(
      text, text.ends_with("\n\n") ? "" : "\n",
      verification.ok() ? "OK: " : "FAILED: ", printable(verification.device),
      verification.ok() ? " agrees with" : " differs from",
      verification.against_expected ? " the expected outputs\n" : " the reference interpreter\n");
}

}  // namespace

int verify(const Arguments& arguments) {
  if (!arguments.json_file.empty()) check_writable(arguments.json_file);
  VerifyOptions options = arguments.verify;
  options.expected = expected_outputs(arguments);
  const Verification verification =
      with_progress_bar(arguments, verify_model, options, options.progress);
  if (!arguments.json_file.empty())
    write_file(arguments.json_file, verification_as_json(verification));
  if (arguments.json_file != "/dev/stdout") print(findings_of(verification));
  return verification.ok() ? 0 : 1;
}

}  // namespace tw::cli
