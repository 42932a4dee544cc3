#include "formats/onnx/relocation.h"

#include "formats/onnx/write/writer.h"
#include "support/error.h"

namespace transom::onnx {
namespace {

namespace fs = std::filesystem;

constexpr int kDeepestMessage = 256;

/// A field through which a tensor can be reached.
struct Nesting {
  Message outer;
  uint32_t field;
  Message inner;
};

constexpr Nesting kNestings[] = {
    {Message::model, model::kGraph, Message::graph},
    {Message::model, model::kFunctions, Message::function},
    {Message::model, model::kTrainingInfo, Message::training_info},
    {Message::training_info, training_info::kAlgorithm, Message::graph},
    {Message::graph, graph::kNode, Message::node},
    {Message::graph, graph::kInitializer, Message::tensor},
    {Message::graph, graph::kSparseInitializer, Message::sparse_tensor},
    {Message::function, function::kNode, Message::node},
    {Message::function, function::kAttributeProto, Message::attribute},
    {Message::node, node::kAttribute, Message::attribute},
    {Message::attribute, attribute::kT, Message::tensor},
    {Message::attribute, attribute::kG, Message::graph},
    {Message::attribute, attribute::kSparseTensor, Message::sparse_tensor},
    {Message::sparse_tensor, sparse_tensor::kValues, Message::tensor},
    {Message::sparse_tensor, sparse_tensor::kIndices, Message::tensor},
};

ProtoWriter entries_naming(const ProtoReader& proto, std::string_view location) {
  ProtoWriter entries;
  for (const auto& [key, value] : proto.map(tensor::kExternalData))
    entries.map_entry(tensor::kExternalData, key, key == "location" ? location : value);
  return entries;
}

Tensor as_tensor(const Bytes& bytes) { return {DType::u8, {std::ssize(bytes)}, bytes.view().data(), bytes.owner()}; }

}  // namespace

Relocation::Relocation(const StoredModel& from, fs::path to)
    : file_(from.file), source_(file_, from.folder), to_(std::move(to)) {}

Bytes Relocation::external_bytes(const ProtoReader& proto) {
  Bytes bytes = source_.external_bytes(proto);
  external_sizes_[bytes.view().data()] = bytes.size();
  return bytes;
}

Tensor Relocation::read(const ProtoReader& proto) {
  if (is_external(proto)) external_bytes(proto);
  return source_.read(proto);
}

uint64_t Relocation::bytes_seen() const {
  uint64_t total = file_.size();
  for (const auto& entry : external_sizes_) total += entry.second;
  return total;
}

bool Relocation::carry(const ProtoReader& proto, Message kind, ProtoWriter& outer, uint32_t field, int depth) {
  if (const std::optional<ProtoWriter> replacement = rewritten(proto, kind, depth)) {
    outer.message(field, *replacement);
    return true;
  }
  outer.tensor(field, tensor_from_bytes(DType::u8, {std::ssize(proto.encoded())}, proto.encoded(), file_.owner()));
  return false;
}

std::optional<ProtoWriter> Relocation::rewritten(const ProtoReader& proto, Message kind, int depth) {
  check(depth < kDeepestMessage, "subgraphs are nested too deeply");
  if (kind == Message::tensor && is_external(proto)) {
    ProtoWriter entries = data_name_ ? entries_naming(proto, *data_name_) : store(as_tensor(external_bytes(proto)));
    return entries.append(proto.without(tensor::kExternalData));
  }
  ProtoWriter changed;
  std::optional<std::string> rest;
  for (const Nesting& nesting : kNestings) {
    if (nesting.outer != kind) continue;
    ProtoWriter fields;
    bool any = false;
    for (const ProtoReader& inner : proto.messages(nesting.field))
      any = carry(inner, nesting.inner, fields, nesting.field, depth + 1) || any;
    if (!any) continue;
    changed.append(fields);
    rest = (rest ? ProtoReader(*rest) : proto).without(nesting.field);
  }
  return rest ? std::optional(ProtoWriter().append(*rest).append(changed)) : std::nullopt;
}

ProtoWriter Relocation::store(const Tensor& value) {
  if (!data_) data_.emplace(to_.parent_path() / external_data_name(to_));
  return store_externally(value, *data_, external_data_name(to_));
}

void Relocation::write(const ProtoWriter& model) {
  if (data_) data_->close();
  OutputFile written(to_);
  model.write_to(written);
  written.close();
}

void Relocation::write_whole() {
  const std::optional<ProtoWriter> model = rewritten(ProtoReader(file_.view()), Message::model);
  model ? write(*model) : write_file(to_, file_.view());
}

void copy(const StoredModel& from, const fs::path& to) { Relocation(from, to).write_whole(); }

void repoint(const fs::path& from, std::string_view data_name, const fs::path& to) {
  Relocation relocation(StoredModel::at(from), to);
  relocation.rename_data(data_name);
  relocation.write_whole();
}

}  // namespace transom::onnx
