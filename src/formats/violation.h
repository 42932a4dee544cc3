#pragma once

#include <string>

#include "support/text.h"

namespace transom::coreml {

/// A way in which a model may load on Linux and fail on a device. docs/coreml.md lists the rules by number.
struct Violation {
  /// 0 for the structure of the file itself.
  int rule;
  std::string message;
  /// Seen to fail on some devices only, and not something that a writer can avoid.
  bool advisory = false;

  std::string str() const { return printable(rule == 0 ? message : fmt::format("device rule {}: {}", rule, message)); }
};

}  // namespace transom::coreml
