#include <nanobind/nanobind.h>

#include "arrays.h"
#include "base/error.h"
#include "definitions.h"
#include "options.h"
#include "unlocked.h"

namespace nb = nanobind;

namespace tw::python {
namespace {

void translate_error(const std::exception_ptr& thrown, void* error_type) {
  const auto raise = [&](const std::string& message) {
    PyErr_SetObject(static_cast<PyObject*>(error_type), to_text(message).ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const Interrupted&) {
    return;  // The signal's handler has raised already.
  } catch (const UserError& error) {
    raise(error.what());
  } catch (const InternalError& error) {
    raise(cat("internal error: ", error.what(), "\n  This is a bug in Tilewright."));
  }
}

void define_module(nb::module_& module) {
  // A daemon thread may still hold a model when Python exits.
  nb::set_leak_warnings(false);
  import_numpy();
  watch_forks();
  module.attr("__version__") = TILEWRIGHT_VERSION;

  PyObject* const error_type = PyErr_NewExceptionWithDoc(
      "tilewright.Error", "A failure. Its message gives the cause and the remedy.", nullptr,
      nullptr);
  module.attr("Error") = nb::handle(error_type);
  nb::register_exception_translator(translate_error, error_type);

  module.def(
      "as_input_array",
      [](nb::handle value, nb::handle key) { return as_input_array(value, to_name(key)); },
      nb::arg().none(), nb::arg().none());
  module.def("borrow_array", borrow_array);
  define_bench(module);
  define_command(module);
  define_cuda(module);
  define_device_array(module);
  define_inspect(module);
  define_model(module);
  define_profile(module);
  define_quantize(module);
  define_serve(module);
  define_session(module);
  define_state(module);
  define_tune(module);
  define_verify(module);
}

}  // namespace
}  // namespace tw::python

NB_MODULE(_core, module) { tw::python::define_module(module); }
