#include "runtime/cpu/kernels/fourier.h"

#include <algorithm>
#include <bit>
#include <numbers>
#include <numeric>

#include "runtime/cpu/kernels/product.h"
#include "simd/butterflies.h"
#include "support/checked.h"
#include "support/parallel.h"

namespace transom::kernels::fast {
namespace {

/// Their product falls short of the length if that has a factor which is too large.
Ints radices_of(int64_t length) {
  Ints radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int64_t radix = 2; radix <= simd::kLargestRadix; ++radix) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return radices;
}

/// The lines along an axis of one plane.
class Lines {
 public:
  Lines(const View& plane, int64_t axis, const Ints& order)
      : place_(plane),
        starts_(plane.sliced(axis, 0, 1).transposed(order).walk()),
        points_(plane.shape[axis]),
        stride_(plane.strides[axis]) {}

  int64_t count() const { return starts_.size(); }
  int64_t points() const { return points_; }

  /// Copies the first `points` of each line into a lane.
  void read(const Memory& memory, Extent lines, int64_t points, float* signals, int64_t lanes) const {
    const float* plane = memory.floats(place_);
    if (are_neighbours(lines, lanes))
      return simd::copy_lanes(plane + starts_.offset(lines.first), stride_, points, 1, signals, 2 * lanes);
    for (int64_t lane = 0; lane < lines.count; ++lane) {
      const float* from = plane + starts_.offset(lines.first + lane);
      for (int64_t i = 0, stride = stride_; i < points; ++i) signals[2 * i * lanes + lane] = from[i * stride];
    }
  }

  void write(const float* signals, int64_t lanes, float scale, const Memory& memory, Extent lines) const {
    float* plane = memory.floats(place_);
    if (are_neighbours(lines, lanes))
      return simd::copy_lanes(signals, 2 * lanes, points_, scale, plane + starts_.offset(lines.first), stride_);
    for (int64_t lane = 0; lane < lines.count; ++lane) {
      float* to = plane + starts_.offset(lines.first + lane);
      for (int64_t i = 0; i < points_; ++i) to[i * stride_] = signals[2 * i * lanes + lane] * scale;
    }
  }

 private:
  bool are_neighbours(Extent lines, int64_t lanes) const {
    const auto [size, stride] = starts_.innermost();
    return lines.count == lanes && stride == 1 && lines.first % size + lanes <= size;
  }

  Place place_;
  Walk starts_;
  int64_t points_;
  int64_t stride_;
};

/// Each lane of a vector works on a line of its own, so the butterflies need no shuffles.
class Fourier final : public Kernel {
 public:
  explicit Fourier(const Transform& transform)
      : length_(transform.length),
        inverse_(transform.inverse),
        scale_(static_cast<float>(transform.scale)),
        radices_(radices_of(length_)) {
    const Ints order = transform.result[0].order();
    for (const View& plane : transform.x) x_.emplace_back(plane, transform.axis, order);
    for (const View& plane : transform.result) result_.emplace_back(plane, transform.axis, order);
    for (int64_t i = 0; i < length_; ++i) {
      const auto root = std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(length_));
      const bool on_an_axis = 4 * i % length_ == 0;
      roots_.emplace_back(on_an_axis ? std::round(root.real()) : root.real(),
                          on_an_axis ? std::round(root.imag()) : root.imag());
    }
  }

  void run(const Memory& memory) const override {
    const int64_t lanes = simd::lane_count();
    const int64_t count = x_[0].count();
    const int64_t cost = length_ * std::accumulate(radices_.begin(), radices_.end(), int64_t{16});
    parallel_for(ceil_div(count, lanes), cost, [&](int64_t begin, int64_t end) {
      const Scratch<float> signals(2 * lanes * length_);
      const Scratch<float> spare(2 * lanes * length_);
      // Swapping the parts before and after a forward transform gives the inverse one.
      const std::array<int64_t, 2> parts{inverse_ ? lanes : 0, inverse_ ? 0 : lanes};
      for (int64_t index = begin; index < end; ++index) {
        const Extent lines = Extent::piece(index, lanes, count);
        const bool is_half = result_.size() == 1;
        const int64_t points = std::min(x_[0].points(), is_half ? length_ / 2 + 1 : length_);
        if (points < length_ || x_.size() == 1 || lines.count < lanes)
          std::fill_n(signals.data(), 2 * lanes * length_, 0.0F);
        for (size_t part = 0; part < x_.size(); ++part)
          x_[part].read(memory, lines, points, &signals[parts[part]], lanes);
        if (is_half) mirror(&signals[parts[0]], &signals[parts[1]], lanes);

        float* spectrum = simd::transform_lanes(radices_, roots_, signals.data(), spare.data());
        if (x_.size() == 1) clear_own_mirrors(spectrum + parts[1], lanes);
        for (size_t part = 0; part < result_.size(); ++part)
          result_[part].write(spectrum + parts[part], lanes, scale_, memory, lines);
      }
    });
  }

 private:
  /// Completes a Hermitian signal from its first half.
  void mirror(float* real, float* imaginary, int64_t lanes) const {
    const int64_t point = 2 * lanes;
    const int64_t last = (length_ - 1) * point;
    clear_own_mirrors(imaginary, lanes);
    if (length_ <= 2) return;
    simd::copy_lanes(real + point, point, (length_ - 1) / 2, 1, real + last, -point);
    simd::copy_lanes(imaginary + point, point, (length_ - 1) / 2, -1, imaginary + last, -point);
  }

  /// The points of a Hermitian signal that are their own mirror image are real.
  void clear_own_mirrors(float* imaginary, int64_t lanes) const {
    std::fill_n(imaginary, lanes, 0.0F);
    if (length_ % 2 == 0) std::fill_n(imaginary + length_ * lanes, lanes, 0.0F);
  }

  std::vector<Lines> x_;
  std::vector<Lines> result_;
  int64_t length_;
  bool inverse_;
  float scale_;
  Ints radices_;
  std::vector<std::complex<float>> roots_;
};

}  // namespace

bool suits_lanes(int64_t length, int64_t lines) {
  constexpr int64_t kLongest = 1 << 16;
  constexpr int64_t kLongestAlone = 1 << 12;
  return length > 0 && length <= (lines >= 4 ? kLongest : kLongestAlone) && element_count(radices_of(length)) == length;
}

std::unique_ptr<Kernel> fourier_transform(const Transform& transform) { return std::make_unique<Fourier>(transform); }

}  // namespace transom::kernels::fast
