// Cambricon's BANG C. An iteration of the loop starts the store of one item and the load of
// another, computes a third meanwhile, and ends with the only sync.

#include "backends/scratchpad/dialect.h"
#include "base/text.h"

namespace tw::scratchpad {
namespace {

class Bang final : public Dialect {
 public:
  Bang() {
    suffix = "mlu";
    queue_type = "cnrtQueue_t";
    memory_names = {"NRAM", "WRAM", "SRAM"};
    on_tiles = {{Op::Add, "__bang_add"}, {Op::Sub, "__bang_sub"},      {Op::Mul, "__bang_mul"},
                {Op::Div, "__bang_div"}, {Op::Min, "__bang_minequal"}, {Op::Max, "__bang_maxequal"},
                {Op::Abs, "__bang_abs"}, {Op::Sqrt, "__bang_sqrt"},    {Op::Exp, "exponentials"}};
    with_scalar = {{Op::Add, "__bang_add_scalar"},
                   {Op::Mul, "__bang_mul_scalar"},
                   {Op::Min, "__bang_mineq_scalar"},
                   {Op::Max, "__bang_maxeq_scalar"}};
    with_repeated_row = {{Op::Add, "__bang_cycle_add"}, {Op::Mul, "__bang_cycle_mul"}};
    transpose = "__bang_transpose";
    spare_matrices = 2;
  }

  std::string at(const std::string& tile, const std::string& offset) const override {
    return cat(tile, " + ", offset);
  }

  std::string multiply(const std::string& to, const std::string& left, const std::string& weights,
                       const TileSizes& pitches) const override {
    return cat("__bang_matmul(", to, ", ", left, ", ", weights, ", t.rows, ", pitches.terms, ", ",
               pitches.lanes, ");");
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
      if (number > 0 && number == launch.after_barrier) text += "  __sync_all();\n";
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
  static std::string print_phase(const LoweredLaunch& launch, int number) {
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
               lag > 0 ? "      __sync_cluster();\n" : "      __sync();\n", "    }\n  }\n");
  }
};

}  // namespace

const Dialect& bang_dialect() {
  static const Bang dialect;
  return dialect;
}

}  // namespace tw::scratchpad
