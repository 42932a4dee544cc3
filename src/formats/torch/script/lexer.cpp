#include "formats/torch/script/lexer.h"

#include <algorithm>

#include "support/error.h"
#include "support/limits.h"

namespace transom::torch::script {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// Python allows letters of any script, so all of UTF-8's high bytes count.
bool is_word_part(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c & 0x80) != 0;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> run() && {
    while (at_ < source_.size()) read_line();
    indent_to(0);
    add(Token::Kind::end, at_);
    return std::move(tokens_);
  }

 private:
  char peek(size_t ahead = 0) const { return at_ + ahead < source_.size() ? source_[at_ + ahead] : '\n'; }

  void add(Token::Kind kind, size_t start) {
    check(tokens_.size() < limits::kParts, "the code has more tokens than the limit of {}", limits::kParts);
    tokens_.push_back({kind, source_.substr(std::min(start, source_.size()), at_ - start), start});
  }

  void read_line() {
    const size_t start = at_;
    while (peek() == ' ') ++at_;
    const bool is_blank = peek() == '\n' || peek() == '#';
    if (!is_blank) indent_to(at_ - start);
    while (at_ < source_.size() && (peek() != '\n' || open_brackets_ > 0)) read_token();
    if (!is_blank) add(Token::Kind::newline, at_);
    ++at_;
  }

  void indent_to(size_t column) {
    if (column > columns_.back()) {
      columns_.push_back(column);
      add(Token::Kind::indent, at_);
    }
    for (; column < columns_.back(); columns_.pop_back()) add(Token::Kind::dedent, at_);
    check(column == columns_.back(), "the indentation at byte {} matches no outer level", at_);
  }

  void read_token() {
    const size_t start = at_;
    const char c = source_[at_++];
    if (c == ' ' || c == '\n' || c == '\r') return;
    if (c == '#') {
      while (peek() != '\n') ++at_;
    } else if (c == '"' || c == '\'') {
      read_string(c);
    } else if (is_digit(c)) {
      const auto signs_exponent = [&] { return (peek() == '-' || peek() == '+') && source_[at_ - 1] == 'e'; };
      while (is_word_part(peek()) || peek() == '.' || signs_exponent()) ++at_;
      add(Token::Kind::number, start);
    } else if (is_word_part(c)) {
      while (is_word_part(peek())) ++at_;
      add(Token::Kind::word, start);
    } else {
      if (c == '(' || c == '[' || c == '{') ++open_brackets_;
      if (c == ')' || c == ']' || c == '}') --open_brackets_;
      if (c == '-' && peek() == '>') ++at_;
      add(Token::Kind::symbol, start);
    }
  }

  void read_string(char quote) {
    const size_t start = at_;
    for (; peek() != quote; at_ += peek() == '\\' ? 2 : 1)
      check(peek() != '\n', "the string at byte {} does not end", start);
    add(Token::Kind::string, start);
    ++at_;
  }

  std::string_view source_;
  size_t at_ = 0;
  int64_t open_brackets_ = 0;
  std::vector<size_t> columns_{0};
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) { return Lexer(source).run(); }

std::string unescape(std::string_view text) {
  constexpr std::string_view kLetters = "abfnrtv";
  constexpr std::string_view kControls = "\a\b\f\n\r\t\v";
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\\' || at + 1 == text.size()) {
      plain += text[at];
    } else if (const std::string_view octal = text.substr(++at, 3);
               octal.size() == 3 && std::ranges::all_of(octal, is_digit)) {
      plain += static_cast<char>((octal[0] - '0') * 64 + (octal[1] - '0') * 8 + (octal[2] - '0'));
      at += 2;
    } else {
      const size_t control = kLetters.find(text[at]);
      plain += control == std::string_view::npos ? text[at] : kControls[control];
    }
  }
  return plain;
}

}  // namespace transom::torch::script
