// Huawei's Ascend C. A kernel runs on vector cores or on cubes, and never on both. On a vector
// core, two queues of two buffers each order the loads, the arithmetic and the stores, and the
// loads keep one item ahead.

#include "backends/scratchpad/kit/tables/ascend.h"
#include "backends/scratchpad/dialect.h"
#include "base/text.h"

namespace tw::scratchpad {
namespace {

class Ascend final : public Dialect {
 public:
  explicit Ascend(const intrinsics::Architecture& own) : Dialect(intrinsics::kAscend, own) {
    suffix = "asc";
    queue_type = "void*";
    pointer_cast = "(uint8_t*)";
    memory_names = {"UB", "L1"};
    has_cube = true;
    transposition = "transpose";
    reduction = "reduce_rows<$x>($0, $1, t.rows, $p, $s)";
    offer_arithmetic();
    offer_conditions();
    offer_casts();
    for (const auto& [factor, sum, needs] : {std::tuple(F32, F32, "Matmul:f32"),
                                             {F16, F32, "Matmul:f16>f32"},
                                             {I8, I32, "Matmul:i8>i32"}}) {
      if (has(needs))
        products[factor] = {
            cat("multiply<", cube_types(factor), ">(cube, $0, {t.rows, t.lanes, $k})"), sum};
    }
  }

  int64_t reduction_floats(int64_t /*rows*/, int64_t pitch) const override { return pitch + 32; }

  std::string at(const std::string& tile, const std::string& offset) const override {
    return cat(tile, '[', offset, ']');
  }

  std::string print_kernel(const LoweredLaunch& launch) const override {
    const Footprint& size = launch.footprint;
    const bool is_cube = launch.phases[0].cube.has_value();
    std::string text =
        cat("extern \"C\" __global__ ", is_cube ? "__cube__" : "__vector__", " void ", launch.name,
            "(GM_ADDR weights, GM_ADDR memory, GM_ADDR table) {\n", print_locals(launch),
            "  TPipe pipe;\n");
    if (is_cube) return text + print_product(launch.phases[0]) + "}\n";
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
    for (int number = 0; number < std::ssize(launch.phases); ++number) {
      if (number > 0) text += "  PipeBarrier<PIPE_ALL>();\n";
      text += print_phase(launch.phases[number], number);
    }
    return text + "}\n";
  }

  std::string print_launch(const LoweredLaunch& launch, const Chip& /*chip*/,
                           const std::string& arguments) const override {
    return cat(launch.name, "<<<", launch.tasks, ", 0, queue>>>(", arguments, ");");
  }

 private:
  using enum DType;

  void offer_arithmetic() {
    for (const DType type : {F32, I32}) {
      for (const auto& [op, name] :
           {std::pair(Op::Add, "Add"), {Op::Sub, "Sub"}, {Op::Mul, "Mul"}, {Op::Div, "Div"}}) {
        offer(op, type, type, {cat(name, "($0, $1, $2, $n)")});
        offer(op, type, type, {cat(name, "s($0, $1, $x, $n)")});
      }
    }
    for (const auto& [op, name] : {std::pair(Op::Min, "Min"), {Op::Max, "Max"}}) {
      if (nan_of(name) == intrinsics::kIeee) offer(op, F32, F32, {cat(name, "($0, $1, $2, $n)")});
      if (nan_of(cat(name, 's')) == intrinsics::kIeee)
        offer(op, F32, F32, {cat(name, "s($0, $1, $x, $n)")});
    }
    for (const auto& [op, name] :
         {std::pair(Op::Abs, "Abs"), {Op::Sqrt, "Sqrt"}, {Op::Exp, "Exp"}, {Op::Log, "Ln"}})
      offer(op, F32, F32, {cat(name, "($0, $1, $n)")});
  }

  void offer_conditions() {
    const std::string needs = "Compare:f32 Select:f32";
    for (const auto& [op, mode] : {std::pair(Op::Eq, "EQ"), {Op::Le, "LE"}, {Op::Lt, "LT"}})
      offer(op, F32, Bool, {cat("compare($0, $1, $2, CMPMODE::", mode, ", $n, $s)")}, needs);
    offer(Op::Select, F32, F32, {"choose($0, $1, $2, $3, $n, $s, $t)"}, needs);
    offer(Op::Not, Bool, Bool, {"complement($0, $1, $n)"}, "Adds:f32 Abs:f32");
    offer(Op::And, Bool, Bool, {"Mul($0, $1, $2, $n)"});
    offer(Op::Or, Bool, Bool, {"Max($0, $1, $2, $n)"});
  }

  void offer_casts() {
    const auto rounding = [](const char* mode) {
      return Instruction{cat("Cast($0, $1, RoundMode::CAST_", mode, ", $n)")};
    };
    for (const auto& [op, mode] : {std::pair(Op::Floor, "FLOOR"),
                                   {Op::Ceil, "CEIL"},
                                   {Op::Round, "RINT"},
                                   {Op::Trunc, "TRUNC"}})
      offer(op, F32, F32, rounding(mode));
    offer(Op::Cast, F16, F32, rounding("NONE"));
    offer(Op::Cast, F32, F16, rounding("RINT"));
    offer(Op::Cast, I32, F32, rounding("RINT"));
    offer(Op::Cast, F32, I32, rounding("TRUNC"));
    for (const auto& [type, needs] : {std::pair(I8, "Cast:i8>f16"), {U8, "Cast:u8>f16"}}) {
      offer(Op::Cast, type, F32, {"widen_bytes($0, $1, $n, $s)"}, needs);
      offer(Op::Cast, I32, type, {"low_bytes($0, $1, $n, $s, $t)"},
            "ShiftLeft:u32 ShiftRight:u32 Cast:f16>u8");
    }
  }

  static const char* cube_types(DType factor) {
    return factor == I8 ? "i8, i32" : factor == F16 ? "half, float" : "float, float";
  }

  static std::string print_product(const LoweredPhase& phase) {
    const CubeTiling& cube = *phase.cube;
    std::string sizes;
    for (const TileSizes& size : {cube.whole, cube.tile, cube.base})
      sizes += cat('{', size.rows, ", ", size.lanes, ", ", size.terms, "}, ");
    return cat("  Cube<", cube_types(cube.factor), "> cube;\n  TCubeTiling tiling = cube_tiling(",
               sizes, cube.steps,
               ");\n  REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), cube, &tiling);\n",
               print_walk(phase, 0, "<", print_step(0, "t.exists", {}, phase.compute)));
  }

  /// A loop of `steps` over the core's items, and with `<=` one iteration more.
  static std::string print_walk(const LoweredPhase& phase, int number, const char* comparison,
                                const std::string& steps) {
    return cat("  // ", phase.comment, "\n  {\n    const Walk walk = ", phase.walk,
               ";\n    const Share share = share_of(walk, GetBlockIdx()",
               number > 0 ? cat(" + ", number) : "",
               ", GetBlockNum(), 0);\n    for (int iteration = 0; iteration ", comparison,
               " share.items; ++iteration) {\n      Item t;\n", steps, "    }\n  }\n");
  }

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
    return print_walk(phase, number,
                      "<=", load + print_step(1, "t.exists", before, phase.compute, after) + store);
  }
};

}  // namespace

const Dialect& ascend_dialect(const std::string& architecture) {
  return nearest_dialect<Ascend>(intrinsics::kAscend, architecture);
}

}  // namespace tw::scratchpad
