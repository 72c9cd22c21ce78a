#include "passes/common_subexpressions.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>

#include "expr/traverse.h"
#include "graph/rewriter.h"

namespace tw {
namespace {

/// Larger constants are compared by address. A guess.
constexpr int64_t kMaxComparedBytes = 4096;

/// What tells a constant from others of its type: its elements if it is small, else their address.
struct ConstantIdentity {
  explicit ConstantIdentity(const Tensor& tensor) {
    if (tensor.bytes() > kMaxComparedBytes) {
      address = tensor.data();
    } else {
      bits = {reinterpret_cast<const char*>(tensor.data()), static_cast<size_t>(tensor.bytes())};
    }
  }
  bool operator==(const ConstantIdentity&) const = default;

  const void* address = nullptr;
  std::string_view bits;
};

/// A body without the names that its checks give in errors. Of two nodes that differ only in those,
/// the earlier would fail first.
Expr without_names(Expr body) {
  return transform(
      body, [](Expr part) { return part.has_check(); },
      [](Expr part) {
        return part.op() == Op::CheckedIndex
                   ? checked_index(part.arg(0), part.arg(1), part.arg(2), part.arg(3), "")
                   : part;
      });
}

Compute without_names(Compute compute) {
  compute.body = without_names(compute.body);
  return compute;
}

bool may_be_shared(const Node& node) {
  return node.as<Input>() == nullptr && node.as<Loop>() == nullptr && node.as<Branch>() == nullptr;
}

uint64_t hash_of(const Rewriter::Draft& draft) {
  uint64_t hash = draft.node.operation.index();
  const auto mix = [&](uint64_t value) {
    hash = (hash ^ (hash >> 31) ^ value) * 0x9e3779b97f4a7c15ULL;
  };
  for (const ValueId input : draft.node.inputs) mix(input);
  for (const TensorType& type : draft.output_types) {
    for (const Expr size : type.shape)
      mix(std::ranges::count(draft.node.defines, size) > 0 ? 0 : size.hash());
  }
  if (const auto* compute = draft.node.as<Compute>()) mix(without_names(compute->body).hash());
  if (const auto* require = draft.node.as<Require>()) mix(require->condition.hash());
  if (const auto* constant = draft.node.as<Constant>()) {
    const ConstantIdentity identity(constant->tensor);
    mix(std::hash<std::string_view>()(identity.bits));
    mix(std::hash<const void*>()(identity.address));
  }
  return hash;
}

bool same_operation(const Node& a, const Node& b) {
  if (a.operation.index() != b.operation.index()) return false;
  if (const auto* compute = a.as<Compute>())
    return without_names(*compute) == without_names(*b.as<Compute>());
  if (const auto* call = a.as<LibraryCall>()) return *call == *b.as<LibraryCall>();
  if (const auto* require = a.as<Require>())
    return require->condition == b.as<Require>()->condition;
  if (const auto* constant = a.as<Constant>()) {
    return ConstantIdentity(constant->tensor) == ConstantIdentity(b.as<Constant>()->tensor);
  }
  return a.as<ReadSize>() != nullptr;
}

bool repeats(const Rewriter::Draft& draft, const Graph& graph, const Node& earlier) {
  const std::vector<Expr>& defines = draft.node.defines;
  const auto same_type = [&](TensorType type, ValueId value) {
    for (size_t i = 0; i < defines.size(); ++i)
      std::ranges::replace(type.shape, defines[i], earlier.defines[i]);
    return type == graph.type(value);
  };
  return draft.node.inputs == earlier.inputs && same_operation(draft.node, earlier) &&
         defines.size() == earlier.defines.size() &&
         std::ranges::equal(draft.output_types, earlier.outputs, same_type);
}

}  // namespace

Graph common_subexpressions(const Graph& graph) {
  Rewriter rewriter(graph, common_subexpressions);
  Graph& target = rewriter.target();
  std::unordered_multimap<uint64_t, int> kept;
  return rewriter.run([&](const Node& node) {
    if (!may_be_shared(node)) return false;
    Rewriter::Draft draft = rewriter.draft(node);
    const uint64_t hash = hash_of(draft);
    const auto [first, last] = kept.equal_range(hash);
    const auto match = std::find_if(first, last, [&](const auto& entry) {
      return repeats(draft, target, target.nodes()[entry.second]);
    });
    if (match == last) {
      kept.emplace(hash, target.nodes().size());
      rewriter.commit(node, std::move(draft));
      return true;
    }
    const Node& earlier = target.nodes()[match->second];
    for (size_t i = 0; i < node.outputs.size(); ++i)
      rewriter.replace(node.outputs[i], earlier.outputs[i]);
    for (size_t i = 0; i < node.defines.size(); ++i)
      rewriter.replace_symbol(node.defines[i], earlier.defines[i]);
    target.add_origins(match->second, node.origins);
    return true;
  });
}

}  // namespace tw
