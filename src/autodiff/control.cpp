// The gradients of branches and loops. What a region computes is gone when it ends, so it is computed again.

#include "autodiff/rules.h"
#include "autodiff/sweep.h"
#include "compose/iterate.h"
#include "ir/ops/cells.h"
#include "ir/ops/training.h"
#include "transforms/resize.h"

namespace transom::backward {
namespace {

/// From the round, as an int64 scalar, and the state before it to the state after it.
using Step = FunctionRef<Values(Value round, const Values& state)>;

Value row(Builder& b, Value rows, Value index) { return b.gather(rows, index, 0); }

Value with_row(Builder& b, Value rows, Value index, Value contents) {
  const Shape one = rows.shape().with(0, 1);
  return b.build(ScatterAlong{}, {rows, b.expand(index, one), b.reshape(contents, one)});
}

Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Builds `function` on `arguments` again, and carries the cotangents of its results back. Those of the arguments
/// come back in their place, and those of the values that it reads from outside are returned.
Cotangents pull_back(Sweep& sweep, Values& arguments, FunctionRef<Values(const Values&)> function,
                     const Values& cotangents) {
  Builder& b = sweep.b;
  for (Value& argument : arguments) {
    if (!is_inexact(argument.dtype())) continue;
    argument = b.build(Watch{static_cast<int64_t>(b.next_value_id())}, {argument});
    sweep.add_source(argument);
  }
  const size_t first = b.next_value_id();
  const Values results = function(arguments);
  Cotangents pending;
  for (size_t i = 0; i < results.size(); ++i) {
    if (sweep.is_active(results[i])) pending.add(b, results[i], cotangents[i]);
  }
  Cotangents outside = sweep.run(pending, first);
  for (Value& argument : arguments) argument = outside.take_or_zeros(b, argument);
  return outside;
}

/// The state before each of `count` rounds, along a new first axis.
Values record_states(Builder& b, const Dim& count, const Values& initial, Step step) {
  const auto size = std::ssize(initial);
  Values carried = initial;
  for (const Value part : initial) carried.push_back(b.full(part.dtype(), part.shape().spliced(0, 0, {count}), 0));
  carried = compose::iterate(b, count, carried, [&](Value round, const Values& before) {
    Values after = step(round, {before.begin(), before.begin() + size});
    for (int64_t i = 0; i < size; ++i) after.push_back(with_row(b, before[size + i], round, before[i]));
    return after;
  });
  return {carried.begin() + size, carried.end()};
}

/// Rounds that pass a state on. Each may also read its row of a sequence, and show the first part of its new state.
struct Rounds {
  Dim count;
  Values initial;
  Value sequence;
  /// Takes the state, and then the row if there is one.
  FunctionRef<Values(const Values&)> step;
  /// The cotangents of the last state, and of all that was shown. Any may be absent.
  Values last_cotangents;
  Value shown_cotangent;
};

/// A loop from the last round to the first. It carries the round, the cotangents of the state and of the sequence, and
/// a sum for each value that the step reads from outside.
Cotangents through_rounds(Sweep& sweep, const Rounds& rounds) {
  Builder& b = sweep.b;
  const auto arguments_at = [&](Value round, const Values& state) {
    return rounds.sequence ? joined(state, {row(b, rounds.sequence, round)}) : state;
  };
  const Values history = record_states(b, rounds.count, rounds.initial, [&](Value round, const Values& state) {
    return rounds.step(arguments_at(round, state));
  });

  Values targets = rounds.initial;
  Region& body = b.new_region();
  b.build_in(body, [&] {
    const Value round = b.sub(b.input({DType::i64, {}}), 1);
    Values cotangents;
    Values state;
    for (size_t i = 0; i < history.size(); ++i) {
      cotangents.push_back(b.input(rounds.initial[i].type()));
      state.push_back(row(b, history[i], round));
    }
    if (rounds.shown_cotangent) cotangents[0] = b.add(cotangents[0], row(b, rounds.shown_cotangent, round));
    Values arguments = arguments_at(round, state);
    const Cotangents outside = pull_back(sweep, arguments, rounds.step, cotangents);
    if (rounds.sequence) {
      arguments.back() = with_row(b, b.input(rounds.sequence.type()), round, arguments.back());
      targets.push_back(rounds.sequence);
    }
    body.results = joined({round}, arguments);
    for (const auto& [id, entry] : outside.entries()) {
      body.results.push_back(b.add(b.input(entry.value.type()), entry.cotangent));
      targets.push_back(entry.value);
    }
  });

  Values start{b.scalar(DType::i64, rounds.count)};
  Types types{start[0].type()};
  for (size_t i = 0; i < targets.size(); ++i) {
    const bool is_given = i < rounds.last_cotangents.size() && rounds.last_cotangents[i];
    start.push_back(is_given ? rounds.last_cotangents[i] : zeros_like(b, targets[i]));
    types.push_back(targets[i].type());
  }
  const Region* test = b.region(types, [&](const Values& carried) { return Values{b.less(0, carried[0])}; });
  const Values ends = b.build_node(While{}, start, {test, &body});
  Cotangents found;
  for (size_t i = 0; i < targets.size(); ++i) {
    if (sweep.is_active(targets[i])) found.add(b, targets[i], ends[i + 1]);
  }
  return found;
}

}  // namespace

Cotangents through_if(Sweep& sweep, const Node& node, const Values& cotangents) {
  Builder& b = sweep.b;
  Region* const branches[] = {&b.new_region(), &b.new_region()};
  Cotangents reached[2];
  std::map<size_t, Value> targets;
  for (const int side : {0, 1}) {
    b.build_in(*branches[side], [&] {
      Values none;
      const auto forward = [&](const Values& /*none*/) { return inline_with_new_symbols(b, *node.regions[side], {}); };
      reached[side] = pull_back(sweep, none, forward, cotangents);
    });
    for (const auto& [id, entry] : reached[side].entries()) targets[id] = entry.value;
  }
  Cotangents found;
  if (targets.empty()) return found;
  for (const int side : {0, 1}) {
    b.build_in(*branches[side], [&] {
      for (const auto& [id, target] : targets)
        branches[side]->results.push_back(reached[side].take_or_zeros(b, target));
    });
  }
  const Values chosen = b.if_else(node.inputs[0], *branches[0], *branches[1]);
  for (size_t i = 0; const auto& [id, target] : targets) found.add(b, target, chosen[i++]);
  return found;
}

Cotangents through_while(Sweep& sweep, const Node& node, const Values& cotangents) {
  Builder& b = sweep.b;
  const auto step = [&](const Values& state) { return inline_with_new_symbols(b, *node.regions[1], state); };
  const auto state_in = [](const Values& carried) { return Values(carried.begin() + 1, carried.end()); };
  const Value count = b.while_loop(
      joined({b.scalar(DType::i64, 0)}, node.inputs),
      [&](const Values& carried) { return inline_with_new_symbols(b, *node.regions[0], state_in(carried))[0]; },
      [&](const Values& carried) { return joined({b.add(carried[0], 1)}, step(state_in(carried))); })[0];
  return through_rounds(sweep, {b.to_sizes(count, {0, Range::kUnbounded})[0], node.inputs, {}, step, cotangents});
}

Cotangents through_recurrent(Sweep& sweep, const Node& node, const Values& cotangents) {
  const Values& in = node.inputs;
  const RecurrentLayer layer{node.op.as<Recurrent>()->cell, in[1], in[2], in[3], in[4]};
  const auto step = [&](const Values& arguments) {
    return step_cell(sweep.b, layer, arguments.back(), {arguments.begin(), arguments.end() - 1});
  };
  return through_rounds(sweep, {.count = in[0].dim(0),
                                .initial = {in.begin() + 5, in.end()},
                                .sequence = in[0],
                                .step = step,
                                .last_cotangents = {cotangents.begin() + 1, cotangents.end()},
                                .shown_cotangent = cotangents[0]});
}

}  // namespace transom::backward
