#include "backends/gpu/codegen/lower_product.h"

#include <algorithm>

#include "expr/index.h"
#include "expr/traverse.h"

namespace tw::gpu {
namespace {

/// A product of more terms than the first is summed in blocks of the second, which every slab
/// divides.
constexpr int64_t kDeepProduct = 8192;
constexpr int64_t kProductBlock = 1024;
/// In C: the total of the finished blocks of `sums[i][j]`.
constexpr const char* kBlocks = "blocks[thread & 1][i][j]";

/// One factor's share of a tile, which shared memory holds as `[depth][span]` words.
struct Slab {
  std::string name;
  Expr read;
  Contraction::Role part = Contraction::kM;
  int span = 0;
  /// Neighbouring threads fetch neighbouring steps of the depth, and not of the span.
  bool along_depth = false;
  int lanes = 1;
};

class ProductLowering {
 public:
  ProductLowering(const KernelContext& context, const BlockTile& tile)
      : stage_(context.kernel.stages[0]),
        product_(stage_),
        tile_(tile),
        threads_(context.target.block_threads),
        on_tensor_cores_(context.target.uses_tensor_cores()),
        packed_(context.target.precision == ProductPrecision::F16 ? 2 : 1),
        slabs_{make_slab("left", product_.a, Contraction::kM, tile.rows()),
               make_slab("right", product_.b, Contraction::kN, tile.columns())},
        out_(context) {
    // A deeper slab saves barriers, and costs registers while it is on its way. The last slab is
    // multiplied whole, so it should be mostly filled.
    const int64_t terms = product_.size(Contraction::kK).as_int().value_or(1 << 20);
    const auto is_too_deep = [&] {
      const int floats = depth_ * packed_;
      return slab_bytes() > context.target.shared_bytes ||
             floats * (tile.rows() + tile.columns()) > tile.most_fetched * threads_ ||
             (floats - terms % floats) % floats > terms / 4;
    };
    while (depth_ > step() * tile.teams && is_too_deep()) depth_ /= 2;
  }

  LoweredRoutine lower() {
    const Shape grid = {product_.size(Contraction::kBatch),
                        ceil_div(product_.size(Contraction::kM), tile_.rows()),
                        ceil_div(product_.size(Contraction::kN), tile_.columns())};
    for (const auto part : {Contraction::kM, Contraction::kN, Contraction::kK})
      limits_[part] = out_.count(product_.size(part));
    const Indices place = delinearize(out_.index("block", product(grid)), grid);
    out_.line("const int batch = ", out_.value(place[0]), ';');
    batch_ = out_.index("batch", grid[0]);
    out_.line("const int left_first = ", out_.value(place[1] * tile_.rows()), ';');
    out_.line("const int right_first = ", out_.value(place[2] * tile_.columns()), ';');
    place_thread();
    out_.line("SHARED float* left = (SHARED float*)shared;");
    out_.line("SHARED float* right = left + ", words(slabs_[0], depth_), ';');
    out_.line("float sums[", tile_.thread_rows, "][", tile_.thread_columns, "] = {{0.0f}};");

    if (may_be_deep()) {
      // A subscript that the compiler cannot know keeps these in memory, out of the tile's way.
      out_.line("float blocks[2][", tile_.thread_rows, "][", tile_.thread_columns, "];");
    }
    const int floats = depth_ * packed_;
    out_.open("ROLLED for (int done = 0; done < ", limits_[Contraction::kK], " + ", floats,
              "; done += ", floats, ')');
    for (const Slab& slab : slabs_) fetch(slab);
    out_.open("if (done > 0)");
    multiply();
    if (may_be_deep()) end_block();
    out_.close();
    out_.line("BARRIER;");
    out_.line("if (done >= ", limits_[Contraction::kK], ") break;");
    for (const Slab& slab : slabs_) deposit(slab);
    out_.line("BARRIER;");
    out_.close();
    if (may_be_deep()) add_blocks();
    tile_.teams == 1 ? finish_from_registers() : finish_from_teams();

    LoweredRoutine lowered = out_.finish(product(grid));
    lowered.shared_bytes = std::max(slab_bytes(), tile_.teams == 1 ? 0 : teams_bytes());
    return lowered;
  }

 private:
  /// The rows of a slab that a team multiplies before it skips those of the other teams.
  [[nodiscard]] int step() const { return on_tensor_cores_ ? 8 : 4; }

  // Padding spreads accesses over the banks. For tensor cores a warp reads four rows at once, which
  // start 8 banks apart. A slab that is fetched along the depth is written a column at a time, so
  // every fourth row starts a vector later.
  [[nodiscard]] int stride(const Slab& slab) const {
    return slab.span + (on_tensor_cores_ ? 8 : 0);
  }
  /// Where a row starts. `rows` must be a multiple of 4.
  [[nodiscard]] int words(const Slab& slab, int rows) const {
    return rows * stride(slab) + (slab.along_depth ? rows : 0);
  }
  [[nodiscard]] std::string row_start(const Slab& slab, const std::string& row) const {
    return cat(slab.name, " + ", row, " * ", stride(slab),
               slab.along_depth ? cat(" + (", row, " & ~3)") : "");
  }
  [[nodiscard]] int64_t slab_bytes() const {
    return int64_t{4} * (words(slabs_[0], depth_) + words(slabs_[1], depth_));
  }
  [[nodiscard]] int64_t teams_bytes() const {
    return int64_t{4} * tile_.teams * tile_.rows() * tile_.columns();
  }

  [[nodiscard]] int lanes_along(Contraction::Role part) const {
    const int axis = product_.last_axis(part);
    return axis >= 0 && stage_.extents[axis] % kVector == 0 ? kVector : 1;
  }

  [[nodiscard]] Slab make_slab(std::string name, const Contraction::Operand& factor,
                               Contraction::Role part, int span) const {
    Slab slab{std::move(name), factor.load, part, span};
    slab.along_depth = !is_consecutive(slab.read, stage_, product_.last_axis(part));
    const Contraction::Role fastest = slab.along_depth ? Contraction::kK : part;
    if (is_consecutive(slab.read, stage_, product_.last_axis(fastest)))
      slab.lanes = lanes_along(fastest);
    return slab;
  }

  /// A warp covers a compact patch of the tile, so it reads few words of each slab.
  void place_thread() {
    const int side = std::min(tile_.across, on_tensor_cores_ ? 4 : 8);
    const int members = tile_.down * tile_.across;
    out_.line("const int team = (u32)thread / ", members, ", member = (u32)thread % ", members,
              ';');
    out_.line("const int down = (u32)member / ", side, " % ", tile_.down, ';');
    out_.line("const int across = (u32)member % ", side, " + (u32)member / ", side * tile_.down,
              " * ", side, ';');
  }

  // Where `sums[i][j]` lies in the tile. A thread's vectors lie apart, so that a warp's are
  // consecutive; but tensor cores leave it eight adjacent columns.
  [[nodiscard]] std::string row_in_tile() const {
    return cat("down * 4 + i / 4 * ", 4 * tile_.down, " + i % 4");
  }
  [[nodiscard]] std::string column_in_tile() const {
    return on_tensor_cores_ ? "across * 8 + j"
                            : cat("across * 4 + j / 4 * ", 4 * tile_.across, " + j % 4");
  }

  [[nodiscard]] int items(const Slab& slab) const { return slab.span * depth_ / slab.lanes; }
  [[nodiscard]] int turns(const Slab& slab) const {
    return (items(slab) + threads_ - 1) / threads_;
  }

  /// Loops over a thread's items of a slab, each of which starts at `[deep][wide]`.
  void open_items(const Slab& slab) {
    const int line = (slab.along_depth ? depth_ : slab.span) / slab.lanes;
    out_.open("UNROLL for (int turn = 0; turn < ", turns(slab), "; ++turn)");
    out_.line("const u32 item = thread + turn * ", threads_, ';');
    out_.line("const int ", slab.along_depth ? "deep" : "wide", " = item % ", line, " * ",
              slab.lanes, ", ", slab.along_depth ? "wide" : "deep", " = item / ", line, ';');
  }

  [[nodiscard]] std::string has_item(const Slab& slab) const {
    return items(slab) % threads_ == 0 ? "true" : cat("item < ", items(slab));
  }

  /// What lies outside the factor is zero. A word of two halves pairs terms `depth_` apart.
  void fetch(const Slab& slab) {
    out_.line("float next_", slab.name, '[', turns(slab), "][", packed_, "][", slab.lanes,
              "] = {{{0.0f}}};");
    open_items(slab);
    out_.open("UNROLL for (int part = 0; part < ", packed_, "; ++part)");
    out_.line("const int term = done + deep + part * ", depth_, ';');
    const std::string wide = cat(slab.name, "_first + wide");
    out_.open("if (", has_item(slab), " && ", wide, " < ", limits_[slab.part], " && term < ",
              limits_[Contraction::kK], ')');
    const int depth_lanes = slab.along_depth ? slab.lanes : 1;
    const int span_lanes = slab.lanes / depth_lanes;
    out_.line("const int k = (u32)term / ", depth_lanes, ", at = (u32)(", wide, ") / ", span_lanes,
              ';');
    std::array<Expr, 4> positions = {batch_, 0, 0, 0};
    positions[Contraction::kK] =
        out_.index("k", product_.size(Contraction::kK) / depth_lanes) * depth_lanes;
    positions[slab.part] = out_.index("at", product_.size(slab.part) / span_lanes) * span_lanes;
    std::vector<Expr> reads;
    for (int lane = 0; lane < slab.lanes; ++lane) {
      reads.push_back(substitute(slab.read, product_.point(positions)));
      Expr& fastest = positions[slab.along_depth ? Contraction::kK : slab.part];
      fastest = fastest + 1;
    }
    out_.load_vectors(reads);
    for (int lane = 0; lane < slab.lanes; ++lane)
      out_.line("next_", slab.name, "[turn][part][", lane, "] = ", out_.value(reads[lane]), ';');
    out_.close();
    out_.close();
    out_.close();
  }

  void deposit(const Slab& slab) {
    const auto word = [&](int lane) {
      const auto part = [&](int i) {
        return cat("next_", slab.name, "[turn][", i, "][", lane, ']');
      };
      if (!on_tensor_cores_) return part(0);
      return packed_ == 1 ? cat("tf32_word(", part(0), ')')
                          : cat("f16_word(", part(0), ", ", part(1), ')');
    };
    open_items(slab);
    out_.open("if (", has_item(slab), ')');
    out_.line("SHARED float* to = ", row_start(slab, "deep"), " + wide;");
    if (slab.lanes == kVector && !slab.along_depth) {
      out_.line("*(SHARED float4*)to = FLOAT4(", word(0), ", ", word(1), ", ", word(2), ", ",
                word(3), ");");
    } else {
      for (int lane = 0; lane < slab.lanes; ++lane)
        out_.line("to[", lane * stride(slab), "] = ", word(lane), ';');
    }
    out_.close();
    out_.close();
  }

  /// In C: the vector at `column` of the row `k`, counted from the thread's first.
  [[nodiscard]] std::string vector_of(const Slab& slab, const std::string& k,
                                      const std::string& column) const {
    return cat("*(SHARED float4*)(", row_start(slab, k), " + ", slab.name, "_offset + ", column,
               ')');
  }

  void multiply() {
    for (const Slab& slab : slabs_) {
      out_.line("const int ", slab.name, "_offset = team * ", words(slab, step()),
                on_tensor_cores_ ? cat(" + across % 4 * ", stride(slab)) : "", ';');
    }
    out_.open("UNROLL for (int first = 0; first < ", depth_, "; first += ", step() * tile_.teams,
              ')');
    on_tensor_cores_ ? multiply_on_tensor_cores() : multiply_in_registers();
    out_.close();
  }

  void multiply_in_registers() {
    out_.open("UNROLL for (int k = first; k < first + 4; ++k)");
    out_.open("UNROLL for (int i = 0; i < ", tile_.thread_rows, "; i += 4)");
    out_.line("const float4 a = ", vector_of(slabs_[0], "k", row_in_tile()), ';');
    out_.open("UNROLL for (int j = 0; j < ", tile_.thread_columns, "; j += 4)");
    out_.line("const float4 b = ", vector_of(slabs_[1], "k", column_in_tile()), ';');
    out_.line("ADD_OUTER_PRODUCT(i, j, a, b);");
    out_.close();
    out_.close();
    out_.close();
  }

  /// One instruction multiplies 16 rows by 8 columns. Which rows and columns those are is ours to
  /// choose, so eight of them make a square of 32 whose operands a thread reads as four vectors.
  void multiply_on_tensor_cores() {
    const std::string column = "across / 4 * 32 + down % 8 * 4";
    out_.line("const int second = first + 4;");
    out_.line("const float4 b0 = ", vector_of(slabs_[1], "first", column), ';');
    out_.line("const float4 b1 = ", vector_of(slabs_[1], "second", column), ';');
    out_.open("UNROLL for (int i = 0; i < ", tile_.thread_rows, "; i += 4)");
    out_.line("const float4 a0 = ", vector_of(slabs_[0], "first", row_in_tile()), ';');
    out_.line("const float4 a1 = ", vector_of(slabs_[0], "second", row_in_tile()), ';');
    out_.line("ADD_SQUARE(i, a0, a1, b0, b1);");
    out_.close();
  }

  void open_sums(int lanes) {
    out_.open("UNROLL for (int i = 0; i < ", tile_.thread_rows, "; ++i)");
    out_.open("UNROLL for (int j = 0; j < ", tile_.thread_columns, "; j += ", lanes, ')');
  }

  [[nodiscard]] bool may_be_deep() const {
    return product_.size(Contraction::kK).as_int().value_or(INT64_MAX) > kDeepProduct;
  }

  /// A deep product is summed in blocks, so that its error does not grow as its depth does.
  void end_block() {
    out_.open("if (", limits_[Contraction::kK], " > ", kDeepProduct, " && done % ", kProductBlock,
              " == 0)");
    open_sums(1);
    out_.line(kBlocks, " = done == ", kProductBlock, " ? sums[i][j] : ", kBlocks, " + sums[i][j];");
    out_.line("sums[i][j] = 0.0f;");
    out_.close();
    out_.close();
    out_.close();
  }

  void add_blocks() {
    out_.open("if (", limits_[Contraction::kK], " > ", kDeepProduct, ')');
    open_sums(1);
    out_.line("sums[i][j] += ", kBlocks, ';');
    out_.close();
    out_.close();
    out_.close();
  }

  void finish_from_registers() {
    open_sums(lanes_along(Contraction::kN));
    finish_points(row_in_tile(), column_in_tile(), "sums[i][j + ");
    out_.close();
    out_.close();
  }

  /// The teams' sums meet in shared memory, and all threads share out the tile anew.
  void finish_from_teams() {
    const int points = tile_.rows() * tile_.columns();
    const int lanes = lanes_along(Contraction::kN);
    open_sums(kVector);
    out_.line("*(SHARED float4*)(left + team * ", points, " + (", row_in_tile(), ") * ",
              tile_.columns(), " + ", column_in_tile(),
              ") = FLOAT4(sums[i][j], sums[i][j + 1], sums[i][j + 2], sums[i][j + 3]);");
    out_.close();
    out_.close();
    out_.line("BARRIER;");
    out_.open("ROLLED for (u32 point = thread * ", lanes, "; point < ", points,
              "; point += ", threads_ * lanes, ')');
    out_.line("float totals[", lanes, "] = {0.0f};");
    out_.open("UNROLL for (int part = 0; part < ", tile_.teams, "; ++part)");
    out_.line("UNROLL for (int i = 0; i < ", lanes, "; ++i) totals[i] += left[part * ", points,
              " + point + i];");
    out_.close();
    finish_points(cat("point / ", tile_.columns()), cat("point % ", tile_.columns()), "totals[");
    out_.close();
  }

  /// The epilogue of a run of adjacent columns. `sum` lacks its last subscript.
  void finish_points(const std::string& in_rows, const std::string& in_columns, const char* sum) {
    const int lanes = lanes_along(Contraction::kN);
    const Expr units = product_.size(Contraction::kN) / lanes;
    out_.line("const int row = left_first + ", in_rows, ';');
    out_.line("const int unit = (u32)(right_first + ", in_columns, ") / ", lanes, ';');
    out_.open("if (row < ", limits_[Contraction::kM], " && unit < ", out_.value(units), ')');
    const Expr row = out_.index("row", product_.size(Contraction::kM));
    const Expr unit = out_.index("unit", units);
    std::vector<std::vector<Store>> stores;
    stores.reserve(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      stores.push_back(stores_at(stage_, product_.point({batch_, row, unit * lanes + lane, 0}),
                                 out_.named(cat(sum, lane, ']'), DType::F32)));
    }
    out_.store(stores);
    out_.close();
  }

  const Stage& stage_;
  Contraction product_;
  BlockTile tile_;
  int threads_;
  bool on_tensor_cores_;
  int packed_;  ///< Terms in one word of a slab.
  std::array<Slab, 2> slabs_;
  RoutineWriter out_;
  int depth_ = 128;  ///< Of a slab, in words.
  std::array<std::string, 4> limits_;
  Expr batch_;
};

}  // namespace

LoweredRoutine lower_product(const KernelContext& context, const BlockTile& tile) {
  return ProductLowering(context, tile).lower();
}

}  // namespace tw::gpu
