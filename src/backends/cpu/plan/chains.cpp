#include "backends/cpu/plan/chains.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

namespace tw {
namespace {

using Tiles = std::vector<Tile>;

// Guesses.
constexpr size_t kLongestRowChain = 8;
/// The search for a number of tasks ends at a row chain this much slower than the best, or after
/// this many batch chains that are no better.
constexpr double kHopelessRatio = 1.5;
constexpr int kMostWorseTries = 4;
/// Of chains whose times differ by less, the one with smaller tasks wins: it needs less memory.
constexpr double kNearlyEqual = 1.01;
/// A row chain must keep inside it a tensor of a cache's size over this ratio or, among several
/// workers, of this many bytes. Smaller ones neither spill nor are slow to cross.
constexpr int64_t kSpillingCacheRatio = 8;
constexpr int64_t kSlowToCrossBytes = 4096;

std::vector<int> uses_of(std::span<const Tile> tiles) {
  std::vector<int> uses;
  for (const Tile& tile : tiles) uses.push_back(tile.use);
  return uses;
}

/// Task counts worth trying: multiples of the workers, growing by about a third each time.
std::vector<int64_t> task_counts(int64_t shares, int workers) {
  std::vector<int64_t> counts;
  for (int64_t rounds = 1; counts.empty() || counts.back() < shares;
       rounds += std::max<int64_t>(rounds / 3, 1)) {
    counts.push_back(std::min(rounds * workers, shares));
  }
  return counts;
}

double rounds_of(int64_t tasks, int workers) {
  return std::ceil(static_cast<double>(tasks) / workers) + (workers > 1 ? kImbalance : 0);
}

class ChainFinder {
 public:
  ChainFinder(const SizedSegment& sized, const CostModel& costs) : sized_(sized), costs_(costs) {}

  std::vector<Unit> find(int workers) {
    const int64_t samples = sized_.sizes(sized_.segment.batch);
    const auto is_batched = [&](int use) { return samples > 1 && sized_.rows(use) % samples == 0; };
    // A run is consecutive kernels that all keep the samples apart, or that all have no batch.
    Tiles run;
    const auto run_is_batched = [&] { return !run.empty() && is_batched(run[0].use); };
    for (const int use : sized_.uses()) {
      const bool batched = is_batched(use);
      if (samples > 1 && !batched && !reads_from(use, run) && sized_.rows(use) < samples) {
        // A small kernel that has no batch, and needs nothing from the run, goes ahead of it.
        units_.push_back({{use}});
        continue;
      }
      if (batched != run_is_batched() || follows_unrelated_call(use, run) ||
          (batched && !keeps_samples_apart(use, run, samples))) {
        add_run(run, run_is_batched() ? samples : 1, workers);
        run.clear();
      }
      run.push_back(sized_.whole(use));
    }
    add_run(run, run_is_batched() ? samples : 1, workers);
    return std::move(units_);
  }

 private:
  /// A stretch of a run: one kernel, or a chain whose rows are cut into `tasks`.
  struct Stretch {
    size_t begin = 0;
    size_t end = 0;
    int64_t shares = 1;
    int64_t tasks = 1;
    double task_ns = 0;
  };
  struct Stretches {
    std::vector<Stretch> list;
    double ns = 0;
  };

  /// The position in `run` of the kernel that writes a tensor.
  std::optional<size_t> source_in(std::span<const Tile> run, int tensor) const {
    if (tensor < 0) return std::nullopt;
    const auto found = std::ranges::lower_bound(run, sized_.writer(tensor), {}, &Tile::use);
    if (found == run.end() || found->use != sized_.writer(tensor)) return std::nullopt;
    return found - run.begin();
  }

  bool reads_from(int use, const Tiles& run) const {
    return std::ranges::any_of(sized_.segment.uses[use].operands, [&](const auto& operand) {
      return source_in(run, operand.tensor).has_value();
    });
  }

  /// A GEMM gains nothing from a chain with a library call that it does not read, and the call's
  /// tables would drive its weights out of the cache in every task.
  bool follows_unrelated_call(int use, const Tiles& run) const {
    return !run.empty() && sized_.kernel(run.back().use).library != nullptr &&
           sized_.kernel(use).rows_per_tile > 1 && !reads_from(use, run);
  }

  /// Whether the first and the last sample read only their own part of what the run writes. This
  /// only decides where to try a chain: `demand` is what makes each task right.
  bool keeps_samples_apart(int use, const Tiles& run, int64_t samples) const {
    for (const int64_t sample : {int64_t{0}, samples - 1}) {
      for (const Touch& touch :
           sized_.touches(sized_.rows_of(use, part_of({0, sized_.rows(use)}, sample, samples)))) {
        if (!source_in(run, touch.tensor)) continue;
        if (!part_of({0, sized_.bytes(touch.tensor)}, sample, samples).contains(touch.span))
          return false;
      }
    }
    return true;
  }

  /// The rows of each kernel that one task must compute: its part of `shares` equal shares of the
  /// chain's results, and whatever those read. Fails if that takes in another task's results.
  std::optional<Tiles> demand(std::span<const Tile> chain, int64_t shares, Interval part) const {
    const std::vector<int> uses = uses_of(chain);
    Tiles tiles(chain.begin(), chain.end());
    for (Tile& tile : tiles) tile.rows = {};
    for (size_t i = chain.size(); i-- > 0;) {
      const int use = chain[i].use;
      if (std::ranges::any_of(sized_.outputs(use),
                              [&](int tensor) { return outlives(sized_, tensor, uses); })) {
        const Interval all = chain[i].rows;
        const Interval own{part_of(all, part.begin, shares).begin,
                           part_of(all, part.end, shares).begin};
        if (!own.contains(tiles[i].rows)) return std::nullopt;
        tiles[i].rows = own;
      }
      for (const Touch& touch : sized_.touches(tiles[i])) {
        const auto source = source_in(chain, touch.tensor);
        if (!source || touch.written) continue;
        // Estimates of what is read can overshoot what the enclosing task needs.
        const Interval rows =
            sized_.rows_holding(touch.tensor, touch.span).within(chain[*source].rows);
        tiles[*source].rows = tiles[*source].rows.joined(rows);
      }
    }
    return tiles;
  }

  /// A task of the larger size, away from the borders.
  std::optional<Tiles> typical_task(std::span<const Tile> chain, int64_t shares,
                                    int64_t tasks) const {
    const int64_t size = (shares + tasks - 1) / tasks;
    const int64_t begin = tasks > 2 ? size : 0;
    return demand(chain, shares, {begin, std::min(begin + size, shares)});
  }

  double row_chain_time(const Tiles& task, int64_t tasks_a_worker, int workers) const {
    const std::vector<int> uses = uses_of(task);
    int64_t weights = 0;
    for (const int use : uses) {
      for (const auto& operand : sized_.segment.uses[use].operands) {
        if (sized_.is_constant(operand.tensor)) weights += sized_.bytes(operand.tensor);
      }
    }
    const int64_t half_cache = costs_.target().private_bytes / 2;
    const double reused = weights <= half_cache ? 1 - 1 / static_cast<double>(tasks_a_worker) : 0;
    double ns = 0;
    for (const Tile& tile : task) {
      ns += costs_.time(tile, [&](const Touch& touch) {
        if (sized_.is_constant(touch.tensor)) return costs_.stays_cached(touch) ? 1 : reused;
        if (!outlives(sized_, touch.tensor, uses) && source_in(task, touch.tensor)) return 1.0;
        const bool small = touch.bytes * tasks_a_worker <= half_cache;
        return small && sized_.in_arena(touch.tensor) ? 1.0 : 0.0;
      });
      for (const Touch& touch : sized_.touches(tile)) {
        const bool passes =
            touch.written ? outlives(sized_, touch.tensor, uses) : !source_in(task, touch.tensor);
        if (passes) ns += costs_.crossing_time(touch, false, workers);
      }
    }
    return ns;
  }

  /// Whether each kernel feeds a later one, and what passes between them is large enough to matter.
  bool is_row_chain(std::span<const Tile> chain, int workers) const {
    const std::vector<int> uses = uses_of(chain);
    int64_t largest = 0;
    for (const Tile& tile : chain.first(chain.size() - 1)) {
      bool feeds_chain = false;
      for (const int tensor : sized_.outputs(tile.use)) {
        // Inside a task of a batch chain, a tensor's rows last only until they are first read.
        if (outlives(sized_, tensor, uses) && workers == 1) return false;
        const auto& readers = sized_.readers(tensor);
        feeds_chain |= !readers.empty() && readers[0] <= uses.back();
        if (outlives(sized_, tensor, uses)) continue;
        largest =
            std::max(largest, sized_.bytes(tensor) / sized_.rows(tile.use) * tile.rows.size());
      }
      if (!feeds_chain) return false;
    }
    return largest >= std::min<int64_t>(costs_.target().private_bytes / kSpillingCacheRatio,
                                        workers > 1 ? kSlowToCrossBytes : INT64_MAX);
  }

  std::optional<Stretch> best_row_chain(const Tiles& run, size_t begin, size_t end,
                                        int workers) const {
    const auto chain = std::span(run).subspan(begin, end - begin);
    if (!is_row_chain(chain, workers)) return std::nullopt;
    // The shares divide the rows of every kernel but the first, which may have a border.
    int64_t shares = 0;
    for (const Tile& tile : chain.subspan(1)) shares = std::gcd(shares, tile.rows.size());
    if (shares < 2) return std::nullopt;
    std::optional<Stretch> best;
    for (const int64_t tasks : task_counts(shares, workers)) {
      const std::optional<Tiles> task =
          tasks > 1 ? typical_task(chain, shares, tasks) : std::nullopt;
      if (!task) continue;
      const Stretch tried{begin, end, shares, tasks,
                          row_chain_time(*task, (tasks + workers - 1) / workers, workers)};
      if (!best || time_of(tried, workers) < time_of(*best, workers)) best = tried;
      if (time_of(tried, workers) > kHopelessRatio * time_of(*best, workers)) break;
    }
    return best;
  }

  double time_of(const Stretch& chain, int workers) const {
    return chain.task_ns * rounds_of(chain.tasks, workers) +
           (workers > 1 ? 2 * costs_.target().handoff_ns : 0);
  }

  /// The cheapest way to cut a run into single kernels and row chains, by dynamic programming.
  Stretches cut_into_stretches(const Tiles& run, int workers) const {
    std::vector<double> best_ns(run.size() + 1, 0);
    std::vector<Stretch> last(run.size() + 1);
    for (size_t end = 1; end <= run.size(); ++end) {
      last[end] = {end - 1, end};
      best_ns[end] = best_ns[end - 1] + costs_.time_shared(run[end - 1], workers);
      for (size_t length = 2; length <= std::min(end, kLongestRowChain); ++length) {
        const std::optional<Stretch> chain = best_row_chain(run, end - length, end, workers);
        if (!chain || best_ns[end - length] + time_of(*chain, workers) >= best_ns[end]) continue;
        best_ns[end] = best_ns[end - length] + time_of(*chain, workers);
        last[end] = *chain;
      }
    }
    Stretches stretches{{}, best_ns.back()};
    for (size_t end = run.size(); end > 0; end = last[end].begin)
      stretches.list.push_back(last[end]);
    std::ranges::reverse(stretches.list);
    return stretches;
  }

  /// The tasks of a stretch, or none if `demand` fails for one. That cannot happen if only the last
  /// kernel's results leave the chain.
  std::vector<Tiles> tasks_of(const Tiles& run, const Stretch& stretch) const {
    const auto chain = std::span(run).subspan(stretch.begin, stretch.end - stretch.begin);
    if (chain.size() == 1) return {{chain[0]}};
    std::vector<Tiles> tasks;
    for (int64_t task = 0; task < stretch.tasks; ++task) {
      std::optional<Tiles> tiles =
          demand(chain, stretch.shares, part_of({0, stretch.shares}, task, stretch.tasks));
      if (!tiles) return {};
      tasks.push_back(std::move(*tiles));
    }
    return tasks;
  }

  /// Bounds the scratch memory, so that it does not grow with the batch.
  bool is_too_large(const Tiles& task) const {
    return std::ranges::any_of(task, [&](const Tile& tile) {
      const int64_t row_bytes = sized_.bytes(sized_.outputs(tile.use)[0]) / sized_.rows(tile.use);
      return row_bytes * tile.rows.size() > kLargeTensorCaches * costs_.target().private_bytes;
    });
  }

  /// A chain of the whole run, if that takes less than `rival_ns`.
  std::optional<Unit> batch_chain(const Tiles& run, int64_t samples, int workers,
                                  double rival_ns) const {
    int64_t best_tasks = 0;
    Stretches best;
    int worse_in_a_row = 0;
    for (const int64_t tasks : task_counts(samples, workers)) {
      const std::optional<Tiles> task =
          tasks > 1 ? typical_task(run, samples, tasks) : std::nullopt;
      if (!task || (tasks < samples && is_too_large(*task))) continue;
      Stretches inside = cut_into_stretches(*task, 1);
      const double ns = inside.ns * rounds_of(tasks, workers);
      if (ns >= rival_ns * (best_tasks > 0 ? kNearlyEqual : 1)) {
        if (++worse_in_a_row == kMostWorseTries) break;
        continue;
      }
      std::tie(rival_ns, best_tasks, best, worse_in_a_row) =
          std::tuple(std::min(ns, rival_ns), tasks, std::move(inside), 0);
    }
    if (best_tasks == 0) return std::nullopt;

    Unit unit{uses_of(run), {}, best.ns};
    std::vector<Stretches> by_size(2);  // The tasks differ by at most one sample.
    for (int64_t index = 0; index < best_tasks; ++index) {
      const Interval part = part_of({0, samples}, index, best_tasks);
      const std::optional<Tiles> task = demand(run, samples, part);
      if (!task) return std::nullopt;
      Stretches& inside = by_size[part.size() - samples / best_tasks];
      if (inside.list.empty()) inside = cut_into_stretches(*task, 1);
      Tiles& tiles = unit.tasks.emplace_back();
      for (const Stretch& stretch : inside.list) {
        for (const Tiles& nested : tasks_of(*task, stretch))
          tiles.insert(tiles.end(), nested.begin(), nested.end());
      }
    }
    return unit;
  }

  void add_run(const Tiles& run, int64_t samples, int workers) {
    const Stretches stretches = cut_into_stretches(run, workers);
    if (samples > 1 && run.size() > 1) {
      const bool saves_memory = samples >= kManySamples * workers && is_too_large(run);
      const double rival_ns = stretches.ns * (saves_memory ? kLargeTensorPenalty : 1);
      if (auto unit = batch_chain(run, samples, workers, rival_ns)) {
        units_.push_back(std::move(*unit));
        return;
      }
    }
    for (const Stretch& stretch : stretches.list) {
      Unit unit{uses_of(std::span(run).subspan(stretch.begin, stretch.end - stretch.begin)),
                {},
                stretch.task_ns};
      if (unit.uses.size() > 1) unit.tasks = tasks_of(run, stretch);
      if (!unit.tasks.empty()) {
        units_.push_back(std::move(unit));
        continue;
      }
      for (const int use : unit.uses) units_.push_back({{use}});
    }
  }

  const SizedSegment& sized_;
  const CostModel& costs_;
  std::vector<Unit> units_;
};

}  // namespace

bool outlives(const SizedSegment& sized, int tensor, const std::vector<int>& uses) {
  return !sized.in_arena(tensor) || std::ranges::any_of(sized.readers(tensor), [&](int reader) {
    return !std::ranges::binary_search(uses, reader);
  });
}

std::vector<Unit> form_chains(const SizedSegment& sized, const CostModel& costs, int workers) {
  return ChainFinder(sized, costs).find(workers);
}

}  // namespace tw
