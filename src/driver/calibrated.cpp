#include "driver/calibrated.h"

#include <algorithm>
#include <map>

#include "compress/calibrate.h"
#include "compress/damage.h"
#include "driver/convert.h"
#include "driver/unit_record.h"
#include "formats/model_file.h"
#include "import/size_record.h"
#include "runtime/executor.h"
#include "runtime/feed.h"
#include "tensor/cast.h"
#include "transforms/rewrite.h"
#include "verify/samples.h"
#include "verify/sizes.h"

namespace transom {
namespace {

using compression::Function;

/// One tensor for each type, since a cache for every sample would take gigabytes.
class Zeros {
 public:
  const Tensor& of(const Type& type) {
    const Ints shape = type.shape.values();
    const auto [entry, is_new] = made_.try_emplace({type.dtype, shape});
    if (is_new) entry->second = zero_tensor(type.dtype, shape);
    return entry->second;
  }

 private:
  std::map<std::pair<DType, Ints>, Tensor> made_;
};

/// States that a sample leaves out are zeros.
Tensors inputs_for(const Program& program, const NamedTensors& sample, Zeros& zeros) {
  const std::vector<std::optional<Tensor>> given = arrange(program, sample);
  const std::vector<std::string>& names = program.signature.inputs;
  Tensors inputs;
  Bindings sizes;
  for (size_t i = 0; i < given.size(); ++i) {
    const Type& type = program.graph.inputs()[i].type();
    const std::optional<Tensor>& tensor = given[i];
    check(tensor || i + program.signature.state_count >= given.size(), "the input \"{}\" is missing",
          printable(names[i]));
    inputs.push_back(tensor ? *tensor : zeros.of(type));
    match_input(names[i], type, inputs.back(), sizes);
  }
  check_guards(program.graph.body(), sizes);
  expect_enumerated(program, inputs);
  return inputs;
}

/// Each goes to the first function that takes it. Every fifth of a function's is held out, or else its last.
void deal_samples(const std::vector<NamedTensors>& samples, std::vector<Function>& functions) {
  constexpr size_t kPeriod = 5;
  std::vector<std::vector<Tensors>> taken(functions.size());
  Zeros zeros;
  for (size_t number = 0; number < samples.size(); ++number) {
    std::optional<std::string> refusal;
    for (size_t i = 0; i <= functions.size(); ++i) {
      if (i == functions.size()) fail("sample {}: {}", number + 1, refusal.value_or(""));
      try {
        Tensors inputs = inputs_for(functions[i].program, samples[number], zeros);
        // A repeat of a sample that calibration has seen would flatter the result.
        const auto is_same = [&](const Tensors& other) {
          return std::ranges::equal(other, inputs, {}, bytes_of, bytes_of);
        };
        if (std::ranges::none_of(taken[i], is_same)) taken[i].push_back(std::move(inputs));
        break;
      } catch (const Error& error) {
        refusal = refusal.value_or(error.what());
      }
    }
  }
  for (size_t i = 0; i < functions.size(); ++i) {
    for (size_t number = 0; number < taken[i].size(); ++number) {
      const bool is_held_out = (number + 1) % std::min(kPeriod, taken[i].size()) == 0;
      (is_held_out ? functions[i].held_out : functions[i].fitting).push_back(std::move(taken[i][number]));
    }
  }
}

/// Returns what the error is measured on.
std::string settle_samples(std::vector<Function>& functions, const compression::Goal& goal,
                           std::vector<std::string>& warnings) {
  size_t fitting = 0;
  size_t held_out = 0;
  for (const Function& function : functions)
    std::tie(fitting, held_out) = std::pair(fitting + function.fitting.size(), held_out + function.held_out.size());
  const bool needs_samples =
      goal.activation_bits || !goal.weight_bits || goal.weight_bits == 5 || goal.weight_bits == 7;
  check(fitting > 0 || !needs_samples,
        "this compression needs at least two different samples, to calibrate with and to measure the error on; give "
        "some dozens of real inputs with samples= or --samples");
  if (fitting == 0)
    warnings.emplace_back(
        "Without samples the weights are not calibrated. Some dozens of real inputs would lower the error.");
  if (held_out > 0) return fmt::format("{} of your samples, which calibration did not see", held_out);
  const Program& program = functions[0].program;
  const std::optional<Bindings> sizes = choose_sizes(program, SizeChoice::usual);
  if (!sizes) fail("no input sizes were found that the model takes; give samples");
  const Sampler sampler(program);
  functions[0].held_out = {sampler.make(*sizes), sampler.make(*sizes, {.seed = 1})};
  return sampler.origin();
}

ModuleSource module_of(const ModelSource& source, const std::vector<Function>& functions,
                       const std::vector<Graph>& graphs, const CompressOptions& options) {
  ModuleSource module{.keeps_precision = true, .original = &source.stored};
  for (size_t i = 0; i < functions.size(); ++i) {
    const Signature& signature = functions[i].program.signature;
    FunctionSource& function = module.functions.emplace_back(FunctionSource{functions[i].name, source.given_path});
    function.reader = [&graph = graphs[i], &signature](const InputRequests& /*requests*/,
                                                       const NamedTensors& /*samples*/) {
      return Program{rebuild(graph, {}), signature};
    };
    function.options = {.verify = options.measure, .progress = options.progress};
    for (size_t input = 0; options.measure && !functions[i].held_out.empty() && input < signature.inputs.size();
         ++input)
      function.options.samples.emplace_back(signature.inputs[input], functions[i].held_out[0][input]);
  }
  return module;
}

std::vector<Deviation::Output> measure_file(const std::filesystem::path& path, const std::vector<Function>& functions,
                                            const compression::Goal& goal) {
  std::vector<Deviation::Output> all;
  for (const Function& function : functions) {
    if (function.held_out.empty()) continue;
    const ModelFile written = read_model(path, {.function = functions.size() > 1 ? function.name : ""});
    for (Deviation::Output output :
         compression::DamageMeter(function.program, function.held_out, goal.max_error).measure(written.program.graph)) {
      if (functions.size() > 1) output.name = fmt::format("{} of {}", output.name, function.name);
      all.push_back(std::move(output));
    }
  }
  return all;
}

}  // namespace

Report write_calibrated(const ModelSource& source, const std::filesystem::path& path, const CompressOptions& options) {
  compression::Goal goal = options.goal.value_or(compression::Goal());
  validate(goal);
  check(source.format->writer != nullptr && source.format->writer->keeps_compressed_weights,
        "only ML Programs, Core AI and ONNX models can be calibrated, and this is {}; convert it first",
        source.format->name);
  check(!goal.leaves_weights || source.format->has_device_rules,
        "ONNX Runtime rounds the weights of a layer on rounded activations; compress them too, with transom.compress");
  ModelFile file = read_model(source);
  std::vector<Function> functions;
  functions.push_back(
      {file.functions.empty() ? std::string(kMainFunction) : file.functions[0], std::move(file.program)});
  for (size_t i = 1; i < file.functions.size(); ++i)
    functions.push_back({file.functions[i], read_model(source, {.function = file.functions[i]}).program});
  goal.palettes |=
      unit_in(file.metadata) == Unit::neural_engine && goal.weight_bits.value_or(goal.max_error ? 0 : 8) < 8;

  std::vector<NamedTensors> samples = options.more_samples;
  if (!options.samples.empty()) samples.insert(samples.begin(), options.samples);
  deal_samples(samples, functions);
  CompressionReport compression{.bytes_before = stored_size(source)};
  compression.deviation.samples = settle_samples(functions, goal, compression.warnings);
  compression::Calibrated calibrated = compression::calibrate(functions, goal, options.progress);
  compression.weights = std::move(calibrated.weights);
  compression.quantized_activations = calibrated.quantized_activations;
  const bool has_changed = calibrated.quantized_activations > 0 ||
                           std::ranges::any_of(compression.weights, &compression::WeightRecord::bits);
  check(has_changed, "{}",
        goal.weight_bits || !goal.max_error ? "the model has no layer left to compress; those with up to 2,048 "
                                              "weights, and compressed ones, stay as they are"
                                            : "no layer can be compressed within this error; raise it");

  ModuleSource module = module_of(source, functions, calibrated.graphs, options);
  module.metadata = file.metadata;
  std::erase_if(module.metadata, [](const auto& entry) { return entry.first.starts_with(SizeRecord::kKey); });
  Report report = convert_module(std::move(module), path);
  calibrated.graphs.clear();
  if (options.progress) options.progress("Measuring the error");
  compression.deviation.outputs = measure_file(path, functions, goal);
  const ModelSource written = find_model(path);
  const int version = read_model(written).version;
  compression.bytes_after = stored_size(written);
  if (version > file.version)
    compression.warnings.push_back(
        fmt::format("The model now needs {} {}, which is the first that has its compressed forms.",
                    source.format->has_device_rules ? "iOS" : "opset", version));
  report.compression = std::move(compression);
  return report;
}

void expect_within_limit(const CompressionReport& report) {
  for (const Deviation::Output& output : report.deviation.outputs) {
    if (output.judged_error() <= output.limit.value_or(0)) continue;
    throw VerificationError(
        fmt::format("the compressed model is beyond its limit, so nothing was written.\n{}Take more bits or more "
                    "samples, let max_error= or "
                    "--max-error choose the bits, or give that beside the bits to raise the limit.",
                    report.str()));
  }
}

}  // namespace transom
