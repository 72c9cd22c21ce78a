#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "benchmark/size_ranges.h"
#include "config/options.h"

namespace tw::cli {

/// A command line, parsed. Fields that the command has no option for keep their defaults.
struct Arguments {
  int (*command)(const Arguments&) = nullptr;  ///< Returns the exit status.
  std::string model;
  std::string config_file;
  ModelOptions options;
  std::string inputs_file;
  std::vector<std::pair<std::string, std::string>> input_files;  ///< Name, then path.
  std::string save_file;
  std::string source_directory;
  std::vector<int64_t> batches;
  int streams = 1;
  std::optional<SizeRange> batch_range;
  std::map<std::string, RangedShape> ranged_shapes;
  std::optional<int64_t> decode;
  std::optional<int64_t> prompt;
  int64_t batch = 0;  ///< Of a command that makes one request. 0: not given.
  std::string baseline_file;
  std::string trace_file;
  std::string report_file;
  int64_t top_rows = 15;
  std::string expected_file;
  std::optional<double> rtol;
  std::optional<double> atol;
  std::string json_file;
  bool as_json = false;
  double budget_seconds = 60;
  bool from_plain = false;
  std::vector<std::string> explained;  ///< Names of model nodes.
  bool as_dot = false;
};

/// Empty if the line only asked for help or the version, which has then been printed.
/// Throws UserError.
[[nodiscard]] std::optional<Arguments> parse_arguments(int count, const char* const* words);

}  // namespace tw::cli
