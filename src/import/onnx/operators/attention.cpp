#include "ops/attention.h"

#include <array>
#include <limits>

#include "expr/index.h"
#include "import/onnx/operators/common.h"
#include "import/onnx/scope.h"
#include "ops/control_flow.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/quantization.h"
#include "ops/reduction.h"

namespace tw::onnx {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

/// Collects what is added to attention scores of [batch, heads, queries, keys].
class ScoreBias {
 public:
  ScoreBias(Value query, Value key)
      : builder_(&query.builder()),
        dtype_(ops::working_type(query.dtype())),
        shape_{query.dim(0), query.dim(1), query.dim(2), key.dim(2)} {}

  void add(Value term) {
    if (term.defined()) total_ = add_if_given(ops::cast(dtype_, term), total_);
  }

  /// Adds `penalty` where `allowed` is false.
  void add_mask(Value allowed, double penalty) {
    add(ops::map(ops::cast(DType::Bool, allowed), [&](Expr open) {
      return select(open, ops::zero_of(dtype_), constant(dtype_, penalty));
    }));
  }

  /// The same for a rule on the sample, and on the query's and key's positions as int64.
  void add_rule(double penalty, FunctionRef<Expr(Expr sample, Expr query, Expr key)> allowed) {
    const Shape shape = ops::replaced(shape_, 1, 1);
    add_mask(builder_->compute(shape,
                               [&](const Indices& i) {
                                 return allowed(i[0], cast(DType::I64, i[2]),
                                                cast(DType::I64, i[3]));
                               }),
             penalty);
  }

  [[nodiscard]] Value total() const { return total_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }

 private:
  Builder* builder_;
  DType dtype_;
  Shape shape_;
  Value total_;
};

Value with_past(Value past, Value current) {
  return past.defined() ? ops::concat({past, current}, 2) : current;
}

std::optional<double> given_scale(Call& call) {
  return call.has("scale") ? std::optional(call.real("scale")) : std::nullopt;
}

/// The scale attribute, where ONNX Runtime's operators write 0 for the default.
std::optional<double> scale_unless_zero(Call& call) {
  const double scale = call.real("scale", 0);
  return scale == 0 ? std::nullopt : std::optional(scale);
}

/// Adds the masks of ONNX's own Attention. `past` is the number of cached keys.
void add_standard_masks(Call& call, ScoreBias& bias, Expr past) {
  const Shape shape = bias.shape();
  if (Value mask = call.optional_input(3); mask.defined()) {
    ops::expect_min_rank(mask, 1, "the mask");
    // Keys past the mask's end are masked.
    const Expr missing = max(shape[3] - mask.dim(-1), 0);
    const bool is_flags = mask.dtype() == DType::Bool;
    if (!is_flags) mask = ops::cast(ops::working_type(call.input(0).dtype()), mask);
    const Shape none(mask.rank(), 0);
    mask =
        ops::pad(mask, none, ops::replaced(none, mask.rank() - 1, missing), ops::PadMode::Constant,
                 is_flags ? boolean(false) : constant(mask.dtype(), kMinusInfinity));
    is_flags ? bias.add_mask(mask, kMinusInfinity) : bias.add(mask);
  }
  const Value lengths =
      call.has_input(6) ? input_or_zeros(call, 6, DType::I64, {shape[0]}) : Value();
  const bool causal = call.flag("is_causal");
  const int64_t left = call.integer("left_window_size", -1);
  const int64_t right = call.integer("right_window_size", -1);
  if (!lengths.defined() && !causal && left < 0 && right < 0) return;
  bias.add_rule(kMinusInfinity, [&](Expr sample, Expr query, Expr key) {
    const Expr offset =
        lengths.defined() ? lengths(sample) - cast(DType::I64, shape[2]) : cast(DType::I64, past);
    const Expr behind = query + offset - key;
    Expr allowed = lengths.defined() ? lt(key, lengths(sample)) : boolean(true);
    if (causal) allowed = allowed & le(0, behind);
    if (left >= 0) allowed = allowed & le(behind, left);
    if (right >= 0) allowed = allowed & le(-behind, right);
    return allowed;
  });
}

Values attention(Call& call) {
  const bool packed = call.floats(0).rank() == 3;
  const auto heads = [&](int position, std::string_view count) {
    const Value x =
        packed ? ops::split_heads(call.input(position), call.integer(count)) : call.input(position);
    ops::expect_rank(x, 4, "each of Q, K and V");
    if (call.has(count))
      call.builder().same_size(x.dim(1), call.integer(count),
                               cat(count, " does not fit ", x.shape()));
    return x;
  };
  const Value query = heads(0, "q_num_heads");
  const Value new_key = heads(1, "kv_num_heads");
  const Value key = with_past(call.optional_input(4), new_key);
  const Value value = with_past(call.optional_input(5), heads(2, "kv_num_heads"));
  ScoreBias bias(query, key);
  add_standard_masks(call, bias, key.dim(2) - new_key.dim(2));

  const bool in_double = call.dtype("softmax_precision", DType::F32) == DType::F64;
  const ops::Attention result =
      ops::attend(in_double ? ops::cast(DType::F64, query) : query, key, value,
                  {.scale = given_scale(call),
                   .softcap = call.real("softcap", 0),
                   .bias = bias.total(),
                   .zero_masked_rows = true});
  const std::array stages = {result.scaled, result.capped, result.biased, result.weights};
  const int64_t stage = call.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage >= std::ssize(stages))
    call.unsupported(cat("qk_matmul_output_mode=", stage));
  const Value output = ops::cast(query.dtype(), result.output);
  return {packed ? ops::merge_heads(output) : output, key, value,
          ops::cast(query.dtype(), stages[stage])};
}

/// Rotates input 0 by the rows of two tables at `positions`, or by the tables as they are.
Value rotate(Call& call, Value positions, int cosines, int64_t heads) {
  const Value x = call.input(0);
  const Value by_head = x.rank() == 3 ? ops::split_heads(x, heads) : x;
  ops::expect_rank(by_head, 4, "the input");
  const int64_t rotated = call.integer("rotary_embedding_dim", 0);
  const auto table = [&](int position) {
    Value rows = call.floats(position);
    if (positions.defined()) rows = ops::gather(rows, positions, 0, ops::NegativeIndices::Refuse);
    return ops::slice_axis(rows, -1, 0, (rotated > 0 ? Expr(rotated) : by_head.dim(3)) / 2);
  };
  const Value y =
      ops::rotate_pairs(by_head, table(cosines), table(cosines + 1), call.flag("interleaved"));
  return x.rank() == 3 ? ops::merge_heads(y) : y;
}

Value runtime_rotary_embedding(Call& call) {
  const Value x = call.input(0);
  ops::expect_min_rank(x, 3, "the input");
  ops::expect_rank(call.input(2), 2, "the cosine cache");
  if (call.flag("is_packed_batching") || call.real("scale", 1) != 1)
    call.unsupported("packed batching or a scale");
  Value positions = ops::cast(DType::I64, call.integers(1));
  if (positions.rank() < 2) {
    const Expr first = ops::only_element(positions, "the first position");
    positions = call.builder().compute(
        {1, x.dim(-2)}, [&](const Indices& i) { return first + cast(DType::I64, i[1]); });
  }
  int64_t heads = call.integer("num_heads", 0);
  if (heads == 0 && x.rank() == 3)
    heads = call.builder().static_size(x.dim(2) / max(call.input(2).dim(1) * 2, 1),
                                       "the number of heads");
  return rotate(call, positions, 2, heads);
}

/// Adds the key mask of ONNX Runtime's operators: lengths, ends and starts, or a flag for each key.
void add_key_mask(Call& call, ScoreBias& bias, Value mask) {
  const double penalty = call.real("mask_filter_value", -10000);
  if (!mask.defined()) return;
  ops::expect_integer(mask, "the mask");
  const Expr batch = bias.shape()[0];
  if (mask.rank() == 2 || mask.rank() == 3) {
    bias.add_mask(
        ops::unsqueeze(ops::map(mask, [](Expr flag) { return gt(cast(DType::I32, flag), 0); }),
                       mask.rank() == 2 ? ops::Axes{1, 2} : ops::Axes{1}),
        penalty);
    return;
  }
  if (mask.rank() != 1) call.unsupported(cat("a mask of shape ", mask.shape()));
  const bool has_starts = mask.dim(0) == batch * 2;
  if (!has_starts)
    call.builder().same_size(mask.dim(0), batch, "the mask does not have one length a sample");
  const Value bounds = ops::cast(DType::I64, mask);
  bias.add_rule(penalty, [&](Expr sample, Expr, Expr key) {
    return lt(key, bounds(sample)) & (has_starts ? le(bounds(sample + batch), key) : boolean(true));
  });
}

/// The optional inputs of ONNX Runtime's attention operators that change the scores.
struct ScoreInputs {
  Value key_mask;
  Value bias;
};

/// The common end of ONNX Runtime's Attention and MultiHeadAttention.
Value attend_with_masks(Call& call, Value query, Value key, Value value, Expr past,
                        const ScoreInputs& given) {
  ScoreBias bias(query, key);
  add_key_mask(call, bias, given.key_mask);
  bias.add(given.bias);
  if (call.flag("unidirectional")) {
    bias.add_rule(kMinusInfinity,
                  [&](Expr, Expr q, Expr k) { return le(k, q + cast(DType::I64, past)); });
  }
  const ops::Attention result =
      ops::attend(query, key, value, {.scale = scale_unless_zero(call), .bias = bias.total()});
  return ops::merge_heads(ops::cast(query.dtype(), result.output));
}

/// Self-attention on queries, keys and values that lie side by side. `cache` may be undefined.
Values attend_to_projection(Call& call, Value projected, Value cache, const ScoreInputs& given) {
  if (call.flag("do_rotary") || call.flag("past_present_share_buffer"))
    call.unsupported("do_rotary or a shared cache buffer");
  call.ignore({"rotary_embedding_dim"});
  const Dims widths = call.ints("qkv_hidden_sizes");
  Values parts = widths.empty() ? ops::split_evenly(projected, -1, 3)
                                : ops::split(projected, -1, to_shape(widths));
  if (parts.size() != 3) call.reject("qkv_hidden_sizes must have three entries");
  for (Value& part : parts) part = ops::split_heads(part, call.integer("num_heads"));
  if (cache.defined()) {
    const Values past = ops::unstack(cache, 0, 2);
    parts = {parts[0], with_past(past[0], parts[1]), with_past(past[1], parts[2])};
  }
  const Value y = attend_with_masks(call, parts[0], parts[1], parts[2],
                                    parts[1].dim(2) - parts[0].dim(2), given);
  return {y, call.wants_output(1) ? ops::stack({parts[1], parts[2]}, 0) : Value()};
}

Values runtime_attention(Call& call) {
  const Value projected =
      add_if_given(ops::matmul(call.floats(0), call.input(1)), call.optional_input(2));
  return attend_to_projection(call, projected, call.optional_input(4),
                              {call.optional_input(3), call.optional_input(5)});
}

/// Only the projection is in integers.
Values quantized_attention(Call& call) {
  const auto levels = [&](int position, int zero_point) {
    const Value x = call.input(position);
    return ops::centered(x, parameter_for(call, zero_point, x, -1));
  };
  const Value sums = ops::matmul(levels(0, 6), levels(1, 7));
  const Expr input_scale = cast(DType::F32, ops::only_element(call.floats(3), "the input's scale"));
  (void)call.floats(4);
  const Value scale = ops::map(parameter_for(call, 4, sums, -1),
                               [&](Expr own) { return input_scale * cast(DType::F32, own); });
  const Value bias = call.floats(2);
  const Value projected = ops::add(ops::cast(bias.dtype(), ops::times_scale(sums, scale)), bias);
  return attend_to_projection(call, projected, call.optional_input(8), {call.optional_input(5)});
}

Values multi_head_attention(Call& call) {
  if (call.floats(0).rank() != 3 || !call.has_input(2))
    call.unsupported("packing query, key and value together");
  const int64_t heads = call.integer("num_heads");
  Expr bias_start = 0;
  const auto by_head = [&](int position) {
    Value x = call.input(position);
    if (x.rank() == 4) return x;  // Already projected and split.
    ops::expect_rank(x, 3, "each of query, key and value");
    if (call.has_input(3)) x = ops::add(x, ops::slice_axis(call.input(3), 0, bias_start, x.dim(2)));
    bias_start = bias_start + x.dim(2);
    return ops::split_heads(x, heads);
  };
  const Value query = by_head(0);
  const Value new_key = by_head(1);
  const Value key = with_past(call.optional_input(6), new_key);
  const Value value = with_past(call.optional_input(7), by_head(2));
  return {attend_with_masks(call, query, key, value, key.dim(2) - new_key.dim(2),
                            {call.optional_input(4), call.optional_input(5)}),
          key, value};
}

/// Causal attention over a cache that each sample has filled to a length of its own.
Values group_query_attention(Call& call) {
  Builder& builder = call.builder();
  if (!call.flag("causal", true) || call.integer("smooth_softmax", 0) == 1)
    call.unsupported("a softmax that is smooth or not causal");
  // ONNX Runtime fills in the defaults of these. The epsilon is for inputs that are refused.
  if (call.text("k_quant_type", "NONE") != "NONE" || call.text("v_quant_type", "NONE") != "NONE")
    call.unsupported("a quantised cache");
  if (call.flag("sliding_window_cache")) call.unsupported("a cache of only the window");
  if (call.flag("qk_output")) call.unsupported("an output of the scores");
  call.ignore({"qk_norm_epsilon"});
  const int64_t heads = call.integer("num_heads");
  const int64_t cached_heads = call.integer("kv_num_heads");
  Values parts;
  if (call.has_input(1)) {
    parts = {ops::split_heads(call.floats(0), heads), ops::split_heads(call.input(1), cached_heads),
             ops::split_heads(call.input(2), cached_heads)};
  } else {
    parts = ops::split(ops::split_heads(call.floats(0), Expr(cached_heads) * 2 + heads), 1,
                       {heads, cached_heads, cached_heads});
  }
  const Expr batch = parts[0].dim(0);
  const Expr steps = parts[0].dim(2);
  const Expr total = call.size(6);
  const Value last_keys = ops::reshape(ops::cast(DType::I64, call.integers(5)), {batch});
  const Value past_lengths = builder.compute({batch}, [&](const Indices& i) {
    const Expr known = cast(DType::Index, last_keys(i));
    const Expr last = checked_index(known, 0, total, i[0], builder.origin());
    return cast(DType::I64, max(last + 1 - steps, 0));
  });

  const bool interleaved = call.flag("rotary_interleaved");
  for (const int position : {7, 8, 9}) (void)call.optional_input(position);
  if (call.flag("do_rotary")) {
    const Value positions =
        call.has_input(9) ? call.input(9) : builder.compute({batch, steps}, [&](const Indices& i) {
          return past_lengths(i[0]) + cast(DType::I64, i[1]);
        });
    const auto angles = [&](int table) {
      return ops::gather(call.floats(table), positions, 0, ops::NegativeIndices::Refuse);
    };
    for (const int k : {0, 1})
      parts[k] = ops::rotate_pairs(parts[k], angles(7), angles(8), interleaved);
  }

  const auto cache = [&](int position, Value current) {
    if (call.has_input(position)) ops::expect_rank(call.input(position), 4, "the cache");
    const Expr held = call.has_input(position) ? call.input(position).dim(2) : Expr(0);
    const Value past =
        input_or_zeros(call, position, current.dtype(), ops::replaced(current.shape(), 2, held));
    builder.require(le(total, held + steps), "the cache is shorter than the total length says");
    return builder.compute(
        ops::replaced(current.shape(), 2, max(total, held)), [&](const Indices& i) {
          const Expr step = i[2] - cast(DType::Index, past_lengths(i[0]));
          const Expr old =
              guard(lt(step, 0) & lt(i[2], held), past(i), ops::zero_of(current.dtype()));
          return guard(le(0, step) & lt(step, steps), current(ops::replaced(i, 2, step)), old);
        });
  };
  const Value key = cache(3, parts[1]);
  const Value value = cache(4, parts[2]);

  ScoreBias bias(parts[0], key);
  bias.add(call.optional_input(10));
  const int64_t window = call.integer("local_window_size", -1);
  bias.add_rule(kMinusInfinity, [&](Expr sample, Expr q, Expr k) {
    const Expr behind = past_lengths(sample) + q - k;
    return le(0, behind) & le(k, last_keys(sample)) &
           (window < 0 ? boolean(true) : lt(behind, window));
  });
  const ops::Attention result = ops::attend(parts[0], key, value,
                                            {.scale = scale_unless_zero(call),
                                             .softcap = call.real("softcap", 0),
                                             .bias = bias.total(),
                                             .zero_masked_rows = true});
  return {ops::merge_heads(ops::cast(key.dtype(), result.output)), key, value};
}

/// Attention whose scores and weights each pass through a subgraph.
Value flex_attention(Call& call) {
  const Value query = call.floats(0);
  const DType precision = call.dtype("softmax_precision", ops::working_type(query.dtype()));
  const auto modified = [&](std::string_view name, Value x) {
    if (!call.has(name)) return x;
    const Values results = call.scope().evaluate_subgraph(call.graph(name), call.builder(), {x});
    if (results.size() != 1) call.reject(cat(name, " must have one output"));
    ops::same_shape(call.builder(), results[0].shape(), x.shape());
    return results[0];
  };
  const Value scores =
      ops::attend(query, call.input(1), call.input(2), {.scale = given_scale(call)}).scaled;
  const Value weights =
      modified("prob_mod", ops::softmax(modified("score_mod", ops::cast(precision, scores)), {3}));
  const Value values = ops::repeat_heads(ops::cast(precision, call.input(2)), query.dim(1));
  return ops::cast(query.dtype(), ops::matmul(weights, values));
}

/// One step of linear attention on `state` [batch, heads, key width, value width].
/// The other tensors are that step's, and `decay` and `rate` may be undefined.
Value updated_state(Value state, Value key, Value value, Value decay, Value rate) {
  if (decay.defined())
    state = ops::multiply(state, ops::unsqueeze(ops::unary(Op::Exp, decay), {3}));
  if (rate.defined())
    value = ops::multiply(rate, ops::subtract(value, ops::einsum("bhkv,bhk->bhv", {state, key})));
  return ops::add(state, ops::einsum("bhk,bhv->bhkv", {key, value}));
}

Values linear_attention(Call& call) {
  call.ignore({"chunk_size"});
  using Rule = std::pair<bool, bool>;
  const auto [gated, delta] = call.choice<Rule>("update_rule", {{"gated_delta", {true, true}},
                                                                {"linear", {false, false}},
                                                                {"gated", {true, false}},
                                                                {"delta", {false, true}}});
  const auto by_head = [&](int position, Expr heads) {
    return ops::split_heads(ops::cast(DType::F32, call.floats(position)), heads);
  };
  const int64_t given_heads = call.integer("v_num_heads", 0);
  const int64_t state_heads = given_heads != 0 ? given_heads : call.integer("kv_num_heads");
  const int64_t output_heads = given_heads != 0 ? given_heads : call.integer("q_num_heads");
  const Value value = by_head(2, state_heads);
  const Value query = ops::repeat_heads(by_head(0, call.integer("q_num_heads")), output_heads);
  const Value key = ops::repeat_heads(by_head(1, call.integer("kv_num_heads")), state_heads);
  const Value decay = gated ? by_head(4, state_heads) : Value();
  const Value rate =
      delta ? by_head(5, call.input(5).rank() == 3 ? call.input(5).dim(2) : Expr(1)) : Value();
  const Expr steps = query.dim(2);
  const std::optional<double> factor = scale_unless_zero(call);
  const Expr scale =
      factor ? constant(DType::F32, *factor) : 1.0 / sqrt(cast(DType::F32, key.dim(3)));

  const auto advance = [&](Builder& inner, Value step, const Values& carried) {
    const auto now = [&](Value all) {
      if (!all.defined()) return all;
      call.builder().same_size(all.dim(2), steps, "the inputs differ in length");
      return ops::step_slice(inner, all, 2, ops::step_subscript(step, steps));
    };
    const Value state = updated_state(carried[0], now(key), now(value), now(decay), now(rate));
    const Value read =
        ops::einsum("bhk,bhkv->bhv", {now(query), ops::repeat_heads(state, output_heads)});
    ops::Iteration result{{state}, {ops::map(read, [&](Expr v) { return v * scale; })}};
    if (call.wants_output(2)) result.slices.push_back(state);
    return result;
  };
  const Value initial =
      input_or_zeros(call, 3, DType::F32, {query.dim(0), state_heads, key.dim(3), value.dim(3)});
  const Values results = ops::repeat(call.builder(), steps, {initial}, advance);
  const DType state_type = call.input(call.has_input(3) ? 3 : 0).dtype();
  return {ops::cast(call.input(0).dtype(), ops::merge_heads(ops::move_axis(results[1], 0, 2))),
          ops::cast(state_type, results[0]),
          call.wants_output(2) ? ops::cast(state_type, ops::move_axis(results[2], 0, 1)) : Value()};
}

}  // namespace

OperatorTable attention_operators() {
  return {
      {"Attention", attention},
      {"LinearAttention", linear_attention},
      {"RotaryEmbedding",
       [](Call& c) { return rotate(c, c.optional_input(3), 1, c.integer("num_heads", 0)); }},
      {"ai.onnx.preview.FlexAttention", flex_attention},
      {"com.microsoft.Attention", runtime_attention},
      {"com.microsoft.GroupQueryAttention", group_query_attention},
      {"com.microsoft.MultiHeadAttention", multi_head_attention},
      {"com.microsoft.QAttention", quantized_attention},
      {"com.microsoft.RotaryEmbedding", runtime_rotary_embedding},
  };
}

}  // namespace tw::onnx
