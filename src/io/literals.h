#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"

namespace tw {

/// Whether `value` of type `from` is still the same number as a `to`. Between floating-point types
/// rounding is allowed, and overflow is not.
[[nodiscard]] bool converts_faithfully(Scalar value, DType from, DType to);

/// Whether `text` spells a number or a truth value.
[[nodiscard]] bool is_literal(std::string_view text);

/// An element as text that reads back as the same value.
[[nodiscard]] std::string format_element(const Tensor& tensor, int64_t position);

/// Collects the elements of one tensor from a text file.
class Literals {
 public:
  /// Without a type, the elements decide: bool, int64 or float32.
  explicit Literals(std::optional<DType> dtype) : dtype_(dtype) {}

  /// Throws UserError, without a position, if `text` is not a value of the type.
  void add(std::string_view text);

  [[nodiscard]] bool holds_text() const { return dtype_ == DType::String; }
  [[nodiscard]] int64_t size() const { return std::ssize(numbers_) + std::ssize(texts_); }
  [[nodiscard]] Tensor finish(Dims dims) const;

  /// A number in the widest type of its kind: Bool, I64, U64 or F64.
  struct Number {
    Scalar value;
    DType dtype;
  };

 private:
  std::optional<DType> dtype_;
  std::vector<Number> numbers_;
  std::vector<std::string> texts_;
};

}  // namespace tw
