#include "ops/matmul.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "ops/broadcast.h"
#include "ops/precision.h"

namespace tw::ops {
namespace {

/// Names an axis. Letters stand for themselves. Axes that broadcast by position are numbered
/// -1, -2 and so on from the right, so they sort before the letters, and in order.
using Label = int;
using Labels = std::vector<Label>;

/// The summed axis of a matrix product. Unlike all others, it does not broadcast.
constexpr Label kInnerLabel = 1;

struct Factor {
  Value value;
  Labels labels;
};

bool has_label(const Labels& labels, Label label) {
  return std::ranges::find(labels, label) != labels.end();
}

Labels positional_labels(int count) {
  Labels labels;
  for (Label label = -count; label < 0; ++label) labels.push_back(label);
  return labels;
}

/// The size of each label. Axes of size 1 broadcast.
std::map<Label, Expr> label_sizes(const std::vector<Factor>& factors) {
  std::string cause = "the operands' sizes do not match:";
  for (const Factor& factor : factors) cause += cat(' ', factor.value.shape());
  std::map<Label, Expr> sizes;
  for (const auto& [value, labels] : factors) {
    for (int axis = 0; axis < value.rank(); ++axis) {
      const Expr own = value.dim(axis);
      Expr& size = sizes.try_emplace(labels[axis], own).first->second;
      const bool is_checked = labels[axis] == kInnerLabel && own != 1 && size != 1;
      size = is_checked ? value.builder().same_size(size, own, cause)
                        : broadcast_sizes(value.builder(), size, own, cause);
    }
  }
  return sizes;
}

/// Multiplies one or two factors, and sums over the labels that `result` lacks.
Value contract(const std::vector<Factor>& factors, const Labels& result) {
  const std::map<Label, Expr> sizes = label_sizes(factors);
  Labels summed;
  for (const Factor& factor : factors) {
    for (const Label label : factor.labels) {
      if (!has_label(result, label) && !has_label(summed, label)) summed.push_back(label);
    }
  }
  const auto shape_of = [&](const Labels& labels) {
    Shape shape;
    for (const Label label : labels) shape.push_back(sizes.at(label));
    return shape;
  };
  const auto term = [&](const Indices& outer, const Indices& inner) {
    std::map<Label, Expr> subscripts;
    for (size_t i = 0; i < outer.size(); ++i) subscripts[result[i]] = outer[i];
    for (size_t i = 0; i < inner.size(); ++i) subscripts[summed[i]] = inner[i];
    Expr product;
    for (const auto& [value, labels] : factors) {
      Indices at;
      for (int axis = 0; axis < value.rank(); ++axis) {
        const Expr index = subscripts.at(labels[axis]);
        at.push_back(labels[axis] == kInnerLabel && value.dim(axis) != 1
                         ? index
                         : broadcast_subscript(value, axis, index));
      }
      product = product.defined() ? product * value(at) : value(at);
    }
    return product;
  };
  return factors[0].value.builder().reduce(Reducer::Sum, shape_of(result), shape_of(summed), term);
}

/// An einsum equation, matched with its operands.
class Equation {
 public:
  Equation(std::string_view equation, const std::vector<Value>& operands)
      : builder_(&operands[0].builder()), text_(equation) {
    std::erase(text_, ' ');
    const std::string_view text = text_;
    const size_t arrow = text.find("->");
    std::string_view terms = text.substr(0, arrow);
    if (std::ranges::count(terms, ',') + 1 != std::ssize(operands)) {
      fail(cat("does not describe ", operands.size(), " operands"));
    }
    for (const Value operand : operands) {
      const std::string_view term = terms.substr(0, terms.find(','));
      terms.remove_prefix(std::min(terms.size(), term.size() + 1));
      add_factor(term, operand);
    }
    if (arrow == std::string_view::npos) {
      for (const auto& [label, count] : uses_) {
        if (label < 0 || count == 1) result.push_back(label);
      }
    } else {
      set_result(text.substr(arrow + 2));
    }
  }

  std::vector<Factor> factors;
  Labels result;

 private:
  static constexpr std::string_view kEllipsis = "...";

  [[noreturn]] void fail(const std::string& problem) const {
    builder_->reject(cat("the equation ", quote(text_), ' ', problem), "correct the equation");
  }

  [[nodiscard]] Labels parse(std::string_view term, int ellipsis_rank) const {
    const size_t ellipsis = term.find(kEllipsis);
    Labels labels;
    for (size_t i = 0; i < term.size(); ++i) {
      if (i == ellipsis) {
        for (const Label label : positional_labels(ellipsis_rank)) labels.push_back(label);
        i += kEllipsis.size() - 1;
        continue;
      }
      const auto letter = static_cast<unsigned char>(term[i]);
      if (std::isalpha(letter) == 0) fail("has a label that is not a letter");
      labels.push_back(letter);
    }
    return labels;
  }

  void add_factor(std::string_view term, Value operand) {
    const int unnamed = std::max(0, operand.rank() - static_cast<int>(parse(term, 0).size()));
    const Labels labels = parse(term, unnamed);
    if (std::ssize(labels) != operand.rank()) {
      fail(cat("gives the labels ", quote(term), " to an operand of shape ", operand.shape()));
    }
    for (const Label label : labels) ++uses_[label];
    ellipsis_rank_ = std::max(ellipsis_rank_, unnamed);
    factors.push_back({in_working_type(operand), labels});
  }

  void set_result(std::string_view term) {
    for (const Label label : parse(term, ellipsis_rank_)) {
      if (!uses_.contains(label)) fail("gives the result a label that no operand has");
      if (has_label(result, label)) fail("repeats a label in the result");
      result.push_back(label);
    }
  }

  Builder* builder_;
  std::string text_;
  std::map<Label, int> uses_;
  int ellipsis_rank_ = 0;
};

/// The labels of `pair` that the result or one of the `later` factors still needs.
Labels needed_labels(const std::vector<Factor>& pair, std::span<const Factor> later,
                     const Labels& result) {
  Labels needed;
  for (const Factor& factor : pair) {
    for (const Label label : factor.labels) {
      const auto uses = [&](const Factor& other) { return has_label(other.labels, label); };
      const bool wanted = has_label(result, label) || std::ranges::any_of(later, uses);
      if (wanted && !has_label(needed, label)) needed.push_back(label);
    }
  }
  return needed;
}

}  // namespace

Value matmul(Value a, Value b, bool transpose_a, bool transpose_b) {
  check_factors(a, b);
  Builder& builder = a.builder();
  if (a.rank() == 0 || b.rank() == 0) {
    builder.reject(cat("a matrix product takes no scalars: ", a.shape(), " times ", b.shape()),
                   "use an element-wise product");
  }
  const auto factor = [](Value x, Label free, bool summed_first) {
    Labels labels = positional_labels(std::max(0, x.rank() - 2));
    if (x.rank() > 1 && !summed_first) labels.push_back(free);
    labels.push_back(kInnerLabel);
    if (x.rank() > 1 && summed_first) labels.push_back(free);
    return Factor{in_working_type(x), labels};
  };
  builder.same_size(a.dim(transpose_a && a.rank() > 1 ? -2 : -1),
                    b.dim(!transpose_b && b.rank() > 1 ? -2 : -1),
                    cat("inner dimensions differ: ", a.shape(), transpose_a ? " transposed" : "",
                        " times ", b.shape(), transpose_b ? " transposed" : ""));
  Labels result = positional_labels(std::max({a.rank(), b.rank(), 2}) - 2);
  if (a.rank() > 1) result.push_back('m');
  if (b.rank() > 1) result.push_back('n');
  return cast(a.dtype(),
              contract({factor(a, 'm', transpose_a), factor(b, 'n', !transpose_b)}, result));
}

Value einsum(std::string_view equation, const std::vector<Value>& operands) {
  TW_ASSERT(!operands.empty());
  for (const Value operand : operands) check_factors(operands[0], operand);
  const Equation parsed(equation, operands);
  const std::span<const Factor> factors = parsed.factors;
  std::vector<Factor> pair = {factors[0]};
  for (size_t next = 1; next < factors.size(); ++next) {
    pair.push_back(factors[next]);
    if (next + 1 == factors.size()) break;
    const Labels needed = needed_labels(pair, factors.subspan(next + 1), parsed.result);
    pair = {Factor{contract(pair, needed), needed}};
  }
  return cast(operands[0].dtype(), contract(pair, parsed.result));
}

}  // namespace tw::ops
