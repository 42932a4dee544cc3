#pragma once

#include <set>
#include <string>
#include <vector>

#include "formats/model_file.h"

namespace transom {

struct StoredWeight {
  /// The first op that reads it.
  std::string user;
  Type type;
  uint64_t bytes;
};

/// The types that a file has. An ML Program's graph does not show them, since its reader widens the operands of the
/// ops that it computes in several steps.
struct StoredForm {
  std::vector<StoredWeight> weights;
  /// Of an ML Program, by the names of their first results.
  std::set<std::string> float32_ops;
};

/// `file` was read from `path`.
StoredForm stored_form(const std::filesystem::path& path, const ModelFile& file);

}  // namespace transom
