#include "import/tensorflow/tensor_proto.h"

#include <algorithm>
#include <cstring>

#include "base/strings.h"
#include "expr/index.h"
#include "io/protobuf.h"

namespace tw::tf {
namespace {

constexpr int64_t kResourceType = 20;

struct TensorProto {
  int64_t data_type = 0;
  std::optional<Dims> dims = Dims();
  std::string_view content;
  std::vector<int64_t> ints;  ///< Also the bits of 16-bit floats.
  std::vector<float> floats;  ///< Complex numbers are pairs.
  std::vector<double> doubles;
  std::vector<std::string_view> strings;
};

TensorProto read_tensor_proto(std::string_view message) {
  TensorProto proto;
  for (ProtoReader field(message); field.next();) {
    switch (field.number()) {
      case 1: proto.data_type = field.integer(); break;
      case 2: proto.dims = read_shape(field.bytes()); break;
      case 4: proto.content = field.bytes(); break;
      case 5:
      case 9: field.reals32(proto.floats); break;
      case 6:
      case 12: field.reals64(proto.doubles); break;
      case 8: proto.strings.push_back(field.bytes()); break;
      case 7:
      case 10:
      case 11:
      case 13:
      case 16:
      case 17: field.integers(proto.ints); break;
      default: break;
    }
  }
  return proto;
}

template <typename Real>
Tensor flat_reals(DType dtype, const std::vector<Real>& parts) {
  Tensor flat(dtype, {static_cast<int64_t>(parts.size() * sizeof(Real)) / byte_size(dtype)});
  if (flat.size() > 0) std::memcpy(flat.data(), parts.data(), flat.bytes());
  return flat;
}

/// The values that are spelled out, as a vector.
Tensor listed_values(const TensorProto& proto, DType dtype) {
  if (dtype == DType::String) return string_tensor({std::ssize(proto.strings)}, proto.strings);
  if (dtype == DType::F32 || dtype == DType::C64) return flat_reals(dtype, proto.floats);
  if (dtype == DType::F64 || dtype == DType::C128) return flat_reals(dtype, proto.doubles);
  Tensor flat(dtype, {std::ssize(proto.ints)});
  const int width = byte_size(dtype);
  for (int64_t i = 0; i < flat.size(); ++i) {
    const int64_t bits = dtype == DType::Bool && proto.ints[i] != 0 ? 1 : proto.ints[i];
    std::memcpy(flat.data() + i * width, &bits, width);
  }
  return flat;
}

Tensor packed_content(const Builder& builder, const TensorProto& proto, DType dtype,
                      const Dims& dims, const std::shared_ptr<const void>& owner) {
  if (dtype == DType::String) {
    if (std::optional<Tensor> strings = strings_from_bytes(dims, proto.content, 0)) return *strings;
  } else if (element_count(dims) * byte_size(dtype) == std::ssize(proto.content)) {
    return tensor_from_bytes(dtype, dims, proto.content, owner);
  }
  builder.fail(cat("its ", proto.content.size(), " bytes are not the elements of ", dtype, dims),
               "the file is damaged: export the model again");
}

/// Repeats the last of `values` until `dims` is full.
Value repeat_last(Builder& builder, const Tensor& values, const Dims& dims) {
  // In elements. A larger tensor stays an expression. A guess.
  constexpr int64_t kLargestStored = 256;
  const DType dtype = values.dtype();
  const int64_t last = values.size() - 1;
  if (element_count(dims) <= kLargestStored) {
    Tensor full(dtype, dims);
    const int width = byte_size(dtype);
    for (int64_t i = 0; i < full.size(); ++i) {
      std::memcpy(full.data() + i * width, values.data() + std::min(i, last) * width, width);
    }
    return builder.constant(dtype == DType::String ? own_strings(full) : full);
  }
  const Shape shape = to_shape(dims);
  if (last == 0 && dtype <= DType::F64) {
    return builder.compute(shape, [&](const Indices&) { return Expr(dtype, values.at(0)); });
  }
  const Value listed = builder.constant(values);
  return builder.compute(shape,
                         [&](const Indices& i) { return listed(min(linearize(i, shape), last)); });
}

}  // namespace

std::optional<DType> dtype_of(int64_t data_type) {
  constexpr int64_t kReferenceOffset = 100;
  switch (data_type > kReferenceOffset ? data_type - kReferenceOffset : data_type) {
    case 1: return DType::F32;
    case 2: return DType::F64;
    case 3:
    case 13: return DType::I32;
    case 4:
    case 12: return DType::U8;
    case 5:
    case 15: return DType::I16;
    case 6:
    case 11: return DType::I8;
    case 7: return DType::String;
    case 8: return DType::C64;
    case 9: return DType::I64;
    case 10: return DType::Bool;
    case 14: return DType::BF16;
    case 16:
    case 17: return DType::U16;
    case 18: return DType::C128;
    case 19: return DType::F16;
    case 22: return DType::U32;
    case 23: return DType::U64;
    default: return std::nullopt;
  }
}

DType require_dtype(int64_t data_type, const std::string& subject) {
  if (const std::optional<DType> dtype = dtype_of(data_type)) return *dtype;
  std::string name = cat("number ", data_type);
  if (data_type == kResourceType) name = "'resource'";
  if (data_type == kVariantType) name = "'variant'";
  throw UserError(cat(subject, ": TensorFlow's element type ", name, " is not supported here"),
                  "export the model with numeric, bool or string tensors");
}

bool gives_resource(const NodeDef& node) {
  return node.value_of("dtype", AttrValue::Kind::Type).ints == std::vector{kResourceType};
}

std::optional<Dims> read_shape(std::string_view message) {
  Dims dims;
  for (ProtoReader field(message); field.next();) {
    if (field.number() == 3 && field.integer() != 0) return std::nullopt;
    if (field.number() != 2) continue;
    if (std::ssize(dims) == kMaxRank) {
      throw UserError(cat("a shape in the model has more than ", kMaxRank, " axes"),
                      "use tensors of lower rank");
    }
    dims.push_back(0);
    for (ProtoReader dim(field.bytes()); dim.next();) {
      if (dim.number() == 1) dims.back() = std::max<int64_t>(dim.integer(), -1);
    }
  }
  return dims;
}

Tensor tensor_from_bytes(DType dtype, Dims dims, std::string_view bytes,
                         const std::shared_ptr<const void>& owner) {
  const Tensor borrowed = Tensor::borrow(dtype, std::move(dims), bytes.data(), owner);
  TW_ASSERT(borrowed.bytes() == std::ssize(bytes));
  if (dtype == DType::Bool) {
    Tensor flags = borrowed.clone();
    for (uint8_t& flag : flags.as<uint8_t>()) flag = flag != 0 ? 1 : 0;
    return flags;
  }
  const bool aligned = reinterpret_cast<uintptr_t>(bytes.data()) % byte_size(dtype) == 0;
  return aligned || is_float(dtype) ? borrowed : borrowed.clone();
}

std::optional<Tensor> strings_from_bytes(Dims dims, std::string_view encoded, size_t gap) {
  const int64_t count = element_count(dims);
  if (count > std::ssize(encoded)) return std::nullopt;
  const char* cursor = encoded.data();
  std::vector<uint64_t> lengths(count);
  for (uint64_t& length : lengths) {
    length = protozero::decode_varint(&cursor, encoded.data() + encoded.size());
  }
  size_t position = cursor - encoded.data() + gap;
  std::vector<std::string_view> texts;
  for (const uint64_t length : lengths) {
    if (position > encoded.size() || length > encoded.size() - position) return std::nullopt;
    texts.push_back(encoded.substr(position, length));
    position += length;
  }
  return string_tensor(std::move(dims), texts);
}

Value build_constant(Builder& builder, std::string_view message,
                     const std::shared_ptr<const void>& owner) {
  const TensorProto proto = read_tensor_proto(message);
  const DType dtype = require_dtype(proto.data_type, builder.origin());
  if (!proto.dims || std::ranges::count(*proto.dims, -1) > 0) {
    builder.fail("its shape is not fully known", "the file is damaged: export the model again");
  }
  const Dims& dims = *proto.dims;
  if (!proto.content.empty()) {
    return builder.constant(packed_content(builder, proto, dtype, dims, owner));
  }
  const Tensor values = listed_values(proto, dtype);
  if (values.size() == element_count(dims)) return builder.constant(values.reshaped(dims));
  // As in TensorFlow, values past the end are dropped, and no values at all means zeros.
  return repeat_last(builder, values.size() == 0 ? Tensor::zeros(dtype, {1}) : values, dims);
}

}  // namespace tw::tf
