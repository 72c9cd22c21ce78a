#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "model/state_tensor.h"
#include "model/stateful_graph.h"

namespace tw {

/// The tensors that one request leaves for the next: those of a state, or a model's own variables.
/// A program only reads them, and writes elsewhere. They change in `commit`, so a request that
/// fails changes nothing. Warm requests allocate nothing.
class StateStore {
 public:
  std::vector<StateTensor> pairs;
  /// A variable is replaced and never written into, so stores may share its elements.
  std::map<std::string, Tensor> variables;

  struct Request {
    const StateWiring& wiring;
    std::span<const std::string> variable_names;
    std::span<const Tensor> inputs;
    std::span<const size_t> order;   ///< Of the imported graph's inputs among those.
    int64_t last = 0;                ///< How many positions to return, or 0 for all.
    DeviceMemory* device = nullptr;  ///< Where the store's tensors stay, if not on the host.
  };

  /// The program's inputs. They last until the next call.
  [[nodiscard]] std::span<const Tensor> arguments(const Request& request);
  /// Where the program is to put its outputs. It borrows the memory of the caller's.
  [[nodiscard]] std::vector<Tensor>& results(const Request& request, std::vector<Tensor>& outputs);
  /// After the program has succeeded: takes the next values, and gives the caller the rest.
  void commit(const Request& request, std::vector<Tensor>& outputs);

 private:
  [[nodiscard]] int64_t next_length(const StateWiring::Update& update, size_t pair) const;

  std::vector<Tensor> arguments_;
  std::vector<Tensor> results_;
};

}  // namespace tw
