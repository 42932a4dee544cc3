#include "formats/coreml/common/windows.h"

#include <algorithm>
#include <cmath>

#include "compose/channels.h"
#include "compose/pooling.h"

namespace transom::coreml {
namespace {

/// Padding for every axis of an operand, the first two included.
struct Margins {
  Shape before{0, 0};
  Shape after{0, 0};

  bool are_fixed() const { return before.is_constant() && after.is_constant(); }
  Value around(Builder& b, Value x, double filler) const {
    return b.build(Pad{PadMode::constant, before, after, filler}, {x});
  }
  /// As an op's attributes: zeros, unless the margins are fixed.
  template <class Windowed>
  Windowed given_to(Windowed op, const Window& window) const {
    op.strides = window.strides;
    op.dilations = window.dilations;
    op.pad_before = are_fixed() ? before.from(2).values() : Ints(window.strides.size(), 0);
    op.pad_after = are_fixed() ? after.from(2).values() : op.pad_before;
    return op;
  }
};

bool is_same(const Window& window) { return window.padding == Padding::same || window.padding == Padding::same_lower; }

void expect_fits(const Window& window, Value x, const Shape& kernel) {
  const size_t count = kernel.size();
  check(x.shape().size() == count + 2 && window.strides.size() == count && window.dilations.size() == count &&
            window.pads.size() == 2 * count,
        "the window's parameters do not fit {}", x.type());
  check(std::ranges::all_of(window.strides, [](int64_t stride) { return stride > 0; }), "strides are positive");
}

Dim leading_share(const Window& window, const Dim& total) {
  return floor_div(window.padding == Padding::same ? total : total + 1, 2);
}

Margins margins_of(const Window& window, Value x, const Shape& kernel) {
  expect_fits(window, x, kernel);
  Margins margins;
  for (int64_t i = 0; i < kernel.rank(); ++i) {
    const Dim reach = (kernel[i] - 1) * window.dilations[i];
    const Dim total = max(reach - floor_mod(x.dim(i + 2) - 1, window.strides[i]), 0);
    margins.before.push_back(is_same(window) ? leading_share(window, total) : window.pads[2 * i]);
    margins.after.push_back(is_same(window) ? total - margins.before.back() : window.pads[2 * i + 1]);
  }
  return margins;
}

Shape kernel_of(Value weight) {
  check(weight.rank() >= 3, "the weight {} has no kernel", weight.type());
  return weight.shape().from(2);
}

}  // namespace

Value convolved(Builder& b, Values operands, const Window& window, int64_t groups) {
  const Margins margins = margins_of(window, operands[0], kernel_of(operands[1]));
  if (!margins.are_fixed()) operands[0] = margins.around(b, operands[0], 0);
  return b.build(margins.given_to(Conv{.groups = groups}, window), operands);
}

Value deconvolved(Builder& b, const Values& operands, const Window& window, int64_t groups, const Ints& sizes) {
  const Value x = operands[0];
  const Shape kernel = kernel_of(operands[1]);
  expect_fits(window, x, kernel);
  check(sizes.empty() || sizes.size() == kernel.size(), "the output shape does not fit {}", x.type());
  Margins cut;
  for (int64_t i = 0; i < kernel.rank(); ++i) {
    const Dim whole = (x.dim(i + 2) - 1) * window.strides[i] + (kernel[i] - 1) * window.dilations[i] + 1;
    const Dim total = !sizes.empty()    ? whole - sizes[i]
                      : is_same(window) ? whole - x.dim(i + 2) * window.strides[i]
                                        : Dim(window.pads[2 * i]) + window.pads[2 * i + 1];
    cut.before.push_back(is_same(window) ? leading_share(window, max(total, 0)) : window.pads[2 * i]);
    cut.after.push_back(total - cut.before.back());
  }
  check(cut.are_fixed(), "the output shape is fixed, and {} is not", x.type());
  return b.build(cut.given_to(ConvTranspose{.groups = groups}, window), operands);
}

Value pooled(Builder& b, PoolFn fn, Value x, const Ints& kernel, const Window& window) {
  const Margins margins = margins_of(window, x, Shape::of(kernel));
  const Pool pool = margins.given_to(Pool{fn, kernel}, window);
  if (margins.are_fixed()) return compose::pool(b, x, pool, window.padding == Padding::ceil);
  const Value result = b.build(pool, {margins.around(b, x, fn == PoolFn::max ? -HUGE_VAL : 0)});
  if (fn != PoolFn::average_inside) return result;
  return b.div(result, b.build(pool, {margins.around(b, b.full(x.dtype(), x.shape().spliced(0, 2, {1, 1}), 1), 0)}));
}

Value l2_pooled(Builder& b, Value x, const Ints& kernel, const Window& window) {
  Window zero_filled = window;
  if (window.padding == Padding::ceil) {
    const Margins margins = margins_of(window, x, Shape::of(kernel));
    const Pool wider = compose::with_ceil_mode(margins.given_to(Pool{PoolFn::average, kernel}, window), x);
    zero_filled.padding = Padding::given;
    for (size_t i = 0; i < kernel.size(); ++i) zero_filled.pads[2 * i + 1] = wider.pad_after[i];
  }
  return b.sqrt(b.mul(pooled(b, PoolFn::average, b.mul(x, x), kernel, zero_filled), element_count(kernel)));
}

Value response_normalized(Builder& b, Value x, int64_t size, double alpha, double beta, double k) {
  check(x.rank() >= 3 && size > 0, "cannot normalize {} over {} channels", x.type(), size);
  return compose::response_normalized(b, x, size / 2, (size - 1) / 2, alpha, beta, k);
}

Value l2_normalized(Builder& b, Value x, double epsilon) {
  const Value total = b.reduce(ReduceFn::sum, b.mul(x, x), wrap_axes({-3, -2, -1}, x.rank()));
  return b.div(x, b.sqrt(b.add(total, epsilon)));
}

}  // namespace transom::coreml
