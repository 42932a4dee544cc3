// Ops that cut a tensor into a list of views.

#include "formats/torch/aten/tensor/families.h"
#include "formats/torch/aten/view_kinds.h"

namespace transom::torch {
namespace {

constexpr int64_t kMostParts = 1 << 16;

/// The axis that a call cuts.
class Cut {
 public:
  Cut(Call& c, int64_t axis)
      : c_(c), axis_(wrap_axis(axis, c.self_ref().type().rank())), length_(c.self_ref().type().shape[axis_]) {}
  explicit Cut(Call& c) : Cut(c, c.integer("dim")) {}

  const Dim& length() const { return length_; }

  Argument into_sizes(const Shape& sizes) const {
    Argument::List parts;
    Dim begin = 0;
    for (const Dim& size : sizes) {
      parts.push_back(view(slice_view(axis_, {begin, size})));
      begin = begin + size;
    }
    c_.b.unify(begin, length_);
    return parts;
  }

  /// Parts of one size, but for a shorter last one. Where the sizes vary, there are `usual_count` of them.
  Argument into_parts_of(const Dim& size, int64_t usual_count) const {
    const int64_t count = checked(length_ == 0 ? std::max<int64_t>(usual_count, 1)
                                               : ceil_div(length_, size).constant().value_or(usual_count));
    if (length_ == 0) return into_sizes(Shape::filled(count, 0));
    const Dim last = length_ - size * (count - 1);
    c_.b.require(both(less(0, last), less_equal(last, size)), "the number of parts stays the same");
    return into_sizes(Shape::filled(count, size).with(count - 1, last));
  }

  /// The first parts are longer by one, if the axis does not divide evenly.
  Argument into_sections(const Dim& sections) const {
    const int64_t count = checked(sections.constant().value_or(c_.hints().count));
    c_.b.unify(sections, count);
    Argument::List parts;
    for (int64_t i = 0; i < count; ++i) {
      const Dim begin = floor_div(length_, count) * i + min(floor_mod(length_, count), i);
      parts.push_back(view(slice_view(axis_, {begin, ceil_div(length_ - i, count)})));
    }
    return parts;
  }

  Argument at_positions(const Shape& positions) const {
    Argument::List parts;
    for (int i = 0; i <= positions.rank(); ++i) {
      const std::optional<Dim> stop = i < positions.rank() ? std::optional(positions[i]) : std::nullopt;
      parts.push_back(view(slice_view(axis_, python_slice(c_.b, length_, i > 0 ? positions[i - 1] : 0, stop, 1))));
    }
    return parts;
  }

  Argument into_elements() const {
    const int64_t count = c_.b.unify(length_, length_.constant().value_or(c_.hints().count)).value();
    check(count <= kMostParts, "cannot unbind an axis of {}", count);
    Argument::List parts;
    for (int64_t i = 0; i < count; ++i) parts.push_back(view(select_view(axis_, i)));
    return parts;
  }

 private:
  Argument view(View part) const { return c_.self_ref().view(c_.b, std::move(part)); }
  int64_t checked(int64_t count) const {
    check(count > 0 && count <= kMostParts, "cannot tell into how many parts an axis of {} is cut", length_);
    return count;
  }

  Call& c_;
  int64_t axis_;
  Dim length_;
};

Argument split(Call& c) {
  if (c.at(1).is_list()) return Cut(c).into_sizes(c.sizes("split_size"));
  return Cut(c).into_parts_of(c.size("split_size"), c.hints().count);
}

Argument chunk(Call& c) {
  const Cut cut(c);
  const Dim chunks = c.size("chunks");
  return cut.into_parts_of(ceil_div(cut.length(), chunks), c.hints().count > 0 ? c.hints().count : chunks.value());
}

Argument tensor_split(Call& c, const Cut& cut) {
  if (c.at(1).is_tensor()) {
    const Value cuts = c.at(1).tensor().read(c.b);
    return cuts.rank() == 0 ? cut.into_sections(c.b.to_sizes(cuts)[0]) : cut.at_positions(c.b.to_sizes(cuts));
  }
  return c.at(1).is_list() ? cut.at_positions(c.sizes("indices")) : cut.into_sections(c.size("sections"));
}

Argument split_along_dim(Call& c) { return tensor_split(c, Cut(c)); }

/// `hsplit` cuts the only axis of a vector.
template <int kAxis>
Argument split_along(Call& c) {
  return tensor_split(c, Cut(c, kAxis == 1 && c.self_ref().type().rank() == 1 ? 0 : kAxis));
}

constexpr AtenOp kOps[] = {
    {"split|unsafe_split(self, split_size, dim=0)", split},
    {"split|split_with_sizes|unsafe_split_with_sizes(self, split_sizes, dim=0)",
     [](Call& c) { return Cut(c).into_sizes(c.sizes("split_sizes")); }},
    {"chunk|unsafe_chunk(self, chunks, dim=0)", chunk},
    {"unbind(self, dim=0)", [](Call& c) { return Cut(c).into_elements(); }},
    {"tensor_split(self, indices:list, dim=0)", split_along_dim},
    {"tensor_split(self, tensor_indices_or_sections:tensor, dim=0)", split_along_dim},
    {"tensor_split(self, sections, dim=0)", split_along_dim},
    {"vsplit(self, indices:list)", split_along<0>},
    {"vsplit(self, sections)", split_along<0>},
    {"hsplit(self, indices:list)", split_along<1>},
    {"hsplit(self, sections)", split_along<1>},
    {"dsplit(self, indices:list)", split_along<2>},
    {"dsplit(self, sections)", split_along<2>},
};

}  // namespace

Family split_ops() { return {"Splits", kOps}; }

}  // namespace transom::torch
