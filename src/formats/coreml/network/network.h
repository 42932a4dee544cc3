#pragma once

#include "formats/coreml/container.h"
#include "formats/coreml/description.h"
#include "formats/coreml/network/message.h"
#include "ir/location.h"
#include "support/function_ref.h"

namespace transom::coreml::nn {

/// A NeuralNetwork as its file has it. It borrows from the container.
struct Network {
  explicit Network(const Container& container)
      : description(decode_description(container.model)),
        body("network", container.network(), container.file.owner()) {}

  /// If not, every blob has rank 5.
  bool maps_ranks_exactly() const { return body.flag("arrayInputShapeMapping"); }

  Description description;
  Message body;
};

inline std::string_view kind_of(const Message& layer) { return layer.variant(kFirstLayerKind); }
inline Location location_of(const Message& layer) {
  return {std::string(kind_of(layer)), std::string(layer.text("name"))};
}

/// Those of a branch or a loop, in the order in which they first run.
std::vector<Message> inner_networks(const Message& layer);

/// Visits a layer before those of the networks inside it.
void for_each_layer(const Message& network, FunctionRef<void(const Message&)> visit);

}  // namespace transom::coreml::nn
