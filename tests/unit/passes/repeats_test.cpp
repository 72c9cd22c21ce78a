// Rows that repeat are computed once: the multiply-adds that are left, and the results.

#include "expr/index.h"
#include "expr/sizes.h"
#include "graph/access.h"
#include "graph/assumptions.h"
#include "graph/builder.h"
#include "graph/verify.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/shape.h"
#include "ops/slicing.h"
#include "passes/pipeline.h"
#include "support/compare.h"
#include "support/random.h"
#include "support/random_graph.h"

namespace tw::test {
namespace {

class Repeats : public testing::Test {
 protected:
  Value dense(Value x, int64_t units) {
    const Dims dims = {*x.dim(-1).as_int(), units};
    return ops::unary(Op::Tanh,
                      ops::matmul(x, builder.constant(random.tensor(DType::F32, dims, 0.3))));
  }

  void optimize_for(Value output) {
    builder.output("y", output);
    graph = builder.finish();
    result = optimize(graph, {3, false, FusionRules()}, [](std::string_view, const Graph&) {});
    verify(result);
  }

  /// The terms of all the sums, once the results have been checked.
  int64_t terms_with(int64_t user_rows, int64_t item_rows) {
    Sizes sizes;
    sizes.set(symbol("U"), user_rows);
    sizes.set(symbol("N"), item_rows);
    const Tensors inputs = {random.tensor(DType::F32, {user_rows, 48}),
                            random.tensor(DType::F32, {item_rows, 16})};
    EXPECT_TRUE(same_results(interpret(graph, inputs), interpret(result, inputs)))
        << brief_text(result);
    int64_t terms = 0;
    for (const Node& node : result.nodes()) {
      if (node.as<Compute>() != nullptr && node.as<Compute>()->reducer == Reducer::Sum)
        terms += sizes(product(iteration_space(result, node)));
    }
    return terms;
  }

  AssumptionLog log{{.equal_sizes = false}};
  Builder builder{&log};
  Random random{1};
  Value user = builder.input("user", {DType::F32, {symbol("U"), 48}});
  Value items = builder.input("items", {DType::F32, {symbol("N"), 16}});
  Graph graph;
  Graph result;
};

TEST_F(Repeats, ABroadcastUsersLayersAndShareAreComputedOnce) {
  const Value tower = dense(dense(ops::broadcast_to(user, {items.dim(0), 48}), 24), 32);
  optimize_for(dense(ops::concat({tower, items}, 1), 8));
  const int64_t of_user = 48 * 24 + 24 * 32 + 32 * 8;
  const int64_t of_item = int64_t{16} * 8;
  EXPECT_EQ(terms_with(1, 10), of_user + 10 * of_item);
  EXPECT_EQ(terms_with(10, 10), 10 * (of_user + of_item));
  EXPECT_EQ(terms_with(1, 0), 0);
}

TEST_F(Repeats, ATiledUsersShareIsComputedOnce) {
  optimize_for(dense(ops::concat({dense(ops::tile(user, {items.dim(0), 1}), 32), items}, 1), 8));
  EXPECT_EQ(terms_with(1, 10), 48 * 32 + 32 * 8 + 10 * 16 * 8);
}

TEST_F(Repeats, PartsThatRepeatAlongDifferentAxesAreEachMultipliedOnce) {
  const Shape pairs = {items.dim(0), user.dim(0), 16};
  const Value query = ops::broadcast_to(ops::unsqueeze(items, {1}), pairs);
  const Value history = ops::broadcast_to(dense(user, 16), pairs);
  optimize_for(dense(ops::concat({query, history, ops::multiply(query, history)}, 2), 8));
  EXPECT_EQ(terms_with(5, 10), 5 * 48 * 16 + (5 + 10 + 5 * 10) * 16 * 8);
}

TEST_F(Repeats, RowsThatDifferAreAllComputed) {
  optimize_for(dense(ops::add(dense(user, 16), items), 8));
  EXPECT_EQ(terms_with(1, 10), 48 * 16 + 10 * 16 * 8);
  EXPECT_EQ(terms_with(10, 1), 10 * (48 * 16 + 16 * 8));
}

}  // namespace
}  // namespace tw::test
