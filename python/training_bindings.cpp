#include "training_bindings.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "api/training.h"
#include "arrays.h"
#include "options.h"
#include "train/checkpoint.h"

namespace nb = nanobind;

namespace transom {
namespace {

using Path = std::filesystem::path;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;
using PackedBatch = std::tuple<std::vector<Array>, std::optional<Array>>;

/// A copy, since what a session keeps of a step may be one of its inputs.
Batch batch_of(const PackedBatch& packed) {
  Batch batch{borrow(std::get<0>(packed))};
  for (auto& input : batch.inputs) input.second = train::copy_of(input.second);
  if (const std::optional<Array>& target = std::get<1>(packed))
    batch.target = train::copy_of(borrow({*target})[0].second);
  return batch;
}

template <StepResult (TrainingSession::*kRun)(const Batch&)>
nb::tuple run(TrainingSession& session, const PackedBatch& packed) {
  const Batch batch = batch_of(packed);
  StepResult result;
  {
    const nb::gil_scoped_release unlocked;
    result = (session.*kRun)(batch);
  }
  return nb::make_tuple(result.loss, to_python(result.outputs), to_python(result.gradients));
}

std::vector<double> fit(TrainingSession& session, nb::handle next_batch, int64_t epochs) {
  const auto batches = [&]() -> std::optional<Batch> {
    const nb::gil_scoped_acquire locked;
    const nb::object packed = next_batch();
    return packed.is_none() ? std::nullopt : std::optional(batch_of(nb::cast<PackedBatch>(packed)));
  };
  const nb::gil_scoped_release unlocked;
  return session.fit(batches, epochs);
}

/// `model` is a path, or ONNX as bytes. `evaluated` is None, or the path of the model as captured for evaluation.
TrainingSession make(nb::handle model, const std::optional<Path>& evaluated, const std::string& request,
                     const std::vector<Array>& samples) {
  const Json json = Json::parse(request);
  TrainingOptions options = training_options_in(json);
  options.samples = borrow(samples);
  nb::bytes contents;
  train::ModelReader source = nb::try_cast(model, contents)
                                  ? training_source(Bytes(std::string(contents.c_str(), contents.size())))
                                  : training_source(nb::cast<Path>(model), options);
  if (json["is_live"].boolean()) source.name = "the model";
  const nb::gil_scoped_release unlocked;
  train::ModelReader in_evaluation = evaluated ? training_source(*evaluated, options) : source;
  in_evaluation.is_in_evaluation = evaluated.has_value();
  return TrainingAccess::make(source, in_evaluation, options);
}

template <NamedTensors (TrainingSession::*kGet)() const>
nb::list get_tensors(const TrainingSession& session) {
  NamedTensors tensors;
  {
    const nb::gil_scoped_release unlocked;
    tensors = (session.*kGet)();
  }
  return to_python(tensors);
}

template <void (TrainingSession::*kSet)(const NamedTensors&)>
void set_tensors(TrainingSession& session, const std::vector<Array>& arrays) {
  const NamedTensors tensors = borrow(arrays);
  const nb::gil_scoped_release unlocked;
  (session.*kSet)(tensors);
}

void set_optimizers(TrainingSession& session, const std::string& optimizers) {
  session.set_optimizers(optimizers_in(Json::parse(optimizers)));
}

std::vector<double> learning_rates(const TrainingSession& session) {
  std::vector<double> rates;
  for (const Optimizer& optimizer : session.optimizers()) rates.push_back(optimizer.learning_rate);
  return rates;
}

}  // namespace

void define_training(nb::module_& module) {
  nb::class_<TrainingSession>(module, "TrainingSession")
      .def_static("make", make, nb::arg("model"), nb::arg("evaluated").none(), nb::arg("request"), nb::arg("samples"))
      .def("step", run<&TrainingSession::step>)
      .def("evaluate", run<&TrainingSession::evaluate>)
      .def("fit", fit)
      .def("weights", get_tensors<&TrainingSession::weights>)
      .def("set_weights", set_tensors<&TrainingSession::set_weights>)
      .def("optimizer_state", get_tensors<&TrainingSession::optimizer_state>)
      .def("set_optimizer_state", set_tensors<&TrainingSession::set_optimizer_state>)
      .def("set_optimizers", set_optimizers, Unlocked())
      .def("learning_rates", learning_rates, Unlocked())
      .def("seed", &TrainingSession::seed, Unlocked())
      .def("set_seed", &TrainingSession::set_seed, Unlocked())
      .def("steps", &TrainingSession::steps, Unlocked())
      .def("warnings", &TrainingSession::warnings)
      .def_static("rank", &TrainingSession::rank)
      .def_static("world_size", &TrainingSession::world_size)
      .def("save_checkpoint", &TrainingSession::save_checkpoint, Unlocked())
      .def("load_checkpoint", &TrainingSession::load_checkpoint, Unlocked());
}

}  // namespace transom
