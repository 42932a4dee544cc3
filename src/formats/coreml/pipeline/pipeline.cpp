#include "formats/coreml/pipeline/pipeline.h"

#include <algorithm>

#include "formats/coreml/container.h"
#include "formats/coreml/pipeline/suppression.h"
#include "formats/coreml/reader.h"
#include "formats/coreml/schema.h"
#include "formats/coreml/traits.h"
#include "import/size_record.h"
#include "support/limits.h"
#include "transforms/resize.h"
#include "transforms/rewrite.h"

namespace transom::coreml {
namespace {

std::optional<ProtoReader> pipeline_in(const ProtoReader& encoded) {
  if (encoded.has(model::kPipeline)) return encoded.message(model::kPipeline);
  for (const uint32_t field : {model::kPipelineClassifier, model::kPipelineRegressor}) {
    if (encoded.has(field)) return encoded.message(field).message(pipeline::kPipeline);
  }
  return std::nullopt;
}

bool is_suppression(const StoredModel& stored) {
  return ProtoReader(stored.file.view()).has(model::kNonMaximumSuppression);
}

void collect_stages(const StoredModel& stored, int depth, std::vector<StoredModel>& stages) {
  check(depth < limits::kGraphNesting, "pipelines are nested deeper than the limit of {}", limits::kGraphNesting);
  const std::optional<ProtoReader> list = pipeline_in(ProtoReader(stored.file.view()));
  if (!list) return stages.push_back(stored);
  check(list->has(pipeline::kModels), "the pipeline has no models");
  for (const std::string_view inner : list->strings(pipeline::kModels))
    collect_stages({stored.file.slice(inner.data() - stored.file.view().data(), inner.size()), stored.folder},
                   depth + 1, stages);
}

/// Each model numbers its draws from zero, and in one graph they have to differ.
Graph with_new_streams(Builder& outer, const Graph& graph) {
  return rebuild(graph, {}, [&](Builder& b, const Node& node, const Values&) -> std::optional<Values> {
    const auto* draw = node.op.as<Random>();
    if (draw == nullptr) return std::nullopt;
    return Values{b.build(Random{draw->distribution, draw->shape, outer.new_stream(), draw->seed}, {})};
  });
}

/// Builds a model on the features that it names, and adds its outputs to them.
void apply(Builder& b, const Program& stage, Features& features) {
  check(stage.signature.state_count == 0, "a model with states cannot be part of a pipeline");
  std::unordered_map<Dim, Dim, MemberHash> sizes;
  const auto translate = [&](const Dim& size) {
    return substitute(size, [&](const Dim& symbol) { return sizes.contains(symbol) ? sizes.at(symbol) : symbol; });
  };
  Values inputs;
  for (const Value wanted : stage.graph.inputs()) {
    const auto fallback = stage.signature.input_defaults.find(inputs.size());
    const std::string& name = stage.signature.inputs[inputs.size()];
    if (!features.contains(name) && fallback != stage.signature.input_defaults.end() && wanted.shape().is_constant()) {
      inputs.push_back(b.full(wanted.dtype(), wanted.shape(), fallback->second));
      continue;
    }
    const Value given = b.cast(feature_named(features, name), wanted.dtype());
    check(wanted.shape().is_constant() || given.rank() == wanted.rank(), "\"{}\" is {}, not {}", name, given.type(),
          wanted.type());
    for (int axis = 0; axis < wanted.rank() && given.rank() == wanted.rank(); ++axis) {
      const Dim& size = wanted.dim(axis);
      if (size.as_symbol() != nullptr && sizes.emplace(size, given.dim(axis)).second) {
        b.require(less_equal(size.range().lowest, given.dim(axis)), "each model gets sizes within its ranges");
        if (size.range().is_bounded())
          b.require(less_equal(given.dim(axis), size.range().highest), "each model gets sizes within its ranges");
      }
      b.unify(translate(size), given.dim(axis));
    }
    inputs.push_back(b.reshape(given, resized(wanted.shape(), translate)));
  }
  const Graph graph = with_new_streams(b, stage.graph);
  const Values outputs = inline_resized(b, graph.body(), inputs, translate);
  for (size_t i = 0; i < outputs.size(); ++i) features[stage.signature.outputs[i]] = outputs[i];
}

}  // namespace

bool is_pipeline(const StoredModel& stored) {
  return pipeline_in(ProtoReader(stored.file.view())) || is_suppression(stored);
}

std::vector<StoredModel> stages_of(const StoredModel& stored) {
  std::vector<StoredModel> stages;
  collect_stages(stored, 0, stages);
  return stages;
}

bool holds_program(const StoredModel& stored) {
  const auto is_program = [](const StoredModel& stage) {
    return !is_suppression(stage) && open_container(stage).is_program();
  };
  return std::ranges::count_if(stages_of(stored), is_program) > 0;
}

ModelFile read_pipeline(const StoredModel& stored, const InputRequests& requests) {
  check(!requests.training, "a pipeline cannot be trained; train the network in it");
  Description described = decode_description(ProtoReader(stored.file.view()));
  DeclaredInputs declared;
  for (const Feature& input : described.inputs)
    declare_input(declared, input, input.dtype == DType::f64 ? DType::f32 : input.dtype);
  const ResolvedInputs resolved = resolve_inputs(declared, requests);
  Builder b;
  Features features;
  const Values inputs = build_inputs(b, resolved, {});
  for (size_t i = 0; i < inputs.size(); ++i) features[declared.names[i]] = inputs[i];

  ModelFile whole{.metadata = described.metadata};
  decltype(Classes::labels) labels;
  const std::vector<StoredModel> stages = stages_of(stored);
  for (size_t i = 0; i < stages.size(); ++i) {
    with_context([&] { return fmt::format("model {} of the pipeline", i + 1); },
                 [&] {
                   if (is_suppression(stages[i]))
                     return apply_suppression(b, ProtoReader(stages[i].file.view()), features, described.inputs);
                   ModelFile stage = read(stages[i], {});
                   apply(b, stage.program, features);
                   std::ranges::move(stage.violations, std::back_inserter(whole.violations));
                   whole.version = std::max(whole.version, stage.version);
                   if (stage.program.signature.classes) labels = stage.program.signature.classes->labels;
                 });
  }

  Program& program = whole.program;
  program = {.signature = {resolved.names, {}, resolved.default_sizes}, .warnings = interface_notes(described)};
  Values outputs;
  for (const Feature& output : described.outputs) {
    outputs.push_back(feature_named(features, output.name));
    program.signature.outputs.push_back(output.name);
  }
  check(!outputs.empty(), "the model has no output");
  program.graph = std::move(b).finish(std::move(outputs));
  read_traits(described, labels, program);
  return whole;
}

}  // namespace transom::coreml
