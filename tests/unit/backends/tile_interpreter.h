#pragma once

// The smallest back end there can be. It shares the passes and fusion with the others, and then
// interprets each kernel's tile IR.

#include <cstring>

#include "backends/backend.h"
#include "compiler/build_program.h"
#include "expr/traverse.h"
#include "graph/evaluate.h"
#include "runtime/compiled_model.h"
#include "runtime/program_code.h"

namespace tw::test {

class TileInterpreter final : public SharedRunner {
 public:
  explicit TileInterpreter(std::vector<Kernel> kernels) : kernels_(std::move(kernels)) {}

  void run(const Routine& /*routine*/, const Step& step, const Sizes& sizes,
           std::span<Tensor> slots, RequestStats& /*stats*/) override {
    const Segment& segment = std::get<SegmentStep>(step.action).segment;
    std::vector<Tensor> tensors;
    tensors.reserve(segment.tensors.size());
    for (const SegmentTensor& tensor : segment.tensors) {
      tensors.push_back(tensor.home == SegmentTensor::Home::Slot ? slots[tensor.slot]
                        : tensor.home == SegmentTensor::Home::Constant
                            ? tensor.constant
                            : Tensor(DType::U8, {sizes(tensor.bytes)}));
    }
    for (const KernelUse& use : segment.uses) run_kernel(use, tensors, sizes);
  }

 private:
  void run_kernel(const KernelUse& use, const std::vector<Tensor>& tensors,
                  const Sizes& sizes) const {
    Kernel kernel = kernels_[use.kernel];
    std::vector<Tensor> buffers;
    Dims firsts;  // An input's offsets count from this element, and may be negative.
    auto next = use.operands.begin();
    for (const Buffer& buffer : kernel.buffers) {
      const KernelUse::Operand operand = buffer.is_parameter() ? *next++ : KernelUse::Operand();
      const int bytes = byte_size(buffer.dtype);
      firsts.push_back(operand.first / bytes);
      if (operand.tensor < 0) {
        buffers.emplace_back(buffer.dtype, Dims{buffer.size.defined() ? sizes(buffer.size) : 0});
      } else {
        const Tensor& whole = tensors[operand.tensor];
        buffers.push_back(Tensor::borrow(buffer.dtype, {whole.bytes() / bytes}, whole.data()));
      }
    }
    const auto from_start = [&](Expr read) {
      if (read.id() == kAccumulator) return read;
      return load(read.id(), read.dtype(), Indices{read.arg(0) + firsts[read.id()]});
    };
    for (Stage& stage : kernel.stages)
      stage.change_exprs([&](Expr expr) { return replace_loads(expr, from_start); });

    // Stitched stages pass one row at a time through their scratch buffers.
    const bool has_rows = kernel.grid_axes() == 1;
    const int64_t rows = has_rows ? sizes(kernel.stages[0].extents[0]) : 1;
    for (int64_t row = 0; row < rows; ++row) {
      for (const Stage& stage : kernel.stages)
        run_stage(has_rows ? at_row(stage, row) : stage, buffers, sizes);
    }
  }

  static Stage at_row(Stage stage, int64_t row) {
    stage.extents[0] = 1;
    stage.change_exprs([&](Expr expr) { return substitute(expr, Indices{row}); });
    return stage;
  }

  static void run_stage(const Stage& stage, std::vector<Tensor> buffers, const Sizes& sizes) {
    const Shape points(stage.extents.begin(), stage.extents.begin() + stage.output_axes);
    const Shape terms(stage.extents.begin() + stage.output_axes, stage.extents.end());
    const Dims dims = sizes(points);
    if (stage.kind != StageKind::Map)
      buffers.push_back(evaluate({stage.term, stage.reducer, terms}, dims, buffers, sizes));
    for (const Store& store : stage.stores) {
      const Expr value = replace_loads(store.value, [&](Expr read) {
        if (read.id() != kAccumulator) return read;
        return load(static_cast<int>(buffers.size()) - 1, read.dtype(), vars_over(points));
      });
      const Tensor values = evaluate({value}, dims, buffers, sizes);
      const Tensor offsets = evaluate({cast(DType::I64, store.offset)}, dims, buffers, sizes);
      const int64_t bytes = byte_size(values.dtype());
      for (int64_t i = 0; i < values.size(); ++i) {
        std::memcpy(buffers[store.buffer].data() + offsets.int_at(i) * bytes,
                    values.data() + i * bytes, bytes);
      }
    }
  }

  std::vector<Kernel> kernels_;
};

class TileInterpreterBackend final : public Backend {
  bool has_device(std::string_view device) const override { return device == "tile-interpreter"; }
  void list_devices(DeviceList& list) const override {
    list.usable.push_back({"tile-interpreter", "", "interprets fused kernels"});
  }
  Abilities abilities() const override { return {}; }
  Preferences preferences(const CompileOptions& /*options*/) const override {
    return {.uses_winograd = false, .takes_shortcuts = false};
  }

  std::unique_ptr<Executable> compile(const Graph& graph,
                                      const ModelOptions& options) const override {
    Dump dump(options.compile.dump_directory);
    KernelTable table([](const Kernel& kernel) { return TiledKernel{kernel}; });
    Program program =
        build_program(graph, options.compile, preferences(options.compile), table, dump);
    std::vector<Kernel> kernels;
    for (int number = 0; number < table.count(); ++number) {
      kernels.push_back(table.tiled(number).kernel);
      program.kernels.push_back(table.describe(number));
    }
    program.code = std::make_shared<TileInterpreter>(std::move(kernels));
    return load_program(std::move(program));
  }
};

}  // namespace tw::test
