#include "formats/torch/aten/nn/layers.h"

#include "compose/training.h"
#include "formats/torch/aten/table.h"

namespace transom::torch {

Value batched(Builder& b, Value x, int64_t spatial, FunctionRef<Value(Value)> apply) {
  check(x.rank() == spatial + 1 || x.rank() == spatial + 2, "{} does not have {} spatial axes", x.type(), spatial);
  return x.rank() == spatial + 1 ? b.squeeze(apply(b.unsqueeze(x, 0)), {0}) : apply(x);
}

Shape sizes_per_axis(Call& c, std::string_view name, int64_t count) {
  Shape sizes = c.sizes(name);
  if (sizes.rank() == 1) return Shape::filled(count, sizes[0]);
  check(sizes.rank() == count, "argument {} has {} entries for {} axes", name, sizes.rank(), count);
  return sizes;
}

Value widened(Builder& b, Value x) { return b.cast(x, promote_types(x.dtype(), DType::f32)); }

Value p_norm(Builder& b, Value x, double p, const Ints& axes) {
  // To ATen, no axes would mean all of them.
  if (axes.empty()) return b.squeeze(p_norm(b, b.unsqueeze(x, 0), p, {0}), {0});
  Argument::List dims;
  for (const int64_t axis : axes) dims.push_back(Argument::of(Dim(axis)));
  const std::vector<NamedArgument> arguments{
      {"self", x}, {"ord", Argument::of(p)}, {"dim", dims}, {"keepdim", Argument::of(true)}};
  return call_op(b, "linalg_vector_norm", arguments, {}).tensor().read(b);
}

Value pairwise_distance(Builder& b, Value x, Value y, double p, double eps) {
  const Value difference = b.add(b.sub(x, y), eps);
  const Ints last = difference.rank() > 0 ? Ints{difference.rank() - 1} : Ints();
  return b.squeeze(p_norm(b, difference, p, last), last);
}

Value saved_for_backward(Builder& b, DType dtype) { return b.full(dtype, {0}, 0); }

double dropped_share(const Builder& b, double probability, bool training) {
  return training && !compose::is_evaluating(b) ? probability : 0;
}

}  // namespace transom::torch
