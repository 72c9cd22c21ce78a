#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace tw {

/// A value in a configuration, whether that came from a file, a dictionary or a flag. The
/// accessors throw a UserError that says where the value stands and what was expected.
struct Setting {
  /// A Word follows a flag, and so may be a text or a number.
  enum class Kind : uint8_t { Flag, Integer, Real, Text, Word, List, Table, Other };
  static constexpr int kDeepest = 16;

  Kind kind = Kind::Table;
  std::string key;     ///< The items of a list have the list's.
  std::string where;   ///< As in `'rules.toml' line 3`. Empty for a flag or a keyword.
  std::string folder;  ///< What goes in front of a relative path.
  std::string text;    ///< Of a Text. Of other single values, how they are written.
  int64_t number = 0;  ///< Of an Integer or a Flag.
  std::vector<Setting> items;

  [[nodiscard]] bool as_flag() const;
  [[nodiscard]] int64_t as_integer(int64_t least, int64_t most) const;
  /// A positive number of bytes, or a text such as `16MB`. KB, MB and GB are powers of 1,024.
  [[nodiscard]] int64_t as_bytes() const;
  /// Never empty.
  [[nodiscard]] const std::string& as_text() const;
  [[nodiscard]] std::string as_path() const;
  /// Any other value counts as a list of one.
  [[nodiscard]] std::span<const Setting> as_list() const;
  [[nodiscard]] std::span<const Setting> as_table() const;
  /// A table in which no two keys have one `plain_key`.
  [[nodiscard]] std::span<const Setting> as_keywords() const;

  /// A table's entry with this `plain_key`, or null.
  [[nodiscard]] const Setting* find(const std::string& name) const;
  void erase(const std::string& name);

  /// The key with `_` for `-`, so that it may be spelled as its flag is.
  [[nodiscard]] std::string plain_key() const;

  [[noreturn]] void refuse_value(const std::string& fix) const;
  /// Suggests the nearest of `known`. `advice` is added to that.
  [[noreturn]] void refuse_key(std::span<const std::string> known,
                               const std::string& advice = "") const;
};

/// The file's top table, with entries in the order they are written. Throws UserError.
[[nodiscard]] Setting read_toml(const std::string& path);
/// The same for a text. Errors name it as `path`, and its own paths start from that one's folder.
[[nodiscard]] Setting parse_toml(const std::string& text, const std::string& path);

}  // namespace tw
