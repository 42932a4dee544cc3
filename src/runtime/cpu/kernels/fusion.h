#pragma once

#include <array>

#include "runtime/cpu/kernels/view.h"
#include "simd/steps.h"

namespace transom::kernels::fast {

/// An operand of a fusion: the element at each position.
struct Stream : Place {
  Walk walk;

  bool operator==(const Stream&) const = default;
};

void read_stream(const Memory& memory, const Stream& stream, int64_t position, int64_t count, float* to);

/// A fused elementwise kernel: a chain of elementwise functions over `size` positions, with any number of results.
struct Fusion {
  /// Reads a stream, or else applies a function to earlier terms.
  struct Term {
    std::optional<Stream> source;
    simd::Function function{};
    std::vector<int> operands;
  };
  /// Writes a term as float32, uint8 or bool, with each position as its offset.
  struct Store {
    int term;
    Place place;
  };

  static constexpr size_t kMostTerms = 96;

  /// Removes the terms that no store depends on.
  void prune();

  int64_t size = 0;
  std::vector<Term> terms;
  std::vector<Store> stores;
};

/// Runs a fusion on a block of positions at a time, so that no term but the stored ones leaves the first-level cache.
class Evaluator {
 public:
  Evaluator() = default;
  /// Every row that it is given will start at a multiple of `row_length`.
  Evaluator(Fusion fusion, int64_t row_length);

  /// On the calling thread. A result may be stored where a dense operand is read.
  void run(const Memory& memory, std::span<const int64_t> starts, int64_t first_column, int64_t columns) const;

 private:
  class Run;

  enum class Pattern : uint8_t { varying, dense, same_in_each_row, uniform };
  struct Operand {
    Stream stream;
    Pattern pattern;
  };

  std::vector<Operand> operands_;  ///< in the first registers
  std::vector<simd::Step> steps_;
  std::vector<Fusion::Store> stores_;  ///< with registers for terms
  int register_count_ = 0;
};

}  // namespace transom::kernels::fast
