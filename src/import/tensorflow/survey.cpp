#include "import/tensorflow/survey.h"

#include <set>

#include "import/tensorflow/importer.h"

namespace tw::tf {
namespace {

class Surveyor {
 public:
  Surveyor(const ModelFile& model, const custom::Catalog& operators)
      : model_(&model), operators_(&operators) {}

  /// Returns the number of nodes with all calls inlined. `certain` says that the procedure runs.
  int64_t visit(const Procedure& procedure, bool certain, int depth) {
    check_import_limits(depth, 0);
    if (const auto found = sizes_.find({&procedure, certain}); found != sizes_.end()) {
      return found->second;
    }
    const bool is_counted = sizes_.contains({&procedure, !certain});
    std::vector<bool> always_runs(procedure.body.nodes.size());
    std::set<const Frame*> frames;
    if (certain) mark_unconditional(procedure.steps, always_runs, frames);
    int64_t size = 0;
    for (size_t n = 0; n < always_runs.size(); ++n) {
      const NodeDef* node = procedure.body.nodes[n].def;
      if (node == nullptr) continue;
      if (!is_counted) ++found_.operator_counts[std::string(node->op)];
      size += 1 + visit_node(*node, always_runs[n], depth);
      check_import_limits(depth, size);
    }
    return sizes_[{&procedure, certain}] = size;
  }

  Survey take() { return std::move(found_); }

 private:
  static void mark_unconditional(const Region& region, std::vector<bool>& marks,
                                 std::set<const Frame*>& seen) {
    for (const Step& step : region) {
      if (const int* node = std::get_if<int>(&step)) marks[*node] = true;
      const auto* frame = std::get_if<std::shared_ptr<const Frame>>(&step);
      if (frame == nullptr || !seen.insert(frame->get()).second) continue;
      mark_unconditional((*frame)->condition, marks, seen);
      mark_unconditional((*frame)->body, marks, seen);
    }
  }

  /// Returns the inlined size of the functions that `node` calls.
  int64_t visit_node(const NodeDef& node, bool certain, int depth) {
    if (operators_->find("", node.op, node.name) != nullptr) return 0;
    if (model_->graph().function(node.op) != nullptr) {
      return visit(model_->function(node.op, node), certain, depth + 1);
    }
    if (registry().find(node.op) != nullptr) return 0;
    if (!handlers().contains(node.op)) {
      found_.possibly_unsupported.emplace(node.op, node.name);
      if (certain) found_.unsupported.emplace(node.op, node.name);
      return 0;
    }
    int64_t size = 0;
    for (const Attribute& attribute : node.attributes) {
      if (attribute.name.starts_with('_')) continue;
      const bool is_arm = attribute.name.find("branch") != std::string_view::npos;
      for (const std::string_view name :
           node.value_of(attribute.name, AttrValue::Kind::Function).bytes) {
        size += visit(model_->function(name, node), certain && !is_arm, depth + 1);
      }
    }
    return size;
  }

  const ModelFile* model_;
  const custom::Catalog* operators_;
  Survey found_;
  std::map<std::pair<const Procedure*, bool>, int64_t> sizes_;
};

}  // namespace

Survey survey(const ModelFile& model, const Procedure& procedure,
              const custom::Catalog& operators) {
  Surveyor surveyor(model, operators);
  surveyor.visit(procedure, true, 0);
  return surveyor.take();
}

void refuse_operators(const OperatorUses& uses) {
  std::string list;
  for (const auto& [op, node] : uses) {
    list += cat(list.empty() ? "" : ", ", printable(op), " (node ", quote(node), ")");
  }
  throw UserError(
      cat("unsupported TensorFlow operator", uses.size() == 1 ? "" : "s", ": ", list),
      "define them (--operators), feed a tensor after such nodes or fetch one before them "
      "(--output), or export the model without them");
}

void check_import_limits(int depth, int64_t nodes) {
  if (depth > kMaxNesting) {
    throw UserError(cat("calls, loops and conditionals are nested more than ", kMaxNesting,
                        " deep, or a function calls itself"),
                    "export the model without recursion");
  }
  if (nodes > kMaxConvertedNodes) {
    throw UserError(cat("with its calls and loops written out, the model is past the limit of ",
                        kMaxConvertedNodes, " nodes"),
                    "fetch fewer outputs, or export a smaller model");
  }
}

}  // namespace tw::tf
