#include "io/protobuf.h"

#include <cstring>

#include "base/error.h"

namespace tw {
namespace {

using WireType = protozero::pbf_wire_type;

template <typename Real>
void append_packed_reals(std::string_view packed, std::vector<Real>& out) {
  if (packed.size() % sizeof(Real) != 0) throw protozero::invalid_length_exception();
  if (packed.empty()) return;
  const size_t start = out.size();
  out.resize(start + packed.size() / sizeof(Real));
  std::memcpy(&out[start], packed.data(), packed.size());
}

/// Whether the outermost message stops before its last field does.
bool ends_inside_field(std::string_view message) {
  try {
    for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();)
      reader.skip();
  } catch (const protozero::end_of_buffer_exception&) {
    return true;
  } catch (const protozero::exception&) {
    return false;
  }
  return false;
}

}  // namespace

bool ProtoReader::next() {
  if (unread_) reader_.skip();
  unread_ = reader_.next();
  return unread_;
}

bool ProtoReader::holds_integer() const { return reader_.wire_type() == WireType::varint; }
bool ProtoReader::holds_bytes() const { return reader_.wire_type() == WireType::length_delimited; }

void ProtoReader::consume(WireType type) {
  TW_ASSERT(unread_, "a field is read once");
  if (reader_.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception();
  unread_ = false;
}

int64_t ProtoReader::integer() {
  consume(WireType::varint);
  return reader_.get_int64();
}

float ProtoReader::real32() {
  consume(WireType::fixed32);
  return reader_.get_float();
}

double ProtoReader::real64() {
  consume(WireType::fixed64);
  return reader_.get_double();
}

std::string_view ProtoReader::bytes() {
  consume(WireType::length_delimited);
  const protozero::data_view view = reader_.get_view();
  return {view.data(), view.size()};
}

void ProtoReader::integers(std::vector<int64_t>& out) {
  if (!holds_bytes()) return out.push_back(integer());
  const std::string_view packed = bytes();
  const char* const end = packed.data() + packed.size();
  for (const char* cursor = packed.data(); cursor != end;) {
    out.push_back(static_cast<int64_t>(protozero::decode_varint(&cursor, end)));
  }
}

void ProtoReader::reals32(std::vector<float>& out) {
  if (holds_bytes()) return append_packed_reals(bytes(), out);
  out.push_back(real32());
}

void ProtoReader::reals64(std::vector<double>& out) {
  if (holds_bytes()) return append_packed_reals(bytes(), out);
  out.push_back(real64());
}

std::vector<std::string_view> all_fields(std::string_view message, uint32_t number) {
  std::vector<std::string_view> found;
  for (ProtoReader field(message); field.next();) {
    if (field.number() == number) found.push_back(field.bytes());
  }
  return found;
}

std::string_view one_field(std::string_view message, uint32_t number) {
  std::string_view found;
  for (ProtoReader field(message); field.next();) {
    if (field.number() == number) found = field.bytes();
  }
  return found;
}

void refuse_protobuf(const MappedFile& file, std::string_view format) {
  if (ends_inside_field(file.bytes)) {
    throw UserError(
        cat(quote(file.path), " is cut short: it ends in the middle of a record, after ",
            file.bytes.size(), " bytes"),
        "download or copy the file again");
  }
  throw UserError(cat(quote(file.path), " is damaged, or is not ", format),
                  "check that this is the model file, and download or export it again");
}

}  // namespace tw
