#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/executable.h"
#include "base/function_ref.h"
#include "expr/sizes.h"
#include "plan/segment.h"
#include "runtime/bound_call.h"

namespace tw {

// A program is segments of kernels, joined by the steps that no static plan can hold: loops,
// branches, and learning sizes from data, as some library calls do. It is immutable.

class ProgramCode;
struct OptimizedGraph;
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

/// Library calls of which none needs another. The step's inputs and outputs are all of theirs.
struct LibraryStep {
  struct Member {
    BoundCall call;
    std::vector<int> inputs;  ///< Slots, or -1 for the constants that the call holds.
    std::vector<int> outputs;
    std::vector<std::shared_ptr<const Origin>> nodes;  ///< For profiles.
  };
  std::vector<Member> members;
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

/// A Loop whose trip count is a size, and whose body is any Requires and then one segment. The
/// step's inputs and outputs are as for a LoopStep, but the body computes no flag and no counter.
struct CountedLoopStep {
  std::shared_ptr<const Routine> body;
  Expr count;
  /// For each carried value: what an iteration adds to it, or 0 if it is no counter.
  std::vector<int64_t> strides;
  /// For each output of the step: the body's output that gives it, or -1 for a counter. A carried
  /// value may share one with a stack, and is then read from the stack.
  std::vector<int> results;
};

struct Step {
  std::variant<SegmentStep, RequireStep, ReadSizeStep, LibraryStep, LoopStep, BranchStep,
               CountedLoopStep>
      action;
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

struct Program {
  Routine main;
  std::vector<KernelInfo> kernels;  ///< The compiled ones, and then those that are library calls.
  int segment_count = 0;
  /// Only for a standalone project's expected values. It is not saved.
  std::shared_ptr<const OptimizedGraph> optimized;
  std::shared_ptr<ProgramCode> code;  ///< Last, so that it is destroyed before what it refers to.
};

[[nodiscard]] int compiled_kernel_count(const Program& program);

/// The symbols that a routine's inputs define. With no inputs, each is 1.
[[nodiscard]] Sizes sizes_of_inputs(const Routine& routine, std::span<const Tensor> inputs);

/// Whether these sizes break none of the routine's own assumptions that they decide.
[[nodiscard]] bool meets_requirements(const Routine& routine, const Sizes& sizes);

// These also visit the bodies of loops and branches.
void for_each_step(const Routine& routine, FunctionRef<void(const Step&)> body);
void for_each_segment(const Routine& routine, FunctionRef<void(const Segment&)> body);

}  // namespace tw
