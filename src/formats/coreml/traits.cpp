#include "formats/coreml/traits.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"
#include "transforms/rewrite.h"

namespace transom::coreml {
namespace {

FeatureKind kind_of(ColorLayout layout) {
  return layout == ColorLayout::rgb   ? FeatureKind::rgb_image
         : layout == ColorLayout::bgr ? FeatureKind::bgr_image
                                      : FeatureKind::gray_image;
}

ColorLayout layout_of(const Feature& image) {
  if (image.kind == FeatureKind::gray_image)
    return image.dtype == DType::f16 ? ColorLayout::grayscale_fp16 : ColorLayout::grayscale;
  return image.kind == FeatureKind::rgb_image ? ColorLayout::rgb : ColorLayout::bgr;
}

std::optional<size_t> position_of(const std::vector<std::string>& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional<size_t>(found - names.begin());
}

/// Nothing unless the lists of the inputs pair up, and give a value to every size.
std::vector<Bindings> enumerated_sizes(const Description& description, const Graph& graph) {
  size_t count = 0;
  for (const Feature& input : description.inputs) count = std::max(count, input.enumerated_shapes.size());
  std::vector<Bindings> options(count);
  const Shape symbols = input_symbols(graph);
  try {
    for (size_t i = 0; i < std::min(description.inputs.size(), graph.inputs().size()); ++i) {
      const std::vector<Ints>& shapes = description.inputs[i].enumerated_shapes;
      const Shape& shape = graph.inputs()[i].shape();
      for (size_t option = 0; shapes.size() == count && option < count && shapes[option].size() == shape.size();
           ++option) {
        for (size_t axis = 0; axis < shape.size(); ++axis) options[option].match(shape[axis], shapes[option][axis]);
      }
    }
    for (const Bindings& option : options) option.evaluate(symbols);
  } catch (const Error&) {
    return {};
  }
  return symbols.empty() ? std::vector<Bindings>() : options;
}

}  // namespace

void describe_traits(const Program& program, Description& description) {
  const Signature& signature = program.signature;
  for (const auto& [position, layout] : signature.input_images) description.inputs[position].kind = kind_of(layout);
  for (const auto& [position, layout] : signature.output_images) description.outputs[position].kind = kind_of(layout);
  for (const auto& [position, value] : signature.input_defaults) {
    Feature& input = description.inputs[position];
    check(!is_integer(input.dtype) || (std::abs(value) < 0x1p31 && value == std::trunc(value)),
          "the input \"{}\" holds integers, so its default cannot be {}", input.name, value);
    input.default_value = value;
  }
  for (size_t i = 0; i < description.inputs.size(); ++i) {
    const Shape& shape = program.graph.inputs()[i].shape();
    for (const Bindings& sizes : signature.enumerated_sizes) {
      if (!shape.is_constant()) description.inputs[i].enumerated_shapes.push_back(sizes.evaluate(shape));
    }
  }
  const auto first_state = description.inputs.end() - static_cast<ptrdiff_t>(signature.state_count);
  description.states.assign(first_state, description.inputs.end());
  description.inputs.erase(first_state, description.inputs.end());
  description.outputs.resize(description.outputs.size() - signature.state_count);
  // Beside a state, a device takes an input without a range for an enumerated one, which does not mix with ranges.
  if (signature.state_count > 0 && std::ranges::any_of(description.inputs, &Feature::is_ranged)) {
    for (Feature& input : description.inputs) {
      for (size_t axis = input.ranges.size(); axis < input.shape.size(); ++axis)
        input.ranges.push_back({input.shape[axis], input.shape[axis]});
    }
  }
  if (!signature.classes) return;

  const bool has_names = std::holds_alternative<std::vector<std::string>>(signature.classes->labels);
  for (const size_t position : {signature.classes->label_output, *signature.classes->scores_output}) {
    Feature& feature = description.outputs[position];
    feature.kind = position == signature.classes->label_output ? FeatureKind::label : FeatureKind::probabilities;
    feature.has_named_classes = has_names;
  }
}

void read_traits(const Description& description, const decltype(Classes::labels)& labels, Program& program) {
  Signature& signature = program.signature;
  for (size_t i = 0; i < description.inputs.size(); ++i) {
    const Feature& input = description.inputs[i];
    // A request may have renamed it.
    const bool has_all = signature.inputs.size() == description.inputs.size() + description.states.size();
    const std::optional<size_t> position = position_of(signature.inputs, input.name);
    check(position || has_all || !input.is_image(), "the image \"{}\" cannot be renamed while an input is fixed",
          input.name);
    if (!position && !has_all) continue;
    if (input.is_image()) signature.input_images[position.value_or(i)] = layout_of(input);
    if (input.default_value) signature.input_defaults[position.value_or(i)] = *input.default_value;
  }
  std::optional<size_t> label;
  std::optional<size_t> scores;
  for (const Feature& output : description.outputs) {
    const std::optional<size_t> position = position_of(signature.outputs, output.name);
    if (position && output.is_image()) signature.output_images[*position] = layout_of(output);
    if (output.kind == FeatureKind::label) label = position;
    if (output.kind == FeatureKind::probabilities) scores = position;
  }
  if (label && std::visit([](const auto& list) { return !list.empty(); }, labels))
    signature.classes = {labels, *label, scores};
  signature.enumerated_sizes = enumerated_sizes(description, program.graph);
  const auto last_inputs =
      std::span(signature.inputs).last(std::min(description.states.size(), signature.inputs.size()));
  if (std::ranges::equal(last_inputs, description.states, {}, {}, &Feature::name))
    signature.state_count = last_inputs.size();
}

std::vector<std::string> trait_blockers(const Graph& graph, const Signature& signature, int version) {
  std::vector<std::string> found;
  const auto varies = [](Value input) { return !input.shape().is_constant(); };
  if (signature.state_count > 0 && version < kIos18) found.emplace_back("states need an ML Program for iOS 18");
  if (!signature.input_defaults.empty() && version < kIos14) found.emplace_back("a default value needs iOS 14");
  if (signature.enumerated_sizes.size() > kMostEnumeratedShapes)
    found.push_back(fmt::format("there can be at most {} enumerated shapes", kMostEnumeratedShapes));
  if (!signature.enumerated_sizes.empty() && std::ranges::count_if(graph.inputs(), varies) > 1 && version < kIos18)
    found.emplace_back("enumerated shapes on several inputs need an ML Program for iOS 18");
  for (const auto* images : {&signature.input_images, &signature.output_images}) {
    const auto is_half = [](const auto& image) { return image.second == ColorLayout::grayscale_fp16; };
    if (version < kIos16 && std::ranges::any_of(*images, is_half))
      found.emplace_back("a float16 image needs an ML Program for iOS 16");
  }
  if (signature.classes && !signature.classes->scores_output)
    found.emplace_back("a classifier needs an output with the score of each class");
  return found;
}

Program without_label(const Program& source) {
  Builder b;
  Values outputs = inline_graph(b, source.graph, copy_inputs(b, source.graph));
  Signature signature = source.signature;
  const auto label = static_cast<ptrdiff_t>(signature.classes->label_output);
  outputs.erase(outputs.begin() + label);
  signature.outputs.erase(signature.outputs.begin() + label);
  return {std::move(b).finish(std::move(outputs)), std::move(signature)};
}

}  // namespace transom::coreml
