#include "model/chunks.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "graph/rows.h"

namespace tw {
namespace {

constexpr int64_t kMostChunkRows = 4096;
constexpr int64_t kMostChunkBytes = int64_t{32} << 20;

struct ChunkPlan {
  std::vector<size_t> batched;  ///< The inputs to slice.
  int64_t rows = 0;
  int64_t step = 0;
};

std::optional<ChunkPlan> plan_chunks(const Variant& variant, std::span<const Tensor> inputs) {
  const Graph& graph = variant.graph();
  const Expr batch = leading_symbol(graph);
  if (variant.has_variables() || !batch.defined()) return std::nullopt;

  ChunkPlan plan;
  int64_t bytes = 0;
  for (size_t i = 0; i < variant.order().size(); ++i) {
    const Shape& shape = graph.type(graph.inputs()[i]).shape;
    if (shape.empty() || shape[0] != batch) continue;
    const Tensor& input = inputs[variant.order()[i]];
    if (!plan.batched.empty() && input.dims()[0] != plan.rows) return std::nullopt;
    plan.batched.push_back(variant.order()[i]);
    plan.rows = input.dims()[0];
    bytes += input.bytes();
  }
  if (bytes == 0) return std::nullopt;
  plan.step = std::clamp<int64_t>(kMostChunkBytes / (bytes / plan.rows), 1, kMostChunkRows);
  if (plan.rows <= plan.step || !rows_stay_apart(graph, batch)) return std::nullopt;
  return plan;
}

}  // namespace

Tensor borrow_rows(const Tensor& tensor, int64_t first, int64_t count) {
  Dims dims = tensor.dims();
  const int64_t row_bytes = tensor.bytes() / dims[0];
  dims[0] = count;
  return Tensor::borrow(tensor.dtype(), dims, tensor.data() + first * row_bytes);
}

void place_rows(const Tensor& part, int64_t first, int64_t rows, Tensor& whole) {
  Dims dims = part.dims();
  dims[0] = rows;
  if (first == 0) whole.reset(part.dtype(), dims);
  TW_ASSERT(whole.dims() == dims);
  std::copy_n(part.data(), part.bytes(), whole.data() + first * (whole.bytes() / rows));
}

std::vector<NamedTensor> run_in_chunks(Model& model, std::span<const NamedTensor> inputs,
                                       FunctionRef<void(int64_t, int64_t)> progress) {
  const std::shared_ptr<EntryPoint> entry = model.entry_point(names_in(inputs));
  const std::vector<Tensor> tensors = in_order_of(*entry, inputs);
  const std::shared_ptr<const Variant> variant = entry->variant_for(tensors);
  const std::optional<ChunkPlan> plan = plan_chunks(*variant, tensors);
  if (!plan) return model.run(inputs);

  std::vector<NamedTensor> results;
  for (const std::string& name : variant->output_names()) results.push_back({name});
  std::vector<Tensor> chunk = tensors;
  std::vector<Tensor> outputs;
  const StringScope texts_of_every_chunk;
  for (int64_t first = 0; first < plan->rows; first += plan->step) {
    progress(first, plan->rows);
    const int64_t count = std::min(plan->step, plan->rows - first);
    for (const size_t i : plan->batched) chunk[i] = borrow_rows(tensors[i], first, count);
    try {
      // The proof is of this variant, under its own assumptions about sizes.
      if (entry->run(chunk, outputs).variant != variant) return model.run(inputs);
    } catch (const UserError& error) {
      if (first == 0) throw;
      throw UserError(cat("counting from row ", first, ": ", error.cause()), error.fix());
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const Tensor part =
          outputs[i].dtype() == DType::String ? own_strings(outputs[i]) : outputs[i];
      place_rows(part, first, plan->rows, results[i].tensor);
    }
  }
  for (auto& [name, tensor] : results) {
    if (tensor.dtype() == DType::String) tensor = own_strings(tensor);
  }
  return results;
}

}  // namespace tw
