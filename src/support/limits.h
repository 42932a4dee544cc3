#pragma once

#include <cstdint>

// What a file may ask for. Each limit is above what real models need, and is checked before the work that it bounds.
// docs/files.md lists them.
namespace transom::limits {

/// The axes of a tensor.
constexpr int kRank = 32;
/// Branches, loops and ONNX functions inside one another.
constexpr int kGraphNesting = 64;
/// Brackets in text, and objects in a pickle, inside one another.
constexpr int kDataNesting = 200;

/// The ops in a file, with each call of a function written out.
constexpr int64_t kNodes = 1'000'000;
/// The rounds of an ONNX loop that cannot stay a loop.
constexpr int64_t kUnrolledRounds = 4096;
/// The ops that unrolling loops may give, in all.
constexpr int64_t kUnrolledNodes = 250'000;
/// What TorchScript code may do while it is read.
constexpr uint64_t kScriptSteps = 10'000'000;

/// The size of the JSON text of an exported program, and the values in any JSON text.
constexpr uint64_t kJsonBytes = uint64_t{1} << 28;
constexpr uint64_t kJsonValues = uint64_t{1} << 24;
/// The fields of one protobuf message, the objects of one pickle, or the tokens of one file of TorchScript.
constexpr uint64_t kParts = uint64_t{1} << 22;

/// Of a name in a Core AI program, which stores it once however often it is used.
constexpr uint64_t kNameBytes = 1024;
constexpr uint64_t kOpNameBytes = 128;

/// The entries of a zip archive may inflate to so many bytes, or to so many times the archive's size if that is more.
/// The same holds for all that strides and sparse indices make of stored weights.
constexpr uint64_t kInflatedBytes = uint64_t{1} << 30;
constexpr uint64_t kInflationRatio = 20;

constexpr uint64_t most_inflated(uint64_t stored_bytes) {
  return kInflationRatio * stored_bytes > kInflatedBytes ? kInflationRatio * stored_bytes : kInflatedBytes;
}

/// Of a PNG or a JPEG.
constexpr int64_t kPixels = int64_t{1} << 26;
constexpr uint64_t kPictureMetadataBytes = uint64_t{1} << 26;
/// The passes of a progressive JPEG, each of which takes time for all its pixels.
constexpr int kJpegScans = 100;
/// Of a file of class labels.
constexpr uint64_t kLabelBytes = uint64_t{1} << 25;

}  // namespace transom::limits
