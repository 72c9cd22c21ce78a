#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/mapped_file.h"
#include "io/named_tensor.h"

namespace tw {

// NumPy's files. Arrays come back row-major, aligned and in this machine's byte order, however they
// were saved. Byte strings and Unicode strings both become String, the latter as UTF-8.

[[nodiscard]] bool looks_like_npy(std::string_view bytes);
[[nodiscard]] Tensor read_npy(const MappedFile& file);
[[nodiscard]] std::vector<NamedTensor> read_npz(const MappedFile& file);

// NumPy has no bfloat16, so that is written as float32. Strings are written as byte strings.

[[nodiscard]] std::string format_npy(const Tensor& tensor);
[[nodiscard]] std::string format_npz(std::span<const NamedTensor> tensors);

}  // namespace tw
