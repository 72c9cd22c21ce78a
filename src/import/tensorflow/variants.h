#pragma once

#include "import/tensorflow/importer.h"

namespace tw::tf {

// `tf.map_fn` passes the rows of a ragged tensor around as elements of TensorFlow's variant type.
// Here those are boxes (library/boxes.h), so any operator that moves strings can move them.

/// Marks the strings and lists that a node made from Variants, or from lists of them, as such too.
void mark_variants(Importer& importer, const Items& inputs, Items& outputs);

}  // namespace tw::tf
