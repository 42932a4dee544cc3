// Layers that draw random numbers. Each takes its shape from a parameter, from its input, or from its input's contents.

#include "compose/random.h"
#include "formats/coreml/network/layer.h"

namespace transom::coreml::nn {
namespace {

Shape drawn_shape(const Layer& l) {
  if (l.name().ends_with("Static")) return Shape::of(l.integers("outputShape"));
  return l.name().ends_with("Like") ? l.x().shape() : l.sizes_in(0);
}

compose::Draws draws_of(const Layer& l) { return compose::Draws(l.b, l.integer("seed")); }

Value normal(const Layer& l) { return draws_of(l).normal(drawn_shape(l), l.real("mean"), l.real("stdDev")); }
Value uniform(const Layer& l) { return draws_of(l).uniform(drawn_shape(l), l.real("minVal"), l.real("maxVal")); }
Value bernoulli(const Layer& l) { return draws_of(l).bernoulli(drawn_shape(l), l.real("prob")); }

Value categorical(const Layer& l) {
  Builder& b = l.b;
  const Value logits = l.flag("isLogits") ? l.x() : b.log(b.add(l.x(), l.real("eps")));
  const Value chances = b.build(Softmax{logits.rank() - 1}, {b.div(logits, l.real("temperature", 1))});
  return draws_of(l).classes(chances, l.integer("numSamples"));
}

constexpr LayerReader kReaders[] = {
    {"randomNormalLike", normal},          {"randomNormalStatic", normal},
    {"randomNormalDynamic", normal},       {"randomUniformLike", uniform},
    {"randomUniformStatic", uniform},      {"randomUniformDynamic", uniform},
    {"randomBernoulliLike", bernoulli},    {"randomBernoulliStatic", bernoulli},
    {"randomBernoulliDynamic", bernoulli}, {"categoricalDistribution", categorical},
};

}  // namespace

LayerFamily random_layers() { return kReaders; }

}  // namespace transom::coreml::nn
