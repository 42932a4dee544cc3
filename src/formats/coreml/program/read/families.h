#pragma once

#include "formats/coreml/program/read/call.h"
#include "import/reader_table.h"

// The readers of MIL's ops, a file for each family.
namespace transom::coreml::mil {

using OpReader = NamedReader<MilCall>;
using OpFamily = ReaderFamily<MilCall>;

OpFamily compression_ops();
OpFamily control_ops();
OpFamily elementwise_ops();
OpFamily image_ops();
OpFamily indexing_ops();
OpFamily layout_ops();
OpFamily network_ops();
OpFamily random_ops();

/// Of all families, by name.
const std::map<std::string_view, OpReader>& op_readers();

}  // namespace transom::coreml::mil
