#include "library/library.h"

#include <map>

#include "library/accumulate.h"
#include "library/bags/group_entries.h"
#include "library/bags/pool_bags.h"
#include "library/beam_search.h"
#include "library/boxes.h"
#include "library/definition.h"
#include "library/estimators.h"
#include "library/examples.h"
#include "library/feature_lists.h"
#include "library/forest_runner.h"
#include "library/fourier.h"
#include "library/hashing.h"
#include "library/images.h"
#include "library/linear_algebra.h"
#include "library/ngrams.h"
#include "library/ordering.h"
#include "library/ragged.h"
#include "library/random.h"
#include "library/records.h"
#include "library/regex.h"
#include "library/special_functions.h"
#include "library/suppression.h"
#include "library/table_rows.h"
#include "library/text.h"
#include "library/tokens.h"
#include "library/top_k.h"
#include "library/unicode.h"

namespace tw {

const library::Definition* library::find_definition(std::string_view name) {
  // The costs are guesses.
  static const std::map<std::string_view, Definition> functions = {
      {"change_case", {library::change_case, by_elements<30>}},
      {"cholesky", {library::cholesky, by_leading_axes<2, 10>}},
      {"complex_parts", library::complex_parts},
      {"cross", library::cross},
      {"cumulative_log_sum", {library::cumulative<Combine::LogSum>, cumulative_tasks}},
      {"cumulative_product", {library::cumulative<Combine::Product>, cumulative_tasks}},
      {"cumulative_sum", {library::cumulative<Combine::Sum>, cumulative_tasks}},
      {"fill_empty_rows", library::fill_empty_rows},
      {"find_keys", {library::find_keys, find_keys_tasks}},
      {"fingerprint", {library::fingerprint, by_elements<8>}},
      {"forest", prepared<ForestRunner, kForestTables>(ForestRunner::tasks)},
      {"format_numbers", {library::format_numbers, by_elements<30>}},
      {"fourier", {library::fourier, by_leading_axes<2, 10>}},
      {"group_entries", library::group_entries},
      {"join_strings", {library::join_strings, by_leading_axes<1, 15>}},
      {"murmur_hash", {library::murmur_hash, by_elements<8>}},
      {"log_determinant", {library::log_determinant, by_leading_axes<2, 10>}},
      {"nonzero", library::nonzero},
      {"parse_examples", library::example_parser()},
      {"parse_numbers", {library::parse_numbers, by_elements<40>}},
      {"rank_shortlist", {library::rank_shortlist, rank_shortlist_tasks}},
      {"pool_bags", library::pool_bags()},
      {"replace_bytes", {library::replace_bytes, by_elements<60>}},
      {"scatter", library::scatter<Combine::Replace>},
      {"scatter_max", library::scatter<Combine::Max>},
      {"scatter_min", library::scatter<Combine::Min>},
      {"scatter_product", library::scatter<Combine::Product>},
      {"scatter_sum", library::scatter<Combine::Sum>},
      {"shortlist", {library::shortlist, shortlist_tasks}},
      {"sip_hash", {library::sip_hash, by_elements<20>}},
      {"split_strings", {library::split_strings, split_strings_tasks}},
      {"string_lengths", {library::string_lengths, by_elements<8>}},
      {"strings_equal", {library::strings_equal, by_elements<3>}},
      {"strip_strings", {library::strip_strings, by_elements<30>}},
      {"solve", {library::solve, by_leading_axes<2, 10>}},
      {"special_function", {library::special_function, by_elements<100>}},
      {"suppress_non_maxima", library::suppress_non_maxima},
      {"take_rows", {library::take_rows, take_rows_tasks}},
      {"top_k", {library::top_k, top_k_tasks}},
      {"unique", library::unique},

      // Ragged tensors, and lists of tensors.
      {"box_slices", box_slices},
      {"join_segments", join_segments},
      {"row_lengths", row_lengths},
      {"rows_of_splits", rows_of_splits},
      {"splits_of_rows", splits_of_rows},
      {"unbox", unbox},

      // Random numbers.
      {"derive_stream", derive_stream},
      {"random_classes", random_classes},
      {"random_integers", random_integers},
      {"random_permutation", random_permutation},
      {"random_reals", random_reals},
      {"seed_stream", seed_stream},

      // Images and speech.
      {"ctc_beam_search", {ctc_beam_search, ctc_beam_search_tasks}},
      {"decode_image", {decode_image, decode_image_tasks}},
      {"jpeg_shape", jpeg_shape},

      // Records and text.
      {"change_full_case", {change_full_case, by_elements<80>}},
      {"change_simple_case", {change_simple_case, by_elements<200>}},
      {"count_ngrams", {count_ngrams, count_ngrams_tasks}},
      {"decode_base64", {decode_base64, by_elements<100>}},
      {"decode_csv", {decode_csv, decode_csv_tasks}},
      {"decode_raw", decode_raw},
      {"decode_unicode", {decode_unicode, decode_unicode_tasks}},
      {"encode_base64", {encode_base64, by_elements<100>}},
      {"encode_unicode", encode_unicode},
      {"find_tokens", prepared<FindTokens>(token_tasks<3000>)},
      {"join_ngrams", join_ngrams},
      {"match_pattern", prepared<MatchPattern, 1>(MatchPattern::tasks)},
      {"parse_feature_lists", {parse_feature_lists, feature_list_tasks}},
      {"replace_pattern", prepared<ReplacePattern, 1>(ReplacePattern::tasks)},
      {"split_tokens", {split_tokens, token_tasks<200>}},
      {"substrings", {substrings, by_elements<20>}},
      {"unicode_scripts", {unicode_scripts, by_elements<10>}},

      // scikit-learn's estimators.
      {"couple_probabilities", {couple_probabilities, by_leading_axes<1, 50>}},
      {"expect_categories", {expect_categories, by_elements<1>}},
      {"murmur3_hash", {murmur3_hash, by_elements<10>}},
  };
  const auto found = functions.find(name);
  return found == functions.end() ? nullptr : &found->second;
}

LibraryFunction find_library_function(std::string_view name) {
  const library::Definition* const definition = library::find_definition(name);
  return definition == nullptr ? nullptr : definition->function;
}

}  // namespace tw
