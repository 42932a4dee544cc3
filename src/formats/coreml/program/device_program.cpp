#include "formats/coreml/program/device_program.h"

#include <algorithm>

#include "tensor/cast.h"
#include "weights/encoding.h"

namespace transom::coreml {
namespace {

class Describer {
 public:
  DeviceProgram describe(const MilModel& model) && {
    for (const Feature& state : model.states) program_.state_shapes.emplace(state.name, state.shape);
    program_.has_enumerated_shapes =
        std::ranges::none_of(model.inputs, &Feature::is_ranged) &&
        std::ranges::any_of(model.inputs, [](const Feature& input) { return !input.enumerated_shapes.empty(); });
    add_block(model.main);
    return std::move(program_);
  }

 private:
  DeviceValue& define(const Variable& variable) {
    const bool is_text = variable.type.dtype == MilDType::string;
    return values_[variable.name] = {variable.type.shape, is_text ? DType::u8 : dtype_of(variable.type.dtype)};
  }

  const std::string& name_of(const Operation& op, std::string_view parameter) const {
    static const std::string none;
    const auto found = op.inputs.find(parameter);
    return found == op.inputs.end() || found->second.empty() ? none : found->second[0];
  }

  void add_block(const Block& block) {
    for (const Variable& input : block.inputs) define(input);
    for (const Operation& op : block.operations) {
      for (const Block& inner : op.blocks) add_block(inner);
      op.type.starts_with("const") ? add_constant(op) : add_op(op);
    }
  }

  void add_constant(const Operation& op) {
    for (const Variable& output : op.outputs) {
      DeviceValue& value = define(output);
      value.is_constant = true;
      if (op.type == "const") {
        constants_[output.name] = &op;
        if (output.type.dtype != MilDType::string)
          program_.weight_bytes += static_cast<uint64_t>(known_elements(value)) * bit_width(output.type.dtype) / 8;
      } else if (op.type.ends_with("blockwise_shift_scale")) {
        const DeviceValue& scale = values_[name_of(op, "scale")];
        value.has_blocks = known_elements(scale) > 1 && scale.shape.size() == value.shape.size() &&
                           !compression::channel_axis(value.shape, scale.shape);
      }
    }
  }

  void add_op(const Operation& op) {
    DeviceOp described{op.type,
                       op.origin ? *op.origin : Location{op.type, op.outputs.empty() ? "" : op.outputs[0].name}};
    std::vector<std::pair<std::string, std::vector<std::string>>> inputs(op.inputs.begin(), op.inputs.end());
    std::ranges::stable_sort(inputs, {}, [](const auto& input) {
      constexpr std::string_view kFirst[] = {"x", "query", "y", "weight", "key"};
      return std::ranges::find(kFirst, input.first) - std::begin(kFirst);
    });
    for (const auto& [parameter, names] : inputs) {
      for (const std::string& name : names) {
        const DeviceValue& value = values_[name];
        if (!value.is_constant || is_float(value.dtype)) described.operands.push_back(value);
      }
    }
    for (const Variable& output : op.outputs) {
      described.results.push_back(define(output));
      values_[output.name].producer = std::ssize(program_.ops);
    }
    described.terms = terms_of(op, described);
    described.has_computed_shape = op.type == "reshape" && !values_[name_of(op, "shape")].is_constant;
    if (op.type == "pad") describe_padding(op, described);
    program_.ops.push_back(std::move(described));
  }

  const Operation* setting(const Operation& op, std::string_view parameter) const {
    const auto found = constants_.find(name_of(op, parameter));
    return found == constants_.end() ? nullptr : found->second;
  }

  int64_t terms_of(const Operation& op, const DeviceOp& described) const {
    const std::vector<DeviceValue>& in = described.operands;
    if (in.size() < 2 || in[0].shape.empty() || in[1].shape.empty()) return 0;
    const auto from_end = [](const DeviceValue& x, size_t place) {
      return std::max<int64_t>(x.shape[x.shape.size() - std::min(place, x.shape.size())], 1);
    };
    if (op.type == "conv" || op.type == "conv_transpose" || op.type == "linear")
      return static_cast<int64_t>(known_elements(in[1])) / std::max<int64_t>(in[1].shape[0], 1);
    if (op.type == "einsum") return from_end(in[0], 1);
    if (op.type == "scaled_dot_product_attention") return 2 * from_end(in[1], 2);
    if (op.type != "matmul") return 0;
    const Operation* flag = setting(op, "transpose_x");
    return from_end(in[0], flag != nullptr && flag->value.size() == 1 && to_double(flag->value) != 0 ? 2 : 1);
  }

  /// The amounts come in pairs, for the last axes.
  void describe_padding(const Operation& op, DeviceOp& described) const {
    const Operation* mode = setting(op, "mode");
    described.reflects = mode != nullptr && mode->text == "reflect";
    if (const Operation* amounts = setting(op, "pad")) {
      const std::vector<double> numbers = to_doubles(amounts->value);
      for (size_t i = 0; i + 4 < numbers.size(); ++i) described.pads_leading_axis |= numbers[i] != 0;
    }
  }

  DeviceProgram program_;
  std::map<std::string, DeviceValue> values_;
  std::map<std::string, const Operation*> constants_;
};

}  // namespace

DeviceProgram device_program(const MilModel& model) { return Describer().describe(model); }

}  // namespace transom::coreml
