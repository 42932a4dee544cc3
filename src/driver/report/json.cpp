// What `--json` prints. The Python package builds its reports from the same text.

#include "io/json_output.h"
#include "tensor/dtype.h"
#include "transom/bench.h"
#include "transom/compression.h"
#include "transom/inspection.h"
#include "transom/report.h"

namespace transom {
namespace {

constexpr std::string_view kOutcomes[] = {"passed", "failed", "not_run"};
constexpr std::string_view kFaults[] = {"none", "capture", "translation", "precision"};

template <class T>
JsonOutput json_of(const std::optional<T>& number) {
  return number ? JsonOutput(*number) : JsonOutput();
}

JsonOutput json_of(const Check& check) {
  return {{"kind", check.kind},
          {"sizes", check.sizes},
          {"samples", check.samples},
          {"reference", check.reference},
          {"outcome", kOutcomes[static_cast<size_t>(check.outcome)]},
          {"error", check.outcome == Check::Outcome::not_run ? JsonOutput() : JsonOutput(check.error)},
          {"tolerance", check.tolerance},
          {"detail", check.detail},
          {"translation_error", json_of(check.translation_error)},
          {"fault", kFaults[static_cast<size_t>(check.fault)]}};
}

JsonOutput json_of(const KeptOp& op) {
  return {{"place", op.place}, {"reason", op.reason}, {"op", op.op}, {"module", op.module}, {"line", op.line}};
}

JsonOutput json_of(const Port& port) {
  JsonOutput shape = JsonOutput::array();
  for (const AxisSpec& size : port.shape) std::visit([&](const auto& value) { shape.push_back(value); }, size);
  return {{"name", port.name}, {"dtype", long_name(port.dtype)}, {"shape", shape}};
}

JsonOutput json_of(const SizeSpec& size) {
  return {{"name", size.name},
          {"lowest", size.lowest},
          {"highest", json_of(size.highest)},
          {"default", json_of(size.usual)}};
}

JsonOutput json_of(const compression::WeightRecord& weight) {
  JsonOutput choices = JsonOutput::array();
  for (const auto& [bits, bytes, error] : weight.choices)
    choices.push_back({{"bits", bits}, {"bytes", bytes}, {"error", error}});
  return {{"name", weight.name},
          {"shape", weight.shape},
          {"ops", weight.ops},
          {"form", weight.form},
          {"skipped_because", weight.skipped_because},
          {"bits", weight.bits},
          {"choices", choices}};
}

JsonOutput json_of(const Benchmark::Kernel& kernel) {
  return {{"kind", kernel.kind}, {"place", kernel.place}, {"result", kernel.result}, {"seconds", kernel.seconds}};
}

JsonOutput json_of(const Placement::Chip& chip) {
  return {{"name", chip.name}, {"regions", chip.regions}, {"share", chip.share}};
}

JsonOutput json_of(const Placement::Departure& op) {
  return {{"rule", op.rule},   {"reason", op.reason}, {"cure", op.cure},
          {"chips", op.chips}, {"count", op.count},   {"matters", op.matters},
          {"op", op.op},       {"module", op.module}, {"line", op.line}};
}

JsonOutput json_of(const Placement& placement);

template <class T>
JsonOutput json_of(const std::vector<T>& items) {
  JsonOutput list = JsonOutput::array();
  for (const T& item : items) list.push_back(json_of(item));
  return list;
}

JsonOutput json_of(const Placement& placement) {
  return {{"function", placement.function},
          {"chips", json_of(placement.chips)},
          {"convolution_share", placement.convolution_share},
          {"leaves", json_of(placement.leaves)},
          {"text", placement.str()}};
}

JsonOutput json_of(const CompressionReport& report) {
  JsonOutput errors = JsonOutput::object();
  JsonOutput divergences = JsonOutput::object();
  JsonOutput agreements = JsonOutput::object();
  for (const Deviation::Output& output : report.deviation.outputs) {
    errors[output.name] = output.error;
    if (output.divergence) divergences[output.name] = *output.divergence;
    if (output.agreement) agreements[output.name] = *output.agreement;
  }
  return {{"bytes_before", report.bytes_before},
          {"bytes_after", report.bytes_after},
          {"weights", json_of(report.weights)},
          {"quantized_activations", report.quantized_activations},
          {"output_errors", errors},
          {"divergences", divergences},
          {"agreements", agreements},
          {"sizes", report.deviation.sizes},
          {"samples", report.deviation.samples},
          {"warnings", report.warnings},
          {"text", report.str()}};
}

}  // namespace

std::string Report::json() const {
  return json_text(
      {{"target", target},
       {"chose_oldest_target", chose_oldest_target},
       {"device_rules_checked", device_rules_checked},
       {"verified", verified()},
       {"checks", json_of(checks)},
       {"kept_in_fp32", json_of(kept_in_fp32)},
       {"warnings", warnings},
       {"conditions", conditions},
       {"placements", json_of(placements)},
       {"compression", compression ? json_of(*compression) : JsonOutput()},
       {"float16", float16 ? JsonOutput{{"weights", float16->weights}, {"ops", float16->ops}} : JsonOutput()}});
}

std::string Inspection::json() const {
  JsonOutput blockers = JsonOutput::object();
  for (const Target& target : targets) blockers[target.key] = target.blockers;
  JsonOutput all{{"format", format},          {"functions", functions},
                 {"inputs", json_of(inputs)}, {"outputs", json_of(outputs)},
                 {"sizes", json_of(sizes)},   {"guards", guards},
                 {"ops", op_counts},          {"weight_bytes", weight_bytes},
                 {"blockers", blockers},      {"broken_rules", broken_rules},
                 {"warnings", warnings}};
  if (placement) all["placement"] = json_of(*placement);
  if (!graph.empty()) all["graph"] = graph;
  return json_text(all);
}

std::string CompressionReport::json() const { return json_text(json_of(*this)); }

std::string Benchmark::json() const {
  return json_text({{"inputs", json_of(inputs)},
                    {"threads", threads},
                    {"runs", runs.size()},
                    {"first_run_seconds", first_run},
                    {"median_seconds", runs[runs.size() / 2]},
                    {"fastest_seconds", runs.front()},
                    {"slowest_seconds", runs.back()},
                    {"kernels", json_of(kernels)}});
}

}  // namespace transom
