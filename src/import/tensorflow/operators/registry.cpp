#include "import/tensorflow/converter.h"
#include "import/tensorflow/operators/families.h"

namespace tw::tf {

const Registry& registry() {
  static const Registry converters = [] {
    Registry all;
    add_elementwise_operators(all);
    add_reduction_operators(all);
    add_array_operators(all);
    add_indexing_operators(all);
    add_network_operators(all);
    add_image_operators(all);
    add_sparse_operators(all);
    add_complex_operators(all);
    add_quantization_operators(all);
    add_scientific_operators(all);
    add_speech_operators(all);
    add_ragged_operators(all);
    add_decoding_operators(all);
    add_projective_operators(all);
    add_random_operators(all);
    add_string_operators(all);
    add_text_operators(all);
    add_example_operators(all);
    return all;
  }();
  return converters;
}

}  // namespace tw::tf
