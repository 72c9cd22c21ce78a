#pragma once

#include <string>
#include <variant>
#include <vector>

#include "kernel/tile_ir.h"

namespace tw {

// The loop IR is a kernel with every decision made: what is left is instruction selection.

struct Stmt;
using Block = std::vector<Stmt>;

/// The variable that numbers the lanes of a vector statement.
inline constexpr int kLaneVar = kMaxVars - 1;
inline constexpr int64_t kMostLanes = 64;

/// `expr` in one lane of a vector statement.
[[nodiscard]] Expr at_lane(Expr expr, int lane);

/// A statement runs on `count` lanes at once. Only the first `active` may touch memory or fail a
/// check; registers are always read and written whole.
struct Lanes {
  int count = 1;
  Expr active = 1;
};

struct For {
  int var = 0;
  Expr begin;
  Expr end;
  int64_t step = 1;
  Block body;
};

struct If {
  Expr condition;
  Block if_true;
  Block if_false;
  bool rarely_true = false;  ///< Registers and the layout of code then favour `if_false`.
};

/// Gives a variable its value for the rest of the block.
struct Let {
  int var = 0;
  Expr value;
};

struct Assign {
  Store store;
  Lanes lanes;
};

/// Combines the lanes of one register into another, a scalar.
struct FoldLanes {
  int to = 0;
  int from = 0;
  Op op = Op::Add;
};

/// Asks for an element to be brought into a cache. It may lie outside the buffer.
struct Prefetch {
  enum class Level : uint8_t { First, Second };
  int buffer = 0;
  Expr offset;
  Level level = Level::Second;
};

/// Copies a square of `side` by `side` elements, a power of two, with rows and columns exchanged.
struct Transpose {
  struct Square {
    int buffer = 0;
    Expr offset;
    int64_t pitch = 0;
  };
  Square to;
  Square from;
  int side = 0;
};

/// One step of a vector dot instruction: adds the products of two words to a register.
struct Dot {
  const DotInstruction* instruction = nullptr;
  int sums = 0;
  Expr a;
  Expr b;
  Lanes lanes;
};

/// The micro-kernel of a matrix instruction: sets `c` to `a` times `b`. See MatrixOperands.
struct MatrixDot {
  struct Words {
    int buffer = 0;
    Expr offset;  ///< In the buffer's elements. The pitches are in words.
    int64_t pitch = 0;
    int64_t part_pitch = 0;
  };
  const DotInstruction* instruction = nullptr;
  Words a;
  Words b;
  Words c;
  int64_t words = 0;
  int row_tiles = 0;
  int parts = 1;
};

/// Every MatrixDot stands inside one of these.
struct WithMatrixUnit {
  const DotInstruction* instruction = nullptr;
  Block body;
};

/// Calls a function of the runtime on a struct of the addresses and then the sizes, as int64.
struct ExternalCall {
  struct Address {
    int buffer = 0;
    Expr offset;
  };
  std::string function;
  std::vector<Address> addresses;
  std::vector<Expr> sizes;
};

struct Stmt {
  std::variant<For, If, Let, Assign, FoldLanes, Prefetch, Transpose, Dot, MatrixDot, WithMatrixUnit,
               ExternalCall>
      what;
};

struct LoopNest {
  std::vector<Buffer> buffers;
  /// The symbols that a call sets: the begin and end of each grid axis, then the sizes.
  std::vector<Expr> scalars;
  Block body;
};

void append(std::string& out, const LoopNest& nest);

}  // namespace tw
