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
/// `NAME[:float16]`
OutputSpec parse_output(std::string_view text);

/// Adds `H=64..1024`, `H=256` or `H=256,512,1024`, each with an optional `:256` as the default. Several lists give all
/// their combinations.
void add_size(std::string_view text, ConvertOptions& options);

/// Makes an input or output that the options name an image: `NAME[:rgb][:scale=1/255][:bias=-1,-1,-1]`.
void add_image(std::string_view text, ConvertOptions& options);
/// NAME=VALUE, where the value is a number, true, false or none.
std::pair<std::string, std::optional<double>> parse_value(std::string_view flag, std::string_view text);
void add_default(std::string_view text, ConvertOptions& options);

/// Each is `NAME=FILE`, or a bare `FILE` whose arrays go by their own names or positions.
NamedTensors read_tensors(const std::vector<std::string>& assignments);

/// One sample from each array or picture file in a folder, in the order of their names. None for an empty name.
std::vector<NamedTensors> read_samples(const std::string& folder);

}  // namespace transom::cli
