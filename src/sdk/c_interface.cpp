#include <tilewright/tilewright.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/strings.h"
#include "model/feeds.h"
#include "model/stateful_entry.h"
#include "saved/release_name.h"

#ifdef TILEWRIGHT_RUNTIME_ONLY
#include "sdk/runtime_toolchain.h"
constexpr auto toolchain = tw::runtime_toolchain;
#else
#include "load/full_toolchain.h"
constexpr auto toolchain = tw::full_toolchain;
#endif

namespace tw {
namespace {

tilewright_dtype public_dtype(DType dtype) { return static_cast<tilewright_dtype>(dtype) + 1; }
static_assert(static_cast<int>(DType::F32) + 1 == TILEWRIGHT_FLOAT32 &&
              static_cast<int>(DType::String) + 1 == TILEWRIGHT_STRING);

std::vector<tilewright_tensor> views_of(const std::vector<DeclaredTensor>& tensors) {
  std::vector<tilewright_tensor> views;
  views.reserve(tensors.size());
  for (const auto& [name, dtype, dims] : tensors) {
    views.push_back({name.c_str(), dtype ? public_dtype(*dtype) : TILEWRIGHT_UNKNOWN,
                     dims ? static_cast<int32_t>(dims->size()) : -1,
                     dims ? dims->data() : nullptr});
  }
  return views;
}

void require_pointer(const void* pointer, const char* what) {
  if (pointer == nullptr) throw UserError(cat(what, " is NULL"), "check the call's arguments");
}

ModelOptions parse_options(const char* toml) {
  return toolchain().read_options(parse_toml(toml != nullptr ? toml : "", "options"));
}

void bind_input(const tilewright_tensor& input, Tensor& tensor) {
  const auto refuse = [&](const std::string& problem) {
    throw UserError(cat("input ", quote(input.name), ' ', problem), "fill in all of its fields");
  };
  if (input.dtype < TILEWRIGHT_BOOL || input.dtype > TILEWRIGHT_STRING)
    refuse(cat("has the element type ", input.dtype));
  if (input.rank < 0 || input.rank > kMaxRank) refuse(cat("has the rank ", input.rank));
  if (input.rank > 0 && input.shape == nullptr) refuse("has no shape");
  const std::span dims(input.shape, input.rank);
  if (std::ranges::any_of(dims, [](int64_t size) { return size < 0; })) refuse("has an open size");
  tensor.rebind(static_cast<DType>(input.dtype - 1), dims, input.data);
  if (tensor.size() > 0 && input.data == nullptr) refuse("has no data");
  if (input.dtype != TILEWRIGHT_STRING) return;
  std::vector<std::string_view> texts;
  for (const auto& [data, size] :
       std::span(static_cast<const tilewright_string*>(input.data), tensor.size())) {
    if (size > 0 && data == nullptr) refuse("has a string without data");
    texts.emplace_back(data, size);
  }
  tensor = string_tensor(tensor.dims(), texts);
}

/// Keeps the failure alive, so that noting it needs no memory.
thread_local std::exception_ptr last_failure;
thread_local const char* last_message = "";

template <typename Work>
tilewright_status without_throwing(const Work& work) {
  const auto failed = [](tilewright_status status, const char* message) {
    last_failure = std::current_exception();
    last_message = message;
    return status;
  };
  try {
    work();
    return TILEWRIGHT_OK;
  } catch (const UserError& error) {
    return failed(TILEWRIGHT_USER_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return failed(TILEWRIGHT_USER_ERROR, "out of memory\n  fix: use a smaller batch");
  } catch (const std::exception& error) {
    return failed(TILEWRIGHT_INTERNAL_ERROR, error.what());
  }
}

}  // namespace
}  // namespace tw

struct tilewright_model {
  explicit tilewright_model(std::shared_ptr<tw::Model> opened)
      : model(std::move(opened)),
        summary(model->summarize()),
        inputs(tw::views_of(summary.inputs)),
        outputs(tw::views_of(summary.outputs)),
        usual_entry(model->entry_point(tw::names_in(summary.inputs))) {
    usual_entry->prepare();
  }

  std::shared_ptr<tw::Model> model;
  tw::ModelSummary summary;
  std::vector<tilewright_tensor> inputs;
  std::vector<tilewright_tensor> outputs;
  std::shared_ptr<tw::EntryPoint> usual_entry;
};

struct tilewright_state {
  std::unique_ptr<tw::State> state;
};

/// Besides the outputs, all that a request with the same names can use again.
struct tilewright_results {
 public:
  void run(const std::shared_ptr<tw::Model>& model, std::span<const tilewright_tensor> given,
           const tw::RunOptions& options) {
    for (const tilewright_tensor& input : given) tw::require_pointer(input.name, "an input's name");
    if (model != model_ || options.is_plain() == stateful_.has_value() ||
        !std::ranges::equal(given, names_, {}, &tilewright_tensor::name))
      find_entry(model, given, options);
    for (size_t i = 0; i < given.size(); ++i) tw::bind_input(given[i], inputs_[positions_[i]]);
    // A caller may feed the last results back in, as the state of a recurrent model.
    outputs_.swap(earlier_outputs_);
    variant_ =
        (stateful_ ? stateful_->run(inputs_, outputs_, options) : entry_->run(inputs_, outputs_))
            .variant;
    describe_outputs(variant_->output_names());
  }

  void hold(const std::vector<tw::NamedTensor>& tensors) {
    held_names_ = tw::names_in(tensors);
    outputs_.clear();
    for (const tw::NamedTensor& named : tensors) outputs_.push_back(named.tensor);
    describe_outputs(held_names_);
  }

  std::vector<tilewright_tensor> views;

 private:
  void find_entry(const std::shared_ptr<tw::Model>& model, std::span<const tilewright_tensor> given,
                  const tw::RunOptions& options) {
    stateful_.reset();
    model_ = nullptr;
    names_.clear();
    for (const tilewright_tensor& input : given) names_.emplace_back(input.name);
    positions_.resize(names_.size());
    if (options.is_plain()) {
      entry_ = model->entry_point(names_);
      const std::vector<tw::DeclaredTensor>& order = entry_->inputs();
      for (size_t i = 0; i < names_.size(); ++i)
        positions_[i] = tw::find_declared(order, names_[i]) - order.data();
    } else {
      stateful_.emplace(*model, names_);
      std::iota(positions_.begin(), positions_.end(), 0);
    }
    inputs_.resize(given.size());
    model_ = model;
  }

  void describe_outputs(const std::vector<std::string>& names) {
    views.clear();
    texts_.resize(outputs_.size());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const tw::Tensor& output = outputs_[i];
      views.push_back({names[i].c_str(), tw::public_dtype(output.dtype()), output.rank(),
                       output.dims().data(), output.data()});
      if (output.dtype() != tw::DType::String) continue;
      texts_[i].clear();
      for (int64_t k = 0; k < output.size(); ++k) {
        const std::string_view text = tw::string_at(output, k);
        texts_[i].push_back({text.empty() ? "" : text.data(), text.size()});
      }
      views.back().data = texts_[i].data();
    }
  }

  std::shared_ptr<tw::Model> model_;
  std::shared_ptr<tw::EntryPoint> entry_;
  std::optional<tw::StatefulEntry> stateful_;  ///< Takes the place of `entry_`.
  std::shared_ptr<const tw::Variant> variant_;
  std::vector<std::string> held_names_;
  std::vector<std::string> names_;
  std::vector<size_t> positions_;  ///< Of each name among `inputs_`.
  std::vector<tw::Tensor> inputs_;
  std::vector<tw::Tensor> outputs_;
  std::vector<tw::Tensor> earlier_outputs_;
  std::vector<std::vector<tilewright_string>> texts_;
};

namespace tw {
namespace {

/// Has `work` fill the caller's results, which a failure leaves empty.
template <typename Work>
tilewright_status into_results(tilewright_results** results, const Work& work) {
  const tilewright_status status = without_throwing([&] {
    require_pointer(results, "the place for the results");
    if (*results == nullptr) *results = new tilewright_results;
    work(**results);
  });
  if (status != TILEWRIGHT_OK && results != nullptr && *results != nullptr)
    (*results)->views.clear();
  return status;
}

}  // namespace
}  // namespace tw

const char* tilewright_version() { return tw::release_name(); }

const char* tilewright_last_error() { return tw::last_message; }

tilewright_status tilewright_load(const char* path, const char* options, tilewright_model** model) {
  return tw::without_throwing([&] {
    tw::require_pointer(model, "the place for the model");
    *model = nullptr;
    tw::require_pointer(path, "the path");
    *model = new tilewright_model(
        std::make_shared<tw::Model>(path, tw::parse_options(options), toolchain()));
  });
}

tilewright_status tilewright_load_compiled(const void* content, size_t size, const char* options,
                                           tilewright_model** model) {
  return tw::without_throwing([&] {
    tw::require_pointer(model, "the place for the model");
    *model = nullptr;
    tw::require_pointer(content, "the content");
    tw::ModelOptions parsed = tw::parse_options(options);
    parsed.no_cache = true;
    const tw::CompiledBytes bytes{{static_cast<const char*>(content), size}};
    *model =
        new tilewright_model(std::make_shared<tw::Model>(bytes, std::move(parsed), toolchain()));
  });
}

tilewright_tensors tilewright_model_inputs(const tilewright_model* model) {
  if (model == nullptr) return {};
  return {model->inputs.data(), model->inputs.size()};
}

tilewright_tensors tilewright_model_outputs(const tilewright_model* model) {
  if (model == nullptr) return {};
  return {model->outputs.data(), model->outputs.size()};
}

tilewright_status tilewright_save(const tilewright_model* model, const char* path) {
  return tw::without_throwing([&] {
    tw::require_pointer(model, "the model");
    tw::require_pointer(path, "the path");
    model->usual_entry->general_variant()->save(path);
  });
}

tilewright_status tilewright_run(const tilewright_model* model, const tilewright_tensor* inputs,
                                 size_t count, tilewright_results** results) {
  return tilewright_run_with_state(model, nullptr, inputs, count, 0, results);
}

tilewright_status tilewright_run_with_state(const tilewright_model* model, tilewright_state* state,
                                            const tilewright_tensor* inputs, size_t count,
                                            int64_t last, tilewright_results** results) {
  return tw::into_results(results, [&](tilewright_results& into) {
    tw::require_pointer(model, "the model");
    if (count > 0) tw::require_pointer(inputs, "the list of inputs");
    into.run(model->model, {inputs, count},
             {state != nullptr ? state->state.get() : nullptr, last});
  });
}

tilewright_status tilewright_new_state(const tilewright_model* model, const tilewright_pair* pairs,
                                       size_t pair_count, const tilewright_tensor* initial,
                                       size_t initial_count, tilewright_state** state) {
  return tw::without_throwing([&] {
    tw::require_pointer(state, "the place for the state");
    *state = nullptr;
    tw::require_pointer(model, "the model");
    if (pair_count > 0) tw::require_pointer(pairs, "the list of pairs");
    if (initial_count > 0) tw::require_pointer(initial, "the list of initial values");
    std::vector<tw::StatePair> named;
    for (const auto& [input, output] : std::span(pairs, pair_count)) {
      tw::require_pointer(input, "a pair's input");
      tw::require_pointer(output, "a pair's output");
      named.push_back({input, output});
    }
    std::vector<tw::NamedTensor> values;
    for (const tilewright_tensor& value : std::span(initial, initial_count)) {
      tw::require_pointer(value.name, "an initial value's name");
      values.push_back({value.name});
      tw::bind_input(value, values.back().tensor);
    }
    *state = new tilewright_state{model->model->new_state(std::move(named), values)};
  });
}

tilewright_status tilewright_copy_state(const tilewright_state* state, tilewright_state** copy) {
  return tw::without_throwing([&] {
    tw::require_pointer(copy, "the place for the copy");
    *copy = nullptr;
    tw::require_pointer(state, "the state");
    *copy = new tilewright_state{state->state->copy()};
  });
}

tilewright_status tilewright_rewind_state(tilewright_state* state, int64_t count) {
  return tw::without_throwing([&] {
    tw::require_pointer(state, "the state");
    state->state->rewind(count);
  });
}

tilewright_status tilewright_state_length(const tilewright_state* state, int64_t* length) {
  return tw::without_throwing([&] {
    tw::require_pointer(state, "the state");
    tw::require_pointer(length, "the place for the length");
    *length = state->state->length();
  });
}

tilewright_status tilewright_read_state(const tilewright_state* state,
                                        tilewright_results** results) {
  return tw::into_results(results, [&](tilewright_results& into) {
    tw::require_pointer(state, "the state");
    into.hold(state->state->tensors());
  });
}

tilewright_tensors tilewright_result_tensors(const tilewright_results* results) {
  if (results == nullptr) return {};
  return {results->views.data(), results->views.size()};
}

void tilewright_free_state(tilewright_state* state) { delete state; }

void tilewright_free_results(tilewright_results* results) { delete results; }

void tilewright_free_model(tilewright_model* model) { delete model; }
