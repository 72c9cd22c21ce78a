#include "io/csv_records.h"

#include <algorithm>
#include <array>

#include "io/encoding.h"

namespace tw {

bool CsvRecords::next() {
  bool filled = false;
  // Old Windows programs end a file with Ctrl-Z.
  while (!filled && !rest_.empty() && rest_ != "\x1a") {
    cells_.clear();
    line_ = next_line_++;
    well_formed_ = true;
    filled = read_cell();
    while (rest_.starts_with(separator_)) {
      rest_.remove_prefix(1);
      filled |= read_cell();
    }
    if (rest_.starts_with('\r')) rest_.remove_prefix(1);
    if (rest_.starts_with('\n')) rest_.remove_prefix(1);
  }
  return filled;
}

bool CsvRecords::read_cell() {
  skip_spaces();
  std::string& cell = cells_.emplace_back();
  const bool quoted = rest_.starts_with('"');
  if (quoted) read_quoted(cell);
  const std::array<char, 3> ends = {separator_, '\r', '\n'};
  const std::string_view bare = rest_.substr(0, rest_.find_first_of(ends.data(), 0, ends.size()));
  rest_.remove_prefix(bare.size());
  if (quoted && !trimmed(bare).empty()) well_formed_ = false;
  cell += trimmed(bare);
  return quoted || !cell.empty();
}

void CsvRecords::read_quoted(std::string& cell) {
  while (true) {
    rest_.remove_prefix(1);
    const std::string_view piece = rest_.substr(0, rest_.find('"'));
    cell += piece;
    next_line_ += std::ranges::count(piece, '\n');
    rest_.remove_prefix(piece.size());
    if (rest_.empty()) {
      well_formed_ = false;
      return;
    }
    rest_.remove_prefix(1);
    if (!rest_.starts_with('"')) return;
    cell += '"';
  }
}

void CsvRecords::skip_spaces() {
  rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(' ')));
}

}  // namespace tw
