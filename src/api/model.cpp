#include "api/model.h"

#include <algorithm>

#include "driver/convert.h"
#include "driver/fallback.h"
#include "driver/pictures.h"
#include "formats/model_file.h"
#include "io/staged_output.h"
#include "runtime/executor.h"
#include "runtime/feed.h"
#include "support/error.h"
#include "tensor/cast.h"
#include "tensor/memory.h"

namespace transom {

namespace fs = std::filesystem;

namespace {

using InputTypes = std::vector<std::pair<std::string, Type>>;

/// A program with the means to run it.
struct Runner {
  explicit Runner(std::shared_ptr<const Program> source)
      : program(std::move(source)), executor(program->graph, program->signature.inputs, Use::repeatedly) {}

  NamedTensors run(const NamedTensors& inputs, Fallback* fallback, std::span<const std::byte* const> given_up) const {
    const Tensors arguments = with_defaults(*program, arrange(*program, inputs));
    expect_enumerated(*program, arguments);
    NamedTensors outputs;
    const auto fitted = fallback != nullptr ? fallback->executor_for(*program, arguments) : nullptr;
    for (Tensor& result : (fitted ? *fitted : executor).run_in_place(arguments, given_up))
      outputs.emplace_back(program->signature.outputs[outputs.size()], std::move(result));
    return outputs;
  }

  std::shared_ptr<const Program> program;
  Executor executor;
};

}  // namespace

struct Model::State {
  ModelSource source;
  /// As it was asked for.
  std::string function;
  /// Of a scripted model, which cannot be read without shapes, it holds only the names of the inputs.
  ModelFile file;

  std::unique_ptr<Fallback> fallback;
};

struct Session::State {
  /// TorchScript is read for the shapes that it is given, and kept until they change.
  std::shared_ptr<const Runner> runner_for(const NamedTensors& inputs) const {
    if (runner != nullptr) return runner;
    InputTypes wanted;
    for (const auto& [name, tensor] : inputs) wanted.emplace_back(name, Type::of(tensor));
    return script_runner.get(wanted, [&] {
      return std::make_shared<const Runner>(
          std::make_shared<const Program>(read_model(model->source, {}, inputs).program));
    });
  }

  NamedTensors run(const NamedTensors& inputs, std::span<const std::byte* const> given_up) const {
    NamedTensors outputs;
    using_source(model->source.path.filename(), model->source,
                 [&] { outputs = runner_for(inputs)->run(inputs, model->fallback.get(), given_up); });
    return outputs;
  }

  std::shared_ptr<const Model::State> model;
  /// Null for TorchScript.
  std::shared_ptr<const Runner> runner;
  LastUsed<InputTypes, Runner> script_runner;
};

Model load(const fs::path& path, const std::string& function) { return load_source(open_source(path), function); }

Model load_source(const ModelSource& source, const std::string& function) {
  Model::State state{source, function};
  using_source(source.given_path, source, [&] {
    const Format& format = *source.format;
    if (const auto names =
            format.takes_shapes_from_samples() ? format.inputs_without_shapes(source.stored.file) : std::nullopt) {
      function_position({}, function);
      state.file.program.signature.inputs = *names;
    } else {
      state.file = read_model(state.source, {.function = function});
    }
  });
  if (state.file.read_for_shapes) state.fallback = std::make_unique<Fallback>(state.file.read_for_shapes);
  return Model(std::make_shared<const Model::State>(std::move(state)));
}

const std::vector<std::string>& Model::input_names() const { return state_->file.program.signature.inputs; }

const std::vector<std::string>& Model::output_names() const { return state_->file.program.signature.outputs; }

const std::vector<std::string>& Model::function_names() const { return state_->file.functions; }

const std::map<std::string, std::string>& Model::metadata() const { return state_->file.metadata; }

const std::map<size_t, ColorLayout>& Model::input_images() const { return state_->file.program.signature.input_images; }

const std::map<size_t, ColorLayout>& Model::output_images() const {
  return state_->file.program.signature.output_images;
}

const std::optional<Classes>& Model::classes() const { return state_->file.program.signature.classes; }

size_t Model::state_count() const { return state_->file.program.signature.state_count; }

NamedTensors Model::make_state() const {
  const Program& program = state_->file.program;
  const Values& inputs = program.graph.inputs();
  NamedTensors state;
  for (size_t i = inputs.size() - program.signature.state_count; i < inputs.size(); ++i) {
    check(inputs[i].shape().is_constant(), "the state \"{}\" has no fixed size; pass it as an input",
          program.signature.inputs[i]);
    state.emplace_back(program.signature.inputs[i], zero_tensor(inputs[i].dtype(), inputs[i].shape().values()));
  }
  return state;
}

NamedTensors Model::with_pictures_resized(NamedTensors inputs, Resizing how) const {
  return resize_pictures(state_->file.program, std::move(inputs), how);
}

void Model::save(const fs::path& path) const {
  const Format& format = format_to_write(path);
  const ModelSource& source = state_->source;
  bool is_copied = false;
  if (&format == source.format) {
    StagedOutput output(path);
    using_source(path, source, [&] {
      is_copied = format.writer->copy(source, output.path());
      if (is_copied) commit_model(output, source);
    });
  }
  if (!is_copied) convert_source(source, path, {.function = state_->function});
}

Session::Session(const Model& model) {
  auto state = std::make_shared<State>();
  state->model = model.state_;
  const std::shared_ptr<const Program> program(model.state_, &model.state_->file.program);
  if (!model.state_->source.format->takes_shapes_from_samples())
    using_source(model.state_->source.path.filename(), model.state_->source,
                 [&] { state->runner = std::make_shared<const Runner>(program); });
  state_ = std::move(state);
}

NamedTensors Session::run(const NamedTensors& inputs) const { return state_->run(inputs, {}); }

NamedTensors Session::run(const NamedTensors& inputs, NamedTensors& state) const {
  const Signature& signature = state_->model->file.program.signature;
  check(std::ranges::equal(state, std::span(signature.inputs).last(signature.state_count), {},
                           &NamedTensors::value_type::first),
        "the state must come from this model's make_state()");
  std::vector<const std::byte*> given_up;
  for (const auto& entry : state) {
    if (is_exclusive(entry.second)) given_up.push_back(entry.second.data());
  }
  NamedTensors all = inputs;
  all.insert(all.end(), state.begin(), state.end());
  NamedTensors outputs = state_->run(all, given_up);
  const size_t first = outputs.size() - state.size();
  for (size_t i = 0; i < state.size(); ++i) state[i].second = std::move(outputs[first + i].second);
  outputs.resize(first);
  return outputs;
}

const char* version() { return TRANSOM_VERSION; }

}  // namespace transom
