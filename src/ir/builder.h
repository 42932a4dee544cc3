#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>
#include <variant>

#include "ir/node_memo.h"
#include "ir/ops/ops.h"
#include "support/error.h"
#include "support/hash.h"

namespace transom {

namespace compose {
class Training;
}

/// A value, or a number or size that takes the dtype of the value beside it.
class Operand {
 public:
  Operand(Value value) : held_(value) {}
  Operand(double number) : held_(number) {}
  Operand(Dim size) : held_(std::move(size)) {}
  Operand(int64_t number) : held_(Dim(number)) {}
  Operand(int number) : held_(Dim(number)) {}

 private:
  friend class Builder;
  std::variant<Value, double, Dim> held_;
};

/// The only way to make a graph. Each node is typed, put in canonical form and shared with an equal one as it is added.
class Builder {
 public:
  /// Sees each node before it is added, and may build a replacement, whose nodes it sees in turn.
  /// This is how passes work. The node is typed, but has no values of its own yet.
  using Interceptor = std::function<std::optional<Values>(Builder&, const Node&)>;

  Builder();

  Value input(Type type);
  Graph finish(Values outputs) &&;

  Values build_node(Op op, Values inputs, std::vector<const Region*> regions = {});
  /// For ops with one result.
  Value build(Op op, Values inputs) { return build_node(std::move(op), std::move(inputs)).at(0); }
  const Region* region(const Types& parameters, FunctionRef<Values(const Values&)> body);
  /// For a region that is built in several goes. It may be extended until it is given to a node.
  Region& new_region() { return graph_.add_region(); }
  void build_in(Region& region, FunctionRef<void()> work);

  void intercept(Interceptor interceptor) { interceptor_ = std::move(interceptor); }
  /// For the nodes built from now on.
  void set_location(LocationPtr location) { location_ = std::move(location); }
  const LocationPtr& location() const { return location_; }
  void offer_label(Value value, const std::string& label) { graph_.offer_label(value, label); }
  /// Values with this id or a higher one are yet to be built.
  size_t next_value_id() const { return graph_.value_count(); }
  bool is_at_top_level() const { return scopes_.size() == 1; }
  /// A number for a draw, which keeps it apart from all others.
  int64_t new_stream() { return stream_count_++; }
  int64_t stream_count() const { return stream_count_; }
  /// Null unless a model is being read for training.
  compose::Training* training() const { return training_; }
  void set_training(compose::Training* training) { training_ = training; }

  // Sizes.

  /// Uses the symbols' ranges and the guards so far. Rewrites may only prove, never require.
  Truth prove(const Condition& condition) const;
  bool proves(const Condition& condition) const { return prove(condition) == Truth::yes; }
  /// Fails, saying `what`, if the condition cannot hold. Records a guard if it might not.
  void require(const Condition& condition, std::string_view what);
  /// Requires two sizes to be equal, and returns the simpler.
  Dim unify(const Dim& a, const Dim& b);
  /// Only a literal 1 broadcasts. Other sizes are unified.
  Shape broadcast(const Shape& a, const Shape& b);
  Dim new_symbol(Range range);
  /// The elements of an integer tensor of fixed size. Those not known already become new symbols in `range`.
  Shape to_sizes(Value x, Range range = {});

  // Shorthands, in builder_shorthands.cpp.

  Value constant(Tensor value) { return build(Constant{std::move(value)}, {}); }
  Value scalar(DType dtype, const Operand& number);
  Value sizes(Shape values, DType dtype = DType::i64) { return build(Sizes{std::move(values), dtype}, {}); }
  Value full(DType dtype, const Shape& shape, const Operand& number) { return expand(scalar(dtype, number), shape); }
  /// Like `full`, but stored whole, for operands that a target needs as constants.
  Value filled_constant(DType dtype, const Shape& shape, double number);
  Value iota(const Dim& length) { return build(Iota{length}, {}); }
  /// Python's `range`, as int64.
  Value arange(const Dim& start, const Dim& stop, const Dim& step);

  Value unary(UnaryFn fn, Value x) { return build(Unary{fn}, {x}); }
  Value neg(Value x) { return unary(UnaryFn::neg, x); }
  Value abs(Value x) { return unary(UnaryFn::abs, x); }
  Value floor(Value x) { return unary(UnaryFn::floor, x); }
  Value sqrt(Value x) { return unary(UnaryFn::sqrt, x); }
  Value exp(Value x) { return unary(UnaryFn::exp, x); }
  Value log(Value x) { return unary(UnaryFn::log, x); }
  Value sin(Value x) { return unary(UnaryFn::sin, x); }
  Value cos(Value x) { return unary(UnaryFn::cos, x); }
  Value relu(Value x) { return unary(UnaryFn::relu, x); }
  Value logical_not(Value x) { return unary(UnaryFn::logical_not, x); }
  // These three take real numbers too.
  Value real(Value x) { return is_complex(x.dtype()) ? unary(UnaryFn::real, x) : x; }
  Value imag(Value x) { return is_complex(x.dtype()) ? unary(UnaryFn::imag, x) : full(x.dtype(), x.shape(), 0); }
  Value conj(Value x) { return is_complex(x.dtype()) ? unary(UnaryFn::conj, x) : x; }

  Value binary(BinaryFn fn, const Operand& x, const Operand& y);
  Value add(const Operand& x, const Operand& y) { return binary(BinaryFn::add, x, y); }
  Value sub(const Operand& x, const Operand& y) { return binary(BinaryFn::sub, x, y); }
  Value mul(const Operand& x, const Operand& y) { return binary(BinaryFn::mul, x, y); }
  Value div(const Operand& x, const Operand& y) { return binary(BinaryFn::div, x, y); }
  Value floor_div(const Operand& x, const Operand& y) { return binary(BinaryFn::floor_div, x, y); }
  Value mod(const Operand& x, const Operand& y) { return binary(BinaryFn::mod, x, y); }
  Value pow(const Operand& x, const Operand& y) { return binary(BinaryFn::pow, x, y); }
  Value min(const Operand& x, const Operand& y) { return binary(BinaryFn::min, x, y); }
  Value max(const Operand& x, const Operand& y) { return binary(BinaryFn::max, x, y); }
  Value equal(const Operand& x, const Operand& y) { return binary(BinaryFn::equal, x, y); }
  Value not_equal(const Operand& x, const Operand& y) { return binary(BinaryFn::not_equal, x, y); }
  Value less(const Operand& x, const Operand& y) { return binary(BinaryFn::less, x, y); }
  Value less_equal(const Operand& x, const Operand& y) { return binary(BinaryFn::less_equal, x, y); }
  Value greater(const Operand& x, const Operand& y) { return less(y, x); }
  Value logical_and(Value x, Value y) { return binary(BinaryFn::bit_and, x, y); }
  Value logical_or(Value x, Value y) { return binary(BinaryFn::bit_or, x, y); }
  Value complex(Value re, Value im) { return binary(BinaryFn::complex, re, im); }
  /// Integer division that rounds toward zero.
  Value trunc_div(Value x, Value y);
  Value select(Value condition, const Operand& x, const Operand& y);
  Value cast(Value x, DType dtype) { return build(Cast{dtype}, {x}); }

  Value reshape(Value x, Shape shape) { return build(Reshape{std::move(shape)}, {x}); }
  Value flatten(Value x) { return reshape(x, {x.shape().product()}); }
  /// One size may be -1, and is then inferred.
  Value reshape_inferring(Value x, Shape shape);
  Value unsqueeze(Value x, int64_t axis) { return reshape(x, x.shape().spliced(axis, 0, {1})); }
  /// `axes` are positions in the result, and may count from its end.
  Value insert_axes(Value x, const Ints& axes);
  Value squeeze(Value x, const Ints& axes);
  /// A vector shaped to broadcast along one axis of a tensor of this rank.
  Value along_axis(Value vector, int64_t axis, int64_t rank);
  Value transpose(Value x, Ints perm) { return build(Transpose{std::move(perm)}, {x}); }
  Value swap_axes(Value x, int64_t a, int64_t b);
  Value move_axis(Value x, int64_t from, int64_t to);
  /// May add leading axes.
  Value expand(Value x, const Shape& shape);
  Value tile(Value x, const Shape& repeats);
  Value slice(Value x, int64_t axis, const Dim& begin, const Dim& size, int64_t step = 1);
  /// Python's `start:stop:step`, where the step may be negative.
  Value python_slice(Value x, int64_t axis, const std::optional<Dim>& start, const std::optional<Dim>& stop,
                     int64_t step);
  /// Element `index` of an axis, which is dropped.
  Value pick(Value x, int64_t axis, const Dim& index) { return squeeze(slice(x, axis, index, 1), {axis}); }
  Value concat(Values parts, int64_t axis) { return build(Concat{axis}, std::move(parts)); }
  Value stack(Values parts, int64_t axis);
  /// A negative amount cuts.
  Value pad(Value x, PadMode mode, const Shape& before, const Shape& after, double value = 0);
  Value pad_axis(Value x, int64_t axis, const Dim& before, const Dim& after);
  /// Moves the last `count` elements of an axis to its front.
  Value rotate(Value x, int64_t axis, const Dim& count);
  Value flip(Value x, Ints axes) { return build(Flip{std::move(axes)}, {x}); }

  Value gather(Value x, Value indices, int64_t axis) { return build(Gather{axis}, {x, indices}); }
  /// Indices of any integer type as int64, with negative ones counted from the end of an axis of `size`.
  Value wrap_indices(Value indices, const Dim& size);
  Value nonzero(Value mask);
  Value reduce(ReduceFn fn, Value x, Ints axes) { return build(Reduce{fn, std::move(axes)}, {x}); }
  /// As in NumPy: an operand may be a vector.
  Value matmul(Value x, Value y);

  Values if_else(Value condition, FunctionRef<Values()> when_true, FunctionRef<Values()> when_false);
  Values if_else(Value condition, const Region& when_true, const Region& when_false);
  Values while_loop(const Values& initial, FunctionRef<Value(const Values&)> test,
                    FunctionRef<Values(const Values&)> step);

 private:
  /// What is known inside one region, and forgotten when it ends.
  struct Scope {
    Region* region;
    NodeMemo built;
    std::unordered_set<Condition, MemberHash> facts;
  };

  std::optional<Values> find_built(const Node& node, size_t hash) const;
  Values rewrite_or_append(const Node& node);
  Values conform(Values replacement, const Node& node);
  std::pair<Value, Value> to_values(const Operand& x, const Operand& y);

  Graph graph_;
  std::vector<Scope> scopes_;
  Interceptor interceptor_;
  LocationPtr location_;
  compose::Training* training_ = nullptr;
  int depth_ = 0;
  int symbol_count_ = 0;
  int64_t stream_count_ = 0;
};

/// first, first + 1, ..., end - 1
Ints axis_range(int64_t first, int64_t end);

/// An axis that may count from the end, as a position among `rank` axes.
int64_t wrap_axis(int64_t axis, int64_t rank);
/// The same for several. They come back in ascending order.
Ints wrap_axes(Ints axes, int64_t rank);

/// Python's `start:stop:step` on an axis of `size`, for a positive step: bounds wrap and are clamped.
struct Span {
  Dim begin;
  Dim count;
};
Span python_slice(const Builder& b, const Dim& size, const std::optional<Dim>& start, const std::optional<Dim>& stop,
                  int64_t step);

}  // namespace transom
