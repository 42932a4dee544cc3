#include "driver/compress.h"

#include <algorithm>
#include <cmath>

#include "formats/model_file.h"
#include "io/staged_output.h"
#include "support/error.h"
#include "verify/deviation.h"
#include "verify/measure.h"

namespace transom {
namespace {

namespace fs = std::filesystem;
using compression::WeightRecord;

void check_formats(const Format& source, const Format& destination, const CompressOptions& options) {
  check(source.writer != nullptr && source.writer->compress != nullptr,
        "only ML Programs and ONNX models can be compressed, and this is {}; convert it first", source.name);
  check(&destination == &source, "compression keeps the format, so the output's name must end in {}",
        source.extensions[0]);
  check(options.measure || options.samples.empty(), "samples are only used to measure the error, which is turned off");
}

/// A file from elsewhere may have broken some already.
void expect_no_further_violations(const ModelFile& before, const ModelFile& after) {
  for (const Violation& violation : after.violations) {
    const auto count = [&](const ModelFile& file) {
      return std::ranges::count(file.violations, violation.rule, &Violation::rule);
    };
    if (count(after) > count(before))
      throw VerificationError(
          fmt::format("the result would break the device rules, so nothing was written: {}", violation));
  }
}

/// Compression cannot be undone.
void expect_close_to_source(const fs::path& path, const Deviation& deviation) {
  const double limit = Standard::half_precision().tolerance;
  check(!deviation.outputs.empty(), "{} is not replaced by a result that nothing has measured; choose another name",
        path.string());
  for (const auto& [name, error] : deviation.outputs) {
    if (error <= limit) continue;
    throw VerificationError(
        fmt::format("{} is not replaced, since its output \"{}\" would change by {:.2g}, and the limit is {}; choose "
                    "another name for the result",
                    path.string(), printable(name), error, limit));
  }
}

std::string size_text(uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  return size < 1e6 ? fmt::format("{:.1f} kB", size / 1e3) : fmt::format("{:.1f} MB", size / 1e6);
}

}  // namespace

CompressionReport compress(const fs::path& source, const fs::path& destination, const CompressOptions& options) {
  return compress_source(open_source(source), destination, options);
}

CompressionReport compress_source(const ModelSource& source, const fs::path& destination,
                                  const CompressOptions& options) {
  const Format& format = format_to_write(destination);
  StagedOutput output(destination);
  CompressionReport report;
  using_source(source.given_path, source, [&] {
    const ModelFile before = read_model(source);
    check_formats(*source.format, format, options);
    report = format.writer->compress(source, output.path(), options);
    report.bytes_after = Folder(output.path().parent_path()).byte_size();
    const ModelFile after =
        with_context([] { return "the written file cannot be read back"; }, [&] { return read_model(output.path()); });
    expect_no_further_violations(before, after);
    if (!options.measure) return;
    report.deviation =
        with_context([] { return "the error cannot be measured (give other samples, or turn verification off)"; },
                     [&] { return measure_deviation(before.program, after.program, options.samples); });
  });
  std::error_code ignored;
  if (options.plan && fs::equivalent(source.path, destination, ignored))
    expect_close_to_source(destination, report.deviation);
  in_file(destination, [&] { commit_model(output, source); });
  return report;
}

std::string CompressionReport::str() const {
  const double change = 100 * (static_cast<double>(bytes_after) / static_cast<double>(bytes_before) - 1);
  std::string text = fmt::format("Size: {} to {}, {:.0f}% {}\n", size_text(bytes_before), size_text(bytes_after),
                                 std::abs(change), change > 0 ? "larger" : "saved");
  std::map<std::string, int> counts;
  for (const WeightRecord& weight : weights) ++counts[weight.form];
  for (const auto& [form, count] : counts) {
    if (!form.empty()) text += fmt::format("Weights: {} as {}\n", count, form);
  }
  for (const WeightRecord& weight : weights) {
    if (weight.form.empty())
      text += fmt::format("Skipped: {} [{}]: {}\n", printable(weight.name), join(weight.shape), weight.skipped_because);
  }
  text += deviation.outputs.empty() ? "Output error: not measured\n"
                                    : fmt::format("Output error, by running both files on {}{}:\n", deviation.samples,
                                                  deviation.sizes.empty() ? "" : " at " + deviation.sizes);
  for (const auto& [name, error] : deviation.outputs) text += fmt::format("  {}: {:.2g}\n", printable(name), error);
  for (const std::string& warning : warnings) text += fmt::format("Note: {}\n", printable(warning));
  return printable_lines(text);
}

}  // namespace transom
