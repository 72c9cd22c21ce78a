#include "quantize/report.h"

#include <cmath>

#include "base/text.h"
#include "io/json.h"

namespace tw::quantize {
namespace {

std::string number_or_null(std::optional<double> number) {
  return number && std::isfinite(*number) ? cat(*number) : "null";
}

std::string json_lines(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text += cat(text.empty() ? "\n    " : ",\n    ", item);
  return cat('[', text, items.empty() ? "]" : "\n  ]");
}

std::string choice_as_json(const Choice& choice) {
  std::vector<std::string> nodes;
  for (const std::string& node : choice.nodes) nodes.push_back(json_string(node));
  return cat("{\"nodes\": ", nodes, ", \"kind\": ", choice.is_table ? "\"table\"" : "\"product\"",
             ", \"elements\": ", choice.elements, ", \"form\": ", json_string(name_of(choice.form)),
             ", \"rescales_outliers\": ", choice.rescales_outliers ? "true" : "false",
             ", \"error\": ", number_or_null(choice.error),
             ", \"fastest_error\": ", number_or_null(choice.fastest_error),
             ", \"speedups\": ", choice.speedups, '}');
}

}  // namespace

std::string report_as_json(const Report& report) {
  std::vector<std::string> outputs;
  for (const auto& [name, error] : report.output_errors)
    outputs.push_back(cat("{\"name\": ", json_string(name), ", \"error\": ", error, '}'));
  std::vector<std::string> choices;
  for (const Choice& choice : report.choices) choices.push_back(choice_as_json(choice));
  std::vector<std::string> results;
  for (size_t i = 0; i < report.timings.size(); ++i) {
    const auto [seconds, speedup] = report.timings[i];
    results.push_back(cat("{\"batch\": ", report.batches[i], ", \"float32_ms\": ", 1e3 * seconds,
                          ", \"quantized_ms\": ", 1e3 * seconds / speedup,
                          ", \"speedup\": ", speedup, '}'));
  }
  const bool quantized = report.why_float32.empty();
  return cat(
      "{\n  \"quantized\": ", quantized ? "true" : "false",
      ",\n  \"reason\": ", quantized ? "null" : json_string(report.why_float32),
      ",\n  \"max_error\": ", report.max_error, ",\n  \"fitted_samples\": ", report.fitted_samples,
      ",\n  \"held_out_samples\": ", report.held_out_samples,
      ",\n  \"outputs\": ", json_lines(outputs), ",\n  \"batches\": ", report.batches,
      ",\n  \"choices\": ", json_lines(choices), ",\n  \"results\": ", json_lines(results),
      ",\n  \"file_bytes\": ", report.file_bytes, ",\n  \"seconds\": ", report.seconds, "\n}\n");
}

}  // namespace tw::quantize
