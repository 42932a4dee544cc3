// The ops of ai.graphcore that work on sequences.

#include <limits>

#include "compose/beam_search.h"
#include "compose/indexing.h"
#include "compose/recurrent.h"
#include "formats/onnx/read/rounds.h"
#include "formats/onnx/read/table.h"

namespace transom::onnx {
namespace {

Value positions(OnnxNode& n, size_t index) { return n.b.cast(n.input(index), DType::i64); }

Results ctc_loss(OnnxNode& n) {
  Builder& b = n.b;
  n.ignore("enableReducedClassesInLabel");  // It only saves an IPU's memory.
  const Value counts = positions(n, 3);
  Value losses = compose::connectionist_loss(b, precise(b, n.input(0)), positions(n, 2), positions(n, 1), counts,
                                             n.integer("blank", 0));
  if (n.flag("zeroInfinity")) losses = b.select(b.equal(losses, std::numeric_limits<double>::infinity()), 0, losses);
  const compose::Reduction reduction = popart_reduction(n);
  if (reduction == compose::Reduction::mean) losses = b.div(losses, b.cast(b.max(counts, 1), losses.dtype()));
  return b.cast(compose::Losses{losses}.reduced(b, reduction), n.dtype("outDataType", n.input(0).dtype()));
}

Results ctc_beam_search(OnnxNode& n) {
  Builder& b = n.b;
  const compose::BeamSearch search{n.integer("blank", 0), n.integer("beamWidth", 100), n.integer("topPaths", 1)};
  const auto [scores, lengths, labels] = compose::best_labellings(b, precise(b, n.input(0)), positions(n, 1), search);
  return Values{b.cast(scores, n.input(0).dtype()), b.cast(lengths, DType::u32), b.cast(labels, DType::u32)};
}

/// The weights are [gate, features + width, width], with the gates forget, input, candidate and output.
Results lstm(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = n.input(0);
  const Value weights = n.input(1);
  check(x.rank() == 3 && weights.rank() == 3, "cannot run over {} with the weights {}", x.type(), weights.type());
  const Dim width = weights.dim(2);
  const Ints order{1, 3, 0, 2};
  const Value rows =
      compose::reorder_gates(b, b.reshape(b.swap_axes(weights, 1, 2), {4 * width, x.dim(2) + width}), order);
  RecurrentLayer layer{Cell::lstm, b.slice(rows, 1, 0, x.dim(2)), b.slice(rows, 1, x.dim(2), width)};
  if (n.optional_input(2)) layer.input_bias = compose::reorder_gates(b, b.reshape(n.input(2), {4 * width}), order);
  const Value start = n.optional_input(3);
  const Values state = start ? Values{b.pick(start, 0, 0), b.pick(start, 0, 1)} : Values();
  const Values results = compose::recur(b, layer, x, state, false, n.optional_input(4) ? positions(n, 4) : Value());
  return Values{results[n.flag("outputFullSequence", true) ? 0 : 1], results[2]};
}

/// Stretches of rows, each given by its first row and its length.
struct Stretches {
  Value firsts;
  Value lengths;
};

/// `into`, in which the rows of each stretch of `to` are replaced by those of `source` that start at `from`.
Value with_rows_copied(Builder& b, Value source, Value from, Value into, const Stretches& to) {
  const Value offsets = b.sub(b.unsqueeze(b.iota(into.dim(0)), 1), to.firsts);
  const Value is_inside = b.logical_and(b.less_equal(0, offsets), b.less(offsets, to.lengths));
  const auto over_stretches = [&](Value x) { return b.flatten(b.reduce(ReduceFn::max, x, {1})); };
  const Value origins = over_stretches(b.select(is_inside, b.add(offsets, from), -1));
  const Value copied = b.reshape(b.gather(source, b.max(origins, 0), 0), into.shape());
  return b.select(b.along_axis(b.less_equal(0, origins), 0, into.rank()), copied, into);
}

Results sequence_slice(OnnxNode& n) {
  Builder& b = n.b;
  const Value into = n.input(1);
  check(n.input(0).rank() > 1 && into.rank() > 1 && n.input(2).rank() == 1, "needs rows, and a vector of lengths");
  return with_rows_copied(b, n.input(0), positions(n, 3),
                          n.flag("zeroUnused") ? b.full(into.dtype(), into.shape(), 0) : into,
                          {positions(n, 4), positions(n, 2)});
}

/// [stretches, most, ...], with zeros beyond the end of each.
Value unpacked(Builder& b, Value rows, const Stretches& stretches, int64_t most) {
  const Value is_inside = b.less(b.iota(most), b.unsqueeze(stretches.lengths, 1));
  const Value picked = b.gather(rows, b.select(is_inside, b.add(b.unsqueeze(stretches.firsts, 1), b.iota(most)), 0), 0);
  return b.select(b.reshape(is_inside, is_inside.shape().followed_by(Shape::filled(rows.rank() - 1, 1))), picked, 0);
}

/// Unpacks sequences, gives them to a graph a few at a time, and packs its results. The inputs are the rows, the
/// offsets and the lengths of each operand, and then the offsets and the lengths of the result.
Results packed_data_block(OnnxNode& n) {
  Builder& b = n.b;
  const Ints longest = n.integers("maxSequenceLengths");
  const int64_t batch = n.integer("callbackBatchSize");
  const size_t last = 3 * longest.size();
  check(n.input_count() == last + 2 && batch > 0 && n.input(last).rank() == 1, "has {} inputs for {} operands",
        n.input_count(), longest.size());
  Values operands;
  for (size_t i = 0; i < longest.size(); ++i)
    operands.push_back(unpacked(b, n.input(3 * i), {positions(n, 3 * i + 1), positions(n, 3 * i + 2)}, longest[i]));
  const Dim count = n.input(last).dim(0);
  b.require(divides(batch, count), "the sequences are a whole number of batches");
  const auto& callback = n.subgraph("callback");
  const Value all = run_rounds(b, {floor_div(count, batch)}, [&](const Dim& index, const Data&) {
                      Data arguments;
                      for (const Value operand : operands)
                        arguments.emplace_back(b.slice(operand, 0, index * batch, batch));
                      return Round{{}, tensors_in(callback(arguments))};
                    }).emitted.at(0);
  check(all.rank() > 2, "the callback gives no sequences");
  const Shape row = all.shape().from(3);
  const Value rows = b.reshape(all, Shape{count * all.dim(2)}.followed_by(row));
  const Value zeros = b.full(all.dtype(), Shape{n.integer("resultSize")}.followed_by(row), 0);
  return with_rows_copied(b, rows, b.mul(b.iota(count), all.dim(2)), zeros,
                          {positions(n, last), positions(n, last + 1)});
}

constexpr OnnxOp kOps[] = {
    {"ai.graphcore.Ctc", ctc_loss},
    {"ai.graphcore.CtcBeamSearchDecoder", ctc_beam_search},
    {"ai.graphcore.LSTM", lstm},
    {"ai.graphcore.SequenceSlice", sequence_slice},
    {"ai.graphcore.PackedDataBlock", packed_data_block},
};

}  // namespace

Family graphcore_sequence_ops() { return kOps; }

}  // namespace transom::onnx
