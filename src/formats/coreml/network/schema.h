#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

// The fields of a NeuralNetwork's messages. A message goes by the name of the field that holds it, so that a layer's
// parameters go by its kind. The outermost one is "network", and all weights are "weights".
namespace transom::coreml::nn {

uint32_t field_number(std::string_view message, std::string_view field);
/// Nothing for a field that Transom does not know.
std::optional<std::string_view> field_name(std::string_view message, uint32_t number);

/// In a layer, the fields from this one on each hold the parameters of one kind.
constexpr uint32_t kFirstLayerKind = 100;
/// These kinds and later ones need the exact mapping of ranks, and iOS 13.
constexpr uint32_t kFirstRankedLayerKind = 600;
/// These need iOS 14.
constexpr uint32_t kFirstIos14LayerKind = 1450;

}  // namespace transom::coreml::nn
