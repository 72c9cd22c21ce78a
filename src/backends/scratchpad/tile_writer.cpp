#include "backends/scratchpad/tile_writer.h"

#include "expr/traverse.h"
#include "kernel/vector_math.h"

namespace tw::scratchpad {
namespace {

bool is_result(Expr expr) { return expr.op() == Op::Load && expr.id() < 0; }

bool needs_result(Expr expr) { return std::ranges::any_of(loads_in(expr), is_result); }

}  // namespace

Expr for_vector_unit(Expr root, Expr lanes) {
  const auto varies = [&](Expr expr) { return expr.uses_var(lanes.id()); };
  return transform(root, varies, [&](Expr expr) {
    if (expr.dtype() != DType::F32) return expr;
    switch (expr.op()) {
      case Op::Neg: return expr.arg(0) * -1;
      case Op::Fma: return expr.arg(0) * expr.arg(1) + expr.arg(2);
      case Op::Sub:
        if (varies(expr.arg(0)) && varies(expr.arg(1))) return expr;
        return expr.arg(0) + (varies(expr.arg(1)) ? expr.arg(1) * -1 : -expr.arg(1));
      case Op::Tanh:
      case Op::Erf: {
        // The hole keeps the operand's own functions from being expanded.
        const Expr hole = load(0, DType::F32, Indices{lanes});
        const Expr formula = for_vector_unit(expand_math(unary(expr.op(), hole)), lanes);
        return replace_loads(formula, [&](Expr) { return expr.arg(0); });
      }
      default: return expr;
    }
  });
}

TileWriter::TileWriter(PipelineWriter& out, Frame frame, std::span<const Expr> roots)
    : out_(out), text_(out.compute), frame_(std::move(frame)) {
  for (const Expr root : roots) count_use(root);
}

void TileWriter::know(Expr result, Place place) {
  if (frame_.lanes.varies(result)) {
    values_[result] = {place};
  } else {
    row_results_.emplace_back(result, place);
  }
}

TileWriter::Method TileWriter::method_of(Expr expr) const {
  const bool is_float = expr.dtype() == DType::F32;
  if (!frame_.lanes.varies(expr)) return is_float ? Method::Fill : Method::Scalar;
  if (is_result(expr)) return Method::Known;
  if (!is_float || out_.scalars_only) return Method::Scalar;
  if (out_.dialect.on_tiles.contains(expr.op())) return Method::Vector;
  if (expr.op() != Op::Load && expr.op() != Op::Guard) return Method::Scalar;
  if (needs_result(expr)) return Method::Scalar;
  if (frame_.can_copy(expr)) return Method::Copy;
  const bool transposes = !out_.dialect.transpose.empty() && frame_.rows.room > 1 &&
                          Frame{frame_.lanes, frame_.rows}.can_copy_at_once(expr);
  return transposes ? Method::Transpose : Method::Scalar;
}

bool TileWriter::takes_scalar(Expr expr, int position) const {
  return out_.dialect.with_scalar.contains(expr.op()) && !frame_.lanes.varies(expr.arg(position));
}

/// The tiles that must be there before `expr` is computed.
std::vector<Expr> TileWriter::operands_of(Expr expr) const {
  std::vector<Expr> operands;
  const Method method = method_of(expr);
  for (int i = 0; method == Method::Vector && i < std::ssize(expr.args()); ++i) {
    if (!takes_scalar(expr, i)) operands.push_back(expr.arg(i));
  }
  if (method != Method::Scalar) return operands;
  const auto add = [&](Expr part) {
    if (std::ranges::count(operands, part) == 0) operands.push_back(part);
  };
  visit(expr, [&](Expr part) {
    if (!frame_.lanes.varies(part)) return false;
    if (method_of(part) != Method::Scalar) {
      add(part);
      return false;
    }
    if (part.op() != Op::Guard) return true;
    // An arm may be unsafe to compute, where it is not taken.
    for (const Expr read : loads_in(part)) {
      if (is_result(read) && frame_.lanes.varies(read)) add(read);
    }
    return false;
  });
  return operands;
}

void TileWriter::count_use(Expr expr) {
  if (uses_[expr]++ > 0) return;
  for (const Expr operand : operands_of(expr)) count_use(operand);
}

void TileWriter::release(Expr expr) {
  const Value& value = values_.at(expr);
  if (--uses_[expr] == 0 && value.is_borrowed) out_.give_back(value.place);
}

/// Computes `expr` unless it is known. A new result with all its rows goes to `into`, if given.
const TileWriter::Value& TileWriter::evaluate(Expr expr, const Place* into) {
  if (const auto found = values_.find(expr); found != values_.end()) return found->second;
  const bool one_row = !frame_.rows.varies(expr) && frame_.rows.room > 1;
  const Method method = method_of(expr);
  if (method == Method::Copy) return values_[expr] = {copy_in(out_, frame_, expr), one_row};
  if (method == Method::Transpose) return values_[expr] = transposed(expr);

  const std::vector<Expr> needed = operands_of(expr);
  std::vector<Value> operands;
  operands.reserve(needed.size());
  for (const Expr operand : needed) operands.push_back(evaluate(operand));
  // An instruction may overwrite an operand of its own size.
  for (const Expr operand : needed) release(operand);
  Value result;
  if (into != nullptr && (!one_row || method != Method::Vector)) {
    result = {*into};
  } else {
    result = {out_.borrow((one_row ? 1 : frame_.rows.room) * frame_.lanes.room), one_row, true};
  }
  write(expr, operands, result);
  return values_[expr] = result;
}

TileWriter::Value TileWriter::transposed(Expr read) {
  Frame flipped{frame_.lanes, frame_.rows};
  flipped.lanes.room = round_up(flipped.lanes.room, kPitchUnit);
  const Place loaded = copy_in(out_, flipped, read);
  const Place result = out_.borrow(loaded.floats);
  text_.line(out_.dialect.transpose, '(', out_.at(result), ", ", out_.at(loaded), ", ",
             flipped.rows.room, ", ", flipped.lanes.room, ");");
  return {result, false, true};
}

void TileWriter::write(Expr expr, std::span<const Value> operands, const Value& result) {
  const Method method = method_of(expr);
  if (method == Method::Vector) return write_vector(expr, operands, result);
  if (method == Method::Scalar) return write_scalar(expr, operands, result);
  if (frame_.rows.varies(expr)) {
    return for_each_row([&] {
      text_.line("fill(", row_of(result), ", ", text_.value(expr), ", ", frame_.lanes.room, ");");
    });
  }
  text_.line("fill(", out_.at(result.place), ", ", text_.value(expr), ", ",
             result.one_row ? cat(frame_.lanes.room) : size(), ");");
}

void TileWriter::write_vector(Expr expr, std::span<const Value> operands, const Value& result) {
  const Dialect& dialect = out_.dialect;
  const int64_t pitch = frame_.lanes.room;
  const bool has_scalar = operands.size() < expr.args().size();
  const Expr scalar = has_scalar ? expr.arg(takes_scalar(expr, 0) ? 0 : 1) : Expr(0);
  const auto call = [&](FunctionRef<std::string(const Value&)> tile_of, const std::string& count) {
    std::string arguments = tile_of(result);
    for (const Value& operand : operands) arguments += cat(", ", tile_of(operand));
    if (has_scalar) arguments += cat(", ", text_.value(scalar));
    text_.line((has_scalar ? dialect.with_scalar : dialect.on_tiles).at(expr.op()), '(', arguments,
               ", ", count, ");");
  };
  const bool shapes_agree = std::ranges::all_of(
      operands, [&](const Value& operand) { return operand.one_row == result.one_row; });
  if (shapes_agree && !frame_.rows.varies(scalar)) {
    call([&](const Value& value) { return out_.at(value.place); },
         result.one_row ? cat(pitch) : size());
  } else if (!has_scalar && dialect.with_repeated_row.contains(expr.op())) {
    const int row = operands[0].one_row ? 0 : 1;
    text_.line(dialect.with_repeated_row.at(expr.op()), '(', out_.at(result.place), ", ",
               out_.at(operands[1 - row].place), ", ", out_.at(operands[row].place), ", ", size(),
               ", ", pitch, ");");
  } else {
    for_each_row([&] { call([&](const Value& value) { return row_of(value); }, cat(pitch)); });
  }
}

void TileWriter::write_scalar(Expr expr, std::span<const Value> operands, const Value& result) {
  const std::vector<Expr> needed = operands_of(expr);
  const std::string all_rows = frame_.rows.count;
  if (result.one_row) frame_.rows.count = "1";
  for_each_point([&](const std::string& index) {
    for (size_t i = 0; i < needed.size(); ++i) {
      text_.remember(needed[i], out_.element(operands[i].place, needed[i].dtype(),
                                             operands[i].one_row ? "l" : index));
    }
    text_.line(out_.element(result.place, expr.dtype(), index), " = ", text_.value(expr), ';');
  });
  frame_.rows.count = all_rows;
}

void TileWriter::for_each_point(FunctionRef<void(const std::string&)> body) {
  ++out_.scalar_loops;
  text_.line("before_scalars();");
  for_each_row([&] {
    frame_.lanes.open(text_, "l");
    body(cat("r * ", frame_.lanes.room, " + l"));
    text_.close();
  });
  text_.line("after_scalars();");
}

void TileWriter::for_each_row(FunctionRef<void()> body) {
  frame_.rows.open(text_, "r");
  for (const auto& [result, place] : row_results_)
    text_.remember(result, out_.element(place, result.dtype(), "r"));
  body();
  text_.close();
}

std::string TileWriter::size() const { return cat(frame_.rows.count, " * ", frame_.lanes.room); }

std::string TileWriter::row_of(const Value& value) const {
  return out_.at(value.place, value.one_row ? "" : cat("r * ", frame_.lanes.room));
}

void TileWriter::repeat_rows(const Value& from, Place to) {
  for_each_row([&] {
    text_.line("copy_tile(", row_of({to}), ", ", row_of(from), ", ", frame_.lanes.room, ");");
  });
}

Place TileWriter::tile(Expr root) {
  const Value value = evaluate(root);
  if (!value.one_row) return value.place;
  const Place whole = out_.reserve(Place::Region::Work, frame_.rows.room * frame_.lanes.room);
  repeat_rows(value, whole);
  return whole;
}

void TileWriter::store(const Store& store) {
  const int64_t bytes = frame_.rows.room * frame_.lanes.room * byte_size(store.value.dtype());
  const Place place = out_.reserve(Place::Region::Out, bytes / 4);
  const Value value = evaluate(store.value, &place);
  if (value.one_row) {
    repeat_rows(value, place);
  } else if (value.place.region != place.region || value.place.offset != place.offset) {
    text_.line("copy_tile(", out_.at(place), ", ", out_.at(value.place), ", ", frame_.rows.count,
               " * ", bytes / 4 / frame_.rows.room, ");");
  }
  release(store.value);
  copy_out(out_, frame_, place, store);
}

void TileWriter::store_rows(const Store& store) {
  const DType dtype = store.value.dtype();
  // Consecutive rows are the lanes of a tile of one row. Others are rows of one lane.
  const bool is_flat = frame_.rows.stride_in(store.offset) == 1;
  const Side single{frame_.lanes.variable, "0", "1"};
  Frame frame = is_flat ? Frame{single, frame_.rows} : Frame{frame_.rows, single};
  frame.lanes.room = round_up(frame.lanes.room, kPitchUnit);
  const Place place =
      out_.reserve(Place::Region::Out, frame.rows.room * frame.lanes.room * byte_size(dtype) / 4);
  const std::string element = out_.element(place, dtype, is_flat ? "r" : cat("r * ", kPitchUnit));
  text_.line("before_scalars();");
  for_each_row([&] { text_.line(element, " = ", text_.value(store.value), ';'); });
  text_.line("after_scalars();");
  copy_out(out_, frame, place, store);
}

}  // namespace tw::scratchpad
