#include "plan/ranges/range_plan.h"

#include <algorithm>
#include <map>
#include <utility>

namespace tw {
namespace {

template <typename T>
void add_once(std::vector<T>& list, T item) {
  if (std::ranges::find(list, item) == list.end()) list.push_back(item);
}

/// Hands out rooms by the nominal sizes of their tensors, since the real ones are not known yet.
class RoomAllocator {
 public:
  RoomAllocator(const Outline& outline, std::vector<RangePlan::Room>& rooms)
      : outline_(outline), rooms_(rooms) {}

  /// A free room that `usable` accepts, or else a new one.
  template <typename Usable>
  int take(Formula bytes, const Usable& usable) {
    constexpr int kMostLooks = 8;  // A guess. It keeps planning linear.
    const double size = outline_.nominal_values[bytes];
    // The smallest that is large enough, or else the largest, which grows.
    auto room = free_.lower_bound(size);
    if (room == free_.end() && room != free_.begin()) --room;
    int looks = 0;
    while (room != free_.end() && ++looks <= kMostLooks && !usable(room->second, room->first))
      ++room;
    if (room == free_.end() || looks > kMostLooks) {
      rooms_.push_back({{bytes}});
      return static_cast<int>(rooms_.size()) - 1;
    }
    add_once(rooms_[room->second].bytes, bytes);
    return free_.extract(room).mapped();
  }

  void give_back(int room) {
    double size = 0;
    for (const Formula bytes : rooms_[room].bytes)
      size = std::max(size, outline_.nominal_values[bytes]);
    free_.emplace(size, room);
  }

 private:
  const Outline& outline_;
  std::vector<RangePlan::Room>& rooms_;
  std::multimap<double, int> free_;  ///< By nominal size, and then in the order of their release.
};

class RangePlanner {
 public:
  RangePlanner(const Segment& segment, std::span<const KernelInfo> kernels, const Outline& outline,
               Overlap overlap)
      : segment_(segment),
        kernels_(kernels),
        outline_(outline),
        overlap_(overlap),
        tensors_(segment.tensors.size()),
        arena_(outline, plan_.arena) {
    for (int entry = 0; entry < std::ssize(outline.entries); ++entry) {
      for (const KernelUse::Operand& operand : use_of(entry).operands) {
        if (operand.tensor >= 0) tensors_[operand.tensor].last_entry = entry;
      }
    }
  }

  RangePlan run(std::span<const int> ends) {
    plan_.units.reserve(ends.size());
    for (const int end : ends) add_unit(plan_.units.empty() ? 0 : plan_.units.back().end, end);
    plan_.first_addresses.push_back(static_cast<int>(plan_.addresses.size()));
    return std::move(plan_);
  }

 private:
  struct TensorState {
    int last_entry = -1;
    int writer = -1;  ///< A unit.
    int room = -1;
    bool in_scratch = false;
    bool released = false;
  };
  /// The units that have touched a room's latest tensor, and the greatest of their depths.
  struct Tenancy {
    std::vector<int> units;
    int depth = 0;
  };

  const KernelUse& use_of(int entry) const { return segment_.uses[outline_.entries[entry].use]; }
  int current() const { return static_cast<int>(plan_.units.size()) - 1; }

  void add_unit(int begin, int end) {
    RangePlan::Unit& unit = plan_.units.emplace_back(RangePlan::Unit{begin, end});
    int depth = 0;
    for (int entry = begin; entry < end; ++entry) {
      if (end - begin > 1)
        add_once(unit.shares, outline_.kinds[outline_.entries[entry].kind].shares);
      for (const Outline::Edge& edge : outline_.entries[entry].edges) {
        if (edge.source >= begin) add_once(unit.shares, edge.shares);
      }
      for (const KernelUse::Operand& operand : use_of(entry).operands) {
        if (operand.tensor < 0 || tensors_[operand.tensor].writer < 0) continue;
        unit.waits.push_back(tensors_[operand.tensor].writer);
        depth = std::max(depth, depths_[unit.waits.back()] + 1);
      }
    }
    depths_.push_back(depth);

    RoomAllocator scratch(outline_, unit.scratch);
    buffer_rooms_.clear();
    for (int entry = begin; entry < end; ++entry) {
      add_addresses(entry, scratch);
      release(entry, true, scratch);
    }
    // Tasks of a chain run at their own pace, so none may reuse what another still reads.
    for (int entry = begin; entry < end; ++entry) release(entry, false, arena_);

    if (overlap_ == Overlap::None && current() > 0) unit.waits = {current() - 1};
    std::ranges::sort(unit.waits, std::greater());
    unit.waits.erase(std::unique(unit.waits.begin(), unit.waits.end()), unit.waits.end());
    for (const int earlier : unit.waits) plan_.units[earlier].awaited = true;
  }

  void add_addresses(int entry, RoomAllocator& scratch) {
    const KernelUse& use = use_of(entry);
    const std::vector<Formula>& buffers = outline_.kinds[outline_.entries[entry].kind].buffers;
    plan_.first_addresses.push_back(static_cast<int>(plan_.addresses.size()));
    size_t buffer = 0;
    for (size_t i = 0; i < use.operands.size(); ++i) {
      const KernelInfo::Parameter& parameter = kernels_[use.kernel].parameters[i];
      const auto [tensor, first] = use.operands[i];
      RangePlan::Address address;
      if (parameter.scratch_size.defined()) {
        address = buffer_address(buffer, buffers[buffer]);
        ++buffer;
      } else if (tensor >= 0) {
        if (parameter.written) place(tensor, scratch);
        address = tensor_address(tensor);
        address.place.offset += first;
      }
      plan_.addresses.push_back(address);
    }
  }

  /// The kernels of a unit run one after another, so their `number`th buffers share a room.
  RangePlan::Address buffer_address(size_t number, Formula bytes) {
    std::vector<RangePlan::Room>& rooms = plan_.units.back().scratch;
    if (number == buffer_rooms_.size()) {
      buffer_rooms_.push_back(static_cast<int>(rooms.size()));
      rooms.emplace_back();
    }
    add_once(rooms[buffer_rooms_[number]].bytes, bytes);
    return {{Place::kScratch}, buffer_rooms_[number], bytes};
  }

  RangePlan::Address tensor_address(int tensor) {
    const TensorState& state = tensors_[tensor];
    RangePlan::Address address{
        .room = state.room,
        .bytes = outline_.tensor_bytes[tensor],
        .source = state.writer == current() ? -1 : state.writer,
    };
    if (state.room < 0) {
      address.place = fixed_place(segment_.tensors[tensor]);
    } else if (state.in_scratch) {
      address.place = {Place::kScratch};
    } else {
      address.place = {Place::kArena};
      Tenancy& tenancy = tenancies_[state.room];
      if (tenancy.units.empty() || tenancy.units.back() != current())
        tenancy.units.push_back(current());
      tenancy.depth = std::max(tenancy.depth, depths_.back());
    }
    return address;
  }

  /// Finds a room for a tensor that is about to be written, if it needs one.
  void place(int tensor, RoomAllocator& scratch) {
    RangePlan::Unit& unit = plan_.units.back();
    TensorState& state = tensors_[tensor];
    state.writer = current();
    if (segment_.tensors[tensor].home != SegmentTensor::Home::Arena) return;
    const Formula bytes = outline_.tensor_bytes[tensor];
    state.in_scratch = unit.end - unit.begin > 1 && state.last_entry < unit.end;
    if (state.in_scratch) {
      state.room = scratch.take(bytes, [](int, double) { return true; });
      unit.scratch[state.room].by_share = true;
      return;
    }
    const bool small = outline_.nominal_values[bytes] <= kSmallTensorBytes;
    const bool may_delay = overlap_ == Overlap::None || (overlap_ == Overlap::SmallUnits && !small);
    state.room = arena_.take(bytes, [&](int room, double room_bytes) {
      // A small tensor that lives long would keep a large room from those that need it.
      if (small && room_bytes > kSmallTensorBytes) return false;
      return may_delay || tenancies_[room].depth < depths_.back();
    });
    tenancies_.resize(plan_.arena.size());
    Tenancy& tenancy = tenancies_[state.room];
    unit.waits.insert(unit.waits.end(), tenancy.units.begin(), tenancy.units.end());
    tenancy.units.clear();
    tenancy.depth = 0;
  }

  /// Frees the rooms, in scratch or in the arena, of the tensors that `entry` is the last to touch.
  void release(int entry, bool in_scratch, RoomAllocator& rooms) {
    for (const KernelUse::Operand& operand : use_of(entry).operands) {
      if (operand.tensor < 0) continue;
      TensorState& state = tensors_[operand.tensor];
      if (state.last_entry != entry || state.room < 0 || state.in_scratch != in_scratch) continue;
      if (!std::exchange(state.released, true)) rooms.give_back(state.room);
    }
  }

  const Segment& segment_;
  std::span<const KernelInfo> kernels_;
  const Outline& outline_;
  Overlap overlap_;
  RangePlan plan_;
  std::vector<TensorState> tensors_;
  std::vector<int> depths_;  ///< For each unit: the longest path of results that leads to it.
  RoomAllocator arena_;
  std::vector<Tenancy> tenancies_;  ///< For each room of the arena.
  std::vector<int> buffer_rooms_;   ///< Of the current unit.
};

}  // namespace

RangePlan make_range_plan(const Segment& segment, std::span<const KernelInfo> kernels,
                          const Outline& outline, std::span<const int> ends, Overlap overlap) {
  return RangePlanner(segment, kernels, outline, overlap).run(ends);
}

}  // namespace tw
