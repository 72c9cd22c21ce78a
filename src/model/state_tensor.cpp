#include "model/state_tensor.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"

namespace tw {
namespace {

/// A tensor as blocks of rows: one block for each subscript of the axes before `axis`.
struct RowBlocks {
  RowBlocks(const Tensor& tensor, int axis)
      : count(element_count(std::span(tensor.dims()).first(axis))),
        rows(tensor.dims()[axis]),
        row_bytes(element_count(std::span(tensor.dims()).subspan(axis + 1)) *
                  byte_size(tensor.dtype())) {}

  [[nodiscard]] int64_t offset(int64_t block, int64_t row) const {
    return (block * rows + row) * row_bytes;
  }

  int64_t count;
  int64_t rows;
  int64_t row_bytes;
};

void copy_rows_along(int axis, int64_t count, const Tensor& from, int64_t from_row, Tensor& to,
                     int64_t to_row) {
  const RowBlocks source(from, axis);
  const RowBlocks target(to, axis);
  TW_ASSERT(source.count == target.count && source.row_bytes == target.row_bytes);
  for (int64_t block = 0; block < source.count; ++block) {
    std::copy_n(from.data() + source.offset(block, from_row), count * source.row_bytes,
                to.data() + target.offset(block, to_row));
  }
}

}  // namespace

Tensor copy_of_rows(const Tensor& tensor, int axis, int64_t first, int64_t count) {
  Dims dims = tensor.dims();
  dims[axis] = count;
  Tensor copy(tensor.dtype(), std::move(dims));
  copy_rows_along(axis, count, tensor, first, copy, 0);
  return copy.dtype() == DType::String ? own_strings(copy) : copy;
}

int StateTensor::spare_axis() const {
  const auto differs = std::ranges::mismatch(dims_, buffer_.dims()).in1;
  return differs == dims_.end() ? -1 : static_cast<int>(differs - dims_.begin());
}

Tensor StateTensor::value() const {
  if (const int axis = spare_axis(); axis >= 0) return copy_of_rows(buffer_, axis, 0, dims_[axis]);
  return buffer_.dtype() == DType::String ? own_strings(buffer_) : buffer_.clone();
}

void StateTensor::drop_spare_room() {
  if (spare_axis() >= 0) buffer_ = value();
}

void StateTensor::set_capacity(int axis, int64_t capacity) {
  if (spare_axis() != axis) drop_spare_room();
  if (buffer_.dims()[axis] == capacity) return;
  Dims room = dims_;
  room[axis] = capacity;
  Tensor larger(buffer_.dtype(), std::move(room));
  copy_rows_along(axis, dims_[axis], buffer_, 0, larger, 0);
  buffer_ = std::move(larger);
}

void StateTensor::reserve(int axis, int64_t length) {
  constexpr int64_t kFewestSpareRows = 64;  // A guess.
  if (length > buffer_.dims()[axis])
    set_capacity(axis, length + std::max(length, kFewestSpareRows));
}

void StateTensor::swap(Tensor& next) {
  std::swap(buffer_, next);
  dims_ = buffer_.dims();
}

void StateTensor::append(int axis, const Tensor& rows) {
  copy_rows_along(axis, rows.dims()[axis], rows, 0, buffer_, dims_[axis]);
  dims_[axis] += rows.dims()[axis];
}

void StateTensor::place(int axis, const Tensor& rows, std::span<const int64_t> starts,
                        int64_t length) {
  const RowBlocks source(rows, axis);
  const RowBlocks target(buffer_, axis);
  TW_ASSERT(source.count == target.count && source.row_bytes == target.row_bytes);
  for (int64_t block = 0; block < target.count; ++block) {
    const auto row = [&](int64_t at) { return buffer_.data() + target.offset(block, at); };
    const int64_t start =
        std::clamp(starts[block / (target.count / dims_[0])], -source.rows, length);
    const int64_t begin = std::max<int64_t>(start, 0);
    const int64_t end = std::min(start + source.rows, length);
    std::fill(row(std::min(dims_[axis], begin)), row(begin), std::byte{0});
    std::copy_n(rows.data() + source.offset(block, begin - start), (end - begin) * source.row_bytes,
                row(begin));
    std::fill(row(end), row(length), std::byte{0});
  }
  dims_[axis] = length;
}

}  // namespace tw
