#include "library/examples.h"

#include <algorithm>
#include <array>
#include <protozero/pbf_reader.hpp>

#include "base/error.h"
#include "base/strings.h"
#include "library/hashing.h"
#include "library/key_table.h"

namespace tw::library {
namespace {

// An Example holds Features (field 1), which holds entries (1) of a key (1) and a Feature (2). A
// Feature holds a list of bytes (1), floats (2) or integers (3), and a list holds values (1).

using WireType = protozero::pbf_wire_type;

/// Walks a message's fields, as ProtoReader does, but inline: a request has one for every value.
class ExampleFields {
 public:
  explicit ExampleFields(std::string_view message)
      : next_(message.data()), end_(message.data() + message.size()) {}

  /// Moves to the next field. Throws protozero::exception if it is malformed.
  [[nodiscard]] bool next() {
    if (next_ == end_) return false;
    // Nearly every field has a tag of one byte, and then under 128 bytes behind their length.
    const auto tag = static_cast<uint8_t>(next_[0]);
    if ((tag & 0x87) == 2 && tag >= 8 && end_ - next_ >= 2) {
      const auto length = static_cast<uint8_t>(next_[1]);
      if (length < 0x80 && length <= end_ - next_ - 2) {
        number_ = tag >> 3;
        type_ = WireType::length_delimited;
        content_ = {next_ + 2, length};
        next_ += 2 + length;
        return true;
      }
    }
    read_any_field();
    return true;
  }

  [[nodiscard]] uint32_t number() const { return number_; }

  [[nodiscard]] std::string_view bytes() const { return packed(WireType::length_delimited); }

  /// The values of a repeated field, whether they are packed or this is one of type `single`.
  [[nodiscard]] std::string_view packed(WireType single) const {
    if (type_ != WireType::length_delimited && type_ != single)
      throw protozero::unknown_pbf_wire_type_exception();
    return content_;
  }

 private:
  void read_any_field() {
    protozero::pbf_reader reader(next_, end_ - next_);
    reader.next();
    number_ = reader.tag();
    type_ = reader.wire_type();
    const char* start = end_ - reader.length();
    if (type_ == WireType::length_delimited) {
      start = reader.get_view().data();
    } else {
      reader.skip();
    }
    next_ = end_ - reader.length();
    content_ = {start, next_};
  }

  const char* next_;
  const char* end_;
  uint32_t number_ = 0;
  WireType type_ = WireType::unknown;
  std::string_view content_;
};

/// The values of one feature in all records so far.
class FeatureColumn {
 public:
  FeatureColumn(std::string_view key, DType dtype, int64_t length, const Tensor* fallback,
                int64_t rows)
      : key_(key), dtype_(dtype), length_(length), fallback_(fallback) {
    if (length < 0) counts_.reserve(rows);
    if (dtype == DType::String) texts_.reserve(rows);
    if (dtype == DType::F32) floats_.reserve(rows);
    if (dtype == DType::I64) ints_.reserve(rows);
  }

  /// `feature` is encoded, and empty if the record has none.
  void add_record(int64_t row, std::string_view feature) {
    const int64_t first = size();
    const bool is_present = read_feature(row, feature);
    const int64_t count = size() - first;
    if (length_ < 0) {
      counts_.push_back(count);
    } else if (!is_present) {
      add_fallback(row);
    } else if (count != length_) {
      refuse(row, cat("has ", count, " values, and must have ", length_));
    }
  }

  /// Fills the first outputs, and returns the others.
  [[nodiscard]] Outputs write(int64_t rows, Outputs outputs) {
    if (length_ >= 0) {
      write_values(outputs[0], std::array{rows, length_});
      return outputs.subspan(1);
    }
    outputs[0].reset(DType::I64, std::array<int64_t, 2>{size(), 2});
    int64_t* index = outputs[0].as<int64_t>().data();
    int64_t most = 0;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t count = counts_[row];
      for (int64_t k = 0; k < count; ++k) {
        *index++ = row;
        *index++ = k;
      }
      most = std::max(most, count);
    }
    write_values(outputs[1], std::array{size()});
    outputs[2].reset(DType::I64, std::array<int64_t, 1>{2});
    std::ranges::copy(std::array{rows, most}, outputs[2].as<int64_t>().begin());
    return outputs.subspan(3);
  }

 private:
  [[noreturn]] void refuse(int64_t row, const std::string& fault) const {
    throw UserError(cat("in example ", row, ", the feature ", quote(key_), ' ', fault),
                    "make the examples fit the model's features");
  }

  [[nodiscard]] int64_t size() const {
    return std::ssize(ints_) + std::ssize(floats_) + texts_.size();
  }

  /// Returns false for a Feature that holds no list at all.
  bool read_feature(int64_t row, std::string_view feature) {
    static constexpr std::array kTypeOfList = {DType::String, DType::F32, DType::I64};
    bool has_list = false;
    for (ExampleFields list(feature); list.next();) {
      if (list.number() > kTypeOfList.size()) continue;
      const DType dtype = kTypeOfList[list.number() - 1];
      if (dtype != dtype_) refuse(row, cat("is of type ", dtype, ", and must be ", dtype_));
      has_list = true;
      for (ExampleFields field(list.bytes()); field.next();) {
        if (field.number() != 1) continue;
        if (dtype == DType::String) texts_.add(field.bytes());
        if (dtype == DType::F32) add_floats(field.packed(WireType::fixed32));
        if (dtype == DType::I64) add_ints(field.packed(WireType::varint));
      }
    }
    return has_list;
  }

  void add_floats(std::string_view packed) {
    if (packed.size() % sizeof(float) != 0) throw protozero::invalid_length_exception();
    for (size_t at = 0; at < packed.size(); at += sizeof(float))
      std::memcpy(&floats_.emplace_back(), packed.data() + at, sizeof(float));
  }

  void add_ints(std::string_view packed) {
    const char* const end = packed.data() + packed.size();
    for (const char* cursor = packed.data(); cursor != end;)
      ints_.push_back(static_cast<int64_t>(protozero::decode_varint(&cursor, end)));
  }

  void add_fallback(int64_t row) {
    if (fallback_->size() != length_) refuse(row, "is missing");
    for (int64_t k = 0; k < length_; ++k) {
      if (dtype_ == DType::String) texts_.add(Texts(*fallback_)[k]);
      if (dtype_ == DType::F32) floats_.push_back(Elements<float>(*fallback_)[k]);
      if (dtype_ == DType::I64) ints_.push_back(Elements<int64_t>(*fallback_)[k]);
    }
  }

  void write_values(Tensor& output, std::span<const int64_t> dims) {
    if (dtype_ == DType::String) return texts_.finish(output, dims);
    output.reset(dtype_, dims);
    if (dtype_ == DType::F32) std::ranges::copy(floats_, output.as<float>().begin());
    if (dtype_ == DType::I64) std::ranges::copy(ints_, output.as<int64_t>().begin());
  }

  std::string_view key_;
  DType dtype_;
  int64_t length_;
  const Tensor* fallback_;
  std::vector<int64_t> ints_;
  std::vector<float> floats_;
  TextWriter texts_;
  std::vector<int64_t> counts_;  ///< Of each record, for a sparse feature.
};

class ExampleParser final : public Prepared {
 public:
  ExampleParser(const LibraryCall& call, Inputs /*inputs*/)
      : keys_(string_tensor({std::ssize(call.strings)}, call.strings)),
        slots_(index_keys(keys_)),
        table_(keys_, slots_) {
    for (const std::string& key : call.strings) positions_.push_back(table_.find(key));
  }

  void run(const LibraryCall& call, Inputs inputs, Outputs outputs) const override {
    const int64_t rows = inputs[0].size();
    std::vector<FeatureColumn> columns;
    columns.reserve(positions_.size());
    size_t next_fallback = 1;
    for (size_t k = 0; k < positions_.size(); ++k) {
      const int64_t length = call.ints[2 * k + 1];
      columns.emplace_back(call.strings[k], static_cast<DType>(call.ints[2 * k]), length,
                           length < 0 ? nullptr : &inputs[next_fallback++], rows);
    }
    const Texts records(inputs[0]);
    std::vector<std::string_view> features(positions_.size());
    for (int64_t row = 0; row < rows; ++row) {
      try {
        find_features(records[row], features);
        for (size_t k = 0; k < columns.size(); ++k)
          columns[k].add_record(row, features[positions_[k]]);
      } catch (const protozero::exception&) {
        throw UserError(
            cat("string ", row, " is not a serialised tf.train.Example"),
            "feed what Example.SerializeToString gives, with any zero bytes at its end");
      }
    }
    for (FeatureColumn& column : columns) outputs = column.write(rows, outputs);
  }

 private:
  /// Gives each key its encoded Feature. Of equal keys in a record the last counts.
  void find_features(std::string_view record, std::span<std::string_view> features) const {
    std::ranges::fill(features, std::string_view());
    for (ExampleFields all(record); all.next();) {
      if (all.number() != 1) continue;
      for (ExampleFields entry(all.bytes()); entry.next();) {
        if (entry.number() != 1) continue;
        std::string_view key;
        std::string_view feature;
        for (ExampleFields part(entry.bytes()); part.next();) {
          if (part.number() == 1) key = part.bytes();
          if (part.number() == 2) feature = part.bytes();
        }
        if (const int64_t position = table_.find(key); position >= 0) features[position] = feature;
      }
    }
  }

  Tensor keys_;
  Tensor slots_;
  KeyTable<Texts> table_;
  std::vector<int64_t> positions_;  ///< For each feature: the first with its key.
};

Tasks example_tasks(const LibraryCall& call, InputShapes shapes) {
  // Guesses, for one feature of one record.
  constexpr double kDenseNs = 30;
  constexpr double kSparseNs = 70;
  Tasks tasks{.row_axes = 1, .element_ns = 0};
  for (int input = 1; input < std::ssize(shapes); ++input) tasks.whole_inputs.push_back(input);
  for (size_t k = 0; k < call.strings.size(); ++k) {
    const bool is_sparse = call.ints[2 * k + 1] < 0;
    tasks.row_ns += is_sparse ? kSparseNs : kDenseNs;
    if (is_sparse) tasks.joins.push_back(Join::SparseIndices);
    tasks.joins.push_back(Join::Concatenate);
    if (is_sparse) tasks.joins.push_back(Join::DenseShape);
  }
  return tasks;
}

}  // namespace

Definition example_parser() { return prepared<ExampleParser>(example_tasks); }

}  // namespace tw::library
