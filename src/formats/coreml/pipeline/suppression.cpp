#include "formats/coreml/pipeline/suppression.h"

#include <algorithm>

#include "compose/detection.h"
#include "formats/coreml/program/package.h"
#include "formats/coreml/schema.h"

namespace transom::coreml {
namespace {

using namespace suppression;

/// An output with a fixed or a least number of rows is filled up with zeros, and one with a most is cut.
Value with_declared_rows(Builder& b, Value rows, const Feature& output) {
  SizeRange range{0, kUnknown};
  if (!output.shape.empty()) range = {output.shape[0], output.shape[0]};
  if (!output.ranges.empty()) range = output.ranges[0];
  if (range.lowest > 0) rows = b.pad_axis(rows, 0, 0, range.lowest);
  const Dim wanted = max(rows.dim(0) - range.lowest, range.lowest);
  return b.slice(rows, 0, 0, range.highest == kUnknown ? wanted : min(wanted, range.highest));
}

ProtoWriter described_as(const std::vector<ProtoWriter>& inputs, const std::vector<ProtoWriter>& outputs,
                         int64_t version, std::string_view metadata) {
  ProtoWriter interface;
  for (const ProtoWriter& input : inputs) interface.message(description::kInput, input);
  for (const ProtoWriter& output : outputs) interface.message(description::kOutput, output);
  if (!metadata.empty()) interface.bytes(description::kMetadata, metadata);
  return ProtoWriter().integer(model::kSpecificationVersion, version).message(model::kDescription, interface);
}

}  // namespace

Value feature_named(const Features& features, std::string_view name) {
  const auto found = features.find(name);
  check(found != features.end(), "neither the pipeline nor an earlier model has the feature \"{}\"", name);
  return found->second;
}

void apply_suppression(Builder& b, const ProtoReader& encoded, Features& features, std::vector<Feature>& inputs) {
  const ProtoReader how = encoded.message(model::kNonMaximumSuppression);
  b.set_location(std::make_shared<const Location>(Location{.op = "non-maximum suppression"}));
  const auto table = [&](uint32_t field) {
    const Value x = b.cast(feature_named(features, how.bytes(field)), DType::f32);
    check(x.rank() >= 2, "\"{}\" is {}, and has no row for each box", how.bytes(field), x.type());
    return b.reshape(x, {x.dim(-2), x.dim(-1)});
  };
  const auto threshold = [&](uint32_t field, uint32_t input_field) {
    const double usual = how.has(field) ? how.doubles(field).at(0) : 0;
    const auto input = std::ranges::find(inputs, how.bytes(input_field), &Feature::name);
    if (input != inputs.end()) input->default_value = usual;
    const auto given = features.find(how.bytes(input_field));
    return given == features.end() ? b.scalar(DType::f32, usual) : b.reshape(b.cast(given->second, DType::f32), {});
  };
  const Value confidence = table(kConfidenceInput);
  const Value coordinates = table(kCoordinatesInput);
  b.unify(coordinates.dim(1), 4);
  const Value centres = b.slice(coordinates, 1, 0, 2);
  const Value halves = b.mul(b.slice(coordinates, 1, 2, 2), 0.5);
  const Shape row{1, b.unify(confidence.dim(0), coordinates.dim(0))};

  compose::Suppression task{b.unsqueeze(b.concat({b.sub(centres, halves), b.add(centres, halves)}, 1), 0),
                            b.reshape(b.reduce(ReduceFn::max, confidence, {1}), row),
                            threshold(kIouThreshold, kIouThresholdInput)};
  task.eligible = b.less_equal(threshold(kConfidenceThreshold, kConfidenceThresholdInput), task.scores);
  if (how.message(kPickTop).integer(kPerClass) != 0)
    task.classes = b.reshape(b.build(ArgExtreme{1, true}, {confidence}), row);
  const auto [order, kept] = compose::suppress_overlaps(b, task);
  const Value chosen = b.gather(b.flatten(order), b.flatten(b.nonzero(b.flatten(kept))), 0);

  const std::vector<Feature> outputs = decode_description(encoded).outputs;
  for (const auto& [field, all] :
       {std::pair(kConfidenceOutput, confidence), std::pair(kCoordinatesOutput, coordinates)}) {
    const auto output = std::ranges::find(outputs, how.bytes(field), &Feature::name);
    check(output != outputs.end(), "the description does not have the output \"{}\"", how.bytes(field));
    features[output->name] = with_declared_rows(b, b.gather(all, chosen, 0), *output);
  }
}

void write_detector(const ModelSource& network, const std::filesystem::path& path, const DetectorSpec& spec) {
  const ProtoReader encoded(network.stored.file.view());
  const Description described = decode_description(encoded);
  const std::vector<Feature>& tables = described.outputs;
  check(described.functions.empty() && described.states.empty(), "a detector has no states, and no named functions");
  check(!tables[0].shape.empty(), "the suppression needs a fixed number of boxes; give the image a fixed size");
  for (const double threshold : {spec.iou_threshold, spec.confidence_threshold})
    check(threshold >= 0 && threshold <= 1, "a threshold lies between 0 and 1, and cannot be {}", threshold);

  const Feature iou{.name = "iouThreshold", .default_value = spec.iou_threshold};
  const Feature least{.name = "confidenceThreshold", .default_value = spec.confidence_threshold};
  const auto found = [](std::string name, const Feature& all) {
    return Feature{std::move(name), all.dtype, {}, {{0, kUnknown}, {all.shape[1], all.shape[1]}}};
  };
  const Feature confidence = found("confidence", tables[0]);
  const Feature coordinates = found("coordinates", tables[1]);
  const std::vector<ProtoWriter> outputs{encode_feature(confidence), encode_feature(coordinates)};
  ProtoWriter labels;
  for (const std::string& label : spec.labels) labels.bytes(kVector, label);
  ProtoWriter how;
  how.message(kPickTop, ProtoWriter().integer(kPerClass, spec.per_class ? 1 : 0)).message(kStringClassLabels, labels);
  how.wide_real(kIouThreshold, spec.iou_threshold).wide_real(kConfidenceThreshold, spec.confidence_threshold);
  how.bytes(kConfidenceInput, tables[0].name).bytes(kCoordinatesInput, tables[1].name);
  how.bytes(kIouThresholdInput, iou.name).bytes(kConfidenceThresholdInput, least.name);
  how.bytes(kConfidenceOutput, confidence.name).bytes(kCoordinatesOutput, coordinates.name);

  std::vector<ProtoWriter> inputs;
  for (const Feature& input : described.inputs) {
    for (const Feature* own : {&iou, &least, &confidence, &coordinates})
      check(input.name != own->name, "a detector has its own \"{}\"; rename that input", own->name);
    inputs.push_back(encode_feature(input));
  }
  std::vector<ProtoWriter> own_inputs{encode_feature(tables[0]), encode_feature(tables[1])};
  for (auto* list : {&inputs, &own_inputs})
    list->insert(list->end(), {encode_feature(iou, true), encode_feature(least, true)});
  ProtoWriter stages;
  stages.bytes(pipeline::kModels, encoded.encoded());
  stages.message(pipeline::kModels,
                 described_as(own_inputs, outputs, described.version, {}).message(model::kNonMaximumSuppression, how));

  const std::filesystem::path place = network.package ? start_package(path) : path;
  constexpr std::string_view kWeights = "weights/weight.bin";
  if (network.package && network.stored.folder.contains(kWeights))
    write_file(place.parent_path() / kWeights, network.stored.folder.read(kWeights).view());
  OutputFile file(place);
  const std::string_view metadata = encoded.message(model::kDescription).bytes(description::kMetadata);
  described_as(inputs, outputs, described.version, metadata).message(model::kPipeline, stages).write_to(file);
  file.close();
}

}  // namespace transom::coreml
