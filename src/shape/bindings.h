#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "shape/condition.h"
#include "shape/shape.h"
#include "support/function_ref.h"
#include "tensor/tensor.h"

namespace transom {

/// Values for symbols, with which sizes become numbers.
class Bindings {
 public:
  /// A value outside the symbol's range is an error.
  void bind(const Dim& symbol, int64_t value);
  /// Makes `dim` equal `value`: by solving for its one unbound symbol, or by checking if it has none.
  void match(const Dim& dim, int64_t value);

  /// Nothing if a symbol is unbound.
  std::optional<int64_t> find(const Dim& dim) const;
  int64_t evaluate(const Dim& dim) const;
  Ints evaluate(const Shape& shape) const;
  Truth evaluate(const Condition& condition) const;

  /// "H = 8, W = 6"
  std::string describe(const std::vector<Dim>& symbols) const;

 private:
  std::optional<int64_t> find(const Atom& atom) const;

  std::unordered_map<uint64_t, int64_t> values_;
};

/// `scale * symbol + offset`: the forms that an input's size can take and still determine its symbol.
struct Affine {
  Dim symbol;
  int64_t scale;
  int64_t offset;
};
std::optional<Affine> as_affine(const Dim& dim);

/// `dim` with each symbol replaced by what `replace` gives for it.
Dim substitute(const Dim& dim, FunctionRef<Dim(const Dim&)> replace);

/// Like `prove`, but tries every value where the symbols have few enough. Too slow for anything but guards.
Truth prove_by_search(const Condition& condition);

}  // namespace transom
