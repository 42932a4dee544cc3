#include "formats/coreml/signatures.h"

#include <algorithm>
#include <map>

#include "base/scanner.h"
#include "base/text.h"

namespace transom::coreml {
namespace {

// ops: parameters. After a parameter's name come its marks:
//   :a :n :f :i :b   any type, numbers, floats, ints, bools
//   ?                optional
//   !                constant; !<8 only below specification version 8
//   @8               exists from version 8
//   ~                a float that shares the data's dtype below version 8
constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
    {"identity shape non_zero", "x:a"},
    {"abs sign", "x:n"},
    {"floor ceil sqrt exp sin cos tan asin acos atan sinh cosh tanh atanh erf relu silu sigmoid", "x:f"},
    {"log rsqrt", "x:f epsilon!~"},
    {"gelu", "x:f mode!"},
    {"leaky_relu elu", "x:f alpha!~"},
    {"sigmoid_hard", "x:f alpha!~ beta!~"},
    {"clip", "x:f alpha:f! beta:f!"},
    {"logical_not", "x:b"},
    {"logical_and logical_or logical_xor", "x:b y:b"},
    {"add sub mul real_div floor_div pow minimum maximum equal not_equal less less_equal", "x:n y:n"},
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
    {"scatter_along_axis", "data:n indices:i updates:n axis! mode! validate_indices!@8"},
    {"reduce_sum reduce_mean reduce_prod reduce_max reduce_min", "x:n axes?! keep_dims!"},
    {"reduce_argmax reduce_argmin", "x:n axis! keep_dims! output_dtype!@8"},
    {"cumsum", "x:n axis! exclusive! reverse!"},
    {"argsort", "x:n axis! ascending!"},
    {"topk", "x:n k! axis! ascending! sort!@7 return_indices!@7 output_indices_dtype!@8"},
    {"matmul", "x:n y:n transpose_x! transpose_y!"},
    {"linear", "x:n weight:n! bias:n!"},
    {"conv", "x:f weight:f bias:f?!<8 strides! pad_type! pad! dilations! groups!"},
    {"conv_transpose", "x:f weight:f!<8 bias:f?!<8 output_shape?! strides! pad_type! pad! dilations! groups!"},
    {"max_pool", "x:f kernel_sizes! strides! pad_type! pad! ceil_mode!"},
    {"avg_pool", "x:f kernel_sizes! strides! pad_type! pad! ceil_mode! exclude_padding_from_average!"},
    {"upsample_nearest_neighbor", "x:f scale_factor_height! scale_factor_width!"},
    {"upsample_bilinear", "x:f scale_factor_height! scale_factor_width! align_corners! half_pixel_centers?!@7"},
    {"batch_norm", "x:f mean!~ variance!~ gamma?!~ beta?!~ epsilon!~"},
    {"instance_norm", "x:f gamma?!~ beta?!~ epsilon!~"},
    {"layer_norm", "x:f axes! gamma?!~ beta?!~ epsilon!~"},
    {"softmax", "x:f axis!"},
    {"cond", "pred:b"},
    {"while_loop", "loop_vars"},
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
    if (!in.accept("@") || version >= in.integer()) parameters.push_back(rule);
  }
  return parameters;
}

}  // namespace

std::vector<ParameterRule> signature_of(std::string_view op, int version) {
  static const auto by_op = [] {
    std::map<std::string_view, std::string_view> table;
    for (const auto& [ops, parameters] : kSignatures) {
      for (const std::string_view name : split(ops, " ")) table[name] = parameters;
    }
    return table;
  }();
  const auto found = by_op.find(op);
  return parse(found == by_op.end() ? "" : found->second, version);
}

}  // namespace transom::coreml
