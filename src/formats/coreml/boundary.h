#pragma once

#include "formats/coreml/description.h"
#include "ir/program.h"

// What the writers of both formats do at a model's inputs and outputs.
namespace transom::coreml {

/// An input or an output has rank 1 or more, and is float32, int32, or from iOS 16 float16.
Type boundary_type(const Type& type, int version);

/// What keeps these inputs and outputs out of a file of this version, one line each.
std::vector<std::string> interface_blockers(const Graph& graph, const Signature& signature, int version);

/// The source's signature with names that Core ML allows. Notes what is renamed, and what changes its type.
Signature adapted_signature(const Program& source, std::vector<std::string>& warnings);

/// Of `program` as it is written, which was lowered from `source`.
Description describe(const Program& program, const Graph& source, int version,
                     std::string_view function = kMainFunction);

}  // namespace transom::coreml
