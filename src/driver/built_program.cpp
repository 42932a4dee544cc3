#include "driver/built_program.h"

#include <algorithm>
#include <map>
#include <set>

#include "import/size_record.h"
#include "ir/print.h"
#include "transforms/resize.h"

namespace transom {
namespace {

DeclaredInputs declare(const std::vector<InputSpec>& inputs, const std::vector<SizeSpec>& sizes) {
  DeclaredInputs declared;
  std::map<std::string, Dim> symbols;
  for (const SizeSpec& size : sizes) {
    const Dim symbol = Dim::symbol(size.name, {size.lowest, size.highest.value_or(Range::kUnbounded)});
    if (!symbol.is_constant()) declared.default_sizes.bind(symbol, size.usual.value_or(size.lowest));
    symbols[size.name] = symbol;
  }
  for (const InputSpec& input : inputs) {
    declared.names.push_back(input.name);
    Shape& shape = declared.types.emplace_back(Type{input.dtype.value_or(DType::f32), {}}).shape;
    for (const AxisSpec& axis : input.shape.value_or(std::vector<AxisSpec>())) {
      const auto* name = std::get_if<std::string>(&axis);
      shape.push_back(name != nullptr ? symbols.at(*name) : Dim(std::get<int64_t>(axis)));
    }
  }
  return declared;
}

}  // namespace

BuiltProgram::BuiltProgram(const std::vector<InputSpec>& inputs, const std::vector<SizeSpec>& sizes, Body body)
    : inputs_(declare(inputs, sizes)) {
  Builder b;
  Values parameters;
  for (const Type& type : inputs_.types) parameters.push_back(b.input(type));
  Values outputs;
  std::set<std::string> taken(inputs_.names.begin(), inputs_.names.end());
  for (auto [name, value] : body(b, parameters)) {
    while (!taken.insert(name).second) name += "_out";
    output_names_.push_back(name);
    outputs.push_back(value);
  }
  check(!outputs.empty(), "the program returns nothing");
  graph_ = std::make_shared<const Graph>(std::move(b).finish(outputs));
}

Program BuiltProgram::read(const InputRequests& requests) const {
  check(requests.states.empty(), "only a PyTorch model has buffers to make states of");
  const ResolvedInputs resolved = resolve_inputs(inputs_, requests);
  Builder b;
  const Values inputs = build_inputs(b, resolved, {});
  const Values outputs =
      inline_resized(b, graph_->body(), inputs, [&](const Dim& size) { return resolved.translate(size); });
  return {.graph = std::move(b).finish(outputs), .signature = {resolved.names, output_names_, resolved.default_sizes}};
}

std::string BuiltProgram::str() const { return print(*graph_); }

}  // namespace transom
