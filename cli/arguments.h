#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "transom/error.h"
#include "transom/options.h"

// The small languages of the command line's values.
namespace transom::cli {

/// The command line itself is wrong, as opposed to a file that it names.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// `NAME[:1x3xHxW][:float32]`
InputSpec parse_input(std::string_view text);
/// `H=64..1024`, `H=64..1024:256` with a default, or `H=256`.
SizeSpec parse_size(std::string_view text);
/// Each is `NAME=FILE`, or a bare `FILE` whose arrays go by their own names or positions.
NamedTensors read_tensors(const std::vector<std::string>& assignments);

}  // namespace transom::cli
