#include "api/fallback.h"
#include "api/model_file.h"
#include "base/error.h"
#include "base/output.h"
#include "formats/onnx/writer.h"
#include "runtime/executor.h"
#include "runtime/feed.h"
#include "transom/transom.h"

namespace transom {

namespace fs = std::filesystem;

struct Model::State {
  fs::path path;
  ModelFile file;
  std::unique_ptr<Fallback> fallback;
};

struct Session::State {
  std::shared_ptr<const Model::State> model;
  Executor executor;
};

Model load(const fs::path& path) {
  Model::State state{fs::absolute(path), open_model(path)};
  if (state.file.read_for_shapes) state.fallback = std::make_unique<Fallback>(state.file.read_for_shapes);
  return Model(std::make_shared<const Model::State>(std::move(state)));
}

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
    output.commit();
  });
}

Session::Session(const Model& model) {
  const Program& program = model.state_->file.program;
  in_file(model.state_->path.filename(), [&] {
    state_ = std::make_shared<const State>(State{model.state_, {program.graph, program.signature.inputs}});
  });
}

NamedTensors Session::run(const NamedTensors& inputs) const {
  const Program& program = state_->model->file.program;
  NamedTensors outputs;
  in_file(state_->model->path.filename(), [&] {
    Tensors arguments;
    for (const std::optional<Tensor>& tensor : arrange(program, inputs)) {
      if (!tensor)
        fail("the input \"{}\" ({}) is missing", program.signature.inputs[arguments.size()],
             program.graph.inputs()[arguments.size()].type());
      arguments.push_back(*tensor);
    }
    Fallback* fallback = state_->model->fallback.get();
    const auto fitted = fallback != nullptr ? fallback->executor_for(program, arguments) : nullptr;
    for (Tensor& result : (fitted ? *fitted : state_->executor).run(arguments))
      outputs.emplace_back(program.signature.outputs[outputs.size()], std::move(result));
  });
  return outputs;
}

const char* version() { return TRANSOM_VERSION; }

}  // namespace transom
