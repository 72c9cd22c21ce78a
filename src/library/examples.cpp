#include "library/examples.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/error.h"
#include "base/function_ref.h"
#include "base/strings.h"
#include "io/protobuf.h"

namespace tw::library {
namespace {

/// From a key to its encoded Feature. Of equal keys the last counts.
using EncodedFeatures = std::unordered_map<std::string_view, std::string_view>;

void for_field(std::string_view message, uint32_t number,
               FunctionRef<void(std::string_view)> visit) {
  for (ProtoReader field(message); field.next();) {
    if (field.number() == number) visit(field.bytes());
  }
}

void index_example(std::string_view record, EncodedFeatures& features) {
  for_field(record, 1, [&](std::string_view all) {
    for_field(all, 1, [&](std::string_view entry) {
      std::string_view key;
      for_field(entry, 1, [&](std::string_view text) { key = text; });
      for_field(entry, 2, [&](std::string_view feature) { features[key] = feature; });
    });
  });
}

/// The values of one feature in all records so far.
class FeatureColumn {
 public:
  FeatureColumn(std::string_view key, DType dtype, int64_t length, const Tensor* fallback)
      : key_(key), dtype_(dtype), length_(length), fallback_(fallback) {}

  void add_record(int64_t row, const EncodedFeatures& features) {
    const int64_t first = size();
    const auto found = features.find(key_);
    const bool is_present = found != features.end() && read_feature(row, found->second);
    const int64_t count = size() - first;
    if (length_ < 0) {
      for (int64_t k = 0; k < count; ++k) indices_.insert(indices_.end(), {row, k});
      most_ = std::max(most_, count);
    } else if (!is_present) {
      add_fallback(row);
    } else if (count != length_) {
      refuse(row, cat("has ", count, " values, and must have ", length_));
    }
  }

  /// Fills the first outputs, and returns the others.
  [[nodiscard]] Outputs write(int64_t rows, Outputs outputs) const {
    if (length_ >= 0) {
      outputs[0] = values({rows, length_});
      return outputs.subspan(1);
    }
    outputs[0] = Tensor::of_ints(DType::I64, {size(), 2}, indices_);
    outputs[1] = values({size()});
    outputs[2] = Tensor::of_ints(DType::I64, {2}, std::array{rows, most_});
    return outputs.subspan(3);
  }

 private:
  [[noreturn]] void refuse(int64_t row, const std::string& fault) const {
    throw UserError(cat("in example ", row, ", the feature ", quote(key_), ' ', fault),
                    "make the examples fit the model's features");
  }

  [[nodiscard]] int64_t size() const {
    return std::ssize(ints_) + std::ssize(floats_) + std::ssize(texts_);
  }

  /// Returns false for a Feature that holds no list at all.
  bool read_feature(int64_t row, std::string_view feature) {
    constexpr std::array kTypeOfList = {DType::String, DType::F32, DType::I64};
    bool has_list = false;
    for (ProtoReader list(feature); list.next();) {
      if (list.number() > kTypeOfList.size()) continue;
      const DType dtype = kTypeOfList[list.number() - 1];
      if (dtype != dtype_) refuse(row, cat("is of type ", dtype, ", and must be ", dtype_));
      has_list = true;
      for (ProtoReader field(list.bytes()); field.next();) {
        if (field.number() != 1) continue;
        if (dtype == DType::String) texts_.push_back(field.bytes());
        if (dtype == DType::F32) field.reals32(floats_);
        if (dtype == DType::I64) field.integers(ints_);
      }
    }
    return has_list;
  }

  void add_fallback(int64_t row) {
    if (fallback_->size() != length_) refuse(row, "is missing");
    for (int64_t k = 0; k < length_; ++k) {
      if (dtype_ == DType::String) texts_.push_back(string_at(*fallback_, k));
      if (dtype_ == DType::F32) floats_.push_back(static_cast<float>(fallback_->float_at(k)));
      if (dtype_ == DType::I64) ints_.push_back(fallback_->int_at(k));
    }
  }

  [[nodiscard]] Tensor values(const Dims& dims) const {
    if (dtype_ == DType::String) return string_tensor(dims, texts_);
    if (dtype_ == DType::I64) return Tensor::of_ints(dtype_, dims, ints_);
    Tensor tensor(dtype_, dims);
    std::ranges::copy(floats_, tensor.as<float>().begin());
    return tensor;
  }

  std::string_view key_;
  DType dtype_;
  int64_t length_;
  const Tensor* fallback_;
  std::vector<int64_t> ints_;
  std::vector<float> floats_;
  std::vector<std::string_view> texts_;
  std::vector<int64_t> indices_;
  int64_t most_ = 0;
};

}  // namespace

void parse_examples(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  std::vector<FeatureColumn> columns;
  size_t next_fallback = 1;
  for (size_t k = 0; k < call.strings.size(); ++k) {
    const int64_t length = call.ints[2 * k + 1];
    columns.emplace_back(call.strings[k], static_cast<DType>(call.ints[2 * k]), length,
                         length < 0 ? nullptr : &inputs[next_fallback++]);
  }
  const Tensor& records = inputs[0];
  EncodedFeatures features;
  for (int64_t row = 0; row < records.size(); ++row) {
    try {
      features.clear();
      index_example(string_at(records, row), features);
      for (FeatureColumn& column : columns) column.add_record(row, features);
    } catch (const protozero::exception&) {
      throw UserError(cat("string ", row, " is not a serialised tf.train.Example"),
                      "feed what Example.SerializeToString gives, with any zero bytes at its end");
    }
  }
  for (const FeatureColumn& column : columns) outputs = column.write(records.size(), outputs);
}

}  // namespace tw::library
