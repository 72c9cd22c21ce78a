#pragma once

#include "graph/graph.h"

namespace tw {

/// Computes now whatever depends on neither inputs nor symbols.
///
/// Ensures: a constant whose elements are all equal is a literal in the bodies that read it. One
///          that repeats along some axes, even symbolic ones, is stored and read without them.
///          A reshaped constant shares its memory. Constants that nothing reads are gone.
/// Skips:   results much larger than their inputs, such as tiles and masks; loops and branches;
///          and nodes that fail, which are left to fail in the request that reaches them.
[[nodiscard]] Graph fold_constants(const Graph& graph);

/// The same, but a large constant of 16 bits or fewer is not widened, so that
/// `inline_decodes` can move that into its readers.
[[nodiscard]] Graph fold_without_widening(const Graph& graph);

}  // namespace tw
