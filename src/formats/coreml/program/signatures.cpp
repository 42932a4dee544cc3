#include "formats/coreml/program/signatures.h"

#include <limits>
#include <map>

#include "formats/coreml/description.h"
#include "support/text.h"

namespace transom::coreml {
namespace {

using Types = ParameterRule::Types;

constexpr int kNever = std::numeric_limits<int>::max();

/// A parameter in all the versions that have it.
struct Parameter {
  std::string_view name;
  Types types;
  bool is_optional = false;
  int computed_since = 0;
  /// Until then it is a float of the data's dtype.
  int free_type_since = 0;
  int first_version = 0;
  int removed_in = kNever;

  Parameter optional() const { return with(&Parameter::is_optional, true); }
  Parameter constant() const { return constant_before(kNever); }
  Parameter constant_before(int version) const { return with(&Parameter::computed_since, version); }
  Parameter since(int version) const { return with(&Parameter::first_version, version); }
  Parameter before(int version) const { return with(&Parameter::removed_in, version); }

  template <class T>
  Parameter with(T Parameter::*member, T value) const {
    Parameter changed = *this;
    changed.*member = value;
    return changed;
  }

  ParameterRule at(int version) const {
    return {name, version < free_type_since ? Types::floats : types, is_optional, version < computed_since};
  }
};

Parameter plain(std::string_view name) { return {name, Types::unchecked}; }
Parameter any(std::string_view name) { return {name, Types::any}; }
Parameter numbers(std::string_view name) { return {name, Types::numbers}; }
Parameter floats(std::string_view name) { return {name, Types::floats}; }
Parameter ints(std::string_view name) { return {name, Types::ints}; }
Parameter bools(std::string_view name) { return {name, Types::bools}; }
Parameter setting(std::string_view name) { return plain(name).constant(); }
/// A constant that may have another precision than the data from iOS 17 on.
Parameter coefficient(std::string_view name) { return setting(name).with(&Parameter::free_type_since, kIos17); }

struct Row {
  /// With spaces between them. An op in several rows has the parameters of all.
  std::string_view ops;
  std::vector<Parameter> parameters;
};

std::vector<Row> all_rows() {
  return {
      {"identity shape non_zero", {any("x")}},
      {"abs sign square exp2", {numbers("x")}},
      {"floor ceil sqrt exp sin cos tan asin acos atan sinh cosh tanh atanh erf relu silu sigmoid", {floats("x")}},
      {"round relu6 softplus softsign", {floats("x")}},
      {"threshold", {numbers("x"), numbers("alpha").constant()}},
      {"log rsqrt inverse l2_norm", {floats("x"), coefficient("epsilon")}},
      {"gelu", {floats("x"), setting("mode")}},
      {"leaky_relu elu prelu thresholded_relu", {floats("x"), coefficient("alpha")}},
      {"sigmoid_hard clamped_relu linear_activation scaled_tanh softplus_parametric",
       {floats("x"), coefficient("alpha"), coefficient("beta")}},
      {"clip", {floats("x"), floats("alpha").constant(), floats("beta").constant()}},
      {"logical_not", {bools("x")}},
      {"logical_and logical_or logical_xor", {bools("x"), bools("y")}},
      {"add sub mul real_div floor_div pow minimum maximum equal not_equal less less_equal",
       {numbers("x"), numbers("y")}},
      {"mod greater greater_equal", {numbers("x"), numbers("y")}},
      {"select", {bools("cond"), any("a"), any("b")}},
      {"cast", {any("x"), setting("dtype")}},
      {"fill", {ints("shape"), any("value").constant()}},
      {"random_normal", {ints("shape"), floats("mean").constant(), floats("stddev").constant(), setting("seed")}},
      {"random_uniform", {ints("shape"), floats("low").constant(), floats("high").constant(), setting("seed")}},
      {"random_bernoulli", {ints("shape"), floats("prob").constant(), setting("seed")}},
      {"random_categorical", {floats("x"), setting("mode"), setting("size"), setting("seed")}},
      {"range_1d", {numbers("start"), numbers("end"), numbers("step")}},
      {"reshape", {any("x"), ints("shape")}},
      {"expand_dims", {any("x"), setting("axes")}},
      {"squeeze reverse", {any("x"), setting("axes").optional()}},
      {"transpose", {any("x"), setting("perm")}},
      {"tile", {any("x"), ints("reps")}},
      {"slice_by_size", {any("x"), ints("begin"), ints("size")}},
      {"slice_by_index",
       {any("x"), ints("begin"), ints("end"), setting("stride").optional(), setting("begin_mask").optional(),
        setting("end_mask").optional(), setting("squeeze_mask").optional()}},
      {"concat", {any("values"), setting("axis"), setting("interleave")}},
      {"pad", {floats("x"), ints("pad"), setting("mode"), floats("constant_val").constant()}},
      {"gather",
       {numbers("x"), ints("indices"), setting("axis"), setting("batch_dims").since(kIos16),
        setting("validate_indices").since(kIos17)}},
      {"gather_along_axis",
       {numbers("x"), ints("indices"), setting("axis"), setting("validate_indices").since(kIos17)}},
      {"scatter scatter_along_axis",
       {numbers("data"), ints("indices"), numbers("updates"), setting("axis"), setting("mode"),
        setting("validate_indices").since(kIos17)}},
      {"reduce_sum reduce_mean reduce_prod reduce_max reduce_min",
       {numbers("x"), setting("axes").optional(), setting("keep_dims")}},
      {"reduce_l1_norm reduce_l2_norm reduce_log_sum reduce_log_sum_exp reduce_sum_square",
       {numbers("x"), setting("axes").optional(), setting("keep_dims")}},
      {"reduce_argmax reduce_argmin",
       {numbers("x"), setting("axis"), setting("keep_dims"), setting("output_dtype").since(kIos17)}},
      {"cumsum", {numbers("x"), setting("axis"), setting("exclusive"), setting("reverse")}},
      {"argsort", {numbers("x"), setting("axis"), setting("ascending")}},
      {"topk",
       {numbers("x"), setting("k"), setting("axis"), setting("ascending"), setting("sort").since(kIos16),
        setting("return_indices").since(kIos16), setting("output_indices_dtype").since(kIos17)}},
      {"matmul", {numbers("x"), numbers("y"), setting("transpose_x"), setting("transpose_y")}},
      {"linear", {numbers("x"), numbers("weight").constant(), numbers("bias").constant()}},
      {"conv",
       {floats("x"), floats("weight"), floats("bias").constant_before(kIos17).optional(), setting("strides"),
        setting("pad_type"), setting("pad"), setting("dilations"), setting("groups")}},
      {"conv_transpose",
       {floats("x"), floats("weight").constant_before(kIos17), floats("bias").constant_before(kIos17).optional(),
        setting("output_shape").optional(), setting("strides"), setting("pad_type"), setting("pad"),
        setting("dilations"), setting("groups")}},
      {"max_pool l2_pool",
       {floats("x"), setting("kernel_sizes"), setting("strides"), setting("pad_type"), setting("pad"),
        setting("ceil_mode")}},
      {"avg_pool",
       {floats("x"), setting("kernel_sizes"), setting("strides"), setting("pad_type"), setting("pad"),
        setting("ceil_mode"), setting("exclude_padding_from_average")}},
      {"upsample_nearest_neighbor", {floats("x"), setting("scale_factor_height"), setting("scale_factor_width")}},
      {"upsample_bilinear",
       {floats("x"), setting("scale_factor_height"), setting("scale_factor_width"), setting("align_corners"),
        setting("half_pixel_centers").optional().since(kIos16)}},
      {"batch_norm",
       {floats("x"), coefficient("mean"), coefficient("variance"), coefficient("gamma").optional(),
        coefficient("beta").optional(), coefficient("epsilon")}},
      {"instance_norm",
       {floats("x"), coefficient("gamma").optional(), coefficient("beta").optional(), coefficient("epsilon")}},
      {"layer_norm",
       {floats("x"), setting("axes"), coefficient("gamma").optional(), coefficient("beta").optional(),
        coefficient("epsilon")}},
      {"softmax", {floats("x"), setting("axis")}},
      {"cond", {bools("pred")}},
      {"while_loop", {plain("loop_vars")}},
      {"make_list", {ints("init_length"), setting("dynamic_length"), plain("elem_shape"), setting("dtype")}},
      {"list_length", {plain("ls")}},
      {"list_read", {plain("ls"), ints("index")}},
      {"list_gather", {plain("ls"), ints("indices")}},
      {"list_write", {plain("ls"), ints("index"), any("value")}},
      {"list_scatter", {plain("ls"), ints("indices"), any("value")}},
      {"read_state", {plain("input")}},
      {"write_state", {plain("input"), any("data")}},
      {"classify", {floats("probabilities"), setting("classes")}},

      {"fill_like", {plain("ref_tensor"), setting("value")}},
      {"reshape_like", {any("x"), plain("ref_tensors"), plain("begins"), plain("ends"), plain("end_masks")}},
      {"flatten2d", {any("x"), setting("axis")}},
      {"stack", {any("values"), setting("axis")}},
      {"split", {any("x"), setting("num_splits").optional(), setting("split_sizes").optional(), setting("axis")}},
      {"slice_update",
       {any("x"), any("update"), ints("begin"), ints("end"), setting("stride").optional(),
        setting("begin_mask").optional(), setting("end_mask").optional(), setting("squeeze_mask").optional()}},
      {"sliding_windows", {any("x"), setting("axis"), setting("size"), setting("stride")}},
      {"reverse_sequence", {any("x"), ints("lengths"), setting("seq_axis"), setting("batch_axis")}},
      {"band_part", {any("x"), setting("lower"), setting("upper")}},
      {"one_hot",
       {ints("indices"), ints("one_hot_vector_size"), setting("axis"), any("on_value").constant(),
        any("off_value").constant()}},
      {"gather_nd",
       {numbers("x"), ints("indices"), setting("batch_dims").since(kIos16), setting("validate_indices").since(kIos17)}},
      {"scatter_nd",
       {numbers("data"), ints("indices"), numbers("updates"), setting("mode"),
        setting("validate_indices").since(kIos17)}},
      {"einsum", {floats("values"), setting("equation")}},
      {"local_response_norm",
       {floats("x"), setting("size"), coefficient("alpha"), coefficient("beta"), coefficient("k")}},
      {"scaled_dot_product_attention",
       {floats("query"), floats("key"), floats("value"), plain("attn_mask").optional()}},
      {"rnn gru lstm",
       {floats("x"), floats("initial_h"), floats("weight_ih").constant(), floats("weight_hh").constant(),
        floats("bias").constant().optional(), setting("direction"), setting("output_sequence"), setting("activation")}},
      {"gru lstm", {setting("recurrent_activation")}},
      {"gru",
       {setting("reset_after").optional().since(kIos18), floats("input_bias").constant().optional().since(kIos18)}},
      {"lstm",
       {floats("initial_c"), floats("peephole").constant().optional(), setting("cell_activation"),
        floats("clip").constant().optional()}},
      {"lstm",
       {floats("weight_ih_back").constant().optional(), floats("weight_hh_back").constant().optional(),
        floats("bias_back").constant().optional(), floats("peephole_back").constant().optional()}},

      {"resize_bilinear resize_nearest_neighbor",
       {floats("x"), setting("target_size_height"), setting("target_size_width")}},
      {"resize_bilinear", {setting("sampling_mode")}},
      {"resize",
       {numbers("x"), ints("shape"), setting("resized_dims"), setting("interpolation_mode"), setting("sampling_mode")}},
      {"resample affine",
       {floats("x"), setting("sampling_mode"), setting("padding_mode"), floats("padding_value").constant(),
        setting("coordinates_mode"), setting("align_corners")}},
      {"resample", {plain("coordinates")}},
      {"affine", {floats("transform_matrix"), setting("output_height"), setting("output_width")}},
      {"crop", {floats("x"), setting("crop_height"), setting("crop_width")}},
      {"crop_resize",
       {floats("x"), floats("roi").before(kIos17), plain("boxes").since(kIos17), ints("box_indices").since(kIos17),
        setting("target_height"), setting("target_width"), setting("normalized_coordinates")}},
      {"crop_resize",
       {setting("spatial_scale"), setting("box_coordinate_mode"), setting("sampling_mode"),
        setting("pad_value").since(kIos16)}},
      {"depth_to_space space_to_depth", {floats("x"), setting("block_size")}},
      {"pixel_shuffle", {floats("x"), setting("upscale_factor")}},
      {"pixel_unshuffle", {floats("x"), setting("downscale_factor")}},
      {"space_to_batch", {floats("x"), setting("block_shape"), setting("paddings")}},
      {"batch_to_space", {floats("x"), setting("block_shape"), setting("crops")}},
      {"non_maximum_suppression",
       {floats("boxes"), floats("scores"), floats("iou_threshold").constant(),
        floats("score_threshold").constant().before(kIos17), setting("max_boxes"), setting("per_class_suppression")}},

      {"quantize dequantize",
       {plain("input"), setting("zero_point").optional(), setting("scale"), setting("axis").optional()}},
      {"quantize", {setting("output_dtype")}},
      {"constexpr_affine_dequantize",
       {setting("quantized_data"), setting("zero_point"), setting("scale"), setting("axis")}},
      {"constexpr_cast", {setting("source_val"), setting("output_dtype")}},
      {"constexpr_blockwise_shift_scale", {setting("data"), setting("scale"), setting("offset").optional()}},
      {"constexpr_sparse_blockwise_shift_scale",
       {setting("data_mask"), setting("nonzero_data"), setting("scale"), setting("offset").optional()}},
      {"constexpr_lut_to_dense",
       {setting("indices"), setting("lut"), setting("shape").before(kIos18),
        setting("vector_axis").optional().since(kIos18)}},
      {"constexpr_lut_to_sparse",
       {setting("indices_mask"), setting("indices_nonzero_data"), setting("lut"), setting("vector_axis").optional()}},
      {"constexpr_sparse_to_dense", {setting("nonzero_data"), setting("mask"), setting("shape").before(kIos18)}},
  };
}

}  // namespace

std::vector<ParameterRule> signature_of(std::string_view op, int version) {
  static const auto by_op = [] {
    std::multimap<std::string_view, Parameter> table;
    for (const auto& [ops, parameters] : all_rows()) {
      for (const std::string_view name : split(ops, " ")) {
        for (const Parameter& parameter : parameters) table.emplace(name, parameter);
      }
    }
    return table;
  }();
  std::vector<ParameterRule> signature;
  for (auto [entry, end] = by_op.equal_range(op); entry != end; ++entry) {
    const Parameter& parameter = entry->second;
    if (version >= parameter.first_version && version < parameter.removed_in)
      signature.push_back(parameter.at(version));
  }
  return signature;
}

}  // namespace transom::coreml
