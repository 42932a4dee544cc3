#include "transforms/lower_complex.h"

#include <algorithm>

#include "tensor/cast.h"
#include "tensor/strided.h"
#include "transforms/rewrite.h"

namespace transom {
namespace {

/// An absent `im` is zero, which saves half the work where a real tensor meets a complex one.
struct Planes {
  Value re;
  Value im;
};

class Lowering {
 public:
  Lowering(Builder& b, const Node& node) : b_(b), node_(node) {}

  Value lower() {
    const Op& op = node_.op;
    if (const auto* constant = op.as<Constant>()) return split(constant->value);
    if (const auto* cast = op.as<Cast>()) return lower(*cast);
    if (const auto* unary = op.as<Unary>()) return lower(unary->fn, operand(0));
    if (const auto* binary = op.as<Binary>())
      return binary->fn == BinaryFn::complex ? Value() : lower(binary->fn, operand(0), operand(1));
    if (op.as<MatMul>() || op.as<Linear>() || op.as<Conv>() || op.as<ConvTranspose>()) return lower_product();
    const auto* reduce = op.as<Reduce>();
    if (reduce != nullptr && reduce->fn == ReduceFn::prod) return lower_prod(reduce->axes);
    const auto* scatter = op.as<ScatterAlong>();
    const bool linear =
        reduce != nullptr || op.as<CumSum>() || (scatter != nullptr && scatter->mode == ScatterMode::add);
    return linear || only_moves_data(op) ? lower_each_plane() : Value();
  }

 private:
  Planes operand(size_t index) {
    const Value z = node_.inputs[index];
    const Node& source = z.node();
    if (source.op == Binary{BinaryFn::complex})
      return {b_.expand(source.inputs[0], z.shape()), b_.expand(source.inputs[1], z.shape())};
    if (source.op.as<Cast>() != nullptr && !is_complex(source.inputs[0].dtype()))
      return {b_.cast(source.inputs[0], real_dtype(z.dtype())), {}};
    return {b_.real(z), b_.imag(z)};
  }

  Value imag(const Planes& z) { return z.im ? z.im : b_.full(z.re.dtype(), z.re.shape(), 0); }
  Value join(const Planes& z) { return b_.complex(z.re, imag(z)); }
  Value sum(Value x, Value y) { return x && y ? b_.add(x, y) : x ? x : y; }
  Value difference(Value x, Value y) { return x && y ? b_.sub(x, y) : y ? b_.neg(y) : x; }

  Value split(const Tensor& constant) {
    const Tensor pairs = as_real_pairs(constant);
    Ints strides = contiguous_strides(pairs.shape());
    strides.pop_back();
    const auto plane = [&](int64_t part) {
      return b_.constant(gather_strided(pairs, constant.shape(), {part, strides}));
    };
    return b_.complex(plane(0), plane(1));
  }

  Value lower(const Cast& cast) {
    if (!is_complex(node_.inputs[0].dtype())) return {};
    const Planes z = operand(0);
    if (cast.dtype == DType::boolean) return b_.logical_or(b_.cast(z.re, cast.dtype), b_.cast(imag(z), cast.dtype));
    const Value re = b_.cast(z.re, real_dtype(cast.dtype));
    return is_complex(cast.dtype) ? b_.complex(re, b_.cast(imag(z), re.dtype())) : re;
  }

  /// (a + bi)(c + di), for any product that is linear in both operands.
  Planes multiply(const Planes& x, const Planes& y, const Op& product) {
    const auto times = [&](Value p, Value q) { return p && q ? b_.build(product, {p, q}) : Value(); };
    return {difference(times(x.re, y.re), times(x.im, y.im)), sum(times(x.re, y.im), times(x.im, y.re))};
  }
  Planes multiply(const Planes& x, const Planes& y) { return multiply(x, y, Binary{BinaryFn::mul}); }

  /// The larger part's size, by which both are divided so that their squares neither overflow nor vanish.
  Value scale_of(const Planes& z) {
    const Value larger = b_.max(b_.abs(z.re), b_.abs(z.im));
    const Value usable =
        b_.logical_and(b_.greater(larger, 0), b_.less(larger, std::numeric_limits<double>::infinity()));
    return b_.select(usable, larger, 1);
  }
  Planes scaled_down(const Planes& z, Value scale) {
    return {b_.div(z.re, scale), z.im ? b_.div(z.im, scale) : Value()};
  }
  Value squared_norm(const Planes& z) { return b_.add(b_.mul(z.re, z.re), b_.mul(z.im, z.im)); }

  Value magnitude(const Planes& z) {
    if (!z.im) return b_.abs(z.re);
    const Value scale = scale_of(z);
    return b_.mul(scale, b_.sqrt(squared_norm(scaled_down(z, scale))));
  }
  Value angle(const Planes& z) { return b_.binary(BinaryFn::atan2, imag(z), z.re); }
  Planes polar(Value size, Value turn) { return {b_.mul(size, b_.cos(turn)), b_.mul(size, b_.sin(turn))}; }
  Planes exp(const Planes& z) { return polar(b_.exp(z.re), imag(z)); }
  Planes log(const Planes& z) { return {b_.log(magnitude(z)), angle(z)}; }
  Planes one(const Planes& like) { return {b_.scalar(like.re.dtype(), 1), {}}; }

  Planes divide(const Planes& x, const Planes& y) {
    if (!y.im) return scaled_down(x, y.re);
    const Value scale = scale_of(y);
    const Planes unit = scaled_down(y, scale);
    return scaled_down(multiply(x, {unit.re, b_.neg(unit.im)}), b_.mul(scale, squared_norm(unit)));
  }

  Planes sqrt(const Planes& z) { return polar(b_.sqrt(magnitude(z)), b_.mul(angle(z), 0.5)); }

  Planes tanh(Value x, Value y) {
    // (t + iu) / (1 + itu), with t = tanh x and u = tan y, stays finite for large x.
    const Value t = b_.unary(UnaryFn::tanh, x);
    const Value u = b_.unary(UnaryFn::tan, y);
    return divide({t, u}, {b_.full(t.dtype(), t.shape(), 1), b_.mul(t, u)});
  }

  Value lower(UnaryFn fn, const Planes& z) {
    const auto sinh = [&](Value x) { return b_.unary(UnaryFn::sinh, x); };
    const auto cosh = [&](Value x) { return b_.unary(UnaryFn::cosh, x); };
    const Value x = z.re;
    const Value y = imag(z);
    switch (fn) {
      case UnaryFn::real: return x;
      case UnaryFn::imag: return y;
      case UnaryFn::abs: return magnitude(z);
      case UnaryFn::neg: return b_.complex(b_.neg(x), b_.neg(y));
      case UnaryFn::conj: return b_.complex(x, b_.neg(y));
      case UnaryFn::exp: return join(exp(z));
      case UnaryFn::log: return join(log(z));
      case UnaryFn::sqrt: return join(sqrt(z));
      case UnaryFn::rsqrt: return join(divide(one(z), sqrt(z)));
      case UnaryFn::sin: return b_.complex(b_.mul(b_.sin(x), cosh(y)), b_.mul(b_.cos(x), sinh(y)));
      case UnaryFn::cos: return b_.complex(b_.mul(b_.cos(x), cosh(y)), b_.neg(b_.mul(b_.sin(x), sinh(y))));
      case UnaryFn::sinh: return b_.complex(b_.mul(sinh(x), b_.cos(y)), b_.mul(cosh(x), b_.sin(y)));
      case UnaryFn::cosh: return b_.complex(b_.mul(cosh(x), b_.cos(y)), b_.mul(sinh(x), b_.sin(y)));
      case UnaryFn::tanh: return join(tanh(x, y));
      case UnaryFn::tan: {
        const Planes turned = tanh(y, x);
        return b_.complex(turned.im, turned.re);
      }
      case UnaryFn::sigmoid: {
        const Planes half = tanh(b_.mul(x, 0.5), b_.mul(y, 0.5));
        return b_.complex(b_.mul(b_.add(half.re, 1), 0.5), b_.mul(half.im, 0.5));
      }
      default: return {};
    }
  }

  Value power(const Planes& x, const Planes& y) {
    const Planes general = exp(multiply(y, log(x)));
    const Value zero_base = b_.equal(magnitude(x), 0);
    const Value zero_exponent = b_.cast(b_.equal(magnitude(y), 0), x.re.dtype());
    const Value defined = b_.logical_and(zero_base, b_.less_equal(0, y.re));
    return b_.complex(b_.select(defined, zero_exponent, general.re), b_.select(defined, 0, general.im));
  }

  Value lower(BinaryFn fn, const Planes& x, const Planes& y) {
    switch (fn) {
      case BinaryFn::add: return join({b_.add(x.re, y.re), sum(x.im, y.im)});
      case BinaryFn::sub: return join({b_.sub(x.re, y.re), difference(x.im, y.im)});
      case BinaryFn::mul: return join(multiply(x, y));
      case BinaryFn::div: return join(divide(x, y));
      case BinaryFn::pow: return power(x, y);
      case BinaryFn::equal: return b_.logical_and(b_.equal(x.re, y.re), b_.equal(imag(x), imag(y)));
      case BinaryFn::not_equal: return b_.logical_or(b_.not_equal(x.re, y.re), b_.not_equal(imag(x), imag(y)));
      default: return {};
    }
  }

  Value lower_product() {
    const Value product = join(multiply(operand(0), operand(1), node_.op));
    if (node_.inputs.size() == 2) return product;
    const int64_t channel_axis = node_.op.as<Linear>() != nullptr ? product.rank() - 1 : 1;
    return b_.add(product, b_.along_axis(node_.inputs[2], channel_axis, product.rank()));
  }

  Value lower_prod(const Ints& axes) {
    const Planes z = operand(0);
    return join(polar(b_.reduce(ReduceFn::prod, magnitude(z), axes), b_.reduce(ReduceFn::sum, angle(z), axes)));
  }

  Value lower_each_plane() {
    Values re = node_.inputs;
    Values im = node_.inputs;
    for (size_t i = 0; i < re.size(); ++i) {
      if (!is_data_operand(node_.op, i)) continue;
      const Planes z = operand(i);
      re[i] = z.re;
      im[i] = imag(z);
    }
    const auto* pad = node_.op.as<Pad>();
    const Op on_imaginary = pad != nullptr ? Op(Pad{pad->mode, pad->before, pad->after, 0}) : node_.op;
    return b_.complex(b_.build(node_.op, re), b_.build(on_imaginary, im));
  }

  Builder& b_;
  const Node& node_;
};

/// The values, with each complex one as its two planes.
Values in_planes(Builder& b, const Values& values) {
  Values planes;
  for (const Value value : values) {
    planes.push_back(b.real(value));
    if (is_complex(value.dtype())) planes.push_back(b.imag(value));
  }
  return planes;
}

Types in_planes(const Types& types) {
  Types planes;
  for (const auto& [dtype, shape] : types)
    planes.insert(planes.end(), is_complex(dtype) ? 2 : 1, {real_dtype(dtype), shape});
  return planes;
}

Values from_planes(Builder& b, const Values& planes, const Types& types) {
  Values values;
  auto next = planes.begin();
  for (const Type& type : types) {
    const Value first = *next++;
    values.push_back(is_complex(type.dtype) ? b.complex(first, *next++) : first);
  }
  return values;
}

/// A branch or loop that passes planes in and out of its regions.
Values lower_control_flow(Builder& b, const Node& node) {
  const bool is_branch = node.op.as<If>() != nullptr;
  const Types parameters = is_branch ? Types() : node.types;
  std::vector<const Region*> regions;
  for (const Region* region : node.regions) {
    regions.push_back(b.region(in_planes(parameters), [&](const Values& planes) {
      return in_planes(b, inline_region(b, *region, from_planes(b, planes, parameters)));
    }));
  }
  Shape sizes;
  for (const Type& type : in_planes(node.types)) sizes = sizes.followed_by(type.shape);
  return from_planes(b, b.build_node(is_branch ? Op(If{sizes}) : node.op, in_planes(b, node.inputs), regions),
                     node.types);
}

/// `real` and `imag` are how the planes of any other complex value are reached, so there they have to stay.
bool reads_opaque_plane(const Node& node) {
  if (node.op != Unary{UnaryFn::real} && node.op != Unary{UnaryFn::imag}) return false;
  const Node& source = node.inputs[0].node();
  return source.op != Binary{BinaryFn::complex} &&
         (source.op.as<Cast>() == nullptr || is_complex(source.inputs[0].dtype()));
}

}  // namespace

std::optional<Values> lower_complex(Builder& b, const Node& node) {
  if (!node.regions.empty()) return lower_control_flow(b, node);
  const Value result = reads_opaque_plane(node) ? Value() : Lowering(b, node).lower();
  return result ? std::optional(Values{result}) : std::nullopt;
}

}  // namespace transom
