#include "transforms/legalize.h"

#include <algorithm>

#include "support/text.h"
#include "transforms/lower_bitwise.h"
#include "transforms/lower_complex.h"
#include "transforms/lower_fft.h"
#include "transforms/reduce_rank.h"
#include "transforms/rewrite.h"
#include "transforms/simplify.h"

namespace transom {
namespace {

template <class Predicate>
bool any_type(const Node& node, const Predicate& predicate) {
  return std::ranges::any_of(node.types, predicate) || std::ranges::any_of(node.inputs, predicate, &Value::type);
}

bool needs_complex(const Node& node, const Target& target) {
  return !target.has_complex && any_type(node, [](const Type& type) { return is_complex(type.dtype); });
}

bool exceeds_rank(const Node& node, const Target& target) {
  return any_type(node, [&](const Type& type) { return type.rank() > target.most_rank; });
}

Values compute_in(Builder& b, const Node& node, DType dtype) {
  Values inputs = node.inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (is_data_operand(node.op, i)) inputs[i] = b.cast(inputs[i], dtype);
  }
  return cast_results(b, b.build_node(node.op, inputs), node);
}

/// Whether the node casts an expansion back to a type that the target cannot expand. Simplifying would undo that
/// detour.
bool ends_cast_expansion(Builder& b, const Node& node, const Target& target) {
  if (node.op.as<Cast>() == nullptr || node.inputs[0].produced_by<Expand>() == nullptr) return false;
  const Node& expansion = node.inputs[0].node();
  const Node direct{.op = expansion.op, .inputs = {b.build(node.op, expansion.inputs)}, .types = node.types};
  return target.supports(direct).dtype.has_value();
}

/// min(x, huge) and max(x, -huge) are x for any integer that the target has, so the constant need not fit.
std::optional<Values> drop_idle_bound(Builder& b, const Node& node, const Target& target) {
  const bool is_min = node.op == Binary{BinaryFn::min};
  if ((!is_min && node.op != Binary{BinaryFn::max}) || !is_integer(node.types[0].dtype)) return std::nullopt;
  const double bound = scalar_of(node.inputs[1]).value_or(0);
  if ((is_min ? bound : -bound - 1) <= static_cast<double>(target.largest_integer)) return std::nullopt;
  return Values{b.expand(node.inputs[0], node.types[0].shape)};
}

}  // namespace

Graph legalize(const Graph& graph, const Target& target) {
  FftLowering fft_lowering(target.largest_integer);
  return rebuild(graph, [&](Builder& b, const Node& node) -> std::optional<Values> {
    if (needs_complex(node, target)) {
      const auto* fft = node.op.as<Fft>();
      return fft != nullptr ? Values{fft_lowering.lower(b, *fft, node.inputs[0])} : lower_complex(b, node);
    }
    // Such a reshape ends a rank reduction. Simplifying it could bring back the op that was just reduced.
    if (node.op.as<Reshape>() != nullptr && exceeds_rank(node, target)) return std::nullopt;
    const bool simplifies = target.simplifies && !ends_cast_expansion(b, node, target);
    if (auto simpler = simplifies ? simplify_node(b, node) : std::nullopt) return simpler;
    if (auto unbounded = drop_idle_bound(b, node, target)) return unbounded;
    if (exceeds_rank(node, target)) {
      if (auto reduced = reduce_rank(b, node, target.most_rank)) return reduced;
      return node.op.decompose(b, node.inputs);
    }
    const Support support = target.supports(node);
    if (support.native) return std::nullopt;
    if (support.dtype) return compute_in(b, node, *support.dtype);
    if (auto own_form = target.lower != nullptr ? target.lower(b, node) : std::nullopt) return own_form;
    if (auto parts = node.op.decompose(b, node.inputs)) return parts;
    if (auto arithmetic = lower_bitwise(b, node, target.largest_integer)) return arithmetic;
    return any_type(node, [](const Type& type) { return is_complex(type.dtype); }) ? lower_complex(b, node)
                                                                                   : std::nullopt;
  });
}

std::vector<std::string> find_blockers(const Graph& graph, const Target& target) {
  struct Blocker {
    std::string what;
    const Node* first;
    int count;
  };
  std::vector<Blocker> blockers;
  for_each_node(graph.body(), [&](const Node& node) {
    Support support = Support::no(fmt::format("tensors have at most {} axes", target.most_rank));
    if (!exceeds_rank(node, target))
      support = needs_complex(node, target) ? Support::no("it has no form for complex numbers") : target.supports(node);
    if (support.native) return;
    const std::string name =
        node.location ? fmt::format("{} (as {})", printable(node.location->op), node.op.name()) : node.op.name();
    const std::string what = fmt::format("{}: {}", name, support.limit);
    const auto known = std::ranges::find(blockers, what, &Blocker::what);
    ++(known != blockers.end() ? *known : blockers.emplace_back(Blocker{what, &node, 0})).count;
  });
  std::vector<std::string> lines;
  lines.reserve(blockers.size());
  for (const auto& [what, first, count] : blockers) {
    lines.push_back(
        fmt::format("{}; {}{}", what, count > 1 ? fmt::format("{} times, first ", count) : "", first->describe()));
  }
  return lines;
}

void expect_legal(const Graph& graph, const Target& target) {
  const std::vector<std::string> blockers = find_blockers(graph, target);
  check(blockers.empty(), "{} cannot hold this model exactly:{}", target.name, TextBlock::of(blockers));
}

}  // namespace transom
