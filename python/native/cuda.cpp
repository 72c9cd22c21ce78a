// What CUDAExecutionProvider needs: whether it can be used, and memory on the device.

#include <nanobind/ndarray.h>
#include <nanobind/stl/unique_ptr.h>

#include "backends/gpu/drivers/cuda_memory.h"
#include "backends/gpu/drivers/driver.h"
#include "definitions.h"
#include "unlocked.h"

namespace nb = nanobind;

namespace tw::python {
namespace {

template <typename Byte>
using HostBytes = nb::ndarray<Byte, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <typename Byte>
std::span<Byte> span_of(const HostBytes<Byte>& array) {
  return {array.data(), array.size()};
}

}  // namespace

void define_cuda(nb::module_& module) {
  module.def("check_cuda_installed", [] {
    const Unlocked unlocked;
    check_cuda_installed();
  });
  module.def("check_cuda_device", [](int index) {
    const Unlocked unlocked;
    check_usable("cuda:" + std::to_string(index));
  });
  module.def("cuda_memory", [](int index, int64_t bytes, uint64_t borrowed) {
    const Unlocked unlocked;
    return cuda_memory(index, bytes, borrowed);
  });
  nb::class_<CudaMemory>(module, "CudaMemory")
      .def("address", &CudaMemory::address)
      .def("wait_for_device",
           [](CudaMemory& memory) {
             const Unlocked unlocked;
             memory.wait_for_device();
           })
      .def("read",
           [](CudaMemory& memory, const HostBytes<uint8_t>& to) {
             const Unlocked unlocked;
             memory.read(std::as_writable_bytes(span_of(to)));
           })
      .def("write", [](CudaMemory& memory, const HostBytes<const uint8_t>& from) {
        const Unlocked unlocked;
        memory.write(std::as_bytes(span_of(from)));
      });
}

}  // namespace tw::python
