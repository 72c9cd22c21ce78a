#include "tune/tuner.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/parallel.h"
#include "base/text.h"
#include "tune/search.h"

namespace tw::tune {
namespace {

// All of these are guesses.
constexpr double kSmallestShare = 0.005;  ///< Of the time, for a kernel to be searched.
constexpr double kEpochSeconds = 15;
constexpr double kSearchingPart = 0.65;  ///< Of an epoch. The rest confirms its winners.
constexpr double kRoundSeconds = 0.1;
/// The final timing gets this part of the budget, up to so many seconds.
constexpr double kClosingPart = 0.05;
constexpr double kMostClosingSeconds = 3;
/// The least gains that count. Two builds of the very same kernels differ by about this much, as
/// their memory lies differently.
constexpr double kKernelMargin = 0.02;
constexpr double kModelMargin = 0.01;
/// A loss counts this many times, so that one request's gain is not paid for by another.
constexpr double kLossWeight = 3;

/// Picks for some kernels, by number, to take the place of their incumbents.
using Trial = std::map<int, Picks>;

/// Whether the second build is surely faster on average, and no request is slower.
bool is_a_gain(const std::vector<Contrast>& contrasts) {
  double sum = 0;
  double variance = 0;
  for (const Contrast& contrast : contrasts) {
    if (contrast.log_ratio + std::max(contrast.error, kModelMargin / 2) > kModelMargin)
      return false;
    sum += contrast.log_ratio;
    variance += contrast.error * contrast.error;
  }
  return sum <
         -std::max(2 * std::sqrt(variance), kModelMargin * static_cast<double>(contrasts.size()));
}

class Tuner {
 public:
  Tuner(Tunable& tunable, const Task& task)
      : tunable_(tunable),
        task_(task),
        keys_(tunable.kernel_keys()),
        stopwatch_(task.requests, task.clock),
        saved_(task.saved),
        speedups_(keys_.size(), 1) {}

  Outcome run() {
    task_.progress("finding the kernels that take the time");
    expected_ = results_of(*tunable_.build_exposed({}), task_.requests);
    const std::shared_ptr<Executable> before = tunable_.build(saved_);
    saved_build_ = incumbents_ = before;
    start_searches();
    const std::vector<Contrast> start =
        stopwatch_.requests(*before, *incumbents_, {kRoundSeconds, 3});

    const double closing = std::min(kClosingPart * left(), kMostClosingSeconds);
    const auto epochs = std::max<int64_t>(std::llround(left() / kEpochSeconds), 1);
    bool more = !hot_.empty();
    for (int64_t to_go = epochs; to_go > 0 && more && left() > 0; --to_go)
      more = run_epoch((left() - closing) / static_cast<double>(to_go));

    std::vector<Contrast> end(start.size());
    if (incumbents_ != before) end = stopwatch_.requests(*before, *incumbents_, {closing, 5});
    for (size_t i = 0; i < start.size(); ++i) {
      const double seconds = (incumbents_ != before ? end : start)[i].first_seconds;
      const double start_ratio = task_.from_plain ? std::exp(start[i].log_ratio) : 1;
      outcome_.timings.push_back(
          {seconds * start_ratio, seconds, seconds * std::exp(end[i].log_ratio)});
    }
    for (const auto& [kernel, picks] : changes_)
      outcome_.saved.push_back({kernel, share_of(kernel), speedups_[kernel], picks});
    std::ranges::stable_sort(outcome_.saved, std::greater(), &Outcome::Change::share);
    return outcome_;
  }

 private:
  [[nodiscard]] double left() const { return task_.deadline - task_.clock(); }

  [[nodiscard]] double share_of(int kernel) const {
    double sum = 0;
    for (const std::vector<double>& shares : shares_) sum += shares[kernel];
    return sum / static_cast<double>(shares_.size());
  }

  [[nodiscard]] PicksByKernel incumbents_with(const Trial& trial) const {
    PicksByKernel all;
    for (size_t kernel = 0; kernel < keys_.size(); ++kernel)
      all[keys_[kernel]] = searches_[kernel].incumbent();
    for (const auto& [kernel, picks] : trial) all[keys_[kernel]] = picks;
    return all;
  }

  void start_searches() {
    for (const auto& contrasts :
         stopwatch_.kernels(*incumbents_, *incumbents_, {kRoundSeconds, 2})) {
      double total = 0;
      for (const Contrast& kernel : contrasts) total += kernel.first_seconds;
      std::vector<double>& shares = shares_.emplace_back();
      for (const Contrast& kernel : contrasts)
        shares.push_back(total > 0 ? kernel.first_seconds / total : 0);
    }
    for (int kernel = 0; kernel < std::ssize(keys_); ++kernel) {
      const bool is_hot = share_of(kernel) >= kSmallestShare &&
                          !tunable_.consider(kernel, {}).value().choices.empty();
      if (is_hot) hot_.push_back(kernel);
      searches_.emplace_back(
          tunable_, kernel,
          is_hot && task_.from_plain ? plainest_picks(tunable_, kernel) : saved_[keys_[kernel]]);
    }
    outcome_.kernels = static_cast<int>(hot_.size());
    if (task_.from_plain) incumbents_ = tunable_.build(incumbents_with({}));
  }

  /// Returns whether candidates are left.
  bool run_epoch(double seconds) {
    const double search_end = task_.clock() + kSearchingPart * seconds;
    bool more = true;
    for (double round = 0; more && (round == 0 || task_.clock() + round < search_end);) {
      const double start = task_.clock();
      more = run_round();
      round = task_.clock() - start;
    }
    confirm(std::min(search_end - task_.clock(), 0.0) + (1 - kSearchingPart) * seconds);
    return more;
  }

  bool run_round() {
    task_.progress(
        cat(outcome_.candidates, " candidates tried, ", changes_.size(), " kernels saved"));
    std::vector<std::optional<Picks>> proposals(hot_.size());
    parallel_for(outcome_.kernels, available_cores(),
                 [&](int i, int /*thread*/) { proposals[i] = searches_[hot_[i]].propose(model_); });
    Trial trial;
    for (size_t i = 0; i < hot_.size(); ++i) {
      if (const std::optional<Picks>& picks = proposals[i]) trial[hot_[i]] = *picks;
    }
    if (trial.empty()) return false;
    outcome_.candidates += static_cast<int>(trial.size());
    drop_wrong(trial);
    if (!trial.empty()) measure(trial, {kRoundSeconds, 3});
    return true;
  }

  [[nodiscard]] bool is_right(const Trial& trial) const {
    return are_identical(
        results_of(*tunable_.build_exposed(incumbents_with(trial)), task_.requests), expected_);
  }

  /// Finds the candidates at fault by halving.
  void drop_wrong(Trial& trial) {
    if (trial.empty() || is_right(trial)) return;
    if (trial.size() == 1) {
      searches_[trial.begin()->first].reject(trial.begin()->second);
      ++outcome_.wrong;
      trial.clear();
      return;
    }
    Trial half;
    while (half.size() < trial.size()) half.insert(trial.extract(trial.begin()));
    drop_wrong(half);
    drop_wrong(trial);
    trial.merge(half);
  }

  /// Records and returns the logarithm of each candidate's time over its incumbent's.
  std::map<int, double> measure(const Trial& trial, Stopwatch::Effort effort) {
    const auto contrasts =
        stopwatch_.kernels(*incumbents_, *tunable_.build(incumbents_with(trial)), effort);
    std::map<int, double> ratios;
    for (const auto& [kernel, picks] : trial) {
      double weighted = 0;
      double weights = 0;
      for (size_t request = 0; request < contrasts.size(); ++request) {
        const double ratio = contrasts[request][kernel].log_ratio;
        const double weight = shares_[request][kernel] * (ratio > kKernelMargin ? kLossWeight : 1);
        weighted += weight * ratio;
        weights += weight;
      }
      searches_[kernel].record(picks, ratios[kernel] = weighted / weights, model_);
    }
    return ratios;
  }

  void confirm(double seconds) {
    Trial winners;
    for (const int kernel : hot_) {
      if (const auto picks = searches_[kernel].challenger(kKernelMargin)) winners[kernel] = *picks;
    }
    if (winners.empty()) return;
    task_.progress(cat("confirming ", winners.size(), " winners"));
    const std::map<int, double> ratios = measure(winners, {seconds / 4, 5});
    std::erase_if(winners,
                  [&](const auto& entry) { return ratios.at(entry.first) > -kKernelMargin; });
    if (winners.empty() || !is_right(winners)) return;

    const Stopwatch::Effort effort{seconds / (incumbents_ == saved_build_ ? 2 : 4), 7};
    const std::shared_ptr<Executable> build = tunable_.build(incumbents_with(winners));
    // `is_right` ran an exposed build, which has another plan, so this one is checked too.
    if (!are_identical(results_of(*build, task_.requests),
                       results_of(*incumbents_, task_.requests)))
      return;
    if (!is_a_gain(stopwatch_.requests(*incumbents_, *build, effort))) return;
    const bool beats_saved = incumbents_ == saved_build_ ||
                             is_a_gain(stopwatch_.requests(*saved_build_, *build, effort));
    incumbents_ = build;
    for (const auto& [kernel, picks] : winners) {
      searches_[kernel].set_incumbent(picks);
      speedups_[kernel] *= std::exp(-ratios.at(kernel));
    }
    if (beats_saved) save_incumbents();
  }

  void save_incumbents() {
    PicksByKernel changed;
    for (const int kernel : hot_) {
      const Picks& picks = searches_[kernel].incumbent();
      if (picks != saved_[keys_[kernel]])
        changes_[kernel] = changed[keys_[kernel]] = saved_[keys_[kernel]] = picks;
    }
    task_.save(changed);
    saved_build_ = incumbents_;
  }

  Tunable& tunable_;
  const Task& task_;
  std::vector<std::string> keys_;
  Stopwatch stopwatch_;
  std::vector<Tensor> expected_;  ///< Every kernel's results under the default schedules.
  std::vector<std::vector<double>> shares_;  ///< By request, then by kernel.
  std::vector<int> hot_;

  CostModel model_;
  std::vector<KernelSearch> searches_;      ///< One a kernel.
  std::shared_ptr<Executable> incumbents_;  ///< Built from the incumbent of each.

  PicksByKernel saved_;
  std::shared_ptr<Executable> saved_build_;
  Trial changes_;
  std::vector<double> speedups_;
  Outcome outcome_;
};

}  // namespace

Outcome tune_kernels(Tunable& tunable, const Task& task) { return Tuner(tunable, task).run(); }

}  // namespace tw::tune
