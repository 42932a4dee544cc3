#pragma once

#include "ir/inputs.h"
#include "ir/program.h"
#include "support/bytes.h"

namespace transom::torch {

/// Whether the file is from `torch.jit.save`.
bool is_script(const Bytes& file);

/// Reads a traced, scripted or frozen module, or a function. Weights stay in `file`.
/// An input that has no requested shape takes that of its sample, or else that of the trace's example.
Program read_script(const Bytes& file, const InputRequests& requests, const NamedTensors& samples);

/// The names of the inputs, if the file has no example and so cannot be read without shapes for them.
std::optional<std::vector<std::string>> inputs_without_shapes(const Bytes& file);

}  // namespace transom::torch
