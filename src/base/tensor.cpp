#include "base/tensor.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/error.h"

namespace tw {

int64_t element_count(std::span<const int64_t> dims) {
  int64_t count = 1;
  bool empty = false;
  for (const int64_t dim : dims) {
    empty |= dim == 0;
    if (dim < 0 || __builtin_mul_overflow(count, std::max<int64_t>(dim, 1), &count) ||
        count > kMaxTensorBytes) {
      throw UserError(cat("a tensor of shape ", Dims(dims.begin(), dims.end()),
                          dim < 0 ? " has a negative size" : " is past the limit of 2^40 elements"),
                      "check the model and the shapes of its inputs");
    }
  }
  return empty ? 0 : count;
}

std::shared_ptr<std::byte> allocate_bytes(int64_t bytes) {
  constexpr int64_t kCacheLine = 64;
  constexpr int64_t kHugePage = 2 << 20;
  static const int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const int64_t alignment = bytes >= kHugePage ? kHugePage : kCacheLine;
  void* memory = nullptr;
  if (bytes > installed || posix_memalign(&memory, alignment, std::max(bytes, kCacheLine)) != 0) {
    throw UserError(
        cat("cannot allocate ", bytes >> 20, " MB on a machine with ", installed >> 20, " MB"),
        "use a smaller batch, or check the shapes of the inputs");
  }
  if (alignment == kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), std::free};
}

Tensor::Tensor(DType dtype, Dims dims) : dims_(std::move(dims)) { reset(dtype, dims_); }

Tensor Tensor::zeros(DType dtype, Dims dims) {
  Tensor tensor(dtype, std::move(dims));
  std::memset(tensor.data(), 0, tensor.bytes());
  return tensor;
}

Tensor Tensor::of_ints(DType dtype, Dims dims, std::span<const int64_t> values) {
  Tensor tensor(dtype, std::move(dims));
  TW_ASSERT(tensor.size() == std::ssize(values));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    tensor.set(i, convert(Scalar::of_int(values[i]), DType::I64, dtype));
  }
  return tensor;
}

Tensor Tensor::of_floats(DType dtype, Dims dims, std::span<const double> values) {
  Tensor tensor(dtype, std::move(dims));
  TW_ASSERT(tensor.size() == std::ssize(values));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    tensor.set(i, convert(Scalar::of_float(values[i]), DType::F64, dtype));
  }
  return tensor;
}

Tensor Tensor::borrow(DType dtype, Dims dims, const void* data, std::shared_ptr<const void> owner) {
  Tensor tensor;
  tensor.dims_ = std::move(dims);
  tensor.rebind(dtype, tensor.dims_, data);
  tensor.owner_ = std::move(owner);
  return tensor;
}

void Tensor::reset(DType dtype, std::span<const int64_t> dims) {
  const int64_t size = element_count(dims);
  const int64_t needed = size * byte_size(dtype);
  if (capacity_ == kLent ? needed != bytes() : needed > capacity_ || owner_.use_count() != 1) {
    // What has grown once is likely to again, as a KV cache does with every token. Room for that
    // costs nothing until it is touched, and saves the page faults of a new allocation.
    constexpr int64_t kMostSpareBytes = int64_t{64} << 20;
    const bool grows = capacity_ >= 0 && needed > bytes();
    const int64_t capacity = needed + (grows ? std::min(needed / 2, kMostSpareBytes) : 0);
    // The old memory goes first, so that the new can take its place.
    owner_.reset();
    data_ = nullptr;
    size_ = 0;
    capacity_ = -1;
    std::shared_ptr<std::byte> memory = allocate_bytes(capacity);
    data_ = memory.get();
    owner_ = std::move(memory);
    capacity_ = capacity;
  }
  dtype_ = dtype;
  size_ = size;
  if (dims.data() != dims_.data()) dims_.assign(dims.begin(), dims.end());
}

void Tensor::rebind(DType dtype, std::span<const int64_t> dims, const void* data) {
  // Warm requests rebind hundreds of inputs to the shapes that they already have.
  if (dims.empty() || dims.data() == dims_.data() || !std::ranges::equal(dims, dims_)) {
    size_ = element_count(dims);
    if (dims.data() != dims_.data()) dims_.assign(dims.begin(), dims.end());
  }
  dtype_ = dtype;
  data_ = static_cast<std::byte*>(const_cast<void*>(data));
  capacity_ = -1;
  owner_.reset();
}

void Tensor::lend(DType dtype, std::span<const int64_t> dims, void* data) {
  rebind(dtype, dims, data);
  capacity_ = kLent;
}

Tensor Tensor::clone() const {
  Tensor copy(dtype_, dims_);
  std::copy_n(data_, bytes(), copy.data());
  return copy;
}

Tensor Tensor::reshaped(Dims dims) const {
  TW_ASSERT(element_count(dims) == size_);
  Tensor view = *this;
  view.dims_ = std::move(dims);
  return view;
}

Scalar Tensor::at(int64_t position) const {
  TW_ASSERT(position >= 0 && position < size_);
  return load_scalar(dtype_, data_ + position * byte_size(dtype_));
}

int64_t Tensor::int_at(int64_t position) const {
  return convert(at(position), dtype_, DType::I64).as_int();
}

double Tensor::float_at(int64_t position) const {
  return convert(at(position), dtype_, DType::F64).as_float();
}

std::vector<int64_t> Tensor::to_ints() const {
  std::vector<int64_t> values(size_);
  for (int64_t i = 0; i < size_; ++i) values[i] = int_at(i);
  return values;
}

void Tensor::set(int64_t position, Scalar value) {
  TW_ASSERT(position >= 0 && position < size_);
  store_scalar(dtype_, value, data_ + position * byte_size(dtype_));
}

}  // namespace tw
