// Compressed weights. One keeps its encoding if the graph has such a one, and is otherwise plain arithmetic.

#include <algorithm>

#include "formats/coreai/read/call.h"
#include "support/limits.h"
#include "tensor/cast.h"
#include "tensor/strided.h"
#include "weights/encoded_tensor.h"

namespace transom::coreai {
namespace {

using namespace compression;

/// The elements, also where one of them fills the tensor. Nothing if they are computed.
std::optional<Tensor> elements_in(Value x) {
  if (const Tensor* tensor = constant_of(x)) return *tensor;
  const Tensor* one = x.produced_by<Expand>() != nullptr ? constant_of(x.node().inputs[0]) : nullptr;
  if (one == nullptr || one->size() != 1 || !x.shape().is_constant()) return std::nullopt;
  const Ints shape = x.shape().values();
  check(static_cast<uint64_t>(element_count(shape)) <= limits::kInflatedBytes / byte_width(x.dtype()),
        "a weight of {} that one element fills is beyond the limit", x.type());
  return gather_strided(*one, shape, {0, Ints(shape.size(), 0)});
}

Tensor required_elements(Call& c, size_t index) {
  const std::optional<Tensor> elements = elements_in(c.value(index));
  if (!elements) fail("its operand {} has to be a constant", index);
  return *elements;
}

/// With one block on each axis along which the scales and the zero points repeat.
Quantized without_repeats(Quantized weight) {
  for (int64_t axis = 0; axis < weight.scale.rank(); ++axis) {
    const Ints counts = weight.scale.shape();
    Ints fewer = counts;
    fewer[axis] = 1;
    Layout first = Layout::contiguous(counts);
    first.strides[axis] = 0;
    const auto repeats = [&](const Tensor& x) { return bytes_of(gather_strided(x, counts, first)) == bytes_of(x); };
    if (counts[axis] <= 1 || !repeats(weight.scale) || !repeats(weight.zero_point)) continue;
    weight.scale = gather_strided(weight.scale, fewer, first);
    weight.zero_point = gather_strided(weight.zero_point, fewer, first);
  }
  return weight;
}

/// A value for each block, as one for each element.
Value spread(Builder& b, Value blocks, const Shape& shape) {
  check(blocks.rank() == shape.rank(), "the blocks {} do not fit {}", blocks.shape(), shape);
  for (int64_t axis = 0; axis < shape.rank(); ++axis) {
    const Dim count = blocks.dim(axis);
    if (count == 1 || count == shape[axis]) continue;
    b.require(divides(count, shape[axis]), "the blocks divide the data");
    const Shape apart = blocks.shape().spliced(axis + 1, 0, {floor_div(shape[axis], count)});
    blocks = b.reshape(b.expand(b.unsqueeze(blocks, axis + 1), apart), blocks.shape().with(axis, shape[axis]));
  }
  return blocks;
}

bool is_zero(Value x) {
  const Tensor* tensor = constant_of(x.produced_by<Expand>() != nullptr ? x.node().inputs[0] : x);
  return tensor != nullptr && std::ranges::all_of(to_doubles(*tensor), [](double number) { return number == 0; });
}

Value shift_scale(Call& c) {
  const Value data = c.value(0);
  const DType dtype = traits_of(c.result_type().element).dtype;
  const auto per_element = [&](size_t index) {
    return spread(c.b, c.b.cast(c.value(index), DType::f32), data.shape());
  };
  const std::optional<Tensor> scale = elements_in(c.value(1));
  const std::optional<Tensor> zero_point = elements_in(c.value(2));
  const bool has_bytes = constant_of(data) != nullptr && (data.dtype() == DType::i8 || data.dtype() == DType::u8);
  const bool only_scales = constant_of(data) != nullptr && scale && is_zero(c.value(2));
  Value scaled;
  if (const std::optional<Tensor> palette =
          only_scales ? with_block_scales(*constant_of(data), *scale) : std::nullopt) {
    scaled = c.b.constant(*palette);
  } else if (has_bytes && scale && zero_point && is_float(dtype) && scale->shape() == zero_point->shape()) {
    const int bits = traits_of(c.operand_type(0).element).bits <= 4 ? 4 : 8;
    scaled =
        c.b.constant(encoded_tensor(without_repeats({bits, *constant_of(data), cast(*scale, dtype), *zero_point})));
  } else {
    scaled = c.b.mul(c.b.sub(c.b.cast(data, DType::f32), per_element(2)), per_element(1));
  }
  return is_zero(c.value(3)) ? scaled : c.b.add(c.b.cast(scaled, DType::f32), per_element(3));
}

Value lut_to_dense(Call& c) {
  const Tensor indices = required_elements(c, 0);
  return c.b.constant(looked_up(indices, required_elements(c, 1), c.axis(2, std::max(indices.rank(), 1))));
}

Value build_sparse(Call& c) {
  const Tensor values = required_elements(c, 0);
  const Tensor mask = cast(cast(required_elements(c, 1), DType::boolean), DType::u8);
  c.set_mask(c.b.constant(mask));
  return c.b.constant(encoded_tensor(Pruned{mask, values.reshaped({values.size()})}));
}

/// For an op that decodes only the elements that its first operand has.
template <Value (*kDecode)(Call&)>
Value where_present(Call& c) {
  const Value mask = c.held(0).mask;
  check(static_cast<bool>(mask), "its first operand is not sparse");
  const Value dense = kDecode(c);
  check(dense.shape() == mask.shape(), "a sparse table of vectors is not supported");
  c.set_mask(mask);
  return c.b.select(c.b.cast(mask, DType::boolean), dense, 0);
}

constexpr OpReader kReaders[] = {
    {"blockwise_shift_scale", shift_scale},
    {"lut_to_dense", lut_to_dense},
    {"build_sparse_with_bitmask", build_sparse},
    {"sparse_with_bitmask_to_dense", [](Call& c) { return c.value(); }},
    {"lut_to_sparse_with_bitmask", where_present<lut_to_dense>},
    {"sparse_with_bitmask_blockwise_shift_scale", where_present<shift_scale>},
};

}  // namespace

OpFamily weight_ops() { return kReaders; }

}  // namespace transom::coreai
