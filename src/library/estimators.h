#pragma once

#include "library/library.h"

namespace tw::library {

// What scikit-learn's estimators need beyond tensor expressions.

/// (F32 [rows, pairs]: for classes i < j, how likely i is if it is one of the two) -> F32 [rows,
/// classes]: how likely each is. ints: the number of classes.
///
/// This is the second method of Wu, Lin and Weng (2004), which stops early where LIBSVM does.
void couple_probabilities(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (strings or integers, the I64 position of each among the categories) -> those positions.
/// Refuses a negative one, which stands for a category that is not known.
void expect_categories(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (strings or numbers) -> U32: the 32-bit MurmurHash3 of each one's bytes. ints: the seed.
void murmur3_hash(const LibraryCall& call, Inputs inputs, Outputs outputs);

}  // namespace tw::library
