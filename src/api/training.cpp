#include "api/training.h"

#include "formats/model_file.h"
#include "formats/onnx/read/reader.h"
#include "train/fit.h"
#include "train/ranks.h"
#include "train/trainer.h"

namespace transom {

namespace fs = std::filesystem;

train::ModelReader training_source(const fs::path& path, const TrainingOptions& options) {
  const ModelSource source = open_source(path);
  const auto read = [source](const InputRequests& requests, const NamedTensors& samples) {
    return read_model(source, requests, samples).program;
  };
  const auto has_shape = [](const InputSpec& input) { return input.shape.has_value(); };
  const bool follows_samples =
      source.format->takes_shapes_from_samples() && std::ranges::none_of(options.inputs, has_shape);
  return {path.string(), read, follows_samples, [source] { source.stored.expect_unchanged(); }};
}

train::ModelReader training_source(Bytes onnx_model) {
  constexpr std::string_view kNoModel = "the bytes are not an ONNX model";
  check(with_context([&] { return kNoModel; }, [&] { return onnx::looks_like_onnx(onnx_model); }), "{}", kNoModel);
  const auto read = [file = std::move(onnx_model)](const InputRequests& requests, const NamedTensors& /*samples*/) {
    return onnx::read(file, fs::current_path(), requests);
  };
  return {"the model", read};
}

TrainingSession TrainingAccess::make(const train::ModelReader& trained, const train::ModelReader& evaluated,
                                     const TrainingOptions& options) {
  std::unique_ptr<train::Trainer> trainer;
  in_file(trained.name, [&] { trainer = std::make_unique<train::Trainer>(trained, evaluated, options); });
  return TrainingSession(std::move(trainer));
}

ProgramReader TrainingAccess::reader_of(const TrainingSession& session) {
  return [&session](const InputRequests& requests, const NamedTensors& samples) {
    return session.trainer_->trained_program(requests, samples);
  };
}

TrainingSession::TrainingSession(const fs::path& model, const TrainingOptions& options) {
  const train::ModelReader source = training_source(model, options);
  *this = TrainingAccess::make(source, source, options);
}

TrainingSession::TrainingSession(std::unique_ptr<train::Trainer> trainer) : trainer_(std::move(trainer)) {}
TrainingSession::TrainingSession(TrainingSession&&) noexcept = default;
TrainingSession& TrainingSession::operator=(TrainingSession&&) noexcept = default;
TrainingSession::~TrainingSession() = default;

StepResult TrainingSession::step(const Batch& batch) {
  StepResult result;
  in_file(trainer_->name(), [&] { result = trainer_->step(batch); });
  return result;
}

std::vector<double> TrainingSession::fit(const BatchSource& batches, int64_t epochs) {
  return train::fit([this](const Batch& batch) { return step(batch); }, batches, epochs);
}

StepResult TrainingSession::evaluate(const Batch& batch) {
  StepResult result;
  in_file(trainer_->name(), [&] { result = trainer_->evaluate(batch); });
  return result;
}

NamedTensors TrainingSession::weights() const { return trainer_->weights(); }
void TrainingSession::set_weights(const NamedTensors& weights) { trainer_->set_weights(weights); }
std::vector<Optimizer> TrainingSession::optimizers() const { return trainer_->optimizers(); }
void TrainingSession::set_optimizers(const std::vector<Optimizer>& optimizers) { trainer_->set_optimizers(optimizers); }
NamedTensors TrainingSession::optimizer_state() const { return trainer_->optimizer_state(); }
void TrainingSession::set_optimizer_state(const NamedTensors& state) { trainer_->set_optimizer_state(state); }
uint64_t TrainingSession::seed() const { return trainer_->seed(); }
void TrainingSession::set_seed(uint64_t seed) { trainer_->set_seed(seed); }
int64_t TrainingSession::steps() const { return trainer_->steps(); }
int TrainingSession::rank() { return train::ranks::own(); }
int TrainingSession::world_size() { return train::ranks::count(); }
std::vector<std::string> TrainingSession::warnings() const { return trainer_->warnings(); }

std::vector<std::string> TrainingSession::save_checkpoint(const fs::path& path) const {
  std::vector<std::string> warnings;
  in_file(path, [&] { warnings = trainer_->save_checkpoint(path); });
  return warnings;
}

void TrainingSession::load_checkpoint(const fs::path& path) {
  in_file(path, [&] { trainer_->load_checkpoint(path); });
}

Report TrainingSession::convert(const fs::path& destination, const ConvertOptions& options) const {
  return convert_built(trainer_->name(), TrainingAccess::reader_of(*this), destination, options);
}

}  // namespace transom
