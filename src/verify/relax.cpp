#include "verify/relax.h"

#include <algorithm>

#include "base/error.h"
#include "passes/rewrite.h"
#include "passes/size_record.h"
#include "runtime/executor.h"
#include "runtime/feed.h"
#include "verify/measure.h"
#include "verify/samples.h"
#include "verify/sizes.h"

namespace transom {
namespace {

/// Each costs a run of both models.
constexpr int kMostTries = 8;

bool agree(const Tensors& expected, const Tensors& actual, const Measure& measure) {
  return std::ranges::equal(expected, actual, [&](const Tensor& x, const Tensor& y) {
    return x.shape() == y.shape() &&
           measure.error(numbers_of(x), numbers_of(y), !is_inexact(x.dtype())) <= measure.tolerance();
  });
}

}  // namespace

void drop_needless_guards(Program& program, const Original& original, const NamedTensors& samples) {
  std::vector<Condition> candidates = input_guards(program.graph);
  std::erase_if(candidates, [](const Condition& guard) { return guard.relation() != Condition::Relation::nonzero; });
  if (candidates.empty()) return;

  // Building the graph again brings back the guards that its ops need.
  std::vector<Condition>& guards = program.graph.mutable_body().guards;
  const std::vector<Condition> stated = guards;
  std::erase_if(guards, [&](const Condition& guard) { return std::ranges::count(candidates, guard) > 0; });
  const Program relaxed{rebuild(program.graph, {}), program.signature, program.samples};
  guards = stated;

  const Executor executor(relaxed.graph);
  const Sampler sampler(relaxed, arrange(relaxed, samples));
  const Measure measure(relaxed.graph, relaxed.graph);
  std::vector<Bindings> agreeing;
  for (int tries = 0; const Condition& guard : candidates) {
    const auto breaks_it = [&](const Bindings& sizes) { return sizes.evaluate(guard) == Truth::no; };
    if (std::ranges::none_of(agreeing, breaks_it) && ++tries <= kMostTries) {
      const std::optional<Bindings> sizes = choose_sizes(relaxed, SizeChoice::usual, {negation(guard)});
      if (!sizes) continue;
      try {
        const Tensors inputs = sampler.make(*sizes, Sampler::Style::varied);
        if (agree(original.run(inputs), executor.run(inputs), measure)) agreeing.push_back(*sizes);
      } catch (const Error&) {
        continue;  // One of them does not run there, so the guard stays.
      }
    }
    if (std::ranges::any_of(agreeing, breaks_it)) std::erase(guards, guard);
  }
}

}  // namespace transom
