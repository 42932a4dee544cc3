// k-means of short vectors. Starting from one cluster, the widest is split until there are enough, and then Lloyd's
// algorithm settles them. Nothing is drawn, so the result is repeatable.

#include <algorithm>
#include <limits>
#include <tuple>

#include "support/error.h"
#include "support/parallel.h"
#include "tensor/cast.h"
#include "weights/methods.h"

namespace transom::compression {
namespace {

/// Rows of `length` numbers.
struct Vectors {
  int64_t length;
  std::vector<float> numbers;

  int64_t count() const { return std::ssize(numbers) / length; }
  const float* operator[](int64_t index) const { return &numbers[index * length]; }
  void add(const float* vector) { numbers.insert(numbers.end(), vector, vector + length); }

  int64_t nearest_to(const float* vector) const {
    std::pair<float, int64_t> best{std::numeric_limits<float>::infinity(), 0};
    for (int64_t index = 0; index < count(); ++index) {
      float distance = 0;
      for (int64_t k = 0; k < length; ++k)
        distance += (vector[k] - (*this)[index][k]) * (vector[k] - (*this)[index][k]);
      best = std::min(best, {distance, index});
    }
    return best.second;
  }
};

struct Cluster {
  Ints members;
  std::vector<float> mean;
  /// The coordinate in which it is widest, and the sum of squares there.
  int64_t widest = 0;
  double spread = 0;

  Cluster(const Vectors& points, Ints indices) : members(std::move(indices)), mean(points.length) {
    for (int64_t k = 0; k < points.length && !members.empty(); ++k) {
      double sum = 0;
      double squares = 0;
      for (const int64_t index : members) sum += points[index][k];
      mean[k] = static_cast<float>(sum / static_cast<double>(members.size()));
      for (const int64_t index : members) squares += (points[index][k] - mean[k]) * (points[index][k] - mean[k]);
      if (squares > spread) std::tie(spread, widest) = std::pair(squares, k);
    }
  }
};

Vectors centers_of(const Vectors& points, int64_t count) {
  constexpr int64_t kMostPointsPerCenter = 256;
  constexpr int kRounds = 12;
  Ints sample;
  for (int64_t i = 0; i < points.count(); i += (points.count() / (kMostPointsPerCenter * count)) | 1)
    sample.push_back(i);
  std::vector<Cluster> clusters{{points, sample}};
  while (std::ssize(clusters) < count) {
    Cluster& wide = *std::ranges::max_element(clusters, {}, &Cluster::spread);
    Ints halves[2];
    for (const int64_t index : wide.members)
      halves[points[index][wide.widest] > wide.mean[wide.widest] ? 1 : 0].push_back(index);
    wide = Cluster(points, halves[0]);
    clusters.emplace_back(points, halves[1]);
  }
  for (int round = 0;; ++round) {
    Vectors centers{points.length};
    for (const Cluster& cluster : clusters) centers.add(cluster.mean.data());
    if (round == kRounds) return centers;
    std::vector<Ints> members(count);
    for (const int64_t index : sample) members[centers.nearest_to(points[index])].push_back(index);
    for (int64_t i = 0; i < count; ++i) clusters[i] = Cluster(points, std::move(members[i]));
  }
}

}  // namespace

Outcome cluster_vectors(const Palettize& method, const Tensor& weight, int64_t axis, const Ints& counts) {
  const int64_t length = method.vector_length;
  const int bits = method.bits.value_or(8);
  if (weight.shape()[axis] / counts[axis] % length != 0)
    return Skipped{
        fmt::format("vectors of {} do not divide its {} channels", length, weight.shape()[axis] / counts[axis])};
  Ints shape = weight.shape();
  shape[axis] /= length;
  const int64_t inner = AxisSplit(shape, axis).inner;
  const Tensor wide = cast(weight, DType::f32);
  std::vector<Vectors> groups(element_count(counts), {length});
  std::vector<Ints> places(groups.size());
  for_each_block(shape, counts, [&](int64_t i, int64_t group) {
    places[group].push_back(i);
    for (int64_t k = 0; k < length; ++k)
      groups[group].numbers.push_back(wide.data<float>()[(i / inner * length + k) * inner + i % inner]);
  });
  Tensor indices(DType::u8, shape);
  auto* out = indices.mutable_data<uint8_t>();
  std::vector<float> entries;
  for (size_t group = 0; group < groups.size(); ++group) {
    const Vectors centers = centers_of(groups[group], int64_t{1} << bits);
    parallel_for(groups[group].count(), length << bits, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        out[places[group][i]] = static_cast<uint8_t>(centers.nearest_to(groups[group][i]));
    });
    entries.insert(entries.end(), centers.numbers.begin(), centers.numbers.end());
  }
  Ints table_shape = counts;
  table_shape.insert(table_shape.end(), {int64_t{1} << bits, length});
  return VectorPalettized{bits, indices, cast(tensor_from(DType::f32, table_shape, std::move(entries)), weight.dtype()),
                          axis};
}

}  // namespace transom::compression
