#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace transom {

/// Removes the real number that `text` starts with, whatever the locale. Also reads `inf` and `nan`.
std::optional<double> take_real(std::string_view& text);

/// A cursor for small hand-written parsers. It skips white space before every token.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  bool at_end();
  /// Whether `token` comes next. A token that ends in a letter only matches a whole word.
  bool sees(std::string_view token);
  bool sees_digit();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  void expect_end();

  std::string_view identifier();
  int64_t integer();
  /// Also reads `inf` and `nan`.
  double number();
  /// The text between single or double quotes. It has no escapes.
  std::string_view quoted();

  /// Reads `item, item, ...` up to and including `close`. A trailing comma is allowed.
  template <class ReadItem>
  void list_until(std::string_view close, const ReadItem& read_item) {
    while (!accept(close)) {
      read_item();
      if (!sees(close)) expect(",");
    }
  }

  [[noreturn]] void unexpected(std::string_view wanted);

  /// Holds one level of recursion, and refuses text that is nested deeply enough to exhaust the stack.
  class Nesting {
   public:
    explicit Nesting(Scanner& scanner);
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --scanner_.depth_; }

   private:
    Scanner& scanner_;
  };

 private:
  void skip_space();

  std::string_view rest_;
  int depth_ = 0;
};

}  // namespace transom
