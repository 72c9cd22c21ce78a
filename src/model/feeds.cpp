#include "model/feeds.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "base/error.h"
#include "io/encoding.h"
#include "io/literals.h"
#include "runtime/device_tensor.h"

namespace tw {
namespace {

bool is_complex_type(DType dtype) { return dtype == DType::C64 || dtype == DType::C128; }

/// A complex tensor as a real one, with its parts side by side.
Tensor parts_of_complex(const Tensor& tensor) {
  return Tensor::borrow(tensor.dtype() == DType::C64 ? DType::F32 : DType::F64, {tensor.size() * 2},
                        tensor.data());
}

/// The usual conversion, without the general path's cost. Returns false on overflow.
bool narrow_doubles(const Tensor& from, std::span<float> to) {
  bool overflow = false;
  for (size_t i = 0; i < to.size(); ++i) {
    double value = 0;
    std::memcpy(&value, from.data() + i * sizeof value, sizeof value);
    to[i] = static_cast<float>(value);
    overflow |= std::isinf(to[i]) && !std::isinf(value);
  }
  return !overflow;
}

std::string advice_on_shape(const Dims& dims, const Dims& wanted) {
  if (!wanted.empty() && fits_pattern(dims, Dims(wanted.begin() + 1, wanted.end()))) {
    Dims batched = dims;
    batched.insert(batched.begin(), 1);
    return cat("add the batch axis, to make it ", batched);
  }
  if (dims.size() == 4 && (fits_pattern({dims[0], dims[2], dims[3], dims[1]}, wanted) ||
                           fits_pattern({dims[0], dims[3], dims[1], dims[2]}, wanted))) {
    return "transpose it: its channels are on the wrong axis";
  }
  return "give it that shape; `tilewright inspect` lists every input";
}

}  // namespace

std::string_view without_first_port(std::string_view name) {
  return name.ends_with(":0") ? name.substr(0, name.size() - 2) : name;
}

bool same_tensor_name(std::string_view a, std::string_view b) {
  return without_first_port(a) == without_first_port(b);
}

const DeclaredTensor* find_declared(std::span<const DeclaredTensor> tensors,
                                    std::string_view name) {
  const DeclaredTensor* found = nullptr;
  for (const DeclaredTensor& tensor : tensors) {
    if (tensor.name == name) return &tensor;
    if (same_tensor_name(tensor.name, name)) found = &tensor;
  }
  return found;
}

DeclaredIndex::DeclaredIndex(std::span<const DeclaredTensor> tensors) {
  for (const DeclaredTensor& tensor : tensors) {
    exact_.emplace(tensor.name, &tensor);
    without_port_[without_first_port(tensor.name)] = &tensor;
  }
}

const DeclaredTensor* DeclaredIndex::find(std::string_view name) const {
  if (const auto found = exact_.find(name); found != exact_.end()) return found->second;
  const auto found = without_port_.find(without_first_port(name));
  return found == without_port_.end() ? nullptr : found->second;
}

std::string shape_pattern(const Dims& dims) {
  std::vector<std::string> sizes;
  for (const int64_t size : dims) {
    const char* const open = sizes.empty() ? "N" : "?";
    sizes.push_back(size < 0 ? open : cat(size));
  }
  return cat(sizes);
}

std::string type_pattern(const DeclaredTensor& tensor) {
  if (!tensor.dtype) return tensor.dims ? shape_pattern(*tensor.dims) : "unknown type";
  return cat(*tensor.dtype, tensor.dims ? shape_pattern(*tensor.dims) : " of unknown rank");
}

std::string listing(std::span<const std::string> items) {
  constexpr size_t kMostListed = 8;
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i == kMostListed) return cat(text, " and ", items.size() - i, " more");
    if (i > 0) text += i + 1 == items.size() ? " and " : ", ";
    text += items[i];
  }
  return text;
}

DeclaredTensor declaration_of(std::string name, const TensorType& type) {
  Dims dims;
  for (const Expr size : type.shape) dims.push_back(size.as_int().value_or(-1));
  return {std::move(name), type.dtype, std::move(dims)};
}

bool fits_pattern(const Dims& dims, const Dims& pattern) {
  return std::ranges::equal(
      dims, pattern, [](int64_t size, int64_t wanted) { return wanted < 0 || size == wanted; });
}

void check_shape(const DeclaredTensor& input, const Dims& dims) {
  if (std::ssize(dims) > kMaxRank) {
    throw UserError(cat("input ", quote(input.name), " has more axes than the limit of ", kMaxRank),
                    "check its shape");
  }
  if (!input.dims || fits_pattern(dims, *input.dims)) return;
  throw UserError(cat("input ", quote(input.name), " is ", dims, ", and the model wants ",
                      shape_pattern(*input.dims)),
                  advice_on_shape(dims, *input.dims));
}

void check_names(std::span<const DeclaredTensor> given, std::span<const DeclaredTensor> wanted) {
  std::vector<std::string> unknown;
  std::vector<std::string> missing;
  std::vector<std::string> all;
  std::string fix;
  const DeclaredIndex given_index(given);
  const DeclaredIndex wanted_index(wanted);
  for (const DeclaredTensor& input : given) {
    if (wanted_index.find(input.name) == nullptr) unknown.push_back(quote(input.name));
  }
  for (const DeclaredTensor& input : wanted) {
    all.push_back(quote(input.name));
    if (given_index.find(input.name) != nullptr) continue;
    missing.push_back(cat(quote(input.name), " (", type_pattern(input), ")"));
    for (const std::string& name : unknown) {
      if (lowered(name) == lowered(all.back())) fix = cat("rename ", name, " to ", all.back());
    }
  }
  if (unknown.empty() && missing.empty()) return;

  std::string cause;
  if (!unknown.empty()) {
    cause = cat(listing(unknown), unknown.size() == 1 ? " is not an input" : " are not inputs",
                " of the model", missing.empty() ? "" : ", and ");
  }
  if (!missing.empty()) {
    cause += cat(missing.size() == 1 ? "input " : "inputs ", listing(missing),
                 missing.size() == 1 ? " is missing" : " are missing");
  }
  if (fix.empty()) fix = all.empty() ? "give no inputs" : "give a tensor for " + listing(all);
  throw UserError(cause, fix);
}

std::string describe_uneven_rows(std::span<const DeclaredTensor> inputs,
                                 std::span<const Tensor> tensors) {
  std::map<int64_t, std::vector<std::string>, std::greater<>> names_by_rows;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (tensors[i].rank() == 0 || (inputs[i].dims && inputs[i].dims->front() >= 0)) continue;
    names_by_rows[tensors[i].dims()[0]].push_back(quote(inputs[i].name));
  }
  if (names_by_rows.size() < 2) return "";
  std::vector<std::string> clauses;
  for (const auto& [rows, names] : names_by_rows) {
    clauses.push_back(cat(listing(names), names.size() == 1 ? " has " : " have ", rows,
                          rows == 1 ? " row" : " rows"));
  }
  return listing(clauses);
}

Tensor convert_input(const std::string& name, const Tensor& tensor, DType to) {
  const DType from = tensor.dtype();
  if (from == to) return tensor;
  if (is_on_device(tensor)) return convert_input(name, host_view(tensor), to);
  const std::string mismatch =
      cat("input ", quote(name), " is ", from, " and the model wants ", to);
  Tensor result(to, tensor.dims());
  if (is_complex_type(from) && is_complex_type(to)) {
    const Tensor parts =
        convert_input(name, parts_of_complex(tensor), parts_of_complex(result).dtype());
    std::copy_n(parts.data(), parts.bytes(), result.data());
    return result;
  }
  if (tensor.size() > 0 && (from > DType::F64 || to > DType::F64)) {
    throw UserError(mismatch, cat("convert it to ", to));
  }
  if (from == DType::F64 && to == DType::F32 && narrow_doubles(tensor, result.as<float>())) {
    return result;
  }
  constexpr size_t kMostExamples = 3;
  std::vector<std::string> examples;
  bool fractions = is_float(from);
  for (int64_t i = 0; i < tensor.size() && examples.size() < kMostExamples; ++i) {
    const Scalar value = tensor.at(i);
    result.set(i, convert(value, from, to));
    if (converts_faithfully(value, from, to)) continue;
    examples.push_back(cat(format_element(tensor, i), " (element ", i, ")"));
    fractions = fractions && std::fabs(std::remainder(value.as_float(), 1)) > 0;
  }
  if (examples.empty()) return result;
  throw UserError(cat(mismatch, ", but it holds ", fractions ? "fractions" : "values", " such as ",
                      listing(examples), " that would change"),
                  cat("check that it is the right tensor, and convert it to ", to, " yourself"));
}

}  // namespace tw
