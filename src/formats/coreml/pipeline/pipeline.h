// A pipeline is a list of Core ML models, each of which reads features that the pipeline or an earlier one has.
#pragma once

#include "formats/format.h"

namespace transom::coreml {

/// Also true for a non-maximum suppression by itself, which is read as a pipeline of one.
bool is_pipeline(const StoredModel& stored);

/// The models that are no pipelines themselves, in order. For any other model, that is itself.
std::vector<StoredModel> stages_of(const StoredModel& stored);

/// Whether the model is an ML Program, or a pipeline with one. Fails for a kind of model that cannot be read.
bool holds_program(const StoredModel& stored);

/// As one graph.
ModelFile read_pipeline(const StoredModel& stored, const InputRequests& requests);

}  // namespace transom::coreml
