#pragma once

#include <span>
#include <string>
#include <vector>

#include "import/request.h"
#include "io/mapped_file.h"
#include "io/named_tensor.h"

namespace tw {

/// Reads `.npz`, `.npy`, ONNX TensorProto, JSON or CSV, told apart by content. `inputs` are the
/// model's. A lone tensor without a name is taken for the only one of them.
[[nodiscard]] std::vector<NamedTensor> read_tensors(const MappedFile& file,
                                                    std::span<const DeclaredTensor> inputs,
                                                    const NoticeSink& notice);

/// The same for a file of results, of which there must be at least one.
[[nodiscard]] std::vector<NamedTensor> read_outputs(const MappedFile& file,
                                                    std::span<const DeclaredTensor> outputs,
                                                    const NoticeSink& notice);

/// Reads the tensor for one input from a file that holds only that, or holds it under its name.
[[nodiscard]] Tensor read_tensor(const MappedFile& file, const DeclaredTensor& input,
                                 const NoticeSink& notice);

/// Writes `.json`, `.csv` or `.npy` if the path ends so, and `.npz` otherwise.
void save_tensors(const std::string& path, std::span<const NamedTensor> tensors);

}  // namespace tw
