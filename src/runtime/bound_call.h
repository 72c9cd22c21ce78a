#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "library/definition.h"

namespace tw {

/// A library call as a program holds it.
struct BoundCall {
  /// The call's function and its prepared state, which are found on first use. Copies share them.
  class Link {
   public:
    Link();

   private:
    friend BoundCall;
    struct State;
    std::shared_ptr<State> state_;
  };

  LibraryCall call;
  std::string name;  ///< For errors.
  library::Tasks tasks;
  /// For each input: its value, if it is a constant that every task sees whole. Such a table is
  /// read where it lies, also under a memory budget.
  std::vector<std::optional<Tensor>> constants;
  Link link;

  [[nodiscard]] bool is_cut(int input) const;
  /// Whether `Tasks::element_ns` counts this input's elements.
  [[nodiscard]] bool is_costly(int input) const;

  /// Calls the function, and adds `name` to its errors. Safe to call from many threads.
  void run(library::Inputs inputs, library::Outputs outputs) const;
};

/// Points a library function's argument at some elements, or at a copy if they are misaligned.
void point_argument(Tensor& argument, DType dtype, std::span<const int64_t> dims, const void* data);

/// Whether library functions may read and write elements of this type at this address.
[[nodiscard]] bool is_aligned_for(DType dtype, const void* data);

}  // namespace tw
