#include "base/error.h"
#include "formats/onnx/schema.h"
#include "formats/onnx/tensors.h"
#include "formats/onnx/writer.h"

namespace transom::onnx {
namespace {

namespace fs = std::filesystem;

constexpr int kDeepestMessage = 256;

enum class Message : uint8_t { model, graph, function, node, attribute, sparse_tensor, tensor };

/// A field through which a tensor can be reached.
struct Nesting {
  Message outer;
  uint32_t field;
  Message inner;
};

constexpr Nesting kNestings[] = {
    {Message::model, model::kGraph, Message::graph},
    {Message::model, model::kFunctions, Message::function},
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

/// Moves external data to one new file, and rewrites the messages that point at it.
class Relocation {
 public:
  Relocation(const Bytes& file, const fs::path& from, const fs::path& to)
      : file_(file), source_(file, from.parent_path()), to_(to) {}

  /// Nothing if the message holds no external data.
  std::optional<ProtoWriter> rewritten(const ProtoReader& proto, Message kind, int depth = 0) {
    check(depth < kDeepestMessage, "subgraphs are nested too deeply");
    if (kind == Message::tensor) return moved(proto);
    ProtoWriter changed;
    std::optional<std::string> rest;
    for (const Nesting& nesting : kNestings) {
      if (nesting.outer != kind) continue;
      ProtoWriter fields;
      bool any = false;
      for (const ProtoReader& inner : proto.messages(nesting.field)) {
        const std::optional<ProtoWriter> replacement = rewritten(inner, nesting.inner, depth + 1);
        any = any || replacement;
        replacement ? fields.message(nesting.field, *replacement) : fields.tensor(nesting.field, borrowed(inner));
      }
      if (!any) continue;
      changed.append(fields);
      rest = (rest ? ProtoReader(*rest) : proto).without(nesting.field);
    }
    return rest ? std::optional(ProtoWriter().append(*rest).append(changed)) : std::nullopt;
  }

  void close() { data_->close(); }

 private:
  std::optional<ProtoWriter> moved(const ProtoReader& proto) {
    if (proto.integer(tensor::kDataLocation) != tensor::kExternal) return std::nullopt;
    if (!data_) data_.emplace(to_.parent_path() / external_data_name(to_));
    return store_externally(source_.external_bytes(proto).view(), *data_, external_data_name(to_))
        .append(proto.without(tensor::kExternalData));
  }

  Tensor borrowed(const ProtoReader& proto) const {
    return tensor_from_bytes(DType::u8, {std::ssize(proto.encoded())}, proto.encoded(), file_.owner());
  }

  const Bytes& file_;
  TensorSource source_;
  const fs::path& to_;
  std::optional<OutputFile> data_;
};

}  // namespace

void copy(const fs::path& from, const fs::path& to) {
  const Bytes file = Bytes::map(from);
  Relocation relocation(file, from, to);
  const std::optional<ProtoWriter> rewritten = relocation.rewritten(ProtoReader(file.view()), Message::model);
  if (!rewritten) return write_file(to, file.view());
  relocation.close();
  OutputFile copied(to);
  rewritten->write_to(copied);
  copied.close();
}

}  // namespace transom::onnx
