// A condition is kept as one comparison with zero. These functions find in it the forms from which it was built.
#pragma once

#include <optional>
#include <vector>

#include "shape/condition.h"

namespace transom {

/// `dividend % divisor`, which a condition says is, or is not, `value`.
struct Remainder {
  Dim dividend;
  int64_t divisor;
  int64_t value;
};
std::optional<Remainder> as_remainder(const Condition& condition);

/// What `both` or `either` joined. No part is a junction of the same kind.
struct Junction {
  bool needs_all;
  std::vector<Condition> parts;
};
std::optional<Junction> as_junction(const Condition& condition);

/// The plainest form: `min(d, -d) >= 0`, in which a junction holds an equality, becomes `d == 0` again.
Condition plain_form(const Condition& condition);

}  // namespace transom
