#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tw {

/// Splits delimited text into records, after RFC 4180. Lines end in LF, CRLF or CR. Cells lose the
/// spaces around them unless those are in quotes. Records with nothing in any cell are skipped.
class CsvRecords {
 public:
  /// A space as `separator` stands for any run of spaces.
  CsvRecords(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  /// Moves to the next record, if there is one.
  [[nodiscard]] bool next();

  [[nodiscard]] const std::vector<std::string>& cells() const { return cells_; }
  [[nodiscard]] char separator() const { return separator_; }
  /// Where the record starts, counting from 1.
  [[nodiscard]] int64_t line() const { return line_; }
  /// False if a quote is never closed, or text follows a closing quote.
  [[nodiscard]] bool well_formed() const { return well_formed_; }

 private:
  /// Returns whether the cell has text or quotes.
  bool read_cell();
  void read_quoted(std::string& cell);
  void skip_spaces();

  std::string_view rest_;
  char separator_;
  std::vector<std::string> cells_;
  int64_t line_ = 0;
  int64_t next_line_ = 1;
  bool well_formed_ = true;
};

}  // namespace tw
