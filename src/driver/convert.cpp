#include "driver/convert.h"

#include <algorithm>

#include "driver/half_precision.h"
#include "driver/interface.h"
#include "driver/report/page.h"
#include "formats/model_file.h"
#include "import/size_record.h"
#include "io/foreign_files.h"
#include "io/output.h"
#include "io/staged_output.h"
#include "ir/print.h"
#include "shape/condition_words.h"
#include "support/error.h"
#include "support/text.h"
#include "transom/transom.h"
#include "verify/sizes.h"
#include "verify/verifier.h"

namespace transom {
namespace {

namespace fs = std::filesystem;

void append(std::vector<std::string>& to, const std::vector<std::string>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

void check_options(const ConvertOptions& options, const Writer& writer) {
  writer.check_options(options);
  const std::optional<Precision> precision = options.precision ? options.precision : writer.usual_precision;
  check((!options.may_use_fp16 && options.keep_fp32.empty()) || precision == Precision::fp16,
        "ops can only be selected for fp16 precision");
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

/// Prints the graphs that `ConvertOptions::print_after` asks for.
class GraphPrinter {
 public:
  explicit GraphPrinter(const std::vector<std::string>& wanted) : wanted_(wanted) {}

  void operator()(std::string_view pass, const Graph& graph) {
    if (std::ranges::count(seen_, pass) == 0) seen_.emplace_back(pass);
    if (std::ranges::count(wanted_, pass) + std::ranges::count(wanted_, kAll) > 0)
      fmt::print(stderr, "After {}:\n{}\n", pass, printable_lines(print(graph)));
  }

  void expect_all_printed() const {
    for (const std::string& pass : wanted_) {
      check(pass == kAll || std::ranges::count(seen_, pass) > 0, "this conversion has no pass \"{}\"; it has {}", pass,
            join(seen_));
    }
  }

 private:
  static constexpr std::string_view kAll = "all";

  const std::vector<std::string>& wanted_;
  std::vector<std::string> seen_;
};

void write(const Program& program, const fs::path& path, const Writer& writer, const ConvertOptions& options,
           SafeNarrowing& narrowing, Report& report) {
  GraphPrinter printer(options.print_after);
  printer("read", program.graph);
  const Written written = writer.write(program, path, options, {std::ref(narrowing), std::ref(printer)});
  printer.expect_all_printed();
  report.target = written.target;
  report.chose_oldest_target = written.chose_oldest_target;
  append(report.warnings, written.warnings);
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
  std::vector<Violation> broken;
  for (const Violation& violation : written.violations) {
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

VerifierOptions verifier_options(const Adapted& model, bool follows_samples, const Format& target,
                                 const ConvertOptions& options) {
  return {.trials = {.samples = model.samples, .progress = options.progress},
          .original = model.original,
          .tolerance = options.tolerance,
          .may_have_frozen_sizes = follows_samples,
          .warn_of_empty_tensors = target.has_device_rules,
          .is_translation = true};
}

/// Writes the model, and with a verifier again for as long as calibration improves it. Returns the file as it is read
/// back, if anything needs that.
std::optional<ModelFile> write_and_check(const Program& program, const StagedOutput& output, const Format& format,
                                         const ConvertOptions& options, Verifier* verifier, Report& report) {
  const fs::path path = output.path();
  SafeNarrowing narrowing(verifier, options);
  const Report before = report;
  while (true) {
    if (options.progress) options.progress("Writing");
    write(program, path, *format.writer, options, narrowing, report);
    if (verifier == nullptr && !format.has_device_rules && options.report_page.empty()) return std::nullopt;
    std::optional<ModelFile> written = read_back(path);
    if (format.has_device_rules) expect_device_rules(*written, report);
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
  const Format& format = format_to_write(destination);
  check_options(options, *format.writer);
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
    ModelFile file = reader ? ModelFile{reader(input_requests(options), first_sample)}
                            : read_model(model_source, input_requests(options), first_sample);
    const bool follows_samples = !reader && model_source.format->takes_shapes_from_samples();
    check(options.verify || options.samples.empty() || follows_samples,
          "samples are only used by verification, which is turned off");
    Adapted model = adapt(std::move(file.program), options, *format.writer, original);
    Program& program = model.program;
    report.warnings = program.warnings;
    settle_default_sizes(program, report);
    note_interface(program.graph, report);

    std::optional<Verifier> verifier;
    if (options.verify) verifier.emplace(program, verifier_options(model, follows_samples, format, options));
    const std::optional<ModelFile> written =
        write_and_check(program, output, format, options, verifier ? &*verifier : nullptr, report);
    if (page) {
      const std::vector<LayerError> layers =
          verifier ? verifier->layer_errors(written->program) : std::vector<LayerError>();
      write_file(page->path(), report_page(output.path(), format, report, *written, layers));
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

void expect_known_extension(const fs::path& destination) { format_to_write(destination); }

Report convert_source(const ModelSource& source, const fs::path& destination, const ConvertOptions& options,
                      const Original& original) {
  return convert_found(source.given_path, source, destination, options, original, {});
}

Report convert_built(const std::string& name, const ProgramReader& reader, const fs::path& destination,
                     const ConvertOptions& options) {
  return convert_found(name, {}, destination, options, {}, reader);
}

}  // namespace transom
