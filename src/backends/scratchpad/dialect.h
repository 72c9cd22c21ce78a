#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "backends/scratchpad/chip.h"
#include "expr/op.h"

namespace tw::scratchpad {

[[nodiscard]] inline int64_t count_pieces(int64_t size, int64_t piece) {
  return (size + piece - 1) / piece;
}
[[nodiscard]] inline int64_t round_up(int64_t size, int64_t unit) {
  return count_pieces(size, unit) * unit;
}

/// On-chip memory, in floats. `in`, `out` and `shared` are double-buffered, so each exists twice.
struct Footprint {
  int64_t in = 0;
  int64_t out = 0;
  int64_t work = 0;
  int64_t weights = 0;
  int64_t shared = 0;

  [[nodiscard]] int64_t local_bytes() const { return 4 * (2 * in + 2 * out + work); }
  [[nodiscard]] Footprint joined(const Footprint& other) const {
    return {std::max(in, other.in), std::max(out, other.out), std::max(work, other.work),
            std::max(weights, other.weights), std::max(shared, other.shared)};
  }
};

struct TileSizes {
  int64_t rows = 1;
  int64_t lanes = 1;
  int64_t terms = 1;
};

/// The stages of a core's pipeline, as statements on one Item `t` of device/tiles.h. They find
/// their tiles in `in`, `out` and `work`, weights in `kept`, and the cluster's copy in `staged`.
struct LoweredPhase {
  std::string comment;
  std::string walk;  ///< The initializer of a Walk.
  std::string stage, load, compute, store;
  Footprint footprint;
  TileSizes pitches;          ///< The tile, rounded up as it lies on the chip.
  int64_t shares = 1;         ///< The most parts that its tiles can be divided into.
  int64_t sharing_cores = 1;  ///< The cores that work on each part, with the same weights.
  int scalar_loops = 0;
  bool may_fail = false;
};

struct LoweredLaunch {
  std::string name;
  std::vector<LoweredPhase> phases;
  int after_barrier = 0;
  Footprint footprint;
  int64_t tasks = 1;
  int64_t union_clusters = 0;  ///< Zero for tasks that know nothing of each other.
  int system_argument = 0;     ///< Where `args` has the vendor's own workspace.
};

/// All that the lowering does not share between vendors.
class Dialect {
 public:
  virtual ~Dialect() = default;

  std::string suffix;  ///< Of the kernels' file.
  std::string queue_type;
  std::vector<std::string> memory_names;  ///< Local, weights, and perhaps shared.
  int64_t system_bytes = 0;               ///< The main memory that the vendor's GEMM needs.

  // Vector instructions, by what they take after their result.
  std::map<Op, std::string> on_tiles;
  std::map<Op, std::string> with_scalar;
  std::map<Op, std::string> with_repeated_row;
  std::string transpose;       ///< Empty if there is none.
  int64_t spare_matrices = 0;  ///< The scratch that `keep_weights` takes as its last argument.

  /// The tile that starts `offset` floats into another.
  [[nodiscard]] virtual std::string at(const std::string& tile,
                                       const std::string& offset) const = 0;
  [[nodiscard]] virtual std::string multiply(const std::string& to, const std::string& left,
                                             const std::string& weights,
                                             const TileSizes& pitches) const = 0;

  [[nodiscard]] virtual std::string print_kernel(const LoweredLaunch& launch) const = 0;
  /// The host's statement that launches it on `queue`.
  [[nodiscard]] virtual std::string print_launch(const LoweredLaunch& launch, const Chip& chip,
                                                 const std::string& arguments) const = 0;

 protected:
  /// The declarations that every kernel starts with.
  [[nodiscard]] static std::string print_locals(const LoweredLaunch& launch);
  /// `if (condition) { before body after }` for item `iteration - lag`, unless all three are empty.
  [[nodiscard]] static std::string print_step(int lag, const std::string& condition,
                                              const std::vector<std::string>& before,
                                              const std::string& body,
                                              const std::vector<std::string>& after = {});
};

[[nodiscard]] const Dialect& bang_dialect();
[[nodiscard]] const Dialect& ascend_dialect();
[[nodiscard]] inline const Dialect& dialect_of(const Chip& chip) {
  return chip.language == "bang" ? bang_dialect() : ascend_dialect();
}

}  // namespace tw::scratchpad
