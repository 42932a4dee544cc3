#include "reference/evaluate.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "ir/builder.h"
#include "ir/ops/training.h"
#include "reference/kernels/dispatch.h"
#include "reference/kernels/elementwise.h"
#include "reference/kernels/fft.h"
#include "reference/kernels/gemm.h"
#include "reference/kernels/movement.h"
#include "reference/kernels/reduce.h"
#include "reference/kernels/training.h"
#include "reference/kernels/window.h"
#include "reference/recurrent.h"
#include "tensor/cast.h"

namespace transom {
namespace {

namespace k = kernels;

/// One run of a node.
struct KernelCall {
  const Type& type;
  const Tensors& in;
  Bindings& sizes;

  /// An operand in a type that the arithmetic kernels take.
  Tensor wide(size_t index) const {
    Tensor x = cast(in[index], k::compute_dtype(in[index].dtype()));
    check(in[index].dtype() != DType::u64 || std::ranges::all_of(to_ints(x), [](int64_t i) { return i >= 0; }),
          "there is no arithmetic on uint64 values of 2^63 or more");
    return x;
  }

  /// Allocates the result, and has a kernel fill it.
  template <class Fill>
  Tensor move(const Fill& fill) const {
    return produce(type.dtype, fill);
  }
  /// The same for arithmetic, whose result may be wider than the node's type.
  template <class Fill>
  Tensor compute(const Fill& fill) const {
    return produce(k::compute_dtype(type.dtype), fill);
  }
  template <class Fill>
  Tensor produce(DType dtype, const Fill& fill) const {
    Tensor out(dtype, sizes.evaluate(type.shape));
    if (out.size() > 0) fill(out);
    return out;
  }
};

Tensor run(const Constant& op, const KernelCall& /*call*/) { return op.value; }

Tensor run(const Sizes& op, const KernelCall& c) {
  return integer_tensor(op.dtype, c.type.shape.values(), c.sizes.evaluate(op.values));
}

Tensor run(const Iota& /*op*/, const KernelCall& c) {
  return c.move([](Tensor& out) {
    for (int64_t i = 0; i < out.size(); ++i) out.mutable_data<int64_t>()[i] = i;
  });
}

Tensor run(const Item& op, const KernelCall& c) {
  c.sizes.bind(op.size, to_ints(c.in[0])[0]);
  return c.in[0];
}

Tensor run(const Unary& op, const KernelCall& c) {
  const DType dtype = c.type.dtype == DType::boolean ? DType::boolean : k::compute_dtype(c.type.dtype);
  return c.produce(dtype, [&](Tensor& out) { k::unary(op.fn, c.wide(0), out); });
}

Tensor run(const Binary& op, const KernelCall& c) {
  const DType dtype = is_comparison(op.fn) ? DType::boolean : k::compute_dtype(c.type.dtype);
  return c.produce(dtype, [&](Tensor& out) { k::binary(op.fn, c.wide(0), c.wide(1), out); });
}

Tensor run(const Select& /*op*/, const KernelCall& c) {
  return c.move([&](Tensor& out) { k::select(c.in[0], c.in[1], c.in[2], out); });
}

Tensor run(const Cast& /*op*/, const KernelCall& c) { return c.in[0]; }

Tensor run(const Reshape& op, const KernelCall& c) { return c.in[0].reshaped(c.sizes.evaluate(op.shape)); }

Tensor run(const Transpose& op, const KernelCall& c) {
  return c.move([&](Tensor& out) { k::transpose(c.in[0], op.perm, out); });
}

Tensor run(const Expand& /*op*/, const KernelCall& c) {
  return c.move([&](Tensor& out) { k::expand(c.in[0], out); });
}

Tensor run(const Slice& op, const KernelCall& c) {
  return c.move([&](Tensor& out) { k::slice(c.in[0], c.sizes.evaluate(op.begin), op.step, out); });
}

Tensor run(const SliceUpdate& op, const KernelCall& c) {
  return c.move([&](Tensor& out) {
    Ints begin(out.rank(), 0);
    Ints steps(out.rank(), 1);
    begin[op.axis] = c.sizes.evaluate(op.begin);
    steps[op.axis] = op.step;
    k::expand(c.in[0], out);
    k::paste(c.in[1], begin, steps, out);
  });
}

Tensor run(const Concat& op, const KernelCall& c) {
  return c.move([&](Tensor& out) { k::concat(c.in, op.axis, out); });
}

Tensor run(const Pad& op, const KernelCall& c) {
  return c.move([&](Tensor& out) { k::pad(c.in[0], op.mode, c.sizes.evaluate(op.before), op.value, out); });
}

Tensor run(const Flip& op, const KernelCall& c) {
  return c.move([&](Tensor& out) {
    Ints begin(out.rank(), 0);
    Ints steps(out.rank(), 1);
    for (const int64_t axis : op.axes) {
      begin[axis] = out.shape()[axis] - 1;
      steps[axis] = -1;
    }
    k::slice(c.in[0], begin, steps, out);
  });
}

Tensor run(const Gather& op, const KernelCall& c) {
  return c.move([&](Tensor& out) { k::gather(c.in[0], c.in[1], op.axis, out); });
}

Tensor run(const GatherAlong& op, const KernelCall& c) {
  return c.move([&](Tensor& out) { k::gather_along(c.in[0], c.in[1], op.axis, out); });
}

Tensor run(const ScatterAlong& op, const KernelCall& c) {
  return c.compute([&](Tensor& out) {
    k::expand(c.wide(0), out);
    k::scatter_along(op.mode, c.in[1], c.wide(2), op.axis, out);
  });
}

Tensor run(const NonZero& op, const KernelCall& c) {
  Tensor coordinates = k::nonzero(c.in[0]);
  c.sizes.bind(op.count, coordinates.shape()[0]);
  return coordinates;
}

Tensor run(const Reduce& op, const KernelCall& c) {
  return c.compute([&](Tensor& out) { k::reduce(op.fn, c.wide(0), op.axes, out); });
}

Tensor run(const ArgExtreme& op, const KernelCall& c) {
  return c.compute([&](Tensor& out) { k::arg_extreme(c.wide(0), op.axis, op.largest, out); });
}

Tensor run(const CumSum& op, const KernelCall& c) {
  return c.compute([&](Tensor& out) { k::cumsum(c.wide(0), op.axis, out); });
}

Tensor run(const ArgSort& op, const KernelCall& c) {
  return c.compute([&](Tensor& out) { k::arg_sort(c.wide(0), op.axis, op.descending, out); });
}

Tensor run(const MatMul& op, const KernelCall& c) {
  return c.compute([&](Tensor& out) { k::matmul(c.wide(0), c.wide(1), op.transpose_a, op.transpose_b, out); });
}

Tensor run(const Linear& /*op*/, const KernelCall& c) {
  return c.compute([&](Tensor& out) {
    k::matmul(c.wide(0), c.wide(1), false, true, out);
    if (c.in.size() == 3) k::binary(BinaryFn::add, out, c.wide(2), out);
  });
}

template <class Convolution, class Kernel>
Tensor convolve(const Convolution& op, const KernelCall& c, const Kernel& kernel) {
  return c.compute([&](Tensor& out) {
    const Ints& weight = c.in[1].shape();
    kernel(c.wide(0), c.wide(1), {{weight.begin() + 2, weight.end()}, op.strides, op.dilations, op.pad_before},
           op.groups, out);
    if (c.in.size() < 3) return;
    Ints per_channel(out.rank() - 1, 1);
    per_channel[0] = out.shape()[1];
    k::binary(BinaryFn::add, out, c.wide(2).reshaped(per_channel), out);
  });
}

Tensor run(const Conv& op, const KernelCall& c) { return convolve(op, c, k::conv); }

Tensor run(const ConvTranspose& op, const KernelCall& c) { return convolve(op, c, k::conv_transpose); }

Tensor run(const Pool& op, const KernelCall& c) {
  return c.compute([&](Tensor& out) {
    const k::Window window{op.kernel, op.strides, op.dilations, op.pad_before};
    if (op.fn == PoolFn::max) return k::max_pool(c.wide(0), window, out);
    k::average_pool(c.wide(0), window, op.fn == PoolFn::average, out);
  });
}

Tensor run(const PoolGradient& op, const KernelCall& c) {
  return c.compute([&](Tensor& out) {
    const k::Window window{op.kernel, op.strides, op.dilations, op.pad_before};
    if (op.fn == PoolFn::max) return k::max_pool_gradient(c.wide(0), c.wide(1), window, out);
    k::average_pool_gradient(c.wide(1), window, op.fn == PoolFn::average, out);
  });
}

Tensor run(const Uniform& op, const KernelCall& c) {
  return c.move([&](Tensor& out) { k::uniform(to_ints(c.in[0])[0], op.stream, out); });
}

Tensor run(const LayerNorm& op, const KernelCall& c) {
  return c.compute([&](Tensor& out) {
    k::standardize(c.wide(0), op.axis, op.epsilon, out);
    if (c.in.size() < 3) return;
    k::binary(BinaryFn::mul, out, c.wide(1), out);
    k::binary(BinaryFn::add, out, c.wide(2), out);
  });
}

Tensor run(const Softmax& op, const KernelCall& c) {
  return c.compute([&](Tensor& out) { k::softmax(c.wide(0), op.axis, out); });
}

Tensor run(const Fft& op, const KernelCall& c) {
  const int64_t length = c.sizes.evaluate(op.length);
  const double scale = std::pow(static_cast<double>(length), op.exponent());
  return c.compute([&](Tensor& out) { k::fft(c.in[0], op.axis, length, op.inverse, scale, out); });
}

using Kernels = std::unordered_map<const OpDefinition*, Tensor (*)(const Op&, const KernelCall&)>;

template <class... T>
Kernels kernels_for() {
  return {{&definition_of<T>, [](const Op& op, const KernelCall& call) { return run(*op.as<T>(), call); }}...};
}

const Kernels& all_kernels() {
  static const Kernels table = kernels_for<Constant, Sizes, Iota, Item, Unary, Binary, Select, Cast, Reshape, Transpose,
                                           Expand, Slice, SliceUpdate, Concat, Pad, Flip, Gather, GatherAlong,
                                           ScatterAlong, NonZero, Reduce, ArgExtreme, CumSum, ArgSort, MatMul, Linear,
                                           Conv, ConvTranspose, Pool, LayerNorm, Softmax, Fft, PoolGradient, Uniform>();
  return table;
}

}  // namespace

bool has_kernel(const Node& node) {
  if (node.op.as<Recurrent>() != nullptr) return k::compute_dtype(node.types[0].dtype) == node.types[0].dtype;
  const bool convolves = node.op.as<Conv>() != nullptr || node.op.as<ConvTranspose>() != nullptr;
  return all_kernels().contains(&node.op.definition()) && !(convolves && is_complex(node.types[0].dtype));
}

Tensors evaluate(const Node& node, const Tensors& inputs, Bindings& sizes) {
  check(has_kernel(node), "there is no kernel for {}", node.op.definition().name);
  if (const auto* recurrent = node.op.as<Recurrent>()) return run_recurrent(recurrent->cell, inputs);
  const Type& type = node.types[0];
  return {cast(all_kernels().at(&node.op.definition())(node.op, {type, inputs, sizes}), type.dtype)};
}

}  // namespace transom
