// Quantized weights and activations, in the forms that ONNX Runtime computes with.
#pragma once

#include "export/emit_table.h"
#include "formats/onnx/write/emitter.h"
#include "weights/encoding.h"

namespace transom::onnx {

/// The first opset whose `DequantizeLinear` has blocks and integers of four bits.
constexpr int kBlocksSince = 21;

/// How one `DequantizeLinear` gives a weight.
struct DequantizeForm {
  int since = 0;
  /// Of its scales and its zero points.
  Ints shape;
  std::optional<int64_t> axis;
  int64_t block = 0;
};

/// Nothing if no opset has a form for it.
std::optional<DequantizeForm> dequantize_form(const compression::Quantized& weight);

/// Whether a constant is a compressed weight that `emit_weight` keeps so.
bool is_native_weight(const Tensor& constant, int opset);
void emit_weight(Emitter& out, const Emitter::Name& name, const Tensor& constant);

/// Makes the weights' bytes unsigned. Nothing if the activations are not rounded to bytes.
std::optional<Graph> to_unsigned_weights(const Graph& graph);
/// Gives layers on integers their own ops: those on blocks of 2, 4 or 8 bits, and those that quantize dynamically.
/// Nothing if there are none.
std::optional<Graph> to_integer_layers(const Graph& graph);
/// Spells as arithmetic each compressed weight that ONNX has no op for, or that ONNX Runtime would not compute exactly.
std::optional<Graph> decode_other_weights(const Graph& graph, int opset);
/// Whether any op of the graph is in ONNX Runtime's own domain.
bool has_contributed_ops(const Graph& graph);

const EmitTable<Emitter>& quantized_rules();

}  // namespace transom::onnx
