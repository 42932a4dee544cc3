#pragma once

#include <functional>
#include <memory>

#include "runtime/executor.h"
#include "support/last_used.h"

namespace transom {

/// Runs a model on inputs that its format allows but its graph does not, by reading it again for their shapes.
class Fallback {
 public:
  /// Gives nothing if the file rules the shapes out.
  using Reader = std::function<std::optional<Program>(const std::vector<Ints>& shapes)>;

  explicit Fallback(Reader read_for) : read_for_(std::move(read_for)) {}

  /// Null if `program` itself takes these inputs, or if the file rules them out. The last one is kept.
  std::shared_ptr<const Executor> executor_for(const Program& program, const Tensors& inputs);

 private:
  Reader read_for_;
  LastUsed<std::vector<Ints>, Executor> executor_;
};

}  // namespace transom
