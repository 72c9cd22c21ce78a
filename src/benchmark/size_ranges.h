#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "model/entry_point.h"

namespace tw {

/// The sizes from `least` to `most`. The default leaves a size open, and says nothing of it.
struct SizeRange {
  int64_t least = -1;
  int64_t most = -1;

  [[nodiscard]] bool is_given() const { return least >= 0; }
  [[nodiscard]] bool varies() const { return least < most; }
  bool operator==(const SizeRange&) const = default;
};

/// Writes `6..96`, or `6`.
void append(std::string& out, const SizeRange& range);

/// Whether `text` is meant as a range, however badly it is written.
[[nodiscard]] inline bool is_size_range(std::string_view text) {
  return text.find("..") != std::string_view::npos;
}

/// Reads `6..96`. Throws a UserError about `subject`.
[[nodiscard]] SizeRange parse_size_range(std::string_view subject, std::string_view text);

using RangedShape = std::vector<SizeRange>;

/// What the user says of traffic whose sizes change.
struct TrafficRanges {
  SizeRange batch;
  std::map<std::string, RangedShape> shapes;  ///< By input. Each has a size that varies.
};

/// What the model may take for granted of an input: every size but the batch and those that vary.
[[nodiscard]] Dims constant_sizes(const RangedShape& shape);

/// The range of every size of every input, in the order of `entry`. `given` are the user's tensors
/// in that order, or none. The first of these that applies decides a size:
///
///  1. The shape given for its input. A leading number there yields to `ranges.batch`.
///  2. The shape given for an input that the model ties it to, as ONNX does by naming both alike.
///     Sizes that differ in `given` are not tied.
///  3. `ranges.batch`, for an open leading size. Of `given` tensors, only the longest follow it.
///  4. The given tensor, or else the model. An open leading size is then 1.
///
/// Throws UserError if a size is still unknown, or if the model fixes one that is to vary.
[[nodiscard]] std::vector<RangedShape> resolve_ranges(EntryPoint& entry,
                                                      const TrafficRanges& ranges,
                                                      std::span<const Tensor> given);

/// The input shapes of up to `count` requests that all differ, drawn evenly with a fixed seed. The
/// first has the least of every range. Equal ranges take the same value in a request.
[[nodiscard]] std::vector<std::vector<Dims>> draw_shapes(std::span<const RangedShape> shapes,
                                                         size_t count);

}  // namespace tw
