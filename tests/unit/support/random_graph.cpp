#include "support/random_graph.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "expr/index.h"
#include "expr/sizes.h"
#include "expr/traverse.h"
#include "graph/builder.h"
#include "graph/text_form.h"
#include "ops/convolution.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/pooling.h"
#include "ops/reduction.h"
#include "ops/scalar_math.h"
#include "ops/shape.h"
#include "ops/slicing.h"
#include "support/random.h"

namespace tw::test {
namespace {

using enum DType;

/// The most elements of a tensor that later steps build on, with symbolic sizes at a typical value.
constexpr int64_t kLargestTensor = 12000;
constexpr int64_t kTypicalSize = 8;

struct Item {
  Value value;
  bool exact = false;  ///< Every implementation gives the same bits.
};

class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed), with_nans_(random_.one_in(8)) {
    batch_ = random_.one_in(3) ? Expr(random_.pick({1, 3, 16})) : symbol("N");
  }

  RandomModel generate() {
    pool_.push_back(input(F32, random_shape()));
    for (int steps = static_cast<int>(random_.between(2, 14)); steps > 0; --steps) {
      const Item item = step();
      const Expr count =
          replace_symbols(product(item.value.shape()), [](Expr) { return Expr(kTypicalSize); });
      if (item.value.rank() <= 5 && Sizes()(count) <= kLargestTensor) pool_.push_back(item);
    }
    for (size_t i = 0; i < pool_.size(); ++i) {
      if (i + 1 == pool_.size() || random_.one_in(4)) builder_.output(cat('y', i), pool_[i].value);
    }
    RandomModel model{builder_.finish(), {}};
    for (const int64_t batch :
         {random_.between(0, 1), random_.between(2, 9), random_.between(10, 70)}) {
      model.requests.push_back(request(model.graph, batch, random_.pick({0, 1, 3, 8, 21})));
    }
    return model;
  }

 private:
  std::vector<Tensor> request(const Graph& graph, int64_t batch, int64_t length) {
    Sizes sizes;
    sizes.set(symbol("N"), batch);
    sizes.set(symbol("T"), length);
    std::vector<Tensor> inputs;
    for (const ValueId input : graph.inputs()) {
      Tensor& tensor = inputs.emplace_back(
          random_.tensor(graph.type(input).dtype, sizes(graph.type(input).shape), 2));
      if (with_nans_ && is_float(tensor.dtype()) && tensor.size() > 0)
        tensor.set(random_.below(tensor.size()), Scalar::of_float(NAN));
    }
    return inputs;
  }

  Item step() {
    using Step = Item (Generator::*)();
    const Step chosen = random_.pick<Step>({&Generator::smooth_unary,
                                            &Generator::smooth_unary,
                                            &Generator::smooth_binary,
                                            &Generator::smooth_binary,
                                            &Generator::smooth_binary,
                                            &Generator::exact_operation,
                                            &Generator::exact_operation,
                                            &Generator::change_type,
                                            &Generator::choose,
                                            &Generator::view,
                                            &Generator::view,
                                            &Generator::view,
                                            &Generator::concatenate,
                                            &Generator::pad,
                                            &Generator::gather,
                                            &Generator::reduce,
                                            &Generator::reduce,
                                            &Generator::normalize,
                                            &Generator::dense_layer,
                                            &Generator::dense_layer,
                                            &Generator::attention,
                                            &Generator::image_layer,
                                            &Generator::towers,
                                            &Generator::recurrence,
                                            &Generator::use_shape});
    return (this->*chosen)();
  }

  // Sources of operands.

  int64_t width() { return random_.pick({1, 2, 3, 5, 7, 8, 13, 16, 17, 32, 33, 48}); }

  Shape random_shape() {
    Shape shape = {batch_};
    if (random_.one_in(2))
      shape.push_back(random_.one_in(2) ? symbol("T") : Expr(random_.between(1, 9)));
    shape.emplace_back(width());
    return shape;
  }

  Item input(DType dtype, const Shape& shape) {
    for (const Expr size : shape) {
      if (size.op() == Op::Symbol || size.is_const()) continue;
      return {ops::broadcast_to(input(dtype, {}).value, shape), true};
    }
    return {builder_.input(cat('x', builder_.graph().inputs().size()), {dtype, shape}), true};
  }

  Value weights(const Dims& dims, double scale) {
    return builder_.constant(random_.tensor(F32, dims, scale));
  }

  /// Mostly the latest value, so that chains form.
  Item any() { return random_.one_in(3) ? pool_[random_.below(std::ssize(pool_))] : pool_.back(); }

  Item any_exact() {
    const Item item = any();
    return item.exact ? item : input(random_.pick({F32, I32, I64, U8}), item.value.shape());
  }

  Item any_with_axes() {
    const Item item = any();
    return item.value.rank() > 0 ? item : input(F32, random_shape());
  }

  /// A float32 or float64 value of moderate size.
  static Value tame(Value x) {
    if (x.dtype() == F32 || x.dtype() == F64) return x;
    return ops::map(x, [](Expr v) { return clamp(cast(F32, v), -2, 2); });
  }

  Value any_rows() {
    const Value x = ops::cast(F32, tame(any_with_axes().value));
    return x.rank() >= 2 && x.dim(-1).as_int().value_or(0) > 0 ? x
                                                               : input(F32, random_shape()).value;
  }

  /// Something of the same type that broadcasts to `x`.
  Item partner(Value x, bool exact) {
    for (const Item& item : pool_) {
      if (item.value.type() == x.type() && (item.exact || !exact) && random_.one_in(2)) return item;
    }
    Shape shape = x.shape();
    shape.erase(shape.begin(), shape.begin() + random_.between(0, x.rank()));
    for (Expr& size : shape) size = random_.one_in(4) ? Expr(1) : size;
    const std::optional<Dims> dims = static_dims(shape);
    if (dims && !random_.one_in(3))
      return {builder_.constant(random_.tensor(x.dtype(), *dims)), true};
    return input(x.dtype(), shape);
  }

  // Element-wise steps.

  Value activate(Value x, int kind) {
    return ops::map(x, [&](Expr v) {
      switch (kind) {
        case 0: return ops::relu(v);
        case 1: return ops::sigmoid(v);
        case 2: return tanh(v);
        case 3: return ops::gelu(v);
        case 4: return exp(min(v, 1));
        case 5: return log(abs(v) + 1);
        case 6: return sqrt(v * v + 0.5);
        case 7: return pow(clamp(v, -1, 1), 3);
        case 8: return unary(Op::Sin, v);
        default: return -v / 3;
      }
    });
  }
  int activation() { return random_.below(10); }

  Item smooth_unary() { return {activate(tame(any().value), activation())}; }

  Item smooth_binary() {
    Value a = tame(any().value);
    Value b = partner(a, false).value;
    if (random_.one_in(2)) std::swap(a, b);
    const Op op = random_.pick({Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Min, Op::Max});
    return {ops::map(
        a, b, [&](Expr x, Expr y) { return binary(op, x, op == Op::Div ? abs(y) + 1 : y); })};
  }

  Item exact_operation() {
    const Value a = any_exact().value;
    const Value b = partner(a, true).value;
    Op op = random_.pick({Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Mod, Op::Min, Op::Max, Op::And,
                          Op::Or, Op::Xor, Op::Shl, Op::Shr, Op::Lt, Op::Le, Op::Eq, Op::Neg,
                          Op::Abs, Op::Not});
    if (is_float(a.dtype()))
      op = random_.pick({Op::Add, Op::Min, Op::Max, Op::Lt, Op::Eq, Op::Neg, Op::Floor, Op::Round});
    if (a.dtype() == Bool) op = random_.pick({Op::And, Op::Or, Op::Xor, Op::Eq, Op::Not});
    return {
        ops::map(a, b,
                 [&](Expr x, Expr y) { return is_unary(op) ? unary(op, x) : binary(op, x, y); }),
        true};
  }

  Item change_type() {
    const Value x = any_exact().value;
    const DType to =
        random_.pick({Bool, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64});
    const Value result = ops::cast(to, x);
    return {is_float(to) ? ops::map(result, [](Expr v) { return clamp(v, -4, 4); }) : result, true};
  }

  Item choose() {
    const Item a = any();
    const Item b = partner(a.value, false);
    const Value condition = partner(input(Bool, a.value.shape()).value, true).value;
    return {ops::where(condition, a.value, b.value), a.exact && b.exact};
  }

  /// Computes with a shape as exporters do.
  Item use_shape() {
    const auto [x, exact] = any_with_axes();
    const Value sizes = ops::shape_of(x, I32);
    const Value rest =
        ops::reduce(Reducer::Product, ops::slice_axis(sizes, 0, 1, x.rank() - 1), {0}, true);
    if (random_.one_in(2))
      return {
          ops::reshape(x, builder_.sizes(ops::concat({ops::slice_axis(sizes, 0, 0, 1), rest}, 0))),
          exact};
    const Value y = tame(x);
    return {ops::map(y, ops::cast(y.dtype(), rest),
                     [](Expr v, Expr count) { return v / (count + 1); })};
  }

  // Steps that move elements.

  Item view() {
    const auto [x, exact] = any_with_axes();
    const int axis = random_.below(x.rank());
    Shape shape = x.shape();
    const int64_t size = shape[axis].as_int().value_or(0);
    switch (random_.below(7)) {
      case 0: return {ops::move_axis(x, axis, random_.below(x.rank())), exact};
      case 1: return {ops::reverse(x, {axis}), exact};
      case 2: {
        std::vector<ops::Slice> slices(x.rank());
        slices[axis] = {random_.pick<Expr>({Expr(), 1, -2}),
                        random_.pick<Expr>({Expr(), Expr(), -1}), random_.pick({1, 1, 2, -1})};
        return {ops::strided_slice(x, slices), exact};
      }
      case 3: {
        std::vector<Expr> repeats(x.rank(), 1);
        repeats[axis] = random_.between(2, 3);
        return {ops::tile(x, repeats), exact};
      }
      case 4:
        return {size > 0 ? ops::take(x, axis, random_.below(size)) : ops::unsqueeze(x, {axis}),
                exact};
      default: break;
    }
    const int64_t factor = std::gcd(size, random_.pick<int64_t>({2, 4, 6, 8}));
    if (size > 0 && factor > 1) {
      shape[axis] = size / factor;
      shape.insert(shape.begin() + axis + 1, factor);
    } else if (axis > 0) {
      shape[axis - 1] = shape[axis - 1] * shape[axis];
      shape.erase(shape.begin() + axis);
    }
    return {ops::reshape(x, shape), exact};
  }

  Item concatenate() {
    Item first = any_with_axes();
    const int axis = random_.below(first.value.rank());
    const bool stacked = random_.one_in(3);
    const int function = first.value.dtype() == F32 && random_.one_in(2) ? activation() : -1;
    std::vector<Value> parts = {first.value};
    for (int64_t more = random_.between(1, 4); more > 0; --more) {
      Shape shape = first.value.shape();
      if (!stacked && random_.one_in(2)) shape[axis] = random_.between(1, 9);
      parts.push_back(random_.one_in(4) ? first.value : input(first.value.dtype(), shape).value);
    }
    for (Value& part : parts) part = function < 0 ? part : activate(part, function);
    return {stacked ? ops::stack(parts, axis) : ops::concat(parts, axis),
            first.exact && function < 0};
  }

  Item pad() {
    const auto [x, exact] = any_with_axes();
    const int axis = random_.below(x.rank());
    std::vector<Expr> before(x.rank(), 0);
    std::vector<Expr> after(x.rank(), 0);
    before[axis] = random_.between(0, 2);
    after[axis] = random_.between(0, 3);
    using enum ops::PadMode;
    const bool can_fold = x.dim(axis).as_int().value_or(0) > 3;
    return {ops::pad(x, before, after,
                     can_fold ? random_.pick({Constant, Edge, Reflect, Wrap}) : Constant),
            exact};
  }

  Item gather() {
    Item table = any_with_axes();
    int axis = random_.below(table.value.rank());
    if (table.value.dim(axis).as_int().value_or(0) == 0 || random_.one_in(2)) {
      table = {weights({random_.between(1, 40), width()}, 1), true};
      axis = 0;
    }
    const Shape shape = random_.pick<Shape>({{batch_}, {batch_, 3}, {4}});
    const Value ids = ops::map(input(random_.pick({I32, I64}), shape).value,
                               [&](Expr id) { return id % table.value.dim(axis); });
    return {ops::gather(table.value, ids, axis, ops::NegativeIndices::FromEnd), table.exact};
  }

  // Steps that reduce.

  Item reduce() {
    const auto [x, exact] = any_with_axes();
    ops::Axes axes = {random_.below(x.rank())};
    if (axes[0] > 0 && random_.one_in(4)) axes.push_back(random_.below(axes[0]));
    const bool keep = random_.one_in(2);
    const bool filled = std::ranges::all_of(axes, [&, x = x](int64_t axis) {
      return x.dim(static_cast<int>(axis)).as_int().value_or(0) > 0;
    });
    if (filled && exact && x.dtype() != Bool && random_.one_in(5))
      return {ops::arg_extreme(Reducer::Max, x, axes[0], {}), true};
    if ((filled || !is_float(x.dtype())) && random_.one_in(2))
      return {ops::reduce(random_.pick({Reducer::Min, Reducer::Max}), x, axes, keep), exact};
    if (is_integer(x.dtype()))
      return {ops::reduce(random_.pick({Reducer::Sum, Reducer::Product}), x, axes, keep), true};
    if (filled) return {ops::mean(tame(x), axes, keep)};
    if (random_.one_in(4))
      return {activate(ops::cumulative(Reducer::Sum, tame(x), axes[0], false, false), 9)};
    return {ops::map(ops::reduce(Reducer::Sum, tame(x), axes, keep),
                     [](Expr sum) { return sum / 64; })};
  }

  Item normalize() {
    const Value x = any_rows();
    if (random_.one_in(2))
      return {ops::softmax(x, {random_.one_in(3) ? random_.below(x.rank()) : -1})};
    const Dims features = {*x.dim(-1).as_int()};
    return {ops::layer_norm(x, x.rank() - 1, weights(features, 1), weights(features, 1), 0.1)};
  }

  Value matrix(Expr rows, int64_t columns) {
    const int64_t depth = rows.value().as_int();
    const double scale = 1.5 / std::sqrt(depth);
    return random_.one_in(4) ? ops::transpose(weights({columns, depth}, scale), {1, 0})
                             : weights({depth, columns}, scale);
  }

  Value dense(Value x, int64_t units) {
    return ops::add(ops::matmul(x, matrix(x.dim(-1), units)), weights({units}, 0.5));
  }

  Value batch_norm(Value x) {
    const Dims channels = {*x.dim(-1).as_int()};
    const Value variance = ops::map(weights(channels, 0.5), [](Expr v) { return v + 1; });
    return ops::batch_norm(x, x.rank() - 1, weights(channels, 1), weights(channels, 1),
                           weights(channels, 1), variance, 1e-3);
  }

  Item dense_layer() {
    const Value y = dense(any_rows(), random_.one_in(6) ? 130 : width());
    if (random_.one_in(4)) pool_.push_back({y});
    return {random_.one_in(3) ? batch_norm(y) : y};
  }

  Item attention() {
    const Value x = any_rows();
    const int64_t units = random_.pick({5, 16});
    const Value query = dense(x, units);
    const Value key = dense(x, units);
    const Value scores =
        ops::map(ops::matmul(query, key, false, true), [](Expr v) { return v / 8; });
    return {ops::matmul(ops::softmax(scores, {-1}), dense(x, random_.pick({units, width()})))};
  }

  Item image_layer() {
    // Winograd's algorithm spreads a NaN over its tile.
    const bool wide = !with_nans_ && random_.one_in(3);
    Value x = any_rows();
    if (wide || x.rank() != 4 || x.dim(1).as_int().value_or(0) < 3 ||
        x.dim(2).as_int().value_or(0) < 3) {
      const Expr height = random_.one_in(4) ? symbol("T") : Expr(random_.between(3, 13));
      x = input(F32, {wide ? Expr(random_.between(1, 2)) : batch_, height, random_.between(3, 13),
                      wide ? 32 : random_.pick({1, 3, 4, 8})})
              .value;
    }
    const int64_t depth = *x.dim(3).as_int();
    const bool may_fail = !x.dim(1).is_const() || (with_nans_ && depth >= 32);
    const int64_t taps = with_nans_ && depth >= 32 ? 1 : (wide ? 3 : random_.between(1, 3));
    ops::Window window{.padding = may_fail || random_.one_in(2) ? ops::Padding::SameUpper
                                                                : ops::Padding::Explicit};
    if (!wide) window.strides = {random_.between(1, 2), random_.between(1, 2)};
    const double scale = 1.5 / static_cast<double>(taps);
    switch (wide ? 0 : random_.below(5)) {
      case 1:
        x = ops::depthwise_convolution(
            x, weights({taps, taps, depth, random_.pick({1, 1, 2})}, scale), window);
        break;
      case 2: return {ops::max_pool(x, {taps, taps}, window)};
      case 3: return {ops::average_pool(x, {taps, taps}, window)};
      default: {
        const int64_t groups = !wide && depth % 2 == 0 && random_.one_in(3) ? 2 : 1;
        const int64_t out = wide ? random_.pick({32, 35}) : groups * random_.pick({1, 3, 8, 16});
        x = ops::convolution(
            x, weights({taps, taps, depth / groups, out}, scale / std::sqrt(depth)), window);
      }
    }
    return {activate(random_.one_in(2) ? batch_norm(x) : x, activation())};
  }

  /// Small networks side by side, over one tensor or over its slices.
  Item towers() {
    const Value x = any_rows();
    const int64_t slices = x.rank() > 2 ? x.dim(1).as_int().value_or(0) : 0;
    const bool sliced = slices >= 2 && slices <= 6;
    const Dims units = {random_.pick<int64_t>({16, width()}), width()};
    const int kind = activation();
    std::vector<Value> results;
    for (int64_t tower = sliced ? slices : random_.between(2, 5); tower-- > 0;) {
      const Value hidden = activate(dense(sliced ? ops::take(x, 1, tower) : x, units[0]),
                                    random_.one_in(12) ? activation() : kind);
      if (random_.one_in(12)) pool_.push_back({hidden});
      results.push_back(dense(hidden, units[1]));
    }
    return {random_.one_in(2) ? ops::concat(results, -1) : ops::stack(results, 1)};
  }

  /// An unrolled stack of gated layers.
  Item recurrence() {
    const int64_t steps = random_.between(2, 5);
    std::vector<Value> sequence =
        ops::unstack(input(F32, {batch_, steps, width()}).value, 1, steps);
    for (int64_t layers = random_.between(1, 2); layers > 0; --layers) {
      const int64_t units = random_.pick({7, 16});
      const Expr depth = sequence[0].dim(-1);
      const std::vector<Value> w = {matrix(depth, units), matrix(units, units),
                                    matrix(depth, units), matrix(units, units)};
      Value state = ops::fill(builder_, {batch_, units}, constant(F32, 0));
      for (Value& x : sequence) {
        const auto gate = [&](int first) {
          return ops::add(ops::matmul(x, w[first]), ops::matmul(state, w[first + 1]));
        };
        x = state = ops::multiply(activate(gate(0), 1), activate(gate(2), 2));
      }
    }
    return {random_.one_in(2) ? sequence.back() : ops::stack(sequence, 1)};
  }

  Random random_;
  bool with_nans_;
  Builder builder_;
  Expr batch_;
  std::vector<Item> pool_;
};

}  // namespace

RandomModel random_model(uint64_t seed) { return Generator(seed).generate(); }

std::string brief_text(const Graph& graph) {
  return print_graph(graph, {.max_elements = 8, .origins = false});
}

}  // namespace tw::test
