#pragma once

#include "commands.h"

// The commands that need the Python package. They replace this process with the interpreter that has it.
namespace transom::cli {

/// Whether it is `hf:NAME`.
bool names_pretrained_model(std::string_view model);
ExitStatus convert_pretrained_command(const Flags& flags);
ExitStatus generate_command(const Flags& flags);

}  // namespace transom::cli
