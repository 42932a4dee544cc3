#include "formats/spec.h"

#include <algorithm>

#include "formats/coreml/formats.h"
#include "formats/coreml/pipeline/pipeline.h"
#include "formats/coreml/program/package.h"
#include "formats/coreml/rules/interface_rules.h"
#include "formats/model_file.h"
#include "io/output.h"
#include "io/staged_output.h"
#include "support/error.h"

namespace transom {
namespace {

namespace fs = std::filesystem;

/// For an axis without an upper bound.
constexpr int64_t kLongAxis = 1021;

/// An ML Program states the shape of every value, so a size that was fixed when it was written stays so.
void expect_flexible_function(const coreml::MilModel& model) {
  for (const auto& [name, type] : model.main.inputs) {
    const auto feature = std::ranges::find(model.inputs, name, &coreml::Feature::name);
    if (feature == model.inputs.end() || feature->ranges.size() != type.shape.size()) continue;
    for (size_t axis = 0; axis < type.shape.size(); ++axis) {
      const auto [lowest, highest] = feature->ranges[axis];
      if (type.shape[axis] == coreml::kUnknown || (lowest == type.shape[axis] && highest == lowest)) continue;
      const std::string& input = name;
      const auto first = std::ranges::find_if(model.main.operations, [&](const coreml::Operation& op) {
        return !op.outputs.empty() && std::ranges::any_of(op.inputs, [&](const auto& bound) {
          return std::ranges::count(bound.second, input) > 0;
        });
      });
      const std::string place = first == model.main.operations.end()
                                    ? "the program"
                                    : fmt::format("{} \"{}\"", first->type, first->outputs[0].name);
      fail(
          "{} was written for a size of {} on axis {} of \"{}\", and takes no other; convert the source again with "
          "that range",
          place, type.shape[axis], axis, name);
    }
  }
}

/// Case `number` of an input: an enumerated shape, or the smallest, the largest or the default of a range.
Ints shape_to_try(const coreml::Feature& input, size_t number) {
  if (!input.enumerated_shapes.empty())
    return input.enumerated_shapes[std::min(number, input.enumerated_shapes.size() - 1)];
  Ints shape = input.shape;
  for (size_t axis = 0; number < 2 && axis < std::min(shape.size(), input.ranges.size()); ++axis) {
    const auto [lowest, highest] = input.ranges[axis];
    shape[axis] = number == 0                   ? std::max<int64_t>(lowest, 1)
                  : highest == coreml::kUnknown ? std::max(kLongAxis, 2 * shape[axis] + 1)
                                                : highest;
  }
  return shape;
}

void expect_described_shapes(const fs::path& path) {
  const coreml::Container container = coreml::open_container(find_model(path).stored);
  if (container.is_program()) expect_flexible_function(coreml::decode_program(container));
  const coreml::Description description = coreml::decode_description(container.model);
  const std::vector<Violation> broken = coreml::check_flexible_inputs(description);
  check(broken.empty(), "a device would refuse these shapes:{}", TextBlock::of(broken));
  size_t count = 3;
  for (const coreml::Feature& input : description.inputs) count = std::max(count, input.enumerated_shapes.size());
  for (size_t number = 0; number < count; ++number) {
    InputRequests requests;
    std::vector<std::string> shapes;
    for (const coreml::Feature& input : description.inputs) {
      const Ints shape = shape_to_try(input, number);
      requests.inputs.push_back({.shape = std::vector<AxisSpec>(shape.begin(), shape.end())});
      shapes.push_back(fmt::format("{} = [{}]", input.name, join(shape)));
    }
    with_context(
        [&] {
          return fmt::format("the network cannot take {}, so convert the source again with those sizes", join(shapes));
        },
        [&] { read_model(path, requests); });
  }
}

}  // namespace

Spec spec_of(const ModelSource& source) {
  Spec spec;
  using_source(source.given_path, source, [&] {
    check(coreml::has_spec(source), "this is not a Core ML model");
    spec.encoded = source.stored.file.view();
    if (!source.package || !source.package->is_as_on_disk()) return;
    const fs::path weights = source.stored.folder.path_of("weights");
    if (fs::is_directory(weights)) spec.weights_folder = weights;
  });
  return spec;
}

void save_spec(const Spec& spec, const fs::path& path, bool check_shapes) {
  const Format* format = &format_to_write(path);
  const bool is_package = format == &coreml::kMlProgram;
  check(is_package || format == &coreml::kNeuralNetwork, "{}: a spec is saved as an .mlmodel or an .mlpackage",
        path.string());
  StagedOutput output(path);
  in_file(path, [&] {
    const fs::path file = is_package ? coreml::start_package(output.path()) : output.path();
    write_file(file, spec.encoded);
    const StoredModel stored = StoredModel::at(file);
    const bool is_program = coreml::holds_program(stored);
    check(!is_program || is_package, "an ML Program is saved as an .mlpackage");
    if (is_program && !spec.weights_folder.empty())
      fs::copy(spec.weights_folder, file.parent_path() / "weights", fs::copy_options::recursive);
    for (const StoredModel& stage : coreml::stages_of(stored)) {
      if (!spec.weights_folder.empty() || !coreml::holds_program(stage)) continue;
      with_context([] { return "an ML Program needs its weights_dir"; },
                   [&] { coreml::decode_program(coreml::open_container(stage)); });
    }
    if (check_shapes) expect_described_shapes(output.path());
    output.commit();
  });
}

}  // namespace transom
