#pragma once

#include <filesystem>
#include <random>
#include <string>

#include <gtest/gtest.h>

#include "export/module.h"
#include "ir/program.h"
#include "support/function_ref.h"

namespace transom::testing {

/// How many of a property's `cases` to try. The sanitized build is unoptimized, and takes the first quarter.
constexpr int share_of(int cases) {
#ifdef TRANSOM_SANITIZED
  return cases / 4;
#else
  return cases;
#endif
}

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  /// Both ends are included.
  int64_t between(int64_t lowest, int64_t highest) {
    return lowest + static_cast<int64_t>(engine_() % (highest - lowest + 1));
  }
  bool chance(int64_t one_in) { return between(1, one_in) == 1; }
  template <class List>
  auto pick(const List& list) {
    return list[between(0, std::ssize(list) - 1)];
  }
  /// Floats lie in (-2, 2), and integers in [0, 2].
  Tensor tensor(DType dtype, Ints shape);

 private:
  std::mt19937_64 engine_;
};

/// Seeded inputs for a graph, with each symbol as near to `size` as its range allows.
Tensors inputs_for(const Graph& graph, int64_t size, uint64_t seed = 0);

/// The elements, with those of a complex tensor in pairs.
std::vector<double> doubles_of(const Tensor& tensor);

/// Equal sizes, NaN in the same places, and values within `tolerance` of the largest one.
::testing::AssertionResult are_close(const Tensor& actual, const Tensor& expected, double tolerance = 2e-5);

/// Runs both graphs on the same inputs at several sizes, the smallest included.
void expect_same_results(const Graph& before, const Graph& after, double tolerance = 2e-5);

/// The graph with inputs named x0, x1, ... and outputs named y0, y1, ...
Program program_of(Graph graph);

/// The program as the one function of a file. It has to outlive the result.
inline ModuleToWrite module_of(const Program& program, Precision precision = Precision::fp16,
                               std::optional<int> ios = {}) {
  return {.functions = {{"main", program}}, .precision = precision, .ios = ios};
}

/// The message of the `Error` that `work` fails with, or "" if it does not.
std::string error_of(FunctionRef<void()> work);
::testing::AssertionResult fails_with(std::string_view part, FunctionRef<void()> work);

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }
  int64_t entry_count() const { return std::distance(std::filesystem::directory_iterator(path_), {}); }

 private:
  std::filesystem::path path_;
};

}  // namespace transom::testing
