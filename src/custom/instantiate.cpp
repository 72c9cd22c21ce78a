#include "custom/instantiate.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "custom/schedules.h"
#include "ops/precision.h"

namespace tw::custom {
namespace {

class Instance {
 public:
  Instance(const Definition& definition, const NodeView& node, Builder& builder)
      : definition_(definition),
        node_(node),
        builder_(builder),
        evaluator_(builder, *definition.source) {}

  std::vector<Value> run() {
    check_attributes();
    bind_inputs();
    for (const Statement& statement : definition_.statements) {
      switch (statement.kind) {
        case Statement::Kind::Attribute:
          evaluator_.define(statement.name, attribute(statement));
          break;
        case Statement::Kind::Let:
          evaluator_.define(statement.name, evaluator_.evaluate(statement.value.value()));
          break;
        case Statement::Kind::Require: require(statement); break;
        case Statement::Kind::Tensor: evaluator_.define(statement.name, tensor(statement)); break;
      }
    }
    std::vector<Value> results;
    for (const Word& name : definition_.results) results.push_back(evaluator_.tensor(name));
    return results;
  }

 private:
  void check_attributes() const {
    for (const std::string& name : node_.significant) {
      const auto declares = [&](const Statement& statement) {
        return statement.kind == Statement::Kind::Attribute && statement.name.text == name;
      };
      if (std::ranges::any_of(definition_.statements, declares)) continue;
      throw Mistake{
          definition_.name.at,
          cat("the node has an attribute ", quote(name), ", which the operator does not declare"),
          "add a line 'attribute NAME', and use it or 'require' its value"};
    }
  }

  void bind_inputs() {
    const std::vector<Parameter>& parameters = definition_.parameters;
    const auto given = std::ranges::count_if(node_.inputs, &Value::defined);
    if (given != std::ssize(parameters) ||
        !std::ranges::all_of(node_.inputs.first(given), &Value::defined)) {
      std::vector<std::string> types;
      for (const Value input : node_.inputs)
        types.push_back(input.defined() ? cat(input.type()) : "none");
      throw Mistake{
          definition_.name.at,
          cat("the node's inputs are ", types, ", but the operator takes ", parameters.size()),
          "name each input, in order"};
    }
    for (size_t i = 0; i < parameters.size(); ++i) {
      evaluator_.define(parameters[i].name, node_.inputs[i]);
      if (const auto& sizes = parameters[i].sizes)
        match_sizes(parameters[i].name, *sizes, node_.inputs[i]);
    }
  }

  /// A new name takes the size of its axis, and anything else must equal it.
  void match_sizes(const Word& name, const std::vector<Term>& sizes, Value input) {
    const std::vector<int> axes = axes_of(sizes, name, input);
    for (size_t i = 0; i < sizes.size(); ++i) {
      const Word& word = sizes[i].word;
      if (word.text == kOtherAxes) continue;
      const Expr actual = input.dim(axes[i]);
      if (sizes[i].kind == Term::Kind::Name && !evaluator_.knows(word.text)) {
        evaluator_.define(word, untyped_number(actual));
        continue;
      }
      const Expr wanted = evaluator_.size(sizes[i]);
      evaluator_.require(
          eq(actual, wanted),
          {word.at, cat(quote(name.text), " is ", input.type(), ", but this size is ", wanted),
           "change the operator, or apply it to other nodes"});
    }
  }

  Meaning attribute(const Statement& statement) {
    const Word& name = statement.name;
    const auto found = node_.attributes.find(name.text);
    if (found == node_.attributes.end()) {
      if (statement.value) return evaluator_.evaluate(*statement.value);
      throw Mistake{name.at, cat("the node has no attribute ", quote(name.text)),
                    cat("give it a default, as in: attribute ", name.text, " = 1")};
    }
    const Attribute& given = found->second;
    List list{.texts = given.texts};
    for (const Expr number : given.numbers) list.numbers.push_back(untyped_number(number));
    if (given.is_list) return list;
    if (!list.numbers.empty()) return list.numbers.back();
    if (!list.texts.empty()) return list.texts.back();
    throw Mistake{name.at,
                  cat("the attribute ", quote(name.text), " is not made of numbers or texts"),
                  "export the model with it as an input of the node"};
  }

  void require(const Statement& statement) {
    const Term& term = statement.value.value();
    const Expr condition = evaluator_.number(term).expr;
    if (condition.dtype() != DType::Bool || condition.has_load()) {
      throw Mistake{statement.name.at, "this is not a condition on sizes and attributes",
                    "write it as in: require N > 0"};
    }
    evaluator_.require(condition,
                       {statement.name.at, "this does not hold" + evaluator_.values_in(term),
                        "change the operator, or apply it to other nodes"});
  }

  Value tensor(const Statement& statement) {
    const Space space = define_indices(statement, evaluator_);
    Expr is_empty = boolean(false);
    for (const Shape* extents : {&space.shape, &space.reduced}) {
      for (const Expr extent : *extents) is_empty = is_empty | eq(extent, 0);
    }
    evaluator_.set_emptiness(is_empty);
    const Expr term = as_element(evaluator_.number(statement.value.value()));
    evaluator_.set_emptiness(boolean(false));
    for (const auto* indices : {&statement.indices, &statement.reduced}) {
      for (const IndexSyntax& index : *indices) evaluator_.forget(index.name.text);
    }

    Compute compute{term};
    if (!space.reduced.empty()) {
      check_reducible(statement, term.dtype());
      compute = {cast(ops::working_type(term.dtype()), term), statement.reducer, space.reduced};
    }
    Directives directives;
    for (const ScheduleSyntax& schedule : statement.schedules) {
      directives.schedules.push_back(
          resolve_schedule(schedule, statement, space, term, evaluator_, *definition_.source));
    }
    if (!directives.schedules.empty())
      compute.directives = std::make_shared<const Directives>(std::move(directives));
    return ops::cast(term.dtype(), builder_.compute(space.shape, std::move(compute)));
  }

  static void check_reducible(const Statement& statement, DType dtype) {
    const bool compares = statement.reducer == Reducer::Min || statement.reducer == Reducer::Max;
    if (dtype <= DType::F64 && (compares || dtype != DType::Bool)) return;
    throw Mistake{statement.name.at, cat("this reduction cannot take ", dtype),
                  "count truths with int32(...), or use max for 'any' and min for 'all'"};
  }

  const Definition& definition_;
  const NodeView& node_;
  Builder& builder_;
  Evaluator evaluator_;
};

}  // namespace

Expr as_written(float value) {
  std::array<char, 32> digits{};
  const char* const end = std::to_chars(digits.begin(), digits.end(), value).ptr;
  double written = value;
  std::from_chars(digits.data(), end, written);
  return static_cast<float>(written) == value ? written : double{value};
}

std::vector<Value> instantiate(const Definition& definition, const NodeView& node,
                               Builder& builder) {
  try {
    return Instance(definition, node, builder).run();
  } catch (const Mistake& mistake) {
    throw definition.source->place(mistake.at)
        .error(cat("for ", builder.origin(), ": ", mistake.cause), mistake.fix);
  }
}

}  // namespace tw::custom
