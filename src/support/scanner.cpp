#include "support/scanner.h"

#include <charconv>

#if __has_include(<xlocale.h>)
#include <xlocale.h>
#endif

#include <clocale>
#include <cstdlib>

#include "support/error.h"
#include "support/limits.h"

namespace transom {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) { return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

}  // namespace

Scanner::Nesting::Nesting(Scanner& scanner) : scanner_(scanner) {
  check(scanner.depth_ < limits::kDataNesting, "text is nested more than {} deep", limits::kDataNesting);
  ++scanner.depth_;
}

void Scanner::skip_space() {
  while (!rest_.empty() && (rest_[0] == ' ' || (rest_[0] >= '\t' && rest_[0] <= '\r'))) rest_.remove_prefix(1);
}

bool Scanner::at_end() {
  skip_space();
  return rest_.empty();
}

bool Scanner::sees(std::string_view token) {
  skip_space();
  if (!rest_.starts_with(token)) return false;
  return !is_word(token.back()) || rest_.size() == token.size() || !is_word(rest_[token.size()]);
}

bool Scanner::sees_digit() { return !at_end() && is_digit(rest_[0]); }

bool Scanner::accept(std::string_view token) {
  if (!sees(token)) return false;
  rest_.remove_prefix(token.size());
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) unexpected(fmt::format("\"{}\"", token));
}

void Scanner::expect_end() {
  if (!at_end()) unexpected("the end");
}

std::string_view Scanner::identifier() {
  skip_space();
  size_t length = 0;
  while (length < rest_.size() && is_word(rest_[length])) ++length;
  if (length == 0 || is_digit(rest_[0])) unexpected("a name");
  const std::string_view name = rest_.substr(0, length);
  rest_.remove_prefix(length);
  return name;
}

// libc++ has no `from_chars` for reals before version 20.
std::optional<double> take_real(std::string_view& text) {
  static const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::string candidate(text.substr(0, text.find_first_not_of("0123456789+-.eEinfa")));
  char* end = nullptr;
  const double value = strtod_l(candidate.c_str(), &end, plain);
  if (end == candidate.c_str()) return std::nullopt;
  text.remove_prefix(end - candidate.c_str());
  return value;
}

int64_t Scanner::integer() {
  skip_space();
  int64_t value = 0;
  const auto [end, status] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
  if (status != std::errc()) unexpected("an integer");
  rest_.remove_prefix(end - rest_.data());
  return value;
}

double Scanner::number() {
  skip_space();
  const std::optional<double> value = take_real(rest_);
  if (!value) unexpected("a number");
  return *value;
}

std::string_view Scanner::quoted() {
  if (!sees("'") && !sees("\"")) unexpected("a quoted text");
  const size_t end = rest_.find(rest_[0], 1);
  if (end == std::string_view::npos) unexpected("a closing quote");
  const std::string_view text = rest_.substr(1, end - 1);
  rest_.remove_prefix(end + 1);
  return text;
}

void Scanner::unexpected(std::string_view wanted) {
  if (at_end()) fail("expected {}, but the text ends", wanted);
  fail("expected {} at \"{}\"", wanted, rest_.substr(0, 24));
}

}  // namespace transom
