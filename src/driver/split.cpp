// Splits a file into parts of the same format, and verifies their chain against it.

#include <algorithm>
#include <deque>

#include "driver/convert.h"
#include "driver/unit_record.h"
#include "export/parts.h"
#include "formats/model_file.h"
#include "io/staged_output.h"

namespace transom {
namespace {

namespace fs = std::filesystem;

/// For the ops and the small constants of a part.
constexpr uint64_t kReservedShare = 50;

struct Function {
  std::string name;
  Program whole;
  std::optional<Unit> unit;
  std::vector<Program> parts;
};

std::deque<Function> read_functions(const ModelSource& source, const std::string& chosen) {
  ModelFile first = read_model(source, {.function = chosen});
  const std::vector<std::string> names = chosen.empty() ? first.functions : std::vector<std::string>();
  std::deque<Function> functions;
  functions.push_back(
      {names.empty() ? std::string(kMainFunction) : names[0], std::move(first.program), unit_in(first.metadata)});
  for (size_t i = 1; i < names.size(); ++i)
    functions.push_back({names[i], read_model(source, {.function = names[i]}).program});
  return functions;
}

/// Halves that are within a few percent of the most equal ones, so that there is a choice of cuts.
std::vector<size_t> bisection(const Layers& layers) {
  const uint64_t all = layers.weight_bytes(0, layers.count());
  for (uint64_t percent = 53; percent < 100; percent += 3) {
    const auto cuts = layers.cuts(all * percent / 100);
    if (cuts && cuts->size() == 1) return *cuts;
  }
  fail("it cannot be cut in two, since one layer, or the layers around one state, have nearly all of its weights");
}

std::vector<size_t> cuts_below(const Layers& layers, uint64_t most_bytes) {
  const auto cuts = layers.cuts(most_bytes - most_bytes / kReservedShare);
  if (!cuts) {
    fail(
        "it cannot be cut into parts of {} bytes, since one layer, or the layers around one state, need more; "
        "compress it, or allow larger parts",
        most_bytes);
  }
  return *cuts;
}

void cut(std::deque<Function>& functions, std::optional<uint64_t> most_bytes) {
  const Layers first(functions[0].whole);
  const std::vector<size_t> cuts = most_bytes ? cuts_below(first, *most_bytes) : bisection(first);
  for (Function& function : functions) {
    const Layers layers(function.whole);
    check(layers.matches(first), "its functions \"{}\" and \"{}\" have different layers; choose one function to split",
          functions[0].name, function.name);
    function.parts = cut_into_parts(layers, cuts);
  }
}

uint64_t bytes_in(const fs::path& folder) {
  uint64_t bytes = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder))
    bytes += entry.is_regular_file() ? entry.file_size() : 0;
  return bytes;
}

Report write_part(std::deque<Function>& functions, size_t number, const fs::path& path) {
  ModuleSource module{.keeps_precision = true};
  record_unit(functions[0].unit, module.metadata);
  for (Function& function : functions) {
    module.functions.push_back(
        {.name = function.name,
         .shown_name = path.filename(),
         .reader = [&](const InputRequests&, const NamedTensors&) { return std::move(function.parts[number]); },
         .options = {.verify = false}});
  }
  return convert_module(std::move(module), path);
}

void verify_chain(const Function& function, const std::deque<StagedOutput>& outputs, Report& report) {
  std::vector<Program> written;
  for (const StagedOutput& output : outputs)
    written.push_back(read_model(output.path(), {.function = function.name}).program);
  const Findings findings = Verifier(function.whole, {.is_translation = true}).check(chain(function.whole, written));
  std::ranges::copy(findings.checks, std::back_inserter(report.checks));
  if (!report.verified())
    throw VerificationError("the parts differ from the whole, so nothing was written.\n" + report.str());
}

}  // namespace

SplitResult split_source(const ModelSource& source, const fs::path& folder, const SplitOptions& options) {
  const Writer* writer = source.format->writer;
  check(writer != nullptr, "only a converted model can be split; convert it first");
  std::error_code error;
  fs::create_directories(folder, error);
  check(!error, "cannot make the folder {}: {}", folder.string(), error.message());
  const std::string own_name = without_trailing_slash(source.given_path).stem().string() + "_";
  SplitResult result;
  using_source(source.given_path, source, [&] {
    std::deque<Function> functions = read_functions(source, options.function);
    cut(functions, options.most_bytes);
    std::deque<StagedOutput> outputs;
    for (size_t i = 0; i < functions[0].parts.size(); ++i) {
      const std::string name =
          fmt::format("{}chunk{}{}", options.prefix.value_or(own_name), i + 1, source.format->extensions[0]);
      const fs::path staged = outputs.emplace_back(result.parts.emplace_back(folder / name)).path();
      result.report = write_part(functions, i, staged);
      const uint64_t bytes = bytes_in(staged.parent_path());
      check(bytes <= options.most_bytes.value_or(bytes),
            "with its ops, {} has {} bytes; ask for somewhat smaller parts", name, bytes);
    }
    // What is said of one part's interface does not hold for the chain.
    result.report = {.target = result.report.target, .device_rules_checked = result.report.device_rules_checked};
    for (const Function& function : functions) {
      if (options.verify) verify_chain(function, outputs, result.report);
    }
    for (const StagedOutput& output : outputs) expect_source_spared(output, source);
    for (StagedOutput& output : outputs) commit_model(output, source);
  });
  return result;
}

SplitResult split_model(const fs::path& source, const fs::path& folder, const SplitOptions& options) {
  return split_source(open_source(source), folder, options);
}

}  // namespace transom
