#include "formats/coreai/rules.h"

#include <algorithm>
#include <map>

#include "tensor/cast.h"
#include "weights/encoding.h"

namespace transom::coreai {
namespace {

using Severity = Violation::Severity;

namespace rule {
constexpr int kLocations = 1, kNoCastThereAndBack = 3, kNoControlFlow = 4, kNoEmptyResult = 5, kRounding = 6,
              kNoIntegerFloorDivide = 7, kFloatMasks = 8, kOneWrite = 9, kFixedWritePosition = 10, kFixedState = 11,
              kAttentionIsComposite = 12, kSoftmaxInAttention = 13, kBroadcastingProduct = 14, kMultiplyInstead = 15,
              kQuantizedBlocks = 16, kDistinctPalettes = 17;
}

/// Keeps the first place and the count of each fault.
class Findings {
 public:
  void add(int rule, Severity severity, std::string_view fault, const std::string& place) {
    ++found_.try_emplace({rule, fault}, Found{severity, place}).first->second.count;
  }

  std::vector<Violation> violations() const {
    std::vector<Violation> all;
    for (const auto& [key, found] : found_) {
      const std::string times = found.count > 1 ? fmt::format("{} times, first ", found.count) : "";
      all.push_back({key.first, fmt::format("{} ({}{})", key.second, times, found.place), found.severity});
    }
    return all;
  }

 private:
  struct Found {
    Severity severity;
    std::string place;
    int count = 0;
  };

  std::map<std::pair<int, std::string_view>, Found> found_;
};

std::string_view without_broadcasting(std::string_view name) {
  constexpr std::string_view kPrefix = "broadcasting_";
  return name.starts_with(kPrefix) ? name.substr(kPrefix.size()) : name;
}

/// Checks one function, but not the decompositions in it, which no device is known to run.
class FunctionChecker {
 public:
  FunctionChecker(const Function& function, Findings& findings)
      : function_(function), findings_(findings), facts_(function.types.size()) {}

  void check() {
    for (const ValueId argument : function_.body.arguments) {
      facts_[argument].is_from_data = true;
      const ValueType& input = function_.types[argument];
      if (input.kind == ValueType::Kind::handle && !input.is_fixed())
        add(rule::kFixedState, Severity::advisory, "a state of flexible size has given wrong results on an iPhone");
    }
    for (const ValueType& output : function_.output_types) {
      if (std::ranges::count(output.shape, 0) > 0)
        add(rule::kNoEmptyResult, Severity::fatal, "an empty output aborts a device");
    }
    if (is_attention() && function_.body.arguments.size() >= 3 &&
        last_size(function_.body.arguments[0]) != last_size(function_.body.arguments[2]))
      add(rule::kAttentionIsComposite, Severity::fatal, "the queries and values of an attention differ in width");
    check_block(function_.body);
    for (const Operation* round : rounds_) {
      if (!facts_[round->results[0]].is_corrected)
        add(rule::kRounding, Severity::advisory, "the GPU rounds ties away from zero", round);
    }
  }

 private:
  struct Facts {
    const Operation* producer = nullptr;
    /// Whether it depends on the values of inputs, and not only on their shapes.
    bool is_from_data = false;
    bool is_from_state = false;
    bool is_integer_comparison = false;
    /// Of a rounded value: whether it is set against what was rounded.
    bool is_corrected = false;
    int write_count = 0;
  };

  void add(int number, Severity severity, std::string_view fault, const Operation* op = nullptr) {
    const std::string label = op == nullptr || op->label.empty() ? "" : fmt::format(" \"{}\"", op->label);
    findings_.add(
        number, severity, fault,
        fmt::format("{}{}in {}", op != nullptr ? op->name + label : "", op != nullptr ? " " : "", function_.name));
  }

  bool is_attention() const {
    return function_.composite && function_.composite->name == "scaled_dot_product_attention";
  }
  const ValueType& type(ValueId value) const { return function_.types[value]; }
  DType dtype(ValueId value) const { return traits_of(type(value).element).dtype; }
  int64_t last_size(ValueId value) const { return type(value).shape.empty() ? 1 : type(value).shape.back(); }

  /// The op that gives the value, if it has this name and an operand.
  const Operation* made_by(ValueId value, std::string_view name) const {
    const Operation* op = facts_[value].producer;
    return op != nullptr && without_broadcasting(op->name) == name && (name == "constant" || !op->operands.empty())
               ? op
               : nullptr;
  }

  bool is_number(ValueId value, double number) const {
    const Operation* constant = made_by(value, "constant");
    return constant != nullptr && constant->data.elements.size() == 1 && to_double(constant->data.elements) == number;
  }

  void check_block(const Block& block) {
    for (const Operation& op : block.operations) {
      learn(op);
      if (is_control_flow(op.name)) {
        add(rule::kNoControlFlow, Severity::keeps_off_devices,
            "this model does not run on a device, only in Apple's interpreter, since it has a branch or a loop", &op);
        for (const Block& inner : op.regions) check_block(inner);
      }
      if (!op.results.empty() && !op.operands.empty()) check_operation(op, without_broadcasting(op.name));
    }
  }

  void learn(const Operation& op) {
    const std::string_view name = without_broadcasting(op.name);
    const auto any_operand = [&](bool Facts::*fact) {
      return std::ranges::any_of(op.operands, [&](ValueId operand) { return facts_[operand].*fact; });
    };
    const bool compares = name == "greater" || name == "equal" || name == "not_equal";
    const bool keeps_first = name == "slice" || name == "slice_update" || name == "reshape" || name == "cast";
    for (const ValueId result : op.results) {
      Facts& facts = facts_[result];
      facts.producer = &op;
      facts.is_from_data = name != "get_shape" && any_operand(&Facts::is_from_data);
      if (op.operands.empty()) continue;
      facts.is_from_state = name == "read_handle" || (keeps_first && facts_[op.operands[0]].is_from_state);
      facts.is_integer_comparison =
          dtype(result) == DType::boolean &&
          (compares ? is_integer(dtype(op.operands[0])) : any_operand(&Facts::is_integer_comparison));
    }
    for (const ValueId operand : op.operands) {
      const Operation* round = made_by(operand, "round");
      if (round != nullptr && std::ranges::count(op.operands, round->operands[0]) > 0)
        facts_[operand].is_corrected = true;
    }
  }

  void check_operation(const Operation& op, std::string_view name) {
    const ValueId x = op.operands[0];
    if (name == "cast") check_cast(op, x, op.results[0]);
    if (name == "round") {
      // Half of a tie is no tie.
      const Operation* product = made_by(x, "mul");
      if (product == nullptr || !is_number(product->operands.back(), 0.5)) rounds_.push_back(&op);
    }
    if (name == "split" &&
        std::ranges::any_of(op.results, [&](ValueId part) { return std::ranges::count(type(part).shape, 0) > 0; }))
      add(rule::kNoEmptyResult, Severity::fatal, "an empty part of a split aborts a device", &op);
    if (name == "write_handle" && ++facts_[x].write_count > 1)
      add(rule::kOneWrite, Severity::fatal, "the GPU drops a second write to a state", &op);
    if (op.operands.size() < 2) return;

    const ValueId y = op.operands[1];
    if (name == "floor_divide" && is_integer(dtype(x)))
      add(rule::kNoIntegerFloorDivide, Severity::fatal, "floor_divide has truncated integers", &op);
    if (name == "floor_divide" && is_number(y, 1))
      add(rule::kRounding, Severity::fatal, "floor_divide by 1 does nothing on the GPU", &op);
    if (name == "divide" && dtype(x) == DType::f16 && made_by(y, "constant") != nullptr)
      add(rule::kMultiplyInstead, Severity::fatal, "the Neural Engine divides wrongly by a constant", &op);
    const bool writes_part = name == "slice_update" || name == "scatter_along_axis" || name == "scatter_nd";
    if (writes_part && facts_[x].is_from_state && facts_[y].is_from_data)
      add(rule::kFixedWritePosition, Severity::advisory,
          "writing a state at a position computed from data has crashed a device", &op);
    if (name == "batch_matmul") check_product(op, x);
    if (name == "blockwise_shift_scale") check_quantized(op, type(x), type(y));
    if (name == "lut_to_dense") check_palettes(op, y);
  }

  void check_cast(const Operation& op, ValueId from, ValueId to) {
    if (is_float(dtype(to)) && facts_[from].is_integer_comparison)
      add(rule::kFloatMasks, Severity::fatal,
          "a comparison of integers that is cast to floats has corrupted other tensors", &op);
    const Operation* earlier = made_by(from, "cast");
    const bool crosses =
        (is_float(dtype(to)) && is_integer(dtype(from))) || (is_integer(dtype(to)) && is_float(dtype(from)));
    if (earlier != nullptr && crosses && kind_of(dtype(earlier->operands[0])) == kind_of(dtype(to)))
      add(rule::kNoCastThereAndBack, Severity::fatal, "the loader deletes a cast between floats and integers and back",
          &op);
  }

  void check_product(const Operation& op, ValueId left) {
    if (op.name == "batch_matmul")
      add(rule::kBroadcastingProduct, Severity::fatal, "the primitive batch_matmul can leave the Neural Engine", &op);
    if (dtype(left) == DType::f16 && last_size(left) == 1)
      add(rule::kMultiplyInstead, Severity::fatal, "the Neural Engine gets a product with an inner size of 1 wrong",
          &op);
    const Operation* softmax = made_by(left, "softmax");
    if (softmax == nullptr || is_attention()) return;
    ValueId scores = softmax->operands[0];
    for (const std::string_view step : {"add", "mul", "divide"}) {
      if (const Operation* between = made_by(scores, step)) scores = between->operands[0];
    }
    if (made_by(scores, "batch_matmul") == nullptr) return;
    add(rule::kAttentionIsComposite, Severity::advisory,
        "an attention that is not a composite has crashed the GPU's compiler", &op);
    if (dtype(left) == DType::f16)
      add(rule::kSoftmaxInAttention, Severity::advisory,
          "a plain softmax in an attention has failed on the Neural Engine", softmax);
  }

  void check_quantized(const Operation& op, const ValueType& data, const ValueType& scale) {
    constexpr int64_t kSafeBlock = 32;
    if (!data.is_fixed() || !scale.is_fixed() || data.rank() != scale.rank() || element_count(scale.shape) <= 1) return;
    const bool is_per_channel = compression::channel_axis(data.shape, scale.shape).has_value();
    const int bits = traits_of(data.element).bits;
    if (bits == 8 && is_per_channel && element_count(data.shape) > kSafeBlock * element_count(scale.shape))
      add(rule::kQuantizedBlocks, Severity::advisory, "int8 with one scale for each channel has been wrong on the GPU",
          &op);
    if (bits == 4 && !is_per_channel)
      add(rule::kQuantizedBlocks, Severity::advisory, "int4 in blocks leaves the Neural Engine, and palettes do not",
          &op);
  }

  void check_palettes(const Operation& op, ValueId tables) {
    const Operation* constant = made_by(tables, "constant");
    const Ints& shape = type(tables).shape;
    if (constant == nullptr || constant->data.is_splat || shape.size() < 2) return;
    const std::string_view bytes = bytes_of(constant->data.elements);
    const size_t length = shape.back() * shape[shape.size() - 2] * byte_width(constant->data.elements.dtype());
    for (size_t next = length; next < bytes.size(); next += length) {
      if (bytes.substr(next - length, length) != bytes.substr(next, length)) continue;
      return add(rule::kDistinctPalettes, Severity::advisory,
                 "equal neighbouring palettes fail the Neural Engine's compiler", &op);
    }
  }

  const Function& function_;
  Findings& findings_;
  /// By `ValueId`.
  std::vector<Facts> facts_;
  std::vector<const Operation*> rounds_;
};

}  // namespace

std::vector<Violation> check_rules(const Asset& asset) {
  Findings findings;
  if (!asset.has_proper_locations)
    findings.add(rule::kLocations, Severity::fatal, "a location that is not Core AI's own aborts the loader",
                 "in the asset");
  for (const Function& function : asset.functions) FunctionChecker(function, findings).check();
  return findings.violations();
}

}  // namespace transom::coreai
