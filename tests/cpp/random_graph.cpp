#include "random_graph.h"

#include <algorithm>
#include <array>

#include "ir/builder.h"
#include "tensor/cast.h"
#include "testing.h"

namespace transom::testing {
namespace {

constexpr int kSteps = 14;
constexpr int64_t kMostElements = 40'000;

class Generator {
 public:
  Generator(uint64_t seed, const GraphRecipe& recipe) : random_(seed), recipe_(recipe) {}

  Graph generate() && {
    const Dim n = Dim::symbol("n", {1, 7});
    const Dim m = Dim::symbol("m", {2, 8});
    Values pool{b_.input({DType::f32, {n, 3, m}}), b_.input({DType::f32, {2, 2, 3, m}})};
    for (int step = 0; step < kSteps; ++step) {
      const Value next = grow(random_.chance(4) ? random_.pick(pool) : pool.back());
      if (next.shape().product().range().highest <= kMostElements && next.rank() > 0) pool.push_back(next);
    }
    Values outputs{pool.back(), random_.pick(pool)};
    for (Value& output : outputs) {
      if (is_complex(output.dtype())) output = b_.concat({b_.real(output), b_.imag(output)}, 0);
      if (output.rank() > 4) output = b_.flatten(output);
    }
    return std::move(b_).finish(outputs);
  }

 private:
  Value constant(DType dtype, const Shape& shape) { return b_.constant(random_.tensor(dtype, shape.values())); }

  /// A constant that broadcasts against x.
  Value companion(Value x) {
    if (random_.chance(4)) return b_.full(x.dtype(), x.shape(), random_.between(0, 2));
    Shape shape = x.shape();
    for (Dim& size : shape) size = size.is_constant() && random_.chance(2) ? size : 1;
    const Value plain = constant(x.dtype(), shape);
    return random_.chance(2) ? b_.mul(plain, constant(x.dtype(), {})) : plain;
  }

  Value grow(Value x) {
    const int64_t axis = random_.between(0, x.rank() - 1);
    const int64_t family = random_.between(0, recipe_.with_complex ? 4 : 3);
    if (family == 4) return complex_step(x, axis);
    if (family == 3 && is_float(x.dtype())) return layer(x, axis);
    return family == 0 ? arithmetic(x, axis) : rearrange(x, axis);
  }

  Value arithmetic(Value x, int64_t axis) {
    switch (random_.between(0, 5)) {
      case 0: return b_.binary(random_.pick(std::array{BinaryFn::add, BinaryFn::sub, BinaryFn::mul}), x, companion(x));
      case 1: return b_.sub(x, b_.reduce(ReduceFn::mean, x, {axis}));
      case 2: return b_.mul(x, b_.cast(b_.sin(b_.real(b_.flip(x, {axis}))), x.dtype()));
      case 3: return b_.select(b_.less(b_.along_axis(b_.iota(x.dim(axis)), axis, x.rank()), 2), x, companion(x));
      case 4: return b_.div(b_.build(CumSum{axis}, {x}), x.dim(axis));
      default: return x.rank() < 2 ? b_.neg(x) : b_.div(b_.matmul(x, b_.swap_axes(x, -1, -2)), x.dim(-1) * 4);
    }
  }

  Value rearrange(Value x, int64_t axis) {
    const Dim size = x.dim(axis);
    switch (random_.between(0, 8)) {
      case 0: {
        Ints perm = axis_range(0, x.rank());
        for (int64_t i = 1; i < x.rank(); ++i) std::swap(perm[i], perm[random_.between(0, i)]);
        return b_.transpose(x, perm);
      }
      case 1: return axis == 0 ? x : b_.reshape(x, x.shape().spliced(axis - 1, 2, {x.dim(axis - 1) * size}));
      case 2: return b_.slice(x, axis, floor_div(size, 3), ceil_div(size - floor_div(size, 3), 2), 2);
      case 3: return b_.slice(b_.concat({x, b_.neg(x), x}, axis), axis, random_.chance(2) ? size : 1, size);
      case 4: return b_.build(SliceUpdate{axis, floor_div(size, 2)}, {x, b_.neg(b_.slice(x, axis, 0, 1))});
      case 5: return pad(x, axis);
      case 6: return b_.gather(x, b_.floor_div(b_.iota(size + 1), 2), axis);
      default: return widen(x, axis);
    }
  }

  Value widen(Value x, int64_t axis) {
    for (int added = 0; added < 2 && x.rank() < recipe_.most_rank; ++added) {
      x = random_.chance(2) ? b_.stack({x, b_.neg(x)}, axis)
                            : b_.expand(b_.unsqueeze(x, axis), x.shape().spliced(axis, 0, {2}));
    }
    return x;
  }

  Value pad(Value x, int64_t axis) {
    const auto mode = static_cast<PadMode>(random_.between(0, 3));
    const Dim most = mode == PadMode::reflect ? x.dim(axis) - 1 : x.dim(axis);
    const Shape none = Shape::filled(x.rank(), 0);
    return b_.pad(x, mode, none.with(axis, min(most, 2)), none.with(axis, floor_div(most, 2)), 0.5);
  }

  Value layer(Value x, int64_t axis) {
    if (random_.chance(4)) return b_.build(Softmax{axis}, {x});
    if (x.dim(-1).is_constant() && x.rank() > 1 && random_.chance(2)) {
      return b_.add(b_.matmul(x, b_.mul(constant(DType::f32, {x.dim(-1), 3}), 0.3)), constant(DType::f32, {3}));
    }
    if (x.rank() < 3 || x.rank() > 5 || !x.dim(1).is_constant()) return b_.build(LayerNorm{axis, 0.1}, {x});

    const Ints ones(x.rank() - 2, 1);
    const Ints zeros(x.rank() - 2, 0);
    const Shape kernel = Shape::filled(x.rank() - 2, 2);
    const Shape margin = Shape{0, 0}.followed_by(Shape::of(ones));
    x = random_.chance(2)
            ? b_.build(Conv{ones, ones, zeros, zeros}, {b_.pad(x, PadMode::constant, margin, margin),
                                                        constant(DType::f32, Shape{2, x.dim(1)}.followed_by(kernel))})
            : b_.build(ConvTranspose{ones, ones, zeros, ones},
                       {x, constant(DType::f32, Shape{x.dim(1), 2}.followed_by(kernel)), constant(DType::f32, {2})});
    const auto per_channel = [&] { return constant(DType::f32, {2}); };
    const Values statistics{x, per_channel(), b_.constant(tensor_of(DType::f32, {2}, {9, 30})), per_channel(),
                            per_channel()};
    return b_.build(BatchNorm{0.01}, statistics);
  }

  Value complex_step(Value x, int64_t axis) {
    const Dim length = x.dim(axis) + random_.between(0, 2);
    const auto transform = [&](FftKind kind) {
      return b_.build(Fft{kind, axis, length, random_.chance(2), static_cast<FftDivisor>(random_.between(1, 2))}, {x});
    };
    if (!is_complex(x.dtype())) return random_.chance(2) ? transform(FftKind::from_real) : b_.complex(x, b_.cos(x));
    switch (random_.between(0, 4)) {
      case 0: return transform(FftKind::complex);
      case 1: return transform(FftKind::to_real);
      case 2: return b_.div(b_.conj(x), b_.complex(b_.add(b_.abs(x), 1), b_.imag(x)));
      case 3: return b_.exp(b_.complex(b_.sin(b_.real(x)), b_.sin(b_.imag(x))));
      default: return b_.abs(x);
    }
  }

  Random random_;
  GraphRecipe recipe_;
  Builder b_;
};

}  // namespace

Graph random_graph(uint64_t seed, const GraphRecipe& recipe) { return Generator(seed, recipe).generate(); }

}  // namespace transom::testing
