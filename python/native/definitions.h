#pragma once

#include <nanobind/nanobind.h>

namespace tw::python {

// Each adds the bindings of one file to `tilewright._core`, whose types are in _core.pyi.

void define_bench(nanobind::module_& module);
void define_command(nanobind::module_& module);
void define_cuda(nanobind::module_& module);
void define_device_array(nanobind::module_& module);
void define_inspect(nanobind::module_& module);
void define_model(nanobind::module_& module);
void define_profile(nanobind::module_& module);
void define_quantize(nanobind::module_& module);
void define_serve(nanobind::module_& module);
void define_session(nanobind::module_& module);
void define_state(nanobind::module_& module);
void define_tune(nanobind::module_& module);
void define_verify(nanobind::module_& module);

}  // namespace tw::python
