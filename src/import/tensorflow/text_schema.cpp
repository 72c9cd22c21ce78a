// The fields of TensorFlow's messages that graph_def.cpp and tensor_proto.cpp read. Messages that
// people edit by hand list their other fields too, so that a misspelled one is refused.

#include "import/tensorflow/text_schema.h"

#include <array>
#include <deque>

#include "base/text.h"
#include "io/protobuf_text.h"

namespace tw::tf {
namespace {

/// The DataType enumeration, from 0 on.
// clang-format off
constexpr auto kDataTypeNames = std::to_array<std::string_view>({
    "INVALID", "FLOAT", "DOUBLE", "INT32", "UINT8", "INT16", "INT8", "STRING", "COMPLEX64", "INT64",
    "BOOL", "QINT8", "QUINT8", "QINT32", "BFLOAT16", "QINT16", "QUINT16", "UINT16", "COMPLEX128",
    "HALF", "RESOURCE", "VARIANT", "UINT32", "UINT64", "FLOAT8_E5M2", "FLOAT8_E4M3FN",
    "FLOAT8_E4M3FNUZ", "FLOAT8_E4M3B11FNUZ", "FLOAT8_E5M2FNUZ", "INT4", "UINT4",
});
// clang-format on

TextField int_field(uint32_t number) { return {number, TextField::Type::Integer}; }
TextField float_field(uint32_t number) { return {number, TextField::Type::Float}; }
TextField double_field(uint32_t number) { return {number, TextField::Type::Double}; }
TextField bytes_field(uint32_t number) { return {number, TextField::Type::Bytes}; }
TextField message_field(uint32_t number, const TextMessage& message) {
  return {number, TextField::Type::Message, &message};
}

class TextSchema {
 public:
  TextSchema() {
    int64_t number = 0;
    for (const std::string_view name : kDataTypeNames) {
      data_types_[cat("DT_", name)] = number;
      data_types_[cat("DT_", name, "_REF")] = 100 + number++;
    }
    const TextMessage& dim = closed({{"size", int_field(1)}, {"name", {}}});
    const TextMessage& shape =
        closed({{"dim", message_field(2, dim)}, {"unknown_rank", int_field(3)}});
    const TextMessage& graph = graph_def(shape);
    const TextMessage& meta = meta_graph_def(graph, shape);

    // The three kinds of file share no field's name, so one root reads them all.
    root_.fields = graph.fields;
    root_.fields.insert(meta.fields.begin(), meta.fields.end());
    root_.fields["saved_model_schema_version"] = int_field(1);
    root_.fields["meta_graphs"] = message_field(2, meta);
  }

  [[nodiscard]] const TextMessage& root() const { return root_; }

 private:
  using Fields = std::map<std::string_view, TextField>;

  const TextMessage& closed(Fields fields) {
    return messages_.emplace_back(TextMessage{std::move(fields), false});
  }
  const TextMessage& open(Fields fields) {
    return messages_.emplace_back(TextMessage{std::move(fields), true});
  }
  TextField map_field(uint32_t number, TextField value) {
    return message_field(number, closed({{"key", bytes_field(1)}, {"value", value}}));
  }
  [[nodiscard]] TextField type_field(uint32_t number) const {
    return {.number = number, .type = TextField::Type::Integer, .names = &data_types_};
  }

  const TextMessage& attr_value(const TextMessage& shape) {
    const TextMessage& tensor = closed({{"dtype", type_field(1)},
                                        {"tensor_shape", message_field(2, shape)},
                                        {"version_number", {}},
                                        {"tensor_content", bytes_field(4)},
                                        {"float_val", float_field(5)},
                                        {"double_val", double_field(6)},
                                        {"int_val", int_field(7)},
                                        {"string_val", bytes_field(8)},
                                        {"scomplex_val", float_field(9)},
                                        {"int64_val", int_field(10)},
                                        {"bool_val", int_field(11)},
                                        {"dcomplex_val", double_field(12)},
                                        {"half_val", int_field(13)},
                                        {"resource_handle_val", {}},
                                        {"variant_val", {}},
                                        {"uint32_val", int_field(16)},
                                        {"uint64_val", int_field(17)},
                                        {"float8_val", {}}});
    const TextMessage& function = closed({{"name", bytes_field(1)}, {"attr", {}}});
    Fields fields = {{"s", bytes_field(2)},
                     {"i", int_field(3)},
                     {"f", float_field(4)},
                     {"b", int_field(5)},
                     {"type", type_field(6)},
                     {"shape", message_field(7, shape)},
                     {"tensor", message_field(8, tensor)},
                     {"func", message_field(9, function)}};
    const TextMessage& list = closed(fields);
    fields["list"] = message_field(1, list);
    fields["placeholder"] = bytes_field(9);
    fields["func"] = message_field(10, function);
    return closed(std::move(fields));
  }

  const TextMessage& graph_def(const TextMessage& shape) {
    const TextMessage& node = closed({{"name", bytes_field(1)},
                                      {"op", bytes_field(2)},
                                      {"input", bytes_field(3)},
                                      {"device", {}},
                                      {"attr", map_field(5, message_field(2, attr_value(shape)))},
                                      {"experimental_debug_info", {}},
                                      {"experimental_type", {}}});
    const TextMessage& argument = open({{"name", bytes_field(1)}});
    const TextMessage& signature = open({{"name", bytes_field(1)},
                                         {"input_arg", message_field(2, argument)},
                                         {"output_arg", message_field(3, argument)}});
    const TextMessage& function = open({{"signature", message_field(1, signature)},
                                        {"node_def", message_field(3, node)},
                                        {"ret", map_field(4, bytes_field(2))},
                                        {"control_ret", map_field(6, bytes_field(2))}});
    return closed({{"node", message_field(1, node)},
                   {"library", message_field(2, open({{"function", message_field(1, function)}}))},
                   {"version", {}},
                   {"versions", message_field(4, open({{"producer", int_field(1)}}))},
                   {"debug_info", {}}});
  }

  const TextMessage& meta_graph_def(const TextMessage& graph, const TextMessage& shape) {
    const TextMessage& info = open({{"name", bytes_field(1)},
                                    {"dtype", type_field(2)},
                                    {"tensor_shape", message_field(3, shape)}});
    const TextMessage& signature = open({{"inputs", map_field(1, message_field(2, info))},
                                         {"outputs", map_field(2, message_field(2, info))}});
    const TextMessage& asset =
        open({{"tensor_info", message_field(1, info)}, {"filename", bytes_field(2)}});
    const TextMessage& any =
        open({{"value", bytes_field(2)},
              {"type.googleapis.com/tensorflow.AssetFileDef", message_field(2, asset)}});
    const TextMessage& collection =
        open({{"node_list", message_field(1, open({{"value", bytes_field(1)}}))},
              {"any_list", message_field(5, open({{"value", message_field(1, any)}}))}});
    const TextMessage& saver =
        open({{"filename_tensor_name", bytes_field(1)}, {"restore_op_name", bytes_field(3)}});
    return open({{"meta_info_def", message_field(1, open({{"tags", bytes_field(4)}}))},
                 {"graph_def", message_field(2, graph)},
                 {"saver_def", message_field(3, saver)},
                 {"collection_def", map_field(4, message_field(2, collection))},
                 {"signature_def", map_field(5, message_field(2, signature))},
                 {"asset_file_def", message_field(6, asset)},
                 {"object_graph_def", {}}});
  }

  TextEnum data_types_;
  std::deque<TextMessage> messages_;
  TextMessage root_;
};

}  // namespace

std::string text_to_wire_format(const MappedFile& file) {
  static const TextSchema schema;
  return text_to_wire(file, schema.root());
}

}  // namespace tw::tf
