#pragma once

#include "runtime/cpu/plan/profile.h"
#include "runtime/cpu/plan/schedule.h"
#include "runtime/cpu/plan/workspace.h"

namespace transom {

/// The kernels for some nodes at fixed sizes, and where in one arena each of their buffers lies.
class Plan {
 public:
  /// A whole buffer in row-major order, and the type that it is cast to.
  struct Output {
    View view;
    DType dtype;
  };

  /// Drops whatever the outputs do not need.
  Plan(Schedule schedule, std::vector<Output> outputs);

  /// `profile` may be null.
  Tensors run(const Tensors& inputs, Workspace& workspace, Profile* profile) const;

 private:
  struct Step {
    std::string_view name;
    const Node* node;
    std::unique_ptr<fast::Kernel> kernel;
  };

  /// Where a buffer is: in a constant, an input, memory of its own for an output, or the arena.
  struct Slot {
    int buffer;
    int64_t bytes;
    std::optional<Tensor> constant;
    int input = -1;
    int owner = -1;  ///< a position in `escaping_`
    int64_t offset = 0;
  };

  std::vector<Step> steps_;
  std::vector<Slot> slots_;
  std::vector<size_t> escaping_;
  std::vector<std::pair<int, int>> aliases_;        ///< a buffer, and the one whose memory it uses
  std::vector<std::pair<Output, size_t>> outputs_;  ///< with their slots
  size_t buffer_count_;
  int64_t arena_bytes_ = 0;
};

}  // namespace transom
