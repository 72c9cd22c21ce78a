#include <algorithm>

#include "backends/gpu/codegen/algorithms.h"
#include "expr/index.h"
#include "expr/traverse.h"

namespace tw::gpu {
namespace {

/// Where K exceeds kLongK, terms are summed in blocks of kSumBlock, so that the error does not grow
/// as K does. Both are guesses. The depth of every slab divides kSumBlock.
constexpr int64_t kLongK = 8192;
constexpr int64_t kSumBlock = 1024;
/// In C: the total of the finished blocks of `sums[i][j]`.
constexpr const char* kBlocks = "blocks[thread & 1][i][j]";

class GemmWriter : GemmLayout {
 public:
  GemmWriter(const KernelContext& context, GemmLayout layout)
      : GemmLayout(std::move(layout)),
        stage_(context.kernel.stages[0]),
        gemm_(stage_),
        threads_(context.target.block_threads),
        out_(context) {}

  LoweredFunction write() {
    const Shape grid = {gemm_.size(Contraction::kBatch),
                        ceil_div(gemm_.size(Contraction::kM), tile.rows()),
                        ceil_div(gemm_.size(Contraction::kN), tile.columns())};
    for (const auto role : {Contraction::kM, Contraction::kN, Contraction::kK})
      limits_[role] = out_.count(gemm_.size(role));
    const Indices place = delinearize(out_.index("block", product(grid)), grid);
    out_.line("const int batch = ", out_.value(place[0]), ';');
    batch_ = out_.index("batch", grid[0]);
    out_.line("const int left_first = ", out_.value(place[1] * tile.rows()), ';');
    out_.line("const int right_first = ", out_.value(place[2] * tile.columns()), ';');
    place_thread();
    out_.line("SHARED float* left = (SHARED float*)shared;");
    out_.line("SHARED float* right = left + ", slabs[0].words(depth), ';');
    out_.line("float sums[", tile.thread_rows, "][", tile.thread_columns, "] = {{0.0f}};");

    if (may_be_long()) {
      // Indexing by `thread & 1` keeps these totals in memory, and the registers free for the tile.
      out_.line("float blocks[2][", tile.thread_rows, "][", tile.thread_columns, "];");
    }
    out_.open("ROLLED for (int done = 0; done < ", limits_[Contraction::kK], " + ", depth,
              "; done += ", depth, ')');
    for (const Slab& slab : slabs) fetch(slab);
    out_.open("if (done > 0)");
    multiply();
    if (may_be_long()) end_block();
    out_.close();
    out_.line("BARRIER;");
    out_.line("if (done >= ", limits_[Contraction::kK], ") break;");
    for (const Slab& slab : slabs) deposit(slab);
    out_.line("BARRIER;");
    out_.close();
    if (may_be_long()) add_blocks();
    tile.splits == 1 ? finish_from_registers() : finish_split_k();
    return out_.finish(product(grid), shared_bytes);
  }

 private:
  [[nodiscard]] static std::string row_start(const Slab& slab, const std::string& row) {
    return cat(slab.name, " + ", row, " * ", slab.span,
               slab.along_k ? cat(" + (", row, " & ~3)") : "");
  }

  /// A warp covers a compact patch of the tile, so it reads few words of each slab.
  void place_thread() {
    const int side = std::min(tile.across, 8);
    const int members = tile.down * tile.across;
    out_.line("const int split = (u32)thread / ", members, ", member = (u32)thread % ", members,
              ';');
    out_.line("const int down = (u32)member / ", side, " % ", tile.down, ';');
    out_.line("const int across = (u32)member % ", side, " + (u32)member / ", side * tile.down,
              " * ", side, ';');
  }

  // Where `sums[i][j]` lies in the tile. A thread's vectors lie apart, so that a warp's are
  // consecutive.
  [[nodiscard]] std::string row_in_tile() const {
    return cat("down * 4 + i / 4 * ", 4 * tile.down, " + i % 4");
  }
  [[nodiscard]] std::string column_in_tile() const {
    return cat("across * 4 + j / 4 * ", 4 * tile.across, " + j % 4");
  }

  [[nodiscard]] int items(const Slab& slab) const { return slab.span * depth / slab.lanes; }
  [[nodiscard]] int items_per_thread(const Slab& slab) const {
    return (items(slab) + threads_ - 1) / threads_;
  }

  /// Opens a loop over the items of a slab that this thread moves. Each starts at `[deep][wide]`.
  void open_items(const Slab& slab) {
    const int line = (slab.along_k ? depth : slab.span) / slab.lanes;
    out_.open("UNROLL for (int own = 0; own < ", items_per_thread(slab), "; ++own)");
    out_.line("const u32 item = thread + own * ", threads_, ';');
    out_.line("const int ", slab.along_k ? "deep" : "wide", " = item % ", line, " * ", slab.lanes,
              ", ", slab.along_k ? "wide" : "deep", " = item / ", line, ';');
  }

  [[nodiscard]] std::string has_item(const Slab& slab) const {
    return items(slab) % threads_ == 0 ? "true" : cat("item < ", items(slab));
  }

  /// Reads the next slab into registers, with zeros beyond the operand's edges.
  void fetch(const Slab& slab) {
    out_.line("float next_", slab.name, '[', items_per_thread(slab), "][", slab.lanes,
              "] = {{0.0f}};");
    open_items(slab);
    out_.line("const int term = done + deep;");
    const std::string wide = cat(slab.name, "_first + wide");
    out_.open("if (", has_item(slab), " && ", wide, " < ", limits_[slab.role], " && term < ",
              limits_[Contraction::kK], ')');
    const int depth_lanes = slab.along_k ? slab.lanes : 1;
    const int span_lanes = slab.lanes / depth_lanes;
    out_.line("const int k = (u32)term / ", depth_lanes, ", at = (u32)(", wide, ") / ", span_lanes,
              ';');
    std::array<Expr, 4> positions = {batch_, 0, 0, 0};
    positions[Contraction::kK] =
        out_.index("k", gemm_.size(Contraction::kK) / depth_lanes) * depth_lanes;
    positions[slab.role] = out_.index("at", gemm_.size(slab.role) / span_lanes) * span_lanes;
    std::vector<Expr> reads;
    for (int lane = 0; lane < slab.lanes; ++lane) {
      reads.push_back(substitute(slab.value, gemm_.point(positions)));
      Expr& fastest = positions[slab.along_k ? Contraction::kK : slab.role];
      fastest = fastest + 1;
    }
    out_.load_vectors(reads);
    for (int lane = 0; lane < slab.lanes; ++lane)
      out_.line("next_", slab.name, "[own][", lane, "] = ", out_.value(reads[lane]), ';');
    out_.close(2);
  }

  /// Moves what `fetch` read to shared memory.
  void deposit(const Slab& slab) {
    const auto word = [&](int lane) { return cat("next_", slab.name, "[own][", lane, ']'); };
    open_items(slab);
    out_.open("if (", has_item(slab), ')');
    out_.line("SHARED float* to = ", row_start(slab, "deep"), " + wide;");
    if (slab.lanes == kVector && !slab.along_k) {
      out_.line("*(SHARED float4*)to = FLOAT4(", word(0), ", ", word(1), ", ", word(2), ", ",
                word(3), ");");
    } else {
      for (int lane = 0; lane < slab.lanes; ++lane)
        out_.line("to[", lane * slab.span, "] = ", word(lane), ';');
    }
    out_.close(2);
  }

  /// In C: the vector at `column` of the row `k`, counted from the thread's first.
  [[nodiscard]] std::string vector_of(const Slab& slab, const std::string& k,
                                      const std::string& column) const {
    return cat("*(SHARED float4*)(", row_start(slab, k), " + ", slab.name, "_offset + ", column,
               ')');
  }

  void multiply() {
    for (const Slab& slab : slabs)
      out_.line("const int ", slab.name, "_offset = split * ", slab.words(step), ';');
    out_.open("UNROLL for (int first = 0; first < ", depth, "; first += ", step * tile.splits, ')');
    out_.open("UNROLL for (int k = first; k < first + 4; ++k)");
    out_.open("UNROLL for (int i = 0; i < ", tile.thread_rows, "; i += 4)");
    out_.line("const float4 a = ", vector_of(slabs[0], "k", row_in_tile()), ';');
    out_.open("UNROLL for (int j = 0; j < ", tile.thread_columns, "; j += 4)");
    out_.line("const float4 b = ", vector_of(slabs[1], "k", column_in_tile()), ';');
    out_.line("ADD_OUTER_PRODUCT(i, j, a, b);");
    out_.close(4);
  }

  void open_sums(int lanes) {
    out_.open("UNROLL for (int i = 0; i < ", tile.thread_rows, "; ++i)");
    out_.open("UNROLL for (int j = 0; j < ", tile.thread_columns, "; j += ", lanes, ')');
  }

  [[nodiscard]] bool may_be_long() const {
    return gemm_.size(Contraction::kK).as_int().value_or(INT64_MAX) > kLongK;
  }

  void end_block() {
    out_.open("if (", limits_[Contraction::kK], " > ", kLongK, " && done % ", kSumBlock, " == 0)");
    open_sums(1);
    out_.line(kBlocks, " = done == ", kSumBlock, " ? sums[i][j] : ", kBlocks, " + sums[i][j];");
    out_.line("sums[i][j] = 0.0f;");
    out_.close(3);
  }

  void add_blocks() {
    out_.open("if (", limits_[Contraction::kK], " > ", kLongK, ')');
    open_sums(1);
    out_.line("sums[i][j] += ", kBlocks, ';');
    out_.close(3);
  }

  void finish_from_registers() {
    open_sums(store_lanes);
    finish_points(row_in_tile(), column_in_tile(), "sums[i][j + ");
    out_.close(2);
  }

  /// The partial sums of split-K meet in shared memory, where each thread adds up a few points.
  void finish_split_k() {
    const int points = tile.rows() * tile.columns();
    open_sums(kVector);
    out_.line("*(SHARED float4*)(left + split * ", points, " + (", row_in_tile(), ") * ",
              tile.columns(), " + ", column_in_tile(),
              ") = FLOAT4(sums[i][j], sums[i][j + 1], sums[i][j + 2], sums[i][j + 3]);");
    out_.close(2);
    out_.line("BARRIER;");
    out_.open("ROLLED for (u32 point = thread * ", store_lanes, "; point < ", points,
              "; point += ", threads_ * store_lanes, ')');
    out_.line("float totals[", store_lanes, "] = {0.0f};");
    out_.open("UNROLL for (int part = 0; part < ", tile.splits, "; ++part)");
    out_.line("UNROLL for (int i = 0; i < ", store_lanes, "; ++i) totals[i] += left[part * ",
              points, " + point + i];");
    out_.close();
    finish_points(cat("point / ", tile.columns()), cat("point % ", tile.columns()), "totals[");
    out_.close();
  }

  /// The epilogue of a run of adjacent columns. `sum` is C text that a lane and `]` complete.
  void finish_points(const std::string& in_rows, const std::string& in_columns, const char* sum) {
    const Expr units = gemm_.size(Contraction::kN) / store_lanes;
    out_.line("const int row = left_first + ", in_rows, ';');
    out_.line("const int unit = (u32)(right_first + ", in_columns, ") / ", store_lanes, ';');
    out_.open("if (row < ", limits_[Contraction::kM], " && unit < ", out_.value(units), ')');
    const Expr row = out_.index("row", gemm_.size(Contraction::kM));
    const Expr unit = out_.index("unit", units);
    std::vector<std::vector<Store>> stores;
    stores.reserve(store_lanes);
    for (int lane = 0; lane < store_lanes; ++lane) {
      stores.push_back(stores_at(stage_, gemm_.point({batch_, row, unit * store_lanes + lane, 0}),
                                 out_.named(cat(sum, lane, ']'), DType::F32)));
    }
    out_.store(stores);
    out_.close();
  }

  const Stage& stage_;
  Contraction gemm_;
  int threads_;
  FunctionWriter out_;
  std::array<std::string, 4> limits_;  ///< In C: the size of each role.
  Expr batch_;
};

}  // namespace

LoweredFunction lower_gemm(const KernelContext& context, const BlockTile& tile) {
  return GemmWriter(context, lay_out_gemm(context.kernel.stages[0], tile, context.target)).write();
}

}  // namespace tw::gpu
