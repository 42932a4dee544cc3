#include "import/size_tracker.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "reference/evaluate.h"
#include "reference/kernels/movement.h"
#include "tensor/cast.h"
#include "transforms/fold.h"

namespace transom {
namespace {

constexpr int64_t kMostTracked = 64;
constexpr int64_t kMostFolded = 4096;
constexpr int kMostComplexity = 48;
constexpr int64_t kFinestFraction = 1024;
constexpr double kLargestExactFloat = 0x1p24;

using Element = std::optional<SizeValue>;

bool has_at_most(const Shape& shape, int64_t count) {
  if (!shape.is_constant()) return false;
  double product = 1;
  for (const int64_t size : shape.values()) product *= static_cast<double>(size);
  return product <= static_cast<double>(count);
}

bool is_trackable(const Type& type) {
  const DType dtype = type.dtype;
  const bool holds_sizes = dtype == DType::i32 || dtype == DType::i64 || dtype == DType::f32 || dtype == DType::f64;
  return (holds_sizes || dtype == DType::boolean) && has_at_most(type.shape, kMostTracked);
}

Element from_real(double value) {
  for (int64_t denominator = 1; denominator <= kFinestFraction; denominator *= 2) {
    const double numerator = value * static_cast<double>(denominator);
    if (std::abs(numerator) <= kLargestExactFloat && numerator == std::floor(numerator))
      return SizeValue{static_cast<int64_t>(numerator), denominator};
  }
  return std::nullopt;
}

SizeValue fraction(const Dim& numerator, const Dim& denominator) {
  if (const auto whole = exact_quotient(numerator, denominator)) return {*whole};
  const int64_t fixed = denominator.constant().value_or(0);
  return {numerator, denominator, fixed <= 0 || (fixed & (fixed - 1)) != 0};
}

/// Computes one element of an elementwise op.
class Arithmetic {
 public:
  explicit Arithmetic(const Builder& b) : b_(b) {}

  Element apply(const Node& node, const SizeValues& in) const {
    if (const auto* cast = node.op.as<Cast>()) return convert(in[0], cast->dtype);
    if (const auto* unary = node.op.as<Unary>()) return apply(unary->fn, in[0]);
    if (node.op.as<Select>() != nullptr && in[0].numerator.is_constant()) return in[in[0].numerator == 0 ? 2 : 1];
    if (const auto* binary = node.op.as<Binary>())
      return apply(binary->fn, in[0], in[1], node.inputs[0].dtype() == DType::boolean);
    if (node.op.as<Select>() == nullptr || in[1].denominator != 1 || in[2].denominator != 1) return std::nullopt;
    return SizeValue{in[2].numerator + in[0].numerator * (in[1].numerator - in[2].numerator)};
  }

  Element apply(BinaryFn fn, const SizeValue& x, const SizeValue& y, bool are_truths = false) const {
    if (x.rounded || y.rounded) return std::nullopt;
    const Dim common = x.denominator == y.denominator ? x.denominator : x.denominator * y.denominator;
    const Dim p = x.numerator * floor_div(common, x.denominator);
    const Dim q = y.numerator * floor_div(common, y.denominator);
    switch (fn) {
      case BinaryFn::add: return fraction(p + q, common);
      case BinaryFn::sub: return fraction(p - q, common);
      case BinaryFn::mul: return fraction(x.numerator * y.numerator, x.denominator * y.denominator);
      case BinaryFn::div: return b_.proves(less(0, q)) ? Element(fraction(p, q)) : std::nullopt;
      case BinaryFn::floor_div: return SizeValue{floor_div(p, q)};
      case BinaryFn::mod: return fraction(floor_mod(p, q), common);
      case BinaryFn::fmod:
        return b_.proves(less(0, q)) ? Element(fraction(p - q * truncated(p, q), common)) : std::nullopt;
      case BinaryFn::min: return fraction(min(p, q), common);
      case BinaryFn::max: return fraction(max(p, q), common);
      case BinaryFn::pow: return common == 1 && q == 2 ? Element(SizeValue{p * p}) : std::nullopt;
      case BinaryFn::equal: return differ_in_sign(p, q) ? SizeValue{0} : decide(equal(p, q));
      case BinaryFn::not_equal: return differ_in_sign(p, q) ? SizeValue{1} : decide(not_equal(p, q));
      case BinaryFn::less: return decide(less(p, q));
      case BinaryFn::less_equal: return decide(less_equal(p, q));
      case BinaryFn::bit_and: return are_truths ? Element(SizeValue{min(p, q)}) : std::nullopt;
      case BinaryFn::bit_or: return are_truths ? Element(SizeValue{max(p, q)}) : std::nullopt;
      case BinaryFn::bit_xor: return are_truths ? Element(decide(not_equal(p, q))) : std::nullopt;
      default: return std::nullopt;
    }
  }

 private:
  SizeValue decide(const Condition& condition) const {
    if (b_.proves(condition)) return {1};
    if (b_.proves(negation(condition))) return {0};
    return {indicator(condition), 1, false, condition};
  }

  /// Exporters compare every size with -1 before they expand to it.
  bool differ_in_sign(const Dim& size, const Dim& other) const {
    return b_.proves(less_equal(0, size)) && proves(less(other, 0));
  }

  Dim truncated(const Dim& dividend, const Dim& positive) const {
    if (b_.proves(less_equal(0, dividend))) return floor_div(dividend, positive);
    return floor_div(max(dividend, 0), positive) - floor_div(max(-dividend, 0), positive);
  }

  Element convert(const SizeValue& x, DType dtype) const {
    if (dtype == DType::boolean) return decide(x.truth());
    return is_integer(dtype) ? SizeValue{truncated(x.numerator, x.denominator), 1, false, x.claim} : x;
  }

  Element apply(UnaryFn fn, const SizeValue& x) const {
    const Dim& p = x.numerator;
    switch (fn) {
      case UnaryFn::neg: return SizeValue{-p, x.denominator, x.rounded};
      case UnaryFn::abs: return SizeValue{b_.proves(less_equal(0, p)) ? p : max(p, -p), x.denominator, x.rounded};
      case UnaryFn::sign: return SizeValue{max(min(p, 1), -1)};
      case UnaryFn::floor: return SizeValue{floor_div(p, x.denominator)};
      case UnaryFn::ceil: return SizeValue{ceil_div(p, x.denominator)};
      case UnaryFn::round: return x.denominator == 1 ? Element(x) : std::nullopt;
      case UnaryFn::logical_not: return x.claim ? decide(negation(*x.claim)) : SizeValue{1 - p};
      default: return std::nullopt;
    }
  }

  const Builder& b_;
};

/// first, first + 1, ... in the shape of `x`.
Tensor numbering(Value x, int64_t first) {
  const Ints shape = x.shape().values();
  return integer_tensor(DType::i64, shape, axis_range(first, first + element_count(shape)));
}

std::optional<SizeValues> elementwise(const Builder& b, const Node& node, const std::vector<SizeValues>& operands) {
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
    const Element result = Arithmetic(b).apply(node, in);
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
    const Tensor* indices = is_data_operand(node.op, i) ? nullptr : constant_of(node.inputs[i]);
    if (indices == nullptr && !is_data_operand(node.op, i)) return std::nullopt;
    arguments.push_back(indices != nullptr ? *indices : numbering(node.inputs[i], std::ssize(all)));
    all.insert(all.end(), operands[i].begin(), operands[i].end());
  }
  Bindings none;
  SizeValues results;
  const Node numbered{.op = node.op, .inputs = node.inputs, .types = {{DType::i64, node.types[0].shape}}};
  for (const int64_t source : to_ints(evaluate(numbered, arguments, none)[0])) results.push_back(all[source]);
  return results;
}

std::optional<SizeValues> reduced(const Builder& b, ReduceFn fn, const SizeValues& elements) {
  if (elements.empty() || fn == ReduceFn::mean) return std::nullopt;
  const BinaryFn combine = fn == ReduceFn::sum    ? BinaryFn::add
                           : fn == ReduceFn::prod ? BinaryFn::mul
                           : fn == ReduceFn::max  ? BinaryFn::max
                                                  : BinaryFn::min;
  Element total = elements[0];
  for (size_t i = 1; total && i < elements.size(); ++i) {
    if (total->numerator.complexity() > kMostComplexity) return std::nullopt;
    total = Arithmetic(b).apply(combine, *total, elements[i]);
  }
  return total ? std::optional(SizeValues{*total}) : std::nullopt;
}

std::optional<SizeValues> compute(const Builder& b, const Node& node, const std::vector<SizeValues>& operands) {
  try {
    if (is_elementwise(node.op)) return elementwise(b, node, operands);
    if (only_moves_data(node.op) && node.op.as<Pad>() == nullptr && node.op.sizes().is_constant())
      return rearranged(node, operands);
    const auto* reduce = node.op.as<Reduce>();
    return reduce != nullptr && node.types[0].shape.product() == 1 ? reduced(b, reduce->fn, operands[0]) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // An overflow, a division by zero or a bad index is left to happen, or not, at run time.
  }
}

/// The elements as a constant or as sizes, if they are.
Value settled(Builder& b, const Type& type, const SizeValues& elements) {
  Shape sizes;
  for (const SizeValue& element : elements) {
    if (element.denominator != 1) return {};
    sizes.push_back(element.numerator);
  }
  if (sizes.is_constant()) return b.constant(integer_tensor(type.dtype, type.shape.values(), sizes.values()));
  return is_integer(type.dtype) && type.rank() <= 1 ? b.build(Sizes{sizes, type.dtype, type.rank() == 0}, {}) : Value();
}

}  // namespace

std::optional<Values> SizeTracker::intercept(Builder& b, const Node& node) {
  if (std::exchange(appending_, false) || !node.regions.empty()) return std::nullopt;
  const Type& type = node.types[0];
  if (auto folded = has_at_most(type.shape, kMostFolded) ? fold_constants(b, node) : std::nullopt) return folded;
  if (node.inputs.empty() || !is_trackable(type)) return std::nullopt;

  std::vector<SizeValues> operands;
  for (const Value input : node.inputs) {
    std::optional<SizeValues> known = elements(input);
    if (!known) return std::nullopt;
    operands.push_back(std::move(*known));
  }
  const std::optional<SizeValues> results = compute(b, node, operands);
  const auto is_unwieldy = [](const SizeValue& x) {
    return x.numerator.complexity() + x.denominator.complexity() > kMostComplexity;
  };
  if (!results || std::ranges::any_of(*results, is_unwieldy)) return std::nullopt;
  if (const Value simpler = settled(b, type, *results)) return Values{simpler};

  // The node has no value until it is built, which brings it here a second time.
  appending_ = true;
  const Value result = b.build(node.op, node.inputs);
  tracked_[result.id()] = *results;
  return Values{result};
}

std::optional<SizeValues> SizeTracker::elements(Value x) const {
  if (const auto found = tracked_.find(x.id()); found != tracked_.end()) return found->second;
  SizeValues known;
  if (const auto* sizes = x.produced_by<Sizes>()) {
    for (const Dim& size : sizes->values) known.push_back({size});
    return known;
  }
  const Tensor* tensor = constant_of(x);
  if (tensor == nullptr || !is_trackable(x.type())) return std::nullopt;
  if (!is_float(x.dtype())) {
    for (const int64_t value : to_ints(*tensor)) known.push_back({value});
    return known;
  }
  for (const double value : to_doubles(*tensor)) {
    const Element element = from_real(value);
    if (!element) return std::nullopt;
    known.push_back(*element);
  }
  return known;
}

}  // namespace transom
