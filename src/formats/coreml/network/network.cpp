#include "formats/coreml/network/network.h"

#include "support/error.h"
#include "support/limits.h"

namespace transom::coreml::nn {
namespace {

void visit_layers(const Message& network, FunctionRef<void(const Message&)> visit, int depth) {
  check(depth < limits::kGraphNesting, "networks are nested deeper than the limit of {}", limits::kGraphNesting);
  const std::vector<Message> layers = network.messages("layers");
  check(std::ssize(layers) <= limits::kNodes, "the network has more layers than the limit of {}", limits::kNodes);
  for (const Message& layer : layers) {
    visit(layer);
    for (const Message& inner : inner_networks(layer)) visit_layers(inner, visit, depth + 1);
  }
}

}  // namespace

std::vector<Message> inner_networks(const Message& layer) {
  if (layer.has("branch"))
    return {layer.message("branch").message("ifBranch"), layer.message("branch").message("elseBranch")};
  if (!layer.has("loop")) return {};
  return {layer.message("loop").message("conditionNetwork"), layer.message("loop").message("bodyNetwork")};
}

void for_each_layer(const Message& network, FunctionRef<void(const Message&)> visit) {
  visit_layers(network, visit, 0);
}

}  // namespace transom::coreml::nn
