#include "commands.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>

#include <unistd.h>

#include "arguments.h"
#include "io/json_output.h"
#include "io/npy.h"
#include "io/staged_output.h"
#include "pictures/files.h"
#include "python.h"
#include "support/error.h"
#include "tensor/cast.h"
#include "tensor/images.h"
#include "transom/transom.h"

namespace transom::cli {
namespace {

/// One line on a terminal that says what is going on, and is erased at the end. It writes nothing to a pipe.
class ProgressLine {
 public:
  explicit ProgressLine(const Flags& flags) : shown_(!flags.quiet && isatty(STDERR_FILENO) != 0) {}
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (shown_) std::fputs(kErase, stderr);
  }

  void show(std::string_view step) const {
    if (shown_) fmt::print(stderr, "{}{}...", kErase, printable(step));
  }

 private:
  static constexpr const char* kErase = "\r\x1b[K";
  bool shown_;
};

void show(const Flags& flags, const std::string& text, const std::string& json) {
  if (flags.json) {
    fmt::print("{}\n", json);
  } else if (!flags.quiet) {
    fmt::print("{}", printable_lines(text));
  }
  if (std::fflush(stdout) != 0) fail("cannot write the output: {}", std::strerror(errno));
}

compression::Scheme scheme_of(const Flags& flags) {
  using namespace compression;
  if (flags.quantize && flags.block)
    return {
        Quantize{.bits = *flags.quantize, .granularity = Quantize::Granularity::block, .block_sizes = {*flags.block}}};
  if (flags.quantize) return {Quantize{*flags.quantize}};
  if (flags.palettize) return {Palettize{.bits = flags.palettize}};
  if (flags.prune) return {PruneSmallest{*flags.prune}};
  throw UsageError("choose --weight-bits or --max-error, or one of --quantize, --palettize and --prune");
}

ConvertOptions convert_options(const Flags& flags) {
  ConvertOptions options = flags.convert;
  options.verify = !flags.no_verify;
  for (const std::string& input : flags.inputs) options.inputs.push_back(parse_input(input));
  for (const std::string& output : flags.outputs) options.outputs.push_back(parse_output(output));
  for (const std::string& size : flags.sizes) add_size(size, options);
  for (const std::string& image : flags.images) add_image(image, options);
  for (const std::string& buffer : flags.states) options.states.push_back({buffer});
  for (const std::string& value : flags.defaults) add_default(value, options);
  for (const std::string& value : flags.fixed) {
    if (!options.fixed_inputs.insert(parse_value("--fix", value)).second)
      throw UsageError(fmt::format("--fix {}: that input is fixed twice", value));
  }
  if (flags.detector) {
    options.detector = DetectorSpec{read_labels(flags.labels)};
  } else if (!flags.labels.empty()) {
    options.classifier = ClassifierSpec{read_labels(flags.labels)};
  }
  options.report_page = flags.report;
  if (flags.has_goal()) options.compression = flags.goal;
  if (!flags.unit.empty()) options.optimize_for = flags.unit == "gpu" ? Unit::gpu : Unit::neural_engine;
  if (!flags.precision.empty()) options.precision = flags.precision == "fp16" ? Precision::fp16 : Precision::fp32;
  if (!flags.target.empty()) options.ios = std::stoi(flags.target.substr(3));
  options.samples = read_tensors(flags.tensors);
  options.more_samples = read_samples(flags.samples);
  return options;
}

std::vector<std::pair<std::string, double>> best_classes(const Classes& classes, const NamedTensors& results) {
  constexpr size_t kShown = 5;
  if (!classes.scores_output) return {};
  const std::vector<double> scores = to_doubles(results[*classes.scores_output].second);
  std::vector<std::pair<std::string, double>> ranked;
  std::visit(
      [&](const auto& labels) {
        for (size_t i = 0; i < std::min(labels.size(), scores.size()); ++i) {
          if (!std::isnan(scores[i])) ranked.emplace_back(fmt::format("{}", labels[i]), scores[i]);
        }
      },
      classes.labels);
  std::ranges::stable_sort(ranked, std::greater(), &std::pair<std::string, double>::second);
  ranked.resize(std::min(ranked.size(), kShown));
  return ranked;
}

/// `resize` is the value of --resize, without which a picture has to fit as it is.
NamedTensors with_fitting_pictures(const Model& model, NamedTensors inputs, std::string_view resize) {
  if (resize.empty() && model.input_images().empty()) return inputs;
  NamedTensors fitting = model.with_pictures_resized(inputs, resize == "crop" ? Resizing::crop : Resizing::stretch);
  for (size_t i = 0; resize.empty() && i < inputs.size(); ++i) {
    const Ints& given = inputs[i].second.shape();
    const Ints& wanted = fitting[i].second.shape();
    if (given == wanted) continue;
    fail("a picture is {} wide and {} high, and the model takes {} by {}; pass --resize crop or --resize stretch",
         given[1], given[0], wanted[3], wanted[2]);
  }
  return fitting;
}

}  // namespace

ExitStatus convert_command(const Flags& flags) {
  try {
    expect_known_extension(flags.output);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
  if (names_pretrained_model(flags.model)) return convert_pretrained_command(flags);
  if (flags.context || flags.revision || flags.trust_remote_code)
    throw UsageError("--context, --revision and --trust-remote-code only apply to a model named as hf:NAME");
  ConvertOptions options = convert_options(flags);
  Report report;
  {
    const ProgressLine progress(flags);
    options.progress = [&](std::string_view step) { progress.show(step); };
    report = convert(flags.model, flags.output, options);
  }
  show(flags, fmt::format("Wrote {}\n{}", flags.output, report), report.json());
  return kDone;
}

ExitStatus compress_command(const Flags& flags) {
  if (flags.has_goal() && (flags.quantize || flags.palettize || flags.prune))
    throw UsageError("--quantize, --palettize and --prune do not calibrate, and go with no flag that does");
  CompressOptions options{.plan = flags.has_goal() ? std::nullopt : std::optional(compression::Plan{scheme_of(flags)}),
                          .measure = !flags.no_verify,
                          .samples = read_tensors(flags.tensors),
                          .goal = flags.has_goal() ? std::optional(flags.goal) : std::nullopt,
                          .more_samples = read_samples(flags.samples),
                          .report_page = flags.report};
  CompressionReport report;
  {
    const ProgressLine progress(flags);
    progress.show("Compressing");
    options.progress = [&](std::string_view step) { progress.show(step); };
    report = compress(flags.model, flags.output, options);
  }
  show(flags, fmt::format("Wrote {}\n{}", flags.output, report), report.json());
  return kDone;
}

ExitStatus split_command(const Flags& flags) {
  SplitResult result;
  {
    const ProgressLine progress(flags);
    progress.show("Splitting");
    result =
        split_model(flags.model, flags.output,
                    {.most_bytes = flags.part_bytes, .function = flags.convert.function, .verify = !flags.no_verify});
  }
  std::string text;
  JsonOutput json = JsonOutput::parse(result.report.json());
  for (const std::filesystem::path& part : result.parts) {
    text += fmt::format("Wrote {}\n", part.string());
    json["parts"].push_back(part.string());
  }
  show(flags, text + result.report.str(), json_text(json));
  return kDone;
}

ExitStatus run_command(const Flags& flags) {
  const bool wants_picture = flags.output.ends_with(".png");
  if (!flags.output.empty() && !flags.output.ends_with(".npz") && !wants_picture)
    throw UsageError("the output's name must end in .npz or .png");
  std::optional<StagedOutput> output;
  if (!flags.output.empty()) output.emplace(flags.output);
  const Model model = load(flags.model, flags.convert.function);
  check(!wants_picture || model.output_images().size() == 1,
        "a .png needs a model with one image output, and this has {}; write an .npz", model.output_images().size());
  NamedTensors results;
  {
    const ProgressLine progress(flags);
    progress.show("Running");
    results = Session(model).run(with_fitting_pictures(model, read_tensors(flags.tensors), flags.resize));
  }
  if (output) {
    if (wants_picture) {
      const auto [position, layout] = *model.output_images().begin();
      write_png(output->path(), picture_from_image(results[position].second, layout));
    } else {
      write_npz(output->path(), results);
    }
    output->commit();
  }
  std::string text = output ? fmt::format("Wrote {}\n", flags.output) : "";
  JsonOutput json{{"outputs", JsonOutput::array()}};
  for (const auto& [name, tensor] : results) {
    text += fmt::format("  {}: {}[{}]\n", printable(name), tensor.dtype(), join(tensor.shape()));
    json["outputs"].push_back({{"name", name}, {"dtype", long_name(tensor.dtype())}, {"shape", tensor.shape()}});
  }
  if (const std::optional<Classes>& classes = model.classes()) {
    const int64_t number = to_ints(results[classes->label_output].second).at(0);
    const auto* names = std::get_if<std::vector<std::string>>(&classes->labels);
    const std::string label = names != nullptr ? names->at(number) : std::to_string(number);
    text += fmt::format("Class: {}\n", printable(label));
    json["class"] = label;
    for (const auto& [name, score] : best_classes(*classes, results)) {
      text += fmt::format("  {:<9.4g} {}\n", score, printable(name));
      json["scores"].push_back({{"class", name}, {"score", score}});
    }
  }
  show(flags, text, json_text(json));
  return kDone;
}

ExitStatus verify_command(const Flags& flags) {
  Report report;
  {
    const ProgressLine progress(flags);
    progress.show("Reading");
    report = verify(flags.model, flags.converted, read_tensors(flags.tensors),
                    {read_samples(flags.samples), flags.convert.tolerance,
                     [&](std::string_view step) { progress.show(step); }, flags.convert.function});
  }
  if (report.verified() || flags.json) show(flags, report.str(), report.json());
  if (report.verified()) return kDone;
  fmt::print(stderr, "transom: {} does not match {}\n{}", printable(flags.converted), printable(flags.model), report);
  return kMismatch;
}

ExitStatus inspect_command(const Flags& flags) {
  const ConvertOptions options = convert_options(flags);
  const Inspection inspection = inspect(flags.model, {options.inputs, options.sizes, flags.graph, options.function});
  show(flags, inspection.str(), inspection.json());
  if (inspection.refusal.empty()) return kDone;
  fmt::print(stderr, "transom: {}: {}\n", printable(flags.model), inspection.refusal);
  return kRefused;
}

ExitStatus bench_command(const Flags& flags) {
  ConvertOptions options = convert_options(flags);
  Benchmark benchmark;
  {
    const ProgressLine progress(flags);
    progress.show("Timing");
    benchmark = bench(flags.model, {options.inputs, options.sizes, std::move(options.samples), flags.runs,
                                    flags.profile, options.function});
  }
  show(flags, benchmark.str(), benchmark.json());
  return kDone;
}

ExitStatus ops_command(const Flags& flags) {
  const SupportedOps ops = supported_ops(flags.format);
  JsonOutput families = JsonOutput::array();
  for (const auto& [title, names] : ops.families) families.push_back({{"title", title}, {"ops", names}});
  show(flags, join(ops.names, "\n") + "\n",
       json_text({{"format", flags.format}, {"ops", ops.names}, {"families", families}}));
  return kDone;
}

ExitStatus report_failure(const Flags& flags, const std::string& message, ExitStatus status) {
  fmt::print(stderr, "transom: {}\n", printable_lines(message));
  if (flags.json) fmt::print("{}\n", json_text({{"error", message}, {"status", static_cast<int>(status)}}));
  return status;
}

}  // namespace transom::cli
