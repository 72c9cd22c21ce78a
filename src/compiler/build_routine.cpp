#include "compiler/build_routine.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "compiler/counted_body.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/dependencies.h"
#include "kernel/build_kernel.h"
#include "kernel/contraction.h"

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

class RoutineBuilder {
 public:
  RoutineBuilder(const Graph& graph, ProgramParts& parts)
      : graph_(graph), uses_(graph), cold_(cold_weights(graph, uses_)), parts_(parts) {}

  Routine build() {
    for (const ValueId input : graph_.inputs()) routine_.inputs.push_back(slot_of(input));
    for (int index = 0; index < std::ssize(graph_.nodes()); ++index) {
      const Node& node = graph_.nodes()[index];
      if (node.as<Compute>() != nullptr) {
        pending_.push_back(index);
      } else if (const auto* require = node.as<Require>()) {
        // It goes ahead of the pending kernels, none of which can define a symbol.
        routine_.steps.push_back(
            {RequireStep{require->condition, require->cause}, {}, {}, describe(node.origins)});
      } else if (node.as<Input>() == nullptr && node.as<Constant>() == nullptr) {
        close_segment();
        add_step(node);
      }
    }
    close_segment();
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

  void add_step(const Node& node) {
    const auto routine_for = [&](const Graph& body) {
      return std::make_shared<const Routine>(build_routine(body, parts_));
    };
    Step step{.name = describe(node.origins)};
    for (const ValueId input : node.inputs) step.inputs.push_back(slot_of(input));
    for (const ValueId output : node.outputs) step.outputs.push_back(slot_of(output));
    if (const auto* call = node.as<LibraryCall>()) {
      const LibraryFunction function = find_library_function(call->function);
      TW_ASSERT(function != nullptr, "no library function ", call->function);
      step.action = LibraryStep{*call, function, node.origins};
    } else if (const auto* loop = node.as<Loop>()) {
      // A device that goes back to the host in every iteration gains nothing from a count.
      const std::optional<CountedBody> counted =
          parts_.preferences.unrolls_loops ? std::nullopt : counted_body(graph_, node);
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

  void close_segment() {
    if (pending_.empty()) return;
    step_ = {};
    segment_ = {.number = parts_.segment_count++};
    noted_kernels_.clear();
    tensors_.clear();
    packed_tensors_.clear();
    const Fusion fusion = fusion_at(parts_.level, parts_.preferences.stitches_branches,
                                    parts_.preferences.streams_softmax);
    for (const Group& group : form_groups(graph_, pending_, fusion)) add_use(group);
    segment_.segment.batch = guess_batch();
    step_.action = std::move(segment_);
    routine_.steps.push_back(std::move(step_));
    pending_.clear();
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
    return tensors_[value] = add_tensor(std::move(tensor));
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
    if (!is_float32 && !parts_.preferences.keeps_narrow) stage.kind = StageKind::Reduce;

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

}  // namespace

Routine build_routine(const Graph& graph, ProgramParts& parts) {
  return RoutineBuilder(graph, parts).build();
}

}  // namespace tw
