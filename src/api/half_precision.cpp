#include "api/half_precision.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "ops/ops.h"
#include "passes/precision.h"
#include "runtime/feed.h"
#include "verify/samples.h"
#include "verify/sizes.h"

namespace transom {
namespace {

/// Most ops have the name that ML Program has for them.
std::string mil_type_of(const Node& node) {
  constexpr std::pair<std::string_view, std::string_view> kOthers[] = {
      {"div", "real_div"},
      {"min", "minimum"},
      {"max", "maximum"},
      {"clamp", "clip"},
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
  return other == std::end(kOthers) ? name : std::string(other->second);
}

}  // namespace

Graph SafeNarrowing::operator()(const Graph& single) {
  if (!exempt_) exempt_ = options_.verify ? find_exemptions(single) : Exemptions();
  return narrow(single, *exempt_);
}

Graph SafeNarrowing::narrow(const Graph& single, const Exemptions& exempt) {
  kept_.clear();
  std::set<const Location*> listed;
  return to_half_precision(single, [&](const Node& node) {
    const auto found = exempt.find(node.location.get());
    const bool is_deselected =
        options_.may_use_fp16 && !options_.may_use_fp16(mil_type_of(node), node.result().label());
    if (found == exempt.end() && !is_deselected) return false;
    if (listed.insert(node.location.get()).second)
      kept_.push_back({node.describe(), std::string(is_deselected ? "selected" : found->second)});
    return true;
  });
}

Exemptions SafeNarrowing::find_exemptions(const Graph& single) {
  const std::vector<std::optional<Tensor>> given = arrange(source_, samples_);
  const std::optional<Bindings> sizes = choose_sizes(source_, SizeChoice::usual, {}, sizes_of_samples(source_, given));
  if (!sizes) return {};
  const Sampler sampler(source_, given);
  for (const Sampler::Style style : {Sampler::Style::varied, Sampler::Style::positive}) {
    try {
      Tensors inputs = sampler.make(*sizes, style);
      for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = conform(inputs[i], single.inputs()[i].type());
      return calibrate(single, inputs, [&](const Exemptions& exempt) { return narrow(single, exempt); });
    } catch (const Error&) {
      continue;  // If no inputs will do, verification says why.
    }
  }
  return {};
}

}  // namespace transom
