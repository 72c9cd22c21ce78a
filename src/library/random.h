#pragma once

#include "library/library.h"

namespace tw::library {

// A stream is a U64 vector: Philox's key, and the low and high halves of its first counter. From
// one stream these functions give the values that TensorFlow's CPU kernels do.

/// (a request's key, I64 scalars...) -> a stream, which differs for any other key, scalar or int.
/// ints: the word of the key that is the seed, then any numbers. See random_key.h.
void derive_stream(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (I64 [2]) -> the stream of TensorFlow's stateless operators for that seed.
void seed_stream(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (stream, I64 sizes) -> F64 or F32. strings: `uniform`, in [0, 1), `normal`, or
/// `truncated_normal`, within two deviations. ints: the significand's stored bits, 52 for F64.
void random_reals(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (stream, I64 sizes, [I64 low, I64 high]) -> I64 in [low, high), or without bounds any bits.
/// ints: the words that each takes, 1 or 2.
void random_integers(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (stream, I64 sizes [rows, samples], F64 logits [rows, classes]) -> I64 classes. One whose logit
/// is not finite is never drawn, and a row with no other is an error.
void random_classes(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (stream, I64 sizes [n]) -> I64 [n]: 0 to n-1, shuffled.
void random_permutation(const LibraryCall& call, Inputs inputs, Outputs outputs);

}  // namespace tw::library
