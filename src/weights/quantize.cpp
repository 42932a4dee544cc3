#include <algorithm>
#include <cmath>
#include <limits>

#include "support/error.h"
#include "tensor/cast.h"
#include "tensor/half.h"
#include "weights/methods.h"

namespace transom::compression {
namespace {

/// The map of one block.
struct Grid {
  double lowest = 0;
  double highest = 0;
  double scale = 1;
  double zero_point = 0;
};

Ints block_shape(const Quantize& method, const Ints& shape, ChannelAxes axes) {
  using Granularity = Quantize::Granularity;
  Ints sizes(shape.size(), 0);
  if (method.granularity != Granularity::tensor) sizes[axes.output] = 1;
  if (method.granularity == Granularity::block && method.block_sizes.size() == 1) {
    sizes[axes.input] = method.block_sizes[0];
  } else if (method.granularity == Granularity::block) {
    check(method.block_sizes.size() == shape.size(), "the block [{}] does not have the rank of [{}]",
          join(method.block_sizes), join(shape));
    sizes = method.block_sizes;
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) sizes[axis] = sizes[axis] == 0 ? shape[axis] : sizes[axis];
  return sizes;
}

/// A symmetric range leaves out one integer, so that it has a middle.
IntegerLimits integer_range(const Quantize& method) {
  const int64_t count = int64_t{1} << method.bits;
  const int64_t unused = method.symmetric ? 1 : 0;
  return method.is_signed ? IntegerLimits{unused - count / 2, count / 2 - 1} : IntegerLimits{0, count - 1 - unused};
}

/// The scale as the file will hold it. Among subnormals, rounding down would cut off much of the range.
double representable(double scale, DType dtype) {
  if (dtype == DType::f32) return std::max(static_cast<float>(scale), std::numeric_limits<float>::min());
  if (scale < 0x1p-14) return std::ceil(scale / Half::kSmallest) * Half::kSmallest;
  return static_cast<float>(Half(static_cast<float>(scale)));
}

void fit(Grid& grid, bool symmetric, IntegerLimits range, DType dtype) {
  const auto steps = static_cast<double>(range.highest - range.lowest);
  if (symmetric) {
    grid.highest = std::max(grid.highest, -grid.lowest);
    grid.lowest = -grid.highest;
  }
  const double width = grid.highest - grid.lowest;
  if (width > 0) grid.scale = representable(width / steps, dtype);
  const double share_below_zero = width > 0 ? -grid.lowest / width : 0.5;
  grid.zero_point = std::nearbyint(static_cast<double>(range.lowest) + share_below_zero * steps);
}

}  // namespace

Outcome apply(const Quantize& method, const Tensor& weight, ChannelAxes axes) {
  const Ints& shape = weight.shape();
  const Ints block = block_shape(method, shape, axes);
  Ints counts;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] % block[axis] != 0) return Skipped{fmt::format("blocks of [{}] do not divide it", join(block))};
    counts.push_back(shape[axis] / block[axis]);
  }
  const Tensor wide = cast(weight, DType::f32);
  const auto* values = wide.data<float>();
  std::vector<Grid> grids(element_count(counts));
  for_each_block(shape, counts, [&](int64_t i, int64_t at) {
    grids[at].lowest = std::min<double>(grids[at].lowest, values[i]);
    grids[at].highest = std::max<double>(grids[at].highest, values[i]);
  });

  const IntegerLimits range = integer_range(method);
  std::vector<double> scales;
  std::vector<double> zero_points;
  for (Grid& grid : grids) {
    fit(grid, method.symmetric, range, weight.dtype());
    scales.push_back(grid.scale);
    zero_points.push_back(grid.zero_point);
  }

  const double largest = weight.dtype() == DType::f16 ? Half::kMax : std::numeric_limits<float>::max();
  const DType dtype = method.is_signed ? DType::i8 : DType::u8;
  Tensor data(dtype, shape);
  auto* out = data.mutable_data<uint8_t>();
  for_each_block(shape, counts, [&](int64_t i, int64_t at) {
    double steps = std::nearbyint(values[i] / grids[at].scale);
    // Rounding must not take a mask's -65504 to infinity.
    if (std::abs(steps) * grids[at].scale > largest) steps -= std::copysign(1.0, steps);
    out[i] = static_cast<uint8_t>(
        std::clamp(static_cast<int64_t>(steps + grids[at].zero_point), range.lowest, range.highest));
  });
  return Quantized{method.bits, data, tensor_of(weight.dtype(), counts, std::move(scales)),
                   tensor_of(dtype, counts, std::move(zero_points))};
}

}  // namespace transom::compression
