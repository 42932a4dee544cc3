#include "driver/convert.h"

#include <algorithm>
#include <deque>

#include "compress/calibrate.h"
#include "driver/calibrated.h"
#include "driver/function_job.h"
#include "driver/report/page.h"
#include "driver/unit_record.h"
#include "engine/placement.h"
#include "formats/model_file.h"
#include "import/size_record.h"
#include "io/output.h"
#include "io/staged_output.h"
#include "support/error.h"
#include "support/text.h"

namespace transom {
namespace {

namespace fs = std::filesystem;

void check_options(const ConvertOptions& options, const Writer& writer) {
  writer.check_options(options);
  const std::optional<Precision> precision = options.precision ? options.precision : writer.usual_precision;
  check((!options.may_use_fp16 && options.keep_fp32.empty()) || precision == Precision::fp16,
        "ops can only be selected for fp16 precision");
  check(options.verify || (!options.tolerance && (options.more_samples.empty() || options.compression)),
        "a tolerance and samples are only used by verification, which is turned off");
  check(!options.optimize_for || writer.interface.has_units,
        "{} has no forms for a unit of a device; write an .mlpackage or an .aimodel", writer.title);
  check(options.optimize_for != Unit::neural_engine || precision == Precision::fp16,
        "the Neural Engine only computes in float16; convert with fp16 precision, or for another unit");
  check(!options.detector || writer.add_suppression != nullptr,
        "only Core ML has a detector's pipeline; for {}, call torchvision.ops.nms in the model", writer.title);
  expect_valid_tolerance(options.tolerance);
  if (options.compression) validate(*options.compression);
  check(!options.compression || writer.keeps_compressed_weights, "a {} cannot be calibrated; write an .mlpackage",
        writer.title);

  for (const InputSpec& input : options.inputs) {
    for (const AxisSpec& axis : input.shape.value_or(std::vector<AxisSpec>())) {
      const auto* name = std::get_if<std::string>(&axis);
      if (name == nullptr) continue;
      check(*name == to_identifier(*name) && *name != "not",
            "\"{}\" cannot name a size; use letters, digits and underscores", *name);
    }
  }
}

[[noreturn]] void fail_verification(const fs::path& source, const Report& report) {
  std::string_view advice;
  if (std::ranges::count(report.checks, Check::Outcome::failed, &Check::outcome) == 0) {
    advice = "Give a sample on which the model gives real results, with --sample or example_inputs.";
  } else if (std::ranges::count(report.checks, Check::Fault::precision, &Check::fault) > 0) {
    advice = "If half precision is not enough for this model, convert with fp32 precision.";
  }
  throw VerificationError(trim(
      fmt::format("{}: verification failed, so nothing was written.\n{}{}", source.string(), report.str(), advice)));
}

void check_names(const ModuleSource& module, const Writer& writer) {
  std::set<std::string> names;
  const auto add = [&](const std::string& name) {
    check(writer.interface.has_functions || name == kMainFunction,
          "{} has no named functions; write an .mlpackage or an .aimodel", writer.title);
    check(name == to_identifier(name), "\"{}\" cannot name a function; use letters, digits and underscores", name);
    check(names.insert(name).second, "two functions are named \"{}\"", name);
  };
  for (const FunctionSource& function : module.functions) {
    add(function.name);
    for (const auto& fixed : function.fixed_functions) {
      if (fixed.first != function.name) add(fixed.first);
    }
  }
}

ModelFile read_source(const FunctionSource& function) {
  const ConvertOptions& options = function.options;
  // A file without shapes takes them from the first sample.
  const NamedTensors& sample =
      options.samples.empty() && !options.more_samples.empty() ? options.more_samples[0] : options.samples;
  if (!function.reader) return read_model(function.source, input_requests(options), sample);
  function_position({}, options.function);
  return {function.reader(input_requests(options), sample)};
}

bool describes_interface(const ConvertOptions& options) {
  return !options.inputs.empty() || !options.outputs.empty() || !options.sizes.empty() ||
         !options.enumerated_sizes.empty() || options.classifier || !options.samples.empty() ||
         !options.more_samples.empty() || !options.keep_fp32.empty() || !options.fixed_inputs.empty() ||
         options.detector;
}

/// The sizes are recorded anew, and other tools' entries may be about the file that they wrote.
Metadata carried_over(Metadata metadata) {
  std::erase_if(metadata, [](const auto& entry) {
    return !entry.first.starts_with("transom.") || entry.first.starts_with(SizeRecord::kKey);
  });
  return metadata;
}

/// Makes a function of `module` for each that `file` has, if nothing speaks for only one of them.
void take_all_functions(ModuleSource& module, ModelFile& file, const Writer& writer) {
  const FunctionSource first = module.functions[0];
  if (module.functions.size() > 1 || !first.options.function.empty() || module.keeps_precision) return;
  const bool is_whole =
      !describes_interface(first.options) && (writer.interface.has_functions || file.functions.size() <= 1);
  if (is_whole) module.metadata.merge(carried_over(file.metadata));
  if (file.functions.size() <= 1) return;
  if (!is_whole) {
    file.program.warnings.push_back(fmt::format("Only the default function \"{}\" is read, and not: {}.",
                                                file.functions[0], join(std::span(file.functions).subspan(1))));
    return;
  }
  module.functions.assign(file.functions.size(), first);
  for (size_t i = 0; i < file.functions.size(); ++i)
    module.functions[i].name = module.functions[i].options.function = file.functions[i];
}

/// Runs `work`, whose errors name the function if there are several.
void in_function(const ModuleSource& module, const FunctionSource& function, FunctionRef<void()> work) {
  if (module.functions.size() == 1) return work();
  try {
    work();
  } catch (const VerificationError&) {
    throw;
  } catch (const Error& error) {
    fail("the function \"{}\": {}", function.name, error.what());
  }
}

Report joined_report(const std::deque<FunctionJob>& jobs, const Written& written) {
  Report all{.target = written.target, .chose_oldest_target = written.chose_oldest_target};
  const auto add_once = [](std::vector<std::string>& to, const std::vector<std::string>& lines) {
    for (const std::string& line : lines) {
      if (std::ranges::count(to, line) == 0) to.push_back(line);
    }
  };
  for (const FunctionJob& job : jobs) {
    const Report& own = job.report();
    add_once(all.warnings, own.warnings);
    add_once(all.conditions, own.conditions);
    all.device_rules_checked = own.device_rules_checked;
    all.kept_in_fp32.insert(all.kept_in_fp32.end(), own.kept_in_fp32.begin(), own.kept_in_fp32.end());
    if (own.float16 && (!all.float16 || own.float16->weights < all.float16->weights)) all.float16 = own.float16;
    all.checks.insert(all.checks.end(), own.checks.begin(), own.checks.end());
  }
  for (const auto& [name, program] : written.device_programs)
    all.placements.push_back(engine::predict_placement(name, program));
  add_once(all.warnings, written.warnings);
  return all;
}

/// Writes the module, and with verification again for as long as calibration improves it.
Report write_and_check(const ModuleSource& module, std::deque<FunctionJob>& jobs, const StagedOutput& output,
                       const Format& format) {
  const ConvertOptions& options = module.functions[0].options;
  const std::optional<Precision> usual = module.keeps_precision ? std::nullopt : format.writer->usual_precision;
  const bool reads_back = options.verify || format.has_device_rules || !options.report_page.empty();
  while (true) {
    if (options.progress) options.progress("Writing");
    ModuleToWrite contents{{},
                           module.metadata,
                           options.precision ? options.precision : usual,
                           options.ios,
                           options.opset,
                           module.keeps_precision ? unit_in(module.metadata) : options.optimize_for,
                           module.original};
    for (FunctionJob& job : jobs) contents.functions.push_back(job.start_writing());
    const Written written = format.writer->write(contents, output.path());
    for (FunctionJob& job : jobs) job.finish_writing();
    bool is_improved = false;
    if (reads_back) {
      const ModelSource file = find_written_model(output.path());
      for (FunctionJob& job : jobs)
        in_function(module, job.source(), [&] { is_improved |= job.check(file, jobs.size() > 1); });
    }
    if (!is_improved) return joined_report(jobs, written);
    output.start_over();
  }
}

/// Runs `work`, which may add functions, and fails if one of their sources is overwritten meanwhile.
void using_sources(const std::vector<FunctionSource>& functions, FunctionRef<void()> work) {
  const FunctionSource first = {.shown_name = functions[0].shown_name, .source = functions[0].source};
  using_source(first.shown_name, first.source, [&] {
    work();
    for (const FunctionSource& function : functions) function.source.stored.expect_unchanged();
  });
}

/// Replaces the file that was just written by its compressed form.
void compress_written(const FunctionJob& job, const StagedOutput& output, Report& report) {
  const ConvertOptions& options = job.source().options;
  const ModelSource plain = find_model(output.path());
  const int version = read_model(plain).version;
  output.start_over();  // What was read stays mapped.
  const CompressOptions request{.measure = options.verify,
                                .goal = options.compression,
                                .more_samples = job.samples(),
                                .progress = options.progress};
  const Report compressed = write_calibrated(plain, output.path(), request);
  check((!options.ios && !options.opset) || read_model(output.path()).version == version,
        "this compression needs {}; choose that, or no version", compressed.target);
  if (report.chose_oldest_target)
    report.target = compressed.target + report.target.substr(std::min(report.target.find(','), report.target.size()));
  // Only the first file knew the source's modules.
  for (size_t i = 0; i < std::min(report.placements.size(), compressed.placements.size()); ++i) {
    const auto shares = [](const Placement::Chip& chip) { return std::pair(chip.regions, chip.share); };
    if (!std::ranges::equal(report.placements[i].chips, compressed.placements[i].chips, {}, shares, shares))
      report.placements[i] = compressed.placements[i];
  }
  report.compression = compressed.compression;
}

/// Replaces the file that was just written by the pipeline around it.
void add_suppression(const DetectorSpec& detector, const StagedOutput& output, const Writer& writer, Report& report) {
  const ModelSource network = find_model(output.path());
  read_model(network);
  output.start_over();  // What was read stays mapped.
  writer.add_suppression(network, output.path(), detector);
  read_model(output.path());
  report.target += ", in a pipeline with non-maximum suppression";
}

}  // namespace

Report convert_module(ModuleSource module, const fs::path& destination) {
  const Format& format = format_to_write(destination);
  check(!module.functions.empty(), "there is no function to write");
  const fs::path page_path = module.functions[0].options.report_page;
  for (const FunctionSource& function : module.functions) {
    check_options(function.options, *format.writer);
    if (!page_path.empty()) expect_own_path(page_path, function.shown_name, destination);
  }
  StagedOutput output(destination);
  std::optional<StagedOutput> page;
  if (!page_path.empty()) page.emplace(page_path);
  Report report;
  using_sources(module.functions, [&] {
    if (const auto& progress = module.functions[0].options.progress) progress("Reading");
    ModelFile first = read_source(module.functions[0]);
    take_all_functions(module, first, *format.writer);
    check_names(module, *format.writer);
    if (!module.keeps_precision) record_unit(module.functions[0].options.optimize_for, module.metadata);
    if (module.keeps_precision && !unit_in(module.metadata)) record_unit(unit_in(first.metadata), module.metadata);
    std::deque<FunctionJob> jobs;
    for (const FunctionSource& function : module.functions) {
      in_function(module, function, [&] {
        jobs.emplace_back(function, jobs.empty() ? std::move(first) : read_source(function), format);
      });
    }
    report = write_and_check(module, jobs, output, format);
    // One function that passes must not cover for another of which nothing could be run.
    const auto failed = std::ranges::find_if(
        jobs, [](const FunctionJob& job) { return job.source().options.verify && !job.report().verified(); });
    if (failed == jobs.end() && module.functions[0].options.compression) compress_written(jobs[0], output, report);
    if (page) {
      write_file(page->path(), jobs[0].page(output.path(), report));
      page->commit();
    }
    if (failed != jobs.end()) fail_verification(failed->source().shown_name, report);
    if (report.compression) expect_within_limit(*report.compression);
    if (const auto& detector = module.functions[0].options.detector)
      add_suppression(*detector, output, *format.writer, report);
  });
  in_file(destination, [&] {
    for (const FunctionSource& function : module.functions) expect_source_spared(output, function.source);
    commit_model(output, module.functions[0].source);
  });
  return report;
}

Report convert(const fs::path& source, const fs::path& destination, const ConvertOptions& options) {
  return convert_source(open_source(source), destination, options);
}

Report combine(const std::vector<FunctionSpec>& functions, const fs::path& destination) {
  ModuleSource module{.keeps_precision = true};
  for (const auto& [name, path, source_function] : functions)
    module.functions.push_back(
        {.name = name, .shown_name = path, .source = open_source(path), .options = {.function = source_function}});
  return convert_module(std::move(module), destination);
}

void expect_known_extension(const fs::path& destination) { format_to_write(destination); }

Report convert_source(const ModelSource& source, const fs::path& destination, const ConvertOptions& options,
                      const Original& original) {
  return convert_module(
      {{{.shown_name = source.given_path, .source = source, .options = options, .original = original}}}, destination);
}

Report convert_built(const std::string& name, const ProgramReader& reader, const fs::path& destination,
                     const ConvertOptions& options) {
  return convert_module({{{.shown_name = name, .reader = reader, .options = options}}}, destination);
}

}  // namespace transom
