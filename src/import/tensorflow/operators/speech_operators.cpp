// Audio features, fused recurrent cells and CTC decoding.

#include <bit>
#include <numbers>

#include "import/tensorflow/operators/families.h"
#include "ops/complex.h"
#include "ops/control_flow.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/reduction.h"
#include "ops/search.h"
#include "ops/shape.h"
#include "ops/slicing.h"

namespace tw::tf {
namespace {

int64_t count_attr(OpContext& op, std::string_view name, std::optional<int64_t> fallback = {}) {
  const int64_t count = op.int_attr(name, fallback);
  if (count < 1 || count > INT32_MAX) ops::reject(op.builder(), cat(name, " cannot be ", count));
  return count;
}

Expr as_f64(Expr x) { return cast(DType::F64, x); }

Value audio_spectrogram(OpContext& op) {
  Builder& builder = op.builder();
  const Value audio = op.input(0);
  ops::expect_rank(audio, 2, "the audio");
  ops::expect_dtype(audio, DType::F32, "the audio");
  const int64_t width = count_attr(op, "window_size");
  const int64_t stride = count_attr(op, "stride");
  const auto length = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(width)));
  const Expr count = max((audio.dim(0) - width) / stride + 1, 0);

  const Value hann = builder.compute({width}, [&](const Indices& i) {
    const Expr angle = as_f64(i[0]) * (2 * std::numbers::pi) / width;
    return cast(DType::F32, 0.5 - unary(Op::Cos, angle) * 0.5);
  });
  const Value frames = builder.compute({audio.dim(1), count, length, 2}, [&](const Indices& i) {
    return guard(lt(i[2], width) & lt(i[3], 1), audio(i[1] * stride + i[2], i[0]) * hann(i[2]), 0);
  });
  const Value spectrum = ops::slice_axis(ops::fourier(frames, -1, false), 2, 0, length / 2 + 1);
  const Value power = ops::reduce(Reducer::Sum, ops::multiply(spectrum, spectrum), {3}, false);
  return op.bool_attr("magnitude_squared", false) ? power : ops::unary(Op::Sqrt, power);
}

Expr mel_of(Expr hertz) { return unary(Op::Log1p, hertz / 700) * 1127; }

/// [bins, bands]: triangles of equal width on the mel scale.
Value mel_filters(OpContext& op, Expr bins, int64_t bands) {
  const double lowest = op.float_attr("lower_frequency_limit", 20);
  const double highest = op.float_attr("upper_frequency_limit", 4000);
  ops::expect_integer(op.input(1), "the sample rate");
  const Expr rate = as_f64(ops::only_element(op.input(1), "the sample rate"));
  const Expr bin_hertz = rate * 0.5 / as_f64(bins - 1);
  const Expr spacing = (mel_of(highest) - mel_of(lowest)) / (bands + 1);
  return op.builder().compute({bins, bands}, [&](const Indices& i) {
    const Expr bin = as_f64(i[0]);
    const Expr position = (mel_of(bin * bin_hertz) - mel_of(lowest)) / spacing;
    const Expr used = ge(bin, floor(lowest / bin_hertz + 1.5)) & le(bin, highest / bin_hertz);
    return cast(DType::F32, select(used, max(1 - abs(position - as_f64(i[1] + 1)), 0), 0));
  });
}

Value mfcc(OpContext& op) {
  const Value power = op.input(0);
  ops::expect_rank(power, 3, "the spectrogram");
  const int64_t bands = count_attr(op, "filterbank_channel_count", 40);
  const int64_t terms = count_attr(op, "dct_coefficient_count", 13);
  const Value filters = mel_filters(op, power.dim(2), bands);
  const Value cosines = op.builder().compute({bands, terms}, [&](const Indices& i) {
    const Expr angle = (as_f64(i[0]) + 0.5) * as_f64(i[1]) * std::numbers::pi / bands;
    return cast(DType::F32, unary(Op::Cos, angle) * sqrt(2 / as_f64(bands)));
  });
  const Value energies = ops::matmul(ops::unary(Op::Sqrt, power), filters);
  return ops::matmul(ops::map(energies, [](Expr x) { return log(max(x, 1e-12)); }), cosines);
}

Value dense_of_both(Value x, Value state, Value weights, Value bias) {
  ops::expect_rank(x, 2, "the input");
  ops::expect_float(x, "the input");
  ops::expect_rank(weights, 2, "the weights");
  return ops::add(ops::matmul(ops::concat({x, state}, 1), weights), bias);
}

Value gate(Value x) { return ops::map(x, &ops::sigmoid); }

void gru_block_cell(OpContext& op) {
  const Value x = op.input(0);
  const Value before = op.input(1);
  const std::vector<Value> gates =
      ops::split_evenly(gate(dense_of_both(x, before, op.input(2), op.input(4))), 1, 2);
  const Value candidate = ops::unary(
      Op::Tanh, dense_of_both(x, ops::multiply(before, gates[0]), op.input(3), op.input(5)));
  const Value after = ops::map(gates[1], before, candidate,
                               [](Expr update, Expr h, Expr c) { return update * (h - c) + c; });
  op.set_outputs({gates[0], gates[1], candidate, after});
}

/// Positions among an LSTM's seven results.
constexpr int kCellState = 1;
constexpr int kHiddenState = 6;

/// One step, built where `x` is. The weights are the node's last five inputs.
std::vector<Value> lstm_step(OpContext& op, Value x, Value cell, Value hidden) {
  const auto weights = [&](int k) {
    return x.builder().capture(op.input(op.input_count() - 5 + k));
  };
  const bool is_v2 = op.op() == "BlockLSTMV2";
  const double forget_bias = op.float_attr("forget_bias", is_v2 ? 0 : 1);
  const double limit = op.float_attr("cell_clip", is_v2 ? 0 : 3);
  const bool peeps = op.bool_attr("use_peephole", false);
  const auto peeping_gate = [&](Value sum, Value state, int k) {
    return gate(peeps ? ops::add(sum, ops::multiply(state, weights(k))) : sum);
  };

  std::vector<Value> sums =
      ops::split_evenly(dense_of_both(x, hidden, weights(0), weights(4)), 1, 4);
  if (is_v2) std::swap(sums[1], sums[2]);
  const Value input = peeping_gate(sums[0], cell, 1);
  const Value candidate = ops::unary(Op::Tanh, sums[1]);
  const Value forget =
      peeping_gate(ops::map(sums[2], [&](Expr sum) { return sum + forget_bias; }), cell, 2);
  Value next = ops::add(ops::multiply(candidate, input), ops::multiply(cell, forget));
  if (limit > 0) next = ops::map(next, [&](Expr state) { return clamp(state, -limit, limit); });
  const Value output = peeping_gate(sums[3], next, 3);
  const Value squashed = ops::unary(Op::Tanh, next);
  for (const Value state : {cell, hidden})
    ops::same_shape(x.builder(), state.shape(), next.shape());
  return {input, next, forget, output, candidate, squashed, ops::multiply(squashed, output)};
}

void expect_inputs(OpContext& op, int count) {
  if (op.input_count() != count) ops::reject(op.builder(), cat("it must have ", count, " inputs"));
}

void lstm_block_cell(OpContext& op) {
  expect_inputs(op, 8);
  op.set_outputs(lstm_step(op, op.input(0), op.input(1), op.input(2)));
}

/// Runs the first `seq_len_max` steps. The results of the others are zero.
void block_lstm(OpContext& op) {
  expect_inputs(op, 9);
  const Value sequence = op.input(1);
  ops::expect_rank(sequence, 3, "the sequence");
  const Expr steps = size_input(op, 0);
  const auto body = [&](Builder& inner, Value step, const std::vector<Value>& state) {
    const Value x = ops::gather(inner.capture(sequence), step, 0, ops::NegativeIndices::Refuse);
    const std::vector<Value> results = lstm_step(op, x, state[0], state[1]);
    return ops::Iteration{{results[kCellState], results[kHiddenState]}, results};
  };
  const std::vector<Value> outputs =
      ops::repeat(op.builder(), steps, {op.input(2), op.input(3)}, body);
  for (int k = 2; k < std::ssize(outputs); ++k) {
    const Expr missing = sequence.dim(0) - outputs[k].dim(0);
    op.set_output(k - 2, ops::pad(outputs[k], {0, 0, 0}, {missing, 0, 0}));
  }
}

void ctc_greedy_decoder(OpContext& op) {
  Builder& builder = op.builder();
  const Value scores = ops::move_axis(op.input(0), 1, 0);
  const Value lengths = op.input(1);
  ops::expect_rank(scores, 3, "the logits");
  ops::expect_integer(lengths, "the lengths");
  ops::same_shape(builder, lengths.shape(), {scores.dim(0)});
  const int64_t blank_index = op.int_attr("blank_index", -1);
  const Expr blank = blank_index < 0 ? scores.dim(2) + blank_index : Expr(blank_index);
  const bool merges = op.bool_attr("merge_repeated", false);
  const auto in_sequence = [&](const Indices& i) {
    return lt(i[1],
              ops::read_index(lengths, {i[0]}, scores.dim(1) + 1, ops::NegativeIndices::Refuse));
  };

  const Value labels = ops::arg_extreme(Reducer::Max, scores, 2, {.nan_wins = false});
  const Value emits = builder.compute(labels.shape(), [&](const Indices& i) {
    const Expr repeats = gt(i[1], 0) & eq(labels(i), labels(i[0], max(i[1] - 1, 0)));
    return in_sequence(i) & ne(labels(i), cast(DType::I64, blank)) & ~(repeats & boolean(merges));
  });
  const Value columns = ops::cumulative(Reducer::Sum, ops::cast(DType::I64, emits), 1, true, false);
  const Value at = ops::nonzero(emits);
  const Value column = ops::gather_nd(columns, at, ops::NegativeIndices::Refuse);
  const Value best = ops::reduce(Reducer::Max, scores, {2}, false);
  const Value cost = builder.reduce(
      Reducer::Sum, {best.dim(0), 1}, {best.dim(1)}, [&](const Indices& i, const Indices& t) {
        return select(in_sequence({i[0], t[0]}), -best(i[0], t[0]), 0);
      });
  op.set_outputs({ops::stack({ops::take(at, 1, 0), column}, 1),
                  ops::gather_nd(labels, at, ops::NegativeIndices::Refuse),
                  ops::from_sizes(builder, DType::I64, {best.dim(0), ops::index_bound(column)}),
                  cost});
}

}  // namespace

void add_speech_operators(Registry& registry) {
  static constexpr auto kRows = std::to_array<Simple>({
      {"AudioSpectrogram", audio_spectrogram},
      {"Mfcc", mfcc},
  });
  add_rows(registry, kRows);
  registry.add({"BlockLSTM", "BlockLSTMV2"}, block_lstm, {"i", "cs", "f", "o", "ci", "co", "h"});
  registry.add("CTCGreedyDecoder", ctc_greedy_decoder,
               {"decoded_indices", "decoded_values", "decoded_shape", "log_probability"});
  registry.add("GRUBlockCell", gru_block_cell, {"r", "u", "c", "h"});
  registry.add("LSTMBlockCell", lstm_block_cell, {"i", "cs", "f", "o", "ci", "co", "h"});
}

}  // namespace tw::tf
