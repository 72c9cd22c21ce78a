#include "backends/gpu/codegen/softmax_writer.h"

#include <cmath>

#include "backends/gpu/codegen/algorithms.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/online_softmax.h"
#include "kernel/masked_keys.h"

namespace tw::gpu {

Expr softmax_rows(const Stage& stage) {
  return stage.extents[stage.output_axes - 3] * stage.extents[stage.output_axes - 2];
}

Expr count_softmax_blocks(const Stage& stage, int rows) {
  return product(std::span(stage.extents).first(stage.output_axes - 3)) *
         ceil_div(softmax_rows(stage), rows);
}

bool SoftmaxWriter::is_worth_skipping(const Stage& stage) {
  constexpr int kMostUntestedKeys = 128;  // A guess.
  return may_mask_keys(stage) && !provably_le(stage.extents[stage.output_axes], kMostUntestedKeys);
}

SoftmaxWriter::SoftmaxWriter(const KernelContext& context, Shares shares)
    : stage_(context.kernel.stages[0]),
      shares_(std::move(shares)),
      out_(context),
      column_(stage_.output_axes - 1),
      at_(stage_.axes()),
      blocks_(count_softmax_blocks(stage_, shares_.rows)) {}

void SoftmaxWriter::start() {
  Shape grid(stage_.extents.begin(), stage_.extents.begin() + query());
  grid.push_back(ceil_div(softmax_rows(stage_), shares_.rows));
  const Indices place = delinearize(out_.index("block", blocks_), grid);
  for (int axis = 0; axis < query(); ++axis)
    at_[axis] = out_.index(out_.value(place[axis]), grid[axis]);
  out_.line("const int first_row = ", out_.value(place.back() * shares_.rows), ';');
  out_.line("const int rows = ", out_.count(softmax_rows(stage_)), ';');
  out_.line("const int keys = ", out_.count(stage_.extents[key()]), ';');
  const std::string each = cat('[', shares_.thread_rows, ']');
  out_.line("float maximum", each, ", total", each, ", rescale", each, ", scores", each, '[',
            shares_.thread_keys, "];");
  open_count("i", shares_.thread_rows);
  out_.line("maximum[i] = ", out_.value(constant(DType::F32, -INFINITY)), ';');
  out_.line("total[i] = 0.0f;");
  out_.close();
}

void SoftmaxWriter::open_count(const char* name, int count) {
  out_.open("UNROLL for (int ", name, " = 0; ", name, " < ", count, "; ++", name, ')');
}

void SoftmaxWriter::open_working() {
  shares_.working.empty() ? out_.open() : out_.open("if (", shares_.working, ')');
}

void SoftmaxWriter::open_row(const std::string& number) {
  out_.open("if (", number, " < rows)");
  const Expr row = out_.index(cat('(', number, ')'), softmax_rows(stage_));
  at_[query()] = row / stage_.extents[head()];
  at_[head()] = row % stage_.extents[head()];
}

void SoftmaxWriter::open_key(const std::string& number) {
  out_.open("if (", number, " < keys)");
  at_[key()] = out_.index(cat('(', number, ')'), stage_.extents[key()]);
}

void SoftmaxWriter::read_lines(Operand operand, int width, FunctionRef<void()> use) {
  const bool is_query = operand == Operand::Queries;
  const bool is_value = operand == Operand::Values;
  const Expr element = is_value ? stage_.value : stage_.term.arg(is_query ? 0 : 1);
  const int axis = is_value ? column_ : term();
  const int64_t length = stage_.extents[axis].as_int().value();
  const int units = width / kVector;
  out_.open("UNROLL_SOME for (int item = thread; item < ",
            (is_query ? shares_.rows : shares_.keys) * units, "; item += ", shares_.threads, ')');
  out_.line("const int at = (u32)item / ", units, ", unit = (u32)item % ", units, ';');
  out_.line("float got[4] = {0.0f};");
  is_query ? open_row("first_row + at") : open_key("first_key + at");
  const auto read = [&](Expr first, int64_t lanes) {
    std::vector<Expr> reads;
    for (int lane = 0; lane < lanes; ++lane) {
      at_[axis] = first + lane;
      reads.push_back(substitute(element, at_));
    }
    out_.load_vectors(reads);
    for (int lane = 0; lane < lanes; ++lane)
      out_.line("got[", lane, "] = ", out_.value(reads[lane]), ';');
  };
  const int64_t whole = length / kVector;
  out_.open("if (unit < ", whole, ')');
  read(out_.index("unit", whole) * kVector, kVector);
  out_.close();
  out_.open("if (unit == ", whole, ')');
  read(whole * kVector, length % kVector);
  out_.close(2);
  use();
  out_.close();
}

void SoftmaxWriter::open_key_blocks() {
  if (shares_.skipping_at) {
    find_largest("largest_query", Operand::Queries);
    share_largest("largest_query");
  }
  out_.open("ROLLED for (int first_key = 0; first_key < keys; first_key += ", shares_.keys, ')');
  if (shares_.skipping_at) skip_if_masked();
}

/// Declares `name` as the largest `magnitude_bits` in the thread's part of an operand.
void SoftmaxWriter::find_largest(const char* name, Operand operand) {
  const Expr length = stage_.extents[operand == Operand::Values ? column_ : term()];
  out_.line("int ", name, " = 0;");
  read_lines(operand, static_cast<int>(ceil_div(length, kVector).as_int().value()) * kVector, [&] {
    open_count("part", kVector);
    const std::string bits = out_.value(magnitude_bits(out_.named("got[part]", DType::F32)));
    out_.line("if (", bits, " > ", name, ") ", name, " = ", bits, ';');
    out_.close();
  });
}

void SoftmaxWriter::share_largest(const char* name) {
  out_.line(name, " = largest_in_block(", name, ", (SHARED int*)(shared + ",
            shares_.skipping_at.value(), "), thread);");
}

/// Sets `counts` in all threads if any has a row in which the key `number` may count, for some `j`.
void SoftmaxWriter::try_keys(int count, const std::string& number, Expr bound) {
  open_working();
  open_count("i", shares_.thread_rows);
  open_own_row();
  out_.open("ROLLED for (int j = 0; j < ", count, "; ++j)");
  open_key(number);
  const Expr may_count =
      key_may_count(substitute(stage_.score, at_), bound, out_.named("maximum[i]", DType::F32));
  out_.line("if (", out_.value(may_count), ") counts = 1;");
  out_.close(5);
  share_largest("counts");
}

/// The block's two ends are tried first, which is all that a block that counts has to pay.
void SoftmaxWriter::skip_if_masked() {
  out_.line("int counts = 0;");
  out_.line("const int last_key = keys - first_key < ", shares_.keys, " ? keys - 1 : first_key + ",
            shares_.keys - 1, ';');
  try_keys(2, "(j == 0 ? first_key : last_key)", constant(DType::F32, 0));
  out_.open("if (counts == 0)");
  find_largest("largest_key", Operand::Keys);
  find_largest("largest_value", Operand::Values);
  share_largest("largest_key");
  const auto as_float = [&](const char* bits) {
    return bitcast(DType::F32, out_.named(bits, DType::I32));
  };
  const Expr bound = bound_on_product(stage_, as_float("largest_query"), as_float("largest_key"));
  const Expr is_finite = lt(bound, INFINITY) & lt(as_float("largest_value"), INFINITY);
  out_.line("counts = !", out_.value(is_finite), ';');
  try_keys(shares_.thread_keys, "first_key + " + shares_.own_key, bound);
  out_.close();
  out_.line("if (counts == 0) continue;");
}

void SoftmaxWriter::score_row(const std::string& product) {
  out_.line("float largest = maximum[i];");
  open_count("j", shares_.thread_keys);
  out_.line("scores[i][j] = ", out_.value(constant(DType::F32, -INFINITY)), ';');
  open_own_row();
  open_key("first_key + " + shares_.own_key);
  const Expr score = with_product(substitute(stage_.score, at_), out_.named(product, DType::F32));
  out_.line("scores[i][j] = ", out_.value(score), ';');
  out_.close(2);
  out_.line("if (scores[i][j] > largest) largest = scores[i][j];");
  out_.close();
}

void SoftmaxWriter::exponentiate_row(double scale) {
  const auto as_weight = [&](Expr power) {
    return out_.value(stage_.drops_nan ? select(eq(power, power), power, 0.0) : power);
  };
  const Expr shift = softmax_shift(out_.named("largest", DType::F32));
  out_.line("rescale[i] = ", as_weight(exp(out_.named("maximum[i]", DType::F32) - shift)), ';');
  out_.line("float added = 0.0f;");
  open_count("j", shares_.thread_keys);
  const Expr power = exp(out_.named("scores[i][j]", DType::F32) - shift) * scale;
  out_.line("added += ", out_.value(power), ';');
  out_.line("scores[i][j] = ", as_weight(power), ';');
  out_.close();
  out_.line("total[i] = FMA(total[i], rescale[i], added);");
  out_.line("maximum[i] = largest;");
}

void SoftmaxWriter::store_part(SoftmaxPart part, const std::string& value) {
  for (const Store& store : stage_.stores) {
    if (store.value.arg(0) != static_cast<int64_t>(part)) continue;
    const std::string offset = out_.value(substitute(store.offset, at_));
    out_.line(out_.pointer(store.buffer), '[', offset, "] = ", value, ';');
  }
}

void SoftmaxWriter::store_sum(const std::string& column, const std::string& value) {
  out_.open("if (", column, " < ", stage_.extents[column_], ')');
  at_[column_] = out_.index(cat('(', column, ')'), stage_.extents[column_]);
  store_part(kSumPart, value);
  out_.close();
}

LoweredFunction SoftmaxWriter::finish_function(int64_t shared_bytes) {
  LoweredFunction lowered = out_.finish(blocks_, shared_bytes);
  lowered.threads = shares_.threads;
  return lowered;
}

}  // namespace tw::gpu
