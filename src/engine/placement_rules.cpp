#include "engine/placement_rules.h"

#include <algorithm>

#include "engine/limits.h"
#include "support/error.h"
#include "support/text.h"

namespace transom::engine {
namespace {

constexpr Generation kGenerations[] = {
    {"M1", kLongestSide, kWidestKernel, false, false, 1e9},
    {"M2", kLongestSide, kWidestKernel, true, false, 1e9},
    {"M3", kLongestSide, kWidestKernel, true, true, 1e9},
    {"M4", kLongestAxis, 15, true, true, 2e9},
};
/// It was only measured on M3.
constexpr double kMostWeightBytesOfCoreAi = 2.5 * (1 << 30);
constexpr int64_t kLongestSearch = 2048;

bool is_any_of(const DeviceOp& op, std::string_view names) {
  return std::ranges::count(split(names, " "), op.type) > 0;
}

/// What a rule looks at. Its functions give the reason why the op leaves, or nothing.
struct Case {
  const DeviceOp& op;
  const DeviceProgram& program;
  const Generation& chip;

  /// The first reason that `reason_of` gives for a computed operand or a result.
  template <class F>
  std::string of_values(const F& reason_of) const {
    for (const std::vector<DeviceValue>* values : {&op.operands, &op.results}) {
      for (const DeviceValue& value : *values) {
        if (std::string reason = value.is_constant ? "" : reason_of(value); !reason.empty()) return reason;
      }
    }
    return "";
  }

  std::string missing_op() const {
    const bool is_missing =
        is_any_of(op,
                  "scatter scatter_nd scatter_along_axis non_zero one_hot mod reduce_prod logical_and logical_or "
                  "logical_xor lstm "
                  "gru rnn shape range_1d tan asin acos sinh cosh asinh acosh atanh while_loop cond gather_nd argsort "
                  "non_maximum_suppression custom_layer");
    return is_missing ? "it has no " + op.type : "";
  }

  std::string computed_reshape() const { return op.has_computed_shape ? "a reshape to a computed shape" : ""; }

  std::string single_precision() const {
    return of_values(
        [](const DeviceValue& x) { return is_inexact(x.dtype) && x.dtype != DType::f16 ? "float32" : ""; });
  }

  std::string integers() const {
    return of_values(
        [](const DeviceValue& x) { return is_integer(x.dtype) && byte_width(x.dtype) > 2 ? "integers" : ""; });
  }

  std::string flexible_size() const {
    return of_values([&](const DeviceValue& x) {
      const bool varies = std::ranges::any_of(x.shape, [](int64_t size) { return size < 0; });
      return varies && !program.has_enumerated_shapes ? "a size that varies" : "";
    });
  }

  std::string high_rank() const {
    const size_t most = is_any_of(op, "linear matmul") ? 4 : 5;
    return of_values([&](const DeviceValue& x) {
      if (std::ranges::count(x.shape, 0) > 0) return std::string("an empty tensor");
      return x.shape.size() > most ? fmt::format("rank {}", x.shape.size()) : "";
    });
  }

  std::string long_axis() const {
    return of_values([&](const DeviceValue& x) {
      for (size_t axis = 0; axis < x.shape.size(); ++axis) {
        const int64_t most = axis + 2 >= x.shape.size() ? chip.longest_side : kLongestAxis;
        if (x.shape[axis] > most) return fmt::format("an axis of {} is too long", x.shape[axis]);
      }
      return std::string();
    });
  }

  std::string unfit_kernel() const {
    if (!is_any_of(op, "conv conv_transpose") || op.operands.size() < 2) return "";
    const Ints& weight = op.operands[1].shape;
    if (weight.size() > 4) return "a convolution in three dimensions";
    if (weight.size() < 3 || op.operands[0].shape.empty()) return "";
    if (weight.back() > chip.widest_kernel) return fmt::format("a kernel that is {} wide", weight.back());
    if (weight.size() == 4 && weight[2] > kHighestKernel) return fmt::format("a kernel that is {} high", weight[2]);
    return !op.operands[1].is_constant && op.operands[0].shape[0] != 1 ? "a computed kernel on a batch" : "";
  }

  std::string long_search() const {
    if (!is_any_of(op, "reduce_argmax reduce_argmin") || op.operands.empty() || op.results.empty()) return "";
    const auto count = [](const DeviceValue& x) { return std::max(known_elements(x), 1.0); };
    const double length = count(op.operands[0]) / count(op.results[0]);
    return length > kLongestSearch ? fmt::format("a search among {:.0f} elements", length) : "";
  }

  std::string later_op() const {
    if (op.pads_leading_axis) return "padding of another axis than the last two";
    if (!chip.has_sine && is_any_of(op, "sin cos")) return "it has no " + op.type;
    const bool moves_freely =
        op.reflects ||
        is_any_of(op, "gather gather_along_axis resample crop_resize resize resize_bilinear resize_nearest_neighbor");
    return moves_freely && !chip.gathers_and_resizes ? "it has no " + (op.reflects ? "mirrored padding" : op.type) : "";
  }

  std::string weights_in_blocks() const {
    return std::ranges::any_of(op.operands, &DeviceValue::has_blocks) ? "blockwise quantized weights" : "";
  }
};

struct Rule {
  std::string_view name;
  std::string (Case::*reason)() const;
  std::string_view cure;
  bool is_usual_at_ends = false;
};

constexpr Rule kRules[] = {
    {"P3", &Case::computed_reshape, "Fix the input's shape, or let only one of its sizes vary."},
    {"P6", &Case::long_search, "Return the scores, and find the best in the app.", true},
    {"P7", &Case::missing_op, "Compute it before the first layer or after the last, or in the app.", true},
    {"P1", &Case::single_precision,
     "Convert in float16 with --for neural-engine, and keep no op in float32 that verification does not ask for.",
     true},
    {"P9", &Case::integers, "Compute it before the first layer, or pass its result in as a float16 input.", true},
    {"P3", &Case::flexible_size, "Give fixed or enumerated shapes, which --for neural-engine chooses by itself."},
    {"P2", &Case::high_rank, "Merge axes, so that a product has four at most and any other op five."},
    {"P4", &Case::long_axis,
     "Split the input into pieces of at most 16384, or convert with --for neural-engine, which splits the axis inside "
     "the model."},
    {"P5", &Case::unfit_kernel,
     "Use smaller kernels in two dimensions; --for neural-engine splits those that are too large."},
    {"P8", &Case::later_op, "Compute it before the first layer or after the last, or aim at a later chip.", true},
    {"P12", &Case::weights_in_blocks,
     "Compress with palettes or a scale for each channel, as --for neural-engine does with --weight-bits."},
};

}  // namespace

std::span<const Generation> generations() { return kGenerations; }

std::optional<Breach> find_breach(const DeviceOp& op, const DeviceProgram& program, const Generation& chip) {
  const Case subject{op, program, chip};
  for (const Rule& rule : kRules) {
    if (std::string reason = (subject.*rule.reason)(); !reason.empty())
      return Breach{rule.name, std::move(reason), rule.cure, rule.is_usual_at_ends};
  }
  return std::nullopt;
}

std::vector<Breach> find_breaches(const DeviceProgram& program, const Generation& chip) {
  std::vector<Breach> found;
  const auto bytes = static_cast<double>(program.weight_bytes);
  if (bytes > (program.is_core_ai ? kMostWeightBytesOfCoreAi : chip.most_weight_bytes)) {
    found.push_back({"P10", fmt::format("{:.1f} GB of weights in one function", bytes / 1e9),
                     "Compress the weights, or cut the model into parts with transom split."});
  }
  for (const auto& [name, shape] : program.state_shapes) {
    if (shape.empty() || shape.back() % kStateAlignment == 0) continue;
    found.push_back({"P11", fmt::format("the state \"{}\" is {} wide", printable(name), shape.back()),
                     "Pad the last axis of each state to a multiple of 32."});
    break;
  }
  return found;
}

}  // namespace transom::engine
