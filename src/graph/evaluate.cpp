#include "graph/evaluate.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <memory>
#include <unordered_map>

#include "base/error.h"
#include "base/interrupt.h"
#include "expr/index.h"

namespace tw {
namespace {

// A vectorised interpreter: each subexpression is evaluated at many points at once, one in each
// lane, which spreads the cost of dispatch.

constexpr int64_t kMaxLanes = 512;  ///< A guess.
constexpr uint64_t kEverything = ~uint64_t{0};
constexpr int kComplex128Bytes = 16;

/// One subexpression's value in every lane. A complex128 is held as its address, or 0 for zero.
class Lanes {
 public:
  explicit Lanes(int width) : values_(width) {}

  Scalar operator[](int64_t lane) const { return values_[lane * stride_]; }
  /// Whether one value stands for all lanes.
  [[nodiscard]] bool uniform() const { return stride_ == 0; }

  void set_all(Scalar value) {
    values_[0] = value;
    stride_ = 0;
  }
  /// The lanes, to be written one by one.
  Scalar* write() {
    stride_ = 1;
    return values_.data();
  }
  /// Sets `count` lanes to `function` of the operands' lanes.
  template <typename Function, typename... Operands>
  void map(int count, Function function, const Operands&... operands) {
    if ((operands.uniform() && ...)) return set_all(function(operands[0]...));
    const auto loop = [&](Scalar* __restrict out, auto... readers) {
      for (int lane = 0; lane < count; ++lane) out[lane] = function(readers(lane)...);
    };
    loop(write(), operands.reader()...);
  }
  /// As `operator[]`, in a form that stays in registers during a loop.
  [[nodiscard]] auto reader() const {
    return
        [values = values_.data(), stride = stride_](int64_t lane) { return values[lane * stride]; };
  }

 private:
  std::vector<Scalar> values_;
  int64_t stride_ = 0;
};

/// `apply`, with loops of their own for the cases that take nearly all the time.
void apply_to_lanes(Op op, DType dtype, int count, const Lanes& a, const Lanes& b, Lanes& out) {
  const auto in_float = [&](auto function) {
    out.map(
        count,
        [&](Scalar x, Scalar y) {
          return Scalar::of_float(static_cast<float>(function(x.as_float(), y.as_float())));
        },
        a, b);
  };
  const auto in_index = [&](auto function) {
    out.map(
        count, [&](Scalar x, Scalar y) { return Scalar::of_int(function(x.as_int(), y.as_int())); },
        a, b);
  };
  if (dtype == DType::F32) {
    if (op == Op::Add) return in_float(std::plus());
    if (op == Op::Sub) return in_float(std::minus());
    if (op == Op::Mul) return in_float(std::multiplies());
    if (op == Op::Div) return in_float(std::divides());
  }
  if (dtype == DType::Index) {
    if (op == Op::Add) return in_index(std::plus<uint64_t>());
    if (op == Op::Mul) return in_index(std::multiplies<uint64_t>());
    if (op == Op::Lt) return in_index(std::less());
    if (op == Op::Le) return in_index(std::less_equal());
  }
  out.map(count, [&](Scalar x, Scalar y) { return apply(op, dtype, x, y); }, a, b);
}

/// Reads the elements at `base + offsets`.
void gather_lanes(const Tensor& tensor, int64_t base, const Lanes& offsets, int count, Lanes& out) {
  const DType dtype = tensor.dtype();
  const int64_t bytes = byte_size(dtype);
  const std::byte* data = tensor.data() + base * bytes;
  if (dtype == DType::F32) {
    out.map(
        count,
        [data](Scalar offset) {
          float value = 0;
          std::memcpy(&value, data + offset.as_int() * sizeof value, sizeof value);
          return Scalar::of_float(value);
        },
        offsets);
    return;
  }
  if (dtype == DType::I8) {
    out.map(
        count,
        [data](Scalar offset) {
          return Scalar::of_int(static_cast<int8_t>(data[offset.as_int()]));
        },
        offsets);
    return;
  }
  out.map(
      count,
      [&](Scalar offset) {
        const std::byte* address = data + offset.as_int() * bytes;
        return dtype == DType::C128 ? std::bit_cast<Scalar>(address) : load_scalar(dtype, address);
      },
      offsets);
}

/// Writes `count` elements from position `first` on, rounding them to the tensor's type.
void store_lanes(const Lanes& values, int count, int64_t first, Tensor& tensor) {
  const DType dtype = tensor.dtype();
  const auto value = values.reader();
  if (dtype == DType::F32) {
    float* out = tensor.as<float>().data() + first;
    for (int lane = 0; lane < count; ++lane) out[lane] = static_cast<float>(value(lane).as_float());
    return;
  }
  const int64_t bytes = byte_size(dtype);
  for (int lane = 0; lane < count; ++lane) {
    std::byte* address = tensor.data() + (first + lane) * bytes;
    if (dtype != DType::C128) {
      store_scalar(dtype, value(lane), address);
    } else if (value(lane).as_int() == 0) {
      std::memset(address, 0, kComplex128Bytes);
    } else {
      std::memcpy(address, std::bit_cast<const std::byte*>(value(lane)), kComplex128Bytes);
    }
  }
}

/// What all parts of one node's evaluation share.
struct Environment {
  std::span<const Tensor> inputs;
  const Sizes& sizes;
  int width;           ///< The most lanes.
  uint64_t lane_vars;  ///< The variables that may differ between lanes.
  std::vector<Lanes> variables;
};

/// An expression as a list of steps, one for each distinct subexpression. Each arm of a Guard is
/// a program of its own, which runs on just the lanes that take it.
class LaneProgram {
 public:
  LaneProgram(Expr root, const Environment& environment, LaneProgram* parent = nullptr)
      : environment_(environment), parent_(parent), result_(add_step(root)) {}

  /// Evaluates `count` lanes. Steps that use none of the `changed` variables keep their values.
  const Lanes& run(int count, uint64_t changed) {
    for (const std::unique_ptr<Step>& step : steps_) {
      if (changed == kEverything || (step->expr.vars() & changed) != 0)
        run_step(*step, count, changed);
    }
    return *result_;
  }

 private:
  struct Step {
    Expr expr;
    Lanes value;
    const Lanes* inherited = nullptr;  ///< The parent's value, where it has one already.
    std::vector<const Lanes*> operands;
    std::unique_ptr<Lanes> offsets;  ///< Of a Load: the part of its position that lanes differ in.
    std::vector<std::unique_ptr<LaneProgram>> arms;
  };

  const Lanes* append_step(Step step) {
    steps_.push_back(std::make_unique<Step>(std::move(step)));
    return values_[steps_.back()->expr] = &steps_.back()->value;
  }

  const Lanes* find_step(Expr expr) {
    if (const auto found = values_.find(expr); found != values_.end()) return found->second;
    if (parent_ == nullptr)
      return expr.op() == Op::Var ? &environment_.variables.at(expr.id()) : nullptr;
    const Lanes* inherited = parent_->find_step(expr);
    if (inherited == nullptr) return nullptr;
    return append_step({.expr = expr, .value = Lanes(environment_.width), .inherited = inherited});
  }

  const Lanes* add_step(Expr expr) {
    if (const Lanes* known = find_step(expr)) return known;
    const int width = (expr.vars() & environment_.lane_vars) != 0 ? environment_.width : 1;
    Step step{.expr = expr, .value = Lanes(width)};
    if (expr.op() == Op::Guard) {
      step.operands = {add_step(expr.arg(0))};
      for (const Expr arm : expr.args().subspan(1)) {
        step.arms.push_back(std::make_unique<LaneProgram>(arm, environment_, this));
      }
    } else {
      for (const Expr operand : expr.args()) step.operands.push_back(add_step(operand));
    }
    if (expr.op() == Op::Load) step.offsets = std::make_unique<Lanes>(width);
    return append_step(std::move(step));
  }

  void run_step(Step& step, int count, uint64_t changed) {
    const Expr expr = step.expr;
    Lanes& out = step.value;
    const auto in = [&](int position) -> const Lanes& { return *step.operands[position]; };
    if (step.inherited != nullptr) return inherit(*step.inherited, out);
    switch (expr.op()) {
      case Op::Const: return out.set_all(expr.value());
      case Op::Symbol: return out.set_all(Scalar::of_int(environment_.sizes(expr)));
      case Op::Load: return run_load(step, count, changed);
      case Op::Guard: return run_guard(step, count);
      case Op::Cast:
      case Op::Bitcast: {
        const auto change = expr.op() == Op::Cast ? convert : reinterpret;
        const DType from = expr.arg(0).dtype();
        if (expr.dtype() == DType::I32 && is_integer(from) && byte_size(from) < 4)
          return out.map(count, [](Scalar a) { return a; }, in(0));
        return out.map(count, [&](Scalar a) { return change(a, from, expr.dtype()); }, in(0));
      }
      case Op::Fma:
        return out.map(
            count,
            [&](Scalar a, Scalar b, Scalar c) {
              return apply(Op::Add, expr.dtype(), apply(Op::Mul, expr.dtype(), a, b), c);
            },
            in(0), in(1), in(2));
      case Op::Select:
        return out.map(
            count, [](Scalar flag, Scalar a, Scalar b) { return flag.as_int() != 0 ? a : b; },
            in(0), in(1), in(2));
      case Op::CheckedIndex:
        return out.map(
            count,
            [&](Scalar index, Scalar low, Scalar extent, Scalar position) {
              if (index.as_int() >= low.as_int() && index.as_int() < extent.as_int()) return index;
              throw check_failure(expr.op(), expr.name(), index.as_int(), low.as_int(),
                                  extent.as_int(), position.as_int());
            },
            in(0), in(1), in(2), in(3));
      case Op::CheckedDivisor:
        return out.map(
            count,
            [&](Scalar divisor, Scalar position) {
              if (divisor.as_int() != 0) return divisor;
              throw check_failure(expr.op(), expr.name(), 0, 0, 0, position.as_int());
            },
            in(0), in(1));
      default:
        return apply_to_lanes(expr.op(), expr.arg(0).dtype(), count, in(0), *step.operands.back(),
                              out);
    }
  }

  void inherit(const Lanes& from, Lanes& out) const {
    if (from.uniform()) return out.set_all(from[0]);
    Scalar* values = out.write();
    for (const int lane : taken_) *values++ = from[lane];
  }

  void run_guard(Step& step, int count) const {
    const Lanes& condition = *step.operands[0];
    if ((step.expr.vars() & environment_.lane_vars) == 0) count = 1;
    for (const std::unique_ptr<LaneProgram>& arm : step.arms) arm->taken_.clear();
    for (int lane = 0; lane < count; ++lane) {
      step.arms[condition[lane].as_int() != 0 ? 0 : 1]->taken_.push_back(lane);
    }
    Scalar* out = step.value.write();
    for (const std::unique_ptr<LaneProgram>& arm : step.arms) {
      const int taken = static_cast<int>(arm->taken_.size());
      if (taken == 0) continue;
      const Lanes& values = arm->run(taken, kEverything);
      for (int i = 0; i < taken; ++i) out[arm->taken_[i]] = values[i];
    }
    if (count == 1) step.value.set_all(out[0]);
  }

  void run_load(Step& step, int count, uint64_t changed) const {
    const Tensor& tensor = environment_.inputs[step.expr.id()];
    const auto per_lane = [&](Expr subscript) {
      return (subscript.vars() & environment_.lane_vars) != 0;
    };
    const bool offsets_changed =
        changed == kEverything || std::ranges::any_of(step.expr.args(), [&](Expr subscript) {
          return per_lane(subscript) && (subscript.vars() & changed) != 0;
        });
    Lanes& offsets = *step.offsets;
    if (offsets_changed) offsets.set_all(Scalar());
    int64_t base = 0;
    int64_t stride = 1;
    for (int axis = tensor.rank() - 1; axis >= 0; stride *= tensor.dims()[axis--]) {
      const Lanes& subscript = *step.operands[axis];
      const auto checked = [&, extent = static_cast<uint64_t>(tensor.dims()[axis])](Scalar index) {
        if (static_cast<uint64_t>(index.as_int()) >= extent) fail_load(step.expr, axis, index);
        return index.as_int();
      };
      if (!per_lane(step.expr.arg(axis))) {
        base += checked(subscript[0]) * stride;
      } else if (offsets_changed) {
        // The step's value is free until the elements are read, and holds the running sum.
        step.value.map(
            count,
            [=](Scalar sum, Scalar index) {
              return Scalar::of_int(sum.as_int() + checked(index) * stride);
            },
            offsets, subscript);
        std::swap(step.value, offsets);
      }
    }
    gather_lanes(tensor, base, offsets, count, step.value);
  }

  [[noreturn]] void fail_load(Expr read, int axis, Scalar index) const {
    TW_UNREACHABLE(read, " reads ", index.as_int(), " on axis ", axis, " of ",
                   environment_.inputs[read.id()].dims());
  }

  const Environment& environment_;
  LaneProgram* parent_;
  std::vector<int> taken_;  ///< For each lane of an arm, its parent's lane.
  std::vector<std::unique_ptr<Step>> steps_;
  std::unordered_map<Expr, const Lanes*> values_;
  const Lanes* result_;
};

/// A run of consecutive variables, whose points are numbered in row-major order.
struct Space {
  int first_var;
  Dims extents;
  int64_t size;

  [[nodiscard]] uint64_t vars() const { return ((uint64_t{1} << extents.size()) - 1) << first_var; }

  /// Puts the points from `first` on into `count` lanes.
  void spread(int64_t first, int count, std::vector<Lanes>& variables) const {
    int64_t period = 1;
    for (int axis = static_cast<int>(extents.size()) - 1; axis >= 0; period *= extents[axis--]) {
      const int64_t extent = extents[axis];
      int64_t index = first / period % extent;
      int64_t left = period - first % period;
      Lanes& lanes = variables[first_var + axis];
      if (left >= count || extent == 1) {
        lanes.set_all(Scalar::of_int(index));
        continue;
      }
      Scalar* out = lanes.write();
      for (int lane = 0; lane < count; ++lane) {
        out[lane] = Scalar::of_int(index);
        if (--left > 0) continue;
        left = period;
        if (++index == extent) index = 0;
      }
    }
  }

  /// Moves all lanes to the next point, or from the last to the first. Returns what changed.
  uint64_t advance(std::vector<Lanes>& variables) const {
    uint64_t changed = 0;
    for (int axis = static_cast<int>(extents.size()) - 1; axis >= 0; --axis) {
      Lanes& lanes = variables[first_var + axis];
      const int64_t next = lanes[0].as_int() + 1;
      changed |= uint64_t{1} << (first_var + axis);
      lanes.set_all(Scalar::of_int(next < extents[axis] ? next : 0));
      if (next < extents[axis]) break;
    }
    return changed;
  }
};

/// The running results of a reduction, one in each lane.
class Accumulators {
 public:
  Accumulators(Reducer reducer, DType dtype, int width)
      : combiner_(combiner_of(reducer)),
        wide_(is_float(dtype) ? DType::F64 : dtype),
        identity_(identity_of(reducer, dtype).value()),
        width_(width),
        totals_(width) {
    clear();
  }

  void clear() { std::fill_n(totals_.write(), width_, identity_); }
  [[nodiscard]] const Lanes& totals() const { return totals_; }

  /// Folds the term in each lane into the total at `target(lane)`.
  template <typename Target>
  void fold(const Lanes& terms, int count, Target target) {
    Scalar* totals = totals_.write();
    const auto loop = [&, term = terms.reader()](auto combine) {
      for (int lane = 0; lane < count; ++lane)
        totals[target(lane)] = combine(totals[target(lane)], term(lane));
    };
    if (combiner_ == Op::Add && wide_ == DType::F64) {
      loop([](Scalar a, Scalar b) { return Scalar::of_float(a.as_float() + b.as_float()); });
    } else if (combiner_ == Op::Add && wide_ == DType::I32) {
      loop([](Scalar a, Scalar b) {
        return Scalar::of_int(static_cast<int32_t>(a.as_int() + b.as_int()));
      });
    } else {
      loop([&](Scalar a, Scalar b) { return apply(combiner_, wide_, a, b); });
    }
  }

 private:
  Op combiner_;
  DType wide_;
  Scalar identity_;
  int width_;
  Lanes totals_;
};

bool only_reshapes(const Compute& compute, const Dims& dims, std::span<const Tensor> inputs) {
  const Expr read = compute.body;
  if (compute.reducer != Reducer::None || read.op() != Op::Load || read.has_symbol()) return false;
  const Tensor& source = inputs[read.id()];
  if (source.size() != element_count(dims)) return false;
  const Shape shape = to_shape(dims);
  return linearize(read.args(), to_shape(source.dims())) == linearize(vars_over(shape), shape);
}

}  // namespace

Tensor evaluate(const Compute& compute, const Dims& dims, std::span<const Tensor> inputs,
                const Sizes& sizes) {
  if (only_reshapes(compute, dims, inputs)) return inputs[compute.body.id()].reshaped(dims);
  Tensor result(compute.body.dtype(), dims);
  if (result.size() == 0) return result;
  const Dims reduced = sizes(compute.reduce_extents);
  const Space outputs{0, dims, result.size()};
  const Space terms{result.rank(), reduced, element_count(reduced)};

  // Lanes hold outputs, and a loop runs over the terms; with only a few outputs, the reverse.
  // The threshold is a guess.
  constexpr int64_t kFewOutputs = 16;
  const bool lanes_hold_terms = outputs.size < std::min(kFewOutputs, terms.size);
  const Space& across = lanes_hold_terms ? terms : outputs;
  const Space& along = lanes_hold_terms ? outputs : terms;
  const int width = static_cast<int>(std::min(across.size, kMaxLanes));
  Environment environment{inputs, sizes, width, across.vars(),
                          std::vector(dims.size() + reduced.size(), Lanes(width))};
  LaneProgram program(compute.body, environment);
  const bool reduces = compute.reducer != Reducer::None;
  Accumulators accumulators(reduces ? compute.reducer : Reducer::Sum,
                            reduces ? result.dtype() : DType::I64, width);

  for (int64_t first = 0; first < across.size; first += width) {
    check_interrupt();
    const int count = static_cast<int>(std::min<int64_t>(width, across.size - first));
    across.spread(first, count, environment.variables);
    if (!reduces) {
      store_lanes(program.run(count, kEverything), count, first, result);
      continue;
    }
    uint64_t changed = kEverything;
    for (int64_t point = 0; point < along.size; ++point) {
      const Lanes& values = program.run(count, changed);
      if (lanes_hold_terms) {
        accumulators.fold(values, count, [point](int) { return point; });
      } else {
        accumulators.fold(values, count, [](int lane) { return lane; });
      }
      changed = along.advance(environment.variables);
    }
    if (!lanes_hold_terms) {
      store_lanes(accumulators.totals(), count, first, result);
      accumulators.clear();
    }
  }
  if (lanes_hold_terms)
    store_lanes(accumulators.totals(), static_cast<int>(outputs.size), 0, result);
  return result;
}

}  // namespace tw
