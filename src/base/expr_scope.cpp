#include "base/expr_scope.h"

#include <utility>

namespace tw {
namespace {

thread_local ExprOwner* current_expr_owner = nullptr;

}  // namespace

ExprScope::ExprScope(ExprOwner* owner) : enclosing_(std::exchange(current_expr_owner, owner)) {}

ExprScope::~ExprScope() { current_expr_owner = enclosing_; }

ExprOwner* ExprScope::current() { return current_expr_owner; }

}  // namespace tw
