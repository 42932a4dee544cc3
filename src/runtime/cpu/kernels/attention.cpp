#include "runtime/cpu/kernels/attention.h"

#include <algorithm>
#include <cmath>

#include "support/checked.h"
#include "support/parallel.h"

namespace transom::kernels::fast {
namespace {

class FusedAttention final : public Layer {
 public:
  FusedAttention(Attention parts, int result)
      : Layer(result, parts.mixing->sizes().columns), parts_(std::move(parts)), sizes_(parts_.scores->sizes()) {
    constexpr int64_t kMostScores = 32 * 1024;
    const int64_t most_rows = std::clamp<int64_t>(kMostScores / sizes_.columns, 4 * simd::kTileRows, 264);
    const int64_t blocks = std::max(ceil_div(sizes_.rows, most_rows), ceil_div(thread_count(), sizes_.items));
    block_rows_ = ceil_div(sizes_.rows, blocks * simd::kTileRows) * simd::kTileRows;
  }

  int64_t packed_size() const override { return 0; }
  void pack(const Memory& /*memory*/, float* /*packed*/) const override {}

  void run(const Memory& memory) const override {
    const int64_t blocks = ceil_div(sizes_.rows, block_rows_);
    const int64_t keys = sizes_.columns;
    const int64_t cost = block_rows_ * keys * (sizes_.depth + row_length_) / simd::kMostLanes;
    parallel_for(sizes_.items * blocks, cost, [&](int64_t begin, int64_t end) {
      const TransientResult place(memory, {parts_.buffer}, block_rows_ * keys);
      const Scratch<float> packed_keys(parts_.scores->item_size());
      const Scratch<float> packed_values(parts_.mixing->item_size());
      for (int64_t index = begin; index < end; ++index) {
        const int64_t item = index / blocks;
        if (index == begin || index % blocks == 0) {
          parts_.scores->pack_item(memory, item, packed_keys.data());
          parts_.mixing->pack_item(memory, item, packed_values.data());
        }
        const Extent rows = Extent::piece(index % blocks, block_rows_, sizes_.rows);
        const int64_t first = (item * sizes_.rows + rows.first) * keys;
        const Memory own = place.starting_at(first);
        parts_.scores->run_rows(own, packed_keys.data(), item, rows, own.floats({parts_.buffer}), parts_.adjustment);
        float* const scores = own.floats({parts_.buffer, DType::f32, first});
        for (float* row = scores; row != scores + rows.count * keys; row += keys) {
          simd::softmax(row, keys, row);
          if (parts_.clears_nan && std::isnan(*row)) std::fill_n(row, keys, 0.0F);
        }
        parts_.mixing->run_rows(own, packed_values.data(), item, rows, own.floats(result_), epilogue_);
      }
    });
  }

 private:
  Attention parts_;
  Product::Sizes sizes_;
  int64_t block_rows_;
};

}  // namespace

std::unique_ptr<Layer> attention(Attention parts, int result) {
  return std::make_unique<FusedAttention>(std::move(parts), result);
}

}  // namespace transom::kernels::fast
