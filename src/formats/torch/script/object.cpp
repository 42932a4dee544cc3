#include "formats/torch/script/object.h"

#include <bit>

#include "support/error.h"
#include "support/limits.h"

namespace transom::torch::script {
namespace {

constexpr int kDeepestList = 8;
constexpr size_t kLongestArgument = 1 << 22;

Argument argument_from(const Object& object, int depth, size_t& count) {
  if (object.as_container() == nullptr) return object.plain();
  const Objects& items = object.container().sequence();
  count += items.size();
  check(depth < kDeepestList && count < kLongestArgument, "a list is too long, or nested too deeply");
  Argument::List list;
  for (const Object& item : items) list.push_back(argument_from(item, depth + 1, count));
  return list;
}

template <class T>
bool both_equal(const Argument& a, const Argument& b) {
  return a.as<T>() != nullptr && b.as<T>() != nullptr && *a.as<T>() == *b.as<T>();
}

bool is_same_plain(const Argument& a, const Argument& b) {
  if (a.is_tensor() && b.is_tensor()) return a.tensor().identity() == b.tensor().identity();
  if (a.as<double>() != nullptr && b.as<double>() != nullptr)
    return std::bit_cast<uint64_t>(a.number()) == std::bit_cast<uint64_t>(b.number());
  if (a.as<SymbolicFloat>() != nullptr && b.as<SymbolicFloat>() != nullptr)
    return a.as<SymbolicFloat>()->value == b.as<SymbolicFloat>()->value;
  return (a.is_none() && b.is_none()) || both_equal<bool>(a, b) || both_equal<Condition>(a, b) ||
         both_equal<Dim>(a, b) || both_equal<std::string>(a, b) || both_equal<std::complex<double>>(a, b);
}

}  // namespace

void Object::is_not(std::string_view wanted) const {
  if (is_uninitialized()) fail("a variable is used before it has a value");
  if (const Unknown* unknown = as_unknown()) fail("{}", unknown->reason);
  if (const Global* global = as_global()) fail("{} is not defined", global->name);
  fail("expected {}", wanted);
}

Container* Object::as_container() const {
  return std::holds_alternative<Container*>(held_) ? std::get<Container*>(held_) : nullptr;
}

const Argument& Object::plain() const {
  if (as_plain() == nullptr) is_not("a tensor, a number or a string");
  return *as_plain();
}

const std::string& Object::text() const {
  if (as_text() == nullptr) is_not("a string");
  return *as_text();
}

Container& Object::container() const {
  if (as_container() == nullptr) is_not("a list, a tuple, a dict or an object");
  return *as_container();
}

Argument Object::to_argument() const {
  size_t count = 0;
  return argument_from(*this, 0, count);
}

bool is_same(const Object& a, const Object& b) {
  if (a.as_plain() != nullptr && b.as_plain() != nullptr) return is_same_plain(a.plain(), b.plain());
  if (a.as_global() != nullptr && b.as_global() != nullptr) return a.as_global()->name == b.as_global()->name;
  if (a.as_unknown() != nullptr && b.as_unknown() != nullptr) return a.as_unknown()->reason == b.as_unknown()->reason;
  return a.as_container() != nullptr && a.as_container() == b.as_container();
}

const Objects& Container::sequence() const {
  check(why_unreadable.empty(), "{}", why_unreadable);
  check(kind != Kind::additions, "a loop with a flexible number of rounds reads a list that it also extends");
  check(kind != Kind::rows, "a list of flexible length can only be indexed, stacked or concatenated");
  check(kind != Kind::either,
        "the type of this value depends on a branch that is only decided at run time; give it one dtype and one rank "
        "on both sides");
  check(kind != Kind::instance, "expected a list, a tuple or a dict");
  return items;
}

Objects& Container::sequence_to_change() {
  sequence();
  check(why_read_only.empty(), "cannot change this list or dict: {}", why_read_only);
  return items;
}

Container& Heap::add(Container container) {
  spend(container.items.size() + 4);
  return containers_.emplace_back(std::move(container));
}

Object Heap::adopt(const Argument& result) {
  if (!result.is_list()) return result;
  Objects items;
  for (const Argument& item : result.list()) items.push_back(adopt(item));
  return list(std::move(items));
}

void Heap::spend(size_t steps) {
#ifdef TRANSOM_FUZZING
  steps *= 100;  // Mutations often make a loop endless, and the instrumented code takes minutes to reach the limit.
#endif
  spent_ += steps;
  check(spent_ <= limits::kScriptSteps, "the model's code does not end within {} steps or the limit of {} unrolled ops",
        limits::kScriptSteps, limits::kUnrolledNodes);
}

}  // namespace transom::torch::script
