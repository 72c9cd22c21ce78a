#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/source_place.h"
#include "graph/directives.h"
#include "graph/graph.h"

/// The language of custom operators, which docs/custom-operators.md describes. A text is parsed
/// once, into the trees below. Names, types and sizes get their meaning for each node that it
/// implements.
namespace tw::custom {

/// Stands for any number of axes, and is the name of the indices over them.
inline constexpr std::string_view kOtherAxes = "...";

/// A piece of the text, and the offset at which it starts.
struct Word {
  std::string text;
  size_t at = 0;
};

struct Term {
  enum class Kind : uint8_t {
    Number,
    Text,
    List,
    Name,
    Read,  ///< `word[operands]`
    Call,  ///< `word(operands)`, or an operator and its one or two operands.
    Else,  ///< A Read, and the value that it has outside its tensor.
  };

  Kind kind = Kind::Name;
  Word word;
  std::vector<Term> operands;
  int depth = 0;
  bool bracketed = false;
};

/// `name`, or `name < extent`.
struct IndexSyntax {
  Word name;
  std::optional<Term> extent;
};

struct StepSyntax {
  Directive::Kind kind = Directive::Kind::Split;  ///< StageOperand also stands for StageResult.
  size_t at = 0;
  std::vector<Word> loops;
  std::vector<Word> new_loops;
  int64_t factor = 0;
  Word tensor;  ///< That is staged.
};

struct ScheduleSyntax {
  ScheduleTarget target = ScheduleTarget::Cpu;
  size_t at = 0;
  std::vector<StepSyntax> steps;
};

struct Statement {
  enum class Kind : uint8_t { Attribute, Let, Require, Tensor };

  Kind kind = Kind::Tensor;
  Word name;                  ///< Of a Require, that keyword.
  std::optional<Term> value;  ///< Only an Attribute may lack it.

  // Of a Tensor.
  std::vector<IndexSyntax> indices;
  Reducer reducer = Reducer::None;
  std::vector<IndexSyntax> reduced;
  std::vector<ScheduleSyntax> schedules;
};

struct Parameter {
  Word name;
  std::optional<std::vector<Term>> sizes;
};

struct Definition {
  std::shared_ptr<const SourceText> source;
  Word name;
  std::vector<Parameter> parameters;
  std::vector<Word> results;  ///< Never empty.
  std::vector<Statement> statements;
};

/// Throws a UserError that points into the text, unless that is one or more operators.
[[nodiscard]] std::vector<Definition> parse_definitions(SourceText source);

/// What is wrong at an offset in a definition. `instantiate` turns it into a UserError.
struct Mistake {
  size_t at = 0;
  std::string cause;
  std::string fix;
};

}  // namespace tw::custom
