#include "library/forest_keys.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "library/elements.h"

namespace tw::library {
namespace {

/// With the bit for NaN, a key stays positive.
constexpr int64_t kCategoriesInKey = 30;
constexpr int32_t kMissingCategory = 1 << kCategoriesInKey;

/// How many of the ascending `numbers` are below `x`. No branch depends on `x`.
int32_t count_below(std::span<const double> numbers, double x) {
  if (numbers.empty()) return 0;
  size_t low = 0;
  for (size_t left = numbers.size(); left > 1; left -= left / 2)
    low += static_cast<size_t>(numbers[low + left / 2 - 1] < x) * (left / 2);
  return static_cast<int32_t>(low + (numbers[low] < x ? 1 : 0));
}

/// Whether `x` is among the `numbers`, of which `below` are less.
int32_t is_listed(std::span<const double> numbers, int32_t below, double x) {
  return !numbers.empty() && numbers[std::min<size_t>(below, numbers.size() - 1)] == x ? 1 : 0;
}

int32_t ordered_key(std::span<const double> /*thresholds*/, float x) {
  const auto bits = std::bit_cast<int32_t>(x);
  const int32_t sign = bits >> 31;
  return ((bits & INT32_MAX) ^ sign) - sign;
}

/// A float64 does not fit a key, but its place among the thresholds does.
int32_t ordered_key(std::span<const double> thresholds, double x) {
  const int32_t below = count_below(thresholds, x);
  return 2 * below + is_listed(thresholds, below, x);
}

int32_t category_key(std::span<const double> categories, double x) {
  const int32_t below = count_below(categories, x);
  return std::isnan(x) ? kMissingCategory : is_listed(categories, below, x) << below;
}

}  // namespace

ForestKeys::ForestKeys(const Forest& forest, DType dtype) : dtype_(dtype) {
  for (const ForestNode& node : forest.nodes) {
    if (node.test == ForestNode::kLeaf) continue;
    features_ = std::max(features_, int64_t{node.feature} + 1);
    std::vector<double>& numbers = families_[family_of(node)].numbers;
    if (node.test == ForestNode::kMember || dtype == DType::F64)
      std::ranges::copy(forest.numbers_of(node), std::back_inserter(numbers));
  }
  for (auto& [name, family] : families_) {
    const auto [feature, kind] = name;
    std::vector<double>& numbers = family.numbers;
    std::ranges::sort(numbers);
    numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
    numbers.shrink_to_fit();
    family.first_column = static_cast<int32_t>(columns_.size());
    std::span<const double> rest = numbers;
    for (; kind == kCategories && rest.size() > kCategoriesInKey;
         rest = rest.subspan(kCategoriesInKey))
      columns_.push_back({feature, kind, rest.first(kCategoriesInKey)});
    columns_.push_back({feature, kind, rest});
  }
}

std::pair<int32_t, ForestKeys::Kind> ForestKeys::family_of(const ForestNode& split) {
  if (split.test == ForestNode::kMember) return {split.feature, kCategories};
  return {split.feature, split.missing_is_true != 0 ? kMissingLeast : kMissingGreatest};
}

void ForestKeys::tests_of(const Forest& forest, const ForestNode& split,
                          std::vector<KeyTest>& tests) const {
  const Family& family = families_.at(family_of(split));
  const std::span<const double> numbers = forest.numbers_of(split);
  tests.clear();
  if (split.test != ForestNode::kMember) {
    const int32_t key = dtype_ == DType::F64
                            ? ordered_key(family.numbers, numbers[0])
                            : ordered_key(family.numbers, static_cast<float>(numbers[0]));
    tests.push_back({family.first_column, -1, split.test == ForestNode::kBelow ? key - 1 : key});
    return;
  }
  for (const double member : numbers) {
    const int32_t category = count_below(family.numbers, member);
    const auto column = static_cast<int32_t>(family.first_column + category / kCategoriesInKey);
    if (tests.empty() || tests.back().column != column) tests.push_back({column});
    tests.back().mask |= 1 << (category % kCategoriesInKey);
  }
  if (tests.empty()) tests.push_back({family.first_column});
  if (split.missing_is_true != 0) tests.back().mask |= kMissingCategory;
}

template <typename T>
void ForestKeys::write_as(const Tensor& samples, int64_t first, int64_t rows, int64_t pitch,
                          int32_t* keys) const {
  const Elements<T> elements(samples);
  const int64_t width = samples.dims()[1];
  for (const auto& [feature, kind, numbers] : columns_) {
    const int64_t start = first * width + feature;
    if (kind == kCategories) {
      for (int64_t row = 0; row < rows; ++row)
        keys[row] = category_key(numbers, elements[start + row * width]);
    } else {
      const int32_t missing = kind == kMissingLeast ? INT32_MIN : INT32_MAX;
      for (int64_t row = 0; row < rows; ++row) {
        const T x = elements[start + row * width];
        const int32_t is_missing = -static_cast<int32_t>(std::isnan(x));
        keys[row] = (ordered_key(numbers, x) & ~is_missing) | (missing & is_missing);
      }
    }
    keys += pitch;
  }
}

void ForestKeys::write(const Tensor& samples, int64_t first, int64_t rows, int64_t pitch,
                       int32_t* keys) const {
  dtype_ == DType::F64 ? write_as<double>(samples, first, rows, pitch, keys)
                       : write_as<float>(samples, first, rows, pitch, keys);
}

}  // namespace tw::library
