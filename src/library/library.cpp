#include "library/library.h"

#include <map>

#include "library/accumulate.h"
#include "library/fourier.h"
#include "library/ordering.h"
#include "library/suppression.h"

namespace tw {

LibraryFunction find_library_function(std::string_view name) {
  using library::Combine;
  static const std::map<std::string_view, LibraryFunction> functions = {
      {"complex_parts", library::complex_parts},
      {"cumulative_product", library::cumulative<Combine::Product>},
      {"cumulative_sum", library::cumulative<Combine::Sum>},
      {"fourier", library::fourier},
      {"nonzero", library::nonzero},
      {"scatter", library::scatter<Combine::Replace>},
      {"scatter_max", library::scatter<Combine::Max>},
      {"scatter_min", library::scatter<Combine::Min>},
      {"scatter_product", library::scatter<Combine::Product>},
      {"scatter_sum", library::scatter<Combine::Sum>},
      {"suppress_non_maxima", library::suppress_non_maxima},
      {"top_k", library::top_k},
      {"unique", library::unique},
  };
  const auto found = functions.find(name);
  return found == functions.end() ? nullptr : found->second;
}

}  // namespace tw
