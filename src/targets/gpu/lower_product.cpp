#include "targets/gpu/lower_product.h"

#include <algorithm>
#include <bit>

#include "expr/index.h"
#include "expr/traverse.h"

namespace tw::gpu {
namespace {

/// One factor's share of a tile, which shared memory holds as `[depth][span]`.
struct Slab {
  std::string name;
  Expr read;
  Product::Part part = Product::kRows;
  int span = 0;
  /// Neighbouring threads fetch neighbouring steps of the depth, and not of the span.
  bool along_depth = false;
  int lanes = 1;

  /// The padding spreads a column over the banks.
  [[nodiscard]] int stride() const { return span + kVector; }
};

class ProductLowering {
 public:
  ProductLowering(const KernelContext& context, ThreadTile tile)
      : stage_(context.kernel.stages[0]),
        product_(stage_),
        tile_(tile),
        threads_(context.target.block_threads),
        out_(context) {
    // A square of threads, or a taller shape if there are few columns.
    const int square = 1 << (std::countr_zero<unsigned>(threads_) / 2);
    const int64_t columns = product_.size(Product::kColumns).as_int().value_or(INT32_MAX);
    across_ = square;
    while (across_ > std::max(square / 4, 1) && across_ / 2 * tile.columns >= columns) across_ /= 2;
    slabs_ = {make_slab("left", 0, Product::kRows, threads_ / across_ * tile.rows),
              make_slab("right", 1, Product::kColumns, across_ * tile.columns)};
    // A deeper slab saves barriers, and costs registers while it is on its way.
    while (depth_ > kVector &&
           (shared_bytes() > context.target.shared_bytes ||
            depth_ * (slabs_[0].span + slabs_[1].span) > tile.most_fetched * threads_))
      depth_ /= 2;
  }

  LoweredRoutine lower() {
    const Expr row_tiles = ceil_div(product_.size(Product::kRows), slabs_[0].span);
    const Expr column_tiles = ceil_div(product_.size(Product::kColumns), slabs_[1].span);
    const Shape grid = {product_.size(Product::kBatch), row_tiles, column_tiles};
    for (const auto part : {Product::kRows, Product::kColumns, Product::kDepth})
      limits_[part] = out_.count(product_.size(part));
    const Indices place = delinearize(out_.index("block", product(grid)), grid);
    out_.line("const int batch = ", out_.value(place[0]), ';');
    batch_ = out_.index("batch", grid[0]);
    out_.line("const int left_first = ", out_.value(place[1] * slabs_[0].span), ';');
    out_.line("const int right_first = ", out_.value(place[2] * slabs_[1].span), ';');
    out_.line("const int down = thread / ", across_, " * ", tile_.rows, ", across = thread % ",
              across_, " * 4;");
    out_.line("SHARED float* left = (SHARED float*)shared;");
    out_.line("SHARED float* right = left + ", depth_ * slabs_[0].stride(), ';');
    out_.line("float sums[", tile_.rows, "][", tile_.columns, "] = {{0.0f}};");

    out_.open("for (int done = 0; done < ", limits_[Product::kDepth], " + ", depth_,
              "; done += ", depth_, ')');
    for (const Slab& slab : slabs_) fetch(slab);
    out_.open("if (done > 0)");
    multiply();
    out_.close();
    out_.line("BARRIER;");
    for (const Slab& slab : slabs_) deposit(slab);
    out_.line("BARRIER;");
    out_.close();
    finish_points();

    LoweredRoutine lowered = out_.finish(product(grid));
    lowered.shared_bytes = shared_bytes();
    return lowered;
  }

 private:
  [[nodiscard]] int64_t shared_bytes() const {
    return int64_t{4} * depth_ * (slabs_[0].stride() + slabs_[1].stride());
  }

  [[nodiscard]] int lanes_along(Product::Part part) const {
    const int axis = product_.last_axis(part);
    return axis >= 0 && stage_.extents[axis] % kVector == 0 ? kVector : 1;
  }

  [[nodiscard]] Slab make_slab(std::string name, int factor, Product::Part part, int span) const {
    Slab slab{std::move(name), stage_.term.arg(factor), part, span};
    slab.along_depth = !is_consecutive(slab.read, stage_, product_.last_axis(part));
    const Product::Part fastest = slab.along_depth ? Product::kDepth : part;
    if (is_consecutive(slab.read, stage_, product_.last_axis(fastest)))
      slab.lanes = lanes_along(fastest);
    return slab;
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

  /// What lies outside the factor is zero.
  void fetch(const Slab& slab) {
    out_.line("float next_", slab.name, '[', turns(slab), "][", slab.lanes, "] = {{0.0f}};");
    open_items(slab);
    const std::string wide = cat(slab.name, "_first + wide");
    out_.open("if (", has_item(slab), " && ", wide, " < ", limits_[slab.part], " && done + deep < ",
              limits_[Product::kDepth], ')');
    const int depth_lanes = slab.along_depth ? slab.lanes : 1;
    const int span_lanes = slab.lanes / depth_lanes;
    out_.line("const int k = (u32)(done + deep) / ", depth_lanes, ", at = (u32)(", wide, ") / ",
              span_lanes, ';');
    std::array<Expr, 4> positions = {batch_, 0, 0, 0};
    positions[Product::kDepth] =
        out_.index("k", product_.size(Product::kDepth) / depth_lanes) * depth_lanes;
    positions[slab.part] = out_.index("at", product_.size(slab.part) / span_lanes) * span_lanes;
    std::vector<Expr> reads;
    for (int lane = 0; lane < slab.lanes; ++lane) {
      reads.push_back(substitute(slab.read, product_.point(positions)));
      Expr& fastest = positions[slab.along_depth ? Product::kDepth : slab.part];
      fastest = fastest + 1;
    }
    out_.load_vectors(reads);
    for (int lane = 0; lane < slab.lanes; ++lane)
      out_.line("next_", slab.name, "[turn][", lane, "] = ", out_.value(reads[lane]), ';');
    out_.close();
    out_.close();
  }

  void deposit(const Slab& slab) {
    open_items(slab);
    out_.open("if (", has_item(slab), ')');
    out_.line("UNROLL for (int i = 0; i < ", slab.lanes, "; ++i) ", slab.name, "[deep * ",
              slab.stride(), " + wide + i * ", slab.along_depth ? slab.stride() : 1, "] = next_",
              slab.name, "[turn][i];");
    out_.close();
    out_.close();
  }

  /// A thread's vectors of columns lie `across_` vectors apart, so that a warp's reads of shared
  /// memory, and its stores, are consecutive.
  void multiply() {
    out_.open("UNROLL for (int k = 0; k < ", depth_, "; ++k)");
    out_.open("UNROLL for (int j = 0; j < ", tile_.columns, "; j += 4)");
    out_.line("const float4 b = *(SHARED float4*)(right + k * ", slabs_[1].stride(),
              " + across + j * ", across_, ");");
    out_.open("UNROLL for (int i = 0; i < ", tile_.rows, "; ++i)");
    out_.line("const float a = left[k * ", slabs_[0].stride(), " + down + i];");
    for (int lane = 0; lane < kVector; ++lane) {
      const std::string sum = cat("sums[i][j + ", lane, ']');
      out_.line(sum, " = FMA(a, b.", "xyzw"[lane], ", ", sum, ");");
    }
    out_.close();
    out_.close();
    out_.close();
  }

  void finish_points() {
    const int lanes = lanes_along(Product::kColumns);
    const Expr units = product_.size(Product::kColumns) / lanes;
    out_.open("UNROLL for (int i = 0; i < ", tile_.rows, "; ++i)");
    out_.open("UNROLL for (int j = 0; j < ", tile_.columns, "; j += ", lanes, ')');
    out_.line("const int row = left_first + down + i;");
    out_.line("const int unit = (u32)(right_first + across + j / 4 * ", 4 * across_, " + j % 4) / ",
              lanes, ';');
    out_.open("if (row < ", limits_[Product::kRows], " && unit < ", out_.value(units), ')');
    const Expr row = out_.index("row", product_.size(Product::kRows));
    const Expr unit = out_.index("unit", units);
    std::vector<std::vector<Store>> stores;
    stores.reserve(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      stores.push_back(stores_at(stage_, product_.point({batch_, row, unit * lanes + lane, 0}),
                                 out_.named(cat("sums[i][j + ", lane, ']'), DType::F32)));
    }
    out_.store(stores);
    out_.close();
    out_.close();
    out_.close();
  }

  const Stage& stage_;
  Product product_;
  ThreadTile tile_;
  int threads_;
  RoutineWriter out_;
  int across_ = 1;  ///< Threads side by side along the columns.
  int depth_ = 32;  ///< Of a slab.
  std::array<Slab, 2> slabs_;
  std::array<std::string, 4> limits_;
  Expr batch_;
};

}  // namespace

Product::Product(const Stage& stage) {
  for (int axis = 0; axis < stage.axes(); ++axis) {
    const bool left = stage.term.arg(0).uses_var(axis);
    const bool right = stage.term.arg(1).uses_var(axis);
    const Part part = axis >= stage.output_axes ? kDepth
                      : !right                  ? kRows
                      : left                    ? kBatch
                                                : kColumns;
    axes_[part].push_back(axis);
    extents_[part].push_back(stage.extents[axis]);
  }
}

Expr Product::size(Part part) const { return product(extents_[part]); }

Indices Product::point(const std::array<Expr, 4>& positions) const {
  Indices variables(kMaxVars);
  for (size_t part = 0; part < positions.size(); ++part) {
    const Indices indices = delinearize(positions[part], extents_[part]);
    for (size_t i = 0; i < indices.size(); ++i) variables[axes_[part][i]] = indices[i];
  }
  return variables;
}

LoweredRoutine lower_product(const KernelContext& context, ThreadTile tile) {
  return ProductLowering(context, tile).lower();
}

}  // namespace tw::gpu
