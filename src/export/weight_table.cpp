#include "export/weight_table.h"

#include <algorithm>

#include "support/hash.h"
#include "tensor/deferred.h"

namespace transom {
namespace {

constexpr int64_t kHashedElements = 64;
constexpr int64_t kComparedAtOnce = 1 << 18;

/// Both have the same type and length.
bool have_equal_elements(const Tensor& a, const Tensor& b) {
  const Derivation first = derivation_of(a);
  const Derivation second = derivation_of(b);
  if (first.origin == second.origin && first.stored_dtype == second.stored_dtype &&
      first.transposed_rows == second.transposed_rows && first.steps == second.steps)
    return true;
  const int64_t step = std::max({kComparedAtOnce, grain_of(a), grain_of(b)});
  for (int64_t begin = 0; begin < a.size(); begin += step) {
    const int64_t count = std::min(step, a.size() - begin);
    if (bytes_of(elements_of(a, begin, count)) != bytes_of(elements_of(b, begin, count))) return false;
  }
  return true;
}

}  // namespace

size_t WeightTable::add(const Tensor& weight) {
  const Tensor start = elements_of(weight, 0, std::min(weight.size(), kHashedElements));
  const size_t hash = hash_combine(std::hash<std::string_view>()(bytes_of(start)), weight.byte_size());
  const auto [first, end] = positions_.equal_range(hash);
  for (auto entry = first; entry != end; ++entry) {
    const Tensor& known = tensors_[entry->second];
    if (known.dtype() == weight.dtype() && known.size() == weight.size() && have_equal_elements(known, weight))
      return entry->second;
  }
  tensors_.push_back(weight);
  return positions_.emplace(hash, tensors_.size() - 1)->second;
}

}  // namespace transom
