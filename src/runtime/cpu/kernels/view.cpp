#include "runtime/cpu/kernels/view.h"

#include <algorithm>
#include <numeric>

namespace transom::kernels::fast {
namespace {

/// Neighbouring axes of two shapes that hold the same elements.
struct Group {
  int64_t first;
  int64_t end;
  int64_t new_first;
  int64_t new_end;
};

/// The smallest such groups. Axes of size 1 at the end are in none.
std::vector<Group> matching_groups(const Ints& shape, const Ints& sizes) {
  std::vector<Group> groups;
  const auto rest_matters = [&](int64_t axis) { return element_count(std::span(shape).subspan(axis)) > 1; };
  for (Group group{}; rest_matters(group.end); groups.push_back(group)) {
    group = {group.end, group.end, group.new_end, group.new_end};
    for (int64_t count = 1, new_count = 1; count == 1 || count != new_count;) {
      if (count <= new_count) {
        count *= shape[group.end++];
      } else {
        new_count *= sizes[group.new_end++];
      }
    }
  }
  return groups;
}

}  // namespace

Walk::Walk(const Ints& shape, const Ints& strides) : size_(element_count(shape)) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (!loops_.empty() && strides[axis] == loops_.back().stride * loops_.back().size) {
      loops_.back().size *= shape[axis];
    } else {
      loops_.push_back({shape[axis], strides[axis]});
    }
  }
  if (loops_.empty()) loops_.push_back({1, 1});
}

View View::dense(int buffer, DType dtype, Ints shape, const Ints& order) {
  Ints strides(shape.size());
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); stride *= shape[*axis++]) strides[*axis] = stride;
  return {{buffer, dtype, 0}, std::move(shape), std::move(strides)};
}

bool View::repeats() const {
  return std::ranges::any_of(row_major(rank()), [&](int64_t axis) { return shape[axis] > 1 && strides[axis] == 0; });
}

Ints View::order() const {
  Ints keys(rank());
  for (int64_t axis = 0, key = std::numeric_limits<int64_t>::max(); axis < rank(); keys[axis++] = key) {
    if (shape[axis] > 1 && strides[axis] != 0) key = std::abs(strides[axis]);
  }
  Ints order = row_major(rank());
  std::ranges::sort(order, [&](int64_t a, int64_t b) { return keys[a] != keys[b] ? keys[a] > keys[b] : a < b; });
  return order;
}

View View::transposed(const Ints& perm) const {
  View result = *this;
  for (int64_t axis = 0; axis < rank(); ++axis) {
    result.shape[axis] = shape[perm[axis]];
    result.strides[axis] = strides[perm[axis]];
  }
  return result;
}

View View::swapped(int64_t a, int64_t b) const {
  Ints perm = row_major(rank());
  std::swap(perm[a], perm[b]);
  return transposed(perm);
}

View View::sliced(int64_t axis, int64_t begin, int64_t count, int64_t step) const {
  View result = *this;
  result.offset += begin * strides[axis];
  result.shape[axis] = count;
  if (count > 1) result.strides[axis] *= step;
  return result;
}

View View::axes(int64_t first, int64_t end) const {
  return {*this, {shape.begin() + first, shape.begin() + end}, {strides.begin() + first, strides.begin() + end}};
}

View View::broadcast_to(const Ints& sizes) const {
  View result{*this, sizes, Ints(sizes.size(), 0)};
  for (int64_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1) result.strides[result.rank() - rank() + axis] = strides[axis];
  }
  return result;
}

std::optional<View> View::reshaped(const Ints& sizes) const {
  View result{*this, sizes, Ints(sizes.size(), 1)};
  for (const Group& group : matching_groups(shape, sizes)) {
    const Walk walk = axes(group.first, group.end).walk();
    if (walk.innermost().size != walk.size()) return std::nullopt;
    int64_t stride = walk.innermost().stride;
    for (int64_t axis = group.new_end - 1; axis >= group.new_first; stride *= sizes[axis--])
      result.strides[axis] = stride;
  }
  return result;
}

Ints View::order_for_reshaping(const Ints& sizes) const {
  if (repeats()) return row_major(rank());
  // With the least stride of their group, axes are sorted as one.
  View leveled = *this;
  for (const Group& group : matching_groups(shape, sizes)) {
    int64_t axis = group.first + axes(group.first, group.end).order().back();
    while (shape[axis] == 1) --axis;
    std::fill(leveled.strides.begin() + group.first, leveled.strides.begin() + group.end, strides[axis]);
  }
  return leveled.order();
}

Ints row_major(int64_t rank) {
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Ints with_innermost(Ints order, int64_t axis) {
  std::erase(order, axis);
  order.push_back(axis);
  return order;
}

}  // namespace transom::kernels::fast
