#include "driver/report/report.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "driver/report/module_groups.h"
#include "driver/report/placement.h"
#include "support/error.h"

namespace transom {
namespace {

using Outcome = Check::Outcome;

constexpr size_t kMostListed = 12;
constexpr size_t kMostFailuresListed = 3;

std::string line_of(const Check& check) {
  const std::string where = check.sizes.empty() ? check.kind : fmt::format("{} ({})", check.kind, check.sizes);
  if (check.outcome == Outcome::not_run) return fmt::format("  not run  {}: {}\n", where, check.detail);
  const std::string figures = fmt::format("{}: error {:.2g}, limit {:.2g}, on {}, against {}", where, check.error,
                                          check.tolerance, check.samples, check.reference);
  if (check.outcome == Outcome::passed) return fmt::format("  passed   {}\n", figures);
  return fmt::format("  FAILED   {}\n{}", figures,
                     check.detail.empty() ? "" : fmt::format("           {}\n", check.detail));
}

/// Failures come first, and a long list is cut short.
std::string lines_of(const std::vector<Check>& checks) {
  std::string text;
  for (const Outcome outcome : {Outcome::failed, Outcome::not_run, Outcome::passed}) {
    const size_t most = outcome == Outcome::passed ? kMostListed : kMostFailuresListed;
    size_t count = 0;
    double worst_unlisted = 0;
    for (const Check& check : checks) {
      if (check.outcome != outcome) continue;
      if (++count <= most) {
        text += line_of(check);
      } else {
        worst_unlisted = std::max(worst_unlisted, check.error);
      }
    }
    if (count <= most) continue;
    text += fmt::format("           and {} more{}\n", count - most,
                        outcome == Outcome::not_run ? "" : fmt::format(", with errors up to {:.2g}", worst_unlisted));
  }
  return text;
}

/// A few ops are named one by one.
std::string lines_of(const std::vector<KeptOp>& kept) {
  const std::vector<ModuleGroup> groups = group_by_module(kept);
  std::string text;
  for (const ModuleGroup& group : std::span(groups).first(std::min(kMostListed, groups.size()))) {
    if (kept.size() > kMostListed) {
      text += fmt::format("  {}: {} ({}), for {}\n", group.name,
                          group.ops.size() == 1 ? "1 op" : fmt::format("{} ops", group.ops.size()), group.op_names(),
                          group.reasons());
      continue;
    }
    text += fmt::format("  {}:\n", group.name);
    for (const KeptOp* op : group.ops) text += fmt::format("    {:10}  {}\n", op->reason, op->place);
  }
  if (groups.size() > kMostListed) text += fmt::format("  and {} more modules\n", groups.size() - kMostListed);
  return text;
}

}  // namespace

std::string percent(double share) {
  const double tenths = std::floor(1000 * share);
  return tenths > 990 && share < 1 ? fmt::format("{:.1f}%", tenths / 10)
                                   : fmt::format("{:.0f}%", std::floor(tenths / 10));
}

std::string file_and_line(std::string_view line) { return std::string(line.substr(line.rfind('/') + 1)); }

std::string in_words(const HalfShare& share) {
  return fmt::format("{} of the weights and {} of the ops are float16", percent(share.weights), percent(share.ops));
}

std::string in_units(uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  return size >= 1e6   ? fmt::format("{:.1f} MB", size / 1e6)
         : size >= 1e3 ? fmt::format("{:.1f} kB", size / 1e3)
                       : fmt::format("{} B", bytes);
}

std::optional<double> translation_error(const Report& report) {
  std::optional<double> largest;
  for (const Check& check : report.checks) largest = std::max(largest, check.translation_error);
  return largest;
}

bool Report::verified() const {
  const auto count = [&](Outcome outcome) { return std::ranges::count(checks, outcome, &Check::outcome); };
  return count(Outcome::passed) > 0 && count(Outcome::failed) == 0;
}

std::string Report::str() const {
  std::string text;
  for (const std::string& warning : warnings) text += fmt::format("Note: {}\n", printable(warning));
  for (const std::string& condition : conditions)
    text += fmt::format("Condition: {}, or the model fails.\n", condition);
  if (!target.empty())
    text += fmt::format("Target: {}{}\n", target,
                        chose_oldest_target ? " (the oldest version that can hold this model)" : "");
  if (float16) text += fmt::format("Precision: {}\n", in_words(*float16));
  if (device_rules_checked) text += "Device rules: checked on the file; nothing ran on a device\n";
  if (const std::optional<double> error = translation_error(*this))
    text += fmt::format("Translation: error up to {:.2g}, before narrowing to fp16\n", *error);
  text += checks.empty() ? "Not verified\n" : "Checks, by running the file:\n" + lines_of(checks);
  if (!kept_in_fp32.empty()) text += "Kept in fp32:\n" + lines_of(kept_in_fp32);
  text += placement_text(placements);
  if (compression) text += "Then compressed:\n" + compression->str();
  return printable_lines(text);
}

}  // namespace transom
