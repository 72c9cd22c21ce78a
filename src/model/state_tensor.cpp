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

  /// The same row of every block from this one on.
  [[nodiscard]] StridedBytes at(int64_t block, int64_t row) const {
    return {(block * rows + row) * row_bytes, rows * row_bytes};
  }

  int64_t count;
  int64_t rows;
  int64_t row_bytes;
};

void copy_rows_along(int axis, int64_t count, const Tensor& from, int64_t from_row, Tensor& to,
                     int64_t to_row, TensorCopies& copies) {
  const RowBlocks source(from, axis);
  const RowBlocks target(to, axis);
  TW_ASSERT(source.count == target.count && source.row_bytes == target.row_bytes);
  copies.copy(from, source.at(0, from_row), to, target.at(0, to_row), count * source.row_bytes,
              source.count);
}

}  // namespace

Tensor copy_of_rows(const Tensor& tensor, int axis, int64_t first, int64_t count) {
  Dims dims = tensor.dims();
  dims[axis] = count;
  Tensor copy = tensor_beside(tensor, std::move(dims));
  TensorCopies copies;
  copy_rows_along(axis, count, tensor, first, copy, 0, copies);
  copies.finish();
  return copy.dtype() == DType::String ? own_strings(copy) : copy;
}

int StateTensor::spare_axis() const {
  const auto differs = std::ranges::mismatch(dims_, buffer_.dims()).in1;
  return differs == dims_.end() ? -1 : static_cast<int>(differs - dims_.begin());
}

Tensor StateTensor::value() const {
  if (const int axis = spare_axis(); axis >= 0) return copy_of_rows(buffer_, axis, 0, dims_[axis]);
  return buffer_.dtype() == DType::String ? own_strings(buffer_) : clone_beside(buffer_);
}

void StateTensor::drop_spare_room() {
  if (spare_axis() >= 0) buffer_ = value();
}

void StateTensor::set_capacity(int axis, int64_t capacity) {
  if (spare_axis() != axis) drop_spare_room();
  if (buffer_.dims()[axis] == capacity) return;
  Dims room = dims_;
  room[axis] = capacity;
  Tensor larger = tensor_beside(buffer_, std::move(room));
  TensorCopies copies;
  copy_rows_along(axis, dims_[axis], buffer_, 0, larger, 0, copies);
  copies.finish();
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

void StateTensor::append(int axis, const Tensor& rows, TensorCopies& copies) {
  copy_rows_along(axis, rows.dims()[axis], rows, 0, buffer_, dims_[axis], copies);
  dims_[axis] += rows.dims()[axis];
}

void StateTensor::place(int axis, const Tensor& rows, std::span<const int64_t> starts,
                        int64_t length, TensorCopies& copies) {
  const RowBlocks source(rows, axis);
  const RowBlocks target(buffer_, axis);
  TW_ASSERT(source.count == target.count && source.row_bytes == target.row_bytes);
  for (int64_t sample = 0; sample < dims_[0]; ++sample) {
    const int64_t blocks = target.count / dims_[0];
    const int64_t first = sample * blocks;
    const auto zero = [&](int64_t begin, int64_t end) {
      copies.zero(buffer_, target.at(first, begin), (end - begin) * target.row_bytes, blocks);
    };
    const int64_t start = std::clamp(starts[sample], -source.rows, length);
    const int64_t begin = std::max<int64_t>(start, 0);
    const int64_t end = std::min(start + source.rows, length);
    zero(std::min(dims_[axis], begin), begin);
    copies.copy(rows, source.at(first, begin - start), buffer_, target.at(first, begin),
                (end - begin) * source.row_bytes, blocks);
    zero(end, length);
  }
  dims_[axis] = length;
}

}  // namespace tw
