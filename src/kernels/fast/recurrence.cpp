#include "kernels/fast/recurrence.h"

#include <algorithm>

#include "base/parallel.h"
#include "kernels/fast/product.h"

namespace transom::kernels::fast {
namespace {

class Steps final : public Weighted {
 public:
  explicit Steps(const Recurrence& operands)
      : in_(operands),
        product_(matrix_product(in_.states[0].to, in_.weight, in_.from_input.axes(1, 3))),
        add_bias_{.shift = in_.bias} {}

  int64_t packed_size() const override { return product_->packed_size(); }
  void pack(const Memory& memory, float* packed) const override { product_->pack(memory, packed); }

  void run(const Memory& memory) const override {
    const int64_t batch = in_.result.shape[1];
    const int64_t width = in_.result.shape[2];
    const int64_t sums = in_.weight.shape[1];
    const Scratch<float> from_hidden(batch * sums);
    for (const auto& [first, last] : in_.states) std::copy_n(memory.floats(first), batch * width, memory.floats(last));
    float* const hidden = memory.floats(in_.states[0].to);
    with_packed(memory, [&](const float* packed) {
      for (int64_t step = 0; step < in_.result.shape[0]; ++step) {
        product_->run(memory, packed, from_hidden.data(), add_bias_);
        parallel_for(batch, 2 * sums, [&](int64_t begin, int64_t end) {
          for (int64_t n = begin; n < end; ++n) {
            const float* from_input = memory.floats(in_.from_input) + (step * batch + n) * sums;
            if (in_.states.size() == 2) {
              simd::advance_lstm(width, from_input, &from_hidden[n * sums], hidden + n * width,
                                 memory.floats(in_.states[1].to) + n * width);
            } else {
              simd::advance_gru(width, from_input, &from_hidden[n * sums], hidden + n * width);
            }
          }
        });
        std::copy_n(hidden, batch * width, memory.floats(in_.result) + step * batch * width);
      }
    });
  }

 private:
  Recurrence in_;
  std::shared_ptr<const Product> product_;
  Epilogue add_bias_;
};

}  // namespace

std::unique_ptr<Weighted> recurrence(const Recurrence& operands) { return std::make_unique<Steps>(operands); }

}  // namespace transom::kernels::fast
