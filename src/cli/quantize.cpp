#include <algorithm>

#include "cli/commands.h"
#include "io/write_file.h"

namespace tw::cli {
namespace {

std::string as_percentage(double error) { return with_decimals(100 * error, 3) + '%'; }

std::string chosen_forms_table(const quantize::Report& report) {
  Table table = {{"form", "error"}};
  for (const int64_t batch : report.batches) table[0].push_back(cat("gain at ", batch));
  table[0].insert(table[0].end(), {"weights", "node"});
  for (const quantize::Choice& choice : report.choices) {
    std::vector<std::string>& row = table.emplace_back();
    row.push_back(cat(name_of(choice.form), choice.rescales_outliers ? ", rescaled" : ""));
    row.push_back(as_percentage(choice.error));
    for (const double speedup : choice.speedups) row.push_back(with_decimals(speedup, 2) + 'x');
    row.push_back(with_commas(choice.elements));
    row.push_back(cat(choice.nodes.empty() ? "" : printable(choice.nodes[0]),
                      choice.nodes.size() > 1 ? " and others" : ""));
  }
  return format_table(table, Align::Left);
}

std::string quantized_results(const quantize::Report& report) {
  Table errors;
  for (const auto& [name, error] : report.output_errors)
    errors.push_back({as_percentage(error), printable(name)});
  Table times = {{"batch", "float32 ms", "quantised ms", "speedup"}};
  for (size_t i = 0; i < report.timings.size(); ++i) {
    const auto [seconds, speedup] = report.timings[i];
    times.push_back({cat(report.batches[i]), with_decimals(1e3 * seconds, 4),
                     with_decimals(1e3 * seconds / speedup, 4), with_decimals(speedup, 2) + 'x'});
  }
  return cat("Each error is of that choice alone, and each gain is an estimate.\n\n",
             chosen_forms_table(report), "\nErrors on ", with_commas(report.held_out_samples),
             " held-out samples, with a bound of ", as_percentage(report.max_error), ":\n",
             format_table(errors, Align::Left), '\n',
             report.timings.empty() ? "" : format_table(times, Align::Right) + '\n');
}

/// One request for each file of `--inputs`.
std::vector<std::vector<NamedTensor>> read_samples(Arguments arguments, const Model& model) {
  if (arguments.sample_files.empty()) return {read_inputs(arguments, model)};
  std::vector<std::vector<NamedTensor>> requests;
  for (const std::string& file : arguments.sample_files) {
    arguments.inputs_file = file;
    requests.push_back(read_inputs(arguments, model));
  }
  return requests;
}

quantize::Report quantize_with_progress(const Arguments& arguments) {
  Progress progress;
  quantize::Options options = arguments.quantize;
  options.progress = std::bind_front(&Progress::show, &progress);
  return quantize::quantize_model(
      arguments.model, arguments.options, options,
      [&](const Model& model) { return read_samples(arguments, model); });
}

}  // namespace

int quantize_weights(const Arguments& arguments) {
  const std::string& file = arguments.quantize.file;
  if (file.empty()) throw UserError("no file to write is given", "add -o FILE.twm");
  if (!arguments.json_file.empty()) check_writable(arguments.json_file);
  const quantize::Report report = quantize_with_progress(arguments);
  if (!arguments.json_file.empty()) write_file(arguments.json_file, report_as_json(report));
  if (!report.why_float32.empty())
    print_notice(cat("nothing gains, so the file holds the model as it was: ", report.why_float32));
  if (arguments.json_file == "/dev/stdout" || file == "/dev/stdout") return 0;
  print(cat(report.why_float32.empty() ? quantized_results(report) : "", "Wrote ", printable(file),
            ", ", with_commas(report.file_bytes), " bytes, in ", with_decimals(report.seconds, 0),
            " s\n"));
  return 0;
}

}  // namespace tw::cli
