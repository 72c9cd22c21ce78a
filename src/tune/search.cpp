#include "tune/search.h"

#include <algorithm>
#include <limits>
#include <set>
#include <tuple>
#include <utility>

namespace tw::tune {

KernelSearch::KernelSearch(const Tunable& tunable, int kernel, const Picks& start)
    : tunable_(&tunable), kernel_(kernel) {
  std::optional<Candidate> first = tunable.consider(kernel, start);
  if (!first) first = tunable.consider(kernel, {});
  incumbent_ = first.value().picks();
  points_[incumbent_] = {first.value(), 0.0};
}

const std::vector<Picks>& KernelSearch::neighbours_of(const Picks& picks) {
  Point& point = points_.at(picks);
  if (point.neighbours) return *point.neighbours;
  std::vector<Picks>& found = point.neighbours.emplace();
  for (const Choice& choice : point.candidate.choices) {
    for (const int64_t value : choice.values) {
      if (value == choice.value) continue;
      Picks changed = picks;
      changed[choice.name] = value;
      if (points_.contains(changed)) {
        found.push_back(changed);
      } else if (const std::optional<Candidate> candidate = tunable_->consider(kernel_, changed)) {
        found.push_back(points_.try_emplace(candidate->picks(), Point{*candidate}).first->first);
      }
    }
  }
  return found;
}

std::vector<Picks> KernelSearch::fastest_first() const {
  std::multimap<double, Picks> by_time;
  for (const auto& [picks, point] : points_) {
    if (point.log_time) by_time.emplace(*point.log_time, picks);
  }
  std::vector<Picks> order;
  for (const auto& [time, picks] : by_time) order.push_back(picks);
  return order;
}

std::optional<Picks> KernelSearch::propose(const CostModel& model) {
  // Guesses.
  constexpr size_t kMostOrigins = 4;  // The fastest candidates, from which walks start.
  constexpr double kHopeless = 0.25;  // A predicted loss that is not worth measuring.
  const auto predicted = [&](const Picks& picks) {
    return model.predict(kernel_, points_.at(picks).candidate);
  };
  std::vector<Picks> origins = fastest_first();
  origins.resize(std::min(origins.size(), kMostOrigins));
  for (const Picks& origin : origins) {
    std::optional<Picks> proposal;
    double lowest = predicted(origin);
    double lowest_unmeasured = lowest + kHopeless;
    for (std::optional<Picks> next = origin; next;) {
      const Picks here = *std::exchange(next, std::nullopt);
      for (const Picks& neighbour : neighbours_of(here)) {
        const double cost = predicted(neighbour);
        if (cost < lowest) std::tie(lowest, next) = std::pair(cost, neighbour);
        if (cost < lowest_unmeasured && !points_.at(neighbour).log_time)
          std::tie(lowest_unmeasured, proposal) = std::pair(cost, neighbour);
      }
    }
    if (proposal) return proposal;
  }
  return std::nullopt;
}

void KernelSearch::record(const Picks& picks, double log_ratio, CostModel& model) {
  const Point& incumbent = points_.at(incumbent_);
  Point& point = points_.at(picks);
  point.log_time = incumbent.log_time.value() + log_ratio;
  model.learn(kernel_, incumbent.candidate, point.candidate, log_ratio);
}

void KernelSearch::reject(const Picks& picks) {
  points_.at(picks).log_time = std::numeric_limits<double>::infinity();
}

std::optional<Picks> KernelSearch::challenger(double margin) const {
  const Picks fastest = fastest_first().front();
  const double gain =
      points_.at(incumbent_).log_time.value() - points_.at(fastest).log_time.value();
  return gain > margin ? std::optional(fastest) : std::nullopt;
}

Picks plainest_picks(const Tunable& tunable, int kernel) {
  Candidate plainest = tunable.consider(kernel, {}).value();
  std::set<std::string> settled;
  const auto is_open = [&](const Choice& choice) { return !settled.contains(choice.name); };
  for (;;) {
    const auto choice = std::ranges::find_if(plainest.choices, is_open);
    if (choice == plainest.choices.end()) return plainest.picks();
    settled.insert(choice->name);
    Picks picks = plainest.picks();
    picks[choice->name] = choice->values.front();
    if (const std::optional<Candidate> legal = tunable.consider(kernel, picks)) plainest = *legal;
  }
}

}  // namespace tw::tune
