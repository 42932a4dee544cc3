#include "base/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"

namespace transom {

Json Json::parse(std::string_view text) {
  try {
    return Json(std::make_shared<const nlohmann::json>(nlohmann::json::parse(text)));
  } catch (const nlohmann::json::exception& error) {
    fail("invalid JSON: {}", std::string_view(error.what()).substr(0, 200));
  }
}

void Json::expect(bool holds, std::string_view wanted) const {
  check(holds, "expected {} in the JSON, found {}", wanted, value_->type_name());
}

Json Json::operator[](std::string_view key) const {
  expect(value_->is_object(), "an object");
  const auto found = value_->find(key);
  check(found != value_->end(), "the JSON has no \"{}\"", key);
  return part(*found);
}

Json Json::operator[](size_t index) const {
  expect(value_->is_array() && index < value_->size(), "a longer list");
  return part((*value_)[index]);
}

std::optional<Json> Json::find(std::string_view key) const {
  expect(value_->is_object(), "an object");
  const auto found = value_->find(key);
  if (found == value_->end() || found->is_null()) return std::nullopt;
  return part(*found);
}

std::vector<Json> Json::items() const {
  expect(value_->is_array(), "a list");
  std::vector<Json> items;
  items.reserve(value_->size());
  for (const nlohmann::json& item : *value_) items.push_back(part(item));
  return items;
}

std::vector<std::pair<std::string_view, Json>> Json::members() const {
  expect(value_->is_object(), "an object");
  std::vector<std::pair<std::string_view, Json>> members;
  for (auto member = value_->begin(); member != value_->end(); ++member)
    members.emplace_back(member.key(), part(*member));
  return members;
}

std::pair<std::string_view, Json> Json::only_member() const {
  expect(value_->is_object() && value_->size() == 1, "an object with one key");
  return members()[0];
}

bool Json::is_null() const { return value_->is_null(); }
bool Json::is_string() const { return value_->is_string(); }
bool Json::is_integer() const { return value_->is_number_integer(); }

const std::string& Json::string() const {
  expect(is_string(), "a string");
  return value_->get_ref<const std::string&>();
}

int64_t Json::integer() const {
  expect(is_integer(), "an integer");
  return value_->get<int64_t>();
}

double Json::number() const {
  expect(value_->is_number(), "a number");
  return value_->get<double>();
}

bool Json::boolean() const {
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

std::string json_quoted(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

JsonObject& JsonObject::raw(std::string_view key, std::string_view json) {
  members_ += fmt::format("{}{}: {}", members_.empty() ? "" : ", ", json_quoted(key), json);
  return *this;
}

JsonObject& JsonObject::texts(std::string_view key, const std::vector<std::string>& values) {
  std::vector<std::string> quoted;
  quoted.reserve(values.size());
  for (const std::string& value : values) quoted.push_back(json_quoted(value));
  return raw(key, fmt::format("[{}]", join(quoted)));
}

JsonObject& JsonObject::objects(std::string_view key, const std::vector<JsonObject>& values) {
  return raw(key, fmt::format("[{}]", join(values)));
}

}  // namespace transom
