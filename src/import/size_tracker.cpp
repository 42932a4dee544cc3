#include "import/size_tracker.h"

#include <utility>

#include "tensor/cast.h"
#include "transforms/fold.h"

namespace transom {
namespace {

constexpr int64_t kMostFolded = 4096;

bool has_at_most(const Shape& shape, int64_t count) {
  if (!shape.is_constant()) return false;
  double product = 1;
  for (const int64_t size : shape.values()) product *= static_cast<double>(size);
  return product <= static_cast<double>(count);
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
  if (node.inputs.empty() || !may_hold_sizes(type)) return std::nullopt;

  std::vector<SizeValues> operands;
  for (const Value input : node.inputs) {
    std::optional<SizeValues> known = elements(input);
    if (!known) return std::nullopt;
    operands.push_back(std::move(*known));
  }
  const auto proves = [&](const Condition& condition) { return b.proves(condition); };
  const std::optional<SizeValues> results = computed_elements(SizeAlgebra(proves), node, operands);
  if (!results) return std::nullopt;
  if (const Value simpler = settled(b, type, *results)) return Values{simpler};

  // The node has no value until it is built, which brings it here a second time.
  appending_ = true;
  const Value result = b.build(node.op, node.inputs);
  tracked_[result.id()] = *results;
  return Values{result};
}

std::optional<SizeValues> SizeTracker::elements(Value x) const {
  if (const auto found = tracked_.find(x.id()); found != tracked_.end()) return found->second;
  return stated_elements(x);
}

}  // namespace transom
