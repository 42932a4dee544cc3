#include "formats/onnx/reader.h"

#include <unordered_map>

#include "base/text.h"
#include "formats/onnx/node.h"
#include "formats/onnx/schema.h"
#include "passes/size_record.h"
#include "passes/source_ops.h"

namespace transom::onnx {
namespace {

bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

Location location_of(const ProtoReader& proto) {
  const std::string_view domain = proto.bytes(node::kDomain);
  const std::string type(proto.bytes(node::kOpType));
  return {is_default_domain(domain) ? type : fmt::format("{}.{}", domain, type), std::string(proto.bytes(node::kName))};
}

void collect_unsupported(const ProtoReader& proto, int depth, UnsupportedOps& unsupported) {
  check(depth < 64, "subgraphs are nested too deeply");
  for (const ProtoReader& entry : proto.messages(graph::kNode)) {
    if (Location location = location_of(entry); !op_readers().contains(location.op))
      unsupported.add(std::move(location));
    for (const ProtoReader& holder : entry.messages(node::kAttribute)) {
      if (holder.has(attribute::kG)) collect_unsupported(holder.message(attribute::kG), depth + 1, unsupported);
    }
  }
}

void expect_supported(const ProtoReader& proto) {
  int64_t version = 0;
  for (const ProtoReader& entry : proto.messages(model::kOpsetImport)) {
    if (is_default_domain(entry.bytes(opset::kDomain))) version = entry.integer(opset::kVersion);
  }
  check(version >= kOldestOpset && version <= kNewestOpset, "the model has opset {}, and only {} to {} can be read",
        version, kOldestOpset, kNewestOpset);
  UnsupportedOps unsupported;
  collect_unsupported(proto.message(model::kGraph), 0, unsupported);
  unsupported.expect_none("`transom ops --format onnx` lists those that are.");
}

/// An input that has an initializer is a weight.
DeclaredInputs declared_inputs(const ProtoReader& main) {
  using namespace value_info;
  std::set<std::string_view> weights;
  for (const ProtoReader& initializer : main.messages(graph::kInitializer))
    weights.insert(initializer.bytes(tensor::kName));
  DeclaredInputs declared;
  std::map<std::string, Dim> symbols;
  for (const ProtoReader& input : main.messages(graph::kInput)) {
    if (weights.contains(input.bytes(kName))) continue;
    const std::string& name = declared.names.emplace_back(input.bytes(kName));
    const ProtoReader type = input.message(kType).message(kTensorType);
    check(type.has(kShape), "the input \"{}\" is not a tensor of known rank", name);
    Shape& shape = declared.types.emplace_back(Type{dtype_of(type.integer(kElemType)), {}}).shape;
    for (const ProtoReader& size : type.message(kShape).messages(kDim)) {
      if (size.has(kDimValue) && size.integer(kDimValue) >= 0) {
        shape.push_back(size.integer(kDimValue));
        continue;
      }
      const std::string key = size.bytes(kDimParam).empty() ? fmt::format("{}_dim{}", name, shape.rank())
                                                            : std::string(size.bytes(kDimParam));
      shape.push_back(symbols.try_emplace(key, Dim::symbol(to_identifier(key), {1, Range::kUnbounded})).first->second);
    }
  }
  return declared;
}

class GraphReader {
 public:
  GraphReader(Builder& b, TensorSource& tensors, const GraphReader* outer) : b_(b), tensors_(tensors), outer_(outer) {}

  template <class Names>
  Values read(const ProtoReader& proto, const Names& names, const Values& inputs) {
    check(!proto.has(graph::kSparseInitializer), "sparse initializers are not supported");
    check(names.size() == inputs.size(), "a graph takes {} values, and is given {}", names.size(), inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) values_[names[i]] = inputs[i];
    for (const ProtoReader& initializer : proto.messages(graph::kInitializer)) {
      const std::string_view name = initializer.bytes(tensor::kName);
      values_[name] = with_context([&] { return fmt::format("initializer \"{}\"", name); },
                                   [&] { return b_.constant(tensors_.read(initializer)); });
    }
    for (const ProtoReader& entry : proto.messages(graph::kNode)) {
      const auto location = std::make_shared<const Location>(location_of(entry));
      b_.set_location(location);
      with_context([&] { return location->str(); }, [&] { read_node(entry); });
    }
    Values outputs;
    for (const ProtoReader& output : proto.messages(graph::kOutput))
      outputs.push_back(value(output.bytes(value_info::kName)));
    return outputs;
  }

 private:
  void read_node(const ProtoReader& proto) {
    Values inputs;
    for (const std::string_view name : proto.strings(node::kInput))
      inputs.push_back(name.empty() ? Value() : value(name));
    const auto read_subgraph = [&](const ProtoReader& inner, const Values& arguments) {
      std::vector<std::string_view> names;
      for (const ProtoReader& input : inner.messages(graph::kInput)) names.push_back(input.bytes(value_info::kName));
      return GraphReader(b_, tensors_, this).read(inner, names, arguments);
    };
    OnnxNode view(b_, proto, std::move(inputs), tensors_, read_subgraph);
    const Values results = op_readers().at(view.type())(view);
    view.expect_all_read();
    const std::vector<std::string_view> names = proto.strings(node::kOutput);
    for (size_t i = 0; i < names.size(); ++i) {
      if (names[i].empty()) continue;
      check(i < results.size(), "output {} is not supported", i);
      values_[names[i]] = results[i];
      b_.offer_label(results[i], std::string(names[i]));
    }
  }

  Value value(std::string_view name) const {
    for (const GraphReader* scope = this; scope != nullptr; scope = scope->outer_) {
      if (const auto found = scope->values_.find(name); found != scope->values_.end()) return found->second;
    }
    fail("\"{}\" is used before it is defined", name);
  }

  Builder& b_;
  TensorSource& tensors_;
  const GraphReader* outer_;
  std::unordered_map<std::string_view, Value> values_;
};

}  // namespace

bool looks_like_onnx(const Bytes& file) {
  // Writers put the IR version, field 1, first.
  return file.view().starts_with('\x08') && ProtoReader(file.view()).has(model::kGraph);
}

Program read(const Bytes& file, const std::filesystem::path& folder, const InputRequests& requests) {
  const ProtoReader proto(file.view());
  expect_supported(proto);
  const ProtoReader main = proto.message(model::kGraph);

  DeclaredInputs declared = declared_inputs(main);
  const auto same = [](const Dim& size, const Dim& recorded) {
    return size.is_constant() ? size == recorded : !recorded.is_constant();
  };
  const std::vector<Condition> guards = apply_size_record(proto.map(model::kMetadataProps), declared, same);
  const ResolvedInputs resolved = resolve_inputs(declared, requests);

  Builder b;
  TensorSource tensors(file, folder);
  const Values outputs = GraphReader(b, tensors, nullptr).read(main, declared.names, build_inputs(b, resolved, guards));
  Signature signature{resolved.names, {}, resolved.default_sizes};
  for (const ProtoReader& output : main.messages(graph::kOutput))
    signature.outputs.emplace_back(output.bytes(value_info::kName));
  check(!outputs.empty(), "the model has no output");
  return {std::move(b).finish(outputs), std::move(signature)};
}

std::vector<std::string> supported_ops() {
  std::vector<std::string> names;
  for (const auto& entry : op_readers()) names.emplace_back(entry.first);
  return names;
}

}  // namespace transom::onnx
