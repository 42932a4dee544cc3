// What TorchScript code asks about a tensor, and how it turns tensors into Python values and back.
#include "formats/torch/aten/autograd.h"
#include "formats/torch/aten/table.h"
#include "support/error.h"

namespace transom::torch {
namespace {

constexpr int64_t kLongestList = 4096;

const Type& type_of(Call& c) { return c.self_ref().type(); }

Argument sizes(Call& c) {
  const Shape& shape = type_of(c).shape;
  if (c.has("dim")) return Argument::of(shape[wrap_axis(c.integer("dim"), shape.rank())]);
  Argument::List list;
  for (const Dim& size : shape) list.push_back(Argument::of(size));
  return list;
}

Argument to_list(Builder& b, Value x) {
  if (x.rank() == 0) return call_op(b, "item", {{"self", x}}, {});
  check(x.shape().is_constant() && x.shape().product().value() <= kLongestList && x.dim(0).value() <= kLongestList,
        "cannot make a list of {}: its length must be fixed, and at most {}", x.type(), kLongestList);
  Argument::List items;
  for (int64_t i = 0; i < x.dim(0).value(); ++i) items.push_back(to_list(b, b.pick(x, 0, i)));
  return items;
}

DType natural_dtype(const Argument& data) {
  if (!data.is_list()) return result_type({data});
  return data.list().empty() ? DType::f32 : natural_dtype(data.list()[0]);
}

Value from_data(Builder& b, const Argument& data, DType dtype) {
  if (!data.is_list()) return data.to_value(b, dtype);
  Values items;
  for (const Argument& item : data.list()) items.push_back(from_data(b, item, dtype));
  return items.empty() ? b.constant(Tensor(dtype, {0})) : b.stack(items, 0);
}

Argument tensor(Call& c) {
  const DType dtype = c.dtype_or(natural_dtype(c["data"]));
  if (c["data"].is_tensor() && dtype == c["data"].dtype()) return c["data"];
  return from_data(c.b, c["data"], dtype);
}

Argument number_as_tensor(Call& c) {
  const TensorRef tensor(c.operand("a", c["a"].dtype()));
  tensor.mark_as_number();
  return tensor;
}

Argument broadcast_shapes(Call& c) {
  Argument::List all;
  for (const Dim& size : c.b.broadcast(c.sizes("a"), c.sizes("b"))) all.push_back(Argument::of(size));
  return all;
}

template <bool kAnswer>
Argument fixed(Call& /*c*/) {
  return Argument::of(kAnswer);
}

constexpr AtenOp kOps[] = {
    {"size(self, dim=None)", sizes},
    {"broadcast_shapes(a, b)", broadcast_shapes},
    {"dim(self)", [](Call& c) { return Argument::of(Dim(type_of(c).rank())); }},
    {"numel(self)", [](Call& c) { return Argument::of(type_of(c).shape.product()); }},
    {"len(self)", [](Call& c) { return Argument::of(type_of(c).shape[wrap_axis(0, type_of(c).rank())]); }},
    {"_shape_as_tensor(self)", [](Call& c) -> Argument { return c.b.sizes(type_of(c).shape); }},
    {"prim.dtype(a)", [](Call& c) { return Argument::of(Dim(code_of(type_of(c).dtype))); }},
    {"is_floating_point(self)", [](Call& c) { return Argument::of(is_float(type_of(c).dtype)); }},
    {"is_complex(self)", [](Call& c) { return Argument::of(is_complex(type_of(c).dtype)); }},
    {"element_size(self)",
     [](Call& c) { return Argument::of(Dim(static_cast<int64_t>(byte_width(type_of(c).dtype)))); }},
    {"tolist(self)", [](Call& c) { return to_list(c.b, c.self()); }},
    {"tensor|as_tensor(data, dtype=None)", tensor},
    {"prim.NumToTensor(a)", number_as_tensor},
    {"prim.data(a)", [](Call& c) -> Argument { return detached_view(c.b, c.self_ref()); }},
    {"prim.abs(a)", [](Call& c) -> Argument { return c.b.abs(c.self()); }},

    // The model is read as it would run on dense tensors, on a CPU.
    {"prim.device(~a)", [](Call&) { return Argument::of(std::string("cpu")); }},
    {"prim.layout(~a)", [](Call&) { return Argument::of(Dim(0)); }},
    {"prim.is_cpu(~a)", fixed<true>},
    {"prim.is_cuda|prim.is_mps|prim.is_xpu|prim.is_meta|prim.is_sparse|prim.is_mkldnn|prim.is_quantized|prim.requires_"
     "grad(~a)",
     fixed<false>},
    {"prim.is_nested(~a)", fixed<false>},
    {"is_grad_enabled()", [](Call& c) { return Argument::of(records_gradients(c.b)); }},
    {"is_autocast_enabled|is_autocast_cpu_enabled(~device=None)", fixed<false>},
};

}  // namespace

Family query_ops() { return {"Queries and conversions in TorchScript", kOps}; }

}  // namespace transom::torch
