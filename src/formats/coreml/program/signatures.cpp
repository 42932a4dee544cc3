#include "formats/coreml/program/signatures.h"

#include <algorithm>
#include <map>

#include "support/scanner.h"
#include "support/text.h"

namespace transom::coreml {
namespace {

// ops: parameters. An op in several rows has those of all. After a parameter's name come its marks:
//   :a :n :f :i :b   any type, numbers, floats, ints, bools
//   ?                optional
//   !                constant; !<8 only below specification version 8
//   @8               exists from version 8
//   #8               exists below version 8
//   ~                a float that shares the data's dtype below version 8
constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
    {"identity shape non_zero", "x:a"},
    {"abs sign square exp2", "x:n"},
    {"floor ceil sqrt exp sin cos tan asin acos atan sinh cosh tanh atanh erf relu silu sigmoid", "x:f"},
    {"round relu6 softplus softsign", "x:f"},
    {"threshold", "x:n alpha:n!"},
    {"log rsqrt inverse l2_norm", "x:f epsilon!~"},
    {"gelu", "x:f mode!"},
    {"leaky_relu elu prelu thresholded_relu", "x:f alpha!~"},
    {"sigmoid_hard clamped_relu linear_activation scaled_tanh softplus_parametric", "x:f alpha!~ beta!~"},
    {"clip", "x:f alpha:f! beta:f!"},
    {"logical_not", "x:b"},
    {"logical_and logical_or logical_xor", "x:b y:b"},
    {"add sub mul real_div floor_div pow minimum maximum equal not_equal less less_equal", "x:n y:n"},
    {"mod greater greater_equal", "x:n y:n"},
    {"select", "cond:b a:a b:a"},
    {"cast", "x:a dtype!"},
    {"fill", "shape:i value:a!"},
    {"range_1d", "start:n end:n step:n"},
    {"reshape", "x:a shape:i"},
    {"expand_dims", "x:a axes!"},
    {"squeeze reverse", "x:a axes?!"},
    {"transpose", "x:a perm!"},
    {"tile", "x:a reps:i"},
    {"slice_by_size", "x:a begin:i size:i"},
    {"slice_by_index", "x:a begin:i end:i stride?! begin_mask?! end_mask?! squeeze_mask?!"},
    {"concat", "values:a axis! interleave!"},
    {"pad", "x:f pad:i mode! constant_val:f!"},
    {"gather", "x:n indices:i axis! batch_dims!@7 validate_indices!@8"},
    {"gather_along_axis", "x:n indices:i axis! validate_indices!@8"},
    {"scatter scatter_along_axis", "data:n indices:i updates:n axis! mode! validate_indices!@8"},
    {"reduce_sum reduce_mean reduce_prod reduce_max reduce_min", "x:n axes?! keep_dims!"},
    {"reduce_l1_norm reduce_l2_norm reduce_log_sum reduce_log_sum_exp reduce_sum_square", "x:n axes?! keep_dims!"},
    {"reduce_argmax reduce_argmin", "x:n axis! keep_dims! output_dtype!@8"},
    {"cumsum", "x:n axis! exclusive! reverse!"},
    {"argsort", "x:n axis! ascending!"},
    {"topk", "x:n k! axis! ascending! sort!@7 return_indices!@7 output_indices_dtype!@8"},
    {"matmul", "x:n y:n transpose_x! transpose_y!"},
    {"linear", "x:n weight:n! bias:n!"},
    {"conv", "x:f weight:f bias:f?!<8 strides! pad_type! pad! dilations! groups!"},
    {"conv_transpose", "x:f weight:f!<8 bias:f?!<8 output_shape?! strides! pad_type! pad! dilations! groups!"},
    {"max_pool l2_pool", "x:f kernel_sizes! strides! pad_type! pad! ceil_mode!"},
    {"avg_pool", "x:f kernel_sizes! strides! pad_type! pad! ceil_mode! exclude_padding_from_average!"},
    {"upsample_nearest_neighbor", "x:f scale_factor_height! scale_factor_width!"},
    {"upsample_bilinear", "x:f scale_factor_height! scale_factor_width! align_corners! half_pixel_centers?!@7"},
    {"batch_norm", "x:f mean!~ variance!~ gamma?!~ beta?!~ epsilon!~"},
    {"instance_norm", "x:f gamma?!~ beta?!~ epsilon!~"},
    {"layer_norm", "x:f axes! gamma?!~ beta?!~ epsilon!~"},
    {"softmax", "x:f axis!"},
    {"cond", "pred:b"},
    {"while_loop", "loop_vars"},
    {"make_list", "init_length:i dynamic_length! elem_shape dtype!"},
    {"list_length", "ls"},
    {"list_read", "ls index:i"},
    {"list_gather", "ls indices:i"},
    {"list_write", "ls index:i value:a"},
    {"list_scatter", "ls indices:i value:a"},
    {"read_state", "input"},
    {"write_state", "input data:a"},
    {"classify", "probabilities:f classes!"},

    {"fill_like", "ref_tensor value!"},
    {"reshape_like", "x:a ref_tensors begins ends end_masks"},
    {"flatten2d", "x:a axis!"},
    {"stack", "values:a axis!"},
    {"split", "x:a num_splits?! split_sizes?! axis!"},
    {"slice_update", "x:a update:a begin:i end:i stride?! begin_mask?! end_mask?! squeeze_mask?!"},
    {"sliding_windows", "x:a axis! size! stride!"},
    {"reverse_sequence", "x:a lengths:i seq_axis! batch_axis!"},
    {"band_part", "x:a lower! upper!"},
    {"one_hot", "indices:i one_hot_vector_size:i axis! on_value:a! off_value:a!"},
    {"gather_nd", "x:n indices:i batch_dims!@7 validate_indices!@8"},
    {"scatter_nd", "data:n indices:i updates:n mode! validate_indices!@8"},
    {"einsum", "values:f equation!"},
    {"local_response_norm", "x:f size! alpha!~ beta!~ k!~"},
    {"scaled_dot_product_attention", "query:f key:f value:f attn_mask?"},
    {"rnn gru lstm", "x:f initial_h:f weight_ih:f! weight_hh:f! bias:f?! direction! output_sequence! activation!"},
    {"gru lstm", "recurrent_activation!"},
    {"gru", "reset_after?!@9 input_bias:f?!@9"},
    {"lstm", "initial_c:f peephole:f?! cell_activation! clip:f?!"},
    {"lstm", "weight_ih_back:f?! weight_hh_back:f?! bias_back:f?! peephole_back:f?!"},

    {"resize_bilinear resize_nearest_neighbor", "x:f target_size_height! target_size_width!"},
    {"resize_bilinear", "sampling_mode!"},
    {"resize", "x:n shape:i resized_dims! interpolation_mode! sampling_mode!"},
    {"resample affine", "x:f sampling_mode! padding_mode! padding_value:f! coordinates_mode! align_corners!"},
    {"resample", "coordinates"},
    {"affine", "transform_matrix:f output_height! output_width!"},
    {"crop", "x:f crop_height! crop_width!"},
    {"crop_resize", "x:f roi:f#8 boxes@8 box_indices:i@8 target_height! target_width! normalized_coordinates!"},
    {"crop_resize", "spatial_scale! box_coordinate_mode! sampling_mode! pad_value!@7"},
    {"depth_to_space space_to_depth", "x:f block_size!"},
    {"pixel_shuffle", "x:f upscale_factor!"},
    {"pixel_unshuffle", "x:f downscale_factor!"},
    {"space_to_batch", "x:f block_shape! paddings!"},
    {"batch_to_space", "x:f block_shape! crops!"},
    {"non_maximum_suppression",
     "boxes:f scores:f iou_threshold:f! score_threshold:f!#8 max_boxes! per_class_suppression!"},

    {"quantize dequantize", "input zero_point?! scale! axis?!"},
    {"quantize", "output_dtype!"},
    {"constexpr_affine_dequantize", "quantized_data! zero_point! scale! axis!"},
    {"constexpr_cast", "source_val! output_dtype!"},
    {"constexpr_blockwise_shift_scale", "data! scale! offset?!"},
    {"constexpr_sparse_blockwise_shift_scale", "data_mask! nonzero_data! scale! offset?!"},
    {"constexpr_lut_to_dense", "indices! lut! shape!#9 vector_axis?!@9"},
    {"constexpr_lut_to_sparse", "indices_mask! indices_nonzero_data! lut! vector_axis?!"},
    {"constexpr_sparse_to_dense", "nonzero_data! mask! shape!#9"},
};

constexpr int kMixedPrecisionSince = 8;

std::vector<ParameterRule> parse(std::string_view text, int version) {
  using Types = ParameterRule::Types;
  std::vector<ParameterRule> parameters;
  for (Scanner in(text); !in.at_end();) {
    ParameterRule rule{in.identifier()};
    if (in.accept(":")) rule.types = static_cast<Types>(1 + std::string_view("anfib").find(in.identifier()));
    rule.optional = in.accept("?");
    rule.constant = in.accept("!") && (!in.accept("<") || version < in.integer());
    if (in.accept("~") && version < kMixedPrecisionSince) rule.types = Types::floats;
    const bool begun = !in.accept("@") || version >= in.integer();
    const bool ended = in.accept("#") && version >= in.integer();
    if (begun && !ended) parameters.push_back(rule);
  }
  return parameters;
}

}  // namespace

std::vector<ParameterRule> signature_of(std::string_view op, int version) {
  static const auto by_op = [] {
    std::multimap<std::string_view, std::string_view> table;
    for (const auto& [ops, parameters] : kSignatures) {
      for (const std::string_view name : split(ops, " ")) table.emplace(name, parameters);
    }
    return table;
  }();
  std::vector<ParameterRule> signature;
  for (auto [row, end] = by_op.equal_range(op); row != end; ++row)
    std::ranges::copy(parse(row->second, version), std::back_inserter(signature));
  return signature;
}

}  // namespace transom::coreml
