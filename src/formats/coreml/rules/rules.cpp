#include "formats/coreml/rules/rules.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "formats/coreml/rules/interface_rules.h"
#include "formats/coreml/rules/names.h"
#include "formats/coreml/rules/op_rules.h"
#include "support/error.h"
#include "support/text.h"

namespace transom::coreml {
namespace {

bool is_legal_name(const std::string& name) {
  const std::string plain = replace_all(name, "@", "_");
  return plain == to_identifier(plain) && name[0] != '@' && std::ranges::count(reserved_words(), name) == 0;
}

class Checker {
 public:
  explicit Checker(const MilModel& model) : model_(model) {}

  std::vector<Violation> run() && {
    if (model_.opset != opset_name(model_.version))
      report(rule::kWellFormed, "the opset \"{}\" does not belong to version {}", model_.opset, model_.version);
    check_block(model_.main);
    check_interface();
    check_states();
    return std::move(found_);
  }

 private:
  template <class... Args>
  void report(int number, fmt::format_string<const Args&...> format, const Args&... arguments) {
    found_.push_back({number, fmt::format(format, arguments...)});
  }

  void define(const Variable& variable, const Operation* producer) {
    const auto& [name, type] = variable;
    if (!is_legal_name(name) || !scope_.emplace(name, Definition{&type, producer}).second)
      report(rule::kWellFormed, "the name \"{}\" is illegal or taken", name);
    const bool is_constant = producer != nullptr && producer->type == "const";
    // Compressed weights are exempt from the rules on ranks and types.
    if (compressed_.contains(name)) return;
    if (type.rank() > kMostRank) report(rule::kRankLimit, "\"{}\" has rank {}", name, type.rank());
    // A constant without elements is also how an empty list of axes is written.
    if (std::ranges::count(type.shape, 0) > 0 && !is_constant) report(rule::kNoEmptyTensor, "\"{}\" is empty", name);
    const bool is_narrow = type.dtype == MilDType::int8 || type.dtype == MilDType::uint8 ||
                           type.dtype == MilDType::int16 || type.dtype == MilDType::uint16;
    const bool is_wide = type.dtype == MilDType::int64 || type.dtype == MilDType::fp64 || type.dtype == MilDType::bf16;
    const bool is_label = type.kind == MilKind::list || (producer != nullptr && producer->type == "classify");
    if ((is_wide && !is_label) || (is_narrow && !is_constant && model_.version < kIos17))
      report(rule::kInnerTypes, "\"{}\" is {}", name, dtype_of(type.dtype));
    if (is_constant && producer->value.byte_size() >= size_t{1} << 31)
      report(rule::kWeightSize, "\"{}\" has 2 GB or more", name);
  }

  void check_block(const Block& block) {
    for (const Operation& op : block.operations) {
      if (!op.type.starts_with("constexpr_")) continue;
      for (const auto& entry : op.inputs) compressed_.insert(entry.second.begin(), entry.second.end());
    }
    for (const Variable& input : block.inputs) define(input, nullptr);
    for (const Operation& op : block.operations) {
      Operands operands;
      bool complete = true;
      for (const auto& [parameter, names] : op.inputs) {
        complete = complete && !names.empty();
        for (const std::string& name : names) {
          used_.insert(name);
          complete = complete && scope_.contains(name);
          if (complete) operands[parameter].push_back(scope_.at(name));
        }
      }
      const std::string place = fmt::format("{} \"{}\"", op.type, op.outputs.empty() ? "" : op.outputs[0].name);
      if (!complete) report(rule::kWellFormed, "{} reads a value that is not in scope", place);
      for (Violation& violation :
           complete ? check_operation(op.type, operands, model_.version) : std::vector<Violation>()) {
        violation.message = fmt::format("{}: {}", place, violation.message);
        found_.push_back(std::move(violation));
      }
      for (const Block& inner : op.blocks) check_nested(inner);
      for (const Variable& output : op.outputs) define(output, &op);
    }
    for (const std::string& name : block.outputs) {
      if (!scope_.contains(name)) report(rule::kWellFormed, "the output \"{}\" is not defined", name);
    }
  }

  void check_nested(const Block& block) {
    check_block(block);
    for (const Variable& input : block.inputs) scope_.erase(input.name);
    for (const Operation& op : block.operations) {
      for (const Variable& output : op.outputs) scope_.erase(output.name);
    }
  }

  void check_interface() {
    std::multiset<std::string> inputs;
    for (const Variable& input : model_.main.inputs) {
      if (input.type.kind != MilKind::state) inputs.insert(input.name);
    }
    const std::multiset<std::string> outputs(model_.main.outputs.begin(), model_.main.outputs.end());
    const auto names_of = [](const std::vector<Feature>& features) {
      std::multiset<std::string> names;
      for (const Feature& feature : features) names.insert(feature.name);
      return names;
    };
    if (inputs != names_of(model_.inputs) || outputs != names_of(model_.outputs))
      report(rule::kWellFormed, "the description and the function name different features");
    if (outputs.empty() || (inputs.empty() && model_.version < kIos18))
      report(rule::kHasInputAndOutput, "the model has no input or no output");

    for (const Feature& input : model_.inputs) {
      if (!used_.contains(input.name)) report(rule::kEveryInputUsed, "nothing reads the input \"{}\"", input.name);
      if (scope_.contains(input.name)) check_input(input, *scope_.at(input.name).type);
    }
    std::ranges::move(check_flexible_inputs(model_), std::back_inserter(found_));
    for (const Feature& output : model_.outputs) {
      if (inputs.contains(output.name))
        report(rule::kInputIsNoOutput, "\"{}\" is both an input and an output", output.name);
      if (scope_.contains(output.name) && output.kind == FeatureKind::array)
        check_output(output, scope_.at(output.name), outputs.count(output.name));
    }
  }

  /// The function's writes of states.
  void check_states() {
    for (const Operation& op : model_.main.operations) {
      const auto data = op.inputs.find("data");
      if (op.type != "write_state" || data == op.inputs.end() || data->second.empty()) continue;
      const std::string& name = data->second[0];
      const Operation* producer = scope_.contains(name) ? scope_.at(name).producer : nullptr;
      if (std::ranges::count(model_.main.outputs, name) > 0)
        report(rule::kStateIsNoOutput, "the output \"{}\" is also written to a state", name);
      if (producer == nullptr) continue;
      if (producer->type == "const")
        report(rule::kStateFromNoConstant, "a state is written from the constant \"{}\"", name);
      const auto is_write = [](const Operation& between) { return between.type == "write_state"; };
      if (producer->type == "slice_update" && producer < &op && !std::all_of(producer + 1, &op, is_write))
        found_.push_back({rule::kStateUpdatedInPlace,
                          fmt::format("\"{}\" is not written to its state at once, so that is copied", name),
                          Violation::Severity::advisory});
    }
  }

  void check_boundary_dtype(const Feature& feature, MilDType held) {
    const int since = feature.dtype == DType::f16 ? kIos16 : feature.dtype == DType::i8 ? kIos26 : kIos15;
    const bool agrees = held == (feature.dtype == DType::i8 ? MilDType::int8 : storage_of(feature.dtype)) &&
                        feature.dtype != DType::f64;
    if (!agrees || model_.version < since)
      report(rule::kBoundaryTypes, "\"{}\" cannot cross the boundary as {}", feature.name, feature.dtype);
  }

  void check_input(const Feature& input, const MilType& type) {
    check_boundary_dtype(input, type.dtype);
    if (input.shape.empty() || type.rank() == 0)
      return report(rule::kNoScalarInput, "the input \"{}\" has rank 0", input.name);
    if (input.shape.size() != type.shape.size() ||
        (!input.ranges.empty() && input.ranges.size() != type.shape.size())) {
      return report(rule::kWellFormed, "the input \"{}\" is described with another rank", input.name);
    }
    for (size_t axis = 0; axis < type.shape.size(); ++axis) {
      const int64_t usual = input.shape[axis];
      const SizeRange range = input.ranges.empty() ? SizeRange{usual, usual} : input.ranges[axis];
      if (usual < range.lowest || usual > range.highest)
        report(rule::kFiniteRanges, "axis {} of \"{}\" has no finite range around its default", axis, input.name);
      if (type.shape[axis] != kUnknown && (range.lowest != type.shape[axis] || range.highest != type.shape[axis])) {
        report(rule::kWellFormed, "axis {} of \"{}\" is described with sizes that the function does not take", axis,
               input.name);
      }
    }
  }

  void check_output(const Feature& output, const Definition& definition, size_t times_listed) {
    check_boundary_dtype(output, definition.type->dtype);
    if (definition.type->rank() == 0) report(rule::kNoScalarOutput, "the output \"{}\" has rank 0", output.name);
    if (times_listed > 1 || definition.constant() != nullptr)
      report(rule::kOutputHasOwnOp, "the output \"{}\" has no op of its own", output.name);
    if (!output.shape.empty() && output.ranges.empty() && definition.type->rank() > 0 &&
        output.shape != definition.type->shape) {
      report(rule::kDeclaredOutputShape, "the output \"{}\" is described as [{}], which it is not always", output.name,
             join(output.shape));
    }
  }

  const MilModel& model_;
  std::unordered_map<std::string, Definition> scope_;
  std::set<std::string> used_;
  std::set<std::string> compressed_;
  std::vector<Violation> found_;
};

}  // namespace

std::vector<Violation> check_rules(const MilModel& model) { return Checker(model).run(); }

}  // namespace transom::coreml
