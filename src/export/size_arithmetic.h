#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/graph.h"
#include "ir/ops/functions.h"
#include "support/hash.h"

namespace transom {

/// Turns symbolic sizes back into integer arithmetic on the shapes of tensors, for writers.
///
/// A size is a one-element vector in the file, known here by its name or number. Each is computed once, and only when
/// it is first needed. A writer supplies the few operations.
template <class NameType>
class BasicSizeArithmetic {
 public:
  using Name = NameType;

  virtual ~BasicSizeArithmetic() = default;

  /// Offers the axes of an input, or of a node's results, as sources for symbols that have none yet.
  void learn_from(const Name& tensor, const Shape& shape);
  /// Says that `size` is held by a one-element vector.
  void define(const Dim& size, const Name& vector) { known_.computed[size] = vector; }

  Name size(const Dim& size);
  Name vector(const Shape& sizes);

  /// A small constant, which is written once and shared.
  Name literal(const Tensor& value);
  Name emit_constant(const Ints& values);

  /// Runs `emit`, and forgets the names that it made: they belong to a nested region.
  template <class Emit>
  void in_region(const Emit& emit) {
    const Known outer = known_;
    emit();
    known_ = outer;
  }

 protected:
  /// Writes a constant where all regions see it.
  virtual Name emit_literal(const Tensor& value) = 0;
  virtual Name emit_shape(const Name& tensor, int rank) = 0;
  virtual Name emit_element(const Name& vector, int64_t index) = 0;
  /// For add, sub, mul, floor_div, min and max. `nonnegative` says that both operands are.
  virtual Name emit_binary(BinaryFn fn, const Name& x, const Name& y, bool nonnegative) = 0;
  virtual Name emit_concat(const std::vector<Name>& parts, int length) = 0;

 private:
  struct Source {
    Name tensor;
    Shape shape;
    int64_t axis;
  };
  struct Known {
    std::unordered_map<Dim, Source, MemberHash> sources;
    std::unordered_map<Dim, Name, MemberHash> computed;
    std::unordered_map<Name, Name> shapes;
    std::map<std::vector<Name>, Name> vectors;
  };

  Name compute(const Dim& size);
  Name compute(const Atom& atom, const Dim& as_size);
  Name read_axis(const Source& source);

  Known known_;
  std::unordered_map<std::string, Name> literals_;
};

extern template class BasicSizeArithmetic<std::string>;
extern template class BasicSizeArithmetic<uint32_t>;
using SizeArithmetic = BasicSizeArithmetic<std::string>;

}  // namespace transom
