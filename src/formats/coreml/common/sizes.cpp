#include "formats/coreml/common/sizes.h"

#include <algorithm>
#include <cmath>

#include "tensor/cast.h"

namespace transom::coreml {
namespace {

constexpr int64_t kMostElements = 16;
/// Bounds the search through values that are used more than once.
constexpr int kMostSteps = 400;
constexpr double kLargestWholeFloat = 0x1p31;
constexpr int64_t kLargestExactHalf = 2048;

/// A quotient that has yet to be rounded.
struct Fraction {
  Dim over;
  Dim under = 1;

  bool is_whole() const { return under == 1; }
  Dim floor() const { return floor_div(over, under); }
  Dim ceil() const { return -floor_div(-over, under); }
};
using Elements = std::optional<std::vector<Fraction>>;

Fraction quotient(const Dim& over, const Dim& under) {
  const std::optional<Dim> whole = exact_quotient(over, under);
  return whole ? Fraction{*whole} : Fraction{over, under};
}

std::optional<Fraction> combine(BinaryFn fn, const Fraction& x, const Fraction& y) {
  const Dim left = x.over * y.under;
  const Dim right = y.over * x.under;
  switch (fn) {
    case BinaryFn::equal: return Fraction{indicator(equal(left, right))};
    case BinaryFn::not_equal: return Fraction{indicator(not_equal(left, right))};
    case BinaryFn::less: return Fraction{indicator(less(left, right))};
    case BinaryFn::less_equal: return Fraction{indicator(less_equal(left, right))};
    default: break;
  }
  // More than one step on a rounded quotient need not give what exact arithmetic does.
  if (!x.is_whole() || !y.is_whole()) return std::nullopt;
  const bool divides = proves(less(0, right));
  switch (fn) {
    case BinaryFn::add: return Fraction{left + right};
    case BinaryFn::sub: return Fraction{left - right};
    case BinaryFn::mul: return Fraction{left * right};
    case BinaryFn::min: return Fraction{min(left, right)};
    case BinaryFn::max: return Fraction{max(left, right)};
    case BinaryFn::floor_div: return divides ? std::optional(Fraction{floor_div(left, right)}) : std::nullopt;
    case BinaryFn::div: return divides ? std::optional(quotient(left, right)) : std::nullopt;
    default: return std::nullopt;
  }
}

std::optional<Fraction> converted(const Fraction& x, DType dtype) {
  if (dtype == DType::boolean) return Fraction{indicator(not_equal(x.over, 0))};
  if (is_float(dtype) || (x.is_whole() && byte_width(dtype) >= 4)) return x;
  return byte_width(dtype) >= 4 && proves(less_equal(0, x.over)) ? std::optional(Fraction{x.floor()}) : std::nullopt;
}

/// Element `i` of a node's result.
std::optional<Fraction> element(const Node& node, const std::vector<std::vector<Fraction>>& in, int64_t i) {
  const Op& op = node.op;
  const auto at = [&](size_t operand, const Dim& position) -> std::optional<Fraction> {
    const int64_t index = position.constant().value_or(-1);
    return index >= 0 && index < std::ssize(in[operand]) ? std::optional(in[operand][index]) : std::nullopt;
  };
  const auto operand = [&](size_t index) { return in[index][in[index].size() == 1 ? 0 : i]; };
  if (op.as<Reshape>() != nullptr || op.as<Expand>() != nullptr) return operand(0);
  if (const auto* cast = op.as<Cast>()) return converted(operand(0), cast->dtype);
  if (const auto* slice = op.as<Slice>()) return at(0, slice->begin[0] + i * slice->step[0]);
  if (op.as<Gather>() != nullptr) return at(0, operand(1).over);
  if (const auto* binary = op.as<Binary>()) return combine(binary->fn, operand(0), operand(1));
  if (op == Unary{UnaryFn::floor}) return Fraction{operand(0).floor()};
  if (op == Unary{UnaryFn::ceil}) return Fraction{operand(0).ceil()};
  if (op.as<Select>() == nullptr || !operand(1).is_whole() || !operand(2).is_whole()) return std::nullopt;
  return Fraction{operand(2).over + operand(0).over * (operand(1).over - operand(2).over)};
}

Elements constant_elements(const Tensor& tensor) {
  std::vector<Fraction> elements;
  for (const double number : to_doubles(tensor)) {
    if (number != std::floor(number) || std::abs(number) > kLargestWholeFloat) return std::nullopt;
    elements.push_back({static_cast<int64_t>(number)});
  }
  return elements;
}

bool is_exact_in(DType dtype, const Fraction& x) {
  const Range range = x.over.range();
  return dtype != DType::f16 || (x.is_whole() && std::max(-range.lowest, range.highest) <= kLargestExactHalf);
}

Elements follow(Value x, int& steps) {
  const Node& node = x.node();
  const int64_t count = x.shape().product().constant().value_or(kMostElements + 1);
  if (++steps > kMostSteps || x.rank() > 1 || count > kMostElements) return std::nullopt;
  std::vector<Fraction> elements;
  if (const std::optional<Shape> sizes = sizes_of(x)) {
    for (const Dim& size : *sizes) elements.push_back({size});
    return elements;
  }
  if (const Tensor* tensor = constant_of(x)) return constant_elements(*tensor);
  if (node.inputs.empty() || !node.regions.empty()) return std::nullopt;
  std::vector<std::vector<Fraction>> in;
  for (const Value input : node.inputs) {
    Elements operand = follow(input, steps);
    if (!operand) return std::nullopt;
    elements.insert(elements.end(), operand->begin(), operand->end());
    in.push_back(std::move(*operand));
  }
  if (node.op.as<Concat>() != nullptr) return elements;
  elements.clear();
  for (int64_t i = 0; i < count; ++i) {
    const std::optional<Fraction> result = element(node, in, i);
    if (!result || !is_exact_in(x.dtype(), *result)) return std::nullopt;
    elements.push_back(*result);
  }
  return elements;
}

Value with_sizes_copied_and_inferred(Builder& b, Value target, const Shape& copied, const Dim& count) {
  target = b.cast(target, DType::i64);
  target = b.select(b.equal(target, 0), b.sizes(copied), target);
  const Value given = b.reduce(ReduceFn::prod, b.abs(target), {0});
  return b.select(b.equal(target, -1), b.floor_div(count, b.max(given, 1)), target);
}

}  // namespace

std::optional<Shape> known_sizes(Value x) {
  int steps = 0;
  const Elements elements = follow(x, steps);
  if (!elements || !std::ranges::all_of(*elements, &Fraction::is_whole)) return sizes_of(x);
  Shape sizes;
  for (const Fraction& size : *elements) sizes.push_back(size.over);
  return sizes;
}

Shape read_sizes(Builder& b, Value x, Range range) {
  x = b.flatten(x);
  if (const std::optional<Shape> known = known_sizes(b.cast(x, DType::i64))) return *known;
  if (x.produced_by<Concat>() == nullptr) return b.to_sizes(b.cast(x, DType::i64), range);
  Shape sizes;
  for (const Value part : x.node().inputs) sizes = sizes.followed_by(read_sizes(b, part, range));
  return sizes;
}

Value reshape_to(Builder& b, Value x, Value target) {
  target = b.flatten(target);
  const int64_t rank = target.dim(0).value();
  check(rank <= kMostElements, "cannot take a shape from {}", target.type());
  const Shape padded = x.shape().padded_to(rank);
  const Shape copied = padded.from(padded.rank() - rank);
  if (!known_sizes(target) && target.produced_by<Concat>() == nullptr)
    target = with_sizes_copied_and_inferred(b, target, copied, x.shape().product());
  Shape shape = read_sizes(b, target, kAnySize);
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (shape[axis] == 0) shape[axis] = copied[axis];
  }
  return b.reshape_inferring(x, shape);
}

Value range(Builder& b, Value start, Value end, Value step) {
  start = b.reshape(start, {});
  end = b.reshape(end, {});
  step = b.reshape(step, {});
  const DType dtype = start.dtype();
  if (is_integer(dtype) || (known_sizes(start) && known_sizes(end) && known_sizes(step))) {
    const Dim first = read_sizes(b, start)[0];
    const Dim stride = read_sizes(b, step)[0];
    return b.cast(b.arange(first, read_sizes(b, end)[0], stride), dtype);
  }
  const std::optional<double> from = scalar_of(start);
  const std::optional<double> to = scalar_of(end);
  const std::optional<double> by = scalar_of(step);
  const Value count = from && to && by ? b.scalar(DType::f64, std::max(std::ceil((*to - *from) / *by), 0.0))
                                       : b.max(b.unary(UnaryFn::ceil, b.div(b.sub(end, start), step)), 0);
  return b.add(b.mul(b.cast(b.iota(read_sizes(b, count, kAnySize)[0]), dtype), step), start);
}

}  // namespace transom::coreml
