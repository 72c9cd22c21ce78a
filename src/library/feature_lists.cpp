#include "library/feature_lists.h"

#include <algorithm>
#include <array>

#include "io/protobuf.h"
#include "library/ragged.h"
#include "library/texts.h"

namespace tw::library {
namespace {

/// One feature list of all the records so far.
class FeatureListColumn {
 public:
  FeatureListColumn(std::string_view key, std::span<const int64_t> settings)
      : key_(key),
        dtype_(static_cast<DType>(settings[0])),
        step_length_(settings[1]),
        is_required_(settings[2] != 0) {}

  /// Offers an entry of the current record. Of equal keys the last counts.
  void offer(std::string_view key, std::string_view list) {
    if (key == key_) list_ = list;
  }

  void end_record(int64_t row) {
    if (!list_ && is_required_) refuse(row, "is missing");
    for (ProtoReader step(list_.value_or("")); step.next();) {
      if (step.number() == 1) add_step(row, step.bytes());
    }
    splits_.push_back(std::ssize(lengths_));
    list_.reset();
  }

  void write(Outputs outputs) {
    write_vector(outputs[0], DType::I64, splits_);
    write_vector(outputs[1], DType::I64, lengths_);
    if (dtype_ == DType::String) texts_.finish(outputs[2], std::array{size()});
    if (dtype_ == DType::F32) write_vector(outputs[2], dtype_, floats_);
    if (dtype_ == DType::I64) write_vector(outputs[2], dtype_, ints_);
  }

 private:
  [[nodiscard]] int64_t size() const {
    return std::ssize(ints_) + std::ssize(floats_) + texts_.size();
  }

  [[noreturn]] void refuse(int64_t row, const std::string& fault) const {
    throw UserError(cat("in example ", row, ", the feature list ", quote(key_), ' ', fault),
                    "make the examples fit the model's features");
  }

  void add_step(int64_t row, std::string_view feature) {
    constexpr std::array kTypeOfField = {DType::String, DType::F32, DType::I64};
    const int64_t step = std::ssize(lengths_) - splits_.back();
    const int64_t first = size();
    for (ProtoReader list(feature); list.next();) {
      if (list.number() > kTypeOfField.size()) continue;
      const DType dtype = kTypeOfField[list.number() - 1];
      if (dtype != dtype_)
        refuse(row, cat("is of type ", dtype, " at step ", step, ", and must be ", dtype_));
      for (ProtoReader value(list.bytes()); value.next();) {
        if (value.number() != 1) continue;
        if (dtype == DType::String) texts_.add(value.bytes());
        if (dtype == DType::F32) value.reals32(floats_);
        if (dtype == DType::I64) value.integers(ints_);
      }
    }
    const int64_t length = lengths_.emplace_back(size() - first);
    if (step_length_ >= 0 && length != step_length_)
      refuse(row, cat("has ", length, " values at step ", step, ", and must have ", step_length_));
  }

  std::string_view key_;
  DType dtype_;
  int64_t step_length_;
  bool is_required_;
  std::optional<std::string_view> list_;
  std::vector<int64_t> splits_ = {0};
  std::vector<int64_t> lengths_;
  std::vector<int64_t> ints_;
  std::vector<float> floats_;
  TextWriter texts_;
};

void offer_feature_lists(std::string_view record, std::span<FeatureListColumn> columns) {
  constexpr uint32_t kFeatureLists = 2;
  for (ProtoReader part(record); part.next();) {
    if (part.number() != kFeatureLists) continue;
    for (ProtoReader entry(part.bytes()); entry.next();) {
      if (entry.number() != 1) continue;
      std::string_view key;
      std::string_view list;
      for (ProtoReader field(entry.bytes()); field.next();) {
        if (field.number() == 1) key = field.bytes();
        if (field.number() == 2) list = field.bytes();
      }
      for (FeatureListColumn& column : columns) column.offer(key, list);
    }
  }
}

}  // namespace

void parse_feature_lists(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  std::vector<FeatureListColumn> columns;
  columns.reserve(call.strings.size());
  for (size_t k = 0; k < call.strings.size(); ++k)
    columns.emplace_back(call.strings[k], std::span(call.ints).subspan(3 * k, 3));
  const Texts records(inputs[0]);
  for (int64_t row = 0; row < inputs[0].size(); ++row) {
    try {
      offer_feature_lists(records[row], columns);
      for (FeatureListColumn& column : columns) column.end_record(row);
    } catch (const protozero::exception&) {
      throw UserError(cat("string ", row, " is not a serialised tf.train.SequenceExample"),
                      "feed what SerializeToString gives, with any zero bytes at its end");
    }
  }
  for (size_t k = 0; k < columns.size(); ++k) columns[k].write(outputs.subspan(3 * k, 3));
}

Tasks feature_list_tasks(const LibraryCall& call, InputShapes /*shapes*/) {
  constexpr double kListNs = 500;  // A guess.
  Tasks tasks = {.row_axes = 1, .element_ns = kListNs * static_cast<double>(call.strings.size())};
  for (size_t k = 0; k < call.strings.size(); ++k)
    tasks.joins.insert(tasks.joins.end(), {Join::RowSplits, Join::Concatenate, Join::Concatenate});
  return tasks;
}

}  // namespace tw::library
