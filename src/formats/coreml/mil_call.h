#pragma once

#include <map>
#include <set>

#include "formats/coreml/mil.h"
#include "ops/builder.h"

namespace transom::coreml {

/// What a name stands for while a program is read: a tensor or a string.
struct Named {
  Value value;
  std::string_view text;
};

/// One operation of a program being read. It notes which parameters were looked at, so that none can be ignored
/// by accident.
class MilCall {
 public:
  using Lookup = FunctionRef<Named(const std::string& name)>;
  using BlockReader = FunctionRef<Values(const Block&, const Values& inputs)>;

  MilCall(Builder& builder, const Operation& op, int version, Lookup look_up, BlockReader read_block)
      : b(builder), op_(op), version_(version), look_up_(look_up), read_block_(read_block) {}

  std::string_view type() const { return op_.type; }
  int version() const { return version_; }
  bool has(std::string_view parameter) const { return op_.inputs.contains(parameter); }

  Values values(std::string_view parameter);
  Value value(std::string_view parameter);
  Value x() { return value("x"); }
  Shape sizes(std::string_view parameter, Range range = {}) { return b.to_sizes(value(parameter), range); }

  // These must be constants. A fallback is Apple's default, which a device does not supply but a reader may.
  Ints integers(std::string_view parameter);
  Ints integers(std::string_view parameter, Ints fallback) {
    return has(parameter) ? integers(parameter) : std::move(fallback);
  }
  int64_t integer(std::string_view parameter, int64_t fallback);
  bool flag(std::string_view parameter, bool fallback = false) { return integer(parameter, fallback ? 1 : 0) != 0; }
  int64_t axis(int64_t fallback, int64_t rank) { return wrap_axis(integer("axis", fallback), rank); }
  double number(std::string_view parameter, double fallback);
  std::string_view text(std::string_view parameter, std::string_view fallback);
  /// The position of a string among `choices`, the first of which is the default.
  size_t choice(std::string_view parameter, std::span<const std::string_view> choices);

  Values run_block(size_t index, const Values& inputs);

  /// Refuses a flag or number unless it is zero, which is its default.
  void expect_off(std::string_view parameter);
  void expect_all_read() const;

  Builder& b;

 private:
  const std::vector<std::string>& names(std::string_view parameter);
  const Tensor& constant(std::string_view parameter);

  const Operation& op_;
  int version_;
  Lookup look_up_;
  BlockReader read_block_;
  std::set<std::string_view> read_;
};

using OpReader = Values (*)(MilCall&);
const std::map<std::string, OpReader, std::less<>>& op_readers();

}  // namespace transom::coreml
