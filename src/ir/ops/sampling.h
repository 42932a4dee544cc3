#pragma once

#include "ir/graph.h"
#include "ir/ops/functions.h"

// Ops that read [batch, channels, spatial...] between its pixels.
namespace transom {

enum class Filter : uint8_t { nearest, linear, cubic };

/// What lies beyond an image.
enum class Outside : uint8_t {
  zeros,
  border,     ///< its outer pixels, repeated
  reflect,    ///< its mirror image in the centres of the outer pixels
  symmetric,  ///< its mirror image in its edges
};

/// (x, grid), with the grid as [batch, points..., one coordinate for each spatial axis, the last axis first].
/// -1 and 1 are the image's edges, or with `align_corners` the centres of its outer pixels.
struct GridSample {
  Filter filter = Filter::linear;
  Outside outside = Outside::zeros;
  bool align_corners = false;
  TRANSOM_OP("grid_sample", filter, outside, align_corners);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// Brings the last two axes of a rank-4 tensor to any sizes, by linear interpolation between pixel centres or between
/// the corner pixels.
struct ResizeLinear {
  Shape sizes;
  bool align_corners = false;
  TRANSOM_OP("resize_linear", sizes, align_corners);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// The type in which positions in such data are computed.
inline DType position_dtype(DType data) { return data == DType::f64 ? data : DType::f32; }

/// Keys' cubic kernel with coefficient `a`, at distances that are not negative.
Value cubic_weight(Builder& b, Value distance, double a);

/// Points in a batch of images. The shapes of all these values broadcast.
struct Points {
  Value image;         ///< an index into the batch
  Values coordinates;  ///< in pixels, for each spatial axis in order
};

/// Reads x at the points, giving [channels, points...]. `nearest` rounds ties to even.
/// `combine` is what joins the weighted neighbours of a point.
Value sample_at(Builder& b, Value x, const Points& points, Filter filter, Outside outside,
                BinaryFn combine = BinaryFn::add);

template <>
std::span<const std::string_view> enum_names<Filter>();
template <>
std::span<const std::string_view> enum_names<Outside>();

}  // namespace transom
