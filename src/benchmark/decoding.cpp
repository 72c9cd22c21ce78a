#include "benchmark/decoding.h"

#include <algorithm>

#include "base/error.h"
#include "base/function_ref.h"
#include "benchmark/sample_inputs.h"
#include "model/feeds.h"

namespace tw {
namespace {

bool is_past(const DeclaredTensor& input) { return input.name.starts_with(kPastPrefix); }

std::string present_name(const DeclaredTensor& past) {
  return cat(kPresentPrefix, past.name.substr(kPastPrefix.size()));
}

/// Throws UserError unless there is a past, and each has its present.
void check_decoder(const ModelSummary& model) {
  if (std::ranges::none_of(model.inputs, is_past)) {
    throw UserError(cat("the model has no input named ", kPastPrefix, "*, so it cannot decode"),
                    "leave out --decode, or export the model with its KV cache");
  }
  for (const DeclaredTensor& input : model.inputs) {
    if (is_past(input) && find_declared(model.outputs, present_name(input)) == nullptr) {
      throw UserError(cat("there is no output ", quote(present_name(input)), " to feed back as ",
                          quote(input.name)),
                      "leave out --output, or export the model with that output");
    }
  }
}

/// How many sizes after the first are open.
int64_t open_lengths(const DeclaredTensor& input) {
  const Dims dims = input.dims.value_or(Dims());
  return dims.empty() ? 0 : std::count(dims.begin() + 1, dims.end(), -1);
}

/// `inputs` with at most the batch and one length open. Some exports also leave the width of a head
/// open, in every layer; the shape that the user gives for one past then serves for them all.
std::vector<DeclaredTensor> with_one_length(std::vector<DeclaredTensor> inputs) {
  const auto example = std::ranges::find_if(inputs, [](const DeclaredTensor& input) {
    return is_past(input) && open_lengths(input) == 1;
  });
  for (DeclaredTensor& input : inputs) {
    if (is_past(input) && open_lengths(input) > 1 && example != inputs.end() &&
        fits_pattern(example->dims.value(), input.dims.value())) {
      input.dims = example->dims;
    }
    const int64_t lengths = open_lengths(input);
    if (!input.dtype || !input.dims || lengths > 1 || (is_past(input) && lengths == 0)) {
      throw UserError(cat("cannot tell which size of ", quote(input.name), " (",
                          type_pattern(input), ") is the length"),
                      cat("leave only its batch and length open, as in --shape ", input.name,
                          is_past(input) ? "=N,3,N,64" : "=N,N,64"));
    }
  }
  return inputs;
}

/// The shapes for `count` tokens after `past`. The cache is left empty: it is not made up.
std::vector<Dims> step_shapes(std::span<const DeclaredTensor> inputs, int64_t batch, int64_t past,
                              int64_t count) {
  std::vector<Dims> shapes;
  for (const DeclaredTensor& input : inputs) {
    const int64_t length = is_past(input) ? 0 : count + (is_mask(input) ? past : 0);
    Dims& dims = shapes.emplace_back(input.dims.value());
    if (!dims.empty() && dims[0] < 0) dims[0] = batch;
    std::ranges::replace(dims, int64_t{-1}, length);
  }
  return shapes;
}

/// A batch of texts and their KV cache, as they grow.
class DecodedText {
 public:
  DecodedText(const BenchRequests& requests, std::span<const DeclaredTensor> inputs, int64_t batch)
      : requests_(requests), inputs_(inputs), batch_(batch) {}

  /// Runs the next `count` tokens as one request.
  void extend(int64_t count, RequestLog& log) {
    try {
      const EntryPoint::Result result =
          log.run(requests_.entry(), batch_, request(count), outputs_);
      if (names_.empty()) names_ = result.variant->output_names();
    } catch (const UserError& error) {
      throw UserError(cat("at token ", length_ + count, ": ", error.cause()),
                      "give a --prompt and --decode that together fit the model's context");
    }
    length_ += count;
  }

 private:
  [[nodiscard]] std::vector<Tensor> request(int64_t count) const {
    std::vector<Tensor> tensors = requests_.make(step_shapes(inputs_, batch_, length_, count));
    for (size_t i = 0; i < inputs_.size(); ++i) {
      Tensor& tensor = tensors[i];
      if (is_past(inputs_[i]) && length_ > 0) {
        tensor = outputs_.at(std::ranges::find(names_, present_name(inputs_[i])) - names_.begin());
      } else if (inputs_[i].name == "position_ids") {
        tensor = filled(tensor, [&](int64_t at) { return length_ + at % count; });
      } else if (inputs_[i].name == "use_cache_branch") {
        tensor = filled(tensor, [&](int64_t /*at*/) { return length_ > 0 ? 1 : 0; });
      }
    }
    return tensors;
  }

  static Tensor filled(const Tensor& like, FunctionRef<int64_t(int64_t)> value_at) {
    Tensor tensor(like.dtype(), like.dims());
    for (int64_t at = 0; at < tensor.size(); ++at)
      tensor.set(at, convert(Scalar::of_int(value_at(at)), DType::I64, like.dtype()));
    return tensor;
  }

  const BenchRequests& requests_;
  std::span<const DeclaredTensor> inputs_;
  int64_t batch_;
  int64_t length_ = 0;
  std::vector<std::string> names_;
  /// A request shares the cache with these, so the next outputs get memory of their own.
  std::vector<Tensor> outputs_;
};

}  // namespace

BatchTiming time_decoding(Model& model, int64_t batch, int64_t prompt, int64_t tokens,
                          const ProgressSink& progress) {
  check_decoder(model.summarize());
  const std::vector<DeclaredTensor> inputs =
      with_one_length(bench_entry_point(model, {})->inputs());
  const BenchRequests requests(model, {}, step_shapes(inputs, std::max<int64_t>(batch, 1), 0, 1));
  DecodedText text(requests, inputs, requests.batch_for(batch));

  RequestLog untimed;
  text.extend(prompt, untimed);
  text.extend(1, untimed);
  RequestLog log;
  for (int64_t token = 0; token < tokens; ++token) {
    progress(token, tokens, "decoding");
    text.extend(1, log);
  }
  return log.timing();
}

}  // namespace tw
