#include "plan/gpu_plan.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>
#include <tuple>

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

/// All the virtual blocks of one routine, for one use of a kernel.
struct GpuTask {
  int use = 0;
  int routine = 0;
  int64_t blocks = 0;
  int workspace = 0;         ///< A region.
  std::vector<int> regions;  ///< All that it reads or writes.
  std::set<int> after;       ///< Tasks.
  int wave = 0;              ///< The longest chain of results that leads to it.
  int launch = 0;
};

/// A tensor of the segment, or a workspace.
struct GpuRegion {
  int64_t bytes = 0;
  bool in_arena = true;
  int64_t offset = -1;
  int writer = -1;
  int last_wave = 0;
  std::vector<int> users;
};

class GpuPlanner {
 public:
  GpuPlanner(const Segment& segment, const Sizes& sizes, const GpuPlanContext& context)
      : segment_(segment), sizes_(sizes), context_(context), code_(context.code) {}

  GpuPlan plan(std::span<const int> output_slots) {
    for (const SegmentTensor& tensor : segment_.tensors)
      regions_.push_back({sizes_(tensor.bytes), tensor.home == SegmentTensor::Home::Arena});
    for (int use = 0; use < std::ssize(segment_.uses); ++use) add_tasks(use);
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
  [[nodiscard]] int entry_of(int task) const { return code_.routines[tasks_[task].routine].entry; }

  /// Taking a turn costs several trips to memory, which many small blocks should share.
  [[nodiscard]] int64_t blocks_in_turn(int task) const {
    const int64_t most_turns = int64_t{8} * code_.target.compute_units;
    return entry_of(task) != 0 ? 1 : (tasks_[task].blocks + most_turns - 1) / most_turns;
  }
  [[nodiscard]] int64_t turns(int task) const {
    return (tasks_[task].blocks + blocks_in_turn(task) - 1) / blocks_in_turn(task);
  }

  /// Null if the kernel has nothing to compute.
  const GpuVariant* variant_of(const KernelUse& use) {
    const auto [entry, added] = variants_.try_emplace(use.kernel);
    if (!added) return entry->second;
    const GpuVariant& variant = *std::ranges::find_if(
        code_.kernels[use.kernel], [&](const GpuVariant& one) { return sizes_(one.suits) != 0; });
    if (sizes_(code_.routines[variant.phases.back()].blocks) == 0) return nullptr;
    for (const int routine : variant.phases) {
      for (const Expr bound : code_.routines[routine].narrow) {
        if (sizes_(bound) <= kLargestNarrow) continue;
        throw UserError(cat(use.name, ": a tensor has more elements than a GPU kernel can count"),
                        "use a smaller batch, or --device cpu");
      }
    }
    return entry->second = &variant;
  }

  void add_tasks(int index) {
    const KernelUse& use = segment_.uses[index];
    const GpuVariant* variant = variant_of(use);
    if (variant == nullptr) return;
    GpuTask task{.use = index, .workspace = static_cast<int>(regions_.size())};
    regions_.push_back({sizes_(variant->workspace_bytes)});
    task.regions.push_back(task.workspace);
    for (const KernelUse::Operand& operand : use.operands) {
      if (operand.tensor < 0) continue;
      task.regions.push_back(operand.tensor);
      if (const int writer = regions_[operand.tensor].writer; writer >= 0)
        task.after.insert(writer);
    }
    int self = 0;
    for (const int routine : variant->phases) {
      self = static_cast<int>(tasks_.size());
      task.routine = routine;
      task.blocks = sizes_(code_.routines[routine].blocks);
      for (const int before : task.after) task.wave = std::max(task.wave, tasks_[before].wave + 1);
      for (const int region : task.regions) {
        regions_[region].users.push_back(self);
        regions_[region].last_wave = std::max(regions_[region].last_wave, task.wave);
      }
      tasks_.push_back(task);
      task.after = {self};
    }
    for (size_t i = 0; i < use.operands.size(); ++i) {
      if (use.operands[i].tensor >= 0 && context_.kernels[use.kernel].parameters[i].written)
        regions_[use.operands[i].tensor].writer = self;
    }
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
        const int64_t bytes = regions_[i].bytes;
        regions_[i].offset =
            append_bytes(end, bytes, bytes < kDeviceLine ? kDeviceVector : kDeviceLine);
        slots.push_back({tensor.slot, regions_[i].offset, bytes});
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
        regions_[i].offset = given->slots[tensor.slot];
      } else if (tensor.home == SegmentTensor::Home::Constant) {
        regions_[i].offset = context_.constants.offset_of(tensor.constant);
      }
    }
  }

  /// The arena is a list of rooms. A region takes the smallest that was left in an earlier wave.
  void place_arena() {
    struct Room {
      int64_t bytes = 0;
      int tenant = 0;
    };
    std::vector<Room> rooms;
    for (const int index : order_) {
      GpuTask& task = tasks_[index];
      for (const int number : task.regions) {
        GpuRegion& region = regions_[number];
        if (!region.in_arena || region.offset >= 0) continue;
        region.offset = 0;
        if (region.bytes == 0) continue;
        Room* best = nullptr;
        for (Room& room : rooms) {
          const bool fits =
              room.bytes >= region.bytes && regions_[room.tenant].last_wave < task.wave;
          if (fits && (best == nullptr || room.bytes < best->bytes)) best = &room;
        }
        if (best == nullptr) {
          region.offset = append_bytes(plan_.memory_bytes, region.bytes);
          rooms.push_back({region.bytes, number});
          continue;
        }
        const GpuRegion& before = regions_[best->tenant];
        task.after.insert(before.users.begin(), before.users.end());
        region.offset = before.offset;
        best->tenant = number;
      }
    }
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
                     .first_use = tasks_[first].use};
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
    const KernelUse& use = segment_.uses[task.use];
    std::vector<int64_t> arguments = sizes_(context_.kernels[use.kernel].sizes);
    arguments.insert(arguments.begin(), use.operands.size(), 0);
    std::ranges::transform(use.operands, arguments.begin(), [&](const KernelUse::Operand& operand) {
      return operand.tensor < 0 ? 0 : regions_[operand.tensor].offset + operand.first;
    });
    arguments.insert(arguments.end(), {regions_[task.workspace].offset, plan_.fault_at});
    return arguments;
  }

  static constexpr int64_t kCounterBytes = 4;

  const Segment& segment_;
  const Sizes& sizes_;
  const GpuPlanContext& context_;
  const GpuCode& code_;
  std::map<int, const GpuVariant*> variants_;
  std::vector<GpuRegion> regions_;  ///< The segment's tensors come first.
  std::vector<GpuTask> tasks_;
  std::vector<int> order_;  ///< The tasks, wave by wave.
  GpuPlan plan_;
};

}  // namespace

GpuPlan make_gpu_plan(const Segment& segment, std::span<const int> output_slots, const Sizes& sizes,
                      const GpuPlanContext& context) {
  return GpuPlanner(segment, sizes, context).plan(output_slots);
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
