#include "library/regex.h"

#include "library/texts.h"

namespace tw::library {

std::unique_ptr<const Pattern> valid_pattern(std::string_view expression, MatchRule rule) {
  std::unique_ptr<const Pattern> pattern = compile_pattern(expression, rule);
  if (!pattern->fault().empty()) {
    throw UserError(cat("the regular expression ", quote(expression),
                        " is not valid: ", quote(pattern->fault())),
                    "write it in RE2's syntax");
  }
  return pattern;
}

MatchPattern::MatchPattern(const LibraryCall& /*call*/, Inputs constants)
    : pattern_(valid_pattern(Texts(constants[0])[0])) {}

void MatchPattern::run(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) const {
  const Texts texts(inputs[1]);
  outputs[0].reset(DType::Bool, inputs[1].dims());
  const std::span<bool> matches = outputs[0].as<bool>();
  for (int64_t k = 0; k < inputs[1].size(); ++k) matches[k] = pattern_->matches_whole(texts[k]);
}

Tasks MatchPattern::tasks(const LibraryCall& /*call*/, InputShapes shapes) {
  constexpr double kMatchNs = 100;  // A guess.
  return {.row_axes = static_cast<int>(shapes[1].size()),
          .whole_inputs = {0},
          .element_ns = kMatchNs,
          .costly_input = 1};
}

ReplacePattern::ReplacePattern(const LibraryCall& /*call*/, Inputs constants)
    : pattern_(valid_pattern(Texts(constants[0])[0])) {}

void ReplacePattern::run(const LibraryCall& call, Inputs inputs, Outputs outputs) const {
  const std::string_view rewrite = Texts(inputs[1])[0];
  const Texts texts(inputs[2]);
  TextWriter writer;
  std::string text;
  for (int64_t k = 0; k < inputs[2].size(); ++k) {
    text = texts[k];
    pattern_->replace(text, rewrite, call.ints[0] != 0);
    writer.add(text);
  }
  writer.finish(outputs[0], inputs[2].dims());
}

Tasks ReplacePattern::tasks(const LibraryCall& /*call*/, InputShapes shapes) {
  constexpr double kReplaceNs = 500;  // A guess.
  return {.row_axes = static_cast<int>(shapes[2].size()),
          .whole_inputs = {0, 1},
          .element_ns = kReplaceNs,
          .costly_input = 2};
}

}  // namespace tw::library
