// Lowers matrix products, linear layers and recurrent layers to the one GEMM kernel.
//
// Operands are strided views, so transposing one costs nothing, and the work here is to choose the product with the
// best shape. If one operand is a single matrix, all leading axes of the other fold into the rows of one large product.
// Otherwise there is a product for each item of the batch. Such a batch whose left operand is the softmax of another
// is an attention, and the two then run as one kernel that never stores all the scores.

#include <algorithm>

#include "ir/ops/normalize.h"
#include "ir/ops/products.h"
#include "ir/ops/recurrent.h"
#include "runtime/cpu/kernels/attention.h"
#include "runtime/cpu/kernels/product.h"
#include "runtime/cpu/kernels/recurrence.h"
#include "runtime/cpu/plan/epilogue.h"
#include "runtime/cpu/plan/lower_compressed.h"
#include "transforms/patterns.h"

namespace transom {
namespace {

View transposed_matrices(const View& x) { return x.swapped(x.rank() - 2, x.rank() - 1); }

/// x[rows..., depth] times one matrix. The rows keep the order in which they lie.
View multiply_rows(const Lowering& l, const View& x, const View& matrix) {
  const Ints order = fast::with_innermost(x.order(), x.rank() - 1);
  Ints shape = x.shape;
  shape.back() = matrix.shape[1];
  View result = l.arrays.allocate(DType::f32, shape, order);
  if (multiply_compressed(l, x.transposed(order), matrix, result.transposed(order))) return result;
  const View left = l.arrays.floats(x);
  l.run("matrix product",
        fast::layer_of(fast::matrix_product(left.transposed(order), matrix, result.transposed(order)), result.buffer,
                       shape.back()),
        left, matrix);
  return result;
}

/// Both have the result's leading axes.
void multiply_items(const Lowering& l, const View& left, const View& right, const View& result) {
  const auto batch = fast::matrix_product(left, right, result);
  l.arrays.run("matrix product", fast::layer_of(batch, result.buffer, result.shape.back()), {left, right}, batch);
}

/// The batch of products that gives an attention's scores.
struct Scoring {
  const Task* task;
  /// The buffer that the softmax reads.
  int scores;
  bool clears_nan;
};

/// Nothing unless `weights` are the softmax of whole rows of such a batch, and are used by this node alone.
std::optional<Scoring> find_scoring(const Lowering& l, const View& weights) {
  Schedule& schedule = l.arrays.schedule();
  const auto writer_of = [&](int buffer) {
    const int writer = schedule.buffer(buffer).writer;
    return writer >= 0 ? &schedule.tasks()[writer] : nullptr;
  };
  const Value uncleared = patterns::before_clearing(l.node.inputs[0]);
  const auto* softmax = (uncleared ? uncleared : l.node.inputs[0]).produced_by<Softmax>();
  const bool is_whole = weights.dtype == DType::f32 && weights.offset == 0 && weights.walk().is_dense();
  if (softmax == nullptr || softmax->axis != weights.rank() - 1 || !l.is_only_user || !is_whole) return std::nullopt;
  const Task* normalizing = writer_of(weights.buffer);
  if (normalizing != nullptr && uncleared && uncleared.dtype() == DType::f32) {
    for (const int read : normalizing->all_reads()) {
      if (const Task* writer = writer_of(read); writer != nullptr && writer->node == &uncleared.node())
        normalizing = writer;
    }
  }
  if (normalizing == nullptr || normalizing->name != kSoftmax) return std::nullopt;

  const int scores = normalizing->reads[0];
  const Task* task = writer_of(scores);
  if (task == nullptr || task->batch == nullptr || task->fusion.size != weights.size()) return std::nullopt;
  const fast::Product::Sizes& sizes = task->batch->sizes();
  const bool has_same_rows = sizes.columns == weights.shape.back() && sizes.rows == weights.shape[weights.rank() - 2];
  return has_same_rows ? std::optional(Scoring{task, scores, static_cast<bool>(uncleared)}) : std::nullopt;
}

/// Does `multiply_items` as the end of an attention, if it is one. The tasks that made the weights are then left
/// without a use.
bool attend(const Lowering& l, const View& weights, const View& values, const View& result) {
  const std::optional<Scoring> found = find_scoring(l, weights);
  if (!found) return false;
  const Task* scoring = found->task;
  const int scores = found->scores;

  // The scale and the mask were fused into the first product. They become the adjustment of each block of scores.
  Task copy{.reads = scoring->reads, .writes = scoring->writes, .fusion = scoring->fusion};
  std::erase_if(copy.fusion.stores, [&](const fast::Fusion::Store& store) { return store.place.buffer != scores; });
  copy.fusion.prune();
  const auto is_product = [&](const fast::Fusion::Term& term) {
    return term.source && term.source->buffer == copy.writes[0];
  };
  if (std::ranges::none_of(copy.fusion.terms, is_product)) return false;
  Finishing adjustment = finishing_of(copy.fusion, copy.writes[0], weights.shape.back(), l.arrays.schedule());
  std::vector<View> reads{values};
  for (const std::vector<int>& buffers : {copy.all_reads(), adjustment.reads}) {
    for (const int buffer : buffers) reads.push_back({{buffer}});
  }
  const auto mixing = fast::matrix_product({{scores}, weights.shape, weights.strides}, values, result);
  l.arrays.run("attention",
               fast::attention({scoring->batch, std::move(adjustment.epilogue), scores, mixing, found->clears_nan},
                               result.buffer),
               reads);
  return true;
}

/// x[..., depth] times a constant matrix. Where many elements lie inside the depth, as an image's channels do inside
/// its rows, those become the columns of the product, and the result is laid out like x.
View apply_matrix(const Lowering& l, const View& x, const View& matrix) {
  constexpr int64_t kFewestColumns = 32;
  const Ints order = x.order();
  const int64_t at = std::ranges::find(order, x.rank() - 1) - order.begin();
  const View sorted = x.transposed(order);
  const AxisSplit split(sorted.shape, at);
  const std::optional<View> right = sorted.reshaped({split.outer, split.length, split.inner});
  const bool is_small = matrix.size() <= x.size();
  if (!right || split.inner < kFewestColumns || !is_small) return multiply_rows(l, x, matrix);

  Ints shape = x.shape;
  shape.back() = matrix.shape[1];
  View result = l.arrays.allocate(DType::f32, shape, order);
  const View left = l.arrays.arranged(l.arrays.floats(transposed_matrices(matrix)), {0, 1});
  multiply_items(l, left.broadcast_to({split.outer, shape.back(), split.length}), *right,
                 *result.transposed(order).reshaped({split.outer, shape.back(), split.inner}));
  return result;
}

bool is_one_matrix(const View& x) { return x.axes(0, x.rank() - 2).size() == 1; }

View matrix_of(const View& x) { return x.axes(x.rank() - 2, x.rank()); }

View multiply(const Lowering& l, const View& a, const View& b) {
  const Ints shape = l.shape();
  const auto spread = [&](const View& x) {
    Ints sizes = shape;
    std::copy(x.shape.end() - 2, x.shape.end(), sizes.end() - 2);
    return x.broadcast_to(sizes);
  };
  const Schedule& schedule = l.arrays.schedule();
  if (is_one_matrix(b)) return (schedule.is_constant(b) ? apply_matrix : multiply_rows)(l, spread(a), matrix_of(b));
  if (is_one_matrix(a) && schedule.is_constant(a))
    return transposed_matrices(apply_matrix(l, transposed_matrices(spread(b)), transposed_matrices(matrix_of(a))));
  View result = l.arrays.allocate(DType::f32, shape, fast::row_major(std::ssize(shape)));
  if (!attend(l, spread(a), spread(b), result)) multiply_items(l, spread(l.arrays.floats(a)), spread(b), result);
  return result;
}

Lowered lower(const Lowering& l, const MatMul& op) {
  return {l.rounded(multiply(l, op.transpose_a ? transposed_matrices(l.in(0)) : l.in(0),
                             op.transpose_b ? transposed_matrices(l.in(1)) : l.in(1)))};
}

Lowered lower(const Lowering& l, const Linear& /*op*/) {
  const View product = multiply(l, l.in(0), transposed_matrices(l.in(1)));
  return {l.rounded(l.operands.size() == 3 ? l.arrays.add(product, l.in(2)) : product)};
}

Lowered lower(const Lowering& l, const Recurrent& op) {
  if (op.cell != Cell::lstm && op.cell != Cell::gru) return {};
  Arrays& a = l.arrays;
  const auto dense = [&](const View& x) { return a.arranged(a.floats(x), fast::row_major(x.rank())); };
  const View from_input = dense(a.add(multiply_rows(l, l.in(0), transposed_matrices(l.in(1))), l.in(3)));
  const View bias = dense(l.in(4));
  fast::Recurrence steps{from_input, transposed_matrices(l.in(2)), bias, a.allocate(DType::f32, l.shape(), {0, 1, 2})};
  std::vector<View> reads{from_input, bias};
  Lowered results{steps.result};
  for (size_t state = 5; state < l.operands.size(); ++state) {
    reads.push_back(dense(l.in(state)));
    results.push_back(a.allocate(DType::f32, l.in(state).shape, {0, 1}));
    steps.states.push_back({reads.back(), results.back()});
  }
  std::unique_ptr<fast::Weighted> kernel = fast::recurrence(steps);
  l.prepare(*kernel, "recurrence", steps.weight, reads);
  a.run("recurrence", std::move(kernel), reads, results);
  return results;
}

}  // namespace

Lowered lower_product(const Lowering& l) {
  return lower_as<MatMul, Linear, Recurrent>(
      l, [&](const auto& op) { return l.is_on_floats() ? lower(l, op) : Lowered(); });
}

}  // namespace transom
