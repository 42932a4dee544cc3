#include "driver/selection.h"

#include <algorithm>
#include <set>

#include "ir/ops/ops.h"
#include "support/error.h"

namespace transom {
namespace {

/// The types in ML Program of the ops that a node is, or would be written as in float32. Most have their own name.
std::vector<std::string> mil_types_of(const Node& node) {
  if (node.op.as<RmsNorm>() != nullptr) return {"rms_norm", "mul", "reduce_mean", "add", "rsqrt"};
  if (const auto* norm = node.op.as<VectorNorm>())
    return {"mul", norm->averages ? "reduce_mean" : "reduce_sum", "sqrt"};
  constexpr std::pair<std::string_view, std::string_view> kOthers[] = {
      {"div", "real_div"},
      {"min", "minimum"},
      {"max", "maximum"},
      {"clamp", "clip"},
      {"fake_quantize", "quantize"},
      {"expand", "tile"},
      {"slice", "slice_by_index"},
      {"flip", "reverse"},
      {"gelu_tanh", "gelu"},
      {"arg_sort", "argsort"},
      {"grid_sample", "resample"},
      {"hard_sigmoid", "sigmoid_hard"},
      {"gather_along", "gather_along_axis"},
      {"scatter_along", "scatter_along_axis"},
      {"upsample", "upsample_nearest_neighbor"},
      {"resize_linear", "resize_bilinear"},
      {"pool_max", "max_pool"},
      {"pool_average", "avg_pool"},
      {"pool_average_inside", "avg_pool"},
      {"recurrent_lstm", "lstm"},
      {"recurrent_gru", "gru"},
  };
  const std::string name = node.op.name();
  const auto* other = std::ranges::find(kOthers, name, &std::pair<std::string_view, std::string_view>::first);
  return {other == std::end(kOthers) ? name : std::string(other->second)};
}

/// A path matches a module and all inside it, from any of its components on.
bool is_inside(const std::string& module, const std::string& path) {
  return !path.empty() && ("." + module + ".").find("." + path + ".") != std::string::npos;
}

bool matches(const Node& node, const std::string& name) {
  const bool is_named =
      !name.empty() && (node.result().label() == name || (node.location && node.location->node == name));
  return is_named || std::ranges::count(mil_types_of(node), name) > 0 ||
         (node.location && is_inside(node.location->module, name));
}

}  // namespace

bool is_selected(const Node& node, const ConvertOptions& options) {
  const auto is_deselected = [&](const std::string& type) {
    const Location place = node.location ? *node.location : Location();
    return !options.may_use_fp16({type, std::string(node.result().label()), place.module, place.op});
  };
  return std::ranges::any_of(options.keep_fp32, [&](const std::string& name) { return matches(node, name); }) ||
         (options.may_use_fp16 && std::ranges::any_of(mil_types_of(node), is_deselected));
}

void expect_selections_match(const Graph& graph, const ConvertOptions& options) {
  for (const std::string& name : options.keep_fp32) {
    bool is_matched = false;
    std::set<std::string> types;
    std::string module;
    for_each_node(graph.body(), [&](const Node& node) {
      if (node.inputs.empty()) return;
      is_matched = is_matched || matches(node, name);
      types.insert(mil_types_of(node)[0]);
      if (module.empty() && node.location) module = node.location->module;
    });
    check(is_matched,
          "\"{}\" is to be kept in fp32, but matches nothing. Give a module's path{}, an op's name, or one of the "
          "model's op types: {}. An op that is merged into the next, as a convolution into its batch norm, goes by "
          "the name of that one",
          name, module.empty() ? "" : fmt::format(" such as \"{}\"", module), join(types));
  }
}

}  // namespace transom
