#include "import/alignment.h"

#include <algorithm>

#include "shape/bindings.h"
#include "tensor/deferred.h"
#include "transforms/simplify.h"
#include "transforms/size_conditions.h"

namespace transom {
namespace {

using Renaming = std::unordered_map<Dim, Dim, MemberHash>;

Dim with_renaming(const Dim& size, const Renaming& renaming) {
  if (renaming.empty()) return size;
  return substitute(size, [&](const Dim& symbol) { return renaming.contains(symbol) ? renaming.at(symbol) : symbol; });
}

bool is_never_shared(const Node& node) { return !node.regions.empty() || node.op.definition().defines_sizes; }

/// Compares two nodes of one graph, up to the names of the values and sizes that they define.
class Isomorphism {
 public:
  bool matches(const Node& first, const Node& second) {
    if (&first.op.definition() != &second.op.definition() || !matches(first.inputs, second.inputs)) return false;
    const auto same_region = [&](const Region* a, const Region* b) { return matches(*a, *b); };
    if (!std::ranges::equal(first.regions, second.regions, same_region)) return false;
    const auto pairs_up = [&](const Dim& a, const Dim& b) {
      symbols.emplace(b, a);
      return a.range().contains(b.range().lowest) && a.range().contains(b.range().highest);
    };
    if (!std::ranges::equal(symbols_defined_by(first), symbols_defined_by(second), pairs_up)) return false;
    return first.op == resized(second.op, [&](const Dim& size) { return with_renaming(size, symbols); }) &&
           pair_up(first.results(), second.results());
  }

  /// From the second node's symbols to the first one's.
  Renaming symbols;

 private:
  bool matches(const Region& first, const Region& second) {
    const auto same_node = [&](const Node* a, const Node* b) { return matches(*a, *b); };
    const auto same_guard = [&](const Condition& a, const Condition& b) {
      return a == Condition(with_renaming(b.difference(), symbols), b.relation());
    };
    return pair_up(first.parameters, second.parameters) && std::ranges::equal(first.nodes, second.nodes, same_node) &&
           matches(first.results, second.results) && std::ranges::equal(first.guards, second.guards, same_guard);
  }

  bool matches(const Values& first, const Values& second) const {
    return std::ranges::equal(first, second, [&](Value a, Value b) {
      return a == b || (values_.contains(b.id()) && values_.at(b.id()) == a);
    });
  }

  bool pair_up(const Values& first, const Values& second) {
    return std::ranges::equal(first, second, [&](Value a, Value b) {
      values_[b.id()] = a;
      return a.dtype() == b.dtype();
    });
  }

  std::unordered_map<size_t, Value> values_;
};

/// Whether every value that the node reads from around it has a copy.
bool can_copy(const Resizer& copier, const Node& node) {
  std::unordered_set<size_t> own;
  Values read;
  const auto note = [&](const Node& part) {
    read.insert(read.end(), part.inputs.begin(), part.inputs.end());
    for (const Value result : part.results()) own.insert(result.id());
    for (const Region* region : part.regions) {
      read.insert(read.end(), region->results.begin(), region->results.end());
      for (const Value parameter : region->parameters) own.insert(parameter.id());
    }
  };
  note(node);
  for (const Region* region : node.regions) for_each_node(*region, note);
  return std::ranges::all_of(read, [&](Value value) { return own.contains(value.id()) || copier.find_copy(value); });
}

}  // namespace

Alignment::Alignment(const Graph& leader, const Graph& follower, const Conditions& facts)
    : specialize_(facts),
      leader_(b_, [this](const Dim& size) { return specialize_(with_renaming(size, decided_)); }),
      follower_(b_, [this](const Dim& size) { return specialize_(renamed(size)); }) {
  b_.intercept([this](Builder& b, const Node& node) {
    const auto* constant = node.op.as<Constant>();
    return constant != nullptr ? with_same_elements(constant->value) : simplify_node(b, node);
  });
  for (size_t i = 0; i < leader.inputs().size(); ++i) {
    const Value input = leader.inputs()[i];
    const Value image = b_.input({input.dtype(), resized(input.shape(), std::cref(specialize_))});
    has_empty_input_ = has_empty_input_ || image.shape().product() == 0;
    leader_.set_copy(input, image);
    follower_.set_copy(follower.inputs().at(i), image);
    first_with_image_.emplace(image.id(), input);
  }
  for (const auto& [graph, add] : {std::pair(&leader, &Alignment::add_leader), {&follower, &Alignment::add_follower}}) {
    for (const Node* node : graph->body().nodes) {
      try {
        (this->*add)(*node);
      } catch (const Error&) {
        continue;  // It cannot be built at these sizes, so it has no image.
      }
    }
  }
}

std::optional<Values> Alignment::with_same_elements(const Tensor& tensor) {
  // Position tables are smaller than this, and the weights that are larger are the same tensor where they are equal.
  constexpr size_t kMostComparedBytes = size_t{1} << 23;
  if (tensor.size() == 0 || tensor.byte_size() > kMostComparedBytes) return std::nullopt;
  // The first elements tell most apart, so that a deferred weight is rarely computed whole.
  const Tensor start = elements_of(tensor, 0, std::min<int64_t>(tensor.size(), 16));
  Tensors& known = constants_[{tensor.dtype(), tensor.shape(), std::string(bytes_of(start))}];
  const auto found =
      std::ranges::find_if(known, [&](const Tensor& other) { return bytes_of(other) == bytes_of(tensor); });
  if (found == known.end()) {
    known.push_back(tensor);
    return std::nullopt;
  }
  return Op(Constant{*found}) == Op(Constant{tensor}) ? std::nullopt : std::optional(Values{b_.constant(*found)});
}

void Alignment::add_leader(const Node& node) {
  // Core ML may fail on an empty tensor, so the leader must not need one where the follower does not.
  const auto becomes_empty = [&](const Type& type) {
    return std::ranges::any_of(type.shape, [&](const Dim& size) { return size != 0 && specialize_(size) == 0; });
  };
  if (!can_copy(leader_, node) || (!has_empty_input_ && std::ranges::any_of(node.types, becomes_empty))) return;
  const std::optional<Condition> condition =
      node.op.as<If>() != nullptr ? condition_of(leader_.find_copy(node.inputs[0])) : std::nullopt;
  const Truth taken = condition ? prove(*condition) : Truth::unknown;
  const Values images =
      taken == Truth::unknown ? leader_.copy(node) : leader_.copy(*node.regions[taken == Truth::yes ? 0 : 1], {});
  if (taken == Truth::unknown && is_never_shared(node)) unshared_.push_back(&images.at(0).node());
  const Shape defined = taken == Truth::unknown ? Shape() : symbols_defined_by(node);
  for (int i = 0; i < std::ssize(images); ++i) {
    const Value result = node.result(i);
    leader_.set_copy(result, images[i]);
    first_with_image_.emplace(images[i].id(), result);
    for (int axis = 0; axis < result.rank(); ++axis) {
      if (std::ranges::count(defined, result.dim(axis)) > 0) decided_.emplace(result.dim(axis), images[i].dim(axis));
    }
  }
}

void Alignment::add_follower(const Node& node) {
  if (!can_copy(follower_, node)) return;
  const Values images = follower_.copy(node);
  if (!is_never_shared(node)) return;
  for (const Node* candidate : unshared_) {
    Isomorphism isomorphism;
    if (!isomorphism.matches(*candidate, images.at(0).node())) continue;
    renamed_.merge(isomorphism.symbols);
    for (int i = 0; i < std::ssize(images); ++i) follower_.set_copy(node.result(i), candidate->result(i));
    return;
  }
}

bool Alignment::are_equal(Value of_leader, Value of_follower) const {
  const Value image = leader_.find_copy(of_leader);
  return image && image == follower_.find_copy(of_follower);
}

bool Alignment::are_equal(const Dim& of_leader, const Dim& of_follower) const {
  return proves(specialize_(equal(of_leader, renamed(of_follower))));
}

bool Alignment::are_equal(const Op& of_leader, const Op& of_follower) const {
  return resized(of_leader, std::cref(specialize_)) ==
         resized(of_follower, [&](const Dim& size) { return specialize_(renamed(size)); });
}

Value Alignment::counterpart(Value of_follower) const {
  const Value image = follower_.find_copy(of_follower);
  const auto found = image ? first_with_image_.find(image.id()) : first_with_image_.end();
  return found == first_with_image_.end() ? Value() : found->second;
}

Dim Alignment::renamed(const Dim& of_follower) const { return with_renaming(of_follower, renamed_); }

}  // namespace transom
