#include "backends/scratchpad/lower_phase.h"

#include "backends/scratchpad/tile_writer.h"
#include "backends/source/long_sums.h"

namespace tw::scratchpad {
namespace {

using Region = Place::Region;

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
    const Expr root = for_vector_unit(value, frame.lanes.variable);
    return TileWriter(out_, frame, {&root, 1}).tile(root);
  }

  /// Combines the tiles of all steps.
  Place accumulate(Reducer reducer, Place term, const Frame& frame) {
    if (steps_ == 1) return term;
    const std::string size = cat(frame.rows.count, " * ", frame.lanes.room);
    const auto fold_into_new_tile = [&](Place tile, const std::string& is_first) {
      const Place sums = out_.reserve(Region::Work, frame.rows.room * frame.lanes.room);
      text_.line("if (", is_first, ") copy_tile(", out_.at(sums), ", ", out_.at(tile), ", ", size,
                 ");");
      text_.line("else ", out_.dialect.on_tiles.at(combiner_of(reducer)), '(', out_.at(sums), ", ",
                 out_.at(sums), ", ", out_.at(tile), ", ", size, ");");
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

  /// Fills the padding after each row's terms with `value`.
  void fill_tails(Place tile, Expr value, Place spare) {
    if (phase_.terms % pitches_.terms == 0 && choices_.tile.terms == pitches_.terms) return;
    text_.line("fill_tails(", out_.at(tile), ", t.rows, t.terms, ", pitches_.terms, ", ",
               literal(value), ", ", out_.at(spare), ");");
  }

  Place fold() {
    const Phase::Reduction& reduction = phase_.reductions[0];
    return accumulate(reduction.reducer, whole_tile({rows_, lanes_}, reduction.term),
                      {rows_, lanes_});
  }

  Place reduce_serially() {
    const Phase::Reduction& reduction = phase_.reductions[0];
    const DType dtype = reduction.term.dtype();
    const Place results =
        out_.reserve(Region::Work, rows_.room * lanes_.room * byte_size(dtype) / 4);
    TileWriter(out_, {rows_, lanes_}, {}).for_each_point([&](const std::string& index) {
      text_.line(value_type(dtype), " total = ", literal(identity_of(reduction.reducer, dtype)),
                 ';');
      const bool has_blocks = is_long_sum(reduction.reducer, reduction.term, phase_.folds);
      if (has_blocks) text_.line("float blocks = 0.0f;");
      Side{phase_.fold(), "0", cat(phase_.folds)}.open(text_, "k");
      const Expr total = text_.named("total", dtype);
      text_.line("total = ", text_.value(combine(reduction.reducer, total, reduction.term)), ';');
      if (has_blocks) text_.line(end_of_block("k", sum_block(phase_.folds), "blocks", "total"));
      text_.close();
      text_.line(out_.element(results, dtype, index),
                 has_blocks ? " = blocks + total;" : " = total;");
    });
    return results;
  }

  Place multiply() {
    const Expr term = phase_.reductions[0].term;
    const Dialect& dialect = out_.dialect;
    const int64_t matrix = pitches_.terms * pitches_.lanes;
    out_.footprint.weights = matrix * (choices_.keeps_weights ? steps_ : 1);
    const std::string kept = dialect.at("kept", cat("t.slot * ", matrix));
    const Place spare =
        out_.reserve(Region::Work, std::max(dialect.spare_matrices * matrix, pitches_.terms));

    open_when("t.fresh");
    const Place right = choices_.sharing_cores > 1
                            ? copy_in_through_cluster(out_, {terms_, lanes_}, term.arg(1))
                            : whole_tile({terms_, lanes_}, term.arg(1));
    // Both factors are padded with zeros, since rubbish times zero may be NaN.
    text_.line("if (t.terms < ", pitches_.terms, ") fill(",
               out_.at(right, cat("t.terms * ", pitches_.lanes)), ", 0.0f, (", pitches_.terms,
               " - t.terms) * ", pitches_.lanes, ");");
    text_.line("keep_weights(", kept, ", ", out_.at(right), ", ", pitches_.terms, ", ",
               pitches_.lanes, dialect.spare_matrices > 0 ? cat(", ", out_.at(spare)) : "", ");");
    close_when();

    const Place left = whole_tile({rows_, terms_}, term.arg(0));
    fill_tails(left, constant(DType::F32, 0), spare);
    const Place product = out_.reserve(Region::Work, rows_.room * lanes_.room);
    text_.line(dialect.multiply(out_.at(product), out_.at(left), kept, pitches_));
    return accumulate(Reducer::Sum, product, {rows_, lanes_});
  }

  /// The stores, with their values as the vector unit can compute them.
  std::vector<Store> stores_along(const Side& lanes, std::vector<Expr>& roots) const {
    std::vector<Store> stores = phase_.stores;
    for (Store& store : stores) {
      store.value = for_vector_unit(store.value, lanes.variable);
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

  /// In C: what row `r` of a tile reduces to.
  std::string reduce_row(Reducer reducer, Place tile, Place spare) {
    const std::string row = out_.at(tile, cat("r * ", pitches_.terms));
    const std::string rest = cat(", ", pitches_.terms, ", ", out_.at(spare), ')');
    if (reducer == Reducer::Sum) return cat("row_sum(", row, rest);
    if (reducer == Reducer::Max) return cat("row_max(", row, rest);
    return cat(reducer == Reducer::Min ? "row_min(" : "row_product(", row, rest);
  }

  void reduce_rows() {
    std::vector<Expr> roots;
    for (const Phase::Reduction& reduction : phase_.reductions)
      roots.push_back(for_vector_unit(reduction.term, terms_.variable));
    const std::vector<Store> stores = stores_along(terms_, roots);
    TileWriter tiles(out_, {rows_, terms_}, roots);
    const Place spare = out_.reserve(Region::Work, pitches_.terms + kPitchUnit);
    for (size_t i = 0; i < phase_.reductions.size(); ++i) {
      const Reducer reducer = phase_.reductions[i].reducer;
      const Place terms = tiles.tile(roots[i]);
      fill_tails(terms, identity_of(reducer, DType::F32), spare);
      const Place totals = accumulate(reducer, terms, {rows_, terms_});
      if (steps_ > 1) open_when("t.last");
      const Place results = out_.reserve(Region::Work, rows_.room);
      tiles.for_each_row([&] {
        text_.line(out_.element(results, DType::F32, "r"), " = ",
                   reduce_row(reducer, totals, spare), ';');
      });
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
    if (std::max({tiles * steps_, phase_.rows, phase_.lanes, phase_.folds, phase_.terms}) >
        INT32_MAX / 2)
      throw UserError("a kernel is too large to count its tiles in 32 bits", "use a smaller batch");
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
        .pitches = pitches_,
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
  ScalarWriter& text_;
  Side rows_, lanes_, terms_;
};

}  // namespace

TileSizes pitches_of(const Phase& phase, const TileSizes& tile) {
  return {tile.rows,
          round_up(tile.lanes, phase.form == Phase::Form::Gemm ? kColumnUnit : kPitchUnit),
          round_up(tile.terms, kPitchUnit)};
}

bool can_share_weights(const Phase& phase) {
  const Expr right = phase.reductions[0].term.arg(1);
  const Frame frame{{phase.term()}, {phase.lane()}};
  return frame.rows.varies(right) && frame.can_copy_at_once(right);
}

LoweredPhase lower_phase(const Phase& phase, const PhaseChoices& choices, const Dialect& dialect,
                         const ScalarContext& context) {
  return PhaseLowering(phase, choices, dialect, context).lower();
}

}  // namespace tw::scratchpad
