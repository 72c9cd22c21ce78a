#include <algorithm>

#include "base/error.h"
#include "io/encoding.h"
#include "io/mapped_file.h"
#include "io/setting.h"

namespace tw {
namespace {

/// toml++ 3.3 meets some malformed keys with an assertion, not an error.
struct MalformedToml {};

constexpr void expect_in_toml(bool condition) {
  if (!condition) throw MalformedToml();
}

}  // namespace
}  // namespace tw

#undef NDEBUG
#define TOML_ASSERT(condition) ::tw::expect_in_toml(static_cast<bool>(condition))
#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

namespace tw {
namespace {

constexpr const char* kTomlAdvice = "write TOML, as in device = \"cpu\"; see docs/configuration.md";

std::string line_in(const std::string& path, int64_t line) {
  return cat(quote(path), " line ", line);
}

std::vector<std::string_view> toml_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  for (size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find('\n');
    lines.push_back(text.substr(0, end));
  }
  return lines;
}

/// The parser recurses on the parts of a dotted key, without a limit of its own.
void check_key_depth(const std::string& path, std::span<const std::string_view> lines) {
  constexpr int kMostDots = 1000;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (std::ranges::count(lines[i], '.') > kMostDots)
      throw UserError(line_in(path, std::ssize(lines.first(i + 1))) + " is too long", "split it");
  }
}

/// The first line by which the parser gives up with MalformedToml.
int64_t malformed_line(std::string_view text, std::span<const std::string_view> lines) {
  const auto comes_before = [&](std::string_view line) {
    try {
      static_cast<void>(toml::parse(text.substr(0, line.data() + line.size() + 1 - text.data())));
    } catch (const MalformedToml&) {
      return false;
    } catch (const toml::parse_error&) {
      return true;
    }
    return true;
  };
  return std::ranges::partition_point(lines, comes_before) - lines.begin() + 1;
}

Setting to_setting(const toml::node& node, std::string_view key, const std::string& path,
                   int depth) {
  Setting setting{.key = std::string(key),
                  .where = line_in(path, node.source().begin.line),
                  .folder = path.substr(0, path.rfind('/') + 1)};
  if (depth > Setting::kDeepest) throw UserError(setting.where + " nests too deeply", kTomlAdvice);
  const auto set = [&](Setting::Kind kind, std::string text, int64_t number = 0) {
    setting.kind = kind;
    setting.text = std::move(text);
    setting.number = number;
  };
  if (const auto* table = node.as_table()) {
    std::vector<std::pair<const toml::key*, const toml::node*>> entries;
    for (const auto& [name, value] : *table) entries.emplace_back(&name, &value);
    std::ranges::sort(entries, [](const auto& a, const auto& b) {
      return a.first->source().begin < b.first->source().begin;
    });
    for (const auto& [name, value] : entries)
      setting.items.push_back(to_setting(*value, name->str(), path, depth + 1));
  } else if (const auto* array = node.as_array()) {
    setting.kind = Setting::Kind::List;
    for (const toml::node& item : *array)
      setting.items.push_back(to_setting(item, key, path, depth + 1));
  } else if (const auto* text = node.as_string()) {
    set(Setting::Kind::Text, text->get());
  } else if (const auto* integer = node.as_integer()) {
    set(Setting::Kind::Integer, cat(integer->get()), integer->get());
  } else if (const auto* real = node.as_floating_point()) {
    const std::string digits = cat(real->get());
    const bool looks_whole = digits.find_first_not_of("-0123456789") == std::string::npos;
    set(Setting::Kind::Real, looks_whole ? digits + ".0" : digits);
  } else if (const auto* flag = node.as_boolean()) {
    set(Setting::Kind::Flag, flag->get() ? "true" : "false", flag->get() ? 1 : 0);
  } else {
    set(Setting::Kind::Other, "a date or time");
  }
  return setting;
}

}  // namespace

Setting read_toml(const std::string& path) {
  return parse_toml(decode_text(map_file(path).bytes), path);
}

Setting parse_toml(const std::string& text, const std::string& path) {
  const std::vector<std::string_view> lines = toml_lines(text);
  check_key_depth(path, lines);
  try {
    return to_setting(toml::parse(text), "", path, 0);
  } catch (const toml::parse_error& error) {
    const toml::source_position at = error.source().begin;
    throw UserError(cat(line_in(path, at.line), ", column ", at.column, ": ", error.description()),
                    kTomlAdvice);
  } catch (const MalformedToml&) {
    throw UserError(line_in(path, malformed_line(text, lines)) + " is malformed", kTomlAdvice);
  }
}

}  // namespace tw
