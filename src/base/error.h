#pragma once

#include <stdexcept>
#include <string>

#include "base/text.h"

namespace tw {

/// The user's file, input or option is at fault. Commands exit with status 2.
class UserError : public std::runtime_error {
 public:
  /// `cause` says what is wrong and where; `fix` says what to do about it.
  UserError(const std::string& cause, const std::string& fix);

  [[nodiscard]] std::string cause() const;
  [[nodiscard]] std::string fix() const;

 private:
  size_t cause_length_;
};

/// A request's sizes break an assumption that the program was compiled under. Compiling for
/// exactly those sizes may still succeed, as when one of two symbolic sizes is 1 and broadcasts.
class SizeError : public UserError {
 public:
  using UserError::UserError;
};

/// A bug in Tilewright. Commands exit with status 70.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

[[noreturn]] void fail_assertion(const char* file, int line, const char* condition,
                                 const std::string& detail);

}  // namespace tw

/// Checks one of our own invariants, in every build. Further arguments are passed to `cat`.
#define TW_ASSERT(condition, ...) \
  ((condition) ? void()           \
               : ::tw::fail_assertion(__FILE__, __LINE__, #condition, ::tw::cat(__VA_ARGS__)))

#define TW_UNREACHABLE(...) \
  ::tw::fail_assertion(__FILE__, __LINE__, "unreachable", ::tw::cat(__VA_ARGS__))
