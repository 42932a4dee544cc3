// Layers that take or give positions, and reductions.

#include "compose/indexing.h"
#include "formats/coreml/common/arrays.h"
#include "formats/coreml/network/layer.h"

namespace transom::coreml::nn {
namespace {

Indexing indexing_of(const Layer& l) {
  if (l.name().ends_with("ND")) return {Addressing::coordinates};
  return {l.name().ends_with("AlongAxis") ? Addressing::elements : Addressing::slices, l.axis()};
}

Value scatter(const Layer& l) {
  return scattered(l.b, indexing_of(l), static_cast<Combining>(l.choice("mode", 7)), l.x(), l.input(1), l.input(2));
}

Value one_hot(const Layer& l) {
  const Dim depth = l.has_input(1) ? l.sizes_in(1).at(0) : l.integer("oneHotVectorSize");
  const Value hot =
      compose::one_hot(l.b, l.b.cast(l.x(), DType::i64), depth, wrap_axis(l.integer("axis"), l.x().rank() + 1));
  return l.b.select(hot, l.b.scalar(DType::f32, l.real("onValue")), l.real("offValue"));
}

/// The oldest of the reductions, which acts on the last three axes.
Value reduce_image(const Layer& l) {
  using enum Reduction;
  constexpr Reduction kModes[] = {sum, mean, prod, sum, sum_square, l1, l2, max, min};
  constexpr size_t kSumOfLogs = 3;
  const Ints choices[] = {{-3, -2, -1}, {-2, -1}, {-3}, {-2}, {-1}};
  const Ints axes = wrap_axes(choices[l.choice("axis", std::size(choices))], l.x().rank());
  const size_t mode = l.choice("mode", std::size(kModes) + 1);
  if (mode < std::size(kModes))
    return reduced(l.b, kModes[mode], mode == kSumOfLogs ? l.b.log(l.b.add(l.x(), l.real("epsilon", 1e-6))) : l.x(),
                   axes);
  check(axes.size() == 1, "ARGMAX takes one axis");
  return l.b.build(ArgExtreme{axes[0], true}, {l.x()});
}

Value reduce(const Layer& l, Reduction reduction) {
  const Ints axes = l.flag("reduceAll") ? axis_range(0, l.x().rank()) : wrap_axes(l.integers("axes"), l.x().rank());
  const Value result = reduced(l.b, reduction, l.x(), axes);
  return l.flag("keepDims") ? result : l.b.squeeze(result, axes);
}

Value arg_extreme(const Layer& l) {
  const Value places = l.b.build(ArgExtreme{l.axis(), l.name() == "argMax"}, {l.x()});
  return l.flag("removeDim") ? l.b.squeeze(places, {l.axis()}) : places;
}

Values top_k(const Layer& l) {
  const Dim count = l.has_input(1) ? l.sizes_in(1).at(0) : l.integer("K");
  const Value places = l.b.build(ArgSort{l.axis(), !l.flag("useBottomK"), count}, {l.x()});
  return {l.b.build(GatherAlong{l.axis()}, {l.x(), places}), places};
}

Value cumsum(const Layer& l) {
  const int64_t axis = l.has_input(1) ? wrap_axis(l.sizes_in(1, {}).at(0).value(), l.x().rank()) : l.axis();
  return cumulative_sum(l.b, l.x(), axis, l.flag("excludeFinalSum"), l.flag("reverse"));
}

constexpr LayerReader kReaders[] = {
    {"gather gatherND gatherAlongAxis",
     [](const Layer& l) { return gathered(l.b, indexing_of(l), l.x(), l.input(1)); }},
    {"scatter scatterND scatterAlongAxis", scatter},
    {"oneHot", one_hot},
    {"whereNonZero", [](const Layer& l) { return l.b.nonzero(l.b.cast(l.x(), DType::boolean)); }},
    {"reduce", reduce_image},
    {"reduceSum", [](const Layer& l) { return reduce(l, Reduction::sum); }},
    {"reduceMean", [](const Layer& l) { return reduce(l, Reduction::mean); }},
    {"reduceProd", [](const Layer& l) { return reduce(l, Reduction::prod); }},
    {"reduceMax", [](const Layer& l) { return reduce(l, Reduction::max); }},
    {"reduceMin", [](const Layer& l) { return reduce(l, Reduction::min); }},
    {"reduceL1", [](const Layer& l) { return reduce(l, Reduction::l1); }},
    {"reduceL2", [](const Layer& l) { return reduce(l, Reduction::l2); }},
    {"reduceSumSquare", [](const Layer& l) { return reduce(l, Reduction::sum_square); }},
    {"reduceLogSum", [](const Layer& l) { return reduce(l, Reduction::log_sum); }},
    {"reduceLogSumExp", [](const Layer& l) { return reduce(l, Reduction::log_sum_exp); }},
    {"argMax argMin", arg_extreme},
    {"argSort",
     [](const Layer& l) {
       return l.b.build(ArgSort{l.axis(), l.flag("descending"), l.x().dim(l.axis())}, {l.x()});
     }},
    {"topK", top_k},
    {"cumSum", cumsum},
};

}  // namespace

LayerFamily indexing_layers() { return kReaders; }

}  // namespace transom::coreml::nn
