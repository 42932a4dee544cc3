#include "transforms/lower_bitwise.h"

#include <algorithm>
#include <bit>

#include "tensor/cast.h"

namespace transom {
namespace {

/// Two's complement numbers with `bits` binary digits and a sign, which stands for all higher digits.
class BitArithmetic {
 public:
  BitArithmetic(Builder& b, int64_t largest)
      : b_(b), largest_(largest), bits_(static_cast<int>(std::bit_width(static_cast<uint64_t>(largest)))) {}

  Value common_bits(Value x, Value y) const {
    if (const auto mask = mask_of(y)) return masked(x, *mask);
    if (const auto mask = mask_of(x)) return masked(y, *mask);
    Ints powers;
    for (int bit = 0; bit < bits_; ++bit) powers.push_back(int64_t{1} << bit);
    const Value weights = b_.constant(integer_tensor(x.dtype(), {bits_}, powers));
    const auto digits = [&](Value v) { return b_.mod(b_.floor_div(b_.unsqueeze(v, v.rank()), weights), 2); };
    const Value terms = b_.mul(b_.mul(digits(x), digits(y)), weights);
    const Ints last{terms.rank() - 1};
    const Value low = b_.squeeze(b_.reduce(ReduceFn::sum, terms, last), last);
    return b_.select(b_.less(b_.max(x, y), 0), b_.sub(b_.sub(low, largest_), 1), low);
  }

 private:
  std::optional<int64_t> mask_of(Value x) const {
    const Tensor* tensor = constant_of(x);
    if (tensor == nullptr || tensor->size() != 1) return std::nullopt;
    const int64_t mask = to_ints(*tensor)[0];
    return -largest_ - 1 <= mask && mask <= largest_ ? std::optional(mask) : std::nullopt;
  }

  /// x mod 2^count
  Value low_bits(Value x, int count) const {
    if (count < bits_) return b_.mod(x, int64_t{1} << count);
    return b_.select(b_.less(x, 0), b_.add(b_.add(x, largest_), 1), x);
  }

  /// Each run of ones in the mask is a difference of two remainders.
  Value masked(Value x, int64_t mask) const {
    Value sum = mask < 0 ? x : b_.scalar(x.dtype(), 0);
    for (int bit = bits_; bit > 0; --bit) {
      const int64_t change = (mask >> (bit - 1) & 1) - (mask >> bit & 1);
      if (change != 0) sum = b_.binary(change > 0 ? BinaryFn::add : BinaryFn::sub, sum, low_bits(x, bit));
    }
    return sum;
  }

  Builder& b_;
  int64_t largest_;
  int bits_;
};

}  // namespace

std::optional<Values> lower_bitwise(Builder& b, const Node& node, int64_t largest_integer) {
  const auto* op = node.op.as<Binary>();
  const bool is_bitwise =
      op != nullptr && (op->fn == BinaryFn::bit_and || op->fn == BinaryFn::bit_or || op->fn == BinaryFn::bit_xor);
  if (!is_bitwise || !is_integer(node.types[0].dtype)) return std::nullopt;
  const auto& [dtype, shape] = node.types[0];
  const DType wide = dtype == DType::i64 ? dtype : DType::i32;
  const Value x = b.cast(node.inputs[0], wide);
  const Value y = b.cast(node.inputs[1], wide);
  const Value both = BitArithmetic(b, std::min(integer_limits(dtype).highest, largest_integer)).common_bits(x, y);
  // Only numbers without a common bit are added, so nothing overflows.
  const Value result = op->fn == BinaryFn::bit_and  ? both
                       : op->fn == BinaryFn::bit_or ? b.add(x, b.sub(y, both))
                                                    : b.add(b.sub(x, both), b.sub(y, both));
  return Values{b.cast(b.expand(result, shape), dtype)};
}

}  // namespace transom
