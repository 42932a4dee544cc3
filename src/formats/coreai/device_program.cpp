#include "formats/coreai/device_program.h"

#include <algorithm>

#include "tensor/cast.h"
#include "weights/encoding.h"

namespace transom::coreai {
namespace {

/// As ML Program calls the op.
std::string common_name(std::string_view name) {
  constexpr std::string_view kPrefix = "broadcasting_";
  constexpr std::pair<std::string_view, std::string_view> kNames[] = {
      {"argmax", "reduce_argmax"}, {"batch_matmul", "matmul"},
      {"get_shape", "shape"},      {"if", "cond"},
      {"interpolate", "resize"},   {"modulo", "mod"},
      {"range", "range_1d"},       {"sort", "argsort"},
      {"while", "while_loop"},     {"reduce_product", "reduce_prod"},
  };
  if (name.starts_with(kPrefix)) name.remove_prefix(kPrefix.size());
  if (name.starts_with("conv")) return name.starts_with("conv_transpose") ? "conv_transpose" : "conv";
  const auto* known = std::ranges::find(kNames, name, &std::pair<std::string_view, std::string_view>::first);
  return std::string(known != std::end(kNames) ? known->second : name);
}

class Describer {
 public:
  Describer(const Asset& asset, const Function& function)
      : asset_(asset), function_(function), constants_(function.types.size()) {
    for (const ValueType& type : function.types) values_.push_back({type.shape, traits_of(type.element).dtype});
    for (size_t i = 0; i < std::min(function.inputs.size(), function.body.arguments.size()); ++i) {
      const ValueType& type = function.types[function.body.arguments[i]];
      if (type.kind == ValueType::Kind::handle) program_.state_shapes.emplace(function.inputs[i].name, type.shape);
    }
  }

  DeviceProgram describe() && {
    add_block(function_.body);
    return std::move(program_);
  }

 private:
  void add_block(const Block& block) {
    for (const Operation& op : block.operations) {
      if (op.results.empty() || op.name == "create_token") continue;
      for (const Block& inner : std::span(op.regions).first(is_control_flow(op.name) ? op.regions.size() : 0))
        add_block(inner);
      const bool is_constant = std::ranges::all_of(op.operands, [&](ValueId x) { return values_[x].is_constant; });
      is_constant ? add_constant(op) : add_op(op);
    }
  }

  void add_constant(const Operation& op) {
    for (const ValueId result : op.results) values_[result].is_constant = true;
    DeviceValue& value = values_[op.results[0]];
    value.has_blocks = std::ranges::any_of(op.operands, [&](ValueId x) { return values_[x].has_blocks; });
    if (op.name == "constant") {
      constants_[op.results[0]] = &op.data.elements;
      program_.weight_bytes += op.data.elements.size() * traits_of(function_.types[op.results[0]].element).bits / 8;
    } else if (op.name.ends_with("blockwise_shift_scale") && op.operands.size() > 1) {
      const DeviceValue& scale = values_[op.operands[1]];
      value.has_blocks = known_elements(scale) > 1 && scale.shape.size() == value.shape.size() &&
                         !compression::channel_axis(value.shape, scale.shape);
    }
  }

  void add_op(const Operation& op) {
    const Function* callee = op.callee.empty() ? nullptr : asset_.find(op.callee);
    const std::string& name = callee != nullptr && callee->composite ? callee->composite->name : op.name;
    DeviceOp described{common_name(name), op.origin ? *op.origin : Location{name, op.label, "", op.source_line}};
    const auto is_tensor = [&](ValueId x) { return function_.types[x].kind != ValueType::Kind::token; };
    for (const ValueId x : op.operands) {
      if (is_tensor(x) && (!values_[x].is_constant || is_float(values_[x].dtype)))
        described.operands.push_back(values_[x]);
    }
    for (const ValueId result : op.results) {
      if (is_tensor(result)) described.results.push_back(values_[result]);
      values_[result].producer = std::ssize(program_.ops);
    }
    described.terms = terms_of(described);
    described.has_computed_shape = name == "reshape" && !values_[op.operands.back()].is_constant;
    if (name == "pad" && op.operands.size() > 1 && constants_[op.operands[1]] != nullptr) {
      described.reflects = op.mode == mode_named("pad", "reflect");
      const std::vector<double> amounts = to_doubles(*constants_[op.operands[1]]);
      for (size_t i = 0; i + 4 < amounts.size(); ++i) described.pads_leading_axis |= amounts[i] != 0;
    }
    program_.ops.push_back(std::move(described));
  }

  static int64_t terms_of(const DeviceOp& op) {
    const std::vector<DeviceValue>& in = op.operands;
    if (in.size() < 2 || in[0].shape.size() < 2 || in[1].shape.size() < 2) return 0;
    const auto at_least_one = [](int64_t size) { return std::max<int64_t>(size, 1); };
    if (op.type.starts_with("conv")) return static_cast<int64_t>(known_elements(in[1])) / at_least_one(in[1].shape[0]);
    if (op.type == "scaled_dot_product_attention") return 2 * at_least_one(in[1].shape[in[1].shape.size() - 2]);
    return op.type == "matmul" ? at_least_one(in[0].shape.back()) : 0;
  }

  const Asset& asset_;
  const Function& function_;
  DeviceProgram program_{.is_core_ai = true};
  /// By `ValueId`.
  std::vector<DeviceValue> values_;
  std::vector<const Tensor*> constants_;
};

}  // namespace

DeviceProgram device_program(const Asset& asset, const Function& function) {
  return Describer(asset, function).describe();
}

}  // namespace transom::coreai
