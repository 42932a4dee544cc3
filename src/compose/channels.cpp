#include "compose/channels.h"

#include "support/error.h"

namespace transom::compose {
namespace {

void expect_blocks(Value x, int64_t height, int64_t width) {
  check(x.rank() == 4 && height > 0 && width > 0, "cannot cut {} into blocks of {} by {}", x.type(), height, width);
}

}  // namespace

Value depth_to_space(Builder& b, Value x, int64_t height, int64_t width, BlockOrder order) {
  expect_blocks(x, height, width);
  if (height == width && order == BlockOrder::channels_first) return b.build(PixelShuffle{height}, {x});
  const Dim channels = floor_div(x.dim(1), Dim(height) * width);
  const bool first = order == BlockOrder::channels_first;
  const Shape depth = first ? Shape{channels, height, width} : Shape{height, width, channels};
  const Value blocks = b.transpose(b.reshape(x, x.shape().spliced(1, 1, depth)),
                                   first ? Ints{0, 1, 4, 2, 5, 3} : Ints{0, 3, 4, 1, 5, 2});
  return b.reshape(blocks, {x.dim(0), channels, x.dim(2) * height, x.dim(3) * width});
}

Value space_to_depth(Builder& b, Value x, int64_t height, int64_t width, BlockOrder order) {
  expect_blocks(x, height, width);
  if (height == width && order == BlockOrder::channels_first) return b.build(PixelUnshuffle{height}, {x});
  const Dim rows = floor_div(x.dim(2), height);
  const Dim columns = floor_div(x.dim(3), width);
  const Value blocks =
      b.transpose(b.reshape(x, {x.dim(0), x.dim(1), rows, height, columns, width}),
                  order == BlockOrder::channels_first ? Ints{0, 1, 3, 5, 2, 4} : Ints{0, 3, 5, 1, 2, 4});
  return b.reshape(blocks, {x.dim(0), x.dim(1) * height * width, rows, columns});
}

Value response_normalized(Builder& b, Value x, int64_t before, int64_t after, double alpha, double beta, double k) {
  const Value squares = b.reshape(b.mul(x, x), {x.dim(0), 1, x.dim(1), x.shape().from(2).product()});
  const Pool window{PoolFn::average, {before + 1 + after, 1}, {1, 1}, {1, 1}, {before, 0}, {after, 0}};
  return b.div(x, b.pow(b.add(b.mul(b.reshape(b.build(window, {squares}), x.shape()), alpha), k), beta));
}

}  // namespace transom::compose
