#pragma once

#include <filesystem>

#include "formats/model_source.h"
#include "weights/compressor.h"
#include "verify/deviation.h"

namespace transom {

struct CompressOptions {
  /// Nothing undoes all compression.
  std::optional<compression::Plan> plan;
  /// Whether to run both files, and on what.
  bool measure = true;
  NamedTensors samples;
};

struct CompressionReport {
  /// Of the files, with all their weights.
  uint64_t bytes_before = 0;
  uint64_t bytes_after = 0;
  std::vector<compression::WeightRecord> weights;
  /// Without outputs if nothing was measured.
  Deviation deviation;
  std::vector<std::string> warnings;

  std::string str() const;
  std::string json() const;
};

/// Writes an ML Program or an ONNX model with other weights. After an error, nothing at `destination` has changed.
/// The source itself is only replaced by a result that was measured, and is as close as a conversion has to be.
CompressionReport compress(const ModelSource& source, const std::filesystem::path& destination,
                           const CompressOptions& options);

}  // namespace transom
