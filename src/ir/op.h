#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/type.h"

namespace transom {

class Builder;
class TypeRule;
class Value;
using Values = std::vector<Value>;

/// The spelling of each value of an enum that is used as an attribute. Specialized beside the op.
template <class Enum>
std::span<const std::string_view> enum_names();

struct EnumField {
  uint8_t* value;
  std::span<const std::string_view> names;
};

/// Points at one attribute of an op.
using Field = std::variant<bool*, int64_t*, double*, Dim*, Ints*, Shape*, DType*, Tensor*, EnumField>;

template <class T>
Field field_of(T& member) {
  if constexpr (std::is_enum_v<T> && !std::is_same_v<T, DType>) {
    static_assert(sizeof(T) == 1);
    return EnumField{reinterpret_cast<uint8_t*>(&member), enum_names<T>()};
  } else {
    return &member;
  }
}

template <class... T>
std::vector<Field> fields_of(T&... members) {
  return {field_of(members)...};
}

/// Makes a struct an op with these members as its attributes, from which printing, parsing, equality and hashing
/// derive. The struct defines `types`, and may add `decompose`.
///
/// A name that ends in `*` is completed by the first attribute, an enum: "reduce_*" prints as `reduce_sum`.
#define TRANSOM_OP(name, ...)                                    \
  static constexpr std::string_view kName = name;                \
  static constexpr std::string_view kFieldNames = #__VA_ARGS__;  \
  std::vector<Field> fields() { return fields_of(__VA_ARGS__); } \
  Types types(TypeRule& rule) const

/// What is known about a kind of op, whatever its attributes. `definition_of` derives it from the op's struct.
struct OpDefinition {
  std::string_view name;
  std::string_view field_names;
  /// Whether running the op gives values to the new symbols in its attributes.
  bool defines_sizes;
  std::shared_ptr<void> (*make)();
  std::vector<Field> (*fields)(void* attributes);
  Types (*types)(const void* attributes, TypeRule& rule);
  std::optional<Values> (*decompose)(const void* attributes, Builder& builder, const Values& inputs);
};

/// An op with its attributes.
class Op {
 public:
  template <class T, class = decltype(T::kName)>
  Op(T attributes);
  /// With default attributes, to be filled in through `fields`.
  explicit Op(const OpDefinition& definition) : definition_(&definition), attributes_(definition.make()) {}

  const OpDefinition& definition() const { return *definition_; }
  /// The attributes, if the op is a `T`.
  template <class T>
  const T* as() const;

  std::string name() const;
  std::vector<Field> fields() const { return definition_->fields(attributes_.get()); }
  /// Every size among the attributes.
  Shape sizes() const;

  Types types(TypeRule& rule) const { return definition_->types(attributes_.get(), rule); }
  /// The same results from simpler ops, or nothing if there is no such form for these operands.
  std::optional<Values> decompose(Builder& builder, const Values& inputs) const;

  bool operator==(const Op& other) const;
  size_t hash() const;

 private:
  const OpDefinition* definition_;
  std::shared_ptr<void> attributes_;
};

namespace detail {

template <class T>
concept DefinesSizes = T::kDefinesSizes;

template <class T>
std::optional<Values> decompose(const void* attributes, Builder& builder, const Values& inputs) {
  return static_cast<const T*>(attributes)->decompose(builder, inputs);
}

template <class T>
constexpr decltype(OpDefinition::decompose) decomposition() {
  if constexpr (requires { &T::decompose; }) return decompose<T>;
  return nullptr;
}

}  // namespace detail

template <class T>
inline constexpr OpDefinition definition_of{
    .name = T::kName,
    .field_names = T::kFieldNames,
    .defines_sizes = detail::DefinesSizes<T>,
    .make = []() -> std::shared_ptr<void> { return std::make_shared<T>(); },
    .fields = [](void* attributes) { return static_cast<T*>(attributes)->fields(); },
    .types = [](const void* attributes, TypeRule& rule) { return static_cast<const T*>(attributes)->types(rule); },
    .decompose = detail::decomposition<T>(),
};

template <class T, class>
Op::Op(T attributes) : Op(definition_of<T>) {
  *static_cast<T*>(attributes_.get()) = std::move(attributes);
}

template <class T>
const T* Op::as() const {
  return definition_ == &definition_of<T> ? static_cast<const T*>(attributes_.get()) : nullptr;
}

}  // namespace transom
