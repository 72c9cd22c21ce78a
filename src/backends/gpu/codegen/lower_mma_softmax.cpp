#include <algorithm>

#include "backends/gpu/codegen/algorithms.h"
#include "backends/gpu/codegen/softmax_writer.h"
#include "graph/online_softmax.h"
#include "passes/narrow/tensor_cores.h"

namespace tw::gpu {
namespace {

/// Each warp has the rows of one `mma`, with all their keys and columns.
constexpr int kSoftmaxThreads = kManySoftmaxRows / kMmaRows * 32;

/// Shared memory holds the queries, a block of keys and its values, in the type that is multiplied.
struct MmaSoftmaxTile {
  const MmaInstruction* instruction = nullptr;
  int keys = 0;
  int depth = 0;    ///< Padded to what one `ldmatrix` reads.
  int columns = 0;  ///< Likewise.
  bool skips = false;

  [[nodiscard]] bool is_tf32() const { return instruction->a == DType::F32; }
  /// Scaled weights would vanish in float16, whose values cannot make a sum overflow.
  [[nodiscard]] double weight_scale() const {
    return instruction->a == DType::F16 ? 1 : kPowerScale;
  }
  /// An odd number of vectors, so that any eight consecutive lines lie in different banks.
  [[nodiscard]] int line_bytes(int width) const {
    return width * byte_size(instruction->a) + kCopiedBytes;
  }
  [[nodiscard]] int keys_at() const { return kManySoftmaxRows * line_bytes(depth); }
  [[nodiscard]] int values_at() const { return keys_at() + keys * line_bytes(depth); }
  [[nodiscard]] int values_end() const { return values_at() + keys * line_bytes(columns); }
  [[nodiscard]] int64_t bytes() const {
    return values_end() + (skips ? SoftmaxWriter::skipping_room(kSoftmaxThreads) : 0);
  }
};

std::optional<MmaSoftmaxTile> choose_mma_softmax_tile(const Stage& stage, const GpuTarget& target) {
  if (target.precision == ProductPrecision::F32) return std::nullopt;
  const DType dtype = target.precision == ProductPrecision::F16    ? DType::F16
                      : target.precision == ProductPrecision::Bf16 ? DType::BF16
                                                                   : DType::F32;
  const auto padded = [](Expr width) {
    return static_cast<int>((width.as_int().value() + kMmaRows - 1) / kMmaRows * kMmaRows);
  };
  MmaSoftmaxTile tile{std::ranges::find(kMmaInstructions, dtype, &MmaInstruction::a), 0,
                      padded(stage.extents.back()), padded(stage.extents[stage.output_axes - 1]),
                      SoftmaxWriter::is_worth_skipping(stage)};
  // Guesses at what the registers hold beside the sums.
  for (tile.keys = tile.columns > 128 ? 32 : 64; tile.keys > kMmaRows; tile.keys /= 2) {
    if (tile.bytes() <= half_of_shared(target)) return tile;
  }
  return tile.bytes() <= 2 * half_of_shared(target) ? std::optional(tile) : std::nullopt;
}

/// Of each `mma`, a lane holds two adjacent sums in the row `lane / 4`, and two 8 rows below.
SoftmaxWriter::Shares shares_of(const MmaSoftmaxTile& tile) {
  return {.threads = kSoftmaxThreads,
          .rows = kManySoftmaxRows,
          .keys = tile.keys,
          .thread_rows = 2,
          .thread_keys = tile.keys / 4,
          .own_row = "(warp * 16 + i * 8 + lane / 4)",
          .own_key = "(j / 2 * 8 + lane % 4 * 2 + j % 2)",
          .skipping_at = tile.skips ? std::optional<int64_t>(tile.values_end()) : std::nullopt};
}

/// As in FlashAttention-2, the weights never leave their registers: the sums of the first product
/// lie as the second takes its operand A.
class MmaSoftmaxWriter : MmaSoftmaxTile, SoftmaxWriter {
 public:
  MmaSoftmaxWriter(const KernelContext& context, const MmaSoftmaxTile& tile)
      : MmaSoftmaxTile(tile), SoftmaxWriter(context, shares_of(tile)) {}

  LoweredFunction write() {
    out_.line("const int lane = (u32)thread % 32, warp = (u32)thread / 32;");
    out_.line("const u32 staged = SHARED_ADDRESS(shared);");
    out_.line("float sums[", columns / kMmaColumns, "][4] = {};");
    start();
    stage_lines(0, Operand::Queries, depth);
    open_key_blocks();
    stage_lines(keys_at(), Operand::Keys, depth);
    stage_lines(values_at(), Operand::Values, columns);
    out_.line("BARRIER;");
    multiply_keys();
    exponentiate();
    is_tf32() ? add_tf32_values() : add_half_values();
    out_.line("BARRIER;");
    out_.close();
    store_rows();
    LoweredFunction lowered = finish_function(bytes());
    lowered.uses_tensor_cores = true;
    return lowered;
  }

 private:
  /// In C: a word of one tf32, or of two half floats.
  [[nodiscard]] std::string word_of(const std::string& floats) const {
    return cat(is_tf32()                      ? "tf32_of_float("
               : instruction->a == DType::F16 ? "halves_of_floats("
                                              : "bfloats_of_floats(",
               floats, ')');
  }

  void stage_lines(int start, Operand operand, int width) {
    read_lines(operand, width, [&] {
      const std::string line = cat("(shared + ", start, " + at * ", line_bytes(width), ')');
      const auto word = [&](const char* floats) {
        return cat("float_of_bits(", word_of(floats), ')');
      };
      if (is_tf32()) {
        out_.line("((float4*)", line, ")[unit] = FLOAT4(", word("got[0]"), ", ", word("got[1]"),
                  ", ", word("got[2]"), ", ", word("got[3]"), ");");
      } else {
        out_.line("((float2*)", line, ")[unit] = make_float2(", word("got[0], got[1]"), ", ",
                  word("got[2], got[3]"), ");");
      }
    });
  }

  void multiply(const std::string& sums, const std::string& operand_b) {
    out_.line("MMA(\"", instruction->name, "\", \"+f\", ", sums, ", left, ", operand_b, ");");
  }

  /// One `ldmatrix` gives the operands B of two `mma`.
  void multiply_pair(const std::string& sums) {
    multiply(sums + "[2 * j]", "right[0], right[1]");
    multiply(sums + "[2 * j + 1]", "right[2], right[3]");
  }

  void multiply_keys() {
    const int pitch = line_bytes(depth);
    out_.line("float products[", keys / kMmaColumns, "][4] = {};");
    open_count("step", depth * byte_size(instruction->a) / kMmaBytes);
    out_.line("u32 left[4], right[4];");
    out_.line("LOAD_MATRICES(\"\", left, staged + (warp * 16 + lane % 16) * ", pitch,
              " + lane / 16 * 16 + step * ", kMmaBytes, ");");
    open_count("j", keys / kMmaRows);
    out_.line("LOAD_MATRICES(\"\", right, staged + ", keys_at(),
              " + (j * 16 + lane / 16 * 8 + lane % 8) * ", pitch, " + lane / 8 % 2 * 16 + step * ",
              kMmaBytes, ");");
    multiply_pair("products");
    out_.close(2);
  }

  /// Four adjacent lanes share a row.
  void open_neighbours() {
    out_.open("UNROLL for (int distance = 1; distance < 4; distance *= 2)");
  }

  void exponentiate() {
    open_count("i", 2);
    score_row("products[j / 2][i * 2 + j % 2]");
    open_neighbours();
    out_.line("const float other = SHUFFLE(largest, distance);");
    out_.line("if (other > largest) largest = other;");
    out_.close();
    exponentiate_row(weight_scale());
    open_count("j", columns / 4);
    out_.line("sums[j / 2][i * 2 + j % 2] *= rescale[i];");
    out_.close(2);
  }

  void add_half_values() {
    open_count("step", keys / kMmaRows);
    out_.line("u32 left[4], right[4];");
    open_count("i", 4);
    out_.line("const int j = step * 4 + i / 2 * 2;");
    out_.line("left[i] = ", word_of("scores[i % 2][j], scores[i % 2][j + 1]"), ';');
    out_.close();
    open_count("j", columns / kMmaRows);
    out_.line("LOAD_MATRICES(\".trans\", right, staged + ", values_at(),
              " + (step * 16 + lane % 16) * ", line_bytes(columns), " + lane / 16 * 16 + j * ",
              kMmaBytes, ");");
    multiply_pair("sums");
    out_.close(2);
  }

  /// A lane gives the terms `lane % 4` and `lane % 4 + 4`, and has the weights of two adjacent
  /// keys. So it reads the values of those keys, which only reorders the sum. `ldmatrix` cannot
  /// transpose 32-bit elements in any case.
  void add_tf32_values() {
    const int pitch = line_bytes(columns) / 4;
    open_count("step", keys / kMmaColumns);
    out_.line("u32 left[4];");
    open_count("i", 4);
    out_.line("left[i] = ", word_of("scores[i % 2][step * 2 + i / 2]"), ';');
    out_.close();
    open_count("j", columns / kMmaColumns);
    out_.line("const u32* right = (const u32*)(shared + ", values_at(),
              ") + (step * 8 + lane % 4 * 2) * ", pitch, " + j * 8 + lane / 4;");
    multiply("sums[j]", cat("right[0], right[", pitch, ']'));
    out_.close(2);
  }

  void store_rows() {
    const std::string rest = " * " + out_.value(constant(DType::F32, kPowerScale / weight_scale()));
    open_count("i", 2);
    open_neighbours();
    out_.line("total[i] += SHUFFLE(total[i], distance);");
    out_.close();
    open_own_row();
    out_.open("if (lane % 4 == 0)");
    store_part(kMaximumPart, "maximum[i]");
    store_part(kTotalPart, "total[i]" + rest);
    out_.close();
    open_count("j", columns / 4);
    store_sum(shares_.own_key, "sums[j / 2][i * 2 + j % 2]" + rest);
    out_.close(3);
  }
};

}  // namespace

std::optional<LoweredFunction> lower_mma_softmax(const KernelContext& context) {
  const std::optional<MmaSoftmaxTile> tile =
      choose_mma_softmax_tile(context.kernel.stages[0], context.target);
  if (!tile) return std::nullopt;
  return MmaSoftmaxWriter(context, *tile).write();
}

}  // namespace tw::gpu
