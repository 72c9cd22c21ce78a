#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <vector>

#include "base/tensor.h"
#include "io/named_tensor.h"

namespace tw::python {

// Arrays cross through NumPy's C interface. The buffer protocol and DLPack cost more for each array
// than a small model's whole request. Everything here needs the GIL.

void import_numpy();

[[nodiscard]] bool is_numpy_array(nanobind::handle value);

/// Points `tensor` at the elements of `value`, and returns the object that keeps them alive.
/// Copies only what is not yet a contiguous, aligned array of numbers. `name` is for errors.
[[nodiscard]] nanobind::object bind_tensor(nanobind::handle value, const std::string& name,
                                           Tensor& tensor);

/// The array that `bind_tensor` would read `value` as.
[[nodiscard]] nanobind::object as_input_array(nanobind::handle value, const std::string& name);

/// `mapping` itself if it is a dict, and otherwise a copy.
[[nodiscard]] nanobind::dict to_dict(nanobind::handle mapping);
[[nodiscard]] std::string to_name(nanobind::handle key);

/// Copies of the arrays in a mapping from names, for calls that are not in a hurry.
[[nodiscard]] std::vector<NamedTensor> to_tensors(nanobind::handle mapping);

/// An array that later requests leave alone. Strings become an object array of bytes.
[[nodiscard]] nanobind::object to_array(const Tensor& tensor);

/// A read-only array of the dense elements at `address`, which `owner` keeps alive. `dtype` is
/// NumPy's. Nothing checks the address.
[[nodiscard]] nanobind::object borrow_array(uintptr_t address, nanobind::handle shape,
                                            nanobind::handle dtype, nanobind::handle owner);

}  // namespace tw::python
