#include "formats/onnx/read/weights.h"

#include <map>
#include <set>

#include "formats/onnx/schema.h"

namespace transom::onnx {
namespace {

/// The position from which an op's inputs are settings.
size_t first_setting(std::string_view op) {
  static const std::map<std::string_view, size_t> kFirst = {
      {"Clip", 1},
      {"DequantizeLinear", 1},
      {"Dropout", 1},
      {"MelWeightMatrix", 0},
      {"NonMaxSuppression", 2},
      {"OneHot", 1},
      {"Pad", 1},
      {"QuantizeLinear", 1},
      {"Range", 0},
      {"Resize", 1},
      {"Upsample", 1},
      {"RotaryEmbedding", 1},
      {"STFT", 1},
  };
  const auto found = kFirst.find(op);
  return found == kFirst.end() ? SIZE_MAX : found->second;
}

std::set<std::string_view> setting_names(const Body& body) {
  std::set<std::string_view> names;
  // Last to first, so that a setting is followed back through the copies that exporters make.
  for (auto entry = body.nodes.rbegin(); entry != body.nodes.rend(); ++entry) {
    const NameList inputs = entry->strings(node::kInput);
    const NameList outputs = entry->strings(node::kOutput);
    const std::string_view op = entry->bytes(node::kOpType);
    const bool copies_setting = (op == "Identity" || op == "Cast" || op == "Concat") && names.contains(outputs.at(0));
    for (size_t i = copies_setting ? 0 : first_setting(op); i < inputs.size(); ++i) names.insert(inputs[i]);
    for (const ProtoReader& holder : entry->messages(node::kAttribute)) {
      if (holder.has(attribute::kG)) names.merge(setting_names(Body::of_graph(holder.message(attribute::kG))));
    }
  }
  return names;
}

}  // namespace

void keep_weights(compose::Training& training, const Body& body, std::unordered_map<std::string_view, Datum>& values) {
  const std::set<std::string_view> settings = setting_names(body);
  for (const ProtoReader& entry : body.initializers) {
    const std::string name(initializer_name(entry));
    auto* value = std::get_if<Value>(&values.at(name));
    if (value == nullptr) continue;
    const bool is_weight = is_inexact(value->dtype()) && !settings.contains(name) &&
                           (value->rank() > 0 || compose::matches_any(training.request()->trained, name));
    *value = is_weight ? training.weight(name, *constant_of(*value), true) : training.named(name, *value);
  }
}

}  // namespace transom::onnx
