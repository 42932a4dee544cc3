#pragma once

#include <optional>
#include <unordered_map>

#include "formats/coreai/asset.h"

namespace transom::coreai {

/// Core AI's loader merges two ops in a row that each have a constant operand, also across a reshape, as if the
/// numbers were real. So `x / 4 * 2` becomes `x * 0` for integers, and `x * 300 * 300` is infinite in float16.
/// This follows such chains as ops are added, and tells where one has to be broken.
class ConstantChains {
 public:
  /// The position of the operand whose chain must not be merged with `op`.
  std::optional<size_t> endangered(const Operation& op, const Function& function) const;
  void record(const Operation& op, const Function& function);

 private:
  enum class Kind : uint8_t { sum, product };

  /// A strain is the share of its type's precision (in a sum) or of its exponents (in a product) that a constant takes.
  struct Strains {
    double in_sum = 0;
    double in_product = 0;
  };

  struct Link {
    Kind kind;
    double strain;
  };

  static Strains strains_of(const Tensor& elements, Element element);
  /// For an op with one constant operand, its own link and the position of the other operand.
  std::optional<std::pair<Link, size_t>> link_of(const Operation& op, const Function& function) const;

  std::unordered_map<ValueId, Strains> constants_;
  std::unordered_map<ValueId, Link> chains_;
};

}  // namespace transom::coreai
