#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/function_ref.h"
#include "model/model.h"

namespace tw {

inline constexpr uint64_t kBenchSeed = 20240229;

/// Reads the rows that the user gave for a model. With none, values are made up.
using RowsReader = FunctionRef<std::vector<NamedTensor>(const Model&)>;

/// Makes a valid request of any size, from the user's rows or from nothing.
class BenchRequests {
 public:
  /// With no `given` tensors, makes values up. Compiles the model, and runs it to prove them valid.
  /// `first` are the input shapes of that run, and then the model meets no others. Without them, it
  /// must leave only the batch open.
  BenchRequests(Model& model, const std::vector<NamedTensor>& given, std::vector<Dims> first = {});

  [[nodiscard]] EntryPoint& entry() const { return *entry_; }
  [[nodiscard]] bool is_batched(size_t input) const { return batched_[input]; }
  /// Set if no input has an open leading size.
  [[nodiscard]] std::optional<int64_t> fixed_batch() const;
  /// Throws UserError if the model fixes its batch at a size other than these.
  void check_batches(const std::vector<int64_t>& batches) const;
  /// `asked`, once checked. For 0: the fixed batch, the user's rows, or else 1.
  [[nodiscard]] int64_t batch_for(int64_t asked) const;
  [[nodiscard]] int64_t bytes_per_sample() const;
  [[nodiscard]] std::vector<Tensor> make(int64_t batch) const;
  /// With a shape for each input, in the order of `entry`.
  [[nodiscard]] std::vector<Tensor> make(std::span<const Dims> shapes) const;

 private:
  void adopt(const std::vector<NamedTensor>& given, const NoticeSink& notice);
  void invent(const NoticeSink& notice);
  void sample_rows();

  std::shared_ptr<EntryPoint> entry_;
  std::vector<Dims> first_;
  std::vector<Tensor> rows_;
  std::vector<bool> batched_;
  int64_t given_rows_ = 1;
  /// Of made-up indices. Those are drawn anew for every row, as repeats would stay in cache.
  std::vector<std::optional<int64_t>> limits_;
};

/// The entry point for the `given` tensors, or for the declared inputs if there are none.
[[nodiscard]] std::shared_ptr<EntryPoint> bench_entry_point(Model& model,
                                                            const std::vector<NamedTensor>& given);

/// Throws UserError unless values can be made up: each input has a type, and every size but its
/// first.
void require_known_shapes(const std::vector<DeclaredTensor>& inputs);

/// For when the user names a batch: the leading size of a given shape is then only an example.
void open_batch_sizes(ModelOptions& options);

}  // namespace tw
