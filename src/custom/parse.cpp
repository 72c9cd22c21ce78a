#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "custom/syntax.h"
#include "graph/text_form.h"

namespace tw::custom {
namespace {

constexpr int kDeepestTerm = 100;
constexpr size_t kLongestText = 1 << 20;
constexpr const char* kSeeManual = "see docs/custom-operators.md";

constexpr auto kKeywords = std::to_array<std::string_view>(
    {"and", "attribute", "else", "let", "not", "operator", "or", "require", "schedule"});
/// Longer ones first.
constexpr auto kSigns = std::to_array<std::string_view>(
    {"...", "->", "//", "==", "!=", "<=", ">=", "<", ">", "=", "+", "-",
     "*",   "/",  "%",  "(",  ")",  "[",  "]",  "{", "}", ",", "."});

constexpr int kNotLevel = 3;
constexpr int kNegationLevel = 7;

/// How tightly an infix operator binds, or 0 if `word` is none.
int level_of(std::string_view word) {
  if (word == "or") return 1;
  if (word == "and") return 2;
  if (word == "==" || word == "!=" || word == "<" || word == "<=" || word == ">" || word == ">=")
    return 4;
  if (word == "+" || word == "-") return 5;
  return word == "*" || word == "/" || word == "//" || word == "%" ? 6 : 0;
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

/// The length of the token that `rest` starts with, or 0 if there is none.
size_t token_length(std::string_view rest) {
  const auto at = [&](size_t i) { return i < rest.size() ? rest[i] : '\0'; };
  size_t length = 1;
  if (is_letter(at(0))) {
    while (is_letter(at(length)) || is_digit(at(length))) ++length;
    return length;
  }
  if (is_digit(at(0)) || (at(0) == '.' && is_digit(at(1)))) {
    const auto continues_number = [&](char c, char before) {
      return is_digit(c) || is_letter(c) || c == '.' ||
             ((c == '-' || c == '+') && (before == 'e' || before == 'E'));
    };
    while (continues_number(at(length), at(length - 1))) ++length;
    return length;
  }
  if (at(0) == '"' || at(0) == '\'') {
    while (at(length) != at(0) && at(length) != '\n' && at(length) != '\0') ++length;
    return at(length) == at(0) ? length + 1 : 0;
  }
  const auto* sign = std::ranges::find_if(kSigns, [&](auto s) { return rest.starts_with(s); });
  return sign == kSigns.end() ? 0 : sign->size();
}

class Parser {
 public:
  explicit Parser(SourceText source)
      : source_(std::make_shared<const SourceText>(std::move(source))) {
    if (source_->text.size() > kLongestText)
      fail(0, "this is too long to be a text of operators", "check the file's name");
    advance();
  }

  std::vector<Definition> definitions() {
    std::vector<Definition> all;
    do {
      Definition next = definition();
      const auto is_namesake = [&](const Definition& d) { return d.name.text == next.name.text; };
      if (std::ranges::any_of(all, is_namesake))
        fail(next.name.at, cat(quote(next.name.text), " is defined twice"), "keep one of them");
      all.push_back(std::move(next));
    } while (!token_.text.empty());
    return all;
  }

 private:
  [[noreturn]] void fail(size_t at, const std::string& cause, const std::string& fix) const {
    throw source_->place(at).error(cause, fix);
  }

  [[noreturn]] void fail_expecting(std::string_view what) const {
    const std::string found = token_.text.empty() ? "the text ends" : "found " + quote(token_.text);
    fail(token_.at, cat("expected ", what, ", but ", found), kSeeManual);
  }

  /// Returns the current token. Line ends mean nothing, except to a comment.
  Word advance() {
    constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
    const std::string_view text = source_->text;
    size_t at = token_.at + token_.text.size();
    while (at < text.size()) {
      if (text[at] == '#') {
        at = std::min(text.find('\n', at), text.size());
      } else if (text.substr(at).starts_with(kNoBreakSpace)) {
        at += kNoBreakSpace.size();
      } else if (text[at] == ' ' || (text[at] >= '\t' && text[at] <= '\r') || text[at] == ';') {
        ++at;
      } else {
        break;
      }
    }
    const size_t length = token_length(text.substr(at));
    if (length == 0 && at < text.size()) {
      if (text[at] == '"' || text[at] == '\'') fail(at, "this quote is never closed", "close it");
      fail(at, "this character means nothing here", kSeeManual);
    }
    return std::exchange(token_, {std::string(text.substr(at, length)), at});
  }

  bool accept(std::string_view text) {
    if (token_.text != text) return false;
    advance();
    return true;
  }

  void expect(std::string_view text) {
    if (!accept(text)) fail_expecting(quote(text));
  }

  [[nodiscard]] bool at_name() const {
    return is_letter(token_.text[0]) && std::ranges::count(kKeywords, token_.text) == 0;
  }

  Word name() {
    if (!at_name()) fail_expecting("a name");
    return advance();
  }

  std::vector<Word> names() {
    std::vector<Word> list = {name()};
    while (accept(",")) list.push_back(name());
    return list;
  }

  /// The items up to and including `close`.
  template <typename Item>
  std::vector<Item> list_until(std::string_view close, Item (Parser::*item)()) {
    std::vector<Item> items;
    while (!accept(close)) {
      items.push_back((this->*item)());
      if (token_.text != close && !accept(",")) fail_expecting(cat("',' or ", quote(close)));
    }
    return items;
  }

  Definition definition() {
    expect("operator");
    Definition result{source_, name()};
    while (accept(".")) result.name.text += '.' + name().text;
    expect("(");
    result.parameters = list_until(")", &Parser::parameter);
    if (accept("->")) result.results = names();
    expect("{");
    Word last_tensor;
    while (token_.text != "}") {
      const Statement& added = result.statements.emplace_back(statement());
      if (added.kind == Statement::Kind::Tensor) last_tensor = added.name;
    }
    if (last_tensor.text.empty())
      fail(token_.at, "the operator computes nothing", "define a tensor, as in y[i] = x[i] + 1");
    if (result.results.empty()) result.results = {last_tensor};
    advance();
    return result;
  }

  Parameter parameter() {
    Parameter result{name()};
    if (accept("[")) result.sizes = list_until("]", &Parser::subscript);
    return result;
  }

  Statement statement() {
    if (accept("attribute")) {
      Statement result{Statement::Kind::Attribute, name()};
      if (accept("=")) result.value = expression();
      return result;
    }
    if (accept("let")) {
      Statement result{Statement::Kind::Let, name()};
      expect("=");
      result.value = expression();
      return result;
    }
    if (token_.text == "require") return {Statement::Kind::Require, advance(), expression()};
    if (!at_name()) fail_expecting("a tensor, 'attribute', 'let', 'require' or '}'");
    return tensor();
  }

  Statement tensor() {
    Statement result{Statement::Kind::Tensor, name()};
    expect("[");
    result.indices = list_until("]", &Parser::index);
    expect("=");
    result.reducer = accept_reducer();
    if (result.reducer == Reducer::None) {
      result.value = expression();
    } else {
      result.reduced = list_until("]", &Parser::index);
      expect("(");
      result.value = expression();
      expect(")");
      if (level_of(token_.text) > 0) refuse_inner_reduction(token_.at);
    }
    while (token_.text == "schedule") {
      ScheduleSyntax next = schedule();
      if (std::ranges::count(result.schedules, next.target, &ScheduleSyntax::target) > 0)
        fail(next.at, "the tensor has a schedule for this target already", "keep one of them");
      result.schedules.push_back(std::move(next));
    }
    return result;
  }

  /// Takes `sum[` or the like.
  Reducer accept_reducer() {
    const auto* found = std::find(kReducerNames.begin() + 1, kReducerNames.end(), token_.text);
    if (found == kReducerNames.end()) return Reducer::None;
    const Word word = advance();
    if (accept("[")) return static_cast<Reducer>(found - kReducerNames.begin());
    token_ = word;
    return Reducer::None;
  }

  [[noreturn]] void refuse_inner_reduction(size_t at) const {
    fail(at, "a reduction must be the whole of its statement",
         "give it a tensor of its own; the statements are fused all the same");
  }

  IndexSyntax index() {
    if (token_.text == kOtherAxes) return {advance()};
    IndexSyntax result{name()};
    if (accept("<")) result.extent = expression();
    return result;
  }

  Term subscript() {
    return token_.text == kOtherAxes ? Term{Term::Kind::Name, advance()} : expression();
  }

  void check_depth(int depth, size_t at) const {
    if (depth > kDeepestTerm)
      fail(at, "the expression nests too deeply", "compute parts of it in tensors of their own");
  }

  [[nodiscard]] Term joined(Term::Kind kind, Word word, std::vector<Term> operands) const {
    int depth = 0;
    for (const Term& operand : operands) depth = std::max(depth, operand.depth + 1);
    check_depth(depth, word.at);
    return {kind, std::move(word), std::move(operands), depth};
  }

  /// `else` mixes with no other operator, since either precedence would surprise someone.
  Term expression() {
    constexpr const char* kBracketIt = "write (x[i - 1] else 0), with the brackets";
    Term left = operation(1);
    if (token_.text != "else") return left;
    const Word word = advance();
    if (left.kind != Term::Kind::Read) fail(word.at, "'else' must follow a lone read", kBracketIt);
    check_depth(++nesting_, word.at);
    Term right = expression();
    --nesting_;
    const bool is_infix = right.operands.size() == 2 && level_of(right.word.text) > 0;
    if (is_infix && !right.bracketed)
      fail(right.word.at, "it is unclear whether this belongs to the 'else'", kBracketIt);
    return joined(Term::Kind::Else, word, {std::move(left), std::move(right)});
  }

  /// An expression whose operators bind at least as tightly as `level`.
  Term operation(int level) {
    check_depth(++nesting_, token_.at);
    Term left;
    if (token_.text == "-" || token_.text == "not") {
      const Word word = advance();
      const int inner = word.text == "-" ? kNegationLevel : kNotLevel;
      left = joined(Term::Kind::Call, word, {operation(inner)});
    } else {
      left = primary();
    }
    while (level_of(token_.text) >= level) {
      const Word word = advance();
      left = joined(Term::Kind::Call, word, {std::move(left), operation(level_of(word.text) + 1)});
    }
    --nesting_;
    return left;
  }

  Term primary() {
    const char first = token_.text[0];
    if (is_digit(first) || (first == '.' && is_digit(token_.text[1])))
      return {Term::Kind::Number, advance()};
    if (first == '"' || first == '\'') return {Term::Kind::Text, advance()};
    if (accept("(")) {
      Term inner = expression();
      inner.bracketed = true;
      expect(")");
      return inner;
    }
    if (first == '[') {
      const Word word = advance();
      return joined(Term::Kind::List, word, list_until("]", &Parser::expression));
    }
    if (!at_name()) fail_expecting("a value");
    if (const size_t at = token_.at; accept_reducer() != Reducer::None) refuse_inner_reduction(at);
    const Word word = advance();
    if (accept("[")) return joined(Term::Kind::Read, word, list_until("]", &Parser::subscript));
    if (accept("(")) return joined(Term::Kind::Call, word, list_until(")", &Parser::expression));
    return {Term::Kind::Name, word};
  }

  ScheduleSyntax schedule() {
    constexpr size_t kMostSteps = 200;
    ScheduleSyntax result{.at = advance().at};
    const auto* target = std::ranges::find(kScheduleTargetNames, token_.text);
    if (target == kScheduleTargetNames.end()) fail_expecting("'cpu', 'gpu' or 'scratchpad'");
    result.target = static_cast<ScheduleTarget>(target - kScheduleTargetNames.begin());
    advance();
    expect("{");
    while (!accept("}")) {
      if (result.steps.size() == kMostSteps) fail(token_.at, "too many steps", "take fewer");
      result.steps.push_back(step(result.target));
    }
    return result;
  }

  StepSyntax step(ScheduleTarget target) {
    using enum Directive::Kind;
    const size_t at = token_.at;
    if (accept("reorder")) return {Reorder, at, names()};
    if (accept("unroll")) return {Unroll, at, names()};
    if (accept("vectorize") || accept("vectorise")) return {Vectorize, at, {name()}};
    if (accept("split")) return split(at);
    if (accept("fuse")) {
      StepSyntax result{Fuse, at, names()};
      if (result.loops.size() < 2) fail_expecting("',' and another loop");
      expect("into");
      result.new_loops = {name()};
      return result;
    }
    if (accept("bind")) {
      StepSyntax result{BindWorkers, at, names()};
      expect("to");
      if (accept("workers")) return result;
      if (target != ScheduleTarget::Gpu) fail_expecting("'workers'");
      if (!accept("threads")) fail_expecting("'workers' or 'threads'");
      result.kind = BindThreads;
      return result;
    }
    if (!accept("stage")) fail_expecting("split, fuse, reorder, unroll, vectorize, bind or stage");
    StepSyntax result{.kind = StageOperand, .at = at, .tensor = name()};
    if (accept("at")) result.loops = {name()};
    return result;
  }

  StepSyntax split(size_t at) {
    StepSyntax result{Directive::Kind::Split, at, {name()}};
    expect("by");
    const char* const end = token_.text.data() + token_.text.size();
    if (std::from_chars(token_.text.data(), end, result.factor).ptr != end || result.factor < 2 ||
        result.factor > kLargestSplitFactor) {
      fail_expecting(cat("a whole number from 2 to ", kLargestSplitFactor));
    }
    advance();
    expect("into");
    result.new_loops = {name()};
    expect(",");
    result.new_loops.push_back(name());
    return result;
  }

  std::shared_ptr<const SourceText> source_;
  Word token_;  ///< Empty at the end.
  int nesting_ = 0;
};

}  // namespace

std::vector<Definition> parse_definitions(SourceText source) {
  return Parser(std::move(source)).definitions();
}

}  // namespace tw::custom
