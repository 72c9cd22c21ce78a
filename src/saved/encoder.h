#pragma once

#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <unordered_map>
#include <variant>

#include "graph/graph.h"
#include "runtime/bound_call.h"
#include "saved/blobs.h"
#include "saved/fields.h"

namespace tw {

template <typename T, template <typename...> typename Template>
inline constexpr bool kIsInstance = false;
template <template <typename...> typename Template, typename... Arguments>
inline constexpr bool kIsInstance<Template<Arguments...>, Template> = true;

/// Calls `code` with the stored fields of a struct. Encoder and its inverse both follow this.
template <typename T, typename Code>
void visit_stored_fields(T& value, Code& code) {
  using Plain = std::remove_const_t<T>;
  if constexpr (std::is_same_v<Plain, Origin>) {
    code(value.name, value.op);  // The rest is for the compiler.
  } else if constexpr (std::is_same_v<Plain, BoundCall::Link>) {
    // It is made again on first use.
  } else if constexpr (kIsInstance<Plain, std::pair>) {
    code(value.first, value.second);
  } else if constexpr (!std::is_function_v<std::remove_pointer_t<Plain>>) {
    // A function's address holds in one process only, so the reader has to find it again.
    static_assert(std::is_aggregate_v<Plain>, "only plain data can be stored");
    visit_fields(value, code);
  }
}

/// Writes plain data as bytes, field by field, so values that differ give bytes that differ. The
/// layout follows the structs, and only the same release can read it.
///
/// An expression or a shared object is written where it first occurs, and by its number after that.
class Encoder {
 public:
  /// Tensors' elements go to `blobs`.
  explicit Encoder(Blobs& blobs) : blobs_(blobs) {}

  template <typename... Values>
  void operator()(const Values&... values) {
    (write(values), ...);
  }

  std::string bytes;

 private:
  /// Writes `key`'s number, and returns whether it is new.
  template <typename Numbers, typename Key>
  bool introduce(Numbers& numbers, const Key& key) {
    const auto [entry, added] = numbers.try_emplace(key, static_cast<uint32_t>(numbers.size()));
    write(entry->second);
    return added;
  }

  void write(const std::string& text) {
    write(text.size());
    bytes += text;
  }

  void write(const Tensor& tensor) {
    const bool is_unset = tensor.rank() == 0 && tensor.size() == 0;
    (*this)(tensor.dtype(), tensor.dims(), is_unset ? int64_t{-1} : blobs_.add(tensor));
  }

  void write(Expr expr) {
    write(expr.defined());
    if (!expr.defined() || !introduce(expressions_, expr)) return;
    (*this)(expr.op(), expr.dtype(), expr.value().as_int(), std::string(expr.name()), expr.args());
  }

  template <typename T>
  void write(const T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (kIsInstance<T, std::optional>) {
      write(static_cast<bool>(value));
      if (value) write(*value);
    } else if constexpr (kIsInstance<T, std::shared_ptr>) {
      write(value != nullptr);
      if (value && introduce(objects_, value.get())) write(*value);
    } else if constexpr (kIsInstance<T, std::variant>) {
      write(value.index());
      std::visit(*this, value);
    } else if constexpr (std::ranges::sized_range<T>) {
      write(value.size());
      for (const typename T::value_type& item : value) write(item);
    } else {
      visit_stored_fields(value, *this);
    }
  }

  Blobs& blobs_;
  std::unordered_map<Expr, uint32_t> expressions_;
  std::unordered_map<const void*, uint32_t> objects_;
};

}  // namespace tw
