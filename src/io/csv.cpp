#include "io/csv.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "base/error.h"
#include "io/csv_records.h"
#include "io/encoding.h"
#include "io/literals.h"

namespace tw {
namespace {

constexpr std::string_view kSeparators = ",;\t| ";
constexpr std::string_view kDigits = "0123456789";
constexpr int kLongestTitle = 50;  ///< In lines. A guess.
constexpr size_t kNotFound = std::string_view::npos;

/// What a header cell says: which input, and for a numbered column, which of its values.
struct ColumnLabel {
  size_t input = 0;
  int64_t number = -1;
};

/// Matches header cells to inputs. Case is ignored where that leaves one candidate.
class ColumnLabels {
 public:
  explicit ColumnLabels(std::span<const TensorHint> hints) {
    for (size_t i = 0; i < hints.size(); ++i) {
      exact_.emplace(hints[i].name, i);
      exact_.emplace(hints[i].name + ":0", i);
      folded_.emplace(folded(hints[i].name), i);
    }
  }

  [[nodiscard]] std::optional<ColumnLabel> read(std::string_view cell) const {
    // numpy.savetxt writes its header as a comment.
    cell = trimmed(cell.substr(cell.starts_with('#') ? 1 : 0));
    if (const auto input = input_named(cell)) return ColumnLabel{*input};
    if (cell.ends_with(']')) cell.remove_suffix(1);
    const size_t digits = cell.find_last_not_of(kDigits) + 1;
    int64_t number = -1;
    std::from_chars(cell.data() + digits, cell.data() + cell.size(), number);
    if (number < 0 || digits == 0) return std::nullopt;
    auto input = input_named(cell.substr(0, digits));
    if (!input && std::string_view("[_. ").find(cell[digits - 1]) != kNotFound) {
      input = input_named(cell.substr(0, digits - 1));
    }
    return input ? std::optional(ColumnLabel{*input, number}) : std::nullopt;
  }

 private:
  static std::string folded(std::string_view name) {
    std::string result = lowered(name);
    std::ranges::replace(result, ' ', '_');
    return result;
  }

  [[nodiscard]] std::optional<size_t> input_named(std::string_view name) const {
    if (const auto found = exact_.find(name); found != exact_.end()) return found->second;
    const std::string key = folded(name);
    return folded_.count(key) == 1 ? std::optional(folded_.find(key)->second) : std::nullopt;
  }

  std::map<std::string, size_t, std::less<>> exact_;
  std::multimap<std::string, size_t> folded_;
};

/// Decides for a whole file whether a comma in a number is its decimal mark.
class DecimalMarks {
 public:
  /// Returns `token` with a decimal point.
  std::string normalize(std::string_view token, int64_t line) {
    std::string text(token);
    const size_t mark = token.find_first_of(",.");
    if (mark == kNotFound || mark != token.find_last_of(",.")) return text;
    text[mark] = '.';
    if (!is_literal(text)) return std::string(token);
    const std::string place = cat(quote(token), " on line ", line);
    if (token[mark] == '.') {
      if (point_.empty()) point_ = place;
    } else if (!could_group_thousands(token, mark)) {
      comma_is_proved_ = true;
    }
    if (token[mark] == ',' && comma_.empty()) comma_ = place;
    return text;
  }

  void refuse_if_ambiguous() const {
    constexpr const char* kFix = "write numbers with a decimal point and no thousands separator";
    if (comma_.empty()) return;
    if (!point_.empty()) {
      throw UserError(cat("numbers have both commas (", comma_, ") and points (", point_, ")"),
                      kFix);
    }
    if (!comma_is_proved_) {
      throw UserError(cat("the comma in ", comma_, " may mark decimals or thousands"), kFix);
    }
  }

  static bool could_group_thousands(std::string_view token, size_t mark) {
    const size_t first = token.find_first_of(kDigits);
    return first < mark && mark - first <= 3 && token[first] != '0' && token.size() - mark == 4 &&
           token.find_first_not_of(kDigits, mark + 1) == kNotFound;
  }

 private:
  std::string comma_;
  std::string point_;
  bool comma_is_proved_ = false;
};

/// The values of one input, as its rows arrive.
struct CsvInput {
  TensorHint hint;
  std::vector<size_t> columns;
  Literals literals;
  int64_t width = -1;  ///< Values a row.
};

/// The values that a row must have, if the model says.
std::optional<int64_t> expected_width(const TensorHint& hint) {
  if (!hint.dims) return std::nullopt;
  const auto inner = std::span(*hint.dims).subspan(hint.dims->empty() ? 0 : 1);
  if (std::ranges::count(inner, -1) > 0) return std::nullopt;
  return element_count(inner);
}

Dims shape_of_rows(const TensorHint& hint, int64_t rows, int64_t width) {
  const Dims flat = width == 1 ? Dims{rows} : Dims{rows, width};
  if (!hint.dims) return flat;
  if (hint.dims->empty()) return rows * width == 1 ? Dims{} : flat;
  Dims dims = *hint.dims;
  dims[0] = 1;
  const auto open = std::ranges::find(dims, -1);
  if (std::ranges::count(dims, -1) > 1) {
    throw UserError(cat("a table cannot show the open sizes of ", quote(hint.name)),
                    "fix them with --shape, or save the inputs as .npz or JSON");
  }
  if (open != dims.end()) {
    *open = 1;
    *open = width / std::max<int64_t>(element_count(dims), 1);
  }
  if (element_count(dims) != width) return flat;
  dims[0] = rows;
  return dims;
}

class CsvReader {
 public:
  CsvReader(std::string_view text, std::span<const TensorHint> hints, const NoticeSink& notice)
      : text_(text), hints_(hints), notice_(notice), labels_(hints), records_(text, ',') {}

  std::vector<NamedTensor> read() {
    if (find_header()) {
      assign_named_columns();
    } else if (hints_.size() == 1 && hints_[0].dtype != DType::String) {
      assign_all_columns();
    } else {
      fail_without_header();
    }
    int64_t rows = 0;
    while (records_.next()) {
      const bool is_comment = records_.cells().size() == 1 && header_.size() > 1 &&
                              records_.cells()[0].starts_with('#');
      if (is_comment || (has_header_ && records_.cells() == header_)) continue;
      read_row();
      ++rows;
    }
    if (rows == 0)
      throw UserError("there are no rows below the header", "add a row for each sample");
    marks_.refuse_if_ambiguous();
    std::vector<NamedTensor> tensors;
    for (const CsvInput& input : inputs_) {
      tensors.push_back(
          {input.hint.name, input.literals.finish(shape_of_rows(input.hint, rows, input.width))});
    }
    return tensors;
  }

 private:
  [[noreturn]] void fail_without_header() const {
    std::string names;
    for (const TensorHint& hint : hints_.first(std::min<size_t>(hints_.size(), 8))) {
      names += cat(names.empty() ? "" : ", ", quote(hint.name));
    }
    throw UserError("no line names the model's inputs", cat("add a header with ", names));
  }

  /// Leaves `records_` on the header, if there is one.
  bool find_header() {
    // A title may mention inputs too, so of two equal lines the one nearer the data wins, unless
    // it repeats the first or could be data itself.
    size_t most = 0;
    for (const char separator : kSeparators) {
      if (separator == ' ' && most > 0) break;
      CsvRecords records(text_, separator);
      for (int line = 0; line < kLongestTitle && records.next(); ++line) {
        const auto count = static_cast<size_t>(std::ranges::count_if(
            records.cells(),
            [&](const std::string& cell) { return labels_.read(cell).has_value(); }));
        const bool wider = count > 0 && count == most && separator == records_.separator() &&
                           records.cells().size() > header_.size();
        if (count <= most && !wider) continue;
        most = count;
        records_ = records;
        header_ = records.cells();
      }
    }
    has_header_ = most > 0;
    return has_header_;
  }

  void assign_named_columns() {
    std::map<size_t, std::multimap<int64_t, size_t>> columns_of;
    std::string ignored;
    for (size_t column = 0; column < header_.size(); ++column) {
      if (const auto label = labels_.read(header_[column])) {
        columns_of[label->input].emplace(label->number, column);
      } else if (!header_[column].empty()) {
        ignored += cat(ignored.empty() ? "" : ", ", quote(header_[column]));
      }
    }
    if (!ignored.empty()) notice_("ignoring columns that name no input: " + ignored);
    for (const auto& [position, columns] : columns_of) {
      const TensorHint& hint = hints_[position];
      CsvInput& input = inputs_.emplace_back(CsvInput{hint, {}, Literals(hint.dtype)});
      const int64_t first = columns.begin()->first;
      for (const auto& [number, column] : columns) {
        const bool in_sequence =
            first < 0 ? number < 0 : first <= 1 && number == first + std::ssize(input.columns);
        if (!in_sequence) {
          throw UserError(cat("the column ", quote(header_[column]), " is out of sequence"),
                          cat("number the columns of ", quote(hint.name), " from 0, once each"));
        }
        input.columns.push_back(column);
      }
    }
  }

  /// For a table of bare numbers: the separator is the first under which a line is mostly numbers.
  void assign_all_columns() {
    const auto is_number = [](std::string cell) {
      std::ranges::replace(cell, ',', '.');
      return is_literal(cell);
    };
    for (const char separator : std::string_view(";\t|, ")) {
      CsvRecords before(text_, separator);
      CsvRecords records = before;
      for (int line = 0; line < kLongestTitle && records.next(); ++line, before = records) {
        std::span<const std::string> cells = records.cells();
        if (cells.back().empty()) cells = cells.first(cells.size() - 1);
        if (cells.size() == 1 && separator != ' ') {
          if (is_number(cells[0])) break;
          continue;
        }
        const int64_t numbers = std::ranges::count_if(cells, is_number);
        if (numbers == 0) continue;
        if (2 * numbers < std::ssize(cells)) break;
        take_all_columns(cells);
        if (line > 0)
          notice_(cat("reading every column as ", quote(hints_[0].name), " from line ",
                      records.line()));
        records_ = before;
        return;
      }
    }
    fail_without_header();
  }

  void take_all_columns(std::span<const std::string> first_row) {
    CsvInput& input = inputs_.emplace_back(CsvInput{hints_[0], {}, Literals(hints_[0].dtype)});
    bool counts_up = first_row.size() > 1;
    for (size_t column = 0; column < first_row.size(); ++column) {
      counts_up &= first_row[column] == cat(column);
      input.columns.push_back(column);
      header_.push_back(cat(column + 1));
    }
    if (counts_up) {
      throw UserError(
          "the first line counts 0, 1, 2 and so on, so it may be a header or data",
          cat("add a header such as ", quote(hints_[0].name + "[0]"), " to each column"));
    }
  }

  void read_row() {
    const std::vector<std::string>& cells = records_.cells();
    const std::string line = cat("line ", records_.line());
    if (!records_.well_formed()) {
      throw UserError(cat(line, " has a quote that does not end its cell"),
                      "put the whole cell in quotes, and double the quotes inside it");
    }
    const auto filled = [](const std::vector<std::string>& row) {
      return row.rend() -
             std::find_if_not(row.rbegin(), row.rend(), std::mem_fn(&std::string::empty));
    };
    if (filled(cells) > std::ssize(header_) || std::ssize(cells) < filled(header_)) {
      throw UserError(
          cat(line, " has ", cells.size(), " cells, and the table has ", header_.size(),
              " columns"),
          "give every row a cell for each column, and quote cells that hold the separator");
    }
    for (CsvInput& input : inputs_) {
      const int64_t before = input.literals.size();
      for (const size_t column : input.columns) {
        try {
          read_cell(cells[column], input);
        } catch (const UserError& error) {
          throw UserError(cat(line, ", column ", quote(header_[column]), ": ", error.cause()),
                          error.fix());
        }
      }
      const int64_t width = input.literals.size() - before;
      if (input.width >= 0 && width != input.width) {
        throw UserError(cat(line, " has ", width, " values for ", quote(input.hint.name),
                            ", and the rows above have ", input.width),
                        "pad every row to the same length");
      }
      input.width = width;
    }
  }

  void read_cell(std::string_view cell, CsvInput& input) {
    if (input.literals.holds_text()) {
      input.literals.add(cell);
      return;
    }
    const bool bracketed = cell.starts_with('[') && cell.ends_with(']');
    if (!bracketed && (input.columns.size() > 1 || expected_width(input.hint) == 1)) {
      read_number(cell, input);
      return;
    }
    // In `1,5 2,5` the commas belong to the numbers; in `1,5` and `1, 5` they part them.
    const size_t space = cell.find(' ');
    const bool commas_part = bracketed || (space == kNotFound ? input.hint.dims.has_value()
                                                              : cell.find(", ") != kNotFound);
    const std::string_view gaps = commas_part ? "[] \t\r\n;|," : " \t\r\n;|";
    if (cell.empty()) read_number(cell, input);
    for (size_t start = cell.find_first_not_of(gaps); start != kNotFound;) {
      const size_t end = cell.find_first_of(gaps, start);
      read_number(cell.substr(start, end - start), input);
      start = cell.find_first_not_of(gaps, end);
    }
  }

  void read_number(std::string_view token, CsvInput& input) {
    const size_t point = token.find('.');
    const bool wants_integer = input.hint.dtype && is_integer(*input.hint.dtype);
    if (wants_integer && records_.separator() != ',' && point != kNotFound &&
        DecimalMarks::could_group_thousands(token, point)) {
      throw UserError(cat("the point in ", quote(token), " may mark decimals or thousands"),
                      "write integers as plain digits");
    }
    input.literals.add(marks_.normalize(token, records_.line()));
  }

  std::string_view text_;
  std::span<const TensorHint> hints_;
  const NoticeSink& notice_;
  ColumnLabels labels_;
  CsvRecords records_;
  std::vector<std::string> header_;
  bool has_header_ = false;
  std::vector<CsvInput> inputs_;
  DecimalMarks marks_;
};

std::string csv_text_cell(std::string_view text) {
  std::string cell = "\"";
  const std::string_view start = trimmed(text).substr(0, 1);
  if (start.find_first_of("=+-@") != kNotFound || text.find_first_of("\t\r") == 0) cell += '\'';
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

int64_t csv_rows_of(const Tensor& tensor) { return tensor.rank() == 0 ? 1 : tensor.dims()[0]; }

int64_t csv_width_of(const Tensor& tensor) {
  return tensor.rank() == 0 ? 1 : element_count(std::span(tensor.dims()).subspan(1));
}

}  // namespace

std::vector<NamedTensor> read_csv(std::string_view text, const std::string& path,
                                  std::span<const TensorHint> hints, const NoticeSink& notice) {
  const NoticeSink with_path = [&](const std::string& remark) {
    notice(cat(quote(path), ": ", remark));
  };
  try {
    return CsvReader(text, hints, with_path).read();
  } catch (const UserError& error) {
    throw UserError(cat(quote(path), ": ", error.cause()), error.fix());
  }
}

std::string format_csv(std::span<const NamedTensor> tensors) {
  const int64_t rows = tensors.empty() ? 0 : csv_rows_of(tensors[0].tensor);
  std::string out;
  const auto end_line = [&] {
    if (out.ends_with(',')) out.pop_back();
    out += '\n';
  };
  for (const auto& [name, tensor] : tensors) {
    if (csv_rows_of(tensor) != rows) {
      throw UserError(cat(quote(tensors[0].name), " has ", rows, " rows and ", quote(name), " has ",
                          csv_rows_of(tensor), ", so they do not fit one table"),
                      "choose outputs with --output, or save as .npz or .json");
    }
    const int64_t width = csv_width_of(tensor);
    for (int64_t i = 0; i < width; ++i) {
      out += cat(csv_text_cell(width == 1 ? name : cat(name, '[', i, ']')), ',');
    }
  }
  end_line();
  for (int64_t row = 0; row < rows; ++row) {
    for (const auto& [name, tensor] : tensors) {
      const int64_t width = csv_width_of(tensor);
      for (int64_t i = row * width; i < (row + 1) * width; ++i) {
        const std::string text = format_element(tensor, i);
        const bool numeric = tensor.dtype() <= DType::F64 && text != "-Infinity";
        out += cat(numeric ? text : csv_text_cell(text), ',');
      }
    }
    end_line();
  }
  // Excel reads UTF-8 only after a byte-order mark.
  const bool ascii = std::ranges::all_of(out, [](unsigned char byte) { return byte < 0x80; });
  return ascii ? out : "\xef\xbb\xbf" + out;
}

}  // namespace tw
