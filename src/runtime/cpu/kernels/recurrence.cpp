#include "runtime/cpu/kernels/recurrence.h"

#include <algorithm>

#include "runtime/cpu/kernels/product.h"
#include "support/checked.h"
#include "support/parallel.h"

namespace transom::kernels::fast {
namespace {

/// The hidden units are cut into panels. A thread takes the same ones in every step, for all gates, so their weights
/// stay in its cache and only the hidden state passes between the cores.
class Steps final : public Weighted {
 public:
  explicit Steps(const Recurrence& operands)
      : in_(operands),
        batch_(in_.result.shape[1]),
        width_(in_.result.shape[2]),
        gates_(in_.weight.shape[1] / width_),
        panel_width_(simd::panel_width()),
        panels_(ceil_div(width_, panel_width_)) {}

  int64_t packed_size() const override { return gates_ * width_ * simd::whole_vectors(width_); }

  /// [panel][gate][depth][unit]
  void pack(const Memory& memory, float* packed) const override {
    const Ints& strides = in_.weight.strides;
    for (int64_t panel = 0; panel < panels_; ++panel) {
      const Extent units = Extent::piece(panel, panel_width_, width_);
      for (int64_t gate = 0; gate < gates_; ++gate, packed += width_ * simd::whole_vectors(units.count)) {
        const int64_t first = (gate * width_ + units.first) * strides[1];
        simd::pack_panel({memory.elements(in_.weight), {&first, 1}, width_, strides[0], units.count, strides[1]},
                         packed);
      }
    }
  }

  void run(const Memory& memory) const override {
    const int64_t state_size = batch_ * width_;
    const float* hidden = memory.floats(in_.states[0].from);
    float* next = memory.floats(in_.result);
    const float* from_input = memory.floats(in_.from_input);
    float* const cells = in_.states.size() == 2 ? memory.floats(in_.states[1].to) : nullptr;
    if (cells != nullptr) std::copy_n(memory.floats(in_.states[1].from), state_size, cells);
    const int64_t shares = std::min<int64_t>(panels_, thread_count());
    with_packed(memory, [&](const float* packed) {
      for (int64_t step = 0; step < in_.result.shape[0]; ++step, from_input += gates_ * state_size) {
        parallel_for(shares, gates_ * state_size * width_ / shares / simd::kMostLanes, [&](int64_t begin, int64_t end) {
          for (int64_t panel = panels_ * begin / shares; panel < panels_ * end / shares; ++panel)
            advance(packed, Extent::piece(panel, panel_width_, width_), memory.floats(in_.bias), from_input, hidden,
                    next, cells);
        });
        hidden = std::exchange(next, next + state_size);
      }
    });
    std::copy_n(hidden, state_size, memory.floats(in_.states[0].to));
  }

 private:
  void advance(const float* packed, Extent units, const float* bias, const float* from_input, const float* hidden,
               float* next, float* cells) const {
    const int64_t sums = gates_ * width_;
    const Scratch<float> from_hidden(batch_ * sums);
    const Scratch<const float*> rows(batch_);
    const Scratch<int64_t> starts(batch_);
    for (int64_t n = 0; n < batch_; ++n) {
      rows[n] = hidden + n * width_;
      starts[n] = n * sums;
    }
    for (int64_t gate = 0; gate < gates_; ++gate) {
      const float* panel = packed + width_ * (units.first * gates_ + gate * simd::whole_vectors(units.count));
      simd::multiply_strip({{rows.data(), batch_}, 0, width_, 1, panel},
                           {from_hidden.data(), starts.data(), gate * width_ + units.first, units.count},
                           {.shift = bias});
    }
    for (int64_t n = 0; n < batch_; ++n) {
      const simd::Gates gates{from_input + n * sums + units.first, &from_hidden[n * sums + units.first], width_,
                              units.count};
      const int64_t at = n * width_ + units.first;
      if (cells != nullptr) {
        simd::advance_lstm(gates, cells + at, next + at);
      } else {
        simd::advance_gru(gates, hidden + at, next + at);
      }
    }
  }

  Recurrence in_;
  int64_t batch_;
  int64_t width_;
  int64_t gates_;
  int64_t panel_width_;
  int64_t panels_;
};

}  // namespace

std::unique_ptr<Weighted> recurrence(const Recurrence& operands) { return std::make_unique<Steps>(operands); }

}  // namespace transom::kernels::fast
