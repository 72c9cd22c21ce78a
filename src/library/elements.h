#pragma once

#include <cstring>
#include <span>

#include "base/error.h"
#include "base/tensor.h"

namespace tw::library {

/// Reads a tensor's elements as `T`. Inputs may lie unaligned in a mapped file.
template <typename T>
class Elements {
 public:
  explicit Elements(const Tensor& tensor) : data_(tensor.data()) {}

  T operator[](int64_t position) const {
    T element;
    std::memcpy(&element, data_ + position * sizeof(T), sizeof(T));
    return element;
  }

 private:
  const std::byte* data_;
};

/// Reads the elements of a tensor of any integer type.
class Integers {
 public:
  explicit Integers(const Tensor& tensor) : tensor_(tensor), wide_(tensor), narrow_(tensor) {}

  int64_t operator[](int64_t position) const {
    if (tensor_.dtype() == DType::I64) return wide_[position];
    return tensor_.dtype() == DType::I32 ? narrow_[position] : tensor_.int_at(position);
  }

 private:
  const Tensor& tensor_;
  Elements<int64_t> wide_;
  Elements<int32_t> narrow_;
};

/// Calls `function` with a zero of the C++ type that holds `dtype`.
template <typename Function>
void with_number_type(DType dtype, Function function) {
  switch (dtype) {
    case DType::Bool:
    case DType::U8: return function(uint8_t{});
    case DType::I8: return function(int8_t{});
    case DType::I16: return function(int16_t{});
    case DType::U16: return function(uint16_t{});
    case DType::I32: return function(int32_t{});
    case DType::U32: return function(uint32_t{});
    case DType::I64: return function(int64_t{});
    case DType::U64: return function(uint64_t{});
    case DType::F32: return function(float{});
    case DType::F64: return function(double{});
    default: TW_UNREACHABLE("arithmetic on ", dtype);
  }
}

/// A tensor seen as [outer, length, inner] around one axis.
struct AroundAxis {
  AroundAxis(const Tensor& tensor, int64_t axis)
      : outer(element_count(std::span(tensor.dims()).first(axis))),
        length(tensor.dims()[axis]),
        inner(element_count(std::span(tensor.dims()).subspan(axis + 1))) {}

  int64_t outer;
  int64_t length;
  int64_t inner;
};

}  // namespace tw::library
