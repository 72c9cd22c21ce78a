#pragma once

#include <memory>
#include <vector>

#include "base/executable.h"
#include "runtime/program_code.h"
#include "runtime/readers.h"

namespace tw {

/// What all the routines of one request share.
struct RequestState {
  std::shared_ptr<SegmentRunner> runner;
  DeviceMemory* device = nullptr;  ///< See `ProgramCode::device_memory`.
  Sizes sizes;
  RequestStats stats;
};

/// Runs one routine. It keeps its tensors between calls, so a warm call allocates nothing.
class Frame {
 public:
  Frame(const Routine& routine, RequestState& request);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame();

  /// Points an input at a tensor, which must last until `run` returns.
  void feed(size_t input, const Tensor& tensor);
  void run();
  /// An output. It may be swapped for another tensor, whose memory the next run then reuses.
  [[nodiscard]] Tensor& result(size_t output) { return slots_[routine_.outputs[output]]; }
  /// With a device: who will read an output. It is only a hint, so a result may be on either side.
  void expect_readers(size_t output, Readers readers);

 private:
  struct StepState;
  class CountedLoop;

  void learn_sizes(std::span<const int> slots);
  void require(const RequireStep& action, const Step& step) const;
  void perform(const SegmentStep& action, const Step& step, StepState& state);
  void perform(const RequireStep& action, const Step& step, StepState& state);
  void perform(const ReadSizeStep& action, const Step& step, StepState& state);
  void perform(const LibraryStep& action, const Step& step, StepState& state);
  void perform(const LoopStep& action, const Step& step, StepState& state);
  void perform(const BranchStep& action, const Step& step, StepState& state);
  void perform(const CountedLoopStep& action, const Step& step, StepState& state);
  void finish_stacks(const LoopStep& loop, const Step& step, StepState& state, int64_t iterations);

  [[nodiscard]] Readers readers(int slot) const;
  /// Returns false, and does nothing, if the tensor had better be on the host.
  bool allocate_on_device(int slot, DType dtype, const Dims& dims);
  void with_inputs_on_host(const Step& step, FunctionRef<void()> action);
  [[nodiscard]] std::vector<Tensor> move_loop_to_device(const LoopStep& loop, const Step& step,
                                                        Frame& body);

  const Routine& routine_;
  RequestState& request_;
  std::vector<Tensor> slots_;
  std::vector<StepState> states_;
  Dims dims_;  ///< Working space.
  // With a device, for each slot: its readers within the routine, and after it.
  std::vector<Readers> own_readers_;
  std::vector<Readers> later_readers_;
};

}  // namespace tw
