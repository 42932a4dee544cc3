#include "io/json.h"

#include <algorithm>
#include <bit>
#include <map>
#include <unordered_map>

#include <simdjson.h>

#include "support/error.h"
#include "support/limits.h"
#include "support/text.h"

namespace transom {
namespace {

namespace dom = simdjson::dom;

/// Objects with more members than this are looked up through an index.
constexpr size_t kFewMembers = 32;

void expect_modest(std::string_view text) {
  check(text.size() <= limits::kJsonBytes, "the JSON is larger than the limit of {} bytes", limits::kJsonBytes);
  // Each value but the first follows one of these.
  const auto leads_value = [](char c) { return c == ',' || c == '[' || c == '{'; };
  check(text.size() <= limits::kJsonValues ||
            std::cmp_less(std::ranges::count_if(text, leads_value), limits::kJsonValues),
        "the JSON has more values than the limit of {}", limits::kJsonValues);
}

std::string_view kind_of(dom::element element) {
  if (element.is_object()) return "object";
  if (element.is_array()) return "array";
  if (element.is_string()) return "string";
  if (element.is_bool()) return "boolean";
  return element.is_null() ? "null" : "number";
}

template <class T>
T read_as(const auto& handle, std::string_view wanted) {
  const auto element = std::bit_cast<dom::element>(handle);
  T value{};
  if (element.get(value) != simdjson::SUCCESS) fail("expected {} in the JSON, found {}", wanted, kind_of(element));
  return value;
}

}  // namespace

struct Json::Document {
  dom::document values;
  std::map<Handle, std::unordered_map<std::string_view, Handle>> indices;
};

Json Json::parse(std::string_view text) {
  expect_modest(text);
  const auto document = std::make_shared<Document>();
  dom::parser parser;
  dom::element root;
  simdjson::error_code error = parser.allocate(text.size(), limits::kDataNesting + 1);
  if (error == simdjson::SUCCESS)
    error = parser.parse_into_document(document->values, text.data(), text.size()).get(root);
  check(error != simdjson::DEPTH_ERROR, "the JSON is nested deeper than the limit of {}", limits::kDataNesting);
  if (error != simdjson::SUCCESS) fail("invalid JSON: {}", simdjson::error_message(error));
  return {document, std::bit_cast<Handle>(root)};
}

/// Of equal keys the last counts, as in Python.
std::optional<Json> Json::member(std::string_view key) const {
  const auto object = read_as<dom::object>(handle_, "an object");
  std::optional<Handle> found;
  if (object.size() <= kFewMembers) {
    for (const auto [name, value] : object) {
      if (name == key) found = std::bit_cast<Handle>(value);
    }
  } else {
    auto& index = document_->indices[handle_];
    if (index.empty()) {
      for (const auto [name, value] : object) index[name] = std::bit_cast<Handle>(value);
    }
    if (const auto entry = index.find(key); entry != index.end()) found = entry->second;
  }
  return found ? std::optional(Json(document_, *found)) : std::nullopt;
}

Json Json::operator[](std::string_view key) const {
  std::optional<Json> found = member(key);
  if (!found) fail("the JSON has no \"{}\"", key);
  return *std::move(found);
}

Json Json::operator[](size_t index) const {
  dom::element item;
  check(read_as<dom::array>(handle_, "a list").at(index).get(item) == simdjson::SUCCESS,
        "expected a longer list in the JSON");
  return {document_, std::bit_cast<Handle>(item)};
}

std::optional<Json> Json::find(std::string_view key) const {
  const std::optional<Json> found = member(key);
  return found && !found->is_null() ? found : std::nullopt;
}

std::vector<Json> Json::items() const {
  const auto list = read_as<dom::array>(handle_, "a list");
  std::vector<Json> items;
  items.reserve(list.size());
  for (const dom::element item : list) items.push_back({document_, std::bit_cast<Handle>(item)});
  return items;
}

std::vector<std::pair<std::string_view, Json>> Json::members() const {
  std::vector<std::pair<std::string_view, Json>> members;
  for (const auto [key, value] : read_as<dom::object>(handle_, "an object")) {
    if (Json counted = (*this)[key]; counted.handle_ == std::bit_cast<Handle>(value))
      members.emplace_back(key, std::move(counted));
  }
  return members;
}

std::pair<std::string_view, Json> Json::only_member() const {
  const auto object = read_as<dom::object>(handle_, "an object with one key");
  check(object.size() == 1, "expected an object with one key in the JSON, found {} keys", object.size());
  return {object.begin().key(), Json(document_, std::bit_cast<Handle>(object.begin().value()))};
}

bool Json::is_null() const { return std::bit_cast<dom::element>(handle_).is_null(); }
bool Json::is_string() const { return std::bit_cast<dom::element>(handle_).is_string(); }
bool Json::is_integer() const { return std::bit_cast<dom::element>(handle_).is_int64(); }

std::string_view Json::string() const { return read_as<std::string_view>(handle_, "a string"); }
int64_t Json::integer() const { return read_as<int64_t>(handle_, "an integer"); }
double Json::number() const { return read_as<double>(handle_, "a number"); }
bool Json::boolean() const { return read_as<bool>(handle_, "true or false"); }

}  // namespace transom
