// The layers of PyTorch's eager quantization. A quantized tensor is held as the floats that it stands for, with its
// `Grid`. Each layer is its float layer, and then a rounding to the grid of its result. A packed weight is the list
// that PyTorch saves it as.

#include "formats/torch/aten/nn/quantized.h"

#include <algorithm>
#include <cmath>

#include "compose/quantization.h"
#include "formats/torch/aten/nn/families.h"
#include "formats/torch/aten/nn/layers.h"
#include "tensor/cast.h"

namespace transom::torch {
namespace {

Value rounded_to(Builder& b, Value x, const Grid& grid) {
  return compose::fake_quantize(b, x,
                                {b.scalar(DType::f32, grid.scale), b.scalar(DType::f32, grid.zero_point), 0, 0, true},
                                integer_limits(grid.integers));
}

TensorRef on_grid(Builder& b, Value x, const Grid& grid) {
  const TensorRef tensor(rounded_to(b, x, grid));
  tensor.set_grid(grid);
  return tensor;
}

double known_number(Builder& b, const Argument& argument) {
  const std::optional<double> number = compose::known_number(argument.to_value(b, DType::f64));
  if (!number) fail("its scale and its zero point must be constants");
  return *number;
}

Grid grid_of(const Argument& x) {
  const std::optional<Grid>& grid = x.tensor().grid();
  if (!grid) fail("its operand is not known to be quantized, as after a branch; dequantize before the branch");
  return *grid;
}

/// From the arguments `scale` and `zero_point`, in the type of the first.
Argument requantized(Call& c, Value y) {
  const Argument& first = c.at(0).is_list() ? c.at(0).list().at(0) : c.at(0);
  Grid grid = c.has("scale") ? first.tensor().grid().value_or(Grid()) : grid_of(first);
  if (c.has("scale")) grid.scale = known_number(c.b, c["scale"]);
  if (c.has("zero_point")) grid.zero_point = static_cast<int64_t>(known_number(c.b, c["zero_point"]));
  return on_grid(c.b, y, grid);
}

template <Value (*kLayer)(Call&)>
Argument quantized(Call& c) {
  return requantized(c, kLayer(c));
}

template <Value (*kLayer)(Call&)>
Argument floating(Call& c) {
  return kLayer(c);
}

template <Value (*kLayer)(Call&)>
Value with_relu(Call& c) {
  return c.b.relu(kLayer(c));
}

DType quantized_dtype(Call& c) {
  constexpr int64_t kQInt8 = 12, kQUInt8 = 13, kQInt32 = 14;
  const int64_t code = c.integer("dtype");
  check(code >= kQInt8 && code <= kQInt32, "only qint8, quint8 and qint32 are supported");
  return code == kQInt8 ? DType::i8 : code == kQUInt8 ? DType::u8 : DType::i32;
}

/// No layer takes such a tensor as its data, so it can only be dequantized.
Argument quantize_per_channel(Call& c) {
  const compose::Quantization map{c.operand("scales", DType::f32), c.operand("zero_points", DType::f32),
                                  c.axis("axis", c.self().rank())};
  return compose::fake_quantize(c.b, c.self(), map, integer_limits(quantized_dtype(c)));
}

Argument quantize_per_tensor(Call& c) {
  const auto zero_point = static_cast<int64_t>(known_number(c.b, c["zero_point"]));
  const Grid grid{known_number(c.b, c["scale"]), zero_point, quantized_dtype(c)};
  if (grid.integers != DType::i32) return on_grid(c.b, c.self(), grid);
  // No layer takes these as its data either.
  const compose::Quantization map{c.b.scalar(DType::f32, grid.scale), c.b.scalar(DType::f32, grid.zero_point)};
  return compose::fake_quantize(c.b, c.self(), map, integer_limits(grid.integers));
}

Argument int_repr(Call& c) {
  const Grid grid = grid_of(c.at(0));
  return compose::quantize(c.b, c.self(), {c.b.scalar(DType::f32, grid.scale), c.b.scalar(DType::f32, grid.zero_point)},
                           grid.integers, integer_limits(grid.integers));
}

/// A float op, on these arguments by position.
Value float_op(Call& c, std::string_view name, const Argument::List& arguments) {
  std::vector<NamedArgument> named;
  for (const Argument& argument : arguments) named.push_back({{}, argument});
  return call_op(c.b, name, named, {}).tensor().read(c.b);
}

Argument integers(std::span<const int64_t> values) {
  Argument::List items;
  for (const int64_t value : values) items.push_back(Argument::of(Dim(value)));
  return items;
}

const Argument& part(const Argument& packed, size_t index) {
  check(index < packed.list().size(), "the packed weight has too few parts");
  return packed.list()[index];
}

/// The operand of a layer, rounded if the layer does that as it runs.
Value layer_input(Call& c) {
  return c.has("reduce_range") ? dynamically_quantized(c.b, c.self(), c.flag("reduce_range")) : c.self();
}

Value linear(Call& c) { return float_op(c, "linear", {layer_input(c), part(c["packed"], 0), part(c["packed"], 1)}); }

/// The version "2", [settings, weight] and [bias]. The settings are the number of axes, then the strides, the padding,
/// the dilations and the output padding of each, the groups, and whether it is transposed. A convolution along one axis
/// is packed as one of two.
Value convolution(Call& c) {
  const Argument& packed = c["packed"];
  const auto* version = part(packed, 0).as<std::string>();
  const Tensor* stored =
      version != nullptr && *version == "2" ? constant_of(part(part(packed, 1), 0).tensor().read(c.b)) : nullptr;
  check(stored != nullptr,
        "the weight is packed in an unknown version; load and save the model with a current PyTorch");
  const Ints settings = to_ints(*stored);
  const size_t axes = settings.size() / 4;
  Value weight = part(part(packed, 1), 1).tensor().read(c.b);
  check(settings.size() == 4 * axes + 3 && weight.shape().size() == axes + 2, "the packed weight is damaged");
  const bool is_line = axes == 2 && c.self().rank() == 3;
  if (is_line) weight = c.b.squeeze(weight, {2});
  const auto setting = [&](size_t index) {
    return integers(std::span(settings).subspan(1 + index * axes, axes).subspan(is_line ? 1 : 0));
  };
  return float_op(c, "convolution",
                  {layer_input(c), weight, part(part(packed, 2), 0), setting(0), setting(1), setting(2),
                   Argument::of(settings.back() != 0), setting(3), Argument::of(Dim(settings[4 * axes + 1]))});
}

Argument pack_convolution(Call& c) {
  const Value weight = c.tensor("weight");
  const int64_t axes = weight.rank() - 2;
  const bool is_transposed = c.has("output_padding");
  Ints settings{std::max<int64_t>(axes, 2)};
  for (const std::string_view name : {"stride", "padding", "dilation", "output_padding"}) {
    if (axes == 1) settings.push_back(name.ends_with("padding") ? 0 : 1);
    for (const int64_t number : c.has(name) ? c.per_axis(name, axes) : Ints(axes, 0)) settings.push_back(number);
  }
  settings.insert(settings.end(), {c.integer("groups"), is_transposed ? 1 : 0});
  const Value stored = c.b.constant(integer_tensor(DType::i64, {std::ssize(settings)}, settings));
  return Argument::List{Argument::of(std::string("2")), Values{stored, axes == 1 ? c.b.unsqueeze(weight, 2) : weight},
                        Argument(Argument::List{c["bias"]})};
}

Value convolution_and_sum(Call& c) { return c.b.add(convolution(c), c.tensor("addend")); }
Value sum(Call& c) { return c.b.add(c.self(), c.tensor("other")); }
Value product(Call& c) { return c.b.mul(c.self(), c.tensor("other")); }
Value matmul(Call& c) { return c.b.matmul(c.self(), c.tensor("other")); }
Value concatenation(Call& c) { return float_op(c, "cat", {c["tensors"], c["dim"]}); }
Value softmax(Call& c) { return float_op(c, "softmax", {c.self(), c["dim"]}); }
Value sigmoid(Call& c) { return c.b.unary(UnaryFn::sigmoid, c.self()); }
Value hardswish(Call& c) { return float_op(c, "hardswish", {c.self()}); }
Value leaky_relu(Call& c) { return float_op(c, "leaky_relu", {c.self(), c["negative_slope"]}); }
Value elu(Call& c) { return float_op(c, "elu", {c.self(), c["alpha"], c["gain"], c["input_scale"]}); }
Value prelu(Call& c) { return float_op(c, "prelu", {c.self(), c["weight"]}); }
Value layer_norm(Call& c) {
  return float_op(c, "layer_norm", {c.self(), c["shape"], c["weight"], c["bias"], c["eps"]});
}
Value group_norm(Call& c) {
  const Argument groups = c.has("groups") ? c["groups"] : Argument::of(c.self().dim(1));
  return float_op(c, "group_norm", {c.self(), groups, c["weight"], c["bias"], c["eps"]});
}
Value batch_norm(Call& c) {
  return float_op(c, "batch_norm",
                  {c.self(), c["weight"], c["bias"], c["mean"], c["var"], Argument::of(false), Argument::of(0.0),
                   c["eps"], Argument::of(false)});
}

/// The integers stay, and the scale takes the factor.
Argument times_number(Call& c) {
  Grid grid = grid_of(c.at(0));
  const double factor = known_number(c.b, c["other"]);
  const auto [lowest, highest] = integer_limits(grid.integers);
  if (factor < 0) grid.zero_point = lowest + highest - grid.zero_point;
  grid = factor == 0 ? Grid{1, 0, grid.integers} : Grid{grid.scale * std::abs(factor), grid.zero_point, grid.integers};
  return on_grid(c.b, c.b.mul(c.self(), factor), grid);
}

/// The number is rounded to whole steps. The zero point takes it, or if it cannot, the grid is widened.
Argument plus_number(Call& c) {
  Grid grid = grid_of(c.at(0));
  const double steps = std::nearbyint(known_number(c.b, c["other"]) / grid.scale);
  const Value sum = c.b.add(c.self(), steps * grid.scale);
  const auto [lowest, highest] = integer_limits(grid.integers);
  const double wanted = static_cast<double>(grid.zero_point) - steps;
  const double held = std::clamp(wanted, static_cast<double>(lowest), static_cast<double>(highest));
  grid.scale *= 1 + std::abs(wanted - held) / static_cast<double>(highest - lowest);
  grid.zero_point = static_cast<int64_t>(held);
  return on_grid(c.b, sum, grid);
}

Argument embedding(Call& c) { return float_op(c, "embedding", {part(part(c["packed"], 1), 0), c["indices"]}); }

Argument relu6(Call& c) { return on_grid(c.b, float_op(c, "relu6", {c.self()}), grid_of(c.at(0))); }

#define RESULT "scale, zero_point"
#define CONVOLUTION "(weight, bias, stride, padding, dilation, groups)"

constexpr AtenOp kOps[] = {
    {"quantize_per_tensor(self, " RESULT ", dtype)", quantize_per_tensor},
    {"quantize_per_channel(self, scales, zero_points, axis, dtype)", quantize_per_channel},
    {"dequantize(self:tensor)", [](Call& c) -> Argument { return c.self(); }},
    {"int_repr(self)", int_repr},
    {"q_scale(self)", [](Call& c) { return Argument::of(grid_of(c.at(0)).scale); }},
    {"q_zero_point(self)", [](Call& c) { return Argument::of(Dim(grid_of(c.at(0)).zero_point)); }},

    {"quantized.linear_prepack|quantized.linear_prepack_fp16(weight, bias=None)",
     [](Call& c) -> Argument {
       return Argument::List{c["weight"], c["bias"]};
     }},
    {"quantized.linear(self, packed, " RESULT ")", quantized<linear>},
    {"quantized.linear_relu(self, packed, " RESULT ")", quantized<with_relu<linear>>},
    {"quantized.linear_dynamic(self, packed, reduce_range=False)", floating<linear>},
    {"quantized.linear_relu_dynamic(self, packed, reduce_range=False)", floating<with_relu<linear>>},
    {"quantized.linear_dynamic_fp16(self, packed)", floating<linear>},
    {"quantized.linear_relu_dynamic_fp16(self, packed)", floating<with_relu<linear>>},
    {"quantized.conv1d_prepack|quantized.conv2d_prepack|quantized.conv3d_prepack" CONVOLUTION, pack_convolution},
    {"quantized.conv_transpose1d_prepack|quantized.conv_transpose2d_prepack|quantized.conv_transpose3d_prepack(weight, "
     "bias, stride, padding, output_padding, dilation, groups)",
     pack_convolution},
    {"quantized.conv1d|quantized.conv2d|quantized.conv3d|quantized.conv_transpose1d|quantized.conv_transpose2d|"
     "quantized.conv_transpose3d(self, packed, " RESULT ")",
     quantized<convolution>},
    {"quantized.conv1d_relu|quantized.conv2d_relu|quantized.conv3d_relu(self, packed, " RESULT ")",
     quantized<with_relu<convolution>>},
    {"quantized.conv1d_dynamic|quantized.conv2d_dynamic|quantized.conv3d_dynamic(self, packed, reduce_range=False)",
     floating<convolution>},
    {"quantized.conv2d_add(self, addend, packed, " RESULT ")", quantized<convolution_and_sum>},
    {"quantized.conv2d_add_relu(self, addend, packed, " RESULT ")", quantized<with_relu<convolution_and_sum>>},
    {"quantized.embedding_byte|quantized.embedding_4bit(packed, indices, ~pruned_weights=False)", embedding},

    {"quantized.add(self, other, " RESULT ")", quantized<sum>},
    {"quantized.add_relu(self, other, " RESULT ")", quantized<with_relu<sum>>},
    {"quantized.add|quantized.add_scalar(self:tensor, other)", plus_number},
    {"quantized.mul(self, other, " RESULT ")", quantized<product>},
    {"quantized.mul_relu(self, other, " RESULT ")", quantized<with_relu<product>>},
    {"quantized.mul|quantized.mul_scalar(self:tensor, other)", times_number},
    {"quantized.matmul(self, other, " RESULT ")", quantized<matmul>},
    {"quantized.cat(tensors, dim, scale=None, zero_point=None)", quantized<concatenation>},
    {"quantized.cat_relu(tensors, dim, scale=None, zero_point=None)", quantized<with_relu<concatenation>>},
    {"quantized.relu6(self, ~inplace=False)", relu6},
    {"quantized.hardswish(self, " RESULT ")", quantized<hardswish>},
    {"quantized.sigmoid(self, " RESULT ")", quantized<sigmoid>},
    {"quantized.softmax(self, dim, " RESULT ")", quantized<softmax>},
    {"quantized.leaky_relu(self, negative_slope, ~inplace, " RESULT ")", quantized<leaky_relu>},
    {"quantized.elu(self, " RESULT ", alpha=1, gain=1, input_scale=1)", quantized<elu>},
    {"quantized.prelu(self, weight, " RESULT ")", quantized<prelu>},
    {"quantized.layer_norm(self, shape, weight, bias, eps, " RESULT ")", quantized<layer_norm>},
    {"quantized.group_norm(self, groups, weight, bias, eps, " RESULT ")", quantized<group_norm>},
    {"quantized.instance_norm(self, weight, bias, eps, " RESULT ")", quantized<group_norm>},
    {"quantized.batch_norm|quantized.batch_norm1d|quantized.batch_norm2d|quantized.batch_norm3d(self, weight, bias, "
     "mean, var, eps, " RESULT ")",
     quantized<batch_norm>},
    {"quantized.batch_norm_relu|quantized.batch_norm1d_relu|quantized.batch_norm2d_relu|quantized.batch_norm3d_relu("
     "self, weight, bias, mean, var, eps, " RESULT ")",
     quantized<with_relu<batch_norm>>},
};

/// Their results only have elements of their operand, or zeros.
constexpr std::string_view kPicking[] = {"adaptive_max_pool1d",
                                         "adaptive_max_pool2d",
                                         "channel_shuffle",
                                         "chunk",
                                         "clone",
                                         "contiguous",
                                         "detach",
                                         "dropout",
                                         "expand",
                                         "expand_as",
                                         "feature_dropout",
                                         "flatten",
                                         "flip",
                                         "gather",
                                         "index",
                                         "index_select",
                                         "max_pool1d",
                                         "max_pool2d",
                                         "max_pool3d",
                                         "narrow",
                                         "permute",
                                         "pixel_shuffle",
                                         "pixel_unshuffle",
                                         "reflection_pad1d",
                                         "reflection_pad2d",
                                         "relu",
                                         "repeat",
                                         "reshape",
                                         "select",
                                         "slice",
                                         "split",
                                         "split_with_sizes",
                                         "squeeze",
                                         "t",
                                         "transpose",
                                         "unbind",
                                         "unflatten",
                                         "unsqueeze",
                                         "upsample_nearest1d",
                                         "upsample_nearest2d",
                                         "upsample_nearest3d",
                                         "view",
                                         "view_as"};
/// Their results are rounded to their operand's grid.
constexpr std::string_view kRounding[] = {"adaptive_avg_pool1d",
                                          "adaptive_avg_pool2d",
                                          "adaptive_avg_pool3d",
                                          "avg_pool1d",
                                          "avg_pool2d",
                                          "avg_pool3d",
                                          "cat",
                                          "clamp",
                                          "constant_pad_nd",
                                          "hardtanh",
                                          "leaky_relu",
                                          "mean",
                                          "pad",
                                          "relu6",
                                          "stack",
                                          "upsample_bilinear2d"};

/// The grid of the result of an op that has a fixed range.
std::optional<Grid> fixed_grid(std::string_view name, DType integers) {
  const int64_t lowest = integer_limits(integers).lowest;
  if (name == "sigmoid" || name == "hardsigmoid") return Grid{1.0 / 256, lowest, integers};
  return name == "tanh" ? std::optional(Grid{2.0 / 256, lowest + 128, integers}) : std::nullopt;
}

}  // namespace

Value dynamically_quantized(Builder& b, Value x, bool reduces_range) {
  return b.build(FakeQuantizeDynamic{reduces_range ? 127 : 255}, {x});
}

Argument in_quantized_type(Builder& b, std::string_view name, const std::vector<NamedArgument>& arguments,
                           const Argument& result) {
  const auto first_tensor = [](const Argument& x) {
    return (x.is_list() && !x.list().empty() ? x.list()[0] : x).as<TensorRef>();
  };
  const TensorRef* self = arguments.empty() ? nullptr : first_tensor(arguments[0].value);
  if (self == nullptr || !self->grid()) return result;
  if (name == "prim.is_quantized") return Argument::of(true);
  if (first_tensor(result) == nullptr || name.starts_with("quantized.") || name == "dequantize" || name == "int_repr")
    return result;
  const bool is_in_place = name.ends_with('_');
  if (is_in_place) name.remove_suffix(1);
  const std::optional<Grid> fixed = fixed_grid(name, self->grid()->integers);
  const Grid grid = fixed.value_or(self->grid().value());
  if (std::ranges::count(kPicking, name) > 0) {
    for (const Argument& piece : result.is_list() ? result.list() : Argument::List{result})
      piece.tensor().set_grid(grid);
    return result;
  }
  check(fixed || std::ranges::count(kRounding, name) > 0,
        "it is not supported on a quantized tensor; dequantize before it");
  if (!is_in_place) return on_grid(b, result.tensor().read(b), grid);
  self->write(b, rounded_to(b, self->read(b), grid));
  self->set_grid(grid);
  return result;
}

Family quantized_layer_ops() { return {"Quantized layers", kOps}; }

}  // namespace transom::torch
