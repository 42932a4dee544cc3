#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace transom {

/// A read-only part of a JSON document. A missing key or a wrong type is an `Error`.
class Json {
 public:
  /// Text that is beyond the limits of size or nesting is an `Error` too.
  static Json parse(std::string_view text);

  Json operator[](std::string_view key) const;
  Json operator[](size_t index) const;
  /// Nothing if the key is missing or null.
  std::optional<Json> find(std::string_view key) const;

  std::vector<Json> items() const;
  std::vector<std::pair<std::string_view, Json>> members() const;
  /// The key and value of an object that stands for a tagged union.
  std::pair<std::string_view, Json> only_member() const;

  bool is_null() const;
  bool is_string() const;
  bool is_integer() const;
  /// It lasts as long as any part of the document.
  std::string_view string() const;
  int64_t integer() const;
  double number() const;
  bool boolean() const;

 private:
  struct Document;
  /// The bytes of the parser's handle, which spare users of this class its large header.
  using Handle = std::array<uintptr_t, 2>;

  Json(std::shared_ptr<Document> document, Handle handle) : document_(std::move(document)), handle_(handle) {}
  std::optional<Json> member(std::string_view key) const;

  std::shared_ptr<Document> document_;
  Handle handle_;
};

}  // namespace transom
