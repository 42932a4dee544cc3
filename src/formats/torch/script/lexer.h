#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace transom::torch::script {

struct Token {
  enum class Kind : uint8_t { word, number, string, symbol, newline, indent, dedent, end };

  Kind kind;
  std::string_view text;  ///< a string's is without its quotes, and still has its escapes
  size_t offset;
};

/// Splits Python source into tokens. As in Python, line breaks inside brackets do not count.
std::vector<Token> tokenize(std::string_view source);

/// The text that a string token stands for.
std::string unescape(std::string_view text);

}  // namespace transom::torch::script
