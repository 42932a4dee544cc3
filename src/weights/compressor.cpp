#include "weights/compressor.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"
#include "tensor/cast.h"

namespace transom::compression {
namespace {

void check_share(double share, std::string_view what) {
  check(share >= 0 && share <= 1, "{} must be from 0 to 1, not {}", what, share);
}

void check_pruned_axis(int64_t axis) { check(axis == 0 || axis == 1, "pruning goes along axis 0 or 1, not {}", axis); }

void check_method(const Quantize& method) {
  check(method.granularity != Quantize::Granularity::block || !method.block_sizes.empty(), "a block needs a size");
  for (const int64_t size : method.block_sizes) check(size >= 0, "a block cannot have the size {}", size);
}

void check_method(const Palettize& method) {
  check(method.bits.has_value() == (method.mode != Palettize::Mode::unique),
        "the modes kmeans and uniform need nbits, and unique takes none");
  check(method.vector_length == 1 || (method.vector_length > 1 && method.mode == Palettize::Mode::kmeans),
        "cluster_dim must be 1, or with the mode kmeans more, and not {}", method.vector_length);
  check(method.group_size >= 0, "a group cannot have the size {}", method.group_size);
}

void check_method(const PruneBelow& method) {
  check(method.threshold >= 0, "the threshold cannot be {}", method.threshold);
  check_share(method.least_sparsity, "the least sparsity");
}

void check_method(const PruneSmallest& method) {
  check_share(method.sparsity, "the sparsity");
  check(method.block_size > 0, "a block cannot have the size {}", method.block_size);
  check_pruned_axis(method.axis);
}

void check_method(const PruneInGroups& method) {
  check(method.dropped >= 0 && method.dropped <= method.group_size && method.group_size > 0,
        "cannot prune {} of every {} elements", method.dropped, method.group_size);
  check_pruned_axis(method.axis);
}

void check_bits(const Scheme& scheme, Widths widths) {
  const auto* quantize = std::get_if<Quantize>(&scheme.method);
  const auto* palettize = std::get_if<Palettize>(&scheme.method);
  const int bits = quantize != nullptr ? quantize->bits : palettize != nullptr ? palettize->bits.value_or(1) : 8;
  if (widths == Widths::any) {
    check(bits >= (quantize != nullptr && quantize->symmetric ? 2 : 1) &&
              (bits <= 8 || (bits == 16 && quantize != nullptr)),
          "these weights cannot have {} bits", bits);
    return;
  }
  check(quantize == nullptr || bits == 4 || bits == 8, "weights are quantized to 4 or 8 bits, not {}", bits);
  check(std::ranges::count(kIndexWidths, bits) > 0, "a table's indices cannot have {} bits; choose from {}", bits,
        join(kIndexWidths));
}

bool is_structured(const Scheme& scheme) {
  const auto* smallest = std::get_if<PruneSmallest>(&scheme.method);
  return std::holds_alternative<PruneInGroups>(scheme.method) || (smallest != nullptr && smallest->block_size > 1);
}

bool is_finite(const Tensor& weight) {
  const Tensor wide = cast(weight, DType::f32);
  return std::all_of(wide.data<float>(), wide.data<float>() + wide.size(), [](float x) { return std::isfinite(x); });
}

std::string form_of(const Outcome& outcome) {
  if (const auto* quantized = std::get_if<Quantized>(&outcome)) return fmt::format("{}-bit integers", quantized->bits);
  if (const auto* palettized = std::get_if<Palettized>(&outcome))
    return fmt::format("{}-bit indices", palettized->bits);
  if (const auto* vectors = std::get_if<VectorPalettized>(&outcome))
    return fmt::format("{}-bit indices of vectors", vectors->bits);
  return std::holds_alternative<Pruned>(outcome) ? "sparse" : "";
}

}  // namespace

std::vector<Scheme> Plan::schemes() const {
  std::vector<Scheme> all;
  if (global) all.push_back(*global);
  for (const Schemes* listed : {&by_type, &by_name}) {
    for (const auto& [key, scheme] : *listed) {
      if (scheme) all.push_back(*scheme);
    }
  }
  return all;
}

void validate(const Scheme& scheme, Widths widths) {
  check_bits(scheme, widths);
  check(scheme.weight_threshold >= 0, "the weight threshold cannot be {}", scheme.weight_threshold);
  std::visit([](const auto& method) { check_method(method); }, scheme.method);
}

Compressor::Compressor(Plan plan) : plan_(std::move(plan)) {
  for (const Scheme& scheme : plan_.schemes()) validate(scheme);
}

void Compressor::note_op(std::string_view type, std::string_view name) {
  types_.emplace(type);
  names_.emplace(name);
}

const std::optional<Scheme>& Compressor::scheme_of(const Use& use) const {
  if (plan_.by_name.contains(use.op_name)) return plan_.by_name.at(use.op_name);
  return plan_.by_type.contains(use.op_type) ? plan_.by_type.at(use.op_type) : plan_.global;
}

const Scheme* Compressor::scheme_for(const Candidate& weight) const {
  if (weight.uses.empty() || weight.value.rank() < 2 || !is_float(weight.value.dtype())) return nullptr;
  const auto selecting = [&](const std::optional<Scheme>& scheme) {
    return scheme && weight.value.size() > scheme->weight_threshold ? &*scheme : nullptr;
  };
  if (plan_.by_name.contains(weight.name)) return selecting(plan_.by_name.at(weight.name));
  const Scheme* first = selecting(scheme_of(weight.uses[0]));
  for (const Use& use : weight.uses) {
    const Scheme* other = selecting(scheme_of(use));
    check(first == other || (first != nullptr && other != nullptr && *first == *other),
          "the weight \"{}\" is read by \"{}\" and \"{}\", whose configs differ; give it a config by its own name",
          weight.name, weight.uses[0].op_name, use.op_name);
  }
  return first;
}

Outcome Compressor::outcome_of(const Candidate& weight, const Scheme& scheme) const {
  const Tensor& value = weight.value;
  if (value.dtype() != DType::f16 && value.dtype() != DType::f32)
    return Skipped{fmt::format("it is {}", value.dtype())};
  if (!is_finite(value)) return Skipped{"it holds an infinity or a NaN"};
  if (is_structured(scheme) && !plan_.by_name.contains(weight.name) &&
      !std::ranges::all_of(weight.uses, &Use::is_layer_weight))
    return Skipped{"only conv and linear weights are pruned in blocks or groups"};
  // Any axes give a correct weight, so where its readers disagree the first one decides.
  const auto wrapped = [&](int64_t axis) { return axis < 0 ? axis + value.rank() : axis; };
  const ChannelAxes axes{wrapped(weight.uses[0].axes.output), wrapped(weight.uses[0].axes.input)};
  return std::visit(
      [&](const auto& method) {
        if constexpr (requires { method.vector_length; }) {
          return compression::apply(method, value, axes, weight.mask ? &*weight.mask : nullptr);
        } else if constexpr (requires { method.granularity; }) {
          return compression::apply(method, value, axes);
        } else {
          return compression::apply(method, value);
        }
      },
      scheme.method);
}

Outcome Compressor::compress(const Candidate& weight, const Scheme& scheme) {
  Outcome outcome = with_context([&] { return fmt::format("the weight \"{}\"", weight.name); },
                                 [&] { return outcome_of(weight, scheme); });
  record(weight, outcome);
  return outcome;
}

void Compressor::skip(const Candidate& weight, std::string reason) { record(weight, Skipped{std::move(reason)}); }

void Compressor::record(const Candidate& weight, const Outcome& outcome) {
  WeightRecord& record = records_.emplace_back(WeightRecord{weight.name, weight.value.shape(), {}, form_of(outcome)});
  for (const Use& use : weight.uses) record.ops.push_back(use.op_name);
  if (const auto* skipped = std::get_if<Skipped>(&outcome)) record.skipped_because = skipped->reason;
}

std::vector<std::string> Compressor::finish() const {
  for (const auto& entry : plan_.by_name) {
    check(names_.contains(entry.first),
          "no op or weight is named \"{}\"; the report of a compression without names lists them in `weights`",
          entry.first);
  }
  std::vector<std::string> warnings;
  for (const auto& entry : plan_.by_type) {
    if (!types_.contains(entry.first))
      warnings.push_back(fmt::format("The model has no op of the type \"{}\".", entry.first));
  }
  if (records_.empty())
    warnings.emplace_back(
        plan_.is_joint ? "No weight was selected. Joint compression only takes those that are compressed already."
                       : "No weight was selected. Those that are small or already compressed never are.");
  return warnings;
}

}  // namespace transom::compression
