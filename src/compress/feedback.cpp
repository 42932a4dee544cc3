// A row w that is stored as q costs (w - q) H (w - q)ᵀ, where H is the mean outer product of the layer's inputs. With
// H = U D Uᵀ for an upper triangular U, that is a sum with one term for each column:
//
//     D[k] (w[k] + sum over j < k of U[j, k] (w[j] - q[j]) - q[k])²
//
// So each column in turn is best rounded after taking on shares of the earlier errors. This is what GPTQ computes, from
// one factorization and without an inverse.

#include "compress/feedback.h"

#include <algorithm>

#include "compress/matrices.h"
#include "ir/builder.h"

namespace transom::compression {
namespace {

/// The loudest go first, while there are most columns left to make up for them.
Ints loudest_first(const std::vector<float>& loudness, int64_t block) {
  std::vector<float> peaks(loudness.size() / block);
  for (size_t k = 0; k < loudness.size(); ++k) peaks[k / block] = std::max(peaks[k / block], loudness[k]);
  Ints order = axis_range(0, std::ssize(loudness));
  std::ranges::stable_sort(order, std::greater(),
                           [&](int64_t k) { return std::tuple(peaks[k / block], -(k / block), loudness[k]); });
  return order;
}

float median_of(std::vector<float> values) {
  std::erase(values, 0.0F);
  if (values.empty()) return 1;
  std::ranges::nth_element(values, values.begin() + std::ssize(values) / 2);
  return values[values.size() / 2];
}

}  // namespace

Feedback::Feedback(const InputMoments* moments, int64_t columns, int64_t block, double damping)
    : order(axis_range(0, columns)), costs(columns, 1), plain_costs(costs) {
  if (moments == nullptr) return;
  const auto moment = [&](int64_t i, int64_t j) { return moments->gram[std::max(i, j) * columns + std::min(i, j)]; };
  std::vector<float> loudness(columns);
  for (int64_t k = 0; k < columns; ++k) loudness[k] = moment(k, k);
  order = loudest_first(loudness, block);
  // A few channels of a language model are thousands of times louder than the others, so the mean is no measure.
  const float usual = median_of(loudness);

  // Cholesky's factor is lower triangular, which is U for the reverse order.
  std::vector<float> factor(columns * columns);
  const auto reversed = [&](int64_t k) { return columns - 1 - k; };
  for (;; damping *= 4) {
    for (int64_t i = 0; i < columns; ++i) {
      const int64_t column = order[reversed(i)];
      for (int64_t j = 0; j < i; ++j) factor[i * columns + j] = moment(column, order[reversed(j)]) / usual;
      plain_costs[reversed(i)] = factor[i * columns + i] =
          loudness[column] / usual + static_cast<float>(damping) * (1 + loudness[column] / usual / 64);
    }
    if (factor_cholesky(factor, columns)) break;
    check(damping < 1e6, "the statistics of a layer's inputs are not finite");
  }
  shares.resize(columns * columns);
  constexpr int64_t kTile = 32;
  for (int64_t first = 0; first < columns; first += kTile) {
    for (int64_t j = 0; j < std::min(first + kTile, columns); ++j) {
      for (int64_t k = std::max(first, j); k < std::min(first + kTile, columns); ++k)
        shares[k * columns + j] = factor[reversed(j) * columns + reversed(k)];
    }
  }
  for (int64_t k = 0; k < columns; ++k) {
    const float pivot = shares[k * columns + k];
    costs[k] = pivot * pivot;
    for (int64_t j = 0; j < k; ++j) shares[k * columns + j] /= pivot;
  }
}

}  // namespace transom::compression
