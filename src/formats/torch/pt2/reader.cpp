#include "formats/torch/pt2/reader.h"

#include <algorithm>
#include <set>

#include "formats/torch/output_names.h"
#include "formats/torch/pt2/file.h"
#include "formats/torch/pt2/graph.h"
#include "formats/torch/pt2/paths.h"
#include "formats/torch/state.h"
#include "import/size_record.h"
#include "support/text.h"
#include "tensor/cast.h"

namespace transom::torch {
namespace {

using Names = std::set<std::string>;
using Path = std::vector<std::string>;

/// The keys of a dict, or the fields of a dataclass or a named tuple. Empty for anything else.
Path keys_of(const Json& module, const Json& tree) {
  const std::optional<Json> context = tree.find("context");
  if (!context || !context->is_string()) return {};
  const std::optional<Json> tuples = module.find("treespec_namedtuple_fields");
  const std::optional<Json> tuple = tuples ? tuples->find(context->string()) : std::nullopt;
  if (!tuple && !context->string().starts_with('[')) return {};
  Json names = tuple ? (*tuple)["field_names"] : Json::parse(context->string());
  if (context->string().starts_with("[[")) names = names.items().at(0);
  Path keys;
  for (const Json& name : names.items())
    keys.push_back(name.is_string()    ? std::string(name.string())
                   : name.is_integer() ? std::to_string(name.integer())
                                       : "key");
  return keys;
}

void collect_paths(const Json& module, const Json& tree, Path path, std::vector<Path>& paths) {
  check(path.size() < 64, "the result is nested too deeply");
  if (const std::optional<Json> type = tree.find("type"); !type || !type->is_string()) return paths.push_back(path);
  const std::vector<Json> children = tree["children_spec"].items();
  const Path keys = keys_of(module, tree);
  path.emplace_back();
  for (size_t i = 0; i < children.size(); ++i) {
    path.back() = keys.size() == children.size() ? keys[i] : std::to_string(i);
    collect_paths(module, children[i], path, paths);
  }
}

/// The place of each of `count` results in what the model returned. Without a record of that, they are a tuple.
std::vector<Path> result_paths(const Json& module, int64_t count) {
  std::vector<Path> paths;
  const std::optional<Json> calls = module.find("module_call_graph");
  if (const auto signature = calls && !calls->items().empty() ? calls->items()[0].find("signature") : std::nullopt)
    collect_paths(module, Json::parse((*signature)["out_spec"].string()).items().at(1), {}, paths);
  if (std::ssize(paths) == count) return paths;
  paths.clear();
  for (int64_t i = 0; i < count; ++i) paths.push_back(count == 1 ? Path() : Path{std::to_string(i)});
  return paths;
}

/// The resolved symbols' values in the export's example, unless the requests rule that example out.
std::optional<Bindings> example_sizes(const DeclaredInputs& declared, const ResolvedInputs& resolved) {
  Bindings sizes;
  try {
    for (size_t i = 0; i < declared.types.size(); ++i) {
      const Ints example = declared.default_sizes.evaluate(declared.types[i].shape);
      for (size_t axis = 0; axis < example.size(); ++axis) sizes.match(resolved.types[i].shape[axis], example[axis]);
    }
  } catch (const Error&) {
    return std::nullopt;
  }
  return sizes;
}

std::vector<std::string> buffer_names(const Json& module) {
  std::vector<std::string> names;
  for (const Json& spec : module["signature"]["input_specs"].items()) {
    if (const auto buffer = spec.find("buffer")) names.emplace_back((*buffer)["buffer_name"].string());
  }
  return names;
}

class Reader {
 public:
  /// The weights in `probed` become further inputs, which shows whether the outputs depend on them. In training they
  /// become variables. `route` is null unless the program is one path through a live module.
  Reader(Pt2File& file, const InputRequests& requests, const ResolvedInputs& resolved, const Route* route, Names probed)
      : file_(file),
        module_(file.program()["graph_module"]),
        inputs_(file.program()),
        resolved_(resolved),
        route_(route),
        states_(requests.states, buffer_names(module_)),
        probed_(std::move(probed)),
        trained_(b_, requests.training, probed_) {}

  Program read() {
    program_.signature = {resolved_.names, {}, resolved_.default_sizes};
    const Argument::List arguments = build_arguments();
    const std::optional<Bindings> example = example_sizes(inputs_.declared(), resolved_);
    Decisions decisions;
    Pt2Graph graph(b_, module_["graph"], inputs_, example, route_ != nullptr ? &decisions : nullptr);
    Values outputs = collect_outputs(graph.run(arguments));
    states_.add_outputs([&](const std::string& name) { return weights_.at(name).read(b_); }, outputs,
                        program_.signature);
    for (const auto& [name, tensor] : weights_) {
      if (!tensor.was_written() || states_.initial(name)) continue;
      changed_weights_.insert(name);
      if (b_.training() != nullptr) trained_.update(name, tensor.read(b_));
    }
    // Another path may change what this one does not, and all have the same outputs.
    for (const auto& [name, tensor] : weights_) {
      if (b_.training() != nullptr && probed_.contains(name) && !changed_weights_.contains(name))
        trained_.update(name, tensor.read(b_));
    }
    for (size_t i = 0; i < user_inputs_.size(); ++i) {
      if (user_inputs_[i].was_written()) warn_of_changed_input(resolved_.names[i]);
    }
    trained_.training.finish(outputs, program_);
    if (route_ != nullptr) route_->finish(b_, decisions, outputs);
    program_.graph = std::move(b_).finish(outputs);
    return std::move(program_);
  }

  const Names& changed_weights() const { return changed_weights_; }

 private:
  void build_user_inputs() {
    const Values inputs = build_inputs(b_, resolved_, {});
    if (route_ != nullptr) {
      route_->require_guards(b_);
    } else {
      inputs_.require_guards(b_, resolved_, program_);
    }
    const Types& exported = inputs_.declared().types;
    check(std::ranges::equal(inputs, exported, {}, &Value::rank, &Type::rank), "the captures have different inputs");
    for (size_t i = 0; i < inputs.size(); ++i) {
      // A path may be for one value of a flexible size.
      Shape shape = inputs[i].shape();
      for (int axis = 0; axis < shape.rank(); ++axis) {
        if (exported[i].shape[axis].is_constant()) shape[axis] = b_.unify(shape[axis], exported[i].shape[axis]);
      }
      user_inputs_.emplace_back(b_.reshape(inputs[i], shape));
    }
  }

  Argument::List build_arguments() {
    build_user_inputs();
    states_.add_inputs(
        b_, [&](const std::string& name) { return file_.weight(name); }, program_);
    Argument::List arguments;
    size_t next_input = 0;
    for (const Json& spec : module_["signature"]["input_specs"].items()) {
      const auto [kind, description] = spec.only_member();
      if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant") {
        arguments.emplace_back(
            weight(std::string(description[fmt::format("{}_name", kind)].string()), kind == "parameter"));
      } else if (kind == "user_input" && description["arg"].find("as_tensor")) {
        arguments.emplace_back(user_inputs_[next_input++]);
      } else if (kind == "token") {
        arguments.emplace_back(b_.full(DType::f32, {0}, 0));
      } else {
        check(kind == "user_input" || kind == "constant_input", "an input of the kind {} is not supported", kind);
        arguments.emplace_back();
      }
    }
    return arguments;
  }

  TensorRef weight(const std::string& name, bool is_parameter) {
    // PyTorch 2.6 and 2.7 list a tied weight once for each use.
    if (const auto known = weights_.find(name); known != weights_.end()) return known->second;
    Value value = states_.initial(name);
    if (!value) {
      const Tensor tensor = file_.weight(name);
      if (b_.training() != nullptr)
        value = trained_.variable({name, tensor, file_.storage_name(name), file_.layout(name), is_parameter,
                                   is_parameter && file_.requires_gradient(name)});
      if (!value)
        value = probed_.contains(name) && b_.training() == nullptr ? b_.input(Type::of(tensor)) : b_.constant(tensor);
    }
    const TensorRef ref(value);
    const auto [first, is_new] = by_storage_.try_emplace(file_.storage_name(name), ref);
    if (!is_new) {
      for (const TensorRef& sharer : {first->second, ref})
        sharer.forbid_writes("it shares its storage with another weight");
    }
    weights_.emplace(name, ref);
    return ref;
  }

  Values collect_outputs(const Argument::List& results) {
    const std::vector<Json> specs = module_["signature"]["output_specs"].items();
    check(specs.size() == results.size(), "the signature lists {} outputs, and the graph {}", specs.size(),
          results.size());
    OutputNamer namer(states_.with_output_names(program_.signature.inputs));
    const std::vector<Path> paths = result_paths(
        module_, std::ranges::count_if(specs, [](const Json& spec) { return spec.find("user_output").has_value(); }));
    size_t next_path = 0;
    std::vector<std::pair<std::string, Value>> updated_states;
    Values outputs;
    for (size_t i = 0; i < specs.size(); ++i) {
      const auto [kind, description] = specs[i].only_member();
      if (kind == "token") continue;
      if (kind == "buffer_mutation" || kind == "parameter_mutation") {
        const std::string name(description[kind == "buffer_mutation" ? "buffer_name" : "parameter_name"].string());
        if (const Value state = states_.initial(name)) {
          updated_states.emplace_back(name, results[i].to_value(b_, state.dtype()));
        } else {
          changed_weights_.insert(name);
          if (b_.training() != nullptr) trained_.update(name, results[i].to_value(b_, results[i].dtype()));
        }
      } else if (kind == "user_input_mutation") {
        warn_of_changed_input(description["user_input_name"].string());
      } else if (kind != "user_output") {
        fail("an output of the kind {} is not supported", kind);
      } else if (const Path& path = paths[next_path++]; !results[i].is_none()) {
        program_.signature.outputs.push_back(namer.name(path));
        outputs.push_back(results[i].to_value(b_, results[i].dtype()));
      }
    }
    // Only now, since a result may be the buffer as it was before.
    for (const auto& [name, value] : updated_states) weights_.at(name).write(b_, value);
    check(!outputs.empty(), "the model returns no tensor");
    return outputs;
  }

  void warn_of_changed_input(std::string_view name) {
    program_.warnings.push_back(changed_input_warning(fmt::format("its input \"{}\"", name)));
  }

  Pt2File& file_;
  Json module_;
  Pt2Inputs inputs_;
  const ResolvedInputs& resolved_;
  const Route* route_;
  States states_;
  Names probed_;
  Builder b_;
  TrainedWeights trained_;
  Program program_;
  std::vector<TensorRef> user_inputs_;
  std::map<std::string, TensorRef> weights_;
  std::map<std::string, TensorRef> by_storage_;
  Names changed_weights_;
};

}  // namespace

Program read_pt2(const Bytes& file, const InputRequests& requests) {
  Pt2File archive(file);
  Paths paths(archive, requests);
  Names changed;
  const auto read = [&](const Names& probed) {
    return paths.read([&](Pt2File& capture, const ResolvedInputs& resolved, const Route& route) {
      Reader reader(capture, requests, resolved, paths.is_recorded() ? &route : nullptr, probed);
      Program path = reader.read();
      changed.insert(reader.changed_weights().begin(), reader.changed_weights().end());
      return path;
    });
  };
  Program program = read({});
  if (!changed.empty() && requests.training) {
    if (!requests.training->evaluates) program = read(Names(changed));
  } else if (!changed.empty()) {
    const Graph probe = read(Names(changed)).graph;
    expect_no_state(probe, std::span(probe.inputs()).subspan(program.graph.inputs().size()), changed);
    program.warnings.push_back(dropped_updates_warning(changed));
  }
  const auto fits = [](const Tensor& sample, Value input) { return sample.rank() == input.rank(); };
  Tensors samples = archive.samples();
  for (const Value state : std::span(program.graph.inputs()).last(program.signature.state_count))
    samples.push_back(zero_tensor(state.dtype(), state.shape().values()));
  if (std::ranges::equal(samples, program.graph.inputs(), fits)) program.samples = std::move(samples);
  return program;
}

}  // namespace transom::torch
