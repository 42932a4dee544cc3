#include "runtime/cpu/plan/arrays.h"

#include <algorithm>
#include <numeric>

#include "tensor/memory.h"
#include "tensor/strided.h"

namespace transom {
namespace {

using Kind = kernels::simd::Function::Kind;

std::vector<int> buffers_of(const std::vector<View>& views) {
  std::vector<int> buffers;
  buffers.reserve(views.size());
  for (const View& view : views) buffers.push_back(view.buffer);
  return buffers;
}

Ints broadcast_shape(const std::vector<View>& operands) {
  Ints shape;
  for (const View& x : operands) {
    shape.insert(shape.begin(), std::max<int64_t>(x.rank() - std::ssize(shape), 0), 1);
    std::transform(x.shape.rbegin(), x.shape.rend(), shape.rbegin(), shape.rbegin(),
                   [](int64_t a, int64_t b) { return std::max(a, b); });
  }
  return shape;
}

int64_t distinct_elements(const View& x) {
  int64_t count = 1;
  for (int64_t axis = 0; axis < x.rank(); ++axis) count *= x.strides[axis] != 0 ? x.shape[axis] : 1;
  return count;
}

View in_row_major(int buffer, const Tensor& tensor) {
  return View::dense(buffer, tensor.dtype(), tensor.shape(), fast::row_major(tensor.rank()));
}

}  // namespace

Planes Arrays::input(const Tensor& example) { return split(in_row_major(schedule_.add_input(example), example)); }

Planes Arrays::constant(const Tensor& tensor) { return split(in_row_major(schedule_.add_constant(tensor), tensor)); }

View Arrays::allocate(DType dtype, const Ints& shape, const Ints& order) {
  return View::dense(schedule_.add_buffer(allocatable_bytes(dtype, shape)), dtype, shape, order);
}

std::optional<Tensor> Arrays::contents(const View& x) {
  if (!schedule_.is_constant(x)) return std::nullopt;
  const Tensor& buffer = *schedule_.buffer(x.buffer).constant;
  const auto count = static_cast<int64_t>(buffer.byte_size() / byte_width(x.dtype));
  return gather_strided(Tensor(x.dtype, {count}, buffer.data(), nullptr), x.shape, {x.offset, x.strides});
}

void Arrays::run(std::string_view name, std::unique_ptr<fast::Kernel> kernel, const std::vector<View>& reads,
                 const std::vector<View>& writes) {
  schedule_.add({name, node_, std::move(kernel), nullptr, buffers_of(reads), buffers_of(writes)});
}

void Arrays::run(std::string_view name, std::unique_ptr<fast::Layer> layer, const std::vector<View>& reads,
                 std::shared_ptr<const fast::Product> batch) {
  fast::Layer* const borrowed = layer.get();
  schedule_.add(
      {name, node_, std::move(layer), borrowed, buffers_of(reads), {borrowed->result()}, {}, std::move(batch)});
}

void Arrays::copy(const std::vector<fast::Copy>& copies) {
  std::vector<View> reads;
  reads.reserve(copies.size());
  for (const fast::Copy& copy : copies) reads.push_back(copy.from);
  run("copy", fast::copies(copies), reads, {copies[0].to});
}

View Arrays::arranged(const View& x, const Ints& order) {
  if (x.transposed(order).walk().is_dense()) return x;
  View result = allocate(x.dtype, x.shape, order);
  copy({{x, result}});
  return result;
}

View Arrays::reshaped(const View& x, const Ints& shape) {
  if (const std::optional<View> view = x.reshaped(shape)) return *view;
  if (const std::optional<View> view = arranged(x, x.order_for_reshaping(shape)).reshaped(shape)) return *view;
  return *arranged(x, fast::row_major(x.rank())).reshaped(shape);
}

View Arrays::floats(const View& x) {
  if (x.dtype == DType::f32) return x;
  auto [task, result] = evaluation(std::nullopt, {x}, DType::f32);
  schedule_.add(std::move(task));
  return result;
}

View Arrays::joined(const Planes& x, bool whole) {
  const Ints order = fast::row_major(x[0].rank());
  View view = View::dense(x[0].buffer, x.size() == 2 ? DType::c64 : x[0].dtype, x[0].shape, order);
  if (view.size() == 0) {
    view.buffer = schedule_.add_constant(Tensor(view.dtype, view.shape));
    return view;
  }
  view.offset = x[0].offset / std::ssize(x);
  const auto is_same = [](const View& a, const View& b) {
    return fast::Place(a) == fast::Place(b) && a.walk() == b.walk();
  };
  const Schedule::Buffer& buffer = schedule_.buffer(view.buffer);
  const bool fills = buffer.bytes == allocatable_bytes(view.dtype, view.shape);
  if (std::ranges::equal(split(view), x, is_same) && (fills || !whole)) return view;

  view = allocate(view.dtype, view.shape, order);
  std::vector<fast::Copy> copies;
  for (const View& plane : split(view)) copies.push_back({x[copies.size()], plane});
  copy(copies);
  return view;
}

Planes Arrays::split(const View& x) {
  if (x.dtype != DType::c64) return {x};
  Planes planes(2, {{x.buffer, DType::f32, 2 * x.offset}, x.shape, x.strides});
  for (View& plane : planes) std::ranges::for_each(plane.strides, [](int64_t& stride) { stride *= 2; });
  ++planes[1].offset;
  return planes;
}

View Arrays::compute(const kernels::simd::Function& function, const std::vector<View>& operands, DType dtype) {
  auto [task, result] = evaluation(function, operands, dtype);
  schedule_.add(std::move(task));
  return result;
}

View Arrays::dequantized(const fast::Bytes& x) {
  auto [task, result] = evaluation({{Kind::dequantize}}, {x.bytes, x.scale, x.zero_point}, DType::f32);
  schedule_.add_for_reader(std::move(task));
  if (!schedule_.is_constant(x.bytes) && result.walk() == x.bytes.walk()) bytes_.emplace(result.buffer, x);
  return result;
}

std::optional<fast::Bytes> Arrays::bytes_behind(const View& x) const {
  const auto found = bytes_.find(x.buffer);
  if (found == bytes_.end()) return std::nullopt;
  fast::Bytes bytes = found->second;
  bytes.bytes = {{bytes.bytes.buffer, DType::u8, x.offset}, x.shape, x.strides};
  return bytes;
}

View Arrays::unary(UnaryFn fn, const View& x, DType dtype) {
  return compute({.kind = Kind::unary, .unary = fn}, {x}, dtype);
}

View Arrays::binary(BinaryFn fn, const View& x, const View& y, DType dtype) {
  return compute({.kind = Kind::binary, .binary = fn}, {x, y}, dtype);
}

std::pair<Task, View> Arrays::evaluation(std::optional<kernels::simd::Function> function,
                                         const std::vector<View>& operands, DType dtype) {
  const Ints shape = broadcast_shape(operands);
  // Of the largest operands, the newest that this fusion could be fused with decides the layout.
  const View& leader = *std::ranges::max_element(
      operands, {}, [&](const View& x) { return std::pair(distinct_elements(x), schedule_.joinable_writer(x)); });
  const Ints order = leader.broadcast_to(shape).order();
  View result = allocate(dtype, shape, order);
  fast::Fusion fusion{result.size()};
  for (const View& x : operands)
    fusion.terms.push_back({fast::Stream{x, x.broadcast_to(shape).transposed(order).walk()}});
  std::vector<int> terms(operands.size());
  std::iota(terms.begin(), terms.end(), 0);
  if (function) fusion.terms.push_back({std::nullopt, *function, std::move(terms)});
  fusion.stores.push_back({static_cast<int>(fusion.terms.size()) - 1, result});
  return {Task{.name = "elementwise", .node = node_, .fusion = std::move(fusion)}, result};
}

View Arrays::select(fast::Selection selection, const Ints& order) {
  Ints shape = selection.source.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!selection.positions[axis].empty()) shape[axis] = std::ssize(selection.positions[axis]);
  }
  // Two selections in a row are one, unless each has a filler of its own.
  fast::Selection first = selection_of(selection.source);
  if (!first.filler || !selection.filler) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      Ints& earlier = first.positions[axis];
      if (selection.positions[axis].empty()) selection.positions[axis] = std::exchange(earlier, {});
      for (int64_t& at : selection.positions[axis])
        at = earlier.empty() || at == fast::Selection::kFiller ? at : earlier[at];
    }
    selection.source = first.source;
    if (first.filler) selection.filler = first.filler;
  }
  View result = allocate(selection.source.dtype, shape, order);
  run("select", fast::select_positions(selection, result), {selection.source}, {result});
  if (!schedule_.is_constant(result)) selections_.try_emplace(result.buffer, result, std::move(selection));
  return result;
}

fast::Selection Arrays::selection_of(const View& x) const {
  const auto found = selections_.find(x.buffer);
  const auto is_whole = [&](const View& result) {
    return x.offset == 0 && x.shape == result.shape && x.walk() == result.walk();
  };
  if (found != selections_.end() && is_whole(found->second.first)) return found->second.second;
  return {x, std::vector<Ints>(x.rank())};
}

}  // namespace transom
