#include "export/interface.h"

#include "transforms/rewrite.h"

namespace transom {
namespace {

Type as_real(const Type& type) {
  return is_complex(type.dtype) ? Type{real_dtype(type.dtype), type.shape.followed_by({2})} : type;
}

Value convert(Builder& b, Value x, const Type& type) { return b.reshape(b.cast(x, type.dtype), type.shape); }

}  // namespace

Graph adapt_interface(const Graph& graph, FunctionRef<Type(const Type&)> external) {
  Builder b;
  Values inputs;
  for (const Value input : graph.inputs()) {
    const Type real = as_real(input.type());
    const Value x = convert(b, b.input(external(real)), real);
    inputs.push_back(is_complex(input.dtype()) ? b.complex(b.pick(x, input.rank(), 0), b.pick(x, input.rank(), 1)) : x);
  }
  Values outputs = inline_graph(b, graph, inputs);
  for (Value& output : outputs) {
    b.set_location(output.node().location);
    if (is_complex(output.dtype())) output = b.stack({b.real(output), b.imag(output)}, output.rank());
    output = convert(b, output, external(output.type()));
  }
  return std::move(b).finish(std::move(outputs));
}

Graph adapt_interface(const Program& program, SizeLimits limits, FunctionRef<Type(const Type&)> external) {
  const std::optional<Graph> checked = with_guard_checks(program, limits);
  return adapt_interface(checked ? *checked : program.graph, external);
}

}  // namespace transom
