#include "runtime/cpu/plan/lower_compressed.h"

#include <algorithm>

#include "ir/ops/indexing.h"
#include "ir/ops/quantize.h"
#include "reference/kernels/movement.h"
#include "runtime/cpu/kernels/compact_product.h"
#include "runtime/cpu/kernels/reductions.h"
#include "support/parallel.h"
#include "tensor/cast.h"
#include "tensor/deferred.h"

namespace transom {
namespace {

using fast::IntegerFilters;
using Kind = kernels::simd::Function::Kind;

/// Null unless `x` has each element of a constant once, in the constant's own type.
const Tensor* whole_constant(const Lowering& l, const View& x) {
  const std::optional<Tensor>& constant = l.arrays.schedule().buffer(x.buffer).constant;
  const bool is_whole = l.weights != nullptr && constant && constant->dtype() == x.dtype && x.offset == 0 &&
                        constant->size() == x.size() && x.transposed(x.order()).walk().is_dense();
  return is_whole ? &*constant : nullptr;
}

/// `filters` is [column, segments..., depth...], where the last `depth_axes` make the depth.
std::shared_ptr<const IntegerFilters> integer_filters(const Lowering& l, const View& filters, int64_t depth_axes) {
  const int64_t columns = filters.shape[0];
  const View column = filters.axes(1, filters.rank());
  const int64_t stride = columns == 1 ? column.size() : filters.strides[0];
  if (whole_constant(l, filters) == nullptr || (stride != 1 && stride != column.size())) return nullptr;
  return l.weights->form<IntegerFilters>(
      filters, l.node, depth_axes == 1 ? "integers" : "merged integers", l.arrays.schedule(),
      [&](const Tensor& weight) {
        IntegerFilters::Arrangement arrangement{columns, stride, column.axes(0, column.rank() - depth_axes).size(), {}};
        column.walk().for_each(0, column.size(), [&](int64_t offset) { arrangement.offsets.push_back(offset); });
        return IntegerFilters::of(weight, arrangement);
      });
}

void run_integers(const Lowering& l, std::string_view name, const fast::Image& image, const fast::Bytes& x,
                  std::shared_ptr<const IntegerFilters> filters, const kernels::Window& window, const View& result) {
  l.arrays.run(name, fast::integer_convolution(image, x, std::move(filters), window, result),
               {image.view, x.scale, x.zero_point});
}

class Lookup final : public fast::Kernel {
 public:
  Lookup(Tensor table, View indices, const fast::Place& result)
      : table_(std::move(table)), indices_(std::move(indices)), result_(result) {}

  void run(const fast::Memory& memory) const override {
    const Tensor indices(indices_.dtype, {indices_.size()}, memory.bytes(indices_), nullptr);
    kernels::check_indices(indices, table_.shape()[0]);
    const Ints rows = to_ints(indices);
    const int64_t length = table_.size() / table_.shape()[0];
    parallel_for(std::ssize(rows), length, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Tensor row = elements_of(table_, rows[i] * length, length);
        std::copy_n(row.data(), row.byte_size(), memory.bytes(result_) + i * row.byte_size());
      }
    });
  }

 private:
  Tensor table_;
  View indices_;
  fast::Place result_;
};

}  // namespace

fast::Bytes lower_quantizer(const Lowering& l) {
  Arrays& a = l.arrays;
  if (const auto* op = l.node.op.as<FakeQuantize>()) {
    const View scale = a.number(static_cast<float>(op->scale));
    const View zero_point = a.number(static_cast<float>(op->zero_point + (op->is_signed ? 128 : 0)));
    return {a.compute({Kind::quantize}, {l.in(0), scale, zero_point}, DType::u8), scale, zero_point};
  }
  const View x = a.arranged(a.floats(l.in(0)), l.in(0).order());
  const auto extreme = [&](ReduceFn fn, BinaryFn with_zero) {
    const View found = a.allocate(DType::f32, {}, {});
    a.run("reduction", fast::reduction(fn, x, {{x.size()}, 0}, found), {x}, {found});
    return a.binary(with_zero, found, a.number(0));
  };
  const View lowest = extreme(ReduceFn::min, BinaryFn::min);
  const View levels = a.number(static_cast<float>(l.node.op.as<FakeQuantizeDynamic>()->levels));
  const View step = a.binary(BinaryFn::div, a.sub(extreme(ReduceFn::max, BinaryFn::max), lowest), levels);
  const View scale = a.binary(BinaryFn::max, step, a.number(std::numeric_limits<float>::min()));
  const View zero_point = a.unary(UnaryFn::neg, a.unary(UnaryFn::round, a.binary(BinaryFn::div, lowest, scale)));
  if (l.node.op.as<FakeQuantizeDynamic>()->levels == 255)
    return {a.compute({Kind::quantize}, {x, scale, zero_point}, DType::u8), scale, zero_point};
  return {a.binary(BinaryFn::min, a.compute({Kind::quantize}, {x, scale, zero_point}), levels, DType::u8), scale,
          zero_point};
}

bool multiply_compressed(const Lowering& l, const View& x, const View& matrix, const View& result) {
  if (whole_constant(l, matrix) == nullptr) return false;
  const auto [depth, columns] = std::pair(matrix.shape[0], matrix.shape[1]);
  const std::optional<fast::Bytes> bytes = l.arrays.bytes_behind(x);
  if (auto filters = bytes ? integer_filters(l, matrix.swapped(0, 1), 1) : nullptr) {
    const int64_t rows = x.size() / depth;
    const View dense = l.arrays.arranged(bytes->bytes, fast::row_major(x.rank()));
    run_integers(l, "integer product", fast::Image({dense, {1, depth, rows}, {0, 1, depth}}), *bytes,
                 std::move(filters), {{1}, {1}, {1}, {0}}, {result, {1, columns, rows}, {0, 1, columns}});
    return true;
  }
  const bool is_transposed = matrix.strides[0] == 1;
  auto compact =
      l.weights->form<fast::CompactMatrix>(matrix, l.node, "compact", l.arrays.schedule(), [&](const Tensor& weight) {
        return fast::CompactMatrix::of(
            weight.reshaped(is_transposed ? Ints{matrix.shape[1], matrix.shape[0]} : matrix.shape), is_transposed);
      });
  if (compact == nullptr) return false;
  const View left = l.arrays.floats(x);
  l.arrays.run("compact product", fast::compact_product(left, std::move(compact), result), {left});
  return true;
}

bool convolve_integers(const Lowering& l, const View& x, const View& filters, kernels::Window window,
                       const View& result) {
  const std::optional<fast::Bytes> bytes = l.arrays.bytes_behind(x);
  if (!bytes) return false;
  const std::optional<Tensor> zero_point = l.arrays.contents(bytes->zero_point);
  const bool merges = has_short_taps(filters.shape[1], window) && zero_point;
  auto packed =
      integer_filters(l, filters.transposed(fast::with_innermost(fast::row_major(filters.rank()), 1)), merges ? 2 : 1);
  if (packed == nullptr) return false;
  fast::Image image(l.arrays.arranged(bytes->bytes, fast::with_innermost(fast::row_major(x.rank()), 1)));
  if (merges) merge_taps(l, image, window, result, cast(*zero_point, DType::u8));
  run_integers(l, "integer convolution", image, *bytes, std::move(packed), window, result);
  return true;
}

Lowered lower_lookup(const Lowering& l) {
  const Tensor* table = l.node.op == Gather{0} && l.operands[0].size() == 1 ? whole_constant(l, l.in(0)) : nullptr;
  if (table == nullptr || !l.in(0).walk().is_dense() || !is_deferred(*table)) return {};
  Tensor rows = table->reshaped(l.in(0).shape);
  const View indices = l.arrays.joined(l.operands[1], false);
  const Ints shape = l.shape();
  const View result = l.arrays.allocate(rows.dtype(), shape, fast::row_major(std::ssize(shape)));
  l.arrays.run("lookup", std::make_unique<Lookup>(std::move(rows), indices, result), {indices}, {result});
  return {result};
}

}  // namespace transom
