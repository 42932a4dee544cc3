#include "formats/torch/pickle.h"

#include <algorithm>
#include <unordered_map>

#include "support/error.h"
#include "support/limits.h"

namespace transom::torch {

using Object = Pickle::Object;
using Kind = Object::Kind;

class Pickle::Machine {
 public:
  Machine(const Bytes& bytes, std::deque<Object>& objects) : bytes_(bytes), objects_(objects) {}

  Object* run() {
    uint64_t steps = 0;
    for (auto code = next<uint8_t>(); code != '.'; code = next<uint8_t>()) {
      check(++steps <= limits::kParts, "the pickle has more parts than the limit of {}", limits::kParts);
      step(code);
    }
    return pop();
  }

 private:
  void step(uint8_t code) {
    switch (code) {
      case 0x80: return skip(1);                                        // PROTO
      case '(': return marks_.push_back(stack_.size());                 // MARK
      case 'N': return push({});                                        // NONE
      case 0x88: return push({.kind = Kind::boolean, .integer = 1});    // NEWTRUE
      case 0x89: return push({.kind = Kind::boolean});                  // NEWFALSE
      case 'K': return push_integer(next<uint8_t>());                   // BININT1
      case 'M': return push_integer(next<uint16_t>());                  // BININT2
      case 'J': return push_integer(next<int32_t>());                   // BININT
      case 0x8a: return push_integer(long_integer());                   // LONG1
      case 'G': return push({.kind = Kind::real, .real = big_real()});  // BINFLOAT
      case 'X': return push({.kind = Kind::text, .text = std::string(take(next<uint32_t>()))});
      case 'c': return push_global();
      case ')': return collect(Kind::tuple, 0);  // EMPTY_TUPLE
      case ']': return collect(Kind::list, 0);   // EMPTY_LIST
      case '}': return collect(Kind::dict, 0);   // EMPTY_DICT
      case 0x85:                                 // TUPLE1 to TUPLE3
      case 0x86:
      case 0x87: return collect(Kind::tuple, code - 0x84);
      case 't': return collect(Kind::tuple, marked());  // TUPLE
      case 'R':                                         // REDUCE
      case 0x81: return collect(Kind::call, 2);         // NEWOBJ
      case 'Q': return collect(Kind::persistent, 1);    // BINPERSID
      case 'a':                                         // APPEND
      case 'b': return extend(1);                       // BUILD
      case 's': return extend(2);                       // SETITEM
      case 'e':                                         // APPENDS
      case 'u': return extend(marked());                // SETITEMS
      case 'q': return remember(next<uint8_t>());       // BINPUT
      case 'r': return remember(next<uint32_t>());      // LONG_BINPUT
      case 'h': return recall(next<uint8_t>());         // BINGET
      case 'j': return recall(next<uint32_t>());        // LONG_BINGET
      default: fail("the pickle opcode {:#04x} is not supported", code);
    }
  }

  template <class T>
  T next() {
    skip(sizeof(T));
    return bytes_.load<T>(at_ - sizeof(T));
  }
  void skip(uint64_t count) { at_ += count; }
  std::string_view take(uint64_t count) {
    skip(count);
    return bytes_.slice(at_ - count, count).view();
  }
  std::string line() {
    std::string text;
    for (auto c = next<char>(); c != '\n'; c = next<char>()) text += c;
    return text;
  }

  int64_t long_integer() {
    const std::string_view digits = take(next<uint8_t>());
    check(digits.size() <= 8, "a pickled integer is wider than 64 bits");
    int64_t value = !digits.empty() && static_cast<uint8_t>(digits.back()) >= 0x80 ? -1 : 0;
    std::ranges::copy(digits, reinterpret_cast<char*>(&value));
    return value;
  }
  double big_real() { return std::bit_cast<double>(__builtin_bswap64(next<uint64_t>())); }

  void push(Object object) { stack_.push_back(&objects_.emplace_back(std::move(object))); }
  void push_integer(int64_t value) { push({.kind = Kind::integer, .integer = value}); }
  void push_global() {
    const std::string module = line();
    push({.kind = Kind::global, .text = module + "." + line()});
  }

  std::vector<Object*> pop(size_t count) {
    check(count <= stack_.size(), "the pickle is damaged");
    std::vector<Object*> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }
  Object* pop() { return pop(1)[0]; }
  Object* top() { return stack_.emplace_back(pop()); }

  size_t marked() {
    check(!marks_.empty() && marks_.back() <= stack_.size(), "the pickle is damaged");
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }
  void collect(Kind kind, size_t count) { push({.kind = kind, .items = pop(count)}); }
  void extend(size_t count) {
    const std::vector<Object*> added = pop(count);
    std::vector<Object*>& items = top()->items;
    items.insert(items.end(), added.begin(), added.end());
  }

  void remember(uint32_t slot) { memo_[slot] = top(); }
  void recall(uint32_t slot) {
    check(memo_.contains(slot), "the pickle is damaged");
    stack_.push_back(memo_[slot]);
  }

  const Bytes& bytes_;
  std::deque<Object>& objects_;
  uint64_t at_ = 0;
  std::vector<Object*> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<uint32_t, Object*> memo_;
};

Pickle::Pickle(const Bytes& bytes) : root_(Machine(bytes, objects_).run()) {}

std::vector<std::string> Pickle::globals() const {
  std::vector<std::string> names;
  for (const Object& object : objects_) {
    if (object.kind == Kind::global) names.push_back(object.text);
  }
  return names;
}

const Object& Object::operator[](size_t index) const {
  check(index < items.size(), "a pickled object has too few parts");
  return *items[index];
}

namespace {

/// Objects can be shared and can contain themselves, so a walk needs an end of its own.
constexpr int kMostVisits = 100'000;

DType storage_dtype(std::string_view name) {
  constexpr std::pair<std::string_view, DType> kStorages[] = {
      {"Bool", DType::boolean}, {"Byte", DType::u8},    {"Char", DType::i8},          {"Short", DType::i16},
      {"Int", DType::i32},      {"Long", DType::i64},   {"Half", DType::f16},         {"BFloat16", DType::bf16},
      {"Float", DType::f32},    {"Double", DType::f64}, {"ComplexFloat", DType::c64}, {"ComplexDouble", DType::c128},
      {"QInt8", DType::i8},     {"QUInt8", DType::u8},
  };
  for (const auto& [kind, dtype] : kStorages) {
    if (name == fmt::format("torch.{}Storage", kind)) return dtype;
  }
  fail("the storage type {} is not supported", name);
}

/// The name of the function that an object is a call of, if it is one.
std::string_view function_of(const Object& object) {
  return object.kind == Kind::call ? object[0].text : std::string_view();
}

Ints integers_of(const Object& sequence) {
  Ints values;
  for (const Object* item : sequence.items) values.push_back(item->integer);
  return values;
}

}  // namespace

PickledTensor::PickledTensor(const Object& arguments)
    : storage(arguments[0][0][2].text),
      dtype(storage_dtype(arguments[0][0][1].text)),
      shape(integers_of(arguments[2])),
      layout{arguments[1].integer, integers_of(arguments[3])},
      requires_gradient(arguments.items.size() > 4 && arguments[4].integer != 0) {
  const bool is_quantized = arguments.items.size() > 4 && arguments[4].kind == Kind::tuple;
  check(is_quantized || arguments.items.size() <= 6 || arguments[6].items.empty(),
        "it is a lazily conjugated or negated tensor");
}

Tensor PickledTensor::read(const Archive& archive, const std::string& folder) const {
  return archive.read_tensor(folder + storage, dtype, shape, layout);
}

std::map<std::string, std::optional<PickledTensor>> named_tensors(const Pickle& pickle) {
  const Object& root = pickle.root();
  std::map<std::string, std::optional<PickledTensor>> tensors;
  // An OrderedDict is a call, and its entries follow the function and the arguments.
  for (size_t i = root.kind == Kind::call ? 2 : 0; i + 1 < root.items.size(); i += 2) {
    const Object& value = root[i + 1];
    const bool is_parameter = function_of(value).starts_with("torch._utils._rebuild_parameter");
    const Object& tensor = is_parameter ? value[1][0] : value;
    std::optional<PickledTensor>& entry = tensors[root[i].text];
    if (function_of(tensor) != "torch._utils._rebuild_tensor_v2") continue;
    entry.emplace(tensor[1]);
    if (is_parameter) entry->requires_gradient = value[1][1].integer != 0;
  }
  return tensors;
}

Tensors read_saved_tensors(const Bytes& file) {
  const Archive archive(file);
  const Pickle pickle(archive.read("data.pkl"));
  Tensors tensors;
  std::vector<const Object*> pending{&pickle.root()};
  for (int visits = 0; !pending.empty(); visits += static_cast<int>(pending.size())) {
    check(visits < kMostVisits, "the pickle has too many parts");
    const Object& object = *pending.back();
    pending.pop_back();
    const std::string_view function = function_of(object);
    if (function == "torch._utils._rebuild_tensor_v2") {
      tensors.push_back(PickledTensor(object[1]).read(archive, "data/"));
    } else if (function == "torch._tensor._rebuild_from_type_v2") {
      tensors.push_back(PickledTensor(object[1][2]).read(archive, "data/"));
    } else {
      pending.insert(pending.end(), object.items.rbegin(), object.items.rend());
    }
  }
  return tensors;
}

}  // namespace transom::torch
