// The model that ends a detector's pipeline. It keeps the best of the boxes that overlap.
#pragma once

#include "formats/coreml/description.h"
#include "formats/format.h"
#include "ir/builder.h"

namespace transom::coreml {

/// The values in a pipeline, by name.
using Features = std::map<std::string, Value, std::less<>>;

Value feature_named(const Features& features, std::string_view name);

/// Adds the outputs of this `Model` message to the features. Those of the pipeline's `inputs` that override its
/// thresholds get their defaults.
void apply_suppression(Builder& b, const ProtoReader& encoded, Features& features, std::vector<Feature>& inputs);

/// Writes the pipeline that Vision takes for an object detector: the model, whose two outputs are the confidences and
/// the coordinates, and then the suppression.
void write_detector(const ModelSource& network, const std::filesystem::path& path, const DetectorSpec& spec);

}  // namespace transom::coreml
