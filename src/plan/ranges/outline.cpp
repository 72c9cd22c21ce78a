#include "plan/ranges/outline.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <unordered_map>

#include "base/function_ref.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "plan/ranges/shares.h"

namespace tw {
namespace {

/// The number of points at which an offset is evaluated.
Expr points_of(Expr offset) {
  Expr points = 1;
  visit(offset, [&](Expr part) {
    if (part.op() == Op::Var) points = points * part.arg(0);
    return part.op() != Op::Var && part.vars() != 0;
  });
  return points;
}

class Outliner {
 public:
  Outliner(const Segment& segment, std::span<const KernelInfo> kernels)
      : segment_(segment),
        kernels_(kernels),
        writers_(writers_of(segment, kernels)),
        reads_(segment.tensors.size(), 0),
        positions_(segment.uses.size()) {
    for (const SegmentTensor& tensor : segment.tensors)
      outline_.tensor_bytes.push_back(formula(tensor.bytes));
    for (int use = 0; use < std::ssize(segment.uses); ++use) {
      for_each_operand(use, [&](size_t parameter, int tensor) {
        if (!kernel_of(use).parameters[parameter].written) ++reads_[tensor];
      });
    }
  }

  Outline run(UseOrder order) {
    std::vector<int> uses(segment_.uses.size());
    std::iota(uses.begin(), uses.end(), 0);
    const std::vector<int> ranks =
        order == UseOrder::DepthFirst ? small_fixed_first() : propagate([](int) { return 0; }, 1);
    std::ranges::stable_sort(uses, {}, [&](int use) { return ranks[use]; });
    for (const int use : uses) {
      positions_[use] = static_cast<int>(outline_.entries.size());
      outline_.entries.push_back({use, kind_of(use), edges_of(use)});
      const Outline::Kind& kind = outline_.kinds[outline_.entries.back().kind];
      outline_.weight_bytes += outline_.nominal_values[kind.traffic.weights] / weight_reads(use);
    }
    return std::move(outline_);
  }

 private:
  const KernelInfo& kernel_of(int use) const { return kernels_[segment_.uses[use].kernel]; }

  bool is_constant(int tensor) const {
    return segment_.tensors[tensor].home == SegmentTensor::Home::Constant;
  }

  void for_each_operand(int use, FunctionRef<void(size_t parameter, int tensor)> body) const {
    const auto& operands = segment_.uses[use].operands;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands[i].tensor >= 0) body(i, operands[i].tensor);
    }
  }

  Formula formula(Expr size) {
    const auto [entry, added] = numbers_.try_emplace(size, outline_.formulas.size());
    if (added) {
      outline_.formulas.push_back(size);
      outline_.nominal_values.push_back(nominal_value(size));
    }
    return entry->second;
  }

  /// Ranks each use by `own`, but at least `step` above every use whose result it reads.
  std::vector<int> propagate(FunctionRef<int(int use)> own, int step) const {
    std::vector<int> ranks;
    for (int use = 0; use < std::ssize(segment_.uses); ++use) {
      int rank = own(use);
      for_each_operand(use, [&](size_t, int tensor) {
        if (writers_[tensor] >= 0 && writers_[tensor] != use)
          rank = std::max(rank, ranks[writers_[tensor]] + step);
      });
      ranks.push_back(rank);
    }
    return ranks;
  }

  /// Rank 0 for a use whose results, and all that they come from, are small and of a fixed size.
  std::vector<int> small_fixed_first() const {
    const auto stays = [&](int use) {
      bool large = false;
      for_each_operand(use, [&](size_t, int tensor) {
        large |= writers_[tensor] == use &&
                 segment_.tensors[tensor].bytes.as_int().value_or(INT64_MAX) > kSmallTensorBytes;
      });
      return large ? 1 : 0;
    };
    return propagate(stays, 0);
  }

  /// How many uses read this one's largest constant.
  int weight_reads(int use) const {
    std::pair<int64_t, int> largest{0, 1};
    for_each_operand(use, [&](size_t, int tensor) {
      if (is_constant(tensor))
        largest = std::max(largest, {segment_.tensors[tensor].constant.bytes(), reads_[tensor]});
    });
    return largest.second;
  }

  Outline::Traffic traffic_of(int use) {
    const KernelInfo& kernel = kernel_of(use);
    const uint64_t first_row_axis = kernel.row_axes > 0 ? 1 : 0;
    const uint64_t column_axes =
        (uint64_t{1} << kernel.granules.size()) - (uint64_t{1} << kernel.row_axes);
    Expr weights = 0, tables = 0, by_rows = 0, by_columns = 0, by_both = 0, written = 0;
    for_each_operand(use, [&](size_t parameter, int tensor) {
      const KernelInfo::Parameter& access = kernel.parameters[parameter];
      const Expr whole = segment_.tensors[tensor].bytes;
      Expr bytes = 0;
      uint64_t vars = 0;
      for (const Expr offset : access.offsets) {
        bytes = bytes + points_of(offset) * access.element_bytes;
        vars |= offset.vars();
      }
      const bool follows_rows = (vars & first_row_axis) != 0;
      const bool follows_columns = (vars & column_axes) != 0;
      if (access.written || nominal_value(bytes) >= nominal_value(whole)) bytes = whole;
      // No worker holds what the request brings, such as a KV cache. A GEMM rereads its rows.
      const bool is_table = is_constant(tensor) ||
                            (writers_[tensor] < 0 && follows_rows && kernel.rows_per_tile == 1);
      Expr& sum = access.written    ? written
                  : is_table        ? (follows_rows ? tables : weights)
                  : !follows_rows   ? by_columns
                  : follows_columns ? by_both
                                    : by_rows;
      sum = sum + bytes;
    });
    return {formula(weights),    formula(tables),  formula(by_rows),
            formula(by_columns), formula(by_both), formula(written)};
  }

  Expr shares_of(int use) const {
    const KernelInfo& kernel = kernel_of(use);
    bool cuts_outputs = true;
    for_each_operand(use, [&](size_t parameter, int tensor) {
      cuts_outputs =
          cuts_outputs &&
          (writers_[tensor] != use ||
           stays_in_share(kernel, parameter, segment_.uses[use].operands[parameter].first,
                          segment_.tensors[tensor].bytes, rows_of(kernel)));
    });
    return cuts_outputs ? rows_of(kernel) : 1;
  }

  int kind_of(int use) {
    const bool recurrent = weight_reads(use) >= kRecurrentReads;
    std::vector<int64_t> key = {segment_.uses[use].kernel, recurrent ? 1 : 0};
    for_each_operand(use, [&](size_t parameter, int tensor) {
      key.push_back(outline_.tensor_bytes[tensor]);
      if (writers_[tensor] == use) key.push_back(segment_.uses[use].operands[parameter].first);
    });
    const auto [entry, added] = kinds_.try_emplace(std::move(key), outline_.kinds.size());
    if (!added) return entry->second;

    const KernelInfo& kernel = kernel_of(use);
    Outline::Kind kind{.kernel = segment_.uses[use].kernel,
                       .shares = formula(shares_of(use)),
                       .traffic = traffic_of(use),
                       .recurrent = recurrent,
                       .rows = formula(rows_of(kernel)),
                       .columns = formula(columns_of(kernel)),
                       .work = formula(kernel.work)};
    for (size_t axis = 0; axis < kernel.granules.size(); ++axis)
      kind.counts.push_back(formula(ceil_div(kernel.grid[axis], kernel.granules[axis])));
    for (const Expr size : kernel.sizes) kind.scalars.push_back(formula(size));
    for (const KernelInfo::Parameter& parameter : kernel.parameters) {
      if (parameter.scratch_size.defined())
        kind.buffers.push_back(formula(parameter.scratch_size * parameter.element_bytes));
    }
    outline_.kinds.push_back(std::move(kind));
    return entry->second;
  }

  std::vector<Outline::Edge> edges_of(int use) {
    const KernelUse& reader = segment_.uses[use];
    std::map<Formula, int> latest_sources;
    for_each_operand(use, [&](size_t parameter, int tensor) {
      const int writer = writers_[tensor];
      if (writer < 0 || writer == use) return;
      const int64_t first = reader.operands[parameter].first;
      const auto [proved, added] =
          proofs_.try_emplace({reader.kernel, parameter, first, outline_.tensor_bytes[tensor],
                               segment_.uses[writer].kernel});
      if (added) {
        proved->second = formula(finest_shares(kernel_of(use), parameter, first,
                                               segment_.tensors[tensor].bytes, kernel_of(writer)));
      }
      int& source = latest_sources[proved->second];
      source = std::max(source, positions_[writer]);
    });
    std::vector<Outline::Edge> edges;
    for (const auto& [shares, source] : latest_sources) edges.push_back({source, shares});
    return edges;
  }

  const Segment& segment_;
  std::span<const KernelInfo> kernels_;
  std::vector<int> writers_;    ///< For each tensor: a use, or -1.
  std::vector<int> reads_;      ///< For each tensor.
  std::vector<int> positions_;  ///< For each use.
  Outline outline_;
  std::unordered_map<Expr, Formula> numbers_;
  std::map<std::vector<int64_t>, int> kinds_;
  std::map<std::tuple<int, size_t, int64_t, Formula, int>, Formula> proofs_;
};

/// A size, held at 2^62 where it would overflow.
int64_t saturating_value(Expr size, const Sizes& sizes) {
  constexpr int64_t kHuge = int64_t{1} << 62;
  if (size.is_const()) return size.value().as_int();
  if (size.op() != Op::Add && size.op() != Op::Mul) return sizes(size);
  const int64_t a = saturating_value(size.arg(0), sizes);
  const int64_t b = saturating_value(size.arg(1), sizes);
  int64_t result = 0;
  const bool overflows = size.op() == Op::Add ? __builtin_add_overflow(a, b, &result)
                                              : __builtin_mul_overflow(a, b, &result);
  return overflows ? kHuge : result;
}

}  // namespace

Outline outline_segment(const Segment& segment, std::span<const KernelInfo> kernels,
                        UseOrder order) {
  return Outliner(segment, kernels).run(order);
}

void evaluate_formulas(const Outline& outline, const Sizes& sizes, Dims& values) {
  values.clear();
  for (const Expr size : outline.formulas) values.push_back(saturating_value(size, sizes));
  for (const Formula bytes : outline.tensor_bytes) {
    if (values[bytes] < 0 || values[bytes] > kMaxTensorBytes)
      static_cast<void>(element_count({&values[bytes], 1}));
  }
}

}  // namespace tw
