#include "runtime/bound_call.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "base/error.h"

namespace tw {

struct BoundCall::Link::State {
  std::atomic<const library::Definition*> definition = nullptr;  ///< Set last.
  std::vector<Tensor> prepared_from;
  std::unique_ptr<const library::Prepared> prepared;
  std::mutex mutex;

  const library::Definition& find(const BoundCall& bound) {
    if (const auto* const known = definition.load(std::memory_order_acquire)) return *known;
    const std::scoped_lock lock(mutex);
    if (const auto* const known = definition.load(std::memory_order_relaxed)) return *known;
    const library::Definition* const found = library::find_definition(bound.call.function);
    TW_ASSERT(found != nullptr, "no library function ", bound.call.function);
    if (found->prepare != nullptr) prepare(*found, bound);
    definition.store(found, std::memory_order_release);
    return *found;
  }

  void prepare(const library::Definition& found, const BoundCall& bound) {
    std::vector<Tensor> inputs;
    for (const auto& constant : std::span(bound.constants).first(found.prepared_inputs)) {
      if (!constant) return;
      inputs.push_back(is_aligned_for(constant->dtype(), constant->data()) ? *constant
                                                                           : constant->clone());
    }
    prepared_from = std::move(inputs);
    prepared = found.prepare(bound.call, prepared_from);
  }
};

BoundCall::Link::Link() : state_(std::make_shared<State>()) {}

bool BoundCall::is_cut(int input) const {
  return tasks.row_axes > 0 && std::ranges::count(tasks.whole_inputs, input) == 0;
}

bool BoundCall::is_costly(int input) const {
  return tasks.costly_input < 0 ? !constants[input] : input == tasks.costly_input;
}

void BoundCall::run(library::Inputs inputs, library::Outputs outputs) const {
  try {
    Link::State& state = *link.state_;
    const library::Definition& definition = state.find(*this);
    if (state.prepared != nullptr) {
      state.prepared->run(call, inputs, outputs);
    } else {
      definition.function(call, inputs, outputs);
    }
  } catch (const UserError& error) {
    throw UserError(cat(name, ": ", error.cause()), error.fix());
  }
}

bool is_aligned_for(DType dtype, const void* data) {
  return (reinterpret_cast<uintptr_t>(data) & (std::min(byte_size(dtype), 8) - 1)) == 0;
}

void point_argument(Tensor& argument, DType dtype, std::span<const int64_t> dims,
                    const void* data) {
  argument.rebind(dtype, dims, data);
  if (!is_aligned_for(dtype, data)) argument = argument.clone();
}

}  // namespace tw
