// The numbers of MLIR's bytecode, version 6, and of the attributes and types of Apple's dialect.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace transom::coreai::bytecode {

constexpr std::string_view kMagic = "ML\xEFR";
constexpr uint64_t kVersion = 6;
constexpr std::string_view kDialect = "aicode";
constexpr uint64_t kDialectVersion = 2;
/// An asset's version is the date of its newest op. OS 27 takes those up to the second.
constexpr uint64_t kWrittenAssetVersion = 20260317, kNewestAssetVersion = 20260409;
constexpr char kPadding = '\xCB';
constexpr uint8_t kSectionIsAligned = 0x80;

enum class Section : uint8_t {
  strings,
  dialects,
  entries,
  entry_sizes,
  operations,
  resources,
  resource_sizes,
  dialect_version,
  properties,
};
constexpr size_t kSectionCount = 9;

/// The parts that an op has.
namespace has {
constexpr uint8_t kAttributes = 0x01, kResults = 0x02, kOperands = 0x04, kSuccessors = 0x08, kRegions = 0x10,
                  kUseOrders = 0x20, kProperties = 0x40;
}

/// The kinds of type, beside those of `Element`.
namespace type {
constexpr uint64_t kTensor = 2, kEncodedTensor = 3, kFunction = 30, kHandle = 31, kToken = 32, kSymbol = 33,
                   kImage = 39;
}

/// The kinds of attribute, beside those of `all_modes`.
namespace attribute {
constexpr uint64_t kString = 1, kInteger = 2, kFloat = 3, kType = 4, kArray = 5, kInlineData = 6, kResourceData = 7,
                   kNamed = 9, kSymbol = 14, kCallee = 16, kSparseEncoding = 21, kPixelFormat = 27, kFile = 30,
                   kSource = 31, kMetadataValue = 33, kMetadata = 35, kLocation = 40, kDictionary = 45, kUnit = 46;
}

/// The names of named attributes.
namespace key {
constexpr std::string_view kName = "aicode.name", kMutation = "MutableBuffers.buffer_mutation",
                           kInputNames = "input_names", kSettings = "op_attrs", kOutputNames = "output_names";
/// A location's "sources" list the ops of other tools that an op came from. Ours have this name.
constexpr std::string_view kSources = "sources", kSourceName = "name", kIdentifiers = "identifiers",
                           kOurSource = "transom";
}  // namespace key

/// "primitive.reshape_v2" for "reshape".
std::string stored_name(std::string_view op);
/// The reverse, for any version that OS 27 has. Any other name stays as it is.
std::string plain_name(std::string_view stored);

}  // namespace transom::coreai::bytecode
