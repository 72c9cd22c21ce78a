#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "graph/builder.h"
#include "import/tensorflow/graph_def.h"

namespace tw::tf {

/// TensorFlow's DataType of lists, and of the ragged tensors that variants.h puts in strings.
inline constexpr int64_t kVariantType = 21;

/// The type behind a value of TensorFlow's DataType, if tensors here can have it.
/// References and quantised types map to the type that they store.
[[nodiscard]] std::optional<DType> dtype_of(int64_t data_type);

/// As `dtype_of`, but throws a UserError that starts with `subject`.
[[nodiscard]] DType require_dtype(int64_t data_type, const std::string& subject);

/// Whether a node's `dtype` says that it gives a handle to a variable or a table.
[[nodiscard]] bool gives_resource(const NodeDef& node);

/// Reads a TensorShapeProto: -1 for an open size, and nothing for an open rank.
[[nodiscard]] std::optional<Dims> read_shape(std::string_view message);

/// A tensor from its elements' bytes, which `owner` keeps alive. They are borrowed if they are
/// aligned, or floats: weights are mostly packed anyway, and so need not be copied first.
[[nodiscard]] Tensor tensor_from_bytes(DType dtype, Dims dims, std::string_view bytes,
                                       const std::shared_ptr<const void>& owner);

/// A String tensor from the lengths that `encoded` starts with, as varints, and the texts that
/// follow after a `gap` of that many bytes. Nothing if the lengths do not add up.
[[nodiscard]] std::optional<Tensor> strings_from_bytes(Dims dims, std::string_view encoded,
                                                       size_t gap);

/// Adds a TensorProto to a graph. A large one that repeats its last value takes no memory.
[[nodiscard]] Value build_constant(Builder& builder, std::string_view message,
                                   const std::shared_ptr<const void>& owner);

}  // namespace tw::tf
