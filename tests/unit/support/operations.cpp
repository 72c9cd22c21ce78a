#include "support/operations.h"

#include <cmath>

#include "graph/builder.h"
#include "support/compare.h"
#include "support/random.h"

namespace tw::test {
namespace {

/// Not a multiple of any vector's length.
constexpr int64_t kValues = 2003;

Tensor awkward_values(Random& random, DType dtype) {
  Tensor tensor(dtype, {kValues});
  for (int64_t i = 0; i < kValues; ++i) {
    if (is_float(dtype)) {
      const double scaled =
          std::ldexp(random.real(1, 2), static_cast<int>(random.between(-150, 128)));
      const double halves = static_cast<double>(random.between(0, 9)) / 2;
      const double edge = random.pick<double>({0, INFINITY, NAN, 0x1p31, 0x1p32, 0x1p63, 65520});
      const double magnitude = random.pick(
          {edge, scaled, halves, random.real(0, 1), random.real(0, 8), random.real(0, 110)});
      tensor.set(i, Scalar::of_float(random.one_in(2) ? magnitude : -magnitude));
    } else {
      const int64_t value =
          random.pick({lowest(dtype).as_int(), highest(dtype).as_int(), random.between(-2, 2),
                       random.between(-70, 70), static_cast<int64_t>(random.bits())});
      tensor.set(i, Scalar::of_int(wrap_to(dtype, value)));
    }
  }
  return tensor;
}

bool is_defined_on(Op op, DType dtype) {
  const bool bitwise = (op >= Op::And && op <= Op::Shr) || op == Op::Not;
  if (dtype == DType::Bool)
    return (bitwise && op != Op::Shl && op != Op::Shr) || is_comparison(op) || op == Op::Min ||
           op == Op::Max;
  return is_float(dtype) ? !bitwise : op != Op::Atan2 && op < Op::Sqrt;
}

/// Transcendental functions may be a few units in the last place off, and may flush tiny results.
bool agree(Op op, DType dtype, Scalar expected, Scalar actual) {
  if (expected == actual || !is_float(dtype)) return expected == actual;
  const double x = expected.as_float();
  const double y = actual.as_float();
  if (std::isnan(x) || std::isnan(y)) return std::isnan(x) && std::isnan(y);
  if (op == Op::Min || op == Op::Max) return x == y;
  double epsilon = 1;
  while (round_to(dtype, 1 + epsilon / 2) != 1) epsilon /= 2;
  const double tiny = dtype == DType::F16 ? 0x1p-24 : 0x1p-125;
  return is_transcendental(op) && std::fabs(x - y) <= 6 * epsilon * std::fabs(y) + tiny &&
         std::isfinite(y);
}

}  // namespace

void check_operations(DType dtype, FunctionRef<std::unique_ptr<Executable>(const Graph&)> compile) {
  Builder builder;
  const Value a = builder.input("a", {dtype, {symbol("N")}});
  const Value b = builder.input("b", {dtype, {symbol("N")}});
  std::vector<Op> ops;
  const auto add_output = [&](Op op, FunctionRef<Expr(Expr, Expr)> function) {
    builder.output(cat(name_of(op), ops.size()), builder.compute(a.shape(), [&](const Indices& i) {
      return function(a(i), b(i));
    }));
    ops.push_back(op);
  };
  for (auto op = Op::Add; op <= Op::Atanh; op = static_cast<Op>(static_cast<int>(op) + 1)) {
    if (is_defined_on(op, dtype))
      add_output(op,
                 [&](Expr x, Expr y) { return is_unary(op) ? unary(op, x) : binary(op, x, y); });
  }
  for (int to = 0; to <= static_cast<int>(DType::F64); ++to) {
    add_output(Op::Cast, [&](Expr x, Expr) { return cast(static_cast<DType>(to), x); });
  }
  const Graph graph = builder.finish();

  Random random(static_cast<uint64_t>(dtype));
  const Tensors inputs = {awkward_values(random, dtype), awkward_values(random, dtype)};
  const Tensors expected = interpret(graph, inputs);
  Tensors actual;
  compile(graph)->run(inputs, actual);
  for (size_t output = 0; output < ops.size(); ++output) {
    const DType result = expected[output].dtype();
    for (int64_t i = 0; i < kValues; ++i) {
      if (agree(ops[output], result, expected[output].at(i), actual[output].at(i))) continue;
      ADD_FAILURE() << cat(name_of(ops[output]), " of ", Expr(dtype, inputs[0].at(i)), " and ",
                           Expr(dtype, inputs[1].at(i)), " is ", Expr(result, actual[output].at(i)),
                           ", not ", Expr(result, expected[output].at(i)));
      break;
    }
  }
}

}  // namespace tw::test
