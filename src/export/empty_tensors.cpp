#include "export/empty_tensors.h"

#include <algorithm>

#include "compose/indexing.h"
#include "compose/loops.h"
#include "transforms/resize.h"

namespace transom {
namespace {

bool is_empty(Value x) { return std::ranges::count(x.shape(), Dim(0)) > 0; }

Values filled_branch(Builder& b, const Node& branch) {
  const Shape symbols = symbols_defined_by(branch);
  const auto side = [&](const Region& region) {
    Values results = inline_with_new_symbols(b, region, {});
    Values sizes(symbols.size());
    for (size_t i = 0; i < results.size(); ++i) {
      Shape filled = results[i].shape();
      for (int axis = 0; axis < filled.rank(); ++axis) {
        const auto symbol = std::ranges::find(symbols, branch.types[i].shape[axis]);
        if (symbol != symbols.end()) sizes[symbol - symbols.begin()] = b.sizes({filled[axis]});
        if (filled[axis] == 0) filled[axis] = 1;
      }
      if (is_empty(results[i])) results[i] = b.full(results[i].dtype(), filled, 0);
    }
    results.insert(results.end(), sizes.begin(), sizes.end());
    return results;
  };
  Values results = b.if_else(
      branch.inputs[0], [&] { return side(*branch.regions[0]); }, [&] { return side(*branch.regions[1]); });
  for (size_t i = 0; i < symbols.size(); ++i) b.build(Item{symbols[i]}, {results[branch.types.size() + i]});
  results.resize(branch.types.size());
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = compose::leading_corner(b, results[i], branch.types[i].shape);
  return results;
}

/// Each value that starts empty is carried with a spare element before those of its empty axes.
Values filled_loop(Builder& b, const Node& loop) {
  std::vector<Shape> spares;
  Values initial;
  for (const Value x : loop.inputs) {
    Shape& spare = spares.emplace_back();
    Shape filled;
    for (const Dim& size : x.shape()) {
      spare.push_back(size == 0 ? 1 : 0);
      filled.push_back(size + spare.back());
    }
    initial.push_back(is_empty(x) ? b.full(x.dtype(), filled, 0) : x);
  }
  const auto without_spares = [&](Values values) {
    for (size_t i = 0; i < values.size(); ++i) {
      for (int axis = 0; axis < values[i].rank(); ++axis)
        values[i] = b.slice(values[i], axis, spares[i][axis], values[i].dim(axis) - spares[i][axis]);
    }
    return values;
  };
  const auto sizes_in = [&](const Values& values) {
    std::unordered_map<Dim, Dim, MemberHash> sizes;
    for (size_t i = 0; i < values.size(); ++i) {
      for (int axis = 0; axis < values[i].rank(); ++axis) {
        if (std::ranges::count(loop.op.as<While>()->varying, loop.types[i].shape[axis]) > 0)
          sizes.emplace(loop.types[i].shape[axis], values[i].dim(axis));
      }
    }
    return sizes;
  };
  const auto run = [&](const Region& region, const Values& carried) {
    const Values arguments = without_spares(carried);
    return inline_with_new_symbols(b, region, arguments, sizes_in(arguments));
  };
  Values results = without_spares(compose::varying_loop(
      b, initial, [&](const Values& carried) { return run(*loop.regions[0], carried)[0]; },
      [&](const Values& carried) {
        Values next = run(*loop.regions[1], carried);
        for (size_t i = 0; i < next.size(); ++i)
          next[i] = b.pad(next[i], PadMode::constant, spares[i], Shape::filled(next[i].rank(), 0));
        return next;
      }));
  const auto last_sizes = sizes_in(results);
  for (const Dim& symbol : loop.op.as<While>()->varying) b.build(Item{symbol}, {b.sizes({last_sizes.at(symbol)})});
  for (size_t i = 0; i < results.size(); ++i) results[i] = b.reshape(results[i], loop.types[i].shape);
  return results;
}

}  // namespace

bool passes_empty_tensor(const Node& node) {
  if (node.op.as<While>() != nullptr) return std::ranges::any_of(node.inputs, is_empty);
  return std::ranges::any_of(node.regions,
                             [](const Region* side) { return std::ranges::any_of(side->results, is_empty); });
}

std::optional<Values> without_empty_tensors(Builder& b, const Node& node) {
  if (!passes_empty_tensor(node)) return std::nullopt;
  return node.op.as<While>() != nullptr ? filled_loop(b, node) : filled_branch(b, node);
}

}  // namespace transom
