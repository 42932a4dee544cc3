#include "driver/report/page.h"

#include <algorithm>
#include <cmath>

#include "driver/report/compression.h"
#include "driver/report/html.h"
#include "driver/report/module_groups.h"
#include "driver/report/placement.h"
#include "driver/report/report.h"
#include "io/foreign_files.h"
#include "ir/ops/ops.h"
#include "support/error.h"
#include "support/text.h"

namespace transom {
namespace {

using namespace html;
namespace fs = std::filesystem;

constexpr size_t kLargestListed = 10;
constexpr size_t kMostBars = 400;

/// The module and the op, which is enough to find it.
std::string short_place(const LayerError& layer) {
  if (!layer.location || layer.location->module.empty()) return layer.place;
  return fmt::format("{} in {}", layer.location->op, layer.location->module);
}

std::string kept_ops(const Report& report) {
  std::string html = paragraph(in_words(*report.float16) +
                               ". Arithmetic on sizes and positions is always float32, and is not listed.");
  for (const ModuleGroup& group : group_by_module(report.kept_in_fp32)) {
    // The same op in every layer is one row.
    std::vector<std::pair<Row, int>> counted;
    for (const KeptOp* op : group.ops) {
      const Row row{op->reason, op->op, file_and_line(op->line)};
      const auto known = std::ranges::find(counted, row, &std::pair<Row, int>::first);
      ++(known != counted.end() ? *known : counted.emplace_back(row, 0)).second;
    }
    Rows rows;
    for (const auto& [row, count] : counted) rows.emplace_back(row).push_back(std::to_string(count));
    html += folded(group.name,
                   fmt::format("{} op{}: {}", group.ops.size(), group.ops.size() == 1 ? "" : "s", group.reasons()),
                   table({"Reason", "Op", "Source", "Count"}, rows));
  }
  return html;
}

std::string interface_table(const Program& program) {
  const Signature& signature = program.signature;
  Rows rows;
  const auto add = [&](std::string_view role, const std::vector<std::string>& names, const Values& values,
                       const std::map<size_t, ColorLayout>& images) {
    for (size_t i = 0; i < names.size(); ++i) {
      const bool is_state = i + signature.state_count >= names.size();
      rows.push_back({std::string(is_state ? "state" : role), names[i],
                      images.contains(i) ? "image" : std::string(long_name(values[i].dtype())),
                      values[i].shape().str()});
    }
  };
  add("input", signature.inputs, program.graph.inputs(), signature.input_images);
  add("output", signature.outputs, program.graph.outputs(), signature.output_images);
  const Shape symbols = input_symbols(program.graph);
  std::vector<std::string> sizes;
  for (const Bindings& option : signature.enumerated_sizes) sizes.push_back(option.describe(symbols));
  for (const Dim& symbol : sizes.empty() ? symbols : Shape())
    sizes.push_back(fmt::format("{} in {}", symbol, symbol.range()));
  return table({"Role", "Name", "Type", "Shape"}, rows) +
         (sizes.empty() ? "" : paragraph("Sizes: " + join(sizes, "; ") + "."));
}

std::string checks_table(const Report& report) {
  constexpr std::string_view kOutcomes[] = {"passed", "FAILED", "not run"};
  Rows rows;
  std::string details;
  for (const Check& check : report.checks) {
    const bool ran = check.outcome != Check::Outcome::not_run;
    rows.push_back({std::string(kOutcomes[static_cast<size_t>(check.outcome)]), check.kind, check.sizes,
                    ran ? fmt::format("{:.2g}", check.error) : "", fmt::format("{:.2g}", check.tolerance),
                    check.samples, check.reference});
    if (!check.detail.empty()) details += paragraph(check.kind + ": " + check.detail);
  }
  if (const std::optional<double> error = translation_error(report))
    details += paragraph(fmt::format("Before narrowing to fp16, the translation's error is at most {:.2g}.", *error));
  return table({"Outcome", "Check", "Sizes", "Error", "Limit", "Inputs", "Against"}, rows,
               "Verification was turned off.") +
         details;
}

/// A bar for each layer in the order in which they run, on a logarithmic scale. With many layers, a bar is the worst of
/// several.
std::string error_plot(const std::vector<LayerError>& layers, double limit) {
  if (layers.empty()) return paragraph("No layers could be lined up with the source's.");
  constexpr int kDecades = 8;
  constexpr double kLeft = 44, kWidth = 910, kTop = 10, kHeight = 200;
  const auto y_of = [](double error) { return kTop + kHeight * std::clamp(-std::log10(error) / kDecades, 0.0, 1.0); };
  std::string svg = "<svg viewBox=\"0 0 960 236\" role=\"img\" aria-label=\"Relative error by layer\">\n";
  const auto rule = [&](double error, std::string_view style) {
    svg += fmt::format("<line class=\"{}\" x1=\"{}\" x2=\"{}\" y1=\"{:.1f}\" y2=\"{:.1f}\"/>", style, kLeft,
                       kLeft + kWidth, y_of(error), y_of(error));
  };
  for (int decade = 0; decade <= kDecades; decade += 2) {
    rule(std::pow(10.0, -decade), "grid");
    svg += fmt::format("<text x=\"{}\" y=\"{:.1f}\" text-anchor=\"end\">{}</text>\n", kLeft - 6,
                       y_of(std::pow(10.0, -decade)) + 4, decade == 0 ? "1" : fmt::format("1e-{}", decade));
  }
  const size_t group = (layers.size() + kMostBars - 1) / kMostBars;
  const double step = kWidth / std::ceil(static_cast<double>(layers.size()) / static_cast<double>(group));
  double x = kLeft;
  for (size_t first = 0; first < layers.size(); first += group, x += step) {
    const LayerError& worst = *std::ranges::max_element(
        std::span(layers).subspan(first, std::min(group, layers.size() - first)), {}, &LayerError::error);
    const double y = std::min(y_of(worst.error), kTop + kHeight - 1);
    svg += fmt::format(
        "<rect class=\"{}\" x=\"{:.1f}\" y=\"{:.1f}\" width=\"{:.1f}\" height=\"{:.1f}\"><title>{}: "
        "{:.2g}</title></rect>\n",
        worst.error > limit ? "over" : "within", x, y, std::min(step * 0.8, 40.0), kTop + kHeight - y,
        escaped(short_place(worst)), worst.error);
  }
  rule(limit, "limit");
  svg += fmt::format(
      "<text x=\"{}\" y=\"230\">first layer</text><text x=\"{}\" y=\"230\" text-anchor=\"end\">last "
      "layer</text></svg>\n",
      kLeft, kLeft + kWidth);
  const LayerError& worst = *std::ranges::max_element(layers, {}, &LayerError::error);
  return svg + paragraph(fmt::format("Each layer's result against the source's, in the first check; the dashed line is "
                                     "the limit for outputs. The largest error is {:.2g}, at {}.",
                                     worst.error, short_place(worst)));
}

std::string weights_tables(std::vector<StoredWeight> weights) {
  if (weights.empty()) return paragraph("None.");
  std::map<DType, uint64_t> totals;
  for (const StoredWeight& weight : weights) totals[weight.type.dtype] += weight.bytes;
  std::vector<std::string> sums;
  for (const auto& [dtype, bytes] : totals) sums.push_back(fmt::format("{} of {}", in_units(bytes), dtype));

  std::ranges::stable_sort(weights, std::greater(), &StoredWeight::bytes);
  Rows rows;
  for (const StoredWeight& weight : std::span(weights).first(std::min(kLargestListed, weights.size())))
    rows.push_back({weight.user, weight.type.str(), in_units(weight.bytes)});
  return paragraph(join(sums) + ". The largest:") + table({"Used by", "Type", "Size"}, rows);
}

/// For a format whose graph has the types of its file.
std::vector<StoredWeight> weights_of(const Graph& graph) {
  std::vector<StoredWeight> stored;
  std::vector<bool> seen(graph.value_count());
  for_each_node(graph.body(), [&](const Node& node) {
    for (const Value input : node.inputs) {
      const Tensor* tensor = constant_of(input);
      if (tensor == nullptr || seen[input.id()]) continue;
      seen[input.id()] = true;
      stored.push_back({node.describe(), input.type(), tensor->byte_size()});
    }
  });
  return stored;
}

}  // namespace

std::string report_page(const std::filesystem::path& path, const Format& format, const Report& report,
                        const ModelFile& written, const std::vector<LayerError>& layers) {
  const std::string title = path.filename().string();
  const std::vector<StoredWeight> weights = format.stored_weights != nullptr
                                                ? format.stored_weights(find_model(path).stored)
                                                : weights_of(written.program.graph);
  const std::string_view verdict = report.checks.empty() ? "Not verified"
                                   : report.verified()   ? "Verified"
                                                         : "Verification failed";
  std::string html =
      start(title) + fmt::format("<p><strong class=\"{}\">{}.</strong> {}.</p>\n",
                                 report.verified() ? "passed" : "failed", verdict, escaped(report.target));
  for (const std::string& warning : report.warnings) html += note(warning);
  for (const std::string& condition : report.conditions)
    html += note(fmt::format("Condition: {}, or the model fails.", condition));

  html += section("Interface", interface_table(written.program)) + section("Checks", checks_table(report));
  if (!report.checks.empty()) html += section("Error by layer", error_plot(layers, report.checks[0].tolerance));
  if (report.float16) html += section("Precision", kept_ops(report));
  if (report.compression) html += section("Compression", compression_html(*report.compression));
  html += section("Weights", weights_tables(weights));
  if (!report.placements.empty()) html += section("Neural Engine", placement_html(report.placements));
  return html + "</html>\n";
}

std::string compression_page(const fs::path& path, const CompressionReport& report) {
  return start(path.filename().string()) + compression_html(report) + "</html>\n";
}

void expect_own_path(const fs::path& page, const fs::path& source, const fs::path& destination) {
  const auto real = [](const fs::path& path) {
    return fs::weakly_canonical(fs::absolute(without_trailing_slash(path))).string();
  };
  for (const std::string& model : {real(source), real(destination)}) {
    check(real(page) != model && real(page) != model + ".data" && !real(page).starts_with(model + "/"),
          "the report needs a name of its own, and {} is a model's", page.string());
  }
  std::error_code ignored;
  if (!fs::is_regular_file(page, ignored)) return;
  const Bytes old = Bytes::map(page);
  check(old.size() == 0 || is_web_page(old.view()),
        "{} is not a web page, so the report does not replace it; choose a name that ends in .html", page.string());
}

}  // namespace transom
