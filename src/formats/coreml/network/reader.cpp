#include "formats/coreml/network/reader.h"

#include <algorithm>
#include <set>

#include "compose/loops.h"
#include "compose/training.h"
#include "formats/coreml/network/layer.h"
#include "formats/coreml/network/rules.h"
#include "formats/coreml/rules/names.h"
#include "formats/coreml/traits.h"
#include "import/size_record.h"
#include "import/source_ops.h"
#include "tensor/cast.h"

namespace transom::coreml::nn {
namespace {

const std::map<std::string_view, LayerReader>& layer_readers() {
  static const auto readers = index_by_name({elementwise_layers(), image_layers(), indexing_layers(), layout_layers(),
                                             random_layers(), recurrent_layers(), weighted_layers()});
  return readers;
}

using Names = std::vector<std::string_view>;

std::set<std::string_view> made_by(const Message& network) {
  std::set<std::string_view> names;
  for_each_layer(network, [&](const Message& layer) {
    for (const std::string_view name : layer.texts("output")) names.insert(name);
  });
  return names;
}

/// The blobs that a network sees. A `copy` layer may give one a new value, which is how branches and loops have
/// results.
class Blobs {
 public:
  Blobs(Builder& b, std::vector<Violation>& violations) : b_(b), violations_(violations) {}

  void define(std::string_view name, Value value) {
    // Arithmetic on sizes is folded layer by layer, so that no long chain of it has to be followed later.
    if (const std::optional<Shape> sizes = constant_of(value) == nullptr ? known_sizes(value) : std::nullopt)
      value = b_.sizes(*sizes);
    values_[name] = b_.reshape(b_.cast(value, DType::f32), value.shape().padded_to(1));
    b_.offer_label(values_[name], std::string(name));
    if (b_.training() != nullptr) values_[name] = b_.training()->named(std::string(name), values_[name]);
  }

  Values look_up(const Names& names) const {
    Values values;
    for (const std::string_view name : names) {
      values.push_back(find(name));
      check(static_cast<bool>(values.back()), "\"{}\" is used before it is defined", name);
    }
    return values;
  }

  void read(const Message& network) {
    for (const Message& layer : network.messages("layers")) {
      const auto location = std::make_shared<const Location>(location_of(layer));
      b_.set_location(location);
      with_context([&] { return location->str(); }, [&] { read_layer(layer); });
    }
  }

 private:
  Value find(std::string_view name) const {
    const auto found = values_.find(name);
    return found != values_.end() ? found->second : outer_ != nullptr ? outer_->find(name) : Value();
  }

  void define_all(const Names& names, const Values& values) {
    check(names.size() <= values.size(), "gives {} results, and the file lists {}", values.size(), names.size());
    for (size_t i = 0; i < names.size(); ++i) define(names[i], values[i]);
  }

  Blobs nested() const {
    Blobs inner(b_, violations_);
    inner.outer_ = this;
    return inner;
  }

  void read_layer(const Message& layer) {
    const Values inputs = look_up(layer.texts("input"));
    if (const std::optional<Violation> violation = check_shapes(layer, inputs)) {
      violations_.push_back(*violation);
      fail("a device cannot run this layer");
    }
    const Names outputs = layer.texts("output");
    const Layer call(b_, layer.message(kind_of(layer)), inputs, outputs.size());
    if (layer.has("branch")) return read_branch(call);
    if (layer.has("loop")) return read_loop(call);
    define_all(outputs, layer_readers().at(call.name())(call));
  }

  void read_branch(const Layer& l) {
    // The branch that is never taken need not be valid for these shapes.
    if (const std::optional<Shape> known = known_sizes(l.x()); known && known->rank() == 1 && known->is_constant())
      return read(l.message(known->front() != 0 ? "ifBranch" : "elseBranch"));
    const std::set<std::string_view> when_true = made_by(l.message("ifBranch"));
    const std::set<std::string_view> when_false = made_by(l.message("elseBranch"));
    Names results;
    std::ranges::set_union(when_true, when_false, std::back_inserter(results));
    std::erase_if(results, [&](std::string_view name) {
      return !find(name) && !(when_true.contains(name) && when_false.contains(name));
    });
    const auto run = [&](std::string_view field) {
      Blobs inner = nested();
      inner.read(l.message(field));
      return inner.look_up(results);
    };
    define_all(results,
               b_.if_else(
                   b_.cast(l.x(), DType::boolean), [&] { return run("ifBranch"); }, [&] { return run("elseBranch"); }));
  }

  /// The condition's network runs before the first step and after each. The last carried value counts the steps.
  void read_loop(const Layer& l) {
    const Message condition = l.message("conditionNetwork");
    const Message body = l.message("bodyNetwork");
    const bool has_condition = l.has("conditionNetwork");
    const bool is_counted = !has_condition || l.has_input(0) || l.flag("maxLoopIterations");
    const Value most = l.has_input(0) ? b_.cast(l.x(), DType::i64) : b_.sizes({l.integer("maxLoopIterations")});
    read(condition);

    Names carried;
    std::ranges::set_union(made_by(condition), made_by(body), std::back_inserter(carried));
    std::erase_if(carried, [&](std::string_view name) { return !find(name); });
    const auto entered = [&](const Values& now) {
      Blobs inner = nested();
      inner.define_all(carried, now);
      return inner;
    };
    const auto test = [&](const Values& now) {
      const Value below = b_.less(now.back(), most);
      if (!has_condition) return below;
      const Value holds = b_.cast(entered(now).look_up({l.text("conditionVar")})[0], DType::boolean);
      return is_counted ? b_.logical_and(holds, below) : holds;
    };
    const auto step = [&](const Values& now) {
      Blobs inner = entered(now);
      inner.read(body);
      inner.read(condition);
      Values next = inner.look_up(carried);
      next.push_back(b_.add(now.back(), 1));
      return next;
    };
    Values initial = look_up(carried);
    initial.push_back(b_.sizes({0}));
    define_all(carried, compose::varying_loop(b_, initial, test, step));
  }

  Builder& b_;
  std::vector<Violation>& violations_;
  const Blobs* outer_ = nullptr;
  std::map<std::string_view, Value> values_;
};

Value preprocessed(Builder& b, const Message& step, const Feature& image, Value x) {
  if (step.has("meanImage")) {
    const std::vector<float> mean = step.message("meanImage").reals("meanImage");
    return b.sub(x, b.constant(tensor_from(DType::f32, x.shape().from(1).values(), mean)));
  }
  const Message scaler = step.message("scaler");
  std::vector<double> biases{scaler.real("redBias"), scaler.real("greenBias"), scaler.real("blueBias")};
  if (image.kind == FeatureKind::bgr_image) std::ranges::reverse(biases);
  if (image.kind == FeatureKind::gray_image) biases = {scaler.real("grayBias")};
  const Ints shape{std::ssize(biases), 1, 1};
  return b.add(b.mul(x, scaler.real("channelScale", 1)), b.constant(tensor_of(DType::f32, shape, biases)));
}

Value as_blob(Builder& b, const Network& network, const Feature& input, Value x) {
  x = b.cast(x, DType::f32);
  if (!input.is_image()) {
    if (network.maps_ranks_exactly()) return x;
    return b.reshape(x, (input.shape.size() == 1 ? x.shape().followed_by({1, 1}) : x.shape()).padded_to(kMostRank));
  }
  for (const Message& step : network.body.messages("preprocessing")) {
    const std::string_view name = step.text("featureName");
    if (name == input.name || name.empty()) x = preprocessed(b, step, input, x);
  }
  return network.body.flag("imageInputShapeMapping") ? x : b.unsqueeze(x, 0);
}

Value classified(Builder& b, const Network& network, const Blobs& blobs, FeatureKind kind) {
  Names source{network.body.text("labelProbabilityLayerName")};
  if (source[0].empty() && network.body.has("layers")) source = network.body.messages("layers").back().texts("output");
  const Value probabilities = b.flatten(blobs.look_up(source).at(0));
  if (kind == FeatureKind::probabilities) return probabilities;
  const Value best = b.build(ArgExtreme{0, true}, {probabilities});
  const Ints labels = network.body.message("int64ClassLabels").integers("vector");
  return labels.empty() ? best
                        : b.gather(b.constant(integer_tensor(DType::i64, {std::ssize(labels)}, labels)), best, 0);
}

/// Whatever they are declared as, floats are computed in single precision.
DType held_dtype(const Feature& feature) { return is_float(feature.dtype) ? DType::f32 : feature.dtype; }

/// With the old mapping, an array may come with two more axes in front: the steps of a sequence, and a batch.
void allow_sequences(const Description& described, const InputRequests& requests, DeclaredInputs& declared) {
  const std::vector<InputSpec> specs = in_order_of(declared.names, requests.inputs);
  for (size_t i = 0; i < declared.types.size(); ++i) {
    Shape& shape = declared.types[i].shape;
    if (described.inputs[i].is_image() || !specs[i].shape || specs[i].shape->size() != shape.size() + 2) continue;
    const std::string name = to_identifier(declared.names[i]);
    const Range any{1, Range::kUnbounded};
    shape = Shape{Dim::symbol(name + "_steps", any), Dim::symbol(name + "_batch", any)}.followed_by(shape);
  }
}

Value as_output(Builder& b, const Network& network, const Blobs& blobs, const Feature& output) {
  if (output.kind == FeatureKind::label || output.kind == FeatureKind::probabilities)
    return classified(b, network, blobs, output.kind);
  const Value x = b.cast(blobs.look_up({output.name})[0], held_dtype(output));
  if (output.is_image()) return b.reshape(x, x.shape().from(wrap_axis(-3, x.rank())).padded_to(4));
  // With the old mapping, a device drops the axes that it added, if the declared shape says which they are.
  const bool fits = !output.shape.empty() && x.shape().product() == Shape::of(output.shape).product();
  return !network.maps_ranks_exactly() && fits ? b.reshape(x, Shape::of(output.shape)) : x;
}

}  // namespace

Value Layer::weight(std::string_view field, const Tensor& tensor) const {
  if (b.training() == nullptr) return b.constant(tensor);
  // A layer that has a field once for each direction gets to it twice.
  const int earlier = weight_counts_[std::string(field)]++;
  const std::string name = fmt::format("{}.{}{}", b.location()->node, field, earlier > 0 ? "_reverse" : "");
  return b.training()->weight(name, tensor, true);
}

Program read(const Network& network, const InputRequests& requests, std::vector<Violation>& violations) {
  UnsupportedOps unsupported;
  for_each_layer(network.body, [&](const Message& layer) {
    if (inner_networks(layer).empty() && !layer_readers().contains(kind_of(layer))) unsupported.add(location_of(layer));
  });
  unsupported.expect_none("Layers that are custom or that leave a loop early cannot be read.");

  const Description& described = network.description;
  DeclaredInputs declared;
  for (const Feature& input : described.inputs) declare_input(declared, input, held_dtype(input));
  const std::vector<Condition> guards = apply_recorded_sizes(described, declared);
  if (!network.maps_ranks_exactly()) allow_sequences(described, requests, declared);
  const ResolvedInputs resolved = resolve_inputs(declared, requests);

  Builder b;
  compose::Training training(b, requests.training);
  Blobs blobs(b, violations);
  const Values inputs = build_inputs(b, resolved, guards);
  for (size_t i = 0; i < inputs.size(); ++i)
    blobs.define(described.inputs[i].name, as_blob(b, network, described.inputs[i], inputs[i]));
  blobs.read(network.body);

  check(!described.outputs.empty(), "the model has no output");
  Values outputs;
  std::vector<std::string> names;
  for (const Feature& output : described.outputs) {
    outputs.push_back(as_output(b, network, blobs, output));
    names.push_back(output.name);
    const Shape& shape = outputs.back().shape();
    const bool is_declared_fixed = !output.shape.empty() && output.ranges.empty();
    if (is_declared_fixed && network.maps_ranks_exactly() && !shape.is_constant()) {
      violations.push_back({rule::kDeclaredOutputShape, fmt::format("the output \"{}\" is described as [{}], and is {}",
                                                                    output.name, join(output.shape), shape)});
    }
  }
  Program program{.signature = {resolved.names, names, resolved.default_sizes}, .warnings = interface_notes(described)};
  training.finish(outputs, program);
  program.graph = std::move(b).finish(outputs);
  const std::vector<std::string_view> texts = network.body.message("stringClassLabels").texts("vector");
  decltype(Classes::labels) labels = network.body.message("int64ClassLabels").integers("vector");
  if (!texts.empty()) labels = std::vector<std::string>(texts.begin(), texts.end());
  read_traits(described, labels, program);
  return program;
}

}  // namespace transom::coreml::nn
