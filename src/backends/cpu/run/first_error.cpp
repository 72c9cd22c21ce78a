#include "backends/cpu/run/first_error.h"

#include <bit>

#include "base/interrupt.h"
#include "plan/sized_segment.h"
#include "runtime/library_kernel.h"

namespace tw {
namespace {

/// Runs a segment's kernels on the calling thread, with an allocation for each tensor.
class Replay {
 public:
  Replay(const SizedSegment& sized, std::span<const uintptr_t> bases)
      : sized_(sized), bases_(bases), tensors_(sized.segment.tensors.size()) {}

  /// Throws the use's error, if it has one. Returns false if the machine lacks the memory.
  bool run(int use) {
    std::vector<void*> buffers;
    try {
      buffers = buffers_of(use);
    } catch (const UserError&) {
      return false;
    }
    const KernelInfo& kernel = sized_.kernel(use);
    sized_.for_each_box(sized_.whole(use), [&](std::span<const Interval> box) {
      Dims scalars;
      for (const Interval& side : box) scalars.insert(scalars.end(), {side.begin, side.end});
      for (const Expr size : kernel.sizes) scalars.push_back(sized_.sizes(size));
      if (kernel.library != nullptr) return kernel.library->run(buffers.data(), scalars.data());
      Fault fault;
      const int check = kernel.function(buffers.data(), scalars.data(), &fault);
      if (check == 0) return;
      const Expr failed = kernel.checks[check - 1];
      throw check_failure(failed.op(), failed.name(), fault.value, fault.lowest, fault.extent,
                          fault.position);
    });
    scratch_.clear();
    for (const auto& [tensor, first] : sized_.segment.uses[use].operands) {
      if (tensor >= 0 && (sized_.readers(tensor).empty() || sized_.readers(tensor).back() == use))
        tensors_[tensor] = nullptr;
    }
    return true;
  }

 private:
  std::vector<void*> buffers_of(int use) {
    std::vector<void*> buffers;
    for (const auto& [tensor, first] : sized_.segment.uses[use].operands) {
      const KernelInfo::Parameter& parameter = sized_.kernel(use).parameters[buffers.size()];
      uintptr_t address = 0;
      if (parameter.scratch_size.defined()) {
        const int64_t bytes = sized_.sizes(parameter.scratch_size) * parameter.element_bytes;
        scratch_.push_back(allocate_bytes(whole_lines(bytes)));
        address = reinterpret_cast<uintptr_t>(scratch_.back().get());
      } else if (sized_.in_arena(tensor)) {
        if (!tensors_[tensor]) tensors_[tensor] = allocate_bytes(whole_lines(sized_.bytes(tensor)));
        address = reinterpret_cast<uintptr_t>(tensors_[tensor].get());
      } else if (tensor >= 0) {
        const Place place = fixed_place(sized_.segment.tensors[tensor]);
        address = bases_[place.base] + place.offset;
      }
      buffers.push_back(std::bit_cast<void*>(address + first));
    }
    return buffers;
  }

  const SizedSegment& sized_;
  std::span<const uintptr_t> bases_;
  std::vector<std::shared_ptr<std::byte>> tensors_;  ///< Those of the arena that are alive.
  std::vector<std::shared_ptr<std::byte>> scratch_;
};

}  // namespace

void throw_first_error(const KernelFailure& failure, const Plan& plan, const Segment& segment,
                       std::span<const KernelInfo> kernels, const Sizes& sizes,
                       std::span<const uintptr_t> bases) {
  try {
    if (failure.thrown != nullptr) std::rethrow_exception(failure.thrown);
  } catch (const UserError&) {
    // Only bad data is worth a search. An interruption or a bug goes on its way.
  }
  const SizedSegment sized(segment, kernels, sizes);
  Replay replay(sized, bases);
  for (const int use : sized.uses()) {
    check_interrupt();
    if (use > plan.calls[failure.call].use || !replay.run(use)) break;
  }
  if (failure.thrown != nullptr) std::rethrow_exception(failure.thrown);
  throw failure.as_error(plan, segment, kernels);
}

}  // namespace tw
