#pragma once

#include "library/library.h"

namespace tw::library {

/// Greedy non-maximum suppression, for each batch and class on its own.
///
///     boxes     F32 [batches, boxes, 4], as two opposite corners
///     scores    F32 [batches, classes, boxes]
///     most      the most boxes to keep of each class
///     overlap   a box goes if its intersection over union with a kept one is greater
///     score     a box goes unless its score is greater
///     sigma     if positive, overlaps lower a box's score instead (soft suppression)
///
/// Gives I64 [kept, 3] rows of (batch, class, box), and F32 [kept] final scores.
void suppress_non_maxima(const LibraryCall& call, Inputs inputs, Outputs outputs);

}  // namespace tw::library
