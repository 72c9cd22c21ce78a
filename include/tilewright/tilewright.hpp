// The C++17 interface of Tilewright.
//
//     const tilewright::Model model("ranker.twm", "threads = 2");
//     const tilewright::Results results = model.run({{"dense", {rows, 4}, dense.data()}});
//     const float* scores = results["score"].data<float>();
//
// It is all inline, over the C interface, so a program need not share the library's C++ compiler.

#pragma once

#include <tilewright/tilewright.h>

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
  std::unique_ptr<tilewright_results, void (*)(tilewright_results*)> handle_{
      nullptr, tilewright_free_results};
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
    std::vector<tilewright_tensor> views;
    views.reserve(inputs.size());
    for (const Tensor& input : inputs) {
      views.push_back({input.name.c_str(), input.dtype, static_cast<int32_t>(input.shape.size()),
                       input.shape.data(), input.elements});
    }
    tilewright_results* handle = results.handle_.release();
    const tilewright_status status =
        tilewright_run(handle_.get(), views.data(), views.size(), &handle);
    results.handle_.reset(handle);
    detail::check(status);
  }

  void save(const std::string& path) const {
    detail::check(tilewright_save(handle_.get(), path.c_str()));
  }

 private:
  explicit Model(tilewright_model& owned) : handle_(&owned, tilewright_free_model) {}

  std::shared_ptr<tilewright_model> handle_;
};

}  // namespace tilewright
