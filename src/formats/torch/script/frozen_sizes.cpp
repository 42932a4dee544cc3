#include "formats/torch/script/frozen_sizes.h"

#include <algorithm>
#include <cmath>

#include "formats/torch/aten/table.h"

namespace transom::torch::script {
namespace {

/// A parameter with one of these in its name takes an axis, a code or a layer's setting, and no size of an input.
constexpr std::string_view kSettings[] = {
    "dim",    "axis",  "axes",     "source", "destination", "stride",    "padding", "dilat",      "groups",
    "kernel", "dtype", "alpha",    "beta",   "step",        "mode",      "scale",   "normalized", "num_",
    "factor", "heads", "diagonal", "offset", "ord",         "reduction", "layout",  "format"};

bool takes_setting(std::string_view parameter) {
  return parameter.empty() || parameter == "p" ||
         std::ranges::any_of(kSettings, [&](std::string_view part) { return parameter.find(part) != parameter.npos; });
}

std::optional<double> number_in(const Expression& written) {
  const Argument& literal = written.literal;
  const bool is_number = literal.as<Dim>() != nullptr || literal.as<double>() != nullptr;
  return written.kind == Expression::Kind::literal && is_number ? std::optional(literal.number()) : std::nullopt;
}

void add_once(std::vector<std::string>& texts, std::string text) {
  if (std::ranges::count(texts, text) == 0) texts.push_back(std::move(text));
}

}  // namespace

void FrozenSizes::add_size(int64_t traced, const Dim& flexible) { add_once(suspects_[traced].names, flexible.str()); }

void FrozenSizes::note_list(const Object& list, const Expression& written) { lists_[&list.container()] = &written; }

void FrozenSizes::note_call(std::string_view op, const Expression& call, const Arguments& arguments, Builder& b) {
  const Location& place = *b.location();
  std::vector<NamedArgument> given;
  std::vector<const Object*> values;
  const auto add = [&](std::string_view keyword, const Object& value) {
    given.push_back({keyword, value.to_argument()});
    values.push_back(&value);
  };
  for (const Object& value : arguments.positional) add({}, value);
  for (const auto& [keyword, value] : arguments.keywords) add(keyword, value);
  const std::vector<std::string_view> names = parameter_names(op, given);
  for (size_t i = 0; i < std::min(names.size(), call.parts.size() - 1); ++i) {
    const Expression& part = call.parts[i + 1];
    const Expression& written = part.kind == Expression::Kind::keyword ? part.parts[0] : part;
    if (takes_setting(names[i])) continue;
    // A 1 is in most models. It stands for a size only as a divisor, or as the batch of a shape.
    const bool divides = names[i] == "other" && op.starts_with("div");
    if (const std::optional<double> number = number_in(written)) note_number(*number, divides, "a number", place);
    if (const auto list = lists_.find(values[i]->as_container()); list != lists_.end()) {
      for (const Expression& item : list->second->parts) {
        const bool is_batch = &item == list->second->parts.data() && (names[i] == "size" || names[i] == "shape");
        if (const std::optional<double> number = number_in(item)) note_number(*number, is_batch, "a size", place);
      }
    }
    if (written.dotted_name().starts_with("CONSTANTS.") && values[i]->as_tensor() != nullptr)
      note_tensor(values[i]->as_tensor()->read(b), divides, place);
  }
}

void FrozenSizes::note_tensor(Value constant, bool divides, const Location& place) {
  if (const std::optional<double> number = scalar_of(constant)) return note_number(*number, divides, "a number", place);
  for (const Dim& size : constant.shape())
    note_number(static_cast<double>(size.constant().value_or(0)), false, "an axis of a constant tensor", place);
  for (const Dim& element : sizes_of(constant).value_or(Shape()))
    note_number(static_cast<double>(element.constant().value_or(0)), false, "an element of a constant tensor", place);
}

void FrozenSizes::note_number(double number, bool may_be_one, std::string_view what, const Location& place) {
  for (auto& [traced, suspect] : suspects_) {
    const auto value = static_cast<double>(traced);
    // A slice may count from the end, and the sizes -1 and -2 are no sizes.
    const bool matches = number == value || (number == -value && traced > 2);
    if (matches && (traced > 1 || may_be_one)) add_once(suspect.places, fmt::format("{} in {}", what, place));
  }
}

std::vector<std::string> FrozenSizes::warnings() const {
  std::vector<std::string> found;
  for (const auto& [traced, suspect] : suspects_) {
    if (suspect.places.empty()) continue;
    found.push_back(
        fmt::format("The model was traced with {0} = {1}, and holds the constant {1}: as {2}. If that stands for {0}, "
                    "the result is "
                    "wrong at other sizes; convert the module itself instead.",
                    join(suspect.names, " = "), traced, join(suspect.places, "; ")));
  }
  return found;
}

}  // namespace transom::torch::script
