// What the elementwise ops do to numbers that follow from sizes. The builder and all readers fold through this, so
// that `n * 0.5` or `n % k` means the same in every format.
//
// Floats are followed as fractions. That is exact while denominators are powers of two and values stay below 2^24.
// Any other quotient is rounded, but never across a whole number: so it can still be floored, or compared with one.
#pragma once

#include <optional>

#include "ir/ops/functions.h"
#include "shape/condition.h"
#include "support/function_ref.h"
#include "transom/tensor.h"

namespace transom {

/// One element of a small tensor, in terms of sizes. A truth is 0 or 1.
struct SizeValue {
  Dim numerator;
  /// Positive, and 1 unless the tensor holds floats.
  Dim denominator = 1;
  /// The float is only the nearest to the fraction.
  bool rounded = false;
  /// What a truth says, if it came from one comparison.
  std::optional<Condition> claim;

  /// Nothing unless the number has few enough bits to multiply a size without rounding, as 0.5 and 1.25 have.
  static std::optional<SizeValue> of(double number);

  bool is_whole() const { return denominator == 1; }
  /// The condition under which this is not zero.
  Condition truth() const { return claim.value_or(not_equal(numerator, 0)); }
};

/// Each function gives nothing where the result is no such number. An overflow or a division by zero is an `Error`.
class SizeAlgebra {
 public:
  using Element = std::optional<SizeValue>;
  /// Says whether a condition is known to hold.
  using Prover = FunctionRef<bool(const Condition&)>;

  /// With only the ranges of the symbols.
  SizeAlgebra();
  /// `proves` has to outlive this.
  explicit SizeAlgebra(Prover proves) : proves_(proves) {}

  Element apply(UnaryFn fn, const SizeValue& x) const;
  Element apply(BinaryFn fn, const SizeValue& x, const SizeValue& y, bool are_truths = false) const;
  SizeValue convert(const SizeValue& x, DType dtype) const;
  static Element select(const SizeValue& truth, const SizeValue& x, const SizeValue& y);

 private:
  SizeValue decide(const Condition& condition) const;
  bool differ_in_sign(const Dim& size, const Dim& other) const;
  Dim truncated(const Dim& dividend, const Dim& positive) const;
  Dim truncated_remainder(const Dim& dividend, const Dim& divisor) const;

  Prover proves_;
};

}  // namespace transom
