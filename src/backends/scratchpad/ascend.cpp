// Huawei's Ascend C. Two queues of two buffers each order the loads, the arithmetic and the stores,
// and the loads keep one item ahead.

#include "backends/scratchpad/dialect.h"
#include "base/text.h"

namespace tw::scratchpad {
namespace {

class Ascend final : public Dialect {
 public:
  Ascend() {
    suffix = "asc";
    queue_type = "void*";
    memory_names = {"UB", "L1"};
    system_bytes = 16 << 20;
    on_tiles = {{Op::Add, "Add"}, {Op::Sub, "Sub"}, {Op::Mul, "Mul"}, {Op::Div, "Div"},
                {Op::Min, "Min"}, {Op::Max, "Max"}, {Op::Abs, "Abs"}, {Op::Sqrt, "Sqrt"},
                {Op::Exp, "Exp"}, {Op::Log, "Ln"}};
    with_scalar = {{Op::Add, "Adds"}, {Op::Mul, "Muls"}, {Op::Min, "Mins"}, {Op::Max, "Maxs"}};
  }

  std::string at(const std::string& tile, const std::string& offset) const override {
    return cat(tile, '[', offset, ']');
  }

  std::string multiply(const std::string& to, const std::string& left, const std::string& weights,
                       const TileSizes& /*pitches*/) const override {
    return cat("multiply(cube, ", to, ", ", left, ", ", weights, ", t.rows);");
  }

  std::string print_kernel(const LoweredLaunch& launch) const override {
    const Footprint& size = launch.footprint;
    std::string text = cat("extern \"C\" __global__ __aicore__ void ", launch.name,
                           "(GM_ADDR weights, GM_ADDR memory, GM_ADDR table) {\n",
                           print_locals(launch), "  TPipe pipe;\n");
    if (size.in > 0)
      text += cat("  TQue<TPosition::VECIN, 2> inputs;\n  pipe.InitBuffer(inputs, 2, ", 4 * size.in,
                  ");\n");
    if (size.out > 0)
      text += cat("  TQue<TPosition::VECOUT, 2> outputs;\n  pipe.InitBuffer(outputs, 2, ",
                  4 * size.out, ");\n");
    if (size.work > 0) {
      text += cat("  TBuf<TPosition::VECCALC> scratch;\n  pipe.InitBuffer(scratch, ", 4 * size.work,
                  ");\n  Tile work = scratch.Get<float>();\n");
    }
    if (size.weights > 0) {
      const TileSizes& tile = launch.phases[0].pitches;
      text += cat("  TSCM<TPosition::VECIN, 1> l1;\n  pipe.InitBuffer(l1, 1, ", 4 * size.weights,
                  ");\n  Tile kept = l1.AllocTensor<float>();\n  Cube cube;\n",
                  "  TCubeTiling tiling = cube_tiling(", tile.rows, ", ", tile.terms, ", ",
                  tile.lanes, ");\n  REGIST_MATMUL_OBJ(&pipe, memory + args[",
                  launch.system_argument, "], cube, &tiling);\n");
    }
    for (int number = 0; number < std::ssize(launch.phases); ++number) {
      if (number > 0) text += "  PipeBarrier<PIPE_ALL>();\n";
      text += print_phase(launch.phases[number], number);
    }
    return text + "}\n";
  }

  std::string print_launch(const LoweredLaunch& launch, const Chip& /*chip*/,
                           const std::string& arguments) const override {
    return cat(launch.name, "<<<", launch.tasks, ", nullptr, queue>>>(", arguments, ");");
  }

 private:
  static std::string print_phase(const LoweredPhase& phase, int number) {
    std::string load;
    std::string store;
    std::vector<std::string> before;
    std::vector<std::string> after;
    if (phase.footprint.in > 0) {
      load = print_step(0, "t.exists", {"Tile in = inputs.AllocTensor<float>();"}, phase.load,
                        {"inputs.EnQue(in);"});
      before.emplace_back("Tile in = inputs.DeQue<float>();");
      after.emplace_back("inputs.FreeTensor(in);");
    }
    if (phase.footprint.out > 0) {
      before.emplace_back("Tile out = t.last ? outputs.AllocTensor<float>() : Tile();");
      after.emplace_back("if (t.last) outputs.EnQue(out);");
      store = print_step(1, "t.last", {"Tile out = outputs.DeQue<float>();"}, phase.store,
                         {"outputs.FreeTensor(out);"});
    }
    return cat("  // ", phase.comment, "\n  {\n    const Walk walk = ", phase.walk,
               ";\n    const Share share = share_of(walk, GetBlockIdx()",
               number > 0 ? cat(" + ", number) : "",
               ", GetBlockNum(), 0);\n    for (int iteration = 0; iteration <= share.items; "
               "++iteration) {\n      "
               "Item t;\n",
               load, print_step(1, "t.exists", before, phase.compute, after), store,
               "    }\n  }\n");
  }
};

}  // namespace

const Dialect& ascend_dialect() {
  static const Ascend dialect;
  return dialect;
}

}  // namespace tw::scratchpad
