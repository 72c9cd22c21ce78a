#include "custom/ranges.h"

#include <algorithm>
#include <map>

#include "expr/index.h"
#include "expr/traverse.h"

namespace tw::custom {
namespace {

/// Most of the variables are left for the loops that run over these.
constexpr int kMostIndices = kMaxVars / 4;

class RangeFinder {
 public:
  RangeFinder(const Statement& statement, Evaluator& evaluator)
      : statement_(statement), evaluator_(evaluator) {
    for (const auto* list : {&statement.indices, &statement.reduced}) {
      for (const IndexSyntax& index : *list) indices_.push_back(&index);
    }
    collect(statement.value.value(), false);
    std::ranges::stable_partition(uses_, [](const Use& use) { return !use.has_fallback; });
  }

  Space run() {
    for (const IndexSyntax* index : indices_) {
      if (index->extent) {
        extents_[index] = {written_extent(*index)};
      } else {
        take_from_lone_uses(*index);
      }
    }
    int count = 0;
    for (const IndexSyntax* index : indices_) {
      first_variable_[index] = count;
      count += extents_.contains(index) ? static_cast<int>(extents_[index].size()) : 1;
    }
    if (count > kMostIndices)
      throw Mistake{statement_.name.at, cat("this has more than ", kMostIndices, " indices"),
                    "use fewer"};
    for (const IndexSyntax* index : indices_) {
      if (extents_.contains(index)) define(*index);
    }
    while (std::ranges::any_of(indices_, [&](const auto* index) { return fit_to_reads(*index); })) {
    }
    return space();
  }

 private:
  /// A subscript, and the sizes of the axes that it stands for.
  struct Use {
    const Term* subscript;
    Shape sizes;
    bool has_fallback;
  };

  void collect(const Term& term, bool has_fallback) {
    if (term.kind == Term::Kind::Read && !evaluator_.is_list(term.word.text)) {
      const Value tensor = evaluator_.tensor(term.word);
      const Shape shape = tensor.shape();
      const std::vector<int> axes = axes_of(term.operands, term.word, tensor);
      for (size_t i = 0; i < term.operands.size(); ++i) {
        uses_.push_back({&term.operands[i],
                         {shape.begin() + axes[i], shape.begin() + axes[i + 1]},
                         has_fallback});
      }
    }
    for (const Term& operand : term.operands)
      collect(operand, term.kind == Term::Kind::Else && &operand == term.operands.data());
  }

  Expr written_extent(const IndexSyntax& index) {
    const Term& term = index.extent.value();
    const Expr extent = evaluator_.size(term);
    evaluator_.require(
        le(0, extent),
        {index.name.at, cat("the range ", extent, " is negative", evaluator_.values_in(term)),
         "write max(..., 0) if it may be empty"});
    return extent;
  }

  void take_from_lone_uses(const IndexSyntax& index) {
    for (const Use& use : uses_) {
      if (use.subscript->kind != Term::Kind::Name || use.subscript->word.text != index.name.text)
        continue;
      const Shape& sizes = extents_.emplace(&index, use.sizes).first->second;
      if (use.has_fallback || sizes == use.sizes) continue;
      Expr agree = boolean(sizes.size() == use.sizes.size());
      for (size_t i = 0; i < std::min(sizes.size(), use.sizes.size()); ++i)
        agree = agree & eq(sizes[i], use.sizes[i]);
      evaluator_.require(agree, {use.subscript->word.at,
                                 cat(quote(index.name.text), " runs over ", use.sizes,
                                     " here, but over ", sizes, " earlier"),
                                 "check the subscripts; nothing is broadcast by itself"});
    }
  }

  void define(const IndexSyntax& index) {
    const Indices variables = vars_over(extents_.at(&index), first_variable_.at(&index));
    if (index.name.text == kOtherAxes) return evaluator_.define(index.name, variables);
    evaluator_.define(index.name, untyped_number(variables[0]));
  }

  [[nodiscard]] bool is_known(const Term& term) const {
    return (term.kind != Term::Kind::Name || evaluator_.knows(term.word.text)) &&
           std::ranges::all_of(term.operands, [&](const Term& part) { return is_known(part); });
  }

  /// Gives a range to an index that has none, if some subscript depends on no other such index.
  bool fit_to_reads(const IndexSyntax& index) {
    if (extents_.contains(&index) || index.name.text == kOtherAxes) return false;
    std::vector<const Use*> waiting;
    for (const Use& use : uses_) {
      if (!use.has_fallback && !is_known(*use.subscript) && !reads_tensor(*use.subscript))
        waiting.push_back(&use);
    }
    const int variable = first_variable_.at(&index);
    evaluator_.define(index.name, untyped_number(var(variable, symbol("open range"))));
    Indices start(variable + 1);
    start.back() = 0;
    Expr extent;
    for (const Use* use : waiting) {
      if (!is_known(*use->subscript)) continue;
      const Expr subscript = evaluator_.number(*use->subscript).expr;
      if (subscript.dtype() != DType::Index) continue;
      const int64_t stride = stride_of(subscript, variable).value_or(0).as_int().value_or(0);
      const Expr last = bounds_of(substitute(subscript, start)).highest;
      if (stride <= 0 || !last.defined()) continue;
      const Expr fitting = max((use->sizes[0] - 1 - last) / stride + 1, 0);
      extent = extent.defined() ? min(extent, fitting) : fitting;
    }
    evaluator_.forget(index.name.text);
    if (!extent.defined()) return false;
    extents_[&index] = {extent};
    define(index);
    return true;
  }

  [[nodiscard]] bool reads_tensor(const Term& term) const {
    return (term.kind == Term::Kind::Read && !evaluator_.is_list(term.word.text)) ||
           std::ranges::any_of(term.operands, [&](const Term& part) { return reads_tensor(part); });
  }

  [[nodiscard]] Space space() const {
    Space result;
    for (size_t i = 0; i < indices_.size(); ++i) {
      const Word& name = indices_[i]->name;
      const auto found = extents_.find(indices_[i]);
      if (found == extents_.end()) {
        throw Mistake{name.at, cat("nothing gives the range of ", quote(name.text)),
                      name.text == kOtherAxes ? "read a tensor with it, as in x[...]"
                                              : cat("write it, as in ", name.text, " < 8")};
      }
      Shape& shape = i < statement_.indices.size() ? result.shape : result.reduced;
      shape.insert(shape.end(), found->second.begin(), found->second.end());
      result.names.insert(result.names.end(), found->second.size(), name.text);
    }
    return result;
  }

  const Statement& statement_;
  Evaluator& evaluator_;
  std::vector<const IndexSyntax*> indices_;
  std::vector<Use> uses_;
  std::map<const IndexSyntax*, Shape> extents_;  ///< Only `...` has other than one.
  std::map<const IndexSyntax*, int> first_variable_;
};

}  // namespace

Space define_indices(const Statement& statement, Evaluator& evaluator) {
  return RangeFinder(statement, evaluator).run();
}

}  // namespace tw::custom
