#include <algorithm>
#include <cmath>
#include <tuple>

#include "support/error.h"
#include "support/parallel.h"
#include "tensor/cast.h"
#include "weights/methods.h"

namespace transom::compression {
namespace {

using Floats = std::vector<float>;

/// Bounds the work of k-means. It is exact for a group with no more distinct values than this.
constexpr size_t kMostBins = 4096;

Floats distinct(Floats sorted) {
  sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
  return sorted;
}

/// k-means of sorted numbers. In one dimension clusters are intervals, so dynamic programming finds the best ones,
/// with no random start and no local minimum.
class Clustering {
 public:
  explicit Clustering(const Floats& sorted) {
    // Half of the bins limit how wide one is, for the outliers, and half how full, for the bulk.
    const bool exact = distinct(sorted).size() <= kMostBins;
    const double widest = exact ? 0 : (double{sorted.back()} - sorted.front()) * 2 / kMostBins;
    const size_t fullest = sorted.size() * 2 / kMostBins;
    Totals running;
    for (size_t i = 0, first = 0; i < sorted.size(); ++i) {
      running = {running.count + 1, running.sum + sorted[i]};
      const bool is_last = i + 1 == sorted.size();
      if (is_last ||
          (sorted[i + 1] != sorted[i] && (double{sorted[i + 1]} - sorted[first] > widest || i - first >= fullest))) {
        before_.push_back(running);
        first = i + 1;
      }
    }
  }

  std::vector<double> centers(int64_t count) {
    const int64_t bins = std::ssize(before_) - 1;
    count = std::min(count, bins);
    gains_.assign(bins + 1, 0);
    for (int64_t end = 1; end <= bins; ++end) gains_[end] = gain(0, end);
    starts_.assign(1, Ints(bins + 1, 0));
    for (int64_t earlier = 1; earlier < count; ++earlier) {
      earlier_gains_ = gains_;
      starts_.emplace_back(bins + 1, 0);
      add_cluster(earlier + 1, bins, earlier, bins - 1);
    }
    std::vector<double> means(count);
    for (int64_t cluster = count - 1, end = bins; cluster >= 0; end = starts_[cluster--][end]) {
      const Totals held = between(starts_[cluster][end], end);
      means[cluster] = held.sum / held.count;
    }
    return means;
  }

 private:
  struct Totals {
    double count = 0;
    double sum = 0;
  };

  Totals between(int64_t start, int64_t end) const {
    return {before_[end].count - before_[start].count, before_[end].sum - before_[start].sum};
  }

  /// How much the squared error falls if these bins are replaced by their mean, and not by zero.
  double gain(int64_t start, int64_t end) const {
    const Totals held = between(start, end);
    return held.sum * held.sum / held.count;
  }

  /// Finds the best start of a last cluster for each end in a range. It never falls as the end grows.
  void add_cluster(int64_t first_end, int64_t last_end, int64_t first_start, int64_t last_start) {
    if (first_end > last_end) return;
    const int64_t end = (first_end + last_end) / 2;
    int64_t best = first_start;
    gains_[end] = -1;
    for (int64_t start = first_start; start <= std::min(last_start, end - 1); ++start) {
      const double total = earlier_gains_[start] + gain(start, end);
      if (total > gains_[end]) std::tie(gains_[end], best) = std::pair(total, start);
    }
    starts_.back()[end] = best;
    add_cluster(first_end, end - 1, first_start, best);
    add_cluster(end + 1, last_end, best, last_start);
  }

  /// The totals of the bins before each one.
  std::vector<Totals> before_{Totals()};
  /// By end: the best gain with the clusters so far, and with one fewer.
  std::vector<double> gains_;
  std::vector<double> earlier_gains_;
  /// By cluster and end.
  std::vector<Ints> starts_;
};

/// Ascending, and exact in `dtype`. It may have fewer entries than the indices could tell apart.
Floats table_for(const Palettize& method, Floats values, DType dtype) {
  if (values.empty()) return {0};
  std::ranges::sort(values);
  if (!method.bits) return distinct(std::move(values));
  const int64_t count = int64_t{1} << *method.bits;
  if (Floats all = distinct(values); method.mode == Palettize::Mode::kmeans && std::ssize(all) <= count) return all;
  std::vector<double> entries;
  if (method.mode == Palettize::Mode::kmeans) {
    entries = Clustering(values).centers(count);
  } else {
    const double step = (double{values.back()} - values.front()) / static_cast<double>(count - 1);
    for (int64_t i = 0; i < count; ++i) entries.push_back(values.front() + static_cast<double>(i) * step);
  }
  const Ints shape{std::ssize(entries)};
  const Tensor rounded = cast(tensor_of(dtype, shape, std::move(entries)), DType::f32);
  return {rounded.data<float>(), rounded.data<float>() + rounded.size()};
}

uint8_t nearest(const Floats& table, float value) {
  auto above = std::ranges::lower_bound(table, value);
  if (above == table.end() || (above != table.begin() && value - above[-1] <= *above - value)) --above;
  return static_cast<uint8_t>(above - table.begin());
}

Outcome with_channel_scales(Palettize method, const Tensor& weight, ChannelAxes axes, const Tensor* mask) {
  Ints counts(weight.rank(), 1);
  counts[axes.output] = weight.shape()[axes.output];
  std::vector<double> values = to_doubles(weight);
  std::vector<double> peaks(element_count(counts));
  for_each_block(weight.shape(), counts,
                 [&](int64_t i, int64_t channel) { peaks[channel] = std::max(peaks[channel], std::abs(values[i])); });
  std::ranges::replace(peaks, 0, 1);
  for_each_block(weight.shape(), counts, [&](int64_t i, int64_t channel) { values[i] /= peaks[channel]; });
  method.scales_channels = false;
  Outcome outcome = apply(method, tensor_of(weight.dtype(), weight.shape(), std::move(values)), axes, mask);
  std::visit(
      [&](auto& form) {
        if constexpr (requires { form.scales; }) form.scales = tensor_of(weight.dtype(), counts, peaks);
      },
      outcome);
  return outcome;
}

}  // namespace

Outcome apply(const Palettize& method, const Tensor& weight, ChannelAxes axes, const Tensor* mask) {
  if (method.scales_channels) return with_channel_scales(method, weight, axes, mask);
  const Ints& shape = weight.shape();
  Ints counts(shape.size(), 1);
  const int64_t given = method.axis.value_or(axes.output);
  const int64_t axis = given < 0 ? given + weight.rank() : given;
  check(axis >= 0 && axis < weight.rank(), "[{}] has no axis {}", join(shape), given);
  if (method.group_size > 0) {
    if (shape[axis] % method.group_size != 0)
      return Skipped{fmt::format("groups of {} do not divide its {} channels", method.group_size, shape[axis])};
    counts[axis] = shape[axis] / method.group_size;
  }
  if (method.vector_length > 1) return cluster_vectors(method, weight, axis, counts);
  const Tensor wide = cast(weight, DType::f32);
  const auto* values = wide.data<float>();
  std::vector<Floats> tables(element_count(counts));
  for_each_block(shape, counts, [&](int64_t i, int64_t group) {
    if (mask == nullptr || mask->data<uint8_t>()[i] != 0) tables[group].push_back(values[i]);
  });
  parallel_for(std::ssize(tables), 100 * std::ssize(tables[0]), [&](int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group)
      tables[group] = table_for(method, std::move(tables[group]), weight.dtype());
  });

  const size_t longest = std::ranges::max_element(tables, {}, &Floats::size)->size();
  const int* fewest = std::ranges::find_if(kIndexWidths, [&](int bits) { return longest <= size_t{1} << bits; });
  if (fewest == std::end(kIndexWidths)) return Skipped{"it has more than 256 distinct values"};
  const int bits = method.bits.value_or(*fewest);

  Tensor indices(DType::u8, shape);
  auto* out = indices.mutable_data<uint8_t>();
  for_each_block(shape, counts, [&](int64_t i, int64_t group) { out[i] = nearest(tables[group], values[i]); });
  Floats entries;
  for (Floats& table : tables) {
    table.resize(size_t{1} << bits);
    entries.insert(entries.end(), table.begin(), table.end());
  }
  counts.push_back(int64_t{1} << bits);
  return Palettized{bits, indices, cast(tensor_from(DType::f32, counts, std::move(entries)), weight.dtype())};
}

}  // namespace transom::compression
