#include "driver/ports.h"

namespace transom {
namespace {

using Lines = std::vector<std::string>;

std::string section(std::string_view title, const Lines& lines) {
  return lines.empty() ? "" : fmt::format("{}:{}\n", title, TextBlock::of(lines));
}

Lines lines_of(const std::vector<Port>& ports) {
  Lines lines;
  for (const Port& port : ports) lines.push_back(line_of(port));
  return lines;
}

Lines lines_of(const std::vector<SizeSpec>& sizes) {
  Lines lines;
  for (const auto& [name, lowest, highest, usual] : sizes) {
    lines.push_back(fmt::format("{}: {}{}", name, Range{lowest, highest.value_or(Range::kUnbounded)},
                                usual ? fmt::format(", by default {}", *usual) : ""));
  }
  return lines;
}

}  // namespace

std::string Inspection::str() const {
  Lines op_lines;
  for (const auto& [name, count] : op_counts) op_lines.push_back(fmt::format("{:>5}  {}", count, name));
  std::string text = fmt::format("Format: {}\n", format) +
                     section("Functions", functions.size() > 1 ? functions : Lines()) +
                     section("Inputs", lines_of(inputs)) + section("Outputs", lines_of(outputs)) +
                     section("Sizes", lines_of(sizes)) + section("Guards", guards) + section("Ops", op_lines) +
                     fmt::format("Weights: {:.2f} MB\n", static_cast<double>(weight_bytes) / 1e6);
  for (const Target& target : targets) {
    text += target.blockers.empty() ? fmt::format("{}: nothing blocks it\n", target.name)
                                    : section(fmt::format("{} is blocked by", target.name), target.blockers);
  }
  if (placement) text += placement->str();
  return printable_lines(text + section("Broken device rules", broken_rules) + section("Notes", warnings) + graph);
}

}  // namespace transom
