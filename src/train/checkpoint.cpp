#include "train/checkpoint.h"

#include "formats/onnx/read/reader.h"
#include "formats/onnx/write/writer.h"
#include "io/foreign_files.h"
#include "io/staged_output.h"
#include "tensor/cast.h"

namespace transom::train {
namespace {

constexpr int64_t kVersion = 1;
// A checkpoint's tensors beside the slots.
const std::string kVersionName = "transom/version";
const std::string kCountsName = "transom/counts";
const std::string kRatesName = "transom/learning_rates";

/// Stands in for a model that ONNX cannot hold.
Program step_count_model(int64_t steps) {
  Builder b;
  const Value count = b.sizes({steps});
  return {std::move(b).finish({count}), {.outputs = {"steps"}}};
}

/// A run must not be lost because ONNX cannot hold its model.
onnx::Translation translate_or_stand_in(FunctionRef<Program()> model, int64_t steps,
                                        const onnx::WriteOptions& options) {
  try {
    return onnx::translate(model(), options);
  } catch (const Error& error) {
    onnx::Translation stand_in = onnx::translate(step_count_model(steps), options);
    stand_in.warnings = {fmt::format("The checkpoint resumes training, but cannot run the model: {}", error.what())};
    return stand_in;
  }
}

Tensor take(Slots& slots, const std::string& name, DType dtype) {
  const auto entry = slots.extract(name);
  check(entry && entry.mapped().dtype() == dtype, "this is not a checkpoint: it has no \"{}\"", name);
  return entry.mapped();
}

}  // namespace

Tensor copy_of(const Tensor& tensor) {
  Tensor copy(tensor.dtype(), tensor.shape());
  std::copy_n(tensor.data(), tensor.byte_size(), copy.mutable_data());
  return copy;
}

std::vector<std::string> write_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint,
                                          FunctionRef<Program()> model) {
  const auto& [snapshot, rates] = checkpoint;
  const Ints counts{snapshot.steps, snapshot.pending, snapshot.updates, static_cast<int64_t>(snapshot.seed),
                    snapshot.draws};
  onnx::WriteOptions options{.training_state = {{kVersionName, integer_tensor(DType::i64, {}, {kVersion})},
                                                {kCountsName, integer_tensor(DType::i64, {std::ssize(counts)}, counts)},
                                                {kRatesName, tensor_of(DType::f64, {std::ssize(rates)}, rates)}}};
  options.training_state.insert(options.training_state.end(), snapshot.slots.begin(), snapshot.slots.end());

  const onnx::Translation translation = translate_or_stand_in(model, snapshot.steps, options);
  StagedOutput output(path, StagedOutput::Flush::always);
  onnx::write(translation, output.path(), options);
  output.commit_with_companion(onnx::repoint);
  return translation.warnings;
}

Checkpoint read_checkpoint(const std::filesystem::path& path) {
  const auto [file, folder] = StoredModel::at(path);
  expect_downloaded(file);
  check(onnx::looks_like_onnx(file), "this is not a checkpoint: it is not an ONNX file");
  Slots slots;
  for (const auto& [name, tensor] : onnx::read_training_state(file, folder)) slots[name] = copy_of(tensor);
  const Ints version = to_ints(take(slots, kVersionName, DType::i64));
  check(version == Ints{kVersion}, "the checkpoint has version {}, and only {} can be read", join(version), kVersion);
  const Ints counts = to_ints(take(slots, kCountsName, DType::i64));
  const auto is_count = [&](size_t i) { return counts[i] >= 0 && counts[i] < int64_t{1} << 62; };
  check(counts.size() == 5 && is_count(0) && is_count(1) && is_count(2) && is_count(4),
        "the checkpoint's counts are damaged");
  std::vector<double> rates = to_doubles(take(slots, kRatesName, DType::f64));
  return {{std::move(slots), counts[0], counts[1], counts[2], static_cast<uint64_t>(counts[3]), counts[4]},
          std::move(rates)};
}

}  // namespace transom::train
