// For changing the ops of an ML Program in place.
#pragma once

#include "formats/coreml/program/package.h"
#include "tensor/bits.h"
#include "tensor/cast.h"

namespace transom::coreml {

using Operations = std::vector<Operation>;

/// Lets `edit` change each op, and add others to the list that it is about to join.
inline void edit_operations(Block& block, FunctionRef<void(Operation& op, Operations& before)> edit) {
  Operations edited;
  for (Operation& op : block.operations) {
    for (Block& inner : op.blocks) edit_operations(inner, edit);
    edit(op, edited);
    edited.push_back(std::move(op));
  }
  block.operations = std::move(edited);
}

/// Gives an op constant parameters, which are written inside it.
class Binder {
 public:
  Binder(Operation& op, Operations& before) : op_(op), before_(before) {}

  void bind(const std::string& parameter, const Tensor& value, MilDType dtype) {
    const std::string name = fmt::format("{}{}@{}", kInlinePrefix, op_.outputs.at(0).name, parameter);
    before_.push_back({.type = "const", .outputs = {{name, {dtype, value.shape()}}}, .value = value});
    op_.inputs[parameter] = {name};
  }
  void bind(const std::string& parameter, const Tensor& value) { bind(parameter, value, storage_of(value.dtype())); }

  /// Before iOS 18, integers of a few bits are a vector of bytes beside their shape.
  void bind_packed(const std::string& parameter, const Tensor& integers, int bits) {
    bind(parameter, pack_bits(integers, bits), MilDType::uint8);
    bind("shape", integer_tensor(DType::i64, {integers.rank()}, integers.shape()), MilDType::uint32);
  }

 private:
  Operation& op_;
  Operations& before_;
};

}  // namespace transom::coreml
