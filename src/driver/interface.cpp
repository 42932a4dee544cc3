#include "driver/interface.h"

#include <algorithm>
#include <set>

#include "driver/image_ports.h"
#include "driver/noise.h"
#include "export/guard_checks.h"
#include "runtime/executor.h"
#include "support/error.h"
#include "tensor/cast.h"
#include "tensor/images.h"
#include "transforms/rewrite.h"

namespace transom {
namespace {

using Step = std::function<Values(Builder&, Values)>;

Tensors run_step(const Step& step, const Tensors& tensors) {
  Builder b;
  Values inputs;
  for (const Tensor& tensor : tensors) inputs.push_back(b.input(Type::of(tensor)));
  Values outputs = step(b, std::move(inputs));
  return Executor(std::move(b).finish(std::move(outputs))).run(tensors);
}

/// A sample in bytes is pixels already. One in floats is what the model itself takes.
Tensor as_pixels(const Tensor& sample, const ImageSpec& image) {
  if (!is_float(sample.dtype())) return sample;
  return run_step([&](Builder& b, Values in) { return Values{to_pixels(b, with_image_axes(b, in[0]), image)}; },
                  {sample})[0];
}

Step input_step(const std::vector<InputSpec>& specs, const Types& taken) {
  return [specs, taken](Builder& b, Values inputs) {
    for (size_t i = 0; i < specs.size(); ++i) {
      if (!specs[i].image) continue;
      const Value x = from_pixels(b, inputs.at(i), *specs[i].image);
      inputs[i] = b.reshape(x, x.shape().from(x.rank() - taken[i].rank()));
    }
    return inputs;
  };
}

void adapt_inputs(Adapted& model, const std::vector<InputSpec>& specs) {
  Program& program = model.program;
  for (size_t i = 0; i < specs.size(); ++i) {
    const std::optional<ImageSpec>& image = specs[i].image;
    const std::string& name = program.signature.inputs[i];
    if (specs[i].default_value) {
      check(!image, "the image \"{}\" cannot have a default value", name);
      program.signature.input_defaults[i] = *specs[i].default_value;
    }
    if (!image) continue;
    expect_image(program.graph.inputs()[i].shape(), image->layout, "input", name);
    program.signature.input_images[i] = image->layout;
    if (!program.samples.empty()) {
      Tensor& example = program.samples[i];
      example = as_pixels(example.reshaped(image_shape(Shape::of(example.shape())).values()), *image);
    }
    for (NamedTensors& sample : model.samples) {
      for (size_t position = 0; position < sample.size(); ++position) {
        auto& [given_name, tensor] = sample[position];
        if (given_name.empty() ? position == i : given_name == name) tensor = as_pixels(tensor, *image);
      }
    }
  }
}

void enumerate_sizes(Program& program, const ConvertOptions& options) {
  const Shape symbols = input_symbols(program.graph);
  if (options.enumerated_sizes.empty() || symbols.empty()) return;
  program.signature.enumerated_sizes.clear();
  for (const auto& values : options.enumerated_sizes) {
    Bindings& sizes = program.signature.enumerated_sizes.emplace_back();
    for (const Dim& symbol : symbols) {
      check(values.contains(symbol.str()),
            "the size {} is a range, which cannot be mixed with enumerated shapes; list its values, or fix it", symbol);
      sizes.bind(symbol, values.at(symbol.str()));
    }
    check_guards(program.graph.body(), sizes);
  }
}

/// States come last, and are not among the outputs that the user describes.
size_t plain_output_count(const Signature& signature) { return signature.outputs.size() - signature.state_count; }

void describe_outputs(Program& program, const std::vector<OutputSpec>& specs) {
  Signature& signature = program.signature;
  check(specs.size() <= plain_output_count(signature), "{} outputs are described, but the model has {}: {}",
        specs.size(), plain_output_count(signature), join(signature.outputs));
  // An output that nobody named makes way for one that is to have its name.
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    std::string& name = signature.outputs[i];
    if (i < specs.size() && !specs[i].name.empty()) continue;
    while (std::ranges::count(specs, name, &OutputSpec::name) > 0) name += '_';
  }
  for (size_t i = 0; i < specs.size(); ++i) {
    if (!specs[i].name.empty()) signature.outputs[i] = specs[i].name;
    const Value output = program.graph.outputs()[i];
    check(is_complex(specs[i].dtype.value_or(output.dtype())) == is_complex(output.dtype()),
          "the output \"{}\" is {}, and cannot change between real and complex", signature.outputs[i], output.dtype());
    if (!specs[i].image) continue;
    expect_image(output.shape(), *specs[i].image, "output", signature.outputs[i]);
    signature.output_images[i] = *specs[i].image;
  }
}

/// A device gives the scores as a dictionary, in which a label that occurs twice would keep only one of them.
decltype(ClassifierSpec::labels) distinct_labels(const ClassifierSpec& spec, std::vector<std::string>& warnings) {
  if (const auto* numbers = std::get_if<Ints>(&spec.labels)) {
    std::set<int64_t> seen;
    for (const int64_t number : *numbers) check(seen.insert(number).second, "two classes have the label {}", number);
    return *numbers;
  }
  auto labels = std::get<std::vector<std::string>>(spec.labels);
  std::set<std::string> taken(labels.begin(), labels.end());
  std::map<std::string, int> occurrences;
  std::vector<std::string> renamed;
  for (std::string& label : labels) {
    const std::string given = label;
    int& number = occurrences[given];
    if (++number == 1) continue;
    while (!taken.insert(label = fmt::format("{} ({})", given, number)).second) ++number;
    renamed.push_back(label);
  }
  if (!renamed.empty()) {
    warnings.push_back(
        fmt::format("Labels that occur again are numbered, so that each class keeps its score: {} in all, "
                    "the first as \"{}\".",
                    renamed.size(), renamed[0]));
  }
  return labels;
}

/// Puts the label and the scores where coremltools has them, and returns the new order of the outputs. The label is
/// the one after the model's own.
std::vector<size_t> make_classifier(Program& program, const ClassifierSpec& spec, InterfaceTraits::Classifier layout) {
  Signature& signature = program.signature;
  check(layout != InterfaceTraits::Classifier::none, "only a Core ML model can be a classifier");
  const bool is_label_first = layout == InterfaceTraits::Classifier::label_first;
  check(!signature.classes && signature.output_images.empty(),
        "a classifier cannot be made of a classifier, or return images");
  const size_t plain = plain_output_count(signature);
  const size_t usual = is_label_first ? plain - 1 : 0;
  const size_t scores =
      spec.scores.empty() ? usual : std::ranges::find(signature.outputs, spec.scores) - signature.outputs.begin();
  check(scores < plain, "the classifier's scores, \"{}\", are not among the outputs: {}", spec.scores,
        join(signature.outputs));
  const Type& type = program.graph.outputs()[scores].type();
  const int64_t count = std::visit([](const auto& labels) { return std::ssize(labels); }, spec.labels);
  check(is_float(type.dtype) && type.shape.product() == count &&
            (count == 1 || std::ranges::count(type.shape, Dim(count)) == 1),
        "there are {} class labels, but the output \"{}\" is {}", count, signature.outputs[scores], type);

  const size_t label = signature.outputs.size();
  std::vector<size_t> order = is_label_first ? std::vector{label, scores} : std::vector<size_t>();
  for (size_t i = 0; i < label; ++i) {
    if (std::ranges::count(order, i) == 0) order.push_back(i);
  }
  if (!is_label_first) order.push_back(label);

  std::vector<std::string> names = signature.outputs;
  names.push_back(spec.label_output);
  if (is_label_first) names[scores] = spec.label_output + "_probs";
  signature.outputs.clear();
  for (const size_t from : order) signature.outputs.push_back(names[from]);
  const auto place_of = [&](size_t from) -> size_t { return std::ranges::find(order, from) - order.begin(); };
  signature.classes = {distinct_labels(spec, program.warnings), place_of(label), place_of(scores)};
  return order;
}

/// The suppression takes two float32 matrices, under names of their own.
void prepare_detector(Program& program, const DetectorSpec& spec) {
  Signature& signature = program.signature;
  const Values& outputs = program.graph.outputs();
  const auto is_table = [&](size_t position, int64_t columns) {
    const Type& type = outputs[position].type();
    return is_float(type.dtype) && type.rank() >= 2 && type.shape.back() == columns &&
           type.shape.first(type.rank() - 2).product() == 1 && outputs[position].dim(-2) == outputs[0].dim(-2);
  };
  check(outputs.size() == 2 && !signature.classes && is_table(0, std::ssize(spec.labels)) && is_table(1, 4),
        "a detector returns the confidences as [boxes, {}] and then the coordinates as [boxes, 4], but this model "
        "returns {}",
        spec.labels.size(), join(types_of(outputs), " and "));
  signature.outputs = {"raw_confidence", "raw_coordinates"};
}

Step adapt_outputs(Program& program, const ConvertOptions& options, const InterfaceTraits& traits) {
  describe_outputs(program, options.outputs);
  if (options.detector) prepare_detector(program, *options.detector);
  const std::vector<size_t> order =
      options.classifier ? make_classifier(program, *options.classifier, traits.classifier) : std::vector<size_t>();
  const size_t scores = order.empty() ? 0 : order[*program.signature.classes->scores_output];
  std::vector<size_t> in_bytes;
  for (const auto& [position, layout] : program.signature.output_images) {
    if (traits.images == InterfaceTraits::Images::color_bytes && !is_gray(layout)) in_bytes.push_back(position);
  }
  return [&options, order, scores, in_bytes](Builder& b, Values outputs) {
    for (size_t i = 0; i < options.outputs.size(); ++i) {
      const OutputSpec& spec = options.outputs[i];
      if (spec.image) outputs.at(i) = with_image_axes(b, outputs.at(i));
      outputs.at(i) =
          b.cast(outputs.at(i), spec.image ? pixel_dtype(*spec.image) : spec.dtype.value_or(outputs.at(i).dtype()));
    }
    for (const size_t i : in_bytes)
      outputs.at(i) = b.unary(UnaryFn::round, b.build(Activation{ActivationFn::clamp, 0, 255}, {outputs.at(i)}));
    if (options.detector) {
      for (Value& table : outputs) table = b.reshape(b.cast(table, DType::f32), {table.dim(-2), table.dim(-1)});
    }
    if (order.empty()) return outputs;
    outputs.at(scores) = b.flatten(b.cast(outputs.at(scores), DType::f32));
    outputs.push_back(b.build(ArgExtreme{0, true}, {outputs[scores]}));
    Values ordered;
    for (const size_t from : order) ordered.push_back(outputs.at(from));
    return ordered;
  };
}

/// Whether the value is `state` plus something, so that it gathers the rounding of every call.
bool adds_to(Value value, Value state) {
  while (value.produced_by<Cast>() != nullptr) value = value.node().inputs[0];
  const auto is_state = [&](Value x) {
    return x == state || (x.produced_by<Cast>() != nullptr && x.node().inputs[0] == state);
  };
  const bool is_sum = value.node().op == Binary{BinaryFn::add} || value.node().op == Binary{BinaryFn::sub};
  return is_sum && std::ranges::any_of(value.node().inputs, is_state);
}

/// Core ML's states are float16, whatever the buffers are.
void narrow_states(Adapted& model) {
  Program& program = model.program;
  const size_t count = program.signature.state_count;
  const size_t first_input = program.graph.inputs().size() - count;
  const size_t first_output = program.graph.outputs().size() - count;
  if (std::ranges::count(std::span(program.graph.inputs()).last(count), DType::f16, &Value::dtype) ==
      static_cast<ptrdiff_t>(count))
    return;
  Builder b;
  Values inputs;
  for (const Value input : program.graph.inputs())
    inputs.push_back(
        b.cast(b.input({inputs.size() < first_input ? input.dtype() : DType::f16, input.shape()}), input.dtype()));
  Values outputs = inline_graph(b, program.graph, inputs);
  for (size_t i = 0; i < count; ++i) {
    if (adds_to(program.graph.outputs()[first_output + i], program.graph.inputs()[first_input + i])) {
      program.warnings.push_back(fmt::format(
          "The state \"{}\" is a running sum, and Core ML's states are float16: it stops growing at 2048 times what a "
          "call adds. For longer runs, pass it in and return it, or convert to ONNX.",
          printable(program.signature.inputs[first_input + i])));
    }
    outputs[first_output + i] = b.cast(outputs[first_output + i], DType::f16);
  }
  program.graph = std::move(b).finish(std::move(outputs));
}

void wrap(Adapted& model, const std::vector<InputSpec>& specs, const Step& after) {
  Graph& graph = model.program.graph;
  const Step before = input_step(specs, types_of(graph.inputs()));
  Builder b;
  Values inputs;
  for (Type type : types_of(graph.inputs())) {
    if (inputs.size() < specs.size() && specs[inputs.size()].image) type.shape = image_shape(type.shape);
    inputs.push_back(b.input(type));
  }
  b.set_location(std::make_shared<const Location>(Location{.op = "the image's scale and bias"}));
  Values outputs = after(b, inline_graph(b, graph, before(b, std::move(inputs))));
  graph = std::move(b).finish(std::move(outputs));
  if (!model.original) return;
  model.original = [inner = model.original, before, after](const Tensors& tensors) {
    return run_step(after, inner(run_step(before, tensors)));
  };
}

/// Verification fills these inputs with the numbers that the live model is made to draw.
void add_noise_inputs(Adapted& model) {
  take_noise_as_inputs(model.program);
  if (!model.original) return;
  model.original = [inner = model.original, noises = model.program.signature.noise_inputs](Tensors tensors) {
    const auto first = tensors.begin() + static_cast<ptrdiff_t>(noises.begin()->first);
    tensors.erase(first, first + std::ssize(noises));
    return inner(tensors);
  };
}

void expect_distinct_names(const Signature& signature) {
  std::set<std::string> taken(signature.inputs.begin(), signature.inputs.end());
  for (const std::string& name : signature.outputs)
    check(taken.insert(name).second, "two inputs or outputs are named \"{}\"", name);
}

void note_what_is_lacking(Program& program, const Writer& writer) {
  using Images = InterfaceTraits::Images;
  Signature& signature = program.signature;
  const auto note = [&](std::string_view lack) {
    program.warnings.push_back(fmt::format("{} has no {}", writer.title, lack));
  };
  if (writer.interface.images == Images::none && (!signature.input_images.empty() || !signature.output_images.empty()))
    note("images: they are arrays of pixel values, as [1, channels, height, width].");
  const auto is_gray_image = [](const auto& image) { return is_gray(image.second); };
  if (writer.interface.images == Images::color_bytes &&
      std::erase_if(signature.input_images, is_gray_image) + std::erase_if(signature.output_images, is_gray_image) > 0)
    note("gray images: they are arrays of pixel values, as [1, 1, height, width].");
  if (!writer.interface.has_optional_inputs && !std::exchange(signature.input_defaults, {}).empty())
    note("optional inputs, so all have to be passed.");
  if (!writer.interface.has_enumerated_shapes && !signature.enumerated_sizes.empty())
    note("enumerated shapes, so the file takes the sizes between them too.");
  if (writer.interface.states == InterfaceTraits::States::none && signature.state_count > 0)
    note("states: each is an input, and an output that is its value for the next call.");
}

}  // namespace

InputRequests input_requests(const ConvertOptions& options) {
  InputRequests requests{options.inputs, options.sizes, options.states, {}, options.function, options.fixed_inputs};
  for (InputSpec& input : requests.inputs) {
    check(!input.image || !input.dtype, "the image \"{}\" cannot be given a dtype", input.name);
    if (input.image) input.dtype = pixel_dtype(input.image->layout);
  }
  const size_t stated = requests.sizes.size();
  for (const auto& values : options.enumerated_sizes) {
    for (const auto& [name, value] : values) {
      const auto known = std::ranges::find(requests.sizes, name, &SizeSpec::name);
      if (known == requests.sizes.end()) {
        requests.sizes.push_back({name, value, value, value});
      } else if (static_cast<size_t>(known - requests.sizes.begin()) >= stated) {
        *known = {name, std::min(known->lowest, value), std::max(*known->highest, value), known->usual};
      }
    }
  }
  return requests;
}

Adapted adapt(Program source, const ConvertOptions& options, const Writer& writer, const Original& original,
              bool has_half_states) {
  Adapted model{std::move(source), options.more_samples, original};
  if (!options.samples.empty()) model.samples.insert(model.samples.begin(), options.samples);
  Program& program = model.program;
  check(options.states.empty() || program.signature.state_count > 0,
        "only a PyTorch model has buffers to make states of");
  if (writer.interface.states == InterfaceTraits::States::float16 || has_half_states) narrow_states(model);
  const std::vector<InputSpec> input_specs = in_order_of(program.signature.inputs, options.inputs);
  adapt_inputs(model, input_specs);
  enumerate_sizes(program, options);
  if (writer.interface.has_ranges) narrow_ranges(program, writer.interface.needs_upper_bounds);
  const Step after = adapt_outputs(program, options, writer.interface);
  if (!options.outputs.empty() || options.classifier) expect_distinct_names(program.signature);
  const bool has_images = !program.signature.input_images.empty() || !program.signature.output_images.empty();
  note_what_is_lacking(program, writer);

  const auto retypes = [](const OutputSpec& spec) { return spec.dtype.has_value(); };
  if (has_images || options.classifier || options.detector || std::ranges::any_of(options.outputs, retypes))
    wrap(model, input_specs, after);
  note_dropout(model.program);
  if (options.noise_as_input) add_noise_inputs(model);
  return model;
}

}  // namespace transom
