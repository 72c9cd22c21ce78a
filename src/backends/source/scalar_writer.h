#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "backends/source/scalar_text.h"
#include "base/text.h"
#include "kernel/tile_ir.h"

namespace tw {

/// The most that a 32-bit subscript may be. It leaves room to round up to a whole tile.
inline constexpr int64_t kLargestNarrow = (int64_t{1} << 31) - (1 << 20);

/// Where source finds one of a kernel's buffers.
struct Placement {
  std::string address;  ///< In C: a pointer to bytes.
  bool shared = false;
  bool aligned = false;  ///< To a vector.
};

struct ScalarContext {
  std::vector<Buffer> buffers;
  std::vector<Placement> places;        ///< One a buffer.
  std::vector<Expr>* checks = nullptr;  ///< The program's list, which a writer adds to.
  std::string fault_record;             ///< In C: where a failed check is reported.
  MathNames math_names = MathNames::C;
  bool has_float64 = true;
};

/// Writes C for a device, a statement at a time.
///
/// A lowering writes its loops as text, and leaves all that is an Expr to `value`, which computes
/// each subexpression once in a scope.
class ScalarWriter {
 public:
  explicit ScalarWriter(ScalarContext context) : context_(std::move(context)) {}
  ScalarWriter(const ScalarWriter&) = default;
  ScalarWriter& operator=(const ScalarWriter&) = default;
  virtual ~ScalarWriter() = default;

  template <typename... Parts>
  void line(const Parts&... parts) {
    text_.append(2 * scopes_.size(), ' ').append(cat(parts..., '\n'));
  }
  /// Starts a scope, as in `open("if (a < b)")`. One that stays empty is left out.
  template <typename... Parts>
  void open(const Parts&... parts) {
    const size_t start = text_.size();
    line(parts..., sizeof...(parts) > 0 ? " {" : "{");
    scopes_.push_back({start});
  }
  void close(size_t scopes = 1);

  /// An index variable that prints as `text`, until the scope closes. Simplification assumes that
  /// it is below `extent`, so use it only where that holds.
  [[nodiscard]] Expr index(const std::string& text, Expr extent);
  /// The same for any other value, such as an accumulator.
  [[nodiscard]] Expr named(const std::string& text, DType dtype);
  /// Makes `expr` print as `text`, unless it has a name already, until the scope closes.
  void remember(Expr expr, std::string text);

  /// Writes what computes `expr`, and returns a name or a literal.
  [[nodiscard]] std::string value(Expr expr);
  /// The same for a size that a loop counts up to.
  [[nodiscard]] std::string count(Expr size);
  /// The same for the address of a buffer.
  std::string pointer(int buffer);

  [[nodiscard]] const std::string& text() const { return text_; }
  /// Whether the text needs a variable `bool failed = false`.
  [[nodiscard]] bool may_fail() const { return may_fail_; }

 protected:
  // As scalar_text.h has them, unless a device lacks some of C.
  [[nodiscard]] virtual std::string spell_type(DType dtype) const { return value_type(dtype); }
  [[nodiscard]] virtual std::string spell_constant(Expr constant) const {
    return literal(constant);
  }
  [[nodiscard]] virtual std::string spell_operation(Expr expr,
                                                    std::span<const std::string> operands,
                                                    const std::string& index_type) const {
    return operation_text(expr, operands, index_type, context_.math_names);
  }

  std::string define(const std::string& type, const std::string& text);
  bool is_narrow(Expr index);

  ScalarContext context_;
  std::unordered_map<Expr, std::string> known_;
  std::vector<Expr> narrow_;  ///< The sizes that are taken to fit in 32 bits.

 private:
  struct Braces {
    size_t start = 0;
    std::vector<Expr> known;
    int variables = 0;
  };

  std::string compute(Expr expr);
  std::string choose(Expr expr);
  std::string check(Expr expr);
  Expr magnitude(Expr index);
  std::string type_of(Expr expr);

  std::string text_;
  std::vector<Braces> scopes_{1};
  std::unordered_map<Expr, Expr> magnitudes_;
  int variables_ = 0;
  int names_ = 0;
  bool may_fail_ = false;
};

/// `size` with every symbol set to `value`.
[[nodiscard]] int64_t size_at(Expr size, int64_t value);

/// One step of a reduction. No multiplication but this one is fused with an addition.
[[nodiscard]] Expr combine(Reducer reducer, Expr sum, Expr term);

/// The stores of `stage` at one point, given the result of its reduction if it has one.
[[nodiscard]] std::vector<Store> stores_at(const Stage& stage, const Indices& point, Expr reduced);

}  // namespace tw
