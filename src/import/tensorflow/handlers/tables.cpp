// Lookup tables. They are filled while the model loads, and are constants from then on.

#include <algorithm>
#include <array>

#include "base/strings.h"
#include "import/tensorflow/importer.h"
#include "library/hashing.h"
#include "library/text.h"
#include "ops/elementwise.h"
#include "ops/shape.h"

namespace tw::tf {
namespace {

Tensor owning(const Tensor& tensor) {
  return tensor.dtype() == DType::String ? own_strings(tensor) : tensor;
}

/// Refuses a key that occurs with two values.
void expect_consistent(const Invocation& op, const Resource& table) {
  std::array<Tensor, 1> firsts;
  library::find_keys({}, std::array{table.keys, table.slots, table.keys}, firsts);
  const Tensor& values = table.values;
  for (int64_t k = 0; k < table.keys.size(); ++k) {
    const int64_t first = firsts[0].int_at(k);
    if (first == k) continue;
    if (values.rank() > 1 ||
        (values.dtype() == DType::String ? string_at(values, first) != string_at(values, k)
                                         : values.at(first) != values.at(k))) {
      op.fail(cat("entries ", first, " and ", k, " have the same key and different values"),
              "remove one of them from the vocabulary");
    }
  }
}

Items fill_table(const Invocation& op, const Tensor& keys, const Tensor& values) {
  if (keys.rank() != 1 || values.rank() == 0 || values.dims()[0] != keys.size() ||
      !(is_integer(keys.dtype()) || keys.dtype() == DType::String) ||
      values.dtype() == DType::C128) {
    ops::reject(op.builder(), "it needs a vector of integer or string keys, and a value for each");
  }
  const Resource table{owning(values), owning(keys), library::index_keys(keys)};
  expect_consistent(op, table);
  (*op.importer().loading())[op.handle(0).name] = table;
  return {};
}

const Resource& table_of(const Invocation& op) {
  const Resource* table = op.importer().resource(op.handle(0).name);
  if (table == nullptr || table->slots.size() == 0) {
    op.fail(cat("nothing in the file fills the table ", quote(op.handle(0).name)),
            "export a SavedModel, or keep the table's initialiser when freezing the graph");
  }
  return *table;
}

/// A table is initialised once, so an initialiser that a call depends on has already run.
Handler initializer(const Handler& fill) {
  return [fill](Invocation& op) {
    if (op.importer().loading() != nullptr) return fill(op);
    if (op.op().starts_with("LookupTableImport")) op.unsupported("filling a table during a call");
    (void)table_of(op);
    return Items();
  };
}

Items fill_from_tensors(Invocation& op) {
  return fill_table(op, op.builder().static_tensor(op.tensor(1), "the keys"),
                    op.builder().static_tensor(op.tensor(2), "the values"));
}

/// Without their line ends.
std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    lines.push_back(line);
  }
  return lines;
}

/// A vocabulary file with one entry a line.
class Vocabulary {
 public:
  Vocabulary(Invocation& op, MappedFile file)
      : file_(std::move(file)),
        lines_(lines_of(file_.bytes)),
        delimiter_(op.string_attr("delimiter", "\t")),
        offset_(op.int_attr("offset", 0)) {
    const int64_t size = op.int_attr("vocab_size", -1);
    if (size > std::ssize(lines_)) refuse(lines_.size(), cat("the model needs ", size, " lines"));
    if (size >= 0) lines_.resize(size);
    const auto empty = std::ranges::find(lines_, "");
    if (empty != lines_.end()) refuse(empty - lines_.begin(), "it is empty");
  }

  /// `index` is the number of a column, or -1 for line numbers, or -2 for whole lines.
  [[nodiscard]] Tensor column(int64_t index, DType dtype) const {
    std::vector<std::string> cells;
    cells.reserve(lines_.size());
    for (size_t line = 0; line < lines_.size(); ++line) cells.push_back(cell(line, index));
    if (dtype == DType::String) return string_tensor({std::ssize(cells)}, cells);
    Tensor numbers(dtype, {std::ssize(cells)});
    for (int64_t line = 0; line < numbers.size(); ++line) {
      const std::optional<Scalar> number = is_integer(dtype) || is_float(dtype)
                                               ? library::parse_number(cells[line], dtype)
                                               : std::nullopt;
      if (!number) refuse(line, cat(quote(cells[line]), " is not of type ", dtype));
      numbers.set(line, *number);
    }
    return numbers;
  }

 private:
  [[noreturn]] void refuse(size_t line, const std::string& fault) const {
    throw UserError(cat(quote(file_.path), ", line ", line + 1, ": ", fault),
                    "use the vocabulary that the model was exported with");
  }

  [[nodiscard]] std::string cell(size_t line, int64_t index) const {
    if (index == -1) return cat(static_cast<int64_t>(line + offset_));
    std::string_view text = lines_[line];
    if (index < 0) return std::string(text);
    for (int64_t skipped = 0; skipped < index; ++skipped) {
      const size_t end = text.find_first_of(delimiter_);
      if (end == std::string_view::npos) refuse(line, cat("it has no column ", index));
      text.remove_prefix(end + 1);
    }
    return std::string(text.substr(0, text.find_first_of(delimiter_)));
  }

  MappedFile file_;
  std::vector<std::string_view> lines_;
  std::string delimiter_;
  int64_t offset_;
};

Items fill_from_file(Invocation& op) {
  const NodeDef& declaration = *op.handle(0).declaration;
  OpContext table(op.builder(), declaration, {}, op.graph_version());
  (void)ops::only_element(op.tensor(1), "the file's name");
  ops::expect_dtype(op.tensor(1), DType::String, "the file's name");
  const Tensor path = op.builder().static_tensor(op.tensor(1), "the file's name");
  const Vocabulary vocabulary(op, op.importer().model().asset(string_at(path, 0)));
  return fill_table(op, vocabulary.column(op.int_attr("key_index"), table.type_attr("key_dtype")),
                    vocabulary.column(op.int_attr("value_index"), table.type_attr("value_dtype")));
}

Items look_up(Invocation& op) {
  Builder& builder = op.builder();
  const Resource& table = table_of(op);
  const Value queries = op.tensor(1);
  ops::expect_dtype(queries, table.keys.dtype(), "the keys");
  ops::expect_dtype(op.tensor(2), table.values.dtype(), "the default");
  const Value positions =
      builder.add(LibraryCall{.function = "find_keys"},
                  {builder.constant(table.keys), builder.constant(table.slots), queries},
                  {{DType::I64, queries.shape()}})[0];
  const Value values = builder.constant(table.values);
  const Shape shape = ops::joined(queries.shape(), ops::sublist(values.shape(), 1));
  const Value fallback = ops::broadcast_to(op.tensor(2), shape);
  if (table.keys.size() == 0) return {fallback};
  return {builder.compute(shape, [&](const Indices& i) {
    const Expr position = positions(ops::sublist(i, 0, queries.rank()));
    const Expr row = clamp(cast(DType::Index, position), 0, values.dim(0) - 1);
    return select(lt(position, 0), fallback(i),
                  values(ops::joined({row}, ops::sublist(i, queries.rank()))));
  })};
}

}  // namespace

void add_table_handlers(Handlers& handlers) {
  handlers.add({"HashTable", "HashTableV2", "MutableHashTable", "MutableHashTableV2",
                "MutableHashTableOfTensors", "MutableHashTableOfTensorsV2"},
               [](Invocation& op) -> Items { return {handle_to(op.node())}; });
  handlers.add({"InitializeTable", "InitializeTableV2", "LookupTableImport", "LookupTableImportV2"},
               initializer(fill_from_tensors));
  handlers.add({"InitializeTableFromTextFile", "InitializeTableFromTextFileV2"},
               initializer(fill_from_file));
  handlers.add({"LookupTableFind", "LookupTableFindV2"}, look_up);
  handlers.add({"LookupTableSize", "LookupTableSizeV2"}, [](Invocation& op) -> Items {
    const Tensor& slots = table_of(op).slots;
    const int64_t size = slots.size() - std::ranges::count(slots.as<int64_t>(), -1);
    return {ops::from_size(op.builder(), DType::I64, size)};
  });
}

}  // namespace tw::tf
