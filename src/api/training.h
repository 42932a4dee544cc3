#pragma once

#include "driver/convert.h"
#include "support/bytes.h"
#include "train/readings.h"

namespace transom {

/// A file is mapped once, so it may be replaced or removed while it is trained. A Core ML model is read from its path.
train::ModelReader training_source(const std::filesystem::path& path, const TrainingOptions& options);
/// An ONNX model in memory.
train::ModelReader training_source(Bytes onnx_model);

/// What Python needs of a session beyond its public members.
struct TrainingAccess {
  static TrainingSession make(const train::ModelReader& trained, const train::ModelReader& evaluated,
                              const TrainingOptions& options);
  /// For converting the trained model. The session must outlive it.
  static ProgramReader reader_of(const TrainingSession& session);
};

}  // namespace transom
