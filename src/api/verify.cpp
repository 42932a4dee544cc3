#include <algorithm>

#include "api/model_file.h"
#include "base/text.h"
#include "transom/transom.h"
#include "verify/compare.h"
#include "verify/sizes.h"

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

}  // namespace

Report verify(const std::filesystem::path& source, const std::filesystem::path& converted,
              const NamedTensors& samples) {
  const ModelFile second = open_model(converted);
  const ModelSource found = open_source(source);
  const bool takes_any_shape = found.format == Format::torchscript && samples.empty();
  ModelFile first{};
  in_file(source, [&] {
    first = read_model(found, takes_any_shape ? requests_like(second.program) : InputRequests(), samples);
  });
  Report report{.device_rules_checked = is_coreml(second.format)};
  for (const coreml::Violation& violation : second.violations) report.warnings.push_back(violation.str() + ".");
  in_file(source, [&] {
    const CompareOptions options{
        samples, {}, is_coreml(second.format), conditions_to_fit(first.program.graph, second.program.graph)};
    compare_programs(first.program, second.program, options, report);
  });
  return report;
}

}  // namespace transom
