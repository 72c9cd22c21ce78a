#include "library/beam_search.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>

#include "library/elements.h"

namespace tw::library {
namespace {

/// The search through one sequence. All probabilities are logarithms.
template <typename T>
class PrefixBeam {
 public:
  static constexpr T kNever = -std::numeric_limits<T>::infinity();

  struct Probability {
    T total = kNever;
    T blank = kNever;  ///< Of the alignments that end in a blank.
    T label = kNever;  ///< Of the others.
  };

  /// A sequence of labels, as a node of a trie. It is in the beam while `now` is possible.
  struct Prefix {
    Prefix* parent = nullptr;
    int64_t label = -1;
    Probability before;
    Probability now;
    std::map<int64_t, Prefix*> children;
  };

  explicit PrefixBeam(size_t width) : width_(width) {
    beam_.push_back(&prefixes_.emplace_back(Prefix{.now = {.total = 0, .blank = 0}}));
  }

  /// Takes the probability of each class at the next time step.
  void step(std::span<const T> classes) {
    const std::vector<Prefix*> previous = best_first();
    for (Prefix* prefix : previous) prefix->before = prefix->now;
    for (Prefix* prefix : previous) stay(*prefix, classes);
    std::ranges::make_heap(beam_, is_likelier);
    for (Prefix* prefix : previous) {
      if (!admits(prefix->before.total)) continue;
      for (int64_t label = 0; label + 1 < std::ssize(classes); ++label)
        extend(*prefix, label, classes[label]);
    }
  }

  [[nodiscard]] const std::vector<Prefix*>& best_first() {
    std::ranges::stable_sort(beam_, is_likelier);
    return beam_;
  }

 private:
  static bool is_likelier(const Prefix* a, const Prefix* b) { return a->now.total > b->now.total; }

  static T either(T a, T b) {
    if (a < b) std::swap(a, b);
    return b == kNever ? a : a + std::log1p(std::exp(b - a));
  }

  /// A label repeats only after a blank.
  static T ready_for(const Prefix& prefix, int64_t label) {
    return label == prefix.label ? prefix.before.blank : prefix.before.total;
  }

  static void stay(Prefix& prefix, std::span<const T> classes) {
    Probability& now = prefix.now;
    if (prefix.parent != nullptr) {
      if (prefix.parent->now.total != kNever)
        now.label = either(now.label, ready_for(*prefix.parent, prefix.label));
      now.label += classes[prefix.label];
    }
    now.blank = prefix.before.total + classes.back();
    now.total = either(now.blank, now.label);
  }

  [[nodiscard]] bool admits(T total) const {
    return total > kNever && (beam_.size() < width_ || total > beam_.front()->now.total);
  }

  void extend(Prefix& parent, int64_t label, T probability) {
    const auto found = parent.children.find(label);
    Prefix* child = found != parent.children.end() ? found->second : nullptr;
    if (child != nullptr && child->now.total != kNever) return;
    const T total = probability + ready_for(parent, label);
    if (!admits(total)) {
      if (child != nullptr) child->before = {};
      return;
    }
    if (child == nullptr) {
      child = &prefixes_.emplace_back(Prefix{.parent = &parent, .label = label});
      parent.children.emplace(label, child);
    } else if (std::erase(beam_, child) > 0) {  // It became impossible while in the beam.
      std::ranges::make_heap(beam_, is_likelier);
    }
    if (beam_.size() == width_) {
      std::ranges::pop_heap(beam_, is_likelier);
      beam_.back()->now = {};
      beam_.pop_back();
    }
    child->now = {.total = total, .label = total};
    beam_.push_back(child);
    std::ranges::push_heap(beam_, is_likelier);
  }

  size_t width_;
  std::deque<Prefix> prefixes_;
  std::vector<Prefix*> beam_;  ///< Within a step, a heap with the least likely in front.
};

/// Returns false if the logits make no distribution.
template <typename T>
bool read_log_softmax(const Tensor& logits, int64_t first, std::vector<T>& classes) {
  const Elements<T> all(logits);
  for (T& logit : classes) logit = all[first++];
  const T largest = std::ranges::max(classes);
  T sum = 0;
  for (const T logit : classes) sum += std::exp(logit - largest);
  const T offset = largest + std::log(sum);
  for (T& logit : classes) logit -= offset;
  return std::isfinite(offset);
}

template <typename T>
void search_sequence(const LibraryCall& call, Inputs inputs, int64_t row, Outputs outputs) {
  const int64_t steps = inputs[0].dims()[1];
  const int64_t length = inputs[1].int_at(row);
  if (length < 0 || length > steps) {
    throw UserError(cat("sequence ", row, " has the length ", length, ", but the logits have ",
                        steps, " steps"),
                    "give lengths from 0 to the number of steps");
  }
  PrefixBeam<T> beam(call.ints[0]);
  std::vector<T> classes(inputs[0].dims()[2]);
  for (int64_t t = 0; t < length; ++t) {
    if (!read_log_softmax(inputs[0], (row * steps + t) * std::ssize(classes), classes)) {
      throw UserError(cat("the logits of sequence ", row, " are not finite at step ", t),
                      "check the inputs for NaN and Inf");
    }
    beam.step(classes);
  }

  const int64_t paths = call.ints[1];
  const auto& best = beam.best_first();
  if (std::ssize(best) < paths) {
    throw UserError(cat("sequence ", row, " has only ", best.size(), " of the ", paths, " paths"),
                    "give a longer sequence, or export the model with a smaller top_paths");
  }
  for (int64_t path = 0; path < paths; ++path) {
    std::vector<int64_t> labels;
    for (const auto* prefix = best[path]; prefix->parent != nullptr; prefix = prefix->parent) {
      if (call.ints[2] == 0 || prefix->label != prefix->parent->label)
        labels.push_back(prefix->label);
    }
    const int64_t position = row * paths + path;
    std::ranges::reverse_copy(labels, outputs[0].as<int64_t>().subspan(position * steps).begin());
    outputs[1].as<T>()[position] = best[path]->now.total;
  }
}

}  // namespace

void ctc_beam_search(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const Dims& dims = inputs[0].dims();
  outputs[0].reset(DType::I64, std::array{dims[0], call.ints[1], dims[1]});
  outputs[1].reset(inputs[0].dtype(), std::array{dims[0], call.ints[1]});
  std::ranges::fill(outputs[0].as<int64_t>(), -1);
  const auto search =
      inputs[0].dtype() == DType::F64 ? search_sequence<double> : search_sequence<float>;
  for (int64_t row = 0; row < dims[0]; ++row) search(call, inputs, row, outputs);
}

Tasks ctc_beam_search_tasks(const LibraryCall& call, InputShapes /*shapes*/) {
  constexpr double kExtensionNs = 10;  // A guess.
  return {.row_axes = 1,
          .element_ns = kExtensionNs * static_cast<double>(call.ints[0]),
          .costly_input = 0};
}

}  // namespace tw::library
