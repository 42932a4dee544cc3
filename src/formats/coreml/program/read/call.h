#pragma once

#include <set>
#include <unordered_map>

#include "formats/coreml/common/sizes.h"
#include "formats/coreml/program/mil.h"

namespace transom::coreml {

/// The names of one block of a program being read.
class Scope {
 public:
  /// A string, or else a tensor. A list is a tensor with a first axis for its elements, and a state its present value.
  struct Named {
    Value value;
    std::string_view text;
  };

  Scope(Builder& builder, int version) : b_(builder), version_(version) {}
  /// For a nested block, which sees the names of this one.
  Scope nested() const;

  /// Builds the block's ops and returns its outputs.
  Values read(const Block& block, const Values& inputs);

  Named look_up(const std::string& name) const;
  /// `name` has to outlive the scope.
  void define(std::string_view name, Named named) { names_[name] = named; }
  void update_state(const std::string& name, Value value);

  Builder& builder() const { return b_; }
  int version() const { return version_; }

 private:
  void read_operation(const Operation& op);

  Builder& b_;
  int version_;
  const Scope* outer_ = nullptr;
  std::unordered_map<std::string_view, Named> names_;
};

/// One operation of a program being read. It notes which parameters were looked at, so that none can be ignored
/// by accident.
class MilCall {
 public:
  MilCall(Scope& scope, const Operation& op) : b(scope.builder()), scope_(scope), op_(op) {}

  std::string_view type() const { return op_.type; }
  int version() const { return scope_.version(); }
  bool has(std::string_view parameter) const { return op_.inputs.contains(parameter); }
  const std::vector<Variable>& outputs() const { return op_.outputs; }
  const MilType& declared() const { return op_.outputs.at(0).type; }

  Values values(std::string_view parameter);
  Value value(std::string_view parameter);
  Value x() { return value("x"); }
  /// From iOS 17, weights may have another precision than the data.
  Value like_x(std::string_view parameter) { return b.cast(value(parameter), x().dtype()); }
  /// In float32, for an op that is built from several and must round only once. Absent if the parameter is.
  Value wide(std::string_view parameter = "x");
  Shape sizes(std::string_view parameter, Range range = {}) { return read_sizes(b, value(parameter), range); }

  // These must be constants. A fallback is Apple's default, which a device does not supply but a reader may.
  const Tensor& constant(std::string_view parameter);
  Ints integers(std::string_view parameter);
  Ints integers(std::string_view parameter, Ints fallback) {
    return has(parameter) ? integers(parameter) : std::move(fallback);
  }
  int64_t integer(std::string_view parameter);
  int64_t integer(std::string_view parameter, int64_t fallback) {
    return has(parameter) ? integer(parameter) : fallback;
  }
  bool flag(std::string_view parameter, bool fallback = false) { return integer(parameter, fallback ? 1 : 0) != 0; }
  int64_t axis(int64_t fallback, int64_t rank) { return wrap_axis(integer("axis", fallback), rank); }
  /// The parameter `axes` of `x`, which are all by default.
  Ints axes() { return wrap_axes(integers("axes", axis_range(0, x().rank())), x().rank()); }
  double number(std::string_view parameter);
  double number(std::string_view parameter, double fallback) { return has(parameter) ? number(parameter) : fallback; }
  std::string_view text(std::string_view parameter, std::string_view fallback);
  /// The position of a string among `choices`, in any case. Without the parameter, the `usual` one.
  size_t choice(std::string_view parameter, std::initializer_list<std::string_view> choices, size_t usual = 0);

  /// For a parameter that does not change the result.
  void accept(std::string_view parameter) { read_.insert(parameter); }
  Values run_block(size_t index, const Values& inputs);
  /// Whether a block's output at this position is anything but its input there.
  bool is_changed_by_block(size_t index, size_t position) const {
    return op_.blocks.at(index).outputs.at(position) != op_.blocks.at(index).inputs.at(position).name;
  }
  void update_state(std::string_view parameter, Value value) { scope_.update_state(names(parameter)[0], value); }

  /// Checks that every parameter was read, and gives the results the types that the file declares.
  Values finish(Values results);
  /// The same for a call that is not from a file, and whose operands have this dtype.
  Values finish_undeclared(Values results, DType dtype);

  Builder& b;

 private:
  const std::vector<std::string>& names(std::string_view parameter);
  void expect_all_read() const;
  Value as_declared(Value value, const MilType& declared);

  Scope& scope_;
  const Operation& op_;
  std::set<std::string_view> read_;
  bool widened_ = false;
};

}  // namespace transom::coreml
