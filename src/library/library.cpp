#include "library/library.h"

#include <map>

#include "library/accumulate.h"
#include "library/definition.h"
#include "library/examples.h"
#include "library/fourier.h"
#include "library/hashing.h"
#include "library/linear_algebra.h"
#include "library/ordering.h"
#include "library/special_functions.h"
#include "library/suppression.h"
#include "library/table_rows.h"
#include "library/text.h"

namespace tw {

const library::Definition* library::find_definition(std::string_view name) {
  // The costs are guesses.
  static const std::map<std::string_view, Definition> functions = {
      {"change_case", library::change_case},
      {"cholesky", library::cholesky},
      {"complex_parts", library::complex_parts},
      {"cross", library::cross},
      {"cumulative_log_sum", library::cumulative<Combine::LogSum>},
      {"cumulative_product", library::cumulative<Combine::Product>},
      {"cumulative_sum", library::cumulative<Combine::Sum>},
      {"find_keys", library::find_keys},
      {"fingerprint", {library::fingerprint, by_elements<8>}},
      {"format_numbers", library::format_numbers},
      {"fourier", library::fourier},
      {"join_strings", library::join_strings},
      {"murmur_hash", library::murmur_hash},
      {"log_determinant", library::log_determinant},
      {"nonzero", library::nonzero},
      {"parse_examples", library::parse_examples},
      {"parse_numbers", library::parse_numbers},
      {"replace_bytes", library::replace_bytes},
      {"scatter", library::scatter<Combine::Replace>},
      {"scatter_max", library::scatter<Combine::Max>},
      {"scatter_min", library::scatter<Combine::Min>},
      {"scatter_product", library::scatter<Combine::Product>},
      {"scatter_sum", library::scatter<Combine::Sum>},
      {"sip_hash", library::sip_hash},
      {"split_strings", library::split_strings},
      {"string_lengths", library::string_lengths},
      {"strings_equal", library::strings_equal},
      {"strip_strings", library::strip_strings},
      {"solve", library::solve},
      {"special_function", library::special_function},
      {"suppress_non_maxima", library::suppress_non_maxima},
      {"take_rows", library::take_rows},
      {"top_k", library::top_k},
      {"unique", library::unique},
  };
  const auto found = functions.find(name);
  return found == functions.end() ? nullptr : &found->second;
}

LibraryFunction find_library_function(std::string_view name) {
  const library::Definition* const definition = library::find_definition(name);
  return definition == nullptr ? nullptr : definition->function;
}

}  // namespace tw
