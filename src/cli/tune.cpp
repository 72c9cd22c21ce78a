#include "cli/commands.h"
#include "io/write_file.h"

namespace tw::cli {
namespace {

std::string saved_kernels_table(const tune::Report& report) {
  Table table = {{"share", "speedup", "node", "choices"}};
  for (size_t i = 0; i < report.nodes.size(); ++i) {
    const tune::Outcome::Change& change = report.outcome.saved[i];
    std::string picks;
    for (const auto& [name, value] : change.picks) picks += cat(name, '=', value, ' ');
    table.push_back({with_decimals(100 * change.share, 1) + '%',
                     with_decimals(change.speedup, 2) + 'x', printable(report.nodes[i]),
                     picks.empty() ? "the default" : picks});
  }
  return format_table(table, Align::Left);
}

std::string tuned_times_table(const tune::Report& report, bool from_plain) {
  const auto in_ms = [](double seconds) {
    return with_decimals(1e3 * seconds, seconds < 1e-3 ? 4 : 2);
  };
  Table table = {{"batch", "before ms", "tuned ms", "speedup"}};
  if (from_plain) table[0].emplace_back("plain ms");
  for (size_t i = 0; i < report.batches.size(); ++i) {
    const auto [start, before, tuned] = report.outcome.timings[i];
    table.push_back({cat(report.batches[i]), in_ms(before), in_ms(tuned),
                     with_decimals(before / tuned, 2) + 'x'});
    if (from_plain) table.back().push_back(in_ms(start));
  }
  return format_table(table, Align::Right);
}

}  // namespace

int tune_kernels(const Arguments& arguments) {
  if (!arguments.json_file.empty()) check_writable(arguments.json_file);
  tune::Options options = arguments.tune;
  const tune::Report report =
      with_progress_bar(arguments, tune::tune_model, options, options.progress);
  if (!arguments.json_file.empty()) write_file(arguments.json_file, tune::report_as_json(report));
  if (arguments.json_file == "/dev/stdout") return 0;
  const tune::Outcome& outcome = report.outcome;
  print(cat(
      "Tried ", with_commas(outcome.candidates), " schedules for ", outcome.kernels,
      outcome.kernels == 1 ? " kernel in " : " kernels in ", with_decimals(report.seconds, 0), " s",
      outcome.wrong > 0 ? cat("; ", outcome.wrong, " changed a result, and were dropped") : "",
      "\n\n", tuned_times_table(report, options.from_plain), '\n'));
  print(outcome.saved.empty()
            ? "Nothing made the whole model surely faster, so nothing was saved.\n"
            : cat(saved_kernels_table(report), "\nSaved in ", printable(report.database), '\n'));
  return 0;
}

}  // namespace tw::cli
