#include "formats/torch/script/reader.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "formats/torch/script/interface.h"
#include "formats/torch/script/loader.h"
#include "formats/torch/state.h"
#include "import/size_record.h"
#include "ir/print.h"
#include "support/error.h"
#include "transforms/fold.h"
#include "transforms/rewrite.h"

namespace transom::torch {
namespace script {
namespace {

constexpr int64_t kLargestFolded = 64;

/// Arithmetic on small constants is done at once, since code may branch on it or use it as a size.
std::optional<Values> fold_small(Builder& b, const Node& node) {
  const auto is_small = [](const Type& type) {
    return type.shape.product().constant().value_or(kLargestFolded + 1) <= kLargestFolded;
  };
  const bool folds =
      std::ranges::all_of(node.types, is_small) && std::ranges::all_of(node.inputs, is_small, &Value::type);
  return folds ? fold_constants(b, node) : std::nullopt;
}

/// What one call of the model leaves different in it, by position in the order of loading.
struct Changes {
  std::set<size_t> weights;
  std::set<size_t> slots;
  std::set<size_t> containers;
  std::set<std::string> names;
  /// Of the slots, those that are left with a value that is the same for all inputs. They belong to the first reader.
  std::map<size_t, Object> settled;

  bool are_settled() const { return weights.empty() && containers.empty() && settled.size() == slots.size(); }
};

bool is_plain_constant(const Object& object, int depth = 3) {
  if (const Container* container = object.as_container()) {
    const auto holds = [&](const Object& part) { return is_plain_constant(part, depth - 1); };
    return depth > 0 && container->why_unreadable.empty() && container->kind != Container::Kind::either &&
           std::ranges::all_of(container->items, holds) &&
           std::ranges::all_of(std::views::values(container->fields), holds);
  }
  if (!object.is_number()) return object.is_none() || object.as_text() != nullptr;
  const Argument& number = object.plain();
  return is_inexact(number.dtype()) ? number.as<SymbolicFloat>() == nullptr : number.size().is_constant();
}

bool are_same_graphs(const Graph& first, const Graph& second) {
  const auto weights_of = [](const Graph& graph) {
    Tensors weights;
    for_each_node(graph.body(), [&](const Node& node) {
      if (const auto* constant = node.op.as<Constant>()) weights.push_back(constant->value);
    });
    return weights;
  };
  const auto bytes = [](const Tensor& tensor) { return bytes_of(tensor); };
  return print(first) == print(second) && std::ranges::equal(weights_of(first), weights_of(second), {}, bytes, bytes);
}

/// Like `is_same`, but a list that was rebuilt from the same tensors still counts.
bool holds_same(Builder& b, const Object& x, const Object& y, int depth = 2) {
  if (is_same(x, y)) return true;
  if (x.as_tensor() != nullptr && y.as_tensor() != nullptr)
    return x.as_tensor()->is_readable() && y.as_tensor()->is_readable() &&
           x.as_tensor()->read(b) == y.as_tensor()->read(b);
  const Container* left = x.as_container();
  const Container* right = y.as_container();
  return left != nullptr && right != nullptr && depth > 0 && left->kind != Container::Kind::instance &&
         std::ranges::equal(left->items, right->items,
                            [&](const Object& p, const Object& q) { return holds_same(b, p, q, depth - 1); });
}

std::string path_of(const Slot& slot) {
  const std::string& owner = slot.container->path;
  return slot.field.empty() ? "a list" : owner + (owner.empty() ? "" : ".") + slot.field;
}

/// Scripts often mark a whole shape as flexible, of which the weights fix a part. But if no flexible size is left, then
/// the trace froze it.
void note_held_sizes(Program& program) {
  Shape open = input_symbols(program.graph);
  for (const Condition& guard : program.graph.body().guards) {
    const std::optional<Affine> form = as_affine(guard.difference());
    if (!form || guard.relation() != Condition::Relation::zero || std::erase(open, form->symbol) == 0) continue;
    check(!open.empty(),
          "the model only runs where {}, so that size cannot be flexible. A trace freezes any size that Python code "
          "turns into a plain number; use torch.export or torch.jit.script for such code",
          guard);
    program.warnings.push_back(
        fmt::format("The model only runs where {}, and fails for other values of that size.", guard));
  }
}

class Reader {
 public:
  /// What `probed` lists is made unknown, which shows whether the outputs depend on it, unless it is
  /// settled. In training, its weights become
  /// variables.
  Reader(const Archive& archive, Code& code, const std::optional<TrainingRequest>& training = {}, Changes probed = {})
      : archive_(archive),
        code_(code),
        probed_(std::move(probed)),
        trained_(b_, training, probed_.names),
        interpreter_(b_, heap_, code),
        loader_(b_, archive, code, heap_, interpreter_,
                [this](const Loader::Stored& stored) { return value_of(stored); }) {
    b_.intercept(fold_small);
    constants_ = &loader_.load("constants").container();
    for (const Object& constant : constants_->sequence()) {
      const TensorRef* tensor = constant.as_tensor();
      if (tensor != nullptr && tensor->type().rank() == 0 && byte_width(real_dtype(tensor->type().dtype)) == 8)
        tensor->mark_as_number();
    }
    interpreter_.set_constants(*constants_);
    module_ = &loader_.load("data").container();
    check(module_->type != nullptr && module_->kind == Container::Kind::instance, "the archive holds no module");
  }

  ScriptInputs inputs(const InputRequests& requests, const NamedTensors& samples) {
    const Function& entry = forward();
    const Objects* example = nullptr;
    if (archive_.contains("traced_inputs.pkl")) {
      // The example is saved without its contents.
      Loader loader(b_, archive_, code_, heap_, interpreter_, [this](const Loader::Stored& stored) {
        return b_.full(stored.type().dtype, stored.type().shape, 0);
      });
      const Objects& entries = loader.load("traced_inputs").container().sequence();
      for (size_t i = 0; i + 1 < entries.size(); i += 2) {
        if (entries[i].text() == entry.name) example = &entries[i + 1].container().sequence();
      }
    }
    return {heap_, entry, example, requests, samples};
  }

  Program read(const InputRequests& requests, const NamedTensors& samples, bool keeps_floats) {
    const ScriptInputs described = inputs(requests, samples);
    const ResolvedInputs resolved =
        resolve_inputs(described.declare(usual_float(requests.states), keeps_floats), described.requests());
    const Objects arguments = described.nest(b_, build_inputs(b_, resolved, {}));
    Program program{.signature = {resolved.names, {}, resolved.default_sizes}};
    const std::map<std::string, Slot> buffers = find_buffers();
    const States states = start_states(requests.states, buffers, program);
    if (compose::is_evaluating(b_)) leave_training_mode();
    const Snapshot given(b_, heap_, {&heap_.tuple(arguments)});
    settle(Snapshot(b_, heap_, {module_, constants_}).slots());
    const Snapshot before(b_, heap_, {module_, constants_});
    if (!requests.training && is_training(before)) program.warnings.emplace_back(kTrainingWarning);
    hide_probed(before);
    // A trace that Transom made itself checks all that it froze.
    if (!archive_.contains("extra/transom/checked") && described.list_traced_sizes(resolved.types, frozen_))
      interpreter_.watch(frozen_);

    NamedOutputs outputs =
        flatten_result(b_, call_with_hooks(arguments), states.with_output_names(program.signature.inputs));
    program.signature.outputs = std::move(outputs.names);
    states.add_outputs([&](const std::string& name) { return buffers.at(name).get().plain().tensor().read(b_); },
                       outputs.values, program.signature);
    find_changes(before, requests.states);
    for (const std::string& warning : frozen_.warnings()) program.warnings.push_back(warning);
    if (std::ranges::any_of(given.bases(), &TensorRef::was_written))
      program.warnings.push_back(changed_input_warning("an input"));

    trained_.training.finish(outputs.values, program);
    program.graph = std::move(b_).finish(std::move(outputs.values));
    if (archive_.contains("extra/transom/whole_range")) program.graph = with_whole_ranges(program.graph);
    note_held_sizes(program);
    return program;
  }

  const Changes& changes() const { return changes_; }

 private:
  static constexpr std::string_view kTrainingWarning =
      "The model was saved in training mode, and is converted as it is: batch norms use each batch's own statistics, "
      "and dropout is random. If that is by accident, call model.eval() before tracing or saving.";

  /// PyTorch's engine for Arm quantizes to all 255 steps, also where a layer asks for half of them.
  static Graph with_whole_ranges(const Graph& graph) {
    return rebuild(graph, {}, [](Builder& b, const Node& old, const Values& in) -> std::optional<Values> {
      if (old.op.as<FakeQuantizeDynamic>() == nullptr) return std::nullopt;
      return Values{b.build(FakeQuantizeDynamic{integer_limits(DType::u8).highest}, in)};
    });
  }

  Value value_of(const Loader::Stored& stored) {
    if (b_.training() == nullptr)
      return probed_.weights.contains(stored.number) ? b_.input(stored.type()) : b_.constant(stored.read());
    const Tensor tensor = stored.read();
    const PickledTensor& pickled = stored.pickled;
    // The constants of the code have storages of their own, under the same names, and are not weights.
    const Value variable = constants_ == nullptr
                               ? Value()
                               : trained_.variable({stored.path, tensor, pickled.storage, pickled.layout,
                                                    pickled.requires_gradient, pickled.requires_gradient});
    return variable ? variable : b_.constant(tensor);
  }

  void leave_training_mode() {
    for (const Slot& slot : Snapshot(b_, heap_, {module_}).slots()) {
      if (slot.field == "training") slot.set(Object::of(false));
    }
  }

  const Function& forward() const {
    const auto& methods = module_->type->methods;
    if (methods.size() == 1) return methods.begin()->second;
    std::vector<std::string_view> names;
    for (const auto& method : methods) names.push_back(method.first);
    check(methods.contains("forward"), "the module has no forward method, only: {}", join(names));
    return methods.at("forward");
  }

  /// A list in the class of a module, such as that of its hooks.
  Objects listed(const Container& module, std::string_view name) {
    const auto found = module.type->constants.find(name);
    return found == module.type->constants.end()
               ? Objects()
               : interpreter_.evaluate_alone(forward(), found->second).container().sequence();
  }

  /// The modules' tensors that are not parameters, by path.
  std::map<std::string, Slot> find_buffers() {
    std::map<std::string, Slot> buffers;
    for (const Slot& slot : Snapshot(b_, heap_, {module_}).slots()) {
      if (slot.container->type == nullptr || slot.field.empty() || slot.get().as_tensor() == nullptr) continue;
      const auto is_named = [&](const Object& name) { return name.text() == slot.field; };
      if (std::ranges::none_of(listed(*slot.container, "__parameters__"), is_named))
        buffers.emplace(path_of(slot), slot);
    }
    return buffers;
  }

  States start_states(const std::vector<StateSpec>& requests, const std::map<std::string, Slot>& buffers,
                      Program& program) {
    std::vector<std::string> names;
    names.reserve(buffers.size());
    for (const auto& entry : buffers) names.push_back(entry.first);
    States states(requests, names);
    const auto tensor_of = [&](const std::string& name) { return *buffers.at(name).get().as_tensor(); };
    const auto saved = [&](const std::string& name) {
      const Tensor* tensor = constant_of(tensor_of(name).read(b_));
      if (tensor == nullptr)
        fail("the buffer \"{}\" is computed when the model is loaded, and cannot be a state", name);
      return *tensor;
    };
    states.add_inputs(b_, saved, program);
    for (const StateSpec& state : requests) tensor_of(state.buffer).reset(states.initial(state.buffer));
    return states;
  }

  /// The float type that most of the weights' elements have.
  std::optional<DType> usual_float(const std::vector<StateSpec>& states) const {
    std::map<DType, int64_t> counts;
    for (const auto& [path, tensor] : loader_.weights()) {
      if (is_float(tensor.type().dtype) && !tensor.is_number() && !is_state(states, path))
        counts[tensor.type().dtype] += tensor.type().shape.product().value();
    }
    if (counts.empty()) return std::nullopt;
    return std::ranges::max_element(counts, {}, &std::pair<const DType, int64_t>::second)->first;
  }

  /// A function is saved as a module that is always in training mode, and quantized layers are made in it.
  bool is_training(const Snapshot& modules) const {
    return module_->type->name != "PlaceholderModule" &&
           std::ranges::any_of(modules.containers(), [](const Container* module) {
             const auto mode = module->fields.find("training");
             const bool is_quantized =
                 module->type != nullptr && module->type->name.find("quantized") != std::string::npos;
             return !is_quantized && mode != module->fields.end() && is_same(mode->second, Object::of(true));
           });
  }

  /// The code of a module calls its children's hooks, but the root's are left to whoever calls it.
  Object call_with_hooks(Objects arguments) {
    for (const Object& hook : listed(*module_, "__forward_pre_hooks__")) {
      const Object changed = interpreter_.call_entry(*module_, hook.text(), {heap_.tuple(arguments)});
      const bool is_tuple = changed.as_container() != nullptr && changed.container().kind == Container::Kind::tuple;
      if (!changed.is_none()) arguments = is_tuple ? changed.container().sequence() : Objects{changed};
    }
    Object result = interpreter_.call_entry(*module_, forward().name, arguments);
    for (const Object& hook : listed(*module_, "__forward_hooks__")) {
      const Object changed = interpreter_.call_entry(*module_, hook.text(), {heap_.tuple(arguments), result});
      if (!changed.is_none()) result = changed;
    }
    return result;
  }

  void settle(const std::vector<Slot>& slots) const {
    for (const auto& [position, value] : probed_.settled) slots[position].set(value);
  }

  void hide_probed(const Snapshot& before) {
    const std::string reason = state_refusal(probed_.names);
    const std::vector<Slot> slots = before.slots();
    for (const size_t position : probed_.slots) slots[position].set(Unknown{reason});
    for (const size_t position : probed_.containers) before.containers()[position]->why_unreadable = reason;
  }

  void find_changes(const Snapshot& before, const std::vector<StateSpec>& states) {
    for (size_t i = 0; i < loader_.weights().size(); ++i) {
      if (!loader_.weights()[i].tensor.was_written() || is_state(states, loader_.weights()[i].path)) continue;
      changes_.weights.insert(i);
      changes_.names.insert(loader_.weights()[i].path);
      if (b_.training() != nullptr) trained_.update(loader_.weights()[i].path, loader_.weights()[i].tensor.read(b_));
    }
    for (size_t i = 0; i < before.containers().size(); ++i) {
      const Container* container = before.containers()[i];
      if (container->items.size() == before.contents(container).items.size() && container->why_unreadable.empty())
        continue;
      changes_.containers.insert(i);
      changes_.names.insert("a list");
    }
    const std::vector<Slot> slots = before.slots();
    for (size_t i = 0; i < slots.size(); ++i) {
      const Object* now = slots[i].find(*slots[i].container);
      if (now == nullptr || is_state(states, path_of(slots[i])) || holds_same(b_, *before.find(slots[i]), *now))
        continue;
      changes_.slots.insert(i);
      if (is_plain_constant(*now)) changes_.settled.emplace(i, *now);
      changes_.names.insert(path_of(slots[i]));
    }
  }

  const Archive& archive_;
  Code& code_;
  Changes probed_;
  Builder b_;
  TrainedWeights trained_;
  Heap heap_;
  FrozenSizes frozen_;
  Interpreter interpreter_;
  Loader loader_;
  Container* constants_ = nullptr;
  Container* module_ = nullptr;
  Changes changes_;
};

Program read(const Archive& archive, Code& code, const InputRequests& requests, const NamedTensors& samples,
             bool keeps_floats) {
  Reader reader(archive, code, requests.training);
  Program program = reader.read(requests, samples, keeps_floats);
  Changes changes = reader.changes();
  if (changes.names.empty()) return program;
  if (changes.are_settled()) {
    // What the first call only works out and keeps, as torchvision's poolers do, is no state.
    Reader again(archive, code, requests.training, {.settled = changes.settled});
    const Graph later = again.read(requests, samples, keeps_floats).graph;
    if (again.changes().names.empty() && are_same_graphs(program.graph, later)) return program;
  }
  changes.settled.clear();
  if (requests.training) return Reader(archive, code, requests.training, changes).read(requests, samples, keeps_floats);
  const Graph probe = Reader(archive, code, std::nullopt, changes).read(requests, samples, keeps_floats).graph;
  expect_no_state(probe, std::span(probe.inputs()).first(changes.weights.size()), changes.names);
  program.warnings.push_back(dropped_updates_warning(changes.names));
  return program;
}

}  // namespace
}  // namespace script

bool is_script(const Bytes& file) {
  const ZipReader zip(file);
  return zip.contains(top_folder(zip).value_or("") + "constants.pkl");
}

Program read_script(const Bytes& file, const InputRequests& requests, const NamedTensors& samples) {
  const Archive archive(file);
  script::Code code(archive);
  const auto is_float_spec = [](const InputSpec& spec) { return spec.dtype && is_float(*spec.dtype); };
  if (std::ranges::any_of(requests.inputs, is_float_spec) &&
      script::Reader(archive, code).inputs(requests, samples).has_floats_for_integers()) {
    try {
      return script::read(archive, code, requests, samples, true);
    } catch (const Error&) {
      // The code needs integers, as for the indices of an embedding, so the floats are cast.
      return script::read(archive, code, requests, samples, false);
    }
  }
  return script::read(archive, code, requests, samples, false);
}

std::optional<std::vector<std::string>> inputs_without_shapes(const Bytes& file) {
  const Archive archive(file);
  script::Code code(archive);
  script::Reader reader(archive, code);
  const InputRequests no_requests;
  const NamedTensors no_samples;
  const script::ScriptInputs inputs = reader.inputs(no_requests, no_samples);
  return inputs.has_shapes() ? std::nullopt : std::optional(inputs.names());
}

}  // namespace transom::torch
