#include "reference/kernels/fft.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <numbers>

#include "reference/kernels/dispatch.h"
#include "support/checked.h"
#include "support/parallel.h"

namespace transom::kernels {
namespace {

/// A prime factor costs its own size per point, so above this one a padded convolution is cheaper.
constexpr int64_t kLargestRadix = 31;
constexpr int64_t kMostLanes = 16;

/// Several signals side by side: point `i` of lane `l` is at `i * lanes + l`, so the inner loops vectorize.
struct Signals {
  Signals(int64_t points, int64_t lane_count) : lanes(lane_count), re(points * lanes), im(points * lanes) {}

  /// Multiplies every lane, point by point.
  void modulate(const std::vector<std::complex<double>>& factors) {
    for (int64_t i = 0; i < std::ssize(factors); ++i) {
      const double c = factors[i].real();
      const double s = factors[i].imag();
      for (int64_t at = i * lanes; at < (i + 1) * lanes; ++at) {
        const double real = re[at];
        re[at] = real * c - im[at] * s;
        im[at] = real * s + im[at] * c;
      }
    }
  }

  void resize(int64_t points) {
    re.resize(points * lanes);
    im.resize(points * lanes);
  }

  /// Swapping the parts before and after a forward transform gives the inverse one.
  void swap_parts() { re.swap(im); }

  int64_t lanes;
  std::vector<double> re;
  std::vector<double> im;
};

std::complex<double> root_of_unity(int64_t step, int64_t steps) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(step) / static_cast<double>(steps));
}

/// The forward transform of one length.
class FftPlan {
 public:
  explicit FftPlan(int64_t length) : length_(length) {
    int64_t rest = length;
    for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
      for (; rest % radix == 0; rest /= radix) radices_.push_back(radix);
    }
    if (rest > 1) {
      prepare_convolution();
      return;
    }
    for (int64_t i = 0; i < length; ++i) roots_.push_back(root_of_unity(i, length));
  }

  void run(Signals& x, Signals& scratch) const {
    if (padded_) return convolve(x, scratch);
    scratch.resize(length_);
    int64_t done = 1;
    for (const int64_t radix : radices_) {
      pass(radix, done, x, scratch);
      std::swap(x, scratch);
      done *= radix;
    }
  }

 private:
  /// One Stockham step. `done` is the product of the earlier radices.
  void pass(int64_t radix, int64_t done, const Signals& x, Signals& y) const {
    const int64_t groups = length_ / done / radix;
    const int64_t run = done * x.lanes;
    for (int64_t p = 0; p < groups; ++p) {
      for (int64_t k = 0; k < radix; ++k) {
        double* __restrict to_re = &y.re[(p * radix + k) * run];
        double* __restrict to_im = &y.im[(p * radix + k) * run];
        std::fill_n(to_re, run, 0.0);
        std::fill_n(to_im, run, 0.0);
        for (int64_t j = 0; j < radix; ++j) {
          const std::complex<double> root = roots_[(p + j * groups) * k * done % length_];
          const double* from_re = &x.re[(p + j * groups) * run];
          const double* from_im = &x.im[(p + j * groups) * run];
          for (int64_t i = 0; i < run; ++i) {
            to_re[i] += from_re[i] * root.real() - from_im[i] * root.imag();
            to_im[i] += from_re[i] * root.imag() + from_im[i] * root.real();
          }
        }
      }
    }
  }

  /// Bluestein's method: since 2jk = j² + k² - (k - j)², the transform is a convolution with a chirp.
  void prepare_convolution() {
    const auto size = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length_ - 1)));
    padded_ = std::make_unique<FftPlan>(size);
    Signals filter(size, 1);
    for (int64_t i = 0; i < length_; ++i) {
      chirp_.push_back(root_of_unity(checked_mul(i, i) % (2 * length_), 2 * length_));
      filter.re[i] = filter.re[(size - i) % size] = chirp_[i].real() / static_cast<double>(size);
      filter.im[i] = filter.im[(size - i) % size] = -chirp_[i].imag() / static_cast<double>(size);
    }
    Signals scratch(size, 1);
    padded_->run(filter, scratch);
    for (int64_t i = 0; i < size; ++i) filter_.emplace_back(filter.re[i], filter.im[i]);
  }

  void convolve(Signals& x, Signals& scratch) const {
    x.modulate(chirp_);
    x.resize(padded_->length_);
    padded_->run(x, scratch);
    x.modulate(filter_);
    x.swap_parts();
    padded_->run(x, scratch);
    x.swap_parts();
    x.resize(length_);
    x.modulate(chirp_);
  }

  int64_t length_;
  Ints radices_;
  std::vector<std::complex<double>> roots_;
  std::unique_ptr<FftPlan> padded_;
  std::vector<std::complex<double>> chirp_;
  std::vector<std::complex<double>> filter_;
};

/// Finds the lines along an axis in a real or complex tensor's memory, counting in real numbers.
struct Lines {
  Lines(const Tensor& x, int64_t axis) : split(x.shape(), axis), parts(is_complex(x.dtype()) ? 2 : 1) {}
  int64_t start(int64_t line) const {
    return (line / split.inner * split.length * split.inner + line % split.inner) * parts;
  }
  int64_t stride() const { return split.inner * parts; }

  AxisSplit split;
  int64_t parts;
};

template <class T>
void load_lane(const T* from, const Lines& lines, bool hermitian, int64_t length, int64_t lane, Signals& to) {
  const int64_t used = std::min(lines.split.length, hermitian ? length / 2 + 1 : length);
  for (int64_t i = 0; i < used; ++i, from += lines.stride()) {
    const bool mirrored = hermitian && i > 0 && 2 * i < length;
    const double imaginary = lines.parts == 2 && (!hermitian || mirrored) ? from[1] : 0;
    to.re[i * to.lanes + lane] = from[0];
    to.im[i * to.lanes + lane] = imaginary;
    if (!mirrored) continue;
    to.re[(length - i) * to.lanes + lane] = from[0];
    to.im[(length - i) * to.lanes + lane] = -imaginary;
  }
}

template <class T>
void store_lane(const Signals& from, int64_t lane, double scale, const Lines& lines, T* to) {
  for (int64_t i = 0; i < lines.split.length; ++i, to += lines.stride()) {
    to[0] = static_cast<T>(from.re[i * from.lanes + lane] * scale);
    if (lines.parts == 2) to[1] = static_cast<T>(from.im[i * from.lanes + lane] * scale);
  }
}

}  // namespace

void fft(const Tensor& x, int64_t axis, int64_t length, bool inverse, double scale, Tensor& out) {
  if (out.size() == 0) return;
  const FftPlan plan(length);
  const Lines in_lines(x, axis);
  const Lines out_lines(out, axis);
  const int64_t count = in_lines.split.outer * in_lines.split.inner;
  parallel_for(ceil_div(count, kMostLanes), kMostLanes * length * 16, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kMostLanes; first < std::min(end * kMostLanes, count); first += kMostLanes) {
      Signals signals(length, std::min(kMostLanes, count - first));
      Signals scratch(length, signals.lanes);
      dispatch_float(real_dtype(x.dtype()), [&]<class T>(T) {
        for (int64_t lane = 0; lane < signals.lanes; ++lane) {
          load_lane(x.data<T>() + in_lines.start(first + lane), in_lines, out_lines.parts == 1, length, lane, signals);
        }
        if (inverse) signals.swap_parts();
        plan.run(signals, scratch);
        if (inverse) signals.swap_parts();
        for (int64_t lane = 0; lane < signals.lanes; ++lane) {
          store_lane(signals, lane, scale, out_lines, out.mutable_data<T>() + out_lines.start(first + lane));
        }
      });
    }
  });
}

}  // namespace transom::kernels
