#include <algorithm>

#include "formats/model_file.h"
#include "support/text.h"
#include "tensor/images.h"
#include "transforms/rewrite.h"
#include "transom/transom.h"
#include "verify/sizes.h"
#include "verify/verifier.h"

namespace transom {
namespace {

/// The inputs of a converted model, as a request to its source.
InputRequests requests_like(const Program& program) {
  InputRequests requests;
  for (const Value input : program.graph.inputs()) {
    std::vector<AxisSpec>& shape = requests.inputs.emplace_back(InputSpec{.dtype = input.dtype()}).shape.emplace();
    for (const Dim& size : input.shape()) {
      shape.push_back(size.is_constant() ? AxisSpec(size.value()) : AxisSpec(to_identifier(size.str())));
      const auto* name = std::get_if<std::string>(&shape.back());
      if (name == nullptr || std::ranges::count(requests.sizes, *name, &SizeSpec::name) > 0) continue;
      requests.sizes.push_back({*name, std::max<int64_t>(size.range().lowest, 1), size.range().highest,
                                program.signature.default_sizes.find(size)});
    }
  }
  return requests;
}

bool is_swapped(const std::map<size_t, ColorLayout>& ours, size_t position, ColorLayout theirs) {
  const auto found = ours.find(position);
  return found != ours.end() && found->second != theirs && channel_count(found->second) == 3 &&
         channel_count(theirs) == 3;
}

/// An app gives both models the same picture, and sees their pictures, whatever order their channels have.
void match_color_order(const Signature& wanted, Program& program) {
  Builder b;
  Values inputs = copy_inputs(b, program.graph);
  bool swaps = false;
  const auto reorder = [&](const auto& ours, const auto& theirs, Values& values) {
    for (const auto& [position, layout] : theirs) {
      if (!is_swapped(ours, position, layout)) continue;
      values[position] = b.flip(values[position], {1});
      swaps = true;
    }
  };
  reorder(wanted.input_images, program.signature.input_images, inputs);
  Values outputs = inline_graph(b, program.graph, inputs);
  reorder(wanted.output_images, program.signature.output_images, outputs);
  if (swaps) program.graph = std::move(b).finish(std::move(outputs));
}

std::vector<std::string> labels_as_text(const Classes& classes) {
  if (const auto* numbers = std::get_if<Ints>(&classes.labels)) {
    std::vector<std::string> texts;
    for (const int64_t number : *numbers) texts.push_back(std::to_string(number));
    return texts;
  }
  return std::get<std::vector<std::string>>(classes.labels);
}

/// Equal scores mean nothing to an app under other labels.
std::optional<Check> check_labels(const Signature& first, const Signature& second) {
  if (!first.classes || !second.classes || first.classes->labels == second.classes->labels) return std::nullopt;
  const std::vector<std::string> ours = labels_as_text(*first.classes);
  const std::vector<std::string> theirs = labels_as_text(*second.classes);
  const auto [our, their] = std::ranges::mismatch(ours, theirs);
  return Check{.kind = "labels",
               .samples = "no inputs",
               .outcome = Check::Outcome::failed,
               .error = std::numeric_limits<double>::infinity(),
               .detail = our == ours.end() || their == theirs.end()
                             ? "the labels differ in number or in type"
                             : fmt::format("class {} is \"{}\", not \"{}\"", our - ours.begin(), printable(*their),
                                           printable(*our)),
               .fault = Check::Fault::translation};
}

}  // namespace

Report verify(const std::filesystem::path& source, const std::filesystem::path& converted, const NamedTensors& samples,
              const VerifyOptions& options) {
  expect_valid_tolerance(options.tolerance);
  std::vector<NamedTensors> all_samples = options.more_samples;
  if (!samples.empty()) all_samples.insert(all_samples.begin(), samples);
  const ModelSource other = open_source(converted);
  const auto function_of = [&](const ModelSource& model) {
    const Writer* writer = model.format->writer;
    return writer != nullptr && writer->interface.has_functions ? options.function : "";
  };
  ModelFile second;
  using_source(converted, other, [&] { second = read_model(other, {.function = function_of(other)}); });
  const ModelSource found = open_source(source);
  const bool takes_any_shape = found.format->takes_shapes_from_samples() && all_samples.empty();
  Report report{.device_rules_checked = other.format->has_device_rules};
  for (const Violation& violation : second.violations) report.warnings.push_back(violation.str() + ".");
  using_source(source, found, [&] {
    InputRequests requests = takes_any_shape ? requests_like(second.program) : InputRequests();
    requests.function = function_of(other).empty() ? options.function : function_of(found);
    const Program first = read_model(found, requests, all_samples.empty() ? samples : all_samples[0]).program;
    expect_comparable(first.graph, second.program.graph);
    match_color_order(first.signature, second.program);
    Verifier verifier(first,
                      {.trials = {all_samples, conditions_to_fit(first.graph, second.program.graph), options.progress},
                       .tolerance = options.tolerance,
                       .warn_of_empty_tensors = other.format->has_device_rules});
    Findings findings = verifier.check(second.program);
    report.checks = std::move(findings.checks);
    if (const std::optional<Check> labels = check_labels(first.signature, second.program.signature))
      report.checks.push_back(*labels);
    report.warnings.insert(report.warnings.end(), findings.warnings.begin(), findings.warnings.end());
  });
  in_file(converted, [&] { other.stored.expect_unchanged(); });
  return report;
}

}  // namespace transom
