#pragma once

#include "library/definition.h"
#include "library/pattern.h"

namespace tw::library {

/// As `compile_pattern`, but throws UserError for an expression that is not valid.
[[nodiscard]] std::unique_ptr<const Pattern> valid_pattern(
    std::string_view expression, MatchRule rule = MatchRule::FirstAlternative);

/// (pattern, x) -> Bool: whether the whole of each string matches.
class MatchPattern final : public Prepared {
 public:
  MatchPattern(const LibraryCall& call, Inputs constants);
  void run(const LibraryCall& call, Inputs inputs, Outputs outputs) const override;
  static Tasks tasks(const LibraryCall& call, InputShapes shapes);

 private:
  std::unique_ptr<const Pattern> pattern_;
};

/// (pattern, rewrite, x) -> String. ints: whether to replace every match, and not only the first.
class ReplacePattern final : public Prepared {
 public:
  ReplacePattern(const LibraryCall& call, Inputs constants);
  void run(const LibraryCall& call, Inputs inputs, Outputs outputs) const override;
  static Tasks tasks(const LibraryCall& call, InputShapes shapes);

 private:
  std::unique_ptr<const Pattern> pattern_;
};

}  // namespace tw::library
