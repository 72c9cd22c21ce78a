#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <string>

#include "runtime/device_tensor.h"

namespace tw::python {

// Tensors on a GPU cross by DLPack. Streams are numbered as its Python protocol says.

inline constexpr int64_t kLegacyDefaultStream = 1;

/// From an integer, or from PyTorch's or another library's object. Throws UserError.
[[nodiscard]] int64_t to_stream(nanobind::handle stream);

/// The ordinal of the CUDA device that `value` says it is on, if it does.
[[nodiscard]] std::optional<int> cuda_device_of(nanobind::handle value);

/// Another library's tensor on a device.
struct ForeignTensor {
  /// Asks for the elements of `value`, to be read on `stream`. `name` is for errors.
  ForeignTensor(nanobind::handle value, const std::string& name, int64_t stream);

  /// Needs no GIL. The result must not outlive `holder`. Throws UserError.
  [[nodiscard]] Tensor borrow(DeviceMemory& memory, const std::string& name) const;

  nanobind::object holder;
  DType dtype = DType::F32;
  Dims dims;
  uint64_t address = 0;
};

/// A `tilewright.DeviceArray` that shares a device tensor's elements.
[[nodiscard]] nanobind::object to_device_array(Tensor tensor);

}  // namespace tw::python
