#include "export/parts.h"

#include <algorithm>
#include <numeric>

#include "support/error.h"
#include "transforms/resize.h"

namespace transom {
namespace {

class PartBuilder {
 public:
  /// For the layers from `begin` up to `end`.
  PartBuilder(const Layers& layers, size_t begin, size_t end)
      : layers_(layers), graph_(layers.program().graph), whole_(layers.program().signature), begin_(begin), end_(end) {
    for (const Node* node : graph_.body().nodes) {
      if (!layers.of(node->result()) || !has(layers.of(node->result()))) continue;
      for (const Value operand : captured_operands(*node)) {
        if (layers.of(operand) && !has(layers.of(operand)) && std::ranges::count(received_, operand) == 0)
          received_.push_back(operand);
      }
    }
  }

  /// A first attempt with all inputs shows which are needed.
  Program build() const {
    std::vector<size_t> inputs(graph_.inputs().size() - whole_.state_count);
    std::iota(inputs.begin(), inputs.end(), 0);
    const Graph attempt = build_with(inputs).graph;
    const std::vector<int> uses = count_uses(attempt);
    Shape known;
    const auto learn = [&](Value value) { std::ranges::copy(value.shape(), std::back_inserter(known)); };
    const auto is_read = [&](size_t input) { return uses[attempt.inputs()[input].id()] > 0; };
    std::ranges::for_each(received_, learn);
    for (const size_t input : inputs) {
      if (is_read(input)) learn(graph_.inputs()[input]);
    }
    std::erase_if(inputs, [&](size_t input) {
      const auto is_known = [&](const Dim& size) { return size.is_constant() || std::ranges::count(known, size) > 0; };
      if (!is_read(input) && std::ranges::all_of(graph_.inputs()[input].shape(), is_known)) return true;
      learn(graph_.inputs()[input]);
      return false;
    });
    return build_with(inputs);
  }

 private:
  /// What depends on no layer belongs to the last part.
  bool has(std::optional<size_t> layer) const {
    return layer ? *layer >= begin_ && *layer < end_ : end_ == layers_.count();
  }

  std::string name_of(Value value) const {
    const auto plain = std::span(graph_.outputs()).first(graph_.outputs().size() - whole_.state_count);
    const auto output = std::ranges::find(plain, value);
    return output != plain.end() ? whole_.outputs[output - plain.begin()] : fmt::format("passed_{}", value.id());
  }

  /// An input's size cannot be an expression, so that becomes a size of its own.
  static Value receive(Builder& b, Value value, const std::string& name, Signature& signature) {
    Type type = value.type();
    for (int axis = 0; axis < type.rank(); ++axis) {
      const Dim size = type.shape[axis];
      if (size.is_constant() || size.as_symbol() != nullptr) continue;
      type.shape[axis] = Dim::symbol(fmt::format("{}_dim{}", name, axis), size.range());
      const auto bind = [&](Bindings& sizes) {
        if (const std::optional<int64_t> found = sizes.find(size)) sizes.bind(type.shape[axis], *found);
      };
      bind(signature.default_sizes);
      std::ranges::for_each(signature.enumerated_sizes, bind);
    }
    signature.inputs.push_back(name);
    return b.input(type);
  }

  std::vector<size_t> own_states() const {
    std::vector<size_t> states;
    for (size_t i = 0; i < whole_.state_count; ++i) {
      const Value state = graph_.inputs()[graph_.inputs().size() - whole_.state_count + i];
      const Value update = graph_.outputs()[graph_.outputs().size() - whole_.state_count + i];
      if (has(std::max(layers_.last_reader(state), layers_.of(update)))) states.push_back(i);
    }
    return states;
  }

  Program build_with(const std::vector<size_t>& inputs) const {
    Builder b;
    Resizer copier(b, [](const Dim& size) { return size; });
    Signature signature{.default_sizes = whole_.default_sizes, .enumerated_sizes = whole_.enumerated_sizes};
    const auto add_input = [&](size_t position) {
      if (whole_.input_images.contains(position))
        signature.input_images[signature.inputs.size()] = whole_.input_images.at(position);
      signature.inputs.push_back(whole_.inputs[position]);
      copier.set_copy(graph_.inputs()[position], b.input(graph_.inputs()[position].type()));
    };
    std::ranges::for_each(inputs, add_input);
    Values arrived;
    for (const Value value : received_) arrived.push_back(receive(b, value, name_of(value), signature));
    const std::vector<size_t> states = own_states();
    for (const size_t state : states) add_input(graph_.inputs().size() - whole_.state_count + state);
    signature.state_count = states.size();

    const Shape symbols = input_symbols(graph_);
    for (const Condition& guard : graph_.body().guards) {
      const auto is_of_inputs = [&](const Dim& symbol) { return std::ranges::count(symbols, symbol) > 0; };
      if (std::ranges::all_of(guard.difference().symbols(), is_of_inputs))
        b.require(guard, fmt::format("{} holds", guard));
    }
    for (size_t i = 0; i < arrived.size(); ++i)
      copier.set_copy(received_[i], b.reshape(arrived[i], received_[i].shape()));
    for (const Node* node : graph_.body().nodes) {
      const auto is_copied = [&](Value operand) { return static_cast<bool>(copier.find_copy(operand)); };
      const std::optional<size_t> layer = layers_.of(node->result());
      if (layer ? has(layer) : std::ranges::all_of(captured_operands(*node), is_copied)) copier.copy(*node);
    }
    const Values outputs = copier.copies_of(declare_outputs(states, signature));
    return {std::move(b).finish(outputs), std::move(signature)};
  }

  Values declare_outputs(const std::vector<size_t>& states, Signature& signature) const {
    Values outputs;
    std::map<size_t, size_t> positions;
    const auto add_output = [&](size_t position) {
      if (whole_.output_images.contains(position))
        signature.output_images[outputs.size()] = whole_.output_images.at(position);
      positions[position] = outputs.size();
      signature.outputs.push_back(whole_.outputs[position]);
      outputs.push_back(graph_.outputs()[position]);
    };
    const size_t plain = graph_.outputs().size() - whole_.state_count;
    for (size_t position = 0; position < plain; ++position) {
      if (has(layers_.of(graph_.outputs()[position]))) add_output(position);
    }
    for (const Node* node : graph_.body().nodes) {
      for (const Value result : node->results()) {
        const bool is_sent = layers_.of(result) && has(layers_.of(result)) && layers_.last_reader(result) >= end_;
        if (!is_sent || std::ranges::count(outputs, result) > 0) continue;
        signature.outputs.push_back(name_of(result));
        outputs.push_back(result);
      }
    }
    for (const size_t state : states) add_output(plain + state);
    if (const std::optional<Classes>& classes = whole_.classes; classes && positions.contains(classes->label_output)) {
      signature.classes = {classes->labels, positions.at(classes->label_output), {}};
      if (classes->scores_output) signature.classes->scores_output = positions.at(*classes->scores_output);
    }
    return outputs;
  }

  const Layers& layers_;
  const Graph& graph_;
  const Signature& whole_;
  size_t begin_;
  size_t end_;
  /// The values of earlier parts that this one reads.
  Values received_;
};

}  // namespace

std::vector<Program> cut_into_parts(const Layers& layers, const std::vector<size_t>& cuts) {
  std::vector<Program> parts;
  for (size_t i = 0; i <= cuts.size(); ++i)
    parts.push_back(PartBuilder(layers, i > 0 ? cuts[i - 1] : 0, i < cuts.size() ? cuts[i] : layers.count()).build());
  return parts;
}

Program chain(const Program& whole, const std::vector<Program>& parts) {
  Builder b;
  std::map<std::string, Value> named;
  for (size_t i = 0; i < whole.graph.inputs().size(); ++i)
    named[whole.signature.inputs[i]] = b.input(whole.graph.inputs()[i].type());
  const auto find = [&](const std::string& name) {
    check(named.contains(name), "no part gives \"{}\"", name);
    return named.at(name);
  };
  for (const Program& part : parts) {
    Values arguments;
    std::vector<std::pair<Dim, Dim>> sizes;
    for (const Value input : part.graph.inputs()) {
      Value given = b.cast(find(part.signature.inputs[arguments.size()]), input.dtype());
      if (given.rank() != input.rank()) given = b.reshape(given, input.shape());
      for (int axis = 0; axis < input.rank(); ++axis) sizes.emplace_back(input.dim(axis), given.dim(axis));
      arguments.push_back(given);
    }
    const auto as_given = [&](const Dim& symbol) {
      const auto found = std::ranges::find(sizes, symbol, &std::pair<Dim, Dim>::first);
      return found != sizes.end() ? found->second : symbol;
    };
    const Values results =
        inline_resized(b, part.graph.body(), arguments, [&](const Dim& size) { return substitute(size, as_given); });
    for (size_t i = 0; i < results.size(); ++i) named[part.signature.outputs[i]] = results[i];
  }
  Values outputs;
  std::ranges::transform(whole.signature.outputs, std::back_inserter(outputs), find);
  return {std::move(b).finish(std::move(outputs)), whole.signature};
}

}  // namespace transom
