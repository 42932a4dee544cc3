#include "driver/report/placement.h"

#include <algorithm>
#include <set>
#include <span>

#include "driver/report/html.h"
#include "driver/report/report.h"
#include "ir/location.h"
#include "support/error.h"
#include "support/text.h"

namespace transom {
namespace {

using Departure = Placement::Departure;

constexpr size_t kMostListed = 8;

std::string outcome_of(const Placement::Chip& chip) {
  if (chip.regions == 0) return "none of the work";
  return fmt::format("{} of the work, in {}", percent(chip.share),
                     chip.regions == 1 ? "1 region" : fmt::format("{} regions", chip.regions));
}

/// Neighbouring generations with the same outcome are named together.
std::string summary_of(const Placement& placement) {
  const std::vector<Placement::Chip>& chips = placement.chips;
  std::vector<std::string> parts;
  for (size_t first = 0, end = 0; first < chips.size(); first = end) {
    while (end < chips.size() && outcome_of(chips[end]) == outcome_of(chips[first])) ++end;
    const std::string names = chips[first].name + (end - first > 1 ? " to " + chips[end - 1].name : "");
    parts.push_back(outcome_of(chips[first]) + (end - first < chips.size() ? " on " + names : ""));
  }
  return join(parts, "; ");
}

std::string reason_of(const Departure& departure) {
  return departure.reason + (departure.chips.empty() ? "" : ", on " + departure.chips);
}

std::string lines_of(const Placement& placement, const std::string& heading) {
  std::string text = fmt::format("{}: {}\n", heading, summary_of(placement));
  const auto that_matter = static_cast<size_t>(std::ranges::count(placement.leaves, true, &Departure::matters));
  std::set<std::string> cures;
  for (const Departure& departure : std::span(placement.leaves).first(std::min(that_matter, kMostListed))) {
    const std::string place = Location{departure.op, "", departure.module, departure.line}.str();
    const std::string times = departure.count > 1 ? fmt::format("{} ops, first ", departure.count) : "";
    text += fmt::format("  {:4} {}{}\n", departure.rule, reason_of(departure),
                        departure.op.empty() ? "" : ": " + times + place);
    if (cures.insert(departure.cure).second) text += fmt::format("       {}\n", departure.cure);
  }
  if (that_matter > kMostListed) text += fmt::format("  and {} more places\n", that_matter - kMostListed);
  return text;
}

}  // namespace

std::string Placement::str() const { return placement_text({*this}); }

std::string placement_text(const std::vector<Placement>& placements) {
  std::string text;
  for (const Placement& placement : placements)
    text +=
        lines_of(placement, "Neural Engine, predicted" + (placements.size() > 1 ? " for " + placement.function : ""));
  return printable_lines(text);
}

std::string placement_html(const std::vector<Placement>& placements) {
  using namespace html;
  std::string html =
      paragraph("A prediction from published rules. The system decides on the device, and nothing ran on one.");
  for (const Placement& placement : placements) {
    html += paragraph(fmt::format("{}: {}. Of the work with weights, {} is in convolutions.", placement.function,
                                  summary_of(placement), percent(placement.convolution_share)));
    Rows costly;
    Rows harmless;
    for (const Departure& departure : placement.leaves) {
      Row row{departure.rule,   reason_of(departure),          departure.op,
              departure.module, file_and_line(departure.line), std::to_string(departure.count)};
      if (departure.matters) row.push_back(departure.cure);
      (departure.matters ? costly : harmless).push_back(std::move(row));
    }
    if (!costly.empty()) html += table({"Rule", "Why it leaves", "Op", "Module", "Source", "Ops", "Cure"}, costly);
    if (!harmless.empty()) {
      html += folded("Before the first layer and after the last", "these cost little",
                     table({"Rule", "Why it leaves", "Op", "Module", "Source", "Ops"}, harmless));
    }
  }
  return html;
}

}  // namespace transom
