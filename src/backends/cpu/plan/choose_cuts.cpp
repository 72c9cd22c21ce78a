#include "backends/cpu/plan/choose_cuts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace tw {
namespace {

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

int64_t common_shares(int64_t a, int64_t b) { return a == b ? a : std::gcd(a, b); }

/// A chain that may still grow.
struct OpenChain {
  int begin = 0;
  int64_t shares = 0;
  double before_ns = INFINITY;  ///< Of the entries before it, and of entering it.
  double tasks_ns = 0;
  double weights = 0;
  double busiest = 0;  ///< The part of `tasks_ns` that its slowest worker takes.

  [[nodiscard]] double ns() const { return before_ns + tasks_ns * busiest; }

  void set_shares(int64_t count, int64_t tasks, int workers) {
    if (count == shares) return;
    shares = count;
    // The costs of a level hold only for a chain that can have over half of the level's tasks.
    if (count < 2 || (tasks > workers && 2 * count <= tasks)) before_ns = INFINITY;
    if (count < 2) return;
    const double waiting =
        workers > 1 ? kImbalance / static_cast<double>(std::min(tasks, count)) : 0;
    busiest = static_cast<double>(divide_up(count, workers)) / static_cast<double>(count) + waiting;
  }
};

}  // namespace

/// The cost model of `make_plan`, on a kind's totals in place of a tile's intervals.
class CutChooser::Costs {
 public:
  const Outline& outline;
  std::span<const KernelInfo> kernels;
  std::span<const int64_t> values;
  const Target& target;

  [[nodiscard]] double operator[](Formula formula) const {
    return static_cast<double>(values[formula]);
  }

  [[nodiscard]] double read_bytes(const Outline::Traffic& traffic) const {
    return (*this)[traffic.by_rows] + (*this)[traffic.by_columns] + (*this)[traffic.by_both];
  }

  [[nodiscard]] bool stays_cached(const Outline::Kind& kind) const {
    const auto cache = static_cast<double>(target.private_bytes);
    return (kind.recurrent && (*this)[kind.traffic.weights] <= cache) ||
           outline.weight_bytes <= cache;
  }

  /// The load of a tile with these fractions of the rows and of the columns.
  [[nodiscard]] TileLoad load(const Outline::Kind& kind, double rows, double columns) const {
    const Outline::Traffic& traffic = kind.traffic;
    const double activations =
        (*this)[traffic.by_rows] * rows + (*this)[traffic.by_columns] * columns +
        ((*this)[traffic.by_both] + (*this)[traffic.written]) * rows * columns;
    const double weights = (*this)[traffic.weights] * columns;
    return {.work = (*this)[kind.work] * rows * columns,
            .tiled_rows = tiled_rows_of((*this)[kind.rows] * rows, kernels[kind.kernel]),
            .activations = activations,
            .near_activations = activations,
            .weights = weights + (*this)[traffic.tables] * rows * columns,
            .near_weights = stays_cached(kind) ? weights : 0};
  }

  [[nodiscard]] double time(const TileLoad& load) const {
    return time_of(load, outline.weight_bytes, target);
  }

  /// What it costs the caller to bind one call, while the workers wait. Measured on small rankers.
  [[nodiscard]] double binding_time(const Outline::Kind& kind) const {
    constexpr double kCallNs = 60;
    constexpr double kOperandNs = 8;
    return kCallNs + kOperandNs * static_cast<double>(kernels[kind.kernel].parameters.size());
  }

  /// The slowest worker's time for its tile, with what crosses between workers.
  [[nodiscard]] double shared_time(const Outline::Kind& kind, int64_t down, int64_t across) const {
    const auto largest = [&](Formula count, int64_t parts) {
      return static_cast<double>(divide_up(values[count], parts)) / (*this)[count];
    };
    const TileLoad tile = load(kind, largest(kind.rows, down), largest(kind.columns, across));
    const double crossing =
        across > 1 ? 1 - 1 / static_cast<double>(down * across) : kAlignedCrossing;
    return (time(tile) + tile.activations * crossing / target.crossing_bytes_per_ns) *
               (1 + kImbalance) +
           2 * target.handoff_ns;
  }

  /// Cuts a kernel among the workers by rows or by columns, whichever is faster, or leaves it
  /// whole.
  void share_out(const Outline::Kind& kind, int workers, KindCost& cost) const {
    const int64_t columns = values[kind.columns];
    const int64_t row_tiles = most_row_parts(values[kind.rows], kernels[kind.kernel]);
    const auto width = static_cast<int64_t>(useful_workers(cost.serial_ns, workers, target));
    if (width < 2 || cost.serial_ns < 2 * target.handoff_ns) return;
    for (int64_t wanted = 1; wanted < 2 * width; wanted *= 2) {
      const int64_t down = std::min({wanted, width, row_tiles});
      const int64_t across = std::min(width / down, columns);
      const double ns = shared_time(kind, down, across);
      if (ns < cost.alone_ns) std::tie(cost.alone_ns, cost.cut) = std::pair(ns, Cut{down, across});
    }
    Cut& cut = cost.cut;
    const int64_t tasks = cut.down * cut.across;
    cut.ns = tasks > 1 ? cost.alone_ns * static_cast<double>(tasks) : cost.serial_ns;
    if (tasks == 1) return;
    const int64_t parts = stealable_tasks(cost.alone_ns);
    const bool rereads_little = (*this)[kind.traffic.weights] < (*this)[kind.traffic.by_rows];
    if (cut.across > 1 || (columns >= parts && !rereads_little)) {
      if (cut.across * parts <= columns) cut.across *= parts;
    } else if (cut.down * parts <= row_tiles) {
      cut.down *= parts;
    }
  }

  /// How many levels to cost: up to the first at which the tensors of several tasks fit a cache.
  [[nodiscard]] int levels(int workers) const {
    // Guesses.
    constexpr int kFewestLevels = 3;
    constexpr double kTasksInCache = 4;
    double most_tasks = 0;
    for (const Outline::Kind& kind : outline.kinds) {
      const double bytes = read_bytes(kind.traffic) + (*this)[kind.traffic.written];
      const double tasks = kTasksInCache * bytes / static_cast<double>(target.private_bytes);
      most_tasks = std::max(most_tasks, std::min((*this)[kind.shares], tasks));
    }
    int count = kFewestLevels;
    while (count < kMostLevels && std::ldexp(workers, count - 1) < most_tasks) ++count;
    return count;
  }
};

void CutChooser::cost_kinds(const Costs& costs, int workers, int levels) {
  const Target& target = costs.target;
  const auto too_large = static_cast<double>(kLargeTensorCaches * target.private_bytes);
  constexpr double kLargeScratchPenalty = 2;  // A guess. It steers a chain to smaller tasks.
  kinds_.clear();
  levels_.clear();
  for (const Outline::Kind& kind : costs.outline.kinds) {
    KindCost& cost = kinds_.emplace_back();
    const double written = costs[kind.traffic.written];
    if (written == 0 || costs[kind.rows] == 0 || costs[kind.columns] == 0) {
      levels_.resize(levels_.size() + levels);
      continue;
    }
    cost.cut.ns = cost.alone_ns = cost.serial_ns = costs.time(costs.load(kind, 1, 1));
    costs.share_out(kind, workers, cost);
    if (written > too_large && costs[kind.shares] >= static_cast<double>(kManySamples * workers))
      cost.alone_ns *= kLargeTensorPenalty;
    cost.weights = costs[kind.traffic.weights];
    const auto boundary_ns = [&](double bytes) {
      const double each = bytes / workers;
      const bool spills = each > 0.5 * static_cast<double>(target.private_bytes);
      return (spills ? each / target.cluster_bytes_per_ns : 0) +
             (workers > 1
                  ? each * kAlignedCrossing / target.crossing_bytes_per_ns + target.handoff_ns
                  : 0);
    };
    cost.enter_ns = boundary_ns(costs.read_bytes(kind.traffic));
    cost.leave_ns = boundary_ns(written);

    for (int level = 0; level < levels; ++level) {
      const double tasks = std::clamp(costs[kind.shares], 1.0, std::ldexp(workers, level));
      TileLoad task = costs.load(kind, 1 / tasks, 1);
      const bool is_large = written / tasks > too_large && tasks < costs[kind.shares];
      const double scale = is_large ? kLargeScratchPenalty * tasks : tasks;
      const double binding_ns = costs.binding_time(kind) * tasks * workers;
      const double cold_ns = costs.time(task) * scale + binding_ns;
      task.near_weights = std::max(task.near_weights, cost.weights * (1 - workers / tasks));
      levels_.push_back({cold_ns, costs.time(task) * scale + binding_ns});
    }
  }
}

void CutChooser::choose_for(const Costs& costs, int workers, bool chains) {
  const std::vector<Outline::Entry>& entries = costs.outline.entries;
  const int levels = chains ? costs.levels(workers) : 0;
  cost_kinds(costs, workers, levels);
  const auto warm_bytes = 0.5 * static_cast<double>(costs.target.private_bytes);

  std::array<OpenChain, kMostLevels> open;
  endings_.assign(1, {});
  for (int index = 0; index < std::ssize(entries); ++index) {
    const Outline::Entry& entry = entries[index];
    const KindCost& kind = kinds_[entry.kind];
    const int64_t own_shares = costs.values[costs.outline.kinds[entry.kind].shares];
    const double before_ns = endings_.back().ns;
    Ending best{before_ns + kind.alone_ns, index, kind.cut};
    for (int level = workers > 1 ? 0 : 1; level < levels; ++level) {
      const int64_t tasks = int64_t{workers} << level;
      const auto add_kernel = [&](OpenChain& chain, int64_t shares) {
        chain.set_shares(shares, tasks, workers);
        chain.weights += kind.weights;
        const LevelCost& cost = levels_[static_cast<size_t>(entry.kind) * levels + level];
        chain.tasks_ns += chain.weights <= warm_bytes ? cost.warm_ns : cost.cold_ns;
      };
      OpenChain& chain = open[level];
      if (!std::isinf(chain.before_ns)) {
        int64_t shares = common_shares(chain.shares, own_shares);
        for (const Outline::Edge& edge : entry.edges) {
          if (edge.source >= chain.begin) shares = common_shares(shares, costs.values[edge.shares]);
        }
        add_kernel(chain, shares);
        if (chain.ns() + kind.leave_ns < best.ns) {
          best = {chain.ns() + kind.leave_ns,
                  chain.begin,
                  {std::min(tasks, shares), 1, chain.tasks_ns}};
        }
      }
      if (own_shares < 2) continue;
      OpenChain fresh{.begin = index, .before_ns = before_ns + kind.enter_ns};
      add_kernel(fresh, own_shares);
      if (fresh.ns() < chain.ns()) chain = fresh;
    }
    endings_.push_back(best);
  }

  cuts_.ends.clear();
  cuts_.units.clear();
  cuts_.workers = workers;
  for (auto end = static_cast<int>(entries.size()); end > 0; end = endings_[end].begin) {
    cuts_.ends.push_back(end);
    cuts_.units.push_back(endings_[end].cut);
  }
  std::ranges::reverse(cuts_.ends);
  std::ranges::reverse(cuts_.units);
}

const Cuts& CutChooser::choose(const Outline& outline, std::span<const KernelInfo> kernels,
                               std::span<const int64_t> values, const PlanOptions& options) {
  const Costs costs{outline, kernels, values, options.target};
  choose_for(costs, options.workers, options.whole_model);
  double serial_ns = 0;
  for (const Outline::Entry& entry : outline.entries) serial_ns += kinds_[entry.kind].serial_ns;
  // The kernels' own times do not show the gain of running side by side. So the caller works alone
  // only if even halving the time would not repay starting the workers.
  if (options.workers > 1 && !repays_workers(serial_ns / 2, serial_ns, options.target))
    choose_for(costs, 1, options.whole_model);
  return cuts_;
}

}  // namespace tw
