// Regions are counted along the paths of the program. A count is odd while a path is on the engine and even while it is
// off. It goes up at the first product on the engine, and at the next op that leaves.

#include "engine/placement.h"

#include <algorithm>
#include <map>

#include "engine/placement_rules.h"
#include "support/error.h"
#include "support/text.h"

namespace transom::engine {
namespace {

double multiply_adds(const DeviceOp& op) {
  return op.results.empty() ? 0 : static_cast<double>(op.terms) * known_elements(op.results[0]);
}

double convolution_share(const DeviceProgram& program) {
  double weighted = 0;
  double convolved = 0;
  for (const DeviceOp& op : program.ops) {
    if (op.operands.size() < 2 || (!op.operands[0].is_constant && !op.operands[1].is_constant)) continue;
    weighted += multiply_adds(op);
    if (op.type.starts_with("conv") && op.operands[0].shape.size() == 4) convolved += multiply_adds(op);
  }
  return weighted > 0 ? convolved / weighted : 0;
}

/// Where an op lies among the products.
struct Position {
  bool follows = false;
  bool precedes = false;
};

std::vector<Position> find_positions(const DeviceProgram& program) {
  const std::vector<DeviceOp>& ops = program.ops;
  std::vector<Position> positions(ops.size());
  for (size_t i = 0; i < ops.size(); ++i) {
    // An outer product, as of positions and frequencies, is no layer.
    positions[i] = {ops[i].terms > 1, ops[i].terms > 1};
    for (const DeviceValue& operand : ops[i].operands)
      positions[i].follows |= operand.producer >= 0 && positions[operand.producer].follows;
  }
  for (size_t i = ops.size(); i-- > 0;) {
    for (const DeviceValue& operand : ops[i].operands) {
      if (operand.producer >= 0) positions[operand.producer].precedes |= positions[i].precedes;
    }
  }
  return positions;
}

/// "layers.*.norm"
std::string without_numbers(const std::string& module) {
  std::vector<std::string> parts;
  for (const std::string_view part : split(module, "."))
    parts.emplace_back(!part.empty() && part.find_first_not_of("0123456789") == std::string_view::npos ? "*" : part);
  return join(parts, ".");
}

class Predictor {
 public:
  explicit Predictor(const DeviceProgram& program)
      : program_(program),
        positions_(find_positions(program)),
        has_layers_(std::ranges::any_of(positions_, &Position::follows)) {}

  Placement::Chip place_on(const Generation& chip) {
    const std::vector<Breach> of_whole = find_breaches(program_, chip);
    for (const Breach& breach : of_whole) note(breach, {}, true, chip);
    std::vector<int> crossings;
    double total = 0;
    double staying = 0;
    for (const DeviceOp& op : program_.ops) {
      int before = 0;
      for (const DeviceValue& operand : op.operands)
        before = std::max(before, operand.producer >= 0 ? crossings[operand.producer] : 0);
      const std::optional<Breach> breach = find_breach(op, program_, chip);
      // A model without layers is weighed by its ops.
      const double work = has_layers_ ? multiply_adds(op) : converts_at_boundary(op) ? 0 : 1;
      // A cast only marks where the ops that leave begin and end.
      if (breach && (op.type != "cast" || breach->rule != "P1") && !converts_at_boundary(op))
        note(*breach, op.place, matters(*breach, crossings.size()), chip);
      crossings.push_back(breach ? before + before % 2 : before | (work > 0 && op.terms != 1 ? 1 : 0));
      total += work;
      staying += breach ? 0 : work;
    }
    if (!of_whole.empty() || total == 0) return {std::string(chip.name)};
    return {std::string(chip.name), (std::ranges::max(crossings) + 1) / 2, staying / total};
  }

  std::vector<Placement::Departure> departures() && {
    std::vector<Placement::Departure> all;
    for (auto& [departure, first, last] : found_) {
      const bool is_everywhere = first == &generations().front() && last == &generations().back();
      if (!is_everywhere)
        departure.chips = first == last ? std::string(first->name) : fmt::format("{} to {}", first->name, last->name);
      all.push_back(std::move(departure));
    }
    std::ranges::stable_partition(all, &Placement::Departure::matters);
    return all;
  }

 private:
  struct Found {
    Placement::Departure departure;
    const Generation* first;
    const Generation* last;
  };

  /// Every float16 model with float32 inputs and outputs has such casts.
  bool converts_at_boundary(const DeviceOp& op) const {
    const Position& position = positions_[&op - program_.ops.data()];
    return op.type == "cast" && !(position.follows && position.precedes);
  }

  bool matters(const Breach& breach, size_t index) const {
    const auto [follows, precedes] = positions_[index];
    // A long axis only fails to load if it goes into the engine.
    const bool is_harmless = breach.is_usual_at_ends || (breach.rule == "P4" && follows);
    return !has_layers_ || (follows && precedes) || !is_harmless;
  }

  void note(const Breach& breach, const Location& place, bool matters, const Generation& chip) {
    const std::string module = without_numbers(place.module);
    const auto [entry, is_new] = positions_of_found_.try_emplace({breach.reason, module, matters}, found_.size());
    if (is_new) {
      const std::string op =
          place.module.empty() && !place.node.empty() ? Location{place.op, place.node}.str() : place.op;
      found_.push_back({{std::string(breach.rule), breach.reason, std::string(breach.cure), "", 0, matters,
                         printable(op), printable(place.module), printable(place.line)},
                        &chip});
    }
    Found& found = found_[entry->second];
    found.last = &chip;
    if (found.first != &chip) return;
    ++found.departure.count;
    if (found.departure.module != printable(place.module)) found.departure.module = printable(module);
  }

  const DeviceProgram& program_;
  std::vector<Position> positions_;
  bool has_layers_;
  std::vector<Found> found_;
  std::map<std::tuple<std::string, std::string, bool>, size_t> positions_of_found_;
};

}  // namespace

Placement predict_placement(const std::string& function, const DeviceProgram& program) {
  Placement placement{.function = function, .convolution_share = convolution_share(program)};
  Predictor predictor(program);
  for (const Generation& chip : generations()) placement.chips.push_back(predictor.place_on(chip));
  placement.leaves = std::move(predictor).departures();
  return placement;
}

}  // namespace transom::engine
