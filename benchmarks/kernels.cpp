// The runtime's kernels, each beside the multiply-add peak that this machine reaches just before it.
#include <chrono>
#include <random>

#include <benchmark/benchmark.h>

#include "ir/builder.h"
#include "ir/ops/training.h"
#include "runtime/executor.h"
#include "simd/tiles.h"
#include "support/parallel.h"

namespace transom {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_of(FunctionRef<void()> work) {
  const Clock::time_point start = Clock::now();
  work();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// Multiply-adds in a second, on all threads: the best of several tries.
double measure_peak() {
  constexpr int64_t kRounds = 1 << 20;
  const int64_t each = kernels::simd::repeat_multiply_adds(1) * kRounds;
  double best = 0;
  for (int attempt = 0; attempt < 20; ++attempt) {
    const double seconds = seconds_of([] {
      parallel_for(thread_count(), kRounds,
                   [](int64_t begin, int64_t end) { kernels::simd::repeat_multiply_adds((end - begin) * kRounds); });
    });
    best = std::max(best, static_cast<double>(each * thread_count()) / seconds);
  }
  return best;
}

/// A graph in the making, with seeded inputs.
class Case {
 public:
  Value input(const Ints& shape) { return b.input(Type::of(inputs_.emplace_back(seeded(shape)))); }
  Value weight(const Ints& shape) { return b.constant(seeded(shape)); }
  /// With its channels innermost, as it would come from another layer.
  Value image(int64_t batch, int64_t channels, int64_t side) {
    return b.transpose(input({batch, side, side, channels}), {0, 3, 1, 2});
  }

  /// `multiply_adds` are those of the definition, so a method that needs fewer can exceed the peak.
  void run(benchmark::State& state, Value result, int64_t multiply_adds = 0) && {
    if (result.rank() == 4 && result.produced_by<MatMul>() == nullptr &&
        result.produced_by<ConvWeightGradient>() == nullptr)
      result = b.transpose(result, {0, 2, 3, 1});
    const Executor executor(std::move(b).finish({result}), {}, Use::repeatedly);
    executor.run(inputs_);
    const double peak = multiply_adds > 0 ? measure_peak() : 0;
    double least = std::numeric_limits<double>::infinity();
    for ([[maybe_unused]] const auto iteration : state)
      least = std::min(least, seconds_of([&] { executor.run(inputs_); }));
    if (multiply_adds == 0) return;
    state.counters["peak"] = peak;
    state.counters["best"] = static_cast<double>(multiply_adds) / least;
    state.counters["percent"] = 100 * static_cast<double>(multiply_adds) / least / peak;
  }

  Builder b;

 private:
  Tensor seeded(const Ints& shape) {
    Tensor tensor(DType::f32, shape);
    std::generate_n(tensor.mutable_data<float>(), tensor.size(),
                    [&] { return std::uniform_real_distribution<float>(-1, 1)(engine_); });
    return tensor;
  }

  std::minstd_rand engine_;
  Tensors inputs_;
};

Conv same_size(int64_t taps, int64_t stride = 1, int64_t groups = 1) {
  return {{stride, stride}, {1, 1}, Ints(2, taps / 2), Ints(2, taps / 2), groups};
}

void product(benchmark::State& state, int64_t rows, int64_t columns, int64_t depth, bool is_packed) {
  Case c;
  const Value left = c.input({rows, depth});
  const Value result = c.b.matmul(left, is_packed ? c.weight({depth, columns}) : c.input({depth, columns}));
  std::move(c).run(state, result, rows * columns * depth);
}

void convolution(benchmark::State& state, int64_t channels, int64_t side, int64_t taps, int64_t stride,
                 int64_t groups) {
  Case c;
  const Value x = c.image(1, channels, side);
  const Value result =
      c.b.build(same_size(taps, stride, groups), {x, c.weight({channels, channels / groups, taps, taps})});
  std::move(c).run(state, result, result.shape().product().value() * channels / groups * taps * taps);
}

void transposed_convolution(benchmark::State& state, int64_t channels, int64_t side) {
  Case c;
  const Value x = c.image(1, channels, side);
  const Value result =
      c.b.build(ConvTranspose{{2, 2}, {1, 1}, {1, 1}, {0, 0}}, {x, c.weight({channels, channels / 2, 3, 3})});
  std::move(c).run(state, result, x.shape().product().value() * channels / 2 * 9);
}

void filter_gradient(benchmark::State& state, int64_t channels, int64_t side) {
  Case c;
  const Value x = c.image(8, channels, side);
  const Value result =
      c.b.build(ConvWeightGradient{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, {x, c.image(8, channels, side)});
  std::move(c).run(state, result, x.shape().product().value() * channels * 9);
}

void attention(benchmark::State& state, int64_t length) {
  Case c;
  const Value queries = c.input({1, 12, length, 64});
  const Value weights = c.b.build(Softmax{3}, {c.b.matmul(queries, c.input({1, 12, 64, length}))});
  const Value result = c.b.matmul(weights, c.input({1, 12, length, 64}));
  std::move(c).run(state, result, 2 * 12 * length * length * 64);
}

void fourier_transform(benchmark::State& state, int64_t side) {
  Case c;
  const Value rows = c.b.build(Fft{FftKind::from_real, 3, side}, {c.image(1, 192, side)});
  const Value result = c.b.real(c.b.build(Fft{FftKind::complex, 2, side}, {rows}));
  std::move(c).run(state, result);
}

void normalized_gelu(benchmark::State& state, int64_t rows, int64_t width) {
  Case c;
  const Value result = c.b.unary(UnaryFn::gelu, c.b.build(LayerNorm{1, 1e-5}, {c.input({rows, width})}));
  std::move(c).run(state, result);
}

BENCHMARK_CAPTURE(product, 2048_cubed, 2048, 2048, 2048, true);
BENCHMARK_CAPTURE(product, 2048_cubed_unpacked, 2048, 2048, 2048, false);
BENCHMARK_CAPTURE(product, 128x3072x768, 128, 3072, 768, true);
BENCHMARK_CAPTURE(product, 1x1024x1024, 1, 1024, 1024, true);
BENCHMARK_CAPTURE(convolution, pointwise, 256, 56, 1, 1, 1);
BENCHMARK_CAPTURE(convolution, strided, 128, 56, 3, 2, 1);
BENCHMARK_CAPTURE(convolution, winograd, 128, 64, 3, 1, 1);
BENCHMARK_CAPTURE(convolution, depthwise, 96, 56, 7, 1, 96);
BENCHMARK_CAPTURE(transposed_convolution, 256_channels, 256, 64);
BENCHMARK_CAPTURE(filter_gradient, 128_channels, 128, 28);
BENCHMARK_CAPTURE(attention, 197_tokens, 197);
BENCHMARK_CAPTURE(attention, 1500_tokens, 1500);
BENCHMARK_CAPTURE(fourier_transform, 32_squared, 32);
BENCHMARK_CAPTURE(fourier_transform, 61_squared, 61);
BENCHMARK_CAPTURE(normalized_gelu, 197x768, 197, 768);

}  // namespace
}  // namespace transom

BENCHMARK_MAIN();
