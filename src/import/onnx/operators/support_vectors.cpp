// Support vector machines as LIBSVM lays them out, and the distances that other kernel methods use.

#include <algorithm>
#include <numeric>

#include "import/onnx/operators/classical.h"
#include "import/onnx/operators/common.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/reduction.h"

namespace tw::onnx {
namespace {

enum class SvmKernel : uint8_t { Linear, Polynomial, Radial, Sigmoid };

/// An attribute as a float32 matrix with this many rows.
Value matrix_attribute(Call& call, std::string_view name, int64_t rows) {
  const std::vector<double> numbers = call.reals(name);
  if (rows < 1 || numbers.empty() || std::ssize(numbers) % rows != 0)
    call.reject(cat("the ", numbers.size(), " numbers of ", name, " do not make ", rows, " rows"));
  return call.builder().constant(
      Tensor::of_floats(DType::F32, {rows, std::ssize(numbers) / rows}, numbers));
}

/// From differences, since `|a|^2 - 2ab + |b|^2` cancels for points that are close.
Value squared_distances(Value a, Value b) {
  Builder& builder = a.builder();
  const Expr features =
      builder.same_size(a.dim(1), b.dim(1), "the points differ in their features");
  return builder.reduce(Reducer::Sum, {a.dim(0), b.dim(0)}, {features},
                        [&](const Indices& i, const Indices& k) {
                          const Expr difference = a(i[0], k[0]) - b(i[1], k[0]);
                          return difference * difference;
                        });
}

Value float_samples(Call& call) { return ops::cast(DType::F32, samples(call)); }

/// [samples, vectors].
Value kernel_values(Call& call, int64_t vector_count) {
  const auto kernel = call.choice<SvmKernel>("kernel_type", {{"LINEAR", SvmKernel::Linear},
                                                             {"POLY", SvmKernel::Polynomial},
                                                             {"RBF", SvmKernel::Radial},
                                                             {"SIGMOID", SvmKernel::Sigmoid}});
  std::vector<double> parameters = call.reals("kernel_params");
  if (parameters.empty()) parameters.resize(3);
  if (parameters.size() != 3) call.reject("kernel_params must be gamma, coef0 and the degree");
  const double gamma = parameters[0];
  const Value x = float_samples(call);
  const Value vectors = matrix_attribute(call, "support_vectors", vector_count);
  if (kernel == SvmKernel::Radial)
    return ops::map(squared_distances(x, vectors), [&](Expr d) { return exp(d * -gamma); });
  const Value products = ops::matmul(x, vectors, false, true);
  if (kernel == SvmKernel::Linear) return products;
  return ops::map(products, [&](Expr product) {
    const Expr shifted = product * gamma + parameters[1];
    return kernel == SvmKernel::Sigmoid ? tanh(shifted) : pow(shifted, parameters[2]);
  });
}

/// [samples, `count`] from `terms`, a row of coefficients for each score, and one offset.
Value weighted_scores(Call& call, Value terms, int64_t count) {
  const std::vector<double> rho = call.reals("rho");
  if (rho.empty()) call.reject("rho is empty");
  return ops::map(ops::matmul(terms, matrix_attribute(call, "coefficients", count), false, true),
                  [&](Expr sum) { return sum + rho[0]; });
}

/// A model with no support vectors has its weights as its coefficients.
Value linear_svm_scores(Call& call, int64_t count) {
  call.ignore({"kernel_type", "kernel_params", "support_vectors"});
  return weighted_scores(call, float_samples(call), count);
}

Value svm_regressor(Call& call) {
  (void)call.choice<bool>("post_transform", {{"NONE", true}});
  const int64_t vector_count = call.integer("n_supports", 0);
  const Value scores = vector_count > 0
                           ? weighted_scores(call, kernel_values(call, vector_count), 1)
                           : linear_svm_scores(call, 1);
  if (!call.flag("one_class")) return scores;
  return ops::map(scores, [](Expr score) { return cast(DType::F32, gt(score, 0)) * 2 - 1; });
}

/// One class against another, for each pair `i < j` in order. A class's *rivals* are the others.
class ClassPairs {
 public:
  explicit ClassPairs(int64_t classes)
      : classes_(classes), pair_of_rival_(classes * (classes - 1)) {
    for (int64_t i = 0; i < classes; ++i) {
      for (int64_t j = i + 1; j < classes; ++j) {
        firsts_.push_back(i * (classes - 1) + j - 1);
        seconds_.push_back(j * (classes - 1) + i);
        pair_of_rival_[firsts_.back()] = pair_of_rival_[seconds_.back()] = count() - 1;
      }
    }
  }

  [[nodiscard]] int64_t count() const { return std::ssize(firsts_); }

  /// From [samples, classes * rivals] to [samples, pairs]: the sum of the two sides' shares.
  [[nodiscard]] Value sum_sides(Value shares) const {
    return ops::add(columns(shares, {count()}, firsts_), columns(shares, {count()}, seconds_));
  }

  /// [samples, classes]. A positive score is a vote for the first of its pair.
  [[nodiscard]] Value votes(Value scores) const {
    const Value by_rival = columns(scores, {classes_, classes_ - 1}, pair_of_rival_);
    return scores.builder().reduce(Reducer::Sum, {scores.dim(0), classes_}, {classes_ - 1},
                                   [&](const Indices& i, const Indices& k) {
                                     const Expr first_wins = gt(by_rival(i[0], i[1], k[0]), 0);
                                     return cast(DType::I32, first_wins ^ lt(k[0], i[1]));
                                   });
  }

 private:
  static Value columns(Value x, Dims dims, const Dims& numbers) {
    return ops::gather(x,
                       x.builder().constant(Tensor::of_ints(DType::I32, std::move(dims), numbers)),
                       1, ops::NegativeIndices::Refuse);
  }

  int64_t classes_;
  Dims firsts_;
  Dims seconds_;
  Dims pair_of_rival_;
};

Value for_each_pair(Call& call, std::string_view name, const ClassPairs& pairs) {
  const Value numbers = matrix_attribute(call, name, 1);
  if (numbers.dim(1) != pairs.count())
    call.reject(cat(name, " needs a number for each pair of classes"));
  return numbers;
}

/// Each class's vectors have a row of coefficients for each of its rivals.
Value pair_scores(Call& call, const Dims& vectors_per_class, const ClassPairs& pairs) {
  const int64_t total = std::reduce(vectors_per_class.begin(), vectors_per_class.end());
  const std::vector<Expr> sizes(vectors_per_class.begin(), vectors_per_class.end());
  const Values kernels = ops::split(kernel_values(call, total), 1, sizes);
  const Values coefficients =
      ops::split(matrix_attribute(call, "coefficients", std::ssize(sizes) - 1), 1, sizes);
  Values shares;
  for (size_t k = 0; k < sizes.size(); ++k)
    shares.push_back(ops::matmul(kernels[k], coefficients[k], false, true));
  return ops::add(pairs.sum_sides(ops::concat(shares, 1)), for_each_pair(call, "rho", pairs));
}

/// Platt's scaling of each pair's score, and then their coupling.
Value class_probabilities(Call& call, Value scores, const ClassPairs& pairs, int64_t classes) {
  constexpr float kLeast = 1e-7F;  // LIBSVM's.
  const Value pairwise =
      ops::map(scores, for_each_pair(call, "prob_a", pairs), for_each_pair(call, "prob_b", pairs),
               [](Expr score, Expr a, Expr b) {
                 return clamp(ops::sigmoid(-(score * a + b)), kLeast, 1 - kLeast);
               });
  return call.builder().add(LibraryCall{.function = "couple_probabilities", .ints = {classes}},
                            {pairwise}, {{DType::F32, {scores.dim(0), classes}}})[0];
}

/// As in ONNX Runtime, the second of two classes also wins if the best score is high enough.
Value linear_winners(Call& call, Value scores) {
  const Value best = ops::arg_extreme(Reducer::Max, scores, 1, {});
  if (scores.dim(1) != 2 || !call.reals("prob_a").empty()) return best;
  const bool is_probability =
      std::ranges::all_of(call.reals("coefficients"), [](double w) { return w >= 0; });
  return call.builder().compute(best.shape(), [&](const Indices& i) {
    const Expr top = max(scores(i[0], 0), scores(i[0], 1));
    return select(is_probability ? ge(top, 0.5) : gt(top, 0), int_constant(DType::I64, 1), best(i));
  });
}

Values svm_classifier(Call& call) {
  const Value labels = listed_names(call, "classlabels_ints", "classlabels_strings");
  const int64_t classes = labels.dim(0).as_int().value_or(0);
  const auto labels_of = [&](Value winners) {
    return ops::gather(labels, winners, 0, ops::NegativeIndices::Refuse);
  };
  const Dims vectors_per_class = call.ints("vectors_per_class");
  call.ignore({"prob_a", "prob_b"});
  if (std::ranges::count(vectors_per_class, 0) == std::ssize(vectors_per_class)) {
    const Value scores = linear_svm_scores(call, classes);
    return {labels_of(linear_winners(call, scores)), transformed(call, scores)};
  }
  if (classes < 2 || std::ssize(vectors_per_class) != classes ||
      std::ranges::min(vectors_per_class) < 0 || std::ranges::max(vectors_per_class) > INT32_MAX ||
      std::ssize(call.reals("rho")) != classes * (classes - 1) / 2)
    call.reject("it needs a count of vectors for each class, and a rho for each pair of them");

  const ClassPairs pairs(classes);
  const Value scores = pair_scores(call, vectors_per_class, pairs);
  const Value winners = labels_of(ops::arg_extreme(Reducer::Max, pairs.votes(scores), 1, {}));
  if (!call.reals("prob_a").empty())
    return {winners, transformed(call, class_probabilities(call, scores, pairs, classes))};
  if (classes > 2) return {winners, transformed(call, scores)};
  // ONNX Runtime takes a score that asks for a transform to be a probability already.
  const bool is_margin = call.choice<bool>(
      "post_transform", {{"NONE", true}, {"LOGISTIC", false}, {"SOFTMAX", false}});
  const Value other = ops::map(scores, [&](Expr score) { return is_margin ? -score : 1 - score; });
  return {winners, ops::concat({other, scores}, 1)};
}

Value distances(Call& call) {
  const bool is_squared =
      call.choice<bool>("metric", {{"sqeuclidean", true}, {"euclidean", false}});
  for (const int position : {0, 1}) ops::expect_rank(call.floats(position), 2, "the points");
  ops::expect_same_dtype(call.input(0), call.input(1));
  const Value squares = squared_distances(call.input(0), call.input(1));
  return is_squared ? squares : ops::unary(Op::Sqrt, squares);
}

}  // namespace

OperatorTable support_vector_operators() {
  return {
      {"ai.onnx.ml.SVMClassifier", svm_classifier},
      {"ai.onnx.ml.SVMRegressor", svm_regressor},
      {"com.microsoft.CDist", distances},
  };
}

}  // namespace tw::onnx
