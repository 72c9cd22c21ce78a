#include "expr/intern.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <mutex>

#include "expr/owner.h"

namespace tw {

/// Every ExprNode is one of these.
struct CountedNode : ExprNode {
  /// Owners, and nodes that have this one as an operand.
  mutable int64_t references = 0;
  /// The id of the owner that made it last, which spares most searches of an owner's set.
  mutable uint64_t last_owner = 0;
  mutable bool is_permanent = false;
};

namespace {

uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
  return hash ^ (hash >> 29);
}

const CountedNode& counted(const ExprNode* node) { return *static_cast<const CountedNode*>(node); }

const CountedNode& counted(Expr expr) { return counted(std::bit_cast<const ExprNode*>(expr)); }

std::atomic<uint64_t> last_owner_id = 0;

void summarize_operands(ExprNode& node) {
  if (node.op == Op::Var) node.vars = uint64_t{1} << node.immediate;
  if (node.op == Op::Load) node.contains = ExprNode::kLoad;
  if (node.op == Op::Symbol) node.contains = ExprNode::kSymbol;
  if (node.op == Op::Guard) node.contains = ExprNode::kGuard;
  if (node.op == Op::CheckedIndex || node.op == Op::CheckedDivisor)
    node.contains = ExprNode::kCheck;
  for (const Expr arg : node.args) {
    node.vars |= arg.vars();
    node.depth = std::max(node.depth, arg.depth() + 1);
    node.contains |= counted(arg).contains;
  }
}

}  // namespace

/// An open-addressing set of all expressions, with linear probing.
class InternTable {
 public:
  static InternTable& all() {
    static InternTable* const table = [] {
      // A child of fork must not inherit the lock from a thread that it does not have.
      const auto unlock = [] { all().mutex_.unlock(); };
      pthread_atfork([] { all().mutex_.lock(); }, unlock, unlock);
      return new InternTable;  // Never freed: expressions outlive static destructors.
    }();
    return *table;
  }

  /// The node with this hash that `matches`, or else the one that `make` gives.
  template <typename Matches, typename Make>
  const ExprNode* find_or_add(uint64_t hash, const Matches& matches, const Make& make) {
    const std::scoped_lock lock(mutex_);
    if (size_ * 2 >= std::ssize(slots_)) grow();
    size_t slot = wrapped(hash);
    while (slots_[slot] != nullptr && (slots_[slot]->hash != hash || !matches(*slots_[slot])))
      slot = wrapped(slot + 1);
    if (slots_[slot] == nullptr) {
      slots_[slot] = new CountedNode{make()};
      ++size_;
      for (const Expr arg : slots_[slot]->args) ++counted(arg).references;
    }
    give_to_current_owner(*slots_[slot]);
    return slots_[slot];
  }

  void keep(Expr expr) {
    const std::scoped_lock lock(mutex_);
    give_to_current_owner(counted(expr));
  }

  void release(const ExprOwner& owner) {
    const std::scoped_lock lock(mutex_);
    std::vector<const ExprNode*> released(owner.nodes_.begin(), owner.nodes_.end());
    while (!released.empty()) {
      const CountedNode& node = counted(released.back());
      released.pop_back();
      if (--node.references > 0 || node.is_permanent) continue;
      for (const Expr arg : node.args) released.push_back(&counted(arg));
      erase(node);
    }
  }

  int64_t size() {
    const std::scoped_lock lock(mutex_);
    return size_;
  }

 private:
  static void give_to_current_owner(const CountedNode& node) {
    ExprOwner* const owner = ExprScope::current();
    if (owner == nullptr) {
      node.is_permanent = true;
    } else if (!node.is_permanent && node.last_owner != owner->id()) {
      if (owner->nodes_.insert(&node).second) ++node.references;
      node.last_owner = owner->id();
    }
  }

  [[nodiscard]] size_t wrapped(uint64_t position) const { return position & (slots_.size() - 1); }

  void grow() {
    std::vector<const CountedNode*> old(slots_.size() * 4);
    old.swap(slots_);
    for (const CountedNode* node : old) {
      if (node == nullptr) continue;
      size_t slot = wrapped(node->hash);
      while (slots_[slot] != nullptr) slot = wrapped(slot + 1);
      slots_[slot] = node;
    }
  }

  /// Backward-shift deletion: later nodes whose search passes the gap move into it.
  void erase(const CountedNode& node) {
    size_t gap = wrapped(node.hash);
    while (slots_[gap] != &node) gap = wrapped(gap + 1);
    for (size_t slot = wrapped(gap + 1); slots_[slot] != nullptr; slot = wrapped(slot + 1)) {
      if (wrapped(slot - slots_[slot]->hash) < wrapped(slot - gap)) continue;
      slots_[gap] = slots_[slot];
      gap = slot;
    }
    slots_[gap] = nullptr;
    --size_;
    delete &node;
  }

  std::mutex mutex_;
  int64_t size_ = 0;
  std::vector<const CountedNode*> slots_ = std::vector<const CountedNode*>(1024);
};

ExprOwner::ExprOwner(std::shared_ptr<const ExprOwner> lender)
    : id_(++last_owner_id), lender_(std::move(lender)) {}

ExprOwner::~ExprOwner() { InternTable::all().release(*this); }

void keep_alive(Expr expr) { InternTable::all().keep(expr); }

int64_t live_expr_count() { return InternTable::all().size(); }

Expr intern(Op op, DType dtype, std::span<const Expr> args, int64_t immediate,
            std::string_view name) {
  uint64_t hash =
      mix(mix(static_cast<uint64_t>(op) + 1, static_cast<uint64_t>(dtype) << 8), immediate);
  for (const Expr arg : args) hash = mix(hash, arg.hash());
  for (const char letter : name) hash = mix(hash, static_cast<uint8_t>(letter));
  hash = mix(hash, hash >> 32);

  const auto matches = [&](const ExprNode& old) {
    return old.op == op && old.dtype == dtype && old.immediate == immediate && old.name == name &&
           std::ranges::equal(old.args, args);
  };
  const auto make = [&] {
    ExprNode node{.op = op,
                  .dtype = dtype,
                  .immediate = immediate,
                  .hash = hash,
                  .name = std::string(name),
                  .args = {args.begin(), args.end()}};
    summarize_operands(node);
    return node;
  };
  return Expr(InternTable::all().find_or_add(hash, matches, make));
}

}  // namespace tw
