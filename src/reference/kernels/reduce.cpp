#include "reference/kernels/reduce.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "reference/kernels/dispatch.h"
#include "reference/kernels/movement.h"
#include "support/parallel.h"

namespace transom::kernels {
namespace {

/// The elements that share all coordinates but one.
template <class T>
struct Line {
  T* first;
  int64_t stride;
  T& operator[](int64_t i) const { return first[i * stride]; }
};

/// Calls `visit(in, out)` for each line through `x`, and the matching line of `out`.
template <class In, class Out, class Visitor>
void for_each_line(const Tensor& x, const AxisSplit& split, Tensor& out, const Visitor& visit) {
  if (out.size() == 0) return;
  const int64_t lines = split.outer * split.inner;
  const int64_t out_length = out.size() / lines;
  parallel_for(lines, split.length, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      const int64_t outer = line / split.inner * split.inner;
      const int64_t inner = line % split.inner;
      visit(Line<const In>{x.data<In>() + outer * split.length + inner, split.inner},
            Line<Out>{out.mutable_data<Out>() + outer * out_length + inner, split.inner});
    }
  });
}

template <class T>
T reduce_line(ReduceFn fn, Line<const T> in, int64_t length) {
  if (fn == ReduceFn::max || fn == ReduceFn::min) {
    check(length > 0, "an empty axis has no greatest or least element");
    T best = in[0];
    if constexpr (!kIsComplex<T>) {
      for (int64_t i = 1; i < length; ++i)
        best = fn == ReduceFn::max ? greater_of(best, in[i]) : lesser_of(best, in[i]);
    }
    return best;
  }
  Accumulator<T> total = fn == ReduceFn::prod ? 1 : 0;
  if (fn == ReduceFn::prod) {
    for (int64_t i = 0; i < length; ++i) total *= Accumulator<T>(in[i]);
  } else {
    for (int64_t i = 0; i < length; ++i) total += Accumulator<T>(in[i]);
  }
  if constexpr (!std::is_integral_v<T>) {
    if (fn == ReduceFn::mean) total /= static_cast<double>(length);
  }
  return static_cast<T>(total);
}

template <class T>
T combine(ScatterMode mode, T old, T update) {
  if (mode == ScatterMode::add) return static_cast<T>(Accumulator<T>(old) + Accumulator<T>(update));
  if (mode == ScatterMode::mul) return static_cast<T>(Accumulator<T>(old) * Accumulator<T>(update));
  if constexpr (!kIsComplex<T>) {
    if (mode == ScatterMode::max) return greater_of(old, update);
    if (mode == ScatterMode::min) return lesser_of(old, update);
  }
  return update;
}

}  // namespace

void reduce(ReduceFn fn, const Tensor& x, const Ints& axes, Tensor& out) {
  // Each run of adjacent axes is one step.
  Tensor current = x;
  for (size_t end = axes.size(); end > 0;) {
    size_t begin = end - 1;
    while (begin > 0 && axes[begin - 1] + 1 == axes[begin]) --begin;
    const AxisSplit split(current.shape(), axes[begin], axes[end - 1]);
    Ints shape = current.shape();
    for (size_t i = begin; i < end; ++i) shape[axes[i]] = 1;
    Tensor next = begin == 0 ? out : Tensor(x.dtype(), shape);
    dispatch(x.dtype(), [&]<class T>(T) {
      for_each_line<T, T>(current, split, next, [&](auto in, auto to) { to[0] = reduce_line(fn, in, split.length); });
    });
    current = next;
    end = begin;
  }
}

void arg_extreme(const Tensor& x, int64_t axis, bool largest, Tensor& out) {
  const AxisSplit split(x.shape(), axis);
  check(split.length > 0, "an empty axis has no greatest or least element");
  dispatch_real(x.dtype(), [&]<class T>(T) {
    for_each_line<T, int64_t>(x, split, out, [&](auto in, auto to) {
      int64_t best = 0;
      for (int64_t i = 1; i < split.length && !std::isnan(in[best]); ++i) {
        if (std::isnan(in[i]) || (largest ? in[i] > in[best] : in[i] < in[best])) best = i;
      }
      to[0] = best;
    });
  });
}

void cumsum(const Tensor& x, int64_t axis, Tensor& out) {
  const AxisSplit split(x.shape(), axis);
  dispatch(x.dtype(), [&]<class T>(T) {
    for_each_line<T, T>(x, split, out, [&](auto in, auto to) {
      Accumulator<T> total = 0;
      for (int64_t i = 0; i < split.length; ++i) to[i] = static_cast<T>(total += Accumulator<T>(in[i]));
    });
  });
}

void arg_sort(const Tensor& x, int64_t axis, bool descending, Tensor& out) {
  const AxisSplit split(x.shape(), axis);
  dispatch_real(x.dtype(), [&]<class T>(T) {
    for_each_line<T, int64_t>(x, split, out, [&](auto in, auto to) {
      Ints order(split.length);
      std::iota(order.begin(), order.end(), 0);
      std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
        return descending ? sorts_after(in[a], in[b]) : sorts_after(in[b], in[a]);
      });
      for (int64_t i = 0; i < out.shape()[axis]; ++i) to[i] = order[i];
    });
  });
}

void scatter_along(ScatterMode mode, const Tensor& indices, const Tensor& updates, int64_t axis, Tensor& out) {
  const AxisSplit split(updates.shape(), axis);
  check_indices(indices, out.shape()[axis]);
  dispatch(out.dtype(), [&]<class T>(T) {
    for_each_line<T, T>(updates, split, out, [&](auto in, auto to) {
      const Line<const int64_t> at{indices.data<int64_t>() + (in.first - updates.data<T>()), in.stride};
      for (int64_t i = 0; i < split.length; ++i) to[at[i]] = combine(mode, to[at[i]], in[i]);
    });
  });
}

void softmax(const Tensor& x, int64_t axis, Tensor& out) {
  const AxisSplit split(x.shape(), axis);
  dispatch_float(x.dtype(), [&]<class T>(T) {
    for_each_line<T, T>(x, split, out, [&](auto in, auto to) {
      const T peak = reduce_line(ReduceFn::max, in, split.length);
      double total = 0;
      for (int64_t i = 0; i < split.length; ++i) total += to[i] = std::exp(in[i] - peak);
      const auto scale = static_cast<T>(1 / total);
      for (int64_t i = 0; i < split.length; ++i) to[i] *= scale;
    });
  });
}

void standardize(const Tensor& x, int64_t first_axis, double epsilon, Tensor& out) {
  const AxisSplit split(x.shape(), first_axis, x.rank() - 1);
  const auto count = static_cast<double>(split.length);
  dispatch_float(x.dtype(), [&]<class T>(T) {
    for_each_line<T, T>(x, split, out, [&](auto in, auto to) {
      const double mean = std::accumulate(in.first, in.first + split.length, 0.0) / count;
      double squares = 0;
      for (int64_t i = 0; i < split.length; ++i) squares += (in[i] - mean) * (in[i] - mean);
      const double scale = 1 / std::sqrt(squares / count + epsilon);
      for (int64_t i = 0; i < split.length; ++i) to[i] = static_cast<T>((in[i] - mean) * scale);
    });
  });
}

}  // namespace transom::kernels
