#include "ops/arguments.h"

#include <algorithm>
#include <numeric>

#include "expr/index.h"

namespace tw::ops {

void reject(const Builder& builder, const std::string& cause) {
  builder.reject(cause,
                 "check the shapes and types of the inputs, and that the model runs in the "
                 "framework that wrote it");
}

int normalize_axis(const Builder& builder, int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    reject(builder, cat("axis ", axis, " is out of range for a tensor of rank ", rank));
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

int axis_of(Value x, int64_t axis) { return normalize_axis(x.builder(), axis, x.rank()); }

std::vector<bool> axis_mask(const Builder& builder, const Axes& axes, int rank) {
  std::vector<bool> mask(rank);
  for (const int64_t axis : axes) mask[normalize_axis(builder, axis, rank)] = true;
  return mask;
}

Axes all_axes(int rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

void expect_rank(Value x, int rank, std::string_view role) {
  if (x.rank() == rank) return;
  reject(x.builder(), cat(role, " must have rank ", rank, ", but is ", x.type()));
}

void expect_min_rank(Value x, int rank, std::string_view role) {
  if (x.rank() >= rank) return;
  reject(x.builder(), cat(role, " must have rank ", rank, " or more, but is ", x.type()));
}

void expect_float(Value x, std::string_view role) {
  if (is_float(x.dtype())) return;
  reject(x.builder(), cat(role, " must be floating-point, but is ", x.type()));
}

void expect_integer(Value x, std::string_view role) {
  if (is_integer(x.dtype())) return;
  reject(x.builder(), cat(role, " must hold integers, but is ", x.type()));
}

void expect_number(Value x, std::string_view role) {
  if (is_integer(x.dtype()) || is_float(x.dtype())) return;
  reject(x.builder(), cat(role, " must hold real numbers, but is ", x.type()));
}

void expect_dtype(Value x, DType dtype, std::string_view role) {
  if (x.dtype() == dtype) return;
  reject(x.builder(), cat(role, " must be ", dtype, ", but is ", x.type()));
}

void expect_same_dtype(Value a, Value b) {
  if (a.dtype() == b.dtype()) return;
  reject(a.builder(), cat("element types differ: ", a.type(), " and ", b.type()));
}

void expect_sizes(Builder& builder, const Shape& sizes) {
  double count = 1;
  for (const Expr size : sizes) {
    count *= static_cast<double>(std::max<int64_t>(size.as_int().value_or(1), 1));
    if (count > static_cast<double>(kMaxTensorBytes)) {
      reject(builder, cat("a tensor of shape ", sizes, " is too large"));
    }
    if (!provably_le(0, size)) builder.require(le(0, size), cat("a size is negative in ", sizes));
  }
}

void expect_part_count(const Builder& builder, int64_t count) {
  constexpr int64_t kMaxParts = int64_t{1} << 16;
  if (count >= 0 && count <= kMaxParts) return;
  reject(builder, cat("the number of results must be in [0, ", kMaxParts, "], but is ", count));
}

Shape same_shape(Builder& builder, const Shape& a, const Shape& b) {
  if (a == b) return a;
  const std::string cause = cat("shapes differ: ", a, " and ", b);
  if (a.size() != b.size()) reject(builder, cause);
  Shape shape;
  for (size_t k = 0; k < a.size(); ++k) shape.push_back(builder.same_size(a[k], b[k], cause));
  return shape;
}

Indices sublist(const Indices& list, size_t first, size_t last) {
  const auto end = static_cast<std::ptrdiff_t>(std::min(last, list.size()));
  return {list.begin() + std::min(static_cast<std::ptrdiff_t>(first), end), list.begin() + end};
}

Indices joined(Indices first, const Indices& second, const Indices& third) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

Indices replaced(Indices list, int position, Expr entry) {
  list[position] = entry;
  return list;
}

Indices inserted(Indices list, int position, Expr entry) {
  list.insert(list.begin() + position, entry);
  return list;
}

Indices erased(Indices list, int position) {
  list.erase(list.begin() + position);
  return list;
}

}  // namespace tw::ops
