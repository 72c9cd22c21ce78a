#include "backends/cpu/codegen/softmax_lowering.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "expr/traverse.h"
#include "graph/online_softmax.h"
#include "kernel/masked_keys.h"
#include "kernel/vector_math.h"

namespace tw {
namespace {

/// Its scores and its copy of the keys fit the L1 cache beside the queries, for heads of 64. It
/// is a multiple of every micro-kernel's height; 72 and 96 measured the same.
constexpr int kKeysInBlock = 48;
/// Of the vectors that run along a head or along keys.
constexpr int kRowLanes = 16;
/// Between a micro-kernel's prefetches. At every term, their addresses took time from the FMAs.
constexpr int kTermsInRun = 16;
/// So few keys and values stay in the private cache between queries. A guess.
constexpr int kCachedKeys = 256;
/// The kernel's last buffers, in this order.
enum ScratchBuffer : uint8_t { kQueries, kSums, kScores, kRows, kScratchBuffers };

int64_t runs_in(int64_t terms) { return (terms + kTermsInRun - 1) / kTermsInRun; }

int widest_lanes(const Target& target) {
  return target.float_lanes() * target.vector_registers / 8;
}

/// A stage's axes end with the query, the head in its group, the column, the key and the depth.
struct SoftmaxAxes {
  explicit SoftmaxAxes(const Stage& stage)
      : query(stage.output_axes - 3),
        heads(stage.extents[head()].as_int().value()),
        columns(stage.extents[column()].as_int().value()),
        depth(stage.extents.back().as_int().value()),
        pitch((std::max(columns, depth) + kRowLanes - 1) / kRowLanes * kRowLanes) {}

  [[nodiscard]] int head() const { return query + 1; }
  [[nodiscard]] int column() const { return query + 2; }
  [[nodiscard]] int key() const { return query + 3; }
  [[nodiscard]] int term() const { return query + 4; }

  int query;
  int64_t heads;
  int64_t columns;
  int64_t depth;
  int64_t pitch;  ///< Of a row of keys or values in scratch memory.
};

/// Passes over a NaN, which reaches the result through its power.
Expr larger(Expr score, Expr so_far) { return select(gt(score, so_far), score, so_far); }

/// What the two ways of lowering share. `at` is the present value of each of the stage's axes.
class SoftmaxWriter {
 public:
  SoftmaxWriter(const Kernel& kernel, const LoopPoint& start, LoopNest& nest, int lanes)
      : stage(kernel.stages[0]),
        axes(stage),
        point(start),
        at(start.axes()),
        width(lanes),
        lane(var(kLaneVar, lanes)),
        nest_(nest),
        first_scratch_(static_cast<int>(kernel.buffers.size()) - kScratchBuffers) {}

 protected:
  Expr new_register(int lanes, DType dtype = DType::F32) {
    nest_.buffers.push_back({dtype, Scope::Register, lanes, true});
    return load(static_cast<int>(nest_.buffers.size()) - 1, dtype, Indices{var(kLaneVar, lanes)});
  }
  [[nodiscard]] int lanes_of(Expr held) const {
    return static_cast<int>(nest_.buffers[held.id()].size.as_int().value());
  }
  /// Only the first `active` lanes, if that is given, read the kernel's inputs.
  void set(Expr held, Expr value, Block& block, Expr active = {}) const {
    const int lanes = lanes_of(held);
    block.push_back({Assign{{held.id(), 0, cast(held.dtype(), value)},
                            {lanes, active.defined() ? active : lanes}}});
  }
  Expr hold(Expr value, int lanes, Block& block, Expr active = {}) {
    const Expr held = new_register(lanes, value.dtype());
    set(held, value, block, active);
    return held;
  }
  Expr fold(Op op, Expr held, Block& block) {
    const Expr folded = new_register(1, held.dtype());
    block.push_back({FoldLanes{folded.id(), held.id(), op}});
    return folded;
  }

  [[nodiscard]] int scratch(ScratchBuffer buffer) const { return first_scratch_ + buffer; }
  [[nodiscard]] Expr read(ScratchBuffer buffer, Expr offset) const {
    return load(scratch(buffer), DType::F32, Indices{offset});
  }
  void write(ScratchBuffer buffer, Expr offset, Expr value, int lanes, Block& block) const {
    block.push_back({Assign{{scratch(buffer), offset, value}, {lanes, lanes}}});
  }

  void repeat(Expr count, Expr bound, Block& block, FunctionRef<void(Expr, Block&)> body) {
    point.repeat(count, bound, block, body);
  }

  /// `expr` with some axes away from `at`.
  [[nodiscard]] Expr where(Expr expr, std::initializer_list<std::pair<int, Expr>> moved) const {
    Indices values = at;
    for (const auto& [axis, value] : moved) values[axis] = value;
    return substitute(expr, values);
  }

  [[nodiscard]] Expr as_weight(Expr power) const {
    return stage.drops_nan ? select(eq(power, power), power, 0.0) : power;
  }

  /// Calls `body` with the first key of each block and their number.
  void for_key_blocks(Block& block, FunctionRef<void(Expr, Expr, Block&)> body) {
    const Expr keys = stage.extents[axes.key()];
    const Expr blocks = ceil_div(keys, kKeysInBlock);
    repeat(blocks, blocks, block, [&](Expr number, Block& inside) {
      const Expr first = number * kKeysInBlock;
      body(first, point.let(min(keys - first, kKeysInBlock), kKeysInBlock + 1, inside), inside);
    });
  }

  /// Calls `body` with each vector of a query, a key or a value, filled up with zeros.
  void for_vectors(Expr element, int axis, std::pair<int, Expr> row, Block& block,
                   FunctionRef<void(Expr offset, Expr vector)> body) {
    const int64_t length = stage.extents[axis].as_int().value();
    for (int64_t done = 0; done < length; done += kRowLanes) {
      const int64_t active = std::min<int64_t>(length - done, kRowLanes);
      const Expr along = var(kLaneVar, kRowLanes);
      const Expr value =
          select(lt(along, active), where(element, {row, {axis, done + along}}), 0.0);
      body(done + along, hold(value, kRowLanes, block, active));
    }
  }

  /// Copies a block's keys or values side by side, whatever strides and parts they have.
  void stage_rows(Expr element, int axis, Expr first, Expr count, Block& block) {
    repeat(count, kKeysInBlock, block, [&](Expr row, Block& body) {
      for_vectors(element, axis, {axes.key(), first + row}, body, [&](Expr offset, Expr vector) {
        write(kRows, row * axes.pitch + offset, vector, kRowLanes, body);
      });
    });
  }

  [[nodiscard]] int64_t lines_in_row(int axis) const {
    return ceil_div(stage.extents[axis], kRowLanes).as_int().value();
  }

  /// Prefetches a cache line of a key or a value. Of a KV cache in two parts, only of the past.
  void prefetch(Expr element, int axis, Expr key, Expr line, Block& block) const {
    const std::vector<Expr> reads = loads_in(element);
    const auto cache = std::ranges::find_if(
        reads, [&](Expr part) { return part.uses_var(axes.key()) && !part.arg(0).has_load(); });
    if (cache == reads.end()) return;
    const Expr inside = min(key, stage.extents[axes.key()] - 1);
    const Expr row = where(cache->arg(0), {{axes.key(), inside}, {axis, 0}});
    block.push_back({Prefetch{cache->id(), row + line * kRowLanes}});
  }

  /// Stores the results of the row at `at`. `sum` gives the sums at some columns.
  void store_row(FunctionRef<Expr(Expr column)> sum, Expr maximum, Expr total, Block& block) const {
    for (const Store& store : stage.stores) {
      const int64_t part = store.value.arg(0).as_int().value();
      if (part != kSumPart) {
        block.push_back({Assign{
            {store.buffer, where(store.offset, {}), part == kMaximumPart ? maximum : total}}});
        continue;
      }
      for (int64_t done = 0; done < axes.columns; done += kRowLanes) {
        const Expr column = done + var(kLaneVar, kRowLanes);
        block.push_back(
            {Assign{{store.buffer, where(store.offset, {{axes.column(), column}}), sum(column)},
                    {kRowLanes, std::min<int64_t>(axes.columns - done, kRowLanes)}}});
      }
    }
  }

  const Stage& stage;
  const SoftmaxAxes axes;
  LoopPoint point;
  Indices at;
  const int width;
  const Expr lane;
  const Expr zero = constant(DType::F32, 0);
  const Expr minus_infinity = constant(DType::F32, -INFINITY);

 private:
  LoopNest& nest_;
  int first_scratch_;
};

/// A query in each lane. Queries, sums and scores lie in scratch memory as `[index, lane]`.
class QueryLanes : SoftmaxWriter {
 public:
  QueryLanes(const Kernel& kernel, const Target& target, const LoopPoint& start, LoopNest& nest,
             int lanes, int height)
      : SoftmaxWriter(kernel, start, nest, lanes), height_(height), side_(target.float_lanes()) {}

  /// For the queries from `first`, up to a vector of them and up to `end`.
  void lower(Expr first, Expr end, Block& block) {
    first_ = point.let(first, stage.extents[axes.query], block);
    active_ = point.let(min(end - first_, width), width + 1, block);
    repeat(axes.heads, axes.heads, block, [&](Expr head, Block& body) {
      at[axes.head()] = head;
      at[axes.query] = first_ + lane;
      start_rows(body);
      for_key_blocks(body, [&](Expr first_key, Expr count, Block& inside) {
        If needed{may_skip() ? ~vanishes(first_key, count, inside) : boolean(true)};
        add_block(first_key, count, needed.if_true);
        inside.push_back({std::move(needed)});
      });
      finish_rows(body);
    });
  }

 private:
  /// Transposes `[lane, index]` in `kRows` to `[index, lane]` in `buffer`, or back.
  void exchange_with_rows(ScratchBuffer buffer, int64_t length, bool from_rows, Block& block) {
    const int64_t across = (length + side_ - 1) / side_;
    repeat(ceil_div(active_, side_), width / side_, block, [&](Expr row, Block& outer) {
      repeat(across, across, outer, [&](Expr column, Block& body) {
        const Transpose::Square rows{scratch(kRows), (row * axes.pitch + column) * side_,
                                     axes.pitch};
        const Transpose::Square lanes{scratch(buffer), (column * width + row) * side_, width};
        body.push_back({from_rows ? Transpose{lanes, rows, side_} : Transpose{rows, lanes, side_}});
      });
    });
  }

  void start_rows(Block& block) {
    maximum_ = hold(minus_infinity, width, block);
    total_ = hold(zero, width, block);
    largest_query_ = hold(int_constant(DType::I32, 0), width, block);
    repeat(active_, width, block, [&](Expr row, Block& body) {
      for_vectors(stage.term.arg(0), axes.term(), {axes.query, first_ + row}, body,
                  [&](Expr offset, Expr vector) {
                    write(kRows, row * axes.pitch + offset, vector, kRowLanes, body);
                  });
    });
    exchange_with_rows(kQueries, axes.depth, true, block);
    repeat(axes.depth, axes.depth, block, [&](Expr term, Block& body) {
      // What an idle lane holds could give subnormal weights, which are slow to multiply.
      const Expr place = term * width + lane;
      const Expr query = hold(select(lt(lane, active_), read(kQueries, place), 0.0), width, body);
      write(kQueries, place, query, width, body);
      if (may_skip()) set(largest_query_, max(largest_query_, magnitude_bits(query)), body);
    });
    repeat(axes.columns, axes.columns, block, [&](Expr column, Block& body) {
      write(kSums, column * width + lane, zero, width, body);
    });
  }

  void finish_rows(Block& block) {
    exchange_with_rows(kSums, axes.columns, false, block);
    write(kScores, lane, maximum_, width, block);
    write(kScores, width + lane, total_, width, block);
    repeat(active_, width, block, [&](Expr row, Block& body) {
      at[axes.query] = first_ + row;
      store_row([&](Expr column) { return read(kRows, row * axes.pitch + column); },
                read(kScores, row), read(kScores, width + row), body);
    });
  }

  /// The micro-kernel: for each of `height` rows, the sum of `scalar(row, term) * vector(term)`.
  /// `meanwhile` is called with the number of each run of terms.
  std::vector<Expr> multiply(int64_t height, Expr terms, int64_t bound,
                             FunctionRef<Expr(int, Expr)> scalar, ScratchBuffer vectors,
                             FunctionRef<void(Expr, Block&)> meanwhile, Block& block) {
    std::vector<Expr> sums;
    for (int row = 0; row < height; ++row) sums.push_back(hold(zero, width, block));
    repeat(ceil_div(terms, kTermsInRun), runs_in(bound), block, [&](Expr run, Block& outer) {
      meanwhile(run, outer);
      const Expr first = run * kTermsInRun;
      const Expr count =
          exact_quotient(terms, kTermsInRun) ? kTermsInRun : min(terms - first, kTermsInRun);
      repeat(count, kTermsInRun, outer, [&](Expr step, Block& body) {
        const Expr term = first + step;
        for (int row = 0; row < height; ++row)
          set(sums[row], fma(scalar(row, term), read(vectors, term * width + lane), sums[row]),
              body);
      });
    });
    return sums;
  }

  /// At one of `steps`, prefetches its part of the block of rows from `first_key` on.
  void prefetch_block(Expr element, int axis, Expr first_key, Expr step, int64_t steps,
                      Block& block) const {
    if (provably_le(stage.extents[axes.key()], kCachedKeys)) return;
    const int64_t rows = (kKeysInBlock + steps - 1) / steps;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t line = 0; line < lines_in_row(axis); ++line)
        prefetch(element, axis, first_key + step * rows + row, line, block);
    }
  }

  void add_block(Expr first_key, Expr count, Block& block) {
    stage_rows(stage.term.arg(1), axes.term(), first_key, count, block);
    repeat(ceil_div(count, height_), kKeysInBlock / height_, block, [&](Expr tile, Block& body) {
      const auto key = [&](int row, Expr term) {
        return read(kRows, (tile * height_ + row) * axes.pitch + term);
      };
      const auto fetch_values = [&](Expr run, Block& inside) {
        const int64_t runs = runs_in(axes.depth);
        prefetch_block(stage.value, axes.column(), first_key, tile * runs + run,
                       kKeysInBlock / height_ * runs, inside);
      };
      for (int row = 0; const Expr product : multiply(height_, axes.depth, axes.depth, key,
                                                      kQueries, fetch_values, body))
        write(kScores, (tile * height_ + row++) * width + lane, product, width, body);
    });
    const Expr rescale = exponentiate(first_key, count, block);

    stage_rows(stage.value, axes.column(), first_key, count, block);
    const int64_t tiles = (axes.columns + height_ - 1) / height_;
    const auto add_columns = [&](Expr tile, Expr first, int64_t height, Block& body) {
      const auto fetch_keys = [&](Expr run, Block& inside) {
        const int64_t runs = runs_in(kKeysInBlock);
        prefetch_block(stage.term.arg(1), axes.term(), first_key + kKeysInBlock, tile * runs + run,
                       tiles * runs, inside);
      };
      const auto value = [&](int column, Expr key) {
        return read(kRows, key * axes.pitch + first + column);
      };
      for (int column = 0; const Expr sum : multiply(height, count, kKeysInBlock, value, kScores,
                                                     fetch_keys, body)) {
        const Expr place = (first + column++) * width + lane;
        write(kSums, place, fma(read(kSums, place), rescale, sum), width, body);
      }
    };
    // Tiles that differ by at most one row.
    const int64_t least = axes.columns / tiles;
    const int64_t taller = axes.columns % tiles;
    if (taller > 0)
      repeat(taller, taller, block, [&](Expr tile, Block& body) {
        add_columns(tile, tile * (least + 1), least + 1, body);
      });
    repeat(tiles - taller, tiles - taller, block, [&](Expr tile, Block& body) {
      add_columns(taller + tile, taller * (least + 1) + tile * least, least, body);
    });
  }

  /// Turns a block's products into weights, and returns the factor for what was summed before.
  Expr exponentiate(Expr first_key, Expr count, Block& block) {
    const Expr before = hold(maximum_, width, block);
    repeat(count, kKeysInBlock, block, [&](Expr row, Block& body) {
      const Expr place = row * width + lane;
      const Expr score = hold(
          with_product(where(stage.score, {{axes.key(), first_key + row}}), read(kScores, place)),
          width, body, active_);
      write(kScores, place, score, width, body);
      set(maximum_, larger(score, maximum_), body);
    });
    const Expr shift = hold(softmax_shift(maximum_), width, block);
    const Expr added = hold(zero, width, block);
    repeat(count, kKeysInBlock, block, [&](Expr row, Block& body) {
      const Expr power = hold(
          exp_up_to_zero(read(kScores, row * width + lane) - shift) * kPowerScale, width, body);
      write(kScores, row * width + lane, as_weight(power), width, body);
      set(added, added + power, body);
    });
    const Expr rescale = hold(as_weight(exp_up_to_zero(before - shift)), width, block);
    set(total_, fma(total_, rescale, added), block);
    return rescale;
  }

  [[nodiscard]] bool may_skip() const {
    return may_mask_keys(stage) && !provably_le(stage.extents[axes.key()], kKeysInBlock);
  }

  /// The lanes in which a key may count, if no product is larger in magnitude than `bound`.
  [[nodiscard]] Expr may_count(Expr key, Expr bound) const {
    return lt(lane, active_) &
           key_may_count(where(stage.score, {{axes.key(), key}}), bound, maximum_);
  }

  Expr largest_in_block(Expr element, int axis, Expr first_key, Expr count, Block& block) {
    const Expr largest = hold(int_constant(DType::I32, 0), kRowLanes, block);
    repeat(count, kKeysInBlock, block, [&](Expr row, Block& body) {
      for_vectors(element, axis, {axes.key(), first_key + row}, body, [&](Expr, Expr vector) {
        set(largest, max(largest, magnitude_bits(vector)), body);
      });
    });
    return bitcast(DType::F32, fold(Op::Max, largest, block));
  }

  /// Whether every power of a block is exactly 0 and every value finite. Its two ends are tried
  /// first, which is all that a block that counts has to pay.
  Expr vanishes(Expr first_key, Expr count, Block& block) {
    const Expr counts = hold(may_count(first_key, zero) | may_count(first_key + count - 1, zero),
                             width, block, active_);
    const Expr vanishing = hold(boolean(false), 1, block);
    If ends_vanish{~fold(Op::Or, counts, block)};
    Block& body = ends_vanish.if_true;
    const Expr largest_key =
        largest_in_block(stage.term.arg(1), axes.term(), first_key, count, body);
    const Expr largest_value = largest_in_block(stage.value, axes.column(), first_key, count, body);
    const Expr bound = hold(
        bound_on_product(stage, bitcast(DType::F32, largest_query_), largest_key), width, body);
    repeat(count, kKeysInBlock, body, [&](Expr row, Block& inside) {
      set(counts, counts | may_count(first_key + row, bound), inside, active_);
    });
    set(vanishing, ~fold(Op::Or, counts, body) & lt(largest_value, INFINITY), body);
    block.push_back({std::move(ends_vanish)});
    return vanishing;
  }

  int height_;  ///< Of a micro-kernel.
  int side_;    ///< Of a square that is transposed in registers.
  Expr first_;
  Expr active_;
  // Registers.
  Expr maximum_;
  Expr total_;
  Expr largest_query_;
};

/// One query, with lanes along a head or along keys. Scratch memory has a row for each head of the
/// group. A row of scores ends with the head's maximum, total and last rescaling.
class HeadLanes : SoftmaxWriter {
 public:
  static constexpr int kScorePitch = kKeysInBlock + kRowLanes;

  HeadLanes(const Kernel& kernel, const LoopPoint& start, LoopNest& nest)
      : SoftmaxWriter(kernel, start, nest, kRowLanes) {}

  void lower(Expr query, Block& block) {
    at[axes.query] = query;
    for_heads(block, [&](Block& body) {
      for_vectors(
          stage.term.arg(0), axes.term(), {axes.query, query}, body,
          [&](Expr offset, Expr vector) { write(kQueries, row() + offset, vector, width, body); });
      for (int64_t done = 0; done < axes.columns; done += width)
        write(kSums, row() + done + lane, zero, width, body);
      write(kScores, place(kMaximum), minus_infinity, 1, body);
      write(kScores, place(kTotal), zero, 1, body);
    });
    for_key_blocks(block, [&](Expr first_key, Expr count, Block& body) {
      stage_rows(stage.term.arg(1), axes.term(), first_key, count, body);
      for_heads(body, [&](Block& inside) { multiply_keys(first_key, count, inside); });
      for_heads(body, [&](Block& inside) { exponentiate(first_key, count, inside); });
      stage_rows(stage.value, axes.column(), first_key, count, body);
      for_heads(body, [&](Block& inside) { add_values(first_key, count, inside); });
    });
    for_heads(block, [&](Block& body) {
      store_row([&](Expr column) { return read(kSums, row() + column); },
                read(kScores, place(kMaximum)), read(kScores, place(kTotal)), body);
    });
  }

 private:
  static constexpr int kMaximum = kKeysInBlock;
  static constexpr int kTotal = kKeysInBlock + 1;
  static constexpr int kRescale = kKeysInBlock + 2;

  void for_heads(Block& block, FunctionRef<void(Block&)> body) {
    repeat(axes.heads, axes.heads, block, [&](Expr head, Block& inside) {
      at[axes.head()] = head;
      body(inside);
    });
  }
  [[nodiscard]] Expr row() const { return at[axes.head()] * axes.pitch; }
  [[nodiscard]] Expr place(Expr key) const { return at[axes.head()] * kScorePitch + key; }

  /// This head's share of a row, so that memory is read while the heads compute.
  void prefetch_row(Expr element, int axis, Expr key, Block& block) const {
    const int64_t share = (lines_in_row(axis) + axes.heads - 1) / axes.heads;
    for (int64_t number = 0; number < share; ++number)
      prefetch(element, axis, key, at[axes.head()] * share + number, block);
  }

  void multiply_keys(Expr first_key, Expr count, Block& block) {
    repeat(count, kKeysInBlock, block, [&](Expr key, Block& body) {
      prefetch_row(stage.value, axes.column(), first_key + key, body);
      Expr sum = zero;
      for (int64_t done = 0; done < axes.depth; done += width)
        sum = fma(read(kQueries, row() + done + lane), read(kRows, key * axes.pitch + done + lane),
                  sum);
      write(kScores, place(key), fold(Op::Add, hold(sum, width, body), body), 1, body);
    });
  }

  void exponentiate(Expr first_key, Expr count, Block& block) {
    const auto for_keys = [&](FunctionRef<void(Expr first, Block&)> body) {
      repeat(ceil_div(count, width), kKeysInBlock / width, block,
             [&](Expr number, Block& inside) { body(number * width, inside); });
    };
    const Expr before = hold(read(kScores, place(kMaximum)), 1, block);
    const Expr largest = hold(before, width, block);
    for_keys([&](Expr first, Block& body) {
      const Expr active = min(count - first, width);
      const Expr own = with_product(where(stage.score, {{axes.key(), first_key + first + lane}}),
                                    read(kScores, place(first + lane)));
      const Expr score = hold(select(lt(lane, active), own, minus_infinity), width, body, active);
      write(kScores, place(first + lane), score, width, body);
      set(largest, larger(score, largest), body);
    });
    const Expr maximum = fold(Op::Max, largest, block);
    const Expr shift = hold(softmax_shift(maximum), 1, block);
    const Expr added = hold(zero, width, block);
    for_keys([&](Expr first, Block& body) {
      const Expr power = hold(
          exp_up_to_zero(read(kScores, place(first + lane)) - shift) * kPowerScale, width, body);
      write(kScores, place(first + lane), as_weight(power), width, body);
      set(added, added + power, body);
    });
    const Expr rescale = hold(as_weight(exp_up_to_zero(before - shift)), 1, block);
    write(kScores, place(kTotal),
          fma(read(kScores, place(kTotal)), rescale, fold(Op::Add, added, block)), 1, block);
    write(kScores, place(kMaximum), maximum, 1, block);
    write(kScores, place(kRescale), rescale, 1, block);
  }

  void add_values(Expr first_key, Expr count, Block& block) {
    std::vector<Expr> sums;
    for (int64_t done = 0; done < axes.columns; done += width)
      sums.push_back(hold(zero, width, block));
    repeat(count, kKeysInBlock, block, [&](Expr key, Block& body) {
      prefetch_row(stage.term.arg(1), axes.term(), first_key + kKeysInBlock + key, body);
      for (int64_t done = 0; const Expr sum : sums) {
        set(sum, fma(read(kScores, place(key)), read(kRows, key * axes.pitch + done + lane), sum),
            body);
        done += width;
      }
    });
    for (int64_t done = 0; const Expr sum : sums) {
      const Expr offset = row() + done + lane;
      write(kSums, offset, fma(read(kSums, offset), read(kScores, place(kRescale)), sum), width,
            block);
      done += width;
    }
  }
};

/// Whole wide vectors of queries, and then single registers of them if half or less is left.
void lower_many_queries(const Kernel& kernel, const Target& target, LoopPoint point, LoopNest& nest,
                        Block& block) {
  constexpr int kWideHeight = 6;
  constexpr int kNarrowHeight = 12;
  const int axis = SoftmaxAxes(kernel.stages[0]).query;
  const Expr extent = kernel.stages[0].extents[axis];
  const AxisRange queries = point.ranges[axis];
  const int wide = widest_lanes(target);
  const int narrow = target.float_lanes();
  const Expr wide_blocks = (queries.end - queries.begin + wide / 2 - 1) / wide;
  if (!provably_le(extent, wide / 2)) {
    point.repeat(wide_blocks, extent + 1, block, [&](Expr number, Block& body) {
      QueryLanes(kernel, target, point, nest, wide, kWideHeight)
          .lower(queries.begin + number * wide, queries.end, body);
    });
  }
  if (exact_quotient(extent, wide)) return;
  const Expr rest = queries.begin + wide_blocks * wide;
  point.repeat(ceil_div(max(queries.end - rest, 0), narrow), extent + 1, block,
               [&](Expr number, Block& body) {
                 QueryLanes(kernel, target, point, nest, narrow, kNarrowHeight)
                     .lower(rest + number * narrow, queries.end, body);
               });
}

}  // namespace

void tile_online_softmax(Kernel& kernel, const Target& target) {
  const SoftmaxAxes axes(kernel.stages[0]);
  const int64_t lanes = widest_lanes(target);
  kernel.row_axes = axes.query;
  kernel.granules.assign(axes.query, 1);
  kernel.granules.push_back(lanes);
  const int64_t rows = std::max(lanes, axes.heads);
  for (const int64_t size : {axes.pitch * rows, axes.pitch * rows, HeadLanes::kScorePitch * rows,
                             axes.pitch * std::max<int64_t>(kKeysInBlock, lanes)})
    kernel.buffers[kernel.add_scratch(DType::F32, size)].padded = true;
}

void lower_online_softmax(const Kernel& kernel, const Target& target, const LoopPoint& start,
                          LoopNest& nest, Block& block) {
  const Stage& stage = kernel.stages[0];
  const int query = SoftmaxAxes(stage).query;
  std::vector<ScheduledLoop> batches;
  for (int axis = 0; axis < query; ++axis) batches.push_back({axis});
  LoopBuilder(batches, std::vector<std::vector<int64_t>>(stage.axes()))
      .build(0, batches.size(), start, block, [&](const LoopPoint& batch, Block& body) {
        const Expr queries = stage.extents[query];
        If decoding{le(queries, kMostDecodedQueries)};
        LoopPoint point = batch;
        if (decoding.condition != boolean(false)) {
          point.repeat(queries, queries, decoding.if_true, [&](Expr number, Block& inside) {
            HeadLanes(kernel, point, nest).lower(number, inside);
          });
        }
        if (decoding.condition != boolean(true))
          lower_many_queries(kernel, target, point, nest, decoding.if_false);
        body.push_back({std::move(decoding)});
      });
}

}  // namespace tw
