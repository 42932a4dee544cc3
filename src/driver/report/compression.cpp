#include "driver/report/compression.h"

#include <algorithm>
#include <cmath>

#include "driver/report/html.h"
#include "driver/report/report.h"
#include "support/error.h"
#include "support/text.h"

namespace transom {
namespace {

using compression::Choice;
using compression::WeightRecord;

std::string size_line(const CompressionReport& report) {
  const double change = 100 * (static_cast<double>(report.bytes_after) / static_cast<double>(report.bytes_before) - 1);
  return fmt::format("Size: {} to {}, {:.0f}% {}", in_units(report.bytes_before), in_units(report.bytes_after),
                     std::abs(change), change > 0 ? "larger" : "saved");
}

std::string in_words(const Deviation::Output& output) {
  const std::string limit = output.limit ? fmt::format(", limit {:.2g}", *output.limit) : "";
  const std::string error = fmt::format("{:.2g}", output.error);
  if (!output.divergence) return error + limit;
  const std::string divergence = fmt::format("divergence {:.2g} nats", *output.divergence);
  const std::string agreement =
      fmt::format("the same best choice in {:.0f}%", std::floor(100 * output.agreement.value_or(0)));
  return output.is_distribution
             ? fmt::format("{}{}; {}; relative error {}", divergence, limit, agreement, error)
             : fmt::format("{}{}; if these are logits, {} and {}", error, limit, divergence, agreement);
}

/// Whole decades around some numbers, laid out along a line.
struct LogarithmicAxis {
  double first = std::numeric_limits<double>::infinity();
  double last = -std::numeric_limits<double>::infinity();

  static double decade_of(double number) { return std::clamp(std::log10(number), -9.0, 12.0); }
  void cover(double number) {
    first = std::min(first, std::floor(decade_of(number)));
    last = std::max(last, std::floor(decade_of(number)) + 1);
  }
  double share(double number) const { return (decade_of(number) - first) / (last - first); }
};

/// A dot for each weight as it is stored, on a line through its other forms.
std::string size_plot(const std::vector<WeightRecord>& weights) {
  constexpr double kLeft = 50, kWidth = 880, kTop = 10, kHeight = 300;
  LogarithmicAxis sizes;
  LogarithmicAxis errors;
  for (const WeightRecord& weight : weights) {
    for (const Choice& choice : weight.choices) {
      sizes.cover(static_cast<double>(choice.bytes));
      errors.cover(choice.error);
    }
  }
  if (sizes.first > sizes.last) return "";
  const auto x_of = [&](uint64_t bytes) { return kLeft + kWidth * sizes.share(static_cast<double>(bytes)); };
  const auto y_of = [&](double error) { return kTop + kHeight * (1 - errors.share(error)); };
  std::string svg = R"(<svg viewBox="0 0 960 336" role="img" aria-label="Size against error for each layer">)";
  for (auto decade = static_cast<int>(errors.first); decade <= errors.last; ++decade) {
    svg += fmt::format(
        R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/><text x="{3}" y="{2:.1f}" text-anchor="end">1e{4}</text>)",
        kLeft, kLeft + kWidth, y_of(std::pow(10.0, decade)), kLeft - 6, decade);
  }
  for (auto decade = static_cast<int>(sizes.first); decade <= sizes.last; ++decade) {
    const auto bytes = static_cast<uint64_t>(std::pow(10.0, decade));
    svg += fmt::format(R"(<text x="{:.1f}" y="330" text-anchor="middle">{}</text>)", x_of(bytes), in_units(bytes));
  }
  for (const WeightRecord& weight : weights) {
    std::string points;
    for (const auto& [bits, bytes, error] : weight.choices) {
      points += fmt::format("{:.1f},{:.1f} ", x_of(bytes), y_of(error));
      svg += fmt::format(
          R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="4"><title>{}: {} bits, {}, error {:.2g}</title></circle>)",
          bits == weight.bits ? "taken" : "tried", x_of(bytes), y_of(error), html::escaped(weight.name), bits,
          in_units(bytes), error);
    }
    svg += fmt::format("<polyline points=\"{}\"/>\n", points);
  }
  const bool was_measured =
      std::ranges::any_of(weights, [](const WeightRecord& weight) { return weight.choices.size() > 1; });
  return svg + "</svg>\n" +
         html::paragraph(
             was_measured ? "Each line is one layer's size against the error that it alone gives the model, which was "
                            "measured at one width and scaled to the others. A dark dot is the form that was taken."
                          : "Each dot is one layer's size against the relative error of its own result.");
}

}  // namespace

std::string CompressionReport::str() const {
  std::string text = size_line(*this) + "\n";
  std::map<std::string, int> counts;
  for (const WeightRecord& weight : weights) ++counts[weight.form];
  for (const auto& [form, count] : counts) {
    if (!form.empty()) text += fmt::format("Weights: {} as {}\n", count, form);
  }
  if (quantized_activations > 0) text += fmt::format("Activations: {} as 8-bit integers\n", quantized_activations);
  for (const WeightRecord& weight : weights) {
    if (weight.form.empty())
      text += fmt::format("Skipped: {} [{}]: {}\n", printable(weight.name), join(weight.shape), weight.skipped_because);
  }
  text += deviation.outputs.empty() ? "Output error: not measured\n"
                                    : fmt::format("Output error, by running both files on {}{}:\n", deviation.samples,
                                                  deviation.sizes.empty() ? "" : " at " + deviation.sizes);
  for (const Deviation::Output& output : deviation.outputs)
    text += fmt::format("  {}: {}\n", printable(output.name), in_words(output));
  for (const std::string& warning : warnings) text += fmt::format("Note: {}\n", printable(warning));
  return printable_lines(text);
}

std::string compression_html(const CompressionReport& report) {
  using namespace html;
  std::string page =
      paragraph(fmt::format("{}. The error was measured on {}.", size_line(report), report.deviation.samples));
  for (const std::string& warning : report.warnings) page += note(warning);
  Rows outputs;
  for (const Deviation::Output& output : report.deviation.outputs) outputs.push_back({output.name, in_words(output)});
  Rows layers;
  for (const WeightRecord& weight : report.weights) {
    const auto taken = std::ranges::find(weight.choices, weight.bits, &Choice::bits);
    const bool is_taken = taken != weight.choices.end();
    layers.push_back({weight.name, fmt::format("[{}]", join(weight.shape)),
                      is_taken ? weight.form : "unchanged: " + weight.skipped_because,
                      is_taken ? in_units(taken->bytes) : "", is_taken ? fmt::format("{:.2g}", taken->error) : ""});
  }
  return page + table({"Output", "Error"}, outputs) + size_plot(report.weights) +
         folded("Layers", std::to_string(layers.size()), table({"Layer", "Shape", "Form", "Size", "Error"}, layers));
}

}  // namespace transom
