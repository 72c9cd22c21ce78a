#include "backends/scratchpad/tile_copies.h"

#include "expr/index.h"

namespace tw::scratchpad {
namespace {

std::string address_of(ScalarWriter& out, int buffer, Expr offset) {
  const std::string start = out.pointer(buffer);
  return offset == 0 ? start : cat(start, " + ", out.value(offset));
}

/// Opens a scope in which the frame's variables are those of the tile's corner.
void open_corner(ScalarWriter& out, const Frame& frame) {
  out.open();
  out.remember(frame.rows.variable, frame.rows.first);
  out.remember(frame.lanes.variable, frame.lanes.first);
}

/// The arguments of a strided copy that follow its tile.
std::string strided_source(ScalarWriter& out, const Frame& frame, Expr read) {
  const std::string address = address_of(out, read.id(), read.arg(0));
  const int bytes = byte_size(read.dtype());
  return cat(bytes * frame.lanes.room, ", ", address, ", ",
             bytes * frame.rows.stride_in(read.arg(0)).value(), ", ", frame.lanes.count, " * ",
             bytes, ", ", frame.rows.varies(read) ? frame.rows.count : "1");
}

/// `add_row` gets the text for row `r`, which feeds the RowCopies `run`.
void copy_by_rows(ScalarWriter& out, const Frame& frame, const std::string& tile, int element_bytes,
                  bool is_store, FunctionRef<void()> add_row) {
  out.open();
  out.remember(frame.lanes.variable, frame.lanes.first);
  out.line("RowCopies run = {", is_store ? "true" : "false", ", ", tile, ", ", frame.lanes.count,
           " * ", element_bytes, ", ", frame.lanes.room * element_bytes, "};");
  frame.rows.open(out, "r");
  add_row();
  out.close();
  out.line("flush(run);");
  out.close();
}

void load_row(PipelineWriter& out, const Frame& frame, Place tile, Expr value) {
  CoreWriter& load = out.load;
  if (!frame.lanes.varies(value)) {
    const int64_t floats = floats_in(frame.lanes.room, value.dtype());
    fill_tile(load, out.at(tile, cat("r * ", floats)), value, cat(floats));
  } else if (value.op() == Op::Load) {
    const std::string address = address_of(load, value.id(), value.arg(0));
    load.line(value.has_check() ? "if (!failed) " : "", "add_row(run, r, ", address, ");");
  } else {
    const std::string condition = load.value(value.arg(0));
    for (const int arm : {1, 2}) {
      load.open(arm == 1 ? cat("if (", condition, ')') : "else");
      load_row(out, frame, tile, value.arg(arm));
      load.close();
    }
  }
}

}  // namespace

std::optional<int64_t> Side::stride_in(Expr offset) const {
  if (!varies(offset)) return 0;
  const std::optional<Expr> stride = stride_of(offset, variable.id());
  return stride ? stride->as_int() : std::nullopt;
}

void Side::open(ScalarWriter& out, const std::string& counter) const {
  out.open("for (int ", counter, " = 0; ", counter, " < ", count, "; ++", counter, ')');
  out.remember(variable, cat('(', first, " + ", counter, ')'));
}

bool Frame::can_copy(Expr value) const {
  if (value.dtype() == DType::Bool) return false;
  if (value.op() == Op::Load) return value.id() >= 0 && lanes.stride_in(value.arg(0)) == 1;
  // Padding is filled in whole vectors.
  if (byte_size(value.dtype()) > 4 || floats_in(lanes.room, value.dtype()) % kPitchUnit != 0)
    return false;
  // The load stage runs before any result is known.
  const auto is_known_early = [&](Expr expr) { return !lanes.varies(expr) && !expr.has_load(); };
  const auto suits = [&](Expr arm) { return is_known_early(arm) || can_copy(arm); };
  return value.op() == Op::Guard && is_known_early(value.arg(0)) && suits(value.arg(1)) &&
         suits(value.arg(2));
}

bool Frame::can_copy_at_once(Expr value) const {
  return value.op() == Op::Load && can_copy(value) && !value.has_check() &&
         rows.stride_in(value.arg(0)).has_value();
}

void fill_tile(CoreWriter& text, const std::string& tile, Expr value, const std::string& floats) {
  const int bytes = byte_size(value.dtype());
  if (value.dtype() == DType::F32 || value.dtype() == DType::Bool)
    return text.line("fill(", tile, ", ", text.value(cast(DType::F32, value)), ", ", floats, ");");
  const Expr bits = bytes == 4
                        ? bitcast(DType::I32, value)
                        : cast(DType::I32, bitcast(bytes == 1 ? DType::U8 : DType::U16, value)) *
                              (bytes == 1 ? 0x01010101 : 0x00010001);
  text.line("fill_bits(", tile, ", ", text.value(bits), ", ", floats, ");");
}

Place copy_in(PipelineWriter& out, const Frame& frame, Expr value) {
  Frame own = frame;
  if (!frame.rows.varies(value)) own.rows = {frame.rows.variable, frame.rows.first, "1"};
  const Place tile =
      out.reserve(Place::Region::In, floats_in(own.rows.room * own.lanes.room, value.dtype()));
  if (!own.can_copy_at_once(value)) {
    copy_by_rows(out.load, own, out.at(tile), byte_size(value.dtype()), false,
                 [&] { load_row(out, own, tile, value); });
    return tile;
  }
  open_corner(out.load, own);
  out.load.line("copy_in(", out.at(tile), ", ", strided_source(out.load, own, value), ");");
  out.load.close();
  return tile;
}

Place copy_in_through_cluster(PipelineWriter& out, const Frame& frame, Expr value) {
  const Place tile =
      out.reserve(Place::Region::In, floats_in(frame.rows.room * frame.lanes.room, value.dtype()));
  out.footprint.shared = tile.floats;
  open_corner(out.stage, frame);
  out.stage.line("copy_to_cluster(staged, ", strided_source(out.stage, frame, value), ");");
  out.stage.close();
  out.load.line("copy_from_cluster(", out.at(tile), ", staged, ", frame.rows.count, " * ",
                floats_in(frame.lanes.room, value.dtype()), ");");
  return tile;
}

void copy_out(PipelineWriter& out, const Frame& frame, Place tile, const Store& store) {
  ScalarWriter& text = out.store;
  const int bytes = byte_size(store.value.dtype());
  const std::optional<int64_t> stride = frame.rows.stride_in(store.offset);
  if (!stride) {
    copy_by_rows(text, frame, out.at(tile), bytes, true, [&] {
      text.line("add_row(run, r, ", address_of(text, store.buffer, store.offset), ");");
    });
    return;
  }
  open_corner(text, frame);
  text.line("copy_out(", address_of(text, store.buffer, store.offset), ", ", *stride * bytes, ", ",
            out.at(tile), ", ", frame.lanes.room * bytes, ", ", frame.lanes.count, " * ", bytes,
            ", ", frame.rows.count, ");");
  text.close();
}

}  // namespace tw::scratchpad
