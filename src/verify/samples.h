#pragma once

#include <optional>

#include "ir/program.h"
#include "verify/input_uses.h"

namespace transom {

/// One way to make a model's inputs.
struct Draw {
  /// The values of invented floats. Many models are finite on only some of these. In `definite`, matrices have a
  /// dominant diagonal, indices rise from zero, and other integers are zero.
  enum class Domain : uint8_t { normal, unit, above_one, negative, whole, definite };

  Domain domain = Domain::normal;
  /// Whether floats and token ids are invented even where there is a sample.
  bool invents_floats = false;
  bool invents_ids = false;
  /// Floats are made louder up to 1 and quieter down to -1, and beyond that in proportion.
  double loudness = 0;
  /// Added to floats, in units of their typical size.
  double shift = 0;
  /// Added to integers that are neither indices nor masks. Each invented one gets its own share of it.
  int64_t offset = 0;
  uint64_t seed = 0;
  /// Whether the user's sample is taken just as it is, at its own sizes.
  bool keeps_given = false;
};

/// Makes inputs for a program at any sizes, from the user's sample, else the file's, else invented values.
class Sampler {
 public:
  enum class Kind : uint8_t { floats, pixels, mask, ids, indices, integers, state };

  /// `given` has an entry for each input, or none.
  explicit Sampler(const Program& program, std::vector<std::optional<Tensor>> given = {});

  /// The same for the same arguments. Integers that are used as indices are kept in range.
  Tensors make(const Bindings& sizes, const Draw& draw = {}) const;
  /// Where the values come from, such as "your sample" or "invented values".
  std::string origin(const Draw& draw = {}) const;
  /// What the draw has done to these inputs, as in " scaled to a peak of 256". Empty if it is an ordinary one.
  std::string describe_change(const Tensors& inputs, const Draw& draw) const;
  bool has(Kind kind) const;
  /// Whether the default draw invents any input.
  bool invents_any() const;

 private:
  struct Input {
    Kind kind = Kind::floats;
    InputUse use;
    std::optional<Tensor> given;
    /// The sample that other inputs are made from, if there is one that says enough.
    std::optional<Tensor> base;

    bool is_invented(const Draw& draw) const;
  };

  Kind kind_of_input(size_t index, const Input& input) const;
  Tensor make_input(size_t index, const Bindings& sizes, const Draw& draw) const;

  const Program& program_;
  std::vector<Input> inputs_;
};

}  // namespace transom
