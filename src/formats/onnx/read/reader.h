#pragma once

#include "io/folder.h"
#include "ir/inputs.h"
#include "ir/program.h"

namespace transom::onnx {

/// A file that is no protobuf message is an error.
bool looks_like_onnx(const Bytes& file);

/// `folder` is where external data lies.
Program read(const Bytes& file, const Folder& folder, const InputRequests& requests);

/// The model for inputs of exactly these shapes. ONNX allows sizes that a graph of symbolic sizes does not: a flexible
/// size may be 0, or 1 and broadcast, or choose between ranks. Nothing if the file itself rules the shapes out.
std::optional<Program> read_for_shapes(const Bytes& file, const Folder& folder, const std::vector<Ints>& shapes);

std::map<std::string, std::string> metadata_of(const Bytes& file);

/// The initializers of the model's training information.
NamedTensors read_training_state(const Bytes& file, const Folder& folder);

std::vector<std::string> supported_ops();

}  // namespace transom::onnx
