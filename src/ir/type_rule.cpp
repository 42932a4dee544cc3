#include "ir/type_rule.h"

#include <algorithm>

#include "ir/builder.h"
#include "support/text.h"

namespace transom {

const Type& TypeRule::input(size_t index) const {
  check(index < input_count(), "has too few operands");
  return node_.inputs[index].type();
}

void TypeRule::expect_inputs(size_t least, size_t most) const {
  check(least <= input_count() && input_count() <= most, "cannot take {} operands", input_count());
}

const Type& TypeRule::only_input() const {
  expect_inputs(1, 1);
  return input(0);
}

DType TypeRule::common_dtype(size_t first) const {
  const DType dtype = input(first).dtype;
  for (size_t i = first; i < input_count(); ++i) {
    check(input(i).dtype == dtype, "the operands must share a type, but are {} and {}", dtype, input(i).dtype);
  }
  return dtype;
}

void TypeRule::expect_axis(int64_t axis, const Type& type) {
  check(0 <= axis && axis < type.rank(), "axis {} is outside {}", axis, type);
}

void TypeRule::expect_axes(const Ints& axes, const Type& type) {
  for (const int64_t axis : axes) expect_axis(axis, type);
  if (std::ranges::adjacent_find(axes, std::greater_equal()) != axes.end())
    fail("the axes [{}] repeat or do not ascend", join(axes));
}

void TypeRule::expect_kind(DType dtype, DKind least, DKind most) {
  check(least <= kind_of(dtype) && kind_of(dtype) <= most, "is not defined for {}", dtype);
}

void TypeRule::require(const Condition& condition, std::string_view what) { builder_.require(condition, what); }

Dim TypeRule::unify(const Dim& a, const Dim& b) { return builder_.unify(a, b); }

Shape TypeRule::unify(const Shape& a, const Shape& b) {
  check(a.rank() == b.rank(), "the shapes {} and {} differ", a, b);
  Shape shape;
  for (int axis = 0; axis < a.rank(); ++axis) shape.push_back(unify(a[axis], b[axis]));
  return shape;
}

Shape TypeRule::broadcast(const Shape& a, const Shape& b) { return builder_.broadcast(a, b); }

}  // namespace transom
