#pragma once

#include <span>
#include <string>
#include <string_view>

#include <unordered_map>
#include "import/request.h"

namespace tw {

// Checks of a request against the model, with errors in the model's own names.

/// The spelling that all names of one tensor share.
[[nodiscard]] std::string_view without_first_port(std::string_view name);
/// Whether two names mean one tensor: TensorFlow's `x` is also `x:0`.
[[nodiscard]] bool same_tensor_name(std::string_view a, std::string_view b);

/// The entry with exactly this name, else with another spelling of it, else null.
[[nodiscard]] const DeclaredTensor* find_declared(std::span<const DeclaredTensor> tensors,
                                                  std::string_view name);

/// `find_declared`, for looking up many names. The tensors must outlive it.
class DeclaredIndex {
 public:
  explicit DeclaredIndex(std::span<const DeclaredTensor> tensors);
  [[nodiscard]] const DeclaredTensor* find(std::string_view name) const;

 private:
  std::unordered_map<std::string_view, const DeclaredTensor*> exact_;
  std::unordered_map<std::string_view, const DeclaredTensor*> without_port_;
};

/// Writes `[N,?,4]`: an open leading size is the batch.
[[nodiscard]] std::string shape_pattern(const Dims& dims);
/// Writes `float32[N,4]`, and says what is unknown.
[[nodiscard]] std::string type_pattern(const DeclaredTensor& tensor);
/// Writes `a, b and c`, or the first few and how many more there are.
[[nodiscard]] std::string listing(std::span<const std::string> items);

/// A graph's tensor as a declaration: symbolic sizes are open.
[[nodiscard]] DeclaredTensor declaration_of(std::string name, const TensorType& type);

/// Whether `dims` is `pattern` with its open sizes filled in.
[[nodiscard]] bool fits_pattern(const Dims& dims, const Dims& pattern);

/// Throws UserError unless `dims` fits the shape that `input` declares.
void check_shape(const DeclaredTensor& input, const Dims& dims);

/// Throws UserError unless `given` and `wanted` name the same tensors.
void check_names(std::span<const DeclaredTensor> given, std::span<const DeclaredTensor> wanted);

/// Says which of the inputs with a batch axis have how many rows. Empty if they agree.
[[nodiscard]] std::string describe_uneven_rows(std::span<const DeclaredTensor> inputs,
                                               std::span<const Tensor> tensors);

/// `tensor` with elements of type `to`. Floats are rounded to the nearest; any other change of a
/// value is a UserError about the input `name`.
[[nodiscard]] Tensor convert_input(const std::string& name, const Tensor& tensor, DType to);

}  // namespace tw
