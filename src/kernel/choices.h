#pragma once

#include <string>
#include <vector>

#include "base/picks.h"

namespace tw {

/// One decision that a back end has made for a kernel.
struct Choice {
  std::string name;
  std::vector<int64_t> values;  ///< All that it could have been, ascending. Less is simpler code.
  int64_t rule = 0;             ///< What it is without tuning.
  int64_t value = 0;
};

/// One way to compile a kernel.
struct Candidate {
  std::vector<Choice> choices;
  double cost = 1;  ///< The back end's guess, which need only rank the candidates of one kernel.

  /// The choices that depart from their rules. They lead to this candidate again.
  [[nodiscard]] Picks picks() const;
};

/// Lets tuning overrule a back end. Wherever the back end decides by rule, it asks here:
///
///     const int64_t unrolled = choices.pick("unrolled_terms", 4, {1, 2, 4, 8});
///
/// The rule and the values may depend on earlier answers. A choice must not change the order of
/// any arithmetic, so that a tuned kernel gives the very same results.
class Choices {
 public:
  Choices() = default;
  explicit Choices(Picks picks) : picks_(std::move(picks)) {}

  /// The picked value if it is among `values`, and otherwise `rule`. A second call with the same
  /// name replaces the first in `made`.
  [[nodiscard]] int64_t pick(const std::string& name, int64_t rule, std::vector<int64_t> values);
  [[nodiscard]] bool pick_whether(const std::string& name, bool rule);

  /// The questions so far that had more than one answer.
  [[nodiscard]] const std::vector<Choice>& made() const { return made_; }

 private:
  Picks picks_;
  std::vector<Choice> made_;
};

}  // namespace tw
