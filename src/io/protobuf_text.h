#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "io/mapped_file.h"

namespace tw {

struct TextMessage;
using TextEnum = std::map<std::string, int64_t, std::less<>>;

/// How to encode one field of a message.
struct TextField {
  enum class Type : uint8_t { Ignored, Integer, Float, Double, Bytes, Message };

  uint32_t number = 0;
  Type type = Type::Ignored;
  const TextMessage* message = nullptr;
  /// The names of an Integer that is an enum. `true` and `false` need none.
  const TextEnum* names = nullptr;
};

struct TextMessage {
  std::map<std::string_view, TextField> fields;
  /// Whether other fields are passed over. If not, they are refused as misspelled.
  bool is_open = false;
};

/// Converts a message from protobuf's text format to its wire format, so that one reader serves
/// both. Throws UserError, with the line and column, for bad syntax or nesting past 100 levels.
[[nodiscard]] std::string text_to_wire(const MappedFile& file, const TextMessage& root);

}  // namespace tw
