#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/scalar.h"
#include "expr/op.h"

namespace tw {

struct ExprNode;

/// A scalar expression: a size, a subscript, or the value of a tensor's element.
///
/// Expressions are immutable and interned (see owner.h), so `==` is structural
/// equality and costs one comparison. Those of type Index are simplified as they are built, into
/// a canonical polynomial, using the range that every variable carries:
///
///     Expr i = var(0, symbol("N")), j = var(1, 8);
///     (i * 8 + j) / 8 == i        // true
///
/// Other types are only folded when all operands are constants. A constant operand of type Index
/// or F64 takes the other operand's type, so `x * 0.5 + 1` works for any floating-point `x`.
class Expr {
 public:
  Expr() = default;
  template <std::integral T>
  Expr(T value) : Expr(DType::Index, Scalar::of_int(static_cast<int64_t>(value))) {}
  template <std::floating_point T>
  Expr(T value) : Expr(DType::F64, Scalar::of_float(value)) {}
  /// A constant. `value` is already in the range of `dtype`.
  Expr(DType dtype, Scalar value);
  explicit Expr(const ExprNode* node) : node_(node) {}

  [[nodiscard]] bool defined() const { return node_ != nullptr; }
  [[nodiscard]] Op op() const;
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] std::span<const Expr> args() const;
  [[nodiscard]] Expr arg(int position) const { return args()[position]; }

  [[nodiscard]] bool is_const() const { return op() == Op::Const; }
  [[nodiscard]] Scalar value() const;  ///< Of a Const.
  /// The value of an integer or Bool constant.
  [[nodiscard]] std::optional<int64_t> as_int() const;
  [[nodiscard]] int id() const;                 ///< A Var's number, or the tensor a Load reads.
  [[nodiscard]] std::string_view name() const;  ///< A Symbol's name, or the node a check blames.

  /// Bit `n` is set if variable `n` occurs.
  [[nodiscard]] uint64_t vars() const;
  [[nodiscard]] bool uses_var(int id) const { return ((vars() >> id) & 1) != 0; }
  [[nodiscard]] bool has_load() const;
  [[nodiscard]] bool has_symbol() const;
  [[nodiscard]] bool has_guard() const;
  [[nodiscard]] bool has_check() const;
  /// The longest path to a leaf. Functions on expressions recurse this deep.
  [[nodiscard]] int depth() const;
  /// Depends on structure alone, so it is the same in every run.
  [[nodiscard]] uint64_t hash() const;

  friend bool operator==(Expr a, Expr b) { return a.node_ == b.node_; }

 private:
  const ExprNode* node_ = nullptr;
};

struct ExprNode {
  enum Contains : uint8_t { kLoad = 1, kSymbol = 2, kGuard = 4, kCheck = 8 };
  Op op;
  DType dtype;
  uint8_t contains;
  int depth;
  int64_t immediate;
  uint64_t vars;
  uint64_t hash;
  std::string name;
  std::vector<Expr> args;
};

inline Op Expr::op() const { return node_->op; }
inline DType Expr::dtype() const { return node_->dtype; }
inline std::span<const Expr> Expr::args() const { return node_->args; }
inline Scalar Expr::value() const { return Scalar::of_int(node_->immediate); }
inline int Expr::id() const { return static_cast<int>(node_->immediate); }
inline std::string_view Expr::name() const { return node_->name; }
inline uint64_t Expr::vars() const { return node_->vars; }
inline bool Expr::has_load() const { return (node_->contains & ExprNode::kLoad) != 0; }
inline bool Expr::has_symbol() const { return (node_->contains & ExprNode::kSymbol) != 0; }
inline bool Expr::has_guard() const { return (node_->contains & ExprNode::kGuard) != 0; }
inline bool Expr::has_check() const { return (node_->contains & ExprNode::kCheck) != 0; }
inline int Expr::depth() const { return node_->depth; }
inline uint64_t Expr::hash() const { return node_->hash; }
inline std::optional<int64_t> Expr::as_int() const {
  if (!is_const() || is_float(dtype())) return std::nullopt;
  return node_->immediate;
}

/// Sizes: expressions of type Index over symbols alone.
using Shape = std::vector<Expr>;
/// One subscript for each axis.
using Indices = std::vector<Expr>;

inline constexpr int kMaxVars = 64;

// Leaves.

/// `value` converted to `dtype`.
[[nodiscard]] Expr constant(DType dtype, double value);
[[nodiscard]] Expr int_constant(DType dtype, int64_t value);
[[nodiscard]] Expr boolean(bool value);
/// A size that is known only at run time, and is never negative.
[[nodiscard]] Expr symbol(std::string_view name);
/// A variable that runs over [0, extent). With an extent of 1 it is the constant 0.
[[nodiscard]] Expr var(int id, Expr extent);
/// Variables `first`, `first + 1` and so on, one for each extent.
[[nodiscard]] Indices vars_over(const Shape& extents, int first = 0);
[[nodiscard]] Expr load(int tensor, DType dtype, std::span<const Expr> indices);
/// The Load `read`, of another tensor.
[[nodiscard]] inline Expr with_tensor(Expr read, int tensor) {
  return load(tensor, read.dtype(), read.args());
}

// Operations. See op.h for what each one means.

[[nodiscard]] Expr unary(Op op, Expr a);
[[nodiscard]] Expr binary(Op op, Expr a, Expr b);
[[nodiscard]] Expr cast(DType to, Expr a);
[[nodiscard]] Expr bitcast(DType to, Expr a);
[[nodiscard]] Expr fma(Expr a, Expr b, Expr c);
[[nodiscard]] Expr select(Expr condition, Expr if_true, Expr if_false);
[[nodiscard]] Expr guard(Expr condition, Expr if_true, Expr if_false);

/// An integer read from a tensor, made safe to use as a subscript. Outside [lowest, extent) the
/// request fails with an error that names `node`, the index, and its flat `position` in its tensor.
/// A `lowest` of `-extent` admits negative indices, which are returned unchanged.
[[nodiscard]] Expr checked_index(Expr index, Expr lowest, Expr extent, Expr position,
                                 std::string_view node);

/// An integer divisor, unchanged. If it is zero the request fails with an error that names `node`.
[[nodiscard]] Expr checked_divisor(Expr divisor, Expr position, std::string_view node);

/// `pieces[k]` where `ends[k - 1] <= index < ends[k]`, as a balanced tree of guards.
/// The last piece's end is not read, and may be left out.
[[nodiscard]] Expr piecewise(Expr index, std::span<const Expr> ends, std::span<const Expr> pieces);
/// `pieces[index]`, in the same form.
[[nodiscard]] Expr piecewise(Expr index, std::span<const Expr> pieces);

/// `original` with other operands, simplified again.
[[nodiscard]] Expr with_args(Expr original, std::span<const Expr> args);

inline Expr operator+(Expr a, Expr b) { return binary(Op::Add, a, b); }
inline Expr operator-(Expr a, Expr b) { return binary(Op::Sub, a, b); }
inline Expr operator*(Expr a, Expr b) { return binary(Op::Mul, a, b); }
inline Expr operator/(Expr a, Expr b) { return binary(Op::Div, a, b); }
inline Expr operator%(Expr a, Expr b) { return binary(Op::Mod, a, b); }
inline Expr operator&(Expr a, Expr b) { return binary(Op::And, a, b); }
inline Expr operator|(Expr a, Expr b) { return binary(Op::Or, a, b); }
inline Expr operator^(Expr a, Expr b) { return binary(Op::Xor, a, b); }
inline Expr operator-(Expr a) { return unary(Op::Neg, a); }
inline Expr operator~(Expr a) { return unary(Op::Not, a); }
inline Expr min(Expr a, Expr b) { return binary(Op::Min, a, b); }
inline Expr max(Expr a, Expr b) { return binary(Op::Max, a, b); }
inline Expr clamp(Expr a, Expr low, Expr high) { return min(max(a, low), high); }
inline Expr ceil_div(Expr a, Expr b) { return (a + b - 1) / b; }
inline Expr eq(Expr a, Expr b) { return binary(Op::Eq, a, b); }
inline Expr ne(Expr a, Expr b) { return ~eq(a, b); }
inline Expr lt(Expr a, Expr b) { return binary(Op::Lt, a, b); }
inline Expr le(Expr a, Expr b) { return binary(Op::Le, a, b); }
inline Expr gt(Expr a, Expr b) { return lt(b, a); }
inline Expr ge(Expr a, Expr b) { return le(b, a); }
inline Expr pow(Expr a, Expr b) { return binary(Op::Pow, a, b); }
inline Expr abs(Expr a) { return unary(Op::Abs, a); }
inline Expr sqrt(Expr a) { return unary(Op::Sqrt, a); }
inline Expr floor(Expr a) { return unary(Op::Floor, a); }
inline Expr exp(Expr a) { return unary(Op::Exp, a); }
inline Expr log(Expr a) { return unary(Op::Log, a); }
inline Expr tanh(Expr a) { return unary(Op::Tanh, a); }
inline Expr erf(Expr a) { return unary(Op::Erf, a); }

/// Writes the text form, for `cat`.
void append(std::string& out, Expr expr);

}  // namespace tw

template <>
struct std::hash<tw::Expr> {
  size_t operator()(tw::Expr expr) const noexcept { return expr.hash(); }
};
