#include "formats/torch/custom.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <mutex>

#include "formats/torch/aten/autograd.h"
#include "formats/torch/aten/nn/quantized.h"

namespace transom::torch {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, CustomOp, std::less<>> ops;
};

Registry& registry() {
  static Registry all;
  return all;
}

struct Definition {
  CustomOp op;
  bool in_place = false;
};

Definition find_definition(std::string_view name) {
  const std::scoped_lock lock(registry().mutex);
  const auto& ops = registry().ops;
  if (ops.empty()) return {};
  std::string lower(name);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const bool in_place = lower.ends_with('_') && !lower.ends_with("__");
  if (in_place) lower.pop_back();
  auto found = ops.find(lower);
  if (found == ops.end() && !is_supported(name)) found = ops.find(split(lower, ".").back());
  return found == ops.end() ? Definition() : Definition{found->second, in_place};
}

}  // namespace

void define_custom_op(const std::string& name, CustomOp op) {
  const std::scoped_lock lock(registry().mutex);
  if (op) {
    registry().ops[name] = std::move(op);
  } else {
    registry().ops.erase(name);
  }
}

bool can_read_op(std::string_view name) { return is_supported(name) || find_definition(name).op; }

Argument read_op(Builder& b, std::string_view name, const std::vector<NamedArgument>& arguments,
                 const ResultHints& hints) {
  const auto [op, in_place] = find_definition(name);
  if (!op)
    return in_gradient_mode(b, in_quantized_type(b, name, arguments, call_op(b, name, arguments, hints)), arguments);
  Argument result = op(b, {name, in_place, arguments});
  if (!in_place) return in_gradient_mode(b, result, arguments);
  const TensorRef& self = arguments.at(0).value.tensor();
  const Value contents = result.tensor().read(b);
  check(contents.rank() == self.type().rank(), "cannot write {} to {} in place", contents.type(), self.type());
  for (int axis = 0; axis < contents.rank(); ++axis) b.unify(contents.dim(axis), self.type().shape[axis]);
  self.write(b, b.reshape(b.cast(contents, self.type().dtype), self.type().shape));
  return self;
}

std::string how_to_define(std::string_view op) {
  const std::vector<std::string_view> parts = split(op, ".");
  // These are Python's own functions, and ops that hold graphs.
  constexpr std::string_view kNotOps[] = {"operator", "math", "torch", "prim", "higher_order"};
  if (parts.size() != 2 || std::ranges::count(kNotOps, parts[0]) > 0) return "";
  std::string name = to_identifier(parts[1]);
  if (name.ends_with('_') && !name.ends_with("__")) name.pop_back();
  const bool is_aten = parts[0] == "aten";
  const std::string space = to_identifier(parts[0]);
  return fmt::format(R"(
Or define each in Python before converting, as docs/custom-ops.md explains:

    from transom.converters.mil import Builder as mb, register_torch_op
    from transom.converters.mil.frontend.torch.ops import _get_inputs

    @register_torch_op{}
    def {}(context, node):
        x, *others = _get_inputs(context, node)  # print(node) lists them
        result = ...  # such as mb.mul(x=x, y=2)
        context.add(result, node.name))",
                     is_aten ? "" : fmt::format("(torch_alias=[\"{}::{}\"])", space, name),
                     is_aten ? name : space + "_" + name);
}

}  // namespace transom::torch
