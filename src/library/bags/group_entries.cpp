#include "library/bags/group_entries.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "library/elements.h"

namespace tw::library {
namespace {

struct EntryRows {
  Integers rows;
  int64_t stride;
  const Tensor* mask = nullptr;
  bool drops_negative = false;
  std::string_view input;
};

/// A counting sort. What is left of `order` after the entries that count is zero.
void sort_by_row(const EntryRows& entries, std::span<int64_t> offsets, std::span<int64_t> order) {
  const int64_t row_count = std::ssize(offsets) - 1;
  const std::byte* const mask = entries.mask != nullptr ? entries.mask->data() : nullptr;
  const auto for_each_entry = [&](auto visit) {
    for (int64_t k = 0; k < std::ssize(order); ++k) {
      const int64_t row = entries.rows[k * entries.stride];
      if ((mask == nullptr || mask[k] != std::byte{0}) && (row >= 0 || !entries.drops_negative))
        visit(k, row);
    }
  };
  std::ranges::fill(offsets, 0);
  int64_t kept = 0;
  int64_t previous = 0;
  bool is_sorted = true;
  for_each_entry([&](int64_t k, int64_t row) {
    if (row < 0 || row >= row_count) {
      throw UserError(cat("index ", row, " at position ", k * entries.stride,
                          " is outside the valid range [0, ", row_count, ") of rows",
                          entries.input.empty() ? "" : ", in ", entries.input),
                      "check the segment ids, or the indices against their dense shape");
    }
    is_sorted &= row >= previous;
    previous = row;
    ++offsets[row + 1];
    order[kept++] = k;
  });
  std::ranges::fill(order.subspan(kept), 0);
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  if (is_sorted) return;
  // Each row's offset moves on to the next one's as the row fills.
  for_each_entry([&](int64_t k, int64_t row) { order[offsets[row]++] = k; });
  std::shift_right(offsets.begin(), offsets.end(), 1);
  offsets[0] = 0;
}

void keep_last_of_each_key(const Integers& keys, std::span<int64_t> offsets,
                           std::span<int64_t> order) {
  thread_local std::vector<std::pair<int64_t, int64_t>> keyed;
  int64_t kept = 0;
  for (int64_t row = 0, next = 0; row + 1 < std::ssize(offsets); ++row) {
    keyed.clear();
    for (; next < offsets[row + 1]; ++next) keyed.emplace_back(keys[order[next]], order[next]);
    std::ranges::sort(keyed);
    for (size_t k = 0; k < keyed.size(); ++k) {
      if (k + 1 == keyed.size() || keyed[k + 1].first != keyed[k].first)
        order[kept++] = keyed[k].second;
    }
    offsets[row + 1] = kept;
  }
}

std::span<int64_t> new_vector(Tensor& tensor, int64_t size) {
  tensor.reset(DType::I64, std::array{size});
  return tensor.as<int64_t>();
}

}  // namespace

std::vector<int64_t> Grouping::to_ints() const {
  return {stride, drops_negative_rows ? 1 : 0, has_mask ? 1 : 0, has_keys ? 1 : 0};
}

void group_entries(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const Grouping how{call.ints[0], call.ints[1] != 0, call.ints[2] != 0, call.ints[3] != 0};
  const std::span<int64_t> offsets = new_vector(outputs[0], inputs[0].size() + 1);
  const std::span<int64_t> order = new_vector(outputs[1], inputs[1].size() / how.stride);
  sort_by_row({Integers(inputs[1]), how.stride, how.has_mask ? &inputs[2] : nullptr,
               how.drops_negative_rows, call.strings[0]},
              offsets, order);
  if (how.has_keys) keep_last_of_each_key(Integers(inputs.back()), offsets, order);
}

void fill_empty_rows(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  const int64_t row_count = inputs[0].int_at(0);
  const int64_t count = inputs[1].dims()[0];
  // Tensors, unlike vectors, refuse a size that no machine has room for.
  Tensor offset_room;
  Tensor order_room;
  const std::span<int64_t> offsets = new_vector(offset_room, row_count + 1);
  const std::span<int64_t> order = new_vector(order_room, count);
  sort_by_row({Integers(inputs[1]), inputs[1].dims()[1]}, offsets, order);

  outputs[2].reset(DType::Bool, std::array{row_count});
  const std::span<uint8_t> is_empty = outputs[2].as<uint8_t>();
  for (int64_t row = 0; row < row_count; ++row)
    is_empty[row] = offsets[row] == offsets[row + 1] ? 1 : 0;
  const int64_t total = count + std::ranges::count(is_empty, 1);
  const std::span<int64_t> sources = new_vector(outputs[0], total);
  const std::span<int64_t> rows = new_vector(outputs[1], total);
  const std::span<int64_t> places = new_vector(outputs[3], count);
  for (int64_t row = 0, next = 0; row < row_count; ++row) {
    if (is_empty[row] != 0) {
      sources[next] = count;
      rows[next++] = row;
    }
    for (int64_t k = offsets[row]; k < offsets[row + 1]; ++k) {
      places[order[k]] = next;
      sources[next] = order[k];
      rows[next++] = row;
    }
  }
}

}  // namespace tw::library
