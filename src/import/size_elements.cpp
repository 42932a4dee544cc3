#include "import/size_elements.h"

#include <algorithm>

#include "ir/builder.h"
#include "reference/evaluate.h"
#include "reference/kernels/movement.h"
#include "tensor/cast.h"

namespace transom {
namespace {

constexpr int64_t kMostElements = 64;
constexpr int kMostComplexity = 48;

using Element = SizeAlgebra::Element;

/// One element of an elementwise op.
Element apply(const SizeAlgebra& algebra, const Node& node, const SizeValues& in) {
  if (const auto* cast = node.op.as<Cast>()) return algebra.convert(in[0], cast->dtype);
  if (const auto* unary = node.op.as<Unary>()) return algebra.apply(unary->fn, in[0]);
  if (const auto* binary = node.op.as<Binary>())
    return algebra.apply(binary->fn, in[0], in[1], node.inputs[0].dtype() == DType::boolean);
  return node.op.as<Select>() != nullptr ? SizeAlgebra::select(in[0], in[1], in[2]) : std::nullopt;
}

/// first, first + 1, ... in the shape of `x`.
Tensor numbering(Value x, int64_t first) {
  const Ints shape = x.shape().values();
  return integer_tensor(DType::i64, shape, axis_range(first, first + element_count(shape)));
}

std::optional<SizeValues> elementwise(const SizeAlgebra& algebra, const Node& node,
                                      const std::vector<SizeValues>& operands) {
  const Ints shape = node.types[0].shape.values();
  std::vector<SizeValues> arguments(element_count(shape));
  for (size_t i = 0; i < operands.size() && !arguments.empty(); ++i) {
    Tensor sources(DType::i64, shape);
    const Value input = node.inputs[i];
    kernels::expand(numbering(input, 0).reshaped(input.shape().padded_to(std::ssize(shape)).values()), sources);
    for (size_t k = 0; k < arguments.size(); ++k) arguments[k].push_back(operands[i][sources.data<int64_t>()[k]]);
  }
  SizeValues results;
  for (const SizeValues& in : arguments) {
    const Element result = apply(algebra, node, in);
    if (!result) return std::nullopt;
    results.push_back(*result);
  }
  return results;
}

/// Runs the op on the numbers of its operands' elements, which shows where each result comes from.
std::optional<SizeValues> rearranged(const Node& node, const std::vector<SizeValues>& operands) {
  SizeValues all;
  Tensors arguments;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Value input = node.inputs[i];
    Shape indices;
    for (const SizeValue& element : operands[i]) indices.push_back(element.numerator);
    if (!is_data_operand(node.op, i) && !indices.is_constant()) return std::nullopt;
    arguments.push_back(is_data_operand(node.op, i)
                            ? numbering(input, std::ssize(all))
                            : integer_tensor(input.dtype(), input.shape().values(), indices.values()));
    all.insert(all.end(), operands[i].begin(), operands[i].end());
  }
  Bindings none;
  SizeValues results;
  const Node numbered{.op = node.op, .inputs = node.inputs, .types = {{DType::i64, node.types[0].shape}}};
  for (const int64_t source : to_ints(evaluate(numbered, arguments, none)[0])) results.push_back(all[source]);
  return results;
}

std::optional<SizeValues> reduced(const SizeAlgebra& algebra, ReduceFn fn, const SizeValues& elements) {
  if (elements.empty() || fn == ReduceFn::mean) return std::nullopt;
  const BinaryFn combine = fn == ReduceFn::sum    ? BinaryFn::add
                           : fn == ReduceFn::prod ? BinaryFn::mul
                           : fn == ReduceFn::max  ? BinaryFn::max
                                                  : BinaryFn::min;
  Element total = elements[0];
  for (size_t i = 1; total && i < elements.size(); ++i) {
    if (total->numerator.complexity() > kMostComplexity) return std::nullopt;
    total = algebra.apply(combine, *total, elements[i]);
  }
  return total ? std::optional(SizeValues{*total}) : std::nullopt;
}

std::optional<SizeValues> compute(const SizeAlgebra& algebra, const Node& node,
                                  const std::vector<SizeValues>& operands) {
  try {
    if (is_elementwise(node.op)) return elementwise(algebra, node, operands);
    if (only_moves_data(node.op) && node.op.as<Pad>() == nullptr && node.op.sizes().is_constant())
      return rearranged(node, operands);
    const auto* reduce = node.op.as<Reduce>();
    return reduce != nullptr && node.types[0].shape.product() == 1 ? reduced(algebra, reduce->fn, operands[0])
                                                                   : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // An overflow, a division by zero or a bad index is left to happen, or not, at run time.
  }
}

bool is_exact_in(DType dtype, const SizeValue& x) {
  constexpr int64_t kLargestExactHalf = 2048;
  const Range range = x.numerator.range();
  return dtype != DType::f16 || (x.is_whole() && std::max(-range.lowest, range.highest) <= kLargestExactHalf);
}

/// `steps_left` bounds the search through values that are used more than once.
std::optional<SizeValues> follow(Value x, int& steps_left) {
  const Node& node = x.node();
  if (node.inputs.empty()) return stated_elements(x);
  if (--steps_left < 0 || !may_hold_sizes(x.type()) || !node.regions.empty()) return std::nullopt;
  std::vector<SizeValues> operands;
  for (const Value input : node.inputs) {
    std::optional<SizeValues> known = follow(input, steps_left);
    if (!known) return std::nullopt;
    operands.push_back(std::move(*known));
  }
  return computed_elements(SizeAlgebra(), node, operands);
}

}  // namespace

bool may_hold_sizes(const Type& type) {
  constexpr DType kDTypes[] = {DType::boolean, DType::i32, DType::i64, DType::f16, DType::f32, DType::f64};
  if (std::ranges::count(kDTypes, type.dtype) == 0 || !type.shape.is_constant()) return false;
  double count = 1;
  for (const int64_t size : type.shape.values()) count *= static_cast<double>(size);
  return count <= kMostElements;
}

std::optional<SizeValues> stated_elements(Value x) {
  SizeValues known;
  if (const auto* sizes = x.produced_by<Sizes>()) {
    for (const Dim& size : sizes->values) known.push_back({size});
    return known;
  }
  const Tensor* tensor = constant_of(x);
  if (tensor == nullptr || !may_hold_sizes({is_integer(x.dtype()) ? DType::i64 : x.dtype(), x.shape()}))
    return std::nullopt;
  if (!is_float(x.dtype())) {
    for (const int64_t value : to_ints(*tensor)) known.push_back({value});
    return known;
  }
  for (const double value : to_doubles(*tensor)) {
    const Element element = SizeValue::of(value);
    if (!element) return std::nullopt;
    known.push_back(*element);
  }
  return known;
}

std::optional<SizeValues> computed_elements(const SizeAlgebra& algebra, const Node& node,
                                            const std::vector<SizeValues>& operands) {
  const auto is_usable = [&](const SizeValue& x) {
    return x.numerator.complexity() + x.denominator.complexity() <= kMostComplexity &&
           is_exact_in(node.types[0].dtype, x);
  };
  std::optional<SizeValues> results = compute(algebra, node, operands);
  return results && std::ranges::all_of(*results, is_usable) ? results : std::nullopt;
}

std::optional<SizeValues> follow_elements(Value x) {
  int steps_left = 400;
  return follow(x, steps_left);
}

}  // namespace transom
