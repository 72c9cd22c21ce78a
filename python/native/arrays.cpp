#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <nanobind/ndarray.h>
#include <nanobind/stl/string_view.h>
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "base/error.h"
#include "base/strings.h"

namespace nb = nanobind;

namespace tw::python {
namespace {

static_assert(std::is_same_v<npy_intp, int64_t>, "shapes are passed without conversion");

struct NumpyType {
  int number;
  DType dtype;
};

/// The most common first.
constexpr NumpyType kNumpyTypes[] = {
    {NPY_FLOAT32, DType::F32},     {NPY_INT64, DType::I64},     {NPY_INT32, DType::I32},
    {NPY_FLOAT64, DType::F64},     {NPY_BOOL, DType::Bool},     {NPY_UINT8, DType::U8},
    {NPY_INT8, DType::I8},         {NPY_FLOAT16, DType::F16},   {NPY_INT16, DType::I16},
    {NPY_UINT16, DType::U16},      {NPY_UINT32, DType::U32},    {NPY_UINT64, DType::U64},
    {NPY_LONGLONG, DType::I64},    {NPY_ULONGLONG, DType::U64}, {NPY_COMPLEX64, DType::C64},
    {NPY_COMPLEX128, DType::C128},
};

/// Below this a copy is cheaper than sharing.
constexpr int64_t kSmallestSharedOutput = 16 << 10;

PyArrayObject* as_array(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

std::optional<DType> plain_dtype(PyArrayObject* array) {
  const auto* found = std::ranges::find(kNumpyTypes, PyArray_TYPE(array), &NumpyType::number);
  return found == std::end(kNumpyTypes) ? std::nullopt : std::optional(found->dtype);
}

std::span<const int64_t> dims_of(PyArrayObject* array) {
  return {PyArray_DIMS(array), static_cast<size_t>(PyArray_NDIM(array))};
}

/// Whether the first element of nested lists or tuples is a str or bytes.
bool starts_with_text(nb::handle value) {
  PyObject* item = value.ptr();
  for (int depth = 0; depth < kMaxRank; ++depth) {
    if ((!PyList_Check(item) && !PyTuple_Check(item)) || Py_SIZE(item) == 0) break;
    item = PySequence_Fast_GET_ITEM(item, 0);
  }
  return PyBytes_Check(item) || PyUnicode_Check(item);
}

nb::object from_any(nb::handle value, PyArray_Descr* type = nullptr) {
  constexpr int kFlags = NPY_ARRAY_CARRAY_RO | NPY_ARRAY_NOTSWAPPED | NPY_ARRAY_ENSUREARRAY;
  return checked(PyArray_CheckFromAny(value.ptr(), type, 0, 0, kFlags, nullptr));
}

/// Python's strings stay objects. Left to itself NumPy pads them with zeros to one width, and so
/// loses the zeros that they end in.
nb::object from_python(nb::handle value) {
  if (!starts_with_text(value)) {
    nb::object array = from_any(value);
    if (!PyArray_ISSTRING(as_array(array)) || PyArray_Check(value.ptr())) return array;
  }
  return from_any(value, PyArray_DescrFromType(NPY_OBJECT));
}

nb::object to_plain_array(nb::handle value, const std::string& name) {
  try {
    // A framework's own conversion comes first, since it knows what DLPack cannot say: that a
    // tensor holds strings or nulls, or awaits a negation.
    const bool only_dlpack = nb::hasattr(value, "__dlpack__") && !nb::hasattr(value, "__array__");
    return only_dlpack ? from_any(nb::module_::import_("numpy").attr("from_dlpack")(value))
                       : from_python(value);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    throw UserError(
        cat("input ", quote(name), " is not an array: ", nb::str(error.value()).c_str()),
        "give a NumPy array, a tensor on the CPU, or lists of even length");
  }
}

/// NumPy takes no bfloat16 through DLPack. Returns null if `value` is anything else.
nb::object bind_dlpack_bfloat16(nb::handle value, Tensor& tensor) {
  using Shared = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
  constexpr nb::dlpack::dtype kBfloat16{static_cast<uint8_t>(nb::dlpack::dtype_code::Bfloat), 16,
                                        1};
  Shared shared;
  if (PyArray_Check(value.ptr()) || !nb::hasattr(value, "__dlpack__") ||
      !nb::try_cast(value, shared) || shared.dtype() != kBfloat16) {
    return {};
  }
  tensor.rebind(DType::BF16, {shared.shape_ptr(), shared.ndim()}, shared.data());
  return nb::capsule(new Shared(shared),
                     [](void* held) noexcept { delete static_cast<Shared*>(held); });
}

Tensor strings_of(nb::handle array, const std::string& name) {
  const nb::object items = array.attr("ravel")().attr("tolist")();
  std::vector<std::string_view> texts;
  for (const nb::handle item : items) {
    std::string_view text;
    if (PyBytes_Check(item.ptr())) {
      text = {PyBytes_AsString(item.ptr()), static_cast<size_t>(PyBytes_Size(item.ptr()))};
    } else if (!nb::try_cast(item, text)) {
      throw UserError(cat("input ", quote(name), " holds a Python ", Py_TYPE(item.ptr())->tp_name,
                          ", which is not text, in an array of objects"),
                      "give an array of numbers, or of str or bytes, and lists of even length");
    }
    texts.push_back(text);
  }
  const std::span<const int64_t> dims = dims_of(as_array(array));
  return string_tensor(Dims(dims.begin(), dims.end()), texts);
}

nb::object new_array(const Tensor& tensor, int type_number, void* data = nullptr) {
  return checked(PyArray_New(&PyArray_Type, tensor.rank(), tensor.dims().data(), type_number,
                             nullptr, data, 0, data != nullptr ? NPY_ARRAY_CARRAY : 0, nullptr));
}

nb::object to_bytes_array(const Tensor& tensor) {
  nb::object array = new_array(tensor, NPY_OBJECT);
  auto* const items = static_cast<PyObject**>(PyArray_DATA(as_array(array)));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const std::string_view text = string_at(tensor, i);
    Py_XDECREF(std::exchange(items[i], nb::bytes(text.data(), text.size()).release().ptr()));
  }
  return array;
}

/// NumPy has no bfloat16 of its own, so without the package `ml_dtypes` the result is float32.
nb::object to_bfloat16_array(const Tensor& tensor) {
  Tensor wide(DType::F32, tensor.dims());
  for (int64_t i = 0; i < tensor.size(); ++i) wide.set(i, tensor.at(i));
  nb::object array = to_array(wide);
  try {
    return array.attr("astype")(nb::module_::import_("ml_dtypes").attr("bfloat16"));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ImportError)) throw;
    return array;
  }
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

bool is_numpy_array(nb::handle value) { return PyArray_Check(value.ptr()); }

nb::object bind_tensor(nb::handle value, const std::string& name, Tensor& tensor) {
  const bool ready = PyArray_CheckExact(value.ptr()) && PyArray_ISCARRAY_RO(as_array(value));
  if (!ready && nb::hasattr(value, "filled") && nb::bool_(value.attr("mask").attr("any")())) {
    throw UserError(cat("input ", quote(name), " has masked values"), "fill them in with filled()");
  }
  nb::object holder;
  try {
    holder = ready ? nb::borrow(value) : to_plain_array(value, name);
  } catch (const UserError&) {
    holder = bind_dlpack_bfloat16(value, tensor);
    if (!holder.is_valid()) throw;
    return holder;
  }
  PyArrayObject* const array = as_array(holder);
  if (const std::optional<DType> dtype = plain_dtype(array)) {
    tensor.rebind(*dtype, dims_of(array), PyArray_DATA(array));
    return holder;
  }
  const std::string type = nb::str(nb::object(holder.attr("dtype"))).c_str();
  if (type == "bfloat16") {
    tensor.rebind(DType::BF16, dims_of(array), PyArray_DATA(array));
  } else if (std::string_view("SUOT").find(PyArray_DESCR(array)->kind) != std::string_view::npos) {
    tensor = strings_of(holder, name);
  } else {
    throw UserError(cat("input ", quote(name), " has the type ", type, ", which no model takes"),
                    "convert it, as with astype(numpy.float32)");
  }
  return holder;
}

nb::object as_input_array(nb::handle value, const std::string& name) {
  Tensor tensor;
  const nb::object holder = bind_tensor(value, name, tensor);
  return PyArray_Check(holder.ptr()) ? holder : to_array(tensor.clone());
}

nb::object borrow_array(uintptr_t address, nb::handle shape, nb::handle dtype, nb::handle owner) {
  if (!PyArray_DescrCheck(dtype.ptr())) throw nb::type_error("dtype is not NumPy's");
  Dims dims;
  for (const nb::handle size : shape) dims.push_back(nb::cast<int64_t>(size));
  nb::object array = checked(
      PyArray_NewFromDescr(&PyArray_Type, reinterpret_cast<PyArray_Descr*>(dtype.inc_ref().ptr()),
                           static_cast<int>(dims.size()), dims.data(), nullptr,
                           std::bit_cast<void*>(address), 0, nullptr));
  if (PyArray_SetBaseObject(as_array(array), owner.inc_ref().ptr()) < 0) throw nb::python_error();
  return array;
}

nb::dict to_dict(nb::handle mapping) {
  if (PyDict_Check(mapping.ptr())) return nb::borrow<nb::dict>(mapping);
  if (!nb::hasattr(mapping, "keys")) {
    throw UserError(cat("the inputs are a ", Py_TYPE(mapping.ptr())->tp_name, ", not a mapping"),
                    "call run({\"name\": array, ...})");
  }
  nb::dict inputs;
  inputs.update(mapping);
  return inputs;
}

std::string to_name(nb::handle key) {
  std::string_view name;
  if (nb::try_cast(key, name)) return std::string(name);
  throw UserError(cat("the key ", nb::repr(key).c_str(), " is not an input's name"),
                  "use strings as keys");
}

std::vector<NamedTensor> to_tensors(nb::handle mapping) {
  std::vector<NamedTensor> tensors;
  for (const nb::handle item : to_dict(mapping).items()) {
    auto& [name, tensor] = tensors.emplace_back(NamedTensor{.name = to_name(item[0])});
    const nb::object holder = bind_tensor(item[1], name, tensor);
    if (tensor.dtype() != DType::String) tensor = tensor.clone();
  }
  return tensors;
}

nb::object to_array(const Tensor& tensor) {
  if (tensor.dtype() == DType::String) return to_bytes_array(tensor);
  if (tensor.dtype() == DType::BF16) return to_bfloat16_array(tensor);
  const int number = std::ranges::find(kNumpyTypes, tensor.dtype(), &NumpyType::dtype)->number;
  if (tensor.bytes() < kSmallestSharedOutput) {
    nb::object array = new_array(tensor, number);
    std::copy_n(tensor.data(), tensor.bytes(),
                static_cast<std::byte*>(PyArray_DATA(as_array(array))));
    return array;
  }
  // While the array holds a share of the elements, Tensor::reset does not reuse them.
  auto* const share = new Tensor(tensor);
  nb::capsule owner(share, [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  nb::object array = new_array(tensor, number, share->data());
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) < 0) throw nb::python_error();
  return array;
}

}  // namespace tw::python
