#include <mutex>

#include "api/fallback.h"
#include "api/model_file.h"
#include "base/error.h"
#include "base/staged_output.h"
#include "formats/onnx/writer.h"
#include "formats/torch/script/reader.h"
#include "runtime/executor.h"
#include "runtime/feed.h"
#include "transom/transom.h"

namespace transom {

namespace fs = std::filesystem;

namespace {

/// A program with the means to run it.
struct Runner {
  explicit Runner(std::shared_ptr<const Program> source)
      : program(std::move(source)), executor(program->graph, program->signature.inputs, Use::repeatedly) {}

  NamedTensors run(const NamedTensors& inputs, Fallback* fallback) const {
    Tensors arguments;
    for (const std::optional<Tensor>& tensor : arrange(*program, inputs)) {
      if (!tensor)
        fail("the input \"{}\" ({}) is missing", program->signature.inputs[arguments.size()],
             program->graph.inputs()[arguments.size()].type());
      arguments.push_back(*tensor);
    }
    expect_enumerated(*program, arguments);
    NamedTensors outputs;
    const auto fitted = fallback != nullptr ? fallback->executor_for(*program, arguments) : nullptr;
    for (Tensor& result : (fitted ? *fitted : executor).run(arguments))
      outputs.emplace_back(program->signature.outputs[outputs.size()], std::move(result));
    return outputs;
  }

  std::shared_ptr<const Program> program;
  Executor executor;
};

}  // namespace

struct Model::State {
  fs::path path;
  /// Of a scripted model, which cannot be read without shapes, it holds only the names of the inputs.
  ModelFile file;
  std::optional<Bytes> script;
  std::unique_ptr<Fallback> fallback;
};

struct Session::State {
  /// TorchScript is read for the shapes that it is given, and kept until they change.
  std::shared_ptr<const Runner> runner_for(const NamedTensors& inputs) const {
    const std::lock_guard lock(mutex);
    if (!model->script) return runner;
    std::vector<std::pair<std::string, Type>> wanted;
    for (const auto& [name, tensor] : inputs) wanted.emplace_back(name, Type::of(tensor));
    if (runner == nullptr || wanted != script_inputs)
      runner = std::make_shared<const Runner>(
          std::make_shared<const Program>(torch::read_script(*model->script, {}, inputs)));
    script_inputs = std::move(wanted);
    return runner;
  }

  std::shared_ptr<const Model::State> model;
  mutable std::mutex mutex;
  mutable std::shared_ptr<const Runner> runner;
  mutable std::vector<std::pair<std::string, Type>> script_inputs;
};

Model load(const fs::path& path) {
  Model::State state{fs::absolute(path), {Format::torchscript}, map_if_torchscript(path)};
  std::optional<std::vector<std::string>> shapeless;
  if (state.script) in_file(path, [&] { shapeless = torch::inputs_without_shapes(*state.script); });
  if (shapeless) {
    state.file.program.signature.inputs = *shapeless;
  } else {
    state.file = open_model(path);
  }
  if (state.file.read_for_shapes) state.fallback = std::make_unique<Fallback>(state.file.read_for_shapes);
  return Model(std::make_shared<const Model::State>(std::move(state)));
}

const Program& program_of(const Model& model) { return model.state_->file.program; }

const std::vector<std::string>& Model::input_names() const { return state_->file.program.signature.inputs; }

const std::vector<std::string>& Model::output_names() const { return state_->file.program.signature.outputs; }

void Model::save(const fs::path& path) const {
  const Format format = format_to_write(path);
  if (format != state_->file.format || (format == Format::coreml) != fs::is_directory(state_->path)) {
    convert(state_->path, path);
    return;
  }
  StagedOutput output(path);
  in_file(path, [&] {
    if (format == Format::onnx) {
      onnx::copy(state_->path, output.path());
    } else {
      fs::copy(state_->path, output.path(), fs::copy_options::recursive);
    }
    output.commit_with_companion(onnx::repoint);
  });
}

Session::Session(const Model& model) {
  auto state = std::make_shared<State>();
  state->model = model.state_;
  const std::shared_ptr<const Program> program(model.state_, &model.state_->file.program);
  if (!model.state_->script)
    in_file(model.state_->path.filename(), [&] { state->runner = std::make_shared<const Runner>(program); });
  state_ = std::move(state);
}

NamedTensors Session::run(const NamedTensors& inputs) const {
  NamedTensors outputs;
  in_file(state_->model->path.filename(),
          [&] { outputs = state_->runner_for(inputs)->run(inputs, state_->model->fallback.get()); });
  return outputs;
}

const char* version() { return TRANSOM_VERSION; }

}  // namespace transom
