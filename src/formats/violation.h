#pragma once

#include <string>
#include <vector>

#include "support/error.h"

namespace transom {

/// A way in which a model may load on Linux and fail on a device. The manual lists each format's rules by number.
struct Violation {
  enum class Severity : uint8_t {
    /// No writer of ours has to do this, so a file that does is not written.
    fatal,
    /// Seen to fail on some devices only, and not something that a writer can avoid.
    advisory,
    /// No device runs such a model, which is the first thing that its report says.
    keeps_off_devices,
  };

  /// 0 for the structure of the file itself.
  int rule;
  std::string message;
  Severity severity = Severity::fatal;

  std::string str() const { return printable(rule == 0 ? message : fmt::format("device rule {}: {}", rule, message)); }
};

/// A model that cannot be read, and that breaks rules, which is often why.
class BrokenModel : public Error {
 public:
  BrokenModel(const Error& error, std::vector<Violation> broken, bool has_no_graph)
      : Error(fmt::format("{}\nThe file breaks these rules:{}", error.what(), TextBlock::of(broken))),
        cause(error.what()),
        violations(std::move(broken)),
        is_malformed(has_no_graph) {}

  std::string cause;
  std::vector<Violation> violations;
  /// Whether it is no graph at all, as with a cycle or an undefined name.
  bool is_malformed;
};

}  // namespace transom
