// The domain ai.onnx.ml, which scikit-learn, XGBoost and LightGBM are exported to.

#include "import/onnx/operators/classical.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/strings.h"
#include "import/onnx/operators/common.h"
#include "import/onnx/operators/trees.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/reduction.h"
#include "ops/search.h"
#include "ops/text.h"

namespace tw::onnx {
namespace {

/// In the order of TreeEnsemble's numbers.
enum class PostTransform : uint8_t { None, Softmax, Logistic, SoftmaxZero, Probit };

Value list_of(Call& call, DType dtype, const std::vector<double>& numbers) {
  return call.builder().constant(Tensor::of_floats(dtype, {std::ssize(numbers)}, numbers));
}

/// An attribute with one number for all features or targets, or one for each.
Value per_column(Call& call, std::string_view name, double fallback) {
  const std::vector<double> numbers = call.reals(name);
  return list_of(call, DType::F32, numbers.empty() ? std::vector{fallback} : numbers);
}

PostTransform post_transform(Call& call) {
  return call.choice<PostTransform>("post_transform", {{"NONE", PostTransform::None},
                                                       {"SOFTMAX", PostTransform::Softmax},
                                                       {"LOGISTIC", PostTransform::Logistic},
                                                       {"SOFTMAX_ZERO", PostTransform::SoftmaxZero},
                                                       {"PROBIT", PostTransform::Probit}});
}

/// By Winitzki's approximation of the inverse error function, as ONNX's reference has it.
Expr probit(Expr probability) {
  constexpr double kShape = 0.147;
  const Expr x = probability * 2 - 1;
  const Expr logarithm = unary(Op::Log1p, -(x * x));
  const Expr v = 2 / (3.14159 * kShape) + logarithm * 0.5;
  const Expr root = sqrt(v * v - logarithm / kShape);
  // Both are `root - v`, which would cancel near a probability of one half.
  const Expr magnitude = sqrt(2 * select(gt(v, 0), -logarithm / kShape / (root + v), root - v));
  return select(lt(x, 0), -magnitude, magnitude);
}

Value with_transform(PostTransform transform, Value scores) {
  switch (transform) {
    case PostTransform::None: return scores;
    case PostTransform::Softmax: return ops::softmax(scores, {1});
    case PostTransform::Logistic: return ops::map(scores, &ops::sigmoid);
    case PostTransform::Probit: return ops::map(scores, &probit);
    case PostTransform::SoftmaxZero: break;
  }
  // Scores of zero take no share.
  const auto without_zeros = [](Expr x) { return select(le(abs(x), 1e-7), -HUGE_VAL, x); };
  return ops::softmax(ops::map(scores, without_zeros), {1});
}

}  // namespace

Value samples(Call& call) {
  const Value x = call.numbers(0);
  const Value rows = x.rank() == 1 ? ops::unsqueeze(x, {0}) : x;
  ops::expect_rank(rows, 2, "the input");
  return rows;
}

Value listed_names(Call& call, std::string_view ints_name, std::string_view strings_name) {
  const Dims ints = call.ints(ints_name);
  const std::vector<std::string_view> strings = call.texts(strings_name);
  if (ints.empty() == strings.empty())
    call.reject(cat("it needs either ", ints_name, " or ", strings_name));
  return call.builder().constant(ints.empty()
                                     ? string_tensor({std::ssize(strings)}, strings)
                                     : Tensor::of_ints(DType::I64, {std::ssize(ints)}, ints));
}

Value transformed(Call& call, Value scores) { return with_transform(post_transform(call), scores); }

namespace {

Values label_and_scores(Call& call, Value labels, Value scores) {
  call.builder().same_size(labels.dim(0), scores.dim(1), "there must be a score for each label");
  const Value best = ops::arg_extreme(Reducer::Max, scores, 1, {});
  return {ops::gather(labels, best, 0, ops::NegativeIndices::Refuse), transformed(call, scores)};
}

Value scaler(Call& call) {
  const Value centred =
      ops::subtract(ops::cast(DType::F32, call.numbers(0)), per_column(call, "offset", 0));
  return ops::multiply(centred, per_column(call, "scale", 1));
}

Value normalizer(Call& call) {
  const Value x = ops::cast(DType::F32, call.numbers(0));
  const int power = call.choice<int>("norm", {{"MAX", 0}, {"L1", 1}, {"L2", 2}});
  const Value terms = ops::map(x, [&](Expr a) {
    return power == 0 ? a : power == 1 ? abs(a) : a * a;
  });
  const Value total = ops::reduce(power == 0 ? Reducer::Max : Reducer::Sum, terms, {-1}, true);
  return ops::map(x, total, [&](Expr a, Expr b) {
    return select(eq(b, 0), a, a / (power == 2 ? sqrt(b) : b));
  });
}

Value binarizer(Call& call) {
  const double threshold = call.real("threshold", 0);
  return ops::map(call.floats(0), [&](Expr x) { return cast(x.dtype(), gt(x, threshold)); });
}

Value integer_imputer(Call& call) {
  const Dims imputed = call.ints("imputed_value_int64s");
  const Expr missing = int_constant(DType::I64, call.integer("replaced_value_int64", 0));
  call.ignore({"replaced_value_float"});
  const Value x = call.integers(0);
  const Tensor others = Tensor::of_ints(x.dtype(), {std::ssize(imputed)}, imputed);
  return ops::map(x, call.builder().constant(others), [&](Expr a, Expr other) {
    return select(eq(cast(DType::I64, a), missing), other, a);
  });
}

Value imputer(Call& call) {
  if (is_integer(call.input(0).dtype())) return integer_imputer(call);
  const Value x = call.floats(0);
  const double missing = call.real("replaced_value_float", 0);
  call.ignore({"replaced_value_int64"});
  return ops::map(x, list_of(call, x.dtype(), call.reals("imputed_value_floats")),
                  [&](Expr a, Expr other) {
                    return select(std::isnan(missing) ? ops::is_nan(a) : eq(a, missing), other, a);
                  });
}

Value feature_extractor(Call& call) {
  const Value x = call.input(0);
  return ops::gather(x.rank() == 1 ? ops::unsqueeze(x, {0}) : x,
                     ops::reshape(call.integers(1), {-1}), -1, ops::NegativeIndices::Refuse);
}

Value one_hot_encoder(Call& call) {
  Builder& builder = call.builder();
  Value categories = listed_names(call, "cats_int64s", "cats_strings");
  const bool are_texts = categories.dtype() == DType::String;
  Value x = are_texts ? call.input(0) : ops::cast(DType::I64, call.numbers(0));
  const bool allows_unknown = call.flag("zeros", true);
  if (are_texts || !allows_unknown) {
    const Tensor keys = builder.static_tensor(categories, "the categories");
    const Value positions = ops::find_keys(keys, x);
    x = allows_unknown ? positions
                       : builder.add(LibraryCall{.function = "expect_categories"}, {x, positions},
                                     {positions.type()})[0];
    Dims numbers(keys.size());
    std::iota(numbers.begin(), numbers.end(), 0);
    categories = builder.constant(Tensor::of_ints(DType::I64, keys.dims(), numbers));
  }
  return ops::cast(DType::F32, ops::equal(ops::unsqueeze(x, {-1}), categories));
}

Value linear_scores(Call& call) {
  const Value x = ops::cast(DType::F32, samples(call));
  const int64_t features = call.builder().static_size(x.dim(1), "the number of features");
  const Value weights =
      ops::reshape(list_of(call, DType::F32, call.reals("coefficients")), {-1, features});
  return ops::add(ops::matmul(x, weights, false, true), per_column(call, "intercepts", 0));
}

Value linear_regressor(Call& call) {
  const Value scores = linear_scores(call);
  call.builder().same_size(scores.dim(1), call.integer("targets", 1),
                           "there must be coefficients for each target");
  return transformed(call, scores);
}

Values linear_classifier(Call& call) {
  call.ignore({"multi_class"});  // It says how the model was trained.
  return label_and_scores(call, listed_names(call, "classlabels_ints", "classlabels_strings"),
                          linear_scores(call));
}

Value tree_regressor(Call& call) {
  return transformed(call,
                     listed_tree_scores(call, samples(call), "target", call.integer("n_targets")));
}

Value tree_ensemble(Call& call) {
  const int64_t transform = call.integer("post_transform", 0);
  if (transform < 0 || transform > static_cast<int>(PostTransform::Probit))
    call.unsupported(cat("post_transform=", transform));
  const Value x = call.floats(0);
  const DType working = x.dtype() == DType::F64 ? DType::F64 : DType::F32;
  return ops::cast(x.dtype(), with_transform(static_cast<PostTransform>(transform),
                                             ops::cast(working, tree_ensemble_scores(call, x))));
}

Values tree_classifier(Call& call) {
  const Value labels = listed_names(call, "classlabels_int64s", "classlabels_strings");
  const Dims voted = call.ints("class_ids");
  const bool has_one_score =
      labels.dim(0) == 2 && std::ranges::count(voted, 0) == std::ssize(voted);
  const Value scores = listed_tree_scores(call, samples(call), "class",
                                          has_one_score ? 1 : labels.dim(0).as_int().value());
  if (!has_one_score) return label_and_scores(call, labels, scores);

  // That score is the second class's: a probability, or else a margin.
  if (scores.dim(1) != 1 || post_transform(call) == PostTransform::Softmax)
    call.unsupported("two base values, or SOFTMAX, with one score for two classes");
  const bool is_probability =
      post_transform(call) == PostTransform::None &&
      std::ranges::all_of(reals_or_tensor(call, "class_weights"), [](double w) { return w >= 0; });
  return label_and_scores(call, labels,
                          call.builder().compute({scores.dim(0), 2}, [&](const Indices& i) {
                            const Expr score = scores(i[0], 0);
                            return select(eq(i[1], 1), score, is_probability ? 1 - score : -score);
                          }));
}

/// A list of maps is no tensor, so the result stays a row a sample, in the order of the labels.
Value zip_map(Call& call) {
  call.ignore({"classlabels_int64s", "classlabels_strings"});
  return call.floats(0);
}

}  // namespace

OperatorTable classical_operators() {
  return {
      {"ai.onnx.ml.ArrayFeatureExtractor", feature_extractor},
      {"ai.onnx.ml.Binarizer", binarizer},
      {"ai.onnx.ml.Imputer", imputer},
      {"ai.onnx.ml.LinearClassifier", linear_classifier},
      {"ai.onnx.ml.LinearRegressor", linear_regressor},
      {"ai.onnx.ml.Normalizer", normalizer},
      {"ai.onnx.ml.OneHotEncoder", one_hot_encoder},
      {"ai.onnx.ml.Scaler", scaler},
      {"ai.onnx.ml.TreeEnsemble", tree_ensemble},
      {"ai.onnx.ml.TreeEnsembleClassifier", tree_classifier},
      {"ai.onnx.ml.TreeEnsembleRegressor", tree_regressor},
      {"ai.onnx.ml.ZipMap", zip_map},
  };
}

}  // namespace tw::onnx
