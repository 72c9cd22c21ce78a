#include "expr/intern.h"

#include <pthread.h>

#include <algorithm>
#include <deque>
#include <mutex>

namespace tw {
namespace {

uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
  return hash ^ (hash >> 29);
}

/// An open-addressing set of every expression made so far.
struct InternTable {
  std::mutex mutex;
  std::deque<ExprNode> nodes;
  std::vector<const ExprNode*> slots = std::vector<const ExprNode*>(1024);

  void grow() {
    slots.assign(slots.size() * 4, nullptr);
    for (const ExprNode& node : nodes) {
      size_t slot = node.hash % slots.size();
      while (slots[slot] != nullptr) slot = (slot + 1) % slots.size();
      slots[slot] = &node;
    }
  }
};

InternTable& intern_table() {
  static InternTable* const table = [] {
    // A child of fork must not inherit the lock from a thread that it does not have.
    const auto unlock = [] { intern_table().mutex.unlock(); };
    pthread_atfork([] { intern_table().mutex.lock(); }, unlock, unlock);
    return new InternTable;  // Never freed: expressions outlive static destructors.
  }();
  return *table;
}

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
    if (arg.has_load()) node.contains |= ExprNode::kLoad;
    if (arg.has_symbol()) node.contains |= ExprNode::kSymbol;
    if (arg.has_guard()) node.contains |= ExprNode::kGuard;
    if (arg.has_check()) node.contains |= ExprNode::kCheck;
  }
}

}  // namespace

Expr intern(Op op, DType dtype, std::span<const Expr> args, int64_t immediate,
            std::string_view name) {
  uint64_t hash =
      mix(mix(static_cast<uint64_t>(op) + 1, static_cast<uint64_t>(dtype) << 8), immediate);
  for (const Expr arg : args) hash = mix(hash, arg.hash());
  for (const char letter : name) hash = mix(hash, static_cast<uint8_t>(letter));
  hash = mix(hash, hash >> 32);

  InternTable& table = intern_table();
  const std::lock_guard lock(table.mutex);
  const size_t mask = table.slots.size() - 1;
  size_t slot = hash & mask;
  for (; table.slots[slot] != nullptr; slot = (slot + 1) & mask) {
    const ExprNode& old = *table.slots[slot];
    if (old.hash == hash && old.op == op && old.dtype == dtype && old.immediate == immediate &&
        old.name == name && std::ranges::equal(old.args, args)) {
      return Expr(&old);
    }
  }
  ExprNode& node = table.nodes.emplace_back(ExprNode{.op = op,
                                                     .dtype = dtype,
                                                     .immediate = immediate,
                                                     .hash = hash,
                                                     .name = std::string(name),
                                                     .args = {args.begin(), args.end()}});
  summarize_operands(node);
  table.slots[slot] = &node;
  if (table.nodes.size() * 2 > table.slots.size()) table.grow();
  return Expr(&node);
}

}  // namespace tw
