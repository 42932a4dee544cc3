#include "tensor/deferred.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>

#include "support/bytes.h"
#include "support/checked.h"
#include "support/parallel.h"
#include "tensor/cast.h"

namespace transom {
namespace {

/// A piece and what is made from it stay in the second-level cache.
constexpr int64_t kPieceSize = 1 << 16;
/// A strip of so many columns uses whole cache lines of each row.
constexpr int64_t kStripWidth = 64;

/// A derivation with what it takes to follow it.
struct Instructions : Derivation {
  /// Keeps the origin alive.
  std::shared_ptr<const void> owner;
  int64_t size;

  /// Whether the steps depend on where an element lies.
  bool scales_runs() const {
    return std::ranges::any_of(steps, [](const auto& step) {
      return std::holds_alternative<Scaling>(step) && std::get<Scaling>(step).gains.size() > 1;
    });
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

Tensor read(const Instructions& source, int64_t begin, int64_t count) {
  if (source.decoder != nullptr) return source.decoder->elements(begin, count);
  const auto* bytes = static_cast<const std::byte*>(source.origin);
  const size_t width = byte_width(source.stored_dtype);
  const int64_t rows = source.transposed_rows;
  if (rows == 0) {
    note_streamed(source.owner, count * width);
    return {source.stored_dtype, {count}, bytes + begin * width, source.owner};
  }
  const int64_t first = begin / rows;
  const int64_t columns = source.size / rows;
  // A glance at a part of one column must not bring in the pages of all rows.
  const bool is_in_one_column = begin % rows + count <= rows;
  const int64_t top = is_in_one_column ? begin % rows : 0;
  const int64_t height = is_in_one_column ? count : rows;
  Tensor strip(source.stored_dtype, {ceil_div(begin + count, rows) - first, height});
  transposer(width)(bytes + (top * columns + first) * width, height, columns, strip.shape()[0], strip.mutable_data());
  // Any other strip touches every page, so they are only done with after the last.
  if (begin + count == source.size) note_streamed(source.owner, source.size * width);
  return part_of(strip, begin - first * rows - top, count);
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

Tensor compute(const Instructions& instructions, int64_t begin, int64_t count) {
  Tensor piece = read(instructions, begin, count);
  for (const auto& step : instructions.steps) {
    const auto* scaling = std::get_if<Scaling>(&step);
    piece = scaling != nullptr ? scaled(piece, begin, *scaling) : cast(piece, std::get<DType>(step));
  }
  return piece;
}

int64_t grain_of(const Instructions& instructions) {
  return std::max(kPieceSize, instructions.decoder == nullptr ? kStripWidth * instructions.transposed_rows : 0);
}

void compute_pieces(const Instructions& instructions, FunctionRef<void(int64_t begin, const Tensor& piece)> visit) {
  const int64_t grain = grain_of(instructions);
  parallel_for(ceil_div(instructions.size, grain), grain, [&](int64_t first, int64_t end) {
    for (int64_t begin = first * grain; begin < end * grain; begin += grain)
      visit(begin, compute(instructions, begin, std::min(grain, instructions.size - begin)));
  });
}

Tensor compute_whole(const Instructions& instructions, DType dtype, Ints shape) {
  Tensor whole(dtype, std::move(shape));
  compute_pieces(instructions, [&](int64_t begin, const Tensor& piece) {
    std::copy_n(piece.data(), piece.byte_size(), whole.mutable_data() + begin * byte_width(dtype));
  });
  return whole;
}

}  // namespace

/// The owner of a deferred tensor.
class Recipe {
 public:
  explicit Recipe(Instructions instructions) : instructions_(std::move(instructions)) {}

  static Tensor defer(Instructions instructions, DType dtype, Ints shape) {
    Tensor x;
    x.dtype_ = dtype;
    x.shape_ = std::move(shape);
    x.size_ = instructions.size;
    x.owner_ = std::make_shared<const Recipe>(std::move(instructions));
    return x;
  }

  /// Null unless the tensor is deferred.
  static const Recipe* of(const Tensor& x) {
    return x.data_ == nullptr ? static_cast<const Recipe*>(x.owner_.get()) : nullptr;
  }

  static Instructions instructions_of(const Tensor& x) {
    return of(x) != nullptr ? of(x)->instructions_ : Instructions{{x.data(), x.dtype()}, x.owner_, x.size()};
  }

  static const std::shared_ptr<const void>& owner_of(const Tensor& x) { return x.owner_; }

  bool is_computed() const { return is_computed_; }

  const void* whole(DType dtype) const {
    if (is_computed_) return whole_.data_;
    const std::lock_guard lock(mutex_);
    if (is_computed_) return whole_.data_;
    whole_ = compute_whole(instructions_, dtype, {instructions_.size});
    is_computed_ = true;
    return whole_.data_;
  }

 private:
  Instructions instructions_;
  mutable std::mutex mutex_;
  mutable std::atomic<bool> is_computed_ = false;
  mutable Tensor whole_;
};

const void* Tensor::computed_data() const { return owner_ ? Recipe::of(*this)->whole(dtype_) : nullptr; }

Tensor deferred_copy(DType dtype, Ints shape, const void* bytes, std::shared_ptr<const void> owner) {
  Instructions instructions{{bytes, dtype}, std::move(owner), element_count(shape)};
  return Recipe::defer(std::move(instructions), dtype, std::move(shape));
}

Tensor deferred_decoding(DType dtype, Ints shape, std::shared_ptr<const Decoder> decoder) {
  Instructions instructions{{.origin = decoder.get(), .stored_dtype = dtype}, decoder, element_count(shape)};
  instructions.decoder = std::move(decoder);
  return Recipe::defer(std::move(instructions), dtype, std::move(shape));
}

Tensor deferred_cast(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  Instructions instructions = Recipe::instructions_of(x);
  instructions.steps.emplace_back(dtype);
  return Recipe::defer(std::move(instructions), dtype, x.shape());
}

Tensor deferred_scaling(const Tensor& x, const Tensor& gains) {
  Instructions instructions = Recipe::instructions_of(x);
  instructions.steps.emplace_back(Scaling{gains, x.size() / gains.size()});
  return Recipe::defer(std::move(instructions), x.dtype(), x.shape());
}

Tensor deferred_transpose(const Tensor& matrix) {
  const int64_t rows = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  Instructions instructions = Recipe::instructions_of(matrix);
  // A recipe transposes once, and before its steps. Where that would give something else, a new one starts here.
  bool fits =
      !instructions.scales_runs() && (instructions.transposed_rows == 0 || instructions.transposed_rows == columns);
  if (fits && instructions.decoder != nullptr) {
    instructions.decoder = instructions.decoder->transposed(matrix.shape());
    fits = instructions.decoder != nullptr;
  }
  if (!fits) instructions = Recipe::instructions_of(part_of(matrix, 0, matrix.size()));
  instructions.transposed_rows = instructions.transposed_rows == 0 ? rows : 0;
  return Recipe::defer(std::move(instructions), matrix.dtype(), {columns, rows});
}

Derivation derivation_of(const Tensor& x) {
  Instructions instructions = Recipe::instructions_of(x);
  return std::move(static_cast<Derivation&>(instructions));
}

const std::shared_ptr<const void>& owner_of(const Tensor& x) { return Recipe::owner_of(x); }

bool is_deferred(const Tensor& x) { return Recipe::of(x) != nullptr && !Recipe::of(x)->is_computed(); }

const void* identity_of(const Tensor& x) {
  const void* recipe = Recipe::of(x);
  return recipe != nullptr ? recipe : x.data();
}

Tensor lease(const Tensor& x) {
  const Instructions instructions = Recipe::instructions_of(x);
  if (const Recipe* recipe = Recipe::of(x))
    return recipe->is_computed() ? x : compute_whole(instructions, x.dtype(), x.shape());
  const auto give_back = [owner = instructions.owner, bytes = x.byte_size()](const void* /*elements*/) {
    note_streamed(owner, bytes);
  };
  return {x.dtype(), x.shape(), x.data(), std::shared_ptr<const void>(x.data(), give_back)};
}

Tensor elements_of(const Tensor& x, int64_t begin, int64_t count) {
  return compute(Recipe::instructions_of(x), begin, count);
}

int64_t grain_of(const Tensor& x) { return grain_of(Recipe::instructions_of(x)); }

void for_each_piece(const Tensor& x, FunctionRef<void(const Tensor&)> visit) {
  Instructions instructions = Recipe::instructions_of(x);
  if (!instructions.scales_runs()) instructions.transposed_rows = 0;
  compute_pieces(instructions, [&](int64_t /*begin*/, const Tensor& piece) { visit(piece); });
}

}  // namespace transom
