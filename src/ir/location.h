#pragma once

#include <memory>
#include <string>

namespace transom {

/// Where a node came from, in the source model's own terms. Any part may be empty.
struct Location {
  std::string op;      ///< "aten.conv2d"
  std::string node;    ///< "conv2d_3"
  std::string module;  ///< "encoder.layers.0.conv"
  std::string line;    ///< "model.py:41"

  /// `aten.conv2d "conv2d_3" in encoder.layers.0.conv at model.py:41`
  std::string str() const;
};

/// Shared by all the nodes that one source op became.
using LocationPtr = std::shared_ptr<const Location>;

}  // namespace transom
