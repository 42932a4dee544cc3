#include "formats/onnx/read/rounds.h"

#include <algorithm>

#include "compose/indexing.h"
#include "compose/loops.h"
#include "support/limits.h"

namespace transom::onnx {
namespace {

constexpr int64_t kShortLoop = 8;

bool is_always(Value condition) { return !condition || scalar_of(condition).value_or(0) != 0; }

/// Nothing if the loop is not known to end within `most` rounds, or has none to show the types of what it emits.
std::optional<Round> write_out(Builder& b, const LoopStart& start, RoundBody body, int64_t most) {
  if (start.limit && start.limit->constant().value_or(most + 1) > most) return std::nullopt;
  Round state{start.carried, {}, start.begins};
  std::vector<Values> emitted;
  int64_t index = 0;
  for (; !start.limit || index < start.limit->value(); ++index) {
    if (state.goes_on && scalar_of(state.goes_on) == 0) break;
    if (!is_always(state.goes_on) || index == most) return std::nullopt;
    state = body(index, state.carried);
    emitted.resize(state.emitted.size());
    for (size_t i = 0; i < emitted.size(); ++i) emitted[i].push_back(state.emitted[i]);
  }
  if (index == 0) return std::nullopt;
  for (size_t i = 0; i < emitted.size(); ++i) state.emitted[i] = b.stack(emitted[i], 0);
  return state;
}

/// The shape of a carried tensor, each of whose sizes grows by a fixed amount in every round.
struct Growth {
  Shape start;
  Shape step;

  bool is_none() const { return step == Shape::filled(step.rank(), 0); }
  Shape after(const Dim& rounds) const {
    Shape shape = start;
    for (int axis = 0; axis < shape.rank(); ++axis) shape[axis] = start[axis] + step[axis] * rounds;
    return shape;
  }
};

/// A loop as a `while`, whose values keep their shapes. It carries the round's index, the condition, the loop's own
/// tensors padded to the largest they get, and a buffer with a row for each round for every value that is emitted or
/// appended to a sequence. That is the form which every target takes. Where the sizes do not allow it,
/// `build_varying` lets them vary.
class WhileLoop {
 public:
  WhileLoop(Builder& b, const LoopStart& start, RoundBody body)
      : b_(b), start_(start), body_(body), first_inner_symbol_(Dim::symbol("", {}).as_symbol()->id) {
    initial_ = {b.scalar(DType::i64, 0), as_condition(start.begins)};
    for (const Datum& datum : start.carried) {
      if (!std::holds_alternative<Sequence>(datum)) initial_.push_back(tensor_in(datum));
    }
    for (const Value value : initial_) growths_.push_back({value.shape(), Shape::filled(value.rank(), 0)});
  }

  Round build() {
    const int64_t streams = b_.stream_count();
    Step sample = probe();
    if (find_growth(sample)) sample = probe();
    expect_fitting(sample);

    // The buffers need the number of rounds. If that depends on data, a first run of the loop counts them.
    const bool is_counted = is_always(start_.begins) && is_always(sample.state[1]);
    Values state = is_counted ? initial_ : run(initial_);
    const Dim count = is_counted ? max(*start_.limit, 0) : b_.to_sizes(state[0], {0, Range::kUnbounded})[0];
    if (!is_counted && sample.rows.empty()) return results(sample, state, count);
    check(is_counted || b_.stream_count() == streams, "a second run of the loop would draw other numbers");
    state = initial_;
    for (const Value row : sample.rows) state.push_back(b_.full(row.dtype(), row.shape().spliced(0, 0, {count}), 0));
    return results(sample, count == 0 ? state : run(state), count);
  }

  Round build_varying() {
    varies_ = true;
    const Step sample = probe();
    expect_fitting(sample);
    Values state = initial_;
    for (const Value row : sample.rows) state.push_back(GatheredRows::start(b_, row.type()));
    const auto test = [&](const Values& now) { return goes_on(now); };
    state = compose::varying_loop(b_, state, test, [&](const Values& now) {
      Step next = step(now);
      for (size_t i = 0; i < next.rows.size(); ++i)
        next.state.push_back(GatheredRows::with(b_, now[initial_.size() + i], next.rows[i]));
      return next.state;
    });
    for (Value& rows : std::span(state).subspan(initial_.size())) rows = GatheredRows::finish(b_, rows);
    return results(sample, state, 0);
  }

 private:
  using GatheredRows = compose::GatheredRows;

  struct Step {
    Dim index;
    /// As `initial_`, but without padding.
    Values state;
    /// First what was appended to each sequence, then what was emitted.
    Values rows;
    /// For each sequence.
    std::vector<bool> appended;
  };

  Value as_condition(Value optional) const {
    return optional ? b_.reshape(optional, {}) : b_.scalar(DType::boolean, 1);
  }

  bool is_invariant(const Dim& size) const {
    return size.is_constant() || size.symbols().back().as_symbol()->id < first_inner_symbol_;
  }

  void expect_fitting(const Step& sample) const {
    check(start_.limit || !is_always(sample.state[1]), "the loop never ends");
    for (const Value row : sample.rows) {
      check(std::ranges::all_of(row.shape(), [&](const Dim& size) { return is_invariant(size); }),
            "the rounds of a loop of unknown length must give the same shapes, but one gives {}", row.type());
    }
  }

  Value goes_on(const Values& state) const {
    return start_.limit ? b_.logical_and(state[1], b_.less(state[0], *start_.limit)) : state[1];
  }

  Value unpadded(const Values& state, size_t index, const Dim& rounds) const {
    return varies_ ? state[index] : compose::leading_corner(b_, state[index], growths_[index].after(rounds));
  }

  /// A tensor as it is carried after this many rounds.
  Value padded(Value x, size_t index, const Dim& rounds) const {
    const Growth& growth = growths_[index];
    const Shape expected = growth.after(rounds);
    check(x.rank() == expected.rank(), "a loop of unknown length turns {} into {}", expected, x.shape());
    for (int axis = 0; axis < x.rank(); ++axis) {
      check(is_invariant(x.dim(axis) - expected[axis]) || b_.proves(equal(x.dim(axis), expected[axis])),
            "what a loop of unknown length carries must grow evenly, if at all, but {} becomes {}", growth.start,
            x.shape());
      b_.unify(x.dim(axis), expected[axis]);
    }
    x = b_.reshape(x, expected);
    if (growth.is_none()) return x;
    const Shape none = Shape::filled(x.rank(), 0);
    const Shape room = Growth{none, growth.step}.after(max(*start_.limit, 0) - rounds);
    return b_.build(Pad{PadMode::constant, none, room}, {x});
  }

  /// Takes the growth from the first round, and says whether there is any.
  bool find_growth(const Step& first) {
    for (size_t i = 0; i < initial_.size(); ++i) {
      for (int axis = 0; axis < std::min(initial_[i].rank(), first.state[i].rank()); ++axis) {
        const Dim step = first.state[i].dim(axis) - initial_[i].dim(axis);
        if (is_invariant(step) && b_.proves(less(0, step))) growths_[i].step[axis] = step;
      }
      check(start_.limit || growths_[i].is_none(), "a loop without a limit cannot turn {} into {}", initial_[i].type(),
            first.state[i].type());
      initial_[i] = padded(initial_[i], i, 0);
    }
    return !std::ranges::all_of(growths_, &Growth::is_none);
  }

  Dim index_in(const Values& state) const {
    const int64_t most = start_.limit ? start_.limit->range().highest : Range::kUnbounded;
    const Dim index = b_.to_sizes(state[0], {0, most == Range::kUnbounded ? most : std::max<int64_t>(most - 1, 1)})[0];
    if (start_.limit && most > 0) {
      // Both hold in every round. Stating them spares a slice at the index its clamping.
      b_.require(less(index, *start_.limit), "the round is within the limit");
      b_.require(less_equal(index, *start_.limit), "the round is within the limit");
    }
    return index;
  }

  Step step(const Values& state) {
    Step next{index_in(state)};
    Data carried = start_.carried;
    size_t used = 2;
    for (Datum& datum : carried) {
      datum = std::holds_alternative<Sequence>(datum) ? Datum(Sequence{.continued = true})
                                                      : unpadded(state, used++, next.index);
    }

    const Round round = body_(next.index, carried);
    next.state = {b_.add(state[0], 1), as_condition(round.goes_on)};
    for (size_t i = 0; i < carried.size(); ++i) {
      if (std::holds_alternative<Value>(carried[i])) {
        next.state.push_back(tensor_in(round.carried[i]));
        continue;
      }
      const auto* sequence = std::get_if<Sequence>(&round.carried[i]);
      check(sequence != nullptr && sequence->continued, "a loop of unknown length can only append to a sequence");
      next.appended.push_back(!sequence->items.empty());
      if (next.appended.back()) next.rows.push_back(b_.stack(sequence->items, 0));
    }
    next.rows.insert(next.rows.end(), round.emitted.begin(), round.emitted.end());
    return next;
  }

  /// Builds one round in a region that nothing uses, to learn its types.
  Step probe() {
    Types types;
    for (const Value value : initial_) types.push_back(value.type());
    Step sample;
    b_.region(types, [&](const Values& state) { return (sample = step(state)).state; });
    return sample;
  }

  Values run(const Values& initial) {
    const auto test = [&](const Values& state) { return goes_on(state); };
    return b_.while_loop(initial, test, [&](const Values& state) {
      Step next = step(state);
      for (size_t i = 0; i < initial_.size(); ++i) next.state[i] = padded(next.state[i], i, next.index + 1);
      for (size_t i = 0; initial_.size() + i < state.size(); ++i) {
        const Value buffer = state[initial_.size() + i];
        next.state.push_back(b_.build(SliceUpdate{0, next.index}, {buffer, b_.unsqueeze(next.rows[i], 0)}));
      }
      return next.state;
    });
  }

  Round results(const Step& sample, const Values& state, const Dim& count) {
    Round whole{start_.carried};
    size_t used = 2;
    auto buffer = state.begin() + std::ssize(initial_);
    auto appended = sample.appended.begin();
    for (Datum& datum : whole.carried) {
      auto* sequence = std::get_if<Sequence>(&datum);
      if (sequence == nullptr) {
        datum = unpadded(state, used++, count);
      } else if (*appended++) {
        const Shape& shape = buffer->shape();
        Value rows = b_.reshape(*buffer++, shape.spliced(0, 2, {shape[0] * shape[1]}));
        if (sequence->rows || !sequence->listed().empty()) rows = b_.concat({sequence->stacked(b_), rows}, 0);
        *sequence = {.rows = rows};
      }
    }
    whole.emitted.assign(buffer, state.end());
    return whole;
  }

  Builder& b_;
  const LoopStart& start_;
  RoundBody body_;
  /// Symbols are numbered as they are made, so those from here on belong to a round.
  uint64_t first_inner_symbol_;
  Values initial_;
  std::vector<Growth> growths_;
  bool varies_ = false;
};

}  // namespace

Round run_rounds(Builder& b, const LoopStart& start, RoundBody body) {
  if (const auto rounds = start.limit ? write_out(b, start, body, kShortLoop) : std::nullopt) return *rounds;
  try {
    return WhileLoop(b, start, body).build();
  } catch (const Error&) {
    if (const auto rounds = write_out(b, start, body, limits::kUnrolledRounds)) return *rounds;
  }
  try {
    return WhileLoop(b, start, body).build_varying();
  } catch (const Error& error) {
    const int64_t count = start.limit ? start.limit->constant().value_or(0) : 0;
    check(count <= limits::kUnrolledRounds, "{}; and {} rounds are more than the limit of {} that can be unrolled",
          error.what(), count, limits::kUnrolledRounds);
    throw;
  }
}

}  // namespace transom::onnx
