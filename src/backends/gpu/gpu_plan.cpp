#include "backends/gpu/gpu_plan.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <tuple>
#include <utility>

namespace tw {
namespace {

/// Tensors start at a line of the device's cache, and the many small inputs at a vector.
constexpr int64_t kDeviceLine = 128;
constexpr int64_t kDeviceVector = 16;

/// Returns where `bytes` more start, and moves `end` past them.
int64_t append_bytes(int64_t& end, int64_t bytes, int64_t alignment = kDeviceLine) {
  const int64_t start = (end + alignment - 1) / alignment * alignment;
  end = start + bytes;
  return start;
}

/// All the virtual blocks of one routine, for one unit of the range plan.
struct GpuTask {
  int unit = 0;
  int routine = 0;
  int64_t blocks = 0;
  std::vector<int> after;  ///< Tasks.
  int wave = 0;            ///< The longest chain of waits that leads to it.
  int launch = 0;
};

class GpuBinder {
 public:
  GpuBinder(const GpuRangePlan& range, const Sizes& sizes, const GpuPlanContext& context)
      : segment_(range.segment),
        outline_(range.outline),
        range_(range.plan),
        sizes_(sizes),
        context_(context),
        code_(context.code),
        variants_(outline_.kinds.size()),
        offsets_(segment_.tensors.size()) {
    evaluate_formulas(outline_, sizes, values_);
    for (size_t kind = 0; kind < variants_.size(); ++kind)
      variants_[kind] = variant_of(outline_.kinds[kind].kernel);
  }

  GpuPlan bind(std::span<const int> output_slots) {
    for (int unit = 0; unit < std::ssize(range_.units); ++unit) add_tasks(unit);
    order_.resize(tasks_.size());
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(
        order_, {}, [&](int task) { return std::tuple(tasks_[task].wave, entry_of(task)); });
    place_outside_tensors(output_slots);
    place_arena();
    write_launches();
    return std::move(plan_);
  }

 private:
  /// A kernel's variant for the sizes at hand.
  struct BoundVariant {
    const GpuVariant* variant = nullptr;  ///< Null if the kernel has nothing to compute.
    Dims blocks;                          ///< Of each phase.
    int64_t workspace_bytes = 0;
    bool too_large = false;
  };

  [[nodiscard]] const KernelUse& use_of(int unit) const {
    return segment_.uses[outline_.entries[unit].use];
  }
  [[nodiscard]] int entry_of(int task) const { return code_.routines[tasks_[task].routine].entry; }

  /// Taking a turn costs several trips to memory, which many small blocks should share.
  [[nodiscard]] int64_t blocks_in_turn(int task) const {
    const int64_t most_turns = int64_t{8} * code_.target.compute_units;
    return entry_of(task) != 0 ? 1 : (tasks_[task].blocks + most_turns - 1) / most_turns;
  }
  [[nodiscard]] int64_t turns(int task) const {
    return (tasks_[task].blocks + blocks_in_turn(task) - 1) / blocks_in_turn(task);
  }

  [[nodiscard]] BoundVariant variant_of(int kernel) const {
    const GpuVariant& variant = *std::ranges::find_if(
        code_.kernels[kernel], [&](const GpuVariant& one) { return sizes_(one.suits) != 0; });
    BoundVariant bound{&variant, {}, sizes_(variant.workspace_bytes)};
    for (const int routine : variant.phases) {
      bound.blocks.push_back(sizes_(code_.routines[routine].blocks));
      for (const Expr subscript : code_.routines[routine].narrow)
        bound.too_large |= sizes_(subscript) > kLargestNarrow;
    }
    return bound.blocks.back() == 0 ? BoundVariant() : bound;
  }

  void add_tasks(int unit) {
    const BoundVariant& bound = variants_[outline_.entries[unit].kind];
    if (bound.too_large) {
      throw UserError(
          cat(use_of(unit).name, ": a tensor has more elements than a GPU kernel can count"),
          "use a smaller batch, or --device cpu");
    }
    std::vector<int> after;
    for (const int earlier : range_.units[unit].waits)
      after.insert(after.end(), last_tasks_[earlier].begin(), last_tasks_[earlier].end());
    std::ranges::sort(after);
    after.erase(std::unique(after.begin(), after.end()), after.end());
    for (size_t phase = 0; phase < bound.blocks.size(); ++phase) {
      GpuTask task{unit, bound.variant->phases[phase], bound.blocks[phase],
                   std::exchange(after, {static_cast<int>(tasks_.size())})};
      for (const int before : task.after) task.wave = std::max(task.wave, tasks_[before].wave + 1);
      tasks_.push_back(std::move(task));
    }
    last_tasks_.push_back(std::move(after));
  }

  void place_outside_tensors(std::span<const int> output_slots) {
    const GpuPlaces* const given = context_.places;
    int64_t end = given != nullptr ? given->workspace : 0;
    const auto place_slots = [&](bool written, std::vector<GpuSlot>& slots) {
      for (size_t i = 0; given == nullptr && i < segment_.tensors.size(); ++i) {
        const SegmentTensor& tensor = segment_.tensors[i];
        if (tensor.home != SegmentTensor::Home::Slot ||
            (std::ranges::count(output_slots, tensor.slot) > 0) != written)
          continue;
        const int64_t bytes = values_[outline_.tensor_bytes[i]];
        offsets_[i] = append_bytes(end, bytes, bytes < kDeviceLine ? kDeviceVector : kDeviceLine);
        slots.push_back({tensor.slot, offsets_[i], bytes});
      }
    };
    place_slots(false, plan_.inputs);
    // A counter for each task, and one for each launch that a task may start.
    plan_.zeros_at = append_bytes(end, 2 * std::ssize(tasks_) * kCounterBytes);
    plan_.fault_at = append_bytes(end, sizeof(GpuFault));
    plan_.upload_end = end;
    place_slots(true, plan_.outputs);
    plan_.download_end = plan_.memory_bytes = end;
    for (size_t i = 0; i < segment_.tensors.size(); ++i) {
      const SegmentTensor& tensor = segment_.tensors[i];
      if (given != nullptr && tensor.slot >= 0) {
        offsets_[i] = given->slots[tensor.slot];
      } else if (tensor.home == SegmentTensor::Home::Constant) {
        offsets_[i] = context_.constants.offset_of(tensor.constant);
      }
    }
  }

  /// A room of the arena that a unit writes, or -1.
  [[nodiscard]] int room_written_by(int unit) const {
    for (const RangePlan::Address& address : range_.addresses_of(unit)) {
      if (address.place.base == Place::kArena && address.source < 0) return address.room;
    }
    return -1;
  }

  /// Units that write the same room never overlap, so they share a workspace too.
  void place_arena() {
    Dims workspace_bytes(range_.arena.size(), 0);
    for (int unit = 0; unit < std::ssize(range_.units); ++unit) {
      int workspace = room_written_by(unit);
      if (workspace < 0) {
        workspace = static_cast<int>(workspace_bytes.size());
        workspace_bytes.push_back(0);
      }
      workspace_bytes[workspace] = std::max(workspace_bytes[workspace],
                                            variants_[outline_.entries[unit].kind].workspace_bytes);
      workspaces_.push_back(workspace);
    }
    const auto place = [&](int64_t bytes) {
      return bytes > 0 ? append_bytes(plan_.memory_bytes, bytes) : 0;
    };
    for (const RangePlan::Room& room : range_.arena)
      room_offsets_.push_back(place(room.size(values_)));
    for (const int64_t bytes : workspace_bytes) workspace_offsets_.push_back(place(bytes));
  }

  [[nodiscard]] bool may_share_launch(int first, int task) const {
    if (context_.fusion == BlockFusion::None || entry_of(first) != entry_of(task)) return false;
    return context_.fusion == BlockFusion::Persistent || tasks_[first].wave == tasks_[task].wave;
  }

  void write_launches() {
    for (size_t begin = 0, end = 0; begin < order_.size(); begin = end) {
      int64_t count = turns(order_[end++]);
      for (; end < order_.size() && may_share_launch(order_[begin], order_[end]); ++end) {
        count += turns(order_[end]);
        if (count > kLargestNarrow) break;
      }
      write_launch(std::span(order_).subspan(begin, end - begin));
    }
  }

  [[nodiscard]] int64_t counter(int64_t number) const {
    return plan_.zeros_at + number * kCounterBytes;
  }

  void write_launch(std::span<const int> members) {
    std::vector<int64_t>& table = plan_.table;
    const int first = members.front();
    GpuLaunch launch{.entry = entry_of(first),
                     .persistent = tasks_[first].wave != tasks_[members.back()].wave,
                     .first_use = outline_.entries[tasks_[first].unit].use};
    std::vector<int64_t> header = {std::ssize(members),
                                   launch.persistent ? counter(std::ssize(tasks_) + first) : -1};
    for (const int index : members) {
      GpuTask& task = tasks_[index];
      task.launch = static_cast<int>(plan_.launches.size());
      std::erase_if(task.after, [&](int before) { return tasks_[before].launch != task.launch; });
      header.insert(header.end(), {launch.turns, std::ssize(table)});
      launch.turns += turns(index);
      const std::vector<int64_t> arguments = arguments_of(task);
      table.insert(table.end(), {task.routine, counter(index), task.blocks, blocks_in_turn(index),
                                 std::ssize(arguments), std::ssize(task.after)});
      table.insert(table.end(), arguments.begin(), arguments.end());
      for (const int before : task.after)
        table.insert(table.end(), {counter(before), turns(before)});
    }
    launch.header = std::ssize(table);
    table.insert(table.end(), header.begin(), header.end());
    table.push_back(launch.turns);
    plan_.launches.push_back(launch);
  }

  [[nodiscard]] std::vector<int64_t> arguments_of(const GpuTask& task) const {
    const KernelUse& use = use_of(task.unit);
    std::vector<int64_t> arguments;
    for (size_t i = 0; i < use.operands.size(); ++i) {
      const auto [tensor, first] = use.operands[i];
      const RangePlan::Address& address = range_.addresses_of(task.unit)[i];
      const bool in_arena = address.place.base == Place::kArena;
      arguments.push_back(
          tensor < 0 ? 0 : first + (in_arena ? room_offsets_[address.room] : offsets_[tensor]));
    }
    for (const Formula size : outline_.kinds[outline_.entries[task.unit].kind].scalars)
      arguments.push_back(values_[size]);
    arguments.insert(arguments.end(), {workspace_offsets_[workspaces_[task.unit]], plan_.fault_at});
    return arguments;
  }

  static constexpr int64_t kCounterBytes = 4;

  const Segment& segment_;
  const Outline& outline_;
  const RangePlan& range_;
  const Sizes& sizes_;
  const GpuPlanContext& context_;
  const GpuCode& code_;
  Dims values_;                         ///< Of the outline's formulas.
  std::vector<BoundVariant> variants_;  ///< For each kind.
  Dims offsets_;                        ///< For each tensor outside the arena.
  Dims room_offsets_;
  Dims workspace_offsets_;
  std::vector<int> workspaces_;  ///< For each unit.
  /// For each unit: what a wait for it means. An empty unit passes on its own waits.
  std::vector<std::vector<int>> last_tasks_;
  std::vector<GpuTask> tasks_;
  std::vector<int> order_;  ///< The tasks, wave by wave.
  GpuPlan plan_;
};

}  // namespace

GpuRangePlan::GpuRangePlan(const Segment& segment, std::span<const KernelInfo> kernels)
    : segment(segment), outline(outline_segment(segment, kernels, UseOrder::BreadthFirst)) {
  std::vector<int> ends(segment.uses.size());
  std::iota(ends.begin(), ends.end(), 1);
  plan = make_range_plan(segment, kernels, outline, ends, Overlap::All);
  if (std::getenv("TILEWRIGHT_CHECK_PLANS") != nullptr)
    check_range_plan(plan, segment, kernels, outline);
}

GpuPlan bind_gpu_plan(const GpuRangePlan& range, std::span<const int> output_slots,
                      const Sizes& sizes, const GpuPlanContext& context) {
  return GpuBinder(range, sizes, context).bind(output_slots);
}

void throw_if_faulted(const GpuCode& code, const std::byte* record) {
  GpuFault found;
  std::memcpy(&found, record, sizeof found);
  if (found.check == 0) return;
  const Expr check = code.checks.at(found.check - 1);
  const Fault& fault = found.fault;
  throw check_failure(check.op(), check.name(), fault.value, fault.lowest, fault.extent,
                      fault.position);
}

}  // namespace tw
