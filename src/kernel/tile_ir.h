#pragma once

#include <string>
#include <vector>

#include "base/dots.h"
#include "base/function_ref.h"
#include "expr/index.h"
#include "graph/graph.h"
#include "graph/shortcut.h"
#include "graph/shortlist.h"

namespace tw {

// The tile IR says what a kernel computes on any box of its grid, and where each value lives, but
// not in which order. It names no tensor, so equal kernels compare equal and are compiled once.

enum class Scope : uint8_t {
  Input,
  Weights,  ///< An input whose elements are known at compile time.
  Output,
  Scratch,   ///< One row of an intermediate result, in the worker's private memory.
  Stack,     ///< A tile of accumulators that wait for their epilogue.
  Register,  ///< One scalar or vector.
};

/// The products of two numbers from this to its reciprocal, and of their bfloat16 parts, are
/// normal.
inline constexpr float kLeastModerate = 0x1p-50F;

/// A flat array. A Load in a kernel names a buffer and has one subscript. One of a wider type than
/// its buffer's reads several elements as a word.
struct Buffer {
  DType dtype = DType::F32;
  Scope scope = Scope::Input;
  Expr size;  ///< Elements, for the scopes that the kernel owns.
  /// A whole vector may be read wherever its first lane may.
  bool padded = false;
  /// These are float weights, known to be zero or between `kLeastModerate` and its reciprocal.
  bool is_moderate = false;
  /// These are weights that have left the caches by the time that they are read again.
  bool is_cold = false;

  /// Whether the caller passes its address.
  [[nodiscard]] bool is_parameter() const { return scope <= Scope::Scratch; }
  bool operator==(const Buffer&) const = default;
};

/// The buffer number under which a store's value reads its stage's reduction.
inline constexpr int kAccumulator = -1;

struct Store {
  int buffer = 0;
  Expr offset;
  Expr value;

  bool operator==(const Store&) const = default;
};

enum class StageKind : uint8_t {
  Map,
  Reduce,
  Contract,  ///< A GEMM: a sum of `a * b`, where only `b` varies along the last output axis.
  /// An online softmax (graph/online_softmax.h). Its axes are a row's, the column, the key and the
  /// depth. Its reduction is a tuple, whose parts the stores read by these subscripts.
  Softmax,
};
enum SoftmaxPart : uint8_t { kSumPart, kMaximumPart, kTotalPart };

/// For every point of the output axes: reduce `term` over the other axes, then do the stores.
/// Variable `n` runs over `extents[n]`.
struct Stage {
  StageKind kind = StageKind::Map;
  Shape extents;
  int output_axes = 0;
  Reducer reducer = Reducer::None;
  Expr term;
  std::vector<Store> stores;
  /// For the planner: loads that cover all that the stage reads, and stay inside their buffers
  /// even where a guard turns the real read off.
  std::vector<Expr> reads;

  /// If set, the factors of `term` are words, and their product is this instruction's.
  const DotInstruction* dot = nullptr;
  /// With `dot`, the last axis may be a block. Its sum then starts from the first of these, and
  /// joins a float32 total after it is multiplied by the second.
  Expr block_start;
  Expr block_scale;
  /// Computes a GEMM of many rows: in place of `dot`, or else on the bfloat16 parts of float32.
  const DotInstruction* matrix = nullptr;

  // Of a Softmax, whose `term` is that of its first product.
  Expr score;
  Expr value;
  bool drops_nan = false;

  [[nodiscard]] int axes() const { return static_cast<int>(extents.size()); }
  /// The points of the output axes, and the terms that each of them reduces.
  [[nodiscard]] Expr points() const { return product(std::span(extents).first(output_axes)); }
  [[nodiscard]] Expr terms() const { return product(std::span(extents).subspan(output_axes)); }
  /// Replaces every expression in the stage.
  void change_exprs(FunctionRef<Expr(Expr)> change);
  /// The term, the offset and value of each store, and the optional parts above.
  [[nodiscard]] std::vector<Expr> exprs() const;
  bool operator==(const Stage&) const = default;
};

[[nodiscard]] std::optional<Shortcut> find_shortcut(const Stage& stage);

/// For a sum with a shortcut, the map that computes the shortcut's value; otherwise the stage
/// itself. The full sum is rarely needed, so tiles, schedules and costs ignore it.
[[nodiscard]] Stage usual_case(const Stage& stage);

/// The tile of a GEMM's result that its innermost loop keeps in registers.
struct MicroKernel {
  int row_axis = -1;  ///< The axis of M that it covers. A GEMV has none.
  int rows = 1;
  int columns = 0;
  int panels = -1;          ///< The buffer of B, if that is packed.
  int64_t panel_size = 0;   ///< In its entries.
  int64_t packed_size = 0;  ///< Of all the panels.
  int steps_per_word = 1;   ///< So many steps along K read the same entry.
  /// Scratch buffers, if any: for a block of rows of A, and for a panel of B, in the form that is
  /// multiplied.
  int staged_a = -1;
  int staged_b = -1;
  /// Up to so many rows decode B in registers, and not into that panel.
  int64_t few_rows = 0;
  /// With K-blocking: a scratch buffer for the sums of a block of rows, between blocks of terms.
  int partial_sums = -1;

  bool operator==(const MicroKernel&) const = default;
};

/// The variable that numbers the entries in a run's part of a shortlist. No axis or lane has it.
inline constexpr int kShortlistVar = kMaxVars - 2;

/// A GEMM's store to `buffer` offers its value to a shortlist, and may change any entry at its
/// offset.
struct KernelShortlist : Shortlist {
  int buffer = 0;
  // Scratch buffers, for a block of so many rows.
  int scores = -1;
  int reservoirs = -1;
  int64_t block_rows = 0;

  bool operator==(const KernelShortlist&) const = default;
};

struct Kernel {
  std::vector<Buffer> buffers;
  std::vector<Stage> stages;
  /// The grid is the first `granules.size()` axes of every stage. A call computes one box of it,
  /// counted in these units.
  std::vector<int64_t> granules;
  /// The first so many grid axes number the kernel's rows: equal, consecutive parts of every
  /// output. Any others are its columns.
  int row_axes = 0;
  MicroKernel tile;
  /// The user's schedule for its only stage, which has every axis of its anchor.
  std::shared_ptr<const Directives> directives;
  std::optional<KernelShortlist> shortlist;

  [[nodiscard]] int grid_axes() const { return static_cast<int>(granules.size()); }
  /// Adds a buffer of the worker's private memory, and returns its number.
  int add_scratch(DType dtype, Expr size);
  /// The symbols that it uses, in the order in which a call passes their values.
  [[nodiscard]] std::vector<Expr> symbols() const;
  [[nodiscard]] size_t hash() const;
  bool operator==(const Kernel&) const = default;
};

void append(std::string& out, const Buffer& buffer);
void append(std::string& out, const Kernel& kernel);

}  // namespace tw
