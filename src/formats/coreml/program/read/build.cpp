#include "formats/coreml/program/read/build.h"

#include <algorithm>
#include <tuple>

#include "formats/coreml/program/read/families.h"
#include "formats/coreml/program/read/reader.h"
#include "formats/coreml/program/signatures.h"
#include "reference/evaluate.h"
#include "tensor/cast.h"

namespace transom::coreml::mil {
namespace {

using Rules = std::vector<ParameterRule>;
using RuleTypes = ParameterRule::Types;

constexpr int kDeepestFold = 64;
constexpr int64_t kLargestFold = int64_t{1} << 26;

class Folder {
 public:
  std::optional<Tensor> contents(Value value, int depth = 0) {
    if (const Tensor* tensor = constant_of(value)) return *tensor;
    if (const auto found = known_.find(value.id()); found != known_.end()) return found->second;
    if (depth == kDeepestFold || !value.shape().is_constant() || value.shape().product().value() > kLargestFold)
      return std::nullopt;
    std::optional<Tensor> tensor = from_sizes(value);
    if (!tensor) tensor = from_operands(value.node(), depth);
    if (tensor) known_.emplace(value.id(), *tensor);
    return tensor;
  }

 private:
  /// One size can be fixed while the others in its shape are not.
  static std::optional<Tensor> from_sizes(Value value) {
    const std::optional<Shape> sizes = is_integer(value.dtype()) ? known_sizes(value) : std::nullopt;
    if (!sizes || !sizes->is_constant()) return std::nullopt;
    return integer_tensor(value.dtype(), value.shape().values(), sizes->values());
  }

  std::optional<Tensor> from_operands(const Node& node, int depth) {
    if (node.types.size() != 1 || !has_kernel(node) || node.op.definition().defines_sizes ||
        !node.op.sizes().is_constant())
      return std::nullopt;
    Tensors operands;
    for (const Value input : node.inputs) {
      const std::optional<Tensor> operand = contents(input, depth + 1);
      if (!operand) return std::nullopt;
      operands.push_back(*operand);
    }
    Bindings none;
    return evaluate(node, operands, none)[0];
  }

  std::map<size_t, Tensor> known_;
};

const ParameterRule* find_rule(const Rules& rules, std::string_view name) {
  const auto found = std::ranges::find(rules, name, &ParameterRule::name);
  return found == rules.end() ? nullptr : &*found;
}

/// The oldest version of the op that has all these parameters.
int version_for(const std::string& type, const Parameters& parameters) {
  // The version that dropped this parameter also changed the layout of the boxes.
  if (type == "non_maximum_suppression" && !parameters.contains("score_threshold")) return kIos17;
  std::set<std::string_view> known;
  for (int version = kIos15; version <= kIos26; ++version) {
    const Rules rules = signature_of(type, version);
    if (std::ranges::all_of(parameters, [&](const auto& given) { return find_rule(rules, given.first) != nullptr; }))
      return version;
    for (const ParameterRule& rule : rules) known.insert(rule.name);
  }
  for (const auto& given : parameters)
    check(known.contains(given.first), "there is no parameter {}; there are {}", given.first, join(known));
  fail("no version of this op has all of these parameters");
}

bool shares_dtype(const ParameterRule* rule) {
  return rule != nullptr &&
         (rule->types == RuleTypes::any || rule->types == RuleTypes::numbers || rule->types == RuleTypes::floats);
}

/// The highest kind wins. Within it a tensor wins over a scalar, that over a constant, and only then the wider dtype.
std::optional<DType> shared_dtype(const Parameters& parameters, const Rules& rules) {
  Values operands;
  bool needs_floats = false;
  for (const auto& [name, given] : parameters) {
    const ParameterRule* rule = find_rule(rules, name);
    const auto* values = std::get_if<Values>(&given);
    if (values == nullptr || !shares_dtype(rule)) continue;
    operands.insert(operands.end(), values->begin(), values->end());
    needs_floats = needs_floats || rule->types == RuleTypes::floats;
  }
  if (operands.empty()) return std::nullopt;
  const Value leader = std::ranges::max(operands, {}, [](Value x) {
    const bool varies = constant_of(x) == nullptr;
    return std::tuple(kind_of(x.dtype()), varies, varies && x.rank() > 0, byte_width(x.dtype()));
  });
  const bool is_python_float = leader.dtype() == DType::f64 && constant_of(leader) != nullptr;
  return is_python_float || (needs_floats && !is_inexact(leader.dtype())) ? DType::f32 : leader.dtype();
}

/// A constant stays one, since many parameters have to be.
Value converted(Builder& b, Value x, DType dtype) {
  const Tensor* tensor = constant_of(x);
  if (tensor == nullptr) return b.cast(x, dtype);
  if (is_integer(dtype) && dtype != x.dtype()) {
    for (const int64_t number : to_ints(*tensor))
      check(integer_limits(dtype).contains(number), "{} does not fit in {}", number, dtype);
  }
  return b.constant(cast(*tensor, dtype));
}

Value prepared(Builder& b, Value x, const ParameterRule* rule, DType shared) {
  if (const std::optional<Tensor> known = rule != nullptr && rule->constant ? known_contents(x) : std::nullopt)
    x = b.constant(*known);
  if (shares_dtype(rule)) return converted(b, x, shared);
  return x.dtype() == DType::f64 && shared != DType::f64 ? converted(b, x, DType::f32) : x;
}

MilDType declared_dtype(DType dtype) {
  return dtype == DType::f64 ? MilDType::fp64 : dtype == DType::i64 ? MilDType::int64 : storage_of(dtype);
}

/// A file shows the number of parts by listing them.
size_t part_count(MilCall& call) {
  constexpr int64_t kMostParts = 1 << 16;
  const int64_t count = call.has("split_sizes") ? call.constant("split_sizes").size() : call.integer("num_splits");
  check(count > 0 && count <= kMostParts, "cannot split into {} parts", count);
  return count;
}

/// Without axes, only those that are always 1 are dropped.
void name_squeezed_axes(Builder& b, Parameters& parameters) {
  const auto* x = parameters.contains("x") ? std::get_if<Values>(&parameters.at("x")) : nullptr;
  if (x == nullptr || x->empty() || parameters.contains("axes")) return;
  Ints axes = axis_range(0, x->front().rank());
  std::erase_if(axes, [&](int64_t axis) { return x->front().dim(axis) != 1; });
  parameters["axes"] = Values{b.constant(integer_tensor(DType::i64, {std::ssize(axes)}, axes))};
}

Values build_known_op(Builder& b, const std::string& type, Parameters& parameters) {
  Scope scope(b, version_for(type, parameters));
  if (type == "squeeze") name_squeezed_axes(b, parameters);
  const Rules rules = signature_of(type, kIos26);
  const DType dtype = shared_dtype(parameters, rules).value_or(type == "one_hot" ? DType::i32 : DType::f32);

  Operation op{.type = type, .outputs = {{"", {declared_dtype(dtype)}}}};
  for (const auto& [parameter, given] : parameters) {
    const auto* values = std::get_if<Values>(&given);
    std::vector<std::string>& names = op.inputs[parameter];
    names.resize(values != nullptr ? values->size() : 1);
    for (size_t i = 0; i < names.size(); ++i) {
      names[i] = fmt::format("{}[{}]", parameter, i);
      scope.define(names[i], values != nullptr
                                 ? Scope::Named{prepared(b, (*values)[i], find_rule(rules, parameter), dtype)}
                                 : Scope::Named{{}, std::get<std::string>(given)});
    }
  }
  MilCall call(scope, op);
  if (type == "split") op.outputs.resize(part_count(call));
  return call.finish_undeclared(op_readers().at(type)(call), dtype);
}

}  // namespace

Values build_op(Builder& b, const std::string& type, Parameters parameters) {
  try {
    return build_known_op(b, type, parameters);
  } catch (const std::logic_error&) {
    fail("the parameters do not fit together");
  }
}

std::vector<std::string> buildable_ops() {
  std::vector<std::string> names = supported_ops();
  std::erase_if(names, [](const std::string& name) {
    const auto is_named = [&](const OpReader& reader) { return reader.names() == name; };
    return name == "const" || name == "classify" || std::ranges::any_of(control_ops(), is_named);
  });
  return names;
}

std::optional<Tensor> known_contents(Value value) { return Folder().contents(value); }

}  // namespace transom::coreml::mil
