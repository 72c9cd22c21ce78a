#pragma once

#include <optional>
#include <string>

#include "backends/gpu/codegen/function_writer.h"
#include "base/function_ref.h"

namespace tw::gpu {

/// What the two lowerings of an online softmax share: a virtual block takes some rows through all
/// the keys, a block of keys at a time.
///
/// In the printed C, a thread has `scores[i][j]` for its row `i` and its key `j` of the block, and
/// `maximum[i]`, `total[i]` and `rescale[i]`.
class SoftmaxWriter {
 public:
  /// How a block's threads share its scores. The texts are C.
  struct Shares {
    int threads = 0;
    int rows = 0;
    int keys = 0;
    int thread_rows = 0;
    int thread_keys = 0;
    std::string own_row;  ///< Among `rows`, for `i`.
    std::string own_key;  ///< Among `keys`, for `j`.
    std::string working;  ///< Whether the thread has any. Empty if all have.
    /// If the kernel skips masked blocks: where it has `skipping_room` of shared memory for that.
    std::optional<int64_t> skipping_at;
  };

  /// Whether a mask may rule out enough blocks of keys to repay testing each.
  [[nodiscard]] static bool is_worth_skipping(const Stage& stage);
  [[nodiscard]] static int64_t skipping_room(int threads) { return int64_t{4} * (threads + 16); }

 protected:
  SoftmaxWriter(const KernelContext& context, Shares shares);

  /// Declares `first_row`, the counts `rows` and `keys`, and the thread's arrays. It must follow
  /// the declarations that the texts of Shares use.
  void start();
  /// Opens the loop over `first_key`. A block of keys is skipped if every weight in it would be
  /// exactly 0, and all its keys and values are finite.
  void open_key_blocks();

  enum class Operand : uint8_t { Queries, Keys, Values };
  /// Has the threads read the block's part of an operand, as lines of `width` floats with zeros
  /// past the ends. `use` prints what becomes of `got`, which is the vector `unit` of the line
  /// `at`.
  void read_lines(Operand operand, int width, FunctionRef<void()> use);

  /// For the row `i`: sets its scores from `product`, which is C, and declares `largest`, the most
  /// of those and its maximum. That passes over a NaN, which reaches the result through its power.
  void score_row(const std::string& product);
  /// For the row `i`, once `largest` is that of all threads: turns its scores into weights, and
  /// updates the rest. `total` covers only the thread's own keys. Powers are times `scale`.
  void exponentiate_row(double scale);

  void open_count(const char* name, int count);
  void open_working();
  /// Opens a scope that is entered if the thread's row `i` exists.
  void open_own_row() { open_row("first_row + " + shares_.own_row); }
  /// Within `open_own_row`. All are C.
  void store_part(SoftmaxPart part, const std::string& value);
  void store_sum(const std::string& column, const std::string& value);

  [[nodiscard]] LoweredFunction finish_function(int64_t shared_bytes);

  const Stage& stage_;
  const Shares shares_;
  FunctionWriter out_;

 private:
  [[nodiscard]] int query() const { return column_ - 2; }
  [[nodiscard]] int head() const { return column_ - 1; }
  [[nodiscard]] int key() const { return column_ + 1; }
  [[nodiscard]] int term() const { return column_ + 2; }

  // Each opens a scope that is entered if the row or key exists, and points `at_` to it.
  void open_row(const std::string& number);
  void open_key(const std::string& number);

  void find_largest(const char* name, Operand operand);
  void share_largest(const char* name);
  void try_keys(int count, const std::string& number, Expr bound);
  void skip_if_masked();

  int column_;  ///< The axis. The query and the head come before it, the key and the term after.
  Indices at_;  ///< The present value of each axis.
  Expr blocks_;
};

}  // namespace tw::gpu
