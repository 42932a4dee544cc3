#include "compress/layers.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "tensor/cast.h"
#include "tensor/deferred.h"
#include "tensor/strided.h"
#include "transforms/rewrite.h"
#include "transforms/simplify.h"
#include "weights/encoded_tensor.h"

namespace transom::compression {
namespace {

/// A smaller weight saves nothing worth its error.
constexpr int64_t kLargestLeft = 2048;

/// The matrix that a reader takes its weight for. Nothing if the node is no layer with a constant weight.
std::optional<Weight> weight_of(const Reader& reader) {
  const Node& node = *reader.node;
  const auto* product = node.op.as<MatMul>();
  const bool is_layer = node.op.as<Linear>() || node.op.as<Conv>() || node.op.as<ConvTranspose>() ||
                        node.op.as<Recurrent>() || product != nullptr;
  const Tensor* value = is_layer || reader.looks_up() ? constant_of(node.inputs[reader.weight_position()]) : nullptr;
  if (value == nullptr || value->rank() < 2 || value->size() == 0 || !is_float(value->dtype())) return std::nullopt;
  const int rank = value->rank();
  Weight weight{
      node.location && !node.location->node.empty() ? node.location->node : node.result().label(), *value, {reader}};
  if (node.op.as<ConvTranspose>() != nullptr || (product != nullptr && !product->transpose_b)) {
    weight.permutation = axis_range(0, rank);
    const int first = product != nullptr ? rank - 2 : 0;
    std::swap(weight.permutation[first], weight.permutation[first + 1]);
  }
  const auto size = [&](int axis) {
    return value->shape()[weight.permutation.empty() ? axis : weight.permutation[axis]];
  };
  weight.columns = product != nullptr ? size(rank - 1) : value->size() / size(0);
  weight.rows = value->size() / weight.columns;
  weight.taps = product != nullptr ? 1 : weight.columns / size(1);
  return weight;
}

bool are_same(const Weight& a, const Weight& b) {
  const Derivation first = derivation_of(a.value);
  const Derivation second = derivation_of(b.value);
  return first.transposed_rows == second.transposed_rows && first.steps == second.steps &&
         a.value.dtype() == b.value.dtype() && a.rows == b.rows && a.columns == b.columns && a.taps == b.taps &&
         a.permutation == b.permutation;
}

bool is_finite(const Tensor& weight) {
  const Tensor wide = cast(lease(weight), DType::f32);
  // A table of masks has numbers that would take all the levels.
  return std::all_of(wide.data<float>(), wide.data<float>() + wide.size(), [](float x) { return std::abs(x) < 6e4; });
}

std::string why_skipped(const Weight& weight, const Goal& goal) {
  if (is_encoded(weight.value)) return "it is compressed already";
  if (weight.value.dtype() != DType::f16 && weight.value.dtype() != DType::f32)
    return fmt::format("it is {}", weight.value.dtype());
  if (!is_finite(weight.value)) return "it holds an infinity, a NaN or a mask";
  return goal.leaves_weights ? "only activations were asked for" : "";
}

bool is_selected(const Reader& reader, const Goal& goal) {
  const LocationPtr& place = reader.node->location;
  return !goal.selects || !place || goal.selects(place->op, place->node);
}

Value vector_of(Builder& b, const std::vector<float>& numbers) {
  return b.constant(tensor_from(DType::f32, {std::ssize(numbers)}, numbers));
}

/// A norm's own gains take them, if that is where `x` comes from.
Value with_gains(Builder& b, Value x, int64_t axis, const std::vector<float>& numbers) {
  const Value gains = b.along_axis(vector_of(b, numbers), axis, x.rank());
  const auto scaled = [&](Value constant, Value by) {
    return b.cast(b.mul(b.cast(constant, DType::f32), by), x.dtype());
  };
  const Values& in = x.node().inputs;
  if (const auto* norm = x.produced_by<LayerNorm>();
      norm != nullptr && in.size() == 3 && norm->axis == x.rank() - 1 && axis == norm->axis)
    return b.build(*norm, {in[0], scaled(in[1], b.flatten(gains)), scaled(in[2], b.flatten(gains))});
  for (size_t i = 0; x.node().op == Binary{BinaryFn::mul} && i < 2; ++i) {
    if (constant_of(in[i]) != nullptr) return b.mul(in[1 - i], scaled(in[i], gains));
  }
  return b.mul(x, b.cast(gains, x.dtype()));
}

Values changed_operands(Builder& b, const Reader& reader, Values in, const Change& change) {
  const Node& layer = *reader.node;
  Value& weight = in[reader.weight_position()];
  if (change.weight) weight = b.reshape(b.constant(*change.weight), weight.shape());
  if (reader.looks_up()) return in;
  if (!change.input_gains.empty()) in[0] = with_gains(b, in[0], channel_axis_of(layer), change.input_gains);
  if (change.input && !is_quantizer(in[0].node().op)) in[0] = b.build(*change.input, {in[0]});
  if (!change.bias_gains.empty() && in.size() == 3)
    in[2] = b.cast(b.mul(b.cast(in[2], DType::f32), vector_of(b, change.bias_gains)), in[0].dtype());
  if (!change.bias_shifts.empty() && in.size() == 3)
    in[2] = b.cast(b.add(b.cast(in[2], DType::f32), vector_of(b, change.bias_shifts)), in[0].dtype());
  return in;
}

}  // namespace

bool Reader::looks_up() const { return node->op == Gather{0}; }

Tensor Weight::matrix() const {
  const Tensor wide = cast(lease(value), DType::f32);
  if (permutation.empty()) return wide.reshaped({rows, columns});
  const Ints strides = contiguous_strides(value.shape());
  Ints shape;
  Layout source{0, {}};
  for (const int64_t axis : permutation) {
    shape.push_back(value.shape()[axis]);
    source.strides.push_back(strides[axis]);
  }
  return gather_strided(wide, shape, source).reshaped({rows, columns});
}

std::vector<Weight> find_weights(const std::vector<Function>& functions, const Goal& goal) {
  std::vector<Weight> weights;
  std::multimap<const void*, size_t> by_origin;
  for (size_t function = 0; function < functions.size(); ++function) {
    const Region& body = functions[function].program.graph.body();
    const std::set<const Node*> top_level(body.nodes.begin(), body.nodes.end());
    for_each_node(body, [&](const Node& node) {
      std::optional<Weight> found = weight_of({function, &node, top_level.contains(&node)});
      if (!found) return;
      const void* origin = derivation_of(found->value).origin;
      const auto [first, last] = by_origin.equal_range(origin);
      const auto known =
          std::find_if(first, last, [&](const auto& entry) { return are_same(weights[entry.second], *found); });
      if (known != last) return weights[known->second].readers.push_back(found->readers[0]);
      by_origin.emplace(origin, weights.size());
      weights.push_back(std::move(*found));
    });
  }
  std::erase_if(weights, [&](const Weight& weight) {
    const bool is_small =
        weight.value.size() <= kLargestLeft && (!goal.activation_bits || weight.readers[0].looks_up());
    return is_small ||
           !std::ranges::all_of(weight.readers, [&](const Reader& reader) { return is_selected(reader, goal); });
  });
  for (Weight& weight : weights) {
    const bool recurs = weight.readers[0].node->op.as<Recurrent>() != nullptr;
    weight.skipped_because = recurs ? "a recurrent layer takes plain weights" : why_skipped(weight, goal);
  }
  return weights;
}

int64_t channel_axis_of(const Node& layer) {
  return layer.op.as<Conv>() || layer.op.as<ConvTranspose>() ? 1 : layer.inputs[0].rank() - 1;
}

bool is_spatial(const Node& layer) {
  if (layer.op.as<Conv>() == nullptr) return layer.op.as<ConvTranspose>() != nullptr;
  const Value x = layer.inputs[0];
  return x.rank() != 4 || x.dim(2) != 1 || layer.inputs[1].shape().from(2).product() != 1;
}

ActivatedResults::ActivatedResults(const Graph& graph) : activations_(graph.value_count()) {
  const std::vector<int> uses = count_uses(graph);
  for_each_node(graph.body(), [&](const Node& node) {
    const auto* activation = node.op.as<Activation>();
    const bool clips =
        node.op == Unary{UnaryFn::relu} || (activation != nullptr && activation->fn == ActivationFn::clamp);
    if (clips && uses[node.inputs[0].id()] == 1) activations_[node.inputs[0].id()] = node.result();
  });
}

Value ActivatedResults::operator()(const Node& layer) const {
  const Value activated = activations_[layer.first_value_id];
  return activated ? activated : layer.result();
}

Graph with_changes(const std::vector<Function>& functions, size_t function, const std::vector<Weight>& weights,
                   const std::vector<Change>& changes) {
  const Graph& graph = functions[function].program.graph;
  const ActivatedResults activated(graph);
  std::map<const Node*, std::pair<const Reader*, const Change*>> layers;
  // Integers flow between convolutions, so all readers of such a value get it rounded.
  std::map<size_t, FakeQuantize> rounded_values;
  for (size_t i = 0; i < weights.size(); ++i) {
    for (const Reader& reader : weights[i].readers) {
      if (reader.function != function) continue;
      const Change& change = changes[i];
      layers[reader.node] = {&reader, &change};
      if (change.input && is_spatial(*reader.node)) rounded_values[reader.node->inputs[0].id()] = *change.input;
      if (change.output) rounded_values.emplace(activated(*reader.node).id(), *change.output);
    }
  }
  return rebuild(graph, simplify_node, [&](Builder& b, const Node& old, Values in) -> std::optional<Values> {
    bool is_changed = false;
    for (size_t i = 0; i < in.size() && old.regions.empty(); ++i) {
      const auto found = rounded_values.find(old.inputs[i].id());
      if (found == rounded_values.end()) continue;
      in[i] = b.build(found->second, {in[i]});
      is_changed = true;
    }
    const auto layer = layers.find(&old);
    if (layer != layers.end())
      return b.build_node(old.op, changed_operands(b, *layer->second.first, in, *layer->second.second));
    return is_changed ? std::optional(b.build_node(old.op, in)) : std::nullopt;
  });
}

}  // namespace transom::compression
