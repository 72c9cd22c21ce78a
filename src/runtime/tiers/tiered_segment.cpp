#include "runtime/tiers/tiered_segment.h"

#include <algorithm>
#include <map>

#include "base/interrupt.h"

namespace tw {

TieredSegment::TieredSegment(TierDevice& device, const Segment& segment,
                             std::span<const KernelInfo> kernels, const Sizes& sizes,
                             int64_t capacity)
    : device_(device), segment_(segment), problem_{.capacity = capacity} {
  // A guess, which leaves room for one part's weights, those of the next, and the results.
  constexpr int kPartsThatFit = 6;
  for (const SegmentTensor& tensor : segment.tensors)
    members_.push_back({.bytes = sizes(tensor.bytes)});
  const SegmentCutter cutter(segment, kernels, sizes);
  for (const Interval uses : cutter.cut_by_weights(capacity / kPartsThatFit)) {
    if (!add_parts(cutter, uses, sizes)) return;
  }
  for (Part& part : parts_) {
    for (const KernelUse& use : part.cut.segment.uses)
      part.flops += static_cast<double>(sizes(kernels[use.kernel].flops));
  }
  state_problem();
  update_rates();
  placed_ = place_greedily(problem_);
}

bool TieredSegment::is_in_place(int tensor) const {
  return device_.works_in_place() && segment_.tensors[tensor].home == SegmentTensor::Home::Slot;
}

/// Cuts the uses in two for as long as they do not fit. Returns false if a single one does not.
bool TieredSegment::add_parts(const SegmentCutter& cutter, Interval uses, const Sizes& sizes) {
  check_interrupt();
  Part& part = parts_.emplace_back(Part{cutter.part(uses)});
  part.code = device_.prepare(part.cut, sizes);
  int64_t footprint = part.code->workspace_bytes;
  for (const auto& [tensor, written] : part.cut.ports)
    footprint += is_in_place(tensor) ? 0 : tier_bytes(members_[tensor].bytes);
  if (footprint <= problem_.capacity) return true;
  parts_.pop_back();
  if (uses.size() == 1) {
    needed_bytes_ = footprint;
    obstacle_ = segment_.uses[uses.begin].name;
    return false;
  }
  const int64_t cut = cutter.narrowest_cut(uses);
  return add_parts(cutter, {uses.begin, cut}, sizes) && add_parts(cutter, {cut, uses.end}, sizes);
}

void TieredSegment::state_problem() {
  using Kind = TierTensor::Kind;
  struct Usage {
    Kind kind = Kind::Input;
    std::vector<int> parts;
    auto operator<=>(const Usage&) const = default;
  };
  std::map<int, Usage> usages;
  for (int part = 0; part < std::ssize(parts_); ++part) {
    problem_.steps.push_back({parts_[part].code->estimated_ns, parts_[part].code->workspace_bytes});
    for (const auto& [tensor, written] : parts_[part].cut.ports) {
      if (is_in_place(tensor)) continue;
      const SegmentTensor::Home home = segment_.tensors[tensor].home;
      Usage& usage = usages[tensor];
      if (home == SegmentTensor::Home::Constant) usage.kind = Kind::Weights;
      if (written) usage.kind = home == SegmentTensor::Home::Slot ? Kind::Output : Kind::Result;
      usage.parts.push_back(part);
    }
  }
  std::map<Usage, int> numbers;
  for (const auto& [tensor, usage] : usages) {
    const auto [number, added] = numbers.try_emplace(usage, bundles_.size());
    if (added) {
      bundles_.emplace_back();
      const bool written =
          !problem_.tensors.emplace_back(TierTensor{0, usage.kind}).starts_in_slow_memory();
      for (const int part : usage.parts) {
        TierStep& step = problem_.steps[part];
        (written && part == usage.parts[0] ? step.writes : step.reads).push_back(number->second);
      }
    }
    Member& member = members_[tensor];
    int64_t& bytes = problem_.tensors[member.bundle = number->second].bytes;
    member.offset = std::exchange(bytes, bytes + tier_bytes(member.bytes));
    bundles_[member.bundle].push_back(tensor);
  }
  writers_ = problem_.writers();
}

void TieredSegment::update_rates() {
  problem_.load_ns_per_byte = device_.loading.ns_per_byte();
  problem_.store_ns_per_byte = device_.storing.ns_per_byte();
  problem_.contention = device_.contention();
}

std::string TieredSegment::refine(double seconds) {
  constexpr double kNothingToGain = 1.002;  // A guess.
  double computing_ns = 0;
  for (size_t part = 0; part < parts_.size(); ++part) {
    double& ns = problem_.steps[part].compute_ns;
    if (std::isfinite(parts_[part].measured_ns)) ns = parts_[part].measured_ns;
    computing_ns += ns;
  }
  update_rates();
  const double greedy_ns = placed_.ns = time_of(problem_, placed_.plan).value();
  std::optional<PlacedTiers> solved;
  if (greedy_ns > kNothingToGain * computing_ns) solved = place_optimally(problem_, seconds);
  if (solved && solved->ns < greedy_ns) {
    placed_ = std::move(*solved);
    spill_offsets_.clear();
  }
  const auto whole = [](double ns) { return static_cast<int64_t>(ns); };
  return cat(parts_.size(), " steps in ", placed_.bytes, " of ", problem_.capacity,
             " bytes\ncomputing ", whole(computing_ns), " ns, greedy plan ", whole(greedy_ns),
             " ns, ",
             solved ? cat("integer program ", whole(placed_.ns), " ns\n") : "no integer program\n",
             print_moves(problem_, placed_.plan));
}

void TieredSegment::add_transfers(int bundle, int step, bool is_load, std::span<Tensor> slots,
                                  std::vector<TierTransfer>& transfers) const {
  for (const int index : bundles_[bundle]) {
    const SegmentTensor& tensor = segment_.tensors[index];
    const Member& member = members_[index];
    TierTransfer& transfer = transfers.emplace_back(
        TierTransfer{is_load, placed_.steps[step].offsets[bundle] + member.offset, member.bytes,
                     nullptr, spill_offsets_[bundle] + member.offset});
    if (tensor.home == SegmentTensor::Home::Slot) transfer.host = slots[tensor.slot].data();
    if (tensor.home == SegmentTensor::Home::Constant)
      transfer.host = const_cast<std::byte*>(tensor.constant.data());
  }
}

double TieredSegment::run_part(int part, int step, int64_t workspace, std::span<Tensor> slots,
                               std::span<const TierTransfer> meanwhile, RequestStats& stats) {
  PartPlaces places{workspace};
  for (const auto& [tensor, written] : parts_[part].cut.ports) {
    const Member& member = members_[tensor];
    places.offsets.push_back(
        member.bundle < 0 ? 0 : placed_.steps[step].offsets[member.bundle] + member.offset);
    places.in_place.push_back(member.bundle < 0 ? slots[segment_.tensors[tensor].slot].data()
                                                : nullptr);
  }
  const double ns = parts_[part].code->run(places, meanwhile, stats);
  parts_[part].measured_ns = std::min(parts_[part].measured_ns, ns);
  return ns;
}

void TieredSegment::run_step(int step, std::span<Tensor> slots, int64_t intact_from,
                             RequestStats& stats) {
  const int64_t start_ns = Trace::now_ns();
  const PlacedTiers::Step& places = placed_.steps[step];
  std::vector<TierTransfer> before;
  std::vector<TierTransfer> meanwhile;
  std::vector<TierTransfer> after;
  std::vector<int> recomputed;
  for (int bundle = 0; bundle < problem_.tensor_count(); ++bundle) {
    const auto [arrival, saving] = placed_.plan[step][bundle];
    const bool lost = step == 0 && arrival == Arrival::Kept && places.offsets[bundle] < intact_from;
    if (lost || arrival == Arrival::Loaded) add_transfers(bundle, step, true, slots, before);
    if (arrival == Arrival::Prefetched) add_transfers(bundle, step, true, slots, meanwhile);
    if (arrival == Arrival::Recomputed) recomputed.push_back(writers_[bundle]);
    if (saving != Saving::None)
      add_transfers(bundle, step, false, slots, saving == Saving::After ? after : meanwhile);
  }
  device_.transfer(before);
  for (size_t i = 0; i < recomputed.size(); ++i)
    run_part(recomputed[i], step, places.recomputing[i], slots, {}, stats);
  const double compute_ns = run_part(step, step, places.workspace, slots, meanwhile, stats);
  device_.transfer(after);
  if (Trace* const trace = Trace::current()) trace_step(*trace, step, start_ns, compute_ns);
}

/// A step shows as two calls: what it waited for, and then its kernels.
void TieredSegment::trace_step(Trace& trace, int step, int64_t start_ns, double compute_ns) const {
  const Part& part = parts_[step];
  const auto [group, added] = trace.first_groups.try_emplace(&part, trace.groups.size());
  if (added) {
    trace.groups.insert(trace.groups.end(), {{-1, {}, "transfers"}, {-1}});
    auto& nodes = trace.groups.back().nodes;
    for (const KernelUse& use : part.cut.segment.uses)
      nodes.insert(nodes.end(), use.nodes.begin(), use.nodes.end());
  }
  const int64_t end_ns = Trace::now_ns();
  const int64_t middle_ns = end_ns - static_cast<int64_t>(compute_ns);
  trace.calls.push_back({group->second, 0, start_ns, middle_ns});
  trace.calls.push_back({group->second + 1, 0, middle_ns, end_ns, part.flops});
}

void TieredSegment::run(std::span<Tensor> slots, int64_t intact_from, RequestStats& stats) {
  if (spill_offsets_.empty()) {
    spill_offsets_ = {0};
    for (int bundle = 0; bundle < problem_.tensor_count(); ++bundle) {
      const bool spills = problem_.tensors[bundle].kind == TierTensor::Kind::Result &&
                          std::ranges::any_of(placed_.plan, [&](const auto& moves) {
                            return moves[bundle].saving != Saving::None;
                          });
      spill_offsets_.push_back(spill_offsets_.back() +
                               (spills ? problem_.tensors[bundle].bytes : 0));
    }
  }
  if (spill_offsets_.back() > 0) device_.reserve_spill_space(spill_offsets_.back());
  for (int step = 0; step < problem_.step_count(); ++step) {
    check_interrupt();
    run_step(step, slots, intact_from, stats);
  }
}

}  // namespace tw
