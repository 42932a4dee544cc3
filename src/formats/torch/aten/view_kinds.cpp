#include "formats/torch/aten/view_kinds.h"

namespace transom::torch {
namespace {

Value reshape_back(Builder& b, Value base, Value contents) { return b.reshape(contents, base.shape()); }

}  // namespace

View reshape_view(Shape shape) {
  return {[shape = std::move(shape)](Builder& b, Value x) { return b.reshape_inferring(x, shape); }, reshape_back};
}

View permute_view(Ints perm) {
  return {[perm](Builder& b, Value x) { return b.transpose(x, perm); },
          [perm](Builder& b, Value /*base*/, Value contents) {
            Ints inverse(perm.size());
            for (int64_t axis = 0; axis < std::ssize(perm); ++axis) inverse[perm[axis]] = axis;
            return b.transpose(contents, inverse);
          }};
}

View slice_view(int64_t axis, Span span, int64_t step) {
  return {[=](Builder& b, Value x) { return b.slice(x, axis, span.begin, span.count, step); },
          [=](Builder& b, Value base, Value contents) {
            return b.build(SliceUpdate{axis, span.begin, step}, {base, contents});
          }};
}

View select_view(int64_t axis, Dim index) {
  return {[=](Builder& b, Value x) { return b.pick(x, axis, index); },
          [=](Builder& b, Value base, Value contents) {
            return b.build(SliceUpdate{axis, index}, {base, b.unsqueeze(contents, axis)});
          }};
}

Value expanded_if_single(Builder& b, Value x, int64_t axis, const Dim& size) {
  b.require(either(equal(x.dim(axis), 1), equal(x.dim(axis), size)), "an axis that is expanded has one element");
  return b.gather(x, b.min(b.iota(size), x.dim(axis) - 1), axis);
}

View expand_view(const Shape& from, Shape to) {
  if (from.padded_to(to.rank()) == to) return reshape_view(std::move(to));
  const auto expand = [to = std::move(to)](Builder& b, Value x) {
    for (int axis = 0; axis < x.rank() && x.rank() <= to.rank(); ++axis) {
      const Dim& size = to[axis + to.rank() - x.rank()];
      const bool may_be_single = x.dim(axis).as_symbol() != nullptr && b.prove(equal(x.dim(axis), 1)) == Truth::unknown;
      if (may_be_single && !b.proves(equal(x.dim(axis), size))) x = expanded_if_single(b, x, axis, size);
    }
    return b.expand(x, to);
  };
  return {expand, {}};
}

View picking_view(std::function<Value(Builder&, Value)> read, bool overlaps) {
  View view{read, {}};
  if (overlaps) return view;
  view.write = [read = std::move(read)](Builder& b, Value base, Value contents) {
    const Value places = read(b, b.reshape(b.iota(base.shape().product()), base.shape()));
    return b.reshape(b.build(ScatterAlong{}, {b.flatten(base), b.flatten(places), b.flatten(contents)}), base.shape());
  };
  return view;
}

TensorRef view_or_copy(Call& call, View view) {
  const TensorRef& self = call.self_ref();
  const std::optional<Strides>& before = self.strides();
  const std::optional<Strides>& after = call.hints().strides;
  if (call.hints().shares_memory || (before && after && before->same_addresses(*after)))
    return self.view(call.b, std::move(view));
  TensorRef copy(view.read(call.b, call.self()));
  if (!before || !after) copy.may_share_with(self);
  return copy;
}

Dim wrap_index(const Dim& index, const Dim& size) { return index + size * indicator(less(index, 0)); }

}  // namespace transom::torch
