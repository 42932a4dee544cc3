#include "formats/torch/pt2/inputs.h"

#include <algorithm>

#include "base/error.h"
#include "base/scanner.h"
#include "base/text.h"
#include "formats/torch/pt2/file.h"
#include "shape/syntax.h"

namespace transom::torch {
namespace {

/// Reads sympy's constructor form, as far as the sizes of inputs use it.
Dim parse_sympy(Scanner& in, FunctionRef<Dim(std::string_view)> symbol) {
  const Scanner::Nesting nesting(in);
  const std::string_view head = in.identifier();
  in.expect("(");
  if (head == "Symbol" || head == "Integer") {
    Dim leaf = head == "Symbol" ? symbol(in.quoted()) : in.integer();
    while (in.accept(",")) {
      in.identifier();
      in.expect("=");
      in.identifier();
    }
    in.expect(")");
    return leaf;
  }
  Shape operands;
  in.list_until(")", [&] { operands.push_back(parse_sympy(in, symbol)); });
  if (head == "Mul") return operands.product();
  if (head == "FloorDiv" && operands.size() == 2) return floor_div(operands[0], operands[1]);
  check(head == "Add", "an input's size uses {}, which is not supported", head);
  Dim sum;
  for (const Dim& operand : operands) sum = sum + operand;
  return sum;
}

/// Up to 2.5, PyTorch writes sizes as `2*s0`.
Dim parse_size(std::string_view text, FunctionRef<Dim(std::string_view)> symbol) {
  Scanner in(text);
  const bool is_infix = text.find("Symbol(") == std::string_view::npos && !text.starts_with("Integer(");
  const Dim size =
      is_infix ? parse_dim(in, [&](std::string_view name, Scanner&) { return symbol(name); }) : parse_sympy(in, symbol);
  in.expect_end();
  return size;
}

/// Export names an input after its path in the arguments: `L['batch']['ids']` becomes `batch_ids`.
std::string read_input_path(Scanner& in) {
  std::vector<std::string> keys;
  while (in.accept("[")) {
    keys.push_back(in.sees_digit() ? std::to_string(in.integer()) : std::string(in.quoted()));
    in.expect("]");
  }
  std::string name = to_identifier(join(keys, "_"));
  for (char& c : name) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return name;
}

}  // namespace

Pt2Inputs::Pt2Inputs(const Json& program) : program_(program) {
  const Json module = program["graph_module"];
  for (const Json& spec : module["signature"]["input_specs"].items()) {
    const auto [kind, description] = spec.only_member();
    if (kind != "user_input") continue;
    const auto [type, argument] = description["arg"].only_member();
    check(!type.starts_with("as_sym"), "an input is a Python number that varies; pass it as a tensor");
    if (type != "as_tensor") continue;
    const std::string& name = declared_.names.emplace_back(argument["name"].string());
    const Json meta = module["graph"]["tensor_values"][name];
    Shape& shape = declared_.types.emplace_back(Type{pt2_dtype(meta["dtype"]), {}}).shape;
    for (const Json& size : meta["sizes"].items()) {
      shape.push_back(declare_size(size, fmt::format("{}_dim{}", to_identifier(name), shape.rank())));
    }
  }
}

Dim Pt2Inputs::declare_size(const Json& size, const std::string& name) {
  if (const auto fixed = size.find("as_int")) return fixed->integer();
  const Dim dim = parse_size(size["as_expr"]["expr_str"].string(), [&](std::string_view symbol) {
    const auto known = symbols_.find(symbol);
    if (known != symbols_.end()) return known->second;
    // Export reasons as if no size were 0 or 1, and then lets its programs run with them.
    Range range = stated_range(symbol);
    if (range.lowest <= 2) range.lowest = 1;
    return symbols_[std::string(symbol)] = Dim::symbol(name, range);
  });
  const std::optional<Json> hint = size["as_expr"].find("hint");
  if (hint && as_affine(dim) && (*hint)["as_int"].integer() > 0)
    declared_.default_sizes.match(dim, (*hint)["as_int"].integer());
  return dim;
}

Range Pt2Inputs::stated_range(std::string_view symbol) const {
  Range range;
  if (const auto stated = program_["range_constraints"].find(symbol)) {
    if (const auto lowest = stated->find("min_val"); lowest && lowest->is_integer())
      range.lowest = std::max(lowest->integer(), range.lowest);
    if (const auto highest = stated->find("max_val"); highest && highest->is_integer())
      range.highest = highest->integer();
  }
  // Older exports spell "unbounded" as a number just below the largest.
  if (range.highest > Range::kUnbounded / 2) range.highest = Range::kUnbounded;
  if (range.lowest < -Range::kUnbounded / 2) range.lowest = -Range::kUnbounded;
  return range;
}

Range Pt2Inputs::range_of(std::string_view expression) const {
  Scanner in(expression);
  return in.accept("Symbol") && in.accept("(")     ? stated_range(in.quoted())
         : expression == to_identifier(expression) ? stated_range(expression)
                                                   : Range();
}

std::vector<Condition> Pt2Inputs::guards(std::vector<std::string>& warnings) const {
  const auto size_of_input = [&](std::string_view root, Scanner& in) {
    check(root == "L", "unknown name");
    const auto name = std::ranges::find(declared_.names, read_input_path(in));
    check(name != declared_.names.end(), "unknown input");
    for (const std::string_view token : {".", "size", "(", ")", "["}) in.expect(token);
    const int64_t axis = in.integer();
    in.expect("]");
    const Shape& shape = declared_.types[name - declared_.names.begin()].shape;
    check(axis >= 0 && axis < shape.rank(), "unknown axis");
    return shape[axis];
  };
  std::vector<Condition> guards;
  const std::optional<Json> listed = program_.find("guards_code");
  for (const Json& code : listed ? listed->items() : std::vector<Json>()) {
    Scanner in(code.string());
    try {
      const Condition guard = parse_condition(in, size_of_input);
      in.expect_end();
      guards.push_back(guard);
    } catch (const Error&) {
      warnings.push_back(
          fmt::format("The export assumed {}, which is not checked when inputs arrive.", printable(code.string())));
    }
  }
  return guards;
}

}  // namespace transom::torch
