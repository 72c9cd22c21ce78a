#pragma once

#include <array>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/text.h"
#include "kernel/tile_ir.h"
#include "plan/gpu_code.h"

namespace tw::gpu {

/// Floats that one instruction loads or stores.
inline constexpr int kVector = 4;

/// Where a routine finds one of its kernel's buffers.
struct Placement {
  std::string address;  ///< In C: a pointer to bytes.
  bool shared = false;
  bool aligned = false;  ///< To a vector.
};

/// What the lowerings know of the kernel that they work on.
struct KernelContext {
  const GpuTarget& target;
  Kernel kernel;
  std::vector<Placement> places;  ///< One a buffer. Those that the kernel owns have no address.
  std::vector<Expr> sizes;        ///< The symbols among its arguments.
  int first_size = 0;             ///< Where those start.
  std::vector<Expr>* checks = nullptr;  ///< The program's, which routines add to.

  /// In C: the start of the variant's workspace.
  [[nodiscard]] std::string workspace() const {
    return cat("memory + args[", first_size + std::ssize(sizes), ']');
  }
};

/// A routine's body, and what the planner and the entry point must know of it.
struct LoweredRoutine {
  GpuRoutine routine;
  std::string body;
  int64_t shared_bytes = 0;
  Expr workspace_bytes = 0;
};

/// The printer: writes the body of one routine, a statement at a time.
///
/// The lowerings write its loops as text, and leave all that is an Expr to `value`, which computes
/// each subexpression once in a scope. In scope from the start are `block`, the number of the
/// virtual block, `thread`, and `shared`, the block's shared memory.
class RoutineWriter {
 public:
  explicit RoutineWriter(KernelContext context);

  template <typename... Parts>
  void line(const Parts&... parts) {
    text_.append(2 * scopes_.size(), ' ').append(cat(parts..., '\n'));
  }
  /// Starts a scope, as in `open("if (a < b)")`.
  template <typename... Parts>
  void open(const Parts&... parts) {
    line(parts..., sizeof...(parts) > 0 ? " {" : "{");
    scopes_.emplace_back();
  }
  void close();

  /// A variable that stands for `text`, until the scope closes. Subscripts are simplified on the
  /// strength of `extent`, so it may be used only where it is below that.
  [[nodiscard]] Expr index(const std::string& text, Expr extent);
  /// The same for any other value, such as an accumulator.
  [[nodiscard]] Expr named(const std::string& text, DType dtype);

  /// Gives a buffer that the kernel owns its place.
  void place(int buffer, Placement place) { context_.places[buffer] = std::move(place); }

  /// Writes what computes `expr`, and returns a name or a literal.
  [[nodiscard]] std::string value(Expr expr);
  /// The same for a size that a loop counts up to.
  [[nodiscard]] std::string count(Expr size);

  /// Reads as one vector every four neighbouring floats that `exprs` are sure to read.
  void load_vectors(std::span<const Expr> exprs);
  /// Does the stores of one point, or of kVector points, with vectors where it can.
  void store(std::span<const std::vector<Store>> points);

  [[nodiscard]] LoweredRoutine finish(Expr blocks);

 private:
  struct Braces {
    std::vector<Expr> known;
    int variables = 0;
  };

  void remember(Expr expr, std::string text);
  std::string define(const std::string& type, const std::string& text);
  std::string compute(Expr expr);
  std::string choose(Expr expr);
  std::string check(Expr expr);
  std::string pointer(int buffer);
  std::string vector_at(int buffer, Expr offset);
  bool starts_vector(int buffer, Expr offset) const;
  Expr magnitude(Expr index);
  bool is_narrow(Expr index);
  std::string type_of(Expr expr);

  KernelContext context_;
  std::string text_;
  std::vector<Braces> scopes_{1};
  std::unordered_map<Expr, std::string> known_;
  std::unordered_map<Expr, Expr> magnitudes_;
  std::vector<Expr> narrow_;
  int variables_ = 0;
  int names_ = 0;
  bool may_fail_ = false;
};

/// Whether `read` moves by one element when `axis` of `stage` does, at least within a vector.
[[nodiscard]] bool is_consecutive(Expr read, const Stage& stage, int axis);

/// `size` with every symbol set to `value`.
[[nodiscard]] int64_t size_at(Expr size, int64_t value);

/// One step of a reduction. No multiplication but this one is fused with an addition.
[[nodiscard]] Expr combine(Reducer reducer, Expr sum, Expr term);

/// The stores of `stage` at one point, given the result of its reduction if it has one.
[[nodiscard]] std::vector<Store> stores_at(const Stage& stage, const Indices& point, Expr reduced);

}  // namespace tw::gpu
