// Images, enumerated shapes, classes and states, between a model's description and its signature.
#pragma once

#include "formats/coreml/description.h"
#include "formats/coreml/program/mil.h"
#include "ir/program.h"

namespace transom::coreml {

/// Adds them to a description that so far has only arrays.
void describe_traits(const Program& program, Description& description);

/// Adds them to the signature of a program that was read. `labels` are only looked at if it is a classifier.
void read_traits(const Description& description, const decltype(Classes::labels)& labels, Program& program);

/// What keeps them out of a file of this version, one line each.
std::vector<std::string> trait_blockers(const Graph& graph, const Signature& signature, int version);

/// A classifier without its label, which the file computes by itself.
Program without_label(const Program& source);

}  // namespace transom::coreml
