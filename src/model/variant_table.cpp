#include "model/variant_table.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/strings.h"
#include "graph/builder.h"
#include "model/feeds.h"
#include "runtime/device_tensor.h"
#include "runtime/program_code.h"

namespace tw {
namespace {

/// Of each kind. Every variant holds its own packing of the weights.
constexpr size_t kMostVariants = 8;

/// Adds the time until it goes out of scope to a total.
class Stopwatch {
 public:
  explicit Stopwatch(std::atomic<double>& seconds) : seconds_(seconds) {}
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch() {
    seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::atomic<double>& seconds_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// How many of a model's other graphs are compiled along with its first, so that no request waits
/// for them. For most models that would double the time to load, and no request would need them.
int others_to_compile_now(const Variant& first, const ModelOptions& options) {
  // Guesses, for about a tenth of a second each.
  constexpr size_t kFewNodes = 64;
  constexpr int kFewKernels = 12;
  constexpr int kMostOthers = 3;
  const Program* const program = first.program();
  if (program == nullptr || !program->code->is_native() || !options.compile.dump_directory.empty())
    return 0;
  if (first.graph().nodes().size() <= kFewNodes && first.kernel_count() <= kFewKernels)
    return kMostOthers;
  return first.size_rules().fix_a_tied_size() ? 1 : 0;
}

}  // namespace

VariantTable::VariantTable(std::shared_ptr<LoadedModel> model, std::vector<DeclaredTensor> inputs,
                           std::vector<DeclaredTensor> needed, RequestForm form)
    : model_(std::move(model)),
      inputs_(std::move(inputs)),
      needed_(std::move(needed)),
      form_(std::move(form)),
      needs_value_(inputs_.size()),
      seen_dims_(inputs_.size()) {}

std::shared_ptr<const Variant> VariantTable::prepare() {
  const std::scoped_lock lock(compile_mutex_);
  {
    const std::scoped_lock lists(variants_mutex_);
    const auto found = std::ranges::find_if(general_, &Variant::assumes_equal_sizes);
    if (!general_.empty()) return found != general_.end() ? *found : general_.front();
  }
  if (needs_shapes_) return nullptr;
  std::vector<Feed> feeds;
  for (const DeclaredTensor& input : inputs_) {
    if (!input.dtype || !input.dims) return nullptr;
    feeds.push_back({.name = input.name, .dims = input.dims});
  }
  const Stopwatch stopwatch(compile_seconds_);
  VariantSearch search(*model_, std::move(feeds), form_);
  try {
    const std::shared_ptr<Variant> first = search.next();
    if (first == nullptr && search.gave_up()) return nullptr;
    if (first == nullptr) rethrow_fault(search);
    add_variant(first, false);
    for (int left = others_to_compile_now(*first, model_->options); left > 0; --left) {
      const std::shared_ptr<Variant> other = search.next();
      if (other == nullptr) break;
      add_variant(other, false);
    }
    return first;
  } catch (const NeedsSpecialization&) {
    needs_shapes_ = true;
    return nullptr;
  }
}

std::shared_ptr<const Variant> VariantTable::general_variant() {
  if (auto variant = prepare()) return variant;
  throw UserError("the model cannot be compiled without knowing more of its inputs",
                  "give their shapes with --shape, or a typical request with --inputs");
}

std::shared_ptr<const Variant> VariantTable::variant_for(std::span<const Tensor> inputs) {
  Failures none;
  return choose(inputs, none).variant;
}

void VariantTable::Failures::add(Choice choice, const SizeError& error) {
  if (auto other = choice.variant->assumptions_after(error))
    suggestions[choice.specialized ? 1 : 0].push_back(std::move(*other));
  variants.push_back(std::move(choice.variant));
  latest = error;
  specialized = choice.specialized;
}

std::optional<Assumptions> VariantTable::Failures::take_suggestion(bool for_specialized) {
  std::vector<Assumptions>& list = suggestions[for_specialized ? 1 : 0];
  if (list.empty()) return std::nullopt;
  Assumptions best =
      std::ranges::max(list, {}, [](const Assumptions& one) { return one.answers.size(); });
  list.clear();
  return best;
}

void VariantTable::note_success(const Variant& variant, const Failures& failures) {
  // A guess: enough that failing once more costs next to nothing.
  constexpr int kRequestsBeforeRetry = 256;
  if (variant.assumes_equal_sizes()) return;
  if (failures.latest) {
    expected_broadcasts_ = kRequestsBeforeRetry;
  } else if (expected_broadcasts_ > 0) {
    --expected_broadcasts_;
  }
}

VariantTable::Choice VariantTable::look_up(std::span<const Tensor> inputs,
                                           const Failures& failures) {
  const bool equal_first = expected_broadcasts_ <= 0;
  const std::scoped_lock lock(variants_mutex_);
  // A specialised variant exists because the general ones failed on its shapes, so it goes first.
  for (auto* variants : {&specialized_, &general_}) {
    for (const bool equal_sizes : {equal_first, !equal_first}) {
      for (auto candidate = variants->begin(); candidate != variants->end(); ++candidate) {
        if ((*candidate)->assumes_equal_sizes() != equal_sizes ||
            std::ranges::count(failures.variants, *candidate) > 0)
          continue;
        const Variant::Fit fit = (*candidate)->fit(inputs);
        if (fit == Variant::Fit::None) continue;
        std::rotate(variants->begin(), candidate, candidate + 1);
        return {variants->front(), fit, variants == &specialized_};
      }
    }
  }
  return {};
}

VariantTable::Choice VariantTable::choose(std::span<const Tensor> inputs, Failures& failures) {
  TW_ASSERT(inputs.size() == inputs_.size());
  if (Choice choice = look_up(inputs, failures); choice.variant) return choice;
  for (size_t i = 0; i < inputs.size(); ++i) check_shape(inputs_[i], inputs[i].dims());

  const std::scoped_lock lock(compile_mutex_);
  if (Choice choice = look_up(inputs, failures); choice.variant) return choice;
  const Stopwatch stopwatch(compile_seconds_);
  bool general_failed = false;
  if (!needs_shapes_) {
    VariantSearch search(*model_, general_feeds(inputs), form_, inputs,
                         failures.take_suggestion(false));
    std::shared_ptr<const Variant> unfit;
    try {
      if (Choice choice = add_fitting(search, inputs, failures, false, unfit); choice.variant)
        return choice;
      general_failed = !search.found_any();
      has_open_sizes_ |= search.found_any();
    } catch (const UserError&) {
      // With real sizes the model either compiles, or fails with a message that shows them.
      general_failed = true;
    }
    if (model_->twm != nullptr && !general_failed) refuse_for_twm(inputs, failures, unfit.get());
  }
  Choice choice = specialize(inputs, failures);
  needs_shapes_ |= general_failed;
  return choice;
}

/// Compiles the first variant that fits and has not failed. `unfit` gets the last that does not
/// fit.
VariantTable::Choice VariantTable::add_fitting(VariantSearch& search,
                                               std::span<const Tensor> inputs,
                                               const Failures& failures, bool specialized,
                                               std::shared_ptr<const Variant>& unfit) {
  while (const std::shared_ptr<Variant> variant = search.next()) {
    const Variant::Fit fit = variant->fit(inputs);
    if (fit == Variant::Fit::None) {
      unfit = variant;
    } else if (std::ranges::none_of(failures.variants, [&](const auto& failed) {
                 return failed->repeats(*variant);
               })) {
      add_variant(variant, specialized);
      return {variant, fit, specialized};
    }
  }
  return {};
}

void VariantTable::refuse_for_twm(std::span<const Tensor> inputs, const Failures& failures,
                                  const Variant* unfit) const {
  try {
    if (failures.latest) throw SizeError(*failures.latest);
    unfit->refuse(inputs);
  } catch (const SizeError& error) {
    const std::string rows = describe_uneven_rows(inputs_, inputs);
    throw UserError(rows.empty() || failures.latest ? error.cause()
                                                    : "the inputs differ in their batch: " + rows,
                    "check the shapes of the inputs; if they are meant, compile the original "
                    "model again, and give them with --shape or --inputs");
  }
}

void VariantTable::rethrow_fault(const VariantSearch& search) const {
  try {
    search.rethrow_fault();
  } catch (const UserError&) {
    // An import cannot get far without an input whose shape the model does not declare.
    const auto stops_import = [&](const DeclaredTensor& input) {
      return (!input.dims || !input.dtype) && find_declared(inputs_, input.name) == nullptr;
    };
    if (std::ranges::any_of(needed_, stops_import)) check_names(inputs_, needed_);
    throw;
  }
}

std::vector<Feed> VariantTable::general_feeds(std::span<const Tensor> inputs) {
  std::vector<Feed> feeds;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Feed& feed = feeds.emplace_back(Feed{.name = inputs_[i].name, .dims = inputs_[i].dims});
    if (!inputs_[i].dtype) feed.dtype = inputs[i].dtype();
    if (feed.dims) continue;
    // Constant sizes make better kernels, so only the batch and what has been seen to vary is open.
    const Dims& dims = inputs[i].dims();
    Dims& seen = seen_dims_[i];
    if (seen.size() != dims.size()) seen = dims;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (axis == 0 || seen[axis] != dims[axis]) seen[axis] = -1;
    }
    feed.dims = seen;
  }
  return feeds;
}

std::vector<Feed> VariantTable::exact_feeds(std::span<const Tensor> inputs) const {
  std::vector<Feed> feeds;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const DeclaredTensor& input = inputs_[i];
    Feed& feed = feeds.emplace_back(Feed{.name = input.name, .dims = inputs[i].dims()});
    if (!input.dtype) feed.dtype = inputs[i].dtype();
    if (!needs_value_[i]) continue;
    const Tensor value =
        convert_input(input.name, host_view(inputs[i]), input.dtype.value_or(inputs[i].dtype()));
    feed.value = value.dtype() == DType::String ? own_strings(value) : value.clone();
  }
  return feeds;
}

VariantTable::Choice VariantTable::specialize(std::span<const Tensor> inputs, Failures& failures) {
  // Each round fixes the value of at least one more input, so this ends.
  while (true) {
    try {
      VariantSearch search(*model_, exact_feeds(inputs), form_, inputs,
                           failures.take_suggestion(true));
      std::shared_ptr<const Variant> unfit;
      if (Choice choice = add_fitting(search, inputs, failures, true, unfit); choice.variant)
        return choice;
      if (failures.specialized) break;
      rethrow_fault(search);
      if (unfit == nullptr) break;
      unfit->refuse(inputs);
    } catch (const NeedsSpecialization& need) {
      bool progress = false;
      for (const std::string& name : need.inputs()) {
        const DeclaredTensor* const input = find_declared(inputs_, name);
        if (input == nullptr || needs_value_[input - inputs_.data()]) continue;
        needs_value_[input - inputs_.data()] = progress = true;
      }
      if (!progress) throw;
    } catch (const UserError& error) {
      const std::string rows = describe_uneven_rows(inputs_, inputs);
      if (rows.empty() || !has_open_sizes_) throw;
      throw UserError(
          cat(error.cause(), "; ", rows),
          cat("if those inputs are one batch, give them the same number of rows; if not, ",
              error.fix()));
    }
  }
  throw SizeError(failures.latest.value());
}

void VariantTable::add_variant(const std::shared_ptr<Variant>& variant, bool specialized) {
  variant->compile();
  std::shared_ptr<const Variant> evicted;  // Destroyed after the lock is released.
  const std::scoped_lock lock(variants_mutex_);
  auto& variants = specialized ? specialized_ : general_;
  variants.insert(variants.begin(), variant);
  if (variants.size() > kMostVariants) {
    evicted = std::move(variants.back());
    variants.pop_back();
  }
}

}  // namespace tw
