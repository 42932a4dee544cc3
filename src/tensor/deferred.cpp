#include "tensor/deferred.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <variant>

#include "support/bytes.h"
#include "tensor/cast.h"
#include "support/checked.h"
#include "support/parallel.h"

namespace transom {
namespace {

/// A piece and what is made from it stay in the second-level cache.
constexpr int64_t kPieceSize = 1 << 16;
/// A strip of so many columns uses whole cache lines of each row.
constexpr int64_t kStripWidth = 64;

struct Scaling {
  Tensor gains;
  int64_t run_length;
};

/// Elements as a file or another tensor has them.
struct Source {
  DType dtype;
  const std::byte* bytes;
  std::shared_ptr<const void> owner;
  int64_t size;
  /// If not zero, they are a matrix of so many rows, which is read column by column.
  int64_t transposed_rows = 0;
};

struct Plan {
  Source source;
  std::vector<std::variant<DType, Scaling>> steps;

  bool scales() const {
    return std::ranges::any_of(steps, [](const auto& step) { return std::holds_alternative<Scaling>(step); });
  }
};

Tensor part_of(const Tensor& x, int64_t begin, int64_t count) {
  return {x.dtype(), {count}, x.data() + begin * byte_width(x.dtype()), std::make_shared<Tensor>(x)};
}

/// Writes the first `width` columns of a matrix as rows.
template <size_t kBytes>
void transpose_strip(const std::byte* from, int64_t rows, int64_t columns, int64_t width, std::byte* __restrict to) {
  constexpr int64_t kBlock = 8;
  constexpr size_t kCacheLine = 64;
  const auto move = [=](int64_t row, int64_t column) {
    std::memcpy(to + (column * rows + row) * kBytes, from + (row * columns + column) * kBytes, kBytes);
  };
  int64_t row = 0;
  for (; row + kBlock <= rows; row += kBlock) {
    // The rows lie too far apart for the processor to fetch them ahead by itself.
    for (int64_t ahead = row + 2 * kBlock; ahead < std::min(row + 3 * kBlock, rows); ++ahead) {
      for (size_t at = 0; at < width * kBytes; at += kCacheLine)
        __builtin_prefetch(from + ahead * columns * kBytes + at);
    }
    for (int64_t column = 0; column < width; ++column) {
      for (int64_t i = 0; i < kBlock; ++i) move(row + i, column);
    }
  }
  for (; row < rows; ++row) {
    for (int64_t column = 0; column < width; ++column) move(row, column);
  }
}

auto* transposer(size_t width) {
  switch (width) {
    case 1: return transpose_strip<1>;
    case 2: return transpose_strip<2>;
    case 4: return transpose_strip<4>;
    case 8: return transpose_strip<8>;
    default: return transpose_strip<16>;
  }
}

Tensor read(const Source& source, int64_t begin, int64_t count) {
  const size_t width = byte_width(source.dtype);
  const int64_t rows = source.transposed_rows;
  if (rows == 0) {
    note_streamed(source.owner, count * width);
    return {source.dtype, {count}, source.bytes + begin * width, source.owner};
  }
  const int64_t first = begin / rows;
  Tensor strip(source.dtype, {ceil_div(begin + count, rows) - first, rows});
  transposer(width)(source.bytes + first * width, rows, source.size / rows, strip.shape()[0], strip.mutable_data());
  // Each strip touches every page, so they are only done with after the last.
  if (begin + count == source.size) note_streamed(source.owner, source.size * width);
  return part_of(strip, begin - first * rows, count);
}

/// `piece` starts at the element `begin` of its tensor.
Tensor scaled(const Tensor& piece, int64_t begin, const Scaling& scaling) {
  Tensor result(DType::f32, piece.shape());
  const auto* in = piece.data<float>();
  auto* out = result.mutable_data<float>();
  for (int64_t i = 0, run = begin / scaling.run_length; i < piece.size(); ++run) {
    const float gain = scaling.gains.data<float>()[run];
    for (const int64_t end = std::min((run + 1) * scaling.run_length - begin, piece.size()); i < end; ++i)
      out[i] = in[i] * gain;
  }
  return result;
}

Tensor compute(const Plan& plan, int64_t begin, int64_t count) {
  Tensor piece = read(plan.source, begin, count);
  for (const auto& step : plan.steps) {
    const auto* scaling = std::get_if<Scaling>(&step);
    piece = scaling != nullptr ? scaled(piece, begin, *scaling) : cast(piece, std::get<DType>(step));
  }
  return piece;
}

int64_t grain_of(const Plan& plan) { return std::max(kPieceSize, kStripWidth * plan.source.transposed_rows); }

void compute_pieces(const Plan& plan, FunctionRef<void(int64_t begin, const Tensor& piece)> visit) {
  const int64_t grain = grain_of(plan);
  parallel_for(ceil_div(plan.source.size, grain), grain, [&](int64_t first, int64_t end) {
    for (int64_t begin = first * grain; begin < end * grain; begin += grain)
      visit(begin, compute(plan, begin, std::min(grain, plan.source.size - begin)));
  });
}

}  // namespace

/// The owner of a deferred tensor.
class Recipe {
 public:
  explicit Recipe(Plan plan) : plan_(std::move(plan)) {}

  static Tensor defer(Plan plan, DType dtype, Ints shape) {
    Tensor x;
    x.dtype_ = dtype;
    x.shape_ = std::move(shape);
    x.size_ = plan.source.size;
    x.owner_ = std::make_shared<const Recipe>(std::move(plan));
    return x;
  }

  /// Null unless the tensor is deferred.
  static const Recipe* of(const Tensor& x) {
    return x.data_ == nullptr ? static_cast<const Recipe*>(x.owner_.get()) : nullptr;
  }

  static Plan plan_of(const Tensor& x) {
    return of(x) != nullptr ? of(x)->plan_ : Plan{{x.dtype(), x.data(), x.owner_, x.size()}};
  }

  const void* whole(DType dtype) const {
    if (is_computed_) return whole_.data_;
    const std::lock_guard lock(mutex_);
    if (is_computed_) return whole_.data_;
    Tensor all(dtype, {plan_.source.size});
    compute_pieces(plan_, [&](int64_t begin, const Tensor& piece) {
      std::copy_n(piece.data(), piece.byte_size(), all.mutable_data() + begin * byte_width(dtype));
    });
    whole_ = all;
    is_computed_ = true;
    return whole_.data_;
  }

 private:
  Plan plan_;
  mutable std::mutex mutex_;
  mutable std::atomic<bool> is_computed_ = false;
  mutable Tensor whole_;
};

const void* Tensor::computed_data() const { return owner_ ? Recipe::of(*this)->whole(dtype_) : nullptr; }

Tensor deferred_copy(DType dtype, Ints shape, const void* bytes, std::shared_ptr<const void> owner) {
  Plan plan{{dtype, static_cast<const std::byte*>(bytes), std::move(owner), element_count(shape)}};
  return Recipe::defer(std::move(plan), dtype, std::move(shape));
}

Tensor deferred_cast(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  Plan plan = Recipe::plan_of(x);
  plan.steps.emplace_back(dtype);
  return Recipe::defer(std::move(plan), dtype, x.shape());
}

Tensor deferred_scaling(const Tensor& x, const Tensor& gains) {
  Plan plan = Recipe::plan_of(x);
  plan.steps.emplace_back(Scaling{gains, x.size() / gains.size()});
  return Recipe::defer(std::move(plan), x.dtype(), x.shape());
}

Tensor deferred_transpose(const Tensor& matrix) {
  const int64_t rows = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  Plan plan = Recipe::plan_of(matrix);
  const bool undoes = plan.source.transposed_rows == columns;
  // A plan transposes first, which only casts are indifferent to.
  if (plan.scales() || (plan.source.transposed_rows != 0 && !undoes))
    plan = Recipe::plan_of(part_of(matrix, 0, matrix.size()));
  plan.source.transposed_rows = plan.source.transposed_rows == 0 ? rows : 0;
  return Recipe::defer(std::move(plan), matrix.dtype(), {columns, rows});
}

const void* identity_of(const Tensor& x) {
  const void* recipe = Recipe::of(x);
  return recipe != nullptr ? recipe : x.data();
}

Tensor elements_of(const Tensor& x, int64_t begin, int64_t count) { return compute(Recipe::plan_of(x), begin, count); }

int64_t grain_of(const Tensor& x) { return grain_of(Recipe::plan_of(x)); }

void for_each_piece(const Tensor& x, FunctionRef<void(const Tensor&)> visit) {
  Plan plan = Recipe::plan_of(x);
  if (!plan.scales()) plan.source.transposed_rows = 0;
  compute_pieces(plan, [&](int64_t /*begin*/, const Tensor& piece) { visit(piece); });
}

}  // namespace transom
