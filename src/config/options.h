#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/options.h"
#include "custom/catalog.h"
#include "io/named_tensor.h"

namespace tw {

struct ModelOptions {
  std::string device = "cpu";
  CompileOptions compile;
  bool no_cache = false;
  int64_t memory_budget = 0;  ///< Bytes of fast memory for weights and results. 0: no limit.
  /// Empty: the declared outputs, or a GraphDef's sinks.
  std::vector<std::string> outputs;
  std::string signature;  ///< Of a SavedModel. Empty: its default.
  /// Fills in what the model leaves open of an input's shape; -1 leaves a size open.
  std::map<std::string, Dims> shapes;
  custom::Catalog operators;
  std::string tuning_db;        ///< See `tuning_database_path`.
  std::optional<int64_t> seed;  ///< Of random operators. Absent: another at each load.
  /// Hears of conversions and the like. May be called from any thread that runs a request.
  NoticeSink notice = [](const std::string&) {};
};

}  // namespace tw
