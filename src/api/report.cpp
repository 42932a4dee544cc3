#include "transom/report.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/json.h"
#include "base/text.h"

namespace transom {
namespace {

constexpr std::string_view kOutcomes[] = {"passed", "failed", "not_run"};
constexpr size_t kMostListed = 12;

std::string line_of(const Check& check) {
  const std::string where = check.sizes.empty() ? check.kind : fmt::format("{} ({})", check.kind, check.sizes);
  if (check.outcome == Check::Outcome::not_run) return fmt::format("  not run  {}: {}\n", where, check.detail);
  const std::string figures = fmt::format("{}: error {:.2g}, limit {:.2g}, on {}, against {}", where, check.error,
                                          check.tolerance, check.samples, check.reference);
  if (check.outcome == Check::Outcome::passed) return fmt::format("  passed   {}\n", figures);
  return fmt::format("  FAILED   {}\n           {}\n", figures, check.detail);
}

JsonObject json_of(const Check& check) {
  const bool measured = check.outcome != Check::Outcome::not_run && std::isfinite(check.error);
  return JsonObject()
      .text("kind", check.kind)
      .text("sizes", check.sizes)
      .text("samples", check.samples)
      .text("reference", check.reference)
      .text("outcome", kOutcomes[static_cast<size_t>(check.outcome)])
      .raw("error", measured ? fmt::format("{}", check.error) : "null")
      .value("tolerance", check.tolerance)
      .text("detail", check.detail);
}

}  // namespace

bool Report::verified() const {
  const auto count = [&](Check::Outcome outcome) { return std::ranges::count(checks, outcome, &Check::outcome); };
  return count(Check::Outcome::passed) > 0 && count(Check::Outcome::failed) == 0;
}

std::string Report::str() const {
  std::string text;
  if (!target.empty())
    text += fmt::format("Target: {}{}\n", target,
                        chose_oldest_target ? " (the oldest version that can hold this model)" : "");
  if (device_rules_checked) text += "Device rules: checked on the file; nothing ran on a device\n";
  text += checks.empty() ? "Not verified\n" : "Checks, by running the file:\n";
  for (const Check& check : checks) text += line_of(check);
  if (!kept_in_fp32.empty()) text += "Kept in fp32:\n";
  for (const auto& [place, reason] : std::span(kept_in_fp32).first(std::min(kMostListed, kept_in_fp32.size())))
    text += fmt::format("  {:9}  {}\n", reason, place);
  if (kept_in_fp32.size() > kMostListed) text += fmt::format("  and {} more\n", kept_in_fp32.size() - kMostListed);
  for (const std::string& warning : warnings) text += fmt::format("Note: {}\n", warning);
  return printable_lines(text);
}

std::string Report::json() const {
  std::vector<JsonObject> listed;
  listed.reserve(checks.size());
  for (const Check& check : checks) listed.push_back(json_of(check));
  std::vector<JsonObject> kept;
  for (const auto& [place, reason] : kept_in_fp32)
    kept.push_back(JsonObject().text("place", place).text("reason", reason));
  return JsonObject()
      .text("target", target)
      .value("chose_oldest_target", chose_oldest_target)
      .value("device_rules_checked", device_rules_checked)
      .value("verified", verified())
      .objects("checks", listed)
      .objects("kept_in_fp32", kept)
      .texts("warnings", warnings)
      .str();
}

}  // namespace transom
