#include "driver/function_job.h"

#include <algorithm>

#include "driver/fixed_shapes.h"
#include "driver/report/page.h"
#include "engine/numerics.h"
#include "import/size_record.h"
#include "ir/print.h"
#include "shape/condition_words.h"
#include "verify/sizes.h"

namespace transom {
namespace {

constexpr std::string_view kAllPasses = "all";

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

void fix_functions(Program& program, const FunctionSource& source) {
  const Shape symbols = input_symbols(program.graph);
  for (const auto& [function, values] : source.fixed_functions) {
    for (const auto& [name, value] : values) {
      const auto symbol = std::ranges::find(symbols, name, &Dim::str);
      check(symbol != symbols.end(), "the function \"{}\" fixes the size {}, which the model does not have", function,
            name);
      program.signature.fixed_functions[function].bind(*symbol, value);
    }
  }
}

void expect_device_rules(const ModelFile& written, const Format& format, Report& report) {
  using Severity = Violation::Severity;
  std::vector<Violation> broken;
  for (const Violation& violation : written.violations) {
    std::vector<std::string>& notes = report.warnings;
    if (violation.severity == Severity::fatal) {
      broken.push_back(violation);
    } else {
      notes.insert(violation.severity == Severity::keeps_off_devices ? notes.begin() : notes.end(),
                   violation.str() + ".");
    }
  }
  if (!broken.empty()) {
    throw VerificationError(
        fmt::format("the converted model would break the device rules of {}, so nothing was written:{}",
                    format.writer->title, TextBlock::of(broken)));
  }
  report.device_rules_checked = format.has_device_rules;
}

}  // namespace

FunctionJob::FunctionJob(const FunctionSource& source, ModelFile file, const Format& target)
    : source_(source),
      target_(target),
      model_(adapt(std::move(file.program), source.options, *target.writer, source.original, source.has_half_states)) {
  const ConvertOptions& options = source.options;
  const bool follows_samples = !source.reader && source.source.format->takes_shapes_from_samples();
  transom::check(options.verify || options.samples.empty() || follows_samples || options.compression,
                 "samples are only used by verification, which is turned off");
  Program& program = model_.program;
  first_report_.warnings = program.warnings;
  settle_default_sizes(program, first_report_);
  note_interface(program.graph, first_report_);
  fix_functions(program, source);
  if (options.optimize_for == Unit::neural_engine && source.fixed_functions.empty()) {
    if (std::optional<std::string> note = choose_fixed_shapes(program, model_.samples))
      first_report_.warnings.push_back(std::move(*note));
  }
  if (options.verify) {
    // Calibration takes many samples, of which a few are enough to verify with.
    constexpr size_t kMostVerified = 4;
    std::vector<NamedTensors> samples = model_.samples;
    if (options.compression) samples.resize(std::min(samples.size(), kMostVerified));
    verifier_.emplace(program, VerifierOptions{.trials = {.samples = std::move(samples),
                                                          .progress = options.progress,
                                                          .has_enough_samples = source.has_enough_samples},
                                               .original = model_.original,
                                               .tolerance = options.tolerance,
                                               .may_have_frozen_sizes = follows_samples,
                                               .warn_of_empty_tensors = target.has_device_rules,
                                               .is_translation = true});
  }
  narrowing_.emplace(verifier_ ? &*verifier_ : nullptr, options);
}

void FunctionJob::show(std::string_view pass, const Graph& graph) {
  const std::vector<std::string>& wanted = source_.options.print_after;
  if (std::ranges::count(passes_seen_, pass) == 0) passes_seen_.emplace_back(pass);
  if (std::ranges::count(wanted, pass) + std::ranges::count(wanted, kAllPasses) > 0)
    fmt::print(stderr, "After {}:\n{}\n", pass, printable_lines(print(graph)));
}

FunctionToWrite FunctionJob::start_writing() {
  written_.reset();
  report_ = first_report_;
  show("read", model_.program.graph);
  return {source_.name, model_.program, {std::ref(*narrowing_), [this](std::string_view pass, const Graph& graph) {
                                           show(pass, graph);
                                         }}};
}

void FunctionJob::finish_writing() {
  for (const std::string& pass : source_.options.print_after) {
    transom::check(pass == kAllPasses || std::ranges::count(passes_seen_, pass) > 0,
                   "this conversion has no pass \"{}\"; it has {}", pass, join(passes_seen_));
  }
  narrowing_->describe(report_);
}

ModelFile FunctionJob::read_back(const ModelSource& written, const std::string& function) {
  ModelFile file;
  try {
    file = with_context([] { return "the written file cannot be read back"; },
                        [&] { return read_model(written, {.function = function}); });
  } catch (const Error& error) {
    throw VerificationError(error.what());
  }
  expect_device_rules(file, target_, report_);
  return file;
}

void FunctionJob::add(Findings findings, const std::string& function) {
  for (Check& check : findings.checks) check.kind += function.empty() ? "" : " of " + function;
  std::ranges::move(findings.checks, std::back_inserter(report_.checks));
  std::ranges::move(findings.warnings, std::back_inserter(report_.warnings));
}

/// The trials become one check, which is the worst of them.
Findings FunctionJob::simulate_engine(const Program& written, const Bindings& sizes) {
  const Program simulated{engine::with_engine_numerics(written.graph), written.signature};
  std::vector<Check> checks = verifier_->check_simulation(simulated, sizes);
  std::erase_if(checks, [](const Check& check) { return check.outcome == Check::Outcome::not_run; });
  if (checks.empty()) return {};
  Check worst = std::ranges::max(checks, {}, &Check::error);
  worst.kind = "simulated Neural Engine";
  worst.fault = Check::Fault::none;
  if (worst.outcome == Check::Outcome::failed) {
    worst.detail += ". Keep that module in fp32, which takes it off the Neural Engine, or convert for the GPU.";
  }
  return {{std::move(worst)}};
}

bool FunctionJob::check(const ModelSource& written, bool is_one_of_several) {
  const std::map<std::string, Bindings>& fixed = model_.program.signature.fixed_functions;
  std::vector<std::pair<std::string, Bindings>> functions(fixed.begin(), fixed.end());
  if (!fixed.contains(source_.name)) functions.emplace_back(source_.name, Bindings());
  std::ranges::stable_partition(functions, [&](const auto& function) { return function.first == source_.name; });
  for (const auto& [name, sizes] : functions) {
    ModelFile file = read_back(written, name);
    if (verifier_) {
      Findings findings =
          fixed.contains(name) ? verifier_->check_at(file.program, sizes) : verifier_->check(file.program);
      // The function itself stands for those that fix its sizes.
      if ((name == source_.name || fixed.contains(source_.name)) && narrowing_->mend(findings)) return true;
      const bool has_passed = std::ranges::count(findings.checks, Check::Outcome::failed, &Check::outcome) == 0;
      const std::string shown = is_one_of_several || fixed.contains(name) ? name : "";
      add(std::move(findings), shown);
      if (has_passed && source_.options.optimize_for == Unit::neural_engine)
        add(simulate_engine(file.program, sizes), shown);
    }
    if (name == source_.name) written_ = std::move(file);
  }
  return false;
}

std::string FunctionJob::page(const std::filesystem::path& written, const Report& whole) {
  const ModelFile& file = written_.value();
  return report_page(written, target_, whole, file,
                     verifier_ ? verifier_->layer_errors(file.program) : std::vector<LayerError>());
}

}  // namespace transom
