#pragma once

#include <variant>
#include <vector>

#include "ir/builder.h"

// ONNX has sequences, optionals and integers of less than a byte. The graph has none, so they end in the reader.
namespace transom::onnx {

/// A list of tensors. Either its length is known, or it is the rows of one tensor.
struct Sequence {
  Values items;
  Value rows;
  /// In the body of a loop that carries it: the items come after those of earlier rounds, which cannot be read.
  bool continued = false;

  /// The items, of a sequence whose length is known.
  const Values& listed() const;
  /// The items along a new first axis.
  Value stacked(Builder& b) const;
};

/// Integers of two or four bits, held in a byte each.
struct NarrowTensor {
  Value values;
  IntegerLimits limits;
};

/// An input that is left out, or an optional without an element. An optional with one is that element.
struct Absent {};

using Datum = std::variant<Absent, Value, NarrowTensor, Sequence>;
using Data = std::vector<Datum>;

/// Fails for anything but an ordinary tensor.
Value tensor_in(const Datum& datum);
Values tensors_in(const Data& data);

}  // namespace transom::onnx
