#pragma once

#include <map>
#include <unordered_set>

#include "export/size_arithmetic.h"
#include "export/value_names.h"
#include "formats/coreml/program/mil.h"

namespace transom::coreml {

MilType mil_type(const Type& type);

/// Collects the operations of a program's function.
class Emitter : public SizeArithmetic {
 public:
  using Names = std::vector<Name>;

  /// An operation being put together. Parameters become `const` ops, as in the files that Apple's tools write.
  class Call {
   public:
    Call(Emitter& out, std::string_view type) : out_(out), op_{.type = std::string(type)} {}

    Call& bind(std::string_view parameter, const Name& name) { return bind_all(parameter, {name}); }
    Call& bind_all(std::string_view parameter, Names names);
    /// Binds a node's operands to these parameters, as far as it has them.
    Call& operands(const Node& node, std::initializer_list<std::string_view> parameters);
    Call& integer(std::string_view parameter, int64_t value);
    Call& integers(std::string_view parameter, const Ints& values) {
      return bind(parameter, out_.emit_constant(values));
    }
    Call& flag(std::string_view parameter, bool value);
    Call& flags(std::string_view parameter, const Ints& values);
    Call& number(std::string_view parameter, DType dtype, double value);
    Call& text(std::string_view parameter, std::string_view value);
    Call& block(Block inner);

    /// Writes the op as the one that gives a node's results, after any `unused` ones of its own.
    void finish(const Node& node, std::vector<Variable> unused = {});
    /// Writes it as a step on the way there, and returns its result.
    Name step(const MilType& type) { return named(out_.names_.temporary(op_.type), type); }
    Name named(const Name& name, const MilType& type);
    void giving(std::vector<Variable> results);

   private:
    Emitter& out_;
    Operation op_;
  };

  /// No value gets one of the `reserved` names.
  Emitter(const Program& program, int version, std::vector<std::string_view> reserved = {});

  Block emit_program();

  int version() const { return version_; }
  ValueNames& names() { return names_; }
  Call call(std::string_view type) { return {*this, type}; }

  void add_constant(const Name& name, const Tensor& value);
  void add_constant(const Name& name, const MilType& type, const Tensor& value);
  Block nested_block(const Region& region);

 private:
  Name emit_literal(const Tensor& value) override;
  Name emit_shape(const Name& tensor, int rank) override;
  Name emit_element(const Name& vector, int64_t index) override;
  Name emit_binary(BinaryFn fn, const Name& x, const Name& y, bool nonnegative) override;
  Name emit_concat(const Names& parts, int length) override;

  Block emit_region(const Region& region);
  void wrap_small_integer(const Node& node);

  const Program& program_;
  int version_;
  ValueNames names_;
  /// Constants all go first in the top block, where every nested one sees them.
  std::vector<Operation> constants_;
  std::vector<Operation> operations_;
  std::map<std::string, Name> texts_;
  std::unordered_set<Name> consumed_;
};

}  // namespace transom::coreml
