#pragma once

#include <optional>
#include <string>
#include <vector>

#include "benchmark/benchmark.h"
#include "profile/profile_model.h"
#include "quantize/quantize_model.h"
#include "tune/tune_model.h"
#include "verify/verify_model.h"

namespace tw::cli {

struct ServeOptions {
  std::string name;  ///< Empty for that of the model's file or folder.
  std::string host = "127.0.0.1";
  int port = 8080;  ///< As in KServe. 0 is any free one.
  int grpc_port = 8081;
  int64_t max_body_bytes = int64_t{64} << 20;  ///< A guess: 100 float32 images of 224 x 224.
};

/// A command line, parsed. Fields that the command has no option for keep their defaults.
struct Arguments {
  int (*command)(const Arguments&) = nullptr;  ///< Returns the exit status.
  std::vector<std::string> words;              ///< As typed, without the program's name.
  std::string model;
  std::string config_file;
  ModelOptions options;
  std::string inputs_file;
  std::vector<std::pair<std::string, std::string>> input_files;  ///< Name, then path.
  std::string save_file;
  std::string source_directory;
  bool no_expected = false;
  BenchOptions bench;
  ProfileOptions profile;
  VerifyOptions verify;
  tune::Options tune;
  quantize::Options quantize;
  ServeOptions serve;
  std::vector<std::string> sample_files;
  int64_t top_rows = 15;
  std::string expected_file;
  std::string json_file;
  bool as_json = false;
  std::vector<std::string> explained;  ///< Names of model nodes.
  bool as_dot = false;
};

/// Empty if the line only asked for help or the version, which has then been printed.
/// Throws UserError.
[[nodiscard]] std::optional<Arguments> parse_arguments(int count, const char* const* words);

}  // namespace tw::cli
