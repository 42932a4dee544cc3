#include "ir/builder.h"

#include <algorithm>

#include "ir/canonicalize.h"
#include "ir/type_rule.h"
#include "shape/bindings.h"
#include "support/limits.h"
#include "support/text.h"

namespace transom {
namespace {

constexpr int kDeepestRewrite = 200;

std::string call_text(const Node& node) {
  Types types;
  for (const Value input : node.inputs) types.push_back(input.type());
  return fmt::format("{}({})", node.op.name(), join(types));
}

/// Undoes a change to the builder's state when a block ends, by an error or not.
template <class Undo>
class AtExit {
 public:
  explicit AtExit(Undo undo) : undo_(std::move(undo)) {}
  AtExit(const AtExit&) = delete;
  AtExit& operator=(const AtExit&) = delete;
  ~AtExit() { undo_(); }

 private:
  Undo undo_;
};

}  // namespace

Builder::Builder() { scopes_.push_back({&graph_.mutable_body()}); }

Value Builder::input(Type type) {
  check(type.rank() <= limits::kRank, "a tensor has more axes than the limit of rank {}", limits::kRank);
  Ints least_sizes{static_cast<int64_t>(byte_width(type.dtype))};
  for (const Dim& size : type.shape) {
    least_sizes.push_back(size.constant().value_or(1));
    if (!size.is_constant()) require(transom::less_equal(0, size), "a size is not negative");
  }
  element_count(least_sizes);  // Refuses a negative size, and an overflow.
  return graph_.add_parameter(*scopes_.back().region, std::move(type));
}

Graph Builder::finish(Values outputs) && {
  graph_.mutable_body().results = std::move(outputs);
  graph_.finish();
  return std::move(graph_);
}

Values Builder::build_node(Op op, Values inputs, std::vector<const Region*> regions) {
  check(std::ranges::count(inputs, Value()) == 0, "an operand of {} is missing", op.definition().name);
  Node node{.op = std::move(op), .inputs = std::move(inputs), .regions = std::move(regions), .location = location_};
  const size_t hash = NodeMemo::hash_of(node);
  if (auto results = find_built(node, hash)) return std::move(*results);

  TypeRule rule(*this, node);
  try {
    node.types = node.op.types(rule);
  } catch (const Error& error) {
    throw TypeError(fmt::format("{}: {}", call_text(node), error.what()));
  }
  for (const Type& type : node.types)
    check(type.rank() <= limits::kRank, "a tensor has more axes than the limit of rank {}", limits::kRank);

  Values results = rewrite_or_append(node);
  // What is folded from constants is known in every region, so that two branches share a weight that both transform.
  const auto is_constant = [](Value value) { return constant_of(value) != nullptr; };
  const bool is_folded = !is_at_top_level() && std::ranges::all_of(node.inputs, is_constant) &&
                         std::ranges::all_of(results, is_constant) && node.op.sizes().is_constant();
  if (node.regions.empty()) (is_folded ? scopes_.front() : scopes_.back()).built.add(node, hash, results);
  return results;
}

Values Builder::rewrite_or_append(const Node& node) {
  if (depth_ == kDeepestRewrite) fail("the rewrites of {} do not end", call_text(node));
  ++depth_;
  const AtExit leave([this] { --depth_; });
  if (const Value simpler = canonicalize(*this, node)) return conform({simpler}, node);
  if (interceptor_) {
    if (auto replacement = interceptor_(*this, node)) return conform(std::move(*replacement), node);
  }
  const Scope& scope = node.op.as<Constant>() != nullptr ? scopes_.front() : scopes_.back();
  return graph_.add_node(*scope.region, node).results();
}

std::optional<Values> Builder::find_built(const Node& node, size_t hash) const {
  for (const Scope& scope : scopes_) {
    if (auto results = scope.built.find(node, hash)) return results;
  }
  return std::nullopt;
}

/// Checks a replacement's types. Its sizes may be spelled differently, but a fixed size has to stay fixed.
Values Builder::conform(Values replacement, const Node& node) {
  for (size_t i = 0; i < node.types.size(); ++i) {
    const Type& wanted = node.types[i];
    const Type& given = replacement.at(i).type();
    bool fits = given.dtype == wanted.dtype && given.rank() == wanted.rank();
    bool lost_constant = false;
    for (int axis = 0; fits && axis < wanted.rank(); ++axis) {
      if (given.shape[axis] == wanted.shape[axis]) continue;
      fits = prove(transom::equal(given.shape[axis], wanted.shape[axis])) != Truth::no;
      lost_constant = lost_constant || wanted.shape[axis].is_constant();
    }
    if (!fits) fail_internally("{} was rewritten to give {}, not {}", call_text(node), given, wanted);
    if (lost_constant) replacement[i] = reshape(replacement[i], wanted.shape);
  }
  return replacement;
}

const Region* Builder::region(const Types& parameters, FunctionRef<Values(const Values&)> body) {
  Region& region = new_region();
  build_in(region, [&] {
    for (const Type& type : parameters) input(type);
    region.results = body(region.parameters);
  });
  return &region;
}

void Builder::build_in(Region& region, FunctionRef<void()> work) {
  check(scopes_.size() <= limits::kGraphNesting, "control flow is nested more than {} deep", limits::kGraphNesting);
  scopes_.push_back({&region});
  const AtExit leave([this, outer = location_] {
    scopes_.pop_back();
    location_ = outer;
  });
  work();
}

Truth Builder::prove(const Condition& condition) const {
  if (!condition.difference().is_constant()) {
    for (const Scope& scope : scopes_) {
      if (scope.facts.contains(condition)) return Truth::yes;
    }
  }
  return transom::prove(condition);
}

void Builder::require(const Condition& condition, std::string_view what) {
  const Truth quick = prove(condition);
  const Truth truth = quick == Truth::unknown ? prove_by_search(condition) : quick;
  if (truth == Truth::no) {
    const std::string never =
        condition.difference().is_constant() ? "" : fmt::format(", but {} is never true", condition);
    throw TypeError(fmt::format("it must hold that {}{}", printable(what), never));
  }
  if (truth == Truth::unknown) scopes_.back().region->guards.push_back(condition);
  if (!condition.difference().is_constant()) scopes_.back().facts.insert(condition);
}

Dim Builder::unify(const Dim& a, const Dim& b) {
  if (a == b) return a;
  require(transom::equal(a, b), fmt::format("the sizes {} and {} are equal", a, b));
  return b.complexity() < a.complexity() || (b.complexity() == a.complexity() && compare(b, a) < 0) ? b : a;
}

Shape Builder::broadcast(const Shape& a, const Shape& b) {
  Shape shape = a.padded_to(b.rank());
  const Shape other = b.padded_to(a.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (other[axis] != 1) shape[axis] = shape[axis] == 1 ? other[axis] : unify(shape[axis], other[axis]);
  }
  return shape;
}

Dim Builder::new_symbol(Range range) { return Dim::symbol(fmt::format("u{}", symbol_count_++), range); }

Shape Builder::to_sizes(Value x, Range range) {
  if (auto known = sizes_of(x)) return *known;
  const int64_t count = x.shape().product().value();
  check(is_integer(x.dtype()) && count <= 2 * limits::kRank,
        "cannot take sizes from {}: they are integers, within the limit of rank {}", x.type(), limits::kRank);
  Shape symbols;
  for (int64_t i = 0; i < count; ++i) {
    symbols.push_back(new_symbol(range));
    if (!symbols.back().is_constant()) build(Item{symbols.back()}, {slice(reshape(x, {count}), 0, i, 1)});
  }
  return symbols;
}

}  // namespace transom
