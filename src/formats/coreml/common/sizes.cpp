#include "formats/coreml/common/sizes.h"

namespace transom::coreml {
namespace {

constexpr int64_t kMostElements = 16;

Value with_sizes_copied_and_inferred(Builder& b, Value target, const Shape& copied, const Dim& count) {
  target = b.cast(target, DType::i64);
  target = b.select(b.equal(target, 0), b.sizes(copied), target);
  const Value given = b.reduce(ReduceFn::prod, b.abs(target), {0});
  return b.select(b.equal(target, -1), b.floor_div(count, b.max(given, 1)), target);
}

}  // namespace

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

}  // namespace transom::coreml
