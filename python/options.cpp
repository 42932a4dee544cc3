#include "options.h"

#include <functional>

#include "arrays.h"

namespace transom {
namespace {

template <class Read>
auto optional_member(const Json& object, std::string_view key, const Read& read) {
  const std::optional<Json> member = object.find(key);
  return member ? std::optional(std::invoke(read, *member)) : std::nullopt;
}

template <class Read>
auto list_of(const Json& list, const Read& read) {
  std::vector<std::decay_t<std::invoke_result_t<Read, const Json&>>> values;
  for (const Json& item : list.items()) values.push_back(std::invoke(read, item));
  return values;
}

std::string text_in(const Json& text) { return std::string(text.string()); }
DType dtype_in(const Json& name) { return dtype_named(text_in(name)); }
ColorLayout layout_in(const Json& number) { return static_cast<ColorLayout>(number.integer()); }

InputSpec input_in(const Json& input) {
  const auto axis = [](const Json& size) {
    return size.is_string() ? AxisSpec(text_in(size)) : AxisSpec(size.integer());
  };
  const auto image = [](const Json& json) {
    return ImageSpec{layout_in(json["layout"]), 1, list_of(json["bias"], &Json::number),
                     list_of(json["scales"], &Json::number)};
  };
  return {text_in(input["name"]),
          optional_member(input, "shape", [&](const Json& shape) { return list_of(shape, axis); }),
          optional_member(input, "dtype", dtype_in), optional_member(input, "image", image),
          optional_member(input, "default_value", &Json::number)};
}

SizeSpec size_in(const Json& size) {
  return {text_in(size["name"]), size["lowest"].integer(), optional_member(size, "highest", &Json::integer),
          size["usual"].integer()};
}

Loss loss_in(const Json& json) {
  return {static_cast<Loss::Kind>(json["kind"].integer()), text_in(json["output"]), json["sums"].boolean(),
          json["axis"].integer(), optional_member(json, "ignore_index", &Json::integer)};
}

/// Flags come as numbers.
Optimizer optimizer_in(const Json& json) {
  Optimizer optimizer{.kind = static_cast<Optimizer::Kind>(json["kind"].integer()),
                      .weights = text_in(json["weights"])};
  const auto set = [&]<class T>(T& member, std::string_view key) {
    if (const std::optional<Json> value = json.find(key)) member = static_cast<T>(value->number());
  };
  set(optimizer.learning_rate, "learning_rate");
  set(optimizer.weight_decay, "weight_decay");
  set(optimizer.momentum, "momentum");
  set(optimizer.dampening, "dampening");
  set(optimizer.nesterov, "nesterov");
  set(optimizer.dampen_first_step, "dampen_first_step");
  set(optimizer.beta1, "beta1");
  set(optimizer.beta2, "beta2");
  set(optimizer.epsilon, "epsilon");
  set(optimizer.bias_correction, "bias_correction");
  set(optimizer.decouples_decay, "decouples_decay");
  set(optimizer.most_weight_norm, "most_weight_norm");
  set(optimizer.is_as_in_tensorflow, "is_as_in_tensorflow");
  return optimizer;
}

ClassifierSpec classifier_in(const Json& json) {
  ClassifierSpec spec{.label_output = text_in(json["label_output"]), .scores = text_in(json["scores"])};
  if (json["labels"][size_t{0}].is_string()) {
    spec.labels = list_of(json["labels"], text_in);
  } else {
    spec.labels = list_of(json["labels"], &Json::integer);
  }
  return spec;
}

}  // namespace

compression::Goal goal_in(const Json& json) {
  return {.weight_bits = optional_member(json, "weight_bits", &Json::integer),
          .activation_bits = optional_member(json, "activation_bits", &Json::integer),
          .max_error = optional_member(json, "max_error", &Json::number),
          .palettes = json["palettes"].boolean(),
          .symmetric_activations = json["symmetric_activations"].boolean(),
          .leaves_weights = json["leaves_weights"].boolean()};
}

ConvertOptions options_in(const Json& json) {
  ConvertOptions options{.inputs = list_of(json["inputs"], input_in),
                         .sizes = list_of(json["sizes"], size_in),
                         .classifier = optional_member(json, "classifier", classifier_in),
                         .ios = optional_member(json, "ios", &Json::integer),
                         .opset = optional_member(json, "opset", &Json::integer),
                         .verify = json["verify"].boolean(),
                         .report_page = text_in(json["report_page"]),
                         .tolerance = optional_member(json, "tolerance", &Json::number),
                         .keep_fp32 = list_of(json["keep_fp32"], text_in),
                         .print_after = list_of(json["print_after"], text_in),
                         .function = text_in(json["function"])};
  for (const Json& output : json["outputs"].items())
    options.outputs.push_back({text_in(output["name"]), optional_member(output, "dtype", dtype_in),
                               optional_member(output, "image", layout_in)});
  for (const Json& option : json["enumerated_sizes"].items()) {
    auto& values = options.enumerated_sizes.emplace_back();
    for (const auto& [name, value] : option.members()) values.emplace(name, value.integer());
  }
  for (const Json& state : json["states"].items())
    options.states.push_back(
        {text_in(state["buffer"]), text_in(state["name"]),
         optional_member(state, "shape", [](const Json& shape) { return list_of(shape, &Json::integer); })});
  for (const Json& input : json["fixed_inputs"].items())
    options.fixed_inputs[text_in(input["name"])] = optional_member(input, "value", &Json::number);
  options.noise_as_input = json["noise_as_input"].boolean();
  options.detector = optional_member(json, "detector", [](const Json& detector) {
    return DetectorSpec{list_of(detector["labels"], text_in), detector["iou_threshold"].number(),
                        detector["confidence_threshold"].number(), detector["per_class"].boolean()};
  });
  options.compression = optional_member(json, "compression", goal_in);
  options.optimize_for =
      optional_member(json, "unit", [](const Json& number) { return static_cast<Unit>(number.integer()); });
  if (const std::optional<Json> half = json.find("half"))
    options.precision = half->boolean() ? Precision::fp16 : Precision::fp32;
  return options;
}

std::vector<Optimizer> optimizers_in(const Json& list) { return list_of(list, optimizer_in); }

TrainingOptions training_options_in(const Json& json) {
  const auto names = [](const Json& list) { return list_of(list, text_in); };
  return {.loss = optional_member(json, "loss", loss_in),
          .optimizers = optimizers_in(json["optimizers"]),
          .inputs = list_of(json["inputs"], input_in),
          .sizes = list_of(json["sizes"], size_in),
          .outputs = names(json["outputs"]),
          .gradients = names(json["gradients"]),
          .trained = optional_member(json, "trained", names),
          .frozen = names(json["frozen"]),
          .clip_norm = optional_member(json, "clip_norm", &Json::number),
          .clip_value = optional_member(json, "clip_value", &Json::number),
          .accumulation = json["accumulation"].integer()};
}

}  // namespace transom
