#include "expr/owner.h"

#include <gtest/gtest.h>

#include <array>
#include <optional>
#include <random>

#include "base/parallel.h"
#include "base/text.h"

namespace tw {
namespace {

/// Goes through the simplifier, and so through its memos.
Expr owned_subscript(int size) {
  const Expr row = var(0, symbol("owned"));
  return (row * size + var(1, size)) / (size + 1) + size;
}

int64_t settled_expr_count() {
  static_cast<void>(Expr(0));  // The small constants are made once, for good.
  return live_expr_count();
}

TEST(ExprOwner, FreesWhatAllItsThreadsMade) {
  const int64_t before = settled_expr_count();
  {
    const TemporaryExprs exprs;
    parallel_for(200, 4, [](int index, int) { static_cast<void>(owned_subscript(100 + index)); });
    EXPECT_GT(live_expr_count(), before + 200);
  }
  EXPECT_EQ(live_expr_count(), before);
}

TEST(ExprOwner, WhatIsAlsoMadeOutsideScopesStays) {
  Expr kept;
  {
    const TemporaryExprs exprs;
    const Expr owned = symbol("kept") * 1234;
    const ExprScope for_good(nullptr);
    kept = owned + 4321;
  }
  EXPECT_EQ(kept, symbol("kept") * 1234 + 4321);
  EXPECT_NE(cat(kept).find("kept*1234"), std::string::npos);
}

TEST(ExprOwner, OwnersThatShareNodesGoInAnyOrder) {
  struct Holder {
    Holder() : owner(nullptr) {}
    ExprOwner owner;
    std::vector<std::pair<int, Expr>> made;
  };
  const int64_t before = settled_expr_count();
  std::mt19937 random(1);
  {
    std::array<std::optional<Holder>, 5> holders;
    for (int round = 0; round < 300; ++round) {
      std::optional<Holder>& holder = holders[random() % holders.size()];
      if (!holder || random() % 3 == 0) holder.emplace();
      const ExprScope scope(&holder->owner);
      for (const auto& [size, expr] : holder->made) ASSERT_EQ(expr, owned_subscript(size));
      for (int count = 0; count < 10; ++count) {
        const int size = 100 + static_cast<int>(random() % 100);
        holder->made.emplace_back(size, owned_subscript(size));
      }
    }
  }
  EXPECT_EQ(live_expr_count(), before);
}

}  // namespace
}  // namespace tw
