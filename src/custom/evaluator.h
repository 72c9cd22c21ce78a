#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "custom/scalars.h"
#include "graph/builder.h"

namespace tw::custom {

/// A list holds numbers or texts. Texts and lists exist only while a model is compiled.
struct List {
  std::vector<Number> numbers;
  std::vector<std::string> texts;
};

/// What a name or an expression stands for. Indices are those of `...`, and a Value is a tensor.
using Meaning = std::variant<Number, std::string, List, Indices, Value>;

/// Gives expressions their meaning, and proves that their reads stay inside their tensors. Whatever
/// hangs on sizes that are not known yet becomes a requirement of the graph. Throws Mistake.
class Evaluator {
 public:
  Evaluator(Builder& builder, const SourceText& source);

  void define(const Word& name, Meaning meaning);
  void forget(const std::string& name) { names_.erase(name); }
  [[nodiscard]] bool knows(const std::string& name) const { return names_.contains(name); }
  [[nodiscard]] bool is_list(const std::string& name) const {
    return knows(name) && std::holds_alternative<List>(names_.at(name));
  }
  /// Reads are checked only where there is something to compute, which `none` denies.
  void set_emptiness(Expr none) { is_empty_ = none; }

  [[nodiscard]] Meaning evaluate(const Term& term);
  [[nodiscard]] Number number(const Term& term);
  /// A whole number that depends on no index and no element.
  [[nodiscard]] Expr size(const Term& term);
  [[nodiscard]] Value tensor(const Word& name) const;

  /// A Mistake if `condition` is false, and a check of each request if that cannot be told yet.
  void require(Expr condition, const Mistake& otherwise);
  /// As `; N is 3`, for the names in `term`.
  [[nodiscard]] std::string values_in(const Term& term) const;

 private:
  [[nodiscard]] const Meaning& lookup(const Word& name) const;
  [[nodiscard]] Meaning list(const Term& term);
  [[nodiscard]] Meaning call(const Term& term);
  [[nodiscard]] Meaning item(const List& list, const Term& read);
  [[nodiscard]] Number element(const Term& read, const Term* fallback);
  [[nodiscard]] Expr checked(Expr subscript, Value tensor, int axis, size_t at, const Word& name);

  Builder& builder_;
  const SourceText& source_;
  std::map<std::string, Meaning> names_;
  Expr is_empty_ = boolean(false);
};

/// For each of `subscripts`, the first axis of `tensor` that it stands for, and then the rank.
[[nodiscard]] std::vector<int> axes_of(const std::vector<Term>& subscripts, const Word& name,
                                       Value tensor);

}  // namespace tw::custom
