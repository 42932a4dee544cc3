#include "export/cuts.h"

#include <algorithm>
#include <limits>
#include <set>

#include "ir/ops/sources.h"
#include "transforms/resize.h"
#include "weights/encoded_tensor.h"

namespace transom {
namespace {

constexpr double kImpossible = std::numeric_limits<double>::infinity();
/// A smaller constant, such as a bias, may be repeated in several parts.
constexpr int64_t kLeastWeight = 256;

uint64_t stored_bytes(const Tensor& weight) {
  using namespace compression;
  const std::optional<Encoding> encoding = encoding_of(weight);
  if (!encoding) return weight.byte_size();
  const auto* quantized = std::get_if<Quantized>(&*encoding);
  const auto* palettized = std::get_if<Palettized>(&*encoding);
  const int bits = quantized != nullptr ? quantized->bits : palettized != nullptr ? palettized->bits : 1;
  return weight.size() * bits / 8 + floats_of(*encoding).byte_size() +
         (quantized != nullptr ? quantized->zero_point.byte_size() : 0);
}

bool is_weight(Value value) {
  const Tensor* constant = constant_of(value);
  return constant != nullptr && constant->size() >= kLeastWeight && constant->rank() > 1;
}

bool mentions(const Node& node, const Dim& symbol) {
  const auto has_it = [&](const Dim& size) { return std::ranges::count(size.symbols(), symbol) > 0; };
  return std::ranges::any_of(node.op.sizes(), has_it) ||
         std::ranges::any_of(node.types, [&](const Type& type) { return std::ranges::any_of(type.shape, has_it); });
}

}  // namespace

Values captured_operands(const Node& node) {
  Values operands = node.inputs;
  for (const Region* region : node.regions) {
    Values read = region->results;
    for (const Node* inner : region->nodes) std::ranges::copy(captured_operands(*inner), std::back_inserter(read));
    std::ranges::copy_if(read, std::back_inserter(operands), [&](Value value) {
      return std::ranges::count(region->parameters, value) == 0 &&
             std::ranges::count(region->nodes, &value.node()) == 0;
    });
  }
  return operands;
}

Layers::Layers(const Program& program)
    : program_(program),
      layer_of_(program.graph.value_count()),
      first_reader_(program.graph.value_count()),
      last_reader_(program.graph.value_count()) {
  number_layers();
  find_readers();
  price_cuts();
}

void Layers::number_layers() {
  std::vector<std::pair<Dim, std::optional<size_t>>> defined;
  for (const Node* node : program_.graph.body().nodes) {
    std::optional<size_t> layer;
    Values weights;
    for (const Value operand : captured_operands(*node)) {
      layer = std::max(layer, of(operand));
      if (is_weight(operand)) weights.push_back(operand);
    }
    for (const auto& [symbol, defining_layer] : defined) {
      if (mentions(*node, symbol)) layer = std::max(layer, defining_layer);
    }
    if (!weights.empty()) {
      layer = count();
      weights_.push_back(std::move(weights));
    }
    for (const Value result : node->results()) layer_of_[result.id()] = layer;
    if (!layer || !node->op.definition().defines_sizes) continue;
    for (const Dim& symbol : symbols_defined_by(*node)) defined.emplace_back(symbol, layer);
  }
}

void Layers::find_readers() {
  const std::vector<const Node*>& nodes = program_.graph.body().nodes;
  const auto add_reader = [&](Value value, std::optional<size_t> layer) {
    if (!layer) return;
    first_reader_[value.id()] = std::min(first_reader_[value.id()].value_or(*layer), *layer);
    last_reader_[value.id()] = std::max(last_reader_[value.id()], layer);
  };
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    for (const Value operand : captured_operands(**node)) {
      for (const Value result : (*node)->results()) {
        add_reader(operand, of(result) ? of(result) : first_reader_[result.id()]);
        add_reader(operand, of(result) ? of(result) : last_reader(result));
      }
    }
  }
}

void Layers::add_price(size_t first_layer, size_t last_layer, double price) {
  for (size_t layer = first_layer + 1; layer <= last_layer; ++layer) prices_[layer] += price;
}

void Layers::price_cuts() {
  prices_.resize(count());
  const Graph& graph = program_.graph;
  for (const Node* node : graph.body().nodes) {
    const std::optional<size_t> layer = of(node->result());
    if (!layer) continue;
    for (const Value result : node->results()) {
      const Dim elements = result.shape().product();
      const int64_t usual = program_.signature.default_sizes.find(elements).value_or(elements.range().lowest);
      add_price(*layer, last_reader(result).value_or(0), static_cast<double>(usual * byte_width(result.dtype())));
    }
    for (const Dim& symbol : node->op.definition().defines_sizes ? symbols_defined_by(*node) : Shape()) {
      for (const Node* user : graph.body().nodes) {
        if (!mentions(*user, symbol)) continue;
        add_price(*layer, std::max(of(user->result()), last_reader(user->result())).value_or(0), kImpossible);
      }
    }
  }
  for (size_t i = 1; i <= program_.signature.state_count; ++i) {
    const Value state = graph.inputs()[graph.inputs().size() - i];
    const std::optional<size_t> written = of(graph.outputs()[graph.outputs().size() - i]);
    const std::optional<size_t> last = std::max(last_reader(state), written);
    if (last) add_price(first_reader_[state.id()].value_or(*last), *last, kImpossible);
    if (last && written) add_price(*written, *last, kImpossible);
  }
}

uint64_t Layers::weight_bytes(size_t begin, size_t end) const {
  std::set<size_t> seen;
  uint64_t bytes = 0;
  for (const Values& weights : std::span(weights_).subspan(begin, end - begin)) {
    for (const Value weight : weights)
      bytes += seen.insert(weight.id()).second ? stored_bytes(*constant_of(weight)) : 0;
  }
  return bytes;
}

bool Layers::matches(const Layers& other) const {
  return std::ranges::equal(weights_, other.weights_, [](const Values& ours, const Values& theirs) {
    return std::ranges::equal(ours, theirs, {}, &Value::shape, &Value::shape);
  });
}

std::optional<std::vector<size_t>> Layers::cuts(uint64_t most_bytes) const {
  struct Choice {
    std::pair<size_t, double> parts_and_price;
    size_t last_part;
  };
  std::unordered_map<size_t, uint64_t> sizes;
  for (const Values& weights : weights_) {
    for (const Value weight : weights) sizes[weight.id()] = stored_bytes(*constant_of(weight));
  }
  // For the layers before each number.
  std::vector<std::optional<Choice>> best(count() + 1);
  best[0] = Choice{};
  for (size_t begin = 0; begin < count(); ++begin) {
    if (!best[begin] || prices_[begin] == kImpossible) continue;
    const auto [parts, price] = best[begin].value_or(Choice{}).parts_and_price;
    const Choice choice{{parts + 1, price + prices_[begin]}, begin};
    std::set<size_t> seen;
    uint64_t bytes = 0;
    for (size_t last = begin; last < count(); ++last) {
      for (const Value weight : weights_[last]) bytes += seen.insert(weight.id()).second ? sizes[weight.id()] : 0;
      if (bytes > most_bytes) break;
      std::optional<Choice>& known = best[last + 1];
      if (!known || choice.parts_and_price < known->parts_and_price) known = choice;
    }
  }
  if (!best.back()) return std::nullopt;
  std::vector<size_t> found;
  for (size_t end = count(); (end = best[end].value_or(Choice{}).last_part) > 0;) found.insert(found.begin(), end);
  return found;
}

}  // namespace transom
