#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/program.h"

namespace tw {

class Blobs;
class DeviceMemory;
class TierDevice;

/// Runs segments for one request at a time.
class SegmentRunner {
 public:
  virtual ~SegmentRunner() = default;
  /// Reads the step's inputs from `slots`, and fills its outputs, which have their shapes already.
  virtual void run(const Routine& routine, const Step& step, const Sizes& sizes,
                   std::span<Tensor> slots, RequestStats& stats) = 0;

  /// Runs the step `count` times with the same sizes. Before each run it calls `prepare`, which may
  /// point slots at other memory of the same shapes, and may throw.
  virtual void repeat(const Routine& routine, const Step& step, const Sizes& sizes,
                      std::span<Tensor> slots, RequestStats& stats, int64_t count,
                      FunctionRef<void()> prepare) {
    for (int64_t done = 0; done < count; ++done) {
      prepare();
      run(routine, step, sizes, slots, stats);
    }
  }

  /// The threads of the host that `share_out` has.
  [[nodiscard]] virtual int host_workers() const { return 1; }

  /// Calls `body` once for each task below `count`, starting them in order, in one launch of the
  /// host's workers. `body` must not throw.
  virtual void share_out(int count, FunctionRef<void(int task, int worker)> body) {
    for (int task = 0; task < count; ++task) body(task, 0);
  }
};

/// A program as a .twm file holds it.
struct SavedCode {
  std::string target;
  std::string bytes;
};

/// A standalone project is for one request's sizes.
struct ExportRequest {
  Sizes sizes;
  bool sizes_are_given = false;  ///< Otherwise every open size is 1.
  bool has_variables = false;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  std::string directory;  ///< Empty: build what can be built here, and write nothing.
  /// The inputs from which the project's expected values are computed, if it is to have any.
  std::optional<std::vector<Tensor>> check_inputs;
  std::function<void(const std::string&)> notice = [](const std::string&) {};
};

/// What the user is told of an export.
struct ExportReport {
  std::vector<std::vector<std::string>> table;
  std::string text;
};

/// What a back end has made of a program's segments. It serves one loaded program, from any number
/// of threads. A back end overrides those of the optional calls that its Abilities promise.
class ProgramCode {
 public:
  virtual ~ProgramCode() = default;

  /// Each request in flight has a runner, which later requests reuse. `program` outlives it.
  [[nodiscard]] virtual std::shared_ptr<SegmentRunner> make_runner(const Program& program) = 0;

  /// Whether it can run now, in this process, with no device to open and nothing more to build.
  [[nodiscard]] virtual bool is_native() const { return false; }

  /// Where tensors can stay between segments, if that is not the host. Its runners then take
  /// device tensors in any slot. It lasts as long as this code. May throw UserError.
  [[nodiscard]] virtual DeviceMemory* device_memory() { return nullptr; }

  [[nodiscard]] virtual std::unique_ptr<TierDevice> make_tiers(const Program& program);
  [[nodiscard]] virtual SavedCode encode(const Program& program, Blobs& blobs) const;
  [[nodiscard]] virtual ExportReport export_project(const Program& program,
                                                    const ExportRequest& request) const;
};

/// Code that keeps nothing for each request, and so is its own runner. `run` must be thread-safe.
class SharedRunner : public ProgramCode, public SegmentRunner {
 public:
  [[nodiscard]] std::shared_ptr<SegmentRunner> make_runner(const Program& /*program*/) final {
    return {std::shared_ptr<void>(), this};
  }
};

}  // namespace tw
