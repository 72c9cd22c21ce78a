#include "config/sections.h"

#include <algorithm>

#include "io/encoding.h"
#include "io/mapped_file.h"

namespace tw {
namespace {

std::string with_plain_line_ends(const std::string& text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') plain += text[i] == '\r' ? '\n' : text[i];
  }
  return plain;
}

SourceText read_operator_file(const Setting& name) {
  if (name.text.find('{') != std::string::npos &&
      name.text.find("operator ") != std::string::npos) {
    throw UserError("an operator's text stands where a file's name is expected",
                    "give it as the key 'source' of a table");
  }
  const std::string path = name.as_path();
  return {path, with_plain_line_ends(decode_text(map_file(path).bytes))};
}

void add_operator_table(const Setting& table, custom::Catalog& catalog) {
  const std::vector<std::string> keys = {"file", "source", "nodes"};
  for (const Setting& entry : table.as_keywords()) {
    if (std::ranges::count(keys, entry.key) == 0) entry.refuse_key(keys);
  }
  std::vector<std::string> globs;
  if (const Setting* nodes = table.find("nodes")) {
    for (const Setting& glob : nodes->as_list()) globs.push_back(glob.as_text());
    if (globs.empty()) nodes->refuse_value("name a node, or leave it out to mean all of them");
  }
  const Setting* file = table.find("file");
  const Setting* source = table.find("source");
  if ((file == nullptr) == (source == nullptr))
    table.refuse_value("give it either 'file' or 'source'");
  catalog.add(file != nullptr ? read_operator_file(*file)
                              : SourceText{"<source>", with_plain_line_ends(source->as_text())},
              std::move(globs));
}

}  // namespace

custom::Catalog read_operators(const Setting& value) {
  custom::Catalog catalog;
  for (const Setting& item : value.as_list()) {
    if (item.kind == Setting::Kind::Table) {
      add_operator_table(item, catalog);
    } else {
      catalog.add(read_operator_file(item), {});
    }
  }
  return catalog;
}

}  // namespace tw
