#include "custom/evaluator.h"

#include <algorithm>
#include <limits>

#include "base/spelling.h"
#include "expr/index.h"

namespace tw::custom {
namespace {

bool is_other_axes(const Term& term) { return term.word.text == kOtherAxes; }

std::string text_of(const Meaning& meaning) {
  if (const auto* number = std::get_if<Number>(&meaning)) {
    const Expr value = number->expr;
    return value.is_const() && is_float(value.dtype()) ? cat(value.value().as_float()) : cat(value);
  }
  if (const auto* text = std::get_if<std::string>(&meaning)) return quote(*text);
  std::vector<std::string> items;
  if (const auto* list = std::get_if<List>(&meaning)) {
    for (const Number& number : list->numbers) items.push_back(text_of(number));
    for (const std::string& text : list->texts) items.push_back(quote(text));
  }
  return cat(items);
}

/// Whether two texts, or two lists, are equal.
Expr are_equal(const Meaning& a, const Meaning& b, size_t at) {
  if (a.index() != b.index()) {
    throw Mistake{at, cat(text_of(a), " cannot be compared with ", text_of(b)),
                  "compare texts with texts, and lists with lists"};
  }
  if (const auto* text = std::get_if<std::string>(&a))
    return boolean(*text == std::get<std::string>(b));
  const List& first = std::get<List>(a);
  const List& second = std::get<List>(b);
  if (first.texts != second.texts || first.numbers.size() != second.numbers.size())
    return boolean(false);
  Number all = untyped_number(boolean(true));
  for (size_t i = 0; i < first.numbers.size(); ++i) {
    const Number same = call_function({"==", at}, {first.numbers[i], second.numbers[i]});
    all = call_function({"and", at}, {all, same});
  }
  return all.expr;
}

/// Where an expression starts, which for an infix operator is not where its word is.
size_t start_of(const Term& term) {
  return term.operands.empty() ? term.word.at : std::min(term.word.at, start_of(term.operands[0]));
}

Number as_number(const Meaning& meaning, const Term& term) {
  if (const auto* number = std::get_if<Number>(&meaning)) return *number;
  throw Mistake{start_of(term), cat("expected a number, but got ", text_of(meaning)),
                "compare a text with ==, and take an item of a list with [ ]"};
}

}  // namespace

std::vector<int> axes_of(const std::vector<Term>& subscripts, const Word& name, Value tensor) {
  const auto open = std::ranges::count_if(subscripts, is_other_axes);
  const auto others = static_cast<int>(tensor.rank() - std::ssize(subscripts) + open);
  if (open > 1) throw Mistake{name.at, "'...' stands here twice", "name the other axes"};
  if (others < 0 || (others > 0 && open == 0)) {
    throw Mistake{name.at,
                  cat(quote(name.text), " is ", tensor.type(), ", but is written with ",
                      tensor.rank() - others, tensor.rank() - others == 1 ? " axis" : " axes"),
                  "write each of its axes, or '...' for any number of them"};
  }
  std::vector<int> axes = {0};
  for (const Term& term : subscripts)
    axes.push_back(axes.back() + (is_other_axes(term) ? others : 1));
  return axes;
}

Evaluator::Evaluator(Builder& builder, const SourceText& source)
    : builder_(builder),
      source_(source),
      names_{{"true", untyped_number(boolean(true))},
             {"false", untyped_number(boolean(false))},
             {"inf", untyped_number(std::numeric_limits<double>::infinity())},
             {"nan", untyped_number(std::numeric_limits<double>::quiet_NaN())}} {}

void Evaluator::define(const Word& name, Meaning meaning) {
  if (!names_.emplace(name.text, std::move(meaning)).second)
    throw Mistake{name.at, cat(quote(name.text), " has a meaning already"), "choose another name"};
}

const Meaning& Evaluator::lookup(const Word& name) const {
  if (const auto found = names_.find(name.text); found != names_.end()) return found->second;
  if (name.text == kOtherAxes)
    throw Mistake{name.at, "the tensor that is being defined has no '...'",
                  "add it to its indices"};
  std::vector<std::string> known;
  for (const auto& [text, meaning] : names_) known.push_back(text);
  throw Mistake{name.at, cat(quote(name.text), " is not defined"),
                cat("the nearest name is ", quote(nearest_word(name.text, known)),
                    "; an index to add up goes in sum[k](...)")};
}

Value Evaluator::tensor(const Word& name) const {
  if (const auto* value = std::get_if<Value>(&lookup(name))) return *value;
  throw Mistake{name.at, cat(quote(name.text), " is not a tensor"),
                "name an input, or a tensor that is defined earlier"};
}

void Evaluator::require(Expr condition, const Mistake& otherwise) {
  if (condition == boolean(false)) throw otherwise;
  if (condition == boolean(true)) return;
  builder_.require(condition, cat(source_.place(otherwise.at).position, ": ", otherwise.cause));
}

std::string Evaluator::values_in(const Term& term) const {
  std::string text;
  const auto found = names_.find(term.word.text);
  if (found != names_.end() && !std::holds_alternative<Value>(found->second))
    text = cat("; ", term.word.text, " is ", text_of(found->second));
  for (const Term& operand : term.operands) {
    const std::string more = values_in(operand);
    if (text.find(more) == std::string::npos) text += more;
  }
  return text;
}

Meaning Evaluator::evaluate(const Term& term) {
  const Word& word = term.word;
  switch (term.kind) {
    case Term::Kind::Number: return parse_number(word);
    case Term::Kind::Text: return word.text.substr(1, word.text.size() - 2);
    case Term::Kind::List: return list(term);
    case Term::Kind::Call: return call(term);
    case Term::Kind::Else: return element(term.operands[0], &term.operands[1]);
    case Term::Kind::Read:
      if (const auto* items = std::get_if<List>(&lookup(word))) return item(*items, term);
      return element(term, nullptr);
    case Term::Kind::Name: break;
  }
  if (std::holds_alternative<Value>(lookup(word))) {
    throw Mistake{word.at, cat(quote(word.text), " is a whole tensor"),
                  cat("read an element, as in ", word.text, "[...]")};
  }
  return lookup(word);
}

Number Evaluator::number(const Term& term) { return as_number(evaluate(term), term); }

Expr Evaluator::size(const Term& term) {
  const Expr value = number(term).expr;
  if (value.dtype() != DType::Index || value.vars() != 0 || value.has_load()) {
    throw Mistake{start_of(term), "this is not a size",
                  "make it of whole numbers, attributes and the inputs' sizes, and divide with //"};
  }
  return value;
}

Meaning Evaluator::list(const Term& term) {
  List result;
  for (const Term& operand : term.operands) {
    if (operand.kind == Term::Kind::Text) {
      result.texts.push_back(std::get<std::string>(evaluate(operand)));
    } else {
      result.numbers.push_back(number(operand));
    }
  }
  if (!result.texts.empty() && !result.numbers.empty())
    throw Mistake{term.word.at, "this list mixes numbers and texts", "make two lists"};
  return result;
}

Meaning Evaluator::call(const Term& term) {
  std::vector<Meaning> operands;
  for (const Term& operand : term.operands) operands.push_back(evaluate(operand));
  const bool compares = term.word.text == "==" || term.word.text == "!=";
  if (compares && !std::holds_alternative<Number>(operands[0])) {
    const Expr same = are_equal(operands[0], operands[1], term.word.at);
    return Number{term.word.text == "==" ? same : ~same};
  }
  std::vector<Number> numbers;
  for (size_t i = 0; i < operands.size(); ++i)
    numbers.push_back(as_number(operands[i], term.operands[i]));
  return call_function(term.word, numbers);
}

Meaning Evaluator::item(const List& list, const Term& read) {
  const auto count = std::ssize(list.numbers) + std::ssize(list.texts);
  const bool is_single = read.operands.size() == 1 && !is_other_axes(read.operands[0]);
  const int64_t position = is_single ? size(read.operands[0]).as_int().value_or(-1) : -1;
  if (position < 0 || position >= count) {
    throw Mistake{read.word.at, cat("there is no such item in ", text_of(list)),
                  "give one fixed position, counted from 0"};
  }
  if (list.texts.empty()) return list.numbers[position];
  return list.texts[position];
}

Number Evaluator::element(const Term& read, const Term* fallback) {
  const Value source = tensor(read.word);
  const std::vector<int> axes = axes_of(read.operands, read.word, source);
  Indices subscripts;
  Expr inside = boolean(true);
  int64_t terms = 1;
  const auto add = [&](Expr subscript, size_t at) {
    const int axis = static_cast<int>(subscripts.size());
    if (fallback == nullptr)
      return subscripts.push_back(checked(subscript, source, axis, at, read.word));
    const Expr index = subscripts.emplace_back(cast(DType::Index, subscript));
    inside = inside & le(0, index) & lt(index, source.dim(axis));
  };
  for (size_t i = 0; i < read.operands.size(); ++i) {
    const Term& term = read.operands[i];
    if (is_other_axes(term)) {
      const auto& others = std::get<Indices>(lookup(term.word));
      if (std::ssize(others) != axes[i + 1] - axes[i]) {
        throw Mistake{term.word.at,
                      cat("'...' stands for ", others.size(), " axes, but ", quote(read.word.text),
                          " is ", source.type()),
                      "name the axes that differ; nothing is broadcast by itself"};
      }
      for (const Expr index : others) add(index, term.word.at);
      continue;
    }
    const Number subscript = number(term);
    if (!is_integer(subscript.expr.dtype()))
      throw Mistake{start_of(term), "a subscript must be a whole number",
                    "divide with //, or convert it with int64(...)"};
    terms += subscript.terms;
    add(subscript.expr, start_of(term));
  }
  const Expr value = source(subscripts);
  if (fallback == nullptr) return {.expr = value, .terms = terms};
  const Number outside = number(*fallback);
  return {.expr = guard(inside, value, with_type_of(value, outside, start_of(*fallback))),
          .terms = terms + outside.terms};
}

Expr Evaluator::checked(Expr subscript, Value tensor, int axis, size_t at, const Word& name) {
  const Expr extent = tensor.dim(axis);
  if (subscript.dtype() != DType::Index) {
    const Expr position =
        subscript.op() == Op::Load
            ? linearize(subscript.args(), builder_.graph().type(subscript.id()).shape)
            : Expr(0);
    return checked_index(subscript, 0, extent, position, builder_.origin());
  }
  if (is_empty_ == boolean(true) || (provably_le(0, subscript) && provably_lt(subscript, extent)))
    return subscript;
  const std::string subject = cat("axis ", axis, " of ", quote(name.text), ", of size ", extent);
  const std::string fix =
      cat("shorten the range, as in [i < N - 1], or say what lies outside, as in (", name.text,
          "[...] else 0)");
  const auto [lowest, highest] = bounds_of(subscript);
  if (!lowest.defined() || !highest.defined())
    throw Mistake{at, cat("this subscript cannot be shown to stay inside ", subject), fix};
  const Mistake outside{
      at, cat("this subscript runs from ", lowest, " to ", highest, ", outside ", subject), fix};
  const Expr fits = le(0, lowest) & lt(highest, extent);
  require(fits == boolean(false) ? fits : fits | is_empty_, outside);
  return subscript;
}

}  // namespace tw::custom
