// The heads of one group are rows of one product, so the cache is read once and never repeated. A prompt has enough
// rows to pay for packing the keys, and its blocks of rows are shared among the threads. A single token has not, and
// there the threads share the positions.

#include "runtime/cpu/kernels/cached_attention.h"

#include <algorithm>
#include <cmath>

#include "runtime/cpu/kernels/product.h"
#include "simd/attention.h"
#include "support/checked.h"
#include "support/parallel.h"
#include "tensor/cast.h"

namespace transom::kernels::fast {
namespace {

constexpr int64_t kFewestPackedRows = 16;

class Reader {
 public:
  explicit Reader(const CacheReading& reading)
      : in_(reading),
        queries_(cast(reading.queries, DType::f32)),
        width_(queries_.shape().back()),
        value_width_(reading.values.shape().back()),
        groups_(AxisSplit(reading.keys.shape(), reading.keys.rank() - 2).outer),
        rows_(queries_.size() / width_ / groups_),
        length_(reading.length) {
    Ints shape = queries_.shape();
    shape.back() = value_width_;
    result_ = Tensor(DType::f32, shape);
    if (in_.bias == nullptr) return;
    shape.back() = length_;
    const View bias =
        View::dense(0, in_.bias->dtype(), in_.bias->shape(), row_major(in_.bias->rank())).broadcast_to(shape);
    bias_rows_ = bias.axes(0, bias.rank() - 1).walk();
    bias_stride_ = bias.strides.back();
  }

  Tensor run() && {
    rows_ < kFewestPackedRows ? run_by_positions() : run_by_rows();
    return std::move(result_);
  }

 private:
  /// Turns the scores of a row, counted through all groups, into its weights.
  void normalize(int64_t row, float* scores) const {
    const Scratch<float> bias(length_);
    if (in_.bias != nullptr) {
      simd::read_floats(simd::Elements{in_.bias->data(), in_.bias->dtype()} + bias_rows_.offset(row), bias_stride_,
                        length_, bias.data());
    } else {
      std::fill_n(bias.data(), length_, 0.0F);
    }
    const float scale = in_.scale;
    std::transform(scores, scores + length_, bias.data(), scores,
                   [scale](float score, float shift) { return score * scale + shift; });
    simd::softmax(scores, length_, scores);
    if (in_.clears_nan && std::isnan(scores[0])) std::fill_n(scores, length_, 0.0F);
  }

  simd::Positions part_of(const Tensor& cache, int64_t group, Extent positions) const {
    const int64_t width = cache.shape().back();
    const int64_t first = group * (cache.size() / groups_) + positions.first * width;
    return {simd::Elements{cache.data(), cache.dtype()} + first, positions.count, width};
  }

  void run_by_positions() {
    constexpr int64_t kPiece = 64;
    const int64_t pieces = ceil_div(length_, kPiece);
    const int64_t results = rows_ * value_width_;
    const Scratch<float> scores(groups_ * rows_ * length_);
    const Scratch<float> partial(groups_ * pieces * results);
    const auto in_pieces = [&](FunctionRef<void(int64_t index, Extent positions, Extent rows, float* scores)> work) {
      parallel_for(groups_ * pieces, kPiece * rows_ * width_ / 4, [&](int64_t begin, int64_t end) {
        for (int64_t index = begin; index < end; ++index) {
          const Extent positions = Extent::piece(index % pieces, kPiece, length_);
          for (int64_t tile = 0; tile * simd::kMostQueries < rows_; ++tile) {
            const Extent rows = Extent::piece(tile, simd::kMostQueries, rows_);
            work(index, positions, rows, &scores[(index / pieces * rows_ + rows.first) * length_ + positions.first]);
          }
        }
      });
    };
    in_pieces([&](int64_t index, Extent positions, Extent rows, float* own) {
      const float* const queries = queries_.data<float>() + (index / pieces * rows_ + rows.first) * width_;
      simd::score_keys(queries, rows.count, part_of(in_.keys, index / pieces, positions), own, length_);
    });
    parallel_for(groups_ * rows_, 2 * length_, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) normalize(row, &scores[row * length_]);
    });
    in_pieces([&](int64_t index, Extent positions, Extent rows, const float* own) {
      simd::mix_values(own, length_, rows.count, part_of(in_.values, index / pieces, positions),
                       &partial[index * results + rows.first * value_width_]);
    });
    std::fill_n(result_.mutable_data<float>(), result_.size(), 0.0F);
    for (int64_t index = 0; index < groups_ * pieces; ++index) {
      float* const sums = result_.mutable_data<float>() + index / pieces * results;
      std::transform(sums, sums + results, &partial[index * results], sums, std::plus());
    }
  }

  void run_by_rows() {
    enum Buffer : uint8_t { kQueries, kKeys, kValues, kScores };
    const auto dense = [&](int buffer, int64_t columns) {
      return View::dense(buffer, DType::f32, {groups_, rows_, columns}, {0, 1, 2});
    };
    const auto filled = [&](int buffer, const Tensor& cache) {
      const int64_t width = cache.shape().back();
      return View{{buffer, cache.dtype()}, {groups_, length_, width}, {cache.size() / groups_, width, 1}};
    };
    const auto scoring =
        matrix_product(dense(kQueries, width_), filled(kKeys, in_.keys).swapped(1, 2), dense(kScores, length_));
    const auto mixing = matrix_product(dense(kScores, length_), filled(kValues, in_.values), dense(-1, value_width_));
    const auto address = [](const Tensor& x) { return const_cast<std::byte*>(x.data()); };
    const std::array<std::byte*, 4> addresses{address(queries_), address(in_.keys), address(in_.values), nullptr};

    const int64_t most_rows = std::clamp<int64_t>(96 * 1024 / length_, 96, 264);
    const int64_t threads = groups_ % thread_count() == 0 ? 1 : thread_count();
    const int64_t block = ceil_div(rows_, ceil_div(rows_, most_rows * threads) * threads);
    const int64_t blocks = ceil_div(rows_, block);
    const Epilogue none;
    parallel_for(groups_ * blocks, block * length_ * width_ / 8, [&](int64_t begin, int64_t end) {
      const TransientResult place(Memory(addresses), {kScores}, block * length_);
      for (int64_t index = begin; index < end; ++index) {
        const Extent rows = Extent::piece(index % blocks, block, rows_);
        const int64_t first = index / blocks * rows_ + rows.first;
        const Memory memory = place.starting_at(first * length_);
        scoring->run_rows(memory, nullptr, index / blocks, rows, memory.floats({kScores}), none);
        for (int64_t row = first; row < first + rows.count; ++row)
          normalize(row, memory.floats({kScores, DType::f32, row * length_}));
        mixing->run_rows(memory, nullptr, index / blocks, rows, result_.mutable_data<float>(), none);
      }
    });
  }

  const CacheReading& in_;
  Tensor queries_;
  int64_t width_;
  int64_t value_width_;
  int64_t groups_;
  /// Of each group.
  int64_t rows_;
  int64_t length_;
  Walk bias_rows_;
  int64_t bias_stride_ = 0;
  Tensor result_;
};

}  // namespace

Tensor attend_to_cache(const CacheReading& reading) {
  if (reading.queries.size() > 0 && reading.values.size() > 0 && reading.length > 0) return Reader(reading).run();
  Ints shape = reading.queries.shape();
  shape.back() = reading.values.shape().back();
  return tensor_of(DType::f32, shape, std::vector<double>(element_count(shape)));
}

}  // namespace transom::kernels::fast
