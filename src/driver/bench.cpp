#include "transom/bench.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <numeric>

#include "driver/ports.h"
#include "formats/model_file.h"
#include "runtime/executor.h"
#include "runtime/feed.h"
#include "support/error.h"
#include "support/parallel.h"
#include "support/text.h"
#include "verify/samples.h"
#include "verify/sizes.h"

namespace transom {
namespace {

using Clock = std::chrono::steady_clock;
using Kernel = Benchmark::Kernel;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

std::string milliseconds(double seconds) { return fmt::format("{:.3f} ms", 1000 * seconds); }

Tensors inputs_for(const Program& program, const NamedTensors& samples) {
  const std::vector<std::optional<Tensor>> given = arrange(program, samples);
  const std::optional<Bindings> sizes = choose_sizes(program, SizeChoice::usual, {}, sizes_of_samples(program, given));
  check(sizes.has_value(), "found no sizes that the model takes; give its inputs with -i");
  return Sampler(program, given).make(*sizes, {.keeps_given = true});
}

std::vector<Kernel> profile_of(const Executor& executor, const Tensors& inputs, size_t runs) {
  // The same inputs take the same way through any control flow, so the runs line up.
  Profile least = executor.profile(inputs);
  for (size_t run = 1; run < runs; ++run) {
    const Profile again = executor.profile(inputs);
    for (size_t i = 0; i < least.size(); ++i) least[i].seconds = std::min(least[i].seconds, again.at(i).seconds);
  }
  std::vector<Kernel> kernels;
  for (const auto& [kind, node, seconds] : least)
    kernels.push_back({std::string(kind), node->describe(), node->types[0].str(), seconds});
  return kernels;
}

std::string profile_text(std::vector<Kernel> kernels) {
  constexpr size_t kMostListed = 15;
  double total = 0;
  std::map<std::string, std::pair<double, int>> by_kind;
  for (const Kernel& kernel : kernels) {
    total += kernel.seconds;
    by_kind[kernel.kind].first += kernel.seconds;
    ++by_kind[kernel.kind].second;
  }
  const auto line = [&](double seconds, const std::string& what) {
    return fmt::format("  {:>12} {:5.1f}%  {}\n", milliseconds(seconds), 100 * seconds / total, what);
  };
  std::vector<std::pair<std::string, std::pair<double, int>>> kinds(by_kind.begin(), by_kind.end());
  std::ranges::sort(kinds, std::greater(), [](const auto& kind) { return kind.second; });
  std::string text = "By kind of kernel, with what is fused into it:\n";
  for (const auto& [kind, sum] : kinds) text += line(sum.first, fmt::format("{} ({})", kind, sum.second));
  std::ranges::sort(kernels, std::greater(), &Kernel::seconds);
  kernels.resize(std::min(kernels.size(), kMostListed));
  text += "The slowest:\n";
  for (const Kernel& kernel : kernels)
    text += line(kernel.seconds, fmt::format("{} to {}: {}", kernel.kind, kernel.result, kernel.place));
  return text;
}

}  // namespace

Benchmark bench(const std::filesystem::path& path, const BenchOptions& options) {
  Clock::time_point start = Clock::now();
  const Program program =
      open_model(path, {.inputs = options.inputs, .sizes = options.sizes, .function = options.function},
                 options.samples)
          .program;
  Benchmark found{.threads = thread_count()};
  in_file(path, [&] {
    const Tensors inputs = inputs_for(program, options.samples);
    for (size_t i = 0; i < inputs.size(); ++i)
      found.inputs.push_back(port_of(program.signature.inputs[i], Type::of(inputs[i])));
    const Executor executor(program.graph, program.signature.inputs, Use::repeatedly);
    executor.run(inputs);
    found.first_run = seconds_since(start);

    const Clock::time_point began = Clock::now();
    while (std::ssize(found.runs) < options.runs.value_or(3) || (!options.runs && seconds_since(began) < 1)) {
      start = Clock::now();
      executor.run(inputs);
      found.runs.push_back(seconds_since(start));
    }
    std::ranges::sort(found.runs);
    if (options.profile) found.kernels = profile_of(executor, inputs, std::min<size_t>(found.runs.size(), 10));
  });
  return found;
}

std::string Benchmark::str() const {
  std::string text;
  for (const Port& input : inputs) text += fmt::format("Input {}\n", line_of(input));
  text += fmt::format("Loading and first run: {}\nMedian of {} runs on {} thread{}: {} (fastest {}, slowest {})\n",
                      milliseconds(first_run), runs.size(), threads, threads == 1 ? "" : "s",
                      milliseconds(runs[runs.size() / 2]), milliseconds(runs.front()), milliseconds(runs.back()));
  return kernels.empty() ? text : text + profile_text(kernels);
}

}  // namespace transom
