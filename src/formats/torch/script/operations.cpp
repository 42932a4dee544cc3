#include "formats/torch/script/operations.h"

#include <algorithm>

#include "formats/torch/aten/autograd.h"
#include "formats/torch/custom.h"
#include "formats/torch/script/builtins.h"
#include "support/error.h"
#include "support/limits.h"

namespace transom::torch::script {
namespace {

constexpr int64_t kChannelsLast = 2;

// The file has no strides, so these say when a result is certain to be contiguous.
constexpr std::string_view kAlwaysContiguous[] = {"zeros",     "ones",       "full",     "empty",
                                                  "new_zeros", "new_ones",   "new_full", "new_empty",
                                                  "arange",    "contiguous", "repeat"};
constexpr std::string_view kContiguousIfOperandsAre[] = {
    "clone", "zeros_like", "ones_like", "full_like", "empty_like", "to",      "detach", "add", "sub",
    "mul",   "div",        "neg",       "exp",       "relu",       "sigmoid", "tanh",   "sin", "cos",
    "view",  "reshape",    "flatten",   "squeeze",   "unsqueeze",  "linear",  "matmul"};
/// These return their operand when they have nothing to do, whatever its strides.
constexpr std::string_view kConversions[] = {"to", "type_as", "cpu", "cuda"};
constexpr std::string_view kWithoutEffect[] = {"warn",
                                               "print",
                                               "set_grad_enabled",
                                               "profiler._record_function_enter",
                                               "profiler._record_function_enter_new",
                                               "profiler._record_function_exit"};

bool is_among(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::count(names, name) > 0;
}

/// The first unknown among some objects and their items.
const Object* find_unknown(const Objects& objects, int depth = 2) {
  for (const Object& object : objects) {
    if (object.as_unknown() != nullptr && !object.is_uninitialized()) return &object;
    if (object.as_container() == nullptr || depth == 0) continue;
    if (const Object* inner = find_unknown(object.as_container()->items, depth - 1)) return inner;
  }
  return nullptr;
}

bool all_tensors(const std::vector<NamedArgument>& arguments, bool (*test)(const TensorRef&)) {
  return std::ranges::all_of(arguments,
                             [&](const NamedArgument& x) { return !x.value.is_tensor() || test(x.value.tensor()); });
}

bool is_contiguous(const TensorRef& tensor) { return tensor.strides().has_value() || tensor.type().rank() == 0; }

void note_traits(std::string_view name, const std::vector<NamedArgument>& arguments, bool reorders,
                 const TensorRef& result) {
  if (!reorders && (is_among(kAlwaysContiguous, name) ||
                    (is_among(kContiguousIfOperandsAre, name) && all_tensors(arguments, is_contiguous))))
    mark_contiguous(result);
  const Type& type = result.type();
  const bool from_numbers = !arguments.empty() && arguments[0].value.is_tensor() && !is_among(kConversions, name) &&
                            all_tensors(arguments, [](const TensorRef& x) { return x.is_number(); });
  if (from_numbers && type.rank() == 0 && (type.dtype == DType::i64 || type.dtype == DType::f64))
    result.mark_as_number();
}

const Container* as_either(const Object& object) {
  const Container* container = object.as_container();
  return container != nullptr && container->kind == Container::Kind::either ? container : nullptr;
}

/// Among the arguments, or else in a list or a tuple of them that an op takes whole.
const Container* find_either(const Objects& arguments, bool looks_inside) {
  for (const Object& argument : arguments) {
    if (const Container* either = as_either(argument)) return either;
    const Container* list = looks_inside ? argument.as_container() : nullptr;
    if (const Container* either = list != nullptr ? find_either(list->items, false) : nullptr) return either;
  }
  return nullptr;
}

/// What an argument is where a condition has one outcome.
Object on_one_side(Heap& heap, const Object& argument, const Condition& condition, bool is_true) {
  if (const Container* either = as_either(argument))
    return either->items[0].plain().condition() == condition ? either->items[is_true ? 1 : 2] : argument;
  if (const Container* list = argument.as_container(); list != nullptr && find_either(list->items, false) != nullptr) {
    Container copy = *list;
    for (Object& item : copy.items) item = on_one_side(heap, item, condition, is_true);
    return heap.add(std::move(copy));
  }
  if (!argument.is_number() || argument.plain().dtype() != DType::i64) return argument;
  // A number that was joined from two constants, such as a rank.
  const Dim number = argument.plain().size();
  const auto [low, high] = number.range();
  if (!number.range().is_bounded() || low == std::numeric_limits<int64_t>::min()) return argument;
  for (const auto& [yes, no] : {std::pair(low, high), std::pair(high, low)}) {
    if (number == no + indicator(condition) * (Dim(yes) - no)) return Object::of(Dim(is_true ? yes : no));
  }
  return argument;
}

}  // namespace

Object Operations::call(std::string_view name, Arguments arguments, int64_t count) {
  const Objects& in = arguments.positional;
  if (name == "set_grad_enabled") set_records_gradients(world_.b, in.size() != 1 || !is_same(in[0], Object::of(false)));
  if (is_among(kWithoutEffect, name)) return {};
  if (name == "prim.RaiseException") throw Raised{!in.empty() && in[0].as_text() != nullptr ? in[0].text() : ""};
  if (const Object* unknown = unsupported_ ? find_unknown(in) : nullptr) {
    const bool only_holds_it =
        in[0].as_container() != nullptr && (name == "append" || name == "_set_item" || name == "len");
    if (!only_holds_it && (can_read_op(name) || is_collection_builtin(name) || is_number_builtin(name)))
      return *unknown;
  }
  // A list only holds what it is given.
  const bool only_stores = name == "append" || name == "_set_item";
  if (const Container* either = only_stores ? nullptr : find_either(in, !is_collection_builtin(name))) {
    World world = world_;
    world.roots.push_back(&world_.heap.tuple(in));
    return on_both_sides(world, *either, [&](bool is_true) {
      Arguments plain = arguments;
      const Condition condition = either->items[0].plain().condition();
      for (Object& argument : plain.positional) argument = on_one_side(world_.heap, argument, condition, is_true);
      for (auto& keyword : plain.keywords)
        keyword.second = on_one_side(world_.heap, keyword.second, condition, is_true);
      return call(name, std::move(plain), count);
    });
  }
  if ((name == "__is__" || name == "__isnot__") && in.size() == 2) {
    if (const Object* unknown = find_unknown(in, 0)) return *unknown;
    return Object::of(is_same(in[0], in[1]) == (name == "__is__"));
  }
  if (name == "_unwrap_optional" || name == "prim.unchecked_unwrap_optional") return in.at(0);
  if (arguments.keywords.empty()) {
    if (std::optional<Object> result = call_collection_builtin(world_, name, in)) return *result;
    if (std::optional<Object> result = call_number_builtin(world_, name, in)) return *result;
  }
  if (!can_read_op(name)) {
    if (!unsupported_) unsupported_.emplace();
    unsupported_->add(*world_.b.location());
    return Unknown{fmt::format("{} is not supported", name)};
  }
  restore_old_meaning(name, arguments);
  return call_aten(name, arguments, count);
}

Object Operations::call_aten(std::string_view name, const Arguments& arguments, int64_t count) {
  Builder& b = world_.b;
  std::vector<NamedArgument> given;
  for (const Object& argument : arguments.positional) given.push_back({{}, argument.to_argument()});
  bool reorders = false;
  for (const auto& [keyword, argument] : arguments.keywords) {
    given.push_back({keyword, argument.to_argument()});
    reorders = reorders || (keyword == "memory_format" && !argument.is_none() && argument.integer() >= kChannelsLast);
  }
  const TensorRef* self = given.empty() ? nullptr : given[0].value.as<TensorRef>();
  if (self != nullptr && name == "unbind" && count == 0) {
    const Argument dim = given.size() > 1 ? given[1].value : Argument::of(Dim(0));
    if (!self->type().shape[wrap_axis(dim.size().value(), self->type().rank())].is_constant()) {
      const Argument rows = call_op(b, "movedim", {given[0], {{}, dim}, {{}, Argument::of(Dim(0))}}, {});
      return world_.heap.add({Container::Kind::rows, {rows}});
    }
  }

  ResultHints hints{.count = count};
  if (count == 0 && name.ends_with("chunk") && given.size() > 1)
    hints.count = given[1].value.size().constant().value_or(0);
  hints.shares_memory = self != nullptr && !reorders && (is_contiguous(*self) || is_among(kConversions, name));
  const Argument result = read_op(b, name, given, hints);
  if (result.is_tensor() || (result.is_list() && !result.list().empty() && result.list()[0].is_tensor()))
    world_.heap.spend(limits::kScriptSteps / limits::kUnrolledNodes);
  if (!result.is_tensor()) return world_.heap.adopt(result);

  note_traits(name, given, reorders, result.tensor());
  const std::string label = fmt::format("{}_{}", to_identifier(name), call_count_++);
  b.offer_label(result.tensor().read(b), label);
  if (self != nullptr && name.ends_with('_') && !name.ends_with("__") && result.tensor().identity() != self->identity())
    redirect(*self, result);
  return Argument(named_tensor(b, label, result.tensor()));
}

/// `unsqueeze_` and its kin change the shape of a tensor under all of its names.
void Operations::redirect(const TensorRef& tensor, const Object& successor) {
  for (const Slot& slot : world_.snapshot().slots()) {
    if (is_same(slot.get(), Argument(tensor))) slot.set(successor);
  }
}

void Operations::restore_old_meaning(std::string_view name, Arguments& arguments) const {
  const Objects& in = arguments.positional;
  const auto is_integral = [](const Object& x) { return !is_inexact(x.plain().dtype()); };
  if (archive_version_ < 4 && (name == "div" || name == "div_") && arguments.keywords.empty() &&
      std::ranges::all_of(in, is_integral))
    arguments.keywords.emplace_back("rounding_mode", Object::of(std::string("trunc")));
  if (archive_version_ < 5 && name == "full" && in.size() == 2 && in[1].is_number() && is_integral(in[1]))
    arguments.positional[1] = *call_number_builtin(world_, "float", {in[1]});
  if (archive_version_ < 8 && (name == "linspace" || name == "logspace") &&
      (in.size() == 2 || (in.size() > 2 && in[2].is_none()))) {
    arguments.positional.resize(std::max<size_t>(in.size(), 3));
    arguments.positional[2] = Object::of(Dim(100));
  }
}

void Operations::expect_supported() const {
  if (!unsupported_) return;
  unsupported_->expect_none("Rewrite them with the ops that `transom ops` lists." +
                            how_to_define(unsupported_->first_op()));
}

void mark_contiguous(const TensorRef& tensor) {
  // Only the order of the strides matters, so any size above 1 stands in for a flexible one.
  Ints sizes;
  for (const Dim& size : tensor.type().shape) sizes.push_back(size == 1 ? 1 : 2);
  tensor.set_strides(Strides{sizes, contiguous_strides(sizes)});
}

}  // namespace transom::torch::script
