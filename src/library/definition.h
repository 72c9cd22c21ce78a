#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "library/library.h"

namespace tw::library {

// A library function runs on any worker, beside kernels and other calls. So it keeps nothing
// between calls but working space that is `thread_local`.
//
// If its rows are independent it says so in `Tasks`, and is then called on some rows at a time,
// with tensors that hold only those. It cannot tell this from a smaller request. Its errors need no
// care either: a call that fails is repeated on all its rows, and that error is the one reported.
//
// To be cut some other way (by columns, by trees, by blocks of items), make those the rows: take
// `0, 1, 2...` as the one input that is cut, and give a row of results for each.

/// How the results of consecutive runs of rows make up an output whose size comes from data.
enum class Join : uint8_t {
  Concatenate,    ///< Along the first axis.
  SparseIndices,  ///< I64 [entries, rank]. The same, but column 0 counts rows.
  DenseShape,     ///< I64 [rank]: the sum of the first sizes, and the largest of each other one.
  RowSplits,      ///< I32 or I64 [rows + 1], from 0: where each row starts among the values.
};

/// How a call may be cut into tasks, and what it costs. Only its speed may depend on the cut.
struct Tasks {
  /// Its rows are the positions on this many leading axes, which all inputs that are cut have in
  /// common. A task's tensors keep their ranks: `[rows, 1, ..., the other axes]`. With 0 the call
  /// is one task.
  int row_axes = 0;
  /// The inputs that every task sees whole, such as tables. At least one input must be cut.
  std::vector<int> whole_inputs;
  /// One for each output, if any has a size that comes from data; without them such a call is one
  /// task. The outputs of any other call must have the row axes, and are written in place.
  std::vector<Join> joins;
  int64_t rows_per_tile = 1;  ///< Fewer rows than this in a task run poorly.

  // One worker's time is about `rows * row_ns + elements * element_ns`.
  double row_ns = 0;
  double element_ns = 5;  ///< A guess.
  int costly_input = -1;  ///< Whose elements count. With -1, those of all that are not constants.
};

/// The shape of each input as the compiler knows it, with -1 for an open size.
using InputShapes = std::span<const Dims>;
using TasksFunction = Tasks (*)(const LibraryCall&, InputShapes);

/// For a function that works element by element on inputs of one shape, in about `kNs` each.
template <int kNs>
Tasks by_elements(const LibraryCall& /*call*/, InputShapes shapes) {
  return {.row_axes = static_cast<int>(shapes[0].size()), .element_ns = kNs, .costly_input = 0};
}

/// For one that takes the last `kAxes` axes of its inputs together, in about `kNs` an element.
template <int kAxes, int kNs>
Tasks by_leading_axes(const LibraryCall& /*call*/, InputShapes shapes) {
  return {.row_axes = static_cast<int>(shapes[0].size()) - kAxes, .element_ns = kNs};
}

/// A function with state that is costly to make, such as a compiled pattern. See `prepared`.
class Prepared {
 public:
  virtual ~Prepared() = default;
  /// As a LibraryFunction, with all the inputs. Many threads call it at once.
  virtual void run(const LibraryCall& call, Inputs inputs, Outputs outputs) const = 0;
};

/// A row of the table in library.cpp.
struct Definition {
  Definition(LibraryFunction function, TasksFunction tasks = nullptr)
      : function(function), tasks(tasks) {}

  LibraryFunction function;
  TasksFunction tasks;  ///< If null, the defaults of Tasks.
  std::unique_ptr<const Prepared> (*prepare)(const LibraryCall&, Inputs) = nullptr;
  int prepared_inputs = 0;
};

/// Defines a function as a subclass of Prepared, whose constructor takes the call and its first
/// `kInputs` inputs. If those are constants, a loaded program makes one object and keeps it, and
/// their elements outlive it. Otherwise each call makes its own. They must be `whole_inputs`.
template <typename State, int kInputs = 0>
Definition prepared(TasksFunction tasks = nullptr) {
  Definition definition(
      [](const LibraryCall& call, Inputs inputs, Outputs outputs) {
        State(call, inputs.first(kInputs)).run(call, inputs, outputs);
      },
      tasks);
  definition.prepare = [](const LibraryCall& call,
                          Inputs inputs) -> std::unique_ptr<const Prepared> {
    return std::make_unique<const State>(call, inputs);
  };
  definition.prepared_inputs = kInputs;
  return definition;
}

/// The definition with this name, or null.
[[nodiscard]] const Definition* find_definition(std::string_view name);

}  // namespace tw::library
