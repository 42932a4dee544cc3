#pragma once

#include <string>
#include <vector>

#include "formats/torch/script/control.h"
#include "import/source_ops.h"

namespace transom::torch::script {

struct Arguments {
  Objects positional;
  std::vector<std::pair<std::string_view, Object>> keywords;
};

/// Runs what the code calls as `torch.name` and `ops.space.name`, with TorchScript's conventions around the ATen table.
class Operations {
 public:
  Operations(World& world, int64_t archive_version) : world_(world), archive_version_(archive_version) {}

  /// `name` is as in the ATen table. `count` is how many results the code unpacks, or 0.
  /// An unsupported op gives an unknown value, so that reading can go on to find the others.
  Object call(std::string_view name, Arguments arguments, int64_t count);

  bool has_met_unsupported() const { return unsupported_.has_value(); }
  /// Fails with all the unsupported ops that were met.
  void expect_supported() const;

 private:
  Object call_aten(std::string_view name, const Arguments& arguments, int64_t count);
  void restore_old_meaning(std::string_view name, Arguments& arguments) const;
  void redirect(const TensorRef& tensor, const Object& successor);

  World& world_;
  int64_t archive_version_;
  std::optional<UnsupportedOps> unsupported_;
  int64_t call_count_ = 0;
};

/// Records that a tensor is in row-major order, which decides whether `reshape` shares its memory.
void mark_contiguous(const TensorRef& tensor);

}  // namespace transom::torch::script
