#include "graph/verify.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "expr/index.h"
#include "expr/polynomial.h"
#include "expr/traverse.h"
#include "graph/dependencies.h"
#include "graph/directives.h"

namespace tw {
namespace {

bool is_plain_size(Expr size, DType dtype = DType::Index) {
  return size.defined() && size.dtype() == dtype && is_size(size);
}

bool may_hold_one_element(const TensorType& type) {
  return std::ranges::all_of(type.shape, [](Expr size) { return size.as_int().value_or(1) == 1; });
}

bool is_flag(const TensorType& type) {
  return type.dtype == DType::Bool && may_hold_one_element(type);
}

/// Whether one tensor could have both types. Symbolic sizes are compared when the graph runs.
bool may_agree(const TensorType& a, const TensorType& b) {
  return a.dtype == b.dtype && std::ranges::equal(a.shape, b.shape, [](Expr x, Expr y) {
           return x == y || !x.is_const() || !y.is_const();
         });
}

class Verifier {
 public:
  Verifier(const Graph& graph, std::unordered_set<Expr> defined)
      : graph_(graph), defined_(std::move(defined)) {}

  void run() {
    for (const Node& node : graph_.nodes()) {
      node_ = &node;
      check_types();
      std::visit([this](const auto& operation) { this->check(operation); }, node.operation);
      check_symbols();
    }
    for (const Output& output : graph_.outputs()) {
      TW_ASSERT(output.value >= 0 && output.value < graph_.value_count(), "output ",
                quote(output.name));
    }
  }

 private:
  template <typename... Parts>
  void expect(bool holds, const Parts&... problem) const {
    if (holds) return;
    const std::string name = node_->outputs.empty() ? "" : cat(" ($", node_->outputs[0], ')');
    throw InternalError(cat("invalid graph: ", describe(node_->origins), name, ": ", problem...));
  }

  void expect_counts(size_t inputs, size_t outputs) const {
    expect(node_->inputs.size() == inputs && node_->outputs.size() == outputs, "expected ", inputs,
           " inputs and ", outputs, " outputs");
  }

  [[nodiscard]] const TensorType& input(size_t position) const {
    return graph_.type(node_->inputs[position]);
  }
  [[nodiscard]] const TensorType& output(size_t position) const {
    return graph_.type(node_->outputs[position]);
  }

  void check_types() const {
    for (const ValueId value : node_->outputs) {
      const TensorType& type = graph_.type(value);
      const bool sizes =
          std::ranges::all_of(type.shape, [](Expr size) { return is_plain_size(size); });
      expect(type.dtype != DType::Index && sizes, type, " is not a tensor's type");
    }
  }

  void check_symbols() {
    for (const Expr symbol : symbols_used(graph_, *node_))
      expect(defined_.contains(symbol), symbol, " has no value yet");
    for (const Expr symbol : node_->defines) {
      expect(symbol.op() == Op::Symbol && defined_.insert(symbol).second, symbol,
             " is not a new symbol");
      const bool readable = std::ranges::any_of(node_->outputs, [&](ValueId value) {
        return std::ranges::count(graph_.type(value).shape, symbol) > 0;
      });
      expect(readable || node_->as<ReadSize>() != nullptr, symbol, " is not a size of an output");
    }
  }

  void check(const Input& /*input*/) const { expect_counts(0, 1); }

  void check(const Constant& constant) const {
    expect_counts(0, 1);
    expect(output(0) == TensorType{constant.tensor.dtype(), to_shape(constant.tensor.dims())},
           "the tensor is not a ", output(0));
  }

  void check(const Compute& compute) const {
    expect_counts(node_->inputs.size(), 1);
    expect(node_->defines.empty(), "a Compute defines no symbols");
    expect(compute.body.dtype() == output(0).dtype, "the body has type ", compute.body.dtype());
    expect(compute.reducer != Reducer::None || compute.reduce_extents.empty(),
           "extents without a reducer");
    expect(compute.reducer == Reducer::None || output(0).dtype <= DType::F64, "cannot reduce ",
           output(0).dtype);
    Shape extents = output(0).shape;
    for (const Expr extent : compute.reduce_extents) {
      expect(is_plain_size(extent), extent, " is not a size");
      extents.push_back(extent);
    }
    if (compute.directives != nullptr) {
      for (const UserSchedule& schedule : compute.directives->schedules)
        expect(is_well_formed(schedule, extents.size()), "a schedule names loops that it lacks");
    }
    std::unordered_set<ValueId> read;
    visit(compute.body, [&](Expr part) {
      if (part.op() == Op::Var) {
        expect(part.id() < std::ssize(extents) && extents[part.id()] == part.arg(0), part,
               " runs over ", part.arg(0), " in a space of ", extents);
      } else if (part.op() == Op::Load) {
        expect(part.id() >= 0 && part.id() < std::ssize(node_->inputs), part, " names no input");
        const TensorType& type = input(part.id());
        expect(part.dtype() == type.dtype && part.args().size() == type.shape.size(), part,
               " of type ", part.dtype(), " reads a ", type);
        read.insert(node_->inputs[part.id()]);
      }
      return true;
    });
    expect(read.size() == node_->inputs.size(), "an input is repeated or never read");
  }

  void check(const LibraryCall& call) const {
    expect(find_library_function(call.function) != nullptr, "no library function ",
           quote(call.function));
  }

  void check(const Loop& loop) const {
    const Graph& body = *loop.body;
    check_subgraph(body, node_->outputs.size() + 1);
    const auto carried = static_cast<size_t>(loop.carried);
    expect(carried <= node_->outputs.size() && carried <= body.inputs().size(),
           "too many carried values");
    expect(is_flag(body.type(body.outputs()[0].value)), "the body's first output is not a flag");
    for (size_t i = 0; i < node_->outputs.size(); ++i) {
      TensorType result = body.type(body.outputs()[i + 1].value);
      if (i < carried) {
        expect(may_agree(result, body.type(body.inputs()[i])), "carried value ", i, " becomes a ",
               result);
      } else {
        result.shape.insert(result.shape.begin(), symbol("iterations"));
      }
      expect(may_agree(result, output(i)), "the body gives a ", result, " for a ", output(i));
    }
  }

  void check(const Branch& /*branch*/) const {
    for (const Graph* body : subgraphs_of(*node_)) {
      check_subgraph(*body, node_->outputs.size());
      for (size_t i = 0; i < node_->outputs.size(); ++i) {
        const TensorType& result = body->type(body->outputs()[i].value);
        expect(may_agree(result, output(i)), "an arm gives a ", result, " for a ", output(i));
      }
    }
  }

  void check_subgraph(const Graph& body, size_t outputs) const {
    Verifier(body, defined_).run();
    expect(!node_->inputs.empty() && is_flag(input(0)), "the first input is not a flag");
    expect(body.inputs().size() + 1 == node_->inputs.size() && body.outputs().size() == outputs,
           "the subgraph has ", body.inputs().size(), " inputs and ", body.outputs().size(),
           " outputs");
    for (size_t i = 0; i < body.inputs().size(); ++i) {
      const TensorType& wanted = body.type(body.inputs()[i]);
      expect(may_agree(input(i + 1), wanted), "the subgraph takes a ", wanted, ", not a ",
             input(i + 1));
    }
  }

  void check(const ReadSize& /*read*/) const {
    expect_counts(1, 0);
    expect(node_->defines.size() == 1, "a ReadSize defines one symbol");
    expect(is_integer(input(0).dtype) && may_hold_one_element(input(0)),
           "cannot read a size from a ", input(0));
  }

  void check(const Require& require) const {
    expect_counts(0, 0);
    expect(is_plain_size(require.condition, DType::Bool), require.condition,
           " is not a condition on sizes");
  }

  const Graph& graph_;
  std::unordered_set<Expr> defined_;
  const Node* node_ = nullptr;
};

}  // namespace

void verify(const Graph& graph) { Verifier(graph, {}).run(); }

}  // namespace tw
