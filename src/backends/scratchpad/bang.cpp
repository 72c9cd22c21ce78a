// Cambricon's BANG C. An iteration of the loop starts the store of one item and the load of
// another, computes a third meanwhile, and ends with the only sync.

#include "backends/scratchpad/kit/tables/bang.h"
#include "backends/scratchpad/dialect.h"
#include "base/text.h"

namespace tw::scratchpad {
namespace {

class Bang final : public Dialect {
 public:
  explicit Bang(const intrinsics::Architecture& own)
      : Dialect(intrinsics::kBang, own), byte_(has("__bang_bor:i8") ? "i8" : "char") {
    suffix = "mlu";
    queue_type = "cnrtQueue_t";
    memory_names = {"NRAM", "WRAM", "SRAM"};
    transposition = "__bang_transpose";
    reduction = cat("reduce_rows<$x, ", byte_, ">($0, $1, t.rows, $p, $s)");
    offer_arithmetic();
    offer_extremes(Op::Max, "max", "true");
    offer_extremes(Op::Min, "min", "false");
    offer_conditions();
    offer_casts();
    offer_products();
  }

  int64_t reduction_floats(int64_t rows, int64_t pitch) const override {
    return 64 * round_up(rows, 32) + 2 * pitch;
  }

  std::string at(const std::string& tile, const std::string& offset) const override {
    return cat(tile, " + ", offset);
  }

  std::string print_kernel(const LoweredLaunch& launch) const override {
    const Footprint& size = launch.footprint;
    std::string text = cat("__mlu_global__ void ", launch.name,
                           "(char* weights, char* memory, char* table) {\n", print_locals(launch));
    const auto declare = [&](const char* start, int64_t floats, const char* copies) {
      if (floats > 0) text += cat("  ", start, '[', copies, floats, "];\n");
    };
    declare("__nram__ float inputs", size.in, "2 * ");
    declare("__nram__ float outputs", size.out, "2 * ");
    declare("__nram__ float work", size.work, "");
    declare("__wram__ float kept", size.weights, "");
    declare("__mlu_shared__ float stages", size.shared, "2 * ");
    for (int number = 0; number < std::ssize(launch.phases); ++number) {
      if (number > 0 && number == launch.after_barrier)
        text += "  if (!__is_mpu()) __sync_all_ipu();\n";
      text += print_phase(launch, number);
    }
    return text + "}\n";
  }

  std::string print_launch(const LoweredLaunch& launch, const Chip& chip,
                           const std::string& arguments) const override {
    const int64_t width = launch.union_clusters * chip.cluster_cores;
    const std::string shape = width == 0 ? cat(launch.tasks, ", 1, 1}, cnrtFuncTypeBlock")
                                         : cat(width, ", ", launch.tasks / width,
                                               ", 1}, cnrtFuncTypeUnion", launch.union_clusters);
    return cat(launch.name, "<<<cnrtDim3_t{", shape, ", queue>>>(", arguments, ");");
  }

 private:
  using enum DType;
  using Scalars = Instruction::Scalars;

  void offer_arithmetic() {
    for (const DType type : {F32, I32}) {
      offer(Op::Add, type, type, {"__bang_add($0, $1, $2, $n)"});
      offer(Op::Sub, type, type, {"__bang_sub($0, $1, $2, $n)"});
      offer(Op::Mul, type, type, {"__bang_mul($0, $1, $2, $n)"});
      offer(Op::Add, type, type, {"__bang_add_scalar($0, $1, $x, $n)"});
      offer(Op::Mul, type, type, {"__bang_mul_scalar($0, $1, $x, $n)"});
    }
    offer(Op::Add, F32, F32, {"__bang_cycle_add($0, $1, $2, $n, $p)"});
    offer(Op::Mul, F32, F32, {"__bang_cycle_mul($0, $1, $2, $n, $p)"});
    offer(Op::Div, F32, F32, {"__bang_div($0, $1, $2, $n)"});
    offer(Op::Pow, F32, F32, {"__bang_recip($0, $1, $n)", Scalars::MinusOne});
    offer(Op::Abs, F32, F32, {"__bang_abs($0, $1, $n)"});
    offer(Op::Abs, F32, F32, {"__bang_active_abs($0, $1, $n)"});
    // The MLU200's own roots, reciprocals and exponentials hold only within narrow ranges.
    offer(Op::Sqrt, F32, F32, {"__bang_sqrt($0, $1, $n)"});
    offer(Op::Floor, F32, F32, {"__bang_floor($0, $1, $n)"});
    offer(Op::Exp, F32, F32, {"exponentials($0, $1, $n)"}, "__bang_pow2:f32");
    offer(Op::Log, F32, F32, {"logarithms($0, $1, $n)"}, "__bang_log2:f32");
  }

  /// The result must be NaN if either operand is.
  void offer_extremes(Op op, const char* name, const char* is_larger) {
    const std::string on_tiles = cat("__bang_", name, "equal");
    const std::string with_scalar = cat("__bang_", name, "eq_scalar");
    if (nan_of(with_scalar) == intrinsics::kKeepsFirst)
      offer(op, F32, F32, {cat(with_scalar, "($0, $1, $x, $n)"), Scalars::ConstantNumber});
    if (nan_of(on_tiles) != intrinsics::kKeepsFirst) return;
    offer(op, F32, F32,
          {cat("bound<", is_larger, ">($0, $1, $x, $n, $s)"), Scalars::ConstantNumber},
          cat(on_tiles, ":f32"));
    offer(op, F32, F32, {cat("extreme<", is_larger, ", ", byte_, ">($0, $1, $2, $n, $s)")},
          cat(on_tiles, ":f32 __bang_bor:", byte_));
  }

  void offer_conditions() {
    offer(Op::Eq, F32, Bool, {"__bang_eq($0, $1, $2, $n)"});
    offer(Op::Le, F32, Bool, {"__bang_le($0, $1, $2, $n)"});
    offer(Op::Lt, F32, Bool, {"__bang_gt($0, $2, $1, $n)"});
    offer(Op::Not, Bool, Bool, {"__bang_not($0, $1, $n)"});
    offer(Op::And, Bool, Bool, {"__bang_mul($0, $1, $2, $n)"});
    offer(Op::Or, Bool, Bool, {"__bang_maxequal($0, $1, $2, $n)"});
    offer(Op::Select, F32, F32, {"choose<i8>($0, $1, $2, $3, $n, $s, $t)"},
          "__bang_float2int32_tz:f32>i32 __bang_mul_scalar:i32 __bang_bnot:i8");
    offer(Op::Select, F32, F32, {"choose_by_floats<char>($0, $1, $2, $3, $n, $s, $t)"},
          "__bang_bxor:char");
  }

  void offer_casts() {
    offer(Op::Cast, F16, F32, {"__bang_half2float($0, $1, $n)"});
    offer(Op::Cast, F32, F16, {"__bang_float2half_rn($0, $1, $n)"});
    offer(Op::Cast, I8, F32, {"__bang_int82float($0, $1, $n, 0)"});
    offer(Op::Cast, I32, F32, {"__bang_int322float_rn($0, $1, $n, 0)"});
    offer(Op::Cast, F32, I32, {"__bang_float2int32_tz($0, $1, $n, 0)"});
    for (const DType type : {I8, U8})
      offer(Op::Cast, I32, type, {"low_bytes($0, $1, $n)"}, "__bang_add:i32");
  }

  void offer_products() {
    const Product matmul{"__bang_matmul($0, $1, $2, t.rows, $k, $p)"};
    const Product by_vectors{
        cat("multiply_by_vectors<", byte_, ">($0, $1, $2, t.rows, $k, $p, $s)"), F32, 3, false};
    products[F32] = has("__bang_matmul:f32") ? matmul : by_vectors;
    if (has("__bang_matmul:f16>f32")) products[F16] = matmul;
    if (has("__bang_conv:i8>f32"))
      products[I8] = {"__bang_conv($0, $1, $2, $k, t.rows, 1, 1, 1, 1, 1, $p, 0)"};
  }

  std::string print_phase(const LoweredLaunch& launch, int number) const {
    const LoweredPhase& phase = launch.phases[number];
    const Footprint& size = launch.footprint;
    // Where a cluster shares weights, its memory core is an iteration ahead of the loads.
    const int lag = phase.sharing_cores > 1 ? 1 : 0;
    const auto step = [&](int own_lag, const std::string& condition, const std::string& body,
                          bool has_in, bool has_out, bool has_stage) {
      std::vector<std::string> buffers;
      const std::string half = own_lag % 2 == 0 ? "iteration % 2" : "(iteration + 1) % 2";
      if (has_in && size.in > 0)
        buffers.push_back(cat("Tile in = inputs + ", half, " * ", size.in, ';'));
      if (has_out) buffers.push_back(cat("Tile out = outputs + ", half, " * ", size.out, ';'));
      if (has_stage)
        buffers.push_back(cat("float* staged = stages + ", half, " * ", size.shared, ';'));
      return body.empty() ? "" : print_step(own_lag, condition, buffers, body);
    };
    const char* const sync = lag > 0         ? "__sync_cluster()"
                             : has("__sync") ? "__sync()"
                                             : "__asm__ volatile(\"sync;\")";
    const std::string computes = lag > 0 ? " && !__is_mpu()" : "";
    const std::string share =
        lag > 0 ? "taskIdY, taskDimY, __is_mpu() ? 0 : coreId"
                : cat("taskId", number > 0 ? cat(" + ", number) : "", ", taskDim, 0");
    return cat("  // ", phase.comment, '\n',
               launch.after_barrier > 0 ? "  if (!__is_mpu()) {\n" : "  {\n",
               "    const Walk walk = ", phase.walk, ";\n    const Share share = share_of(walk, ",
               share, ");\n    for (int iteration = 0; iteration < share.items + ", lag + 2,
               "; ++iteration) {\n      Item t;\n",
               step(0, "t.fresh && __is_mpu()", phase.stage, false, false, true),
               step(lag + 2, "t.last" + computes, phase.store, false, true, false),
               step(lag, "t.exists" + computes, phase.load, true, false, lag > 0),
               step(lag + 1, "t.exists" + computes, phase.compute, true, size.out > 0, false),
               "      ", sync, ";\n    }\n  }\n");
  }

  std::string byte_;  ///< The type that bit operations take.
};

}  // namespace

const Dialect& bang_dialect(const std::string& architecture) {
  return nearest_dialect<Bang>(intrinsics::kBang, architecture);
}

}  // namespace tw::scratchpad
