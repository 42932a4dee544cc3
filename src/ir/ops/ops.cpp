#include "ir/ops/ops.h"

#include "ir/ops/training.h"

namespace transom {
namespace {

template <class... T>
constexpr const OpDefinition* kDefinitions[] = {&definition_of<T>...};

template <class... T>
bool is_any_of(const Op& op) {
  return (... || (op.as<T>() != nullptr));
}

}  // namespace

std::span<const OpDefinition* const> all_ops() {
  return kDefinitions<Constant, Sizes, Iota, Item, Random, Unary, Binary, Select, Cast, Activation, Reshape, Transpose,
                      Expand, Slice, SliceUpdate, Concat, Pad, Flip, PixelShuffle, PixelUnshuffle, Gather, GatherAlong,
                      ScatterAlong, NonZero, Reduce, ArgExtreme, CumSum, ArgSort, MatMul, Linear, Attention, Conv,
                      ConvTranspose, Pool, Upsample, ResizeLinear, GridSample, BatchNorm, LayerNorm, RmsNorm,
                      VectorNorm, InstanceNorm, Softmax, FakeQuantize, FakeQuantizeDynamic, Recurrent, Fft,
                      NonMaxSuppression, If, While, Detach, Watch, Uniform, BatchMoments, ConvWeightGradient,
                      PoolGradient>;
}

std::vector<Op> all_named_ops() {
  std::vector<Op> ops;
  for (const OpDefinition* definition : all_ops()) {
    ops.emplace_back(*definition);
    if (!definition->name.ends_with('*')) continue;
    const size_t variants = std::get<EnumField>(ops.back().fields()[0]).names.size();
    for (size_t variant = 1; variant < variants; ++variant) {
      *std::get<EnumField>(ops.emplace_back(*definition).fields()[0]).value = static_cast<uint8_t>(variant);
    }
  }
  return ops;
}

bool is_data_operand(const Op& op, size_t index) {
  if (is_any_of<Select, If>(op)) return index != 0;
  return index != 1 || !is_any_of<Gather, GatherAlong, ScatterAlong, NonMaxSuppression>(op);
}

bool is_elementwise(const Op& op) { return is_any_of<Unary, Binary, Select, Cast, Activation, FakeQuantize>(op); }

bool only_moves_data(const Op& op) {
  if (const auto* scatter = op.as<ScatterAlong>()) return scatter->mode == ScatterMode::update;
  return is_any_of<Select, Reshape, Transpose, Expand, Slice, SliceUpdate, Concat, Pad, Flip, PixelShuffle,
                   PixelUnshuffle, Gather, GatherAlong>(op);
}

}  // namespace transom
