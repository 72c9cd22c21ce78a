#pragma once

#include <cstring>
#include <utility>

#include "base/error.h"
#include "expr/intern.h"
#include "saved/encoder.h"

namespace tw {

/// The inverse of Encoder, case by case.
class Decoder {
 public:
  Decoder(std::string_view bytes, const Blobs& blobs) : rest_(bytes), blobs_(blobs) {}

  template <typename... Values>
  void operator()(Values&... values) {
    (read(values), ...);
  }

 private:
  template <typename T>
  T next() {
    T value{};
    read(value);
    return value;
  }

  std::string_view take(size_t count) {
    TW_ASSERT(count <= rest_.size(), "a saved program ends early");
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  /// The item whose number comes next, which `make` reads if it is new.
  template <typename Item, typename Make>
  Item recall(std::vector<Item>& known, const Make& make) {
    const auto number = next<uint32_t>();
    if (number == known.size()) {
      known.emplace_back();
      Item item = make();
      known[number] = std::move(item);
    }
    return known.at(number);
  }

  void read(std::string& text) { text = take(next<size_t>()); }

  void read(Tensor& tensor) {
    const auto dtype = next<DType>();
    auto dims = next<Dims>();
    const auto number = next<int64_t>();
    if (number >= 0) tensor = blobs_.tensor(number, dtype, std::move(dims));
  }

  void read(Expr& expr) {
    if (!next<bool>()) return;
    expr = recall(expressions_, [&] {
      ExprNode node{};
      (*this)(node.op, node.dtype, node.immediate, node.name, node.args);
      return intern(node.op, node.dtype, node.args, node.immediate, node.name);
    });
  }

  template <size_t kIndex = 0, typename Either>
  void read_alternative(Either& either, size_t index) {
    if constexpr (kIndex < std::variant_size_v<Either>) {
      if (index == kIndex) return read(either.template emplace<kIndex>());
      read_alternative<kIndex + 1>(either, index);
    }
  }

  template <typename T>
  void read(T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      std::memcpy(&value, take(sizeof value).data(), sizeof value);
    } else if constexpr (kIsInstance<T, std::optional>) {
      if (next<bool>()) value = next<typename T::value_type>();
    } else if constexpr (kIsInstance<T, std::shared_ptr>) {
      using Object = std::remove_const_t<typename T::element_type>;
      if (!next<bool>()) return;
      const auto make = [&] { return std::make_shared<Object>(next<Object>()); };
      value = std::static_pointer_cast<Object>(recall(objects_, make));
    } else if constexpr (kIsInstance<T, std::variant>) {
      read_alternative(value, next<size_t>());
    } else if constexpr (kIsInstance<T, std::vector>) {
      value.clear();
      for (auto count = next<size_t>(); count > 0; --count)
        value.push_back(next<typename T::value_type>());
    } else {
      visit_stored_fields(value, *this);
    }
  }

  std::string_view rest_;
  const Blobs& blobs_;
  std::vector<Expr> expressions_;
  std::vector<std::shared_ptr<void>> objects_;
};

}  // namespace tw
