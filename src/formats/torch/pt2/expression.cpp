#include "formats/torch/pt2/expression.h"

#include <algorithm>

#include "formats/torch/aten/table.h"

namespace transom::torch {
namespace {

/// How Python spells something, and the op in the table that does it.
struct Spelling {
  std::string_view text;
  std::string_view op;
};

// A token that starts with another comes before that one.
constexpr Spelling kOr[] = {{"or", "operator.or_"}};
constexpr Spelling kAnd[] = {{"and", "operator.and_"}};
constexpr Spelling kComparisons[] = {{"==", "operator.eq"}, {"!=", "operator.ne"}, {"<=", "operator.le"},
                                     {">=", "operator.ge"}, {"<", "operator.lt"},  {">", "operator.gt"}};
constexpr Spelling kSums[] = {{"+", "operator.add"}, {"-", "operator.sub"}};
constexpr Spelling kProducts[] = {
    {"*", "operator.mul"}, {"//", "operator.floordiv"}, {"/", "operator.truediv"}, {"%", "operator.mod"}};
constexpr Spelling kFunctions[] = {{"min", "torch.sym_min"},
                                   {"torch.sym_min", "torch.sym_min"},
                                   {"max", "torch.sym_max"},
                                   {"torch.sym_max", "torch.sym_max"},
                                   {"float", "torch.sym_float"},
                                   {"torch.sym_float", "torch.sym_float"},
                                   {"int", "math.trunc"},
                                   {"math.trunc", "math.trunc"},
                                   {"math.floor", "math.floor"},
                                   {"math.ceil", "math.ceil"},
                                   {"round", "builtins.round"},
                                   {"math.sqrt", "torch.sym_sqrt"},
                                   {"torch._sym_sqrt", "torch.sym_sqrt"}};

class Parser {
 public:
  Parser(Builder& b, Scanner& in, NumberReader read_name) : b_(b), in_(in), read_name_(read_name) {}

  Argument expression() {
    const Scanner::Nesting nesting(in_);
    Argument first = chain(kOr, &Parser::conjunction);
    if (!in_.accept("if")) return first;
    const Argument test = chain(kOr, &Parser::conjunction);
    in_.expect("else");
    return call("torch.sym_ite", {test, first, expression()});
  }

 private:
  Argument conjunction() { return chain(kAnd, &Parser::comparison); }
  Argument sum() { return chain(kSums, &Parser::product); }
  Argument product() { return chain(kProducts, &Parser::factor); }

  Argument comparison() {
    const Scanner::Nesting nesting(in_);
    return in_.accept("not") ? call("torch.sym_not", {comparison()}) : chain(kComparisons, &Parser::sum);
  }

  Argument factor() {
    const Scanner::Nesting nesting(in_);
    if (in_.accept("-")) return call("operator.neg", {factor()});
    Argument base = primary();
    return in_.accept("**") ? call("operator.pow", {base, factor()}) : base;
  }

  Argument primary() {
    if (in_.sees_digit()) return number();
    if (in_.accept("(")) {
      Argument inner = expression();
      in_.expect(")");
      return inner;
    }
    std::string name(in_.identifier());
    if (name == "True" || name == "False") return Argument::of(name == "True");
    if ((name == "math" || name == "torch") && in_.accept(".")) name.append(".").append(in_.identifier());
    if (!in_.accept("(")) return read_name_(name, in_);

    Argument result = expression();
    if (name == "abs") {
      result = call("torch.sym_max", {result, call("operator.neg", {result})});
    } else {
      const auto* function = std::ranges::find(kFunctions, name, &Spelling::text);
      check(function != std::end(kFunctions), "the function {} is not supported", name);
      if (in_.sees(")")) result = call(function->op, {result});
      while (in_.accept(",")) result = call(function->op, {result, expression()});
    }
    in_.expect(")");
    return result;
  }

  Argument number() {
    Scanner ahead = in_;
    ahead.integer();
    return ahead.sees(".") || ahead.sees("e") ? Argument::of(in_.number()) : Argument::of(Dim(in_.integer()));
  }

  /// Operands with operators between them, from left to right.
  Argument chain(std::span<const Spelling> operators, Argument (Parser::*operand)()) {
    Argument left = (this->*operand)();
    while (true) {
      const auto found = std::ranges::find_if(operators, [&](const Spelling& sign) { return in_.accept(sign.text); });
      if (found == operators.end()) return left;
      left = call(found->op, {left, (this->*operand)()});
    }
  }

  Argument call(std::string_view op, const Argument::List& operands) {
    std::vector<NamedArgument> arguments;
    for (const Argument& operand : operands) arguments.push_back({{}, operand});
    return call_op(b_, op, arguments, {});
  }

  Builder& b_;
  Scanner& in_;
  NumberReader read_name_;
};

}  // namespace

Condition read_guard(Builder& b, std::string_view text, NumberReader read_name) {
  Scanner in(text);
  Condition condition = Parser(b, in, read_name).expression().condition();
  in.expect_end();
  return condition;
}

}  // namespace transom::torch
