#include "import/computed_sizes.h"

#include <algorithm>
#include <cmath>

#include "import/size_elements.h"

namespace transom {

std::optional<Shape> known_sizes(Value x) {
  const std::optional<SizeValues> elements = x.rank() <= 1 ? follow_elements(x) : std::nullopt;
  if (!elements || !std::ranges::all_of(*elements, &SizeValue::is_whole)) return sizes_of(x);
  Shape sizes;
  for (const SizeValue& size : *elements) sizes.push_back(size.numerator);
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

}  // namespace transom
