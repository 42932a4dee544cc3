#include "formats/onnx/read/rounds.h"

#include <algorithm>

namespace transom::onnx {
namespace {

constexpr int64_t kShortLoop = 8;
constexpr int64_t kMostWrittenOut = 4096;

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

/// A loop as a `while`. It carries the round's index, the condition, the loop's own tensors, and a buffer with a row
/// for each round for every value that is emitted or appended to a sequence.
class WhileLoop {
 public:
  WhileLoop(Builder& b, const LoopStart& start, RoundBody body) : b_(b), start_(start), body_(body) {
    initial_ = {b.scalar(DType::i64, 0), start.begins ? b.reshape(start.begins, {}) : b.scalar(DType::boolean, 1)};
    for (const Datum& datum : start.carried) {
      if (!std::holds_alternative<Sequence>(datum)) initial_.push_back(tensor_in(datum));
    }
  }

  Round build() {
    const Step sample = probe();
    check(start_.limit || !is_always(sample.state[1]), "the loop never ends");
    if (sample.rows.empty()) return results(sample, run(initial_));

    // The buffers need the number of rounds. If that depends on data, a first run of the loop counts them.
    const bool is_counted = is_always(start_.begins) && is_always(sample.state[1]);
    const Dim count = is_counted ? max(*start_.limit, 0) : b_.to_sizes(run(initial_)[0], {0, Range::kUnbounded})[0];
    Values state = initial_;
    for (const Value row : sample.rows) state.push_back(b_.full(row.dtype(), row.shape().spliced(0, 0, {count}), 0));
    return results(sample, count == 0 ? state : run(state));
  }

 private:
  struct Step {
    /// As `initial_`.
    Values state;
    /// First what was appended to each sequence that grew, then what was emitted.
    Values rows;
    std::vector<bool> grew;
    Dim index;
  };

  Step step(const Values& state) {
    const int64_t last = start_.limit ? start_.limit->range().highest : Range::kUnbounded;
    Step next{.index =
                  b_.to_sizes(state[0], {0, last == Range::kUnbounded ? last : std::max<int64_t>(last - 1, 1)})[0]};
    if (start_.limit && last > 0) {
      // Both hold in every round. Stating them spares a slice at the index its clamping.
      b_.require(less(next.index, *start_.limit), "the round is within the limit");
      b_.require(less_equal(next.index, *start_.limit), "the round is within the limit");
    }
    Data carried = start_.carried;
    size_t used = 2;
    for (Datum& datum : carried)
      datum = std::holds_alternative<Sequence>(datum) ? Datum(Sequence{.continued = true}) : state[used++];

    const Round round = body_(next.index, carried);
    next.state = {b_.add(state[0], 1), round.goes_on ? b_.reshape(round.goes_on, {}) : b_.scalar(DType::boolean, 1)};
    for (size_t i = 0; i < carried.size(); ++i) {
      if (const auto* before = std::get_if<Value>(&carried[i])) {
        next.state.push_back(keeping_type(*before, tensor_in(round.carried[i])));
        continue;
      }
      const auto* sequence = std::get_if<Sequence>(&round.carried[i]);
      check(sequence != nullptr && sequence->continued, "a loop of unknown length can only append to a sequence");
      next.grew.push_back(!sequence->items.empty());
      if (next.grew.back()) next.rows.push_back(b_.stack(sequence->items, 0));
    }
    next.rows.insert(next.rows.end(), round.emitted.begin(), round.emitted.end());
    return next;
  }

  Value keeping_type(Value before, Value after) const {
    const auto may_be_equal = [&](const Dim& x, const Dim& y) { return b_.prove(equal(x, y)) != Truth::no; };
    check(std::ranges::equal(before.shape(), after.shape(), may_be_equal),
          "a loop of unknown length must keep the shapes of what it carries, but turns {} into {}", before.type(),
          after.type());
    return b_.reshape(after, before.shape());
  }

  /// Builds one round in a region that nothing uses, to learn the types of its rows.
  Step probe() {
    Types types;
    for (const Value value : initial_) types.push_back(value.type());
    const uint64_t first_inner_symbol = Dim::symbol("", {}).as_symbol()->id;
    Step sample;
    b_.region(types, [&](const Values& state) { return (sample = step(state)).state; });
    for (const Value row : sample.rows) {
      for (const Dim& size : row.shape()) {
        check(size.is_constant() || size.symbols().back().as_symbol()->id < first_inner_symbol,
              "the rounds of a loop of unknown length must give the same shapes, but one gives {}", row.type());
      }
    }
    return sample;
  }

  Values run(const Values& initial) {
    const auto test = [&](const Values& state) {
      return start_.limit ? b_.logical_and(state[1], b_.less(state[0], *start_.limit)) : state[1];
    };
    return b_.while_loop(initial, test, [&](const Values& state) {
      Step next = step(state);
      for (size_t i = 0; initial_.size() + i < state.size(); ++i) {
        const Value buffer = state[initial_.size() + i];
        next.state.push_back(b_.build(SliceUpdate{0, next.index}, {buffer, b_.unsqueeze(next.rows[i], 0)}));
      }
      return next.state;
    });
  }

  Round results(const Step& sample, const Values& state) {
    Round whole{start_.carried};
    auto tensor = state.begin() + 2;
    auto buffer = state.begin() + std::ssize(initial_);
    auto grew = sample.grew.begin();
    for (Datum& datum : whole.carried) {
      auto* sequence = std::get_if<Sequence>(&datum);
      if (sequence == nullptr) {
        datum = *tensor++;
      } else if (*grew++) {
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
  Values initial_;
};

}  // namespace

Round run_rounds(Builder& b, const LoopStart& start, RoundBody body) {
  if (const auto rounds = start.limit ? write_out(b, start, body, kShortLoop) : std::nullopt) return *rounds;
  try {
    return WhileLoop(b, start, body).build();
  } catch (const Error&) {
    if (const auto rounds = write_out(b, start, body, kMostWrittenOut)) return *rounds;
    throw;
  }
}

}  // namespace transom::onnx
