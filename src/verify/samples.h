#pragma once

#include <optional>

#include "ir/program.h"

namespace transom {

/// Makes inputs for a program at any sizes, from the user's samples, else the file's, else seeded values.
class Sampler {
 public:
  /// How seeded values are drawn. Each is a fallback for models that cannot run on the one before.
  enum class Style : uint8_t {
    varied,    ///< normal floats, and integers of 0 and 1 unless they are indices
    positive,  ///< floats in (0, 1), and integers of 1
  };

  Sampler(const Program& program, std::vector<std::optional<Tensor>> given);

  /// The same for the same arguments. Integers that are used as indices are kept in range.
  Tensors make(const Bindings& sizes, Style style) const;
  /// "your samples", "the file's example", "seeded values", or several of them.
  std::string origin() const;
  bool seeds_any() const;

 private:
  const Program& program_;
  std::vector<std::optional<Tensor>> bases_;
  std::vector<bool> from_user_;
  /// For each input, the sizes of the axes that it indexes.
  std::vector<Shape> index_limits_;
};

}  // namespace transom
