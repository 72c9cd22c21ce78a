// The C++17 interface of Tilewright.
//
//     const tilewright::Model model("ranker.twm", "threads = 2");
//     const tilewright::Results results = model.run({{"dense", {rows, 4}, dense.data()}});
//     const float* scores = results["score"].data<float>();
//
// It is all inline, over the C interface, so a program need not share the library's C++ compiler.

#pragma once

#include <tilewright/tilewright.h>

#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tilewright {

/// Its message gives the cause and the remedy.
class Error : public std::runtime_error {
 public:
  Error(tilewright_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  [[nodiscard]] tilewright_status status() const { return status_; }

 private:
  tilewright_status status_;
};

/// The element type that a C++ type stands for.
template <typename T>
constexpr tilewright_dtype dtype_of() {
  if constexpr (std::is_same_v<T, tilewright_string>) {
    return TILEWRIGHT_STRING;
  } else if constexpr (std::is_same_v<T, bool>) {
    return TILEWRIGHT_BOOL;
  } else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>) {
    return sizeof(T) == 4 ? TILEWRIGHT_FLOAT32 : TILEWRIGHT_FLOAT64;
  } else {
    static_assert(std::is_integral_v<T> && sizeof(T) <= 8, "name the element type yourself");
    return TILEWRIGHT_INT8 + 2 * __builtin_ctz(sizeof(T)) + std::is_unsigned_v<T>;
  }
}

/// A named view of a dense row-major array. It does not own the elements.
struct Tensor {
  template <typename T>
  Tensor(std::string name, std::vector<int64_t> shape, const T* elements)
      : Tensor(std::move(name), std::move(shape), dtype_of<T>(), elements) {}
  Tensor(std::string name, std::vector<int64_t> shape, tilewright_dtype dtype, const void* elements)
      : name(std::move(name)), shape(std::move(shape)), dtype(dtype), elements(elements) {}
  explicit Tensor(const tilewright_tensor& view)
      : Tensor(view.name, {view.shape, view.shape + (view.rank < 0 ? 0 : view.rank)}, view.dtype,
               view.data) {}

  /// Throws Error if the elements have another type.
  template <typename T>
  [[nodiscard]] const T* data() const {
    if (dtype != dtype_of<T>())
      throw Error(TILEWRIGHT_USER_ERROR, "'" + name + "' has another element type");
    return static_cast<const T*>(elements);
  }

  /// The number of elements. Requires that no size is open.
  [[nodiscard]] size_t size() const {
    size_t count = 1;
    for (const int64_t extent : shape) count *= static_cast<size_t>(extent);
    return count;
  }

  std::string name;
  std::vector<int64_t> shape;  ///< In a declaration -1 is open, and an unknown rank is empty.
  tilewright_dtype dtype;
  const void* elements;
};

namespace detail {

inline void check(tilewright_status status) {
  if (status != TILEWRIGHT_OK) throw Error(status, tilewright_last_error());
}

inline std::vector<Tensor> listed(tilewright_tensors list) {
  return std::vector<Tensor>(list.items, list.items + list.count);
}

inline std::vector<tilewright_tensor> views_of(const std::vector<Tensor>& tensors) {
  std::vector<tilewright_tensor> views;
  views.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    views.push_back({tensor.name.c_str(), tensor.dtype, static_cast<int32_t>(tensor.shape.size()),
                     tensor.shape.data(), tensor.elements});
  }
  return views;
}

}  // namespace detail

/// Owns the outputs of a request. The tensors that it gives last until it is reused or destroyed.
class Results {
 public:
  [[nodiscard]] std::vector<Tensor> tensors() const {
    return detail::listed(tilewright_result_tensors(handle_.get()));
  }

  /// Throws Error if there is no such output.
  [[nodiscard]] Tensor operator[](const std::string& name) const {
    const tilewright_tensors list = tilewright_result_tensors(handle_.get());
    for (size_t i = 0; i < list.count; ++i) {
      if (list.items[i].name == name) return Tensor(list.items[i]);
    }
    throw Error(TILEWRIGHT_USER_ERROR, "there is no output '" + name + "'");
  }

 private:
  friend class Model;
  friend class State;

  template <typename Call>
  void fill(const Call& call) {
    tilewright_results* handle = handle_.release();
    const tilewright_status status = call(&handle);
    handle_.reset(handle);
    detail::check(status);
  }

  std::unique_ptr<tilewright_results, void (*)(tilewright_results*)> handle_{
      nullptr, tilewright_free_results};
};

/// What one conversation or stream carries from request to request. It may outlive its model. A
/// request or a rewind needs it alone, and throws Error if another thread is using it.
class State {
 public:
  /// A state that goes on from the same point, on its own.
  [[nodiscard]] State copy() const {
    tilewright_state* other = nullptr;
    detail::check(tilewright_copy_state(handle(), &other));
    return State(other);
  }

  /// Drops the last `count` positions.
  void rewind(int64_t count) { detail::check(tilewright_rewind_state(handle(), count)); }

  /// The positions held, or 0 if it does not grow.
  [[nodiscard]] int64_t length() const {
    int64_t positions = 0;
    detail::check(tilewright_state_length(handle(), &positions));
    return positions;
  }

  /// Copies of its tensors, named as its inputs.
  [[nodiscard]] Results tensors() const {
    Results results;
    results.fill([&](tilewright_results** into) { return tilewright_read_state(handle(), into); });
    return results;
  }

 private:
  friend class Model;
  explicit State(tilewright_state* owned) : handle_(owned, tilewright_free_state) {}

  [[nodiscard]] tilewright_state* handle() const {
    if (!handle_) throw Error(TILEWRIGHT_USER_ERROR, "the state has been moved from");
    return handle_.get();
  }

  std::unique_ptr<tilewright_state, void (*)(tilewright_state*)> handle_;
};

/// A compiled model. Copies share it, any number of threads may use it, and failures throw Error.
class Model {
 public:
  /// `options` is TOML, with the keys of a configuration file.
  explicit Model(const std::string& path, const std::string& options = "") {
    tilewright_model* model = nullptr;
    detail::check(tilewright_load(path.c_str(), options.c_str(), &model));
    handle_.reset(model, tilewright_free_model);
  }

  /// From the content of a .twm file. This runs the machine code in it.
  [[nodiscard]] static Model load_compiled(std::string_view content,
                                           const std::string& options = "") {
    tilewright_model* model = nullptr;
    detail::check(
        tilewright_load_compiled(content.data(), content.size(), options.c_str(), &model));
    return Model(*model);
  }

  [[nodiscard]] std::vector<Tensor> inputs() const {
    return detail::listed(tilewright_model_inputs(handle_.get()));
  }
  [[nodiscard]] std::vector<Tensor> outputs() const {
    return detail::listed(tilewright_model_outputs(handle_.get()));
  }

  [[nodiscard]] Results run(const std::vector<Tensor>& inputs) const {
    Results results;
    run(inputs, results);
    return results;
  }

  /// Reuses the memory of earlier results.
  void run(const std::vector<Tensor>& inputs, Results& results) const {
    run_with(nullptr, inputs, 0, results);
  }

  /// An empty state. A pair is an input and the output that is its next value; with none,
  /// `past_key_values.X` is paired with `present.X`. `initial` are first values for some inputs.
  [[nodiscard]] State new_state(const std::map<std::string, std::string>& pairs = {},
                                const std::vector<Tensor>& initial = {}) const {
    std::vector<tilewright_pair> names;
    names.reserve(pairs.size());
    for (const auto& [input, output] : pairs) names.push_back({input.c_str(), output.c_str()});
    const std::vector<tilewright_tensor> values = detail::views_of(initial);
    tilewright_state* state = nullptr;
    detail::check(tilewright_new_state(handle_.get(), names.data(), names.size(), values.data(),
                                       values.size(), &state));
    return State(state);
  }

  /// The state's pairs are neither fed nor returned, and a failure leaves it as it was. If `last`
  /// is not 0, outputs that run along the new tokens have only so many last positions.
  [[nodiscard]] Results run(const std::vector<Tensor>& inputs, State& state,
                            int64_t last = 0) const {
    Results results;
    run(inputs, state, results, last);
    return results;
  }
  void run(const std::vector<Tensor>& inputs, State& state, Results& results,
           int64_t last = 0) const {
    run_with(state.handle(), inputs, last, results);
  }
  /// `last` without a state.
  void run(const std::vector<Tensor>& inputs, Results& results, int64_t last) const {
    run_with(nullptr, inputs, last, results);
  }

  void save(const std::string& path) const {
    detail::check(tilewright_save(handle_.get(), path.c_str()));
  }

 private:
  explicit Model(tilewright_model& owned) : handle_(&owned, tilewright_free_model) {}

  void run_with(tilewright_state* state, const std::vector<Tensor>& inputs, int64_t last,
                Results& results) const {
    const std::vector<tilewright_tensor> views = detail::views_of(inputs);
    results.fill([&](tilewright_results** into) {
      return tilewright_run_with_state(handle_.get(), state, views.data(), views.size(), last,
                                       into);
    });
  }

  std::shared_ptr<tilewright_model> handle_;
};

}  // namespace tilewright
