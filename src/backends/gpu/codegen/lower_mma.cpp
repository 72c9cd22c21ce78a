#include <algorithm>

#include "backends/gpu/codegen/algorithms.h"
#include "expr/index.h"
#include "expr/polynomial.h"
#include "expr/traverse.h"
#include "passes/narrow/tensor_cores.h"

namespace tw::gpu {
namespace {

/// One vector of every slab, which a thread copies.
struct VectorCopy {
  int buffer = 0;
  Expr fixed;   ///< The part of its offset that is the same in all slabs.
  Expr moving;  ///< The rest.
  Expr inside;
  std::string term;  ///< In C: the start of the names that place it along K.
  int to = 0;        ///< In bytes, from the thread's first vector in the slab.
};

/// Where some of a thread's copies lie along K.
struct CopiedTerm {
  std::string name;
  std::string in_slab;  ///< In C.
  int lanes = 1;        ///< The unit in which its variable counts.
};

/// The pipeline is a ring of stages. In each iteration a block starts to copy the slabs that are
/// `stages - 1` ahead, into the stage that it has just read. One step before it reaches the next
/// stage, each thread waits for its own copies into that, and a barrier covers all the others'.
/// Each step loads the fragments of the next before it multiplies its own.
class MmaWriter : MmaLayout {
 public:
  /// With split-K, `parts` is the buffer for the sums of each split.
  MmaWriter(const KernelContext& context, const MmaGemm& gemm, MmaLayout layout, Expr splits,
            int parts)
      : MmaLayout(std::move(layout)),
        context_(context),
        stage_(context.kernel.stages[0]),
        gemm_(gemm),
        splits_(splits),
        parts_(parts),
        threads_(tile.warps * context.target.warp_size),
        lanes_(kCopiedBytes / gemm.term_bytes()),
        out_(context) {}

  LoweredFunction write() {
    place_block();
    out_.line("const u32 lane = (u32)thread % 32, warp = (u32)thread / 32;");
    out_.line("const u32 warp_row = warp / ", tile.columns / warp_columns, " * ", warp_rows,
              ", warp_column = warp % ", tile.columns / warp_columns, " * ", warp_columns, ';');
    out_.line(value_type(gemm_.accumulator), " sums[", warp_rows / kMmaRows, "][",
              warp_columns / kMmaColumns, "][4] = {};");
    out_.open();
    run_pipeline();
    out_.close();
    share_sums();
    finish_tile();
    LoweredFunction lowered =
        out_.finish(count_tiles(gemm_, tile.rows, tile.columns) * splits_, shared_bytes);
    lowered.threads = threads_;
    lowered.uses_tensor_cores = true;
    return lowered;
  }

 private:
  /// Consecutive blocks go down a band of a few rows of tiles, so that those which run at the same
  /// time read the same parts of A and B.
  void place_block() {
    constexpr int kBand = 8;  // A guess.
    const Expr down = ceil_div(gemm_.size(Contraction::kM), tile.rows);
    const Expr across = ceil_div(gemm_.size(Contraction::kN), tile.columns);
    const Shape grid = {splits_, gemm_.size(Contraction::kBatch), down * across};
    const Indices place = delinearize(out_.index("block", product(grid)), grid);
    out_.line("const int split = ", out_.value(place[0]), ", batch = ", out_.value(place[1]), ';');
    batch_ = out_.index("batch", grid[1]);
    out_.line("const u32 tile = ", out_.value(place[2]), ", down = ", out_.count(down),
              ", across = ", out_.count(across), ';');
    if (down == 1 || across.as_int().value_or(INT64_MAX) <= kBand) {
      out_.line("const int left_first = tile / across * ", tile.rows,
                ", right_first = tile % across * ", tile.columns, ';');
    } else {
      out_.line("const u32 top = tile / (", kBand, " * across) * ", kBand, ';');
      out_.line("const u32 in_band = tile - top * across, height = down - top < ", kBand,
                " ? down - top : ", kBand, ';');
      out_.line("const int left_first = (top + in_band % height) * ", tile.rows,
                ", right_first = in_band / height * ", tile.columns, ';');
    }
  }

  void run_pipeline() {
    const Expr terms = gemm_.size(Contraction::kK);
    const int unit = kDeepestSlabBytes / gemm_.term_bytes();
    const std::string limit = out_.count(terms);
    if (splits_ == 1) {
      out_.line("const int begin = 0, end = ", limit, ';');
    } else {
      out_.line("const int share = ", out_.value(ceil_div(ceil_div(terms, unit), splits_) * unit),
                ", begin = split * share;");
      out_.line("const int end = ", limit, " - begin < share ? ", limit, " : begin + share;");
    }
    for (const MmaSlab& slab : slabs) {
      place_copies(slab);
      place_fragments(slab);
    }
    out_.line("const u32 ring = SHARED_ADDRESS(shared);");
    out_.line("u32 writing = ring, reading = ring;");
    out_.line("int next = begin;");
    out_.open("ROLLED for (int stage = 0; stage < ", tile.stages - 1, "; ++stage)");
    copy_slabs();
    out_.close();
    wait_for_stage();
    load_fragments(0);

    const int steps = tile.slab_bytes / kMmaBytes;
    out_.open("ROLLED while (next - ", (tile.stages - 1) * depth, " < end)");
    for (int step = 0; step < steps; ++step) {
      if (step == steps - 1) {
        wait_for_stage();
        advance("reading");
      }
      load_fragments((step + 1) % steps);
      if (step == 0) copy_slabs();
      multiply(step);
    }
    out_.close();
    out_.line("WAIT_FOR_COPIES(0);");
    out_.line("BARRIER;");
  }

  /// In C: where a vector lies in its slab.
  [[nodiscard]] static std::string swizzled(const MmaSlab& slab, const std::string& line,
                                            const std::string& vector) {
    return cat("((", line, ") * ", slab.vectors, " + ((", vector, ") ^ (", line, ") / ",
               slab.period(), " % ", std::min(slab.vectors, 8), ")) * ", kCopiedBytes);
  }

  /// Declares `name`, and returns it as a variable below `extent`. Past the edge of C it repeats
  /// the last position, whose results are not stored again.
  Expr held_index(const std::string& name, const std::string& position, Expr extent, bool fits) {
    const std::string limit = out_.count(extent);
    out_.line("const int ", name, " = ",
              fits ? position : cat(position, " < ", limit, " ? ", position, " : ", limit, " - 1"),
              ';');
    return out_.index(name, extent);
  }

  /// The block copies a few whole lines at a time. They are a multiple of 8, so all of a thread's
  /// vectors are swizzled alike.
  void place_copies(const MmaSlab& slab) {
    const std::string& name = slab.name;
    const int at_once = threads_ / slab.vectors;
    const Expr spanned = gemm_.size(slab.role);
    const bool fits = spanned % slab.span == 0 && (!slab.along_k || at_once <= slab.lines);
    out_.line("const int ", name, "_line = (u32)thread / ", slab.vectors, ", ", name,
              "_vector = (u32)thread % ", slab.vectors, ';');
    out_.line("const u32 ", name, "_to = ", slab.start, " + ",
              swizzled(slab, cat("(u32)", name, "_line"), name + "_vector"), ';');
    const auto add_term = [&](const std::string& term, const std::string& in_slab, int lanes) {
      terms_.push_back({term, in_slab, lanes});
      return out_.index(term, gemm_.size(Contraction::kK) / lanes) * lanes;
    };
    std::array<Expr, 4> positions = {batch_, 0, 0, 0};
    Expr& term = positions[Contraction::kK];
    if (slab.along_k) {
      term = add_term(name + "_term", cat(name, "_vector * ", lanes_), lanes_);
    } else {
      positions[slab.role] =
          held_index(name + "_at", cat(name, "_first / ", lanes_, " + ", name, "_vector"),
                     spanned / lanes_, fits) *
          lanes_;
    }
    for (int line = 0; line < slab.lines; line += at_once) {
      if (slab.along_k) {
        positions[slab.role] = held_index(
            cat(name, "_at", line), cat(name, "_first + ", name, "_line + ", line), spanned, fits);
      } else {
        term = add_term(cat(name, "_term", line), cat(name, "_line + ", line), 1);
      }
      add_copy(slab, positions, line);
    }
  }

  /// Computes all that does not change along K now, outside the loops.
  void add_copy(const MmaSlab& slab, const std::array<Expr, 4>& positions, int line) {
    const Indices point = gemm_.point(positions);
    const uint64_t term = positions[Contraction::kK].vars();
    const Polynomial offset(substitute(slab.read.arg(0), point));
    Polynomial fixed;
    Polynomial moving;
    for (const Term& part : offset.terms()) ((part.vars() & term) != 0 ? moving : fixed).add(part);
    const bool is_left = slab.role == Contraction::kM;
    const VectorCopy& copy = copies_[is_left ? 0 : 1].emplace_back(
        VectorCopy{slab.read.id(), fixed.to_expr(), moving.to_expr(),
                   is_left ? substitute(gemm_.inside, point) : boolean(true), terms_.back().name,
                   line * slab.vectors * kCopiedBytes});
    out_.pointer(copy.buffer);
    for (const Expr root : {copy.fixed, copy.moving, copy.inside}) {
      visit(root, [&](Expr part) {
        if ((part.vars() & term) != 0) return part.op() != Op::Var;
        static_cast<void>(out_.value(part));
        return false;
      });
    }
  }

  /// Starts to copy the slabs at `next`, as one group. Terms past the end become zeros.
  void copy_slabs() {
    const bool is_whole = gemm_.size(Contraction::kK) % depth == 0;
    out_.open();
    if (is_whole) out_.line("const int first = next < end ? next : 0;");
    for (const auto& [name, in_slab, lanes] : terms_) {
      out_.line("const bool ", name, "_exists = next", is_whole ? "" : " + " + in_slab, " < end;");
      out_.line("const int ", name, " = ",
                is_whole ? cat("(int)((u32)first / ", lanes, ") + (int)((u32)(", in_slab, ") / ",
                               lanes, ')')
                         : cat(name, "_exists ? (u32)(next + ", in_slab, ") / ", lanes, " : 0"),
                ';');
    }
    for (size_t side = 0; side < slabs.size(); ++side) {
      const MmaSlab& slab = slabs[side];
      const bool is_partial = threads_ / slab.vectors > slab.lines;
      out_.open(is_partial ? cat("if (", slab.name, "_line < ", slab.lines, ')') : "");
      for (const VectorCopy& copy : copies_[side]) {
        const std::string moving = out_.value(copy.moving);
        const std::string offset = cat(out_.is_narrow(copy.fixed + copy.moving) ? "(" : "((i64)",
                                       out_.value(copy.fixed), " + ", moving, ')');
        const std::string inside = out_.value(copy.inside);
        out_.line("COPY_ASYNC(writing + ", slab.name, "_to + ", copy.to, ", ",
                  out_.pointer(copy.buffer), " + ", offset, ", ", copy.term, "_exists & ", inside,
                  ");");
      }
      out_.close();
    }
    out_.line("COMMIT_COPIES;");
    out_.line("next += ", depth, ';');
    advance("writing");
    out_.close();
  }

  void advance(const char* stage) {
    out_.line(stage, " = ", stage, " == ring + ", (tile.stages - 1) * stage_bytes,
              " ? ring : ", stage, " + ", stage_bytes, ';');
  }

  void wait_for_stage() {
    out_.line("WAIT_FOR_COPIES(", tile.stages - 2, ");");
    out_.line("BARRIER;");
  }

  [[nodiscard]] int fragments(const MmaSlab& slab) const {
    return (slab.role == Contraction::kM ? warp_rows : warp_columns) / kMmaRows;
  }

  /// One `ldmatrix` reads 16 lines by 2 vectors, and each lane names one of those vectors. Their
  /// order makes its four words the operand A of one `mma`, or the operands B of two.
  void place_fragments(const MmaSlab& slab) {
    const std::string place =
        slab.role == Contraction::kM ? swizzled(slab, "warp_row + lane % 16", "lane / 16")
        : slab.along_k ? swizzled(slab, "warp_column + lane / 16 * 8 + lane % 8", "lane / 8 % 2")
                       : swizzled(slab, "lane % 16", "warp_column / 8 + lane / 16");
    out_.line("const u32 ", slab.name, "_from = ", place, ';');
    out_.line("u32 ", slab.name, "[2][", fragments(slab), "][4];");
  }

  void load_fragments(int step) {
    for (const MmaSlab& slab : slabs) {
      const std::string own = cat(step);
      out_.line("UNROLL for (int i = 0; i < ", fragments(slab), "; ++i) LOAD_MATRICES(\"",
                slab.along_k ? "" : ".trans", "\", ", slab.name, '[', step % 2, "][i], reading + (",
                slab.name, "_from ^ ", slab.along_k ? own : "i", " * ", kMmaBytes, ") + ",
                slab.start, " + ", slab.along_k ? "i" : own, " * ",
                kMmaRows * slab.vectors * kCopiedBytes, ");");
    }
  }

  void multiply(int step) {
    const std::string left = cat("left[", step % 2, ']');
    const std::string right = cat("right[", step % 2, ']');
    for (const MmaSlab& slab : slabs) {
      if (gemm_.instruction->a != DType::F32) break;
      out_.line("UNROLL for (int i = 0; i < ", 4 * fragments(slab), "; ++i) round_to_tf32(",
                slab.name, '[', step % 2, "][i / 4][i % 4]);");
    }
    open_sums();
    out_.line("MMA(\"", gemm_.instruction->name, "\", \"+",
              gemm_.accumulator == DType::F32 ? 'f' : 'r', "\", sums[i][j], ", left, "[i], ", right,
              "[j / 2][j % 2 * 2], ", right, "[j / 2][j % 2 * 2 + 1]);");
    out_.close(2);
  }

  void open_sums() {
    out_.open("UNROLL for (int i = 0; i < ", warp_rows / kMmaRows, "; ++i)");
    out_.open("UNROLL for (int j = 0; j < ", warp_columns / kMmaColumns, "; ++j)");
  }

  /// Of each `mma`, a lane holds two adjacent sums in the row `lane / 4`, and two 8 rows below.
  void share_sums() {
    const char* const as_float = gemm_.accumulator == DType::F32 ? "" : "float_of_bits";
    out_.line("float* totals = (float*)shared;");
    open_sums();
    out_.open("UNROLL for (int half = 0; half < 2; ++half)");
    out_.line("*(float2*)(totals + (warp_row + i * 16 + half * 8 + lane / 4) * ", sums_stride,
              " + warp_column + j * 8 + lane % 4 * 2) = make_float2(", as_float,
              "(sums[i][j][2 * half]), ", as_float, "(sums[i][j][2 * half + 1]));");
    out_.close(3);
    out_.line("BARRIER;");
  }

  void finish_tile() {
    if (splits_ == 1) return run_epilogue(stage_);
    Stage partial = stage_;
    const Shape outputs(stage_.extents.begin(), stage_.extents.begin() + stage_.output_axes);
    partial.stores = {{parts_, linearize(vars_over(outputs), outputs),
                       load(kAccumulator, gemm_.accumulator, {})}};
    const std::string points = out_.value(stage_.points());
    out_.place(parts_, {cat(context_.workspace(), " + (i64)split * 4 * ", points), false, true});
    out_.open(splits_.is_const() ? "" : cat("if (", out_.value(splits_), " > 1)"));
    run_epilogue(partial);
    out_.close();
    if (splits_.is_const()) return;
    out_.open("else");
    run_epilogue(stage_);
    out_.close();
  }

  /// A thread takes so many rows at a time, so that their reads of other tensors overlap.
  [[nodiscard]] int rows_together(const Stage& stage) const {
    constexpr int kMostArithmetic = 32;  // A guess, as are the counts below.
    bool reads_inputs = false;
    int cost = 0;
    for (const Store& store : stage.stores) {
      if (store.value.has_check()) return 1;
      cost = std::max(cost, arithmetic_cost(store.value));
      for (const Expr read : loads_in(store.value)) {
        reads_inputs |= read.id() >= 0 && context_.kernel.buffers[read.id()].scope == Scope::Input;
      }
    }
    if (!reads_inputs || store_lanes == 1) return 1;
    return cost > kMostArithmetic || !tile.is_heavy ? 2 : 8;
  }

  /// A thread keeps its columns, and goes down the tile.
  void run_epilogue(const Stage& stage) {
    const int across = tile.columns / store_lanes;
    const int pass = threads_ / across;
    const int together = std::min(rows_together(stage), tile.rows / pass);
    const Expr rows = gemm_.size(Contraction::kM);
    const Expr units = gemm_.size(Contraction::kN) / store_lanes;
    const std::string limit = out_.count(rows);
    out_.line("const int own_unit = (u32)thread % ", across, ", unit = (u32)right_first / ",
              store_lanes, " + own_unit;");
    out_.open("if (unit < ", out_.count(units), ')');
    const Expr unit = out_.index("unit", units);
    out_.open("ROLLED for (int own_row = (u32)thread / ", across, "; own_row < ", tile.rows,
              " && left_first + own_row < ", limit, "; own_row += ", together * pass, ')');
    const auto stores_of = [&](Expr row, int lane, const std::string& sum) {
      return stores_at(stage, gemm_.point({batch_, row, unit * store_lanes + lane, 0}),
                       out_.named(sum, gemm_.accumulator));
    };
    Indices own_rows;
    for (int i = 0; i < together; ++i) {
      own_rows.push_back(held_index(cat("row", i), cat("left_first + own_row + ", i * pass), rows,
                                    i == 0 || rows % tile.rows == 0));
    }
    std::vector<std::vector<std::vector<Store>>> stores(together);
    std::vector<Expr> values;
    for (int i = 0; i < together; ++i) {
      for (int lane = 0; lane < store_lanes; ++lane) {
        const std::string sum = store_lanes == 1 ? "total" : cat("total.", "xyzw"[lane]);
        stores[i].push_back(
            stores_of(own_rows[i], lane,
                      gemm_.accumulator == DType::F32 ? sum : cat("bits_of_float(", sum, ')')));
        for (const Store& store : stores[i].back()) values.push_back(store.value);
      }
    }
    out_.load_vectors(values);
    const char* const type = store_lanes == 1 ? "float" : "float4";
    for (int i = 0; i < together; ++i) {
      out_.open(i == 0 ? "" : cat("if (left_first + own_row + ", i * pass, " < ", limit, ')'));
      out_.line("const ", type, " total = *(", type, "*)(totals + (own_row + ", i * pass, ") * ",
                sums_stride, " + own_unit * ", store_lanes, ");");
      out_.store(stores[i]);
      out_.close();
    }
    out_.close(2);
  }

  const KernelContext& context_;
  const Stage& stage_;
  const MmaGemm& gemm_;
  Expr splits_;
  int parts_;
  int threads_;
  int lanes_;  ///< The terms in a vector.
  FunctionWriter out_;
  Expr batch_;
  std::vector<CopiedTerm> terms_;
  std::array<std::vector<VectorCopy>, 2> copies_;  ///< For each slab.
};

}  // namespace

std::vector<LoweredFunction> lower_mma(const KernelContext& context, const MmaGemm& gemm,
                                       const MmaLayout& layout, Expr splits) {
  KernelContext changed = context;
  const int parts = static_cast<int>(changed.places.size());
  changed.kernel.buffers.push_back({gemm.accumulator, Scope::Output});
  changed.places.emplace_back();
  std::vector<LoweredFunction> functions = {
      MmaWriter(changed, gemm, layout, splits, parts).write()};
  if (splits == 1) return functions;

  changed.places.back() = {context.workspace(), false, true};
  Stage& stage = changed.kernel.stages[0];
  const Expr points = stage.points();
  stage.kind = StageKind::Reduce;
  stage.extents.resize(stage.output_axes);
  const Expr position = linearize(vars_over(stage.extents), stage.extents);
  stage.extents.push_back(splits);
  stage.term =
      load(parts, gemm.accumulator, Indices{var(stage.output_axes, splits) * points + position});
  functions.push_back(lower_points(changed));
  functions[0].workspace_bytes = splits * points * byte_size(gemm.accumulator);
  return functions;
}

}  // namespace tw::gpu
