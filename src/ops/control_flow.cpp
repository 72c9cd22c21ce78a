#include "ops/control_flow.h"

#include <algorithm>

#include "expr/traverse.h"
#include "ops/arguments.h"
#include "ops/elementwise.h"
#include "ops/shape.h"

namespace tw::ops {
namespace {

using LoopBody = FunctionRef<Iteration(Builder&, const std::vector<Value>&)>;

Value as_flag(Value condition) {
  expect_dtype(condition, DType::Bool, "the condition");
  if (condition.rank() == 0) return condition;
  return fill(condition.builder(), {}, only_element(condition, "the condition"));
}

/// `type` as seen from outside `body`: a size that uses the body's own symbols gets a new one.
TensorType outer_type(Builder& outer, const Graph& body, TensorType type) {
  const auto is_local = [&](Expr symbol) {
    return std::ranges::any_of(body.nodes(), [&](const Node& node) {
      return std::ranges::find(node.defines, symbol) != node.defines.end();
    });
  };
  for (Expr& size : type.shape) {
    if (std::ranges::any_of(symbols_in(size), is_local)) size = outer.fresh_symbol();
  }
  return type;
}

/// Gives a symbol to each size of `types` that `next` changes, and says whether there was one.
bool relax_sizes(Builder& outer, const std::vector<Value>& initial, const std::vector<Value>& next,
                 std::vector<TensorType>& types) {
  if (next.size() != types.size()) {
    reject(outer,
           cat("the loop carries ", types.size(), " tensors, but its body gives ", next.size()));
  }
  bool changed = false;
  for (size_t k = 0; k < types.size(); ++k) {
    if (next[k].dtype() != types[k].dtype || next[k].rank() != initial[k].rank()) {
      outer.fail(
          cat("a tensor enters the loop as ", types[k], " and comes round as ", next[k].type()),
          "keep its rank and element type the same in every iteration");
    }
    for (int axis = 0; axis < next[k].rank(); ++axis) {
      Expr& size = types[k].shape[axis];
      if (size != initial[k].dim(axis) || size == next[k].dim(axis)) continue;
      size = outer.fresh_symbol();
      changed = true;
    }
  }
  return changed;
}

/// Whether a flag is set, as a condition on sizes. One that depends on data is read at run time.
Expr condition_of(Value flag) {
  const Expr set = flag.builder().sizes(cast(DType::I64, flag)).front();
  return set.op() == Op::Cast && set.arg(0).dtype() == DType::Bool ? set.arg(0) : ne(set, 0);
}

/// `count` is the number of iterations, or undefined if that depends on data.
std::vector<Value> build_loop(Value enter, const std::vector<Value>& initial, Expr count,
                              LoopBody body) {
  Builder& outer = enter.builder();
  std::vector<TensorType> types;
  for (const Value value : initial) types.push_back(value.type());
  while (true) {
    Builder inner(&outer);
    std::vector<Value> carried;
    for (const TensorType& type : types) {
      carried.push_back(inner.input(cat("carried_", carried.size()), type));
    }
    const Iteration result = body(inner, carried);
    if (relax_sizes(outer, initial, result.carried, types)) continue;

    inner.output("again", as_flag(result.again));
    for (size_t k = 0; k < types.size(); ++k) {
      inner.output(cat("carried_", k), result.carried[k]);
      types[k] = outer_type(outer, inner.graph(), types[k]);
    }
    if (!count.defined()) count = outer.fresh_symbol();
    for (const Value slice : result.slices) {
      inner.output(cat("slice_", types.size() - initial.size()), slice);
      types.push_back(outer_type(outer, inner.graph(), slice.type()));
      types.back().shape.insert(types.back().shape.begin(), count);
    }
    std::vector<Value> inputs = {as_flag(enter)};
    inputs.insert(inputs.end(), initial.begin(), initial.end());
    inputs.insert(inputs.end(), inner.captured().begin(), inner.captured().end());
    const Loop loop{std::make_shared<const Graph>(inner.finish()),
                    static_cast<int>(initial.size())};
    return outer.add(loop, inputs, types);
  }
}

}  // namespace

std::vector<Value> loop_while(Value enter, const std::vector<Value>& initial, LoopBody body) {
  return build_loop(enter, initial, {}, body);
}

std::vector<Value> repeat(Builder& builder, Expr count, const std::vector<Value>& initial,
                          FunctionRef<Iteration(Builder&, Value, const std::vector<Value>&)> body) {
  const Value zero = scalar(builder, DType::I64, 0);
  if (count == 1) {
    Iteration only = body(builder, zero, initial);
    for (const Value slice : only.slices) only.carried.push_back(unsqueeze(slice, {0}));
    return only.carried;
  }
  std::vector<Value> with_counter = {zero};
  with_counter.insert(with_counter.end(), initial.begin(), initial.end());
  const Value enter = fill(builder, {}, lt(0, count));
  std::vector<Value> results = build_loop(
      enter, with_counter, count, [&](Builder& inner, const std::vector<Value>& carried) {
        Iteration result = body(inner, carried[0], {carried.begin() + 1, carried.end()});
        const Value next = map(carried[0], [](Expr step) { return step + 1; });
        result.carried.insert(result.carried.begin(), next);
        result.again = map(next, [&](Expr step) { return lt(step, cast(DType::I64, count)); });
        return result;
      });
  results.erase(results.begin());
  return results;
}

Expr step_subscript(Value step, Expr count, bool backwards) {
  if (count == 1) return 0;
  const Expr position = clamp(cast(DType::Index, step()), 0, count - 1);
  return backwards ? count - 1 - position : position;
}

Value step_slice(Builder& inner, Value sequence, int axis, Expr time) {
  const Value all = inner.capture(sequence);
  return inner.compute(erased(all.shape(), axis),
                       [&](const Indices& i) { return all(inserted(i, axis, time)); });
}

std::optional<InvalidArguments> fault_of_arm(FunctionRef<void()> build) {
  try {
    build();
    return std::nullopt;
  } catch (const InvalidArguments& fault) {
    return fault;
  }
}

bool decide_flag(Value flag, bool invalid, const InvalidArguments& fault) {
  const Expr is_set = condition_of(flag);
  if (flag.builder().decide(invalid ? is_set : ~is_set, fault.cause()))
    throw InvalidArguments(fault);
  return !invalid;
}

bool decide_flag(Value flag, const TensorType& if_true, const TensorType& if_false) {
  return flag.builder().decide(condition_of(flag),
                               cat("its arms give ", if_true, " and ", if_false));
}

std::vector<Value> branch(Value condition, FunctionRef<std::vector<Value>(Builder&)> if_true,
                          FunctionRef<std::vector<Value>(Builder&)> if_false) {
  Builder& outer = condition.builder();
  const Value flag = as_flag(condition);
  const auto only = [&](bool arm) { return arm ? if_true(outer) : if_false(outer); };
  if (const std::optional<Tensor> known = outer.known_tensor(flag))
    return only(known->int_at(0) != 0);

  // Both graphs must take the same inputs, in the same order.
  Builder first(&outer);
  Builder second(&outer);
  std::vector<Value> first_results;
  std::vector<Value> second_results;
  if (const auto fault = fault_of_arm([&] { first_results = if_true(first); }))
    return only(decide_flag(flag, true, *fault));
  for (size_t k = 0; k < first_results.size(); ++k)
    first.output(cat("result_", k), first_results[k]);
  for (const Value value : first.captured()) second.capture(value);
  if (const auto fault = fault_of_arm([&] { second_results = if_false(second); }))
    return only(decide_flag(flag, false, *fault));
  if (first_results.size() != second_results.size()) {
    reject(outer, "the branches give different numbers of results");
  }

  std::vector<TensorType> types;
  for (size_t k = 0; k < first_results.size(); ++k) {
    second.output(cat("result_", k), second_results[k]);
    TensorType type = first_results[k].type();
    const TensorType other = second_results[k].type();
    if (type.dtype != other.dtype || type.shape.size() != other.shape.size())
      return only(decide_flag(flag, type, other));
    for (size_t axis = 0; axis < type.shape.size(); ++axis) {
      if (type.shape[axis] != other.shape[axis]) type.shape[axis] = outer.fresh_symbol();
    }
    types.push_back(type);
  }
  std::vector<Value> inputs = {flag};
  for (const Value value : second.captured()) {
    first.capture(value);
    inputs.push_back(value);
  }
  const Branch node{std::make_shared<const Graph>(first.finish()),
                    std::make_shared<const Graph>(second.finish())};
  return outer.add(node, inputs, types);
}

}  // namespace tw::ops
