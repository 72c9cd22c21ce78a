#include "import/tensorflow/output_names.h"

#include <algorithm>

#include "base/error.h"
#include "import/tensorflow/importer.h"

namespace tw::tf {
namespace {

const OutputNames* output_names_of(std::string_view op) {
  const OutputNames* const names = registry().output_names(op);
  return names != nullptr ? names : handlers().output_names(op);
}

/// The value of an integer attribute, or the length of a list.
int64_t count_in(const NodeDef& node, std::string_view attribute) {
  const Attribute* found = node.find(attribute);
  const AttrValue value = found == nullptr ? AttrValue() : found->decode();
  if (value.is_list || value.ints.empty()) return std::ssize(value.ints);
  return std::clamp<int64_t>(value.ints.back(), 0, INT32_MAX);
}

}  // namespace

int port_of_output(const GraphDef& graph, const NodeDef& node, std::string_view output,
                   int position) {
  const FunctionDef* callee = graph.function(node.op);
  const OutputNames* names = callee != nullptr ? &callee->result_names : output_names_of(node.op);
  if (names == nullptr || names->empty()) return position;
  int64_t port = position;
  for (const std::string_view entry : *names) {
    const size_t star = entry.find('*');
    if (entry.substr(0, star) == output)
      return static_cast<int>(std::min<int64_t>(port, INT32_MAX));
    port += star == std::string_view::npos ? 1 : count_in(node, entry.substr(star + 1));
  }
  throw UserError(cat(describe(node), " has no output ", quote(output)), "export the model again");
}

bool has_output_names(std::string_view op) { return output_names_of(op) != nullptr; }

}  // namespace tw::tf
