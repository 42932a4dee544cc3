#include "formats/torch/pt2/inputs.h"

#include <algorithm>
#include <array>

#include "formats/torch/pt2/expression.h"
#include "formats/torch/pt2/file.h"
#include "shape/syntax.h"
#include "support/error.h"
#include "support/scanner.h"
#include "support/text.h"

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

/// Export names an input after its path in the arguments: `L['batch'].ids` becomes `batch_ids`.
std::string read_input_path(Scanner& in) {
  std::vector<std::string> keys;
  while (true) {
    if (in.accept("[")) {
      keys.push_back(in.sees_digit() ? std::to_string(in.integer()) : std::string(in.quoted()));
      in.expect("]");
      continue;
    }
    in.expect(".");
    if (in.accept("size")) break;
    keys.emplace_back(in.identifier());
  }
  std::string name = to_identifier(join(keys, "_"));
  for (char& c : name) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return name;
}

/// A file's inputs are always dense, and the reader follows views by itself.
bool concerns_layout(std::string_view guard) {
  return std::ranges::any_of(std::array{".stride()", ".storage_offset()", "._base."},
                             [&](std::string_view part) { return guard.find(part) != std::string_view::npos; });
}

/// Lists a guard that the ranges imply. One that they made constant is stood in for by the ranges of its `sizes`.
void note_assumption(const Condition& guard, std::string_view text, const Shape& sizes, std::vector<Condition>& found) {
  // An inequality of this kind is about strides, where an axis has a single element.
  if (guard.relation() == Condition::Relation::nonzero || !proves(guard)) return;
  if (!guard.difference().is_constant()) return found.push_back(guard);
  if (text.find("//") == std::string_view::npos && text.find("min(") == std::string_view::npos) return;
  for (const Dim& size : sizes) {
    if (size.range().is_bounded() && !size.is_constant()) found.push_back(less_equal(size, size.range().highest));
  }
}

}  // namespace

Pt2Inputs::Pt2Inputs(const Json& program) : program_(program) {
  const Json module = program["graph_module"];
  for (int64_t place = -1; const Json& spec : module["signature"]["input_specs"].items()) {
    const auto [kind, description] = spec.only_member();
    if (kind == "user_input" || kind == "constant_input") ++place;
    if (kind != "user_input") continue;
    const auto [type, argument] = description["arg"].only_member();
    check(!type.starts_with("as_sym"), "an input is a Python number that varies; pass it as a tensor");
    if (type != "as_tensor") continue;
    places_.push_back(place);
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

Dim Pt2Inputs::read_size(Scanner& in, const Types& types) const {
  const std::string path = read_input_path(in);
  const auto named = [&](const std::string& name) -> size_t {
    return std::ranges::find(declared_.names, name) - declared_.names.begin();
  };
  // A name that Python or the graph has a use for gets a suffix.
  size_t position = types.size() == 1 ? 0 : named(path) < types.size() ? named(path) : named(path + "_1");
  // Some ways of exporting name the inputs by their positions.
  for (const std::string_view prefix : {"flat_args_", "args_"}) {
    if (position < types.size() || !path.starts_with(prefix)) continue;
    const std::optional<int64_t> place = parse_integer(path.substr(prefix.size()));
    position = std::ranges::find(places_, place.value_or(-1)) - places_.begin();
  }
  check(position < types.size(), "it names no input");
  for (const std::string_view token : {"(", ")", "["}) in.expect(token);
  const int64_t axis = in.integer();
  in.expect("]");
  check(axis >= 0 && axis < types[position].rank(), "it names no axis of the input");
  return types[position].shape[axis];
}

void Pt2Inputs::require_guards(Builder& b, const ResolvedInputs& resolved, Program& program) const {
  const std::optional<Json> listed = program_.find("guards_code");
  for (const Json& code : listed ? listed->items() : std::vector<Json>()) {
    const std::string_view text = code.string();
    if (concerns_layout(text)) continue;
    Shape sizes;
    const auto size_of_input = [&](std::string_view root, Scanner& in) {
      check(root == "L", "{} is not known", root);
      return Argument::of(sizes.emplace_back(read_size(in, resolved.types)));
    };
    const auto place = [&] {
      return fmt::format(
          "the export's guard {} cannot be kept; convert the module itself, or export it with fixed sizes",
          printable(text));
    };
    const Condition guard = with_context(place, [&] { return read_guard(b, text, size_of_input); });
    b.require(guard, fmt::format("the model's guard {} is met", printable(text)));
    note_assumption(guard, text, sizes, program.signature.assumptions);
  }
}

}  // namespace transom::torch
