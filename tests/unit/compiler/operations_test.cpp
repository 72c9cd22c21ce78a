// Every scalar operation and cast, compiled, against its definition on awkward values.

#include "support/operations.h"

#include <gtest/gtest.h>

#include "backends/cpu/compile_cpu.h"
#include "base/text.h"

namespace tw::test {
namespace {

class Operations : public testing::TestWithParam<int> {};

TEST_P(Operations, MatchTheirDefinitions) {
  check_operations(static_cast<DType>(GetParam()), [](const Graph& graph) {
    return compile_for_cpu(graph, {.level = 0, .threads = 1});
  });
}

INSTANTIATE_TEST_SUITE_P(EveryType, Operations, testing::Range(0, static_cast<int>(DType::F64) + 1),
                         [](const auto& type) { return cat(static_cast<DType>(type.param)); });

}  // namespace
}  // namespace tw::test
