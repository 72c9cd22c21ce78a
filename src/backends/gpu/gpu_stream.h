#pragma once

#include <map>
#include <memory>

#include "backends/gpu/gpu_runtime.h"

namespace tw {

/// One segment of one request.
struct GpuRequest {
  const Routine& routine;
  const Step& step;
  const Sizes& sizes;
  std::span<Tensor> slots;
  RequestStats& stats;
  std::vector<int> device_slots;  ///< Those of the step's slots that hold device tensors. Sorted.

  [[nodiscard]] const SegmentStep& action() const { return std::get<SegmentStep>(step.action); }
};

/// A queue, with the memory for one request, or one slice of a request, at a time.
///
/// Tensors of the host are packed into that memory. Device tensors are used where they are, through
/// their distance from it. Where buffers have no addresses, they are copied within the device.
class GpuStream {
 public:
  explicit GpuStream(GpuRuntime& runtime);

  /// Starts the rows from `first_row` on, as many as `sizes` has, and returns at once.
  void start(const GpuRequest& request, const Sizes& sizes, int64_t first_row);
  /// Waits for what was started, if anything was, and delivers its results.
  void finish(const GpuRequest& request);
  /// Runs one command at a time, so that each can be timed.
  void run_traced(const GpuRequest& request, Trace& trace);

 private:
  /// An argument in the table that points into a device tensor.
  struct Relocation {
    int64_t position = 0;
    int slot = 0;
    int64_t first = 0;
  };

  /// A segment's plan for the sizes that this stream met last.
  struct Binding {
    Dims key;  ///< The values of the segment's symbols, the fusion, and the device slots.
    GpuRuntime::LoadedPlan plan;
    std::map<int, VendorGemm> vendor_gemms;  ///< By the launch that each replaces.
    std::vector<Relocation> relocations;
    // Without addresses: where the device tensors are copied to, and from.
    std::vector<GpuSlot> copied_in;
    std::vector<GpuSlot> copied_out;
    int64_t table_capacity = 0;
    bool table_is_uploaded = false;
    int64_t runs = 0;
    std::function<void()> replay;  ///< Its commands, once they are recorded.
  };

  Binding& bind(const GpuRequest& request, const Sizes& sizes, BlockFusion fusion);
  void find_relocations(const GpuRequest& request, Binding& binding) const;
  void grow_for(const GpuPlan& plan);
  void update_table(const GpuRequest& request, Binding& binding);
  void prepare(const GpuRequest& request, Binding& binding, int64_t first_row);
  [[nodiscard]] std::byte* rows_of(const GpuRequest& request, int slot) const;
  [[nodiscard]] bool downloads() const;

  // These add commands for the request in flight.
  void upload(const GpuRequest& request);
  void launch(int number);
  void download(const GpuRequest& request);

  GpuRuntime& runtime_;
  Device& device_;
  std::unique_ptr<DeviceBuffer> memory_;
  std::shared_ptr<std::byte> pinned_;
  int64_t memory_bytes_ = 0;
  int64_t pinned_bytes_ = 0;
  const Binding* in_flight_ = nullptr;
  int64_t first_row_ = 0;
  std::map<int, Binding> bindings_;  ///< By segment.
  /// Last, so that it is destroyed first: that waits for the commands that use all the above.
  std::unique_ptr<DeviceQueue> queue_;
};

}  // namespace tw
