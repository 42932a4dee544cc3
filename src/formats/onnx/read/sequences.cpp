// Sequences and optionals, which are resolved while the model is read.

#include <algorithm>

#include "formats/onnx/read/rounds.h"
#include "formats/onnx/read/table.h"

namespace transom::onnx {
namespace {

constexpr int64_t kMostListedParts = 4096;

Results result(Sequence sequence) { return Data{std::move(sequence)}; }

/// The position in input `index`, which may count from the end and go up to `last`.
int64_t position(OnnxNode& n, size_t index, int64_t count, int64_t last) {
  const int64_t at = n.optional_input(index) ? n.input_integer(index) : last;
  check(-count <= at && at <= last && last >= 0, "position {} is outside a sequence of {}", at, count);
  return at < 0 ? at + count : at;
}

Results insert(OnnxNode& n) {
  Sequence sequence = n.input_sequence(0);
  if (sequence.rows && !n.optional_input(2))
    return result({.rows = n.b.concat({sequence.rows, n.b.unsqueeze(n.input(1), 0)}, 0)});
  const int64_t count = std::ssize(n.optional_input(2) ? sequence.listed() : sequence.items);
  sequence.items.insert(sequence.items.begin() + position(n, 2, count, count), n.input(1));
  return result(sequence);
}

Results erase(OnnxNode& n) {
  Values items = n.input_sequence(0).listed();
  items.erase(items.begin() + position(n, 1, std::ssize(items), std::ssize(items) - 1));
  return result({items});
}

Results item_at(OnnxNode& n) {
  const Sequence& sequence = n.input_sequence(0);
  if (!sequence.rows && constant_of(n.input(1)) != nullptr) {
    const int64_t count = std::ssize(sequence.listed());
    return sequence.items[position(n, 1, count, count - 1)];
  }
  const Value rows = sequence.stacked(n.b);
  return n.b.gather(rows, n.b.wrap_indices(n.b.reshape(n.input(1), {}), rows.dim(0)), 0);
}

Dim length_of(const Sequence& sequence) {
  return sequence.rows ? sequence.rows.dim(0) : int64_t{std::ssize(sequence.listed())};
}

Results concatenate(OnnxNode& n) {
  Builder& b = n.b;
  const Sequence& sequence = n.input_sequence(0);
  if (n.flag("new_axis")) return b.move_axis(sequence.stacked(b), 0, n.integer("axis"));
  if (!sequence.rows) {
    check(!sequence.listed().empty(), "the sequence is empty");
    return b.concat(sequence.items, wrap_axis(n.integer("axis"), sequence.items[0].rank()));
  }
  const int64_t axis = wrap_axis(n.integer("axis"), sequence.rows.rank() - 1);
  const Value moved = b.move_axis(sequence.rows, 0, axis);
  return b.reshape(moved, moved.shape().spliced(axis, 2, {moved.dim(axis) * moved.dim(axis + 1)}));
}

Results split(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = n.input(0);
  const int64_t axis = n.axis(0, x.rank());
  const Dim& whole = x.dim(axis);
  const Value given = n.optional_input(1);
  const bool drops_axis = !n.flag("keepdims", true) && !given;
  Shape sizes = given ? n.input_sizes(1, kAnySize) : Shape{1};
  if (!given || given.rank() == 0) {
    const Dim part = sizes.at(0);
    b.require(less(0, part), "the parts are not empty");
    const Dim count = ceil_div(whole, part);
    if (count.constant().value_or(kMostListedParts) >= kMostListedParts) {
      b.require(divides(part, whole), "the parts of a sequence of unknown length are equal");
      const Shape parts = drops_axis ? Shape{whole} : Shape{floor_div(whole, part), part};
      return result({.rows = b.move_axis(b.reshape(x, x.shape().spliced(axis, 1, parts)), axis, 0)});
    }
    sizes = Shape::filled(count.value(), part);
    if (!sizes.empty()) sizes.back() = whole - part * (count - 1);
  }
  Values items = split_into(b, x, axis, sizes);
  for (Value& item : items) item = drops_axis ? b.squeeze(item, {axis}) : item;
  return result({items});
}

Results map(OnnxNode& n) {
  const Dim count = length_of(n.input_sequence(0));
  const Data operands = n.data_from(0);
  const auto& body = n.subgraph("body");
  const auto apply = [&](const Dim& index) {
    Data arguments = operands;
    for (Datum& argument : arguments) {
      const auto* sequence = std::get_if<Sequence>(&argument);
      if (sequence == nullptr) continue;
      n.b.require(equal(length_of(*sequence), count), "the sequences have the same length");
      argument = Datum(sequence->rows || !index.is_constant() ? n.b.pick(sequence->stacked(n.b), 0, index)
                                                              : sequence->items[index.value()]);
    }
    return tensors_in(body(arguments));
  };
  Data mapped;
  if (n.input_sequence(0).rows) {
    const auto round = [&](const Dim& index, const Data&) { return Round{{}, apply(index)}; };
    for (const Value rows : run_rounds(n.b, {count}, round).emitted) mapped.emplace_back(Sequence{.rows = rows});
    return mapped;
  }
  mapped.resize(n.output_count(), Sequence());
  for (int64_t index = 0; index < count.value(); ++index) {
    const Values results = apply(index);
    check(results.size() == mapped.size(), "the body gives {} results", results.size());
    for (size_t i = 0; i < results.size(); ++i) std::get<Sequence>(mapped[i]).items.push_back(results[i]);
  }
  return mapped;
}

bool is_present(OnnxNode& n) { return !std::holds_alternative<Absent>(n.datum(0)); }

constexpr OnnxOp kOps[] = {
    {"SequenceEmpty",
     [](OnnxNode& n) {
       n.ignore("dtype");  // Each item has its own.
       return result({});
     }},
    {"SequenceConstruct", [](OnnxNode& n) { return result({n.inputs()}); }},
    {"SequenceInsert", insert},
    {"SequenceErase", erase},
    {"SequenceAt", item_at},
    {"SequenceLength", [](OnnxNode& n) -> Results { return n.b.scalar(DType::i64, length_of(n.input_sequence(0))); }},
    {"SequenceMap", map},
    {"ConcatFromSequence", concatenate},
    {"SplitToSequence", split},

    {"Optional",
     [](OnnxNode& n) -> Results {
       n.ignore("type");  // That of an element that is not there.
       return Data{n.datum(0)};
     }},
    {"OptionalHasElement", [](OnnxNode& n) -> Results { return n.b.scalar(DType::boolean, is_present(n) ? 1 : 0); }},
    {"OptionalGetElement",
     [](OnnxNode& n) -> Results {
       check(is_present(n), "the optional is empty");
       return Data{n.datum(0)};
     }},
};

}  // namespace

Family sequence_ops() { return kOps; }

}  // namespace transom::onnx
