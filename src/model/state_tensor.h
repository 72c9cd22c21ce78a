#pragma once

#include "runtime/device_tensor.h"

namespace tw {

/// A tensor that lasts from one request to the next, in a buffer that may have room for more rows
/// along one axis, and may be on a device. What throws leaves its value as it was.
class StateTensor {
 public:
  StateTensor() = default;
  /// Takes `value` over: rows may be written into it.
  explicit StateTensor(Tensor value) : buffer_(std::move(value)), dims_(buffer_.dims()) {}

  [[nodiscard]] const Dims& dims() const { return dims_; }
  /// It has `dims`, but for its capacity along one axis. Elements past them are unspecified.
  [[nodiscard]] const Tensor& buffer() const { return buffer_; }
  /// A copy without the spare room, where the buffer is.
  [[nodiscard]] Tensor value() const;

  // These keep the value, and allocate only if the buffer has to change.

  void move_to(DeviceMemory& device) {
    if (!is_on_device(buffer_)) buffer_ = to_device(buffer_, device);
  }
  void drop_spare_room();
  /// Requires `capacity` to be no less than the length.
  void set_capacity(int axis, int64_t capacity);
  /// Makes room for at least `length` rows, growing geometrically.
  void reserve(int axis, int64_t length);

  // These cannot fail. Rows must be where the buffer is, and are in it once `copies` has finished.

  /// `next` becomes the value, and gets the old buffer, for the next request to write into.
  void swap(Tensor& next);
  /// Writes `rows` after the last. Requires room for them.
  void append(int axis, const Tensor& rows, TensorCopies& copies);
  /// Keeps the rows of each sample (axis 0) before its entry in `starts`, writes `rows` there, and
  /// fills up with zeros or cuts to `length`. Requires room for that many.
  void place(int axis, const Tensor& rows, std::span<const int64_t> starts, int64_t length,
             TensorCopies& copies);
  void drop_rows(int axis, int64_t count) { dims_[axis] -= count; }

 private:
  [[nodiscard]] int spare_axis() const;

  Tensor buffer_;
  Dims dims_;
};

/// A copy of `count` rows of `tensor` along `axis`, from `first` on.
[[nodiscard]] Tensor copy_of_rows(const Tensor& tensor, int axis, int64_t first, int64_t count);

}  // namespace tw
