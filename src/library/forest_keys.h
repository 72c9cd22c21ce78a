#pragma once

#include <map>
#include <utility>
#include <vector>

#include "library/forest.h"

namespace tw::library {

/// Holds if `(key & mask) > threshold`, for a sample's key in one column.
struct KeyTest {
  int32_t column = 0;
  int32_t mask = 0;
  int32_t threshold = 0;
};

/// Turns samples into columns of int32 keys, on which every split of a forest is a KeyTest.
///
///     a comparison   has keys that order as the feature does. NaN is the least or the greatest,
///                    so a feature has a column for each way that its splits send NaN.
///     a set          has keys of one bit for each category, and one for NaN. A feature with many
///                    categories has several columns.
class ForestKeys {
 public:
  ForestKeys(const Forest& forest, DType dtype);

  /// One or more tests of a split. If any holds, a set has the value or a comparison is false.
  void tests_of(const Forest& forest, const ForestNode& split, std::vector<KeyTest>& tests) const;

  [[nodiscard]] int64_t columns() const { return std::ssize(columns_); }
  /// The fewest that a sample must have.
  [[nodiscard]] int64_t features() const { return features_; }

  /// Sets `keys[column * pitch + row]` for `rows` samples from `first` on.
  void write(const Tensor& samples, int64_t first, int64_t rows, int64_t pitch,
             int32_t* keys) const;

 private:
  enum Kind : uint8_t { kMissingLeast, kMissingGreatest, kCategories };
  /// The splits of one kind on one feature.
  struct Family {
    int32_t first_column = 0;
    std::vector<double> numbers;  ///< Distinct and ascending.
  };
  struct Column {
    int32_t feature = 0;
    Kind kind = kMissingLeast;
    std::span<const double> numbers;
  };

  [[nodiscard]] static std::pair<int32_t, Kind> family_of(const ForestNode& split);
  template <typename T>
  void write_as(const Tensor& samples, int64_t first, int64_t rows, int64_t pitch,
                int32_t* keys) const;

  DType dtype_;
  int64_t features_ = 0;
  std::map<std::pair<int32_t, Kind>, Family> families_;
  std::vector<Column> columns_;
};

}  // namespace tw::library
