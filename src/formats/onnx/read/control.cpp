// Branches and loops.

#include <algorithm>

#include "formats/onnx/read/rounds.h"
#include "formats/onnx/read/table.h"
#include "shape/bindings.h"
#include "support/text.h"

namespace transom::onnx {
namespace {

/// Exporters write a loop without a limit as one with a huge limit.
constexpr int64_t kNoLimit = std::numeric_limits<int32_t>::max();

/// Calls `visit` on each tensor in the data, and returns how they are arranged.
std::string visit_tensors(Data& data, FunctionRef<void(Value&)> visit) {
  std::string arrangement;
  for (Datum& datum : data) {
    auto* sequence = std::get_if<Sequence>(&datum);
    if (std::holds_alternative<Absent>(datum)) {
      arrangement += " nothing";
    } else if (sequence == nullptr) {
      tensor_in(datum);
      visit(std::get<Value>(datum));
      arrangement += " tensor";
    } else if (sequence->rows) {
      visit(sequence->rows);
      arrangement += " sequence";
    } else {
      std::ranges::for_each(sequence->items, visit);
      arrangement += fmt::format(" {}{} items", sequence->continued ? "another " : "", sequence->items.size());
    }
  }
  return arrangement;
}

/// One side of a branch, built in a region of its own.
struct Side {
  Data data;
  std::string arrangement;
  const Region* region = nullptr;
  /// If its ops do not fit their operands. It is then only wrong to take it.
  std::exception_ptr fault;
};

Side build_side(OnnxNode& n, FunctionRef<Data()> run) {
  Side side;
  const size_t guesses = n.model.guesses.open.size();
  try {
    side.region = n.b.region({}, [&](const Values&) {
      Values tensors;
      side.data = run();
      side.arrangement = visit_tensors(side.data, [&](Value& tensor) { tensors.push_back(tensor); });
      return tensors;
    });
  } catch (const TypeError&) {
    if (n.model.guesses.open.size() > guesses) throw;  // A guess may be to blame.
    side.fault = std::current_exception();
  }
  return side;
}

bool are_alike(const Side& first, const Side& second) {
  const auto have_one_form = [](Value x, Value y) { return x.dtype() == y.dtype() && x.rank() == y.rank(); };
  return first.arrangement == second.arrangement &&
         std::ranges::equal(first.region->results, second.region->results, have_one_form);
}

bool holds_at_ordinary_sizes(const Condition& condition) {
  constexpr int64_t kOrdinarySize = 64;
  Bindings sizes;
  for (const Dim& symbol : condition.difference().symbols())
    sizes.bind(symbol, std::clamp(kOrdinarySize, symbol.range().lowest, symbol.range().highest));
  return sizes.evaluate(condition) == Truth::yes;
}

Results branch(OnnxNode& n) {
  const Value condition = n.b.reshape(n.input(0), {});
  const auto& when_true = n.subgraph("then_branch");
  const auto& when_false = n.subgraph("else_branch");
  const auto run = [&](bool taken) { return taken ? when_true({}) : when_false({}); };
  if (const std::optional<double> fixed = scalar_of(condition)) return run(*fixed != 0);
  Side first = build_side(n, [&] { return run(true); });
  const Side second = build_side(n, [&] { return run(false); });
  if (first.fault && second.fault) std::rethrow_exception(first.fault);
  if (!first.fault && !second.fault && are_alike(first, second)) {
    const Values results = n.b.if_else(condition, *first.region, *second.region);
    auto next = results.begin();
    visit_tensors(first.data, [&](Value& tensor) { tensor = *next++; });
    return first.data;
  }

  // Only one side can be kept, and a guard says that it is taken.
  const std::optional<SizeValues> known = n.sizes.elements(condition);
  bool taken = !first.fault;
  if (!first.fault && !second.fault) {
    check(known.has_value(),
          "one branch gives{} ({}), and the other{} ({}); fix the input that chooses between them, with --fix or "
          "fixed_inputs",
          first.arrangement, join(types_of(first.region->results)), second.arrangement,
          join(types_of(second.region->results)));
    const bool is_reversed = n.model.guesses.reversed.contains(n.place);
    if (!is_reversed) n.model.guesses.open.push_back(n.place);
    taken = holds_at_ordinary_sizes(known->at(0).truth()) != is_reversed;
  }
  const Condition claim =
      known ? known->at(0).truth() : equal(n.b.to_sizes(n.b.cast(condition, DType::i64), {0, 1})[0], 1);
  n.b.require(taken ? claim : negation(claim), "the inputs take the one side of a branch that fits them");
  return run(taken);
}

Data joined(Data carried, const Values& emitted) {
  carried.insert(carried.end(), emitted.begin(), emitted.end());
  return carried;
}

/// Takes a body's results from `first` on apart into `count` carried values and the emitted ones.
Round as_round(const Data& results, size_t first, size_t count) {
  check(results.size() >= first + count, "the body gives {} results, and needs {}", results.size(), first + count);
  const auto carried = results.begin() + static_cast<std::ptrdiff_t>(first);
  const auto emitted = carried + static_cast<std::ptrdiff_t>(count);
  return {{carried, emitted}, tensors_in({emitted, results.end()})};
}

Results loop(OnnxNode& n) {
  Builder& b = n.b;
  LoopStart start{.carried = n.data_from(2), .begins = n.optional_input(1)};
  if (n.optional_input(0)) start.limit = n.input_size(0);
  if (start.begins && start.limit && start.limit->range().lowest >= kNoLimit) start.limit.reset();
  const auto& body = n.subgraph("body");
  const Round whole = run_rounds(b, start, [&](const Dim& index, const Data& carried) {
    Data arguments{b.scalar(DType::i64, index), b.scalar(DType::boolean, 1)};
    arguments.insert(arguments.end(), carried.begin(), carried.end());
    const Data results = body(arguments);
    Round round = as_round(results, 1, carried.size());
    // Without a condition to begin with, the body's is ignored.
    if (start.begins) round.goes_on = tensor_in(results[0]);
    return round;
  });
  return joined(whole.carried, whole.emitted);
}

/// How a list of scanned tensors is laid out.
struct ScanAxes {
  Ints axes;
  Ints backward;

  int64_t axis(size_t index) const { return axes.empty() ? 0 : entry(axes, index); }
  Value directed(Builder& b, Value rows, size_t index) const {
    return !backward.empty() && entry(backward, index) != 0 ? b.flip(rows, {0}) : rows;
  }
  static int64_t entry(const Ints& list, size_t index) {
    check(index < list.size(), "a list of axes or directions is too short");
    return list[index];
  }
};

/// With `keeps_axes`, the body gets slices with an axis of one element, and what it emits is concatenated.
Values scan_tensors(OnnxNode& n, const Values& operands, const ScanAxes& in, const ScanAxes& out,
                    bool keeps_axes = false) {
  Builder& b = n.b;
  const int64_t count = n.integer("num_scan_inputs");
  check(count > 0 && count <= std::ssize(operands), "cannot scan {} of {} inputs", count, operands.size());
  const Data state(operands.begin(), operands.end() - count);
  Values sources;
  for (int64_t i = 0; i < count; ++i) {
    sources.push_back(in.directed(b, b.move_axis(operands[state.size() + i], in.axis(i), 0), i));
    b.unify(sources[0].dim(0), sources.back().dim(0));
  }
  const auto& body = n.subgraph("body");
  const Round whole = run_rounds(b, {sources[0].dim(0), state}, [&](const Dim& index, const Data& carried) {
    Data arguments = carried;
    for (size_t i = 0; i < sources.size(); ++i) {
      const Value row = b.pick(sources[i], 0, index);
      arguments.emplace_back(keeps_axes ? b.insert_axes(row, {in.axis(i)}) : row);
    }
    return as_round(body(arguments), 0, carried.size());
  });
  Values results = tensors_in(whole.carried);
  for (size_t i = 0; i < whole.emitted.size(); ++i) {
    const int64_t axis = wrap_axis(out.axis(i), whole.emitted[i].rank() - (keeps_axes ? 1 : 0));
    const Value all = b.move_axis(out.directed(b, whole.emitted[i], i), 0, axis);
    results.push_back(keeps_axes ? b.reshape(all, all.shape().spliced(axis, 2, {all.dim(axis) * all.dim(axis + 1)}))
                                 : all);
  }
  return results;
}

/// In opset 8, every input and output has a batch axis in front.
Values scan_batch(OnnxNode& n) {
  check(!n.optional_input(0), "sequence_lens is not supported");
  const Values operands = tensors_in(n.data_from(1));
  const ScanAxes in{{}, n.integers("directions", {})};
  check(!operands.empty() && operands[0].rank() > 0, "needs a batch");
  const auto round = [&](const Dim& index, const Data&) {
    Values example;
    for (const Value operand : operands) example.push_back(n.b.pick(operand, 0, index));
    return Round{{}, scan_tensors(n, example, in, {})};
  };
  return run_rounds(n.b, {operands[0].dim(0)}, round).emitted;
}

template <bool kKeepsAxes>
Results scan(OnnxNode& n) {
  if (n.opset() < 9 && !kKeepsAxes) return scan_batch(n);
  return scan_tensors(n, n.inputs(), {n.integers("scan_input_axes", {}), n.integers("scan_input_directions", {})},
                      {n.integers("scan_output_axes", {}), n.integers("scan_output_directions", {})}, kKeepsAxes);
}

constexpr OnnxOp kOps[] = {
    {"If", branch},
    {"Loop", loop},
    {"Scan", scan<false>},
    {"ai.graphcore.Scan", scan<true>},
};

}  // namespace

Family control_ops() { return kOps; }

}  // namespace transom::onnx
