#include "backends/scratchpad/dialect.h"

#include <sstream>

#include "base/error.h"
#include "base/text.h"

namespace tw::scratchpad {
namespace {

/// As the tables have it.
std::string table_type(DType dtype) {
  if (dtype == DType::Bool) return "f32";
  return cat(is_float(dtype) ? 'f' : is_unsigned(dtype) ? 'u' : 'i', 8 * byte_size(dtype));
}

}  // namespace

void require_countable(std::initializer_list<int64_t> counts) {
  if (std::max(counts) > INT32_MAX / 2)
    throw UserError("a kernel is too large to count its tiles in 32 bits", "use a smaller batch");
}

std::string fill_in(std::string_view pattern, const std::map<char, std::string>& blanks) {
  std::string text;
  for (size_t i = 0; i < pattern.size(); ++i)
    text += pattern[i] == '$' ? blanks.at(pattern[++i]) : std::string(1, pattern[i]);
  return text + ';';
}

const Instruction* Dialect::find(Op op, DType operand, DType result, Operands operands) const {
  const auto found = instructions_.find({op, operand, result, operands});
  return found != instructions_.end() ? &found->second : nullptr;
}

bool Dialect::has(const std::string& needs) const {
  std::istringstream words(needs);
  for (std::string word; words >> word;) {
    const size_t colon = word.find(':');
    const std::string type = colon == std::string::npos ? "" : word.substr(colon + 1);
    if (table_.find(architecture.name, word.substr(0, colon), type) == nullptr) return false;
  }
  return true;
}

intrinsics::Nan Dialect::nan_of(const std::string& name) const {
  const intrinsics::Row* const row = table_.find(architecture.name, name, "f32");
  return row != nullptr ? row->nan : intrinsics::kUnstated;
}

void Dialect::offer(Op op, DType operand, DType result, Instruction instruction,
                    std::string needs) {
  const std::string& pattern = instruction.pattern;
  if (needs.empty()) {
    const std::string from = table_type(operand);
    const std::string to = table_type(result);
    needs = cat(pattern.substr(0, pattern.find('(')), ':', from, from == to ? "" : cat('>', to));
  }
  const bool has_scalar =
      pattern.find("$x") != std::string::npos || instruction.scalars != Instruction::Scalars::Any;
  const Operands operands = has_scalar                                ? Operands::WithScalar
                            : pattern.find("$p") != std::string::npos ? Operands::WithRepeatedRow
                                                                      : Operands::Tiles;
  if (has(needs))
    instructions_.try_emplace({op, operand, result, operands}, std::move(instruction));
}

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
