#include "formats/torch/pt2/graph.h"

#include <algorithm>
#include <limits>
#include <set>

#include "compose/loops.h"
#include "formats/torch/aten/autograd.h"
#include "formats/torch/custom.h"
#include "formats/torch/pt2/file.h"
#include "import/source_ops.h"
#include "support/limits.h"
#include "support/text.h"

namespace transom::torch {
namespace {

constexpr std::string_view kHigherOrder = "higher_order.";
constexpr std::string_view kHigherOrderOps[] = {
    "cond", "while_loop", "scan", "map_impl", "wrap_with_set_grad_enabled", "wrap_with_autocast"};

/// "torch.ops.aten.add.Tensor" is "aten.add", and "_operator.add" is "operator.add".
std::string_view op_name(std::string_view target) {
  if (target.starts_with("_operator.")) return target.substr(1);
  if (!target.starts_with("torch.ops.")) return target;
  target.remove_prefix(10);
  return target.substr(0, target.find('.', target.find('.') + 1));
}

std::string_view table_name(std::string_view name) { return name.starts_with("aten.") ? name.substr(5) : name; }

/// The innermost frame of a Python traceback that is not inside PyTorch or Transom, as "file:line".
std::string user_line(std::string_view trace) {
  std::string found;
  for (const std::string_view frame : split(trace, "File \"")) {
    const std::vector<std::string_view> parts = split(frame.substr(0, frame.find('\n')), "\", line ");
    if (parts.size() != 2 || parts[0].find("/transom/_torch/") != std::string_view::npos) continue;
    if (!found.empty() && parts[0].find("/torch/") != std::string_view::npos) continue;
    found = fmt::format("{}:{}", parts[0], split(parts[1], ",")[0]);
  }
  return found;
}

LocationPtr location_of(const Json& node) {
  Location location{.op = std::string(op_name(node["target"].string()))};
  if (const auto name = node.find("name")) location.node = name->string();
  if (const auto metadata = node.find("metadata")) {
    if (const auto trace = metadata->find("stack_trace")) location.line = user_line(trace->string());
    if (const auto modules = metadata->find("nn_module_stack")) {
      const std::vector<std::string_view> innermost = split(split(modules->string(), ";").back(), ",");
      if (innermost.size() == 3) location.module = innermost[1];
    }
  }
  return std::make_shared<const Location>(std::move(location));
}

/// Functional graphs chain the ops that can only raise an error with tokens, so that they are not dropped.
bool is_ordered_check(const Json& node) {
  if (op_name(node["target"].string()) != "higher_order.with_effects") return false;
  const std::vector<Json> inputs = node["inputs"].items();
  return inputs.size() > 1 && op_name(inputs[1]["arg"]["as_operator"].string()) == "aten._linalg_check_errors";
}

bool is_decision(std::string_view name, const std::vector<Json>& inputs) {
  return name == "aten._assert_scalar" && inputs.size() == 2 &&
         inputs[1]["arg"]["as_string"].string().starts_with(kDecisionPrefix);
}

void collect_tensor_names(const Json& argument, std::set<std::string_view>& names) {
  const auto [kind, value] = argument.only_member();
  if (kind == "as_tensor") names.insert(value["name"].string());
  if (kind != "as_tensors" && kind != "as_optional_tensors") return;
  for (const Json& item : value.items()) {
    if (const auto tensor = kind == "as_tensors" ? item : item.find("as_tensor"))
      names.insert((*tensor)["name"].string());
  }
}

/// Export keeps a random draw whose result nothing reads, such as the one that decides on dropping a layer in training.
std::vector<Json> nodes_without_idle_draws(const Json& graph) {
  std::vector<Json> nodes = graph["nodes"].items();
  const auto is_draw = [](const Json& node) { return op_name(node["target"].string()).starts_with("aten.rand"); };
  if (std::ranges::none_of(nodes, is_draw)) return nodes;
  std::set<std::string_view> read;
  for (const Json& output : graph["outputs"].items()) collect_tensor_names(output, read);
  for (const Json& node : nodes) {
    for (const Json& input : node["inputs"].items()) collect_tensor_names(input["arg"], read);
  }
  std::erase_if(nodes, [&](const Json& node) {
    const bool in_place = op_name(node["target"].string()).ends_with('_');
    return is_draw(node) && !in_place && !read.contains(node["outputs"][0]["as_tensor"]["name"].string());
  });
  return nodes;
}

/// PyTorch asserts things about the storage offset of a slice whose start depends on data. A graph has no addresses, so
/// this text stands for the offset and for all that follows from it. Any tensor op refuses it.
constexpr std::string_view kAddress = "a storage offset";

bool concerns_address(std::string_view name, const std::vector<NamedArgument>& arguments) {
  const auto is_address = [](const NamedArgument& x) {
    return x.value.as<std::string>() && *x.value.as<std::string>() == kAddress;
  };
  return name == "aten.sym_storage_offset" || ((name.starts_with("operator.") || name == "aten._assert_scalar") &&
                                               std::ranges::any_of(arguments, is_address));
}

void collect_unsupported(const Json& graph, int depth, UnsupportedOps& found) {
  check(depth < limits::kGraphNesting, "subgraphs are nested deeper than the limit of {}", limits::kGraphNesting);
  for (const Json& node : nodes_without_idle_draws(graph)) {
    const std::string_view name = op_name(node["target"].string());
    if (is_ordered_check(node) || concerns_address(name, {})) continue;
    if (name.starts_with(kHigherOrder) && std::ranges::count(kHigherOrderOps, name.substr(kHigherOrder.size())) > 0) {
      for (const Json& input : node["inputs"].items()) {
        if (const auto inner = input["arg"].find("as_graph")) collect_unsupported((*inner)["graph"], depth + 1, found);
      }
    } else if (!can_read_op(table_name(name))) {
      found.add(*location_of(node));
    }
  }
}

double float_of(const Json& value) {
  if (!value.is_string()) return value.number();
  if (value.string() == "NaN") return std::numeric_limits<double>::quiet_NaN();
  check(value.string() == "Infinity" || value.string() == "-Infinity", "\"{}\" is not a number", value.string());
  return (value.string()[0] == '-' ? -1 : 1) * std::numeric_limits<double>::infinity();
}

/// A size's value in the example. Data-dependent sizes have none.
std::optional<int64_t> example_of(const Json& size) {
  const std::optional<Json> holder = size.find("as_expr") ? size["as_expr"].find("hint") : size;
  return holder ? std::optional((*holder)["as_int"].integer()) : std::nullopt;
}

std::optional<Strides> strides_of(const Json& meta) {
  bool known = true;
  const auto example = [&](const Json& size) {
    const std::optional<int64_t> value = example_of(size);
    known = known && value.has_value();
    return value.value_or(0);
  };
  Strides strides{.offset = example(meta["storage_offset"])};
  for (const Json& size : meta["sizes"].items()) strides.sizes.push_back(example(size));
  for (const Json& step : meta["strides"].items()) strides.steps.push_back(example(step));
  return known && strides.sizes.size() == strides.steps.size() ? std::optional(strides) : std::nullopt;
}

Values read_all(Builder& b, const Argument::List& arguments) {
  Values values;
  for (const Argument& argument : arguments) values.push_back(argument.to_value(b, argument.dtype()));
  return values;
}

/// Operands as a region sees them. They are read before it, because what a view caches inside is not valid outside.
Argument::List for_region(Builder& b, Argument::List operands) {
  for (Argument& operand : operands) {
    if (!operand.is_tensor()) continue;
    operand = operand.tensor().read(b);
    operand.tensor().forbid_writes("it comes from outside the branch or loop");
  }
  return operands;
}

}  // namespace

void expect_supported_ops(const Json& graph) {
  UnsupportedOps found;
  collect_unsupported(graph, 0, found);
  found.expect_none(
      "Rewrite them with the ops that `transom ops` lists, or try program.run_decompositions() before saving." +
      how_to_define(found.first_op()));
}

Argument::List Pt2Graph::run(const Argument::List& arguments) {
  const std::vector<Json> parameters = graph_["inputs"].items();
  check(parameters.size() == arguments.size(), "a graph takes {} values, and is given {}", parameters.size(),
        arguments.size());
  for (size_t i = 0; i < parameters.size(); ++i) assign(parameters[i], arguments[i]);
  for (const Json& node : nodes_without_idle_draws(graph_)) {
    const LocationPtr location = location_of(node);
    b_.set_location(location);
    with_context([&] { return location->str(); }, [&] { run_node(node); });
  }
  return decode_all(graph_["outputs"].items(), 0);
}

void Pt2Graph::run_node(const Json& node) {
  const std::string_view name = op_name(node["target"].string());
  const std::vector<Json> inputs = node["inputs"].items();
  const std::vector<Json> outputs = node["outputs"].items();
  Argument result;
  if (is_ordered_check(node)) {
    result = Argument::List{decode(inputs[0]["arg"]), Argument()};
  } else if (decisions_ != nullptr && is_decision(name, inputs)) {
    decisions_->emplace(inputs[1]["arg"]["as_string"].string(), decode(inputs[0]["arg"]).condition());
  } else if (name.starts_with(kHigherOrder)) {
    std::vector<Json> arguments;
    arguments.reserve(inputs.size());
    for (const Json& input : inputs) arguments.push_back(input["arg"]);
    result = run_higher_order(name.substr(kHigherOrder.size()), arguments);
    if (outputs.size() == 1 && !outputs[0].find("as_tensors") && result.list().size() == 1)
      result = Argument(result.list()[0]);
  } else {
    std::vector<NamedArgument> arguments;
    arguments.reserve(inputs.size());
    for (const Json& input : inputs) {
      // Python's own functions have no stable parameter names.
      arguments.push_back(
          {node["target"].string().starts_with("torch.ops.") ? input["name"].string() : std::string_view(),
           decode(input["arg"])});
    }
    result = concerns_address(name, arguments) ? Argument::of(std::string(kAddress))
                                               : read_op(b_, table_name(name), arguments, hints_for(outputs));
  }
  if (outputs.size() == 1) return assign(outputs[0], result);
  check(outputs.empty() || outputs.size() == result.list().size(), "the file lists {} results", outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) assign(outputs[i], result.list()[i]);
}

Argument Pt2Graph::run_higher_order(std::string_view name, const std::vector<Json>& arguments) {
  const std::map<std::string_view, size_t> counts{
      {"wrap_with_autocast", 5}, {"wrap_with_set_grad_enabled", 2}, {"map_impl", 3}};
  check(arguments.size() >= (counts.contains(name) ? counts.at(name) : 4), "has too few arguments");
  if (name == "wrap_with_set_grad_enabled") {
    const bool outside = set_records_gradients(b_, decode(arguments[0]).size() != 0);
    Argument::List results = run_subgraph(arguments[1], decode_all(arguments, 2));
    set_records_gradients(b_, outside);
    return results;
  }
  if (name == "wrap_with_autocast") {
    check(decode(arguments[2]).size() == 0,
          "autocast is not supported; export without it, and convert with fp16 precision");
    return run_subgraph(arguments[4], decode_all(arguments, 5));
  }
  const bool maps = name == "map_impl";
  const Argument::List operands = for_region(b_, decode(arguments[maps ? 2 : 3]).list());
  const auto call = [&](const Json& graph, const Values& carried) {
    Argument::List all(carried.begin(), carried.end());
    all.insert(all.end(), operands.begin(), operands.end());
    return read_all(b_, run_subgraph(graph, all));
  };
  if (name == "cond") {
    return b_.if_else(
        decode(arguments[0]).to_value(b_, DType::boolean), [&] { return call(arguments[1], {}); },
        [&] { return call(arguments[2], {}); });
  }
  if (name == "scan" || maps) {
    const Values initial = maps ? Values() : read_all(b_, decode(arguments[1]).list());
    return compose::scan_rows(b_, initial, read_all(b_, decode(arguments[maps ? 1 : 2]).list()),
                              [&](const Values& now) { return call(arguments[0], now); });
  }
  return compose::varying_loop(
      b_, read_all(b_, decode(arguments[2]).list()),
      [&](const Values& carried) { return call(arguments[0], carried).at(0); },
      [&](const Values& carried) { return call(arguments[1], carried); });
}

Argument::List Pt2Graph::run_subgraph(const Json& argument, const Argument::List& operands) {
  const LocationPtr outer = b_.location();
  Argument::List results = Pt2Graph(b_, argument["as_graph"]["graph"], inputs_, example_, decisions_).run(operands);
  b_.set_location(outer);
  return results;
}

Argument::List Pt2Graph::decode_all(const std::vector<Json>& arguments, size_t first) const {
  Argument::List list;
  for (size_t i = first; i < arguments.size(); ++i) list.push_back(decode(arguments[i]));
  return list;
}

Argument Pt2Graph::decode(const Json& argument) const {
  const auto [kind, value] = argument.only_member();
  return decode(kind, value);
}

Argument Pt2Graph::decode(std::string_view kind, const Json& value) const {
  if (kind == "as_none") return {};
  if (kind == "as_tensor") return named(value["name"].string());
  if (kind == "as_name") return named(value.string());
  if (kind == "as_bool") return Argument::of(value.boolean());
  if (kind == "as_int" || kind == "as_layout" || kind == "as_memory_format") return Argument::of(Dim(value.integer()));
  if (kind == "as_float") return Argument::of(float_of(value));
  if (kind == "as_complex") return Argument::of(std::complex(float_of(value["real"]), float_of(value["imag"])));
  if (kind == "as_string") return Argument::of(std::string(value.string()));
  if (kind == "as_device") return Argument::of(std::string(value["type"].string()));
  if (kind == "as_scalar_type") return Argument::of(pt2_dtype(value));
  if (!kind.ends_with('s')) {
    check(kind.starts_with("as_sym_") || kind == "as_optional_tensor", "an argument of the kind {} is not supported",
          kind);
    return decode(value);
  }
  Argument::List items;
  for (const Json& item : value.items()) items.push_back(decode(kind.substr(0, kind.size() - 1), item));
  return items;
}

const Argument& Pt2Graph::named(std::string_view name) const {
  const auto found = values_.find(name);
  check(found != values_.end(), "\"{}\" is used before it is defined", name);
  return found->second;
}

void Pt2Graph::assign(const Json& target, const Argument& value) {
  const auto [kind, description] = target.only_member();
  if (kind == "as_tensor") return assign_tensor(std::string(description["name"].string()), value.tensor());
  if (kind == "as_tensors") {
    const std::vector<Json> names = description.items();
    check(names.size() == value.list().size(), "gives {} tensors, and the file lists {}", value.list().size(),
          names.size());
    for (size_t i = 0; i < names.size(); ++i)
      assign_tensor(std::string(names[i]["name"].string()), value.list()[i].tensor());
  } else if (kind.starts_with("as_sym_") && description.find("as_name")) {
    // Loops carry Python numbers as tensors.
    values_[std::string(description["as_name"].string())] =
        value.is_tensor() ? call_op(b_, "item", {{"self", value}}, {}) : value;
  }
}

void Pt2Graph::assign_tensor(const std::string& name, const TensorRef& tensor) {
  b_.offer_label(tensor.read(b_), name);
  const std::optional<Json> meta = graph_["tensor_values"].find(name);
  if (meta) tensor.set_strides(strides_of(*meta));
  values_[name] = named_tensor(b_, name, tensor);
  if (!meta) return;

  const Type& type = tensor.type();
  const std::vector<Json> sizes = (*meta)["sizes"].items();
  const DType dtype = pt2_dtype((*meta)["dtype"]);
  // The statistics that a norm saves for training are empty in inference, in a way that varies with the device.
  if (type.shape == Shape{0}) return;
  check(dtype == type.dtype && std::ssize(sizes) == type.rank(),
        "\"{}\" comes out as {}, but the file says {} of rank {}", name, type, dtype, sizes.size());
  for (int axis = 0; example_ && axis < type.rank(); ++axis) {
    const std::optional<int64_t> ours = example_->find(type.shape[axis]);
    const std::optional<int64_t> theirs = example_of(sizes[axis]);
    check(!ours || !theirs || ours == theirs, "\"{}\" comes out as {}, but the file says {} on axis {}", name, type,
          theirs.value_or(0), axis);
  }
}

ResultHints Pt2Graph::hints_for(const std::vector<Json>& outputs) const {
  ResultHints hints;
  if (outputs.size() != 1) return hints;
  const auto [kind, description] = outputs[0].only_member();
  if (kind == "as_tensors") hints.count = std::ssize(description.items());
  if (kind == "as_tensor") {
    if (const auto meta = graph_["tensor_values"].find(description["name"].string())) hints.strides = strides_of(*meta);
  }
  if (kind == "as_sym_int" && description.find("as_name")) {
    const std::optional<Json> size = graph_["sym_int_values"].find(description["as_name"].string());
    if (size && size->find("as_expr")) hints.range = inputs_.range_of((*size)["as_expr"]["expr_str"].string());
  }
  return hints;
}

}  // namespace transom::torch
