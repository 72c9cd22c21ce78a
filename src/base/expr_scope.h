#pragma once

namespace tw {

class ExprOwner;

/// While it is open, the expressions that this thread makes belong to `owner`; see expr/owner.h.
/// It is in this layer so that `parallel_for` can open it on its threads too.
class ExprScope {
 public:
  /// With null they stay for the life of the process, as they do outside any scope.
  explicit ExprScope(ExprOwner* owner);
  ExprScope(const ExprScope&) = delete;
  ExprScope& operator=(const ExprScope&) = delete;
  ~ExprScope();

  /// The owner of this thread's innermost scope, or null.
  [[nodiscard]] static ExprOwner* current();

 private:
  ExprOwner* enclosing_;
};

}  // namespace tw
