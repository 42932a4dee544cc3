#pragma once

#include "formats/coreml/program/mil.h"
#include "ir/program.h"

namespace transom::coreml {

/// The main function of a legalized program, with the ops that read and write its states and pick its class.
Block emit_function(const Program& program, int version);

}  // namespace transom::coreml
