#include "formats/onnx/read/graph_reader.h"

#include "compose/training.h"
#include "formats/onnx/read/table.h"
#include "formats/onnx/read/weights.h"
#include "formats/onnx/schema.h"
#include "support/limits.h"

namespace transom::onnx {
namespace {

void expect_shallow(int depth) {
  check(depth <= limits::kGraphNesting, "functions and subgraphs are nested deeper than the limit of {}",
        limits::kGraphNesting);
}

bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

std::string qualified(std::string_view domain, std::string_view name) {
  return is_default_domain(domain) ? std::string(name) : fmt::format("{}.{}", domain, name);
}

std::string op_name(const ProtoReader& proto) {
  return qualified(proto.bytes(node::kDomain), proto.bytes(node::kOpType));
}

Location location_of(const ProtoReader& proto) { return {op_name(proto), std::string(proto.bytes(node::kName))}; }

int64_t default_opset(const std::vector<ProtoReader>& imports, int64_t version) {
  for (const ProtoReader& entry : imports) {
    if (is_default_domain(entry.bytes(opset::kDomain))) version = entry.integer(opset::kVersion);
    check(entry.bytes(opset::kDomain) != kOwnDomain || entry.integer(opset::kVersion) <= kOwnOpset,
          "the model has version {} of {}, which needs a newer Transom", entry.integer(opset::kVersion), kOwnDomain);
  }
  check(version >= kOldestReadOpset, "the model has opset {}, and only those from {} on can be read", version,
        kOldestReadOpset);
  return version;
}

}  // namespace

const Datum& GraphReader::Scope::find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
    if (const auto found = scope->values.find(name); found != scope->values.end()) return found->second;
  }
  fail("\"{}\" is used but never defined; export the model again", name);
}

GraphReader::GraphReader(const ModelContext& context, const ProtoReader& proto, const Body& main)
    : context_(context), main_(main), opset_(default_opset(proto.messages(model::kOpsetImport), kNewestKnownOpset)) {
  check(proto.has(model::kOpsetImport),
        "the model names no opset, so it may be truncated; download or export it again");
  for (const ProtoReader& entry : proto.messages(model::kFunctions)) {
    const std::string name = qualified(entry.bytes(function::kDomain), entry.bytes(function::kName));
    const auto parse = [&] {
      return Function{Body::of_function(entry), entry.messages(function::kAttributeProto),
                      default_opset(entry.messages(function::kOpsetImport), opset_)};
    };
    functions_[fmt::format("{}:{}", name, entry.bytes(function::kOverload))] =
        with_context([&] { return fmt::format("function {}", name); }, parse);
  }
  NodeCounts counted;
  UnsupportedOps unsupported;
  // The body of a loop that stays one is read a few times too.
  constexpr int64_t kReadings = 8;
  nodes_left_ = kReadings * survey(main_, counted, unsupported, 0) + limits::kUnrolledNodes;
  unsupported.expect_none("`transom ops --format onnx` lists those that are.");
}

const GraphReader::Function* GraphReader::function_called_by(const ProtoReader& proto) const {
  if (functions_.empty()) return nullptr;
  const auto found = functions_.find(fmt::format("{}:{}", op_name(proto), proto.bytes(node::kOverload)));
  return found == functions_.end() ? nullptr : &found->second;
}

int64_t GraphReader::survey(const Body& body, NodeCounts& counted, UnsupportedOps& unsupported, int depth) {
  expect_shallow(depth);
  int64_t count = 0;
  for (const ProtoReader& entry : body.nodes) {
    if (const Function* callee = function_called_by(entry)) {
      const auto [known, is_new] = counted.try_emplace(callee);
      if (is_new) known->second = survey(callee->body, counted, unsupported, depth + 1);
      check(known->second.has_value(), "the functions have a cycle: {} calls itself", op_name(entry));
      count += *known->second;
    } else if (find_reader(op_name(entry)) == nullptr) {
      unsupported.add(location_of(entry));
    }
    for (const ProtoReader& holder : entry.messages(node::kAttribute)) {
      if (holder.has(attribute::kG)) count += survey(subgraph(holder), counted, unsupported, depth + 1);
    }
    check(++count <= limits::kNodes, "with its functions written out, the model has more nodes than the limit of {}",
          limits::kNodes);
  }
  return count;
}

const Body& GraphReader::subgraph(const ProtoReader& holder) {
  const char* place = holder.encoded().data();
  if (!subgraphs_.contains(place)) subgraphs_[place] = Body::of_graph(holder.message(attribute::kG));
  return subgraphs_[place];
}

Data GraphReader::read(const Data& inputs) { return read(main_, {nullptr, nullptr, opset_}, inputs); }

Data GraphReader::read(const Body& body, Scope scope, const Data& inputs) {
  // A branch or a loop may catch an error and try another way, so the count has to survive one.
  struct Nesting {
    int& depth;
    ~Nesting() { --depth; }
  } nesting{++depth_};
  expect_shallow(depth_);
  check(body.inputs.size() == inputs.size(), "a graph takes {} values, and is given {}", body.inputs.size(),
        inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) scope.values[body.inputs[i]] = inputs[i];
  const auto define = [&](std::string_view name, auto* read_as, const ProtoReader& proto) {
    scope.values[name] =
        with_context([&] { return fmt::format("initializer \"{}\"", name); }, [&] { return read_as(context_, proto); });
  };
  for (const ProtoReader& entry : body.initializers) define(initializer_name(entry), read_constant, entry);
  for (const ProtoReader& entry : body.sparse_initializers)
    define(sparse_initializer_name(entry), read_sparse_constant, entry);
  compose::Training* training = &body == &main_ ? context_.b.training() : nullptr;
  if (training != nullptr) keep_weights(*training, body, scope.values);

  const LocationPtr caller = context_.b.location();
  for (const ProtoReader& entry : body.nodes) {
    const auto location = std::make_shared<const Location>(location_of(entry));
    context_.b.set_location(location);
    const Data results = with_context([&] { return location->str(); }, [&] { return read_node(entry, scope); });
    const NameList names = entry.strings(node::kOutput);
    for (size_t i = 0; i < names.size(); ++i) {
      if (names[i].empty()) continue;
      if (i >= results.size()) fail("{}: output {} is not supported", *location, i);
      scope.values[names[i]] = results[i];
      // Other names can recur, in every call or round.
      if (const auto* value = std::get_if<Value>(&results[i]); value != nullptr && &body == &main_) {
        context_.b.offer_label(*value, std::string(names[i]));
        if (training != nullptr) scope.values[names[i]] = training->named(std::string(names[i]), *value);
      }
    }
  }
  context_.b.set_location(caller);
  Data outputs;
  for (const std::string_view name : body.outputs) outputs.push_back(scope.find(name));
  return outputs;
}

Data GraphReader::read_node(const ProtoReader& proto, const Scope& scope) {
  check(--nodes_left_ > 0, "unrolling the loops gives too many nodes: the limit is {}", limits::kUnrolledNodes);
  Data inputs;
  for (const std::string_view name : proto.strings(node::kInput))
    inputs.push_back(name.empty() ? Datum() : scope.find(name));
  if (const Function* callee = function_called_by(proto))
    return call(*callee, std::move(inputs), attributes_of(proto, scope));

  const OpReader reader = find_reader(op_name(proto));
  check(reader != nullptr, "the op is not supported");
  OnnxNode view(context_, proto, scope.opset, std::move(inputs), attributes_of(proto, scope));
  Results results = reader(view);
  view.expect_all_read();
  return std::move(results.data);
}

Data GraphReader::call(const Function& callee, Data inputs, AttributeMap attributes) {
  for (const ProtoReader& fallback : callee.defaults)
    attributes.try_emplace(fallback.bytes(attribute::kName), Attribute{fallback});
  if (inputs.size() < callee.body.inputs.size()) inputs.resize(callee.body.inputs.size());
  return read(callee.body, {nullptr, &attributes, callee.opset}, inputs);
}

AttributeMap GraphReader::attributes_of(const ProtoReader& proto, const Scope& scope) {
  AttributeMap attributes;
  for (ProtoReader& entry : proto.messages(node::kAttribute)) {
    const std::string_view name = entry.bytes(attribute::kName);
    if (const std::string_view reference = entry.bytes(attribute::kRefAttrName); !reference.empty()) {
      check(scope.attributes != nullptr, "the attribute {} refers to another, outside a function", name);
      if (const auto given = scope.attributes->find(reference); given != scope.attributes->end())
        attributes[name] = given->second;
      continue;
    }
    Attribute& added = attributes[name];
    if (entry.has(attribute::kG)) {
      added.run = [this, &scope, &body = subgraph(entry)](const Data& inputs) {
        return read(body, {&scope, scope.attributes, scope.opset}, inputs);
      };
    }
    added.proto = std::move(entry);
  }
  return attributes;
}

}  // namespace transom::onnx
