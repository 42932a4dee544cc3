// Turns a TorchScript loop whose number of iterations is not fixed into a `while` node.
//
// The node needs its loop-carried values up front, but the code does not list them: through aliases, lists and
// attributes, its body may change anything on the heap. So they are found as a least fixed point. The body is run
// symbolically with the values that are known to be carried as the region's parameters, and a snapshot of the heap is
// compared with the heap afterwards. Whatever else has changed is carried too, the attempt is thrown away, and the body
// runs again. The set only grows, and the heap at the loop's start is finite, so this ends. In
//
//     for i in range(n):
//         if done: total = total + x
//         done = bool(x.sum() > i)
//
// with `done` false at first, one attempt finds `done`. Only in the next is the branch undecided, which finds `total`.
//
// Three things can be carried: a tensor's memory, a variable that holds tensors and numbers, and a list of tensors of
// one type. Sizes that an iteration changes become symbols, which is a second fixed point inside the first. A list that
// only gains one tensor in each iteration has its additions gathered. Any other becomes one tensor of rows before the
// loop, and is then a variable like the rest. If the first iteration changes a type, as from None to a tensor, it is
// peeled: it runs before the loop. What still cannot be carried is marked, so that reading it is an error and ignoring
// it is not.

#include "compose/loops.h"

#include <algorithm>

#include "formats/torch/script/control.h"
#include "support/error.h"

namespace transom::torch::script {
namespace {

using compose::GatheredRows;
using Kind = Container::Kind;

/// A loop with more iterations than this stays a loop, even though their number is fixed.
constexpr int64_t kMostUnrolled = 1024;
constexpr int kDeepestCarried = 8;

/// A copy of an object, with each tensor and number in it replaced.
Object map_leaves(Heap& heap, const Object& object, FunctionRef<Object(const Argument&)> replace, int depth = 0) {
  if (object.as_tensor() != nullptr || object.is_number()) return replace(object.plain());
  const Container* original = object.as_container();
  if (original == nullptr || original->kind == Kind::instance) return object;
  check(depth < kDeepestCarried, "a loop carries a value that is nested too deeply");
  Container copy = *original;
  for (Object& item : copy.items) item = map_leaves(heap, item, replace, depth + 1);
  copy.why_read_only = "a loop assigns it";
  return heap.add(std::move(copy));
}

Argument::List leaves_of(Heap& heap, const Object& object) {
  Argument::List leaves;
  map_leaves(heap, object, [&](const Argument& leaf) { return leaves.emplace_back(leaf); });
  return leaves;
}

Type type_of(const Argument& leaf) { return leaf.is_tensor() ? leaf.tensor().type() : Type{leaf.dtype(), {}}; }

/// Whether a loop can turn one into the other: only the contents of tensors and numbers may differ.
bool have_one_form(const Object& x, const Object& y, bool with_sizes, int depth = 0) {
  if (is_same(x, y)) return true;
  if ((x.as_tensor() != nullptr && y.as_tensor() != nullptr) || (x.is_number() && y.is_number())) {
    const Type a = type_of(x.plain());
    const Type b = type_of(y.plain());
    return with_sizes ? a == b : a.dtype == b.dtype && a.rank() == b.rank();
  }
  const Container* left = x.as_container();
  const Container* right = y.as_container();
  return left != nullptr && right != nullptr && left->kind == right->kind && left->kind != Kind::instance &&
         depth < kDeepestCarried &&
         std::ranges::equal(left->items, right->items, [&](const Object& a, const Object& b) {
           return have_one_form(a, b, with_sizes, depth + 1);
         });
}

/// The search for one loop's carried values.
class Loop {
 public:
  /// `iteration` gets the loop's own first carried value, an index or a flag, and returns the next.
  using Iteration = FunctionRef<Value(Value control)>;

  /// With a `count`, the control value is the index.
  Loop(World& world, std::optional<Dim> count, bool may_peel)
      : world_(world),
        b_(world.b),
        heap_(world.heap),
        start_(world.snapshot()),
        count_(std::move(count)),
        may_peel_(may_peel) {}

  /// False, with nothing changed, if the first iteration changes a type and so has to be run by itself.
  bool build(Value control, Iteration iteration) {
    Region* step = nullptr;
    Values initial;
    std::optional<compose::CarriedTypes> types;
    for (bool has_widened = false; unsettled_ || has_widened;) {
      if (std::exchange(unsettled_, false)) {
        initial = initial_values(control);
        types.emplace(initial);
      }
      step = &b_.new_region();
      try {
        b_.build_in(*step, [&] {
          step->results = try_iteration(types->types(), iteration);
          has_widened = types->widen(b_, step->results);
        });
      } catch (const Raised&) {
        fail("the body of a loop always raises an exception");
      } catch (const Error&) {
        if (lists_.empty()) throw;
        row_lists_ = lists_;  // The body may read them.
      }
      start_.restore(b_);
      if (wants_peeling_) return false;
      if (!row_lists_.empty()) return build_with_rows(control, iteration);
    }

    const Region* test = b_.region(types->types(), [&](const Values& carried) {
      return Values{count_ ? b_.less(carried[0], *count_) : carried[0]};
    });
    const Values results = b_.build_node(types->op(), initial, {test, step});
    finish_lists(results, install(results));
    return true;
  }

 private:
  struct Variable {
    Slot slot;
    Object form;
    bool starts_unset;
    /// What it held at the end of the last trial. Any of those tensors may be the one that it holds later.
    Argument::List last_leaves;
  };

  /// A list that grows by one tensor in each iteration, which is kept as one row of a tensor.
  struct GrowingList {
    Container* list;
    Type row;
  };

  bool build_with_rows(Value control, Iteration iteration) {
    for (const auto& [list, row] : row_lists_)
      *list = list_of_rows(stacked_items(b_, *list, row, [&](const TensorRef& item) { return item.read(b_); }));
    return Loop(world_, count_, may_peel_).build(control, iteration);
  }

  Values initial_values(Value control) {
    Values values{control};
    for (const TensorRef& base : bases_) values.push_back(start_.value(base));
    for (const Variable& variable : variables_) {
      for (const Argument& leaf : leaves_of(heap_, variable.form))
        values.push_back(variable.starts_unset ? placeholder_for(b_, type_of(leaf), true)
                                               : leaf.to_value(b_, leaf.dtype()));
    }
    for (const auto& [list, row] : lists_)
      values.push_back(count_ ? b_.full(row.dtype, row.shape.spliced(0, 0, {max(*count_, 1)}), 0)
                              : GatheredRows::start(b_, row));
    return values;
  }

  /// Puts carried values in their places, and returns the position of the first that belongs to a list.
  size_t install(const Values& carried) {
    size_t next = 1;
    for (const TensorRef& base : bases_) base.reset(carried[next++]);
    for (const Variable& variable : variables_) {
      const size_t first = next;
      variable.slot.set(map_leaves(heap_, variable.form, [&](const Argument& leaf) {
        const size_t position = next++;
        if (!leaf.is_tensor()) return number_from(b_, carried[position]);
        const TensorRef tensor(carried[position]);
        tensor.may_share_with(leaf.tensor());
        if (position - first < variable.last_leaves.size())
          tensor.may_share_with(variable.last_leaves[position - first].tensor());
        return Object(Argument(tensor));
      }));
    }
    for (const Slot& slot : lost_)
      slot.set(Unknown{"a loop with a flexible number of rounds changes the type of a variable"});
    for (Container* list : lost_lists_)
      list->why_unreadable = "a loop with a flexible number of rounds changes the length of a list";
    return next;
  }

  Values try_iteration(const Types& types, Iteration iteration) {
    Values carried;
    for (const Type& type : types) carried.push_back(b_.input(type));
    install(carried);
    for (const GrowingList& growing : lists_) *growing.list = {.kind = Kind::additions};
    const Snapshot entry = start_.again(b_, heap_);
    Values next{iteration(carried[0])};
    find_changes(entry);
    if (unsettled_) return {};

    for (const TensorRef& base : bases_) next.push_back(base.is_readable() ? base.read(b_) : carried[next.size()]);
    for (const Variable& variable : variables_) {
      const Object& last = variable.slot.get().is_uninitialized() ? *entry.find(variable.slot) : variable.slot.get();
      for (const Argument& leaf : leaves_of(heap_, last)) next.push_back(leaf.to_value(b_, leaf.dtype()));
    }
    for (const auto& [list, row] : lists_) {
      check(list->items.size() == 1, "a loop does not add one item to a list in each round");
      next.push_back(with_row(carried[next.size()], fitted(list->items[0].plain().to_value(b_, row.dtype), row.shape),
                              carried[0]));
    }
    return next;
  }

  Value with_row(Value rows, Value row, Value index) {
    if (!count_) return GatheredRows::with(b_, rows, row);
    const Value added = b_.unsqueeze(row, 0);
    return b_.build(ScatterAlong{}, {rows, b_.expand(index, added.shape()), added});
  }

  Value fitted(Value x, const Shape& shape) {
    check(x.rank() == shape.rank(), "a loop turns {} into {}", shape, x.shape());
    for (int axis = 0; axis < x.rank(); ++axis)
      b_.require(equal(x.dim(axis), shape[axis]), "the tensors that a loop adds to a list have one shape");
    return b_.reshape(x, shape);
  }

  void find_changes(const Snapshot& entry) {
    for (const TensorRef& base : start_.bases()) {
      const auto is_base = [&](const TensorRef& other) { return other.identity() == base.identity(); };
      if (!base.is_readable() || base.read(b_) == entry.value(base) || std::ranges::any_of(bases_, is_base)) continue;
      bases_.push_back(base);
      unsettled_ = true;
    }
    for (Container* container : start_.containers()) {
      const Container& before = entry.contents(container);
      const bool is_resized = container->kind != before.kind || container->items.size() != before.items.size();
      if (container->kind != Kind::additions && is_resized) note_growth(*container, before);
    }
    if (!row_lists_.empty()) return;
    for (const Slot& slot : start_.slots()) {
      const Object* before = entry.find(slot);
      const Object* after = slot.find(*slot.container);
      if (before != nullptr && after != nullptr && !is_same(*before, *after)) note_change(slot, *before, *after);
    }
  }

  void note_growth(Container& list, const Container& before) {
    unsettled_ = true;
    const std::optional<Type> row = before.items.empty() ? row_type(list) : row_type(before);
    if (list.kind == Kind::list && list.items.size() == before.items.size() + 1 &&
        list.items.back().as_tensor() != nullptr) {
      lists_.push_back({&list, list.items.back().as_tensor()->type()});
    } else if (row && before.kind == Kind::list) {
      row_lists_.push_back({&list, *row});
    } else {
      check(std::ranges::count(lost_lists_, &list) == 0, "a loop keeps changing the length of a list");
      lost_lists_.push_back(&list);
    }
  }

  void note_change(const Slot& slot, const Object& before, const Object& after) {
    if (std::ranges::count(lost_, slot) > 0 || after.is_uninitialized()) return;
    const auto known = std::ranges::find(variables_, slot, &Variable::slot);
    if (!before.is_uninitialized() && !have_one_form(before, after, may_peel_)) {
      wants_peeling_ = may_peel_;
      if (known != variables_.end()) variables_.erase(known);
      lost_.push_back(slot);
    } else if (known == variables_.end()) {
      variables_.push_back(
          {slot, before.is_uninitialized() ? after : before, before.is_uninitialized(), leaves_of(heap_, after)});
    } else {
      known->last_leaves = leaves_of(heap_, after);
      return;
    }
    unsettled_ = true;
  }

  void finish_lists(const Values& results, size_t next) {
    for (const auto& [list, row] : lists_) {
      Values parts;
      for (const Object& item : list->items) {
        const Value earlier = item.plain().tensor().read(b_);
        parts.push_back(list->kind == Kind::rows ? earlier : b_.unsqueeze(earlier, 0));
      }
      const Value added = results[next++];
      if (count_) {
        parts.push_back(b_.slice(added, 0, 0, max(*count_, 0)));
        *list = list_of_rows(b_.concat(parts, 0));
        continue;
      }
      // The spare row is dropped last, since the loop may have added none.
      parts.push_back(added);
      const Value all = b_.concat(parts, 0);
      const Value at = b_.iota(all.dim(0) - 1);
      *list = list_of_rows(b_.gather(all, b_.select(b_.less(at, all.dim(0) - added.dim(0)), at, b_.add(at, 1)), 0));
    }
  }

  World& world_;
  Builder& b_;
  Heap& heap_;
  Snapshot start_;
  std::optional<Dim> count_;
  bool may_peel_;

  std::vector<TensorRef> bases_;
  std::vector<Variable> variables_;
  std::vector<GrowingList> lists_;
  /// The lists that have to become rows before the loop.
  std::vector<GrowingList> row_lists_;
  // What the graph cannot carry. The loop is still right as long as nothing reads these.
  std::vector<Slot> lost_;
  std::vector<Container*> lost_lists_;
  bool unsettled_ = true;
  bool wants_peeling_ = false;
};

}  // namespace

void run_counted_loop(World& world, const Dim& count, FunctionRef<void(const Dim& index)> body) {
  Builder& b = world.b;
  if (const std::optional<int64_t> fixed = count.constant(); fixed && *fixed <= kMostUnrolled) {
    for (int64_t index = 0; index < *fixed; ++index) body(index);
    return;
  }
  const auto build_from = [&](int64_t first, bool may_peel) {
    return Loop(world, count - first, may_peel).build(b.scalar(DType::i64, 0), [&](Value index) {
      const int64_t highest = count.range().highest;
      body(b.to_sizes(index,
                      {0, highest == Range::kUnbounded ? highest : std::max<int64_t>(highest - first - 1, 0)})[0] +
           first);
      return b.add(index, 1);
    });
  };
  if (build_from(0, decide(b, less(0, count)) == Truth::yes)) return;
  body(0);
  build_from(1, false);
}

void run_while_loop(World& world, FunctionRef<Condition()> test, FunctionRef<void()> body) {
  Builder& b = world.b;
  const auto flag = [&] { return b.scalar(DType::boolean, indicator(test())); };
  // Only a fixed condition is followed one iteration at a time. One that the ranges prove would unroll up to their
  // lower ends.
  for (; test().difference().is_constant(); body()) {
    if (prove(test()) == Truth::no) return;
  }
  const auto build = [&](bool may_peel) {
    return Loop(world, std::nullopt, may_peel).build(flag(), [&](Value /*goes_on*/) {
      body();
      return flag();
    });
  };
  const Truth starts = decide(b, test());
  if (starts == Truth::no || build(starts == Truth::yes)) return;
  body();
  build(false);
}

}  // namespace transom::torch::script
