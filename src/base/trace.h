#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

namespace tw {

struct Origin;

/// What the compiled requests of one thread did while this object was alive. Tracing costs two
/// readings of the clock a kernel call, and nothing when no Trace exists.
class Trace {
 public:
  /// One use of a kernel: a fused group of the model's nodes.
  struct Group {
    int kernel = 0;  ///< As numbered in the dumps.
    std::vector<std::shared_ptr<const Origin>> nodes;
  };

  /// One call of a kernel, on one box of its grid.
  struct Call {
    int group = 0;
    int worker = 0;
    int64_t start_ns = 0;
    int64_t end_ns = 0;
    double operations = 0;  ///< From the cost model. A multiply-add is one.
    int64_t bytes = 0;      ///< Read and written, each counted once.
  };

  Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  /// The calling thread's, or null.
  [[nodiscard]] static Trace* current();
  /// The clock that calls are timed by.
  [[nodiscard]] static int64_t now_ns();

  std::vector<Group> groups;
  std::vector<Call> calls;
  /// For each segment that has run: where its groups start.
  std::map<const void*, int> first_groups;

 private:
  Trace* enclosing_;
};

}  // namespace tw
