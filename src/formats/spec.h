// A Core ML model's `Model` message, which coremltools calls its spec, apart from its weight files.
#pragma once

#include <filesystem>
#include <string>

#include "formats/model_source.h"

namespace transom {

struct Spec {
  std::string encoded;
  /// Empty if there is no such folder on the disk.
  std::filesystem::path weights_folder;
};

/// It has a folder of weights only while that still holds what the source read from it.
Spec spec_of(const ModelSource& source);

/// Writes an .mlmodel or an .mlpackage, after reading it back. With `check_shapes`, the network must also take the
/// extremes of the shapes that its description allows; if not, the error names the first op that cannot.
void save_spec(const Spec& spec, const std::filesystem::path& path, bool check_shapes);

}  // namespace transom
