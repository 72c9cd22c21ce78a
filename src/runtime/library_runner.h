#pragma once

#include <exception>
#include <vector>

#include "base/trace.h"
#include "runtime/program_code.h"

namespace tw {

/// Runs one LibraryStep, request after request, and keeps its tensors in between.
///
/// The calls run side by side, the longest first. A long one is cut by rows, if it says how its
/// results join. Whoever runs what, the error is that of the first call that fails, on all its
/// rows.
class LibraryRunner {
 public:
  void run(const LibraryStep& step, std::span<Tensor> slots, SegmentRunner& runner,
           RequestStats& stats);

 private:
  /// A call on some of its rows.
  struct Task {
    const BoundCall* call = nullptr;
    double ns = 0;
    int64_t first_row = 0;
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    std::exception_ptr thrown;
    Trace::Call timing;
  };
  struct MemberState {
    std::vector<Task> tasks;  ///< Those past `count` only keep their memory.
    int count = 0;
    int64_t rows = 1;
    double ns = 0;
  };
  /// An output of a call that was cut.
  struct Joint {
    library::Join how;
    std::span<const Task> tasks;
    size_t output;
    Tensor* whole;
  };

  static void measure(const LibraryStep::Member& member, std::span<const Tensor> slots,
                      MemberState& state);
  static void cut(const LibraryStep::Member& member, std::span<Tensor> slots, int count,
                  MemberState& state);
  void finish(const LibraryStep::Member& member, std::span<Tensor> slots, MemberState& state);
  static void shape(const Joint& joint);
  static void fill(const Joint& joint);

  std::vector<MemberState> members_;
  std::vector<Task*> queue_;
  std::vector<Joint> joints_;
};

}  // namespace tw
