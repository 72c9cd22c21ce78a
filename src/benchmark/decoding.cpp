#include "benchmark/decoding.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/function_ref.h"
#include "benchmark/sample_inputs.h"
#include "model/feeds.h"
#include "model/stateful_entry.h"

namespace tw {
namespace {

std::unique_ptr<State> new_decoder_state(Model& model) {
  try {
    return model.new_state();
  } catch (const UserError& error) {
    throw UserError("the model cannot decode: " + error.cause(),
                    "leave out --decode, or export the model with its KV cache");
  }
}

/// The inputs that a state leaves to its caller. Throws UserError unless each has at most the batch
/// and one length open.
std::vector<DeclaredTensor> fed_inputs(const Model& model, const StateLayout& layout) {
  std::vector<DeclaredTensor> inputs = model.summarize().inputs;
  std::erase_if(inputs, [&](const DeclaredTensor& input) {
    const auto feeds_it = [&](const CarriedTensor& it) { return it.pair.input == input.name; };
    return std::ranges::any_of(layout.tensors, feeds_it) ||
           (layout.cache_flag && layout.cache_flag->name == input.name);
  });
  for (const DeclaredTensor& input : inputs) {
    if (input.dtype && input.dims &&
        (input.dims->empty() || std::count(input.dims->begin() + 1, input.dims->end(), -1) <= 1))
      continue;
    throw UserError(
        cat("cannot tell which size of ", quote(input.name), " (", type_pattern(input),
            ") is the length"),
        cat("leave only its batch and length open, as in --shape ", input.name, "=N,N,64"));
  }
  return inputs;
}

/// `asked`, unless the model fixes another batch.
int64_t decoding_batch(std::span<const DeclaredTensor> inputs, int64_t asked) {
  const auto first = std::ranges::find_if(
      inputs, [](const DeclaredTensor& input) { return input.dims.value().size() > 1; });
  const int64_t fixed = first != inputs.end() ? first->dims.value()[0] : -1;
  if (fixed < 0) return std::max<int64_t>(asked, 1);
  if (asked == 0 || asked == fixed) return fixed;
  throw UserError(cat("the model's batch is fixed at ", fixed),
                  "leave out --batch, or export the model with an open batch size");
}

/// A batch of made-up texts and their state, as they grow.
class DecodedText {
 public:
  DecodedText(Model& model, int64_t batch)
      : state_(new_decoder_state(model)),
        inputs_(fed_inputs(model, *state_->layout())),
        batch_(decoding_batch(inputs_, batch)),
        entry_(model, names_in(inputs_)) {}

  /// Runs the next `count` tokens as one request, for the logits of the last.
  void extend(int64_t count, RequestLog& log) {
    const std::vector<Tensor> inputs = request(count);
    const RunOptions options{state_.get(), state_->layout()->token_axes.empty() ? 0 : 1};
    try {
      log.time(batch_, [&] { return entry_.run(inputs, outputs_, options); });
    } catch (const UserError& error) {
      throw UserError(cat("at token ", length_ + count, ": ", error.cause()),
                      "give a --prompt and --decode that together fit the model's context");
    }
    length_ += count;
  }

  [[nodiscard]] double compile_seconds() const { return entry_.compile_seconds(); }

 private:
  [[nodiscard]] std::vector<Tensor> request(int64_t count) {
    std::vector<Tensor> tensors;
    for (const DeclaredTensor& input : inputs_) {
      Dims dims = input.dims.value();
      if (!dims.empty() && dims[0] < 0) dims[0] = batch_;
      std::ranges::replace(dims, int64_t{-1}, count + (is_mask(input) ? length_ : 0));
      Tensor& tensor = tensors.emplace_back(sample_tensor(input, dims, std::nullopt, random_));
      for (int64_t at = 0; input.name == "position_ids" && at < tensor.size(); ++at)
        tensor.set(at, convert(Scalar::of_int(length_ + at % count), DType::I64, tensor.dtype()));
    }
    return tensors;
  }

  std::unique_ptr<State> state_;
  std::vector<DeclaredTensor> inputs_;
  int64_t batch_;
  StatefulEntry entry_;
  std::mt19937_64 random_{kBenchSeed};
  int64_t length_ = 0;
  std::vector<Tensor> outputs_;
};

}  // namespace

BatchTiming time_decoding(Model& model, int64_t batch, int64_t prompt, int64_t tokens,
                          const ProgressSink& progress) {
  const auto start = std::chrono::steady_clock::now();
  DecodedText text(model, batch);
  const std::chrono::duration<double> reading = std::chrono::steady_clock::now() - start;
  RequestLog untimed;
  text.extend(prompt, untimed);
  text.extend(1, untimed);
  RequestLog log;
  for (int64_t token = 0; token < tokens; ++token) {
    progress(token, tokens, "decoding");
    text.extend(1, log);
  }
  BatchTiming timing = log.timing();
  timing.state_compile_seconds = reading.count() + text.compile_seconds();
  return timing;
}

}  // namespace tw
