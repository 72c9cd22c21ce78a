#include "import/onnx/operators/common.h"
#include "ops/control_flow.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/quantization.h"
#include "ops/reduction.h"

// RNN, GRU and LSTM. The inputs of all steps are projected by one GEMM before the loop, so that
// each iteration only multiplies the hidden state.

namespace tw::onnx {
namespace {

enum class CellKind : uint8_t { Plain, Gru, Lstm };

/// Input positions.
enum RecurrentInput : uint8_t {
  kSteps,
  kInputWeights,
  kStateWeights,
  kBiases,
  kLengths,
  kFirstHidden,
  kFirstCell,
  kPeepholes,
  // DynamicQuantizeLSTM alone has these. The zero points follow each.
  kInputScales,
  kStateScales = kInputScales + 2,
};

/// One direction's integer weights [features, gates * width], for operands that are quantised as
/// they come.
class QuantizedWeights {
 public:
  QuantizedWeights(Call& call, int position, int scales, int direction, const Shape& shape) {
    const auto own = [&](Value all) {
      ops::expect_min_rank(all, 1, "each scale and zero point");
      if (all.rank() > 1) ops::same_shape(call.builder(), all.shape(), ops::erased(shape, 1));
      return ops::take(all, 0, direction);
    };
    levels_ = ops::take(input_or_zeros(call, position, call.integers(position).dtype(), shape), 0,
                        direction);
    scale_ = own(call.floats(scales));
    zero_point_ = own(call.input(scales + 1));
  }

  [[nodiscard]] Value multiply(Value x) const {
    Builder& builder = x.builder();
    const ops::Quantized left = ops::quantize_dynamically(x);
    const Value sums =
        ops::matmul(ops::centered(left.levels, left.zero_point),
                    ops::centered(builder.capture(levels_), builder.capture(zero_point_)));
    return ops::times_scale(sums, ops::multiply(left.scale, builder.capture(scale_)));
  }

 private:
  Value levels_;
  Value scale_;
  Value zero_point_;
};

/// One direction of a layer: its weights, and what one step does with them.
class Cell {
 public:
  Cell(Call& call, CellKind kind, bool quantized, int direction, int directions,
       std::vector<Activation> activations)
      : kind_(kind), activations_(std::move(activations)) {
    ops::expect_rank(call.input(kStateWeights), 3, "R");
    width_ = call.input(kStateWeights).dim(quantized ? 1 : 2);
    if (call.has("hidden_size"))
      call.builder().same_size(width_, call.integer("hidden_size"), "hidden_size does not fit R");
    if (call.has("clip")) clip_ = call.real("clip");
    resets_after_product_ = kind == CellKind::Gru && call.flag("linear_before_reset");
    couples_gates_ = kind == CellKind::Lstm && call.flag("input_forget");

    const int gates = kind == CellKind::Plain ? 1 : kind == CellKind::Gru ? 3 : 4;
    const Expr rows = width_ * gates;
    const DType dtype = ops::working_type(call.input(kSteps).dtype());
    const auto own = [&](int position, const Shape& shape) {
      return ops::take(input_or_zeros(call, position, dtype, ops::joined({directions}, shape)), 0,
                       direction);
    };
    const Expr features = call.input(kSteps).dim(2);
    if (quantized) {
      quantized_input_.emplace(call, kInputWeights, kInputScales, direction,
                               Shape{directions, features, rows});
      quantized_state_.emplace(call, kStateWeights, kStateScales, direction,
                               Shape{directions, width_, rows});
    } else {
      (void)call.input(kInputWeights);
      input_weights_ = own(kInputWeights, {rows, features});
      state_weights_ = own(kStateWeights, {rows, width_});
    }
    if (kind == CellKind::Lstm && call.has_input(kPeepholes))
      peepholes_ = own(kPeepholes, {width_ * 3});
    if (!call.has_input(kBiases)) return;
    const Value biases = own(kBiases, {rows * 2});
    // The state's bias joins the input's, except where the reset gate scales it.
    const Expr joined = resets_after_product_ ? width_ * 2 : rows;
    input_bias_ = call.builder().compute({rows}, [&](const Indices& i) {
      return biases(i[0]) + select(lt(i[0], joined), biases(i[0] + rows), ops::zero_of(dtype));
    });
    if (resets_after_product_) reset_bias_ = ops::slice_axis(biases, 0, rows + joined, width_);
  }

  [[nodiscard]] Expr width() const { return width_; }
  [[nodiscard]] bool is_quantized() const { return quantized_state_.has_value(); }

  /// [steps, batch, features] to [steps, batch, gates * width].
  [[nodiscard]] Value project(Value steps) const {
    return add_if_given(quantized_input_ ? quantized_input_->multiply(steps)
                                         : ops::matmul(steps, input_weights_, false, true),
                        input_bias_);
  }

  /// The next states from one step's projected `input` and the last ones. The hidden one is first.
  [[nodiscard]] Values advance(Value input, const Values& states) const {
    if (kind_ == CellKind::Gru) return {gru(input, states[0])};
    const Value gates =
        ops::add(input, quantized_state_ ? quantized_state_->multiply(states[0])
                                         : recur(states[0], 0, state_weights_.dim(0)));
    if (kind_ == CellKind::Lstm) return lstm(gates, states[1]);
    return {ops::map(gates, [&](Expr x) { return activate(0, x); })};
  }

 private:
  [[nodiscard]] Expr activate(int which, Expr x) const {
    return activations_[which](clip_ ? clamp(x, -*clip_, *clip_) : x);
  }

  /// `hidden` times some rows of the state's weights.
  [[nodiscard]] Value recur(Value hidden, Expr first_row, Expr rows) const {
    const Value weights = ops::slice_axis(state_weights_, 0, first_row, rows);
    return ops::matmul(hidden, hidden.builder().capture(weights), false, true);
  }

  [[nodiscard]] Expr gate(Value gates, int number, const Indices& i) const {
    return gates(i[0], width_ * number + i[1]);
  }

  /// The gates are update, reset and candidate.
  [[nodiscard]] Value gru(Value input, Value hidden) const {
    Builder& builder = hidden.builder();
    const Value state = recur(hidden, 0, width_ * (resets_after_product_ ? 3 : 2));
    const auto opening = [&](int number, const Indices& i) {
      return activate(0, gate(input, number, i) + gate(state, number, i));
    };
    Value recalled = builder.compute(hidden.shape(), [&](const Indices& i) {
      if (!resets_after_product_) return opening(1, i) * hidden(i);
      if (!reset_bias_.defined()) return opening(1, i) * gate(state, 2, i);
      return opening(1, i) * (gate(state, 2, i) + builder.capture(reset_bias_)(i[1]));
    });
    if (!resets_after_product_) recalled = recur(recalled, width_ * 2, width_);
    return builder.compute(hidden.shape(), [&](const Indices& i) {
      const Expr candidate = activate(1, gate(input, 2, i) + recalled(i));
      return (1.0 - opening(0, i)) * candidate + opening(0, i) * hidden(i);
    });
  }

  /// The gates are input, output, forget and candidate.
  [[nodiscard]] Values lstm(Value gates, Value cell) const {
    Builder& builder = cell.builder();
    const auto opening = [&](int number, Value seen, const Indices& i) {
      if (!peepholes_.defined()) return activate(0, gate(gates, number, i));
      const Expr peephole = builder.capture(peepholes_)(width_ * number + i[1]);
      return activate(0, gate(gates, number, i) + peephole * seen(i));
    };
    const Value next = builder.compute(cell.shape(), [&](const Indices& i) {
      const Expr admit = opening(0, cell, i);
      const Expr keep = couples_gates_ ? 1.0 - admit : opening(2, cell, i);
      return keep * cell(i) + admit * activate(1, gate(gates, 3, i));
    });
    const Value hidden = builder.compute(cell.shape(), [&](const Indices& i) {
      return opening(1, next, i) * activations_[2](next(i));
    });
    return {hidden, next};
  }

  CellKind kind_;
  std::vector<Activation> activations_;
  Expr width_;
  std::optional<double> clip_;
  bool resets_after_product_ = false;
  bool couples_gates_ = false;
  Value input_weights_;
  Value state_weights_;
  // A quantised cell has these in place of those two.
  std::optional<QuantizedWeights> quantized_input_;
  std::optional<QuantizedWeights> quantized_state_;
  // These may be undefined.
  Value input_bias_;
  Value reset_bias_;
  Value peepholes_;
};

/// The activations of each direction.
std::vector<std::vector<Activation>> activations_of(Call& call, CellKind kind, int directions) {
  std::vector<std::string_view> usual = {"Sigmoid", "Tanh", "Tanh"};
  if (kind == CellKind::Gru) usual.pop_back();
  if (kind == CellKind::Plain) usual = {"Tanh"};
  const std::vector<std::string_view> names = call.texts("activations");
  if (!names.empty() && names.size() < usual.size() * directions)
    call.reject("there are too few activations");
  std::vector<double> alphas = call.reals("activation_alpha");
  std::vector<double> betas = call.reals("activation_beta");
  std::vector<std::vector<Activation>> result(directions);
  for (size_t k = 0; k < usual.size() * directions; ++k) {
    const std::string_view name = names.empty() ? usual[k % usual.size()] : names[k];
    result[k / usual.size()].push_back(Activation::named(call, name, alphas, betas));
  }
  return result;
}

/// Runs a cell over `steps`, and returns every hidden state and then the last states.
/// A sample's steps from its length on give zeros, and leave its states alone.
Values run_cell(const Cell& cell, Value steps, Value lengths, const Values& initial,
                bool backwards) {
  const Value projected = cell.project(steps);
  const Expr count = steps.dim(0);
  Values results = ops::repeat(
      steps.builder(), count, initial, [&](Builder& inner, Value step, const Values& states) {
        const Expr time = ops::step_subscript(step, count, backwards);
        const Value input = ops::step_slice(inner, projected, 0, time);
        Values seen = states;
        if (cell.is_quantized() && lengths.defined()) {
          // A sample that has ended must not widen the range that all are quantised to.
          const Value ends = inner.capture(lengths);
          seen[0] = inner.compute(states[0].shape(), [&](const Indices& i) {
            return select(le(cast(DType::I64, time), ends(i[0])), states[0](i), 0.0);
          });
        }
        Values next = cell.advance(input, seen);
        if (!lengths.defined()) return ops::Iteration{next, {next[0]}};
        const Value ends = inner.capture(lengths);
        const Value active = inner.compute({ends.dim(0), 1}, [&](const Indices& i) {
          return lt(cast(DType::I64, time), ends(i[0]));
        });
        const Value output = ops::where(active, next[0], ops::scalar(inner, input.dtype(), 0));
        for (size_t k = 0; k < next.size(); ++k) next[k] = ops::where(active, next[k], states[k]);
        return ops::Iteration{next, {output}};
      });
  const Value history = results.back();
  results.pop_back();
  results.insert(results.begin(), backwards ? ops::reverse(history, {0}) : history);
  return results;
}

/// The same for a quantised cell and samples of unequal length. Which numbers share a scale changes
/// the answer, so they are ONNX Runtime's: the steps up to the longest sample's end, and the states
/// of samples that all start at once, also backwards.
Values run_quantized_cell(const Cell& cell, Value steps, Value lengths, const Values& initial,
                          bool backwards) {
  const auto in_order = [&](Value x) {
    return backwards ? ops::reverse_sequence(x, lengths, 1, 0) : x;
  };
  const Value longest = ops::reduce(Reducer::Max, lengths, {0}, false);
  const Value used = steps.builder().compute(steps.shape(), [&](const Indices& i) {
    return select(lt(cast(DType::I64, i[0]), longest()), steps(i), 0.0);
  });
  Values results = run_cell(cell, in_order(used), lengths, initial, false);
  results[0] = in_order(results[0]);
  return results;
}

template <CellKind kKind, bool kQuantized = false>
Values recurrent_layer(Call& call) {
  call.ignore({"output_sequence"});
  using Directions = std::vector<bool>;
  const auto backwards = call.choice<Directions>(
      "direction", {{"forward", {false}}, {"reverse", {true}}, {"bidirectional", {false, true}}});
  const int directions = static_cast<int>(backwards.size());
  const bool batch_first = call.flag("layout");
  const auto swap_layout = [&](Value x) { return batch_first ? ops::move_axis(x, 0, 1) : x; };
  ops::expect_rank(call.floats(kSteps), 3, "X");
  const Value steps = swap_layout(ops::in_working_type(call.input(kSteps)));
  const Expr batch = steps.dim(1);
  const Value lengths =
      call.has_input(kLengths) ? input_or_zeros(call, kLengths, DType::I64, {batch}) : Value();
  const auto activations = activations_of(call, kKind, directions);

  const int state_count = kKind == CellKind::Lstm ? 2 : 1;
  std::vector<Values> by_output(1 + state_count);
  for (int direction = 0; direction < directions; ++direction) {
    const Cell cell(call, kKind, kQuantized, direction, directions, activations[direction]);
    const Shape shape = ops::inserted({batch, cell.width()}, batch_first ? 1 : 0, directions);
    Values initial;
    for (int k = 0; k < state_count; ++k) {
      initial.push_back(ops::take(
          swap_layout(input_or_zeros(call, kFirstHidden + k, steps.dtype(), shape)), 0, direction));
    }
    const auto run = kQuantized && lengths.defined() ? run_quantized_cell : run_cell;
    const Values results = run(cell, steps, lengths, initial, backwards[direction]);
    for (size_t k = 0; k < results.size(); ++k) by_output[k].push_back(results[k]);
  }

  const Value history = ops::stack(by_output[0], 1);
  Values outputs = {batch_first ? ops::move_axis(history, 2, 0) : history};
  for (int k = 1; k <= state_count; ++k)
    outputs.push_back(swap_layout(ops::stack(by_output[k], 0)));
  for (Value& output : outputs) output = ops::cast(call.input(kSteps).dtype(), output);
  return outputs;
}

}  // namespace

OperatorTable recurrent_operators() {
  return {
      {"GRU", recurrent_layer<CellKind::Gru>},
      {"LSTM", recurrent_layer<CellKind::Lstm>},
      {"RNN", recurrent_layer<CellKind::Plain>},
      {"com.microsoft.DynamicQuantizeLSTM", recurrent_layer<CellKind::Lstm, true>},
  };
}

}  // namespace tw::onnx
