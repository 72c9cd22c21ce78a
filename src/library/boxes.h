#pragma once

#include "library/library.h"

namespace tw::library {

// A box is a string that holds copies of some tensors, its parts, with their types and shapes. A
// String tensor of boxes is a list of tensors that differ in shape, which kernels, loops and
// branches move about as they do any strings. Only `box_slices` makes boxes.

/// (tensor, I64 row splits, tensor, I64 row splits...) -> a box for each row, with that row's slice
/// of each tensor. ints: the axis that is sliced.
void box_slices(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (a vector of boxes) -> one part of all of them, joined along an axis, and the I64 size of each
/// along that axis. ints: how many parts a box has, which one, the axis, the DType, and then the
/// part's sizes, with -1 for any that are open. With no box those are 0.
void unbox(const LibraryCall& call, Inputs inputs, Outputs outputs);

}  // namespace tw::library
