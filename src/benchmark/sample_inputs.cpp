#include "benchmark/sample_inputs.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "expr/traverse.h"
#include "io/encoding.h"

namespace tw {
namespace {

using Limit = std::optional<int64_t>;

void tighten_limit(Limit& limit, Limit other) {
  if (other) limit = std::min(limit.value_or(*other), *other);
}

/// Passes `limit` from `value` to the tensors that it is made from, through casts, choices and
/// constant offsets. A Load's own subscripts do not make its value.
void limit_sources(Expr value, int64_t limit, const Node& node, std::vector<Limit>& limits) {
  visit(value, [&](Expr part) {
    if (part.dtype() == DType::Bool) return false;
    if (part.op() == Op::Load) {
      tighten_limit(limits[node.inputs[part.id()]], limit);
      return false;
    }
    if (part.op() != Op::Add || !part.arg(1).as_int() || part.arg(1).as_int() <= 0) return true;
    limit_sources(part.arg(0), std::max<int64_t>(limit - part.arg(1).value().as_int(), 1), node,
                  limits);
    return false;
  });
}

void limit_compute_inputs(const Node& node, const Compute& compute, const Graph& graph,
                          std::vector<Limit>& limits) {
  visit(compute.body, [&](Expr part) {
    if (part.op() == Op::CheckedIndex) {
      if (const Limit extent = part.arg(2).as_int())
        limit_sources(part.arg(0), *extent, node, limits);
    }
    return part.has_check();
  });
  const ValueId result = node.outputs[0];
  // Floats that become indices by arithmetic are not indices themselves; copies of them may be.
  const bool passes_on = !is_float(graph.type(result).dtype) || compute.body.op() == Op::Load;
  if (const Limit limit = limits[result]; limit && passes_on && compute.reducer == Reducer::None) {
    limit_sources(compute.body, *limit, node, limits);
  }
}

/// A loop and a branch both take a flag first, and then their subgraph's inputs.
void limit_subgraph_inputs(const Node& node, const Graph& subgraph, std::vector<Limit>& limits) {
  const std::vector<Limit> inner = index_limits(subgraph);
  for (size_t i = 0; i < inner.size(); ++i) tighten_limit(limits[node.inputs[i + 1]], inner[i]);
}

Scalar sample_integer(DType dtype, bool is_mask, uint64_t bits) {
  constexpr uint64_t kLargestPlainInteger = 8;
  if (is_mask) return Scalar::of_int(1);
  const uint64_t value = byte_size(dtype) == 1 ? bits : 1 + bits % kLargestPlainInteger;
  return Scalar::of_int(wrap_to(dtype, static_cast<int64_t>(value)));
}

void fill_by_repeating(std::span<const std::byte> from, std::span<const int64_t> from_dims,
                       std::span<std::byte> to, std::span<const int64_t> to_dims) {
  if (to_dims.empty() || std::ranges::equal(from_dims.subspan(1), to_dims.subspan(1))) {
    for (size_t filled = 0; filled < to.size(); filled += from.size())
      std::copy_n(from.data(), std::min(from.size(), to.size() - filled), to.data() + filled);
    return;
  }
  const size_t from_row = from.size() / from_dims[0];
  const size_t to_row = to.size() / to_dims[0];
  for (int64_t row = 0; row < to_dims[0]; ++row) {
    fill_by_repeating(from.subspan(row % from_dims[0] * from_row, from_row), from_dims.subspan(1),
                      to.subspan(row * to_row, to_row), to_dims.subspan(1));
  }
}

}  // namespace

bool is_mask(const DeclaredTensor& input) {
  return lowered(input.name).find("mask") != std::string::npos;
}

std::vector<std::optional<int64_t>> index_limits(const Graph& graph) {
  std::vector<Limit> limits(graph.value_count());
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (const auto* compute = node->as<Compute>()) {
      limit_compute_inputs(*node, *compute, graph, limits);
    } else if (const auto* loop = node->as<Loop>()) {
      limit_subgraph_inputs(*node, *loop->body, limits);
    } else if (const auto* branch = node->as<Branch>()) {
      limit_subgraph_inputs(*node, *branch->if_true, limits);
      limit_subgraph_inputs(*node, *branch->if_false, limits);
    }
  }
  std::vector<Limit> of_inputs;
  for (const ValueId input : graph.inputs()) of_inputs.push_back(limits[input]);
  return of_inputs;
}

Tensor sample_tensor(const DeclaredTensor& input, const Dims& dims, std::optional<int64_t> limit,
                     std::mt19937_64& random) {
  const DType dtype = input.dtype.value();
  if (dtype == DType::String) {
    std::vector<std::string> texts(element_count(dims));
    for (std::string& text : texts) text = cat(random() % 1000);
    return string_tensor(dims, texts);
  }
  if (dtype == DType::C64 || dtype == DType::C128) {
    const Tensor parts = sample_tensor({.dtype = dtype == DType::C64 ? DType::F32 : DType::F64},
                                       {element_count(dims), 2}, std::nullopt, random);
    return Tensor::borrow(dtype, dims, parts.data()).clone();
  }
  if (limit && is_integer(dtype) && byte_size(dtype) < 8) {
    limit = std::min(*limit, highest(dtype).as_int() + 1);
  }
  const bool all_ones = is_mask(input);
  Tensor tensor(dtype, dims);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const uint64_t bits = random();
    if (limit) {
      const auto index = static_cast<int64_t>(bits % std::max<int64_t>(*limit, 1));
      tensor.set(i, convert(Scalar::of_int(index), DType::I64, dtype));
    } else if (is_float(dtype)) {
      tensor.set(
          i, Scalar::of_float(all_ones ? 1 : (static_cast<double>(bits >> 48) + 0.5) * 0x1p-16));
    } else {
      tensor.set(i, sample_integer(dtype, all_ones, bits));
    }
  }
  return tensor;
}

Tensor repeat_to(const Tensor& tensor, const Dims& dims) {
  Tensor result(tensor.dtype(), dims);
  TW_ASSERT(tensor.rank() == result.rank() && (tensor.size() > 0 || result.size() == 0));
  if (result.size() == 0) return result;
  fill_by_repeating({tensor.data(), static_cast<size_t>(tensor.bytes())}, tensor.dims(),
                    {result.data(), static_cast<size_t>(result.bytes())}, dims);
  return result.dtype() == DType::String ? own_strings(result) : result;
}

Tensor repeat_rows(const Tensor& tensor, int64_t rows) {
  Dims dims = tensor.dims();
  dims.at(0) = rows;
  return repeat_to(tensor, dims);
}

}  // namespace tw
