#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "backends/scratchpad/chip.h"
#include "backends/scratchpad/kit/tables/table.h"
#include "expr/op.h"

namespace tw::scratchpad {

[[nodiscard]] inline int64_t count_pieces(int64_t size, int64_t piece) {
  return (size + piece - 1) / piece;
}
[[nodiscard]] inline int64_t round_up(int64_t size, int64_t unit) {
  return count_pieces(size, unit) * unit;
}

/// Throws UserError unless each can be counted in 32 bits.
void require_countable(std::initializer_list<int64_t> counts);

/// On-chip memory, in floats. `in`, `out` and `shared` are double-buffered, so each exists twice.
struct Footprint {
  int64_t in = 0;
  int64_t out = 0;
  int64_t work = 0;
  int64_t weights = 0;
  int64_t shared = 0;

  [[nodiscard]] int64_t local_bytes() const { return 4 * (2 * in + 2 * out + work); }
  [[nodiscard]] Footprint joined(const Footprint& other) const {
    return {std::max(in, other.in), std::max(out, other.out), std::max(work, other.work),
            std::max(weights, other.weights), std::max(shared, other.shared)};
  }
};

struct TileSizes {
  int64_t rows = 1;
  int64_t lanes = 1;
  int64_t terms = 1;
};

/// How a cube goes through a product.
struct CubeTiling {
  DType factor = DType::F32;
  TileSizes whole, tile, base;  ///< Of the product, of one call, and of one instruction.
  int64_t steps = 1;            ///< The base tiles along K in each half of L1.
  int64_t l1_bytes = 0;
};

/// The stages of a core's pipeline, as statements on one Item `t` of device/tiles.h. They find
/// their tiles in `in`, `out` and `work`, weights in `kept`, and the cluster's copy in `staged`.
struct LoweredPhase {
  std::string comment;
  std::string walk;  ///< The initializer of a Walk.
  std::string stage, load, compute, store;
  Footprint footprint;
  std::optional<CubeTiling> cube;  ///< With it there is only `compute`.
  int64_t shares = 1;              ///< The most parts that its tiles can be divided into.
  int64_t sharing_cores = 1;       ///< The cores that work on each part, with the same weights.
  int scalar_loops = 0;
  bool may_fail = false;
};

struct LoweredLaunch {
  std::string name;
  std::vector<LoweredPhase> phases;
  int after_barrier = 0;
  Footprint footprint;
  int64_t tasks = 1;
  int64_t union_clusters = 0;  ///< Zero for tasks that know nothing of each other.
};

/// A statement with blanks. `$0` is the result, and `$1` to `$3` are tiles; `$x` is a scalar, `$n`
/// the number of elements and `$p` that of a row; `$s` and `$t` are spare tiles.
[[nodiscard]] std::string fill_in(std::string_view pattern,
                                  const std::map<char, std::string>& blanks);

enum class Operands : uint8_t { Tiles, WithScalar, WithRepeatedRow };

/// How the vector unit does an operation. A condition is held as a float32, 1 or 0.
struct Instruction {
  enum class Scalars : uint8_t { Any, ConstantNumber, MinusOne };
  std::string pattern;
  Scalars scalars = Scalars::Any;
};

/// How the matrix unit multiplies factors of one type. Its pattern has the blanks `$k` and `$p` for
/// the terms and the columns.
struct Product {
  std::string pattern;
  DType sum = DType::F32;
  int64_t spare_matrices = 2;  ///< Of the size of its right factor.
  bool has_weights = true;     ///< It finds that factor in the memory for weights.
};

/// All that the lowering does not share between architectures.
class Dialect {
 public:
  virtual ~Dialect() = default;

  const intrinsics::Architecture& architecture;
  std::string suffix;  ///< Of the kernels' file.
  std::string queue_type;
  std::string pointer_cast;               ///< From the host's `char*` to a kernel's argument.
  std::vector<std::string> memory_names;  ///< Local, weights, and perhaps shared.
  bool has_cube = false;  ///< The matrix unit is a core of its own, which reaches only main memory.
  std::map<DType, Product> products;  ///< There is always one for float32.
  std::string transposition;          ///< A function, for elements of four bytes.
  std::string reduction;  ///< A pattern for the rows of `$1`, whose `$x` is the reducer.

  /// Null if the vector unit cannot do it. A select is listed under float32 alone.
  [[nodiscard]] const Instruction* find(Op op, DType operand, DType result,
                                        Operands operands = Operands::Tiles) const;
  /// The floats that `reduction` needs at `$s`.
  [[nodiscard]] virtual int64_t reduction_floats(int64_t rows, int64_t pitch) const = 0;

  /// The tile that starts `offset` floats into another.
  [[nodiscard]] virtual std::string at(const std::string& tile,
                                       const std::string& offset) const = 0;

  [[nodiscard]] virtual std::string print_kernel(const LoweredLaunch& launch) const = 0;
  /// The host's statement that launches it on `queue`.
  [[nodiscard]] virtual std::string print_launch(const LoweredLaunch& launch, const Chip& chip,
                                                 const std::string& arguments) const = 0;

 protected:
  Dialect(const intrinsics::Table& table, const intrinsics::Architecture& architecture)
      : architecture(architecture), table_(table) {}

  /// Whether the table gives the architecture all of `needs`, as in `Cast:f16>f32 Select:f32`.
  [[nodiscard]] bool has(const std::string& needs) const;
  [[nodiscard]] intrinsics::Nan nan_of(const std::string& name) const;
  /// Lists a way to do an operation, if the architecture has what it `needs` and none was listed
  /// before. Without `needs`, the pattern is a call of one intrinsic on these types.
  void offer(Op op, DType operand, DType result, Instruction instruction, std::string needs = "");

  /// The declarations that every kernel starts with.
  [[nodiscard]] static std::string print_locals(const LoweredLaunch& launch);
  /// `if (condition) { before body after }` for item `iteration - lag`, unless all three are empty.
  [[nodiscard]] static std::string print_step(int lag, const std::string& condition,
                                              const std::vector<std::string>& before,
                                              const std::string& body,
                                              const std::vector<std::string>& after = {});

 private:
  const intrinsics::Table& table_;
  std::map<std::tuple<Op, DType, DType, Operands>, Instruction> instructions_;
};

// An architecture that the vendor's table does not list has the intrinsics of the nearest.
[[nodiscard]] const Dialect& bang_dialect(const std::string& architecture);
[[nodiscard]] const Dialect& ascend_dialect(const std::string& architecture);
[[nodiscard]] inline const Dialect& dialect_of(const Chip& chip) {
  return chip.language == "bang" ? bang_dialect(chip.architecture)
                                 : ascend_dialect(chip.architecture);
}

/// One `Vendor` for each architecture of its table, made on first use.
template <typename Vendor>
[[nodiscard]] const Dialect& nearest_dialect(const intrinsics::Table& table,
                                             const std::string& name) {
  static const auto* const all =
      new std::vector<Vendor>(table.architectures.begin(), table.architectures.end());
  return (*all)[&table.nearest(name) - table.architectures.begin()];
}

}  // namespace tw::scratchpad
