#pragma once

#include "runtime/cpu/kernels/kernel.h"

// Kernels that move elements of any type.
namespace transom::kernels::fast {

/// Two views of one shape and type.
struct Copy {
  View from;
  View to;
};

/// Does them in order.
std::unique_ptr<Kernel> copies(const std::vector<Copy>& list);

/// Padding, enlarging and picking: each position along an axis of the result comes from one position of the source.
struct Selection {
  static constexpr int64_t kFiller = -1;

  View source;
  std::vector<Ints> positions;   ///< for each axis; empty where it is kept as it is
  std::optional<Tensor> filler;  ///< one element
};

/// `result` is a whole buffer.
std::unique_ptr<Kernel> select_positions(const Selection& selection, const View& result);

}  // namespace transom::kernels::fast
