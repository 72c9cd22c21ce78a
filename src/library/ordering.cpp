#include "library/ordering.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/strings.h"
#include "library/elements.h"
#include "library/key_table.h"

namespace tw::library {
namespace {

constexpr uint64_t kSignBit = uint64_t{1} << 63;
constexpr uint64_t kNanKey = UINT64_MAX;

uint64_t float_key(double value) {
  if (std::isnan(value)) return kNanKey;
  const auto bits = std::bit_cast<uint64_t>(value == 0 ? 0.0 : value);
  return (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
}

/// A number that orders as the element does, so that one sort serves every type.
uint64_t sort_key(const Tensor& tensor, int64_t position) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::F32) return float_key(Elements<float>(tensor)[position]);
  const Scalar element = tensor.at(position);
  if (is_float(dtype)) return float_key(element.as_float());
  return static_cast<uint64_t>(element.as_int()) ^ (is_unsigned(dtype) ? 0 : kSignBit);
}

std::vector<uint64_t> sort_keys(const Tensor& tensor) {
  std::vector<uint64_t> keys(tensor.size());
  if (tensor.dtype() != DType::String) {
    for (int64_t k = 0; k < tensor.size(); ++k) keys[k] = sort_key(tensor, k);
    return keys;
  }
  std::vector<std::string_view> texts(tensor.size());
  for (int64_t k = 0; k < tensor.size(); ++k) texts[k] = string_at(tensor, k);
  std::ranges::sort(texts);
  for (int64_t k = 0; k < tensor.size(); ++k) {
    keys[k] = std::ranges::lower_bound(texts, string_at(tensor, k)) - texts.begin();
  }
  return keys;
}

/// The slices of a tensor along its first axis, as keys.
class KeyRows {
 public:
  explicit KeyRows(const Tensor& tensor)
      : keys_(sort_keys(tensor)),
        width_(AroundAxis(tensor, 0).inner),
        has_nan_(is_float(tensor.dtype())) {}

  [[nodiscard]] bool less(int64_t a, int64_t b) const {
    return std::ranges::lexicographical_compare(row(a), row(b));
  }
  [[nodiscard]] bool equal(int64_t a, int64_t b) const {
    if (has_nan_ && std::ranges::count(row(a), kNanKey) > 0) return false;
    return std::ranges::equal(row(a), row(b));
  }

 private:
  [[nodiscard]] std::span<const uint64_t> row(int64_t k) const {
    return std::span(keys_).subspan(k * width_, width_);
  }

  std::vector<uint64_t> keys_;
  int64_t width_;
  bool has_nan_;
};

/// `unique` of single elements, in order of first occurrence.
template <typename Keys>
void unique_by_hashing(const Tensor& x, Outputs outputs) {
  const int64_t count = x.size();
  Tensor slots = empty_slots(count);
  const KeyTable<Keys> table(x, slots);
  const Keys keys(x);
  const std::span<int64_t> positions = slots.as<int64_t>();
  outputs[1].reset(DType::I64, std::array{count});
  const std::span<int64_t> inverse = outputs[1].as<int64_t>();
  int64_t distinct = 0;
  for (int64_t k = 0; k < count; ++k) {
    int64_t& first = positions[table.probe(keys[k], table.first_slot(keys[k]))];
    inverse[k] = first < 0 ? distinct++ : inverse[first];
    if (first < 0) first = k;
  }
  outputs[0].reset(DType::I64, std::array{distinct});
  outputs[2].reset(DType::I64, std::array{distinct});
  const std::span<int64_t> firsts = outputs[0].as<int64_t>();
  const std::span<int64_t> counts = outputs[2].as<int64_t>();
  std::ranges::fill(counts, 0);
  for (int64_t k = count; k-- > 0;) {
    firsts[inverse[k]] = k;
    ++counts[inverse[k]];
  }
}

}  // namespace

void unique(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const int64_t count = inputs[0].dims()[0];
  const DType dtype = inputs[0].dtype();
  if (call.ints[0] == 0 && inputs[0].size() == count) {
    if (dtype == DType::String) return unique_by_hashing<Texts>(inputs[0], outputs);
    if (is_integer(dtype)) return unique_by_hashing<Integers>(inputs[0], outputs);
  }
  const KeyRows rows(inputs[0]);
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) { return rows.less(a, b); });

  std::vector<int64_t> firsts;
  std::vector<int64_t> first_of(count);
  for (const int64_t row : order) {
    if (firsts.empty() || !rows.equal(firsts.back(), row)) firsts.push_back(row);
    first_of[row] = firsts.back();
  }
  if (call.ints[0] == 0) std::ranges::sort(firsts);

  outputs[0].reset(DType::I64, Dims{std::ssize(firsts)});
  outputs[1].reset(DType::I64, Dims{count});
  outputs[2].reset(DType::I64, Dims{std::ssize(firsts)});
  const std::span<int64_t> inverse = outputs[1].as<int64_t>();
  const std::span<int64_t> counts = outputs[2].as<int64_t>();
  std::ranges::copy(firsts, outputs[0].as<int64_t>().begin());
  std::ranges::fill(counts, 0);
  for (int64_t k = 0; k < std::ssize(firsts); ++k) inverse[firsts[k]] = k;
  for (int64_t row = 0; row < count; ++row) {
    inverse[row] = inverse[first_of[row]];
    ++counts[inverse[row]];
  }
}

void nonzero(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  const Tensor& mask = inputs[0];
  const std::span<const uint8_t> flags = mask.as<uint8_t>();
  const int rank = mask.rank();
  outputs[0].reset(DType::I64,
                   std::array<int64_t, 2>{mask.size() - std::ranges::count(flags, 0), rank});
  if (outputs[0].size() == 0) return;
  int64_t* subscripts = outputs[0].as<int64_t>().data();
  const int64_t width = mask.dims().back();
  Dims line(rank - 1, 0);  // The subscripts on the other axes.
  for (int64_t start = 0; start < mask.size(); start += width) {
    for (int64_t k = 0; k < width; ++k) {
      if (flags[start + k] == 0) continue;
      for (const int64_t subscript : line) *subscripts++ = subscript;
      *subscripts++ = k;
    }
    for (int axis = rank - 2; axis >= 0 && ++line[axis] == mask.dims()[axis]; --axis)
      line[axis] = 0;
  }
}

}  // namespace tw::library
