#pragma once

#include <memory>
#include <string>

#include "base/executable.h"
#include "graph/graph.h"

namespace tw {

struct CompileOptions {
  int level = 3;              ///< -O0 to -O3.
  int threads = 0;            ///< 0: the cores that the affinity mask and the cgroup quota allow.
  std::string target;         ///< As in `cpu:x86-64-v3`. Empty: this machine.
  int64_t tile_bytes = 0;     ///< The private memory that tiles are cut to. 0: the target's.
  bool relaxed_math = false;  ///< Allows rewrites that are false for NaN, Inf or overflow.
  std::string dump_directory;  ///< Where to write the IR of every stage, if anywhere.
};

/// Compiles a graph for the CPU, once for all values of its symbolic sizes.
[[nodiscard]] std::unique_ptr<Executable> compile(const Graph& graph, const CompileOptions& options);

}  // namespace tw
