#include "weights/encoding.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "support/error.h"
#include "tensor/cast.h"
#include "tensor/strided.h"

namespace transom::compression {
namespace {

void expect_grid(const Ints& shape, const Ints& counts) {
  const auto divides = [](int64_t size, int64_t count) { return count > 0 && size % count == 0; };
  check(std::ranges::equal(shape, counts, divides), "[{}] blocks do not divide [{}]", join(counts), join(shape));
}

Tensor permuted(const Tensor& x, const Ints& permutation) {
  const Ints strides = contiguous_strides(x.shape());
  Ints shape = x.shape();
  Layout source{0, strides};
  for (size_t axis = 0; axis < permutation.size(); ++axis) {
    shape[axis] = x.shape()[permutation[axis]];
    source.strides[axis] = strides[permutation[axis]];
  }
  return gather_strided(x, shape, source);
}

/// A factor of the flat index of an element, along which the block either changes at each step or stays.
struct Digit {
  int64_t size;
  bool changes_block;
};

/// An axis of n blocks of k elements is two digits. Neighbours of one kind are merged, so that the result is the same
/// for all shapes that give each element the same block.
std::vector<Digit> digits_of(const Ints& shape, const Ints& counts) {
  std::vector<Digit> digits;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (const Digit digit : {Digit{counts[axis], true}, Digit{shape[axis] / counts[axis], false}}) {
      if (digit.size == 1) continue;
      if (digits.empty() || digits.back().changes_block != digit.changes_block) {
        digits.push_back(digit);
      } else {
        digits.back().size *= digit.size;
      }
    }
  }
  return digits;
}

/// The counts of blocks under another shape. Each axis takes its factors from the digits, those of blocks first.
std::optional<Ints> counts_under(const Ints& shape, std::vector<Digit> digits) {
  Ints counts;
  auto digit = digits.begin();
  for (int64_t size : shape) {
    counts.push_back(1);
    for (const bool changes_block : {true, false}) {
      if (size == 1 || digit == digits.end() || digit->changes_block != changes_block) continue;
      const int64_t taken = std::min(size, digit->size);
      if (size % taken != 0 || digit->size % taken != 0) return std::nullopt;
      if (changes_block) counts.back() = taken;
      size /= taken;
      if ((digit->size /= taken) == 1) ++digit;
    }
    if (size != 1) return std::nullopt;
  }
  return counts;
}

}  // namespace

const Tensor& codes_of(const Encoding& encoding) {
  if (const auto* quantized = std::get_if<Quantized>(&encoding)) return quantized->data;
  if (const auto* palettized = std::get_if<Palettized>(&encoding)) return palettized->indices;
  return std::get<Pruned>(encoding).mask;
}

const Tensor& floats_of(const Encoding& encoding) {
  if (const auto* quantized = std::get_if<Quantized>(&encoding)) return quantized->scale;
  if (const auto* palettized = std::get_if<Palettized>(&encoding)) return palettized->tables;
  return std::get<Pruned>(encoding).values;
}

Tensor& codes_of(Encoding& encoding) { return const_cast<Tensor&>(codes_of(std::as_const(encoding))); }
Tensor& floats_of(Encoding& encoding) { return const_cast<Tensor&>(floats_of(std::as_const(encoding))); }

Ints block_counts(const Encoding& encoding) {
  Ints counts = floats_of(encoding).shape();
  if (std::holds_alternative<Palettized>(encoding)) counts.pop_back();
  if (std::holds_alternative<Pruned>(encoding)) counts.assign(codes_of(encoding).rank(), 1);
  return counts;
}

void validate(const Encoding& encoding) {
  const Tensor& codes = codes_of(encoding);
  const Tensor& floats = floats_of(encoding);
  expect_grid(codes.shape(), block_counts(encoding));
  if (const auto* quantized = std::get_if<Quantized>(&encoding)) {
    check(quantized->zero_point.shape() == floats.shape(), "there are [{}] scales, but [{}] zero points",
          join(floats.shape()), join(quantized->zero_point.shape()));
    return;
  }
  if (const auto* palettized = std::get_if<Palettized>(&encoding); palettized != nullptr && palettized->scales)
    expect_grid(codes.shape(), palettized->scales->shape());
  const std::span bytes(codes.data<uint8_t>(), codes.size());
  if (std::holds_alternative<Pruned>(encoding)) {
    check(codes.size() - std::ranges::count(bytes, 0) == floats.size(), "the mask does not mark {} values",
          floats.size());
  } else if (!bytes.empty()) {
    const int64_t largest = std::ranges::max(bytes);
    check(largest < floats.shape().back(), "the index {} is outside a table of {}", largest, floats.shape().back());
  }
}

int fewest_bits(const Quantized& weight) {
  // A negative number needs the bits of its complement, and one for the sign.
  const bool is_signed = weight.data.dtype() == DType::i8;
  uint8_t used = 0;
  for (const Tensor* integers : {&weight.data, &weight.zero_point}) {
    for (const char byte : bytes_of(*integers))
      used |= static_cast<uint8_t>(is_signed && static_cast<int8_t>(byte) < 0 ? ~byte : byte);
  }
  const int needed = static_cast<int>(std::bit_width(used)) + (is_signed ? 1 : 0);
  return needed <= 4 ? std::max(needed, 2) : needed <= 6 ? 6 : 8;
}

Palettized as_table_of_integers(const Quantized& weight) {
  const int count = 1 << weight.bits;
  const int lowest = weight.data.dtype() == DType::i8 ? -count / 2 : 0;
  Tensor indices(DType::u8, weight.data.shape());
  std::ranges::transform(bytes_of(weight.data), indices.mutable_data<uint8_t>(),
                         [&](char byte) { return static_cast<uint8_t>(byte - lowest); });
  Ints entries(count);
  std::iota(entries.begin(), entries.end(), lowest);
  Ints shape(weight.data.rank(), 1);
  shape.push_back(count);
  return {weight.bits, indices, integer_tensor(weight.data.dtype(), shape, entries)};
}

uint64_t stored_bytes(const Encoding& encoding) {
  const auto* quantized = std::get_if<Quantized>(&encoding);
  const auto* palettized = std::get_if<Palettized>(&encoding);
  const int bits = quantized != nullptr ? quantized->bits : palettized != nullptr ? palettized->bits : 1;
  return codes_of(encoding).size() * bits / 8 + floats_of(encoding).byte_size() +
         (palettized != nullptr && palettized->scales ? palettized->scales->byte_size() : 0);
}

std::optional<Encoding> reshaped(const Encoding& encoding, const Ints& shape) {
  const auto under_shape = [&](const Ints& counts) {
    return counts_under(shape, digits_of(codes_of(encoding).shape(), counts));
  };
  std::optional<Ints> counts = under_shape(block_counts(encoding));
  if (!counts) return std::nullopt;
  Encoding result = encoding;
  codes_of(result) = codes_of(result).reshaped(shape);
  if (auto* quantized = std::get_if<Quantized>(&result)) {
    quantized->scale = quantized->scale.reshaped(*counts);
    quantized->zero_point = quantized->zero_point.reshaped(*counts);
  } else if (auto* palettized = std::get_if<Palettized>(&result)) {
    counts->push_back(palettized->tables.shape().back());
    palettized->tables = palettized->tables.reshaped(*counts);
    if (!palettized->scales) return result;
    counts = under_shape(palettized->scales->shape());
    if (!counts) return std::nullopt;
    palettized->scales = palettized->scales->reshaped(*counts);
  }
  return result;
}

Encoding transposed(const Encoding& encoding, const Ints& permutation) {
  Encoding result = encoding;
  codes_of(result) = permuted(codes_of(encoding), permutation);
  if (auto* quantized = std::get_if<Quantized>(&result))
    quantized->zero_point = permuted(quantized->zero_point, permutation);
  if (auto* palettized = std::get_if<Palettized>(&result); palettized != nullptr && palettized->scales)
    palettized->scales = permuted(*palettized->scales, permutation);
  const auto* pruned = std::get_if<Pruned>(&encoding);
  if (pruned == nullptr) {
    floats_of(result) = permuted(floats_of(encoding), permutation);
    return result;
  }
  // Each mark is numbered, so that its value can follow it.
  Tensor numbers(DType::i64, pruned->mask.shape());
  for (int64_t i = 0, next = 0; i < numbers.size(); ++i)
    numbers.mutable_data<int64_t>()[i] = pruned->mask.data<uint8_t>()[i] != 0 ? next++ : -1;
  const std::vector<double> values = to_doubles(pruned->values);
  std::vector<double> moved;
  for (const int64_t number : to_ints(permuted(numbers, permutation))) {
    if (number >= 0) moved.push_back(values[number]);
  }
  floats_of(result) = tensor_of(pruned->values.dtype(), {pruned->values.size()}, std::move(moved));
  return result;
}

void for_each_block_run(const Ints& shape, const Ints& counts, int64_t begin, int64_t end,
                        FunctionRef<void(int64_t begin, int64_t end, int64_t block)> visit) {
  const std::vector<Digit> digits = digits_of(shape, counts);
  const int64_t run = digits.empty() || digits.back().changes_block ? 1 : digits.back().size;
  while (begin < end) {
    int64_t block = 0;
    int64_t rest = begin;
    int64_t weight = 1;
    for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit) {
      if (digit->changes_block) block += rest % digit->size * std::exchange(weight, weight * digit->size);
      rest /= digit->size;
    }
    // Along a last digit that changes the block, the next blocks follow without the divisions above.
    const int64_t row = run == 1 && !digits.empty() ? digits.back().size : run;
    for (const int64_t row_end = std::min(end, (begin / row + 1) * row); begin < row_end; ++block) {
      const int64_t run_end = run == 1 ? begin + 1 : row_end;
      visit(std::exchange(begin, run_end), run_end, block);
    }
  }
}

void for_each_block(const Ints& shape, const Ints& counts, FunctionRef<void(int64_t element, int64_t block)> visit) {
  expect_grid(shape, counts);
  for_each_block_run(shape, counts, 0, element_count(shape), [&](int64_t begin, int64_t end, int64_t block) {
    for (int64_t element = begin; element < end; ++element) visit(element, block);
  });
}

std::optional<int64_t> channel_axis(const Ints& shape, const Ints& counts) {
  const int64_t axis = std::ranges::max_element(counts) - counts.begin();
  return counts[axis] == shape[axis] && counts[axis] == element_count(counts) ? std::optional(axis) : std::nullopt;
}

}  // namespace transom::compression
