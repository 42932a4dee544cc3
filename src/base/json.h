#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>
#include <nlohmann/json_fwd.hpp>

namespace transom {

/// A read-only part of a JSON document. A missing key or a wrong type is an `Error`.
/// It also keeps the JSON library's large header out of the readers.
class Json {
 public:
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
  const std::string& string() const;
  int64_t integer() const;
  double number() const;
  bool boolean() const;

 private:
  explicit Json(std::shared_ptr<const nlohmann::json> value) : value_(std::move(value)) {}
  Json part(const nlohmann::json& value) const { return Json({value_, &value}); }
  void expect(bool holds, std::string_view wanted) const;

  std::shared_ptr<const nlohmann::json> value_;
};

/// `text` as a JSON string literal, in ASCII.
std::string json_quoted(std::string_view text);

/// Writes a JSON object, with its members in the order in which they are added.
class JsonObject {
 public:
  /// `json` is the member's value, already in JSON.
  JsonObject& raw(std::string_view key, std::string_view json);
  JsonObject& text(std::string_view key, std::string_view value) { return raw(key, json_quoted(value)); }
  JsonObject& texts(std::string_view key, const std::vector<std::string>& values);
  JsonObject& objects(std::string_view key, const std::vector<JsonObject>& values);
  /// For bools and finite numbers.
  template <class T>
  JsonObject& value(std::string_view key, T number) {
    return raw(key, fmt::format("{}", number));
  }

  std::string str() const { return "{" + members_ + "}"; }

 private:
  std::string members_;
};

}  // namespace transom
