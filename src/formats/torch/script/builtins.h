// TorchScript's operations on lists, dicts, strings and numbers. They share their names with ATen's ops.
#pragma once

#include <optional>
#include <string_view>

#include "formats/torch/script/control.h"

namespace transom::torch::script {

// Each gives nothing if it has no such operation for these arguments.
std::optional<Object> call_collection_builtin(World& world, std::string_view name, const Objects& arguments);
std::optional<Object> call_number_builtin(World& world, std::string_view name, const Objects& arguments);

bool is_collection_builtin(std::string_view name);
bool is_number_builtin(std::string_view name);

/// `container[key]`
Object item_of(World& world, const Object& container, const Object& key);
/// `container[start:stop:step]`, for a list, a tuple or a string.
Object slice_of(World& world, const Object& container, const Object& start, const Object& stop, int64_t step);
/// Python's `bool(x)`.
Condition truth_of(Builder& b, const Object& x);
/// A bool if the condition is fixed.
Object boolean(const Condition& condition);

}  // namespace transom::torch::script
