#include "driver/compress.h"

#include <algorithm>

#include "driver/calibrated.h"
#include "driver/report/page.h"
#include "formats/model_file.h"
#include "io/output.h"
#include "io/staged_output.h"
#include "support/error.h"
#include "verify/deviation.h"
#include "verify/measure.h"

namespace transom {
namespace {

namespace fs = std::filesystem;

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
  for (const Deviation::Output& output : deviation.outputs) {
    if (output.error <= limit) continue;
    throw VerificationError(
        fmt::format("{} is not replaced, since its output \"{}\" would change by {:.2g}, and the limit is {}; choose "
                    "another name for the result",
                    path.string(), printable(output.name), output.error, limit));
  }
}

CompressionReport edit_weights(const ModelSource& source, const fs::path& path, const CompressOptions& options) {
  const ModelFile before = read_model(source);
  check(source.format->writer != nullptr && source.format->writer->compress != nullptr,
        "this takes an ML Program, a NeuralNetwork or an ONNX model, and not {}; convert it first",
        source.format->name);
  check(options.measure || options.samples.empty(), "samples are only used to measure the error, which is turned off");
  check(options.more_samples.empty() && options.report_page.empty(),
        "many samples and a page are for calibrated compression, with --weight-bits or --max-error");
  CompressionReport report = source.format->writer->compress(source, path, options);
  report.bytes_after = Folder(path.parent_path()).byte_size();
  const ModelFile after =
      with_context([] { return "the written file cannot be read back"; }, [&] { return read_model(path); });
  expect_no_further_violations(before, after);
  if (!options.measure) return report;
  report.deviation =
      with_context([] { return "the error cannot be measured (give other samples, or turn verification off)"; },
                   [&] { return measure_deviation(before.program, after.program, options.samples); });
  return report;
}

}  // namespace

CompressionReport compress(const fs::path& source, const fs::path& destination, const CompressOptions& options) {
  return compress_source(open_source(source), destination, options);
}

CompressionReport compress_source(const ModelSource& source, const fs::path& destination,
                                  const CompressOptions& options) {
  const Format& format = format_to_write(destination);
  StagedOutput output(destination);
  std::optional<StagedOutput> page;
  if (!options.report_page.empty()) {
    expect_own_path(options.report_page, source.given_path, destination);
    page.emplace(options.report_page);
  }
  CompressionReport report;
  using_source(source.given_path, source, [&] {
    check(!options.plan || !options.goal, "choose either a method or a goal");
    if (&format != source.format && source.format->writer != nullptr) {
      read_model(source);  // That the file is broken is the more useful message.
      fail("compression keeps the format, so the output's name must end in {}", source.format->extensions[0]);
    }
    if (!options.goal) {
      report = edit_weights(source, output.path(), options);
      return;
    }
    report = write_calibrated(source, output.path(), options).compression.value_or(report);
    if (page) {
      write_file(page->path(), compression_page(destination, report));
      page->commit();
    }
    expect_within_limit(report);
  });
  std::error_code ignored;
  if ((options.plan || options.goal) && fs::equivalent(source.path, destination, ignored))
    expect_close_to_source(destination, report.deviation);
  in_file(destination, [&] { commit_model(output, source); });
  return report;
}

}  // namespace transom
