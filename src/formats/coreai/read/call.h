#pragma once

#include "formats/coreai/asset.h"
#include "import/reader_table.h"
#include "ir/builder.h"

namespace transom::coreai {

/// What a high-level op is taken to mean. A device runs its own kernel, and the second is for testing the regions.
enum class Meaning : uint8_t { name, decomposition };

/// What a value of the file stands for. A token stands for nothing.
struct Held {
  Value value;
  /// Of a handle: its place among the states.
  std::optional<size_t> state;
  /// Of a sparse tensor, whose `value` has zeros where this has.
  Value mask;
};

/// What all functions of a file share while one of them is read.
struct Reading {
  const Asset& asset;
  Builder& b;
  Meaning meaning;
  /// What each state holds now.
  Values states;
  /// Whether an `if` or a `while` of the file is being read.
  bool in_branch = false;
  int64_t op_count = 0;
  int call_depth = 0;
};

/// One call of a function.
class Frame {
 public:
  Frame(Reading& reading, const Function& function) : reading_(reading), function_(function) {}

  /// Builds the block's ops, and returns the operands of the one that ends it.
  std::vector<Held> read(const Block& block, const std::vector<Held>& arguments);

 private:
  friend class Call;

  void read_operation(const Operation& op);
  const Held& held(ValueId value) const;

  Reading& reading_;
  const Function& function_;
  std::unordered_map<ValueId, Held> held_;
};

/// One op being read.
class Call {
 public:
  Call(Frame& frame, const Operation& operation) : b(frame.reading_.b), op(operation), frame_(frame) {}

  const ValueType& operand_type(size_t index) const { return frame_.function_.types[operand(index)]; }
  const ValueType& result_type() const;
  std::string_view mode() const { return modes_of(op.name)->names[op.mode]; }

  const Held& held(size_t index) { return frame_.held(use(index)); }
  /// As it is held, for an op that only moves it. An image's pixels are floats until something computes with them.
  Value moved(size_t index = 0);
  Value value(size_t index = 0) { return b.cast(moved(index), dtype_for(operand_type(index).element)); }
  /// From this operand on.
  Values values(size_t first = 0);
  /// Of any integer type, and perhaps negative.
  Value indices(size_t index, const Dim& size) { return b.wrap_indices(value(index), size); }
  Shape sizes(size_t index, Range range = {});

  // These must be constants.
  Ints integers(size_t index);
  int64_t integer(size_t index);
  int64_t axis(size_t index, int64_t rank) { return wrap_axis(integer(index), rank); }
  double number(size_t index);

  std::vector<Held> read_region(size_t index, const std::vector<Held>& arguments);
  Values read_region(size_t index, const Values& arguments);
  std::vector<Held> invoke();
  Value& state(size_t index);
  bool is_in_branch() const { return frame_.reading_.in_branch; }

  /// Says that the one result is sparse.
  void set_mask(Value mask) { mask_ = mask; }
  /// Checks that every operand was looked at, and gives the results the types that the file declares.
  std::vector<Held> finish(std::vector<Held> results);

  /// Sizes are unsigned in a file. They are held in int64, in which the builder follows them.
  static DType dtype_for(Element element) { return element == Element::u32 ? DType::i64 : traits_of(element).dtype; }

  Builder& b;
  const Operation& op;

 private:
  ValueId operand(size_t index) const;
  ValueId use(size_t index);

  Frame& frame_;
  size_t used_count_ = 0;
  Value mask_;
};

using OpReader = NamedReader<Call>;
using OpFamily = ReaderFamily<Call>;

OpFamily elementwise_ops();
OpFamily layout_ops();
OpFamily layer_ops();
OpFamily weight_ops();
OpFamily control_ops();

/// By name. `invoke`, `constant` and the ops that end a block are not among them.
const std::map<std::string_view, OpReader>& op_readers();
bool is_supported(std::string_view op);

}  // namespace transom::coreai
