// The subset of Python that TorchScript saves its code in. It has no operators: they are all calls.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/torch/aten/argument.h"

namespace transom::torch::script {

struct Expression {
  enum class Kind : uint8_t {
    literal,
    name,       ///< `text`
    attribute,  ///< `parts[0].text`
    call,       ///< `parts[0](parts[1], ...)`
    keyword,    ///< `text=parts[0]`, as an argument
    subscript,  ///< `parts[0][parts[1]]`
    slice,      ///< `parts[0][parts[1]:parts[2]]`
    tuple,
    list,
    dict,  ///< keys and values in turn
  };

  Kind kind = Kind::literal;
  size_t offset = 0;
  std::string text;
  std::vector<Expression> parts;
  Argument literal;

  /// "torch.nn.Linear", if this is a name or a chain of attributes of one. Otherwise it is empty.
  std::string dotted_name() const;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum class Kind : uint8_t {
    evaluate,    ///< `value`
    assign,      ///< `target = value`
    branch,      ///< `if value: body else: otherwise`
    for_range,   ///< `for target in range(value): body`
    while_loop,  ///< `while value: body`
    with,        ///< `with value as target: body`
  };

  Kind kind = Kind::evaluate;
  Expression target;
  Expression value;
  Block body;
  Block otherwise;
};

struct Function {
  struct Parameter {
    std::string name;
    Expression type;
    std::optional<Expression> fallback;
  };

  std::string name;
  std::string file;
  std::vector<Parameter> parameters;
  Block body;
  /// Saved code returns only at its end.
  Expression result;
};

struct Class {
  std::string name;
  std::string base;  ///< "Module", "NamedTuple", "Enum", or empty
  /// The attributes that have a declared type and no value, in order.
  std::vector<std::string> fields;
  std::map<std::string, Expression, std::less<>> constants;
  std::map<std::string, Function, std::less<>> methods;
};

struct SourceFile {
  std::map<std::string, Class, std::less<>> classes;
  std::map<std::string, Function, std::less<>> functions;
};

SourceFile parse_source(const std::string& path, std::string_view source);

}  // namespace transom::torch::script
