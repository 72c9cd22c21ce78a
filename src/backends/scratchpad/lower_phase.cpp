#include "backends/scratchpad/lower_phase.h"

#include "backends/scratchpad/tile_writer.h"
#include "backends/scratchpad/vector_forms.h"
#include "backends/source/long_sums.h"
#include "base/error.h"
#include "expr/traverse.h"

namespace tw::scratchpad {
namespace {

using Region = Place::Region;

/// Padding is filled in whole vectors, so rows of narrow elements that have it are longer.
int64_t lane_unit(const Phase& phase) {
  int64_t unit = phase.form == Phase::Form::Gemm ? kColumnUnit : kPitchUnit;
  const auto note_padding = [&](Expr root) {
    visit(root, [&](Expr part) {
      if (part.op() != Op::Guard || part.arg(0).uses_var(phase.lane().id()))
        return part.has_guard();
      for (const Expr read : loads_in(part))
        unit = std::max(unit, 4 * kPitchUnit / byte_size(read.dtype()));
      return false;
    });
  };
  for (const Phase::Reduction& reduction : phase.reductions) note_padding(reduction.term);
  for (const Store& store : phase.stores) note_padding(store.value);
  return unit;
}

class PhaseLowering {
 public:
  PhaseLowering(const Phase& phase, const PhaseChoices& choices, const Dialect& dialect,
                const ScalarContext& context)
      : phase_(phase),
        choices_(choices),
        pitches_(pitches_of(phase, choices.tile)),
        steps_(phase.form == Phase::Form::Serial
                   ? 1
                   : phase.folds * count_pieces(phase.terms, choices.tile.terms)),
        out_(dialect, context, choices.scalars_only),
        text_(out_.compute),
        rows_{phase.row(), "t.row", "t.rows", pitches_.rows},
        lanes_{phase.lane(), "t.lane", "t.lanes", pitches_.lanes},
        terms_{phase.term(), "t.term", "t.terms", pitches_.terms} {}

  LoweredPhase lower() {
    for (ScalarWriter* writer : {&out_.stage, &out_.load, &out_.compute, &out_.store}) {
      writer->remember(phase_.outer(), "t.outer");
      if (phase_.form != Phase::Form::Serial) writer->remember(phase_.fold(), "t.fold");
    }
    switch (phase_.form) {
      case Phase::Form::Map: finish_tile({}); break;
      case Phase::Form::Fold: finish_tile(fold()); break;
      case Phase::Form::Serial: finish_tile(reduce_serially()); break;
      case Phase::Form::Gemm: finish_tile(multiply()); break;
      case Phase::Form::Rows: reduce_rows(); break;
      case Phase::Form::Cube: TW_UNREACHABLE("a cube has no pipeline");
    }
    return describe();
  }

 private:
  /// Until `close_when`, loads and arithmetic happen only for the items that meet `condition`.
  void open_when(const char* condition) {
    for (ScalarWriter* writer : {&out_.load, &out_.compute}) writer->open("if (", condition, ')');
  }
  void close_when() {
    for (ScalarWriter* writer : {&out_.load, &out_.compute}) writer->close();
  }

  Place whole_tile(const Frame& frame, Expr value) {
    const Expr root = for_vector_unit(value, frame.lanes.variable, out_.dialect);
    return TileWriter(out_, frame, {&root, 1}).tile(root);
  }

  /// Stands for a tile of the frame that is on the chip already.
  static Expr tile_named(int number, DType dtype, const Frame& frame) {
    return load(kAccumulator - number, dtype, Indices{frame.rows.variable, frame.lanes.variable});
  }

  /// Combines the tiles of all steps.
  Place accumulate(Reducer reducer, Place term, const Frame& frame) {
    if (steps_ == 1) return term;
    const DType dtype = phase_.reductions[0].term.dtype();
    const Expr so_far = tile_named(0, dtype, frame);
    const Expr next = tile_named(1, dtype, frame);
    const Expr combined = binary(combiner_of(reducer), so_far, next);
    const std::string size = cat(frame.rows.count, " * ", frame.lanes.room);
    const auto fold_into_new_tile = [&](Place tile, const std::string& is_first) {
      const Place sums = out_.reserve(Region::Work, frame.rows.room * frame.lanes.room);
      text_.line("if (", is_first, ") copy_tile(", out_.at(sums), ", ", out_.at(tile), ", ", size,
                 ");");
      text_.open("else");
      TileWriter tiles(out_, frame, {&combined, 1});
      tiles.know(so_far, sums);
      tiles.know(next, tile);
      tiles.compute_into(sums, combined);
      text_.close();
      return sums;
    };
    if (!is_long_sum(reducer, phase_.reductions[0].term, steps_))
      return fold_into_new_tile(term, "t.first");
    const int64_t block = sum_block(steps_);
    const Place block_sums = fold_into_new_tile(term, cat("t.step % ", block, " == 0"));
    text_.open("if (t.last || t.step % ", block, " == ", block - 1, ')');
    const Place sums = fold_into_new_tile(block_sums, cat("t.step < ", block));
    text_.close();
    return sums;
  }

  /// Fills the padding after each row's terms with the bytes of the float32 `value`.
  void fill_tails(Place tile, DType dtype, Expr value, Place spare) {
    if (phase_.terms % pitches_.terms == 0 && choices_.tile.terms == pitches_.terms) return;
    text_.line("fill_tails(", out_.at(tile), ", t.rows, t.terms * ", byte_size(dtype), ", ",
               pitches_.terms * byte_size(dtype), ", ", literal(value), ", ", out_.at(spare), ");");
  }

  Place fold() {
    const Phase::Reduction& reduction = phase_.reductions[0];
    return accumulate(reduction.reducer, whole_tile({rows_, lanes_}, reduction.term),
                      {rows_, lanes_});
  }

  Place reduce_serially() {
    const Phase::Reduction& reduction = phase_.reductions[0];
    const DType dtype = reduction.term.dtype();
    const Place results = out_.reserve(Region::Work, floats_in(rows_.room * lanes_.room, dtype));
    TileWriter(out_, {rows_, lanes_}, {}).for_each_point([&](const std::string& index) {
      text_.line(value_type(CoreWriter::carrier_of(dtype)),
                 " total = ", text_.value(identity_of(reduction.reducer, dtype)), ';');
      const bool has_blocks = is_long_sum(reduction.reducer, reduction.term, phase_.folds);
      if (has_blocks) text_.line("float blocks = 0.0f;");
      Side{phase_.fold(), "0", cat(phase_.folds)}.open(text_, "k");
      const Expr total = text_.named("total", dtype);
      text_.line("total = ", text_.value(combine(reduction.reducer, total, reduction.term)), ';');
      if (has_blocks) text_.line(end_of_block("k", sum_block(phase_.folds), "blocks", "total"));
      text_.close();
      out_.set_element(results, dtype, index, has_blocks ? "blocks + total" : "total");
    });
    return results;
  }

  /// Brings the right factor to where the matrix unit finds it, and returns that in C.
  std::string place_weights(const Product& product, Place spare) {
    const DType dtype = phase_.right.dtype();
    const int64_t row = floats_in(pitches_.lanes, dtype);
    open_when("t.fresh");
    const Place right =
        choices_.sharing_cores > 1
            ? copy_in_through_cluster(out_, {terms_, lanes_}, without_idle_casts(phase_.right))
            : whole_tile({terms_, lanes_}, phase_.right);
    // Both factors are padded with zeros, since rubbish times zero may be NaN.
    if (is_float(dtype)) {
      text_.line("if (t.terms < ", pitches_.terms, ") fill(",
                 out_.at(right, cat("t.terms * ", row)), ", 0.0f, (", pitches_.terms,
                 " - t.terms) * ", row, ");");
    }
    std::string place = out_.at(right);
    if (product.has_weights) {
      const int64_t matrix = pitches_.terms * row;
      out_.footprint.weights = matrix * (choices_.keeps_weights ? steps_ : 1);
      place = out_.dialect.at("kept", cat("t.slot * ", matrix));
      text_.line("keep_weights(", place, ", ", PipelineWriter::viewed(out_.at(right), dtype), ", ",
                 pitches_.terms, ", ", pitches_.lanes, ", ", out_.at(spare), ");");
    }
    close_when();
    return place;
  }

  Place multiply() {
    const DType dtype = phase_.left.dtype();
    const Product& product = out_.dialect.products.at(dtype);
    const Place spare = out_.reserve(
        Region::Work, product.spare_matrices * floats_in(pitches_.terms * pitches_.lanes, dtype));
    const std::string right = place_weights(product, spare);
    const Place left = whole_tile({rows_, terms_}, phase_.left);
    fill_tails(left, dtype, constant(DType::F32, 0), spare);
    const Frame frame{rows_, lanes_};
    const Place sums = out_.reserve(Region::Work, rows_.room * lanes_.room);
    text_.line(fill_in(product.pattern, {{'0', out_.at(sums)},
                                         {'1', PipelineWriter::viewed(out_.at(left), dtype)},
                                         {'2', PipelineWriter::viewed(right, dtype)},
                                         {'k', cat(pitches_.terms)},
                                         {'p', cat(pitches_.lanes)},
                                         {'s', out_.at(spare)}}));
    // Sums of integers come as floats, which hold those of one step exactly.
    const Expr step = tile_named(0, product.sum, frame);
    const Expr converted = cast(phase_.reductions[0].term.dtype(), step);
    TileWriter tiles(out_, frame, {&converted, 1});
    tiles.know(step, sums);
    tiles.compute_into(sums, converted);
    return accumulate(Reducer::Sum, sums, frame);
  }

  /// The stores, with their values as the vector unit can compute them.
  std::vector<Store> stores_along(const Side& lanes, std::vector<Expr>& roots) const {
    std::vector<Store> stores = phase_.stores;
    for (Store& store : stores) {
      if (store.value.dtype() == DType::Bool) store.value = cast(DType::U8, store.value);
      store.value = for_vector_unit(store.value, lanes.variable, out_.dialect);
      roots.push_back(store.value);
    }
    return stores;
  }

  void finish_tile(Place reduced) {
    std::vector<Expr> roots;
    const std::vector<Store> stores = stores_along(lanes_, roots);
    if (steps_ > 1) open_when("t.last");
    TileWriter tiles(out_, {rows_, lanes_}, roots);
    if (!phase_.reductions.empty()) tiles.know(phase_.reductions[0].result, reduced);
    for (const Store& store : stores) tiles.store(store);
    if (steps_ > 1) close_when();
  }

  void reduce_each_row(Reducer reducer, Place results, Place tile, Place spare) {
    const char* const name = reducer == Reducer::Sum   ? "kSum"
                             : reducer == Reducer::Max ? "kMax"
                             : reducer == Reducer::Min ? "kMin"
                                                       : "kProduct";
    text_.line(fill_in(out_.dialect.reduction, {{'0', out_.at(results)},
                                                {'1', out_.at(tile)},
                                                {'x', name},
                                                {'p', cat(pitches_.terms)},
                                                {'s', out_.at(spare)}}));
  }

  void reduce_rows() {
    std::vector<Expr> roots;
    for (const Phase::Reduction& reduction : phase_.reductions)
      roots.push_back(for_vector_unit(reduction.term, terms_.variable, out_.dialect));
    const std::vector<Store> stores = stores_along(terms_, roots);
    TileWriter tiles(out_, {rows_, terms_}, roots);
    const Place spare =
        out_.reserve(Region::Work, out_.dialect.reduction_floats(rows_.room, pitches_.terms));
    for (size_t i = 0; i < phase_.reductions.size(); ++i) {
      const Reducer reducer = phase_.reductions[i].reducer;
      const Place terms = tiles.tile(roots[i]);
      fill_tails(terms, DType::F32, identity_of(reducer, DType::F32), spare);
      const Place totals = accumulate(reducer, terms, {rows_, terms_});
      if (steps_ > 1) open_when("t.last");
      const Place results = out_.reserve(Region::Work, rows_.room);
      reduce_each_row(reducer, results, totals, spare);
      tiles.release(roots[i]);
      tiles.know(phase_.reductions[i].result, results);
    }
    for (const Store& store : stores)
      terms_.varies(store.offset) ? tiles.store(store) : tiles.store_rows(store);
    if (steps_ > 1) close_when();
  }

  [[nodiscard]] LoweredPhase describe() const {
    constexpr std::array kForms = {"Element-wise", "A reduction of tiles", "A scalar reduction",
                                   "A product", "Along rows"};
    const TileSizes& tile = choices_.tile;
    const int64_t tiles = phase_.outers * count_pieces(phase_.lanes, tile.lanes) *
                          count_pieces(phase_.rows, tile.rows * choices_.sharing_cores);
    require_countable({tiles * steps_, phase_.rows, phase_.lanes, phase_.folds, phase_.terms});
    const int64_t unit = phase_.wishes.shares > 0 ? tiles / phase_.wishes.shares : 1;
    return {
        .comment = cat(kForms[static_cast<int>(phase_.form)], ", in tiles of ", tile.rows, " by ",
                       phase_.form == Phase::Form::Rows ? tile.terms : tile.lanes,
                       steps_ > 1 ? cat(" and ", steps_, " steps.") : "."),
        .walk = cat('{', phase_.outers, ", ", phase_.rows, ", ", tile.rows, ", ", phase_.lanes,
                    ", ", tile.lanes, ", ", phase_.form == Phase::Form::Serial ? 1 : phase_.folds,
                    ", ", phase_.terms, ", ", tile.terms, ", ", choices_.sharing_cores, ", ", unit,
                    ", ", choices_.keeps_weights ? "true}" : "false}"),
        .stage = out_.stage.text(),
        .load = out_.load.text(),
        .compute = out_.compute.text(),
        .store = out_.store.text(),
        .footprint = out_.footprint,
        .shares = tiles / unit,
        .sharing_cores = choices_.sharing_cores,
        .scalar_loops = out_.scalar_loops,
        .may_fail = out_.load.may_fail() || out_.compute.may_fail()};
  }

  const Phase& phase_;
  const PhaseChoices& choices_;
  TileSizes pitches_;
  int64_t steps_;
  PipelineWriter out_;
  CoreWriter& text_;
  Side rows_, lanes_, terms_;
};

}  // namespace

int64_t term_unit(const Phase& phase) {
  const bool has_bytes = phase.form == Phase::Form::Gemm && phase.left.dtype() == DType::I8;
  return has_bytes ? 2 * kPitchUnit : kPitchUnit;
}

TileSizes pitches_of(const Phase& phase, const TileSizes& tile) {
  return {tile.rows, round_up(tile.lanes, lane_unit(phase)),
          round_up(tile.terms, term_unit(phase))};
}

bool can_share_weights(const Phase& phase) {
  const Expr right = without_idle_casts(phase.right);
  const Frame frame{{phase.term()}, {phase.lane()}};
  return frame.rows.varies(right) && frame.can_copy_at_once(right);
}

LoweredPhase lower_phase(const Phase& phase, const PhaseChoices& choices, const Dialect& dialect,
                         const ScalarContext& context) {
  return PhaseLowering(phase, choices, dialect, context).lower();
}

}  // namespace tw::scratchpad
