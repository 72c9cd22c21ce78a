#include <algorithm>
#include <bit>

#include "backends/gpu/codegen/algorithms.h"
#include "backends/gpu/codegen/softmax_writer.h"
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
  int64_t skipping_bytes = 0;  ///< 0 unless it skips masked blocks.

  /// An odd number of vectors, so that neighbouring rows lie in different banks.
  [[nodiscard]] static int pitch(int floats) { return floats | kVector; }
  [[nodiscard]] int query_floats() const { return rows * pitch(depth); }
  /// The keys and then the values pass through the same memory.
  [[nodiscard]] int staged_floats() const { return keys * pitch(std::max(depth, columns)); }
  [[nodiscard]] int weight_floats() const { return rows * pitch(keys); }
  [[nodiscard]] int64_t bytes() const {
    return int64_t{4} * (query_floats() + staged_floats() + weight_floats() + rows * across) +
           skipping_bytes;
  }
  [[nodiscard]] int thread_rows() const { return rows / down; }
  [[nodiscard]] int thread_keys() const { return keys / across; }
  [[nodiscard]] int thread_vectors() const { return (columns / kVector + across - 1) / across; }
};

/// The largest tile of its kind that fits shared memory and a thread's registers.
SoftmaxTile choose_softmax_tile(const Stage& stage, const GpuTarget& target, SoftmaxKind kind) {
  // Guesses.
  constexpr int kMostKeys = 64;
  constexpr int kMostAcross = 16;
  constexpr int64_t kMostLightBytes = 40 << 10;
  const bool is_heavy = kind == SoftmaxKind::Heavy;
  const int most_sum_vectors = is_heavy ? 8 : 4;
  const int64_t most_bytes = !is_heavy ? std::min(target.shared_bytes, kMostLightBytes)
                             : target.dialect == GpuDialect::Cuda
                                 ? std::max(target.shared_bytes, half_of_shared(target))
                                 : target.shared_bytes;
  SoftmaxTile tile{kind == SoftmaxKind::FewRows ? kFewSoftmaxRows : kManySoftmaxRows, kMostKeys,
                   whole_vectors(stage.extents.back()),
                   whole_vectors(stage.extents[stage.output_axes - 1])};
  // Proving that a block is masked reads it, which is all that a few rows spend their time on.
  if (kind != SoftmaxKind::FewRows && SoftmaxWriter::is_worth_skipping(stage))
    tile.skipping_bytes = SoftmaxWriter::skipping_room(target.block_threads);
  for (;;) {
    const auto vectors = std::bit_ceil(static_cast<unsigned>(tile.columns / kVector));
    tile.across = std::clamp(static_cast<int>(vectors), kVector, std::min(kMostAcross, tile.keys));
    tile.down = std::min(target.block_threads / tile.across, tile.rows);
    const bool spills =
        tile.thread_rows() > 1 && tile.thread_rows() * tile.thread_vectors() > most_sum_vectors;
    if (!spills && tile.bytes() <= most_bytes) return tile;
    const bool drops_keys = !spills && tile.keys > kVector && tile.keys >= tile.rows;
    if (!drops_keys && tile.rows == 1) return tile;
    (drops_keys ? tile.keys : tile.rows) /= 2;
  }
}

SoftmaxWriter::Shares shares_of(const SoftmaxTile& tile, int threads) {
  return {.threads = threads,
          .rows = tile.rows,
          .keys = tile.keys,
          .thread_rows = tile.thread_rows(),
          .thread_keys = tile.thread_keys(),
          .own_row = cat("(down + i * ", tile.down, ')'),
          .own_key = cat("(across + j * ", tile.across, ')'),
          .working = tile.down * tile.across < threads ? cat("down < ", tile.down) : "",
          .skipping_at = tile.skipping_bytes > 0 ? std::optional(tile.bytes() - tile.skipping_bytes)
                                                 : std::nullopt};
}

class FloatSoftmaxWriter : SoftmaxTile, SoftmaxWriter {
 public:
  FloatSoftmaxWriter(const KernelContext& context, const SoftmaxTile& tile)
      : SoftmaxTile(tile), SoftmaxWriter(context, shares_of(tile, context.target.block_threads)) {}

  LoweredFunction write() {
    declare();
    start();
    stage_lines("queries", Operand::Queries, depth);
    open_key_blocks();
    stage_lines("staged", Operand::Keys, depth);
    out_.line("BARRIER;");
    score();
    out_.line("BARRIER;");
    exponentiate();
    stage_lines("staged", Operand::Values, columns);
    out_.line("BARRIER;");
    add_values();
    out_.line("BARRIER;");
    out_.close();
    store_rows();
    return finish_function(bytes());
  }

 private:
  [[nodiscard]] const std::string& own_row() const { return shares_.own_row; }
  [[nodiscard]] const std::string& own_key() const { return shares_.own_key; }

  void declare() {
    out_.line("const int down = (u32)thread / ", across, ", across = (u32)thread % ", across, ';');
    out_.line("SHARED float* queries = (SHARED float*)shared;");
    out_.line("SHARED float* staged = queries + ", query_floats(), ';');
    out_.line("SHARED float* weights = staged + ", staged_floats(), ';');
    out_.line("SHARED float* parts = weights + ", weight_floats(), ';');
    out_.line("float sums[", thread_rows(), "][", thread_vectors() * kVector, "] = {{0.0f}};");
  }

  void stage_lines(const char* to, Operand operand, int width) {
    read_lines(operand, width, [&] {
      out_.line("*(SHARED float4*)(", to, " + at * ", pitch(width),
                " + unit * 4) = FLOAT4(got[0], got[1], got[2], got[3]);");
    });
  }

  /// Leaves a thread's scores in its registers, and their maximum for each row in `parts`.
  void score() {
    open_working();
    out_.line("float products[", thread_rows(), "][", thread_keys(), "] = {{0.0f}};");
    // Measured with NVRTC 13.0: unrolled over 16 products, MiniLM's megakernel spills registers.
    const char* const unrolling = thread_rows() * thread_keys() < 16 ? "UNROLL_SOME" : "ROLLED";
    out_.open(unrolling, " for (int d = 0; d < ", depth, "; d += 4)");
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
    score_row("products[i][j]");
    out_.line("parts[", own_row(), " * ", across, " + across] = largest;");
    out_.close(2);
  }

  /// Every thread of a row follows its maximum.
  void exponentiate() {
    open_working();
    open_count("i", thread_rows());
    out_.line("float largest = maximum[i];");
    open_count("other", across);
    out_.line("const float part = parts[", own_row(), " * ", across, " + other];");
    out_.line("if (part > largest) largest = part;");
    out_.close();
    exponentiate_row(kPowerScale);
    open_count("j", thread_keys());
    out_.line("weights[", own_row(), " * ", pitch(keys), " + ", own_key(), "] = scores[i][j];");
    out_.close(3);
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

  void store_rows() {
    open_working();
    open_count("i", thread_rows());
    out_.line("parts[", own_row(), " * ", across, " + across] = total[i];");
    out_.close(2);
    out_.line("BARRIER;");

    open_working();
    open_count("i", thread_rows());
    open_own_row();
    out_.open("if (across == 0)");
    out_.line("float whole = 0.0f;");
    out_.line("for (int other = 0; other < ", across, "; ++other) whole += parts[", own_row(),
              " * ", across, " + other];");
    store_part(kMaximumPart, "maximum[i]");
    store_part(kTotalPart, "whole");
    out_.close();
    open_vectors();
    open_count("lane", kVector);
    store_sum("column + lane", "sums[i][j * 4 + lane]");
    out_.close(6);
  }
};

}  // namespace

LoweredFunction lower_softmax(const KernelContext& context, SoftmaxKind kind) {
  const SoftmaxTile tile = choose_softmax_tile(context.kernel.stages[0], context.target, kind);
  return FloatSoftmaxWriter(context, tile).write();
}

}  // namespace tw::gpu
