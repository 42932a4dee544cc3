// The domain ai.transom: the layers of Trabelsi et al., "Deep Complex Networks" (2018), in real arithmetic.
// A complex tensor is a real one whose last axis holds the two parts, or has a complex type.

#include "compose/training.h"
#include "formats/onnx/read/table.h"

namespace transom::onnx {
namespace {

struct Parts {
  Value re;
  Value im;
};

/// The two entries of the first axis.
Parts halves(Builder& b, Value x) { return {b.pick(x, 0, 0), b.pick(x, 0, 1)}; }

Parts complex_input(OnnxNode& n, size_t index) {
  const Value z = n.input(index);
  if (is_complex(z.dtype())) return {n.b.real(z), n.b.imag(z)};
  check(is_float(z.dtype()) && z.rank() > 0 && z.dim(-1) == 2,
        "input {} must be complex, or floats whose last axis has size 2, but is {}", index, z.type());
  return {n.b.pick(z, z.rank() - 1, 0), n.b.pick(z, z.rank() - 1, 1)};
}

Parts precise_data(OnnxNode& n) {
  const Parts z = complex_input(n, 0);
  return {precise(n.b, z.re), precise(n.b, z.im)};
}

/// In the form and the precision of the data.
Value like_data(OnnxNode& n, const Parts& z) {
  const DType dtype = n.input(0).dtype();
  return is_complex(dtype) ? n.b.complex(z.re, z.im) : n.b.cast(n.b.stack({z.re, z.im}, z.re.rank()), dtype);
}

/// The complex form of a real layer, which takes data, a weight and a bias that may be absent.
Value complex_layer(OnnxNode& n, FunctionRef<Value(Value, Value, Value)> layer) {
  const Parts x = complex_input(n, 0);
  const Parts w = complex_input(n, 1);
  const Parts bias = n.optional_input(2) ? complex_input(n, 2) : Parts();
  return like_data(n, {n.b.sub(layer(x.re, w.re, bias.re), layer(x.im, w.im, {})),
                       n.b.add(layer(x.re, w.im, bias.im), layer(x.im, w.re, {}))});
}

Results linear(OnnxNode& n) {
  return complex_layer(n, [&](Value x, Value weight, Value bias) {
    check(weight.rank() == 2, "the weight must be [outputs, inputs], not {}", weight.shape());
    const Value y = n.b.matmul(x, n.b.swap_axes(weight, 0, 1));
    return bias ? n.b.add(y, n.b.reshape(bias, {weight.dim(0)})) : y;
  });
}

Results convolution(OnnxNode& n) {
  return complex_layer(n, [&](Value x, Value weight, Value bias) { return convolve(n, x, weight, bias); });
}

/// Takes the threshold off the modulus, down to zero, and keeps the phase.
Results mod_relu(OnnxNode& n) {
  constexpr double kLeastModulus = 1e-5;
  Builder& b = n.b;
  const auto [re, im] = precise_data(n);
  // Bounded under the root, whose slope at zero is infinite.
  const Value modulus = b.sqrt(b.max(b.add(b.mul(re, re), b.mul(im, im)), kLeastModulus * kLeastModulus));
  const Value gain = b.relu(b.sub(1, b.div(b.cast(n.input(1), re.dtype()), modulus)));
  return like_data(n, {b.mul(re, gain), b.mul(im, gain)});
}

/// For each channel, a linear map of the complex plane: the weights of the two parts in each part of the result.
struct PlaneMap {
  Parts to_re;
  Parts to_im;

  static PlaneMap of(Builder& b, Value matrices) {
    const Parts rows = halves(b, matrices);
    return {halves(b, rows.re), halves(b, rows.im)};
  }

  Parts applied(Builder& b, const Parts& z) const {
    const auto mixed = [&](const Parts& row) { return b.add(b.mul(z.re, row.re), b.mul(z.im, row.im)); };
    return {mixed(to_re), mixed(to_im)};
  }
};

/// The inverse of the square root of a covariance, in closed form, transposed.
PlaneMap whitening(Builder& b, const PlaneMap& covariance) {
  const auto [uu, uv] = covariance.to_re;
  const auto [vu, vv] = covariance.to_im;
  const Value root = b.sqrt(b.sub(b.mul(uu, vv), b.mul(uv, vu)));
  const Value divisor = b.mul(root, b.sqrt(b.add(b.add(uu, b.mul(root, 2)), vv)));
  return {{b.div(b.add(vv, root), divisor), b.div(b.neg(vu), divisor)},
          {b.div(b.neg(uv), divisor), b.div(b.add(uu, root), divisor)}};
}

/// (x, weight, bias, mean, covariance), with the parts first: [2, channels] and [2, 2, channels].
/// With three outputs it is in training mode, and gives the running statistics.
Results batch_norm(OnnxNode& n) {
  Builder& b = n.b;
  const Parts x = precise_data(n);
  check(x.re.rank() >= 2, "needs a batch and channels, got {}", n.input(0).type());
  const Shape channel = Shape::filled(x.re.rank(), 1).with(1, x.re.dim(1));
  const auto per_channel = [&](Value given, std::string_view name, const Shape& parts) {
    expect_parameter_shape(b, given, name, parts.followed_by({x.re.dim(1)}));
    return b.reshape(b.cast(given, x.re.dtype()), parts.followed_by(channel));
  };
  const Value held_mean = compose::latest(b, n.input(3));
  const Value held_covariance = compose::latest(b, n.input(4));
  const Value running_mean = per_channel(compose::detach(b, held_mean), "mean", {2});
  const Value running_covariance = per_channel(compose::detach(b, held_covariance), "covariance", {2, 2});
  const double epsilon = n.real("epsilon", 1e-5F);
  const double momentum = n.real("momentum", 0.9F);

  const auto centred = [&](const Parts& mean) { return Parts{b.sub(x.re, mean.re), b.sub(x.im, mean.im)}; };
  const auto normalized = [&](const Parts& mean, const PlaneMap& covariance) {
    const PlaneMap weight = PlaneMap::of(b, per_channel(n.input(1), "weight", {2, 2}));
    const Parts bias = halves(b, per_channel(n.input(2), "bias", {2}));
    const Parts y = weight.applied(b, whitening(b, covariance).applied(b, centred(mean)));
    return like_data(n, {b.add(y.re, bias.re), b.add(y.im, bias.im)});
  };
  if (n.output_count() == 1 || compose::is_evaluating(b))
    return Values{normalized(halves(b, running_mean), PlaneMap::of(b, running_covariance)), held_mean, held_covariance};

  b.require(less(0, x.re.shape().product()), "the batch has elements");
  Ints axes = axis_range(0, x.re.rank());
  axes.erase(axes.begin() + 1);
  const auto average = [&](Value v) { return b.reduce(ReduceFn::mean, v, axes); };
  const Parts mean{average(x.re), average(x.im)};
  const auto [u, v] = centred(mean);
  // Epsilon becomes part of the running covariance, so none is added to that.
  const Value uu = b.add(average(b.mul(u, u)), epsilon);
  const Value vv = b.add(average(b.mul(v, v)), epsilon);
  const Value uv = average(b.mul(u, v));
  const auto updated = [&](Value held, Value running, const Values& entries) {
    const Value seen = b.reshape(b.stack(entries, 0), running.shape());
    const Value blend = b.add(b.mul(running, momentum), b.mul(seen, 1 - momentum));
    const Value next = compose::detach(b, b.reshape(b.cast(blend, held.dtype()), held.shape()));
    compose::update(b, held, next);
    return next;
  };
  return Values{normalized(mean, {{uu, uv}, {uv, vv}}), updated(held_mean, running_mean, {mean.re, mean.im}),
                updated(held_covariance, running_covariance, {uu, uv, uv, vv})};
}

constexpr OnnxOp kOps[] = {
    {"ai.transom.ComplexLinear", linear},
    {"ai.transom.ComplexConv", convolution},
    {"ai.transom.ModRelu", mod_relu},
    {"ai.transom.ComplexBatchNormalization", batch_norm},
};

}  // namespace

Family complex_layer_ops() { return kOps; }

}  // namespace transom::onnx
