#pragma once

#include <span>
#include <vector>

#include "expr/sizes.h"
#include "plan/segment.h"

namespace tw {

/// The position of a size in Outline::formulas.
using Formula = int;

/// What the compiler works out about a segment for all sizes at once, so that a request needs only
/// arithmetic to plan it. A .twm file holds it.
struct Outline {
  /// What a kernel reads and writes, in bytes, by how that shrinks when its grid is cut.
  struct Traffic {
    Formula weights = 0;     ///< Constants that every row reads.
    Formula tables = 0;      ///< Constants and inputs of which each row reads its own part.
    Formula by_rows = 0;     ///< Other operands that every column reads, as a GEMM's left one.
    Formula by_columns = 0;  ///< Other operands that every row reads.
    Formula by_both = 0;
    Formula written = 0;

    bool operator==(const Traffic&) const = default;
  };

  /// What the uses of one kernel on tensors of the same sizes have in common.
  struct Kind {
    int kernel = 0;
    Formula shares = 0;  ///< The most shares of rows that own their outputs. See shares.h.
    Traffic traffic;
    bool recurrent = false;  ///< Several uses read the same weights.
    Formula rows = 0;
    Formula columns = 0;
    Formula work = 0;
    std::vector<Formula> counts;   ///< Of each grid axis, in granules.
    std::vector<Formula> scalars;  ///< KernelInfo::sizes.
    std::vector<Formula> buffers;  ///< The bytes of each parameter that only the kernel uses.
  };

  /// An entry reads what the one at `source` wrote. With both cut into `shares`, each share reads
  /// only the same share.
  struct Edge {
    int source = 0;
    Formula shares = 0;
  };

  struct Entry {
    int use = 0;
    int kind = 0;
    std::vector<Edge> edges;  ///< For each count of shares, only the latest source.
  };

  std::vector<Expr> formulas;  ///< Distinct, over the segment's symbols.
  std::vector<Kind> kinds;
  std::vector<Entry> entries;          ///< One a use, in the order in which they are planned.
  std::vector<Formula> tensor_bytes;   ///< One a tensor.
  std::vector<double> nominal_values;  ///< One a formula.
  double weight_bytes = 0;             ///< About how many a request reads.
};

/// The order of an outline's entries. In both, a use follows those whose results it reads.
enum class UseOrder : uint8_t {
  /// The segment's own, which was chosen to save memory. Small kernels of a fixed size go first, so
  /// that they do not interrupt a chain.
  DepthFirst,
  /// By the longest path that leads to a use, so that independent kernels stand together.
  BreadthFirst,
};

[[nodiscard]] Outline outline_segment(const Segment& segment, std::span<const KernelInfo> kernels,
                                      UseOrder order);

/// Sets `values` to those of the formulas. Throws UserError if a tensor is past the limit.
void evaluate_formulas(const Outline& outline, const Sizes& sizes, Dims& values);

}  // namespace tw
