#include "weights/encoded_tensor.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/error.h"
#include "tensor/cast.h"
#include "tensor/deferred.h"
#include "transom/compression.h"

namespace transom::compression {
namespace {

class WeightDecoder final : public Decoder {
 public:
  explicit WeightDecoder(Encoding encoding)
      : encoding_(std::move(encoding)), floats_(deferred_cast(floats_of(encoding_), DType::f32)) {
    if (const auto* quantized = std::get_if<Quantized>(&encoding_))
      zero_points_ = deferred_cast(quantized->zero_point, DType::f32);
    if (const auto* palettized = std::get_if<Palettized>(&encoding_); palettized != nullptr && palettized->scales)
      table_scales_ = cast(*palettized->scales, DType::f32);
    if (const auto* pruned = std::get_if<Pruned>(&encoding_)) {
      marks_before_.push_back(0);
      for (int64_t end = kMarksCounted; end <= pruned->mask.size(); end += kMarksCounted)
        marks_before_.push_back(marks_before_.back() + count_marks(*pruned, end - kMarksCounted, end));
    }
  }

  const Encoding& encoding() const { return encoding_; }

  Tensor elements(int64_t begin, int64_t count) const override {
    Tensor piece(DType::f32, {count});
    std::visit([&](const auto& form) { decode(form, begin, std::span(piece.mutable_data<float>(), count)); },
               encoding_);
    return cast(piece, floats_of(encoding_).dtype());
  }

  std::shared_ptr<const Decoder> transposed(const Ints& shape) const override {
    const std::optional<Encoding> matrix = reshaped(encoding_, shape);
    return matrix ? std::make_shared<WeightDecoder>(compression::transposed(*matrix, {1, 0})) : nullptr;
  }

 private:
  /// The marks of a mask are counted ahead at this distance, so that decoding can start anywhere.
  static constexpr int64_t kMarksCounted = 1 << 12;

  static int64_t count_marks(const Pruned& weight, int64_t begin, int64_t end) {
    const auto* mask = weight.mask.data<uint8_t>();
    return end - begin - std::count(mask + begin, mask + end, 0);
  }

  void decode(const Quantized& weight, int64_t first, std::span<float> out) const {
    const Tensor integers = cast(elements_of(weight.data, first, std::ssize(out)), DType::f32);
    const auto* in = integers.data<float>();
    const auto* scales = floats_.data<float>();
    const auto* zero_points = zero_points_.data<float>();
    for_each_block_run(weight.data.shape(), weight.scale.shape(), first, first + std::ssize(out),
                       [&](int64_t begin, int64_t end, int64_t block) {
                         for (int64_t i = begin - first; i < end - first; ++i)
                           out[i] = (in[i] - zero_points[block]) * scales[block];
                       });
  }

  void decode(const Palettized& weight, int64_t first, std::span<float> out) const {
    const auto* indices = weight.indices.data<uint8_t>();
    for_each_block_run(weight.indices.shape(), block_counts(encoding_), first, first + std::ssize(out),
                       [&](int64_t begin, int64_t end, int64_t block) {
                         const float* table = floats_.data<float>() + block * floats_.shape().back();
                         for (int64_t i = begin; i < end; ++i) out[i - first] = table[indices[i]];
                       });
    if (!weight.scales) return;
    const auto* scales = table_scales_.data<float>();
    for_each_block_run(weight.indices.shape(), table_scales_.shape(), first, first + std::ssize(out),
                       [&](int64_t begin, int64_t end, int64_t block) {
                         for (int64_t i = begin; i < end; ++i) out[i - first] *= scales[block];
                       });
  }

  void decode(const Pruned& weight, int64_t first, std::span<float> out) const {
    const int64_t counted = first / kMarksCounted;
    const float* next =
        floats_.data<float>() + marks_before_[counted] + count_marks(weight, counted * kMarksCounted, first);
    const uint8_t* mark = weight.mask.data<uint8_t>() + first;
    for (float& element : out) element = *mark++ != 0 ? *next++ : 0;
  }

  Encoding encoding_;
  // All in float32.
  Tensor floats_;
  Tensor table_scales_;
  Tensor zero_points_;
  Ints marks_before_;
};

/// A scale is multiplied by up to 255, so it has to be accurate where the weights themselves would still be. A channel
/// that is far fainter than the others counts for less.
bool survive_in_half(const Tensor& scales) {
  constexpr double kMostError = 1.0 / 256;
  constexpr double kFaint = 1.0 / 64;
  const std::vector<double> exact = to_doubles(scales);
  double largest = 0;
  for (const double scale : exact) largest = std::max(largest, std::abs(scale));
  return std::ranges::equal(exact, to_doubles(cast(scales, DType::f16)), [&](double scale, double rounded) {
    return std::abs(rounded - scale) <= kMostError * std::max(std::abs(scale), kFaint * largest);
  });
}

/// Whether a file can hold its codes.
bool has_byte_codes(const Encoding& encoding) {
  const DType dtype = codes_of(encoding).dtype();
  const auto* quantized = std::get_if<Quantized>(&encoding);
  return (dtype == DType::u8 || dtype == DType::i8) && (quantized == nullptr || quantized->zero_point.dtype() == dtype);
}

}  // namespace

Tensor encoded_tensor(Encoding encoding) {
  validate(encoding);
  const DType dtype = floats_of(encoding).dtype();
  Ints shape = codes_of(encoding).shape();
  return deferred_decoding(dtype, std::move(shape), std::make_shared<WeightDecoder>(std::move(encoding)));
}

Tensor looked_up(const Tensor& indices, const Tensor& table, int64_t axis) {
  check(table.rank() == indices.rank() + 2 && indices.dtype() == DType::u8,
        "a table of [{}] does not fit indices of [{}]", join(table.shape()), join(indices.shape()));
  const int64_t entries = table.shape()[indices.rank()];
  const int64_t length = table.shape().back();
  const int bits = std::countr_zero(static_cast<uint64_t>(entries));
  if (length == 1 && is_float(table.dtype()) && std::ranges::count(kIndexWidths, bits) > 0 && entries == 1 << bits)
    return encoded_tensor(Palettized{bits, indices, table.reshaped({table.shape().begin(), table.shape().end() - 1})});
  const int64_t inner = AxisSplit(indices.shape(), axis).inner;
  Ints shape = indices.shape();
  shape[axis] *= length;
  // The elements of all vectors make a table of numbers, if an index can tell so many apart.
  const auto* width = std::ranges::find_if(kIndexWidths, [&](int wide) { return entries * length <= 1 << wide; });
  const bool stays_encoded = is_float(table.dtype()) && width != std::end(kIndexWidths);
  const Tensor values = cast(table, DType::f32);
  Tensor result(stays_encoded ? DType::u8 : DType::f32, shape);
  for_each_block(indices.shape(), {table.shape().begin(), table.shape().end() - 2}, [&](int64_t i, int64_t block) {
    const int64_t index = indices.data<uint8_t>()[i];
    check(index < entries, "the index {} is outside a table of {}", index, entries);
    const float* entry = values.data<float>() + (block * entries + index) * length;
    for (int64_t k = 0; k < length; ++k) {
      const int64_t place = (i / inner * length + k) * inner + i % inner;
      if (stays_encoded) {
        result.mutable_data<uint8_t>()[place] = static_cast<uint8_t>(index * length + k);
      } else {
        result.mutable_data<float>()[place] = entry[k];
      }
    }
  });
  if (!stays_encoded) return cast(result, table.dtype());
  Ints table_shape(table.shape().begin(), table.shape().end() - 2);
  std::vector<float> numbers(element_count(table_shape) << *width);
  for (int64_t block = 0; block < element_count(table_shape); ++block)
    std::copy_n(values.data<float>() + block * entries * length, entries * length, &numbers[block << *width]);
  table_shape.push_back(1 << *width);
  return encoded_tensor(
      Palettized{*width, result, cast(tensor_from(DType::f32, table_shape, std::move(numbers)), table.dtype())});
}

std::optional<Tensor> with_block_scales(const Tensor& x, const Tensor& scales) {
  std::optional<Encoding> encoding = encoding_of(x);
  auto* palette = encoding ? std::get_if<Palettized>(&*encoding) : nullptr;
  if (palette == nullptr || palette->scales || scales.dtype() != x.dtype()) return std::nullopt;
  palette->scales = scales;
  return encoded_tensor(std::move(*palette));
}

bool is_encoded(const Tensor& x) {
  return dynamic_cast<const WeightDecoder*>(derivation_of(x).decoder.get()) != nullptr;
}

std::optional<Encoding> encoding_of(const Tensor& x) {
  const Derivation derivation = derivation_of(x);
  const auto* decoder = dynamic_cast<const WeightDecoder*>(derivation.decoder.get());
  if (decoder == nullptr || x.size() == 0 || !is_float(x.dtype()) || !has_byte_codes(decoder->encoding()))
    return std::nullopt;
  std::optional<Encoding> encoding = reshaped(decoder->encoding(), x.shape());
  if (!encoding) return std::nullopt;

  // Every form is linear in its floats, so a step is done to those alone.
  Tensor& floats = floats_of(*encoding);
  const bool has_scales = std::holds_alternative<Quantized>(*encoding);
  floats = cast(floats, DType::f32);
  for (const auto& step : derivation.steps) {
    if (const auto* scaling = std::get_if<Scaling>(&step)) {
      if (scaling->gains.size() > 1) return std::nullopt;
      if (floats.size() > 0) floats = lease(deferred_scaling(floats, scaling->gains));
      continue;
    }
    const DType dtype = std::get<DType>(step);
    if (dtype == DType::bf16 || (dtype == DType::f16 && has_scales && !survive_in_half(floats))) return std::nullopt;
    floats = cast(cast(floats, dtype), DType::f32);
  }
  if (x.dtype() == DType::f16) floats = cast(floats, DType::f16);
  if (auto* palettized = std::get_if<Palettized>(&*encoding); palettized != nullptr && palettized->scales) {
    if (x.dtype() == DType::f16 && !survive_in_half(*palettized->scales)) return std::nullopt;
    palettized->scales = cast(*palettized->scales, floats.dtype());
  }
  return encoding;
}

}  // namespace transom::compression
