#include "backends/cpu/self_check.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>

#include "backends/cpu/compile_cpu.h"
#include "backends/cpu/run/extensions.h"
#include "base/expr_scope.h"
#include "expr/owner.h"
#include "graph/builder.h"
#include "graph/interpreter.h"

namespace tw {
namespace {

// No size is a whole number of tiles, and together they are enough for float32 to be split.
constexpr int64_t kCheckedRows = 70;
constexpr int64_t kCheckedDepth = 188;
constexpr int64_t kCheckedColumns = 124;
constexpr unsigned kPatienceSeconds = 5;

/// Integers of up to `bits` bits, all over their range, whose products sum exactly in float32.
Tensor checked_operand(DType dtype, Dims dims, int bits) {
  Tensor tensor(dtype, std::move(dims));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const int64_t value = (i * 2654435761 >> 7) % (1 << bits) - (1 << (bits - 1));
    tensor.set(i, convert(Scalar::of_int(value), DType::I64, dtype));
  }
  return tensor;
}

bool succeeds_in_child(FunctionRef<bool()> test) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return false;
  const pid_t child = fork();
  if (child == 0) {
    // The host's handlers would report our trap as its own crash.
    for (const int number : {SIGILL, SIGSEGV, SIGBUS, SIGALRM})
      std::signal(number, [](int) { _exit(1); });
    alarm(kPatienceSeconds);
    try {
      _exit(test() && write(ends[1], "", 1) == 1 ? 0 : 1);
    } catch (...) {
      _exit(1);
    }
  }
  // The answer comes through a pipe, since a host that ignores SIGCHLD discards the status.
  if (child > 0) TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  char answer = 0;
  const bool succeeded = read(ends[0], &answer, 1) == 1;
  for (const int end : ends) close(end);
  return succeeded;
}

bool gemm_is_right(const Tensor& a, const Tensor& b, DType sums, const Target& target) {
  Builder builder;
  const Value left = builder.input("a", {a.dtype(), {kCheckedRows, kCheckedDepth}});
  const Value right = builder.constant(b);
  builder.output("c", builder.reduce(Reducer::Sum, {kCheckedRows, kCheckedColumns}, {kCheckedDepth},
                                     [&](const Indices& i, const Indices& k) {
                                       return cast(sums, left(i[0], k[0])) *
                                              cast(sums, right(k[0], i[1]));
                                     }));
  const Graph graph = builder.finish();
  std::vector<Tensor> expected;
  make_interpreter(graph)->run({&a, 1}, expected);
  const auto compiled = compile_for_cpu(graph, {.level = 0, .threads = 1}, target);
  return succeeds_in_child([&] {
    std::vector<Tensor> got;
    compiled->run({&a, 1}, got);
    return std::memcmp(got[0].data(), expected[0].data(), expected[0].bytes()) == 0;
  });
}

}  // namespace

bool passes_self_check(const DotInstruction& dot, const Target& target) {
  const TemporaryExprs exprs;
  Target alone = target;
  alone.dots = {};
  alone.dots.add(dot);
  if (dot.is_matrix()) {
    const DotInstruction* for_one_row = target.dots.find(dot.a, dot.b, 8 * byte_size(dot.b));
    if (for_one_row == nullptr) return false;
    alone.dots.add(*for_one_row);
  }
  const auto is_right = [&](DType a, int a_bits, DType b, int b_bits) {
    return gemm_is_right(checked_operand(a, {kCheckedRows, kCheckedDepth}, a_bits),
                         checked_operand(b, {kCheckedDepth, kCheckedColumns}, b_bits),
                         dot.accumulator(), alone);
  };
  const bool splits_float32 = dot.is_matrix() && is_float(dot.a);
  return is_right(dot.a, 8, dot.b, 8) &&
         (!splits_float32 ||
          (is_right(DType::F32, 12, DType::F32, 4) && is_right(DType::F32, 4, DType::F32, 12)));
}

Target without_failing(Target target, DotSet used) {
  enum Verdict : uint8_t { kUnknown, kPassed, kFailed };
  static std::array<std::atomic<Verdict>, kDots.size()> verdicts;
  const Target whole = target;
  for (size_t row = 0; row < kDots.size(); ++row) {
    const DotInstruction& dot = kDots[row];
    const auto extension = std::ranges::find(known_extensions(), dot.feature, &Extension::name);
    if (!used.has(dot) || !whole.dots.has(dot) || extension == known_extensions().end() ||
        extension->has_run)
      continue;
    if (verdicts[row] == kUnknown)
      verdicts[row] = passes_self_check(dot, whole) ? kPassed : kFailed;
    if (verdicts[row] == kFailed) target.dots.mask &= ~DotSet::of_feature(dot.feature).mask;
  }
  return target;
}

}  // namespace tw
