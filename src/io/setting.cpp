#include "io/setting.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <set>

#include "base/error.h"
#include "base/spelling.h"

namespace tw {
namespace {

std::string place_of_setting(const Setting& setting) {
  return setting.where.empty() ? "" : setting.where + ": ";
}

}  // namespace

bool Setting::as_flag() const {
  if (kind != Kind::Flag) refuse_value("give true or false, without quotes");
  return number != 0;
}

int64_t Setting::as_integer(int64_t least, int64_t most) const {
  int64_t value = number;
  bool whole = kind == Kind::Integer;
  if (kind == Kind::Word) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    whole = error == std::errc() && end == text.data() + text.size();
  }
  if (!whole || value < least || value > most) {
    refuse_value(cat("give a whole number from ", least, " to ", most,
                     kind == Kind::Text ? ", without quotes" : ""));
  }
  return value;
}

int64_t Setting::as_bytes() const {
  constexpr double kMostBytes = 0x1p50;
  const char* const advice = "give a size such as 16MB, 512KB or 1.5GB";
  if (kind != Kind::Integer && kind != Kind::Text && kind != Kind::Word) refuse_value(advice);
  auto bytes = static_cast<double>(number);
  if (kind != Kind::Integer) {
    std::string unit = std::from_chars(text.data(), text.data() + text.size(), bytes).ptr;
    std::erase(unit, ' ');
    for (char& letter : unit)
      letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
    const size_t power = unit.empty() ? std::string::npos : std::string_view("KMG").find(unit[0]);
    if (power != std::string::npos) {
      bytes *= static_cast<double>(int64_t{1024} << (10 * power));
      unit.erase(0, unit.ends_with("IB") ? 2 : 1);
    }
    if (!unit.empty() && unit != "B") refuse_value(advice);
  }
  if (!(bytes >= 1 && bytes <= kMostBytes)) refuse_value(advice);
  return static_cast<int64_t>(bytes);
}

const std::string& Setting::as_text() const {
  if ((kind != Kind::Text && kind != Kind::Word) || text.empty() ||
      text.find('\0') != std::string::npos)
    refuse_value("give a name in quotes");
  return text;
}

std::string Setting::as_path() const {
  return folder.empty() || as_text().starts_with('/') ? as_text() : folder + text;
}

std::span<const Setting> Setting::as_list() const {
  return kind == Kind::List ? std::span(items) : std::span(this, 1);
}

std::span<const Setting> Setting::as_table() const {
  if (kind != Kind::Table) refuse_value("give a table of keys and values");
  return items;
}

std::span<const Setting> Setting::as_keywords() const {
  std::set<std::string> seen;
  for (const Setting& entry : as_table()) {
    if (seen.insert(entry.plain_key()).second) continue;
    throw UserError(cat(place_of_setting(entry), quote(entry.key), " is given twice"),
                    "give it once");
  }
  return items;
}

const Setting* Setting::find(const std::string& name) const {
  const auto found = std::ranges::find(items, name, &Setting::plain_key);
  return kind != Kind::Table || found == items.end() ? nullptr : &*found;
}

void Setting::erase(const std::string& name) {
  std::erase_if(items, [&](const Setting& entry) { return entry.plain_key() == name; });
}

std::string Setting::plain_key() const {
  std::string plain = key;
  std::ranges::replace(plain, '-', '_');
  return plain;
}

void Setting::refuse_value(const std::string& fix) const {
  std::string shown = kind == Kind::Text || kind == Kind::Word ? quote(text) : text;
  if (kind == Kind::List || kind == Kind::Table)
    shown = kind == Kind::List ? "this list" : "a table";
  throw UserError(
      cat(place_of_setting(*this), kind == Kind::Word ? key : quote(key), " cannot be ", shown),
      fix);
}

void Setting::refuse_key(std::span<const std::string> known, const std::string& advice) const {
  throw UserError(cat(place_of_setting(*this), "unknown key ", quote(key)),
                  cat("the nearest known key is ", quote(nearest_word(plain_key(), known)),
                      advice.empty() ? "" : "; ", advice));
}

}  // namespace tw
