#include "engine/view.h"

#include <algorithm>

namespace transom::engine {
namespace {

using Factors = std::vector<Factor>;

constexpr int64_t kUsualRank = 4;

/// The positions of the factors, in the order of the tensor's own shape.
Ints logical_order(const Factors& factors) {
  Ints order = axis_range(0, std::ssize(factors));
  std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(factors[i].axis, factors[i].digit); });
  return order;
}

Ints inverse(const Ints& perm) {
  Ints back(perm.size());
  for (size_t i = 0; i < perm.size(); ++i) back[perm[i]] = static_cast<int64_t>(i);
  return back;
}

/// Joins the factors that follow each other in both orders. Their digits count through the whole tensor.
Factors coalesced(const Factors& factors, bool across_slots) {
  const Ints places = inverse(logical_order(factors));
  Factors runs;
  for (size_t i = 0; i < factors.size(); ++i) {
    if (i > 0 && places[i] == places[i - 1] + 1 && (across_slots || factors[i].slot == factors[i - 1].slot)) {
      runs.back().size = runs.back().size * factors[i].size;
    } else {
      runs.push_back({.size = factors[i].size, .digit = places[i], .slot = factors[i].slot});
    }
  }
  return runs;
}

/// Cuts the runs where the axes of `shape` end. Nothing if one would have to be cut unevenly.
std::optional<Factors> dealt_to_axes(const Factors& runs, const Shape& shape) {
  std::vector<Factors> pieces(runs.size());
  int64_t axis = -1;
  Dim missing = 1;
  int64_t digit = 0;
  for (const int64_t run : logical_order(runs)) {
    for (Dim left = runs[run].size; left != 1;) {
      while (missing == 1 && axis + 1 < shape.rank()) missing = shape[++axis];
      const Dim size = exact_quotient(missing, left) ? left : missing;
      const std::optional<Dim> rest = exact_quotient(left, size);
      if (!rest || size == 1) return std::nullopt;
      pieces[run].push_back({size, axis, digit++, runs[run].slot});
      std::tie(left, missing) = std::pair(*rest, exact_quotient(missing, size).value_or(1));
    }
  }
  Factors all;
  for (const Factors& cut : pieces) all.insert(all.end(), cut.begin(), cut.end());
  return all;
}

/// A permutation of `from` that has the axes `moved` in that order, and gives `wanted` if it can.
Ints with_unit_axes(const Ints& moved, const Shape& from, const Shape& wanted) {
  Ints units = axis_range(0, from.rank());
  std::erase_if(units, [&](int64_t axis) { return from[axis] != 1; });
  Ints perm;
  auto next = moved.begin();
  auto unit = units.begin();
  for (int64_t place = 0; place < from.rank(); ++place) {
    const bool wants_unit = place < wanted.rank() && wanted[place] == 1;
    perm.push_back(next == moved.end() || (wants_unit && unit != units.end()) ? *unit++ : *next++);
  }
  return perm;
}

}  // namespace

Layout Layout::of(const Shape& shape, const Ints& slots, int64_t slot_count) {
  Layout layout{shape, {}, slot_count};
  for (int64_t axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != 1) layout.factors.push_back({shape[axis], axis, 0, slots[axis]});
  }
  std::ranges::stable_sort(layout.factors, {}, &Factor::slot);
  return layout;
}

Shape Layout::stored_shape() const {
  Shape stored = Shape::filled(slot_count, 1);
  for (const Factor& factor : factors) stored[factor.slot] = stored[factor.slot] * factor.size;
  return stored;
}

Ints Layout::slots_of(int64_t axis) const {
  Ints slots;
  for (const Factor& factor : factors) {
    if (factor.axis == axis && std::ranges::count(slots, factor.slot) == 0) slots.push_back(factor.slot);
  }
  return slots;
}

bool Layout::holds_exactly(int64_t slot, int64_t first, int64_t end) const {
  Factors held;
  for (const Factor& factor : factors) {
    if ((factor.slot == slot) != (factor.axis >= first && factor.axis < end)) return false;
    if (factor.slot == slot) held.push_back(factor);
  }
  return std::ranges::is_sorted(logical_order(held));
}

std::optional<Layout> Layout::joined(int64_t axis) const {
  Layout result{shape, {}, slot_count};
  bool is_seen = false;
  for (const Factor& factor : factors) {
    if (factor.axis != axis || !std::exchange(is_seen, true)) {
      result.factors.push_back(factor);
      continue;
    }
    Factor& last = result.factors.back();
    if (last.axis != axis || last.digit > factor.digit) return std::nullopt;
    last = {last.size * factor.size, axis, factor.digit, factor.slot};
  }
  return result;
}

Layout Layout::resized(const Shape& other) const {
  Layout result{other, factors, slot_count};
  Factors& list = result.factors;
  std::erase_if(list, [&](const Factor& factor) { return other[factor.axis] == 1; });
  for (int64_t axis = 0; axis < other.rank(); ++axis) {
    if (other[axis] == shape[axis] || other[axis] == 1) continue;
    if (const auto own = std::ranges::find(list, axis, &Factor::axis); own != list.end()) {
      own->size = other[axis];
      continue;
    }
    // A new factor goes behind the one that comes before it in the shape, and never among the batch.
    int64_t place = 0;
    for (const int64_t i : logical_order(list)) place = list[i].axis < axis ? i + 1 : place;
    while (place < std::ssize(list) && list[place].slot == 0) ++place;
    const int64_t slot = std::max(place > 0 ? list[place - 1].slot : 0, std::min<int64_t>(1, slot_count - 1));
    list.insert(list.begin() + place, {other[axis], axis, 0, slot});
  }
  return result;
}

Layout Layout::separated(FunctionRef<bool(const Factor&, const Factor&)> parts) const {
  Layout result = *this;
  int64_t added = 0;
  for (size_t i = 1; i < factors.size(); ++i) {
    added += factors[i].slot == factors[i - 1].slot && parts(factors[i - 1], factors[i]) ? 1 : 0;
    result.factors[i].slot += added;
  }
  result.slot_count += added;
  // The last axis is the one that is costly to change, so it stays even if it is 1.
  for (int64_t slot = result.slot_count - 2; slot >= 0 && result.slot_count > kUsualRank; --slot) {
    if (std::ranges::count(result.factors, slot, &Factor::slot) > 0) continue;
    for (Factor& factor : result.factors) factor.slot -= factor.slot > slot ? 1 : 0;
    --result.slot_count;
  }
  return result;
}

View View::of(Value x) { return {x, Layout::of(x.shape(), axis_range(0, x.rank()), x.rank())}; }

View View::transposed(const Ints& perm) const {
  View result = *this;
  const Ints back = inverse(perm);
  for (Factor& factor : result.layout.factors) factor.axis = back[factor.axis];
  for (size_t axis = 0; axis < perm.size(); ++axis) result.layout.shape[axis] = shape()[perm[axis]];
  return result;
}

View View::reshaped(Builder& b, const Shape& wanted) const {
  if (wanted == shape()) return *this;
  std::optional<Factors> factors = dealt_to_axes(coalesced(layout.factors, false), wanted);
  return factors ? View{stored, {wanted, std::move(*factors), layout.slot_count}} : of(b.reshape(value(b), wanted));
}

Value View::value(Builder& b) const {
  const Factors fewest = coalesced(layout.factors, true);
  if (fewest.size() <= 1) return b.reshape(stored, shape());
  const Factors runs = coalesced(layout.factors, false);
  if (std::ranges::adjacent_find(runs, {}, &Factor::slot) == runs.end()) {
    Ints moved;
    for (const int64_t i : logical_order(runs)) moved.push_back(runs[i].slot);
    return b.reshape(b.transpose(stored, with_unit_axes(moved, stored.shape(), shape())), shape());
  }
  Shape sizes;
  for (const Factor& run : fewest) sizes.push_back(run.size);
  return b.reshape(b.transpose(b.reshape(stored, sizes), logical_order(fewest)), shape());
}

Value View::stored_as(Builder& b, const Layout& wanted) const {
  const Ints order = logical_order(wanted.factors);
  Shape sizes;
  for (const int64_t i : order) sizes.push_back(wanted.factors[i].size);
  return reshaped(b, sizes).transposed(inverse(order)).reshaped(b, wanted.stored_shape()).value(b);
}

}  // namespace transom::engine
