#include "runtime/caches.h"

#include <algorithm>

#include "ir/type_rule.h"
#include "runtime/cpu/kernels/cached_attention.h"
#include "support/checked.h"
#include "support/parallel.h"
#include "tensor/cast.h"
#include "tensor/memory.h"
#include "transforms/patterns.h"
#include "transforms/recognize.h"
#include "transforms/rewrite.h"

namespace transom {
namespace {

using namespace patterns;

bool has_fast_floats(Value x) { return x.dtype() == DType::f32 || x.dtype() == DType::f16; }
Shape leading(Value x) { return x.shape().first(x.rank() - 2); }

bool extends_input(Value x, const Values& inputs) {
  const auto* concat = x.produced_by<Concat>();
  const auto* update = x.produced_by<SliceUpdate>();
  const bool is_along_positions = concat != nullptr
                                      ? concat->axis == x.rank() - 2
                                      : update != nullptr && update->axis == x.rank() - 2 && update->step == 1;
  return is_along_positions && has_fast_floats(x) && std::ranges::count(inputs, operand(x)) > 0;
}

/// The keys or the values of an attention, as they are kept.
struct Cache {
  Value held;
  double factor = 1;
};

/// Looks through what only repeats heads, cuts off unused positions, scales, or changes the type.
std::optional<Cache> cache_behind(Value x, const Values& inputs) {
  double factor = 1;
  for (bool is_transposed = false; x.rank() >= 2 && has_fast_floats(x);) {
    if (!is_transposed && extends_input(x, inputs)) return Cache{x, factor};
    if (const WithNumber multiple = as_multiple(x); multiple.value != x) {
      x = multiple.value;
      factor *= multiple.number;
      continue;
    }
    const Op& op = x.node().op;
    if (x.node().inputs.size() != 1 || operand(x).rank() < 2) break;
    const Value source = operand(x);
    const int last = x.rank() - 1;
    const bool keeps_matrices = source.dim(-1) == x.dim(-1) && source.dim(-2) == x.dim(-2);
    Ints swap = axis_range(0, x.rank());
    std::swap(swap[last - 1], swap[last]);
    const auto* slice = op.as<Slice>();
    const bool repeats = op.as<Expand>() != nullptr && last >= 2 && source.shape() == x.shape().with(last - 2, 1);
    const bool cuts = slice != nullptr && !is_transposed && slice->begin == Shape::filled(x.rank(), 0) &&
                      slice->step == Ints(x.rank(), 1) && source.shape().with(last - 1, x.dim(-2)) == x.shape();
    if (op == Transpose{swap}) {
      is_transposed = !is_transposed;
    } else if (op.as<Cast>() == nullptr && !(op.as<Reshape>() != nullptr && keeps_matrices) && !repeats && !cuts) {
      break;
    }
    x = source;
  }
  return std::nullopt;
}

Value as_cached_attention(Builder& b, const Node& node, const Values& in, const Values& inputs) {
  const bool is_product = node.op == MatMul{};
  if ((!is_product && node.op.as<Attention>() == nullptr) || !cache_behind(in[is_product ? 1 : 2], inputs)) return {};
  const Value cleared = is_product ? before_clearing(in[0]) : Value();
  const Value whole = is_product ? recognize_attention(b, cleared ? cleared : in[0], in[1]) : b.build(node.op, in);
  const auto* attention = whole ? whole.produced_by<Attention>() : nullptr;
  if (attention == nullptr) return {};
  Values operands = whole.node().inputs;
  const Value query = operands[0];
  const std::optional<Cache> keys = cache_behind(operands[1], inputs);
  const std::optional<Cache> values = cache_behind(operands[2], inputs);
  if (!keys || !values || values->factor != 1 || leading(keys->held) != leading(values->held)) return {};
  const auto serves_heads = [&](Value x) {
    return leading(x) == leading(query) || (query.rank() > 2 && leading(x) == leading(query).with(query.rank() - 3, 1));
  };
  if (!serves_heads(operands[1]) || !serves_heads(operands[2]) ||
      whole.shape() != query.shape().with(query.rank() - 1, whole.dim(-1)) ||
      operands[1].dim(-2) != operands[2].dim(-2))
    return {};
  const CachedAttention op{attention->scale * keys->factor, operands[1].dim(-2), static_cast<bool>(cleared)};
  operands[1] = keys->held;
  operands[2] = values->held;
  return b.build(op, operands);
}

/// In the workspace's memory, whose pages are in place.
Tensor result_in(Workspace& workspace, DType dtype, Ints shape) {
  const std::shared_ptr<std::byte> memory = workspace.result(allocatable_bytes(dtype, shape));
  return {dtype, std::move(shape), memory.get(), memory};
}

Tensor concatenated(const Tensors& parts, Tensor result) {
  constexpr int64_t kPiece = 32 << 10;
  const int64_t heads = AxisSplit(result.shape(), result.rank() - 2).outer;
  if (result.size() == 0) return result;
  const int64_t bytes = static_cast<int64_t>(result.byte_size()) / heads;
  const int64_t pieces = ceil_div(bytes, kPiece);
  parallel_for(heads * pieces, std::min(bytes, kPiece) / 4, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t head = index / pieces;
      const int64_t wanted = index % pieces * kPiece;
      for (int64_t start = 0; const Tensor& part : parts) {
        const int64_t size = static_cast<int64_t>(part.byte_size()) / heads;
        const int64_t first = std::max(wanted, start);
        const int64_t count = std::min(wanted + kPiece, start + size) - first;
        if (count > 0)
          std::copy_n(part.data() + head * size + (first - start), count, result.mutable_data() + head * bytes + first);
        start += size;
      }
    }
  });
  return result;
}

}  // namespace

Types CachedAttention::types(TypeRule& rule) const {
  const Type& query = rule.input(0);
  return {{query.dtype, query.shape.with(query.rank() - 1, rule.input(2).shape.back())}};
}

std::optional<Graph> with_cached_attention(const Graph& graph) {
  const auto extends = [&](const Node& node) {
    return node.types.size() == 1 && extends_input(node.result(), graph.inputs());
  };
  if (!any_node(graph, extends)) return std::nullopt;
  Builder b;
  const Values inputs = copy_inputs(b, graph);
  const NodeRewrite rewrite = [&](Builder& inner, const Node& node, const Values& in) {
    const Value attention = as_cached_attention(inner, node, in, inputs);
    return attention ? std::optional(Values{attention}) : std::nullopt;
  };
  Values outputs = inline_graph(b, graph, inputs, rewrite);
  return std::move(b).finish(std::move(outputs));
}

CacheNodes::CacheNodes(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  for_each_node(graph.body(), [&](const Node& node) {
    if (node.op.as<CachedAttention>() == nullptr) return;
    nodes_.insert(&node);
    for (const Dim& size : node.inputs[0].shape())
      std::ranges::copy(size.symbols(), std::back_inserter(steady_symbols_));
    for (const Value cache : {node.inputs[1], node.inputs[2]}) {
      if (!extends_input(cache, graph.inputs())) continue;
      nodes_.insert(&cache.node());
      const bool runs_once = std::ranges::count(graph.body().nodes, &cache.node()) > 0;
      if (cache.produced_by<SliceUpdate>() != nullptr && uses[operand(cache).id()] == 1 && runs_once)
        overwriting_.insert(&cache.node());
    }
  });
}

bool CacheNodes::varies(const Dim& size) const {
  return !nodes_.empty() && std::ranges::any_of(size.symbols(), [&](const Dim& symbol) {
    return std::ranges::find(steady_symbols_, symbol) == steady_symbols_.end();
  });
}

Overwrites::~Overwrites() {
  for (const auto& [place, bytes] : earlier_)
    std::copy_n(reinterpret_cast<const std::byte*>(bytes.data()), bytes.size(), place);
}

void Overwrites::write(const std::byte* from, size_t count, std::byte* to) {
  earlier_.emplace_back(to, std::string(reinterpret_cast<const char*>(to), count));
  std::copy_n(from, count, to);
}

Tensor run_cache_node(const Node& node, const Tensors& operands, const Bindings& sizes, Workspace& workspace,
                      Overwrites* overwrites) {
  const DType dtype = node.types[0].dtype;
  if (const auto* op = node.op.as<CachedAttention>()) {
    const int64_t length = sizes.evaluate(op->length);
    for (const Tensor& cache : std::span(operands).subspan(1, 2))
      check(length <= cache.shape()[cache.rank() - 2], "{} positions do not fit {}", length, Type::of(cache));
    return cast(kernels::fast::attend_to_cache({operands[0], operands[1], operands[2],
                                                operands.size() > 3 ? &operands[3] : nullptr, length,
                                                static_cast<float>(op->scale), op->clears_nan}),
                dtype);
  }
  const auto room = [&] { return result_in(workspace, dtype, sizes.evaluate(node.types[0].shape)); };
  if (node.op.as<Concat>() != nullptr) return concatenated(operands, room());

  const Tensor& part = operands[1];
  const AxisSplit split(operands[0].shape(), part.rank() - 2);
  const int64_t begin = sizes.evaluate(node.op.as<SliceUpdate>()->begin);
  const int64_t count = part.shape()[part.rank() - 2];
  check(begin >= 0 && begin <= split.length - count, "{} positions from {} on do not fit {}", count, begin,
        Type::of(operands[0]));
  Tensor result = overwrites != nullptr ? operands[0] : concatenated({operands[0]}, room());
  const size_t row = split.inner * byte_width(dtype);
  for (int64_t head = 0; head < split.outer; ++head) {
    std::byte* const to = result.mutable_data() + (head * split.length + begin) * row;
    const std::byte* const from = part.data() + head * count * row;
    if (overwrites != nullptr) {
      overwrites->write(from, count * row, to);
    } else {
      std::copy_n(from, count * row, to);
    }
  }
  return result;
}

}  // namespace transom
