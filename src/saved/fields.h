#pragma once

#include <cstddef>
#include <type_traits>

namespace tw {

/// Initialises a field of any type, in an expression that is never evaluated.
struct AnyField {
  template <typename T>
  operator T() const;
};

/// A struct has as many fields as it takes initialisers.
template <typename Struct, typename... Fields>
consteval size_t count_fields() {
  if constexpr (requires { Struct{Fields{}..., AnyField{}}; }) {
    return count_fields<Struct, Fields..., AnyField>();
  } else {
    return sizeof...(Fields);
  }
}

/// Calls `visit` once, with all the fields of a plain struct. Code that is written with this cannot
/// miss a field that is added later.
template <typename Struct, typename Visit>
void visit_fields(Struct& object, Visit&& visit) {
  constexpr size_t kCount = count_fields<std::remove_const_t<Struct>>();
  static_assert(kCount <= 20, "add a line below");
#define TW_VISIT_FIELDS(count, ...)  \
  if constexpr (kCount == (count)) { \
    auto& [__VA_ARGS__] = object;    \
    visit(__VA_ARGS__);              \
  }
  TW_VISIT_FIELDS(1, a)
  TW_VISIT_FIELDS(2, a, b)
  TW_VISIT_FIELDS(3, a, b, c)
  TW_VISIT_FIELDS(4, a, b, c, d)
  TW_VISIT_FIELDS(5, a, b, c, d, e)
  TW_VISIT_FIELDS(6, a, b, c, d, e, f)
  TW_VISIT_FIELDS(7, a, b, c, d, e, f, g)
  TW_VISIT_FIELDS(8, a, b, c, d, e, f, g, h)
  TW_VISIT_FIELDS(9, a, b, c, d, e, f, g, h, i)
  TW_VISIT_FIELDS(10, a, b, c, d, e, f, g, h, i, j)
  TW_VISIT_FIELDS(11, a, b, c, d, e, f, g, h, i, j, k)
  TW_VISIT_FIELDS(12, a, b, c, d, e, f, g, h, i, j, k, l)
  TW_VISIT_FIELDS(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
  TW_VISIT_FIELDS(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
  TW_VISIT_FIELDS(15, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
  TW_VISIT_FIELDS(16, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
  TW_VISIT_FIELDS(17, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q)
  TW_VISIT_FIELDS(18, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r)
  TW_VISIT_FIELDS(19, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s)
  TW_VISIT_FIELDS(20, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t)
#undef TW_VISIT_FIELDS
}

}  // namespace tw
