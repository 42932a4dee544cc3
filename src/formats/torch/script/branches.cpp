#include <algorithm>

#include "formats/torch/aten/table.h"
#include "formats/torch/script/control.h"
#include "shape/bindings.h"
#include "support/error.h"

namespace transom::torch::script {
namespace {

constexpr int kDeepestMerge = 16;

struct Path {
  Region& region;
  Snapshot end;
};

/// Gives every variable, item and tensor that the two paths left differently a value that covers both.
///
/// It walks them twice in the same order: first to collect the results of the regions, then to hand out those of
/// the `if`.
class Join {
 public:
  Join(World& world, const Condition& condition, const Snapshot& start, uint64_t first_inner_symbol, Path& first,
       Path& second)
      : b_(world.b),
        heap_(world.heap),
        condition_(condition),
        start_(start),
        first_inner_symbol_(first_inner_symbol),
        first_(first),
        second_(second) {}

  void run() {
    walk();
    if (!first_.region.results.empty())
      results_ = b_.if_else(b_.scalar(DType::boolean, indicator(condition_)), first_.region, second_.region);
    handing_out_ = true;
    walk();
    for (Container* container : shared_) container->why_read_only = dependence("who else holds it");
    lift_guards(first_.region, condition_);
    lift_guards(second_.region, negation(condition_));
  }

 private:
  void walk() {
    for (const TensorRef& base : start_.bases()) {
      const Value x = first_.end.value(base);
      const Value y = second_.end.value(base);
      if (!x || !y || (x == start_.value(base) && y == x)) continue;
      if (const Value joined = pair(x, y)) base.reset(b_.reshape(joined, base.type().shape));
    }
    for (Container* container : start_.containers()) {
      Container joined = join_contents(first_.end.contents(container), second_.end.contents(container), 0);
      if (handing_out_) *container = std::move(joined);
    }
  }

  /// Absent in the first walk.
  Value pair(Value x, Value y) {
    if (handing_out_) return results_.at(next_result_++);
    first_.region.results.push_back(x);
    second_.region.results.push_back(y);
    return {};
  }

  std::string dependence(std::string_view what) const {
    return fmt::format("{} depends on whether {}, which is only known at run time", what, condition_);
  }

  Container join_contents(const Container& x, const Container& y, int depth) {
    Container joined{.kind = x.kind, .type = x.type, .path = x.path};
    joined.why_unreadable = std::max(x.why_unreadable, y.why_unreadable);
    joined.why_read_only = std::max(x.why_read_only, y.why_read_only);
    if (x.kind != y.kind || x.items.size() != y.items.size()) {
      if (std::optional<Container> rows = joined.why_unreadable.empty() ? join_as_rows(x, y) : std::nullopt)
        return *rows;
      joined.kind = Container::Kind::list;
      joined.why_unreadable = dependence("the length of a list");
      return joined;
    }
    for (size_t i = 0; i < x.items.size(); ++i) joined.items.push_back(join(x.items[i], y.items[i], depth));
    // A variable that only one path defines is a temporary of that path.
    for (const auto& [name, object] : x.fields) {
      if (const auto other = y.fields.find(name); other != y.fields.end())
        joined.fields[name] = join(object, other->second, depth);
    }
    return joined;
  }

  /// Two lists of different lengths, whose items are tensors of one type.
  std::optional<Container> join_as_rows(const Container& x, const Container& y) {
    const std::optional<Type> row = x.items.empty() ? row_type(y) : row_type(x);
    const auto fits = [&](const Container& list) {
      return list.items.empty() ? list.kind == Container::Kind::list : row_type(list) == row;
    };
    if (!row || !fits(x) || !fits(y) ||
        !std::ranges::all_of(row->shape, [&](const Dim& size) { return is_outer(size); }))
      return std::nullopt;
    const auto stacked = [&](const Container& list, Path& path) {
      Value rows;
      const auto read = [&](const TensorRef& item) { return path.end.value(item); };
      if (!handing_out_) b_.build_in(path.region, [&] { rows = stacked_items(b_, list, *row, read); });
      return rows;
    };
    const Value left = stacked(x, first_);
    const Value joined = pair(left, stacked(y, second_));
    return joined ? list_of_rows(joined) : Container();
  }

  /// Values of two types stay apart until an op takes them.
  Object either_of(const Object& x, const Object& y, int depth) {
    Objects items{Object::of(condition_), escape(x, true, depth)};
    items.push_back(escape(y, false, depth));
    return heap_.add({Container::Kind::either, std::move(items)});
  }

  bool are_shapes_of_two_ranks(Container& x, Container& y) const {
    if (start_.has(&x) || start_.has(&y)) return false;
    const Objects& left = first_.end.contents(&x).items;
    const Objects& right = second_.end.contents(&y).items;
    const auto is_shape = [](const Objects& items) {
      return !items.empty() && std::ranges::all_of(items, &Object::is_number);
    };
    return left.size() != right.size() && is_shape(left) && is_shape(right);
  }

  Object join(const Object& x, const Object& y, int depth) {
    if (is_same(x, y)) return x;
    if (x.is_uninitialized() || y.is_uninitialized())
      return escape(x.is_uninitialized() ? y : x, !x.is_uninitialized(), depth);
    if (x.as_unknown() != nullptr || y.as_unknown() != nullptr) return x.as_unknown() != nullptr ? x : y;
    if (x.as_tensor() != nullptr && y.as_tensor() != nullptr) {
      const Type& first = x.as_tensor()->type();
      const Type& second = y.as_tensor()->type();
      const bool are_alike = first.dtype == second.dtype && first.rank() == second.rank();
      return are_alike ? join_tensors(*x.as_tensor(), *y.as_tensor()) : either_of(x, y, depth);
    }
    if (x.is_number() && y.is_number() && x.plain().dtype() == y.plain().dtype())
      return join_numbers(x.plain(), y.plain());
    Container* left = x.as_container();
    Container* right = y.as_container();
    const auto is_choice = [](const Object& object) {
      const Container* container = object.as_container();
      return container != nullptr ? container->kind == Container::Kind::either : object.as_plain() != nullptr;
    };
    if ((left == nullptr || right == nullptr) && is_choice(x) && is_choice(y)) return either_of(x, y, depth);
    if (left == nullptr || right == nullptr || left->type != right->type || depth == kDeepestMerge)
      return Unknown{dependence("the kind of a value")};
    if (are_shapes_of_two_ranks(*left, *right)) return either_of(x, y, depth);
    if (left->kind == Container::Kind::instance && (start_.has(left) || start_.has(right)))
      return Unknown{dependence("which object is meant")};
    Container& joined = heap_.add(join_contents(first_.end.contents(left), second_.end.contents(right), depth + 1));
    if (start_.has(left) || start_.has(right)) shared_.insert(shared_.end(), {&joined, left, right});
    return joined;
  }

  /// For a value that is only used where one path was taken.
  Object escape(const Object& x, bool from_first, int depth) {
    const Snapshot& end = (from_first ? first_ : second_).end;
    if (x.is_number())
      return is_outer(x.plain()) ? x : from_first ? join_numbers(x.plain(), zero(x)) : join_numbers(zero(x), x.plain());
    if (const TensorRef* tensor = x.as_tensor()) {
      const Value value = end.value(*tensor);
      if (!value) return Unknown{dependence("which memory was written")};
      const Value other = placeholder_for(
          b_, value.type(), std::ranges::all_of(value.shape(), [&](const Dim& size) { return is_outer(size); }));
      return tensor_from(from_first ? pair(value, other) : pair(other, value), {*tensor});
    }
    if (x.as_container() == nullptr || start_.has(x.as_container())) return x;
    if (depth == kDeepestMerge) return Unknown{dependence("a deeply nested value")};
    Container copy = end.contents(x.as_container());
    for (Object& item : copy.items) item = escape(item, from_first, depth + 1);
    for (auto& field : copy.fields) field.second = escape(field.second, from_first, depth + 1);
    return heap_.add(std::move(copy));
  }

  static Argument zero(const Object& like) {
    const DType dtype = like.plain().dtype();
    return dtype == DType::f64       ? Argument::of(0.0)
           : dtype == DType::boolean ? Argument::of(false)
                                     : Argument::of(Dim(0));
  }

  Object join_tensors(const TensorRef& x, const TensorRef& y) {
    const Value left = first_.end.value(x);
    const Value right = second_.end.value(y);
    if (!left || !right) return Unknown{dependence("which memory was written")};
    return tensor_from(left == right ? left : pair(left, right), {x, y});
  }

  Object tensor_from(Value value, std::initializer_list<TensorRef> sources) const {
    if (!handing_out_) return {};
    const TensorRef tensor(value);
    for (const TensorRef& source : sources) tensor.may_share_with(source);
    return Argument(tensor);
  }

  Dim chosen(const Dim& x, const Dim& y) const { return y + indicator(condition_) * (x - y); }

  Object join_numbers(const Argument& x, const Argument& y) {
    const DType dtype = x.dtype();
    if (is_complex(dtype)) return Unknown{dependence("a complex number")};
    if (dtype == DType::i64 && is_outer(x) && is_outer(y)) return Object::of(chosen(x.size(), y.size()));
    if (dtype == DType::boolean && is_outer(x) && is_outer(y))
      return Object::of(either(both(condition_, x.condition()), both(negation(condition_), y.condition())));
    Value left;
    Value right;
    if (!handing_out_) {
      b_.build_in(first_.region, [&] { left = x.to_value(b_, dtype); });
      b_.build_in(second_.region, [&] { right = y.to_value(b_, dtype); });
    }
    const Value joined = pair(left, right);
    return joined ? number_from(b_, joined) : Object();
  }

  bool is_outer(const Dim& size) const {
    return std::ranges::all_of(size.symbols(),
                               [&](const Dim& symbol) { return symbol.as_symbol()->id < first_inner_symbol_; });
  }

  bool is_outer(const Argument& number) const {
    return is_inexact(number.dtype()) ? number.as<SymbolicFloat>() == nullptr : is_outer(number.size());
  }

  /// What a path needs of the input sizes also holds outside it, where it steers the choice of sizes to verify at.
  void lift_guards(const Region& region, const Condition& taken) {
    for (const Condition& guard : region.guards) {
      if (guard != taken && is_outer(guard.difference()))
        b_.require(either(negation(taken), guard), "the sizes fit the branch that they lead to");
    }
  }

  Builder& b_;
  Heap& heap_;
  const Condition& condition_;
  const Snapshot& start_;
  uint64_t first_inner_symbol_;
  Path& first_;
  Path& second_;
  bool handing_out_ = false;
  Values results_;
  size_t next_result_ = 0;
  /// Lists that may be one and the same after the join.
  std::vector<Container*> shared_;
};

/// Runs one branch in a region, and undoes what it did. Nothing if it raises.
std::optional<Path> explore(World& world, const Snapshot& start, const Condition& taken, FunctionRef<void()> branch) {
  Region& region = world.b.new_region();
  std::optional<Path> path;
  try {
    world.b.build_in(region, [&] {
      world.b.require(taken, "the branch is taken");
      branch();
      path.emplace(Path{region, start.again(world.b, world.heap)});
    });
  } catch (const Raised&) {
    path.reset();
  }
  start.restore(world.b);
  return path;
}

}  // namespace

void run_either(World& world, const Condition& condition, FunctionRef<void()> when_true,
                FunctionRef<void()> when_false) {
  const Snapshot start = world.snapshot();
  const uint64_t first_inner_symbol = Dim::symbol("", {}).as_symbol()->id;
  std::optional<Path> first = explore(world, start, condition, when_true);
  std::optional<Path> second = first ? explore(world, start, negation(condition), when_false) : std::nullopt;
  if (second) return Join(world, condition, start, first_inner_symbol, *first, *second).run();
  world.b.require(first ? condition : negation(condition), "the model raises no exception");
  (first ? when_true : when_false)();
}

Object on_both_sides(World& world, const Container& either, FunctionRef<Object(bool)> use) {
  const Condition condition = either.items[0].plain().condition();
  if (const Truth truth = decide(world.b, condition); truth != Truth::unknown) return use(truth == Truth::yes);
  Container& result = world.heap.list({Unknown{}});
  World inside = world;
  inside.roots.insert(inside.roots.end(), {&result, &world.heap.tuple(either.items)});
  run_either(
      inside, condition, [&] { result.items[0] = use(true); }, [&] { result.items[0] = use(false); });
  return result.items[0];
}

std::optional<Type> row_type(const Container& list) {
  const TensorRef* first = list.items.empty() ? nullptr : list.items[0].as_tensor();
  if (first == nullptr) return std::nullopt;
  if (list.kind == Container::Kind::rows) return Type{first->type().dtype, first->type().shape.from(1)};
  const auto is_alike = [&](const Object& item) {
    return item.as_tensor() != nullptr && item.as_tensor()->is_readable() && item.as_tensor()->type() == first->type();
  };
  const bool is_uniform = list.kind == Container::Kind::list && std::ranges::all_of(list.items, is_alike);
  return is_uniform ? std::optional(first->type()) : std::nullopt;
}

Value stacked_items(Builder& b, const Container& list, const Type& row, FunctionRef<Value(const TensorRef&)> read) {
  Values items;
  for (const Object& item : list.items) items.push_back(read(item.plain().tensor()));
  if (items.empty()) return b.full(row.dtype, row.shape.spliced(0, 0, {0}), 0);
  return list.kind == Container::Kind::rows ? items[0] : b.stack(items, 0);
}

Container list_of_rows(Value rows) {
  const TensorRef tensor(rows);
  tensor.forbid_writes("it is an item of a list whose length is only known at run time");
  return {.kind = Container::Kind::rows, .items = {Argument(tensor)}};
}

Truth decide(const Builder& b, const Condition& condition) {
  if (b.proves(negation(condition))) return Truth::no;
  const Truth quick = b.prove(condition);
  return quick == Truth::unknown ? prove_by_search(condition) : quick;
}

Object number_from(Builder& b, Value scalar) { return call_op(b, "item", {{"self", scalar}}, {}); }

Value placeholder_for(Builder& b, const Type& type, bool keep_sizes) {
  return b.full(type.dtype, keep_sizes ? type.shape : Shape::filled(type.rank(), 1), 0);
}

}  // namespace transom::torch::script
