// Branches, loops and states. Reads and writes of a state happen in the order of the ops, which their tokens follow.

#include "formats/coreai/read/call.h"

namespace transom::coreai {
namespace {

Values branch(Call& c) {
  const auto side = [&](size_t index) { return c.read_region(index, Values()); };
  return c.b.if_else(
      c.value(), [&] { return side(0); }, [&] { return side(1); });
}

/// The first region gives a condition, and then the values for the second region, or for the results if the loop ends.
Values loop(Call& c) {
  const auto tested = [&](const Values& now) {
    const Values results = c.read_region(0, now);
    check(!results.empty(), "its first region gives no condition");
    return results;
  };
  const auto passed_on = [&](const Values& now) {
    const Values results = tested(now);
    return Values(results.begin() + 1, results.end());
  };
  return passed_on(c.b.while_loop(
      c.values(), [&](const Values& now) { return c.b.reshape(tested(now)[0], {}); },
      [&](const Values& now) { return c.read_region(1, passed_on(now)); }));
}

/// Looks at the operands from this one on, which are tokens.
Value token_after(Call& c, size_t first) {
  for (size_t i = first; i < c.op.operands.size(); ++i) c.held(i);
  return {};
}

Value write_handle(Call& c) {
  check(!c.is_in_branch(), "a state cannot be written inside a branch or a loop");
  const Value written = c.value(1);
  Value& state = c.state(0);
  check(written.dtype() == state.dtype() && written.rank() == state.rank(), "{} does not fit a state of {}",
        written.type(), state.type());
  for (int axis = 0; axis < state.rank(); ++axis) c.b.unify(written.dim(axis), state.dim(axis));
  state = c.b.reshape(written, state.shape());
  return token_after(c, 2);
}

constexpr OpReader kReaders[] = {
    {"if", branch},
    {"while", loop},
    {"create_token join_token", [](Call& c) { return token_after(c, 0); }},
    {"read_handle",
     [](Call& c) {
       return Values{c.state(0), token_after(c, 1)};
     }},
    {"write_handle", write_handle},
};

}  // namespace

OpFamily control_ops() { return kReaders; }

}  // namespace transom::coreai
