#pragma once

#include <span>
#include <unordered_map>

#include "backends/scratchpad/tile_copies.h"

namespace tw::scratchpad {

/// What is left of `expr` without the casts that change no bit on the chip.
[[nodiscard]] Expr without_idle_casts(Expr expr);

/// Computes expressions on whole tiles, an instruction a node, and has their operands loaded.
///
/// A value that is constant along a row is scalar code, run once a row. What no instruction can do,
/// such as int64 arithmetic, becomes a scalar loop around as little as possible.
class TileWriter {
 public:
  /// Requires: only `roots` are asked for, each once.
  TileWriter(PipelineWriter& out, Frame frame, std::span<const Expr> roots);

  /// Says where the result of a reduction is: a tile, or if it has no lanes, an element a row.
  void know(Expr result, Place place);

  /// Computes a root of at most four bytes as a whole tile, which stays valid until `release`.
  [[nodiscard]] Place tile(Expr root);
  void release(Expr root);

  /// The same into `place`, which may be that of an operand of the same type.
  void compute_into(Place place, Expr root);

  /// Computes a root and has it stored.
  void store(const Store& store);
  /// The same for a value and an offset that have no lanes.
  void store_rows(const Store& store);

  /// Scalar code for each point. `body` gets the point's position in a tile.
  void for_each_point(FunctionRef<void(const std::string& index)> body);
  void for_each_row(FunctionRef<void()> body);

  /// In C: the floats of a whole tile.
  [[nodiscard]] std::string size() const;

 private:
  enum class Method : uint8_t { Known, Fill, Copy, Transpose, Vector, Scalar };
  struct Value {
    Place place;
    bool one_row = false;
    bool is_borrowed = false;
  };

  struct Choice {
    const Instruction* instruction = nullptr;
    int scalar = -1;  ///< The operand that it takes as one.
  };

  [[nodiscard]] Choice choose(Expr expr) const;
  [[nodiscard]] Method method_of(Expr expr) const;
  [[nodiscard]] std::vector<Expr> operands_of(Expr expr) const;
  void count_use(Expr expr);
  const Value& evaluate(Expr expr, const Place* into = nullptr);
  Value transposed(Expr read);
  Place borrow(bool one_row);
  std::vector<Place> prepare_instruction(Expr expr, bool one_row, std::vector<Value>& operands);
  void write_fill(Expr expr, const Value& result);
  void write_vector(Expr expr, std::span<const Value> operands, std::span<const Place> spares,
                    const Value& result);
  void write_scalar(Expr expr, std::span<const Value> operands, const Value& result);
  void repeat_rows(const Value& from, Place to, DType dtype);
  [[nodiscard]] std::string row_of(const Value& value, DType dtype) const;

  PipelineWriter& out_;
  CoreWriter& text_;
  Frame frame_;
  std::unordered_map<Expr, int> uses_;
  std::unordered_map<Expr, Value> values_;
  std::vector<std::pair<Expr, Place>> row_results_;
};

}  // namespace tw::scratchpad
