#pragma once

#include "library/definition.h"

namespace tw::library {

// Hashes, and what recommendation models build on them.

/// (strings) -> U64 of the same shape: FarmHash's Fingerprint64.
void fingerprint(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// The same with MurmurHash64A. ints: the seed.
void murmur_hash(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// The same with SipHash-2-4. ints: both halves of the key.
void sip_hash(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// An open-addressing table of positions in `keys`, which are integers or strings. Of equal keys it
/// holds the first. -1 is a free slot.
[[nodiscard]] Tensor index_keys(const Tensor& keys);

/// (keys, index_keys(keys), queries) -> the I64 position of each query among the keys, or -1.
void find_keys(const LibraryCall& call, Inputs inputs, Outputs outputs);
[[nodiscard]] Tasks find_keys_tasks(const LibraryCall& call, InputShapes shapes);

/// Every way to pick one item from each of several columns within a row, the last column varying
/// fastest. Each column is given as the row of each of its items, in ascending order.
///
/// (row count, columns...) -> the [row, number within the row] of each combination, its item in
/// each column, and [row count, the most combinations in a row]. All are I64.
void cross(const LibraryCall& call, Inputs inputs, Outputs outputs);

}  // namespace tw::library
