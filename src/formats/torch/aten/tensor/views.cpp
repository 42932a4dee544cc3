#include <algorithm>

#include "compose/einsum.h"
#include "formats/torch/aten/autograd.h"
#include "formats/torch/aten/tensor/families.h"
#include "formats/torch/aten/tensor/operands.h"
#include "formats/torch/aten/view_kinds.h"

namespace transom::torch {
namespace {

const Shape& shape_of(Call& c) { return c.self_ref().type().shape; }
int rank_of(Call& c) { return shape_of(c).rank(); }
TensorRef viewed(Call& c, View view) { return c.self_ref().view(c.b, std::move(view)); }
TensorRef reshaped(Call& c, Shape shape) { return viewed(c, reshape_view(std::move(shape))); }

Argument flatten(Call& c) {
  const Shape shape = shape_of(c).padded_to(1);
  const int64_t first = c.axis("start_dim", shape.rank());
  const int64_t end = c.axis("end_dim", shape.rank()) + 1;
  check(first < end, "start_dim comes after end_dim");
  return view_or_copy(c, reshape_view(shape.spliced(first, end - first, {shape.between(first, end).product()})));
}

Argument squeeze(Call& c) {
  const Shape& shape = shape_of(c);
  const Ints axes =
      c.has("dim") ? wrap_axes(c.integers("dim"), std::max(shape.rank(), 1)) : axis_range(0, shape.rank());
  Shape kept;
  for (int64_t axis = 0; axis < shape.rank(); ++axis) {
    const bool is_named = std::ranges::count(axes, axis) > 0;
    if (is_named && c.b.proves(equal(shape[axis], 1))) continue;
    if (is_named) c.b.require(not_equal(shape[axis], 1), "squeeze gives the same rank at all sizes");
    kept.push_back(shape[axis]);
  }
  return reshaped(c, kept);
}

template <int kRank>
Argument at_least(Call& c) {
  const auto raised = [&](const Argument& x) {
    return x.tensor().view(c.b, reshape_view(with_least_rank(x.tensor().type().shape, kRank)));
  };
  if (!c.at(0).is_list()) return raised(c.at(0));
  Argument::List results;
  for (const Argument& x : c.at(0).list()) results.emplace_back(raised(x));
  return results;
}

/// Only where the bits need no reinterpreting beyond what a cast does.
Argument view_as_dtype(Call& c) {
  const DType from = c.self().dtype();
  const DType to = c.dtype_or(from);
  if (from == to) return c.self_ref();
  check(is_integer(to) && !is_inexact(from) && byte_width(from) == byte_width(to), "cannot see the bits of {} as {}",
        from, to);
  return viewed(c, {[to](Builder& b, Value x) { return b.cast(x, to); },
                    [from](Builder& b, Value /*base*/, Value contents) { return b.cast(contents, from); }});
}

TensorRef swapped(Call& c, int64_t first, int64_t second) {
  Ints perm = axis_range(0, rank_of(c));
  if (perm.size() > 1) std::swap(perm[wrap_axis(first, rank_of(c))], perm[wrap_axis(second, rank_of(c))]);
  return viewed(c, permute_view(perm));
}

Argument permute(Call& c) {
  Ints perm = c.integers("dims");
  for (int64_t& axis : perm) axis = wrap_axis(axis, rank_of(c));
  return viewed(c, permute_view(perm));
}

Argument reverse_axes(Call& c) {
  Ints perm = axis_range(0, rank_of(c));
  std::ranges::reverse(perm);
  return viewed(c, permute_view(perm));
}

Argument move_axes(Call& c) {
  const Ints from = c.integers("source");
  const Ints to = c.integers("destination");
  check(from.size() == to.size(), "source and destination differ in length");
  if (rank_of(c) == 0) return c.self_ref();
  Ints perm(rank_of(c), -1);
  for (size_t i = 0; i < from.size(); ++i) perm[wrap_axis(to[i], rank_of(c))] = wrap_axis(from[i], rank_of(c));
  for (int64_t axis = 0; axis < rank_of(c); ++axis) {
    const auto free = std::ranges::find(perm, -1);
    if (std::ranges::count(perm, axis) == 0 && free != perm.end()) *free = axis;
  }
  return viewed(c, permute_view(perm));
}

TensorRef expanded(Builder& b, const TensorRef& x, Shape sizes) {
  const Shape shape = x.type().shape.padded_to(sizes.rank());
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    if (sizes[axis] == -1) sizes[axis] = shape[axis];
  }
  return x.view(b, expand_view(shape, sizes));
}

Argument broadcast_tensors(Call& c) {
  Shape shape;
  for (const Argument& x : c["tensors"].list()) shape = c.b.broadcast(shape, x.tensor().type().shape);
  Argument::List results;
  for (const Argument& x : c["tensors"].list()) results.emplace_back(expanded(c.b, x.tensor(), shape));
  return results;
}

Argument meshgrid(Call& c) {
  const Argument::List& vectors = c["tensors"].list();
  Ints axes = axis_range(0, std::ssize(vectors));
  if (c.text("indexing") == "xy" && axes.size() > 1) std::swap(axes[0], axes[1]);
  Shape shape;
  for (const int64_t axis : axes) shape.push_back(vectors[axis].tensor().type().shape.product());
  Argument::List grids;
  for (size_t i = 0; i < vectors.size(); ++i) {
    const TensorRef line =
        vectors[i].tensor().view(c.b, reshape_view(Shape::filled(shape.rank(), 1).with(axes[i], shape[axes[i]])));
    grids.emplace_back(expanded(c.b, line, shape));
  }
  return grids;
}

View slicing(Call& c) {
  const int64_t axis = wrap_axis(c.integer("dim"), rank_of(c));
  const int64_t step = c.integer("step");
  return slice_view(axis, python_slice(c.b, shape_of(c)[axis], c.optional_size("start"), c.optional_size("end"), step),
                    step);
}

View selecting(Call& c) {
  const int64_t axis = wrap_axis(c.integer("dim"), rank_of(c));
  return select_view(axis, wrap_index(c.size("index"), shape_of(c)[axis]));
}

View diagonal_of(Call& c) {
  return picking_view(
      [first = c.axis("dim1", rank_of(c)), second = c.axis("dim2", rank_of(c)), offset = c.integer("offset")](
          Builder& b, Value x) { return compose::diagonal(b, x, first, second, offset); });
}

template <View (*kView)(Call&)>
Argument view_of(Call& c) {
  return viewed(c, kView(c));
}

/// `slice_scatter` and its kin: a copy of the tensor, with `src` written through the view.
template <View (*kView)(Call&)>
Argument scatter_into(Call& c) {
  const TensorRef copy(c.self());
  const TensorRef part = copy.view(c.b, kView(c));
  part.write(c.b, c.b.expand(c.operand("src", copy.type().dtype), part.type().shape));
  return copy.read(c.b);
}

Argument narrow(Call& c) {
  const int64_t axis = wrap_axis(c.integer("dim"), rank_of(c));
  const Dim start = c["start"].is_tensor() ? c.b.to_sizes(c.tensor("start"))[0] : c.size("start");
  return viewed(c, slice_view(axis, {wrap_index(start, shape_of(c)[axis]), c.size("length")}));
}

Argument unfold(Call& c) {
  const int64_t axis = c.axis("dimension", rank_of(c));
  const Dim size = c.size("size");
  const Dim step = c.size("step");
  if (rank_of(c) == 0) return reshaped(c, {size});
  const auto windows = [=](Builder& b, Value x) {
    b.require(less_equal(size, x.dim(axis)), "a window fits in its axis");
    const Value starts = b.mul(b.iota(floor_div(x.dim(axis) - size, step) + 1), step);
    return b.move_axis(b.gather(x, b.add(b.unsqueeze(starts, 1), b.iota(size)), axis), axis + 1, -1);
  };
  return viewed(c, picking_view(windows, !c.b.proves(less_equal(size, step))));
}

/// Only for tensors whose elements fill their memory without gaps, so that addresses follow from the graph's value.
Argument as_strided(Call& c) {
  const std::optional<Strides>& layout = c.self_ref().strides();
  if (!layout) fail("the strides of the operand are not known");
  Ints order = axis_range(0, rank_of(c));
  std::ranges::stable_sort(order, std::greater(), [&](int64_t axis) { return layout->steps[axis]; });
  Strides sorted;
  for (const int64_t axis : order) {
    sorted.sizes.push_back(layout->sizes[axis]);
    sorted.steps.push_back(layout->steps[axis]);
  }
  check(layout->offset == 0 && sorted.same_addresses({sorted.sizes, contiguous_strides(sorted.sizes)}),
        "is only supported on a tensor that fills its memory without gaps");

  const Shape sizes = c.sizes("size");
  const Shape steps = c.sizes("stride");
  const Dim offset = c.optional_size("storage_offset").value_or(0);
  check(sizes.rank() == steps.rank(), "size and stride differ in length");
  bool contiguous = offset == 0 && sizes.product() == shape_of(c).product();
  for (int axis = 0; axis < sizes.rank(); ++axis)
    contiguous &= sizes[axis] == 1 || steps[axis] == sizes.from(axis + 1).product();
  const auto read = [=](Builder& b, Value x) {
    const Value memory = b.reshape(b.transpose(x, order), {x.shape().product()});
    if (contiguous) return b.reshape(memory, sizes);
    Value places = b.full(DType::i64, Shape::filled(sizes.rank(), 1), offset);
    for (int axis = 0; axis < sizes.rank(); ++axis)
      places = b.add(places, b.along_axis(b.mul(b.iota(sizes[axis]), steps[axis]), axis, sizes.rank()));
    return b.gather(memory, places, 0);
  };
  return viewed(c, picking_view(read, !contiguous));
}

Value to_pairs(Builder& b, Value z) { return b.stack({b.real(z), b.imag(z)}, z.rank()); }

Value from_pairs(Builder& b, Value pairs) {
  check(pairs.rank() > 0 && pairs.dim(-1) == 2, "{} has no last axis of 2", pairs.type());
  return b.complex(b.pick(pairs, pairs.rank() - 1, 0), b.pick(pairs, pairs.rank() - 1, 1));
}

/// A view with an inverse that does not need the old base.
View invertible(Value (*forward)(Builder&, Value), Value (*backward)(Builder&, Value)) {
  return {forward, [backward](Builder& b, Value /*base*/, Value contents) { return backward(b, contents); }};
}

Value conjugate(Builder& b, Value z) { return b.conj(z); }
Value negate(Builder& b, Value x) { return b.neg(x); }

template <bool kImaginary>
Argument part_of_complex(Call& c) {
  if (!kImaginary && !is_complex(c.self().dtype())) return c.self_ref();
  return viewed(c, {[](Builder& b, Value z) { return kImaginary ? b.imag(z) : b.real(z); },
                    [](Builder& b, Value z, Value part) {
                      return kImaginary ? b.complex(b.real(z), part) : b.complex(part, b.imag(z));
                    }});
}

/// A lazily conjugated tensor is copied by this and any other is not, and the file does not say which it is.
Argument resolve(Call& c) {
  if (is_complex(c.self().dtype())) c.self_ref().forbid_writes("resolve_conj may or may not have copied it");
  return c.self_ref();
}

constexpr AtenOp kOps[] = {
    {"view|_unsafe_view(self, size:list)", [](Call& c) -> Argument { return reshaped(c, c.sizes("size")); }},
    {"view(self, dtype)", view_as_dtype},
    {"view_as(self, other)", [](Call& c) -> Argument { return reshaped(c, c["other"].tensor().type().shape); }},
    {"reshape(self, shape)", [](Call& c) -> Argument { return view_or_copy(c, reshape_view(c.sizes("shape"))); }},
    {"reshape_as(self, other)",
     [](Call& c) -> Argument { return view_or_copy(c, reshape_view(c["other"].tensor().type().shape)); }},
    {"ravel(self)", [](Call& c) -> Argument { return view_or_copy(c, reshape_view({-1})); }},
    {"contiguous(self)", [](Call& c) -> Argument { return view_or_copy(c, reshape_view(shape_of(c))); }},
    {"flatten(self, start_dim=0, end_dim=-1)", flatten},
    {"unflatten(self, dim, sizes)",
     [](Call& c) -> Argument {
       return reshaped(c, shape_of(c).spliced(wrap_axis(c.integer("dim"), rank_of(c)), 1, c.sizes("sizes")));
     }},
    {"squeeze(self, dim=None)", squeeze},
    {"unsqueeze(self, dim)",
     [](Call& c) -> Argument { return reshaped(c, shape_of(c).spliced(c.axis("dim", rank_of(c) + 1), 0, {1})); }},
    {"atleast_1d(self)", at_least<1>},
    {"atleast_1d(tensors)", at_least<1>},
    {"atleast_2d(self)", at_least<2>},
    {"atleast_2d(tensors)", at_least<2>},
    {"atleast_3d(self)", at_least<3>},
    {"atleast_3d(tensors)", at_least<3>},
    {"detach(self)", [](Call& c) -> Argument { return detached_view(c.b, c.self_ref()); }},
    {"alias|lift_fresh|positive(self)", [](Call& c) -> Argument { return c.self_ref(); }},

    {"permute(self, dims)", permute},
    {"transpose|swapdims(self, dim0, dim1)",
     [](Call& c) -> Argument { return swapped(c, c.integer("dim0"), c.integer("dim1")); }},
    {"swapaxes(self, axis0, axis1)",
     [](Call& c) -> Argument { return swapped(c, c.integer("axis0"), c.integer("axis1")); }},
    {"t|mT(self)", [](Call& c) -> Argument { return swapped(c, -2, -1); }},
    {"mH|adjoint|matrix_H(self)",
     [](Call& c) -> Argument { return swapped(c, -2, -1).view(c.b, invertible(conjugate, conjugate)); }},
    {"numpy_T(self)", reverse_axes},
    {"movedim|moveaxis(self, source, destination)", move_axes},

    {"expand|broadcast_to(self, size, ~implicit=False)",
     [](Call& c) -> Argument { return expanded(c.b, c.self_ref(), c.sizes("size")); }},
    {"expand_as(self, other)",
     [](Call& c) -> Argument { return expanded(c.b, c.self_ref(), c["other"].tensor().type().shape); }},
    {"broadcast_tensors(tensors)", broadcast_tensors},
    {"meshgrid(tensors, indexing='ij')", meshgrid},

    {"slice(self, dim=0, start=None, end=None, step=1)", view_of<slicing>},
    {"slice_scatter(self, src, dim=0, start=None, end=None, step=1)", scatter_into<slicing>},
    {"select(self, dim, index)", view_of<selecting>},
    {"select_scatter(self, src, dim, index)", scatter_into<selecting>},
    {"diagonal(self, offset=0, dim1=0, dim2=1)", view_of<diagonal_of>},
    {"linalg_diagonal(A, offset=0, dim1=-2, dim2=-1)", view_of<diagonal_of>},
    {"diagonal_scatter(self, src, offset=0, dim1=0, dim2=1)", scatter_into<diagonal_of>},
    {"narrow(self, dim, start, length)", narrow},
    {"unfold(self, dimension, size, step)", unfold},
    {"as_strided(self, size, stride, storage_offset=None)", as_strided},

    {"real(self)", part_of_complex<false>},
    {"imag(self)", part_of_complex<true>},
    {"view_as_real(self)", [](Call& c) -> Argument { return viewed(c, invertible(to_pairs, from_pairs)); }},
    {"view_as_complex(self)", [](Call& c) -> Argument { return viewed(c, invertible(from_pairs, to_pairs)); }},
    {"conj|_conj(self)", [](Call& c) -> Argument { return viewed(c, invertible(conjugate, conjugate)); }},
    {"_neg_view(self)", [](Call& c) -> Argument { return viewed(c, invertible(negate, negate)); }},
    {"resolve_conj|resolve_neg(self)", resolve},
};

}  // namespace

Family view_ops() { return {"Views", kOps}; }

}  // namespace transom::torch
