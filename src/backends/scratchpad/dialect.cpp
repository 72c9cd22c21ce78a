#include "backends/scratchpad/dialect.h"

#include <sstream>

#include "base/text.h"

namespace tw::scratchpad {

std::string Dialect::print_locals(const LoweredLaunch& launch) {
  const bool may_fail = std::ranges::any_of(launch.phases, &LoweredPhase::may_fail);
  return cat("  GLOBAL const i64* args = (GLOBAL const i64*)table;\n",
             may_fail ? "  bool failed = false;\n" : "");
}

std::string Dialect::print_step(int lag, const std::string& condition,
                                const std::vector<std::string>& before, const std::string& body,
                                const std::vector<std::string>& after) {
  if (before.empty() && body.empty() && after.empty()) return "";
  std::string text = cat("      t = item_at(walk, share, iteration", lag > 0 ? cat(" - ", lag) : "",
                         ");\n      if (", condition, ") {\n");
  for (const std::string& statement : before) text += cat("        ", statement, '\n');
  std::istringstream lines(body);
  for (std::string line; std::getline(lines, line);) text += cat("      ", line, '\n');
  for (const std::string& statement : after) text += cat("        ", statement, '\n');
  return text + "      }\n";
}

}  // namespace tw::scratchpad
