#include "formats/torch/pt2/reader.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "formats/torch/pt2/file.h"
#include "formats/torch/pt2/graph.h"
#include "passes/size_record.h"

namespace transom::torch {
namespace {

using Names = std::set<std::string>;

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

class Reader {
 public:
  /// The weights in `probed` become further inputs, which shows whether the outputs depend on them.
  Reader(Pt2File& file, const InputRequests& requests, Names probed)
      : file_(file),
        module_(file.program()["graph_module"]),
        inputs_(file.program()),
        resolved_(resolve_inputs(inputs_.declared(), requests)),
        probed_(std::move(probed)) {}

  Program read() {
    program_.signature = {resolved_.names, {}, resolved_.default_sizes};
    const Argument::List arguments = build_arguments();
    const std::optional<Bindings> example = example_sizes(inputs_.declared(), resolved_);
    const Values outputs = collect_outputs(Pt2Graph(b_, module_["graph"], inputs_, example).run(arguments));
    for (const auto& [name, tensor] : weights_) {
      if (tensor.was_written()) changed_weights_.insert(name);
    }
    for (size_t i = 0; i < user_inputs_.size(); ++i) {
      if (user_inputs_[i].was_written()) warn_of_changed_input(resolved_.names[i]);
    }
    program_.graph = std::move(b_).finish(outputs);
    return std::move(program_);
  }

  const Names& changed_weights() const { return changed_weights_; }

 private:
  Argument::List build_arguments() {
    for (const Value input : build_inputs(b_, resolved_, inputs_.guards(program_.warnings)))
      user_inputs_.emplace_back(input);
    Argument::List arguments;
    size_t next_input = 0;
    for (const Json& spec : module_["signature"]["input_specs"].items()) {
      const auto [kind, description] = spec.only_member();
      if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant") {
        arguments.emplace_back(weight(description[fmt::format("{}_name", kind)].string()));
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

  TensorRef weight(const std::string& name) {
    const Tensor tensor = file_.weight(name);
    TensorRef ref(probed_.contains(name) ? b_.input(Type::of(tensor)) : b_.constant(tensor));
    const auto [first, is_new] = by_storage_.try_emplace(file_.storage_name(name), ref);
    if (!is_new) {
      for (const TensorRef& sharer : {first->second, ref})
        sharer.forbid_writes("it shares its storage with another weight");
    }
    weights_.emplace_back(name, ref);
    return ref;
  }

  Values collect_outputs(const Argument::List& results) {
    const std::vector<Json> specs = module_["signature"]["output_specs"].items();
    check(specs.size() == results.size(), "the signature lists {} outputs, and the graph {}", specs.size(),
          results.size());
    Names taken(resolved_.names.begin(), resolved_.names.end());
    Values outputs;
    for (size_t i = 0; i < specs.size(); ++i) {
      const auto [kind, description] = specs[i].only_member();
      if (kind == "token") continue;
      if (kind == "buffer_mutation" || kind == "parameter_mutation") {
        changed_weights_.insert(description[kind == "buffer_mutation" ? "buffer_name" : "parameter_name"].string());
      } else if (kind == "user_input_mutation") {
        warn_of_changed_input(description["user_input_name"].string());
      } else if (kind != "user_output") {
        fail("an output of the kind {} is not supported", kind);
      } else if (!results[i].is_none()) {
        const std::optional<Json> tensor = description["arg"].find("as_tensor");
        const std::string stem = tensor ? (*tensor)["name"].string() : "output";
        std::string name = stem;
        for (int copy = 1; !taken.insert(name).second; ++copy) name = fmt::format("{}_output{}", stem, copy);
        program_.signature.outputs.push_back(name);
        outputs.push_back(results[i].to_value(b_, results[i].dtype()));
      }
    }
    check(!outputs.empty(), "the model returns no tensor");
    return outputs;
  }

  void warn_of_changed_input(std::string_view name) {
    program_.warnings.push_back(
        fmt::format("The model changes its input \"{}\" in place. The outputs take that into account, but the caller's "
                    "array is left alone.",
                    printable(name)));
  }

  Pt2File& file_;
  Json module_;
  Pt2Inputs inputs_;
  ResolvedInputs resolved_;
  Names probed_;
  Builder b_;
  Program program_;
  std::vector<TensorRef> user_inputs_;
  std::vector<std::pair<std::string, TensorRef>> weights_;
  std::map<std::string, TensorRef> by_storage_;
  Names changed_weights_;
};

/// A weight that one call changes and the next one reads is state, without which later calls would be wrong.
void expect_no_state(Pt2File& file, const InputRequests& requests, const Names& changed) {
  const Program probe = Reader(file, requests, changed).read();
  const std::vector<int> uses = count_uses(probe.graph);
  const Values& inputs = probe.graph.inputs();
  check(std::none_of(inputs.begin() + std::ssize(probe.signature.inputs), inputs.end(),
                     [&](Value x) { return uses[x.id()] > 0; }),
        "the model keeps state between calls, in {}, which is not supported; pass it in and return it instead",
        join(changed));
}

}  // namespace

Program read_pt2(const Bytes& file, const InputRequests& requests) {
  Pt2File archive(file);
  expect_supported_ops(archive.program()["graph_module"]["graph"]);
  Reader reader(archive, requests, {});
  Program program = reader.read();
  if (const Names& changed = reader.changed_weights(); !changed.empty()) {
    expect_no_state(archive, requests, changed);
    program.warnings.push_back(
        fmt::format("The model updates {} of its buffers, such as \"{}\", and these updates are dropped. If it is in "
                    "training mode by "
                    "accident, its batch norms use each batch's own statistics: call model.eval() before exporting.",
                    changed.size(), printable(*changed.begin())));
  }
  const auto fits = [](const Tensor& sample, Value input) { return sample.rank() == input.rank(); };
  if (Tensors samples = archive.samples(); std::ranges::equal(samples, program.graph.inputs(), fits))
    program.samples = std::move(samples);
  return program;
}

}  // namespace transom::torch
