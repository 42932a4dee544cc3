#include "formats/coreai/write/writer.h"

#include <algorithm>

#include "export/stored_weights.h"
#include "formats/coreai/write/avoid_faults.h"
#include "formats/coreai/write/native_forms.h"
#include "formats/coreai/write/write_ops.h"
#include "import/size_record.h"
#include "transforms/flatten_control.h"
#include "transforms/specialize.h"

namespace transom::coreai {
namespace {

Type boundary_type(const Type& type) { return {traits_of(storage_of(type.dtype)).dtype, type.shape}; }

Backend backend(const Program& source, std::optional<Precision> precision, std::optional<Unit> unit = {}) {
  // A loop that is written out for the longest input would answer wrongly for a longer one.
  const bool has_loop = any_node(source.graph, [](const Node& node) {
    return node.op.as<While>() || node.op.as<Recurrent>() || node.op.as<NonMaxSuppression>();
  });
  const SizeLimits flexible = has_loop ? SizeLimits::lax_with_ranges : SizeLimits::lax;
  return {.target = target(Nesting::outermost),
          .size_limits = source.signature.enumerated_sizes.empty() ? flexible : SizeLimits::declared,
          .boundary_type = boundary_type,
          .precision = precision,
          .before_legalizing = unit == Unit::neural_engine ? std::vector<Pass>{{"engine-layers", spell_out_layers}}
                                                           : std::vector<Pass>(),
          .unit = unit};
}

/// No limit on ranks is known, so an input, an output or an op that has no form of rank 5 keeps its own.
Target target_of_any_rank() {
  Target lenient = target(Nesting::outermost);
  lenient.most_rank = std::numeric_limits<int>::max();
  return lenient;
}

Graph with_high_ranks(Graph legal) {
  const Target lenient = target_of_any_rank();
  return find_blockers(legal, lenient).empty() ? std::move(legal) : legalize(legal, lenient);
}

Graph legalized(const Graph& graph) { return legalize(graph, target(Nesting::outermost)); }

/// The passes that follow "legalize".
Graph made_safe(const Pipeline& pipeline, Graph graph, const Signature& signature) {
  const auto and_legalized = [](const std::optional<Graph>& changed) {
    return changed ? std::optional(legalized(*changed)) : std::nullopt;
  };
  const Pass passes[] = {
      {"flatten-control", [&](const Graph& before) { return and_legalized(flatten_control(before)); }},
      {"blend-state-writes", [&](const Graph& before) { return and_legalized(blend_state_writes(before, signature)); }},
      {"float-masks", compare_masks_in_floats},
  };
  for (const Pass& pass : passes) graph = pipeline.apply(pass, std::move(graph));
  return with_high_ranks(std::move(graph));
}

std::vector<std::string> all_blockers(const Graph& graph, const Signature& signature) {
  std::vector<std::string> found;
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    if (std::ranges::count(graph.outputs()[i].shape(), Dim(0)) > 0)
      found.push_back(fmt::format("the output \"{}\" is empty, which aborts a device; leave it out of the model",
                                  printable(signature.outputs[i])));
  }
  return found.empty() ? find_blockers(graph, target_of_any_rank()) : found;
}

void note_narrowing(const Graph& source, std::vector<std::string>& warnings) {
  const auto note = [&](DType dtype, std::string_view text) {
    const bool crosses = std::ranges::count(source.inputs(), dtype, &Value::dtype) > 0 ||
                         std::ranges::count(source.outputs(), dtype, &Value::dtype) > 0;
    if (crosses && std::ranges::count(warnings, text) == 0) warnings.emplace_back(text);
  };
  note(DType::i64, "int64 inputs and outputs are int32, and all integers must stay within 32 bits.");
  for (const DType wide : {DType::f64, DType::c128})
    note(wide, "float64 is computed in less precision, since no device is known to run it.");
}

/// "main_H256_W512"
std::string name_at(const std::string& name, const Shape& symbols, const Bindings& sizes) {
  std::string key = name;
  for (const Dim& symbol : symbols) key += fmt::format("_{}{}", symbol, sizes.evaluate(symbol));
  return key;
}

class Translator {
 public:
  void add(const FunctionToWrite& function, const ModuleToWrite& module) {
    const Program& source = function.program;
    Pipeline pipeline(source, backend(source, module.precision, module.unit), function.hooks);
    // Narrowing runs the model, so what cannot be written is refused before that.
    if (pipeline.narrows()) expect_no_blockers(with_high_ranks(pipeline.preview()), source.signature);
    Program legal{pipeline.finish(), source.signature};
    note_narrowing(source.graph, translation_.warnings);
    const Shape symbols = input_symbols(legal.graph);
    const bool is_itself_fixed = source.signature.fixed_functions.contains(function.name);
    if (!is_itself_fixed) record_sizes(function.name, legal, source.graph);
    for (const Bindings& sizes : source.signature.enumerated_sizes)
      emit(pipeline, name_at(function.name, symbols, sizes),
           with_sizes_fixed(legal, sizes, target(Nesting::outermost)).graph, legal.signature);
    std::vector<std::pair<std::string, Program>> further;
    for (const auto& [name, sizes] : source.signature.fixed_functions)
      further.emplace_back(name, with_sizes_fixed(legal, sizes, target(Nesting::outermost)));
    std::ranges::stable_partition(further, [&](const auto& fixed) { return fixed.first == function.name; });
    if (source.signature.enumerated_sizes.empty() && !is_itself_fixed)
      emit(pipeline, function.name, std::move(legal.graph), legal.signature);
    for (auto& [name, fixed] : further) {
      record_sizes(name, fixed, specialize(source.graph, source.signature.fixed_functions.at(name)));
      emit(pipeline, name, std::move(fixed.graph), fixed.signature);
    }
  }

  Translation finish() && {
    std::vector<Function>& functions = translation_.package.asset.functions;
    functions.insert(functions.begin(), std::make_move_iterator(composites_.begin()),
                     std::make_move_iterator(composites_.end()));
    return std::move(translation_);
  }

 private:
  static void expect_no_blockers(const Graph& graph, const Signature& signature) {
    const std::vector<std::string> found = all_blockers(graph, signature);
    check(found.empty(), "Core AI cannot hold this model exactly:{}", TextBlock::of(found));
  }

  void record_sizes(const std::string& name, const Program& legal, const Graph& source) {
    if (!input_symbols(legal.graph).empty())
      translation_.package.metadata.emplace(SizeRecord::key_of(name), SizeRecord::of(legal, source).str());
  }

  void emit(const Pipeline& pipeline, const std::string& name, Graph graph, const Signature& signature) {
    check(translation_.package.asset.find(name) == nullptr, "two functions are named \"{}\"", name);
    graph = made_safe(pipeline, std::move(graph), signature);
    expect_no_blockers(graph, signature);
    graph = pipeline.apply({"share-weights", share_weights}, std::move(graph));
    graph = pipeline.apply({"native-forms", [&](const Graph& before) { return to_native_forms(before, signature); }},
                           std::move(graph));
    graph = pipeline.in_file_order(std::move(graph));
    Function& function = translation_.package.asset.functions.emplace_back(Function{name});
    Emitter emitter(function, graph, &composites_);
    emitter.aim_at(pipeline.unit());
    emitter.emit_function(signature);
  }

  Translation translation_;
  std::deque<Function> composites_;
};

}  // namespace

Translation translate(const ModuleToWrite& module) {
  Translator translator;
  for (const FunctionToWrite& function : module.functions) translator.add(function, module);
  return std::move(translator).finish();
}

std::vector<std::string> blockers(const Program& source) {
  const PipelineHooks none;
  return all_blockers(with_high_ranks(Pipeline(source, backend(source, Precision::fp32), none).finish()),
                      source.signature);
}

}  // namespace transom::coreai
