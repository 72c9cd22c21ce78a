#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/builder.h"

namespace tw::custom {

struct Definition;

/// An attribute of a model's node. One that is no list, and holds nothing, is of a kind that the
/// language lacks.
struct Attribute {
  bool is_list = false;
  std::vector<Expr> numbers;  ///< Constants of type Index, F64 or Bool.
  std::vector<std::string> texts;
};

/// The number that a float32 attribute was written as, so that 0.1 equals 0.1.
[[nodiscard]] Expr as_written(float value);

/// A model's node, in terms that belong to no file format.
struct NodeView {
  std::span<const Value> inputs;  ///< Undefined where one is left out.
  std::map<std::string, Attribute, std::less<>> attributes;
  /// The attributes that cannot be ignored unless the definition says so.
  std::vector<std::string> significant;
};

/// Adds what a definition computes for one node, and returns its results. The builder's origin is
/// that node. Throws a UserError that names the node and points into the definition.
///
/// Ensures: no read can leave its tensor. That is proved, or else checked before it could happen.
[[nodiscard]] std::vector<Value> instantiate(const Definition& definition, const NodeView& node,
                                             Builder& builder);

}  // namespace tw::custom
