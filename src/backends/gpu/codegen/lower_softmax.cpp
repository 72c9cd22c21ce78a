#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/gpu/codegen/algorithms.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/online_softmax.h"

namespace tw::gpu {
namespace {

int whole_vectors(Expr floats) {
  return static_cast<int>((floats.as_int().value() + kVector - 1) / kVector * kVector);
}

/// How a block's threads share some rows and a block of keys. Thread `[down][across]` has every
/// `down`th row, and every `across`th key and vector of columns.
struct SoftmaxTile {
  int rows = 0;
  int keys = 0;
  int depth = 0;    ///< Padded to whole vectors.
  int columns = 0;  ///< Likewise.
  int down = 0;
  int across = 0;

  /// An odd number of vectors, so that neighbouring rows lie in different banks.
  [[nodiscard]] static int pitch(int floats) { return floats | kVector; }
  [[nodiscard]] int query_floats() const { return rows * pitch(depth); }
  /// The keys and then the values pass through the same memory.
  [[nodiscard]] int staged_floats() const { return keys * pitch(std::max(depth, columns)); }
  [[nodiscard]] int weight_floats() const { return rows * pitch(keys); }
  [[nodiscard]] int64_t bytes() const {
    return int64_t{4} * (query_floats() + staged_floats() + weight_floats() + rows * across);
  }
  [[nodiscard]] int thread_rows() const { return rows / down; }
  [[nodiscard]] int thread_keys() const { return keys / across; }
  [[nodiscard]] int thread_vectors() const { return (columns / kVector + across - 1) / across; }
};

/// The largest tile of up to `most_rows` that fits shared memory and a thread's registers.
SoftmaxTile choose_softmax_tile(const Stage& stage, const GpuTarget& target, int most_rows) {
  // Guesses.
  constexpr int kMostKeys = 64;
  constexpr int kMostAcross = 16;
  constexpr int kMostSumVectors = 4;
  constexpr int64_t kMostBytes = 40 << 10;
  SoftmaxTile tile{most_rows, kMostKeys, whole_vectors(stage.extents.back()),
                   whole_vectors(stage.extents[stage.output_axes - 1])};
  for (;;) {
    const auto vectors = std::bit_ceil(static_cast<unsigned>(tile.columns / kVector));
    tile.across = std::clamp(static_cast<int>(vectors), kVector, std::min(kMostAcross, tile.keys));
    tile.down = std::min(target.block_threads / tile.across, tile.rows);
    const bool spills =
        tile.thread_rows() > 1 && tile.thread_rows() * tile.thread_vectors() > kMostSumVectors;
    if (!spills && tile.bytes() <= std::min(target.shared_bytes, kMostBytes)) return tile;
    const bool drops_keys = !spills && tile.keys > kVector && tile.keys >= tile.rows;
    if (!drops_keys && tile.rows == 1) return tile;
    (drops_keys ? tile.keys : tile.rows) /= 2;
  }
}

class OnlineSoftmaxWriter : SoftmaxTile {
 public:
  OnlineSoftmaxWriter(const KernelContext& context, const SoftmaxTile& tile)
      : SoftmaxTile(tile),
        stage_(context.kernel.stages[0]),
        column_(stage_.output_axes - 1),
        threads_(context.target.block_threads),
        at_(stage_.axes()),
        out_(context) {}

  LoweredFunction write() {
    Shape grid(stage_.extents.begin(), stage_.extents.begin() + query());
    grid.push_back(ceil_div(softmax_rows(stage_), rows));
    const Indices place = delinearize(out_.index("block", product(grid)), grid);
    for (int axis = 0; axis < query(); ++axis)
      at_[axis] = out_.index(out_.value(place[axis]), grid[axis]);
    out_.line("const int first_row = ", out_.value(place.back() * rows), ';');
    out_.line("const int rows = ", out_.count(softmax_rows(stage_)), ';');
    out_.line("const int keys = ", out_.count(stage_.extents[key()]), ';');
    declare();
    stage_rows("queries", rows, stage_.term.arg(0), term(), [&] { open_row("first_row + at"); });

    out_.open("ROLLED for (int first_key = 0; first_key < keys; first_key += ", keys, ')');
    const auto open_staged_key = [&] { open_key("first_key + at"); };
    stage_rows("staged", keys, stage_.term.arg(1), term(), open_staged_key);
    out_.line("BARRIER;");
    score();
    out_.line("BARRIER;");
    exponentiate();
    stage_rows("staged", keys, stage_.value, column_, open_staged_key);
    out_.line("BARRIER;");
    add_values();
    out_.line("BARRIER;");
    out_.close();
    finish();
    return out_.finish(product(grid), bytes());
  }

 private:
  [[nodiscard]] int query() const { return column_ - 2; }
  [[nodiscard]] int head() const { return column_ - 1; }
  [[nodiscard]] int key() const { return column_ + 1; }
  [[nodiscard]] int term() const { return column_ + 2; }

  void declare() {
    out_.line("const int down = (u32)thread / ", across, ", across = (u32)thread % ", across, ';');
    out_.line("SHARED float* queries = (SHARED float*)shared;");
    out_.line("SHARED float* staged = queries + ", query_floats(), ';');
    out_.line("SHARED float* weights = staged + ", staged_floats(), ';');
    out_.line("SHARED float* parts = weights + ", weight_floats(), ';');
    const std::string each = cat('[', thread_rows(), ']');
    out_.line("float maximum", each, ", total", each, ", rescale", each, ", scores", each, '[',
              thread_keys(), "];");
    out_.line("float sums", each, '[', thread_vectors() * kVector, "] = {{0.0f}};");
    open_count("i", thread_rows());
    out_.line("maximum[i] = ", out_.value(minus_infinity_), ';');
    out_.line("total[i] = 0.0f;");
    out_.close();
  }

  void open_count(const char* name, int count) {
    out_.open("UNROLL for (int ", name, " = 0; ", name, " < ", count, "; ++", name, ')');
  }
  /// A small tile leaves some threads with nothing to compute.
  void open_working() {
    down* across < threads_ ? out_.open("if (down < ", down, ')') : out_.open();
  }
  [[nodiscard]] std::string own_row() const { return cat("(down + i * ", down, ')'); }
  [[nodiscard]] std::string own_key() const { return cat("(across + j * ", across, ')'); }

  // Each opens a scope that is entered if the row or key exists, and points `at_` to it.
  void open_row(const std::string& number) {
    out_.open("if (", number, " < rows)");
    const Expr row = out_.index(cat('(', number, ')'), softmax_rows(stage_));
    at_[query()] = row / stage_.extents[head()];
    at_[head()] = row % stage_.extents[head()];
  }
  void open_key(const std::string& number) {
    out_.open("if (", number, " < keys)");
    at_[key()] = out_.index(cat('(', number, ')'), stage_.extents[key()]);
  }

  /// Copies `count` queries, keys or values to shared memory, with zeros past their ends.
  void stage_rows(const char* to, int count, Expr element, int axis, FunctionRef<void()> open) {
    const int64_t length = stage_.extents[axis].as_int().value();
    const int padded = whole_vectors(length);
    const int lanes = length == padded ? kVector : 1;
    out_.open("UNROLL_SOME for (int item = thread; item < ", count * padded / lanes,
              "; item += ", threads_, ')');
    out_.line("const int at = (u32)item / ", padded / lanes, ", unit = (u32)item % ",
              padded / lanes, ';');
    out_.line("float got[", lanes, "] = {0.0f};");
    open();
    out_.open("if (unit < ", length / lanes, ')');
    const Expr unit = out_.index("unit", length / lanes);
    std::vector<Expr> reads;
    for (int lane = 0; lane < lanes; ++lane) {
      at_[axis] = unit * lanes + lane;
      reads.push_back(substitute(element, at_));
    }
    out_.load_vectors(reads);
    for (int lane = 0; lane < lanes; ++lane)
      out_.line("got[", lane, "] = ", out_.value(reads[lane]), ';');
    out_.close(2);
    const std::string place = cat(to, " + at * ", pitch(padded), " + unit * ", lanes);
    if (lanes == 1) {
      out_.line("*(", place, ") = got[0];");
    } else {
      out_.line("*(SHARED float4*)(", place, ") = FLOAT4(got[0], got[1], got[2], got[3]);");
    }
    out_.close();
  }

  /// Leaves a thread's scores in its registers, and their maximum for each row in `parts`. That
  /// passes over a NaN, which reaches the result through its power.
  void score() {
    open_working();
    out_.line("float products[", thread_rows(), "][", thread_keys(), "] = {{0.0f}};");
    out_.open("UNROLL_SOME for (int d = 0; d < ", depth, "; d += 4)");
    open_count("i", thread_rows());
    out_.line("const float4 q = *(SHARED float4*)(queries + ", own_row(), " * ", pitch(depth),
              " + d);");
    open_count("j", thread_keys());
    out_.line("const float4 k = *(SHARED float4*)(staged + ", own_key(), " * ", pitch(depth),
              " + d);");
    for (const char lane : {'x', 'y', 'z', 'w'})
      out_.line("products[i][j] = FMA(q.", lane, ", k.", lane, ", products[i][j]);");
    out_.close(3);

    open_count("i", thread_rows());
    out_.line("float largest = maximum[i];");
    open_count("j", thread_keys());
    out_.line("scores[i][j] = ", out_.value(minus_infinity_), ';');
    open_row("first_row + " + own_row());
    open_key("first_key + " + own_key());
    const Expr product = out_.named("products[i][j]", DType::F32);
    const Expr own = replace_loads(substitute(stage_.score, at_), [&](Expr read) {
      return read == score_product() ? product : read;
    });
    out_.line("scores[i][j] = ", out_.value(own), ';');
    out_.close(2);
    out_.line("if (scores[i][j] > largest) largest = scores[i][j];");
    out_.close();
    out_.line("parts[", own_row(), " * ", across, " + across] = largest;");
    out_.close(2);
  }

  [[nodiscard]] Expr as_weight(Expr power) const {
    return stage_.drops_nan ? select(eq(power, power), power, 0.0) : power;
  }

  /// Every thread of a row follows its maximum, and keeps the total of its own keys.
  void exponentiate() {
    open_working();
    open_count("i", thread_rows());
    out_.line("float largest = maximum[i];");
    open_count("other", across);
    out_.line("const float part = parts[", own_row(), " * ", across, " + other];");
    out_.line("if (part > largest) largest = part;");
    out_.close();
    const Expr shift = softmax_shift(out_.named("largest", DType::F32));
    const Expr rescale = as_weight(exp(out_.named("maximum[i]", DType::F32) - shift));
    out_.line("rescale[i] = ", out_.value(rescale), ';');
    out_.line("float added = 0.0f;");
    open_count("j", thread_keys());
    const Expr power = exp(out_.named("scores[i][j]", DType::F32) - shift);
    out_.line("added += ", out_.value(power), ';');
    out_.line("weights[", own_row(), " * ", pitch(keys), " + ", own_key(),
              "] = ", out_.value(as_weight(power)), ';');
    out_.close();
    out_.line("total[i] = FMA(total[i], rescale[i], added);");
    out_.line("maximum[i] = largest;");
    out_.close(2);
  }

  /// Opens a loop over the thread's vectors of columns, and a scope for those that exist.
  void open_vectors() {
    open_count("j", thread_vectors());
    out_.line("const int column = ", own_key(), " * 4;");
    out_.open("if (column < ", columns, ')');
  }

  void add_values() {
    open_working();
    open_vectors();
    out_.line("float added[", thread_rows(), "][4] = {{0.0f}};");
    out_.open("UNROLL_SOME for (int k = 0; k < ", keys, "; k += 4)");
    open_count("i", thread_rows());
    out_.line("const float4 w = *(SHARED float4*)(weights + ", own_row(), " * ", pitch(keys),
              " + k);");
    for (int step = 0; const char weight : {'x', 'y', 'z', 'w'}) {
      out_.line("const float4 value_", weight, " = *(SHARED float4*)(staged + (k + ", step++,
                ") * ", pitch(columns), " + column);");
      for (int lane = 0; const char name : {'x', 'y', 'z', 'w'}) {
        const std::string sum = cat("added[i][", lane++, ']');
        out_.line(sum, " = FMA(w.", weight, ", value_", weight, '.', name, ", ", sum, ");");
      }
    }
    out_.close(2);
    open_count("i", thread_rows());
    open_count("lane", kVector);
    out_.line("sums[i][j * 4 + lane] = FMA(sums[i][j * 4 + lane], rescale[i], added[i][lane]);");
    out_.close(5);
  }

  void store_part(SoftmaxPart part, const std::string& value) {
    for (const Store& store : stage_.stores) {
      if (store.value.arg(0) != static_cast<int64_t>(part)) continue;
      const std::string offset = out_.value(substitute(store.offset, at_));
      out_.line(out_.pointer(store.buffer), '[', offset, "] = ", value, ';');
    }
  }

  void finish() {
    open_working();
    open_count("i", thread_rows());
    out_.line("parts[", own_row(), " * ", across, " + across] = total[i];");
    out_.close(2);
    out_.line("BARRIER;");

    open_working();
    open_count("i", thread_rows());
    open_row("first_row + " + own_row());
    out_.open("if (across == 0)");
    out_.line("float whole = 0.0f;");
    out_.line("for (int other = 0; other < ", across, "; ++other) whole += parts[", own_row(),
              " * ", across, " + other];");
    store_part(kMaximumPart, "maximum[i]");
    store_part(kTotalPart, "whole");
    out_.close();
    open_vectors();
    open_count("lane", kVector);
    out_.open("if (column + lane < ", stage_.extents[column_], ')');
    at_[column_] = out_.index("(column + lane)", stage_.extents[column_]);
    store_part(kSumPart, "sums[i][j * 4 + lane]");
    out_.close(7);
  }

  const Stage& stage_;
  int column_;  ///< The axis. The query and the head come before it, the key and the term after.
  int threads_;
  Indices at_;  ///< The present value of each axis.
  FunctionWriter out_;
  const Expr minus_infinity_ = constant(DType::F32, -INFINITY);
};

}  // namespace

Expr softmax_rows(const Stage& stage) {
  return stage.extents[stage.output_axes - 3] * stage.extents[stage.output_axes - 2];
}

LoweredFunction lower_softmax(const KernelContext& context, int most_rows) {
  const SoftmaxTile tile = choose_softmax_tile(context.kernel.stages[0], context.target, most_rows);
  return OnlineSoftmaxWriter(context, tile).write();
}

}  // namespace tw::gpu
