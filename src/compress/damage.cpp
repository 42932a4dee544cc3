#include "compress/damage.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/ops/ops.h"
#include "runtime/executor.h"
#include "support/parallel.h"
#include "verify/measure.h"
#include "verify/verifier.h"

namespace transom::compression {
namespace {

constexpr double kUsualRelativeLimit = 0.2;
constexpr double kUsualDivergenceLimit = 0.25;

/// The op that gives a value, behind what only moves, scales, caps or shifts it.
const Node& origin_of(Value x) {
  while (true) {
    const Node& node = x.node();
    // The check of a file's guards multiplies its first output by a computed one.
    const bool has_constant =
        node.op.as<Binary>() != nullptr && (constant_of(node.inputs[1]) != nullptr || node.inputs[1].rank() == 0);
    const bool moves = node.op.as<Reshape>() || node.op.as<Transpose>() || node.op.as<Slice>() ||
                       node.op.as<Concat>() || node.op.as<Cast>();
    if (!has_constant && !moves && node.op != Unary{UnaryFn::tanh}) return node;
    x = node.inputs[0];
  }
}

bool is_cache(const Program& program, size_t position) {
  const Signature& signature = program.signature;
  const bool has_logits = std::ranges::count(signature.outputs, "logits") > 0;
  return position + signature.state_count >= signature.outputs.size() ||
         (has_logits && signature.outputs[position].starts_with("present"));
}

/// The logarithms of a row's probabilities.
std::vector<float> log_probabilities(std::span<const float> row, bool are_probabilities) {
  constexpr float kLeast = 1e-7F;
  std::vector<float> logs(row.begin(), row.end());
  for (float& x : logs) x = are_probabilities ? std::log(std::max(x, kLeast)) : std::max(x, -1e4F);
  const float top = std::ranges::max(logs);
  double total = 0;
  for (const float x : logs) total += std::exp(x - top);
  for (float& x : logs) x = x - top - static_cast<float>(std::log(total));
  return logs;
}

/// Over the rows: the sum of the divergences, and the number that agree on the best element.
std::pair<double, double> compare_rows(const Tensor& expected, const Tensor& actual, bool are_probabilities) {
  const int64_t length = expected.shape().back();
  std::vector<double> divergences(expected.size() / length);
  std::vector<double> agreements(divergences.size());
  parallel_for(std::ssize(divergences), 50 * length, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const std::vector<float> p =
          log_probabilities(span_of(expected).subspan(row * length, length), are_probabilities);
      const std::vector<float> q = log_probabilities(span_of(actual).subspan(row * length, length), are_probabilities);
      for (int64_t i = 0; i < length; ++i) divergences[row] += std::exp(p[i]) * (p[i] - q[i]);
      agreements[row] = p[std::ranges::max_element(q) - q.begin()] == std::ranges::max(p) ? 1 : 0;
    }
  });
  const double sum = std::reduce(divergences.begin(), divergences.end());
  return {std::isnan(sum) ? std::numeric_limits<double>::infinity() : std::max(sum, 0.0),
          std::reduce(agreements.begin(), agreements.end())};
}

}  // namespace

/// The divergence of small numbers is small whatever they are, so only what surely is a distribution is judged by it.
DamageMeter::Kind DamageMeter::kind_of(const Program& program, size_t position) {
  const Value output = program.graph.outputs()[position];
  const int64_t length = output.rank() > 0 && output.rank() <= 3 ? output.dim(-1).constant().value_or(0) : 0;
  if (!is_float(output.dtype()) || length < 2) return Kind::numbers;
  const Node& origin = origin_of(output);
  if (origin.op == Softmax{origin.types[0].rank() - 1} && origin.result().dim(-1) == length) {
    const bool is_plain = &origin == &output.node() ||
                          (output.produced_by<Cast>() != nullptr && &output.node().inputs[0].node() == &origin);
    return is_plain ? Kind::probabilities : Kind::numbers;
  }
  if (!origin.op.as<Linear>() && !origin.op.as<MatMul>() && !origin.op.as<Conv>()) return Kind::numbers;
  const bool spans_vocabulary = any_node(program.graph, [&](const Node& node) {
    return node.op == Gather{0} && constant_of(node.inputs[0]) != nullptr && node.inputs[0].rank() == 2 &&
           node.inputs[0].dim(0) == length && node.inputs[0].dim(1) != length;
  });
  return spans_vocabulary || program.signature.outputs[position].ends_with("logits") ? Kind::logits : Kind::scores;
}

DamageMeter::DamageMeter(const Program& original, std::vector<Tensors> samples, std::optional<double> max_error)
    : samples_(std::move(samples)) {
  const Signature& signature = original.signature;
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    if (is_cache(original, i) ||
        (signature.classes && signature.classes->label_output == i && signature.classes->scores_output))
      continue;
    const Kind kind = kind_of(original, i);
    const bool is_distribution = kind == Kind::logits || kind == Kind::probabilities;
    const double limit = max_error.value_or(is_distribution ? kUsualDivergenceLimit : kUsualRelativeLimit);
    outputs_.push_back(
        {i,
         kind,
         is_joined_from_parts(original.graph.outputs()[i]),
         {.name = signature.outputs[i], .error = 0, .is_distribution = is_distribution, .limit = limit}});
  }
  const Executor executor(original.graph, signature.inputs);
  for (const Tensors& sample : samples_) {
    const Tensors results = executor.run(sample);
    expected_.emplace_back();
    for (const Output& output : outputs_) expected_.back().push_back(results[output.position]);
  }
}

std::vector<Deviation::Output> DamageMeter::measure(const Graph& changed) const {
  struct Sums {
    double squares = 0;
    double divergence = 0;
    double agreement = 0;
    double rows = 0;
  };
  std::vector<Sums> sums(outputs_.size());
  const Executor executor(changed);
  for (size_t sample = 0; sample < samples_.size(); ++sample) {
    const Tensors results = executor.run(conformed(samples_[sample], changed));
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Tensor& expected = expected_[sample][i];
      const Tensor& actual = results[outputs_[i].position];
      // A result of another size, as a detector may give, counts as wholly wrong.
      const bool is_comparable = expected.shape() == actual.shape();
      const double error =
          is_comparable
              ? transom::measure(expected, actual, {.is_half = true, .is_joined = outputs_[i].is_joined}).overall
              : 1;
      sums[i].squares += error * error;
      if (outputs_[i].kind == Kind::numbers) continue;
      const int64_t rows = expected.size() / expected.shape().back();
      const auto [divergence, agreement] = is_comparable ? compare_rows(numbers_of(expected), numbers_of(actual),
                                                                        outputs_[i].kind == Kind::probabilities)
                                                         : std::pair(static_cast<double>(rows), 0.0);
      sums[i] = {sums[i].squares, sums[i].divergence + divergence, sums[i].agreement + agreement,
                 sums[i].rows + static_cast<double>(rows)};
    }
  }
  std::vector<Deviation::Output> measured;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    Deviation::Output& output = measured.emplace_back(outputs_[i].blank);
    output.error = std::sqrt(sums[i].squares / static_cast<double>(samples_.size()));
    if (sums[i].rows > 0)
      std::tie(output.divergence, output.agreement) =
          std::pair(sums[i].divergence / sums[i].rows, sums[i].agreement / sums[i].rows);
  }
  return measured;
}

double share_of_limit(const Deviation::Output& output) {
  const double share = output.judged_error() / output.limit.value_or(1);
  return output.is_distribution ? share : share * share;
}

}  // namespace transom::compression
