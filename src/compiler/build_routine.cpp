#include "compiler/build_routine.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "compiler/counted_body.h"
#include "compiler/library_calls.h"
#include "compiler/step_order.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/dependencies.h"
#include "kernel/build_kernel.h"
#include "kernel/contraction.h"
#include "kernel/shortlists.h"

namespace tw {
namespace {

bool all_moderate(const Tensor& weights) {
  bool moderate = true;
  for (int64_t i = 0; i < weights.size(); ++i) {
    if (weights.dtype() == DType::F16) {
      // Every finite one is, and the others have all the bits of their exponent set.
      moderate &= (std::to_integer<int>(weights.data()[2 * i + 1]) & 0x7c) != 0x7c;
      continue;
    }
    float value = 0;
    std::memcpy(&value, weights.data() + i * sizeof value, sizeof value);
    value = std::abs(value);
    moderate &= value == 0 || (value >= kLeastModerate && value < 1 / kLeastModerate);
  }
  return moderate;
}

/// The constants of reductions that a run reads from memory: those with few readers, if together
/// they are more than a core's caches keep.
std::unordered_set<ValueId> cold_weights(const Graph& graph, const Uses& uses) {
  constexpr int64_t kCachedBytes = 8 << 20;  // A guess.
  std::unordered_set<ValueId> weights;
  int64_t bytes = 0;
  for (const Node& node : graph.nodes()) {
    const auto* compute = node.as<Compute>();
    if (compute == nullptr || compute->reduce_extents.empty()) continue;
    for (const ValueId input : node.inputs) {
      const auto* constant = graph.producer(input).as<Constant>();
      if (constant != nullptr && uses.count(input) < kRecurrentReads &&
          weights.insert(input).second)
        bytes += constant->tensor.bytes();
    }
  }
  if (bytes <= kCachedBytes) weights.clear();
  return weights;
}

using Bodies = std::vector<std::shared_ptr<Routine>>;

/// The uses of library calls are numbered from -1 downwards, until the table of kernels is whole.
class RoutineBuilder {
 public:
  /// Adds the routines of its loops and branches to `bodies`.
  RoutineBuilder(const Graph& graph, ProgramParts& parts, Bodies& bodies, bool is_main)
      : graph_(graph),
        uses_(graph),
        cold_(cold_weights(graph, uses_)),
        parts_(parts),
        bodies_(bodies),
        is_main_(is_main) {}

  Routine build() {
    for (const ValueId input : graph_.inputs()) routine_.inputs.push_back(slot_of(input));
    for (const Round& round : order_steps(graph_, parts_.preferences.plans_library_calls)) {
      for (const int index : round.requirements) {
        const Node& node = graph_.nodes()[index];
        const Require& require = *node.as<Require>();
        routine_.steps.push_back(
            {RequireStep{require.condition, require.cause}, {}, {}, describe(node.origins)});
      }
      add_segment(round.segment);
      add_steps(round.after);
    }
    for (const Output& output : graph_.outputs()) routine_.outputs.push_back(slot_of(output.value));
    return std::move(routine_);
  }

 private:
  /// A constant lies wherever its model file has it, which may be misaligned for its type. That
  /// slows every request, so it is copied, unless it is so large that it had better stay mapped.
  Tensor aligned(const Tensor& constant) {
    constexpr int64_t kLargestMoved = int64_t{256} << 20;  // A guess.
    const auto address = reinterpret_cast<uintptr_t>(constant.data());
    if (address % byte_size(constant.dtype()) == 0 || constant.bytes() > kLargestMoved)
      return constant;
    const auto [copy, added] = parts_.aligned.try_emplace({constant.data(), constant.bytes()});
    if (added)
      copy->second = Tensor::borrow(DType::U8, {constant.bytes()}, constant.data()).clone();
    return Tensor::borrow(constant.dtype(), constant.dims(), copy->second.data(),
                          std::make_shared<const Tensor>(copy->second));
  }

  int slot_of(ValueId value) {
    const auto [entry, added] = slots_.try_emplace(value, routine_.slots.size());
    if (!added) return entry->second;
    const Node& producer = graph_.producer(value);
    const TensorType& type = graph_.type(value);
    const auto* input = producer.as<Input>();
    Slot slot{input != nullptr ? cat("input ", quote(input->name))
                               : cat("the result of ", describe(producer.origins)),
              type.dtype, type.shape};
    for (const Expr size : type.shape)
      slot.defines.push_back(std::ranges::count(producer.defines, size) > 0);
    if (const auto* constant = producer.as<Constant>()) slot.constant = aligned(constant->tensor);
    routine_.slots.push_back(std::move(slot));
    return entry->second;
  }

  BoundCall bound_call(const Node& node) {
    BoundCall call = bind_call(graph_, node, is_main_);
    for (std::optional<Tensor>& constant : call.constants) {
      if (constant) constant = aligned(*constant);
    }
    return call;
  }

  /// Nodes of which none needs another. The library calls among them are one step.
  void add_steps(const std::vector<int>& nodes) {
    Step step;
    LibraryStep calls;
    for (const int index : nodes) {
      const Node& node = graph_.nodes()[index];
      if (node.as<LibraryCall>() == nullptr) {
        add_step(node);
        continue;
      }
      LibraryStep::Member member{bound_call(node), {}, {}, node.origins};
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        member.inputs.push_back(member.call.constants[i] ? -1 : slot_of(node.inputs[i]));
        if (member.inputs[i] >= 0) step.inputs.push_back(member.inputs[i]);
      }
      for (const ValueId output : node.outputs) member.outputs.push_back(slot_of(output));
      step.outputs.insert(step.outputs.end(), member.outputs.begin(), member.outputs.end());
      calls.members.push_back(std::move(member));
    }
    if (calls.members.empty()) return;
    step.name = describe(calls.members[0].nodes);
    step.action = std::move(calls);
    routine_.steps.push_back(std::move(step));
  }

  void add_step(const Node& node) {
    const auto routine_for = [&](const Graph& body) -> std::shared_ptr<const Routine> {
      Routine routine = RoutineBuilder(body, parts_, bodies_, false).build();
      return bodies_.emplace_back(std::make_shared<Routine>(std::move(routine)));
    };
    Step step{.name = describe(node.origins)};
    for (const ValueId input : node.inputs) step.inputs.push_back(slot_of(input));
    for (const ValueId output : node.outputs) step.outputs.push_back(slot_of(output));
    if (const auto* loop = node.as<Loop>()) {
      // A device that goes back to the host in every iteration gains nothing from a count.
      const Preferences& wanted = parts_.preferences;
      const std::optional<CountedBody> counted =
          wanted.unrolls_loops ? std::nullopt
                               : counted_body(graph_, node, wanted.plans_library_calls);
      if (counted) {
        step.action = CountedLoopStep{routine_for(counted->graph), counted->count, counted->strides,
                                      counted->results};
      } else {
        step.action = LoopStep{routine_for(*loop->body), loop->carried};
      }
    } else if (const auto* branch = node.as<Branch>()) {
      step.action = BranchStep{routine_for(*branch->if_true), routine_for(*branch->if_false)};
    } else {
      step.action = ReadSizeStep{node.defines[0]};
    }
    routine_.steps.push_back(std::move(step));
  }

  void add_segment(const std::vector<Wave>& waves) {
    pending_.clear();
    for (const Wave& wave : waves) {
      pending_.insert(pending_.end(), wave.nodes.begin(), wave.nodes.end());
      pending_.insert(pending_.end(), wave.dividers.begin(), wave.dividers.end());
    }
    if (pending_.empty()) return;
    std::ranges::sort(pending_);
    step_ = {};
    segment_ = {.number = parts_.segment_count++};
    noted_kernels_.clear();
    tensors_.clear();
    packed_tensors_.clear();
    const Fusion fusion = fusion_at(parts_.level, parts_.preferences.stitches_branches,
                                    parts_.preferences.streams_softmax);
    for (const Wave& wave : waves) {
      std::vector<Group> groups = form_groups(graph_, wave.nodes, fusion);
      const std::vector<int> calls =
          absorb_shortlists(graph_, uses_, fusion, wave.dividers, groups);
      for (const Group& group : groups) add_use(group);
      for (const int index : calls) add_library_use(graph_.nodes()[index]);
    }
    segment_.segment.batch = guess_batch();
    step_.action = std::move(segment_);
    routine_.steps.push_back(std::move(step_));
  }

  void add_library_use(const Node& node) {
    BoundCall call = bound_call(node);
    KernelUse use{-1 - static_cast<int>(parts_.library_kernels.size()),
                  {},
                  describe(node.origins),
                  node.origins};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!call.constants[i]) use.operands.push_back({tensor_of(node.inputs[i])});
    }
    for (const ValueId output : node.outputs) use.operands.push_back({tensor_of(output)});
    parts_.library_kernels.push_back(as_kernel(graph_, node, std::move(call)));
    segment_.segment.uses.push_back(std::move(use));
  }

  /// The leading size of the first tensor that comes into the segment and has a symbolic one, or
  /// else of the first that has any.
  Expr guess_batch() const {
    Expr batch;
    for (const int slot : step_.inputs) {
      const Shape& shape = routine_.slots[slot].shape;
      if (!shape.empty() && (!batch.defined() || (batch.is_const() && !shape[0].is_const())))
        batch = shape[0];
    }
    return batch.defined() ? batch : 1;
  }

  void note_symbols(Expr expr) {
    for (const Expr symbol : symbols_in(expr)) {
      if (std::ranges::count(segment_.symbols, symbol) == 0) segment_.symbols.push_back(symbol);
    }
  }

  bool is_pending(int node) const { return std::ranges::binary_search(pending_, node); }

  int add_tensor(SegmentTensor tensor) {
    segment_.segment.tensors.push_back(std::move(tensor));
    return static_cast<int>(segment_.segment.tensors.size()) - 1;
  }

  int tensor_of(ValueId value) {
    if (const auto found = tensors_.find(value); found != tensors_.end()) return found->second;
    const TensorType& type = graph_.type(value);
    for (const Expr size : type.shape) note_symbols(size);
    SegmentTensor tensor{.bytes = product(type.shape) * byte_size(type.dtype)};
    const bool made_here = is_pending(graph_.producer_index(value));
    const bool read_elsewhere =
        uses_.is_output(value) ||
        !std::ranges::all_of(uses_.consumers(value), [&](int node) { return is_pending(node); });
    if (const auto* constant = graph_.producer(value).as<Constant>()) {
      tensor.home = SegmentTensor::Home::Constant;
      // Kernels read at any address, and a copy would undo what a narrow type saves.
      tensor.constant = byte_size(type.dtype) <= 2 ? constant->tensor : aligned(constant->tensor);
    } else if (!made_here || read_elsewhere) {
      tensor.home = SegmentTensor::Home::Slot;
      tensor.slot = slot_of(value);
      (made_here ? step_.outputs : step_.inputs).push_back(tensor.slot);
    }
    const int index = add_tensor(std::move(tensor));
    if (is_main_) parts_.values[{segment_.number, index}] = value;
    return tensors_[value] = index;
  }

  int packed_tensor(int kernel, const BufferSource& source) {
    const Tensor packed = parts_.kernels.packed(
        kernel, graph_.producer(source.value).as<Constant>()->tensor, source.first);
    const auto [entry, added] = packed_tensors_.try_emplace(packed.data());
    if (added)
      entry->second = add_tensor(
          {.home = SegmentTensor::Home::Constant, .bytes = packed.bytes(), .constant = packed});
    return entry->second;
  }

  /// A GEMM that the back end has no micro-kernel for is an ordinary reduction to it.
  void fit_gemm_to_back_end(KernelInstance& instance) {
    Stage& stage = instance.kernel.stages[0];
    const Contraction gemm(stage);
    const bool is_float32 = gemm.is_plain() && gemm.accumulator == DType::F32;
    if (!is_float32 && !parts_.preferences.keeps_narrow && !parts_.preferences.tensor_cores)
      stage.kind = StageKind::Reduce;

    const int b = gemm.b.load.id();
    instance.kernel.buffers[b].is_cold = cold_.contains(instance.sources[b].value);
    const auto* weights = graph_.producer(instance.sources[b].value).as<Constant>();
    const bool has_float16_weights =
        gemm.a.load.dtype() == DType::F32 && gemm.b.is_bare() && gemm.b.load.dtype() == DType::F16;
    if (!(is_float32 || has_float16_weights) || weights == nullptr ||
        parts_.preferences.dots.find_matrix(DType::BF16, DType::BF16) == nullptr)
      return;
    const Tensor& tensor = weights->tensor;
    const auto [known, added] = parts_.moderate.try_emplace({tensor.data(), tensor.bytes()});
    if (added) known->second = all_moderate(tensor);
    instance.kernel.buffers[b].is_moderate = known->second;
  }

  void add_use(const Group& group) {
    std::vector<int> members;
    for (const NodeChain& stage : group.stages)
      members.insert(members.end(), stage.begin(), stage.end());
    if (group.shortlist >= 0) members.push_back(group.shortlist);
    const auto escapes = [&](ValueId value) {
      return uses_.is_output(value) || std::ranges::any_of(uses_.consumers(value), [&](int node) {
               return std::ranges::count(members, node) == 0;
             });
    };
    const Node& anchor = graph_.nodes()[members[0]];
    if (group.stages.size() == 1 && product(graph_.type(anchor.outputs[0]).shape) == 0) {
      // Nothing to compute, but outputs still need their shapes.
      for (const int member : members) tensor_of(graph_.nodes()[member].outputs[0]);
      return;
    }

    KernelInstance instance = build_kernel(graph_, group, escapes);
    if (Contraction::describes(instance.kernel.stages[0])) fit_gemm_to_back_end(instance);
    KernelUse use{parts_.kernels.add(std::move(instance.kernel)), {}, describe(anchor.origins)};
    for (const int member : members) {
      const Origins& origins = graph_.nodes()[member].origins;
      use.nodes.insert(use.nodes.end(), origins.begin(), origins.end());
    }
    const TiledKernel& tiled = parts_.kernels.tiled(use.kernel);
    if (noted_kernels_.insert(use.kernel).second) {
      for (const Expr symbol : tiled.kernel.symbols()) note_symbols(symbol);
    }
    for (int index = 0; index < std::ssize(tiled.kernel.buffers); ++index) {
      const Buffer& buffer = tiled.kernel.buffers[index];
      if (!buffer.is_parameter()) continue;
      KernelUse::Operand& operand = use.operands.emplace_back();
      if (buffer.scope == Scope::Scratch || !parts_.kernels.uses_buffer(use.kernel, index))
        continue;
      if (tiled.packing && index == tiled.packing->packed_buffer) {
        operand.tensor = packed_tensor(use.kernel, instance.sources[tiled.packing->source_buffer]);
      } else {
        operand = {tensor_of(instance.sources[index].value),
                   instance.sources[index].first * byte_size(buffer.dtype)};
      }
    }
    segment_.segment.uses.push_back(std::move(use));
  }

  const Graph& graph_;
  Uses uses_;
  std::unordered_set<ValueId> cold_;
  ProgramParts& parts_;
  Bodies& bodies_;
  bool is_main_;
  Routine routine_;
  std::unordered_map<ValueId, int> slots_;

  // The segment being built.
  std::vector<int> pending_;
  Step step_;
  SegmentStep segment_;
  std::unordered_set<int> noted_kernels_;
  std::unordered_map<ValueId, int> tensors_;
  std::unordered_map<const std::byte*, int> packed_tensors_;
};

void number_library_uses(Routine& routine, int first) {
  for (Step& step : routine.steps) {
    auto* const action = std::get_if<SegmentStep>(&step.action);
    if (action == nullptr) continue;
    for (KernelUse& use : action->segment.uses) {
      if (use.kernel < 0) use.kernel = first - 1 - use.kernel;
    }
  }
}

}  // namespace

Routine build_routine(const Graph& graph, ProgramParts& parts) {
  Bodies bodies;
  Routine main = RoutineBuilder(graph, parts, bodies, true).build();
  number_library_uses(main, parts.kernels.count());
  for (const auto& body : bodies) number_library_uses(*body, parts.kernels.count());
  return main;
}

}  // namespace tw
