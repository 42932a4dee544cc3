#pragma once

#include <memory>
#include <mutex>

#include "base/bytes.h"
#include "runtime/executor.h"

namespace transom {

/// Runs an ONNX model on inputs that the format allows but its graph does not, by reading it again for their shapes.
class OnnxFallback {
 public:
  explicit OnnxFallback(const std::filesystem::path& path) : file_(Bytes::map(path)), folder_(path.parent_path()) {}

  /// Null if `program` itself takes these inputs, or if the file rules them out. The last one is kept.
  std::shared_ptr<const Executor> executor_for(const Program& program, const Tensors& inputs);

 private:
  Bytes file_;
  std::filesystem::path folder_;
  std::mutex mutex_;
  std::vector<Ints> shapes_;
  std::shared_ptr<const Executor> executor_;
};

}  // namespace transom
