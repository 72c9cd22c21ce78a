#include "plan/tiers/segment_parts.h"

#include <cmath>
#include <map>
#include <set>

namespace tw {

SegmentCutter::SegmentCutter(const Segment& segment, std::span<const KernelInfo> kernels,
                             const Sizes& sizes)
    : segment_(segment),
      writers_(writers_of(segment, kernels)),
      last_users_(segment.tensors.size(), -1) {
  for (const SegmentTensor& tensor : segment.tensors) bytes_.push_back(sizes(tensor.bytes));
  for (int index = 0; index < std::ssize(segment.uses); ++index) {
    for (const auto& [tensor, first] : segment.uses[index].operands) {
      if (tensor >= 0) last_users_[tensor] = index;
    }
  }
}

std::vector<Interval> SegmentCutter::cut_by_weights(int64_t most_bytes) const {
  std::vector<Interval> runs;
  std::set<int> weights;
  int64_t bytes = 0;
  const auto add_weights = [&](const KernelUse& use) {
    const int64_t before = bytes;
    for (const auto& [tensor, first] : use.operands) {
      const bool is_weight =
          tensor >= 0 && segment_.tensors[tensor].home == SegmentTensor::Home::Constant;
      if (is_weight && weights.insert(tensor).second) bytes += bytes_[tensor];
    }
    return bytes - before;
  };
  for (int index = 0; index < std::ssize(segment_.uses); ++index) {
    // A bias or a scale is not worth a step of its own.
    constexpr int64_t kSmallWeightsRatio = 16;  // A guess.
    const bool adds_much = add_weights(segment_.uses[index]) > most_bytes / kSmallWeightsRatio;
    if (runs.empty() || (bytes > most_bytes && adds_much)) {
      runs.push_back({index, index});
      weights.clear();
      bytes = 0;
      add_weights(segment_.uses[index]);
    }
    ++runs.back().end;
  }
  return runs;
}

int64_t SegmentCutter::narrowest_cut(Interval uses) const {
  std::vector<int64_t> changes(uses.size() + 1, 0);
  for (size_t tensor = 0; tensor < bytes_.size(); ++tensor) {
    const Interval cuts = Interval{writers_[tensor] + 1, last_users_[tensor] + 1}.within(uses);
    if (writers_[tensor] < 0 || cuts.empty()) continue;
    changes[cuts.begin - uses.begin] += bytes_[tensor];
    changes[cuts.end - uses.begin] -= bytes_[tensor];
  }
  int64_t best = 1;
  double least = INFINITY;
  int64_t alive = changes[0];
  for (int64_t cut = 1; cut < uses.size(); ++cut) {
    alive += changes[cut];
    const double off_centre =
        std::abs(2.0 * static_cast<double>(cut) / static_cast<double>(uses.size()) - 1);
    const double cost = static_cast<double>(alive + 1) * (1 + off_centre);
    if (cost < least) std::tie(best, least) = std::pair(cut, cost);
  }
  return uses.begin + best;
}

SegmentPart SegmentCutter::part(Interval uses) const {
  SegmentPart part{{.batch = segment_.batch}};
  std::map<int, int> numbers;
  for (int64_t index = uses.begin; index < uses.end; ++index) {
    for (auto& [tensor, first] : part.segment.uses.emplace_back(segment_.uses[index]).operands) {
      if (tensor < 0) continue;
      const auto [number, added] = numbers.try_emplace(tensor, numbers.size());
      const int whole = std::exchange(tensor, number->second);
      if (!added) continue;
      SegmentTensor& copy = part.segment.tensors.emplace_back(segment_.tensors[whole]);
      const bool written = writers_[whole] >= uses.begin;
      if (copy.home == SegmentTensor::Home::Arena) {
        // An empty tensor may have no writer.
        if ((written && last_users_[whole] < uses.end) || bytes_[whole] == 0) continue;
        copy.home = SegmentTensor::Home::Slot;
      }
      copy.slot = static_cast<int>(part.ports.size());
      part.ports.push_back({whole, written});
    }
  }
  return part;
}

}  // namespace tw
