// Branches, loops, lists and states.

#include <algorithm>

#include "compose/loops.h"
#include "formats/coreml/common/arrays.h"
#include "formats/coreml/program/read/families.h"

namespace transom::coreml::mil {
namespace {

Values branch(MilCall& c) {
  return c.b.if_else(
      c.b.cast(c.value("pred"), DType::boolean), [&] { return c.run_block(0, {}); },
      [&] { return c.run_block(1, {}); });
}

Values run_loop(MilCall& c, const Values& initial) {
  const auto test = [&](const Values& now) { return c.b.cast(c.run_block(0, now).at(0), DType::boolean); };
  const auto step = [&](const Values& now) { return c.run_block(1, now); };
  const auto may_vary = [](const Variable& result) {
    return result.type.kind == MilKind::tensor && std::ranges::count(result.type.shape, kUnknown) > 0;
  };
  return std::ranges::any_of(c.outputs(), may_vary) ? compose::varying_loop(c.b, initial, test, step)
                                                    : c.b.while_loop(initial, test, step);
}

/// A loop's values keep their shapes, so the lists that it writes are given their last length beforehand. It comes from
/// a first run of the loop, in which such a list is only a scalar that holds its length.
Values with_room_in_lists(MilCall& c, Values initial) {
  std::vector<size_t> growing;
  Values measured = initial;
  for (size_t i = 0; i < initial.size(); ++i) {
    if (c.outputs().at(i).type.kind != MilKind::list || !c.is_changed_by_block(1, i) || initial[i].rank() == 0)
      continue;
    growing.push_back(i);
    measured[i] = c.b.scalar(DType::i32, initial[i].dim(0));
  }
  if (growing.empty()) return initial;
  try {
    measured = run_loop(c, measured);
  } catch (const Error&) {
    return initial;  // The loop reads such a list too. It then fails only if the list does grow.
  }
  for (const size_t i : growing) {
    const Dim added = read_sizes(c.b, c.b.sub(measured[i], initial[i].dim(0)), kAnySize)[0];
    initial[i] = c.b.pad_axis(initial[i], 0, 0, added);
  }
  return initial;
}

/// The element's shape is read from the declared type. A size that only a later write settles starts as 0.
Value make_list(MilCall& c) {
  // A list of fixed length is one that a correct program never makes longer.
  for (const std::string_view parameter : {"dynamic_length", "elem_shape", "dtype"}) c.accept(parameter);
  Shape shape{c.has("init_length") ? c.sizes("init_length", kAnySize).at(0) : 1};
  for (const int64_t size : c.declared().shape) shape.push_back(size == kUnknown ? 0 : size);
  return c.b.full(dtype_of(c.declared().dtype), shape, 0);
}

Value list_of(MilCall& c) {
  check(c.value("ls").rank() > 0, "the parameter ls is not a list");
  return c.value("ls");
}

/// The list grows, with zeros, to hold every index.
Value written(MilCall& c, Value indices, Value elements) {
  const auto highest = [&] { return c.b.reshape(c.b.reduce(ReduceFn::max, indices, {0}), {}); };
  if (c.value("ls").rank() == 0) return c.b.max(c.value("ls"), c.b.add(highest(), 1));
  Value list = list_of(c);
  check(elements.rank() == list.rank(), "{} are not elements of this list", elements.type());
  if (list.shape().from(1).product() == 0) list = c.b.full(list.dtype(), elements.shape().with(0, list.dim(0)), 0);
  const std::optional<Shape> known = known_sizes(indices);
  Dim length = list.dim(0);
  for (const Dim& index : known ? *known : read_sizes(c.b, highest())) length = max(length, index + 1);
  return scattered(c.b, {Addressing::slices}, Combining::update, c.b.pad_axis(list, 0, 0, length - list.dim(0)),
                   indices, elements);
}

Values write_state(MilCall& c) {
  c.update_state("input", c.value("data"));
  return {};
}

constexpr OpReader kReaders[] = {
    {"cond", branch},
    {"while_loop", [](MilCall& c) { return run_loop(c, with_room_in_lists(c, c.values("loop_vars"))); }},
    {"make_list", make_list},
    {"list_length", [](MilCall& c) { return c.b.scalar(DType::i32, list_of(c).dim(0)); }},
    {"list_read",
     [](MilCall& c) { return gathered(c.b, {Addressing::slices}, list_of(c), c.b.reshape(c.value("index"), {})); }},
    {"list_gather", [](MilCall& c) { return gathered(c.b, {Addressing::slices}, list_of(c), c.value("indices")); }},
    {"list_write",
     [](MilCall& c) { return written(c, c.b.reshape(c.value("index"), {1}), c.b.unsqueeze(c.value("value"), 0)); }},
    {"list_scatter", [](MilCall& c) { return written(c, c.b.flatten(c.value("indices")), c.value("value")); }},
    {"read_state", [](MilCall& c) { return c.value("input"); }},
    {"write_state", write_state},
};

}  // namespace

OpFamily control_ops() { return kReaders; }

}  // namespace transom::coreml::mil
