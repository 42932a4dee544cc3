#pragma once

#include <functional>
#include <map>
#include <set>

#include "formats/onnx/read/datum.h"
#include "formats/onnx/tensors.h"
#include "import/size_tracker.h"
#include "io/proto.h"

namespace transom::onnx {

constexpr Range kAnySize{0, Range::kUnbounded};

/// PyTorch's squeeze of a flexible axis is a branch between two ranks, of which a graph can keep only one. The reader
/// guesses which, and if an op further on does not fit, it starts again with the last guess reversed.
struct RankGuesses {
  /// A node is known by the place of its bytes in the file.
  std::set<const char*> reversed;
  /// The others of this reading, in order.
  std::vector<const char*> open;
};

/// What all the nodes of one model are read with.
struct ModelContext {
  Builder& b;
  TensorSource& tensors;
  const SizeTracker& sizes;
  RankGuesses& guesses;
  std::vector<std::string>& warnings;
};

struct Attribute {
  ProtoReader proto;
  /// For a graph: builds it on the given inputs, among the names around the place where it is written.
  std::function<Data(const Data&)> run;
};
using AttributeMap = std::map<std::string_view, Attribute>;

/// One node of a file being read. It notes which inputs and attributes were looked at, so that none can be ignored by
/// accident.
class OnnxNode {
 public:
  OnnxNode(const ModelContext& context, const ProtoReader& proto, int64_t opset, Data inputs, AttributeMap attributes);

  std::string_view type() const { return type_; }
  int64_t opset() const { return opset_; }
  size_t output_count() const { return outputs_.size(); }
  bool wants(size_t output) const { return output < outputs_.size() && !outputs_[output].empty(); }

  size_t input_count() const { return inputs_.size(); }
  const Datum& datum(size_t index);
  Data data_from(size_t first);
  Values inputs() { return tensors_in(data_from(0)); }
  Value input(size_t index);
  /// Absent if it is left out.
  Value optional_input(size_t index);
  /// Elements that are not known as sizes become new symbols in `range`.
  Shape input_sizes(size_t index, Range range = {});
  Dim input_size(size_t index, Range range = {});
  std::vector<double> input_numbers(size_t index);
  double input_number(size_t index);
  Ints input_integers(size_t index);
  int64_t input_integer(size_t index);
  const Sequence& input_sequence(size_t index);

  bool has(std::string_view name) const { return attributes_.contains(name); }
  int64_t integer(std::string_view name);
  int64_t integer(std::string_view name, int64_t fallback) { return has(name) ? integer(name) : fallback; }
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback ? 1 : 0) != 0; }
  int64_t axis(int64_t fallback, int64_t rank) { return wrap_axis(integer("axis", fallback), rank); }
  Ints integers(std::string_view name);
  Ints integers(std::string_view name, Ints fallback) { return has(name) ? integers(name) : std::move(fallback); }
  /// Integers that are an attribute in older opsets and an input in newer ones.
  std::optional<Ints> moved_integers(std::string_view name, size_t index);
  double real(std::string_view name, double fallback);
  std::vector<double> reals(std::string_view name);
  std::string_view text(std::string_view name, std::string_view fallback);
  std::vector<std::string_view> texts(std::string_view name);
  /// The position of a text attribute among `choices`, the first of which is the default.
  size_t choice(std::string_view name, std::span<const std::string_view> choices);
  size_t choice(std::string_view name, std::initializer_list<std::string_view> choices);
  DType dtype(std::string_view name, DType fallback);
  Datum tensor(std::string_view name);
  Datum sparse_tensor(std::string_view name);
  const std::function<Data(const Data&)>& subgraph(std::string_view name);

  /// The attribute `seed`, as the graph has it.
  int64_t seed();

  /// For an attribute that cannot change the result.
  void ignore(std::string_view name) { unread_.erase(name); }
  /// Refuses an integer attribute unless it has this value, which is its default.
  void expect_default(std::string_view name, int64_t value);
  void expect_all_read() const;

  Builder& b;
  const SizeTracker& sizes;
  const ModelContext& model;
  /// Where the node lies in the file.
  const char* const place;

 private:
  const Attribute& required(std::string_view name);

  std::string_view type_;
  int64_t opset_;
  Data inputs_;
  std::vector<std::string_view> outputs_;
  AttributeMap attributes_;
  std::set<std::string_view> unread_;
  std::set<size_t> read_inputs_;
};

/// The constant for a TensorProto, and for a SparseTensorProto.
Datum read_constant(const ModelContext& context, const ProtoReader& proto);
Datum read_sparse_constant(const ModelContext& context, const ProtoReader& proto);

}  // namespace transom::onnx
