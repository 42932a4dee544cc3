// The ops of ai.onnx.ml that scikit-learn's preprocessing, linear models and networks become. The graph has no strings
// and no maps, so a class with a name is given by its position, and a map of scores as an array.

#include <cmath>

#include "formats/onnx/read/table.h"
#include "tensor/cast.h"

namespace transom::onnx {
namespace {

Value vector_of(Builder& b, DType dtype, const std::vector<double>& numbers) {
  return b.constant(tensor_of(dtype, {std::ssize(numbers)}, numbers));
}

Value vector_of(Builder& b, const Ints& numbers) {
  return b.constant(integer_tensor(DType::i64, {std::ssize(numbers)}, numbers));
}

/// [examples, features] in float32.
Value examples_of(OnnxNode& n) {
  check(n.input(0).rank() <= 2, "needs rows of features, got {}", n.input(0).type());
  return n.b.cast(n.b.reshape(n.input(0), n.input(0).shape().padded_to(2)), DType::f32);
}

Results scaler(OnnxNode& n) {
  Value x = precise(n.b, n.input(0));
  if (n.has("offset")) x = n.b.sub(x, vector_of(n.b, x.dtype(), n.reals("offset")));
  if (n.has("scale")) x = n.b.mul(x, vector_of(n.b, x.dtype(), n.reals("scale")));
  return n.b.cast(x, DType::f32);
}

/// A row of zeros stays.
Results normalizer(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = examples_of(n);
  const size_t kind = n.choice("norm", {"MAX", "L1", "L2"});
  const Value norm = kind == 0   ? b.reduce(ReduceFn::max, x, {1})
                     : kind == 1 ? b.reduce(ReduceFn::sum, b.abs(x), {1})
                                 : b.sqrt(b.reduce(ReduceFn::sum, b.mul(x, x), {1}));
  return b.reshape(b.div(x, b.select(b.equal(norm, 0), 1, norm)), n.input(0).shape());
}

Results binarizer(OnnxNode& n) { return n.b.cast(n.b.greater(n.input(0), n.real("threshold", 0)), n.input(0).dtype()); }

Results imputer(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = n.input(0);
  const double real = n.real("replaced_value_float", 0);
  const int64_t whole = n.integer("replaced_value_int64", 0);
  if (is_integer(x.dtype()))
    return b.select(b.equal(x, whole), b.cast(vector_of(b, n.integers("imputed_value_int64s")), x.dtype()), x);
  const Value is_missing = std::isnan(real) ? b.unary(UnaryFn::is_nan, x) : b.equal(x, real);
  return b.select(is_missing, vector_of(b, x.dtype(), n.reals("imputed_value_floats")), x);
}

Results array_feature_extractor(OnnxNode& n) {
  const Value x = n.b.reshape(n.input(0), n.input(0).shape().padded_to(2));
  return n.b.gather(x, n.b.flatten(n.input(1)), x.rank() - 1);
}

Results one_hot_encoder(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = b.cast(n.input(0), DType::i64);
  const Value hot = b.equal(b.unsqueeze(x, x.rank()), vector_of(b, n.integers("cats_int64s")));
  if (!n.flag("zeros", true)) {
    const Dim found = b.to_sizes(b.reduce(ReduceFn::sum, b.flatten(b.cast(hot, DType::i64)), {0}), kAnySize)[0];
    b.require(equal(found, x.shape().product()), "each value is one of the categories");
  }
  return b.cast(hot, DType::f32);
}

Results feature_vectorizer(OnnxNode& n) {
  Builder& b = n.b;
  const Ints widths = n.integers("inputdimensions");
  Values parts = n.inputs();
  check(parts.size() == widths.size(), "has {} inputs and {} widths", parts.size(), widths.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    const Shape shape = parts[i].shape().padded_to(2);
    const Value rows = b.reshape(b.cast(parts[i], DType::f32), {shape[0], shape.from(1).product()});
    parts[i] = b.pad_axis(rows, 1, 0, widths[i] - rows.dim(1));
  }
  return b.concat(parts, 1);
}

Value linear_scores(OnnxNode& n, int64_t count) {
  const Value x = examples_of(n);
  const std::vector<double> intercepts = n.reals("intercepts");
  Values operands{x, n.b.reshape(vector_of(n.b, DType::f32, n.reals("coefficients")), {count, x.dim(1)})};
  if (!intercepts.empty()) operands.push_back(vector_of(n.b, DType::f32, intercepts));
  return n.b.build(Linear{}, operands);
}

Value transformed(OnnxNode& n, Value scores) {
  const size_t kind = n.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC"});
  return kind == 0 ? scores : kind == 1 ? n.b.build(Softmax{1}, {scores}) : n.b.unary(UnaryFn::sigmoid, scores);
}

Results linear_classifier(OnnxNode& n) {
  Builder& b = n.b;
  n.ignore("multi_class");  // It says how the model was trained.
  const std::vector<std::string_view> names = n.texts("classlabels_strings");
  const Ints labels = names.empty() ? n.integers("classlabels_ints") : axis_range(0, std::ssize(names));
  check(n.reals("intercepts").size() == labels.size(), "needs an intercept for each of its {} classes", labels.size());
  if (!names.empty())
    n.model.warnings.push_back(fmt::format("A class is given by its position among: {}.", join(names)));
  const Value scores = linear_scores(n, std::ssize(labels));
  return Values{b.gather(vector_of(b, labels), b.flatten(b.build(ArgExtreme{1, true}, {scores})), 0),
                transformed(n, scores)};
}

Results zip_map(OnnxNode& n) {
  const std::string classes =
      n.has("classlabels_strings") ? join(n.texts("classlabels_strings")) : join(n.integers("classlabels_int64s"));
  n.model.warnings.push_back(
      fmt::format("A map of scores is an array here, in the order of the classes: {}.", classes));
  return n.input(0);
}

constexpr OnnxOp kOps[] = {
    {"ai.onnx.ml.Scaler", scaler},
    {"ai.onnx.ml.Normalizer", normalizer},
    {"ai.onnx.ml.Binarizer", binarizer},
    {"ai.onnx.ml.Imputer", imputer},
    {"ai.onnx.ml.ArrayFeatureExtractor", array_feature_extractor},
    {"ai.onnx.ml.OneHotEncoder", one_hot_encoder},
    {"ai.onnx.ml.FeatureVectorizer", feature_vectorizer},
    {"ai.onnx.ml.LinearRegressor",
     [](OnnxNode& n) -> Results { return transformed(n, linear_scores(n, n.integer("targets", 1))); }},
    {"ai.onnx.ml.LinearClassifier", linear_classifier},
    {"ai.onnx.ml.ZipMap", zip_map},
};

}  // namespace

Family ml_ops() { return kOps; }

}  // namespace transom::onnx
