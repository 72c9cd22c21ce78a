#pragma once

#include <map>
#include <string>

#include "custom/catalog.h"
#include "import/tensorflow/model.h"

namespace tw::tf {

/// The most nodes that one import converts, with every call inlined.
inline constexpr int64_t kMaxConvertedNodes = 2'000'000;

/// From an operator to one node that uses it.
using OperatorUses = std::map<std::string, std::string>;

/// What a procedure and the functions that it calls consist of.
struct Survey {
  std::map<std::string, int> operator_counts;
  /// Unsupported operators outside any conditional, which the import is sure to meet.
  OperatorUses unsupported;
  /// Also those in conditionals, which do no harm in an arm that is known not to run.
  OperatorUses possibly_unsupported;
};

/// Throws UserError if functions recurse, or are past the limits on nesting or size.
[[nodiscard]] Survey survey(const ModelFile& model, const Procedure& procedure,
                            const custom::Catalog& operators);

/// Throws the UserError that lists these operators.
[[noreturn]] void refuse_operators(const OperatorUses& uses);

/// Throws UserError if `depth` or `nodes` is past its limit.
void check_import_limits(int depth, int64_t nodes);

}  // namespace tw::tf
