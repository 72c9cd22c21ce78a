#include "import/onnx/tensor_proto.h"

#include <array>
#include <charconv>
#include <cstring>
#include <filesystem>

#include "base/strings.h"
#include "io/protobuf.h"

namespace tw::onnx {
namespace {

namespace fs = std::filesystem;

/// TensorProto.DataType, from 1 on.
constexpr std::array kElementTypes = {DType::F32,  DType::U8,  DType::I8,   DType::U16,
                                      DType::I16,  DType::I32, DType::I64,  DType::String,
                                      DType::Bool, DType::F16, DType::F64,  DType::U32,
                                      DType::U64,  DType::C64, DType::C128, DType::BF16};

/// Smaller tensors are copied out of the file, which aligns them. A guess.
constexpr int64_t kBorrowFromBytes = 4096;

struct TensorFields {
  std::string_view name;
  Dims dims;
  int64_t element_type = 0;
  std::optional<std::string_view> raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<int64_t> ints;
  std::vector<std::string_view> strings;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external;

  [[nodiscard]] std::string subject() const { return cat("the tensor ", quote(name)); }

  [[noreturn]] void fail(const std::string& problem) const {
    throw UserError(cat(subject(), ' ', problem), "download or export the file again");
  }
};

TensorFields parse_tensor_fields(std::string_view bytes) {
  TensorFields tensor;
  for (ProtoReader field(bytes); field.next();) {
    switch (field.number()) {
      case 1: field.integers(tensor.dims); break;
      case 2: tensor.element_type = field.integer(); break;
      case 4: field.reals32(tensor.floats); break;
      case 5:
      case 7:
      case 11: field.integers(tensor.ints); break;
      case 6: tensor.strings.push_back(field.bytes()); break;
      case 8: tensor.name = field.bytes(); break;
      case 9: tensor.raw = field.bytes(); break;
      case 10: field.reals64(tensor.doubles); break;
      case 13: {
        const std::string_view entry = field.bytes();
        tensor.external[one_field(entry, 1)] = one_field(entry, 2);
        break;
      }
      case 14: tensor.is_external = field.integer() == 1; break;
      default: break;
    }
  }
  return tensor;
}

bool lies_within(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

/// Where a tensor's external data is, with links followed.
std::string external_path(const TensorFields& tensor, std::string_view location,
                          const MappedFile& model) {
  if (!model.has_folder()) {
    throw UserError(cat(tensor.subject(), " keeps its data in ", quote(location),
                        ", and a model given as bytes has no folder"),
                    "load the model by its path, or save it with its weights inside");
  }
  const std::string& model_path = model.path;
  const auto refuse_outside = [&] {
    throw UserError(cat(tensor.subject(), " keeps its data in ", quote(location),
                        ", which is outside the model's folder"),
                    "save the model again, with its weights file beside it");
  };
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.is_absolute() || *relative.begin() == "..") refuse_outside();
  if (location.find('\0') != std::string_view::npos) tensor.fail("names no valid data file");

  std::error_code error;
  const fs::path folder = fs::absolute(model_path, error).parent_path();
  const fs::path real = fs::canonical(folder / relative, error);
  if (error || !fs::is_regular_file(real, error)) {
    throw UserError(cat(tensor.subject(), " keeps its data in ",
                        quote((fs::path(model_path).parent_path() / relative).string()),
                        ", and there is no such file"),
                    "put the weights file beside the model, and load the model by its path");
  }
  // Download caches link the model and its weights into one store, which so counts as its folder.
  if (!lies_within(real, fs::canonical(folder, error)) &&
      !lies_within(real, fs::canonical(model_path, error).parent_path())) {
    refuse_outside();
  }
  return real.string();
}

MappedFile weights_file(const TensorFields& tensor, const ModelFile& model) {
  const auto entry = tensor.external.find("location");
  if (entry == tensor.external.end() || entry->second.empty()) tensor.fail("names no data file");
  return model.weights(entry->second, [&] { return external_path(tensor, entry->second, model); });
}

std::optional<int64_t> external_number(const TensorFields& tensor, std::string_view key) {
  const auto entry = tensor.external.find(key);
  if (entry == tensor.external.end()) return std::nullopt;
  const std::string_view text = entry->second;
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number < 0) {
    tensor.fail(cat("has the invalid data ", key, ' ', quote(text)));
  }
  return number;
}

/// The `needed` bytes of an external tensor, within their file.
MappedFile external_bytes(const TensorFields& tensor, int64_t needed, const ModelFile& model) {
  MappedFile data = weights_file(tensor, model);
  const int64_t offset = external_number(tensor, "offset").value_or(0);
  const int64_t length = external_number(tensor, "length").value_or(0);
  if (length != 0 && length != needed) {
    tensor.fail(cat("needs ", needed, " bytes, but its external data is given as ", length));
  }
  if (std::ssize(data.bytes) - offset < needed) {
    throw UserError(cat(tensor.subject(), " needs ", needed, " bytes",
                        offset > 0 ? cat(" from offset ", offset) : "", ", but the weights file ",
                        quote(data.path), " has ", data.bytes.size()),
                    "download or copy the weights file again");
  }
  data.bytes = data.bytes.substr(offset, needed);
  return data;
}

Tensor copied(DType dtype, const Dims& dims, const void* data) {
  Tensor tensor(dtype, dims);
  if (tensor.size() > 0) std::memcpy(tensor.data(), data, tensor.bytes());
  if (dtype == DType::Bool) {
    for (uint8_t& flag : tensor.as<uint8_t>()) flag = flag != 0 ? 1 : 0;
  }
  return tensor;
}

Tensor from_raw(DType dtype, const Dims& dims, std::string_view bytes, const MappedFile& file) {
  if (dtype == DType::Bool || std::ssize(bytes) < kBorrowFromBytes || !file.owner) {
    return copied(dtype, dims, bytes.data());
  }
  return Tensor::borrow(dtype, dims, bytes.data(), file.owner);
}

Tensor from_lists(const TensorFields& fields, DType dtype, int64_t count) {
  const auto expect = [&](size_t found, int64_t numbers_per_element) {
    if (static_cast<int64_t>(found) == count * numbers_per_element) return;
    fields.fail(cat("has shape ", fields.dims, ", but holds ", found, " values"));
  };
  switch (dtype) {
    case DType::String:
      expect(fields.strings.size(), 1);
      return string_tensor(fields.dims, fields.strings);
    case DType::F32:
    case DType::C64:
      expect(fields.floats.size(), dtype == DType::C64 ? 2 : 1);
      return copied(dtype, fields.dims, fields.floats.data());
    case DType::F64:
    case DType::C128:
      expect(fields.doubles.size(), dtype == DType::C128 ? 2 : 1);
      return copied(dtype, fields.dims, fields.doubles.data());
    default: break;
  }
  // The 16-bit floats are listed as their bits.
  expect(fields.ints.size(), 1);
  Tensor tensor(dtype, fields.dims);
  const int width = byte_size(dtype);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t bits = dtype == DType::Bool ? int64_t{fields.ints[i] != 0} : fields.ints[i];
    std::memcpy(tensor.data() + i * width, &bits, width);
  }
  return tensor;
}

int64_t checked_count(const TensorFields& fields) {
  try {
    return element_count(fields.dims);
  } catch (const UserError& error) {
    throw UserError(cat(fields.subject(), ": ", error.cause()), error.fix());
  }
}

NamedTensor decode_dense(const TensorFields& fields, const ModelFile& file) {
  const std::optional<DType> dtype = dtype_of(fields.element_type);
  if (!dtype) throw unsupported_type(fields.subject(), fields.element_type);
  const int64_t count = checked_count(fields);
  const int64_t needed = count * byte_size(*dtype);
  const std::string name(fields.name);
  const bool has_raw = fields.raw && !fields.raw->empty();
  if (count == 0 || (!fields.is_external && !has_raw)) {
    return {name, from_lists(fields, *dtype, count)};
  }
  if (*dtype == DType::String) fields.fail("holds strings as raw bytes");
  if (fields.is_external) {
    const MappedFile data = external_bytes(fields, needed, file);
    return {name, from_raw(*dtype, fields.dims, data.bytes, data)};
  }
  const std::string_view raw = fields.raw.value_or("");
  if (std::ssize(raw) != needed) fields.fail(cat("needs ", needed, " bytes, but has ", raw.size()));
  return {name, from_raw(*dtype, fields.dims, raw, file)};
}

StoredTensor decode_stored(TensorFields fields, const ModelFile& file) {
  StoredTensor stored{.narrow = narrow_type_of(fields.element_type), .dims = fields.dims};
  if (stored.narrow != nullptr) {
    // Whether raw or listed, its data is that of the uint8 tensor of its bytes.
    constexpr int64_t kUint8 = 2;
    (void)checked_count(fields);
    fields.element_type = kUint8;
    fields.dims = packed_dims(*stored.narrow, fields.dims);
  }
  stored.tensor = decode_dense(fields, file).tensor;
  return stored;
}

NamedTensor decode_sparse(std::string_view bytes, const ModelFile& file) {
  NamedTensor values;
  Tensor indices;
  Dims dims;
  for (ProtoReader field(bytes); field.next();) {
    if (field.number() == 1) values = decode_dense(parse_tensor_fields(field.bytes()), file);
    if (field.number() == 2)
      indices = decode_dense(parse_tensor_fields(field.bytes()), file).tensor;
    if (field.number() == 3) field.integers(dims);
  }
  const auto check = [&](bool valid) {
    if (!valid) TensorFields{.name = values.name}.fail("is not a valid sparse tensor");
  };
  const int64_t count = values.tensor.size();
  // Indices are flat positions, or rows of subscripts.
  const Dims extents = indices.rank() == 2 ? dims : Dims{element_count(dims)};
  check(values.tensor.dtype() != DType::String && indices.size() == count * std::ssize(extents));
  check(count == 0 || is_integer(indices.dtype()));

  Tensor dense = Tensor::zeros(values.tensor.dtype(), dims);
  const int width = byte_size(dense.dtype());
  int64_t next = 0;
  for (int64_t i = 0; i < count; ++i) {
    int64_t position = 0;
    for (const int64_t extent : extents) {
      const int64_t subscript = indices.int_at(next++);
      check(subscript >= 0 && subscript < extent);
      position = position * extent + subscript;
    }
    std::memcpy(dense.data() + position * width, values.tensor.data() + i * width, width);
  }
  return {values.name, dense};
}

void open_weights_of(const TensorMessage& message, const ModelFile& file) {
  constexpr uint32_t kExternalData = 13;
  for (ProtoReader field(message.bytes); field.next();) {
    if (message.sparse && field.number() <= 2) open_weights_of({field.bytes()}, file);
    if (message.sparse || field.number() != kExternalData) continue;
    const TensorFields tensor = parse_tensor_fields(message.bytes);
    if (tensor.is_external) static_cast<void>(weights_file(tensor, file));
    return;
  }
}

void collect_tensors(const GraphProto& graph, std::vector<TensorMessage>& found);

void collect_tensors(const std::vector<Attribute>& attributes, std::vector<TensorMessage>& found) {
  for (const Attribute& attribute : attributes) {
    if (!attribute.tensor.bytes.empty()) found.push_back(attribute.tensor);
    if (attribute.graph) collect_tensors(*attribute.graph, found);
  }
}

void collect_tensors(const GraphProto& graph, std::vector<TensorMessage>& found) {
  for (const auto& [name, tensor] : graph.initializers) found.push_back(tensor);
  for (const NodeProto& node : graph.nodes) collect_tensors(node.attributes, found);
}

}  // namespace

void open_weights_files(const ModelProto& model) {
  std::vector<TensorMessage> tensors;
  collect_tensors(model.graph, tensors);
  for (const auto& [key, function] : model.functions) {
    collect_tensors(function.body, tensors);
    collect_tensors(function.defaults, tensors);
  }
  for (const TensorMessage& tensor : tensors) {
    try {
      read_protobuf(model.file, "an ONNX file", [&] { open_weights_of(tensor, model.file); });
    } catch (const UserError&) {
      continue;
    }
  }
}

std::optional<DType> dtype_of(int64_t element_type) {
  if (element_type < 1 || element_type > std::ssize(kElementTypes)) return std::nullopt;
  return kElementTypes[element_type - 1];
}

UserError unsupported_type(const std::string& subject, int64_t element_type) {
  if (const NarrowType* narrow = narrow_type_of(element_type)) {
    return {cat(subject, " has the element type ", narrow->name, ", which is not supported there"),
            "use a wider type there, and convert with Cast, QuantizeLinear or DequantizeLinear"};
  }
  return {cat(subject, " has the element type number ", element_type, ", which is not supported"),
          "export the model with another type"};
}

StoredTensor decode_tensor(const TensorMessage& message, const ModelFile& file) {
  return read_protobuf(file, "an ONNX file", [&] {
    if (!message.sparse) return decode_stored(parse_tensor_fields(message.bytes), file);
    const Tensor tensor = decode_sparse(message.bytes, file).tensor;
    return StoredTensor{.tensor = tensor, .dims = tensor.dims()};
  });
}

NamedTensor read_tensor_file(const MappedFile& file) {
  const auto read = [&] { return parse_tensor_fields(file.bytes); };
  const TensorFields fields = read_protobuf(file, "an ONNX tensor", read);
  if (fields.element_type == 0) {
    throw UserError(cat(quote(file.path), " is not an ONNX tensor: it has no element type"),
                    "save it with onnx.save_tensor, or as .npy");
  }
  return decode_dense(fields, ModelFile(file));
}

}  // namespace tw::onnx
