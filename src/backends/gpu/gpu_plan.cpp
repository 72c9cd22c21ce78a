#include "backends/gpu/gpu_plan.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <tuple>
#include <utility>

#include "backends/source/scalar_writer.h"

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

/// All the virtual blocks of one device function, for one unit of the range plan.
struct GpuTask {
  int unit = 0;
  int function = 0;
  int64_t blocks = 0;
  std::vector<int> after;  ///< The tasks that it waits for.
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
        algorithms_(outline_.kinds.size()),
        offsets_(segment_.tensors.size()) {
    evaluate_formulas(outline_, sizes, values_);
    for (size_t kind = 0; kind < algorithms_.size(); ++kind)
      algorithms_[kind] = algorithm_of(outline_.kinds[kind].kernel);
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
  /// A kernel's algorithm for the sizes at hand.
  struct BoundAlgorithm {
    const GpuAlgorithm* algorithm = nullptr;  ///< Null if the kernel has nothing to compute.
    Dims blocks;                              ///< Of each device function.
    int64_t workspace_bytes = 0;
    bool too_large = false;
  };

  [[nodiscard]] const KernelUse& use_of(int unit) const {
    return segment_.uses[outline_.entries[unit].use];
  }
  [[nodiscard]] int entry_of(int task) const {
    return code_.functions[tasks_[task].function].entry;
  }

  /// Claiming a chunk costs several trips to memory, which many small virtual blocks should share.
  [[nodiscard]] int64_t blocks_in_chunk(int task) const {
    constexpr int64_t kChunksPerUnit = 8;  // A guess.
    const int64_t most_chunks = kChunksPerUnit * code_.target.compute_units;
    return entry_of(task) != 0 ? 1 : (tasks_[task].blocks + most_chunks - 1) / most_chunks;
  }
  [[nodiscard]] int64_t chunks(int task) const {
    return (tasks_[task].blocks + blocks_in_chunk(task) - 1) / blocks_in_chunk(task);
  }

  [[nodiscard]] BoundAlgorithm algorithm_of(int kernel) const {
    const GpuAlgorithm& algorithm = *std::ranges::find_if(
        code_.kernels[kernel], [&](const GpuAlgorithm& one) { return sizes_(one.suits) != 0; });
    BoundAlgorithm bound{&algorithm, {}, sizes_(algorithm.workspace_bytes)};
    for (const int function : algorithm.functions) {
      bound.blocks.push_back(sizes_(code_.functions[function].blocks));
      for (const Expr subscript : code_.functions[function].narrow)
        bound.too_large |= sizes_(subscript) > kLargestNarrow;
    }
    return bound.blocks.back() == 0 ? BoundAlgorithm() : bound;
  }

  void add_tasks(int unit) {
    const BoundAlgorithm& bound = algorithms_[outline_.entries[unit].kind];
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
    for (size_t i = 0; i < bound.blocks.size(); ++i) {
      GpuTask task{unit, bound.algorithm->functions[i], bound.blocks[i],
                   std::exchange(after, {static_cast<int>(tasks_.size())})};
      for (const int before : task.after) task.wave = std::max(task.wave, tasks_[before].wave + 1);
      tasks_.push_back(std::move(task));
    }
    last_tasks_.push_back(std::move(after));
  }

  void place_outside_tensors(std::span<const int> output_slots) {
    const PartPlaces* const given = context_.places;
    int64_t end = given != nullptr ? given->workspace : 0;
    const auto place_slots = [&](bool written, std::vector<GpuSlot>& slots) {
      for (size_t i = 0; given == nullptr && i < segment_.tensors.size(); ++i) {
        const SegmentTensor& tensor = segment_.tensors[i];
        if (tensor.home != SegmentTensor::Home::Slot ||
            std::ranges::binary_search(context_.device_slots, tensor.slot) ||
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
    plan_.fault_at = append_bytes(end, kFaultBytes);
    plan_.upload_end = end;
    place_slots(true, plan_.outputs);
    plan_.download_end = plan_.memory_bytes = end;
    for (size_t i = 0; i < segment_.tensors.size(); ++i) {
      const SegmentTensor& tensor = segment_.tensors[i];
      if (given != nullptr && tensor.slot >= 0) {
        offsets_[i] = given->offsets[tensor.slot];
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
      workspace_bytes[workspace] = std::max(
          workspace_bytes[workspace], algorithms_[outline_.entries[unit].kind].workspace_bytes);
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
    if (context_.fusion == BlockFusion::None || entry_of(first) != 0 || entry_of(task) != 0)
      return false;
    return context_.fusion == BlockFusion::Megakernel || tasks_[first].wave == tasks_[task].wave;
  }

  void write_launches() {
    for (size_t begin = 0, end = 0; begin < order_.size(); begin = end) {
      int64_t count = chunks(order_[end++]);
      for (; end < order_.size() && may_share_launch(order_[begin], order_[end]); ++end) {
        count += chunks(order_[end]);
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
                     .is_megakernel = tasks_[first].wave != tasks_[members.back()].wave,
                     .first_use = outline_.entries[tasks_[first].unit].use};
    std::vector<int64_t> header = {std::ssize(members),
                                   launch.is_megakernel ? counter(std::ssize(tasks_) + first) : -1};
    for (const int index : members) {
      GpuTask& task = tasks_[index];
      task.launch = static_cast<int>(plan_.launches.size());
      std::erase_if(task.after, [&](int before) { return tasks_[before].launch != task.launch; });
      header.insert(header.end(), {launch.chunks, std::ssize(table)});
      launch.chunks += chunks(index);
      const std::vector<int64_t> arguments = arguments_of(task);
      table.insert(table.end(), {task.function, counter(index), task.blocks, blocks_in_chunk(index),
                                 std::ssize(arguments), std::ssize(task.after)});
      plan_.calls.push_back({outline_.entries[task.unit].use, task.launch, std::ssize(table)});
      table.insert(table.end(), arguments.begin(), arguments.end());
      for (const int before : task.after)
        table.insert(table.end(), {counter(before), chunks(before)});
    }
    launch.header = std::ssize(table);
    table.insert(table.end(), header.begin(), header.end());
    table.push_back(launch.chunks);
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
  Dims values_;                             ///< Of the outline's formulas.
  std::vector<BoundAlgorithm> algorithms_;  ///< For each kind.
  Dims offsets_;                            ///< For each tensor outside the arena.
  Dims room_offsets_;
  Dims workspace_offsets_;
  std::vector<int> workspaces_;  ///< For each unit.
  /// For each unit: the tasks that a wait for it stands for. An empty unit passes on its own waits.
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

}  // namespace tw
