// Branches and loops.

#include <algorithm>

#include "formats/onnx/read/rounds.h"
#include "formats/onnx/read/table.h"
#include "shape/bindings.h"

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

Data both_branches(Builder& b, Value condition, FunctionRef<Data(bool)> run) {
  Data data;
  std::string arrangements[2];
  const auto tensors_of = [&](bool taken) {
    Values tensors;
    data = run(taken);
    arrangements[taken ? 0 : 1] = visit_tensors(data, [&](Value& tensor) { tensors.push_back(tensor); });
    check(taken || arrangements[0] == arrangements[1], "one branch gives{}, and the other{}", arrangements[0],
          arrangements[1]);
    return tensors;
  };
  const Values results = b.if_else(
      condition, [&] { return tensors_of(true); }, [&] { return tensors_of(false); });
  auto next = results.begin();
  visit_tensors(data, [&](Value& tensor) { tensor = *next++; });
  return data;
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
  try {
    return both_branches(n.b, condition, run);
  } catch (const Error&) {
    // PyTorch's squeeze of a flexible axis is a branch between two ranks. Keeping to one is a guard on the size.
    const std::optional<SizeValues> known = n.sizes.elements(condition);
    if (!known) throw;
    const Condition claim = known->at(0).truth();
    const bool taken = holds_at_ordinary_sizes(claim);
    n.b.require(taken ? claim : negation(claim), "the same branch is taken at all sizes");
    return run(taken);
  }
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

Values scan_tensors(OnnxNode& n, const Values& operands, const ScanAxes& in, const ScanAxes& out) {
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
    for (const Value rows : sources) arguments.emplace_back(b.pick(rows, 0, index));
    return as_round(body(arguments), 0, carried.size());
  });
  Values results = tensors_in(whole.carried);
  for (size_t i = 0; i < whole.emitted.size(); ++i)
    results.push_back(b.move_axis(out.directed(b, whole.emitted[i], i), 0, out.axis(i)));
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

Results scan(OnnxNode& n) {
  if (n.opset() < 9) return scan_batch(n);
  return scan_tensors(n, n.inputs(), {n.integers("scan_input_axes", {}), n.integers("scan_input_directions", {})},
                      {n.integers("scan_output_axes", {}), n.integers("scan_output_directions", {})});
}

constexpr OnnxOp kOps[] = {
    {"If", branch},
    {"Loop", loop},
    {"Scan", scan},
};

}  // namespace

Family control_ops() { return kOps; }

}  // namespace transom::onnx
