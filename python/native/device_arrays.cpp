#include "device_arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.h"
#include "base/error.h"
#include "definitions.h"
#include "unlocked.h"

namespace nb = nanobind;

namespace tw::python {
namespace {

using Foreign = nb::ndarray<nb::ro>;
using DlpackDevice = std::pair<int, int>;

nb::dlpack::dtype dlpack_type(DType dtype) {
  using enum nb::dlpack::dtype_code;
  const auto code = dtype == DType::Bool   ? Bool
                    : dtype == DType::BF16 ? Bfloat
                    : is_float(dtype)      ? Float
                    : is_unsigned(dtype)   ? UInt
                    : is_integer(dtype)    ? Int
                                           : Complex;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * byte_size(dtype)), 1};
}

std::optional<DType> type_from_dlpack(nb::dlpack::dtype type) {
  for (int number = 0; number < static_cast<int>(DType::String); ++number) {
    if (dlpack_type(static_cast<DType>(number)) == type) return static_cast<DType>(number);
  }
  return std::nullopt;
}

/// The producer makes `stream` wait for its own work on the tensor.
nb::object dlpack_capsule(nb::object value, int64_t stream) {
  // DLPack cannot say that a tensor of PyTorch awaits a negation. Mostly these calls do nothing.
  for (const char* method : {"resolve_neg", "contiguous"}) {
    if (nb::hasattr(value, method)) value = value.attr(method)();
  }
  try {
    return value.attr("__dlpack__")(nb::arg("stream") = stream,
                                    nb::arg("max_version") = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return value.attr("__dlpack__")(nb::arg("stream") = stream);
}

bool is_row_major(const Foreign& array) {
  int64_t stride = 1;
  for (size_t axis = array.ndim(); array.size() > 0 && axis-- > 0;) {
    if (array.shape(axis) != 1 && array.stride(axis) != stride) return false;
    stride *= array.shape_ptr()[axis];
  }
  return true;
}

struct DeviceArray {
  Tensor tensor;

  [[nodiscard]] DeviceMemory& memory() const { return *block_of(tensor).memory; }
};

nb::object download(const DeviceArray& array) {
  Tensor copy;
  {
    const Unlocked unlocked;
    copy = to_host(array.tensor);
  }
  return to_array(copy);
}

nb::object as_numpy(const DeviceArray& array, nb::handle dtype, std::optional<bool> copy) {
  if (copy == false) throw nb::value_error("a DeviceArray reaches the host only as a copy");
  return nb::module_::import_("numpy").attr("asarray")(download(array), dtype);
}

/// The elements are complete, so the consumer's stream has nothing to wait for.
nb::object share_by_dlpack(const DeviceArray& array, std::optional<int64_t> stream,
                           nb::handle max_version, std::optional<DlpackDevice> device,
                           std::optional<bool> copy) {
  const auto [type, ordinal] = array.memory().dlpack_device();
  if (device == DlpackDevice(nb::device::cpu::value, 0) && copy != false)
    return download(array).attr("__dlpack__")(nb::arg("max_version") = max_version);
  if (device && device != DlpackDevice(type, ordinal))
    throw nb::buffer_error("a DeviceArray is shared only on its own device, or copied to the CPU");
  if (stream && (*stream == 0 || *stream < -1))
    throw nb::value_error("a CUDA stream is 1 or 2 for a default one, -1 for none, or an address");
  Tensor tensor = array.tensor;
  if (copy == true) {
    const Unlocked unlocked;
    const CallerStream scope(stream == -1 ? 0 : stream.value_or(kLegacyDefaultStream));
    tensor = clone_beside(tensor);
  }
  const uint64_t address =
      array.memory().share(block_of(tensor), stream.value_or(kLegacyDefaultStream));
  const std::vector<size_t> shape(tensor.dims().begin(), tensor.dims().end());
  const nb::ndarray<nb::array_api> shared(reinterpret_cast<void*>(address), shape.size(),
                                          shape.data(), to_device_array(tensor), nullptr,
                                          dlpack_type(tensor.dtype()), type, ordinal);
  return nb::cast(shared).attr("__dlpack__")(nb::arg("max_version") = max_version);
}

}  // namespace

int64_t to_stream(nb::handle stream) {
  nb::object number = nb::borrow(stream);
  if (nb::hasattr(stream, "cuda_stream")) {
    number = stream.attr("cuda_stream");
  } else if (nb::hasattr(stream, "__cuda_stream__")) {
    number = stream.attr("__cuda_stream__")()[1];
  }
  // No stream is a structure in the first page.
  constexpr int64_t kLowestAddress = 4096;
  int64_t handle = 0;
  if (!nb::try_cast(number, handle, false) || handle < 0 ||
      (handle > 2 && handle < kLowestAddress)) {
    throw UserError(cat("`stream` is ", nb::repr(stream).c_str(), ", which is no CUDA stream"),
                    "give torch.cuda.current_stream(), or a stream's handle as an integer");
  }
  return std::max(handle, kLegacyDefaultStream);
}

std::optional<int> cuda_device_of(nb::handle value) {
  if (is_numpy_array(value) || !nb::hasattr(value, "__dlpack_device__")) return std::nullopt;
  try {
    const nb::object device = value.attr("__dlpack_device__")();
    int ordinal = 0;
    if (nb::object(device[0]).equal(nb::int_(nb::device::cuda::value)) &&
        nb::try_cast(device[1], ordinal))
      return ordinal;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
  }
  return std::nullopt;
}

ForeignTensor::ForeignTensor(nb::handle value, const std::string& name, int64_t stream) {
  const auto refusal = [&](const std::string& cause, const std::string& fix) {
    return UserError(cat("input ", quote(name), ' ', cause), fix);
  };
  Foreign array;
  try {
    if (!nb::try_cast(dlpack_capsule(nb::borrow(value), stream), array, false))
      throw refusal("gives no tensor by DLPack", "check the library that made it");
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    throw refusal(cat("cannot be shared: ", nb::str(error.value()).c_str()),
                  "give a plain tensor on the model's device, as detach() does");
  }
  const std::optional<DType> known = type_from_dlpack(array.dtype());
  if (!known) throw refusal("has a type that no model takes", "convert it to the model's type");
  if (!is_row_major(array))
    throw refusal("is on a device, and is not contiguous", "give a contiguous copy of it");
  dtype = *known;
  dims.assign(array.shape_ptr(), array.shape_ptr() + array.ndim());
  address = reinterpret_cast<uint64_t>(array.data());
  holder = nb::capsule(new Foreign(array),
                       [](void* held) noexcept { delete static_cast<Foreign*>(held); });
}

Tensor ForeignTensor::borrow(DeviceMemory& memory, const std::string& name) const {
  try {
    return device_tensor(dtype, dims,
                         memory.borrow(address, element_count(dims) * byte_size(dtype)));
  } catch (const UserError& error) {
    throw UserError(cat("input ", quote(name), ": ", error.cause()), error.fix());
  }
}

nb::object to_device_array(Tensor tensor) { return nb::cast(DeviceArray{std::move(tensor)}); }

void define_device_array(nb::module_& module) {
  nb::class_<DeviceArray>(module, "DeviceArray",
                          "A result on a GPU. `torch.from_dlpack` shares it, without a copy.")
      .def_prop_ro(
          "shape",
          [](const DeviceArray& array) { return nb::tuple(nb::cast(array.tensor.dims())); })
      .def_prop_ro("dtype", [](const DeviceArray& array) { return name_of(array.tensor.dtype()); })
      .def("numpy", download, "A copy on the host.")
      .def("__array__", as_numpy, nb::arg("dtype").none() = nb::none(),
           nb::arg("copy").none() = nb::none())
      .def("__dlpack_device__",
           [](const DeviceArray& array) { return array.memory().dlpack_device(); })
      .def("__dlpack__", share_by_dlpack, nb::kw_only(), nb::arg("stream").none() = nb::none(),
           nb::arg("max_version").none() = nb::none(), nb::arg("dl_device").none() = nb::none(),
           nb::arg("copy").none() = nb::none())
      .def("__repr__", [](const DeviceArray& array) {
        return cat("DeviceArray(", array.tensor.dtype(), array.tensor.dims(),
                   ", on cuda:", array.memory().dlpack_device().second, ')');
      });
}

}  // namespace tw::python
