#pragma once

#include <filesystem>

#include "transom/inspection.h"

namespace transom {

struct BenchOptions {
  /// These two mean what they do in `ConvertOptions`.
  std::vector<InputSpec> inputs;
  std::vector<SizeSpec> sizes;
  /// Inputs that are not among these are seeded, at the model's usual sizes.
  NamedTensors samples;
  /// By default as many as fit in a second, and at least three.
  std::optional<int> runs;
  bool profile = false;
  /// Of a model with several. If empty, its default.
  std::string function;
};

/// What `transom bench` shows. Times are in seconds.
struct Benchmark {
  struct Kernel {
    std::string kind;
    std::string place;
    std::string result;
    double seconds;
  };

  std::vector<Port> inputs;
  int threads;
  /// From opening the file to the end of the first run, which plans and packs.
  double first_run;
  /// Of the later runs, in ascending order.
  std::vector<double> runs;
  /// In the order in which they run, each with its least time.
  std::vector<Kernel> kernels;

  std::string str() const;
  std::string json() const;
};

Benchmark bench(const std::filesystem::path& path, const BenchOptions& options = {});

}  // namespace transom
