#include "runtime/tiers/tiered_runner.h"

#include <algorithm>

namespace tw {

TieredRunner::TieredRunner(Program program, int64_t budget, Observer observer)
    : program_(std::move(program)),
      budget_(budget),
      observer_(std::move(observer)),
      device_(program_.code->make_tiers(program_)) {}

void TieredRunner::start_request() {
  // The first request's copies also pay for the pool's pages.
  if (++requests_ != 2) return;
  device_->loading.restart();
  device_->storing.restart();
}

std::vector<TieredRunner::Site> TieredRunner::known_segments(const Sizes& sizes) const {
  std::vector<Site> sites;
  for (const Step& step : program_.main.steps) {
    const auto* action = std::get_if<SegmentStep>(&step.action);
    if (action != nullptr &&
        std::ranges::all_of(action->symbols, [&](Expr size) { return sizes.has(size); }))
      sites.emplace_back(&program_.main, &step);
  }
  return sites;
}

/// Tensors that a segment uses in place count against the budget too, unless they are the routine's
/// own inputs or outputs.
int64_t TieredRunner::bytes_outside_pool(Site site, const Sizes& sizes) const {
  if (!device_->works_in_place()) return 0;
  const auto& [routine, step] = site;
  int64_t bytes = 0;
  for (const SegmentTensor& tensor : std::get<SegmentStep>(step->action).segment.tensors) {
    if (tensor.home == SegmentTensor::Home::Slot &&
        std::ranges::count(routine->inputs, tensor.slot) == 0 &&
        std::ranges::count(routine->outputs, tensor.slot) == 0)
      bytes += sizes(tensor.bytes);
  }
  return bytes;
}

std::unique_ptr<TieredSegment> TieredRunner::plan(Site site, const Sizes& sizes,
                                                  int64_t budget) const {
  return std::make_unique<TieredSegment>(
      *device_, std::get<SegmentStep>(site.second->action).segment, program_.kernels, sizes,
      budget - bytes_outside_pool(site, sizes));
}

TieredRunner::Planned& TieredRunner::planned(Site site, const Sizes& sizes) {
  constexpr size_t kPlansKept = 256;  // A guess.
  const auto& action = std::get<SegmentStep>(site.second->action);
  Dims key = sizes(action.symbols);
  key.push_back(action.number);
  if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
  if (plans_.size() >= kPlansKept) plans_.clear();
  return plans_[key] = {plan(site, sizes, budget_)};
}

std::optional<double> TieredRunner::estimate(const Sizes& sizes) {
  double ns = 0;
  for (const Site& site : known_segments(sizes)) {
    const std::unique_ptr<TieredSegment> tiers = plan(site, sizes, budget_);
    if (tiers->needed_bytes() > 0) return std::nullopt;
    ns += tiers->estimated_ns();
  }
  return ns;
}

void TieredRunner::refuse(const Sizes& sizes) { refuse(known_segments(sizes), sizes); }

/// A larger budget cuts a segment elsewhere, so each need is tried before it is believed.
void TieredRunner::refuse(std::span<const Site> sites, const Sizes& sizes) const {
  constexpr int64_t kKilobyte = 1024;
  int64_t enough = budget_;
  std::string obstacle;
  for (size_t next = 0; next < sites.size();) {
    const std::unique_ptr<TieredSegment> tiers = plan(sites[next], sizes, enough);
    if (tiers->needed_bytes() == 0) {
      ++next;
      continue;
    }
    enough = (tiers->needed_bytes() + bytes_outside_pool(sites[next], sizes) + kKilobyte - 1) /
             kKilobyte * kKilobyte;
    obstacle = tiers->obstacle();
    next = 0;
  }
  throw UserError(
      cat("a memory budget of ", budget_, " bytes cannot hold the operands of ", obstacle),
      cat("the smallest that would do for these inputs is --memory-budget ", enough / kKilobyte,
          "KB"));
}

void TieredRunner::run(const Routine& routine, const Step& step, const Sizes& sizes,
                       std::span<Tensor> slots, RequestStats& stats) {
  constexpr double kSolverSeconds = 4;  // A guess.
  const Site site(&routine, &step);
  Planned& own = planned(site, sizes);
  TieredSegment& tiers = *own.tiers;
  if (tiers.needed_bytes() > 0) refuse({&site, 1}, sizes);
  if (own.first_request < 0) own.first_request = requests_;
  if (requests_ >= own.first_request + 2 && !std::exchange(own.is_refined, true)) {
    own.intact_from = INT64_MAX;
    const auto& action = std::get<SegmentStep>(step.action);
    std::string name = cat("tiers-", action.number);
    for (const int64_t size : sizes(action.symbols)) name += cat('-', size);
    observer_(name, tiers.refine(kSolverSeconds));
  }

  const int64_t outside = bytes_outside_pool(site, sizes);
  const bool resizes = tiers.pool_bytes() > pool_bytes_ || pool_bytes_ + outside > budget_;
  for (auto& [key, other] : plans_) {
    if (resizes || &other != &own)
      other.intact_from = resizes ? INT64_MAX : std::max(other.intact_from, tiers.pool_bytes());
  }
  if (resizes) {
    pool_bytes_ = -1;
    device_->allocate_pool(tiers.pool_bytes());
    pool_bytes_ = tiers.pool_bytes();
  }
  // A run that throws may not have loaded everything.
  tiers.run(slots, std::exchange(own.intact_from, INT64_MAX), stats);
  own.intact_from = 0;
  stats.arena_bytes = std::max(stats.arena_bytes, pool_bytes_ + outside);
}

}  // namespace tw
