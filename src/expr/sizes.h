#pragma once

#include <span>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/tensor.h"
#include "expr/expr.h"

namespace tw {

/// The values that symbols have during one request.
class Sizes {
 public:
  void set(Expr symbol, int64_t value);
  [[nodiscard]] bool has(Expr symbol) const;
  void clear() {
    values_.clear();
    count_ = 0;
  }

  /// Evaluates an integer or Bool expression over symbols that are all set.
  [[nodiscard]] int64_t operator()(Expr size) const;
  [[nodiscard]] Dims operator()(std::span<const Expr> shape) const;

 private:
  [[nodiscard]] Scalar evaluate(Expr expr) const;
  /// The entry that holds `symbol`, or else the free one where it belongs.
  [[nodiscard]] size_t entry_of(Expr symbol) const;

  /// An open-addressing table, since each ragged feature of a model brings symbols of its own.
  std::vector<std::pair<Expr, int64_t>> values_;
  size_t count_ = 0;
};

/// The error for a failed CheckedIndex or CheckedDivisor, the same on every device.
[[nodiscard]] UserError check_failure(Op check, std::string_view node, int64_t value,
                                      int64_t lowest, int64_t extent, int64_t position);

}  // namespace tw
