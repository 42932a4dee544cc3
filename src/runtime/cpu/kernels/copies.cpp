#include "runtime/cpu/kernels/copies.h"

#include <algorithm>
#include <cstring>

#include "runtime/cpu/kernels/product.h"
#include "support/checked.h"
#include "support/parallel.h"

namespace transom::kernels::fast {
namespace {

/// Calls `work` with a type that has this many bytes, and no alignment.
template <class Work>
void with_element(size_t width, const Work& work) {
  switch (width) {
    case 1: return work(std::array<std::byte, 1>());
    case 2: return work(std::array<std::byte, 2>());
    case 4: return work(std::array<std::byte, 4>());
    case 8: return work(std::array<std::byte, 8>());
    default: return work(std::array<std::byte, 16>());
  }
}

template <class T>
void copy_line(const T* from, int64_t from_stride, int64_t count, T* to, int64_t to_stride) {
  if (from_stride == 1 && to_stride == 1 && count > 4) {
    std::memcpy(to, from, count * sizeof(T));
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
  }
}

/// Copies a tile of two axes at a time: the one along which the source runs, and the one along which the target does.
class TiledCopy {
 public:
  explicit TiledCopy(const Copy& copy) : from_(copy.from), to_(copy.to) {
    // From the target's innermost axis outward, merged where both views run straight through.
    std::vector<Axis> axes;
    const Ints order = copy.to.order();
    for (auto i = order.rbegin(); i != order.rend(); ++i) {
      const Axis axis{copy.to.shape[*i], copy.from.strides[*i], copy.to.strides[*i]};
      if (axis.size == 1) continue;
      if (!axes.empty() && axis.from == axes.back().from * axes.back().size &&
          axis.to == axes.back().to * axes.back().size) {
        axes.back().size *= axis.size;
      } else {
        axes.push_back(axis);
      }
    }
    axes.resize(std::max<size_t>(axes.size(), 2));
    const auto distance = [](const Axis& axis) {
      return axis.from == 0 ? std::numeric_limits<int64_t>::max() : std::abs(axis.from);
    };
    const auto nearest = std::ranges::min_element(axes, {}, distance);
    if (nearest > axes.begin() + 1) std::rotate(axes.begin() + 1, nearest, nearest + 1);
    inner_ = axes[0];
    outer_ = axes[1];
    const bool crosses = nearest != axes.begin();
    transposes_ = byte_width(from_.dtype) == sizeof(float) && crosses && outer_.from == 1 && inner_.to == 1 &&
                  std::min(inner_.size, outer_.size) >= 4;
    inner_piece_ = std::min<int64_t>(inner_.size, crosses ? 64 : kTileSize);
    outer_piece_ = kTileSize / inner_piece_;

    View from_rest;
    View to_rest;
    for (auto axis = axes.rbegin(); axis + 2 != axes.rend(); ++axis) {
      from_rest.shape.push_back(axis->size);
      from_rest.strides.push_back(axis->from);
      to_rest.strides.push_back(axis->to);
    }
    from_rest_ = from_rest.walk();
    to_rest_ = Walk(from_rest.shape, to_rest.strides);
  }

  void run(const Memory& memory) const {
    const int64_t inner_pieces = ceil_div(inner_.size, inner_piece_);
    const int64_t pieces = inner_pieces * ceil_div(outer_.size, outer_piece_);
    const int64_t cost = inner_piece_ * std::min(outer_piece_, outer_.size) / 2 + 16;
    with_element(byte_width(from_.dtype), [&]<class T>(T) {
      const auto* from = reinterpret_cast<const T*>(memory.bytes(from_));
      auto* to = reinterpret_cast<T*>(memory.bytes(to_));
      parallel_for(from_rest_.size() * pieces, cost, [&](int64_t begin, int64_t end) {
        for (int64_t index = begin; index < end; ++index) {
          const Extent inner = Extent::piece(index % inner_pieces, inner_piece_, inner_.size);
          const Extent outer = Extent::piece(index % pieces / inner_pieces, outer_piece_, outer_.size);
          copy_tile(from + (from_rest_.offset(index / pieces) + inner.first * inner_.from + outer.first * outer_.from),
                    {inner.count, inner_.from, inner_.to}, {outer.count, outer_.from, outer_.to},
                    to + (to_rest_.offset(index / pieces) + inner.first * inner_.to + outer.first * outer_.to));
        }
      });
    });
  }

 private:
  static constexpr int64_t kTileSize = 4096;

  struct Axis {
    int64_t size = 1;
    int64_t from = 0;
    int64_t to = 0;
  };

  template <class T>
  void copy_tile(const T* from, Axis inner, Axis outer, T* to) const {
    if (transposes_) {
      return simd::transpose(reinterpret_cast<const float*>(from), inner.from, inner.size, outer.size,
                             reinterpret_cast<float*>(to), outer.to);
    }
    if (inner.size < 8 && outer.size > inner.size) std::swap(inner, outer);
    for (int64_t i = 0; i < outer.size; ++i)
      copy_line(from + i * outer.from, inner.from, inner.size, to + i * outer.to, inner.to);
  }

  Place from_;
  Place to_;
  Axis inner_;
  Axis outer_;
  int64_t inner_piece_;
  int64_t outer_piece_;
  bool transposes_;
  Walk from_rest_;
  Walk to_rest_;
};

class Copies final : public Kernel {
 public:
  explicit Copies(const std::vector<Copy>& list) : copies_(list.begin(), list.end()) {}

  void run(const Memory& memory) const override {
    for (const TiledCopy& copy : copies_) copy.run(memory);
  }

 private:
  std::vector<TiledCopy> copies_;
};

class SelectPositions final : public Kernel {
 public:
  SelectPositions(const Selection& selection, const View& result)
      : source_(selection.source), result_(result), filler_(selection.filler) {
    for (const int64_t i : result.order()) {
      if (result.shape[i] > 1 || !selection.positions[i].empty())
        axes_.push_back({result.shape[i], selection.source.strides[i], selection.positions[i]});
    }
    while (axes_.size() < 2) axes_.insert(axes_.begin(), Axis());
    for (size_t i = 0; i + 2 < axes_.size(); ++i) planes_ *= axes_[i].size;
  }

  void run(const Memory& memory) const override {
    const Axis& rows = axes_[axes_.size() - 2];
    with_element(byte_width(result_.dtype), [&]<class T>(T) {
      parallel_for(planes_ * rows.size, axes_.back().size + 4, [&](int64_t begin, int64_t end) {
        for (int64_t plane = begin / rows.size; plane * rows.size < end; ++plane) {
          const int64_t first = std::max<int64_t>(begin - plane * rows.size, 0);
          fill_rows<T>(memory, plane, {first, std::min(end - plane * rows.size, rows.size) - first});
        }
      });
    });
  }

 private:
  struct Axis {
    int64_t size = 1;
    int64_t stride = 0;
    Ints positions;

    int64_t source(int64_t at) const { return positions.empty() ? at : positions[at]; }
  };

  template <class T>
  static void pick(const T* line, const Axis& axis, Extent part, T filler, T* to, int64_t to_stride) {
    const int64_t* const positions = &axis.positions[part.first];
    const int64_t stride = axis.stride;
    for (int64_t i = 0; i < part.count; ++i)
      to[i * to_stride] = positions[i] == Selection::kFiller ? filler : line[positions[i] * stride];
  }

  template <class T>
  void fill_rows(const Memory& memory, int64_t plane, Extent part) const {
    const Axis& rows = axes_[axes_.size() - 2];
    const Axis& columns = axes_.back();
    const T filler = filler_ ? *filler_->data<T>() : T();
    T* to = reinterpret_cast<T*>(memory.bytes(result_)) + (plane * rows.size + part.first) * columns.size;
    const auto* from = reinterpret_cast<const T*>(memory.bytes(source_));
    for (size_t i = axes_.size() - 2; i-- > 0; plane /= axes_[i].size) {
      const int64_t at = axes_[i].source(plane % axes_[i].size);
      if (at == Selection::kFiller) return static_cast<void>(std::fill_n(to, part.count * columns.size, filler));
      from += at * axes_[i].stride;
    }
    const int64_t count = columns.size;
    const int64_t stride = columns.stride;
    if (count <= 4 && columns.positions.empty() && !rows.positions.empty()) {
      // The few channels of a photograph are taken one after another.
      for (int64_t i = 0; i < count; ++i) pick(from + i * stride, rows, part, filler, to + i, count);
      return;
    }
    for (int64_t row = part.first; row < part.end(); ++row, to += count) {
      const int64_t at = rows.source(row);
      if (at == Selection::kFiller) {
        std::fill_n(to, count, filler);
      } else if (const T* line = from + at * rows.stride; columns.positions.empty()) {
        copy_line(line, stride, count, to, 1);
      } else {
        pick(line, columns, {0, count}, filler, to, 1);
      }
    }
  }

  Place source_;
  Place result_;
  std::optional<Tensor> filler_;
  std::vector<Axis> axes_;  ///< from the result's outermost inward
  int64_t planes_ = 1;
};

}  // namespace

std::unique_ptr<Kernel> copies(const std::vector<Copy>& list) { return std::make_unique<Copies>(list); }

std::unique_ptr<Kernel> select_positions(const Selection& selection, const View& result) {
  return std::make_unique<SelectPositions>(selection, result);
}

}  // namespace transom::kernels::fast
