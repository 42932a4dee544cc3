#pragma once

#include <span>
#include <string>

#include "compose/losses.h"
#include "formats/onnx/read/node.h"
#include "formats/onnx/schema.h"

namespace transom::onnx {

/// The outputs of a node.
struct Results {
  Results(Value value) : data{value} {}
  Results(const Values& values) : data(values.begin(), values.end()) {}
  Results(Data outputs) : data(std::move(outputs)) {}

  Data data;
};

using OpReader = Results (*)(OnnxNode&);

struct OnnxOp {
  /// Separated by `|`. An op outside the default domain has its domain in front.
  std::string_view names;
  OpReader read;
};

// One for each file of this folder.
using Family = std::span<const OnnxOp>;
Family attention_ops();
Family complex_layer_ops();
Family control_ops();
Family detection_ops();
Family elementwise_ops();
Family fused_ops();
Family graphcore_ops();
Family graphcore_sequence_ops();
Family indexing_ops();
Family layout_ops();
Family loss_ops();
Family ml_ops();
Family norm_ops();
Family product_ops();
Family quantized_ops();
Family random_ops();
Family recurrent_ops();
Family reduction_ops();
Family resampling_ops();
Family retired_ops();
Family sequence_ops();
Family signal_ops();
Family source_ops();
Family transformer_ops();
Family window_ops();

/// Null if the op is not supported.
OpReader find_reader(std::string_view name);
std::vector<std::string> reader_names();

// What several families share.

/// A window takes time for the padding that it covers, so a file may not ask for any amount.
constexpr int64_t kMostWindowPadding = 1 << 16;

/// Cuts an axis into parts of these sizes.
Values split_into(Builder& b, Value x, int64_t axis, const Shape& sizes);

// These two take the window from the node's attributes. The bias may be absent.
Value convolve(OnnxNode& n, Value x, Value weight, Value bias);
Value average_pool(OnnxNode& n, Value x);

/// The exact product of two matrices of bytes, as floats. The zero points may be absent.
Value integer_product(Builder& b, Value x, Value x_zero, Value y, Value y_zero);
/// Such a product in real units. The bias may be absent.
Value scaled_product(Builder& b, Value product, Value x_scale, Value y_scale, Value bias);

/// The attribute `reduction` of PopART's losses.
compose::Reduction popart_reduction(OnnxNode& n);

/// Fails, naming a norm's parameter, unless it has this shape.
void expect_parameter_shape(Builder& b, Value parameter, std::string_view name, const Shape& shape);

/// Divides by the root of the mean square over the axes from `axis` on.
Value with_unit_power(Builder& b, Value x, int64_t axis, double epsilon);

/// Turns pairs of elements of [batch, heads, positions, width] by angles that are [batch, positions, pairs]. A pair is
/// two neighbours, or else an element of each half. Elements beyond the pairs stay.
Value rotated(Builder& b, Value x, Value cosines, Value sines, bool interleaved);

/// `x` in float32, unless it is in float64: the precision in which the specification has statistics computed.
inline Value precise(Builder& b, Value x) { return b.cast(x, x.dtype() == DType::f64 ? DType::f64 : DType::f32); }

}  // namespace transom::onnx
