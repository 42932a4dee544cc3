#include "formats/torch/script/syntax.h"

#include <algorithm>
#include <limits>

#include "formats/torch/script/lexer.h"
#include "support/error.h"
#include "support/limits.h"
#include "support/scanner.h"
#include "support/text.h"

namespace transom::torch::script {
namespace {

using Kind = Expression::Kind;

class Parser {
 public:
  Parser(const std::string& path, std::string_view source) : path_(path), source_(source), tokens_(tokenize(source)) {}

  SourceFile file() {
    SourceFile file;
    while (!accept(Token::Kind::end)) {
      if (accept("class")) {
        Class type = class_definition();
        file.classes[type.name] = std::move(type);
      } else if (accept("def")) {
        Function function = function_definition();
        file.functions[function.name] = std::move(function);
      } else {
        if (!sees("import") && !sees("op_version_set")) unexpected("a class or a function");
        skip_line();
      }
    }
    return file;
  }

 private:
  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }
  bool sees(std::string_view text) const { return peek().kind != Token::Kind::string && peek().text == text; }
  bool advance_if(bool matches) {
    at_ += matches ? 1 : 0;
    return matches;
  }
  bool accept(std::string_view text) { return advance_if(sees(text)); }
  bool accept(Token::Kind kind) { return advance_if(peek().kind == kind); }

  void expect(std::string_view text) {
    if (!accept(text)) unexpected(fmt::format("\"{}\"", text));
  }

  std::string_view expect(Token::Kind kind, std::string_view wanted) {
    if (peek().kind != kind) unexpected(wanted);
    return tokens_[at_++].text;
  }

  std::string word() { return std::string(expect(Token::Kind::word, "a name")); }
  void end_line() { expect(Token::Kind::newline, "the end of the line"); }

  void skip_line() {
    while (peek().kind != Token::Kind::newline && peek().kind != Token::Kind::end) ++at_;
    end_line();
  }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    const std::string_view before = source_.substr(0, peek().offset);
    fail("line {}: expected {}, found \"{}\"", std::ranges::count(before, '\n') + 1, wanted, peek().text.substr(0, 40));
  }

  void descend(int depth) const {
    check(depth < limits::kDataNesting, "the code is nested more than {} deep", limits::kDataNesting);
  }

  /// Reads `:` and an indented block, one line or compound statement at a time.
  void indented(FunctionRef<void()> read_part) {
    expect(":");
    end_line();
    expect(Token::Kind::indent, "an indented block");
    while (!accept(Token::Kind::dedent)) {
      if (sees("pass") || sees("del")) {
        skip_line();
      } else {
        read_part();
      }
    }
  }

  void list_until(std::string_view close, FunctionRef<void()> read_item) {
    while (!accept(close)) {
      read_item();
      if (!sees(close)) expect(",");
    }
  }

  Class class_definition() {
    Class type{.name = word()};
    if (accept("(")) list_until(")", [&] { type.base = word(); });
    indented([&] {
      if (accept("def")) {
        Function method = function_definition();
        type.methods[method.name] = std::move(method);
      } else if (sees("__annotations__")) {
        skip_line();
      } else {
        const std::string name = word();
        if (accept(":")) expression(0);
        if (accept("=")) {
          type.constants[name] = expression(0);
        } else {
          type.fields.push_back(name);
        }
        end_line();
      }
    });
    return type;
  }

  Function function_definition() {
    Function function{.name = word(), .file = path_};
    expect("(");
    list_until(")", [&] {
      if (accept("*")) return;
      Function::Parameter& parameter = function.parameters.emplace_back(Function::Parameter{word()});
      if (accept(":")) parameter.type = expression(0);
      if (accept("=")) parameter.fallback = expression(0);
    });
    if (accept("->")) expression(0);
    indented([&] {
      if (!accept("return")) return function.body.push_back(statement(0));
      if (peek().kind != Token::Kind::newline) function.result = expression_list(0);
      end_line();
      if (peek().kind != Token::Kind::dedent) unexpected("the end of the function");
    });
    return function;
  }

  Block block(int depth) {
    Block statements;
    indented([&] { statements.push_back(statement(depth + 1)); });
    return statements;
  }

  Statement statement(int depth) {
    descend(depth);
    if (accept("if")) {
      Statement branch{.kind = Statement::Kind::branch, .value = expression(depth), .body = block(depth)};
      if (accept("else")) branch.otherwise = block(depth);
      return branch;
    }
    if (accept("for")) {
      Statement loop{.kind = Statement::Kind::for_range, .target = expression(depth)};
      expect("in");
      expect("range");
      loop.value = expression(depth);
      loop.body = block(depth);
      return loop;
    }
    if (accept("while")) return {.kind = Statement::Kind::while_loop, .value = expression(depth), .body = block(depth)};
    if (accept("with")) {
      Statement with{.kind = Statement::Kind::with, .value = expression(depth)};
      if (accept("as")) with.target = expression(depth);
      with.body = block(depth);
      return with;
    }
    Statement simple{.value = expression_list(depth)};
    if (accept(":")) expression(depth);
    if (accept("=")) simple = {Statement::Kind::assign, std::move(simple.value), expression_list(depth)};
    end_line();
    return simple;
  }

  /// One expression, or a tuple without brackets.
  Expression expression_list(int depth) {
    Expression first = expression(depth);
    if (!sees(",")) return first;
    Expression tuple = around(Kind::tuple, std::move(first));
    while (accept(",") && !sees("=") && !sees(")") && !sees("]") && peek().kind != Token::Kind::newline)
      tuple.parts.push_back(expression(depth + 1));
    return tuple;
  }

  static Expression around(Kind kind, Expression first, std::string text = {}) {
    Expression outer{kind, first.offset, std::move(text)};
    outer.parts.push_back(std::move(first));
    return outer;
  }

  Expression expression(int depth) {
    descend(depth);
    Expression result = atom(depth);
    for (; sees(".") || sees("(") || sees("["); descend(++depth)) {
      if (accept(".")) {
        result = around(Kind::attribute, std::move(result), word());
      } else if (accept("(")) {
        result = around(Kind::call, std::move(result));
        list_until(")", [&] { result.parts.push_back(argument(depth + 1)); });
      } else {
        result = subscript(std::move(result), depth + 1);
      }
    }
    return result;
  }

  Expression argument(int depth) {
    if (peek().kind != Token::Kind::word || peek(1).kind != Token::Kind::symbol || peek(1).text != "=")
      return expression(depth);
    std::string name = word();
    expect("=");
    return around(Kind::keyword, expression(depth), std::move(name));
  }

  Expression subscript(Expression container, int depth) {
    expect("[");
    Expression result = around(Kind::subscript, std::move(container));
    result.parts.push_back(sees(":") ? Expression() : expression_list(depth));
    if (accept(":")) {
      result.kind = Kind::slice;
      result.parts.push_back(sees("]") ? Expression() : expression(depth));
    }
    expect("]");
    return result;
  }

  Expression atom(int depth) {
    Expression result{.offset = peek().offset};
    if (accept("(")) {
      result = sees(")") ? Expression{Kind::tuple, result.offset} : expression_list(depth + 1);
      expect(")");
    } else if (accept("[")) {
      result.kind = Kind::list;
      list_until("]", [&] { result.parts.push_back(expression(depth + 1)); });
    } else if (accept("{")) {
      result.kind = Kind::dict;
      list_until("}", [&] {
        result.parts.push_back(expression(depth + 1));
        expect(":");
        result.parts.push_back(expression(depth + 1));
      });
    } else if (peek().kind == Token::Kind::string) {
      result.literal = Argument::of(unescape(tokens_[at_++].text));
    } else if (peek().kind == Token::Kind::number || sees("-") || sees("inf") || sees("nan")) {
      result.literal = number();
    } else if (sees("True") || sees("False")) {
      result.literal = Argument::of(word() == "True");
    } else if (!accept("None")) {
      result.kind = Kind::name;
      result.text = expect(Token::Kind::word, "an expression");
    }
    return result;
  }

  Argument number() {
    Argument first = signed_number();
    if (!accept("+") && !sees("-")) return first;
    const Argument second = signed_number();
    const auto* imaginary = second.as<std::complex<double>>();
    if (imaginary == nullptr) unexpected("an imaginary number before this");
    return Argument::of(std::complex(first.number(), imaginary->imag()));
  }

  Argument signed_number() {
    std::string digits = accept("-") ? "-" : "";
    digits += peek().text;
    const bool is_imaginary = digits.ends_with('j');
    if (is_imaginary) digits.pop_back();
    std::string_view rest = digits;
    const double real = take_real(rest).value_or(0);
    if (digits.empty() || !rest.empty()) unexpected("a number");
    ++at_;
    if (is_imaginary) return Argument::of(std::complex(0.0, real));
    const std::optional<int64_t> whole = parse_integer(digits);
    return whole ? Argument::of(Dim(*whole)) : Argument::of(real);
  }

  const std::string& path_;
  std::string_view source_;
  std::vector<Token> tokens_;
  size_t at_ = 0;
};

}  // namespace

std::string Expression::dotted_name() const {
  if (kind != Kind::attribute) return kind == Kind::name ? text : "";
  const std::string prefix = parts[0].dotted_name();
  return prefix.empty() ? prefix : prefix + "." + text;
}

SourceFile parse_source(const std::string& path, std::string_view source) {
  return with_context([&] { return path; }, [&] { return Parser(path, source).file(); });
}

}  // namespace transom::torch::script
