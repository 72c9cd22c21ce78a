#include "backends/scratchpad/tile_writer.h"

#include <cmath>

#include "expr/traverse.h"

namespace tw::scratchpad {
namespace {

bool is_result(Expr expr) { return expr.op() == Op::Load && expr.id() < 0; }

bool needs_result(Expr expr) { return std::ranges::any_of(loads_in(expr), is_result); }

bool accepts(const Instruction& instruction, Expr scalar) {
  if (instruction.scalars == Instruction::Scalars::Any) return true;
  if (!scalar.is_const()) return false;
  const double number = scalar.value().as_float();
  return instruction.scalars == Instruction::Scalars::MinusOne ? number == -1 : !std::isnan(number);
}

int spares_of(const Instruction& instruction) {
  const auto has = [&](const char* blank) {
    return instruction.pattern.find(blank) != std::string::npos;
  };
  return has("$t") ? 2 : has("$s") ? 1 : 0;
}

/// Otherwise it takes only whole tiles, in whole vectors.
bool takes_rows(Expr expr, const Instruction& instruction) {
  return expr.op() != Op::Cast && spares_of(instruction) == 0;
}

}  // namespace

Expr without_idle_casts(Expr expr) {
  const auto is_idle = [](Expr cast) {
    if (cast.op() == Op::Bitcast) return cast.arg(0).dtype() != DType::Bool;
    return cast.op() == Op::Cast && cast.dtype() == DType::F32 &&
           cast.arg(0).dtype() == DType::Bool;
  };
  while (is_idle(expr)) expr = expr.arg(0);
  return expr;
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

TileWriter::Choice TileWriter::choose(Expr expr) const {
  const Dialect& dialect = out_.dialect;
  const Op op = expr.op();
  const DType to = expr.dtype();
  if (op == Op::Select && (to == DType::F32 || to == DType::I32 || to == DType::Bool))
    return {dialect.find(op, DType::F32, DType::F32)};
  if (!is_binary(op) && !is_unary(op) && op != Op::Cast) return {};
  const DType from = expr.arg(0).dtype();
  const Instruction* const with_scalar = dialect.find(op, from, to, Operands::WithScalar);
  const bool commutes = op == Op::Add || op == Op::Mul || op == Op::Min || op == Op::Max;
  for (int position = commutes ? 0 : 1; with_scalar != nullptr && position < 2; ++position) {
    if (!frame_.lanes.varies(expr.arg(position)) && accepts(*with_scalar, expr.arg(position)))
      return {with_scalar, position};
  }
  return {dialect.find(op, from, to)};
}

TileWriter::Method TileWriter::method_of(Expr expr) const {
  expr = without_idle_casts(expr);
  if (!frame_.lanes.varies(expr))
    return floats_in(1, expr.dtype()) == 1 ? Method::Fill : Method::Scalar;
  if (is_result(expr)) return Method::Known;
  if (out_.scalars_only) return Method::Scalar;
  if (choose(expr).instruction != nullptr) return Method::Vector;
  if (expr.op() != Op::Load && expr.op() != Op::Guard) return Method::Scalar;
  if (needs_result(expr)) return Method::Scalar;
  if (frame_.can_copy(expr)) return Method::Copy;
  const bool transposes = byte_size(expr.dtype()) == 4 && frame_.rows.room > 1 &&
                          Frame{frame_.lanes, frame_.rows}.can_copy_at_once(expr);
  return transposes ? Method::Transpose : Method::Scalar;
}

/// The tiles that must be there before `expr` is computed.
std::vector<Expr> TileWriter::operands_of(Expr expr) const {
  std::vector<Expr> operands;
  const Method method = method_of(expr);
  for (int i = 0; method == Method::Vector && i < std::ssize(expr.args()); ++i) {
    if (i != choose(expr).scalar) operands.push_back(expr.arg(i));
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
  expr = without_idle_casts(expr);
  if (uses_[expr]++ > 0) return;
  for (const Expr operand : operands_of(expr)) count_use(operand);
}

void TileWriter::release(Expr expr) {
  expr = without_idle_casts(expr);
  const Value& value = values_.at(expr);
  if (--uses_[expr] == 0 && value.is_borrowed) out_.give_back(value.place);
}

/// Computes `expr` unless it is known. A new result with all its rows goes to `into`, if given.
const TileWriter::Value& TileWriter::evaluate(Expr expr, const Place* into) {
  expr = without_idle_casts(expr);
  if (const auto found = values_.find(expr); found != values_.end()) return found->second;
  const bool one_row = !frame_.rows.varies(expr) && frame_.rows.room > 1;
  const Method method = method_of(expr);
  if (method == Method::Copy) return values_[expr] = {copy_in(out_, frame_, expr), one_row};
  if (method == Method::Transpose) return values_[expr] = transposed(expr);

  const std::vector<Expr> needed = operands_of(expr);
  std::vector<Value> operands;
  operands.reserve(needed.size());
  for (const Expr operand : needed) operands.push_back(evaluate(operand));
  const std::vector<Place> spares = method == Method::Vector
                                        ? prepare_instruction(expr, one_row, operands)
                                        : std::vector<Place>();
  // A result may overwrite an operand of its own shape and size.
  std::vector<Expr> still_needed;
  for (size_t i = 0; i < needed.size(); ++i) {
    const bool is_alike = values_.at(without_idle_casts(needed[i])).one_row == one_row &&
                          floats_in(4, needed[i].dtype()) == floats_in(4, expr.dtype());
    is_alike ? release(needed[i]) : still_needed.push_back(needed[i]);
  }
  const bool goes_into = into != nullptr && (!one_row || method != Method::Vector);
  const Value result = goes_into ? Value{*into} : Value{borrow(one_row), one_row, true};
  if (method == Method::Vector) write_vector(expr, operands, spares, result);
  if (method == Method::Scalar) write_scalar(expr, operands, result);
  if (method == Method::Fill) write_fill(expr, result);
  for (const Expr operand : still_needed) release(operand);
  for (const Place spare : spares) out_.give_back(spare);
  return values_[expr] = result;
}

Place TileWriter::borrow(bool one_row) {
  return out_.borrow((one_row ? 1 : frame_.rows.room) * frame_.lanes.room);
}

/// Borrows the instruction's spare tiles, and then any that its operands' rows are repeated in.
std::vector<Place> TileWriter::prepare_instruction(Expr expr, bool one_row,
                                                   std::vector<Value>& operands) {
  const Instruction& instruction = *choose(expr).instruction;
  std::vector<Place> borrowed;
  for (int i = 0; i < spares_of(instruction); ++i) borrowed.push_back(borrow(one_row));
  if (one_row || takes_rows(expr, instruction)) return borrowed;
  const std::vector<Expr> needed = operands_of(expr);
  for (size_t i = 0; i < needed.size(); ++i) {
    if (!operands[i].one_row) continue;
    const Place whole = borrowed.emplace_back(borrow(false));
    method_of(needed[i]) == Method::Fill ? write_fill(needed[i], {whole})
                                         : repeat_rows(operands[i], whole, needed[i].dtype());
    operands[i] = {whole};
  }
  return borrowed;
}

TileWriter::Value TileWriter::transposed(Expr read) {
  Frame flipped{frame_.lanes, frame_.rows};
  flipped.lanes.room = round_up(flipped.lanes.room, kPitchUnit);
  const Place loaded = copy_in(out_, flipped, read);
  const Place result = out_.borrow(loaded.floats);
  text_.line(out_.dialect.transposition, '(', out_.at(result), ", ", out_.at(loaded), ", ",
             flipped.rows.room, ", ", flipped.lanes.room, ");");
  return {result, false, true};
}

void TileWriter::write_fill(Expr expr, const Value& result) {
  const std::string pitch = cat(frame_.lanes.room);
  if (!frame_.rows.varies(expr))
    return fill_tile(text_, out_.at(result.place), expr, result.one_row ? pitch : size());
  for_each_row([&] { fill_tile(text_, row_of(result, expr.dtype()), expr, pitch); });
}

void TileWriter::write_vector(Expr expr, std::span<const Value> operands,
                              std::span<const Place> spares, const Value& result) {
  const Choice choice = choose(expr);
  const std::string pitch = cat(frame_.lanes.room);
  const Expr scalar = choice.scalar >= 0 ? expr.arg(choice.scalar) : Expr(0);
  // A select only moves bits.
  const DType from = expr.op() == Op::Select ? DType::F32 : expr.arg(0).dtype();
  const DType to = expr.op() == Op::Select ? DType::F32 : expr.dtype();
  const auto call = [&](const Instruction& instruction, std::span<const Value> tiles, bool by_rows,
                        const std::string& count) {
    const auto name = [&](const Value& value, DType dtype) {
      return PipelineWriter::viewed(by_rows ? row_of(value, dtype) : out_.at(value.place), dtype);
    };
    std::map<char, std::string> blanks = {
        {'0', name(result, to)}, {'n', count}, {'p', pitch}, {'x', text_.value(scalar)}};
    for (size_t i = 0; i < tiles.size(); ++i) blanks["123"[i]] = name(tiles[i], from);
    for (int i = 0; i < spares_of(instruction); ++i) blanks["st"[i]] = out_.at(spares[i]);
    text_.line(fill_in(instruction.pattern, blanks));
  };
  const bool shapes_agree = std::ranges::all_of(
      operands, [&](const Value& operand) { return operand.one_row == result.one_row; });
  const Instruction* const with_row =
      out_.dialect.find(expr.op(), from, to, Operands::WithRepeatedRow);
  if (shapes_agree && !frame_.rows.varies(scalar)) {
    const std::string count = result.one_row ? pitch : size();
    const bool is_whole =
        takes_rows(expr, *choice.instruction) || frame_.lanes.room % kTileUnit == 0;
    call(*choice.instruction, operands, false,
         is_whole ? count : cat("whole_vectors(", count, ')'));
  } else if (choice.scalar < 0 && with_row != nullptr) {
    const int row = operands[0].one_row ? 0 : 1;
    call(*with_row, std::array{operands[1 - row], operands[row]}, false, size());
  } else {
    for_each_row([&] { call(*choice.instruction, operands, true, pitch); });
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
    out_.set_element(result.place, expr.dtype(), index, text_.value(expr));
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

std::string TileWriter::row_of(const Value& value, DType dtype) const {
  return out_.at(value.place,
                 value.one_row ? "" : cat("r * ", floats_in(frame_.lanes.room, dtype)));
}

void TileWriter::repeat_rows(const Value& from, Place to, DType dtype) {
  for_each_row([&] {
    text_.line("copy_tile(", row_of({to}, dtype), ", ", row_of(from, dtype), ", ",
               floats_in(frame_.lanes.room, dtype), ");");
  });
}

Place TileWriter::tile(Expr root) {
  const Value value = evaluate(root);
  if (!value.one_row) return value.place;
  const Place whole = out_.reserve(Place::Region::Work, frame_.rows.room * frame_.lanes.room);
  repeat_rows(value, whole, root.dtype());
  return whole;
}

void TileWriter::compute_into(Place place, Expr root) {
  const Value value = evaluate(root, &place);
  if (value.one_row) {
    repeat_rows(value, place, root.dtype());
  } else if (value.place.region != place.region || value.place.offset != place.offset) {
    text_.line("copy_tile(", out_.at(place), ", ", out_.at(value.place), ", ", frame_.rows.count,
               " * ", floats_in(frame_.lanes.room, root.dtype()), ");");
  }
  release(root);
}

void TileWriter::store(const Store& store) {
  const Place place = out_.reserve(
      Place::Region::Out, floats_in(frame_.rows.room * frame_.lanes.room, store.value.dtype()));
  compute_into(place, store.value);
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
