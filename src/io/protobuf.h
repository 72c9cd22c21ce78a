#pragma once

#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <vector>

#include "io/mapped_file.h"

namespace tw {

/// Walks the fields of one message in protobuf's wire format. Unlike protozero's own reader, it
/// treats a field of the wrong wire type as bad input. Use it inside `read_protobuf`.
///
///     for (ProtoReader field(bytes); field.next();) {
///       if (field.number() == 1) name = field.bytes();
///     }
class ProtoReader {
 public:
  explicit ProtoReader(std::string_view message) : reader_(message.data(), message.size()) {}

  /// Moves to the next field, past the current one if that was not read.
  [[nodiscard]] bool next();
  [[nodiscard]] uint32_t number() const { return reader_.tag(); }
  [[nodiscard]] bool holds_integer() const;
  [[nodiscard]] bool holds_bytes() const;

  /// Any varint: int32, int64, uint64, bool or enum.
  int64_t integer();
  float real32();
  double real64();
  /// A string, bytes or a nested message.
  std::string_view bytes();

  // Append one occurrence of a repeated field, packed or not.
  void integers(std::vector<int64_t>& out);
  void reals32(std::vector<float>& out);
  void reals64(std::vector<double>& out);

 private:
  void consume(protozero::pbf_wire_type type);

  protozero::pbf_reader reader_;
  bool unread_ = false;
};

/// Every occurrence of a string or message field, and the last one, which is empty if there is
/// none.
[[nodiscard]] std::vector<std::string_view> all_fields(std::string_view message, uint32_t number);
[[nodiscard]] std::string_view one_field(std::string_view message, uint32_t number);

/// Throws a UserError that names `file` and says whether it is cut short or damaged. `format` is
/// what it should have been, as in `a TensorFlow model`.
[[noreturn]] void refuse_protobuf(const MappedFile& file, std::string_view format);

/// Returns `read()`, and turns malformed wire data into that error.
template <typename Read>
auto read_protobuf(const MappedFile& file, std::string_view format, Read read) {
  try {
    return read();
  } catch (const protozero::exception&) {
    refuse_protobuf(file, format);
  }
}

}  // namespace tw
