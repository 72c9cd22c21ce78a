#include "base/error.h"

namespace tw {
namespace {

constexpr std::string_view kFixLabel = "\n  fix: ";

}  // namespace

UserError::UserError(const std::string& cause, const std::string& fix)
    : std::runtime_error(cat(cause, kFixLabel, fix)), cause_length_(cause.size()) {}

std::string UserError::cause() const { return std::string(what()).substr(0, cause_length_); }

std::string UserError::fix() const {
  const std::string message = what();
  return message.substr(std::min(message.size(), cause_length_ + kFixLabel.size()));
}

void fail_assertion(const char* file, int line, const char* condition, const std::string& detail) {
  throw InternalError(cat(file, ':', line, ": ", condition, detail.empty() ? "" : ": ", detail));
}

}  // namespace tw
