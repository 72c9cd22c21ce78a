#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/executable.h"
#include "base/function_ref.h"
#include "library/library.h"
#include "plan/plan.h"
#include "plan/ranges/outline.h"

namespace tw {

// A program is segments of kernels, joined by the steps that no static plan can hold: loops,
// branches, library calls, and learning a size from data. It is immutable.

class LoadedCode;
struct Routine;

/// A tensor that outlives a step. Each request has its own.
struct Slot {
  std::string name;  ///< For errors.
  DType dtype = DType::F32;
  Shape shape;
  /// For each axis: whether its size is a symbol that gets its value from this tensor.
  std::vector<bool> defines;
  std::optional<Tensor> constant;
};

struct SegmentStep {
  Segment segment;
  std::vector<Expr> symbols;  ///< All that its plan depends on.
  int number = 0;             ///< Among the program's segments.
};

struct RequireStep {
  Expr condition;
  std::string cause;
};

struct ReadSizeStep {
  Expr symbol;
};

struct LibraryStep {
  LibraryCall call;
  LibraryFunction function = nullptr;
  std::vector<std::shared_ptr<const Origin>> nodes;  ///< For profiles.
};

/// Inputs and outputs are ordered as for the graph's Loop and Branch.
struct LoopStep {
  std::shared_ptr<const Routine> body;
  int carried = 0;
};

struct BranchStep {
  std::shared_ptr<const Routine> if_true;
  std::shared_ptr<const Routine> if_false;
};

struct Step {
  std::variant<SegmentStep, RequireStep, ReadSizeStep, LibraryStep, LoopStep, BranchStep> action;
  std::vector<int> inputs;   ///< Slots.
  std::vector<int> outputs;  ///< Slots.
  std::string name;          ///< The model's node, for errors.
};

struct Routine {
  std::vector<Slot> slots;
  std::vector<int> inputs;
  std::vector<int> outputs;  ///< Distinct slots, each written by a step.
  std::vector<Step> steps;
};

/// Runs segments in place of the CPU's workers and arena.
class SegmentRunner {
 public:
  virtual ~SegmentRunner() = default;
  /// Reads the step's inputs from `slots`, and fills its outputs, which have their shapes already.
  virtual void run(const Routine& routine, const Step& step, const Sizes& sizes,
                   std::span<Tensor> slots, RequestStats& stats) = 0;
};

struct Program {
  Routine main;
  std::vector<KernelInfo> kernels;
  std::shared_ptr<LoadedCode> code;  ///< Keeps the kernels loaded.
  int segment_count = 0;
  std::vector<Outline> outlines;  ///< One a segment. Without them, every plan is exact.
  PlanOptions plan_options;
  /// If set, it runs the segments, and the kernels need no functions.
  std::shared_ptr<SegmentRunner> runner;
};

/// The symbols that a routine's inputs define. With no inputs, each is 1.
[[nodiscard]] Sizes sizes_of_inputs(const Routine& routine, std::span<const Tensor> inputs);

/// Whether these sizes break none of the routine's own assumptions that they decide.
[[nodiscard]] bool meets_requirements(const Routine& routine, const Sizes& sizes);

// These also visit the bodies of loops and branches.
void for_each_step(const Routine& routine, FunctionRef<void(const Step&)> body);
void for_each_segment(const Routine& routine, FunctionRef<void(const Segment&)> body);

}  // namespace tw
