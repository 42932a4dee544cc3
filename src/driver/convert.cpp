#include "driver/convert.h"

#include <algorithm>

#include "driver/half_precision.h"
#include "driver/interface.h"
#include "formats/model_file.h"
#include "driver/report/page.h"
#include "support/error.h"
#include "io/foreign_files.h"
#include "io/output.h"
#include "io/staged_output.h"
#include "support/text.h"
#include "formats/coreml/network/writer.h"
#include "formats/coreml/program/package.h"
#include "formats/coreml/program/write/writer.h"
#include "formats/onnx/write/writer.h"
#include "import/size_record.h"
#include "shape/condition_words.h"
#include "transom/transom.h"
#include "verify/sizes.h"
#include "verify/verifier.h"

namespace transom {
namespace {

namespace fs = std::filesystem;

void append(std::vector<std::string>& to, const std::vector<std::string>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

void check_options(const ConvertOptions& options, Format format) {
  check(!options.ios || is_coreml(format), "a deployment target only applies to Core ML");
  check(options.precision != Precision::fp16 || format != Format::neural_network,
        "a NeuralNetwork has no choice of precision; for fp16, use ML Program: write an .mlpackage");
  check((!options.may_use_fp16 && options.keep_fp32.empty()) || options.precision == Precision::fp16 ||
            (!options.precision && format == Format::coreml),
        "ops can only be selected for fp16 precision");
  check(!options.opset || format == Format::onnx, "an opset only applies to ONNX");
  check(options.verify || (!options.tolerance && options.more_samples.empty()),
        "a tolerance and samples are only used by verification, which is turned off");
  expect_valid_tolerance(options.tolerance);

  for (const InputSpec& input : options.inputs) {
    for (const AxisSpec& axis : input.shape.value_or(std::vector<AxisSpec>())) {
      const auto* name = std::get_if<std::string>(&axis);
      if (name == nullptr) continue;
      check(*name == to_identifier(*name) && *name != "not",
            "\"{}\" cannot name a size; use letters, digits and underscores", *name);
    }
  }
}

/// A written file has to name default sizes at which it runs.
void settle_default_sizes(Program& program, Report& report) {
  const Shape symbols = input_symbols(program.graph);
  const std::optional<Bindings> usable = choose_sizes(program, SizeChoice::usual);
  if (!usable)
    fail("no input sizes near the defaults meet the model's conditions: {}", join(program.graph.body().guards));
  const auto moved = [&](const Dim& symbol) {
    return program.signature.default_sizes.find(symbol).value_or(usable->evaluate(symbol)) != usable->evaluate(symbol);
  };
  if (std::ranges::any_of(symbols, moved)) {
    report.warnings.push_back(
        fmt::format("The model does not run at the default sizes, so they become {}.", usable->describe(symbols)));
  }
  program.signature.default_sizes = *usable;
}

void note_interface(const Graph& graph, Report& report) {
  for (const Condition& guard : input_guards(graph)) report.conditions.push_back(in_words(guard));
  if (std::ranges::any_of(graph.inputs(), is_complex, &Value::dtype) ||
      std::ranges::any_of(graph.outputs(), is_complex, &Value::dtype)) {
    report.warnings.emplace_back(
        "Complex inputs and outputs are real, with a last axis of 2, as from torch.view_as_real.");
  }
}

std::string_view precision_name(Precision precision) { return precision == Precision::fp16 ? "fp16" : "fp32"; }

void write_coreml(const Program& program, const fs::path& path, const ConvertOptions& options,
                  const half::Narrowing& narrow, Report& report) {
  const Precision precision = options.precision.value_or(Precision::fp16);
  const coreml::Translation translation = coreml::translate(program, {options.ios, precision, narrow});
  coreml::write_package(translation.model, path);
  report.target = fmt::format("Core ML for iOS {}, {}", coreml::ios_of_version(translation.model.version),
                              precision_name(precision));
  report.chose_oldest_target = !options.ios;
  append(report.warnings, translation.warnings);
}

void write_neural_network(const Program& program, const fs::path& path, const ConvertOptions& options, Report& report) {
  const coreml::nn::Written written = coreml::nn::write(program, path, options.ios);
  report.target = fmt::format("Core ML NeuralNetwork for iOS {}", written.ios);
  report.chose_oldest_target = !options.ios && written.ios == 13;
  append(report.warnings, written.warnings);
}

void write_onnx(const Program& program, const fs::path& path, const ConvertOptions& options,
                const half::Narrowing& narrow, Report& report) {
  onnx::WriteOptions settings{.precision = options.precision, .narrow = narrow};
  settings.opset = options.opset.value_or(settings.opset);
  append(report.warnings, onnx::write(program, path, settings));
  report.target = fmt::format("ONNX opset {}{}", settings.opset,
                              options.precision ? fmt::format(", {}", precision_name(*options.precision)) : "");
}

void write(const Program& program, const fs::path& path, Format format, const ConvertOptions& options,
           SafeNarrowing& narrowing, Report& report) {
  if (format == Format::neural_network) return write_neural_network(program, path, options, report);
  (format == Format::onnx ? write_onnx : write_coreml)(program, path, options, std::ref(narrowing), report);
  narrowing.describe(report);
}

ModelFile read_back(const fs::path& path) {
  try {
    return with_context([] { return "the written file cannot be read back"; }, [&] { return read_model(path); });
  } catch (const Error& error) {
    throw VerificationError(error.what());
  }
}

void expect_device_rules(const ModelFile& written, Report& report) {
  std::vector<coreml::Violation> broken;
  for (const coreml::Violation& violation : written.violations) {
    if (violation.advisory) {
      report.warnings.push_back(violation.str() + ".");
    } else {
      broken.push_back(violation);
    }
  }
  if (!broken.empty())
    throw VerificationError(fmt::format("the converted model would break Core ML's rules, so nothing was written:{}",
                                        TextBlock::of(broken)));
  report.device_rules_checked = true;
}

void expect_verified(const fs::path& source, const Report& report) {
  if (report.verified()) return;
  std::string_view advice;
  if (std::ranges::count(report.checks, Check::Outcome::failed, &Check::outcome) == 0) {
    advice = "Give a sample on which the model gives real results, with --sample or example_inputs.";
  } else if (std::ranges::count(report.checks, Check::Fault::precision, &Check::fault) > 0) {
    advice = "If half precision is not enough for this model, convert with fp32 precision.";
  }
  throw VerificationError(trim(
      fmt::format("{}: verification failed, so nothing was written.\n{}{}", source.string(), report.str(), advice)));
}

/// The page only replaces a page, and keeps clear of the files of both models.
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

VerifierOptions verifier_options(const Adapted& model, Format source, Format target, const ConvertOptions& options) {
  return {.trials = {.samples = model.samples, .progress = options.progress},
          .original = model.original,
          .tolerance = options.tolerance,
          .may_have_frozen_sizes = source == Format::torchscript,
          .warn_of_empty_tensors = is_coreml(target),
          .is_translation = true};
}

/// Writes the model, and with a verifier again for as long as calibration improves it. Returns the file as it is read
/// back, if anything needs that.
std::optional<ModelFile> write_and_check(const Program& program, const StagedOutput& output, Format format,
                                         const ConvertOptions& options, Verifier* verifier, Report& report) {
  const fs::path path = output.path();
  SafeNarrowing narrowing(verifier, options);
  const Report before = report;
  while (true) {
    if (options.progress) options.progress("Writing");
    write(program, path, format, options, narrowing, report);
    if (verifier == nullptr && !is_coreml(format) && options.report_page.empty()) return std::nullopt;
    std::optional<ModelFile> written = read_back(path);
    if (is_coreml(format)) expect_device_rules(*written, report);
    if (verifier == nullptr) return written;

    Findings findings = verifier->check(written->program);
    if (!narrowing.mend(findings)) {
      report.checks = std::move(findings.checks);
      append(report.warnings, findings.warnings);
      return written;
    }
    written.reset();
    report = before;
    output.start_over();
  }
}

/// `source` names the model in messages. With `reader`, that gives the model.
Report convert_found(const fs::path& source, const ModelSource& model_source, const fs::path& destination,
                     const ConvertOptions& options, const Original& original, const ProgramReader& reader) {
  const Format format = format_to_write(destination);
  check_options(options, format);
  StagedOutput output(destination);
  std::optional<StagedOutput> page;
  if (!options.report_page.empty()) {
    expect_own_path(options.report_page, source, destination);
    page.emplace(options.report_page);
  }
  Report report;
  using_source(source, model_source, [&] {
    if (options.progress) options.progress("Reading");
    // A file without shapes takes them from the first sample.
    const NamedTensors& first_sample =
        options.samples.empty() && !options.more_samples.empty() ? options.more_samples[0] : options.samples;
    ModelFile file = reader ? ModelFile{Format::coreml, reader(input_requests(options), first_sample)}
                            : read_model(model_source, input_requests(options), first_sample);
    check(options.verify || options.samples.empty() || file.format == Format::torchscript,
          "samples are only used by verification, which is turned off");
    Adapted model = adapt(std::move(file.program), options, format, original);
    Program& program = model.program;
    report.warnings = program.warnings;
    settle_default_sizes(program, report);
    note_interface(program.graph, report);

    std::optional<Verifier> verifier;
    if (options.verify) verifier.emplace(program, verifier_options(model, file.format, format, options));
    const std::optional<ModelFile> written =
        write_and_check(program, output, format, options, verifier ? &*verifier : nullptr, report);
    if (page) {
      const std::vector<LayerError> layers =
          verifier ? verifier->layer_errors(written->program) : std::vector<LayerError>();
      write_file(page->path(), report_page(output.path(), report, *written, layers));
      page->commit();
    }
    if (options.verify) expect_verified(source, report);
  });
  in_file(destination, [&] { commit_model(output, model_source); });
  return report;
}

}  // namespace

Report convert(const fs::path& source, const fs::path& destination, const ConvertOptions& options) {
  return convert_source(open_source(source), destination, options);
}

Report convert_source(const ModelSource& source, const fs::path& destination, const ConvertOptions& options,
                      const Original& original) {
  return convert_found(source.given_path, source, destination, options, original, {});
}

Report convert_built(const std::string& name, const ProgramReader& reader, const fs::path& destination,
                     const ConvertOptions& options) {
  return convert_found(name, {}, destination, options, {}, reader);
}

}  // namespace transom
