#include "runtime/library_runner.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text_arena.h"
#include "runtime/trace_steps.h"

namespace tw {
namespace {

// Guesses.
constexpr double kLeastSharedNs = 12'000;  ///< Less work than this does not repay a launch.
constexpr double kLeastTaskNs = 10'000;
constexpr int kTasksPerWorker = 3;  ///< Estimates are rough, and a worker may come late.
constexpr int64_t kLeastSharedJoinBytes = 64 << 10;

const Tensor& input_of(const LibraryStep::Member& member, std::span<const Tensor> slots, size_t i) {
  return member.inputs[i] < 0 ? *member.call.constants[i] : slots[member.inputs[i]];
}

/// Copies all of a part's splits but its leading 0. Returns where the next part's go.
template <typename Split>
std::byte* append_splits(const Tensor& part, std::byte* to) {
  auto* next = reinterpret_cast<Split*>(to);
  const Split before = next[-1];
  for (const Split split : part.as<Split>().subspan(1)) *next++ = before + split;
  return reinterpret_cast<std::byte*>(next);
}

}  // namespace

void LibraryRunner::run(const LibraryStep& step, std::span<Tensor> slots, SegmentRunner& runner,
                        RequestStats& stats) {
  members_.resize(step.members.size());
  double total_ns = 0;
  for (size_t i = 0; i < members_.size(); ++i) {
    measure(step.members[i], slots, members_[i]);
    total_ns += members_[i].ns;
  }
  const int workers = total_ns >= kLeastSharedNs ? runner.host_workers() : 1;
  const double task_ns = std::max(total_ns / (kTasksPerWorker * workers), kLeastTaskNs);
  queue_.clear();
  for (size_t i = 0; i < members_.size(); ++i) {
    MemberState& state = members_[i];
    const library::Tasks& tasks = step.members[i].call.tasks;
    const int64_t most = workers > 1 && !tasks.joins.empty()
                             ? state.rows / std::max<int64_t>(tasks.rows_per_tile, 1)
                             : 1;
    const int64_t count = std::min<int64_t>(std::llround(state.ns / task_ns), most);
    cut(step.members[i], slots, static_cast<int>(std::max<int64_t>(count, 1)), state);
    for (Task& task : std::span(state.tasks).first(state.count)) queue_.push_back(&task);
  }

  const auto perform = [&](bool is_shared, size_t count, FunctionRef<void(int, int)> body) {
    if (is_shared && count > 1) {
      ++stats.launches;
      runner.share_out(static_cast<int>(count), body);
    } else {
      runner.SegmentRunner::share_out(static_cast<int>(count), body);
    }
  };
  if (workers > 1) std::ranges::sort(queue_, std::greater(), &Task::ns);
  Trace* const trace = Trace::current();
  TextArena* const texts = TextArena::current();
  perform(workers > 1, queue_.size(), [&](int number, int worker) {
    Task& task = *queue_[number];
    const TextArena::Use use(texts);
    if (trace != nullptr) task.timing = {.track = worker, .start_ns = Trace::now_ns()};
    try {
      task.call->run(task.inputs, task.outputs);
    } catch (...) {
      task.thrown = std::current_exception();
    }
    if (trace != nullptr) task.timing.end_ns = Trace::now_ns();
  });

  joints_.clear();
  for (size_t i = 0; i < members_.size(); ++i) finish(step.members[i], slots, members_[i]);
  int64_t bytes = 0;
  for (const Joint& joint : joints_) bytes += joint.whole->bytes();
  const size_t count = std::min<size_t>(joints_.size(), size_t{kTasksPerWorker} * workers);
  perform(bytes >= kLeastSharedJoinBytes, count, [&](int number, int /*worker*/) {
    const size_t end = joints_.size() * (number + 1) / count;
    for (size_t i = joints_.size() * number / count; i < end; ++i) fill(joints_[i]);
  });
}

void LibraryRunner::measure(const LibraryStep::Member& member, std::span<const Tensor> slots,
                            MemberState& state) {
  const BoundCall& call = member.call;
  int64_t elements = 0;
  state.rows = 1;
  for (int i = 0; i < std::ssize(member.inputs); ++i) {
    const Tensor& input = input_of(member, slots, i);
    if (call.is_cut(i)) state.rows = input.dims()[0];
    if (call.is_costly(i)) elements += input.size();
  }
  state.ns = static_cast<double>(state.rows) * call.tasks.row_ns +
             static_cast<double>(elements) * call.tasks.element_ns;
}

void LibraryRunner::cut(const LibraryStep::Member& member, std::span<Tensor> slots, int count,
                        MemberState& state) {
  if (std::ssize(state.tasks) < count) state.tasks.resize(count);
  state.count = count;
  Dims dims;
  for (int number = 0; number < count; ++number) {
    Task& task = state.tasks[number];
    task.call = &member.call;
    task.ns = state.ns / count;
    task.first_row = state.rows * number / count;
    task.thrown = nullptr;
    task.inputs.resize(member.inputs.size());
    task.outputs.resize(member.outputs.size());
    for (int i = 0; i < std::ssize(member.inputs); ++i) {
      const Tensor& whole = input_of(member, slots, i);
      if (count == 1 || !member.call.is_cut(i)) {
        point_argument(task.inputs[i], whole.dtype(), whole.dims(), whole.data());
        continue;
      }
      dims = whole.dims();
      dims[0] = state.rows * (number + 1) / count - task.first_row;
      point_argument(task.inputs[i], whole.dtype(), dims,
                     whole.data() + whole.bytes() / state.rows * task.first_row);
    }
  }
  // A call that is not cut writes into the memory of its last results.
  for (size_t i = 0; count == 1 && i < member.outputs.size(); ++i)
    std::swap(slots[member.outputs[i]], state.tasks[0].outputs[i]);
}

/// Throws the call's error, or else moves its results to their slots or notes them for joining.
void LibraryRunner::finish(const LibraryStep::Member& member, std::span<Tensor> slots,
                           MemberState& state) {
  const std::span<Task> tasks = std::span(state.tasks).first(state.count);
  for (Task& task : tasks) {
    if (task.thrown == nullptr) continue;
    try {
      std::rethrow_exception(task.thrown);
    } catch (const UserError&) {
      if (tasks.size() == 1) throw;
      cut(member, slots, 1, state);
      member.call.run(tasks[0].inputs, tasks[0].outputs);
      throw;
    }
  }
  if (Trace* const trace = Trace::current()) {
    for (Task& task : tasks) {
      for (const auto* tensors : {&task.inputs, &task.outputs}) {
        for (const Tensor& tensor : *tensors)
          task.timing.bytes += static_cast<double>(tensor.bytes());
      }
      trace_library_call(*trace, member, task.timing);
    }
  }
  for (size_t i = 0; i < member.outputs.size(); ++i) {
    Tensor& slot = slots[member.outputs[i]];
    if (tasks.size() == 1) {
      std::swap(slot, tasks[0].outputs[i]);
    } else {
      shape(joints_.emplace_back(Joint{member.call.tasks.joins[i], tasks, i, &slot}));
    }
  }
}

void LibraryRunner::shape(const Joint& joint) {
  const Tensor& first = joint.tasks[0].outputs[joint.output];
  thread_local Dims dims;
  dims = first.dims();
  for (const Task& task : joint.tasks.subspan(1)) {
    const Dims& more = task.outputs[joint.output].dims();
    TW_ASSERT(!dims.empty() && std::equal(dims.begin() + 1, dims.end(), more.begin() + 1),
              task.call->name, " gave parts that do not join");
    if (joint.how != library::Join::DenseShape)
      dims[0] += more[0] - (joint.how == library::Join::RowSplits ? 1 : 0);
  }
  joint.whole->reset(first.dtype(), dims);
}

void LibraryRunner::fill(const Joint& joint) {
  using library::Join;
  Tensor& whole = *joint.whole;
  const Tensor& first = joint.tasks[0].outputs[joint.output];
  std::byte* next = std::copy_n(first.data(), first.bytes(), whole.data());
  for (const Task& task : joint.tasks.subspan(1)) {
    const Tensor& part = task.outputs[joint.output];
    if (joint.how == Join::DenseShape) {
      const std::span<int64_t> sizes = whole.as<int64_t>();
      const std::span<const int64_t> more = part.as<int64_t>();
      for (size_t axis = 0; axis < sizes.size(); ++axis)
        sizes[axis] = axis == 0 ? sizes[0] + more[0] : std::max(sizes[axis], more[axis]);
    } else if (joint.how == Join::RowSplits) {
      next = part.dtype() == DType::I32 ? append_splits<int32_t>(part, next)
                                        : append_splits<int64_t>(part, next);
    } else {
      auto* const subscripts = reinterpret_cast<int64_t*>(next);
      next = std::copy_n(part.data(), part.bytes(), next);
      if (joint.how != Join::SparseIndices) continue;
      const int64_t rank = part.dims()[1];
      for (int64_t k = 0, size = part.size(); k < size; k += rank) subscripts[k] += task.first_row;
    }
  }
}

}  // namespace tw
