// A loop's body is converted on trial. At first all of its state is assumed never to change; each
// trial drops the assumptions that it disproves, until one disproves none. That one is kept.

#include <algorithm>

#include "import/tensorflow/control_flow.h"
#include "library/random_key.h"
#include "ops/elementwise.h"
#include "ops/shape.h"
#include "ops/slicing.h"

namespace tw::tf {
namespace {

/// One item of the loop's state.
struct Slot {
  Item initial;
  /// Defined if the slot is carried: its first value, or that of the tensor that holds a list.
  Value first;
  std::vector<bool> axis_varies;
  /// A list whose elements differ in their first size. `first` holds them end to end.
  bool is_ragged = false;

  [[nodiscard]] const List* list() const {
    const auto* found = std::get_if<const List*>(&initial);
    return found == nullptr ? nullptr : *found;
  }

  [[nodiscard]] bool is_carried_list() const {
    return list() != nullptr && first.defined() && !is_ragged;
  }

  void carry(Value value) {
    first = value;
    axis_varies.resize(value.rank());
  }

  [[nodiscard]] TensorType fresh_type(Builder& builder) const {
    TensorType type = first.type();
    for (size_t axis = 0; axis < axis_varies.size(); ++axis) {
      if (axis_varies[axis]) type.shape[axis] = builder.fresh_symbol();
    }
    return type;
  }
};

/// What one slot is in one trial.
struct SlotUse {
  Item before;
  Item after;
  Value input;   ///< Of a carried slot.
  Value output;  ///< Of a carried slot.
  Value slice;   ///< What each iteration adds to a stacked output.
};

bool all_defined(const Shape& shape) { return std::ranges::all_of(shape, &Expr::defined); }

class LoopTrial {
 public:
  LoopTrial(Scope& outer, std::vector<Slot>& slots)
      : outer_(&outer), slots_(&slots), builder_(&outer.builder), uses_(slots.size()) {}

  /// Converts one iteration. Returns false if that changed what is assumed about the slots.
  bool run(FunctionRef<Value(Scope&, const Items&)> condition,
           FunctionRef<Items(Scope&, const Items&)> body) {
    Scope scope = outer_->nested(builder_);
    Items state;
    for (size_t k = 0; k < uses_.size(); ++k) state.push_back(enter(slot(k), uses_[k]));
    take_variables(scope, state);
    const int64_t streams_before = scope.importer.random_streams().count();
    Items next = body(scope, state);
    if (next.size() != state.size()) {
      builder_.fail(cat("its body takes ", state.size(), " values and gives ", next.size()),
                    "export the model again");
    }
    flag_ = condition(scope, next);
    if (scope.importer.random_streams().count() != streams_before) {
      Value& key = scope.variables.at(std::string(random_key::kName));
      key = ops::next_iteration_key(builder_.capture(key));
    }
    append_variables(*outer_, scope, next);

    bool settled = true;
    for (size_t k = 0; k < uses_.size(); ++k) {
      uses_[k].after = next[k];
      if (slot(k).list() == nullptr) settled &= check_tensor(scope, slot(k), uses_[k]);
    }
    // What a list's index is can be judged only once the counters are carried.
    if (!settled) return false;
    // A carried list may be made from another, which counts as reading that one.
    for (size_t k = 0; k < uses_.size(); ++k) {
      if (slot(k).is_carried_list()) uses_[k].output = stacked(builder_, list_after(uses_[k]));
    }
    for (size_t k = 0; k < uses_.size(); ++k) {
      if (slot(k).list() != nullptr) settled &= check_list(slot(k), uses_[k]);
    }
    return settled;
  }

  /// Adds the Loop to the outer graph, and gives the final state.
  Items finish(Value first_flag) {
    Builder& outer = outer_->builder;
    std::vector<Value> inputs = {first_flag};
    std::vector<TensorType> types;
    builder_.output("flag", flag_);
    for (size_t k = 0; k < uses_.size(); ++k) {
      if (!slot(k).first.defined()) continue;
      inputs.push_back(slot(k).first);
      types.push_back(slot(k).fresh_type(outer));
      builder_.output(cat("next_", k), uses_[k].output);
    }
    const size_t carried = types.size();
    const Expr iterations = outer.fresh_symbol();
    for (size_t k = 0; k < uses_.size(); ++k) {
      const Value slice = uses_[k].slice;
      if (!slice.defined()) continue;
      types.push_back({slice.dtype(), ops::inserted(slice.shape(), 0, iterations)});
      builder_.output(cat("slice_", k), slice);
    }
    inputs.insert(inputs.end(), builder_.captured().begin(), builder_.captured().end());
    const Loop loop{std::make_shared<const Graph>(builder_.finish()), static_cast<int>(carried)};
    const std::vector<Value> outputs = outer.add(loop, inputs, std::move(types));

    Items results;
    size_t next_carried = 0;
    size_t next_stacked = carried;
    for (size_t k = 0; k < uses_.size(); ++k) {
      const Value last = slot(k).first.defined() ? outputs[next_carried++] : Value();
      const Value slices = uses_[k].slice.defined() ? outputs[next_stacked++] : Value();
      results.push_back(final_item(slot(k), uses_[k], last, slices));
    }
    return results;
  }

 private:
  [[nodiscard]] Slot& slot(size_t k) const { return (*slots_)[k]; }

  Item enter(const Slot& slot, SlotUse& use) {
    if (slot.first.defined()) {
      use.input = builder_.input(cat("state_", builder_.graph().inputs().size()),
                                 slot.fresh_type(builder_));
    }
    if (slot.list() == nullptr) return use.before = use.input.defined() ? use.input : slot.initial;
    // A copy, on which to see what the body reads.
    List list = slot.is_carried_list() ? list_of(use.input) : *slot.list();
    list.variants = slot.list()->variants;
    list.length_was_read = list.elements_were_read = false;
    return use.before = outer_->importer.keep(std::move(list));
  }

  bool check_shape(Slot& slot, const SlotUse& use) {
    if (use.output.dtype() != use.input.dtype() || use.output.rank() != use.input.rank()) {
      builder_.fail(
          cat("a loop variable changes from ", use.input.type(), " to ", use.output.type()),
          "keep the type and the rank of every loop variable the same");
    }
    bool settled = true;
    for (int axis = 0; axis < use.input.rank(); ++axis) {
      if (slot.axis_varies[axis] || use.input.dim(axis) == use.output.dim(axis)) continue;
      slot.axis_varies[axis] = true;
      settled = false;
    }
    return settled;
  }

  bool check_tensor(const Scope& scope, Slot& slot, SlotUse& use) {
    if (slot.first.defined()) {
      use.output = scope.tensor(use.after);
      return check_shape(slot, use);
    }
    if (use.after == use.before) return true;
    slot.carry(outer_->tensor(slot.initial));
    return false;
  }

  /// Whether `index` is 0 in the first iteration, and one more in each that follows.
  [[nodiscard]] bool is_counter(Value index) const {
    const auto use = std::ranges::find(uses_, index, &SlotUse::input);
    if (use == uses_.end() || index.rank() != 0 || !use->output.defined()) return false;
    if (known_integer(slot(use - uses_.begin()).first) != 0) return false;
    const Node& node = builder_.graph().producer(use->output.id());
    if (node.as<Compute>() == nullptr || node.as<Compute>()->reducer != Reducer::None) return false;
    const Expr sum = body_over_values(node);
    if (sum.op() != Op::Add || (sum.arg(0) != index() && sum.arg(1) != index())) return false;
    const Expr step = sum.arg(sum.arg(0) == index() ? 1 : 0);
    if (step.op() != Op::Load) return step.as_int() == 1;
    return known_integer(Value(index.builder(), step.id())) == 1;
  }

  /// Whether iteration `n` sets element `n` of a list, and does nothing else with it.
  [[nodiscard]] bool only_fills(const List& before, const List& after) const {
    if (after.previous != &before || before.elements_were_read) return false;
    if (after.write.may_grow && before.length_was_read) return false;
    return after.write.index.defined() ? is_counter(after.write.index) : before.length == 0;
  }

  [[nodiscard]] const List& list_after(const SlotUse& use) const {
    if (!std::holds_alternative<const List*>(use.after)) {
      builder_.fail("a loop variable starts as a list, and does not stay one",
                    "export the model again");
    }
    return *std::get<const List*>(use.after);
  }

  bool check_list(Slot& slot, SlotUse& use) {
    const List& before = *std::get<const List*>(use.before);
    const List& after = list_after(use);
    slot.list()->length_was_read |= before.length_was_read;
    slot.list()->elements_were_read |= before.elements_were_read;
    if (slot.is_carried_list()) return check_shape(slot, use);
    if (&after == &before) return true;

    PartialShape shape = element_shape_of(after);
    if (shape) shape = outer_sizes(builder_.graph(), *shape);
    if (shape && only_fills(before, after)) {
      const Value element = builder_.capture(after.write.element);
      if (all_defined(*shape) && !slot.is_ragged) {
        use.slice = element;
        return true;
      }
      if (is_blank(before) && !shape->empty() && all_defined(ops::sublist(*shape, 1))) {
        return check_ragged(slot, use, element);
      }
    }
    slot.is_ragged = false;
    slot.axis_varies.clear();
    slot.carry(stacked(outer_->builder, *slot.list(), shape));
    return false;
  }

  bool check_ragged(Slot& slot, SlotUse& use, Value element) {
    if (!slot.is_ragged) {
      Builder& outer = outer_->builder;
      slot.carry(ops::fill(outer, ops::replaced(element.shape(), 0, 0),
                           ops::zero_element(outer, element.dtype())));
      slot.is_ragged = slot.axis_varies[0] = true;
      return false;
    }
    use.output = ops::concat({use.input, element}, 0);
    use.slice = ops::from_size(builder_, DType::I64, element.dim(0));
    return true;
  }

  Item final_item(const Slot& slot, const SlotUse& use, Value last, Value slices) const {
    if (!last.defined() && !slices.defined()) return slot.initial;
    if (slot.list() == nullptr) return last;
    const auto keep = [&](const List& list) {
      return outer_->importer.keep(holding(list, list_after(use).variants));
    };
    if (!slices.defined()) return keep(list_of(last));
    const bool may_grow = list_after(use).write.may_grow;
    if (slot.is_ragged) return keep(with_ragged(*slot.list(), last, slices, may_grow));
    return keep(with_prefix(*slot.list(), slices, may_grow));
  }

  Scope* outer_;
  std::vector<Slot>* slots_;
  Builder builder_;
  std::vector<SlotUse> uses_;
  Value flag_;
};

}  // namespace

Items convert_loop(Scope& scope, const Items& initial,
                   FunctionRef<Value(Scope&, const Items&)> condition,
                   FunctionRef<Items(Scope&, const Items&)> body) {
  const auto flag_of = [&](Scope& where, const Items& state) {
    return truth_of(condition(where, state));
  };
  const Value first_flag = flag_of(scope, initial);
  if (known_integer(first_flag) == 0) return initial;

  Items state = initial;
  append_variables(scope, scope, state);
  std::vector<Slot> slots;
  for (const Item& item : state) {
    Slot& slot = slots.emplace_back(Slot{.initial = item});
    if (slot.list() != nullptr && slot.list()->previous != nullptr) {
      const List& list = *slot.list();
      slot.initial =
          scope.importer.keep(holding(list_of(stacked(scope.builder, list)), list.variants));
    }
  }
  while (true) {
    LoopTrial trial(scope, slots);
    if (!trial.run(flag_of, body)) continue;
    Items results = trial.finish(first_flag);
    take_variables(scope, results);
    return results;
  }
}

}  // namespace tw::tf
