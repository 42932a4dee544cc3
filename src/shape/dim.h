#pragma once

#include <compare>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace transom {

/// The integers from `lowest` to `highest`. The extremes of int64 stand for "unbounded".
struct Range {
  static constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

  int64_t lowest = -kUnbounded;
  int64_t highest = kUnbounded;

  bool contains(int64_t value) const { return lowest <= value && value <= highest; }
  bool is_bounded() const { return lowest != -kUnbounded && highest != kUnbounded; }
  bool operator==(const Range&) const = default;
  std::string str() const;
};

struct Atom;
struct Term;

/// A size: an integer polynomial over symbols, floor quotients, minima and maxima.
///
/// It is immutable and kept in a canonical form, so `==` is structural and agrees with `hash`. Sizes that differ
/// in form may still be equal in value; `prove` is for that.
class Dim {
 public:
  Dim() = default;
  Dim(int64_t value) : constant_(value) {}
  Dim(int value) : constant_(value) {}
  /// A new unknown, distinct from every other whatever its name. A range of one value gives that value.
  static Dim symbol(std::string name, Range range);

  bool is_constant() const { return !terms_; }
  std::optional<int64_t> constant() const;
  /// The value of a size that has to be fixed.
  int64_t value() const;
  /// The symbol, if this is nothing else.
  const Atom* as_symbol() const;
  /// Every symbol that occurs, oldest first.
  std::vector<Dim> symbols() const;

  /// Bounds from interval arithmetic: always sound, not always tight.
  Range range() const;
  /// The number of atoms when written out.
  int complexity() const;

  /// The polynomial is `constant_term()` plus the sum of `terms()`.
  int64_t constant_term() const { return constant_; }
  const std::vector<Term>& terms() const;

  size_t hash() const;
  /// In Python's syntax.
  std::string str() const;

  friend bool operator==(const Dim& a, const Dim& b) { return compare(a, b) == 0; }
  /// An arbitrary but repeatable order of forms. It says nothing about values.
  friend std::strong_ordering compare(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);

  /// Puts any sum of terms into canonical form.
  static Dim from_terms(std::vector<Term> terms, int64_t constant = 0);
  /// Wraps an atom as it is. Use `floor_div`, `min` and `max`, which simplify first.
  static Dim from_atom(Atom atom);

 private:
  struct Terms;

  int64_t constant_ = 0;
  std::shared_ptr<const Terms> terms_;
};

Dim operator+(const Dim& a, const Dim& b);
Dim operator*(const Dim& a, const Dim& b);
inline Dim operator-(const Dim& a) { return a * -1; }
inline Dim operator-(const Dim& a, const Dim& b) { return a + -b; }

/// Python's `//` and `%`.
Dim floor_div(const Dim& a, const Dim& b);
Dim floor_mod(const Dim& a, const Dim& b);
inline Dim ceil_div(const Dim& a, const Dim& positive) { return floor_div(a + positive - 1, positive); }
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);

/// `a / b` if `b` divides `a` as a polynomial.
std::optional<Dim> exact_quotient(const Dim& a, const Dim& b);

/// What a polynomial cannot break down.
struct Atom {
  enum class Kind : uint8_t { symbol, floor_div, min, max };

  Kind kind = Kind::symbol;
  Range range;
  uint64_t id = 0;   ///< of a symbol
  std::string name;  ///< of a symbol
  Dim left;          ///< of the other kinds
  Dim right;
};

/// `coefficient` times the product of `factors`, which are sorted and may repeat.
struct Term {
  int64_t coefficient;
  std::vector<std::shared_ptr<const Atom>> factors;
};

std::strong_ordering compare(const Atom& a, const Atom& b);

}  // namespace transom
