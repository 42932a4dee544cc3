#include "runtime/cpu/kernels/kernel.h"

#include <algorithm>

#include "support/parallel.h"

namespace transom::kernels::fast {
namespace {

/// A length at which the operands that repeat, such as one value for each channel, are the same in every row.
int64_t row_length_for(const Fusion& fusion) {
  constexpr int64_t kLongestPeriod = 4096;
  constexpr int64_t kWithoutPeriod = 512;
  int64_t length = 1;
  for (const Fusion::Term& term : fusion.terms) {
    const int64_t period = term.source ? term.source->walk.period() : 1;
    if (period < fusion.size && period <= kLongestPeriod) length = std::max(length, period);
  }
  return length == 1 ? kWithoutPeriod : length;
}

class Elementwise final : public Kernel {
 public:
  explicit Elementwise(Fusion fusion)
      : size_(fusion.size),
        row_length_(row_length_for(fusion)),
        row_cost_(row_length_ * std::ssize(fusion.terms) / 4 + 1),
        evaluator_(std::move(fusion), row_length_) {}

  void run(const Memory& memory) const override {
    constexpr int64_t kRowsAtOnce = 256;
    parallel_for(size_ / row_length_, row_cost_, [&](int64_t begin, int64_t end) {
      std::array<int64_t, kRowsAtOnce> starts;
      for (; begin < end; begin += kRowsAtOnce) {
        const int64_t rows = std::min(kRowsAtOnce, end - begin);
        for (int64_t i = 0; i < rows; ++i) starts[i] = (begin + i) * row_length_;
        evaluator_.run(memory, std::span(starts).first(rows), 0, row_length_);
      }
    });
    const int64_t last_row = size_ - size_ % row_length_;
    evaluator_.run(memory, {&last_row, 1}, 0, size_ - last_row);
  }

 private:
  int64_t size_;
  int64_t row_length_;
  int64_t row_cost_;
  Evaluator evaluator_;
};

}  // namespace

simd::Requantization ByteResult::in(const Memory& memory) const {
  simd::Requantization placed = how;
  placed.bytes = reinterpret_cast<uint8_t*>(memory.bytes(bytes));
  if (residual) placed.residual_bytes = reinterpret_cast<const uint8_t*>(memory.bytes(*residual));
  return placed;
}

simd::Finish Epilogue::finish(const Memory& memory) const {
  const auto address = [&](const std::optional<Place>& place) { return place ? memory.floats(*place) : nullptr; };
  return {address(scale), address(shift), address(residual), low, high, gate};
}

TransientResult::TransientResult(const Memory& memory, const Place& buffer, int64_t floats)
    : memory_(memory), buffer_(buffer.buffer), moves_(floats > 0), floats_(floats) {}

Memory TransientResult::starting_at(int64_t element) const {
  const uintptr_t address = reinterpret_cast<uintptr_t>(floats_.data()) - element * sizeof(float);
  return moves_ ? memory_.with(buffer_, reinterpret_cast<std::byte*>(address)) : memory_;
}

std::unique_ptr<Kernel> elementwise(Fusion fusion) { return std::make_unique<Elementwise>(std::move(fusion)); }

}  // namespace transom::kernels::fast
