#include "benchmark/bench_requests.h"

#include <algorithm>

#include "base/error.h"
#include "benchmark/decoding.h"
#include "benchmark/sample_inputs.h"
#include "model/feeds.h"

namespace tw {
namespace {

bool is_open_in_batch_only(const Dims& dims) {
  return dims.empty() || std::find(dims.begin() + 1, dims.end(), -1) == dims.end();
}

}  // namespace

void require_known_shapes(const std::vector<DeclaredTensor>& inputs) {
  std::vector<std::string> unknown;
  std::string example;
  bool is_decoder = false;
  for (const DeclaredTensor& input : inputs) {
    if (input.dtype && input.dims && is_open_in_batch_only(*input.dims)) continue;
    unknown.push_back(cat(quote(input.name), " (", type_pattern(input), ")"));
    is_decoder |= input.name.starts_with(kPastPrefix);
    if (!example.empty()) continue;
    Dims dims = input.dims.value_or(Dims{-1, -1});
    if (!dims.empty()) std::replace(dims.begin() + 1, dims.end(), int64_t{-1}, int64_t{128});
    const std::string pattern = shape_pattern(dims);
    example = quote(cat(input.name, '=', pattern.substr(1, pattern.size() - 2)));
  }
  if (unknown.empty()) return;
  throw UserError(cat("the model does not say enough to make up ", listing(unknown)),
                  cat("give the sizes, as in --shape ", example, ", or real data with --inputs",
                      is_decoder ? "; `bench --decode 64` times it token by token" : ""));
}

std::shared_ptr<EntryPoint> bench_entry_point(Model& model, const std::vector<NamedTensor>& given) {
  return model.entry_point(given.empty() ? names_in(model.summarize().inputs) : names_in(given));
}

BenchRequests::BenchRequests(Model& model, const std::vector<NamedTensor>& given,
                             std::vector<Dims> first)
    : entry_(bench_entry_point(model, given)),
      first_(std::move(first)),
      limits_(entry_->inputs().size()) {
  if (given.empty()) {
    invent(model.options().notice);
  } else {
    adopt(given, model.options().notice);
  }
}

void BenchRequests::adopt(const std::vector<NamedTensor>& given, const NoticeSink& notice) {
  rows_ = in_order_of(*entry_, given);
  const std::shared_ptr<const Variant> variant =
      entry_->variant_for(first_.empty() ? rows_ : make(first_));
  int64_t most_rows = 0;
  for (size_t i = 0; i < rows_.size(); ++i) {
    const DeclaredTensor& input = entry_->inputs()[i];
    batched_.push_back(rows_[i].rank() > 0 && (!input.dims || input.dims->front() < 0));
    if (batched_[i]) most_rows = std::max(most_rows, rows_[i].dims()[0]);
    if (batched_[i] && rows_[i].dims()[0] == 0) {
      throw UserError(cat("input ", quote(input.name), " has no rows to repeat"),
                      "give at least one");
    }
  }
  if (const std::string uneven = describe_uneven_rows(entry_->inputs(), rows_); !uneven.empty()) {
    std::vector<Tensor> outputs;
    if (first_.empty()) entry_->run(rows_, outputs);
    notice(uneven + "; only the longest follow the batch");
  }
  given_rows_ = most_rows;
  // Converting once keeps that out of the timings.
  for (size_t i = 0; i < rows_.size(); ++i) {
    batched_[i] = batched_[i] && rows_[i].dims()[0] == most_rows;
    rows_[i] = convert_input(entry_->inputs()[i].name, rows_[i], variant->dtype(i));
  }
}

void BenchRequests::invent(const NoticeSink& notice) {
  if (first_.empty()) {
    require_known_shapes(entry_->inputs());
    for (const DeclaredTensor& input : entry_->inputs())
      std::ranges::replace(first_.emplace_back(input.dims.value()), int64_t{-1}, int64_t{1});
  }
  for (const DeclaredTensor& input : entry_->inputs()) {
    const Dims& dims = input.dims.value();
    batched_.push_back(!dims.empty() && dims[0] < 0);
  }
  sample_rows();
  const std::shared_ptr<const Variant> variant = entry_->variant_for(make(first_));
  const std::vector<std::optional<int64_t>> limits = index_limits(variant->graph());
  for (size_t i = 0; i < variant->order().size(); ++i) limits_[variant->order()[i]] = limits[i];

  // Arithmetic on an index can carry it past the limit that was found, so narrow until it runs.
  std::vector<Tensor> outputs;
  for (int64_t ceiling = 256;; ceiling /= 16) {
    sample_rows();
    try {
      entry_->run(make(first_), outputs);
      return;
    } catch (const UserError& error) {
      if (ceiling == 0) {
        throw UserError("made-up inputs do not suit this model: " + error.cause(),
                        "give real data with --inputs");
      }
      bool narrowed = false;
      for (size_t i = 0; i < limits_.size(); ++i) {
        const bool may_index = is_integer(rows_[i].dtype()) && !is_mask(entry_->inputs()[i]);
        if (!limits_[i] && !may_index) continue;
        limits_[i] = std::min(limits_[i].value_or(ceiling), ceiling);
        narrowed = true;
      }
      if (narrowed) notice(cat("trying integers below ", ceiling, " after: ", error.cause()));
    }
  }
}

void BenchRequests::sample_rows() {
  constexpr int64_t kDistinctRows = 16;  // A guess.
  std::mt19937_64 random(kBenchSeed);
  rows_.clear();
  for (size_t i = 0; i < batched_.size(); ++i) {
    const DeclaredTensor& input = entry_->inputs()[i];
    Dims dims = first_[i];
    if (batched_[i]) dims[0] = kDistinctRows;
    rows_.push_back(sample_tensor(input, dims, limits_[i], random));
  }
}

std::optional<int64_t> BenchRequests::fixed_batch() const {
  if (std::ranges::count(batched_, true) > 0) return std::nullopt;
  const auto largest = std::ranges::max_element(rows_, {}, &Tensor::size);
  return largest != rows_.end() && largest->rank() > 1 ? largest->dims()[0] : 1;
}

void BenchRequests::check_batches(const std::vector<int64_t>& batches) const {
  const std::optional<int64_t> fixed = fixed_batch();
  if (!fixed || std::ranges::count(batches, *fixed) == std::ssize(batches)) return;
  throw UserError(cat("the model's batch is fixed at ", *fixed),
                  "leave out --batch, or export the model with an open batch size");
}

int64_t BenchRequests::batch_for(int64_t asked) const {
  if (asked > 0) check_batches({asked});
  return asked > 0 ? asked : fixed_batch().value_or(given_rows_);
}

int64_t BenchRequests::bytes_per_sample() const {
  int64_t bytes = 0;
  for (size_t i = 0; i < rows_.size(); ++i) {
    if (batched_[i]) bytes += rows_[i].bytes() / rows_[i].dims()[0];
  }
  return bytes;
}

std::vector<Tensor> BenchRequests::make(int64_t batch) const {
  std::vector<Dims> shapes;
  for (size_t i = 0; i < rows_.size(); ++i) {
    shapes.push_back(rows_[i].dims());
    if (batched_[i]) shapes[i][0] = batch;
  }
  return make(shapes);
}

std::vector<Tensor> BenchRequests::make(std::span<const Dims> shapes) const {
  std::mt19937_64 random(kBenchSeed);
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < rows_.size(); ++i) {
    const DeclaredTensor& input = entry_->inputs()[i];
    if (rows_[i].size() == 0 && element_count(shapes[i]) > 0) {
      throw UserError(cat("input ", quote(input.name), " has no values to repeat"),
                      "give at least one");
    }
    if (limits_[i]) {
      tensors.push_back(sample_tensor(input, shapes[i], limits_[i], random));
    } else {
      tensors.push_back(shapes[i] == rows_[i].dims() ? rows_[i] : repeat_to(rows_[i], shapes[i]));
    }
  }
  return tensors;
}

void open_batch_sizes(ModelOptions& options) {
  for (auto& [name, dims] : options.shapes) {
    if (!dims.empty()) dims[0] = -1;
  }
}

}  // namespace tw
