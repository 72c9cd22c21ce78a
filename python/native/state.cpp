#include "model/state.h"

#include <nanobind/stl/unique_ptr.h>

#include "arrays.h"
#include "base/error.h"
#include "definitions.h"
#include "options.h"
#include "unlocked.h"

namespace nb = nanobind;

namespace tw::python {
namespace {

std::unique_ptr<State> copy_state(const State& state) {
  const Unlocked unlocked;
  return state.copy();
}

void rewind_state(State& state, nb::handle count) {
  int64_t positions = 0;
  if (!nb::try_cast(count, positions))
    throw UserError("the count to rewind by is not a number of positions", "give an integer");
  state.rewind(positions);
}

nb::dict tensors_of_state(const State& state) {
  std::vector<NamedTensor> tensors;
  {
    const Unlocked unlocked;
    tensors = state.tensors();
  }
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) arrays[to_text(name)] = to_array(tensor);
  return arrays;
}

}  // namespace

void define_state(nb::module_& module) {
  nb::class_<State>(module, "State",
                    "What one conversation or stream carries from request to request.")
      .def("copy", copy_state, "A state that goes on from the same point, on its own.")
      .def("__copy__", copy_state)
      .def("__deepcopy__",
           [](const State& state, nb::handle /*memo*/) { return copy_state(state); })
      .def("rewind", rewind_state, nb::arg("count"), "Drop the last `count` positions.")
      .def_prop_ro("length", &State::length, "The positions held, or 0 if it does not grow.")
      .def("tensors", tensors_of_state, "Copies of its tensors, named as its inputs.");
}

}  // namespace tw::python
