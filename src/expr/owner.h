#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <unordered_set>

#include "base/expr_scope.h"
#include "expr/expr.h"

namespace tw {

/// Keeps alive every expression that is made in a scope of it, with its operands. An Expr is a bare
/// pointer, so whatever stores one must go before the owner does:
///
///     ExprOwner owner;
///     const ExprScope scope(&owner);
///     Graph graph = ...;
///
/// Equal expressions are one node, which is freed with the last owner that made it. One that is
/// ever made outside all scopes is never freed, so code that knows nothing of owners is safe, and
/// leaks. The exception is a static variable, which may be first reached in any scope: whatever
/// fills it with expressions must open `ExprScope(nullptr)`.
///
/// Any number of threads may have a scope of one owner open.
class ExprOwner {
 public:
  /// `lender` is kept alive, for expressions that are copied from it and not made again.
  explicit ExprOwner(std::shared_ptr<const ExprOwner> lender = nullptr);
  ExprOwner(const ExprOwner&) = delete;
  ExprOwner& operator=(const ExprOwner&) = delete;
  ~ExprOwner();

  /// Never 0, and never used again.
  [[nodiscard]] uint64_t id() const { return id_; }

 private:
  friend class InternTable;

  uint64_t id_;
  std::shared_ptr<const ExprOwner> lender_;
  std::unordered_set<const ExprNode*> nodes_;  ///< Guarded by the table's lock.
};

/// An owner with its scope, for work whose result holds no expression.
class TemporaryExprs {
  ExprOwner owner_;
  ExprScope scope_{&owner_};
};

/// Has the current owner keep `expr`, as if it had been made here.
void keep_alive(Expr expr);

/// How many expressions exist.
[[nodiscard]] int64_t live_expr_count();

/// One thread's results of a function of an expression. They are forgotten when the current owner
/// changes, since the last one may have freed them.
template <typename Result>
class ExprMemo {
 public:
  /// The expressions in `compute()` must be made by it, or be parts of `key`.
  template <typename Compute>
  Result get(Expr key, const Compute& compute) {
    if (const auto found = results().find(key); found != results_.end()) return found->second;
    keep_alive(key);
    const Result result = compute();
    results().emplace(key, result);
    return result;
  }

 private:
  std::unordered_map<Expr, Result>& results() {
    const ExprOwner* const owner = ExprScope::current();
    const uint64_t id = owner != nullptr ? owner->id() : 0;
    if (id != owner_id_) results_ = std::unordered_map<Expr, Result>();
    owner_id_ = id;
    return results_;
  }

  uint64_t owner_id_ = 0;
  std::unordered_map<Expr, Result> results_;
};

}  // namespace tw
