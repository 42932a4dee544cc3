#include "verify/measure.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/cast.h"

namespace transom {
namespace {

constexpr double kSingleTolerance = 1e-3;
constexpr double kHalfTolerance = 3e-2;
/// Keeps a result that is nothing but rounding noise from being judged against itself.
constexpr double kNoiseScale = 1e-4;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool has_half(const Graph& graph) {
  bool found = false;
  for_each_node(graph.body(), [&](const Node& node) {
    for (const Type& type : node.types) found = found || (is_float(type.dtype) && byte_width(type.dtype) == 2);
  });
  return found;
}

/// The largest magnitude, or the root mean square, of the numbers added.
class Norm {
 public:
  void add(double value) {
    largest_ = std::max(largest_, std::abs(value));
    squares_ += value * value;
    ++count_;
  }
  double value(bool mean) const { return mean && count_ > 0 ? std::sqrt(squares_ / count_) : largest_; }

 private:
  double largest_ = 0;
  double squares_ = 0;
  double count_ = 0;
};

}  // namespace

Measure::Measure(const Graph& source, const Graph& converted) : half_(has_half(source) || has_half(converted)) {}

double Measure::tolerance() const { return half_ ? kHalfTolerance : kSingleTolerance; }

double Measure::scale(std::span<const double> expected) const {
  Norm norm;
  for (const double value : expected) {
    if (std::isfinite(value)) norm.add(value);
  }
  return norm.value(half_);
}

double Measure::error(std::span<const double> expected, std::span<const double> actual, bool exact,
                      double least_scale) const {
  Norm distance;
  double differing = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const bool same = expected[i] == actual[i] || (std::isnan(expected[i]) && std::isnan(actual[i]));
    if (!same && !std::isfinite(expected[i] - actual[i])) return kInfinity;
    distance.add(same ? 0 : expected[i] - actual[i]);
    differing += same ? 0 : 1;
  }
  if (differing == 0) return 0;
  // Half precision can tip a close decision, such as an argmax, so there a small share may differ.
  if (exact) return half_ ? differing / static_cast<double>(expected.size()) : kInfinity;
  return distance.value(half_) / std::max(scale(expected) + kNoiseScale, least_scale);
}

std::vector<double> numbers_of(const Tensor& tensor) {
  return to_doubles(is_complex(tensor.dtype()) ? as_real_pairs(tensor) : tensor);
}

}  // namespace transom
