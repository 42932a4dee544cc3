#include "formats/coreml/rules/op_rules.h"

#include <algorithm>

#include "formats/coreml/names.h"
#include "formats/coreml/program/signatures.h"
#include "formats/coreml/rules/names.h"
#include "support/error.h"
#include "tensor/cast.h"
#include "tensor/half.h"

namespace transom::coreml {
namespace {

constexpr int64_t kLargestTexture = 16384;

bool is_float(MilDType dtype) { return dtype == MilDType::fp16 || dtype == MilDType::fp32; }

bool has_any(const Ints& values, bool (*predicate)(int64_t)) { return std::ranges::any_of(values, predicate); }
bool is_negative(int64_t value) { return value < 0; }
bool is_nonzero(int64_t value) { return value != 0; }

bool is_arithmetic(const Definition* value) {
  return value != nullptr && value->producer != nullptr &&
         std::ranges::count(kBinaryNames, value->producer->type, &BinaryName::name) > 0;
}

class OperationChecker {
 public:
  OperationChecker(std::string_view op, const Operands& operands, int version)
      : op_(op), operands_(operands), version_(version) {}

  std::vector<Violation> run() && {
    check_signature();
    check_unsafe_ops();
    check_ranks();
    check_windows();
    check_shapes();
    check_forms();
    if (op_ == "pad") check_pad();
    return std::move(found_);
  }

 private:
  void forbid(bool broken, int number, std::string_view message) {
    if (broken) found_.push_back({number, std::string(message)});
  }

  const Definition* operand(std::string_view name) const {
    const auto found = operands_.find(name);
    return found == operands_.end() ? nullptr : &found->second.front();
  }
  const Operation* constant(std::string_view name) const {
    return operand(name) != nullptr ? operand(name)->constant() : nullptr;
  }
  bool is_computed(std::string_view name) const {
    return operand(name) != nullptr &&
           (operand(name)->producer == nullptr || !operand(name)->producer->type.starts_with("const"));
  }
  // Empty unless the parameter is a constant.
  Ints integers(std::string_view name) const {
    return constant(name) != nullptr ? to_ints(constant(name)->value) : Ints();
  }
  std::string_view text(std::string_view name) const {
    return constant(name) != nullptr ? constant(name)->text : std::string_view();
  }
  Ints shape(std::string_view name) const { return operand(name) != nullptr ? operand(name)->type->shape : Ints(); }
  int64_t rank() const { return std::ssize(shape("x")); }
  bool holds(std::string_view name, MilDType dtype) const {
    return operand(name) != nullptr && operand(name)->type->dtype == dtype;
  }

  void check_signature() {
    using Types = ParameterRule::Types;
    const std::vector<ParameterRule> signature = signature_of(op_, version_);
    std::optional<MilDType> shared;
    for (const ParameterRule& parameter : signature) {
      forbid(operand(parameter.name) == nullptr && !parameter.optional, rule::kEveryParameterWritten,
             fmt::format("{} is not written", parameter.name));
      forbid(parameter.constant && is_computed(parameter.name),
             op_.starts_with("conv") ? rule::kConvolutionWeights : rule::kConstantParameters,
             fmt::format("{} is not a constant", parameter.name));
      if (operand(parameter.name) == nullptr || parameter.types == Types::unchecked) continue;
      for (const Definition& value : operands_.find(parameter.name)->second) {
        const MilDType dtype = value.type->dtype;
        forbid(parameter.types == Types::floats && !is_float(dtype), rule::kFloatsOnly,
               fmt::format("{} is not a float", parameter.name));
        forbid(parameter.types == Types::numbers && dtype == MilDType::boolean, rule::kNoBoolArithmetic,
               fmt::format("{} is bool", parameter.name));
        const bool wrong_kind = parameter.types == Types::bools
                                    ? dtype != MilDType::boolean
                                    : parameter.types == Types::ints && (is_float(dtype) || dtype == MilDType::boolean);
        const bool shares = parameter.types != Types::bools && parameter.types != Types::ints;
        if (shares && !shared) shared = dtype;
        forbid(wrong_kind || (shares && dtype != shared), rule::kOperandsOfOneType,
               fmt::format("{} has the wrong type", parameter.name));
        forbid(shares && std::ranges::count(value.type->shape, 0) > 0, rule::kNoEmptyTensor,
               fmt::format("{} is empty", parameter.name));
      }
    }
    for (const auto& entry : operands_) {
      const bool known = signature.empty() || std::ranges::count(signature, entry.first, &ParameterRule::name) > 0;
      forbid(!known, rule::kWellFormed, fmt::format("{} is not a parameter at this version", entry.first));
    }
  }

  void check_unsafe_ops() {
    forbid(op_ == "linear" && holds("x", MilDType::int32), rule::kNoIntegerLinear, "it fails to load for int32");
    forbid(op_ == "gather_nd" && is_computed("indices"), rule::kNoComputedGatherNd,
           "computed indices have given wrong slices");
    forbid(op_ == "mod", rule::kNoMod, "its sign depends on the backend");
    forbid(op_ == "real_div" && holds("x", MilDType::int32), rule::kNoIntegerRealDiv,
           "on int32 it does not give a true quotient");
    forbid(op_ == "round", rule::kNoRound, "its ties depend on the backend");
    forbid(op_ == "inverse" && constant("epsilon") == nullptr, rule::kNoHiddenEpsilon, "it adds an epsilon of 1e-4");
    forbid(op_ == "pow" && constant("x") != nullptr && to_doubles(constant("x")->value) == std::vector{2.0},
           rule::kNoPowerOfConstantTwo, "a constant base of 2 gives wrong results");
    forbid(op_ == "softplus" && holds("x", MilDType::fp16), rule::kNoHalfSoftplus,
           "it drops to 0 for large inputs on the Neural Engine");
    forbid(op_ == "reduce_log_sum_exp" && holds("x", MilDType::fp16), rule::kNoHalfLogSumExp,
           "it overflows on the Neural Engine");
    forbid(has_any(integers("indices"), is_negative), rule::kNoNegativeIndex, "an index is negative");
  }

  void check_ranks() {
    forbid(op_ == "linear" && rank() > 3, rule::kLayerRanks, "it takes ranks 1 to 3");
    forbid(op_ == "instance_norm" && rank() != 3 && rank() != 4, rule::kLayerRanks, "it takes ranks 3 and 4");
    forbid(op_ == "batch_norm" && rank() < 3, rule::kBatchNormLeastRank, "it needs rank 3 or more");
    forbid(op_ == "batch_norm" && rank() == 5, rule::kBatchNormMostRank, "rank 5 aborts outside the CPU");
    forbid(op_ == "prelu" && rank() < 3, rule::kPreluRank, "it needs rank 3 or more");
    forbid(op_.starts_with("reduce_arg") && rank() == 0, rule::kArgReductionRank, "it needs rank 1 or more");
    forbid((op_.starts_with("upsample_") || op_ == "resize_bilinear") && rank() < 3, rule::kResizeRank,
           "it needs rank 3 or more");
    forbid(op_ == "slice_update" && shape("update").empty(), rule::kUpdateRank, "the update has rank 0");
    if (op_ != "layer_norm") return;
    Ints axes = integers("axes");
    for (int64_t& axis : axes) axis += axis < 0 ? rank() : 0;
    forbid(
        axes.empty() || std::ranges::adjacent_find(axes, [](int64_t a, int64_t b) { return a != b - 1; }) != axes.end(),
        rule::kAdjacentNormAxes, "its axes are not adjacent and ascending");
  }

  void check_windows() {
    const Ints pads = integers("pad");
    bool symmetric = true;
    for (size_t i = 0; i + 1 < pads.size(); i += 2) symmetric = symmetric && pads[i] == pads[i + 1];
    const bool pools = op_.ends_with("_pool");
    forbid(
        op_ == "conv" && is_computed("weight") && has_any(integers("dilations"), [](int64_t step) { return step > 1; }),
        rule::kConvolutionWeights, "a computed weight is dilated");
    forbid(text("pad_type") == "same_lower" && (version_ == kIos15 || (pools && rank() == 3)),
           rule::kNoSameLowerPadding, "same_lower is refused or wrong here");
    forbid(pools && has_any(integers("ceil_mode"), is_nonzero) &&
               (rank() == 5 || !symmetric || text("pad_type") == "same"),
           rule::kCeilModeWindow, "ceil_mode is not allowed with this window");
    forbid(op_ == "conv_transpose" && !symmetric, rule::kEqualTransposedPadding,
           "unequal padding differs between backends");
    const auto too_large = [](int64_t size) { return size > kLargestTexture; };
    if (op_.starts_with("conv") && (has_any(shape("x"), too_large) || has_any(shape("weight"), too_large))) {
      found_.push_back({rule::kTextureSize,
                        "an operand has a size above 16384, which has failed to load on some devices",
                        Violation::Severity::advisory});
    }
  }

  void check_shapes() {
    forbid((op_ == "reshape" || op_ == "resize") && std::ranges::count(integers("shape"), 0) > 0,
           op_ == "resize" ? rule::kResizeSizes : rule::kReshapeSizes, "its shape has a 0");
    forbid(op_ == "reshape" && std::ranges::count(integers("shape"), -1) > 1, rule::kReshapeSizes,
           "its shape has more than one -1");
    forbid(has_any(integers("squeeze_mask"), is_nonzero), rule::kNoSqueezeMask,
           "squeeze_mask has been ignored on devices");
    for (const int64_t axis : op_ == "squeeze" ? integers("axes") : Ints()) {
      forbid(axis < -rank() || axis >= rank() || shape("x")[axis < 0 ? axis + rank() : axis] != 1,
             rule::kSqueezesSizeOne, "an axis is not of size 1");
    }
  }

  void check_forms() {
    const auto number = [&](std::string_view name) {
      const Operation* given = constant(name);
      return given != nullptr && given->value.size() == 1 ? std::optional(to_double(given->value)) : std::nullopt;
    };
    const auto varies = [&](int64_t axis) {
      return axis >= -rank() && axis < rank() && shape("x")[axis < 0 ? axis + rank() : axis] == kUnknown;
    };
    forbid(op_ == "clip" && version_ >= kIos17 && number("beta") && number("alpha") >= number("beta"),
           rule::kClipBoundsDiffer, "its lower bound is not below its upper one");
    forbid(op_.ends_with("_norm") && !op_.starts_with("reduce_") && holds("x", MilDType::fp16) &&
               number("epsilon") > 0 && number("epsilon") < Half::kSmallest / 2,
           rule::kEpsilonSurvivesHalf, "its epsilon rounds to 0 in float16");
    forbid(op_ == "expand_dims" && rank() == 0 && is_arithmetic(operand("x")), rule::kNoScalarArithmetic,
           "its operand is computed at rank 0, which a device makes rank 1");
    forbid((op_ == "layer_norm" || op_ == "instance_norm") && rank() == 5, rule::kNormMostRank,
           "rank 5 aborts on the GPU");
    forbid(op_ == "reduce_mean" && version_ == kIos15 && std::ranges::any_of(integers("axes"), varies),
           rule::kFlexibleMeanVersion, "a mean over flexible sizes does not load on iOS 15.4");
    forbid(holds("attn_mask", MilDType::boolean) && std::ranges::count(shape("attn_mask"), kUnknown) > 0,
           rule::kAttentionMask, "a bool mask of varying shape has failed to load");
    if (op_ == "resample" && text("padding_mode") == "constant" && text("sampling_mode") == "bilinear")
      found_.push_back({rule::kResamplePadding, "devices may differ on what constant padding gives near the edge",
                        Violation::Severity::advisory});
  }

  void check_pad() {
    forbid(is_computed("pad") && rank() > 1, rule::kConstantPadAmounts, "computed amounts fail above rank 1");
    const Ints amounts = integers("pad");
    const std::string_view mode = text("mode");
    forbid(std::ssize(amounts) > 2 * rank() || has_any(amounts, is_negative), rule::kPadAmounts,
           "the amounts are negative, or too many");
    for (int64_t i = 0; mode != "constant" && i < std::min<int64_t>(std::ssize(amounts), 2 * rank()); ++i) {
      const int64_t amount = amounts[amounts.size() - 1 - i];
      const int64_t size = shape("x")[rank() - 1 - i / 2];
      forbid(amount != 0 && i >= 4, rule::kPadsLastTwoAxes,
             fmt::format("{} padding acts before the last two axes", mode));
      forbid(size != kUnknown && amount > size - (mode == "reflect" ? 1 : 0), rule::kPadAmounts,
             fmt::format("{} padding of {} on an axis of {}", mode, amount, size));
    }
  }

  std::string_view op_;
  const Operands& operands_;
  int version_;
  std::vector<Violation> found_;
};

}  // namespace

std::vector<Violation> check_operation(std::string_view op, const Operands& operands, int version) {
  return OperationChecker(op, operands, version).run();
}

}  // namespace transom::coreml
