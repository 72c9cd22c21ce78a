#pragma once

#include "base/executable.h"
#include "support/random_graph.h"

namespace tw::test {

/// A graph with random inputs, for each value of its only symbol.
[[nodiscard]] RandomModel model_of(const char* text, std::initializer_list<int64_t> sizes);

/// Copies of the tensors that each end, or each begin, at an unreadable page.
[[nodiscard]] std::vector<Tensor> fenced(const std::vector<Tensor>& tensors, bool at_end);

void expect_interpreters_results(Executable& executable, const RandomModel& model,
                                 double tolerance = 1e-4);

}  // namespace tw::test
